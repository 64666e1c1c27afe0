"""Makes syntax tree nodes."""

from __future__ import annotations

import ast
import enum
import math
import numbers
from typing import Any

import torch

from .repairs import parse_type


def load(text: str) -> ast.Name:
    return ast.Name(text, ast.Load())


def call(function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.Call(function, list(arguments), [])


def at(place: Any, node: Any) -> Any:
    return ast.fix_missing_locations(ast.copy_location(node, place))


def annotation(place: Any, text: str) -> ast.expr:
    node = parse_type(text)
    for child in ast.walk(node):
        ast.copy_location(child, place)
    return node


def literal_for(value: Any) -> ast.expr | None:
    if isinstance(value, enum.Enum):
        return None
    if value is None or isinstance(value, bool | str):
        return ast.Constant(value)
    if isinstance(value, numbers.Real):
        number = int(value) if isinstance(value, numbers.Integral) else float(value)
        if not math.isfinite(number):
            return call(load("float"), ast.Constant(str(number)))
        return ast.UnaryOp(ast.USub(), ast.Constant(-number)) if str(number)[0] == "-" else ast.Constant(number)
    if type(value) in (tuple, torch.Size):
        parts = [literal_for(each) for each in value]
        return None if None in parts else ast.Tuple([part for part in parts if part], ast.Load())
    return None


def number_in(node: ast.expr) -> int | float | None:
    """The value of a literal number."""
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return None
