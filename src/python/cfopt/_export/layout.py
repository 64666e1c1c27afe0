"""Fits the values that leave a subgraph into the flat tuple of tensors that torch.cond and torch.while_loop carry.

A layout is a value in which each part that may differ between paths is a Slot. The rest is known outside.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from . import lists
from .values import (
    SYMBOLS,
    UNSET,
    Message,
    Refusal,
    ScriptList,
    are_one_size,
    as_number,
    as_tensor,
    leaves_of,
    map_leaves,
    new_size,
    number_dtype,
)

CPU = torch.device("cpu")


@dataclass(eq=False)
class Slot:
    dtype: torch.dtype
    shape: tuple[Any, ...] = ()  # With None for a size that follows the data inside the subgraph.
    device: torch.device | None = None  # None for a Python number.
    may_be_unset: bool = False

    def zeros(self, is_rehearsed: bool = False) -> torch.Tensor:
        sizes = [(new_size() if is_rehearsed else 0) if size is None else size for size in self.shape]
        return self.packed(torch.zeros(sizes, dtype=self.dtype, device=self.device))

    def packed(self, tensor: torch.Tensor) -> torch.Tensor:
        """A size from data goes first, since torch.cond cannot match strides that follow it."""
        return tensor.movedim(self._first_varying(), 0).contiguous() if self._first_varying() else tensor

    def unpacked(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.movedim(0, self._first_varying()).contiguous() if self._first_varying() else tensor

    def varying_dims(self) -> list[int]:
        """Of the packed tensor."""
        first = self._first_varying()
        return [0 if dim == first else dim for dim, size in enumerate(self.shape) if size is None]

    def _first_varying(self) -> int:
        return next((dim for dim, size in enumerate(self.shape) if size is None), 0)


def slot_for(value: Any) -> Slot | None:
    if isinstance(value, Slot):
        return value
    if isinstance(value, torch.Tensor):
        return Slot(value.dtype, tuple(value.shape), value.device)
    dtype = number_dtype(value)
    return None if dtype is None else Slot(dtype)


def slots_of(layout: Any) -> list[Slot]:
    return [leaf for leaf in leaves_of(layout) if isinstance(leaf, Slot)]


def outline_of(layout: Any) -> list[Any]:
    """Equal for layouts that hold the same."""
    return [
        (each.dtype, str(each.shape), each.device) if isinstance(each, Slot) else id(each) for each in leaves_of(layout)
    ]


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
        return _merge_lists(left, right, sizes_may_differ)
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
    one.device = other.device if one.device == CPU else one.device
    one.shape = tuple(a if are_one_size(a, b) else None for a, b in zip(one.shape, other.shape, strict=True))
    return one


def _merge_lists(left: ScriptList, right: ScriptList, sizes_may_differ: bool) -> ScriptList:
    if left.rows is not None and left.rows is right.rows:
        return left
    are_known = not any(isinstance(each.rows, Slot) or each.is_dynamic for each in (left, right))
    if are_known and len(left.items) == len(right.items):
        return ScriptList([merge(*pair, sizes_may_differ) for pair in zip(left.items, right.items, strict=True)])
    counts = [len(each.items) if each.rows is None else _rows_of(each).shape[0] for each in (left, right)]
    count = counts[0] if are_one_size(*counts) else None
    if count is None and not sizes_may_differ:
        raise Refusal("a list has another length on another path. Give it one length, or use a tensor")
    item = functools.reduce(lambda a, b: merge(a, b, sizes_may_differ), _item_slots(left) + _item_slots(right))
    varying = [dim for dim, size in enumerate(item.shape) if size is None]
    if len(varying) > 1:
        raise Refusal(lists.UNLIKE_ITEMS)
    rows: Any = Slot(item.dtype, item.shape if varying else (count, *item.shape), item.device or CPU)
    lengths: Any = Slot(torch.int64, (count,), CPU) if varying else None
    return ScriptList(None, rows, lengths, next(iter(varying), None), holds_numbers=item.device is None)


def _rows_of(items: ScriptList) -> Any:
    return items.rows if items.lengths is None else items.lengths


def _item_slots(items: ScriptList) -> list[Slot]:
    """New ones, for a list in a layout."""
    slots = [slot_for(each) for each in (items.items if items.rows is None else [items.rows])]
    if None in slots:
        raise Refusal(lists.UNLIKE_ITEMS)
    copies = [replace(slot) for slot in slots if slot is not None]
    for rows in copies if items.rows is not None else ():
        shape = tuple(None if dim == items.joined_along else size for dim, size in enumerate(rows.shape))
        rows.shape, rows.device = shape[items.lengths is None :], None if items.holds_numbers else rows.device
    return copies


def _are_equal_constants(left: Any, right: Any) -> bool:
    if isinstance(left, SYMBOLS) or isinstance(right, SYMBOLS):
        is_size = all(isinstance(each, torch.SymInt) and not has_free_unbacked_symbols(each) for each in (left, right))
        return is_size and statically_known_true(left == right)
    return isinstance(left, int | float | str | Message | torch.device) and repr(left) == repr(right)


def _fit(one: Slot, other: Slot, sizes_may_differ: bool) -> bool:
    """A tensor on the CPU joins one on a GPU, since lowering makes its flags and numbers there."""
    devices = {one.device, other.device}
    is_alike = (one.dtype, len(one.shape)) == (other.dtype, len(other.shape))
    is_alike &= len(devices) == 1 or (CPU in devices and None not in devices)
    return is_alike and (sizes_may_differ or all(map(are_one_size, one.shape, other.shape)))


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
        tensor = tensor if layout.device in (None, tensor.device) else tensor.to(layout.device)
        return [layout.packed(tensor).clone(memory_format=torch.contiguous_format)]
    if isinstance(layout, ScriptList) and layout.rows is not None:
        rows: Any = layout.rows
        if not isinstance(rows, Slot):
            return []
        held = lists.held_like(value, layout, lambda: rows.unpacked(rows.zeros()))
        return pack(rows, held.rows, fillers) + pack(layout.lengths, held.lengths, fillers)
    parts = zip(_parts(layout), _parts(value), strict=False)
    return [tensor for part, each in parts for tensor in pack(part, each, fillers)]


def copied_by(layout: Any, value: Any) -> list[torch.Tensor]:
    """The tensors of `value` that `pack` copies."""
    if isinstance(layout, Slot):
        return [value] if isinstance(value, torch.Tensor) else []
    if isinstance(layout, ScriptList) and layout.rows is not None:
        return list(filter(torch.is_tensor, leaves_of(value))) if isinstance(layout.rows, Slot) else []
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
