"""What the program holds in the place of a value that is only known when the graph runs.

None of these derives from the type that it stands for, so that C code cannot read a made-up value from one.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import torch

from .graph import Operand, Value
from .session import Refusal, Restart, now, refuse

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "nothing"})()  # An unbound variable, or a missing key.
SIZES = frozenset({"sizes"})
DATA = SIZES | {"values"}

# The sizes that data might give. Operators are tried on each, to learn which sizes of their results vary.
WORLDS = (2, 3, 1, 0, 6)

_VALUE_TYPES = (
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme, torch.Size),
)
VALUE_TYPES = frozenset(_VALUE_TYPES)  # Immutable, and with nothing inside that could change or stand for data.


class Symbolic:
    __slots__ = ()
    description = ""
    remedy = ""

    def needed(self, *_: Any, **__: Any) -> NoReturn:
        refuse(f"Python needs the value of {self.description}", self.remedy)

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __len__ = __iter__ = __getitem__ = needed
    __hash__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = needed  # type: ignore[assignment]
    __str__ = __repr__ = __format__ = __call__ = __array__ = __reduce_ex__ = needed


class Number(Symbolic):
    """A bool, int or float. An int lies between `low` and `high`."""

    __slots__ = ("examples", "high", "key", "kind", "low", "origins", "tag_of", "value")
    description = "a number that depends on tensor data"
    remedy = "Keep it in a tensor, or compute with it by operators, `math` and torch functions"

    def __init__(
        self,
        value: Value,
        origins: frozenset[Any] = DATA,
        examples: Sequence[Any] | None = None,
        bounds: tuple[int, int] | None = None,
        key: Hashable = None,
    ) -> None:
        self.value, self.kind = value, KINDS[value.type]
        self.origins = origins  # DATA, or else the loops and outer numbers that could be fixed to make it a constant.
        self.examples = tuple(examples or map(self.kind, WORLDS))
        self.low, self.high = bounds or ((0, 1) if self.kind is bool else (-(2**63), 2**63 - 1))
        self.key = key or value  # The same for numbers that are computed alike.
        self.tag_of: tuple[Number, int, int] | None = None  # It is one of two constants, by that condition.

    def needed(self, *_: Any, **__: Any) -> NoReturn:
        prefer_known(self.origins)
        super().needed()

    __bool__ = __int__ = __float__ = __index__ = __hash__ = __str__ = __format__ = needed  # type: ignore[assignment]


DTYPES: dict[type, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float64}
KINDS: dict[str, type] = {"bool": bool, "int": int, "float": float}


class Choice(Symbolic):
    """`options[tag]`, where no one value of the graph can hold them all. Each use is made once for each option."""

    __slots__ = ("options", "tag")
    description = "something that differs in kind from path to path"
    remedy = "Give it one type, shape and dtype on every path"

    def __init__(self, tag: Number, options: Sequence[Any]) -> None:
        self.tag, self.options = tag, list(options)


class Text(Symbolic):
    """A string made from data. A part is a string, or `(function, *arguments)` for a call that gives one."""

    __slots__ = ("parts",)
    description = "a string that is made from tensor data"
    remedy = "Use it only in an error, a warning or a print, and work with the number itself"

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self.parts = parts


class Span(Symbolic):
    """An immutable sequence whose length may depend on data: a range, or the rows of a tensor."""

    __slots__ = ("item", "kind", "length")
    description = "a sequence whose length depends on tensor data"
    remedy = "Loop over it, or index it"

    def __init__(self, kind: type, length: Any, item: Callable[[Any], Any]) -> None:
        self.kind, self.length, self.item = kind, length, item


class Growing(Symbolic):
    """The contents of a list that has no bound: a list of the graph for each leaf of `element`."""

    __slots__ = ("columns", "element")
    description = "a list whose length depends on tensor data"
    remedy = "Append to it, index it, loop over it, or stack it"

    def __init__(self, columns: Sequence[Value], element: Any) -> None:
        self.columns, self.element = list(columns), element


class Lost(Symbolic):
    """What could not be kept. Only its use is refused; without a reason, one has been given already."""

    __slots__ = ("advice", "reason")

    def __init__(
        self,
        reason: str = "",
        advice: str = "Keep only tensors, numbers and containers of them from one trip to the next",
    ) -> None:
        self.reason, self.advice = reason, advice

    def needed(self, *_: Any, **__: Any) -> NoReturn:
        if self.reason:
            refuse(self.reason, self.advice)
        raise Refusal

    __bool__ = __hash__ = __eq__ = __str__ = __iter__ = needed  # type: ignore[assignment]


class Iterator:
    """One of capture's own. Its subclasses let C code advance it too."""

    def advance(self) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Any:
        return self


class Sizes(tuple[Any, ...]):
    """A torch.Size of which some sizes depend on data."""


def prefer_known(origins: frozenset[Any]) -> None:
    """Starts again with constants for the numbers from these origins, if that can be."""
    if origins.isdisjoint(DATA) and not origins <= now.hints.fixed:
        now.hints.fixed |= origins
        raise Restart


def may_lack(value: Any) -> bool:
    """Whether it is ABSENT on some path."""
    return value is ABSENT or (type(value) is Choice and any(each is ABSENT for each in value.options))


def is_number(value: Any) -> bool:
    return type(value) in (Number, bool, int, float)


def kind_of(number: Any) -> type:
    return number.kind if type(number) is Number else type(number)


def operand(number: Any) -> Operand:
    return number.value if type(number) is Number else number


def origins_of(*values: Any) -> frozenset[Any]:
    return frozenset().union(*(each.origins for each in values if type(each) is Number))


def examples_of(number: Any) -> tuple[Any, ...]:
    return number.examples if type(number) is Number else (number,) * len(WORLDS)


def bounds_of(number: Any) -> tuple[int, int]:
    return (number.low, number.high) if type(number) is Number else (int(number), int(number))


def are_identical(a: Any, b: Any) -> bool:
    """Whether no program could tell them apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is types.MethodType:
        return a.__self__ is b.__self__ and a.__func__ is b.__func__
    return type(a) in VALUE_TYPES and (repr(a) == repr(b) if type(a) in (float, complex) else a == b)


def is_immutable(value: Any) -> bool:
    return type(value) in VALUE_TYPES or isinstance(value, enum.Enum)
