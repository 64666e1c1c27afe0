"""What a stored graph reads and writes outside its arguments, as the attributes of a script module."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, NoReturn

import torch
from torch import nn

from .. import _native, _trees
from . import effects, forms, graph, heap, results, tensors
from .graph import Node, Value
from .inputs import as_variable, as_written
from .session import Restart, now, refuse, restart_with
from .symbols import ABSENT, DATA, Choice, Number, Symbolic, are_identical, is_immutable, is_number, kind_of, operand


def _readable(name: str) -> str:
    return as_written(name).removeprefix("self.")


class Owner:
    """The model's Module, if it has one, before the capture writes to it."""

    def __init__(self, model: Any, hands_on_state: bool) -> None:
        self.hands_on_state = hands_on_state  # What the call assigns becomes a result of the graph.
        self.is_unsettled = False  # The call was refused since it changes the form of the state.
        self.counter: tuple[int, Any] | None = None  # If so for a number that only gets another value: its place.
        module = found if isinstance(found := getattr(model, "__self__", model), nn.Module) else nn.Module()
        self.name = re.sub(r"\W", "", getattr(model, "__name__", type(model).__name__), flags=re.ASCII) or "Captured"
        self.training = module.training
        self.parameters = list(module.named_parameters(remove_duplicate=False))
        self.buffers = list(module.named_buffers(remove_duplicate=False))


