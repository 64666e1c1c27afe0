"""Iterators. Those of sequences keep their position in a cell, so that a path can be undone."""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Callable
from typing import Any

import torch

from . import arithmetic, calls, containers, heap, natives, operators, paths, plain, tensor_calls
from .graph import UNBOUNDED
from .inputs import DICT_VIEWS
from .session import now
from .symbols import Choice, Iterator, Number, Span, Symbolic, bounds_of


class Cursor(Iterator):
    """Gives `item(0)`, `item(1)` and so on, while the position is below `length()`."""

    def __init__(self, length: Callable[[], Any], item: Callable[[Any], Any], is_countable: bool) -> None:
        self.length, self.item = length, item
        self.is_countable = is_countable  # Its length is fixed, and an item is as cheap for any position.
        self.position = now.heap.born(types.CellType(0))
        now.heap.born(self)

    def __next__(self) -> Any:
        return natives.advance_for_c_code(self)

    def has_more(self) -> Any:
        return arithmetic.compare("lt", self.position.cell_contents, self.length())

    def advance(self) -> Any:
        return paths.branch(self.has_more(), self.take, stop)

    def take(self) -> Any:
        return self._take_at(self.position.cell_contents)

    def _take_at(self, position: Any) -> Any:
        now.heap.write(self.position, 0, arithmetic.ring("add", position, 1))
        return self.item(position)

    def rest(self) -> Span:
        """The items to come. Taking one moves the cursor past it."""
        first = self.position.cell_contents
        length = self.length()
        left = length if length is UNBOUNDED else arithmetic.ring("sub", length, first)
        return Span(tuple, left, lambda offset: self._take_at(arithmetic.ring("add", first, offset)))


def stop() -> None:
    raise StopIteration


def span_of(value: Any) -> Span | None:
    """`value` as a sequence that a loop can count through, if it is one."""
    if type(value) is range:
        return ranged(value.start, value.stop, value.step)
    if isinstance(value, torch.Tensor):
        if value.dim() == 0:
            raise TypeError("iteration over a 0-d tensor")
        return tensor_calls.rows(value, 0)
    if isinstance(value, Cursor) and value.is_countable:
        return value.rest()
    return value if type(value) is Span else None


