"""Runs statements. Where nothing depends on data, each does just what Python does."""

from __future__ import annotations

import ast
import builtins
import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from . import (
    attributes,
    calls,
    containers,
    expressions,
    heap,
    iteration,
    loops,
    natives,
    operators,
    paths,
    patterns,
    watching,
)
from . import source as sources
from .paths import Jump
from .session import Refusal, now, refuse
from .symbols import ABSENT, Choice, Lost

if TYPE_CHECKING:
    from .frames import Frame

MAX_REFUSALS = 8


class Closing(Exception):
    """GeneratorExit, which no `except Exception` catches."""


@functools.lru_cache(maxsize=1024)
def _nodes_around(statement: ast.stmt, wanted: ast.AST) -> frozenset[ast.AST]:
    return frozenset(node for node in ast.walk(statement) if any(each is wanted for each in ast.walk(node)))


def nodes_around(body: list[ast.stmt], wanted: ast.AST) -> frozenset[ast.AST]:
    return frozenset().union(*(_nodes_around(each, wanted) for each in body))


def _resumes_in(frame: Frame, block: list[Any]) -> bool:
    return frame.resumes_at is not None and not frame.resumes_at.isdisjoint(block)


def run_block(frame: Frame, block: list[ast.stmt]) -> None:
    for statement in block:
        if frame.resumes_at is not None and statement not in frame.resumes_at:
            continue
        frame.at = statement
        try:
            _STATEMENTS.get(type(statement), expressions.unsupported)(frame, statement)
        except Refusal as refusal:
            # Going on shows what else blocks the program.
            if refusal.is_fatal or frame.is_ours or len(now.refusals) >= MAX_REFUSALS or frame.generator:
                raise
            if isinstance(statement, ast.Return | ast.Raise):
                raise Jump(frame, Lost()) from None
            for name in sources.names_bound_by([statement]):
                frame.store(name, Lost())


