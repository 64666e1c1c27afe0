"""Export takes squeeze to keep a dynamic dimension, even one of size 1. These tell where that would show."""

from typing import Any

import torch

from .values import is_concrete, leaves_of

_READS_SHAPE = ("aten::dim", "aten::size", "aten::len", "prim::shape", "cf::size")


def dynamic_sizes(tensor: torch.Tensor, dims: Any = None) -> list[Any]:
    sizes = tensor.shape if dims is None or not tensor.dim() else [tensor.size(dim) for dim in leaves_of(dims)]
    return [size for size in sizes if not is_concrete(size)]


def shape_is_read(value: Any) -> bool:
    """Whether the shape of `value`, or of anything computed from it, may be read."""
    pending, seen = [value], {value}
    while pending:
        for user in (use.user for use in pending.pop().uses()):
            leaves_block = user.kind() == "prim::Return" and user.owningBlock().owningNode() is not None
            if leaves_block or user.kind() in (*_READS_SHAPE, "aten::append", "aten::_set_item", "prim::Loop"):
                return True
            pending += set(user.outputs()) - seen
            seen.update(user.outputs())
    return False
