"""torch.while_loop, with right gradients for a loop that makes no trip."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def while_loop(
    goes_on: Callable[..., Tensor], step: Callable[..., Any], start: Sequence[Tensor], operands: Sequence[Any]
) -> list[Tensor]:
    """PyTorch's backward pass goes through one trip then. It gets zeros here, and the start gets the gradient."""
    ended = torch.ops.higher_order.while_loop(goes_on, step, tuple(start), tuple(operands))
    if not any(map(_is_inexact, start)):
        return list(ended)
    enters = goes_on(*start, *operands)
    return [torch.where(enters, new, old) if _is_inexact(old) else new for new, old in zip(ended, start, strict=True)]


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
