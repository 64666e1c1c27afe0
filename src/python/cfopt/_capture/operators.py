"""Python's operators, by its own protocols, so that the methods of a class are captured like any other code."""

from __future__ import annotations

import operator
import types
from typing import Any

import torch

from . import arithmetic, attributes, calls, containers, heap, messages, natives, paths, plain, tensors, watching
from .session import now, refuse, restart_with
from .symbols import ABSENT, VALUE_TYPES, Choice, Lost, Number, Span, Symbolic, Text, is_number, kind_of

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "** or pow()"}
_IN_PLAIN_PYTHON = ("truediv", "floordiv", "mod", "pow", "lshift", "rshift", "divmod")


def _method(value: Any, name: str) -> Any:
    """The special method, if capture has to run it: it is Python's, or a tensor's."""
    if type(value) in VALUE_TYPES or isinstance(value, Symbolic):
        return None
    found = attributes.of_class(type(value), name)
    if found is ABSENT or found is None:
        return None
    is_builtin = isinstance(found, types.WrapperDescriptorType | types.MethodDescriptorType)
    return None if is_builtin and not isinstance(value, torch.Tensor) else attributes.bind(found, value, type(value))


def as_number(value: Any) -> Any:
    """NumPy's float64 is a float, and an IntEnum an int."""
    if type(value) is not bool and isinstance(value, int | float):
        return float(value) if isinstance(value, float) else int(value)
    return value


def truth(value: Any) -> Any:
    """A bool, known or not."""
    if type(value) in VALUE_TYPES:
        return bool(value)
    if type(value) is Number:
        return paths.known(arithmetic.promote(value, bool))
    if type(value) in (Choice, Lost):
        return paths.split(value, truth)
    if isinstance(value, torch.Tensor):
        return tensors.truth(value)
    if method := _method(value, "__bool__"):
        return truth(calls.call(method))
    if _method(value, "__len__") or isinstance(value, (Span, dict, tuple, *heap.SEQUENCES)):
        return truth(containers.length(value))
    return natives.call(bool, (value,), {})


def unary(name: str, value: Any) -> Any:
    if type(value) in VALUE_TYPES:
        return getattr(operator, name)(value)
    if type(value) in (Choice, Lost):
        return paths.split(value, lambda each: unary(name, each))
    if type(value) is Number:
        if name == "invert" and value.kind is float:
            raise TypeError("bad operand type for unary ~: 'float'")
        if name == "pos":
            return arithmetic.promote(value, arithmetic.widest(value.kind, int))
        if name == "invert":
            return arithmetic.ring("sub", -1, value)
        return arithmetic.negative(value) if name == "neg" else arithmetic.absolute(value)
    method = _method(value, f"__{name}__")
    return calls.call(method) if method else natives.call(getattr(operator, name), (value,), {})


def _on_numbers(name: str, a: Any, b: Any) -> Any:
    if name in _MIRRORED:
        return arithmetic.compare(name, a, b)
    if name in ("add", "sub", "mul"):
        return arithmetic.ring(name, a, b)
    if name in ("and", "or", "xor") and float not in (kind_of(a), kind_of(b)):
        return arithmetic.bitwise(name, a, b)
    if name in _IN_PLAIN_PYTHON and not (name.endswith("shift") and float in (kind_of(a), kind_of(b))):
        return calls.call(getattr(plain, f"number_{name}"), a, b)
    raise _unsupported(name, a, b)


def _unsupported(name: str, a: Any, b: Any) -> TypeError:
    kinds = " and ".join(repr(attributes.type_of(each).__name__) for each in (a, b))
    return TypeError(f"unsupported operand type(s) for {_SYMBOLS.get(name, name)}: {kinds}")


def _builtin(name: str) -> Any:
    return divmod if name == "divmod" else getattr(operator, f"__{name}__")


def binary(name: str, a: Any, b: Any) -> Any:
    """`name` is that of the special method, as in "add" and "lt"."""
    if type(a) in VALUE_TYPES and type(b) in VALUE_TYPES:
        return _builtin(name)(a, b)
    if type(a) in (Choice, Lost):
        return paths.split(a, lambda each: binary(name, each, b))
    if type(b) in (Choice, Lost) and not (name == "mod" and isinstance(a, str)):
        return paths.split(b, lambda each: binary(name, a, each))
    if Number in (type(a), type(b)) and is_number(as_number(a)) and is_number(as_number(b)):
        return _on_numbers(name, as_number(a), as_number(b))
    if (text := messages.operate(name, a, b)) is not None:
        return text
    mirrored = f"__{_MIRRORED[name]}__" if name in _MIRRORED else f"__r{name}__"
    attempts = [(_method(a, f"__{name}__"), b), (_method(b, mirrored), a)]
    if name == "ne":
        attempts = [(own or _negated(_method(x, "__eq__")), y) for (own, y), x in zip(attempts, (a, b), strict=True)]
    if type(a) is not type(b) and isinstance(b, type(a)) and not isinstance(a, torch.Tensor):
        attempts.reverse()
    elif type(a) is type(b) and name not in _MIRRORED:
        del attempts[1]
    # The left operand's own method comes first, even where it is built in.
    if attempts[0][0] is None and attempts[-1][0] is not None and not isinstance(b, torch.Tensor):
        attempts.insert(0, (_builtin_method(a, name), b))
    return _first_implemented([each for each in attempts if each[0]], lambda: _natively(name, a, b, attempts))


