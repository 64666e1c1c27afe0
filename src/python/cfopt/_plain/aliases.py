"""Finds whether `name += 1` could be seen under another name, were `name` a tensor."""

import ast
import functools
from collections.abc import Callable, Iterator

import torch

_CASTS = {"float", "double", "half", "bfloat16", "long", "int", "short", "char", "byte", "bool", "type", "type_as"}
_SHAPE = {"shape", "ndim", "dtype", "device"}


def may_borrow(function: ast.FunctionDef, name: str, is_new: Callable[[ast.expr], bool]) -> bool:
    """Whether the variable is ever given a tensor that something else holds."""
    values = [value for target, value in _bindings(function) if target == name]
    return any(ast.unparse(each) != name and not is_new(each) for value in values for each in _held(value))


def returns_new(function: ast.FunctionDef) -> bool:
    """Whether each result is computed on the spot, or is a variable that only ever holds such values."""
    own = {name for name, _ in _bindings(function)} - {
        each.arg for each in ast.walk(function) if isinstance(each, ast.arg)
    }
    results = [node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]
    names = [ast.unparse(each) for result in results for each in _held(result)]
    return all(name in own and not may_borrow(function, name, lambda _: False) for name in names)


def is_lent(function: ast.FunctionDef, update: ast.AugAssign) -> bool:
    """Whether another variable may have been given this one's tensor when `update` runs."""
    name, bindings = ast.unparse(update.target), list(_bindings(function))
    renewals = [value.lineno for target, value in bindings if target == name]
    loops = [each for each in ast.walk(function) if isinstance(each, ast.For | ast.While)]
    for target, value in bindings:
        if target != name and name in map(ast.unparse, _held(value)):
            spans = [range(value.lineno, update.lineno)]
            around = [range(each.lineno, (each.end_lineno or 0) + 1) for each in loops]
            spans += [lines for lines in around if value.lineno in lines and update.lineno in lines]
            if any(lines and not any(line in lines for line in renewals) for lines in spans):
                return True
    return False


def _bindings(function: ast.FunctionDef) -> Iterator[tuple[str, ast.expr]]:
    """Each variable with an expression of which it gets all or a part."""
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _paired(target, value)
            case ast.For(target, value):
                yield from _paired(target, value)
            case ast.Call(ast.Attribute(holder, "append"), [value]):
                yield ast.unparse(holder), value


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple):
        parts = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
        for pair in zip(target.elts, parts, strict=False):
            yield from _paired(*pair)


def _held(value: ast.expr) -> list[ast.expr]:
    """The expressions whose memory `value` may share. A call stands for whatever its callee may return."""
    parts: list[ast.expr] = []
    match value:
        case ast.Attribute(_, name) if name in _SHAPE:
            pass
        case ast.Name() | ast.Attribute():
            return [value]
        case ast.Subscript(base):
            parts = [base]
        case ast.IfExp(_, chosen, otherwise):
            parts = [chosen, otherwise]
        case ast.BoolOp(_, operands) | ast.Tuple(operands) | ast.List(operands):
            parts = operands
        case ast.Call(ast.Name("min" | "max" | "enumerate" | "zip"), arguments):
            parts = arguments
        case ast.Call(ast.Name("int" | "float" | "bool" | "len" | "range" | "abs" | "sum" | "round")):
            pass
        case ast.Call(ast.Attribute(owner, name), arguments) if ast.unparse(owner) != "self" and _is_operator(name):
            is_function = ast.unparse(owner).partition(".")[0] in ("torch", "F")
            parts = (arguments[:1] if is_function else [owner]) if _may_return_its_input(name) else []
        case ast.Call():
            return [value]
    return [each for part in parts for each in _held(part)]


def _is_operator(name: str) -> bool:
    return name in _CASTS or hasattr(torch.ops.aten, name)


@functools.cache
def _may_return_its_input(name: str) -> bool:
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    return name in _CASTS or any(
        each.arguments[0].alias_info and "Tensor" in str(each.arguments[0].type) for each in schemas if each.arguments
    )