class State:
    """It has the parameters and buffers of `owner` under their own names."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self.handed_on: dict[str, Value] = {}
        self.numbers: dict[str, tuple[int, Any]] = {}  # By name, the places of numbers that have become tensors.
        self.names: dict[int, str] = {}  # By id: the name in the source of each tensor that the graph reads.
        self.root = _native.new_module(owner.name)
        self.root.setattr("training", owner.training)
        self.receiver = Value(self.root._type(), now.top, "self")
        self._modules: dict[str, Any] = {"": self.root}
        self._paths: dict[Any, str] = {}  # By the id of a tensor, or the name of a number.
        self._holders = Counter[int]()
        for path, parameter in owner.parameters:
            self._add(path, parameter, is_parameter=True)
        for path, buffer in owner.buffers:
            self._add(path, buffer, is_buffer=True)

    def _module(self, path: str) -> Any:
        if path not in self._modules:
            parent, _, name = path.rpartition(".")
            self._modules[path] = _native.new_module("Part")
            _native.add_attribute(self._module(parent), name, self._modules[path], False, False)
        return self._modules[path]

    def _add(self, path: str, value: Any, key: Any = None, is_parameter: bool = False, is_buffer: bool = False) -> None:
        parent, _, name = path.rpartition(".")
        _native.add_attribute(self._module(parent), name, value, is_parameter, is_buffer)
        self._paths.setdefault(key or id(value), path)
        self._holders[id(value)] += 1

    def _path_of(self, register: int) -> str:
        value, name = now.inputs.values[register], now.inputs.name(register)
        key = id(value) if isinstance(value, torch.Tensor) else name
        if isinstance(value, torch.Tensor):
            self.names[id(value)] = _readable(name)
        if key not in self._paths:
            if _is_number_in_buffer(value):
                value = torch.tensor(value, dtype=torch.float64 if type(value) is float else None)
                self.names[id(value)] = _readable(name)
            self._add(self._free_path(name), value, key, is_parameter=isinstance(value, nn.Parameter))
        return self._paths[key]

    def _free_path(self, name: str) -> str:
        parent, _, last = _readable(name).rpartition(".")
        if parent not in self._modules:
            parent, last = "", _readable(name)
        last = re.sub(r"\W+|^(?=\d)", "_", last).rstrip("_") or "value"
        while self._module(parent).hasattr(last) or last == "forward":
            last += "_"
        return f"{parent}.{last}".lstrip(".")

    def _owner_of(self, path: str) -> tuple[Value, str]:
        *parents, name = path.split(".")
        value = self.receiver
        for depth, parent in enumerate(parents, 1):
            value = _attribute(value, parent, self._modules[".".join(parents[:depth])]._type())
        return value, name

    def load(self, arguments: dict[Value, Value]) -> dict[Value, Value]:
        """Adds the nodes that read the inputs that are no arguments."""
        if any(step.name.endswith(".training") for step in now.inputs.steps) and not now.scratch["is exported"]:
            is_same = graph.emit(
                "aten::eq", "bool", _attribute(self.receiver, "training", "bool"), self.root.getattr("training")
            )
            graph.require(
                is_same, "it was captured in the other training mode. Call train() or eval() first, and capture again"
            )
        registers = now.inputs.registers.items()
        return {value: self._read(register, value.type) for value, register in registers if value not in arguments}

    def _read(self, register: int, kind: Any) -> Value:
        place = self._owner_of(self._path_of(register))
        if not _is_number_in_buffer(now.inputs.values[register]):
            return _attribute(*place, kind)
        return graph.emit(f"aten::{kind.title()}", kind, _attribute(*place, "Tensor"))

    def store_changes(self) -> None:
        if now.scratch.get("changes state"):
            refuse(
                "the call changes a script object or a tensor's `grad`, which a stored graph cannot",
                "Use cfopt.compile",
            )
        for value, tensor in now.tensors.originals.items():
            if resized := now.scratch.get(("resized", id(tensor))):
                name = now.inputs.name(now.inputs.registers[value])
                if not self._owner.hands_on_state or not as_written(name).startswith("self."):
                    self._cannot_hold(name, torch.empty_like(tensor), resized.stand_in)
                self.handed_on[_readable(name)] = resized.value
        for container, key, new in effects.changes():
            if effects.is_scratch(container, key, new):
                continue
            now.scratch["place"] = now.scratch.get(("stored at", id(container), key))
            if container is heap.MODES:
                refuse(
                    "the call leaves grad mode, autocast or the default dtype changed", "Change it in a `with` block"
                )
            first = now.heap.originals[id(container)].contents
            if key is effects.WHOLE and now.hints.is_for_lint:
                if (name := now.inputs.name(now.inputs.register_of(container))) in now.hints.read_lists:
                    self._mark_change(name)
            elif key is effects.WHOLE:
                self._store(now.inputs.name(now.inputs.register_of(container)), first, new)
            else:
                self._store_entry(container, key, first.get(key, ABSENT), new)

    def _store_entry(self, container: Any, key: Any, old: Any, new: Any) -> None:
        name = now.inputs.name_of_entry(container, key)
        if now.hints.is_for_lint and not _has_form_of(old, new) and not _is_counter(old, new):
            return (
                self._mark_change(name) if now.inputs.has_read(container, key) and not are_identical(old, new) else None
            )
        if now.scratch["is exported"]:
            is_unread = as_written(name).startswith("self.") and not now.inputs.has_read(container, key)
            if is_unread and not self._owner.hands_on_state and not _has_form_of(old, new):
                return  # No call has a use for it, as with attention weights that are kept for plotting.
            if _may_outgrow(old, new):
                restart_with(keeps_shapes=now.hints.keeps_shapes | {(id(container), key)})
            new = results.as_one_kind(new) if type(new) is Choice else new
            if is_number(new) and not are_identical(old, new):
                return self._store_exported_number((id(container), key), name, old, new)
        self._store(name, old, new)

    def _mark_change(self, name: str) -> None:
        """For lint, a count under the same name stands for state that the graph cannot hold."""
        path = self._free_path(name)
        self._add(path, 0, name)
        self._assign(path, graph.emit("aten::add", "int", _attribute(*self._owner_of(path), "int"), 1))

    def _store_exported_number(self, place: tuple[int, Any], name: str, old: Any, new: Any) -> None:
        """One that capture knows is left to settle, so that it can still be a size."""
        is_own = as_written(name).startswith("self.")
        if type(new) is not Number and place in now.hints.data_numbers:
            new = as_variable(new, DATA)
        if type(new) is Number and is_own:
            self.numbers[_readable(name)] = place
        if type(new) is Number and is_own and self._owner.hands_on_state:
            self.handed_on[_readable(name)] = graph.emit("prim::NumToTensor", "Tensor", operand(new))
            return
        if type(old) is kind_of(new) and type(new) is Number:
            restart_with(data_numbers=now.hints.data_numbers | {place})
        elif type(old) is kind_of(new) and is_own:
            self._owner.counter = place
        self._store(name, old, new)

    def _store(self, name: str, old: Any, new: Any) -> None:
        new = results.as_one_kind(new) if type(new) is Choice else new
        if are_identical(old, new):
            return
        if self._owner.hands_on_state:
            self._hand_on(name, old, new)
        elif (
            isinstance(old, tuple | list)
            and isinstance(new, tuple | list)
            and heap.varying_contents(new) is None
            and len(old) == len(new)
        ):
            for i, pair in enumerate(zip(old, new, strict=True)):
                self._store(f"{name}[{i}]", *pair)
        elif isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
            self._store_tensor(name, old, new)
        elif (_is_number_in_buffer(old) or type(old) in (int, float)) and _can_hold_number(old, new):
            self._store_number(name, old, new)
        else:
            self._cannot_hold(name, old, new)

    def _hand_on(self, name: str, old: Any, new: Any) -> None:
        contents = heap.contents_of(new) if isinstance(new, list | dict) else new
        if not as_written(name).startswith("self.") or isinstance(contents, Symbolic):
            self._cannot_hold(name, old, new)
        if isinstance(new, torch.Tensor):
            is_from_state = not tensors.is_made_here(new) and id(new) not in now.tensors.dynamic_dims
            if is_from_state or _readable(name) in self.handed_on:
                self._cannot_hold(name, old, new)
            self.handed_on[_readable(name)] = tensors.entry_of(new).value
        elif isinstance(new, tuple | list | dict):
            earlier = dict(enumerate(old)) if isinstance(old, tuple | list) else {}
            for key, each in contents.items() if isinstance(new, dict) else enumerate(contents):
                self._store(f"{name}[{key!r}]", earlier.get(key, ABSENT), each)
        elif new is not ABSENT and not is_immutable(new):
            self._cannot_hold(name, old, new)  # What it holds may follow the data.

    def _store_number(self, name: str, old: Any, new: Any) -> None:
        registers = [each for each in now.inputs.registers.values() if now.inputs.name(each) == name]
        if not registers and name not in now.hints.variables:
            now.hints.variables.add(name)
            raise Restart
        path = self._path_of(registers[0]) if registers else self._cannot_hold(name, old, new)
        if isinstance(new, torch.Tensor):
            self._assign(path, tensors.entry_of(new).value)
        elif now.scratch["is exported"]:
            self._assign(path, graph.emit("prim::NumToTensor", "Tensor", operand(new)))
        else:
            self._assign(path, operand(new))

    def _store_tensor(self, name: str, old: torch.Tensor, new: torch.Tensor) -> None:
        if old.dtype != new.dtype or not (
            now.scratch["is exported"] or (tensors.is_sized(new) and old.shape == new.shape)
        ):
            self._cannot_hold(name, old, new)
        path = self._path_of(now.inputs.registers[tensors.entry_of(old).value])
        if self._holders[id(old)] > 1 or now.inputs.has_two_paths(old) or id(old) in now.tensors.dynamic_dims:
            refuse(
                f"'{_readable(name)}' shares a tensor with another attribute or an argument, and one is assigned",
                "Clone it",
            )
        self._assign(path, tensors.entry_of(new).value)

    def _assign(self, path: str, value: graph.Operand) -> None:
        owner, name = self._owner_of(path)
        graph.effect("prim::SetAttr", owner, value).attribute = name

    def _cannot_hold(self, name: str, old: Any, new: Any) -> NoReturn:
        self._owner.is_unsettled = True
        refuse(
            f"the call changes '{_readable(name)}' from {_described(old)} to {_described(new)}, and the state of a "
            "saved or exported program is tensors of fixed shape",
            "Keep it in a buffer, or export once it has settled",
        )


def _has_form_of(old: Any, new: Any) -> bool:
    if isinstance(old, tuple | list) and isinstance(new, tuple | list):
        return heap.varying_contents(new) is None and len(old) == len(new) and all(map(_has_form_of, old, new))
    options = [each for _, each in forms.options_of(new)]
    return torch.is_tensor(old) and all(
        torch.is_tensor(each) and tensors.is_sized(each) and (each.dtype, each.shape) == (old.dtype, old.shape)
        for each in options
    )


def _is_counter(old: Any, new: Any) -> bool:
    return type(old) in (int, float) and _can_hold_number(old, new)


def _may_outgrow(old: Any, new: Any) -> bool:
    """Whether a tensor stays on some paths, and on others gives way to one whose size follows the data."""
    options = [each for _, each in forms.options_of(new)]
    if not all(map(torch.is_tensor, [old, *options])) or all(map(tensors.is_sized, options)):
        return False
    return any(each is old or tensors.entry_of(old).memory in tensors.entry_of(each).memory.sources for each in options)


def check_pinned_flags(sources: dict[Value, Value]) -> None:
    for value, pinned, name in now.scratch.get("pinned", ()):
        is_same = graph.emit("aten::eq", "bool", graph.emit("aten::Int", "int", sources[value]), pinned)
        graph.require(is_same, f"it was captured for {_readable(name)}={pinned}. Set that first, and capture again")


def _is_number_in_buffer(value: Any) -> bool:
    return bool(now.scratch["is exported"]) and type(value) in (bool, int, float)


def _can_hold_number(old: float, new: Any) -> bool:
    if not now.scratch["is exported"]:
        return is_number(new) and kind_of(new) is type(old)
    if isinstance(new, torch.Tensor):
        return type(old) is int and new.dtype == torch.int64 and new.dim() == 0
    return type(new) is Number and kind_of(new) is type(old)


def _attribute(owner: Value, name: str, kind: Any) -> Value:
    node = Node("prim::GetAttr", [owner], [kind])
    node.attribute = name
    return node.outputs[0]


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    if isinstance(value, Number | Choice):
        return "a dynamic number" if type(value) is Number else "one of several kinds"
    if value is ABSENT:
        return "nothing"
    return (
        f"a {type(value).__name__}"
        if _trees.children_of(value) is not None or isinstance(value, Symbolic)
        else repr(value)
    )
