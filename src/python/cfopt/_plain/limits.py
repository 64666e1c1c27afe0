"""Checks, as the script runs, that a number fits the type that TorchScript has to give it."""

import functools
import math
from typing import Any

import torch

# By TorchScript's code for each.
_INTEGERS = {0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32}
_HALF = 5
_FLOATS = {_HALF: torch.float16, 6: torch.float32, 15: torch.bfloat16}
_RANGES = {code: (float(torch.iinfo(each).min), float(torch.iinfo(each).max)) for code, each in _INTEGERS.items()}
_RANGES |= {code: (torch.finfo(each).min, torch.finfo(each).max) for code, each in _FLOATS.items()}


def int_power(base: int, exponent: int, complaint: str) -> int:
    """TorchScript computes it as a float, which is exact only so far."""
    power = base**exponent
    if exponent < 0 or (exponent > 62 if base == 2 else abs(power) >= 2.0**53):
        raise RuntimeError(complaint)
    return int(power)


def range_check(number: Any) -> Any:
    """The graph of `check(like, number, complaint)`, which raises if `like` has too small a dtype; None if none is."""
    constant, kind = number.toIValue(), number.type().annotation_str
    codes = {"int": [*_INTEGERS, _HALF], "float": list(_FLOATS)}.get(kind, [])
    if constant is not None:
        codes = [
            code for code in codes if math.isfinite(constant) and not _RANGES[code][0] <= constant <= _RANGES[code][1]
        ]
    return _check(kind, tuple(codes)).graph if codes else None


@functools.cache
def _check(kind: str, codes: tuple[int, ...]) -> Any:
    text = f"def check(like: Tensor, number: {kind}, complaint: str):\n"
    for code in codes:
        low, high = _RANGES[code]
        text += (
            f"  if like.dtype == {code}:\n"
            f"    if (number < {low} or number > {high}) and abs(number) < float('inf'):\n"
            "      raise RuntimeError(complaint)\n"
        )
    return torch.jit.CompilationUnit(text).check