def _builtin_method(value: Any, name: str) -> Any:
    is_plain = not isinstance(value, (Symbolic, tuple, *heap.SEQUENCES)) and name not in ("eq", "ne")
    return getattr(value, f"__{name}__", None) if is_plain else None


def _negated(method: Any) -> Any:
    return method and types.MethodType(plain.differs, method)


def _first_implemented(attempts: list[tuple[Any, Any]], otherwise: paths.Thunk) -> Any:
    if not attempts:
        return otherwise()
    result = calls.call(*attempts[0])
    if type(result) is Choice and any(each is NotImplemented for each in result.options):
        return paths.split(result, lambda r: _first_implemented(attempts[1:], otherwise) if r is NotImplemented else r)
    return _first_implemented(attempts[1:], otherwise) if result is NotImplemented else result


def _natively(name: str, a: Any, b: Any, tried: list[tuple[Any, Any]]) -> Any:
    if (result := containers.operate(name, a, b)) is not NotImplemented:
        return result
    if any(method for method, _ in tried) or Number in (type(a), type(b)):
        other = b if type(a) is Number else a
        if Number in (type(a), type(b)) and (hasattr(other, "__array__") or isinstance(other, str | complex)):
            if name not in ("eq", "ne") or not isinstance(other, str):
                return natives.call(_builtin(name), (a, b), {})
        if name in ("eq", "ne"):
            return (a is b) == (name == "eq")
        raise _unsupported(name, a, b)
    return natives.call(_builtin(name), (a, b), {})


def in_place(name: str, a: Any, b: Any) -> Any:
    if type(a) in (Choice, Lost):
        return paths.split(a, lambda each: in_place(name, each, b))
    if type(a) in VALUE_TYPES or isinstance(a, Symbolic):
        return binary(name, a, b)
    found = attributes.of_class(type(a), f"__i{name}__")
    if found is ABSENT:
        return binary(name, a, b)
    return _first_implemented([(attributes.bind(found, a, type(a)), b)], lambda: binary(name, a, b))


def identical(a: Any, b: Any) -> Any:
    if a is b and type(a) is not Lost:
        return True
    if type(a) in (Choice, Lost):
        return paths.split(a, lambda each: identical(each, b))
    if type(b) in (Choice, Lost):
        return identical(b, a)
    if Number in (type(a), type(b)) and is_number(a) and is_number(b) and kind_of(a) is kind_of(b):
        if kind_of(a) is not bool:
            refuse("`is` compares numbers that depend on data", "Write `==`")
        return arithmetic.compare("eq", a, b)
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and tensors.may_be_identical(a, b):
        refuse("`is` compares a tensor that a branch or loop on data has chosen", "Keep a flag beside it")
    if type(a) is type(b) and (now.heap.has_twins(a) or now.heap.has_twins(b)):
        restart_with(keeps_lists_apart=True)
        refuse(f"`is` compares a {type(a).__name__} that a loop on data has made", "Keep a flag beside it")
    if Text in (type(a), type(b)) and {type(a), type(b)} <= {Text, str}:
        (a if type(a) is Text else b).needed()
    now.inputs.distinct(a, b)
    if type(a) is type(b) and not any(isinstance(each, torch.Tensor) and tensors.is_made_here(each) for each in (a, b)):
        for each, other in (a, b), (b, a):
            if not now.inputs.is_reached(other):
                now.inputs.pin(each)
    return False


@paths.by_option
def contains(container: Any, item: Any) -> Any:
    if method := _method(container, "__contains__"):
        return truth(calls.call(method, item))
    return containers.contains(container, item)


def python_method(value: Any, name: str) -> Any:
    """The special method, bound, unless it is built in or missing."""
    return None if isinstance(value, torch.Tensor) else _method(value, name)


@paths.by_option
def index(value: Any) -> Any:
    """As `operator.index`."""
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() or value.is_complex() or (tensors.is_sized(value) and value.numel() != 1):
            raise TypeError("only integer tensors of a single element can be converted to an index")
        value = tensors.item(value)
    if type(value) is Number:
        if value.kind is float:
            raise TypeError("'float' object cannot be interpreted as an integer")
        return arithmetic.promote(value, int)
    method = python_method(value, "__index__")
    return calls.call(method) if method else operator.index(value)


def _teach_numbers_their_operators() -> None:
    """For code that capture cannot read, and that computes with a number from data all the same."""

    def method(name: str, is_mirrored: bool) -> Any:
        def run(number: Number, other: Any) -> Any:
            with watching.back_in_capture():
                return binary(name, other, number) if is_mirrored else binary(name, number, other)

        return run

    for name in "add sub mul truediv floordiv mod pow and or xor".split():
        setattr(Number, f"__{name}__", method(name, False))
        setattr(Number, f"__r{name}__", method(name, True))
    for name in _MIRRORED:
        setattr(Number, f"__{name}__", method(name, False))


_teach_numbers_their_operators()
