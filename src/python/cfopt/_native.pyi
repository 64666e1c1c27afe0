"""The C++ extension. It is private, and the modules that wrap it declare the types."""

from typing import Any

def __getattr__(name: str) -> Any: ...
