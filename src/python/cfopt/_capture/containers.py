"""Items of lists, tuples and dicts, where the key, the length or the presence of an item may depend on data."""

from __future__ import annotations

import collections
import operator
import re
from collections.abc import Callable
from typing import Any

import torch

from . import (
    arithmetic,
    attributes,
    calls,
    dict_order,
    forms,
    graph,
    heap,
    indexing,
    iteration,
    merging,
    messages,
    natives,
    operators,
    paths,
    plain,
    tensors,
)
from .session import now, place
from .symbols import (
    ABSENT,
    DATA,
    VALUE_TYPES,
    Choice,
    Growing,
    Lost,
    Number,
    Sizes,
    Span,
    Symbolic,
    Text,
    is_immutable,
    is_number,
    may_lack,
    operand,
    origins_of,
    prefer_known,
)

_ORDERED = (list, tuple, collections.deque)
_MAX_LENGTH = 2**48


# Sequences


def by_contents(sequence: Any, fixed: Callable[[], Any], growing: Callable[[Growing], Any] | None = None) -> Any:
    """Runs `fixed` once for each length that the sequence may have, while it has that length."""
    contents = heap.varying_contents(sequence)
    if contents is None:
        return fixed()

    def use(option: Any) -> Any:
        now.heap.require_fresh(sequence)
        if option is not contents:
            now.heap.overwrite(sequence, option)
        if type(option) is Growing:
            return growing(option) if growing else option.needed()
        return fixed()

    if type(contents) is not Choice:
        return paths.split(contents, use)

    # Putting the contents back keeps a mere read from looking like a write, and so from being merged.
    def read_or_write(option: Any) -> Any:
        result = use(option)
        if merging.are_same_contents(heap.contents_of(sequence), option):
            now.heap.overwrite(sequence, contents)
        return result

    return paths.split(contents, read_or_write)


def count_of(contents: Growing) -> Number:
    return Number(graph.emit("aten::len", "int", contents.columns[0]), DATA, bounds=(0, _MAX_LENGTH))


@paths.by_option
def length(value: Any) -> Any:
    if type(value) is Span:
        return value.length
    if isinstance(value, torch.Tensor):
        if value.dim() == 0:
            raise TypeError("len() of a 0-d tensor")
        return tensors.size(value, 0)
    if method := operators.python_method(value, "__len__"):
        return operators.index(calls.call(method))
    if not _is_unread(value):
        return own_length(value)
    _, tail = now.inputs.tails.get(id(value), (None, ()))
    return arithmetic.ring("add", now.inputs.length(value), own_length(tail))


def own_length(value: Any) -> Any:
    if isinstance(value, dict):
        return by_keys(value, lambda: dict.__len__(value), in_order=False)
    if not isinstance(value, heap.SEQUENCES):
        return tuple.__len__(value) if isinstance(value, tuple) else natives.call(len, (value,), {})
    now.inputs.shape_of(value)
    contents = heap.varying_contents(value)
    if contents is None:
        return heap.base_of(value, *heap.SEQUENCES).__len__(value)
    return paths.split(contents, lambda each: count_of(each) if type(each) is Growing else len(each))


def items_of(sequence: Any) -> tuple[Any, ...]:
    """Of a tuple, or of a sequence whose length is known here."""
    if isinstance(sequence, tuple):
        return tuple(tuple.__iter__(sequence))
    now.inputs.whole(sequence)
    return heap.contents_of(sequence)


def position_in(index: Any, count: Any, what: str) -> Any:
    """The index counted from the front. Raises if it is out of range."""
    index = operators.index(index)
    inside = arithmetic.both(
        arithmetic.compare("ge", index, arithmetic.negative(count)), arithmetic.compare("lt", index, count)
    )
    paths.fail_if(arithmetic.negate(inside), lambda: IndexError(f"{what} index out of range"))
    if arithmetic.compare("ge", index, 0) is True:
        return index
    return paths.branch(arithmetic.compare("lt", index, 0), lambda: arithmetic.ring("add", index, count), lambda: index)


