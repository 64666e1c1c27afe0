"""Code that capture does not follow: C functions, and libraries that only compute.

A C function runs only if it is known to have no effect but on its arguments.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable
from collections.abc import Iterator as AnyIterator
from typing import Any

import torch

from . import attributes, calls, containers, heap, merging, paths, tensors, watching
from .heap import SEQUENCES
from .inputs import VIEWS, is_array, is_python_class, is_transparent
from .session import now, refuse
from .symbols import VALUE_TYPES, Choice, Growing, Iterator, Lost, Number, Symbolic, is_immutable, may_lack

# Python whose result follows from its arguments, and that is too deep or too slow to follow.
_LEFT_TO_PYTHON = (
    *"abc ast base64 dataclasses decimal enum fractions importlib inspect json keyword numbers numpy packaging".split(),
    *"pprint re scipy statistics string sympy textwrap traceback types typing typing_extensions warnings".split(),
    *"weakref posixpath pathlib _py_warnings _weakrefset _py_abc _frozen_importlib logging threading".split(),
    *(f"torch.{name}" for name in "_ops _compile _dynamo compiler jit._state fx _subclasses".split()),
    *(f"torch.{name}" for name in "_functorch func backends cuda overrides utils._pytree _library library".split()),
)
_PURE_C = frozenset(
    "builtins math cmath operator _operator itertools functools _functools collections _collections _bisect _heapq "
    "_abc _sre _struct _thread _weakref _typing _warnings _contextvars _json _decimal _string unicodedata binascii "
    "_hashlib _blake2 array copyreg _io".split()
)
_HARMLESS = {sys.getrecursionlimit, sys.intern, os.fspath, os.cpu_count}
_NOT_PURE = {open, input, exec, breakpoint, globals, print}
CHANGE_THEIR_OWNER = frozenset(
    "append appendleft extend extendleft insert pop popleft remove clear sort reverse rotate update setdefault popitem "
    "move_to_end add discard difference_update intersection_update symmetric_difference_update __init__ __setitem__ "
    "__delitem__ __iadd__ __imul__ __ior__ __iand__ __isub__ __ixor__".split()
)
_CARRY_VALUES = {slice, functools.partial, types.SimpleNamespace, types.MethodType, property, itertools.repeat}
_MAX_VALUES = 64  # C code is run once for each value of an int from data that can have no more than these.


def advance_for_c_code(iterator: Iterator) -> Any:
    with watching.back_in_capture():
        parked = len(now.exits)
        item = iterator.advance()
        if any(isinstance(each.signal, StopIteration) for each in now.exits[parked:]):
            refuse("C code consumes an iterator whose length depends on data", "Make a list of it first")
        return item


@functools.cache
def is_left_to_python(module: str) -> bool:
    return not module.startswith(("numpy.random", "torch._functorch.functional_call")) and any(
        module == each or module.startswith(f"{each}.") for each in _LEFT_TO_PYTHON
    )


def _module_of(function: Any) -> str:
    if isinstance(function, types.FunctionType):
        return function.__globals__.get("__name__") or ""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if (
        isinstance(function, type)
        or owner is None
        or isinstance(owner, types.ModuleType)
        or "pybind11" in type(owner).__module__
    ):
        return getattr(function, "__module__", None) or type(function).__module__
    return (owner if isinstance(owner, type) else type(owner)).__module__


def require_pure(function: Any) -> None:
    module, name = _module_of(function), getattr(function, "__qualname__", type(function).__name__)
    is_listed = isinstance(function, types.BuiltinFunctionType)
    if is_listed and function in _HARMLESS:
        return
    is_pure = module in _PURE_C or is_left_to_python(module) or module.partition(".")[0] == "torch"
    is_plain_class = (
        isinstance(function, type)
        and is_python_class(function)
        and all(is_python_class(each) or each.__module__ in _PURE_C for each in function.__mro__)
    )
    if (is_listed and function in _NOT_PURE) or not (
        is_pure or is_plain_class or isinstance(function, types.FunctionType)
    ):
        refuse(
            f"`{module}.{name}` may have an effect, or give another result on the next call",
            "Call it outside, and pass its result in as an argument",
        )


def parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*dict.keys(value), *dict.values(value)]
    if isinstance(value, tuple):
        return tuple.__iter__(value)
    if isinstance(value, SEQUENCES):
        contents = heap.contents_of(value)
        return contents if isinstance(contents, tuple) else [contents]
    return (value.start, value.stop, value.step) if type(value) is slice else ()


def within(value: Any, parts: Callable[[Any], Iterable[Any]] = parts_of) -> AnyIterator[Any]:
    pending, seen = [value], {}  # It holds what it has seen, so that no id is used again.
    while pending:
        value = pending.pop()
        if type(value) not in VALUE_TYPES and id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += parts(value)


def _own_parts(value: Any) -> Iterable[Any]:
    """Those of new objects and closures too."""
    if isinstance(value, VIEWS):
        return gc.get_referents(value)
    if isinstance(value, BaseException):
        return [*value.args, *vars(value).values()]
    if now.heap.is_outer(value) or isinstance(value, Symbolic | torch.Tensor | type):
        return parts_of(value) if not now.inputs.is_reached(value) or isinstance(value, tuple) else ()
    if isinstance(value, types.FunctionType):
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    fields = object.__getattribute__(value, "__dict__").values() if type(value).__dictoffset__ else ()
    return [*parts_of(value), *fields, *gc.get_referents(value)]


def can_be_shared(value: Any) -> bool:
    """Whether a new object that cannot be rebuilt could serve every call."""
    return not any(
        isinstance(each, (Symbolic, Iterator, torch.Tensor, *SEQUENCES))
        or hasattr(type(each), "__next__")
        or (isinstance(each, dict | types.CellType) and each is not getattr(value, "__dict__", None))
        for each in within(value, _own_parts)
    )


def holds_data(value: Any) -> bool:
    """Whether it holds anything that means nothing outside this capture."""
    return any(
        isinstance(each, Symbolic | Iterator) or (isinstance(each, torch.Tensor) and tensors.is_stand_in(each))
        for each in within(value, _own_parts)
    )


def is_plain_data(value: Any) -> bool:
    """Whether it is constants in lists and tuples, on which Python's own operators can be trusted. It is then read."""
    if not all(
        is_immutable(each) or type(each) in (list, tuple, slice) or isinstance(each, type) for each in within(value)
    ):
        return False
    note_read(value)
    return True


