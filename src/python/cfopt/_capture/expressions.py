"""Evaluates expressions."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import (
    arithmetic,
    attributes,
    calls,
    containers,
    frames,
    iteration,
    messages,
    operators,
    paths,
    plain,
    source,
    statements,
)
from .session import now, refuse
from .symbols import Number

if TYPE_CHECKING:
    from .frames import Frame

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


def evaluate(frame: Frame, node: ast.expr) -> Any:
    return _EXPRESSIONS.get(type(node), unsupported)(frame, node)


def unsupported(frame: Frame, node: ast.expr | ast.stmt) -> None:
    what = "an expression" if isinstance(node, ast.expr) else "a statement"
    refuse(f"capture does not take {what} of the kind {type(node).__name__}", "Move it out of the call")


def test(frame: Frame, node: ast.expr) -> Any:
    """The truth of the expression. `a or b` then merges two bools, and not its operands."""
    if isinstance(node, ast.BoolOp):
        return _short_circuit(frame, node, 0, test, lambda value: value)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return arithmetic.negate(test(frame, node.operand))
    if isinstance(node, ast.Compare) and len(node.ops) > 1:
        return _compare(frame, node, finish=operators.truth)
    value = evaluate(frame, node)
    frame.at = node
    return operators.truth(value)


def _short_circuit(frame: Frame, node: ast.BoolOp, position: int, value_of: Any, truth: Any) -> Any:
    value = value_of(frame, node.values[position])
    if position == len(node.values) - 1:
        return value
    return _go_on(value, frame, node, position, value_of, truth)


@paths.by_option
def _go_on(value: Any, frame: Frame, node: ast.BoolOp, position: int, value_of: Any, truth: Any) -> Any:
    is_or = isinstance(node.op, ast.Or)
    decided = is_or if type(value) is Number and value.kind is bool else value
    sides = lambda: decided, lambda: _short_circuit(frame, node, position + 1, value_of, truth)  # noqa: E731
    return paths.branch(truth(value), *(sides if is_or else sides[::-1]))


def _compare(frame: Frame, node: ast.Compare, finish: Any = lambda value: value) -> Any:
    def from_position(position: int, left: Any) -> Any:
        right = evaluate(frame, node.comparators[position])
        frame.at = node
        result = _compared(node.ops[position], left, right)
        if position == len(node.ops) - 1:
            return finish(result)
        failed = False if finish is operators.truth or type(result) is Number else result
        return paths.branch(operators.truth(result), lambda: from_position(position + 1, right), lambda: failed)

    return from_position(0, evaluate(frame, node.left))


def _compared(comparison: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(comparison, ast.Is | ast.IsNot):
        answer = operators.identical(left, right)
    elif isinstance(comparison, ast.In | ast.NotIn):
        answer = operators.contains(right, left)
    else:
        return operators.binary(OPERATORS[type(comparison)], left, right)
    return arithmetic.negate(answer) if isinstance(comparison, ast.IsNot | ast.NotIn) else answer


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    left, right = evaluate(frame, node.left), evaluate(frame, node.right)
    frame.at = node
    return operators.binary(OPERATORS[type(node.op)], left, right)


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return test(frame, node)
    return operators.unary(OPERATORS[type(node.op)], evaluate(frame, node.operand))


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    return paths.branch(
        test(frame, node.test), lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse)
    )


def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    frame.store(node.target.id, value := evaluate(frame, node.value))
    return value


def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    container, key = evaluate(frame, node.value), evaluate(frame, node.slice)
    frame.at = node
    return containers.get_item(container, key)


def _slice(frame: Frame, node: ast.Slice) -> slice:
    return slice(*(each and evaluate(frame, each) for each in (node.lower, node.upper, node.step)))


def _spread(frame: Frame, elements: list[ast.expr]) -> list[Any]:
    """A new list, whose length may depend on data."""
    items = now.heap.born([])
    for element in elements:
        if isinstance(element, ast.Starred):
            calls.call(list.extend, items, evaluate(frame, element.value))
        else:
            containers.append(items, evaluate(frame, element))
    return items


def _with_items(frame: Frame, elements: list[ast.expr], use: Callable[[tuple[Any, ...]], Any]) -> Any:
    if any(type(each) is ast.Starred for each in elements):
        return iteration.as_items(_spread(frame, elements), use)
    return use(tuple([evaluate(frame, each) for each in elements]))


def _dict(frame: Frame, node: ast.Dict) -> dict[Any, Any]:
    made = now.heap.born({})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            calls.call(dict.update, made, evaluate(frame, value))
        else:
            containers.store(made, evaluate(frame, key), evaluate(frame, value))
    return made


def _call(frame: Frame, node: ast.Call) -> Any:
    function = evaluate(frame, node.func)

    def with_keywords(args: tuple[Any, ...], position: int, kwargs: dict[str, Any]) -> Any:
        for offset, keyword in enumerate(node.keywords[position:], position + 1):
            value = evaluate(frame, keyword.value)
            if keyword.arg is not None:
                kwargs = _joined_keywords(kwargs, {keyword.arg: value})
                continue
            more = value if type(value) is dict else calls.call(dict, value)
            return containers.by_keys(
                more,
                lambda: with_keywords(args, offset, _joined_keywords(kwargs, containers.entries_of(more))),  # noqa: B023
            )
        frame.at = node
        if function is super and not args:
            args = frame.load("__class__"), frame.load(frame.code.co_varnames[0])
        return calls.dispatch(function, args, kwargs)

    return _with_items(frame, node.args, lambda args: with_keywords(args, 0, {}))


def _joined_keywords(kwargs: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    if repeated := kwargs.keys() & more.keys():
        raise TypeError(f"got multiple values for keyword argument {min(repeated)!r}")
    return kwargs | more


def _formatted(frame: Frame, node: ast.FormattedValue) -> Any:
    value = evaluate(frame, node.value)
    if node.conversion != -1:
        value = calls.call({"r": repr, "s": str, "a": ascii}[chr(node.conversion)], value)
    return calls.call(format, value, "" if node.format_spec is None else evaluate(frame, node.format_spec))


def make_function(frame: Frame, node: Any) -> types.FunctionType:
    """The very function that Python would make, so that it can outlive the capture. For a class, its body."""
    code = _code_of(frame.code, node)
    function = types.FunctionType(
        code, frame.globals, None, None, tuple(frame.cells[each] for each in code.co_freevars)
    )
    if not isinstance(node, ast.ClassDef):
        source.remember(code, node, frame.source.class_name)
        arguments = node.args
        function.__defaults__ = tuple(evaluate(frame, each) for each in arguments.defaults) or None
        pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        function.__kwdefaults__ = {
            frame.name(each.arg): evaluate(frame, value) for each, value in pairs if value
        } or None
    return now.heap.born(function)


@functools.lru_cache(maxsize=4096)
def _code_of(outer: types.CodeType, node: Any) -> types.CodeType:
    name, line = getattr(node, "name", "<lambda>"), source.first_line(node)
    codes = [each for each in source.codes_within(outer) if (each.co_name, each.co_firstlineno) == (name, line)]
    codes = [each for each in codes if each is not outer]
    if len(codes) == 1:
        return codes[0]
    return next(each for each in codes if source.compiles_to(node, "", each) or source.compiles_to(node, "_", each))


@functools.lru_cache(maxsize=4096)
def _as_statements(node: Any) -> tuple[list[ast.stmt], set[str]]:
    """A comprehension as loops. The first iterable is the variable `.0`, and the result `.1`."""
    add: Any = {ast.ListComp: list.append, ast.SetComp: set.add}.get(type(node), dict.__setitem__)
    if isinstance(node, ast.GeneratorExp):
        innermost: ast.stmt = ast.Expr(ast.Yield(node.elt))
    else:
        item = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        innermost = ast.Expr(ast.Call(ast.Constant(add), [ast.Name(".1", ast.Load()), *item], []))
    for clause in reversed(node.generators):
        for condition in reversed(clause.ifs):
            innermost = ast.If(condition, [innermost], [])
        iterable = ast.Name(".0", ast.Load()) if clause is node.generators[0] else clause.iter
        innermost = ast.For(clause.target, iterable, [innermost], [])
    ast.fix_missing_locations(ast.copy_location(innermost, node))
    return [innermost], source.names_bound_by([each.target for each in node.generators]) | {".0", ".1"}


def _comprehension(frame: Frame, node: Any) -> Any:
    body, names = _as_statements(node)
    first = evaluate(frame, node.generators[0].iter)
    inner = frame.with_variables(names)
    if isinstance(node, ast.GeneratorExp):
        inner.store(".0", iteration.iterate(first))
        return frames.Generator(inner, body)
    result = now.heap.born([] if isinstance(node, ast.ListComp) else {} if isinstance(node, ast.DictComp) else set())
    inner.store(".0", first)
    inner.store(".1", result)
    statements.run_block(inner, body)
    return result


def _yield(frame: Frame, node: ast.Yield) -> Any:
    generator = frame.generator
    assert generator is not None
    if frame.resumes_at is None:
        _require_resumable(frame, node)
        generator.suspend(node, node.value and evaluate(frame, node.value))
    frame.resumes_at = None
    if generator.thrown is not None:
        raise generator.thrown
    return generator.sent


def _yield_from(frame: Frame, node: ast.YieldFrom) -> Any:
    generator = frame.generator
    assert generator is not None
    cell, is_resumed, frame.resumes_at = generator.kept(node), frame.resumes_at is not None, None
    if not is_resumed:
        _require_resumable(frame, node)
        now.heap.write(cell, 0, iteration.iterate(evaluate(frame, node.value)))
    given = (generator.sent, generator.thrown) if is_resumed else (None, None)

    def step() -> None:
        generator.suspend(node, calls.call(plain.delegate, cell.cell_contents, *given))

    return paths.catch(StopIteration, step, lambda stop: stop.value)


def _require_resumable(frame: Frame, node: ast.expr) -> None:
    """The statement is run again when the generator resumes, so nothing in it may come before the `yield`."""
    if not _is_whole_value(frame.generator.body[0], frame.source.node, node):  # type: ignore[union-attr]
        refuse("this `yield` is part of a larger expression", "Give it a statement of its own")


@functools.lru_cache(maxsize=1024)
def _is_whole_value(first: ast.stmt, definition: ast.AST, node: ast.expr) -> bool:
    holders = ast.Expr | ast.Assign | ast.AnnAssign | ast.Return
    return any(
        isinstance(each, holders) and each.value is node for root in (first, definition) for each in ast.walk(root)
    )


_EXPRESSIONS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    ast.Name: lambda frame, node: frame.load(node.id),
    ast.Attribute: lambda frame, node: attributes.read(evaluate(frame, node.value), frame.name(node.attr)),
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: lambda frame, node: _short_circuit(frame, node, 0, evaluate, operators.truth),
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.NamedExpr: _named,
    ast.Call: _call,
    ast.Tuple: lambda frame, node: _with_items(frame, node.elts, lambda items: items),
    ast.List: lambda frame, node: _spread(frame, node.elts),
    ast.Set: lambda frame, node: calls.call(set, _spread(frame, node.elts)),
    ast.Dict: _dict,
    ast.JoinedStr: lambda frame, node: messages.concatenate([evaluate(frame, each) for each in node.values]),
    ast.FormattedValue: _formatted,
    ast.Lambda: make_function,
    **dict.fromkeys(source.COMPREHENSIONS, _comprehension),
    ast.Yield: _yield,
    ast.YieldFrom: _yield_from,
}
