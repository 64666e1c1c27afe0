"""Export takes squeeze to keep a dynamic dimension, even one of size 1. These tell where that would show."""

from typing import Any

import torch

from .values import is_concrete, leaves_of

_READS_SHAPE = ("aten::dim", "aten::size", "aten::len", "prim::shape", "cf::size")


def dynamic_sizes(tensor: torch.Tensor, dims: Any = None) -> list[Any]:
    sizes = tensor.shape if dims is None or not tensor.dim() else [tensor.size(dim) for dim in leaves_of(dims)]
    return [size for size in sizes if not is_concrete(size)]


def must_give_a_scalar(node: Any, tensor: torch.Tensor) -> bool:
    """Whether `if result.dim() != 0: raise` follows, which is how lowered code reads `if x` and `int(x)`."""
    if node.inputsSize() > 1 or any(is_concrete(size) and size != 1 for size in tensor.shape):
        return False
    return any(
        branch.owningBlock() == node.owningBlock()
        and any(each.kind() == "prim::RaiseException" for each in next(branch.blocks()).nodes())
        for rank in _users(node, "aten::dim")
        for test in _users(rank, "aten::ne")
        if test.inputsAt(1).toIValue() == 0
        for branch in _users(test, "prim::If")
    )


def _users(node: Any, kind: str) -> list[Any]:
    return [use.user for use in node.output().uses() if use.user.kind() == kind]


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
