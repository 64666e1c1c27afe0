"""Fits the values that leave a subgraph into the flat tuple of tensors that torch.cond and torch.while_loop carry.

A layout is a value in which each part that may differ between paths is a Slot. The rest is known outside.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from .values import (
    SYMBOLS,
    UNSET,
    Message,
    Refusal,
    ScriptList,
    as_number,
    as_tensor,
    leaves_of,
    map_leaves,
    number_dtype,
)


@dataclass(eq=False)
class Slot:
    dtype: torch.dtype
    shape: tuple[Any, ...] = ()  # With None for a size that follows the data inside the subgraph.
    device: torch.device | None = None  # None for a Python number.
    may_be_unset: bool = False

    def zeros(self, is_rehearsed: bool = False) -> torch.Tensor:
        sizes = [(_new_size() if is_rehearsed else 0) if size is None else size for size in self.shape]
        return self.packed(torch.zeros(sizes, dtype=self.dtype, device=self.device))

    def packed(self, tensor: torch.Tensor) -> torch.Tensor:
        """A size from data goes first, since torch.cond cannot match strides that follow it."""
        return tensor.movedim(self._first_varying(), 0).contiguous() if self._first_varying() else tensor

    def unpacked(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.movedim(0, self._first_varying()).contiguous() if self._first_varying() else tensor

    def _first_varying(self) -> int:
        return next((dim for dim, size in enumerate(self.shape) if size is None), 0)


def _new_size() -> Any:
    size = torch.empty((), dtype=torch.int64).item()
    torch._check(size >= 0)
    return size


def slot_for(value: Any) -> Slot | None:
    if isinstance(value, Slot):
        return value
    if isinstance(value, torch.Tensor):
        return Slot(value.dtype, tuple(value.shape), value.device)
    dtype = number_dtype(value)
    return None if dtype is None else Slot(dtype)


def slots_of(layout: Any) -> list[Slot]:
    return [leaf for leaf in leaves_of(layout) if isinstance(leaf, Slot)]


def merge(left: Any, right: Any, sizes_may_differ: bool = False) -> Any:
    """The layout that holds either. A part of `left` that needs no change is kept as the same object."""
    both = functools.partial(merge, sizes_may_differ=sizes_may_differ)
    if left is right:
        return left
    if left is UNSET or right is UNSET:
        known = right if left is UNSET else left
        for slot in slots_of(known):
            slot.may_be_unset = True
        return known
    if isinstance(left, tuple) and isinstance(right, tuple):
        return tuple(map(both, left, right))
    if isinstance(left, ScriptList) and isinstance(right, ScriptList):
        if left.rows is not None and right.rows is not None:
            return ScriptList(rows=both(left.rows, right.rows))
        if isinstance(left.rows, Slot) or isinstance(right.rows, Slot) or len(left.items) != len(right.items):
            raise Refusal("a list has another length on another path. Give it one length, or use a tensor")
        return ScriptList(list(map(both, left.items, right.items)))
    if isinstance(left, dict) and isinstance(right, dict) and list(left) == list(right):
        return {key: both(left[key], right[key]) for key in left}
    if _are_equal_constants(left, right):
        return left
    one, other = slot_for(left), slot_for(right)
    if one is None or other is None or not _fit(one, other, sizes_may_differ):
        raise Refusal(
            f"a value is {_describe(left)} on one path and {_describe(right)} on another. Give both one shape and dtype"
        )
    one.may_be_unset |= other.may_be_unset
    one.shape = tuple(a if _are_one_size(a, b) else None for a, b in zip(one.shape, other.shape, strict=True))
    return one


def _are_equal_constants(left: Any, right: Any) -> bool:
    if isinstance(left, SYMBOLS) or isinstance(right, SYMBOLS):
        is_size = all(isinstance(each, torch.SymInt) and not has_free_unbacked_symbols(each) for each in (left, right))
        return is_size and statically_known_true(left == right)
    return isinstance(left, int | float | str | Message | torch.device) and repr(left) == repr(right)


def _are_one_size(a: Any, b: Any) -> bool:
    return a is not None and b is not None and statically_known_true(a == b)


def _fit(one: Slot, other: Slot, sizes_may_differ: bool) -> bool:
    is_alike = (one.dtype, one.device, len(one.shape)) == (other.dtype, other.device, len(other.shape))
    return is_alike and (sizes_may_differ or all(map(_are_one_size, one.shape, other.shape)))


def _describe(value: Any) -> str:
    slot = slot_for(value)
    if slot is None:
        return repr(value) if isinstance(value, str | None) else f"a {type(value).__name__}"
    sizes = ", ".join("*" if each is None else str(each) for each in slot.shape)
    return "a number" if slot.device is None else f"{str(slot.dtype).removeprefix('torch.')}[{sizes}]"


def pack(layout: Any, value: Any, fillers: dict[Slot, torch.Tensor]) -> list[torch.Tensor]:
    """The tensors for the slots of `layout`. Subgraphs may return no alias, and their strides must agree."""
    if value is UNSET:
        return [fillers[slot].clone() if slot in fillers else slot.zeros() for slot in slots_of(layout)]
    if isinstance(layout, Slot):
        tensor = value if isinstance(value, torch.Tensor) else as_tensor(value)
        return [layout.packed(tensor).clone(memory_format=torch.contiguous_format)]
    if isinstance(layout, ScriptList) and layout.rows is not None:
        return pack(layout.rows, value.rows, fillers)
    parts = zip(_parts(layout), _parts(value), strict=False)
    return [tensor for part, each in parts for tensor in pack(part, each, fillers)]


def copied_by(layout: Any, value: Any) -> list[torch.Tensor]:
    """The tensors of `value` that `pack` copies."""
    if isinstance(layout, Slot):
        return [value] if isinstance(value, torch.Tensor) else []
    if isinstance(layout, ScriptList) and layout.rows is not None:
        return [] if value is UNSET else copied_by(layout.rows, value.rows)
    parts = zip(_parts(layout), _parts(value), strict=False)
    return [tensor for part, each in parts for tensor in copied_by(part, each)]


def _parts(value: Any) -> Any:
    if isinstance(value, ScriptList):
        return value.items
    return value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()


def unpack(layout: Any, tensors: Iterator[torch.Tensor]) -> Any:
    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        return as_number(next(tensors)) if leaf.device is None else leaf.unpacked(next(tensors))

    return map_leaves(fill, layout)
