"""Python's arithmetic on numbers from data. TorchScript's differs, so plain.py builds the harder cases from these."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from . import graph, paths
from .symbols import DTYPES, WORLDS, Number, bounds_of, examples_of, kind_of, operand, origins_of

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ORDER = (bool, int, float)
_INT_LIMIT = 2**63


def compute(name: str, kind: type, function: Callable[..., Any], *numbers: Any, bounds: Any = None) -> Any:
    """TorchScript's operator `name`, which for these operands is Python's `function`."""
    if not any(type(each) is Number for each in numbers):
        return kind(function(*numbers))
    examples = []
    for values, fallback in zip(zip(*map(examples_of, numbers), strict=True), WORLDS, strict=True):
        try:
            examples.append(kind(function(*values)))
        except (ArithmeticError, ValueError, TypeError):
            examples.append(kind(fallback))
    value = graph.emit(name, kind.__name__, *map(operand, numbers))
    key = name, *(each.key if type(each) is Number else repr(each) for each in numbers)
    return Number(value, origins_of(*numbers), examples, bounds, key if _depth(key) < 6 else None)


def _depth(key: Any) -> int:
    return 1 + max(map(_depth, key)) if type(key) is tuple else 0


def widest(*kinds: type) -> type:
    return max(kinds, key=_ORDER.index)


def promote(number: Any, kind: type) -> Any:
    if kind_of(number) is kind:
        return number
    if kind is bool:
        return compare("ne", number, 0)
    bounds = (0, 1) if kind is int and kind_of(number) is bool else None
    return compute("aten::Int" if kind is int else "aten::Float", kind, kind, number, bounds=bounds)


def as_tensor(number: Any) -> graph.Value:
    filler = operand(promote(number, widest(kind_of(number), int)))
    return graph.emit("aten::scalar_tensor", "Tensor", filler, DTYPES[kind_of(number)], None, None, None)


def negate(flag: Any) -> Any:
    return compute("aten::__not__", bool, operator.not_, flag)


def both(a: Any, b: Any) -> Any:
    if type(a) is not Number or type(b) is not Number:
        return (b if a else False) if type(a) is not Number else (a if b else False)
    return compute("aten::__and__", bool, operator.and_, a, b)


def compare(name: str, a: Any, b: Any) -> Any:
    function, kind = getattr(operator, name), widest(kind_of(a), kind_of(b), int)
    if kind is float and name in ("eq", "ne") and type(a) is type(b) is Number and a.key == b.key:
        # TorchScript's optimiser takes any number to equal itself.
        return compare("le", absolute(a), math.inf) if name == "eq" else negate(compare("eq", a, a))
    if kind is int:
        if (answer := _settled_by_bounds(name, function, bounds_of(a), bounds_of(b))) is not None:
            return answer
        if name == "eq" and type(a) is Number and a.tag_of is not None and type(b) is int:
            condition, if_true, if_false = a.tag_of
            return paths.known(condition if b == if_true else negate(condition) if b == if_false else False)
    return paths.known(compute(f"aten::{name}", bool, function, promote(a, kind), promote(b, kind)))


def _settled_by_bounds(name: str, function: Any, a: tuple[int, int], b: tuple[int, int]) -> bool | None:
    if name in ("eq", "ne") and not (a[1] < b[0] or b[1] < a[0] or a[0] == a[1] == b[0] == b[1]):
        return None
    answers = {function(x, y) for x in a for y in b}
    return answers.pop() if len(answers) == 1 else None


def _require_int64(fits: Any) -> None:
    if fits is not True:
        message = "an int that depends on data has left 64 bits. Use a float, or keep it smaller"
        graph.require(operand(fits), message)


def ring(name: str, a: Any, b: Any) -> Any:
    """`+`, `-` and `*`."""
    function, kind = getattr(operator, name), widest(kind_of(a), kind_of(b), int)
    a, b = promote(a, kind), promote(b, kind)
    if kind is float:
        return compute(f"aten::{name}", float, function, a, b)
    if type(b) is int and b == (name == "mul"):
        return a
    if type(a) is int and a == (name == "mul") and name != "sub":
        return b
    corners = [function(x, y) for x in bounds_of(a) for y in bounds_of(b)]
    low, high = min(corners), max(corners)
    if (low < -_INT_LIMIT or high >= _INT_LIMIT) and Number in (type(a), type(b)):
        for each in a, b:
            if type(each) is int and abs(each) >= _INT_LIMIT:
                (b if each is a else a).needed()
        roughly = ring(name, promote(a, float), promote(b, float))
        _require_int64(compare("lt", absolute(roughly), float(_INT_LIMIT - 4096)))
    return compute(f"aten::{name}", int, function, a, b, bounds=(max(low, -_INT_LIMIT), min(high, _INT_LIMIT - 1)))


def divide(a: Any, b: Any) -> Any:
    """`b` is not 0, here and in `whole_division`."""
    return compute("aten::div", float, operator.truediv, promote(a, float), promote(b, float))


def whole_division(name: str, a: Any, b: Any) -> Any:
    """`//` and `%` of ints."""
    a, b = promote(a, int), promote(b, int)
    (low, high), (least, most) = bounds_of(a), bounds_of(b)
    if name == "floordiv":
        reach = min(max(-low, high), _INT_LIMIT - 1)
        bounds = (min(low // least, low // most), max(high // least, high // most)) if least > 0 else (-reach, reach)
        return compute("aten::floordiv", int, operator.floordiv, a, b, bounds=bounds)
    return compute("aten::remainder", int, operator.mod, a, b, bounds=(min(least + 1, 0), max(most - 1, 0)))


def bitwise(name: str, a: Any, b: Any) -> Any:
    kind = widest(kind_of(a), kind_of(b))
    masks = [high for low, high in (bounds_of(a), bounds_of(b)) if low >= 0]
    bounds = (0, min(masks)) if name == "and" and masks else None
    function = getattr(operator, f"__{name}__")
    return compute(f"aten::__{name}__", kind, function, promote(a, kind), promote(b, kind), bounds=bounds)


def negative(number: Any) -> Any:
    return compute("aten::neg", float, operator.neg, number) if kind_of(number) is float else ring("sub", 0, number)


def absolute(number: Any) -> Any:
    if kind_of(number) is float:
        return compute("prim::abs", float, abs, number)
    low, high = bounds_of(number)
    _require_int64(compare("gt", number, -_INT_LIMIT))
    return compute("prim::abs", int, abs, promote(number, int), bounds=(0, min(max(-low, high), _INT_LIMIT - 1)))


def at_least_zero(number: Any) -> Any:
    low, high = bounds_of(number)
    return number if low >= 0 else compute("prim::max", int, max, number, 0, bounds=(0, max(high, 0)))


def truncate(number: Any, name: str = "aten::Int", function: Any = int) -> Any:
    """A finite float as an int."""
    _require_int64(compare("lt", absolute(number), float(_INT_LIMIT)))
    return compute(name, int, function, number)


def of_floats(name: str, *numbers: Any) -> Any:
    """The function of C's math library, which raises nothing."""
    if name.startswith("is"):  # Some builds of libtorch give an int for these.
        number = promote(numbers[0], float)
        return (
            compare("ne", number, number)
            if name == "isnan"
            else compare("eq" if name == "isinf" else "lt", absolute(number), math.inf)
        )
    function = round if name == "round" else getattr(math, name)
    return compute(f"aten::{name}", float, function, *(promote(each, float) for each in numbers))


def within(number: Any, low: int, high: int) -> Any:
    """The same int, on a path where it is known to lie between these."""
    if type(number) is not Number:
        return number
    bounds = max(low, number.low), min(high, number.high)
    return Number(number.value, number.origins, number.examples, bounds if bounds[0] <= bounds[1] else None, number.key)
