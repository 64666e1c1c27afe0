"""The order of a dict's keys, where it differs from path to path. It is only tracked once that is known to matter."""

from __future__ import annotations

from typing import Any

from . import heap, paths
from .session import now, refuse, restart_with
from .symbols import ABSENT, Choice, may_lack

_MAX_ORDERS = 16


class Order:
    """There is one for each sequence of keys, so that a merge keeps them apart, and a loop's forms settle."""

    __slots__ = ("keys",)

    def __init__(self, keys: tuple[Any, ...]) -> None:
        self.keys = keys

    def arrange(self, contents: dict[Any, Any]) -> dict[Any, Any]:
        return {key: contents[key] for key in self.keys if key in contents} | contents


def note_merge(mapping: dict[Any, Any], first: dict[Any, Any], second: dict[Any, Any]) -> None:
    if [key for key in first | second if key in second] != list(second):
        now.scratch["unordered", id(mapping)] = mapping


def note_store(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    """Call it before the store."""
    old = dict.get(mapping, key, ABSENT)
    if old is not ABSENT and may_lack(old) and next(reversed(mapping)) != key:
        now.scratch["unordered", id(mapping)] = mapping
    if not now.hints.orders_keys or now.inputs.is_fields(mapping) or not (value is ABSENT or may_lack(old)):
        return

    def after(order: Any) -> Order:
        keys = (
            tuple(each for each, held in dict.items(mapping) if not may_lack(held)) if order is ABSENT else order.keys
        )
        keys = tuple(each for each in keys if each != key) if value is ABSENT else tuple(dict.fromkeys((*keys, key)))
        return now.scratch.setdefault(("order", keys), Order(keys))  # type: ignore[no-any-return]

    order = paths.split(now.orders.get(id(mapping), ABSENT), after)
    if type(order) is Choice and len(order.options) > _MAX_ORDERS:
        refuse("the keys of this dict may come in too many orders", "Put the keys in before the branches")
    now.heap.write(now.orders, id(mapping), order)


def of(mapping: dict[Any, Any]) -> Any:
    """An Order, or ABSENT where the dict's own is right; by the path."""
    if ("unordered", id(mapping)) not in now.scratch or now.inputs.is_fields(mapping):
        return ABSENT
    restart_with(orders_keys=True)
    if id(mapping) not in now.orders or ("moved", id(mapping)) in now.scratch:
        refuse("the order of this dict's keys differs from path to path", "Put the keys in before the branch")
    return now.orders[id(mapping)]


def settled(mapping: dict[Any, Any], use: paths.Thunk) -> Any:
    """Runs `use` once for each order, while the dict has it."""

    def in_order(order: Any) -> Any:
        if order is not ABSENT:
            now.heap.overwrite(mapping, order.arrange(heap.contents_of(mapping)))
        return use()

    return paths.split(of(mapping), in_order)