def ranged(start: Any, stop: Any, step: Any) -> Span:
    if type(step) is Number:
        paths.fail_if(arithmetic.compare("eq", step, 0), lambda: ValueError("range() arg 3 must not be zero"))
    if Number not in map(type, (start, stop, step)):
        length = min(max(0, -((start - stop) // step)), UNBOUNDED)
    elif type(step) is int and step == 1:
        length = arithmetic.at_least_zero(arithmetic.ring("sub", stop, start))
    else:
        behind = arithmetic.whole_division("floordiv", arithmetic.ring("sub", start, stop), step)
        length = arithmetic.at_least_zero(arithmetic.negative(behind))
    return in_steps(start, step, length)


def in_steps(start: Any, step: Any, length: Any) -> Span:
    return Span(range, length, lambda i: arithmetic.ring("add", start, arithmetic.ring("mul", i, step)))


def make_range(*args: Any) -> Any:
    if not 1 <= len(args) <= 3:
        return range(*args)
    bounds = tuple(map(operators.index, args))
    if not any(type(each) is Number for each in bounds):
        return range(*bounds)
    if type(bounds[-1]) is int and bounds[2:] == (0,):
        raise ValueError("range() arg 3 must not be zero")
    return ranged(*{1: (0, *bounds, 1), 2: (*bounds, 1), 3: bounds}[len(bounds)])


def _over(span: Span) -> Cursor:
    return Cursor(lambda: span.length, span.item, is_countable=True)


@paths.by_option
def iterate(value: Any) -> Any:
    """As `iter`."""
    if isinstance(value, Iterator):
        return value
    if (span := span_of(value)) is not None:
        return _over(span)
    if method := operators.python_method(value, "__iter__"):
        return calls.call(method)
    if not hasattr(type(value), "__iter__") and operators.python_method(value, "__getitem__"):
        return calls.call(plain.items_by_index, value)
    return iterate_builtin(value)


def iterate_builtin(value: Any) -> Any:
    if isinstance(value, list | tuple | collections.deque):
        return Cursor(lambda: containers.own_length(value), lambda i: containers.own_item(value, i), False)
    if isinstance(value, dict):
        return containers.by_keys(value, lambda: iterate_builtin(tuple(heap.contents_of(value))))
    if isinstance(value, set):
        return containers.by_contents(value, lambda: iterate_builtin(containers.items_of(value)))
    if type(value) in DICT_VIEWS or isinstance(value, str | bytes | frozenset):
        return iterate_builtin(tuple(value))
    if isinstance(value, Symbolic):
        if type(value) is Number:
            raise TypeError(f"{value.kind.__name__!r} object is not iterable")
        value.needed()
    return natives.call(iter, (value,), {})


@paths.by_option
def advance(iterator: Any) -> Any:
    """As `next`."""
    if isinstance(iterator, Iterator):
        return iterator.advance()
    if method := operators.python_method(iterator, "__next__"):
        return calls.call(method)
    return natives.call(next, (iterator,), {})


def advance_or(iterator: Any, default: Any) -> Any:
    return paths.catch(StopIteration, lambda: advance(iterator), lambda _: default)


def enumerated(iterable: Any, start: Any = 0) -> Any:
    span, start = span_of(iterable), operators.index(start)
    if span is None:
        return calls.call(plain.enumerated, iterate(iterable), start)
    return _over(Span(tuple, span.length, lambda i: (arithmetic.ring("add", start, i), span.item(i))))


def zipped(*iterables: Any, strict: bool = False) -> Any:
    spans = [span for each in iterables if (span := span_of(each)) is not None]
    cursors = [id(each) for each in iterables if isinstance(each, Cursor)]
    if not spans or len(spans) < len(iterables) or len(set(cursors)) < len(cursors):
        return calls.call(plain.zipped, tuple(map(iterate, iterables)), strict)
    length = spans[0].length
    for span in spans[1:]:
        if strict and (differs := arithmetic.compare("ne", span.length, length)) is not False:
            if differs is True:
                return calls.call(plain.zipped, tuple(map(iterate, iterables)), strict)
            paths.fail_if(differs, lambda: ValueError("zip() arguments differ in length"))
        low, high = map(min, zip(bounds_of(length), bounds_of(span.length), strict=True))
        length = arithmetic.compute("prim::min", int, min, length, span.length, bounds=(low, high))
    return _over(Span(tuple, length, lambda i: tuple(span.item(i) for span in spans)))


def backwards(sequence: Any) -> Any:
    """As `reversed`."""
    if method := operators.python_method(sequence, "__reversed__"):
        return calls.call(method)
    if isinstance(sequence, torch.Tensor):
        return calls.call(torch.Tensor.__reversed__, sequence)
    if isinstance(sequence, Iterator):
        raise TypeError("an iterator is not reversible")
    if isinstance(sequence, (dict, *DICT_VIEWS)):
        sequence = calls.call(tuple, sequence)

    def from_end(length: Any, item: Callable[[Any], Any], is_countable: bool) -> Cursor:
        last = arithmetic.ring("sub", length, 1)
        return Cursor(lambda: length, lambda i: item(arithmetic.ring("sub", last, i)), is_countable)

    if (span := span_of(sequence)) is not None:
        return from_end(span.length, span.item, True)
    if type(heap.varying_contents(sequence)) is Choice:
        return containers.by_contents(
            sequence, lambda: backwards(containers.items_of(sequence)), lambda _: backwards(sequence)
        )
    return from_end(containers.length(sequence), lambda i: containers.get_item(sequence, i), False)


def count(start: Any = 0, step: Any = 1) -> Any:
    if type(start) is type(step) is int:
        return _over(in_steps(start, step, UNBOUNDED))
    return natives.call(itertools.count, (start, step), {})


@paths.by_option
def unpack(value: Any, before: int, after: int | None) -> tuple[Any, ...]:
    """The values for an assignment's targets. With `after`, a list for a starred one stands in between."""
    if after is None and isinstance(value, tuple) and not operators.python_method(value, "__iter__"):
        if tuple.__len__(value) == before:
            return containers.items_of(value)
    return calls.call(plain.unpacked, value, before, after)


def as_items(iterable: Any, use: Callable[[tuple[Any, ...]], Any]) -> Any:
    """`use(tuple(iterable))`."""
    if type(iterable) is tuple:
        return use(iterable)
    items = iterable if type(iterable) is list else calls.call(list, iterable)
    return paths.split(items, lambda each: containers.by_contents(each, lambda: use(containers.items_of(each))))
