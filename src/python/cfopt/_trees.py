"""Tuples, lists, dicts and the classes registered with PyTorch as trees, and the `in_dims` and `out_dims` for them."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_NODES

from ._errors import Error


def children_of(tree: Any) -> list[Any] | None:
    if isinstance(tree, dict):
        return list(dict.values(tree))
    if isinstance(tree, tuple | list):
        return list(tree)
    return list(SUPPORTED_NODES[type(tree)].flatten_fn(tree)[0]) if type(tree) in SUPPORTED_NODES else None


def with_children(tree: Any, children: list[Any]) -> Any:
    if (node := SUPPORTED_NODES.get(type(tree))) is not None:
        return node.unflatten_fn(children, node.flatten_fn(tree)[1])
    if isinstance(tree, dict):
        return type(tree)(zip(tree, children, strict=True))
    return type(tree)._make(children) if hasattr(tree, "_make") else type(tree)(children)


def map_with_dims(change: Callable[[Any, int | None], Any], tree: Any, dims: Any, option: str) -> Any:
    """Changes each leaf, given its dimension. A branch with nothing to change stays the same object."""
    children = children_of(tree)
    if dims is None or type(dims) is int:
        if children is None:
            return change(tree, dims)
        dims = [dims] * len(children)
    else:
        dims = _dims_of_children(tree, children, dims, option)
    assert children is not None
    changed = [map_with_dims(change, child, dim, option) for child, dim in zip(children, dims, strict=True)]
    return tree if all(a is b for a, b in zip(children, changed, strict=True)) else with_children(tree, changed)


def _dims_of_children(tree: Any, children: list[Any] | None, dims: Any, option: str) -> list[Any]:
    what = f"a {type(tree).__name__}"
    if isinstance(dims, dict):
        if not isinstance(tree, dict) or dims.keys() != tree.keys():
            what += f" with the keys {list(tree)}" if isinstance(tree, dict) else ""
            raise Error(f"{option} has the keys {list(dims)} for {what}; give one dimension, or a tree of that form")
        return [dims[key] for key in tree]
    if not isinstance(dims, tuple | list) and type(dims) is not type(tree):
        raise Error(f"{option} has a {type(dims).__name__} for {what}; give one dimension, or a tree of that form")
    if not isinstance(dims, tuple | list) and (with_keys := SUPPORTED_NODES[type(tree)].flatten_with_keys_fn):
        return [key.get(dims) for key, _ in with_keys(tree)[0]]  # A dataclass has no child where it holds None.
    entries = children_of(dims) or []
    if children is None or len(children) != len(entries):
        what += f" of length {len(children)}" if children is not None else ""
        raise Error(
            f"{option} has {len(entries)} entries for {what}; give one dimension, or one entry for each element"
        )
    return entries


def objects_in(tree: Any) -> Iterator[Any]:
    """Its branches that keep their children in attributes."""
    if (children := children_of(tree)) is not None:
        yield from () if isinstance(tree, tuple | list | dict) else (tree,)
        for child in children:
            yield from objects_in(child)


def leaves_of(tree: Any) -> list[Any]:
    children = children_of(tree)
    return [tree] if children is None else [leaf for child in children for leaf in leaves_of(child)]


def with_leaves(tree: Any, leaves: list[Any]) -> Any:
    remaining = iter(leaves)
    return map_with_dims(lambda *_: next(remaining), tree, None, "")


def check_dims(dims: Any, option: str) -> None:
    for each in leaves_of(dims):
        if each is not None and type(each) is not int:
            raise Error(f"{option} holds {each!r}; give an int, None, or a tuple, dict or other pytree of those")


def is_positional(dims: Any) -> bool:
    """Whether it names no key or attribute."""
    return all(map(is_positional, dims)) if isinstance(dims, tuple | list) else children_of(dims) is None


def jagged(values: torch.Tensor, offsets: torch.Tensor, dim: int) -> torch.Tensor:
    """A batch of tensors that lie end to end along `dim`."""
    return torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=dim + 1)
