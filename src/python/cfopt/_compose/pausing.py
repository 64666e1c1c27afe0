"""Puts aside all that PyTorch's tracers have changed in the process, so that capture sees the program as it is."""

import builtins
import contextlib
import math
from collections.abc import Iterator

import torch
from torch.fx._symbolic_trace import _maybe_revert_all_patches
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes

from .._capture.attempts import untraced

_BUILTINS = (builtins, "min", min), (builtins, "max", max), (math, "pow", math.pow)


@contextlib.contextmanager
def as_in_eager_mode() -> Iterator[None]:
    """Libraries ask whether they are being compiled, and then leave out their branches on data."""
    flags = {name: getattr(torch.compiler, name) for name in ("_is_compiling_flag", "_is_exporting_flag")}
    vars(torch.compiler).update(dict.fromkeys(flags, False))
    try:
        with (
            untraced(),
            _disable_current_modes(),
            _without_tracing_modes(),
            _maybe_revert_all_patches(),
            _stock_builtins(),
        ):
            yield
    finally:
        vars(torch.compiler).update(flags)


@contextlib.contextmanager
def _without_tracing_modes() -> Iterator[None]:
    """Of the function modes, only a default device is the program's business."""
    modes = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())][::-1]
    device = torch.utils._device.CURRENT_DEVICE  # Dynamo has taken its mode off already.
    devices = [each for each in modes if isinstance(each, DeviceContext)] or ([DeviceContext(device)] if device else [])
    for each in devices:
        torch.overrides._push_mode(each)
    try:
        yield
    finally:
        for _ in devices:
            torch.overrides._pop_mode()
        for each in modes:
            torch.overrides._push_mode(each)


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
