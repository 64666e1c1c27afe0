"""Export takes a dynamic size to be positive, so it settles `n > 0` and `max(n, 1)`, yet it lets a size of 0 in."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from . import operators
from .values import SYMBOLS, Raised, is_concrete, leaves_of, map_leaves

_ANY_SIZE = 7


def wrong_at(schema: Any, inputs: list[Any], result: Any) -> list[tuple[torch.SymInt, int]]:
    """If `result` would be wrong for a size of 0: the dynamic `inputs`, each with the value that it then has."""
    if schema.is_mutable or not isinstance(result, (int, torch.SymInt, torch.SymBool)):
        return []
    leaves = leaves_of(tuple(inputs))
    sizes = [each for each in leaves if not is_concrete(each)]
    if not sizes or not all(isinstance(each, int | torch.SymInt) for each in leaves):
        return []
    if has_free_unbacked_symbols((*sizes, result)):
        return []
    symbols = sorted({symbol for size in sizes for symbol in size.node.expr.free_symbols}, key=str)
    for empty in [*({symbol: 0} for symbol in symbols), dict.fromkeys(symbols, 0)]:
        try:
            numbers = map_leaves(lambda leaf, empty=empty: _at(leaf, empty), tuple(inputs))  # type: ignore[misc]
            if operators.call(schema, list(numbers)) != _at(result, empty):
                return [(size, _at(size, empty)) for size in sizes if size.node.expr.free_symbols & empty.keys()]
        except (Raised, ArithmeticError, TypeError):
            continue  # Such as a division by the size, which raises in the program too.
    return []


def _at(number: Any, empty: dict[Any, int]) -> Any:
    """Its value if the sizes in `empty` are 0 and the others are not."""
    if not isinstance(number, SYMBOLS):
        return number
    expression = number.node.expr
    value = expression.subs(dict.fromkeys(expression.free_symbols, _ANY_SIZE) | empty)
    return bool(value) if isinstance(number, torch.SymBool) else int(value)
