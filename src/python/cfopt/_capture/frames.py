"""Calls of Python functions: binding arguments, variables, and generators."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import os
import types
from typing import Any

import torch

from . import containers, heap, natives, paths, source, statements
from .paths import Jump
from .session import now, refuse
from .source import Source
from .symbols import ABSENT, Iterator, may_lack

MAX_CALL_DEPTH = 400
MAX_RECURSION_ON_DATA = 40
OUR_FOLDER = os.path.dirname(__file__)
_TORCH = os.path.dirname(torch.__file__)
_TORCH_PLUMBING = "_tensor.py", "functional.py", "_jit_internal.py", "nn/functional.py", "nn/modules/module.py"
_PLUMBING = (OUR_FOLDER, *(os.path.join(_TORCH, name) for name in _TORCH_PLUMBING))


class Frame:
    def __init__(
        self, code: types.CodeType, names: dict[str, Any], syntax: Source, cells: dict[str, types.CellType]
    ) -> None:
        self.code, self.globals, self.source, self.cells = code, names, syntax, cells
        self.at: Any = syntax.node
        self.is_ours = code.co_filename.startswith(OUR_FOLDER)
        self.is_plumbing = code.co_filename.startswith(_PLUMBING)
        self.facts = now.facts
        self.exceptions: list[BaseException] = []  # Those being handled.
        self.loops: list[tuple[Any, Any]] = []  # The targets of `break` and `continue`.
        self.generator: Generator | None = None
        self.resumes_at: frozenset[ast.AST] | None = None  # While a generator finds its `yield`: the nodes around it.

    def name(self, name: str) -> str:
        return source.mangled(name, self.source.class_name) if name.startswith("__") else name

    def load(self, name: str) -> Any:
        name = self.name(name)
        cell = self.cells.get(name)
        if cell is None:
            return self._load_global(name)
        value = heap.contents_of(cell).get(0, ABSENT)
        if name not in self.source.locals:
            value = now.inputs.entry(cell, 0, value)
        if may_lack(value):
            return paths.split(value, lambda each: self._bound(name, each))
        return value

    def _bound(self, name: str, value: Any) -> Any:
        if value is not ABSENT:
            return value
        if name in self.source.locals:
            raise UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")
        raise NameError(f"name {name!r} is not defined")

    def _load_global(self, name: str) -> Any:
        if self.is_ours:
            return self.globals[name] if name in self.globals else getattr(builtins, name)
        is_builtin = name not in self.globals and hasattr(builtins, name)
        if is_builtin and self.code.co_filename.startswith(_TORCH):  # Nobody shadows these there after the import.
            return getattr(builtins, name)
        return containers.look_up(
            self.globals, name, lambda value: value, lambda: self._bound(name, getattr(builtins, name, ABSENT))
        )

    def store(self, name: str, value: Any) -> None:
        """ABSENT deletes the variable."""
        name = self.name(name)
        cell = self.cells.get(name)
        if cell is None:
            containers.store(self.globals, name, value, is_attribute=True)
            return
        if now.heap.is_outer(cell):
            now.inputs.entry(cell, 0, heap.contents_of(cell).get(0, ABSENT))
        now.heap.write(cell, 0, value)

    def with_variables(self, names: set[str]) -> Frame:
        """The frame of a comprehension inside this one."""
        inner = Frame(
            self.code, self.globals, self.source, self.cells | {self.name(each): new_cell() for each in names}
        )
        inner.at = self.at
        return inner


def new_cell(value: Any = ABSENT) -> types.CellType:
    return now.heap.born(types.CellType() if value is ABSENT else types.CellType(value))


@functools.cache
def _binder(code: types.CodeType) -> types.CodeType:
    """The code of a function with the same parameters, which gives them as a dict. Python then does the binding."""
    bare = types.FunctionType(code, {}, closure=tuple(types.CellType() for _ in code.co_freevars))
    signature = inspect.signature(bare)
    names = ", ".join(f"{name!r}: {name}" for name in signature.parameters)
    return eval(f"lambda {str(signature)[1:-1]}: {{{names}}}").__code__


def bind_arguments(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    binder = types.FunctionType(_binder(function.__code__), {})
    binder.__qualname__ = function.__qualname__
    code = function.__code__
    binder.__defaults__, binder.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    if now.heap.is_outer(function) and not code.co_filename.startswith((_TORCH, OUR_FOLDER)):
        if function.__defaults__ and len(args) < code.co_argcount:
            binder.__defaults__ = now.inputs.defaults(function)
        if function.__kwdefaults__:
            now.inputs.whole(now.inputs.entry(function, "__kwdefaults__", function.__kwdefaults__))
    bound = binder(*args, **kwargs)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        now.heap.born(bound[next(reversed(bound))])
    return bound


def call(function: types.FunctionType, syntax: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    code = function.__code__
    bound = bind_arguments(function, args, kwargs)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells |= {name: new_cell(bound.get(name, ABSENT)) for name in syntax.locals}
    frame = Frame(code, function.__globals__, syntax, cells)
    if not frame.is_ours and now.heap.is_outer(function):
        now.inputs.closure(function)
    if code.co_flags & inspect.CO_GENERATOR:
        return Generator(frame)
    _limit_recursion(frame)
    return run(frame, lambda: statements.run_block(frame, syntax.body))


def run(frame: Frame, body: paths.Thunk, target: Any = None) -> Any:
    """Gives what `body` returns by a `return` statement."""
    now.frames.append(frame)
    depth = len(now.frames)
    try:
        return paths.landing(frame if target is None else target, body)
    except Exception as error:
        paths.note_place(error)
        raise
    finally:
        del now.frames[depth - 1 :]


def _limit_recursion(frame: Frame) -> None:
    if len(now.frames) < MAX_RECURSION_ON_DATA:
        return
    paths_taken = {id(each.facts) for each in now.frames if each.code is frame.code and not each.is_plumbing}
    if len(paths_taken) >= MAX_RECURSION_ON_DATA or len(now.frames) > MAX_CALL_DEPTH:
        refuse(f"`{frame.code.co_name}` calls itself as often as the data says", "Write a `while` loop", fatal=True)


class Generator(Iterator):
    """Its state is the `yield` at which it waits, and its variables. All are cells, so paths can part and merge."""

    FINISHED = "finished"

    def __init__(self, frame: Frame, body: list[ast.stmt] | None = None) -> None:
        self.frame, self.body = frame, frame.source.body if body is None else body
        frame.generator = self
        self.waits_at = new_cell(None)
        self.sent: Any = None
        self.thrown: BaseException | None = None
        self._kept: dict[Any, types.CellType] = {}
        now.heap.born(self)

    def kept(self, key: Any) -> types.CellType:
        """For what a statement needs again after a `yield` inside it."""
        if key not in self._kept:
            self._kept[key] = types.CellType(None)
            now.heap.born_with(self._kept[key], self)
        return self._kept[key]

    def __next__(self) -> Any:
        return natives.advance_for_c_code(self)

    def advance(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return paths.split(self.waits_at.cell_contents, lambda node: self._resume(node, value, None))

    def throw(self, error: Any, value: Any = None, _: Any = None) -> Any:
        error = value if isinstance(value, BaseException) else error() if isinstance(error, type) else error
        return paths.split(self.waits_at.cell_contents, lambda node: self._resume(node, None, error))

    def close(self) -> None:
        paths.catch(StopIteration, lambda: self.throw(statements.Closing()), lambda _: None)

    def _resume(self, node: Any, sent: Any, thrown: BaseException | None) -> Any:
        frame = self.frame
        if node is self.FINISHED or (node is None and thrown is not None):
            now.heap.write(self.waits_at, 0, self.FINISHED)
            raise StopIteration if thrown is None or isinstance(thrown, statements.Closing) else thrown
        self.sent, self.thrown = sent, thrown
        frame.resumes_at = None if node is None else statements.nodes_around(self.body, node)
        now.heap.write(self.waits_at, 0, self.FINISHED)

        def to_the_end() -> None:
            try:
                value = paths.landing(frame, lambda: statements.run_block(frame, self.body))
            except statements.Closing:
                value = None
            raise StopIteration(*[value][value is None :])

        return run(frame, to_the_end, self)

    def suspend(self, node: ast.AST, value: Any) -> None:
        now.heap.write(self.waits_at, 0, node)
        raise Jump(self, value, suspends=True)