def as_key(value: Any) -> Any:
    """It is about to be hashed and compared."""
    if type(value) not in VALUE_TYPES:
        note_read(value, pins=True)
    return value


def note_read(value: Any, pins: bool = False, skipped: type = tuple) -> None:
    """Guards the containers within it; with `pins`, also which objects they hold."""
    for each in within(value):
        if isinstance(each, (dict, *SEQUENCES)):
            now.inputs.whole(each)
        elif pins and not isinstance(each, tuple | skipped):
            if isinstance(each, torch.Tensor) and tensors.is_made_here(each) and tensors.entry_of(each).is_merged:
                refuse("this needs to know which tensor a branch or loop on data has chosen", "Keep a flag beside it")
            now.inputs.pin(each)


def note_fields(value: Any) -> None:
    """Code that is not followed may read any attribute of what it is given, as `dataclasses.asdict` does."""

    def parts(each: Any) -> Iterable[Any]:
        if isinstance(each, (dict, *SEQUENCES)):
            now.inputs.whole(each)
        elif (
            now.inputs.is_reached(each) and is_transparent(type(each)) and not isinstance(each, tuple | torch.nn.Module)
        ):
            slots = heap.contents_of(each).items() if is_python_class(type(each)) else ()
            return attributes.fields_of(each), *(now.inputs.entry(each, name, held, False) for name, held in slots)
        return parts_of(each)

    collections.deque(within(value, parts), maxlen=0)


def settled(args: tuple[Any, ...], kwargs: dict[str, Any], use: Callable[..., Any], counts: bool = False) -> Any:
    """`use(*args, **kwargs)`, once for each option of every Choice among them, and each length of every list."""

    def again(old: Any, new: Any) -> Any:
        return settled(*_replaced((args, kwargs), old, new), use, counts)  # type: ignore[call-arg]

    for each in within((args, kwargs)):
        if type(each) in (Choice, Lost) and not may_lack(each):
            return paths.split(each, functools.partial(again, each))
        if type(each) is Number and (
            each.kind is bool or (counts and each.kind is int and each.high - each.low < _MAX_VALUES)
        ):
            return paths.pick(each, each.low, each.high, lambda value, each=each: again(each, each.kind(value)))  # type: ignore[misc]
        if type(heap.varying_contents(each)) is Choice:
            return containers.by_contents(
                each, lambda: settled(args, kwargs, use, counts), lambda _: use(*args, **kwargs)
            )
        if isinstance(each, dict) and any(type(v) is Choice and may_lack(v) for v in dict.values(each)):
            return containers.by_keys(each, lambda: settled(args, kwargs, use, counts))
    return use(*args, **kwargs)


