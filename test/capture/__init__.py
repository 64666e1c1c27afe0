"""Plain Python under cfopt.compile, vmap and capture, against eager mode."""
