"""The functions that capture runs in a way of its own, since they would otherwise need the value of data, or write
without its knowledge. The helpers at the top are those that plain.py calls."""

from __future__ import annotations

import bisect
import collections
import functools
import itertools
import logging
import math
import operator
import sys
import time
import types
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from .. import _trees
from . import (
    arithmetic,
    attributes,
    calls,
    containers,
    effects,
    graph,
    heap,
    iteration,
    messages,
    natives,
    operators,
    paths,
    plain,
    tensors,
    torch_specials,
)
from .session import now, refuse
from .symbols import (
    ABSENT,
    Iterator,
    Lost,
    Number,
    Span,
    Symbolic,
    is_number,
    kind_of,
    operand,
    origins_of,
    prefer_known,
)


def is_known(value: Any) -> bool:
    return not isinstance(value, Symbolic)


def is_surely(a: Any, b: Any) -> bool:
    return a is b


def prefer_constants(*numbers: Any) -> None:
    prefer_known(origins_of(*numbers))


def require(condition: Any, message: str) -> None:
    if (condition := operators.truth(condition)) is not True:
        graph.require(operand(condition), message)


def outer_writes() -> int:
    return now.tensors.outer_writes


def refuse_if(condition: bool, reason: str, remedy: str) -> None:
    if condition:
        refuse(reason, remedy)


def known_order(ranks: list[Any], reverse: bool) -> list[int] | None:
    if not natives.is_plain_data(ranks):
        return None
    return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse)


def flatten(tree: Any) -> tuple[list[Any], Any]:
    def of_known(known: Any) -> tuple[list[Any], Any]:
        natives.note_fields(tuple(_trees.objects_in(known)))
        return now.heap.born(_trees.leaves_of(known)), _Shape(known)

    return natives.settled((tree,), {}, of_known)


class _Shape:
    def __init__(self, tree: Any) -> None:
        self.tree = tree


def unflatten(leaves: list[Any], shape: _Shape) -> Any:
    def of_known(known: _Shape) -> Any:
        tree, old = _trees.with_leaves(known.tree, leaves), set(map(id, _trees.objects_in(known.tree)))
        for each in _trees.objects_in(tree):
            if id(each) not in old:
                now.heap.born(each)
        return tree

    return paths.split(shape, of_known)


def dims_for(dims: Any, tree: Any, option: str) -> list[Any]:
    found: list[Any] = []
    is_lone = isinstance(dims, tuple) and len(dims) == 1 and _trees.children_of(tree) is None
    _trees.map_with_dims(lambda leaf, dim: found.append(dim) or leaf, tree, dims[0] if is_lone else dims, option)  # type: ignore[func-returns-value]
    return found


