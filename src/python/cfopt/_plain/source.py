"""Finds a function's syntax tree, and what its free names mean."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import re
import types
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import _jit_internal
from torch._sources import SourceContext

from .._capture.source import body_of, first_line, own_nodes
from .._errors import Error, Refused
from . import scopes

_NAME = re.compile(rb"[A-Za-z_\x80-\xff][\w\x80-\xff]*")
_serial = itertools.count()
_lines_read: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


def unique_name(stem: str) -> str:
    return f"{stem.strip('_')}_{next(_serial)}_"


@dataclass(eq=False)
class Lifted:
    """A local variable that a nested function reads. It travels as an extra argument named `alias`."""

    owner: Function
    name: str
    alias: str


@dataclass(eq=False)
class Function:
    """A def or a lambda. `scope` gives its free names: Python objects, Functions or Lifted variables."""

    node: ast.FunctionDef
    file: str
    lines: list[str]
    scope: dict[str, Any]
    defaults: dict[str, Any]
    bound: dict[str, Any] = field(default_factory=dict)  # Parameters fixed by functools.partial or a bound method.

    @property
    def parameters(self) -> list[ast.arg]:
        arguments = self.node.args
        every = arguments.posonlyargs + arguments.args + arguments.kwonlyargs
        return [parameter for parameter in every if parameter.arg not in self.bound]

    @property
    def has_type_comment(self) -> bool:
        return "# type: (" in Context(self).text

    def lifted(self) -> list[Lifted]:
        found: list[Lifted] = []
        for value in self.scope.values():
            found += [value] if isinstance(value, Lifted) else value.lifted() if isinstance(value, Function) else []
        return list(dict.fromkeys(found))

    def error(self, line: int, reason: str, remedy: str, kind: type[Error] = Error) -> Error:
        """`kind` is Refused for what torch.jit.script would accept and misread."""
        text = self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""
        return kind(f"{self.file}:{line}: cannot be scripted: {reason}\n    {text}\n{remedy}")


class Context(SourceContext):
    """Source ranges by the file's own line numbers. A rewritten name may be longer than the text that it replaces."""

    def __init__(self, function: Function) -> None:
        self.first_line = function.node.lineno
        self.text = "".join(function.lines[self.first_line - 1 : function.node.end_lineno])
        self.encoded = self.text.encode()
        self.size = len(self.encoded)
        super().__init__(self.text, function.file, self.first_line, 0, True, function.node.name)

    @property
    def source(self) -> str:  # type: ignore[override]
        return self.text + "##"  # The front end skips blanks after a dot, without looking for the end.

    def make_range(self, line: int, start: int, end: int) -> Any:
        found = super().make_range(line - self.first_line + 1, start, end)
        name = _NAME.match(self.encoded, found.start)
        return self.make_raw_range(found.start, min(found.end, name.end()) if name else found.end)

    def make_raw_range(self, start: int, end: int) -> Any:
        start = min(start, self.size - 1)
        return super().make_raw_range(start, min(max(start, end), self.size))


def is_torch_own(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "torch"


def called_for(thing: Any) -> Any:
    """The method behind a plain object that can be called."""
    is_plain = callable(thing) and not isinstance(thing, type | torch.nn.Module)
    return thing.__call__ if is_plain and inspect.ismethod(thing.__call__) else thing


def is_adaptable(function: Any) -> bool:
    """Whether this is a user's function, and not one already written or marked for TorchScript."""
    if isinstance(function, functools.partial):
        return is_adaptable(function.func)
    function = getattr(called_for(function), "__func__", function)
    if not inspect.isfunction(function) or is_torch_own(function) or _jit_internal.is_ignored_fn(function):
        return False
    if hasattr(function, "__script_if_tracing_wrapper") or hasattr(function, "__prepare_scriptable__"):
        return False
    return not _jit_internal._get_fn_overloads(f"{function.__module__}.{function.__name__}")


def as_definition(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    if isinstance(node, ast.FunctionDef):
        return node
    definition: Any = ast.parse("def anonymous(): pass").body[0]
    definition.args, definition.body = node.args, body_of(node)
    return ast.copy_location(definition, node)


def assigned_names(node: ast.FunctionDef) -> set[str]:
    """The names that a function binds in its body, leaving out those of the functions nested in it."""
    nodes = own_nodes(node.body, (ast.FunctionDef, ast.Lambda))
    return {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}


def always_assigns(body: list[ast.stmt], name: str) -> bool:
    """Whether `name` is assigned on every path that reaches the end of `body`, and there is such a path."""

    def leaves(statements: list[ast.stmt]) -> bool:
        return any(isinstance(each, ast.Return | ast.Raise | ast.Break | ast.Continue) for each in statements)

    for statement in body:
        if isinstance(statement, ast.If):
            staying = [side for side in (statement.body, statement.orelse) if not leaves(side)]
            if staying and all(always_assigns(side, name) for side in staying):
                return True
        elif isinstance(statement, ast.Assign):
            names = [each for each in ast.walk(statement) if isinstance(each, ast.Name)]
            if any(each.id == name and isinstance(each.ctx, ast.Store) for each in names):
                return True
    return False


def free_names(node: ast.FunctionDef) -> list[str]:
    own = assigned_names(node) | {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
    return sorted({child.id for child in ast.walk(node) if isinstance(child, ast.Name)} - own)


def read(function: Any) -> Function:
    """The Function for a Python function, a bound method or a functools.partial of either."""
    if isinstance(function, functools.partial):
        return _bind(read(function.func), function.args, function.keywords)
    function = called_for(function)
    if inspect.ismethod(function):
        return _bind(read(function.__func__), (function.__self__,), {})
    code = inspect.unwrap(function).__code__
    if function not in _lines_read:  # A reloaded function needs the new text, and an older one must keep its own.
        linecache.checkcache(code.co_filename)
        _lines_read[function] = linecache.getlines(code.co_filename, function.__globals__)
    lines = _lines_read[function]
    node = _find_definition("".join(lines), code)
    if node is None:
        raise Error(
            f"cannot find the source of '{function.__qualname__}' in {code.co_filename}, and TorchScript needs it. "
            "Define it in a file or a notebook cell, and import it anew after editing the file."
        )
    scope = {name: function.__globals__[name] for name in free_names(node) if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            scope[name] = cell.cell_contents
    parameters = inspect.signature(function).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    result = Function(node, code.co_filename, lines, scope, defaults)
    if hasattr(function, "__wrapped__"):
        raise result.error(
            code.co_firstlineno,
            "TorchScript would leave out this decorator",
            "Do its work in the function's body or around the call. To go without it, remove the decorator.",
            Refused,
        )
    return result


def _bind(function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Function:
    function.bound |= dict(zip([each.arg for each in function.parameters], arguments, strict=False)) | keywords
    return function


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        tree = compile(text, "", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except SyntaxError:
        return []
    scopes.spell_out(tree)
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _find_definition(text: str, code: types.CodeType) -> ast.FunctionDef | None:
    found = [
        node
        for node in _definitions(text)
        if first_line(node) == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(found) > 1 and hasattr(code, "co_positions"):
        # Lambdas on one line: take the innermost whose body holds all of the code.
        starts = [(line, column) for line, _, column, end in code.co_positions() if end]
        found = [node for node in found if all(_holds(node.body, start) for start in starts)][-1:]
    return as_definition(found[0]) if len(found) == 1 else None


def _holds(node: Any, position: tuple[Any, Any]) -> bool:
    return (node.lineno, node.col_offset) <= position <= (node.end_lineno, node.end_col_offset)
