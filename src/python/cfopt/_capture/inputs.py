"""What the program reads from outside the call. Each read becomes a step of a guard (bindings/guards.cpp).

Objects are found by their path from the arguments, and only what was read of them is checked. So another list, object
or closure that reads the same needs no new capture, and another tensor of the same form is just another input.
"""

from __future__ import annotations

import collections
import enum
import functools
import gc
import re
import types
from dataclasses import dataclass
from typing import Any

import torch

from .. import _native
from . import graph, tensors
from .graph import Value
from .heap import SEQUENCES, contents_of
from .session import Restart, now, refuse
from .symbols import ABSENT, DATA, VALUE_TYPES, WORLDS, Number, are_identical

Action = _native.Action
# The operand of such a step may have no hash, or an `==` of its own.
_BY_IDENTITY = {Action.constant, Action.is_, Action.equals, Action.has_type, Action.has_keys, Action.like_tensor}
ARGUMENTS, KEYWORDS = 0, 1
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_TRANSPARENT = (object, tuple, dict, list, set, collections.deque, collections.OrderedDict, collections.defaultdict)
DICT_VIEWS: Any = tuple(
    type(getattr(each, name)())
    for each in (dict[Any, Any](), collections.OrderedDict())
    for name in ("keys", "values", "items")
)
VIEWS = (types.MappingProxyType, *DICT_VIEWS)
_PARTS = {types.MethodType: ("__func__", "__self__"), functools.partial: ("func", "args", "keywords")}
_MODULE_ENTRY = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")


def as_written(name: str) -> str:
    """A register's name without a Module's tables. It is for people: two registers may then share one."""
    return _MODULE_ENTRY.sub(r".\1", name)


def is_python_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def is_transparent(kind: type) -> bool:
    """Whether all that an instance holds is in sight of Python."""
    if issubclass(kind, enum.Enum | type):
        return False
    return kind is types.SimpleNamespace or all(each in _TRANSPARENT or is_python_class(each) for each in kind.__mro__)


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__") and hasattr(type(value), "tobytes")


@dataclass
class Step:
    action: Any
    source: int
    operand: Any
    name: str


@dataclass
class Sample:
    """`tensor` stands for each sample along dimension `dim` of `batch`."""

    tensor: torch.Tensor
    batch: torch.Tensor
    dim: int


def as_variable(constant: float, origins: frozenset[Any]) -> Number:
    kind = type(constant)
    value = graph.emit("aten::__and__" if kind is bool else "aten::mul", kind.__name__, constant, kind(1))
    return Number(value, origins, [constant] * len(WORLDS))


