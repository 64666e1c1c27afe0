"""Ordinary `if` and `while` on tensor data, under vmap, tracing and export."""