def _replaced(value: Any, old: Any, new: Any) -> Any:
    if value is old:
        return new
    if not any(each is old for each in within(value)):
        return value
    if isinstance(value, dict):
        return now.heap.born({key: _replaced(each, old, new) for key, each in dict.items(value)})
    parts = [_replaced(each, old, new) for each in parts_of(value)]
    return now.heap.born(parts) if isinstance(value, list) else slice(*parts) if type(value) is slice else tuple(parts)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    require_pure(function)
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__objclass__", function)
    is_method = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    changes = is_method and name in CHANGE_THEIR_OWNER and bool(args) and isinstance(args[0], (dict, *SEQUENCES))
    if isinstance(owner, type) and (owner in _CARRY_VALUES or issubclass(owner, BaseException)):
        return now.heap.born(function(*args, **kwargs))

    def run(*args: Any, **kwargs: Any) -> Any:
        given = list(within((args, kwargs)))
        for each in given:
            if type(each) is Growing:
                each.needed()
        note_read(
            (args, kwargs),
            pins=not changes and function not in (isinstance, issubclass, callable),
            skipped=torch.Tensor,
        )
        if not changes:
            note_fields((args, kwargs))
        if changes:
            args = args[0], *(calls.call(tuple, each) if isinstance(each, Iterator) else each for each in args[1:])
            now.heap.touch(args[0])
        if changes and isinstance(args[0], dict):
            now.scratch["moved", id(args[0])] = args[0]
        _note_hidden_state(function, args, is_method)
        arrays = [(each, each.tobytes()) for each in given if is_array(each) and not _is_scratch(each)]
        before = [heap.Snapshot(each) for each in given if isinstance(each, (dict, *SEQUENCES))]
        try:
            with _noting_writes(before):
                result = watching.watched(function, args, kwargs)
        except Exception as error:
            if symbolic := [each for each in given if isinstance(each, Symbolic)]:
                if not isinstance(error, LookupError | StopIteration):
                    symbolic[0].needed()
            raise
        _require_unchanged(arrays)
        if hasattr(type(result), "__next__") and not any(result is each for each in args):  # A new iterator.
            now.scratch.setdefault(("hidden", id(result)), [None, None, _foreign_iterators(args)])
        return result

    return (
        run(*args, **kwargs)
        if changes and name != "sort" and not isinstance(args[0], set) and _is_settled(args[0])
        else settled(args, kwargs, run, counts=True)
    )


@contextlib.contextmanager
def _noting_writes(before: list[heap.Snapshot]) -> AnyIterator[None]:
    """C code may change a container that it is given, as `heappush` does."""
    try:
        yield
    finally:
        for old in before:
            new = heap.contents_of(old.container)
            items = [
                tuple(itertools.chain(*each.items())) if isinstance(each, dict) else each
                for each in (old.contents, new)
            ]
            if not merging.are_same_contents(*items):
                heap.assign(old.container, old.contents)
                now.heap.replace(old.container, new)


def _is_settled(container: Any) -> bool:
    return heap.varying_contents(container) is None and not (
        isinstance(container, dict) and Choice in map(type, dict.values(container))
    )


def _is_scratch(array: Any) -> bool:
    """Whether nothing but the present path can see the array."""
    owner = array if getattr(array, "base", None) is None else array.base
    is_shared = ("shared array", id(owner)) in now.scratch
    return (now.heap.birth(owner) == now.heap.clock and not is_shared) or array.shape == ()


def _require_unchanged(arrays: list[tuple[Any, bytes]]) -> None:
    for array, before in arrays:
        if array.tobytes() != before:
            array[...] = type(array)(array.shape, array.dtype, before)
            refuse("this writes to an array from outside the call, or from before a branch on data", "Write to a copy")


def _note_hidden_state(function: Any, args: tuple[Any, ...], is_method: bool) -> None:
    """Iterators and streams change as they are used, in a way that cannot be undone."""
    users = _foreign_iterators(args)
    if is_method and (_module_of(function) in ("_io", "array", "_hashlib", "_blake2") or type(args[0]) is bytearray):
        users.append(args[0])
    while users:
        user = users.pop()
        if now.heap.is_outer(user):
            refuse(f"this advances or changes a {type(user).__name__} from outside the call", "Pass in a list")
        cell, latest, inner = now.scratch.setdefault(("hidden", id(user)), [None, None, ()])
        if cell is None:
            cell = now.scratch["hidden", id(user)][0] = types.CellType(None)
            now.heap.born_with(cell, user)
        if cell.cell_contents is not latest:
            refuse(f"a {type(user).__name__} is used on some paths, and again on others", "Make a list of it first")
        now.scratch["hidden", id(user)][1] = latest = now.heap.born(object())
        now.heap.write(cell, 0, latest)
        users += inner


def _foreign_iterators(args: tuple[Any, ...]) -> list[Any]:
    return [each for each in args if hasattr(type(each), "__next__") and not isinstance(each, Iterator)]


def outside_capture(function: Callable[..., Any], *args: Any) -> Any:
    """An import or a cached call, whose effects last and whose tensors are real."""
    modes = heap.MODES.read()
    try:
        return function(*args)
    finally:
        heap.MODES.write(modes)
