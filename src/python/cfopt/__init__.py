"""Ordinary `if` and `while` on tensor data, under vmap, tracing and export."""

from . import _libraries  # noqa: F401  # Before _native.

# isort: split
from . import _native
from ._bench import Benchmark, bench
from ._capture.stored import capture
from ._compiled import Compiled, compile, release_memory, vmap
from ._errors import Error, LoweringWarning, Refused
from ._export import export
from ._jit_pass import jit_pass
from ._lint import Finding, LintWarning, assert_lint_clean, lint
from ._lower import lower
from ._onnx import export_onnx
from ._script import resolve as script

__version__: str = _native.version

__all__ = [
    "Benchmark",
    "Compiled",
    "Error",
    "Finding",
    "LintWarning",
    "LoweringWarning",
    "Refused",
    "assert_lint_clean",
    "bench",
    "capture",
    "compile",
    "export",
    "export_onnx",
    "jit_pass",
    "lint",
    "lower",
    "release_memory",
    "script",
    "vmap",
]