def assign(frame: Frame, target: ast.expr, value: Any) -> None:
    """ABSENT deletes."""
    if isinstance(target, ast.Name):
        if value is ABSENT:
            frame.load(target.id)
        frame.store(target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.write(expressions.evaluate(frame, target.value), frame.name(target.attr), value)
    elif isinstance(target, ast.Subscript):
        containers.set_item(expressions.evaluate(frame, target.value), expressions.evaluate(frame, target.slice), value)
    elif isinstance(target, ast.Starred):
        assign(frame, target.value, value)
    else:
        parts: list[ast.expr] = target.elts  # type: ignore[attr-defined]
        star = next((i for i, each in enumerate(parts) if isinstance(each, ast.Starred)), None)
        counts = (len(parts), None) if star is None else (star, len(parts) - star - 1)
        values = [ABSENT] * len(parts) if value is ABSENT else iteration.unpack(value, *counts)
        for part, each in zip(parts, values, strict=True):
            assign(frame, part, each)


def _assign(frame: Frame, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is not None:
        value = expressions.evaluate(frame, node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(frame, target, value)


def _augmented(frame: Frame, node: ast.AugAssign) -> None:
    def updated(old: Any) -> Any:
        operand = expressions.evaluate(frame, node.value)
        frame.at = node
        return operators.in_place(expressions.OPERATORS[type(node.op)], old, operand)

    target = node.target
    if isinstance(target, ast.Name):
        frame.store(target.id, updated(frame.load(target.id)))
    elif isinstance(target, ast.Attribute):
        owner, name = expressions.evaluate(frame, target.value), frame.name(target.attr)
        attributes.write(owner, name, updated(attributes.read(owner, name)))
    else:
        owner, key = expressions.evaluate(frame, target.value), expressions.evaluate(frame, target.slice)
        containers.set_item(owner, key, updated(containers.get_item(owner, key)))


def _delete(frame: Frame, node: ast.Delete) -> None:
    for target in node.targets:
        assign(frame, target, ABSENT)


def _return(frame: Frame, node: ast.Return) -> None:
    raise Jump(frame, None if node.value is None else expressions.evaluate(frame, node.value))


def _break_or_continue(frame: Frame, node: ast.stmt) -> None:
    raise Jump(frame.loops[-1][isinstance(node, ast.Continue)])


def _if(frame: Frame, node: ast.If) -> None:
    if frame.resumes_at is not None:
        return run_block(frame, node.body if _resumes_in(frame, node.body) else node.orelse)
    condition = _condition(frame, node)
    return paths.branch(condition, lambda: run_block(frame, node.body), lambda: run_block(frame, node.orelse))


def _loop(frame: Frame, node: ast.For | ast.While) -> None:
    if _resumes_in(frame, node.orelse):
        return run_block(frame, node.orelse)
    targets = object(), object()

    def trip(_: Any = None) -> None:
        frame.loops.append(targets)
        try:
            paths.landing(targets[1], lambda: run_block(frame, node.body))
        finally:
            frame.loops.pop()
        frame.at = node

    def whole() -> None:
        is_resumed = frame.resumes_at is not None
        if is_resumed:
            trip()
        if isinstance(node, ast.While):
            loops.run(loops.Loop(node, trip, lambda: _condition(frame, node)))
        else:
            _for(frame, node, trip, is_resumed)
        run_block(frame, node.orelse)

    return paths.landing(targets[0], whole)


def _condition(frame: Frame, node: ast.If | ast.While) -> Any:
    condition = expressions.test(frame, node.test)
    frame.at = node
    return condition


def _for(frame: Frame, node: ast.For, trip: Callable[[], None], is_resumed: bool) -> None:
    def visit(item: Any) -> None:
        assign(frame, node.target, item)
        trip()

    iterable = None if is_resumed else expressions.evaluate(frame, node.iter)
    frame.at = node
    if frame.generator is not None:
        cell = frame.generator.kept(node)
        if not is_resumed:
            now.heap.write(cell, 0, iteration.iterate(iterable))
        iterable = cell.cell_contents
    each_of(iterable, node, visit)


@paths.by_option
def each_of(iterable: Any, site: Any, visit: Callable[[Any], None]) -> None:
    """A list that has one of a few lengths gets a loop for each."""
    if type(heap.varying_contents(iterable)) is Choice:
        return containers.by_contents(iterable, *[lambda *_: loops.over(iterable, site, visit)] * 2)
    return loops.over(iterable, site, visit)


def _throw(frame: Frame, error: Exception) -> NoReturn:
    paths.note_place(error)
    if not frame.is_ours:
        now.scratch["stated", id(error)] = error
    raise error


def _raise(frame: Frame, node: ast.Raise) -> None:
    def throw(error: Any) -> None:
        error = calls.call(error) if isinstance(error, type) else error
        if not isinstance(error, Exception):
            if isinstance(error, BaseException):
                refuse(f"capture cannot raise a {type(error).__name__}", "Raise an Exception")
            raise TypeError("exceptions must derive from BaseException")
        frame.at = node
        _throw(frame, error)

    if node.exc is not None:
        error = expressions.evaluate(frame, node.exc)
        if node.cause is not None:
            expressions.evaluate(frame, node.cause)
        return paths.split(error, throw)
    handled = [error for each in now.frames for error in each.exceptions]
    raise handled[-1] if handled else RuntimeError("No active exception to reraise")


def _assert(frame: Frame, node: ast.Assert) -> None:
    def fail() -> None:
        message = [] if node.msg is None else [expressions.evaluate(frame, node.msg)]
        frame.at = node
        _throw(frame, AssertionError(*message))

    if __debug__:
        paths.branch(expressions.test(frame, node.test), lambda: None, fail)


def _try(frame: Frame, node: ast.Try) -> None:
    def react(signal: BaseException | None, _: Any) -> None:
        run_block(frame, node.finalbody)
        if signal is not None:
            raise signal

    if _resumes_in(frame, [*node.finalbody, *node.handlers]):
        refuse("a generator yields inside `except` or `finally`", "Yield after the statement")
    if node.finalbody:
        paths.intercept(lambda: _try_except(frame, node), react, _unwinds)
    else:
        _try_except(frame, node)


def _unwinds(signal: BaseException) -> bool:
    return not (isinstance(signal, Jump) and signal.suspends)


def _try_except(frame: Frame, node: ast.Try) -> None:
    def handler_for(error: BaseException) -> ast.ExceptHandler | None:
        for handler in node.handlers:
            kinds = _caught_by(frame, handler)
            if issubclass(GeneratorExit, kinds) if isinstance(error, Closing) else isinstance(error, kinds):
                return handler
        return None

    def body() -> None:
        catching = [each for each in node.handlers if not _only_passes_on(each)]
        now.handlers += [functools.partial(_caught_by, frame, each) for each in catching]
        try:
            run_block(frame, node.body)
        finally:
            del now.handlers[len(now.handlers) - len(catching) :]

    def react(error: BaseException | None, _: Any) -> None:
        if error is None:
            return run_block(frame, node.orelse)
        handler = handler_for(error)
        assert handler is not None
        if handler.name:
            frame.store(handler.name, error)
        frame.exceptions.append(error)
        try:
            return run_block(frame, handler.body)
        finally:
            frame.exceptions.pop()

    if not node.handlers or _resumes_in(frame, node.orelse):
        return run_block(frame, node.orelse if node.handlers else node.body)
    return paths.intercept(
        body, react, lambda signal: isinstance(signal, Exception) and handler_for(signal) is not None
    )


def _caught_by(frame: Frame, handler: ast.ExceptHandler) -> Any:
    return BaseException if handler.type is None else expressions.evaluate(frame, handler.type)


def _only_passes_on(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    leaves = any(isinstance(each, ast.Return | ast.Break | ast.Continue) for each in sources.own_nodes(handler.body))
    return isinstance(last, ast.Raise) and not leaves


def would_catch(kinds: tuple[type[Exception], ...]) -> bool:
    """Whether an `except` around this point takes one of these, and goes on."""
    caught = (handler() for handler in now.handlers)
    return any(issubclass(kind, classes) for classes in caught for kind in kinds)


def _with(frame: Frame, node: ast.With, position: int = 0) -> None:
    if position == len(node.items):
        return run_block(frame, node.body)
    item = node.items[position]
    if frame.resumes_at is not None:
        assert frame.generator is not None
        return _inside_context(frame, node, position, frame.generator.kept(item).cell_contents)

    def enter(manager: Any) -> None:
        methods = [attributes.of_class(type(manager), name) for name in ("__enter__", "__exit__")]
        if any(each is ABSENT for each in methods):
            raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")
        start, finish = (attributes.bind(each, manager, type(manager)) for each in methods)
        value = calls.call(start)
        if item.optional_vars is not None:
            assign(frame, item.optional_vars, value)
        if frame.generator is not None:
            now.heap.write(frame.generator.kept(item), 0, finish)
        _inside_context(frame, node, position, finish)

    return paths.split(expressions.evaluate(frame, item.context_expr), enter)


def _inside_context(frame: Frame, node: ast.With, position: int, finish: Any) -> None:
    def react(signal: BaseException | None, _: Any) -> None:
        def pass_on() -> None:
            if signal is not None:
                raise signal

        frame.at = node
        if isinstance(signal, Exception):
            return paths.branch(operators.truth(calls.call(finish, type(signal), signal, None)), lambda: None, pass_on)
        calls.call(finish, None, None, None)
        return pass_on()

    suppressed = getattr(getattr(finish, "__self__", None), "_exceptions", None)
    is_suppress = type(getattr(finish, "__self__", None)).__module__ == "contextlib" and suppressed is not None
    now.handlers += [lambda: suppressed] * is_suppress
    try:
        paths.intercept(lambda: _with(frame, node, position + 1), react, _unwinds)
    finally:
        del now.handlers[len(now.handlers) - is_suppress :]


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            value = natives.outside_capture(__import__, alias.name, frame.globals)
            for part in alias.name.split(".")[1:] if alias.asname else ():
                value = getattr(value, part)
        else:
            module = natives.outside_capture(
                __import__, node.module or "", frame.globals, None, [alias.name], node.level
            )
            if not natives.outside_capture(hasattr, module, alias.name):
                raise ImportError(f"cannot import name {alias.name!r} from {module.__name__!r}")
            value = attributes.read(module, alias.name)
        frame.store(alias.asname or alias.name.partition(".")[0], value)


def _define(frame: Frame, node: ast.FunctionDef | ast.ClassDef) -> None:
    decorators = [expressions.evaluate(frame, each) for each in node.decorator_list]
    value: Any = expressions.make_function(frame, node)
    if isinstance(node, ast.ClassDef):
        value = _make_class(frame, node, value)
    for decorator in reversed(decorators):
        value = calls.call(decorator, value)
    frame.store(node.name, value)


def _make_class(frame: Frame, node: ast.ClassDef, body: types.FunctionType) -> Any:
    bases = [expressions.evaluate(frame, each) for each in node.bases]
    keywords = {each.arg: expressions.evaluate(frame, each.value) for each in node.keywords if each.arg}
    made = watching.watched(builtins.__build_class__, (body, node.name, *bases), keywords)
    for member in vars(made).values():
        for cell in getattr(member, "__closure__", None) or ():
            if heap.contents_of(cell).get(0) is made:
                now.heap.born(cell)
    return now.heap.born(made)


_STATEMENTS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Expr: lambda frame, node: expressions.evaluate(frame, node.value),
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.Return: _return,
    ast.Break: _break_or_continue,
    ast.Continue: _break_or_continue,
    ast.If: _if,
    ast.For: _loop,
    ast.While: _loop,
    ast.Match: lambda frame, node: patterns.run_match(frame, node),
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Try: _try,
    ast.With: _with,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.FunctionDef: _define,
    ast.ClassDef: _define,
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal), lambda frame, node: None),
}
