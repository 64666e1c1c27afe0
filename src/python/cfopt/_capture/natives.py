"""Code that capture does not follow: C functions, libraries that only compute, and Python without source.

A C function runs only if it is known to have no effect but on its arguments. Python that is entered without capture's
knowledge, as a callback or for want of source, is watched: all that it could read is guarded, and all that it could
write is logged, before it starts.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import heapq
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable
from collections.abc import Iterator as AnyIterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from . import attributes, calls, containers, heap, paths, tensor_calls, tensors
from .heap import SEQUENCES
from .inputs import is_array, is_python_class, is_transparent
from .session import now, refuse
from .symbols import ABSENT, VALUE_TYPES, Choice, Growing, Iterator, Lost, Number, Symbolic, is_immutable, prefer_known

# Python whose result follows from its arguments, and that is too deep or too slow to follow.
_LEFT_TO_PYTHON = (
    *"abc ast base64 dataclasses decimal enum fractions importlib inspect json keyword numbers numpy packaging".split(),
    *"pprint re scipy statistics string sympy textwrap traceback types typing typing_extensions warnings weakref".split(),
    *"posixpath pathlib _py_warnings _weakrefset _py_abc _frozen_importlib logging threading".split(),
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
_CHANGE_THEIR_OWNER = frozenset(
    "append appendleft extend extendleft insert pop popleft remove clear sort reverse rotate update setdefault popitem "
    "move_to_end add discard difference_update intersection_update symmetric_difference_update __init__ __setitem__ "
    "__delitem__ __iadd__ __imul__ __ior__ __iand__ __isub__ __ixor__".split()
)
_CHANGE_THEIR_ARGUMENT = {heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop}
_CARRY_VALUES = {slice, functools.partial, types.SimpleNamespace, types.MethodType, property, itertools.repeat}
_MAX_VALUES = 64  # C code is run once for each value of an int from data that can have no more than these.
_OUR_FOLDER = os.path.dirname(__file__)


def advance_for_c_code(iterator: Iterator) -> Any:
    with back_in_capture():
        parked = len(now.exits)
        item = iterator.advance()
        if any(isinstance(each.signal, StopIteration) for each in now.exits[parked:]):
            refuse("C code consumes an iterator whose length depends on data", "Make a list of it first")
        return item


@functools.cache
def is_left_to_python(module: str) -> bool:
    return not module.startswith("numpy.random") and any(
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


def _require_pure(function: Any) -> None:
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


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*dict.keys(value), *dict.values(value)]
    if isinstance(value, tuple):
        return tuple.__iter__(value)
    if isinstance(value, SEQUENCES):
        contents = heap.contents_of(value)
        return contents if isinstance(contents, tuple) else [contents]
    return (value.start, value.stop, value.step) if type(value) is slice else ()


def within(value: Any, parts: Callable[[Any], Iterable[Any]] = _parts) -> AnyIterator[Any]:
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if type(value) not in VALUE_TYPES and id(value) not in seen:
            seen.add(id(value))
            yield value
            pending += parts(value)


def _own_parts(value: Any) -> Iterable[Any]:
    """Those of new objects and closures too."""
    if isinstance(value, BaseException):
        return [*value.args, *vars(value).values()]
    if now.heap.is_outer(value) or isinstance(value, Symbolic | torch.Tensor | type):
        return _parts(value) if not now.inputs.is_reached(value) or isinstance(value, tuple) else ()
    cells = [each for cell in getattr(value, "__closure__", None) or () for each in heap.contents_of(cell).values()]
    fields = object.__getattribute__(value, "__dict__").values() if type(value).__dictoffset__ else ()
    return [*_parts(value), *cells, *fields, *(value.args if isinstance(value, functools.partial) else ())]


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
            now.inputs.pin(each)


def settled(args: tuple[Any, ...], kwargs: dict[str, Any], use: Callable[[Any, Any], Any], counts: bool = False) -> Any:
    """`use(args, kwargs)`, once for each option of every Choice among them, and each length of every list."""

    def again(old: Any, new: Any) -> Any:
        return settled(*_replaced((args, kwargs), old, new), use, counts)  # type: ignore[call-arg]

    for each in within((args, kwargs)):
        if type(each) in (Choice, Lost) and not any(option is ABSENT for option in getattr(each, "options", ())):
            return paths.split(each, functools.partial(again, each))
        if type(each) is Number and (
            each.kind is bool or (counts and each.kind is int and each.high - each.low < _MAX_VALUES)
        ):
            prefer_known(each.origins) if counts else None
            return paths.pick(each, each.low, each.high, lambda value, each=each: again(each, each.kind(value)))  # type: ignore[misc]
        if type(heap.varying_contents(each)) is Choice:
            return containers.by_contents(each, lambda: settled(args, kwargs, use, counts), lambda _: use(args, kwargs))
        if isinstance(each, dict) and any(
            type(v) is Choice and any(o is ABSENT for o in v.options) for v in dict.values(each)
        ):
            return containers.by_keys(each, lambda: settled(args, kwargs, use, counts))
    return use(args, kwargs)


def _replaced(value: Any, old: Any, new: Any) -> Any:
    if value is old:
        return new
    if not any(each is old for each in within(value)):
        return value
    if isinstance(value, dict):
        return now.heap.born({key: _replaced(each, old, new) for key, each in dict.items(value)})
    parts = [_replaced(each, old, new) for each in _parts(value)]
    return now.heap.born(parts) if isinstance(value, list) else slice(*parts) if type(value) is slice else tuple(parts)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _require_pure(function)
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__objclass__", function)
    is_method = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    changes = (
        bool(args)
        and isinstance(args[0], (dict, *SEQUENCES))
        and (
            name in _CHANGE_THEIR_OWNER
            if is_method
            else isinstance(function, types.BuiltinFunctionType) and function in _CHANGE_THEIR_ARGUMENT
        )
    )
    if isinstance(owner, type) and (owner in _CARRY_VALUES or issubclass(owner, BaseException)):
        return now.heap.born(function(*args, **kwargs))

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = list(within((args, kwargs)))
        for each in given:
            if type(each) is Growing:
                each.needed()
        note_read(
            (args, kwargs),
            pins=not changes and function not in (isinstance, issubclass, callable),
            skipped=torch.Tensor,
        )
        if changes:
            args = args[0], *(calls.call(tuple, each) if isinstance(each, Iterator) else each for each in args[1:])
            now.heap.touch(args[0])
        _note_hidden_state(function, args, is_method)
        arrays = [(each, each.tobytes()) for each in given if is_array(each) and not _is_scratch(each)]
        try:
            result = watched(function, args, kwargs)
        except Exception as error:
            if symbolic := [each for each in given if isinstance(each, Symbolic)]:
                if not isinstance(error, LookupError | StopIteration):
                    symbolic[0].needed()
            raise
        _require_unchanged(arrays)
        return _adopted(result, args)

    return (
        run(args, kwargs)
        if changes and name != "sort" and not isinstance(args[0], set) and _is_settled(args[0])
        else settled(args, kwargs, run, counts=True)
    )


def _is_settled(container: Any) -> bool:
    return heap.varying_contents(container) is None and not (
        isinstance(container, dict) and Choice in map(type, dict.values(container))
    )


def _is_scratch(array: Any) -> bool:
    """Whether nothing but the present path can see the array."""
    owner = array if getattr(array, "base", None) is None else array.base
    return now.heap.birth(owner) == now.heap.clock or array.shape == ()


def _require_unchanged(arrays: list[tuple[Any, bytes]]) -> None:
    for array, before in arrays:
        if array.tobytes() != before:
            array[...] = type(array)(array.shape, array.dtype, before)
            refuse("this writes to an array from outside the call, or from before a branch on data", "Write to a copy")


def _note_hidden_state(function: Any, args: tuple[Any, ...], is_method: bool) -> None:
    """Iterators and streams change as they are used, in a way that cannot be undone."""
    users = [each for each in args if hasattr(type(each), "__next__") and not isinstance(each, Iterator)]
    if (
        is_method
        and _module_of(function) in ("_io", "array", "_hashlib", "_blake2")
        or is_method
        and type(args[0]) is bytearray
    ):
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
        now.scratch["hidden", id(user)][1] = latest = now.heap.born(_Use())
        now.heap.write(cell, 0, latest)
        users += inner


class _Use:
    __slots__ = ()


def _adopted(result: Any, args: tuple[Any, ...]) -> Any:
    """Notes what is new in a result. `result` has a holder in the caller too."""
    if hasattr(type(result), "__next__") and not any(result is each for each in args):
        inner = [each for each in args if hasattr(type(each), "__next__") and not isinstance(each, Iterator)]
        now.scratch.setdefault(("hidden", id(result)), [None, None, inner])
    return result


def _bear_new(holder: list[Any]) -> None:
    """An object that nothing else refers to has just been made."""
    probe = [object()]
    pending = [holder]
    while pending:
        container = pending.pop()
        values = container.values() if isinstance(container, dict) else container
        alone = next(sys.getrefcount(each) for each in probe)
        for value, count in ((each, sys.getrefcount(each)) for each in values):
            if count <= alone + 1 and type(value) not in VALUE_TYPES and not isinstance(value, torch.Tensor | Symbolic):
                now.heap.born(value)
                if isinstance(value, (dict, tuple, *SEQUENCES)):
                    pending.append(value)
                elif type(value).__dictoffset__ and not isinstance(value, type):
                    pending.append(now.heap.born(vars(value)))


def outside_capture(function: Callable[..., Any], *args: Any) -> Any:
    """An import or a cached call, whose effects last and whose tensors are real."""
    modes = heap.MODES.read()
    try:
        return function(*args)
    finally:
        heap.MODES.write(modes)


class _TensorCalls(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(getattr(sys.getprofile(), "__self__", None), "importing", None):
            return function(*args, **kwargs or {})
        with back_in_capture():
            return tensor_calls.call_from_unseen_code(function, args, kwargs or {})


@contextlib.contextmanager
def back_in_capture() -> AnyIterator[None]:
    watcher = sys.getprofile()
    sys.setprofile(None)
    try:
        with (
            _pop_mode_temporarily()
            if isinstance(_get_current_function_mode(), _TensorCalls)
            else contextlib.nullcontext()
        ):
            yield
    finally:
        sys.setprofile(watcher)


def watched(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    watcher, earlier = _Watcher(), sys.getprofile()
    with _TensorCalls():
        sys.setprofile(watcher.notice)
        try:
            holder = [function(*args, **kwargs)]
        finally:
            sys.setprofile(earlier)
            for each in watcher.written:
                now.heap.touch(each)
    _bear_new(holder)
    return holder[0]


def call_without_source(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    now.scratch["function", function.__code__] = function
    is_generated = function.__code__.co_name == "__init__"
    return (
        watched(function, args, kwargs)
        if is_generated
        else settled(args, kwargs, lambda *given: watched(function, *given))
    )


def unseen_function() -> str | None:
    """The name of the Python function that runs without capture, if one has called the present code."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not watched.__code__:
        if not _is_trusted(frame):
            return frame.f_code.co_name
        frame = frame.f_back
    return None if frame is None else ""


