"""Ordinary `if` and `while` on tensor data, under vmap, tracing and export."""

from ._errors import Error, LoweringWarning, Refused
from ._script import resolve as script

__all__ = ["Error", "LoweringWarning", "Refused", "script"]
