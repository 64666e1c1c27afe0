"""A script module's tensors as an nn.Module that torch.export can lift, and its attributes while it is traced."""

import abc
from collections import Counter, defaultdict
from collections.abc import Container
from itertools import permutations
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import is_fake

from .._errors import Refused, Unsettled
from .values import (
    NO_QUANTIZED_TENSORS,
    Refusal,
    Truth,
    follows_sizes,
    from_python,
    is_concrete,
    leaves_of,
    map_leaves,
    storage_of,
)


class Object:
    """A module or a class instance. Attributes are read from `original` when first used."""

    def __init__(self, original: Any = None, path: str = "") -> None:
        self.original, self.path = original, path
        self.attributes: dict[str, Any] = {}


class State(abc.ABC):
    """The attributes of a script module while it is traced."""

    def __init__(self) -> None:
        self._first_values: dict[tuple[Object, str], Any] = {}
        self._assigned_at: dict[tuple[Object, str], str] = {}

    def traced(self, value: Any, path: str = "") -> Any:
        """A value from the script, with the tensors that export traces in the place of its own."""

        def convert(leaf: Any) -> Any:
            if isinstance(leaf, torch.ScriptObject):
                return Object(leaf, path)
            return self._traced_tensor(leaf, path) if isinstance(leaf, torch.Tensor) else leaf

        return map_leaves(convert, from_python(value))

    @abc.abstractmethod
    def _traced_tensor(self, tensor: torch.Tensor, path: str) -> torch.Tensor: ...

    @abc.abstractmethod
    def require_writable(self, tensor: torch.Tensor) -> None: ...

    @abc.abstractmethod
    def _note_writes(self, in_place: Container[int], assigned: dict[int, torch.Tensor]) -> None:
        """Both go by storage."""

    def read(self, owner: Object, name: str) -> Any:
        if name not in owner.attributes:
            owner.attributes[name] = self.traced(_read(owner.original, name), f"{owner.path}{name}.")
            self._first_values[owner, name] = map_leaves(lambda leaf: leaf, owner.attributes[name])
        return owner.attributes[name]

    def write(self, owner: Object, name: str, value: Any, location: str) -> None:
        self._assigned_at[owner, name] = location
        if owner.original is not None:
            self.read(owner, name)
        owner.attributes[name] = value

    def store(self, results: Any, written: Container[int]) -> Any:
        """Ends the call: a tensor assigned to an attribute is copied into the one that was there."""
        stores: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        moves: list[tuple[str, torch.Tensor, torch.Tensor]] = []
        for (owner, name), first in self._first_values.items():
            old, new = leaves_of(first), leaves_of(owner.attributes[name])
            if len(old) != len(new) or not all(map(_can_take, old, new)):
                raise Unsettled(
                    f"{self._assigned_at.get((owner, name), '')}cannot be exported: "
                    f"the call changes '{owner.path}{name}' from {_describe(old)} to {_describe(new)}, and an exported "
                    "program's state is tensors of fixed shape. Keep it in a buffer, or export once it has settled"
                )
            pairs = [pair for pair in zip(old, new, strict=True) if isinstance(pair[0], torch.Tensor)]
            stores |= {storage_of(to): (to, value.detach().clone()) for to, value in pairs if to is not value}
            moves += [(f"{owner.path}{name}", *pair) for pair in pairs]
        self._first_values = {}
        _refuse_sharing(moves, written)
        self._note_writes(written, {key: to for key, (to, _) in stores.items()})

        def kept(leaf: Any) -> Any:
            return leaf.clone() if isinstance(leaf, torch.Tensor) and storage_of(leaf) in stores else leaf

        results = map_leaves(kept, results)
        for to, value in stores.values():
            to.copy_(value)
        return results


class InlinedState(State):
    """For a call inside a model that is being traced, whose tensors are export's already."""

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[
            int, tuple[torch.Tensor, torch.Tensor, str]
        ] = {}  # By id; each with its stand-in and path.

    def _traced_tensor(self, tensor: torch.Tensor, path: str) -> torch.Tensor:
        if is_fake(tensor):
            return tensor
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = tensor, torch.ops.aten.alias.default(tensor), path[:-1]
        return self._constants[id(tensor)][1]

    def require_writable(self, tensor: torch.Tensor) -> None:
        for _, stand_in, path in self._constants.values():
            if storage_of(stand_in) == storage_of(tensor):
                raise Refusal(
                    f"it changes '{path}', which is no buffer of the exported module. Make it one, or use cfopt.export"
                )

    def _note_writes(self, in_place: Container[int], assigned: dict[int, torch.Tensor]) -> None:
        for each in assigned.values():
            self.require_writable(each)


