"""Finds the syntax of a function, and makes sure that it is the syntax of the code that Python has loaded."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUTURE_FLAGS = __future__.annotations.compiler_flag


class Source:
    def __init__(self, node: Definition, class_name: str) -> None:
        self.node = node
        self.class_name = class_name  # For private names.
        self.body = body_of(node)
        declarations = [each for each in own_nodes(self.body) if isinstance(each, ast.Global | ast.Nonlocal)]
        parameters = {each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)}
        own = (names_bound_by(self.body) | parameters) - {name for each in declarations for name in each.names}
        self.locals = frozenset(mangled(name, class_name) for name in own)


def body_of(node: Definition) -> list[ast.stmt]:
    return [ast.copy_location(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body


def own_nodes(nodes: Any, skipped: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """Those that run in the scope of `nodes`."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, skipped):
            pending += ast.iter_child_nodes(node)


def names_bound_by(nodes: Any) -> set[str]:
    names = set()
    for node in own_nodes(nodes, (*SCOPES, ast.comprehension)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.comprehension):
            names |= names_bound_by([node.iter, *node.ifs])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)
    return names


def mangled(name: str, class_name: str) -> str:
    is_private = name.startswith("__") and not name.endswith("__") and class_name.strip("_")
    return f"_{class_name.lstrip('_')}{name}" if is_private else name


def first_line(node: Any) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])


@functools.lru_cache(maxsize=256)
def _definitions(text: str) -> dict[int, list[tuple[Definition, str]]]:
    """By first line, each with the name of its class. Not by name, which a decorator may have changed."""
    found: dict[int, list[tuple[Definition, str]]] = {}
    try:
        pending: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            found.setdefault(first_line(node), []).append((node, class_name))
        inner = node.name if isinstance(node, ast.ClassDef) else class_name
        pending += [(child, inner) for child in ast.iter_child_nodes(node)]
    return found


def _block_of(lines: list[str], code: types.CodeType) -> str:
    """The top-level statement that holds the code, at its own line. Parsing a whole library file takes too long."""

    def starts_statement(line: str) -> bool:
        return line.startswith(("def ", "class ", "@"))

    first = min(code.co_firstlineno, len(lines)) - 1
    while first > 0 and not starts_statement(lines[first]):
        first -= 1
    while first > 0 and lines[first - 1].startswith("@"):
        first -= 1
    end = max([code.co_firstlineno, *(line for each in codes_within(code) for *_, line in each.co_lines() if line)])
    while end < len(lines) and not starts_statement(lines[end]):
        end += 1
    return "\n" * first + "".join(lines[first:end])


def codes_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_within(constant)


_SOURCES: dict[tuple[types.CodeType, str], Source | None] = {}


def remember(code: types.CodeType, node: Definition, class_name: str) -> None:
    """For a function that is defined inside one whose source has been found."""
    if (code, code.co_filename) not in _SOURCES:
        _SOURCES[code, code.co_filename] = Source(node, class_name)


def find(function: types.FunctionType) -> Source | None:
    code = function.__code__
    key = code, code.co_filename
    if key not in _SOURCES:
        _SOURCES[key] = _search(code, function.__globals__)
        if _SOURCES[key] is None:  # The file may have been edited and reloaded since it was last read.
            linecache.checkcache(code.co_filename)
            _SOURCES[key] = _search(code, function.__globals__)
    return _SOURCES[key]


def _typed_lines(code: types.CodeType) -> list[str]:
    """Of `python -c`, or of the prompt, which keeps them from Python 3.13 on."""
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        return sys.orig_argv[-len(sys.argv)].splitlines(keepends=True)
    return getattr(linecache, "_getlines_from_code", lambda _: [])(code)  # type: ignore[no-any-return]


def _search(code: types.CodeType, names: dict[str, Any]) -> Source | None:
    file = names.get("__file__", "") if code.co_filename.startswith("<frozen ") else code.co_filename
    lines = linecache.getlines(file, names) or _typed_lines(code)
    for text in (_block_of(lines, code), "".join(lines)) if lines else ():
        for node, class_name in _definitions(text).get(code.co_firstlineno, ()):
            if compiles_to(node, class_name, code):
                _note_statements(code.co_filename, node)
                return Source(node, class_name)
    return None