class Inputs:
    def __init__(self, samples: list[Sample]) -> None:
        self.steps: list[Step] = []
        self.registers: dict[Value, int] = {}  # Of each input of the graph.
        self.values: dict[int, Any] = {}  # What each register holds in this call.
        self.samples = {id(each.tensor): each for each in samples}
        self.reads_strides = False
        self.read: set[tuple[int, Any]] = set()  # The entries of outer containers whose old values matter.
        self.filled: list[tuple[Any, Any]] = []  # The caches, each with a new key.
        self.tails: dict[int, tuple[list[Any], list[Any]]] = {}  # What was appended to outer lists that are not read.
        self._homes: dict[int, tuple[int, Any]] = {}  # By id, the register of each outer object.
        self._owner_types: dict[int, type] = {}  # By the id of an object's `__dict__`.
        self._known: dict[tuple[Any, ...], int] = {}
        self._seen: dict[int, Any] = {}  # By register, what the program got in the place of its value.

    def _step(self, action: Any, source: int, operand: Any, name: str = "") -> int:
        key = action, source, id(operand) if action in _BY_IDENTITY else (type(operand), operand)
        if key not in self._known:
            self._known[key] = len(self.steps) + 2
            self.steps.append(Step(action, source, operand, name or self.name(source)))
        return self._known[key]

    def name(self, register: int) -> str:
        return ("args", "kwargs")[register] if register < 2 else self.steps[register - 2].name

    def register_of(self, value: Any, name: str = "") -> int:
        """Of an outer object. One that was found by no known path is taken to be always the same."""
        if id(value) not in self._homes:
            name = name or getattr(value, "__name__", "") if isinstance(value, type | types.ModuleType) else name
            register = self._step(Action.constant, 0, value, name or f"a {type(value).__name__}")
            self._homes[id(value)] = register, value
            if isinstance(value, torch.Tensor):
                self._note_tensor(register, value)
        return self._homes[id(value)][0]

    def is_reached(self, value: Any) -> bool:
        """Whether it was read from something that is surely older than the call."""
        home = self._homes.get(id(value))
        return home is not None and self.steps[home[0] - 2].action != Action.constant

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str]) -> tuple[Any, Any]:
        self._step(Action.has_length, ARGUMENTS, len(args), "the number of arguments")
        self._step(Action.has_keys, KEYWORDS, tuple(kwargs), "the keywords")
        positional = [self._observe(self._step(Action.index, ARGUMENTS, i, names[i]), v) for i, v in enumerate(args)]
        return tuple(positional), {
            k: self._observe(self._step(Action.item, KEYWORDS, k, k), v) for k, v in kwargs.items()
        }

    def model(self, model: Any) -> None:
        name = "self" if isinstance(model, torch.nn.Module) else getattr(model, "__name__", "self")
        self._observe(self.register_of(model, name), model, may_vary=False)

    def entry(self, container: Any, key: Any, value: Any, may_vary: bool = True) -> Any:
        """The program reads `value` from a cell, a dict, a class or a slot. Gives what it is to see."""
        if not now.heap.is_outer(container) or not now.heap.is_original(container, key, value):
            return value
        if any(container is mapping and key == filled for mapping, filled in self.filled):
            return value
        source = self.register_of(container)
        self.read.add((id(container), key))
        is_data = self._holds_data(container, key, value, may_vary)
        action = Action.class_attribute if isinstance(container, type) else Action.attribute
        if type(container) is types.CellType:
            action, key = Action.cell, None
        elif isinstance(container, dict):
            action = Action.item
            self.pin(key)
        register = self._step(action, source, key, self.name_of_entry(container, key))
        if is_data and register not in self._seen:
            self.values[register], self._seen[register] = value, self._variable(register, value, DATA)
        return self._observe(register, value, may_vary)

    def _holds_data(self, container: Any, key: Any, value: Any, may_vary: bool) -> bool:
        is_data = type(value) in (bool, int, float) and (id(container), key) in now.hints.data_numbers
        if is_data and not may_vary:
            name = as_written(self.name_of_entry(container, key))
            refuse(f"'{name}' changes from call to call, and Python has to know it here", "Read it by its own name")
        return is_data

    def as_assigned(self, container: Any, key: Any, value: Any) -> Any:
        """A constant that equals the present value of a variable becomes a Number, or it would pass for no change."""
        if type(value) not in (bool, int, float) or not now.heap.is_outer(container) or not self.is_reached(container):
            return value
        name, old = self.name_of_entry(container, key), now.heap.originals[id(container)].contents.get(key)
        if not are_identical(old, value):
            return value
        if (id(container), key) in now.hints.data_numbers:
            return as_variable(value, DATA)
        is_variable = type(value) is not bool and name in now.hints.variables - now.hints.fixed
        return as_variable(value, frozenset({name})) if is_variable else value

    def name_of_entry(self, container: Any, key: Any) -> str:
        name = self.name(self.register_of(container))
        if type(container) is types.CellType:
            return name
        is_attribute = name.endswith(".__dict__") or not isinstance(container, dict)
        return f"{name.removesuffix('.__dict__')}.{key}" if is_attribute else f"{name}[{key!r}]"

    def is_fields(self, container: Any) -> bool:
        return id(container) in self._owner_types

    def has_read_keys(self, container: Any) -> bool:
        return id(container) in self._homes and (Action.has_keys, self.register_of(container)) in self._known

    def has_read(self, container: Any, key: Any) -> bool:
        return (id(container), key) in self.read or self.has_read_keys(container)

    def has_two_paths(self, value: Any) -> bool:
        home = self.register_of(value)
        return any(step.action == Action.same and home in (step.source, step.operand) for step in self.steps)

    def fields(self, instance: Any, fields: dict[str, Any]) -> dict[str, Any]:
        """Notes that `fields` is the `__dict__` of `instance`."""
        if not now.heap.is_outer(instance):
            now.heap.born_with(fields, instance)
        elif id(fields) not in self._homes:
            source = self.register_of(instance)
            name = f"{self.name(source)}.__dict__"
            is_fixed = isinstance(instance, types.ModuleType)
            register = (
                self.register_of(fields, name) if is_fixed else self._step(Action.attribute, source, "__dict__", name)
            )
            self._homes[id(fields)], self._owner_types[id(fields)] = (register, fields), type(instance)
        return fields

    def closure(self, function: types.FunctionType) -> None:
        """The program calls an outer function."""
        source = self.register_of(function, function.__name__)
        self._step(Action.is_, self._step(Action.attribute, source, "__code__"), function.__code__)
        self.register_of(function.__globals__, f"{function.__globals__.get('__name__', 'globals')}.__dict__")
        for position, cell in enumerate(function.__closure__ or ()):
            if now.heap.is_outer(cell):
                cells = self._step(Action.attribute, source, "__closure__")
                self._settle_in(
                    self._step(Action.index, cells, position, function.__code__.co_freevars[position]), cell
                )

    def defaults(self, function: types.FunctionType) -> Any:
        values = function.__defaults__ or ()
        if "<" in function.__qualname__ or not all(type(each) in VALUE_TYPES for each in values):
            return self.entry(function, "__defaults__", values)
        self._step(Action.is_, self._step(Action.attribute, self.register_of(function), "__defaults__"), values)
        return values

    def item(self, sequence: Any, position: int, value: Any) -> Any:
        """As `entry`, for a list whose length has been read."""
        if not now.heap.is_outer(sequence) or id(sequence) in now.heap.originals:
            return value
        source = self.register_of(sequence)
        return self._observe(self._step(Action.index, source, position, f"{self.name(source)}[{position}]"), value)

    def length(self, items: list[Any]) -> Any:
        """Of an outer list. Like any number, it becomes an input if it keeps changing."""
        method = self._step(Action.attribute, self.register_of(items), "__len__")
        return self._observe(self._step(Action.call, method, (), f"the length of {self.name(method)}"), len(items))

    def _has_home(self, container: Any) -> bool:
        """Capture's own lists and dicts, such as a call's keywords, have none."""
        return id(container) in self._homes and now.heap.is_outer(container)

    def shape_of(self, container: Any) -> None:
        """The program reads the length of a sequence, or the keys of a dict."""
        now.heap.require_fresh(container)
        if not self._has_home(container):
            return
        source, first = self.register_of(container), self._first_contents(container)
        if id(container) in self.tails:
            now.hints.read_lists.add(self.name(source))
            raise Restart
        if not isinstance(container, dict | set):
            self._step(Action.has_length, source, len(first), f"the length of {self.name(source)}")
        elif (Action.has_keys, source) not in self._known:
            name = f"the keys of {self.name(source)}"
            check = (Action.equals, set(first)) if type(container) is set else (Action.has_keys, tuple(first))
            self._known[Action.has_keys, source] = self._step(check[0], source, check[1], name)

    def whole(self, container: Any) -> None:
        """The program reads all of a container, though nothing inside its items."""
        self.shape_of(container)
        if not self._has_home(container) or isinstance(container, set):
            return
        source, first = self.register_of(container), self._first_contents(container)
        if ("whole", source) in self._known:
            return
        self._known["whole", source] = source
        action = Action.index if isinstance(container, SEQUENCES) else Action.item
        for key, value in enumerate(first) if isinstance(first, tuple) else first.items():
            if isinstance(container, dict) and now.heap.is_original(container, key, value):
                self._holds_data(container, key, value, may_vary=False)
            self._observe(self._step(action, source, key, f"{self.name(source)}[{key!r}]"), value, may_vary=False)

    @staticmethod
    def _first_contents(container: Any) -> Any:
        original = now.heap.originals.get(id(container))
        return contents_of(container) if original is None else original.contents

    def answer(self, function: Any, args: tuple[Any, ...], value: Any, name: str) -> Any:
        """The program relies on what a call without effects gives."""
        key = Action.call, function, args
        if key not in self._known:
            self._known[key] = self._step(Action.call, self._step(Action.constant, 0, function, name), args)
        return self._observe(self._known[key], value)

    def pin(self, value: Any) -> None:
        """The program relies on which object this is."""
        if type(value) is tuple:
            for each in value:
                self.pin(each)
        elif self.is_reached(value) and id(value) not in self.samples:
            self._step(Action.is_, self.register_of(value), value)

    def distinct(self, a: Any, b: Any) -> None:
        if id(a) in self._homes and id(b) in self._homes:
            first, second = sorted([self.register_of(a), self.register_of(b)])
            self._step(Action.distinct, second, first, f"whether {self.name(first)} is {self.name(second)}")

    def _observe(self, register: int, value: Any, may_vary: bool = True) -> Any:
        if register not in self._seen:
            self._seen[register] = self.values[register] = value
            self._seen[register] = self._check(register, value, may_vary)
        if not may_vary and type(self._seen[register]) is Number:
            self._step(Action.equals, register, value)
        return self._seen[register] if may_vary else value

    def _check(self, register: int, value: Any, may_vary: bool) -> Any:
        kind, name = type(value), self.name(register)
        if may_vary and kind in (int, float) and name in now.hints.variables and name not in now.hints.fixed:
            return self._variable(register, value, frozenset({name}))
        if kind in VALUE_TYPES:
            self._step(Action.equals, register, value)
        elif (
            kind is types.FunctionType
            and "<" in value.__code__.co_name + value.__qualname__
            and self._settle_in(register, value)
        ):
            self._step(Action.has_type, register, kind)
            self._step(Action.is_, self._step(Action.attribute, register, "__globals__"), value.__globals__)
            self._step(Action.is_, self._step(Action.attribute, register, "__code__"), value.__code__)
        elif isinstance(value, torch.Tensor):
            if not tensors.is_made_here(value) and self._settle_in(register, value):
                given = sample.batch if (sample := self.samples.get(id(value))) else value
                is_ordinary = type(given).__torch_function__ is torch._C._disabled_torch_function_impl
                self._step(Action.has_type, register, type(given) if is_ordinary else kind)
                self._note_tensor(register, value)
        elif isinstance(value, tuple):
            return self._check_tuple(register, value, may_vary)
        elif (
            kind in _PARTS or kind is types.BuiltinMethodType and isinstance(value.__self__, torch.Tensor | list | dict)
        ):
            self._step(Action.has_type, register, kind)
            for part in _PARTS.get(kind, ("__self__", "__name__")):
                self._observe(
                    self._step(Action.attribute, register, part, f"{name}.{part}"), getattr(value, part), False
                )
        elif kind is bytearray:
            self._step(Action.equals, register, value.copy())
        elif kind in VIEWS:
            self._step(Action.is_, register, value)
            for shown in gc.get_referents(value):
                self.register_of(shown, name)
                self.whole(shown)
        elif is_array(value):
            self._settle_in(register, value)
            self._step(Action.has_type, register, kind)
            for part in "shape", "dtype":
                self._step(Action.equals, self._step(Action.attribute, register, part), getattr(value, part))
            contents = self._step(Action.call, self._step(Action.attribute, register, "tobytes"), ())
            self._step(Action.equals, contents, value.tobytes())
        elif value is not ABSENT and is_transparent(kind):
            if self._settle_in(register, value):
                self._step(Action.has_type, register, kind)
        elif kind is not types.FunctionType or id(value) not in self._homes or "<" not in value.__qualname__:
            self._step(Action.is_, register, value)
        return value

    def _check_tuple(self, register: int, value: tuple[Any, ...], may_vary: bool) -> Any:
        self._step(Action.has_type, register, type(value))
        self._step(Action.has_length, register, tuple.__len__(value))
        name = self.name(register)
        may_vary &= type(value) is tuple or hasattr(value, "_fields")
        items = list(tuple.__iter__(value))
        seen = [
            self._observe(self._step(Action.index, register, i, f"{name}[{i}]"), v, may_vary)
            for i, v in enumerate(items)
        ]
        return value if all(a is b for a, b in zip(seen, items, strict=True)) else tuple.__new__(type(value), seen)

    def _settle_in(self, register: int, value: Any) -> bool:
        """Gives an object its register. If it has one, the two paths must go on leading to one object."""
        home = self._homes.setdefault(id(value), (register, value))[0]
        if home != register:
            first, second = sorted([home, register])
            self._step(Action.same, second, first, f"whether {self.name(first)} is {self.name(second)}")
        return home == register

    def _note_tensor(self, register: int, tensor: torch.Tensor) -> None:
        self.values[register] = tensor
        self._step(Action.like_tensor, register, tensor)

    def _variable(self, register: int, value: Any, origins: frozenset[Any]) -> Number:
        self._step(Action.has_type, register, type(value))
        parameter = now.top.add_input(type(value).__name__)
        self.registers[parameter] = register
        return Number(parameter, origins, [type(value)(value + each * (i > 0)) for i, each in enumerate(WORLDS)])

    def _kind_of(self, value: Any) -> Any:
        """Objects of different kinds cannot come to be one."""
        return type(value), self._owner_types.get(id(value))

    def free_dim(self, tensor: torch.Tensor) -> int | None:
        """The one whose size the guard leaves unchecked."""
        if sample := self.samples.get(id(tensor)):
            return sample.dim
        return next(iter(now.tensors.dynamic_dims.get(id(tensor), ())), None)

    def guard(self, wanted: list[int]) -> Any:
        """Checks a call, and gives the registers that are `wanted`."""
        for written in [each.container for each in now.heap.originals.values() if id(each.container) in self._homes]:
            for _, other in list(self._homes.values()):
                if other is not written and self._kind_of(other) == self._kind_of(written):
                    self.distinct(written, other)
        for step in self.steps:
            if step.action == Action.like_tensor:
                tensor = sample.batch if (sample := self.samples.get(id(step.operand))) else step.operand
                step.operand = _native.TensorForm(
                    tensor, self.free_dim(step.operand), self.reads_strides and tensor.layout == torch.strided
                )
        return _native.Guard([(step.action, step.source, step.operand) for step in self.steps], wanted, ABSENT)