def _by_position(sequence: Any, index: Any, use: Callable[[int], Any], what: str) -> Any:
    count = own_length(sequence)
    prefer_known(origins_of(index))
    return paths.pick(position_in(index, count, what), 0, count - 1, use)


def _sequence_item(sequence: Any, key: Any) -> Any:
    what = "tuple" if isinstance(sequence, tuple) else "list"
    if type(key) is slice:
        return _slice(sequence, key)

    def at(position: int) -> Any:
        base = heap.base_of(sequence, *_ORDERED)
        value = base.__getitem__(sequence, position)
        return value if base is tuple else now.inputs.item(sequence, position, value)

    def from_columns(contents: Growing) -> Any:
        position = operand(position_in(key, count_of(contents), what))
        leaves = [graph.emit("aten::__getitem__", each.type[:-2], each, position) for each in contents.columns]
        return forms.build_element(contents, leaves)

    return by_contents(sequence, lambda: _by_position(sequence, key, at, what), from_columns)


def slice_bounds(key: slice) -> list[Any]:
    return [None if each is None else operators.index(each) for each in (key.start, key.stop, key.step)]


def _slice(sequence: Any, key: slice) -> Any:
    bounds = slice_bounds(key)

    def known() -> Any:
        items = items_of(sequence)
        varying = next((i for i, each in enumerate(bounds) if isinstance(each, Symbolic)), None)
        if varying is None:
            items = items[slice(*bounds)]
            if isinstance(sequence, list):
                return now.heap.born(list(items))
            return tensors.sizes(items) if isinstance(sequence, Sizes | torch.Size) else items
        prefer_known(origins_of(*bounds))
        if isinstance(sequence, list) and len(items) > forms.MAX_LENGTHS:
            return from_columns(forms.growing_from(items))
        if varying == 2:
            bounds[2].needed()
        clipped = calls.call(plain.clipped, bounds[varying], len(items))
        return paths.pick(
            clipped,
            -len(items) - 1,
            len(items),
            lambda n: _slice(sequence, slice(*[*bounds[:varying], n, *bounds[varying + 1 :]])),
        )

    def from_columns(contents: Growing) -> Any:
        given = [*map(operand, bounds[:2]), 1 if bounds[2] is None else operand(bounds[2])]
        return _list_of(
            Growing([graph.emit("aten::slice", each.type, each, *given) for each in contents.columns], contents.element)
        )

    return by_contents(sequence, known, from_columns)


def _list_of(contents: Growing) -> list[Any]:
    return now.heap.born([heap.Varying(contents)])


def _change_columns(sequence: list[Any], contents: Growing, kind: str, item: Any, *before: Any) -> None:
    described, leaves = forms.with_element(contents, item)
    now.heap.replace(sequence, described)
    for column, leaf in zip(contents.columns, leaves, strict=True):
        graph.effect(kind, column, *before, leaf, types=[] if kind == "aten::insert" else [column.type])


def append(sequence: list[Any], item: Any) -> None:
    if now.heap.is_outer(sequence) and (tail := _tail_of(sequence)) is not None:
        sequence = tail

    def fixed() -> None:
        now.inputs.whole(sequence)
        now.heap.touch(sequence)
        list.append(sequence, item)

    by_contents(sequence, fixed, lambda contents: _change_columns(sequence, contents, "aten::append", item))


def _is_unread(value: Any) -> bool:
    """Whether it is a list from outside whose items the program has so far left alone."""
    if type(value) is not list or now.is_stored or not now.inputs.is_reached(value) or id(value) in now.heap.originals:
        return False
    return now.inputs.name(now.inputs.register_of(value)) not in now.hints.read_lists


