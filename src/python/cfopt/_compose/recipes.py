"""Has Dynamo build the result of a call, and make its stores, from the outputs of its node."""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import variables

from .._capture import heap
from .._capture.effects import WHOLE, Store
from .._capture.inputs import Action, is_transparent
from .._capture.program import Body
from .._capture.results import Run
from .._capture.symbols import ABSENT, VALUE_TYPES
from .._errors import Refused
from .mirror import Variable
from .routes import gives_number
from .sources import Sources, as_constant


def trace(tx: Any, function: Callable[..., Any], *arguments: Variable) -> Variable:
    return variables.VariableTracker.build(tx, function).call_function(tx, list(arguments), {})


class Recipe:
    """The capture builds an example around placeholders, and Dynamo then builds the same."""

    def __init__(self, tx: Any, sources: Sources, body: Body, found: tuple[Any, ...], outputs: list[Variable]) -> None:
        self._tx, self._sources, self._body = tx, sources, body
        self._registers = {
            id(value): register for value, register in zip(found, body.registers[: body.first_input], strict=False)
        }
        self._built: dict[int, tuple[Any, Variable]] = {}
        placeholders = []
        for position, (kind, output) in enumerate(zip(body.kinds, outputs, strict=True)):
            sizes = body.tensors[position].sizes if kind == "Tensor" else ()
            shape = [1] * bool(body.kernels.batching) + [size if isinstance(size, int) else size[0] for size in sizes]
            variable = output.call_method(tx, "item", [], {}) if gives_number(body, kind) else output
            placeholders.append(self._standing_for(variable, torch.empty(shape, device="meta")))
        self.run = Run(placeholders, found)

    def _standing_for(self, variable: Variable, example: Any) -> Any:
        self._built[id(example)] = example, variable
        return example

    def move(self, placeholder: torch.Tensor, source: int, destination: int) -> torch.Tensor:
        moved = self._trace(_moved, placeholder, source, destination)
        return self._standing_for(moved, placeholder.movedim(source, destination))

    def _trace(self, function: Callable[..., Any], *examples: Any) -> Variable:
        return trace(self._tx, function, *map(self.build, examples))

    def build(self, example: Any) -> Variable:
        if type(example) in VALUE_TYPES:
            return as_constant(self._tx, example)
        if id(example) not in self._built:
            self._standing_for(self._build(example), example)
        return self._built[id(example)][1]

    def _build(self, example: Any) -> Variable:
        kind = type(example)
        if id(example) in self._registers:
            return self._sources.variable(self._registers[id(example)])
        if isinstance(example, type | enum.Enum | types.FunctionType | types.BuiltinFunctionType):
            return as_constant(self._tx, example)
        if kind in (tuple, list, set):
            return self._trace(_sequence, kind, *example)
        if isinstance(example, tuple):
            return self._trace(_named_tuple if hasattr(kind, "_fields") else _sequence, kind, *example)
        if not is_transparent(kind) or isinstance(example, (collections.defaultdict, *heap.SEQUENCES)):
            raise Refused(
                f"it gives or stores a {kind.__name__}. Keep tensors in tuples, lists, dicts or plain objects"
            )
        base = heap.base_of(example, collections.OrderedDict, dict, types.SimpleNamespace, object)
        self._standing_for(self._trace(_sequence, kind) if kind is base else self._blank(base, kind), example)
        for key, value in heap.contents_of(example).items():
            self._trace(_set_item, base, example, key, value) if isinstance(example, dict) else self._trace(
                _set_attribute, example, key, value
            )
        for name, value in (vars(example) if kind.__dictoffset__ else {}).items():
            self._trace(_set_attribute, example, name, value)
        return self._built[id(example)][1]

    def _blank(self, base: type, kind: type) -> Variable:
        made = self._trace(_blank, dict if issubclass(base, dict) else base, kind)
        if made.python_type() is not kind:
            raise Refused(f"it gives or stores a {kind.__name__}, which Dynamo cannot make. Keep tensors in a dict")
        return made

    def make_stores(self) -> None:
        effects = self._body.effects
        if effects is not None and effects.change_state:
            stores = [
                (each, each.container(self.run), each.key(self.run), each.value(self.run)) for each in effects.stores
            ]
            for store in stores:
                self._store(*store)

    def _store(self, store: Store, container: Any, key: Any, value: Any) -> None:
        register = self._registers.get(id(container))
        step = self._sources.steps.get(register or 0)
        if store.is_made(self.run) is not True:
            return
        if step is not None and key is not WHOLE and value is not ABSENT:
            if step.action == Action.attribute and step.operand == "__dict__":
                trace(self._tx, _set_attribute, self._sources.variable(step.source), self.build(key), self.build(value))
                return
            if type(container) in (dict, collections.OrderedDict) and "__builtins__" not in container:
                self._trace(_set_item, type(container), container, key, value)
                return
        raise Refused(f"it changes {store.name}. Keep that state in an attribute, or give it as a result")


# What Dynamo traces.


def _moved(tensor: torch.Tensor, source: int, destination: int) -> torch.Tensor:
    return tensor.movedim(source, destination)


def _sequence(kind: Any, *items: Any) -> Any:
    return kind(items) if items else kind()


def _named_tuple(kind: Any, *items: Any) -> Any:
    return kind(*items)


def _blank(base: Any, kind: type) -> Any:
    return base.__new__(kind)


def _set_item(base: Any, container: Any, key: Any, value: Any) -> None:
    base.__setitem__(container, key, value)


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    object.__setattr__(owner, name, value)
