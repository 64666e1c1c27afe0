"""Export takes a size from data not to be 1. Where it is plainly meant to be, as in x[mask][:1], this spreads it."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from . import operators
from .values import are_one_size, as_tensor, follows_sizes

VIEWS = ("aten::expand", "aten::expand_as")


def spelled_out(schema: Any, inputs: list[Any]) -> list[Any]:
    """The operands, with each such size repeated to the one that it is broadcast to."""
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    if not any(_is_at_most_one(size) for each in tensors for size in each.shape):
        return inputs
    if schema.name in VIEWS:
        return [_spread(inputs[0], [inputs[1].shape if tensors[1:] else inputs[1].items]), *inputs[1:]]
    if not operators.is_pointwise(schema) and schema.name != "aten::copy_":
        return inputs
    shapes, first = [each.shape for each in tensors], int(schema.is_mutable)
    return inputs[:first] + [
        _spread(each, shapes) if isinstance(each, torch.Tensor) else each for each in inputs[first:]
    ]


def _is_at_most_one(size: Any) -> bool:
    return not follows_sizes(size) and statically_known_true(size <= 1)


def _spread(tensor: torch.Tensor, shapes: list[Any]) -> torch.Tensor:
    for dim in [each for each in range(-tensor.dim(), 0) if _is_at_most_one(tensor.size(each))]:
        others = [shape[dim] for shape in shapes if len(shape) >= -dim and not statically_known_true(shape[dim] <= 1)]
        if others and not are_one_size(others[0], tensor.size(dim)):
            own, wanted = as_tensor(tensor.size(dim)), as_tensor(others[0])
            torch.ops.aten._assert_async.msg((own == 1) | (own == wanted), "the sizes of two tensors do not match")
            tensor = tensor.index_select(dim, torch.zeros(others[0], dtype=torch.int64, device=tensor.device))
    return tensor