_STATEMENTS: dict[tuple[str, int], range] = {}


def _note_statements(file: str, definition: Definition) -> None:
    for node in ast.walk(definition):  # Outer statements come first.
        if isinstance(node, ast.stmt):
            body = getattr(node, "body", None)
            last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or node.lineno
            lines = range(node.lineno, (node.lineno if isinstance(node, ast.Match) else last) + 1)
            _STATEMENTS.update(dict.fromkeys(((file, line) for line in lines), lines))


def statement_around(file: str, line: int) -> range:
    """The lines of a simple statement, or of the head of a compound one."""
    return _STATEMENTS.get((file, line), range(line, line + 1))


def compiles_to(node: Definition, class_name: str, code: types.CodeType) -> bool:
    bare = copy.copy(node)
    if isinstance(bare, ast.FunctionDef):
        bare.decorator_list = [ast.copy_location(ast.Name("_", ast.Load()), each) for each in bare.decorator_list]
    free = ", ".join(name for name in code.co_freevars if name != "__class__")
    holder: Any = ast.parse(f"class {class_name or '_'}:\n def _({free}): pass")
    inner = holder.body[0].body[0]
    inner.body = [bare if isinstance(bare, ast.stmt) else ast.copy_location(ast.Expr(bare), bare)]
    if isinstance(bare, ast.FunctionDef) and bare.name not in code.co_freevars:
        inner.body.insert(0, ast.copy_location(ast.Global([bare.name]), bare))
    if not class_name:
        holder.body = [inner]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compiled = compile(holder, code.co_filename, "exec", code.co_flags & _FUTURE_FLAGS, dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    # pytest rewrites the assertions of test files as it imports them.
    is_rewritten = any(name.startswith("@py") for each in codes_within(code) for name in each.co_names)
    asserts = [each for each in ast.walk(node) if isinstance(each, ast.Assert)] if is_rewritten else []
    skipped = {line for each in asserts for line in range(each.lineno, (each.end_lineno or each.lineno) + 1)}
    place = getattr(node, "name", "<lambda>"), code.co_firstlineno
    alike = [each for each in codes_within(compiled) if (each.co_name, each.co_firstlineno) == place]
    nested = [part for each in alike for part in codes_within(each) if part is not each]  # A lambda within the lambda.
    return any(
        _is_same_code(each, code) or _essence(each, skipped) == _essence(code, skipped)
        for each in alike
        if not any(each is part for part in nested)
    )


def _is_same_code(a: types.CodeType, b: types.CodeType) -> bool:
    parts = [(each.co_code, each.co_names, each.co_varnames, repr(each.co_consts)) for each in (a, b)]
    return parts[0] == parts[1]


_PLUMBING = (
    "PUSH_NULL",
    "CALL",
    "PRECALL",
    "EXTENDED_ARG",
    "NOP",
    "JUMP",
    "RESUME",
    "KW_NAMES",
    "COPY_FREE",
    "NOT_TAKEN",
)


def _essence(code: types.CodeType, skipped: set[int]) -> Any:
    """The code, less what depends on the statements around it: how methods are called, and where things are kept."""
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    steps = []
    for each in dis.get_instructions(code):
        if each.opname.startswith(_PLUMBING) or lines.get(each.offset) in skipped or lines.get(each.offset) is None:
            continue
        name = each.opname.replace("LOAD_METHOD", "LOAD_ATTR").replace("_CHECK", "")
        if isinstance(each.argval, types.CodeType):
            steps.append((name, _essence(each.argval, skipped)))
        elif isinstance(each.argval, str) and "<locals>" in each.argval:
            continue
        elif isinstance(each.argval, frozenset):
            steps.append((name, sorted(map(repr, each.argval))))
        else:
            steps.append((name, "" if each.opcode in dis.hasjrel + dis.hasjabs else repr(each.argval)))
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], steps
