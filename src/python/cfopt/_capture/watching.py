"""Python that runs without capture, as a callback or for want of source.

All that it could read is guarded, and all that it could write is logged, before it starts. Its operators are recorded.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import linecache
import logging
import sys
import types
from collections.abc import Iterator as AnyIterator
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from . import attributes, frames, heap, natives, tensor_calls
from .heap import SEQUENCES
from .inputs import is_python_class, is_transparent
from .session import now, refuse
from .symbols import ABSENT, VALUE_TYPES, Iterator, Number, Symbolic


def _bear_new(holder: list[Any]) -> None:
    """An object that nothing else refers to has just been made."""
    probe = [object()]
    pending: list[Any] = [holder]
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
    if function.__code__.co_name == "__init__":  # A generated one.
        return watched(function, args, kwargs)
    for each in natives.within((args, kwargs)):
        if type(each) is Number:  # It could test its type.
            each.needed()
    return natives.settled(args, kwargs, lambda *known, **named: watched(function, known, named))


def unseen_function() -> types.CodeType | None:
    """The Python function that runs without capture, if one has called the present code."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not watched.__code__:
        if not _is_trusted(frame):
            return frame.f_code  # type: ignore[no-any-return]
        frame = frame.f_back
    return None


def refuse_a_value() -> NoReturn:
    if (code := unseen_function()) is None:
        refuse("C code or NumPy needs the value of a tensor", "Use the torch function of the same name")
    reason = f"`{code.co_name}` needs the value of a tensor"
    if ("function", code) in now.scratch or not linecache.getlines(code.co_filename):
        remedy = "Define it in a file, and import that file again if it has changed"
        refuse(f"{reason}, and capture cannot read its source", remedy)
    refuse(f"{reason}, and is called back by code that capture does not follow", "Call it directly")


def _is_trusted(frame: types.FrameType) -> bool:
    module = _module_name(frame)
    return (
        frame.f_code.co_filename.startswith(frames.OUR_FOLDER)
        or natives.is_left_to_python(module)
        or module in ("contextlib", "torch._tensor")
    )


@functools.lru_cache(maxsize=1024)
def _may_write(code: types.CodeType) -> bool:
    stores = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SLICE", "DELETE_", "INPLACE_")
    changers = natives.CHANGE_THEIR_OWNER | {"setattr", "delattr", "__setattr__"}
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
        elif (
            event == "c_call"
            and _module_name(frame).startswith("torch.backends")
            and argument.__name__.startswith("_get_")
        ):
            with contextlib.suppress(TypeError):  # It takes arguments, which are not in sight.
                now.inputs.answer(argument, (), argument(), f"{argument.__name__}()")
        elif event == "c_call" and not _is_trusted(frame):
            natives.require_pure(argument)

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
        for _ in natives.within(tuple(roots), lambda value: self._reach(value, names, writes)):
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
        # A logger leads to every other in the process, and they keep changing.
        if isinstance(value, Symbolic | Iterator | torch.Tensor | types.FunctionType | logging.Logger):
            return []
        found = list(natives.parts_of(value))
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
