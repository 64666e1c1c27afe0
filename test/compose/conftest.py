from .programs import graphs  # noqa: F401
