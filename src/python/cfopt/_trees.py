"""Tuples, lists and dicts as trees, and the `in_dims` and `out_dims` that go with them."""

from collections.abc import Callable
from typing import Any

import torch

from ._errors import Error


def children_of(tree: Any) -> list[Any] | None:
    if isinstance(tree, dict):
        return list(dict.values(tree))
    return list(tree) if isinstance(tree, tuple | list) else None


def with_children(tree: Any, children: list[Any]) -> Any:
    if isinstance(tree, dict):
        return type(tree)(zip(tree, children, strict=True))
    return type(tree)._make(children) if hasattr(tree, "_make") else type(tree)(children)


def map_with_dims(change: Callable[[Any, int | None], Any], tree: Any, dims: Any, option: str) -> Any:
    """Changes each leaf, given its dimension. A branch with nothing to change stays the same object."""
    children = children_of(tree)
    if not isinstance(dims, tuple | list):
        if children is None:
            return change(tree, dims)
        dims = [dims] * len(children)
    elif children is None or len(children) != len(dims):
        what = f"a {type(tree).__name__}" + (f" of length {len(children)}" if children is not None else "")
        raise Error(f"{option} has {len(dims)} entries for {what}; give one dimension, or one entry for each element")
    changed = [map_with_dims(change, child, dim, option) for child, dim in zip(children, dims, strict=True)]
    return tree if all(a is b for a, b in zip(children, changed, strict=True)) else with_children(tree, changed)


def leaves_of(tree: Any) -> list[Any]:
    children = children_of(tree)
    return [tree] if children is None else [leaf for child in children for leaf in leaves_of(child)]


def with_leaves(tree: Any, leaves: list[Any]) -> Any:
    remaining = iter(leaves)
    return map_with_dims(lambda *_: next(remaining), tree, None, "")


def check_dims(dims: Any, option: str) -> None:
    for each in dims if isinstance(dims, tuple | list) else ():
        check_dims(each, option)
    if not isinstance(dims, tuple | list) and dims is not None and type(dims) is not int:
        raise Error(f"{option} holds {dims!r}; give an int, None, or a tuple of those")


def jagged(values: torch.Tensor, offsets: torch.Tensor, dim: int) -> torch.Tensor:
    """A batch of tensors that lie end to end along `dim`."""
    return torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=dim + 1)
