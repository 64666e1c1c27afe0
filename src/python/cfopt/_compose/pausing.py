"""Puts aside all that PyTorch's tracers have changed in the process, so that capture sees the program as it is."""

import builtins
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx._symbolic_trace import _maybe_revert_all_patches
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes

from .._capture.attempts import untraced

_BUILTINS = (builtins, "min", min), (builtins, "max", max), (math, "pow", math.pow)


@contextlib.contextmanager
def as_in_eager_mode() -> Iterator[None]:
    with untraced(), _disable_current_modes(), function_modes(), _maybe_revert_all_patches(), _stock_builtins():
        yield


@contextlib.contextmanager
def function_modes(wanted: Sequence[Any] | None = None) -> Iterator[None]:
    """Leaves those on the stack, or else those of `wanted`, that are the program's and not a tracer's."""
    present = _swap_function_modes([])
    modes = present if wanted is None else wanted
    _swap_function_modes(
        [each for each in modes if type(each) is DeviceContext or not type(each).__module__.startswith("torch.")]
    )
    try:
        yield
    finally:
        _swap_function_modes(present)


def _swap_function_modes(modes: Sequence[Any]) -> list[Any]:
    old = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    for each in modes:
        torch.overrides._push_mode(each)
    return old[::-1]


@contextlib.contextmanager
def _stock_builtins() -> Iterator[None]:
    """Export replaces these while it traces."""
    present = [(module, name, getattr(module, name)) for module, name, _ in _BUILTINS]
    for each in _BUILTINS:
        setattr(*each)
    try:
        yield
    finally:
        for each in present:
            setattr(*each)
