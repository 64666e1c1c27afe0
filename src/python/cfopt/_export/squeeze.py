"""Export takes squeeze to keep a dynamic dimension, even one of size 1. This tells where that would show."""

from typing import Any

_READS_SHAPE = ("aten::dim", "aten::size", "aten::len", "prim::shape", "cf::size")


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