def _tail_of(outer: list[Any]) -> list[Any] | None:
    """Where to append for a list from outside, such as a log, so that its length need not be the same on each call."""
    if not _is_unread(outer):
        return None
    if id(outer) not in now.inputs.tails:
        now.inputs.tails[id(outer)] = outer, []
        now.heap.born_with(now.inputs.tails[id(outer)][1], now.deferred)
    return now.inputs.tails[id(outer)][1]


def list_method(name: str, sequence: list[Any], *args: Any) -> Any:
    """`pop`, `insert`, `reverse`, `clear` and `copy`."""

    def fixed() -> Any:
        count = own_length(sequence)
        if name in ("pop", "insert") and args and isinstance(index := operators.index(args[0]), Symbolic):
            prefer_known(origins_of(index))
            clipped = calls.call(plain.clipped, index, count)
            return paths.pick(clipped, -count - 1, count, lambda at: list_method(name, sequence, at, *args[1:]))
        now.inputs.whole(sequence)
        if name == "copy":
            return now.heap.born(list.copy(sequence))
        now.heap.touch(sequence)
        return getattr(list, name)(sequence, *map(operators.index, args[:1]), *args[1:])

    def on_columns(contents: Growing) -> Any:
        if name == "copy":
            return _slice(sequence, slice(None))
        if name == "insert":
            return _change_columns(sequence, contents, "aten::insert", args[1], operand(operators.index(args[0])))
        now.heap.touch(sequence)
        if name != "pop":
            for column in contents.columns:
                graph.effect(f"aten::{name}", column)
            return None
        position = operand(position_in(args[0] if args else -1, count_of(contents), "pop"))
        popped = [graph.effect("aten::pop", each, position, types=[each.type[:-2]]) for each in contents.columns]
        return forms.build_element(contents, [node.outputs[0] for node in popped])

    return by_contents(sequence, fixed, on_columns)


def _store_in_sequence(sequence: Any, key: Any, value: Any) -> None:
    base = list if isinstance(sequence, list) else collections.deque

    def at(position: Any) -> None:
        now.inputs.whole(sequence)
        now.heap.touch(sequence)
        base.__delitem__(sequence, position) if value is ABSENT else base.__setitem__(sequence, position, value)

    def on_columns(contents: Growing) -> None:
        if value is ABSENT:
            return list_method("pop", sequence, key)
        position = operand(position_in(key, count_of(contents), "list assignment"))
        return _change_columns(sequence, contents, "aten::_set_item", value, position)

    if type(key) is not slice:
        return by_contents(sequence, lambda: _by_position(sequence, key, at, "list assignment"), on_columns)
    if value is not ABSENT:
        value = calls.call(list, value)
    return by_contents(value, lambda: by_contents(sequence, lambda: at(slice(*slice_bounds(key)))))


def operate(name: str, a: Any, b: Any) -> Any:
    """An operator on two sequences, or on a sequence and a count. NotImplemented for anything else."""
    are_alike = any(isinstance(a, kind) and isinstance(b, kind) for kind in (list, tuple))
    if are_alike and name in arithmetic.COMPARISONS:
        is_known = all(natives.is_plain_data(each) for each in (a, b))
        return (
            getattr(tuple, f"__{name}__")(tuple(a), tuple(b))
            if is_known
            else calls.call(plain.compare_sequences, name, a, b)
        )
    if are_alike and name == "add":
        if isinstance(a, list):
            return calls.call(plain.joined, a, b)
        items = items_of(a) + items_of(b)
        return tensors.sizes(items) if isinstance(a, Sizes | torch.Size) else items
    if name == "mul" and isinstance(b, list | tuple) and is_number(a):
        a, b = b, a
    if name == "mul" and isinstance(a, list | tuple) and is_number(b):
        if type(b) is Number:
            prefer_known(b.origins)
            return calls.call(type(a), calls.call(plain.repeated, a, b))
        return by_contents(a, lambda: now.heap.born(list(items_of(a) * b)) if isinstance(a, list) else items_of(a) * b)
    return NotImplemented


