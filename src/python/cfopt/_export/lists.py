"""The operators on a list, which may have a dynamic length. ScriptList says how such a list is held."""

from collections.abc import Callable
from typing import Any

import torch

from .values import Refusal, ScriptList, are_one_size, as_number, as_size_from, as_tensor, number_dtype

UNLIKE_ITEMS = (
    "a list whose length is dynamic needs numbers of one type, or tensors of one dtype that differ in one size at most"
)


def held_like(items: ScriptList, model: ScriptList, nothing: Callable[[], torch.Tensor]) -> ScriptList:
    """The list in the dynamic form that `model` has. `nothing` gives the rows of a list without items."""
    dim = model.joined_along
    if items.rows is None:
        tensors = [as_tensor(each) if model.holds_numbers else each for each in items.items]
        rows = nothing() if not tensors else torch.stack(tensors) if dim is None else torch.cat(tensors, dim)
        sizes = [] if dim is None else [as_tensor(each.size(dim)) for each in tensors]
        lengths = None if dim is None else torch.stack(sizes) if sizes else torch.zeros(0, dtype=torch.int64)
    elif dim is not None and items.lengths is None:
        rows, lengths = cat(items, dim), torch.ones(items.length(), dtype=torch.int64) * items.rows.size(dim + 1)
    else:
        rows, lengths = items.rows, items.lengths
    return ScriptList(None, rows, lengths, dim, model.holds_numbers)


def _item_forms(items: ScriptList) -> list[tuple[Any, ...]]:
    """Each is a dtype, whether it is a number's, and then the sizes, with None for one that varies."""
    if items.rows is None:
        return [
            (each.dtype, False, *each.shape) if torch.is_tensor(each) else (number_dtype(each), True)
            for each in items.items
        ]
    sizes = [None if dim == items.joined_along else size for dim, size in enumerate(items.rows.shape)]
    return [(items.rows.dtype, items.holds_numbers, *sizes[items.lengths is None :])]


def joined(first: ScriptList, second: ScriptList) -> ScriptList:
    is_dynamic = first.is_dynamic or second.is_dynamic
    return joined_as_rows(first, second) if is_dynamic else ScriptList(first.items + second.items)


def joined_as_rows(first: ScriptList, second: ScriptList) -> ScriptList:
    one, *others = _item_forms(first) + _item_forms(second)
    if any(other[:2] != one[:2] or len(other) != len(one) for other in others):
        raise Refusal(UNLIKE_ITEMS)
    by_dim = enumerate(zip(one[2:], *(other[2:] for other in others), strict=True))
    varying = [dim for dim, sizes in by_dim if not all(are_one_size(sizes[0], size) for size in sizes)]
    if len(varying) > 1:
        raise Refusal(UNLIKE_ITEMS)
    model = ScriptList(joined_along=next(iter(varying), None), holds_numbers=one[1])
    parts = [held_like(each, model, torch.Tensor) for each in (first, second) if each.rows is not None or each.items]
    model.rows = torch.cat([each.rows for each in parts], model.joined_along or 0)  # type: ignore[misc]
    model.lengths = torch.cat([each.lengths for each in parts]) if varying else None  # type: ignore[misc]
    return model


def extend(items: ScriptList, more: ScriptList) -> ScriptList:
    if items.is_dynamic or more.is_dynamic:
        items.become(joined_as_rows(items, more))
    else:
        items.items_to_change().extend(more.items)
    return items


def item_at(items: ScriptList, index: Any) -> Any:
    """Of a list that has `rows`."""
    assert items.rows is not None
    if items.lengths is None:
        row = items.rows.select(0, index)
        return as_number(row) if items.holds_numbers else row
    length = items.lengths.select(0, index)
    places = torch.arange(as_size_from(length)) + (items.lengths.cumsum(0).select(0, index) - length)
    return items.rows.index_select(items.joined_along or 0, places.to(items.rows.device))


def part(items: ScriptList, start: Any, end: Any, step: Any) -> ScriptList:
    if not items.is_dynamic:
        return ScriptList(items.items[start:end:step])
    if items.rows is None or items.lengths is not None or step < 0:
        raise Refusal("a list of dynamic length can only be sliced forwards, and if its items have one shape")
    return ScriptList(rows=items.rows[start:end:step], holds_numbers=items.holds_numbers)


def pop(items: ScriptList, index: Any) -> Any:
    if not items.is_dynamic:
        return items.items_to_change().pop(index)
    item, count = item_at(items, index), items.length()
    if items.rows is None or items.lengths is not None:
        raise Refusal("an item is taken out of a list of dynamic length, whose items differ in shape")
    places = torch.arange(torch.sym_max(count - 1, 0))
    places = places + (places >= as_tensor(index) % as_tensor(count))
    items.rows = items.rows.index_select(0, places.to(items.rows.device))
    return item


def stack(items: ScriptList, dim: int) -> torch.Tensor:
    if items.rows is None:
        return torch.stack(items.items, dim)
    rows = items.rows
    if items.lengths is not None:
        along, length = items.joined_along or 0, items.lengths.select(0, 0)
        torch.ops.aten._assert_async.msg((items.lengths == length).all(), "stack expects each tensor to be equal size")
        places = torch.arange(items.length()).unsqueeze(1) * length + torch.arange(as_size_from(length))
        rows = rows.movedim(along, 0)[places.to(rows.device)].movedim(1, along + 1)
    return rows.movedim(0, dim).clone(memory_format=torch.contiguous_format)


def cat(items: ScriptList, dim: int) -> torch.Tensor:
    if items.rows is None:
        return torch.cat(items.items, dim)
    dim %= items.rows.dim() - (items.lengths is None)
    return items.rows.clone() if dim == items.joined_along else stack(items, dim).flatten(dim, dim + 1)