def _is_trusted(frame: types.FrameType) -> bool:
    module = frame.f_globals.get("__name__") or ""
    return (
        frame.f_code.co_filename.startswith(_OUR_FOLDER)
        or is_left_to_python(module)
        or module in ("contextlib", "torch._tensor")
    )


@functools.lru_cache(maxsize=1024)
def _may_write(code: types.CodeType) -> bool:
    stores = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SLICE", "DELETE_", "INPLACE_")
    changers = _CHANGE_THEIR_OWNER | {"setattr", "delattr", "__setattr__"}
    steps = list(dis.get_instructions(code))
    augments = any(each.opname == "BINARY_OP" and each.argrepr.endswith("=") for each in steps)
    return augments or not changers.isdisjoint(code.co_names) or any(each.opname.startswith(stores) for each in steps)


class _Watcher:
    def __init__(self) -> None:
        self.written: list[Any] = []
        self.importing: types.FrameType | None = None  # An import happens once, and is no part of the program.

    def notice(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self.importing is not None:
            self.importing = None if event == "return" and frame is self.importing else self.importing
        elif event == "call" and frame.f_code.co_name == "_find_and_load":
            self.importing = frame
        elif event == "call" and not _is_trusted(frame):
            with torch._C.DisableTorchFunction():
                self._enter(frame)
        elif event == "c_call" and not _is_trusted(frame):
            _require_pure(argument)

    def _enter(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if _module_name(frame).startswith(("random", "numpy.random", "secrets", "uuid")):
            refuse(f"`{code.co_name}` gives another result on the next call", "Draw the numbers with torch")
        names, writes = code.co_names, _may_write(code)
        roots = list(frame.f_locals.values())
        if code.co_name in ("__init__", "__enter__") and roots and not now.inputs.is_reached(roots[0]):
            now.heap.born(roots[0])
        now.inputs.register_of(frame.f_globals, f"{_module_name(frame)}.__dict__")
        for name in names:
            if name in frame.f_globals:
                roots.append(now.inputs.entry(frame.f_globals, name, frame.f_globals[name], may_vary=False))
        stored = {each.opname for each in dis.get_instructions(code)} if writes else set()
        if stored & {"STORE_GLOBAL", "DELETE_GLOBAL"}:
            self._log(frame.f_globals)
        for cell in self._cells_of(code):
            now.inputs.entry(cell, 0, heap.contents_of(cell).get(0, ABSENT), may_vary=False)
            if "STORE_DEREF" in stored:
                self._log(cell)
        for _ in within(tuple(roots), lambda value: self._reach(value, names, writes)):
            pass

    @staticmethod
    def _cells_of(code: types.CodeType) -> list[types.CellType]:
        if not code.co_freevars:
            return []
        if ("function", code) in now.scratch:
            functions = [now.scratch["function", code]]
        else:
            functions = now.scratch.setdefault(
                ("functions", code), [each for each in gc.get_referrers(code) if isinstance(each, types.FunctionType)]
            )
        for function in functions:
            if now.heap.is_outer(function):
                now.inputs.closure(function)
        return [cell for function in functions for cell in function.__closure__]

    def _reach(self, value: Any, names: tuple[str, ...], writes: bool) -> list[Any]:
        if isinstance(value, Symbolic | Iterator | torch.Tensor | types.FunctionType):
            return []
        found = list(_parts(value))
        if isinstance(value, (dict, *SEQUENCES)):
            if (contents := heap.varying_contents(value)) is not None:
                contents.needed()
            now.inputs.whole(value)
            if writes:
                self._log(value)
        if isinstance(value, type) or is_python_class(type(value)):
            kind = value if isinstance(value, type) else type(value)
            found += [attributes.of_class(kind, name) for name in names]
            if writes and value is kind and is_python_class(kind) and not kind.__module__.startswith("torch"):
                self._log(kind)
        is_open = is_transparent(type(value)) or isinstance(value, types.ModuleType)
        if is_open and (fields := attributes.fields_of(value)) is not None:
            if "__dict__" in names or "getattr" in names or "vars" in names:
                found += [fields] * (not isinstance(value, types.ModuleType))
            found += [now.inputs.entry(fields, name, fields.get(name, ABSENT), may_vary=False) for name in names]
            if writes and not isinstance(value, types.ModuleType):
                self._log(fields)
        elif is_open and is_python_class(type(value)) and not isinstance(value, tuple):
            slots = heap.contents_of(value)
            found += [now.inputs.entry(value, name, slots[name], may_vary=False) for name in names if name in slots]
            if writes:
                self._log(value)
        return found

    def _log(self, container: Any) -> None:
        now.heap.touch(container)
        self.written.append(container)


def _module_name(frame: types.FrameType) -> str:
    return frame.f_globals.get("__name__") or ""