# Dicts


def entry(mapping: dict[Any, Any], key: Any) -> Any:
    """ABSENT if there is none, and a Choice with ABSENT among its options if there is one on some paths."""
    now.heap.require_fresh(mapping)
    return now.inputs.entry(mapping, key, dict.get(mapping, key, ABSENT))


def by_keys(mapping: dict[Any, Any], use: Callable[[], Any], in_order: bool = True) -> Any:
    """Runs `use` once for each sequence of keys that the dict may have, while it has those."""
    now.inputs.shape_of(mapping)
    for key, value in dict.items(mapping):
        if may_lack(value):

            def settled(option: Any, key: Any = key) -> Any:
                now.heap.write(mapping, key, option)
                return by_keys(mapping, use, in_order)

            return paths.split(value, settled)
    return dict_order.settled(mapping, use) if in_order else use()


def entries_of(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """Of a dict whose keys are known here."""
    return {key: entry(mapping, key) for key in heap.contents_of(mapping)}


def _always(value: Any) -> Callable[[Any], Any]:
    return lambda _: value


def by_key(mapping: Any, key: Any, use: Callable[[Any], Any]) -> Any:
    """`use(key)`, for each key of the dict or set that `key` may equal, and with ABSENT for any other."""
    if type(key) in (Choice, Lost):
        return paths.split(key, lambda each: by_key(mapping, each, use))
    if type(key) not in (Number, Text):
        return use(natives.as_key(key))
    number = messages.only_int_in(key) if type(key) is Text else key
    prefer_known(number.origins)
    now.inputs.shape_of(mapping)
    if type(key) is Number:
        candidates = [(each, operators.as_number(each)) for each in mapping if is_number(operators.as_number(each))]
    else:
        found = ((each, int(digits)) for each in mapping if type(each) is str for digits in re.findall(r"-?\d+", each))
        candidates = [(each, value) for each, value in found if messages.render(key, _always(value)) == each]

    def from_candidate(position: int) -> Any:
        if position == len(candidates):
            return use(ABSENT)
        candidate, value = candidates[position]
        return paths.branch(
            arithmetic.compare("eq", number, value), lambda: use(candidate), lambda: from_candidate(position + 1)
        )

    return from_candidate(0)


def look_up(mapping: dict[Any, Any], key: Any, found: Callable[[Any], Any], missing: paths.Thunk) -> Any:
    def use(known: Any) -> Any:
        return paths.unless_absent(ABSENT if known is ABSENT else entry(mapping, known), found, missing)

    return by_key(mapping, key, use)


def dict_item(mapping: dict[Any, Any], key: Any) -> Any:
    def missing() -> Any:
        if isinstance(mapping, collections.defaultdict) and mapping.default_factory is not None:
            store(mapping, key, value := calls.call(mapping.default_factory))
            return value
        if method := operators.python_method(mapping, "__missing__"):
            return calls.call(method, key)
        raise KeyError(key)

    return look_up(mapping, key, lambda value: value, missing)


def store(mapping: dict[Any, Any], key: Any, value: Any, is_attribute: bool = False) -> None:
    """ABSENT deletes the entry."""

    def use(known: Any) -> None:
        if known is ABSENT:
            key.needed()
        if _fills_a_cache(mapping, known, value, is_attribute):
            now.inputs.filled.append((mapping, known))
            heap.write_entry(mapping, known, value)
            return
        was_read = (id(mapping), known) in now.inputs.read
        old = entry(mapping, known)
        if not was_read:
            now.inputs.read.discard((id(mapping), known))
        if (id(mapping), known) in now.hints.keeps_shapes and not tensors.is_sized(value):
            raise RuntimeError(f"'{known}' gets a size that may vary, which the state of an exported program cannot")
        dict_order.note_store(mapping, known, value)
        now.scratch["stored at", id(mapping), known] = place()
        if isinstance(old, torch.Tensor) and now.heap.is_outer(mapping):
            now.heap.write(now.assigned, (id(mapping), known), True)
        if value is not ABSENT or dict.__contains__(mapping, known):
            now.heap.write(mapping, known, value)

    by_key(mapping, key, use)


def _fills_a_cache(mapping: dict[Any, Any], key: Any, value: Any, is_attribute: bool) -> bool:
    """Whether the program sets for good what it looked for in vain. attempts.py checks that this changes nothing."""
    if not now.hints.fills_caches or not now.inputs.has_read(mapping, key) or id(mapping) in now.heap.originals:
        return False
    if value is ABSENT or dict.__contains__(mapping, key) or isinstance(value, (dict, *heap.SEQUENCES)):
        return False
    is_certain = now.block is now.top and not any(isinstance(each.signal, paths.Jump) for each in now.exits)
    return (is_certain or not (is_attribute or is_immutable(value))) and not natives.holds_data(value)


def delete(mapping: dict[Any, Any], key: Any) -> None:
    def missing() -> None:
        raise KeyError(key)

    look_up(mapping, key, lambda _: store(mapping, key, ABSENT), missing)


# Any container


@paths.by_option
def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, torch.Tensor):
        return indexing.read(container, key)
    if method := operators.python_method(container, "__getitem__"):
        return calls.call(method, key)
    return own_item(container, key)