class LiftedState(State):
    """Registers the script's tensors in `root` under their own names. Parameters are shared, the rest is copied."""

    def __init__(self, root: nn.Module, script: Any, graph: Any, names: dict[int, str]) -> None:
        """`names` has those that the program's source gives its tensors, by id, where they are not the script's."""
        super().__init__()
        self._root, self._names = root, names
        self.origins: dict[str, tuple[torch.Tensor, str | None]] = {}  # By path: the tensor, and its name if any.
        self.written: list[str] = []  # In place or by assignment.
        self.written_in_place: set[str | None] = set()  # By name.
        self._places: dict[int, tuple[torch.Tensor, nn.Module, str]] = {}
        self._paths: dict[int, str] = {}
        values, constants = {}, set()
        if isinstance(script, torch.jit.ScriptModule):
            values[next(graph.inputs())] = script._c, ""
            for name, parameter in script.named_parameters():
                self._register(name, parameter, "parameter")
            for name, tensor in script.named_buffers():
                self._register(name, tensor, "buffer")
        # What is only assigned needs a tensor too, to be copied into.
        for node in (*graph.findAllNodes("prim::GetAttr"), *graph.findAllNodes("prim::SetAttr")):
            if node.inputsAt(0) in values:
                owner, path = values[node.inputsAt(0)]
                values[next(node.outputs(), node)] = _read(owner, node.s("name")), f"{path}{node.s('name')}."
        for i, node in enumerate(graph.findAllNodes("prim::Constant")):
            if "Tensor" in str(node.output().type()):
                values[node.output()] = node.output().toIValue(), f"constant_{i}."
                constants.add(f"constant_{i}.")
        for value, path in values.values():
            for name, tensor in _named_tensors(path[:-1], from_python(value)).items():
                self._register(name, tensor, "constant" if path in constants else "attribute")
        self._overlaps = _overlaps([tensor for tensor, _, _ in self._places.values()])
        self._read_only: dict[int, tuple[int, int]] = {}  # By traced storage, the ids of two that overlap.

    def _register(self, path: str, tensor: torch.Tensor, kind: str) -> None:
        if id(tensor) in self._places:
            return
        if tensor.is_quantized:
            raise Refused(f"cannot be exported: '{path}' is quantized, {NO_QUANTIZED_TENSORS}")
        is_trained = kind == "parameter" or (tensor.requires_grad and tensor.is_leaf)
        held = as_parameter(tensor) if is_trained else tensor
        self._places[id(tensor)] = tensor, *register(self._root, path, held, is_persistent=kind == "buffer")
        self._paths[id(tensor)] = path
        self.origins[path] = tensor, None if kind == "constant" else self._names.get(id(tensor), path)

    def _traced_tensor(self, tensor: torch.Tensor, path: str) -> torch.Tensor:
        if id(tensor) not in self._places:
            raise Refusal(f"the tensor '{path[:-1]}' is reached through a module that is chosen at run time")
        _, module, name = self._places[id(tensor)]
        if id(tensor) in self._overlaps:
            self._read_only[storage_of(getattr(module, name))] = id(tensor), self._overlaps[id(tensor)]
        return getattr(module, name)  # type: ignore[no-any-return]

    def require_writable(self, tensor: torch.Tensor) -> None:
        """Each tensor is lifted on its own, so a write to one would not reach a view that another attribute holds."""
        if pair := self._read_only.get(storage_of(tensor)):
            name, other = (self._paths[each] for each in pair)
            raise Refusal(
                f"it writes to '{name}', which shares memory with '{other}'. Keep one, and take views in the call"
            )

    def hand_on(self) -> dict[str, torch.Tensor]:
        """The tensors that are assigned to attributes, by name. `store` then leaves those attributes alone."""
        assigned: dict[str, torch.Tensor] = {}
        for (owner, name), first in list(self._first_values.items()):
            old, new = leaves_of(first), leaves_of(owner.attributes[name])
            if len(old) == len(new) and all(a is b for a, b in zip(old, new, strict=True)):
                continue
            if not any(isinstance(each, Object | Truth) or not is_concrete(each) for each in new):
                assigned |= _named_tensors(owner.path + name, owner.attributes[name])
                del self._first_values[owner, name]
        return assigned

    def sharing_with(self, assigned: dict[str, torch.Tensor]) -> set[str | None]:
        """The names of those among them, and among the model's tensors, that share memory with one of them."""
        places = self._places.items()
        held = [(self.origins[self._paths[key]][1], getattr(owner, name)) for key, (_, owner, name) in places]
        holders = Counter(storage_of(tensor) for _, tensor in (*held, *assigned.items()))
        shared = {storage for storage in map(storage_of, assigned.values()) if holders[storage] > 1}
        return {name for name, tensor in (*held, *assigned.items()) if storage_of(tensor) in shared}

    def _note_writes(self, in_place: Container[int], assigned: dict[int, torch.Tensor]) -> None:
        storages = {key: storage_of(getattr(module, name)) for key, (_, module, name) in self._places.items()}
        self.written = [self._paths[key] for key, each in storages.items() if each in in_place or each in assigned]
        self.written_in_place = {
            self.origins[self._paths[key]][1] for key, each in storages.items() if each in in_place
        }