def in_plain(function: Any, *first: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: calls.dispatch(function, (*first, *args), kwargs)


def _unless_known(function: Any, on_data: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        if natives.is_plain_data((args, tuple(kwargs.values()))):
            result = function(*args, **kwargs)
            return now.heap.born(result) if type(result) is list and function is sorted else result
        return on_data(*args, **kwargs)

    return run


# Numbers


def _number(value: Any) -> Any:
    return tensors.item(value) if isinstance(value, torch.Tensor) else value


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(value: Any = 0, *rest: Any, **options: Any) -> Any:
        value = _number(value)
        if type(value) is Number and not rest:
            return (
                calls.call(plain.whole, value)
                if (kind, value.kind) == (int, float)
                else arithmetic.promote(value, kind)
            )
        method = operators.python_method(value, f"__{kind.__name__}__")
        return calls.call(method) if method else natives.call(kind, (value, *rest), options)

    return lambda *args, **options: paths.by_option(convert)(*args, **options) if args else kind()


def _on_floats(function: Any, on_data: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        numbers = [operators.as_number(_number(each)) for each in args]
        if any(type(each) is Number for each in numbers) and all(map(is_number, numbers)):
            return on_data(*numbers, **kwargs)
        return natives.call(function, tuple(numbers), kwargs)

    return lambda *args, **kwargs: natives.settled(args, kwargs, run)


def _rounding(name: str, function: Any) -> Callable[..., Any]:
    return lambda x: calls.call(plain.whole, x, name, function) if kind_of(x) is float else arithmetic.promote(x, int)


def _round(value: Any, ndigits: Any = None) -> Any:
    if type(value) is not Number or ndigits is not None:
        method = operators.python_method(value, "__round__")
        given = [ndigits][ndigits is None :]
        return calls.call(method, *given) if method else natives.call(round, (value, *given), {})
    return calls.call(int, arithmetic.of_floats("round", value) if value.kind is float else value)


def _math() -> dict[Any, Callable[..., Any]]:
    checked = "sqrt exp expm1 log10 log1p sin cos tan asin acos sinh cosh acosh atanh lgamma fmod"
    total = "atan atan2 tanh asinh erf erfc fabs copysign degrees radians isnan isinf isfinite"
    on_data: dict[str, Any] = {name: in_plain(plain.math_function, name) for name in checked.split()}
    on_data |= {name: functools.partial(arithmetic.of_floats, name) for name in total.split()}
    on_data |= {name: in_plain(getattr(plain, f"math_{name}")) for name in "log log2 pow hypot isclose".split()}
    on_data |= {name: _rounding(f"aten::{name}", getattr(math, name)) for name in ("floor", "ceil")}
    on_data["trunc"] = _rounding("aten::Int", int)
    on_data["gcd"] = lambda a, b: arithmetic.compute("aten::gcd", int, math.gcd, a, b)
    return {getattr(math, name): _on_floats(getattr(math, name), each) for name, each in on_data.items()}


def _operators() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {}
    for name in "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split():
        table[getattr(operator, f"__{name}__")] = functools.partial(operators.binary, name)
        table[getattr(operator, f"__i{name}__")] = functools.partial(operators.in_place, name)
    table |= {getattr(operator, name): functools.partial(operators.binary, name) for name in arithmetic.COMPARISONS}
    table |= {
        getattr(operator, name): functools.partial(operators.unary, name) for name in ("neg", "pos", "invert", "abs")
    }
    return table | {
        operator.not_: lambda value: arithmetic.negate(operators.truth(value)),
        operator.truth: operators.truth,
        operator.index: operators.index,
        operator.is_: operators.identical,
        operator.is_not: lambda a, b: arithmetic.negate(operators.identical(a, b)),
        operator.getitem: containers.get_item,
        operator.setitem: containers.set_item,
        operator.contains: operators.contains,
        abs: functools.partial(operators.unary, "abs"),
        divmod: functools.partial(operators.binary, "divmod"),
        pow: lambda a, b, mod=None: (
            operators.binary("pow", a, b) if mod is None else natives.call(pow, (a, b, mod), {})
        ),
        bool: lambda value=False: operators.truth(value),
        int: _conversion(int),
        float: _conversion(float),
        round: paths.by_option(_round),
    }


# Objects


@paths.by_option
def _is_instance(value: Any, kinds: Any) -> Any:
    kind = attributes.type_of(value)
    if kind is not type(value):
        return issubclass(kind, kinds)
    if isinstance(value, torch.Tensor) and isinstance(kinds, type) and type(kinds).__name__ == "tensortype":
        tensors.entry_of(value)
    return isinstance(value, kinds)


def _type(*args: Any) -> Any:
    return paths.split(args[0], attributes.type_of) if len(args) == 1 else natives.call(type, args, {})


def _get_attribute(value: Any, name: Any, default: Any = ABSENT) -> Any:
    def read() -> Any:
        return paths.split(name, lambda each: attributes.read(value, _as_name(each)))

    return read() if default is ABSENT else paths.catch(AttributeError, read, lambda _: default)


def _as_name(name: Any) -> str:
    if isinstance(name, Symbolic):
        name.needed()
    if not isinstance(name, str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    return name


def _variables(*args: Any) -> Any:
    if args:
        return attributes.read(args[0], "__dict__")
    cells = now.frames[-1].cells
    return now.heap.born({name: value for name, cell in cells.items() for value in heap.contents_of(cell).values()})


def _identity(value: Any) -> int:
    if isinstance(value, Symbolic):
        value.needed()
    return id(natives.as_key(value) if not isinstance(value, tuple | list | dict) else value)


def _hash(value: Any) -> Any:
    method = operators.python_method(value, "__hash__")
    return (
        calls.call(method)
        if method
        else _identity(value)
        if isinstance(value, torch.Tensor)
        else natives.call(hash, (value,), {})
    )


def _handled_error() -> Any:
    return next((error for frame in reversed(now.frames) for error in reversed(frame.exceptions)), None)


def _time() -> Lost:
    """Libraries take it for a report that is seldom asked for."""
    return Lost("this uses the time, which would give another result on the next call", "Take it outside the call")


def _inspects_the_stack(*_: Any) -> None:
    refuse("this looks at Python's stack, which capture does not keep", "Leave it out")


def _objects() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        isinstance: lambda value, kinds: natives.settled((kinds,), {}, lambda known: _is_instance(value, known)),
        callable: paths.by_option(lambda value: not isinstance(value, Symbolic) and callable(value)),
        type: _type,
        super: lambda kind, instance: paths.split(instance, lambda each: super(kind, each)),
        getattr: _get_attribute,
        hasattr: lambda value, name: paths.split(name, lambda each: attributes.has(value, _as_name(each))),
        setattr: lambda value, name, new: paths.split(name, lambda each: attributes.write(value, _as_name(each), new)),
        delattr: lambda value, name: attributes.write(value, _as_name(name), ABSENT),
        vars: _variables,
        locals: _variables,
        globals: lambda: now.frames[-1].globals,
        id: paths.by_option(_identity),
        hash: paths.by_option(_hash),
        object.__new__: lambda kind, *_, **__: now.heap.born(object.__new__(kind)),
        object.__init__: lambda *_, **__: None,
        tuple.__new__: lambda kind, items=(): iteration.as_items(items, lambda each: tuple.__new__(kind, each)),
        type.__call__: calls.construct,
        **dict.fromkeys((time.time, time.perf_counter, time.monotonic), _time),
        ContextVar.get: effects.read_variable,
        ContextVar.set: effects.set_variable,
        ContextVar.reset: effects.reset_variable,
        sys._getframe: _inspects_the_stack,
        sys.exc_info: lambda: (None, None, None) if (error := _handled_error()) is None else (type(error), error, None),
        **({sys.exception: _handled_error} if sys.version_info >= (3, 11) else {}),
    }
    for kind in object, type, types.ModuleType, types.SimpleNamespace, dict, list, tuple, collections.OrderedDict:
        table[kind.__getattribute__] = paths.by_option(attributes.read_generically)
        table[kind.__setattr__] = table[kind.__delattr__] = paths.by_option(attributes.write_generically)
    return table


# Containers


def _list(iterable: Any = ()) -> Any:
    if type(iterable) is list:
        return containers.list_method("copy", iterable)
    is_quick = type(iterable) in (tuple, torch.Size) or (type(iterable) is range and len(iterable) < 2**24)
    return now.heap.born(list(iterable)) if is_quick else calls.call(plain.into_list, now.heap.born([]), iterable)


def _tuple(iterable: Any = ()) -> Any:
    if type(iterable) in (tuple, Span):
        return iterable if type(iterable) is tuple else Span(tuple, iterable.length, iterable.item)

    def frozen(items: list[Any]) -> Any:
        def of_growing(_: Any) -> Span:
            return Span(tuple, containers.own_length(items), lambda i: containers.own_item(items, i))

        return containers.by_contents(items, lambda: containers.items_of(items), of_growing)

    return paths.split(calls.call(list, iterable), frozen)


def _extend(items: list[Any], iterable: Any) -> list[Any]:
    if type(iterable) in (tuple, torch.Size):
        for each in iterable:
            containers.append(items, each)
        return items
    return calls.call(plain.into_list, items, iterable)


def _add(members: set[Any], item: Any) -> None:
    """A class that joins a set from outside has been registered somewhere, which happens once and for good."""
    if isinstance(item, type) and now.heap.is_outer(item) and now.inputs.has_read_keys(members):
        return set.add(members, item)
    return natives.call(set.add, (members, item), {})


def _view(name: str) -> Callable[..., Any]:
    """A view of a copy, since the program must see numbers from outside as `containers.entry` gives them."""
    return lambda mapping: containers.by_keys(mapping, lambda: getattr(containers.entries_of(mapping), name)())


def _from_iterable(kind: type, /, iterable: Any = (), *rest: Any, **options: Any) -> Any:
    return iteration.as_items(iterable, lambda items: natives.call(kind, (items, *rest), options))


def _size(iterable: Any = ()) -> Any:
    return iteration.as_items(iterable, lambda items: tensors.sizes([operators.index(each) for each in items]))


def _containers() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        len: containers.length,
        list: lambda iterable=(): paths.split(iterable, _list),
        tuple: lambda iterable=(): paths.split(iterable, _tuple),
        dict: lambda *args, **more: calls.call(plain.update, now.heap.born({}), *args, **more),
        **{kind: functools.partial(_from_iterable, kind) for kind in (set, frozenset)},
        torch.Size: _size,
        set.add: _add,
        list.append: containers.append,
        list.extend: lambda items, more: (_extend(items, more), None)[1],
        list.__iadd__: _extend,
        list.sort: in_plain(plain.sort),
        list.remove: in_plain(plain.remove),
        **{
            getattr(list, name): functools.partial(containers.list_method, name)
            for name in "pop insert reverse clear copy".split()
        },
        dict.get: lambda mapping, key, default=None: containers.look_up(
            mapping, key, lambda value: value, lambda: default
        ),
        str.join: _unless_known(str.join, in_plain(plain.join)),
    }
    kind: Any
    for kind in list, tuple, collections.deque:
        table[kind.index] = _unless_known(kind.index, in_plain(plain.position_of))
        table[kind.count] = _unless_known(kind.count, in_plain(plain.count_of))
    for kind in list, tuple, collections.deque, dict, collections.OrderedDict:
        table |= {kind.__getitem__: containers.own_item, kind.__len__: containers.own_length}
        table |= {kind.__iter__: iteration.iterate_builtin, kind.__contains__: containers.contains}
        if kind is not tuple:
            table |= {kind.__setitem__: containers.set_own_item, kind.__delitem__: containers.set_own_item}
    for kind in dict, collections.OrderedDict:
        table |= {getattr(kind, name): _view(name) for name in ("keys", "values", "items")}
        table |= {kind.pop: in_plain(plain.pop_key), kind.setdefault: in_plain(plain.set_default)}
        table[kind.update] = table[kind.__init__] = lambda *args, **more: (
            calls.call(plain.update, *args, **more),
            None,
        )[1]
    return table


def _iterables() -> dict[Any, Callable[..., Any]]:
    return {
        range: iteration.make_range,
        iter: lambda *args: iteration.iterate(*args) if len(args) == 1 else natives.call(iter, args, {}),
        next: lambda iterator, *default: (iteration.advance_or if default else iteration.advance)(iterator, *default),
        enumerate: lambda iterable, start=0: paths.split(iterable, lambda each: iteration.enumerated(each, start)),
        zip: iteration.zipped,
        reversed: paths.by_option(iteration.backwards),
        map: in_plain(plain.mapped),
        filter: in_plain(plain.filtered),
        sum: _unless_known(sum, _sum),
        any: _unless_known(any, in_plain(plain.any_of)),
        all: _unless_known(all, in_plain(plain.all_of)),
        min: _unless_known(min, in_plain(plain.extreme, False)),
        max: _unless_known(max, in_plain(plain.extreme, True)),
        sorted: _unless_known(sorted, in_plain(plain.in_order)),
        math.prod: _unless_known(math.prod, in_plain(plain.product)),
        functools.reduce: in_plain(plain.reduce),
        itertools.count: iteration.count,
        itertools.chain: lambda *iterables: calls.call(plain.chained, iterables),
        itertools.islice: _slice_of_iterator,
        bisect.bisect_left: _unless_known(bisect.bisect_left, in_plain(plain.bisect, False)),
        bisect.bisect_right: _unless_known(bisect.bisect_right, in_plain(plain.bisect, True)),
    }


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    """Python's own is more exact on floats than a loop is."""
    if not isinstance(iterable, Iterator):
        return calls.call(plain.total, iterable, start)
    return paths.split(_list(iterable), lambda items: _unless_known(sum, in_plain(plain.total))(items, start))


def _slice_of_iterator(iterable: Any, *bounds: Any) -> Any:
    return natives.settled(bounds, {}, lambda *known: calls.call(plain.sliced, iterable, *known), counts=True)


def _ask(method: Any, /, *args: Any) -> Any:
    """For a method without effects that reads what no guard can see."""
    natives.as_key(args)
    return now.inputs.answer(method, args, method(*args), f"{method.__qualname__}()")


def _text() -> dict[Any, Callable[..., Any]]:
    return {
        **{function: functools.partial(messages.convert, function) for function in (str, repr, ascii, format)},
        str.format: messages.format_method,
        logging.Logger.isEnabledFor: functools.partial(_ask, logging.Logger.isEnabledFor),
        logging.Logger.getEffectiveLevel: functools.partial(_ask, logging.Logger.getEffectiveLevel),
        print: messages.print_later,
        warnings.warn: messages.warn,
        **messages.root_loggers(),
    }


@functools.cache
def _table() -> dict[int, tuple[Any, Callable[..., Any]]]:
    groups = _math(), _operators(), _objects(), _containers(), _iterables(), _text(), torch_specials.table()
    return {id(function): (function, special) for group in groups for function, special in group.items()}


def find(function: Any) -> Callable[..., Any] | None:
    found = _table().get(id(function))
    return found and found[1]