def own_item(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return dict_item(container, key)
    if type(key) in (Choice, Lost):
        return paths.split(key, lambda each: own_item(container, each))
    if type(container) is range and not natives.is_plain_data(key):
        container = iteration.in_steps(container.start, container.step, len(container))
    if type(container) is Span:
        if type(key) is slice:
            return _slice(calls.call(list, container), key)
        return container.item(position_in(key, container.length, container.kind.__name__))
    if isinstance(container, _ORDERED):
        return _sequence_item(container, key)
    if type(container) in VALUE_TYPES and natives.is_plain_data(key):
        return container[key]
    return natives.call(operator.getitem, (container, key), {})


@paths.by_option
def set_item(container: Any, key: Any, value: Any) -> None:
    """ABSENT deletes the item."""
    if isinstance(container, torch.Tensor) and value is not ABSENT:
        indexing.write(container, key, value)
    elif method := operators.python_method(container, "__delitem__" if value is ABSENT else "__setitem__"):
        calls.call(method, key, *[value][value is ABSENT :])
    else:
        set_own_item(container, key, value)


def set_own_item(container: Any, key: Any, value: Any = ABSENT) -> None:
    if isinstance(container, dict):
        delete(container, key) if value is ABSENT else store(container, key, value)
    elif isinstance(container, list | collections.deque):
        paths.split(key, lambda each: _store_in_sequence(container, each, value))
    elif isinstance(container, tuple | Symbolic):
        raise TypeError(f"{attributes.type_of(container).__name__!r} object does not support item assignment")
    elif value is ABSENT:
        natives.call(operator.delitem, (container, key), {})
    else:
        natives.call(operator.setitem, (container, key, value), {})


def contains(container: Any, item: Any) -> Any:
    if isinstance(container, dict):
        return look_up(container, item, lambda _: True, lambda: False)
    if isinstance(container, set | frozenset):
        return by_contents(container, lambda: by_key(container, item, lambda key: _is_member(container, key)))
    if isinstance(container, (*_ORDERED, Span, range)) or operators.python_method(container, "__iter__"):
        if not (natives.is_plain_data(item) and natives.is_plain_data(container)):
            return calls.call(plain.is_among, item, container)
    return natives.call(operator.contains, (container, item), {})


def _is_member(members: Any, key: Any) -> bool:
    if isinstance(members, set):
        now.inputs.shape_of(members)
    return key is not ABSENT and key in members