def as_parameter(tensor: torch.Tensor) -> nn.Parameter:
    """A script gives its parameters as plain tensors."""
    return tensor if isinstance(tensor, nn.Parameter) else nn.Parameter(tensor, tensor.requires_grad)


def register(root: nn.Module, path: str, tensor: torch.Tensor, is_persistent: bool) -> tuple[nn.Module, str]:
    """A parameter is shared, and any other tensor is copied into a buffer. Gives its owner and its name there."""
    *parents, name = path.split(".")
    module = root
    for parent in parents:
        module = module._modules.setdefault(parent, nn.Module())  # type: ignore[assignment]
    if isinstance(tensor, nn.Parameter):
        module._parameters[name] = tensor
    else:
        module._buffers[name] = tensor.detach().clone()
        module._non_persistent_buffers_set |= set() if is_persistent else {name}
    return module, name


def _named_tensors(path: str, value: Any) -> dict[str, torch.Tensor]:
    leaves = enumerate(leaves_of(value))
    return {path + ("" if leaf is value else f"_{i}"): leaf for i, leaf in leaves if isinstance(leaf, torch.Tensor)}


def _refuse_sharing(moves: list[tuple[str, torch.Tensor, torch.Tensor]], written: Container[int]) -> None:
    """Assignment is a copy, so it can neither part attributes that share a tensor nor make them share one."""
    taken: dict[int, torch.Tensor] = {}
    for name, old, new in moves:
        if taken.setdefault(storage_of(old), new) is not new:
            raise Refusal(f"'{name}' shares a tensor with another attribute, and one is assigned. Clone it")
    holders = Counter(map(storage_of, taken.values()))
    for name, old, new in moves:
        if holders[storage_of(new)] > 1 and storage_of(old) in written:
            raise Refusal(f"'{name}' is written in place, and comes to share a tensor with another. Clone it")


def _overlaps(tensors: list[torch.Tensor]) -> dict[int, int]:
    """By id, the tensors whose memory may overlap another's, each with one such other."""
    spans = defaultdict(list)
    for tensor in tensors:
        if tensor.layout == torch.strided and tensor.numel():
            first = int(tensor.storage_offset())
            last = first + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            spans[storage_of(tensor)].append((id(tensor), first * tensor.itemsize, (last + 1) * tensor.itemsize))
    return {
        one: other
        for group in spans.values()
        for (one, start, end), (other, other_start, other_end) in permutations(group, 2)
        if start < other_end and other_start < end
    }


def _read(owner: Any, name: str) -> Any:
    value = owner.getattr(name)
    return value._c if isinstance(value, torch.jit.RecursiveScriptClass) else value


def _can_take(old: Any, new: Any) -> bool:
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        # To compare a dynamic dimension would fix it. A size derived from one, as of x[-4:], only bounds it.
        is_dynamic = any(isinstance(size, torch.SymInt) and size.node.expr.is_Symbol for size in new.shape)
        return (
            not is_dynamic and all(map(follows_sizes, new.shape)) and (old.dtype, old.shape) == (new.dtype, new.shape)
        )
    if isinstance(old, torch.Tensor) or isinstance(new, torch.Tensor) or not is_concrete(new):
        return False
    return bool(old is new or old == new)


def _describe(leaves: list[Any]) -> str:
    def word(leaf: Any) -> str:
        if isinstance(leaf, torch.Tensor):
            return f"{leaf.dtype}[{', '.join(map(word, leaf.shape))}]"
        return repr(leaf) if is_concrete(leaf) else "a dynamic number"

    return ", ".join(map(word, leaves)) or "[]"
