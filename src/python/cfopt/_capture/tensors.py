"""The tensors that the program holds while it is captured.

Each is a stand-in: a real tensor with the right dtype, device, sizes and strides, whose contents mean nothing unless it
was computed from constants alone. Where sizes depend on data, the stand-in's are one example, and Python is told so.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native
from . import graph
from .graph import Operand, Value
from .session import now, refuse
from .symbols import SIZES, WORLDS, Number, Sizes

Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]  # One for each of WORLDS.
MAX_SIZE = 2**48
_BORROWED_FROM = 2**16  # The stand-in of a float tensor with this many elements shares its memory, and only reads it.


class Gradient(enum.IntEnum):
    """Whether autograd will record the tensor when the graph runs."""

    NO = 0
    MAYBE = 1
    YES = 2


@dataclass(eq=False)
class Memory:
    born: int
    is_constant: bool = False  # The stand-ins hold the true values.
    inputs: frozenset[Value] = frozenset()  # Those of the graph that it may belong to.
    gains_gradient: bool = False  # By a write.
    copies: list[Memory] = field(default_factory=list)  # Eager mode has one memory for these and this.
    is_stale: bool = False
    is_numpys: bool = False
    sources: frozenset[Memory] = frozenset()  # Of the tensors that a merged one may be.
    made_at: frozenset[Hashable] = frozenset()  # The calls that made what it comes from; see made_on_cpu.py.


@dataclass(eq=False)
class Entry:
    stand_in: torch.Tensor
    value: Value
    memory: Memory
    gradient: Gradient = Gradient.NO
    shapes: Shapes | None = None  # None if no size can depend on data.
    has_loose_rank: bool = False  # The rank may too, after a squeeze.
    has_loose_strides: bool = False
    is_merged: bool = False
    original: torch.Tensor | None = None  # The tensor from outside, which the program holds in the stand-in's place.

    def needs_gradient(self) -> Gradient:
        return max(self.gradient, Gradient(self.memory.gains_gradient))


class Tensors:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}  # By the address of the tensor's implementation.
        self.memories: dict[int, Memory] = {}
        self.originals: dict[Value, torch.Tensor] = {}
        self.dynamic_dims: dict[int, set[int]] = {}  # By the id of an argument.
        self.written_inputs: set[Value] = set()
        self.reseated_inputs: set[Value] = set()  # Their `data` is assigned.
        self.trained_inputs: set[Value] = set()  # Their `requires_grad` is switched on.
        self.lost_constants: list[Memory] = []
        self.operators = self.outer_writes = 0
        self.draws = False
        self.generators: list[torch.Generator] = []

    def constants_lost_since(self, time: int) -> int:
        """How many that are older than `time`."""
        return sum(each.born < time for each in self.lost_constants)


def memory_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else tensor._cdata


def memory_of(tensor: torch.Tensor) -> Memory:
    return now.tensors.memories.setdefault(memory_key(tensor), Memory(now.heap.clock))


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Of a transform of torch.func that the program has called. What it wraps is recorded."""
    functorch = torch._C._functorch
    is_new = functorch.is_functorch_wrapped_tensor(tensor) and tensor._cdata not in now.tensors.entries
    return is_new and functorch.maybe_current_level() is not None and not now.inputs.is_reached(tensor)


def is_made_here(tensor: torch.Tensor) -> bool:
    entry = now.tensors.entries.get(tensor._cdata)
    return entry is not None and entry.original is None


def is_stand_in(tensor: torch.Tensor) -> bool:
    return is_made_here(tensor) and not now.tensors.entries[tensor._cdata].memory.is_constant


def bind(stand_in: torch.Tensor, value: Value, **facts: Any) -> Entry:
    entry = now.tensors.entries[stand_in._cdata] = Entry(stand_in, value, memory_of(stand_in), **facts)
    now.heap.born(stand_in)
    return entry


def twin_of(tensor: torch.Tensor) -> torch.Tensor:
    """Another stand-in for the same value."""
    entry = entry_of(tensor)
    twin = entry.stand_in.detach()
    now.tensors.entries[twin._cdata] = dataclasses.replace(entry, stand_in=twin, original=None)
    return twin


def entry_of(tensor: torch.Tensor) -> Entry:
    entry = now.tensors.entries.get(tensor._cdata) or _receive(tensor)
    if entry.memory.is_stale:
        refuse(
            "this tensor shares memory with one that has since been reshaped, given new `data`, "
            "or written as the result of a custom Function",
            "Clone it first",
        )
    return entry


def _receive(tensor: torch.Tensor) -> Entry:
    """A tensor from outside becomes an input of the graph."""
    if torch._C._has_storage(tensor) and tensor.untyped_storage()._cdata in now.tensors.memories:
        known = memory_of(tensor)
        if not known.inputs:
            refuse("a tensor was made in a way that capture cannot record", "Make it with a torch function")
    if (
        type(tensor).__torch_function__ is not torch._C._disabled_torch_function_impl
        and type(tensor) is not torch.Tensor
    ):
        if not isinstance(tensor, torch._subclasses.FakeTensor):
            refuse(
                f"a {type(tensor).__name__} may redefine any operator",
                "Pass a plain tensor, by `as_subclass(torch.Tensor)`",
            )
    register = now.inputs.register_of(tensor)
    value = now.top.add_input("Tensor")
    now.inputs.registers[value], now.tensors.originals[value] = register, tensor
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    gradient = (
        Gradient.YES
        if _native.needs_gradient(tensor)
        else Gradient(
            is_inexact and (now.hints.may_be_trained or (now.is_stored and id(tensor) in now.tensors.dynamic_dims))
        )
    )
    entry = bind(_stand_in_for(tensor), value, gradient=gradient, original=tensor)
    entry.memory.inputs |= {value}
    if (varying := now.hints.varying_dims.get(now.inputs.name(register))) is not None and varying < tensor.dim():
        now.tensors.dynamic_dims[id(tensor)] = {varying}
    if dims := now.tensors.dynamic_dims.get(id(tensor)):
        entry.shapes = tuple(
            tuple(
                (size, 2 * size, 1, 2, 3 * size + 5)[world] if dim in dims else size
                for dim, size in enumerate(entry.stand_in.shape)
            )
            for world in range(len(WORLDS))
        )
    entry.has_loose_strides = now.is_stored and id(tensor) in now.tensors.dynamic_dims
    now.tensors.entries[tensor._cdata] = entry
    if now.hints.pins_flags and tensor.numel() == 1 and not is_inexact and now.inputs.name(register).startswith("self"):
        _pin(entry, tensor, now.inputs.name(register))
    return entry


def _pin(entry: Entry, flag: torch.Tensor, name: str) -> None:
    entry.stand_in.copy_(flag)
    entry.memory.is_constant = True
    now.inputs.answer(torch.Tensor.item, (flag,), flag.item(), name)
    if now.is_stored:
        now.scratch.setdefault("pinned", []).append((entry.value, int(flag), name))


def _stand_in_for(tensor: torch.Tensor) -> torch.Tensor:
    if torch.nn.parameter.is_lazy(tensor):
        refuse("a lazy module has not made its parameters yet", "Call it once in eager mode first")
    if tensor.is_nested:
        refuse("capture does not take a nested tensor", "Pad it, and pass the lengths")
    if tensor.layout != torch.strided or tensor.is_quantized:
        return tensor.detach().clone().requires_grad_(tensor.requires_grad and now.hints.follows_inputs)
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)
    is_plain = is_plain and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    stand_in = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    if is_plain and tensor.is_floating_point() and tensor.numel() >= _BORROWED_FROM:
        stand_in.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    else:
        # A sample of a batch may lie far apart, and takes no memory for that here.
        extent = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        is_sparse = extent > 16 * tensor.numel() + 1024
        flat = filled(
            torch.empty(tensor.numel() if is_sparse else max(extent, 1), dtype=tensor.dtype, device=tensor.device)
        )
        stand_in.set_(
            flat.untyped_storage(),
            0,
            tensor.shape,
            torch.empty_like(tensor, device="meta").stride() if is_sparse else tensor.stride(),
        )
    return stand_in.requires_grad_(tensor.requires_grad and now.hints.follows_inputs)


def filled(tensor: torch.Tensor) -> torch.Tensor:
    """With what most operators take: 0 is an index, and a half is a probability."""
    return tensor.fill_(0.5 if tensor.is_floating_point() or tensor.is_complex() else tensor.dtype == torch.bool)


def face(tensor: torch.Tensor) -> torch.Tensor:
    """What the program gets for a stand-in."""
    entry = now.tensors.entries.get(tensor._cdata)
    return tensor if entry is None or entry.original is None or tensor is not entry.stand_in else entry.original


def is_constant(tensor: torch.Tensor) -> bool:
    return entry_of(tensor).memory.is_constant


def forget_values(memory: Memory) -> None:
    if memory.is_constant:
        memory.is_constant = False
        now.tensors.lost_constants.append(memory)


def note_write(entry: Entry, gradient: Gradient) -> None:
    if entry.memory.is_numpys:
        refuse("this writes to a tensor that shares the memory of a NumPy array", "Clone it first")
    forget_values(entry.memory)
    entry.memory.gains_gradient |= gradient > entry.gradient
    now.tensors.outer_writes += bool(entry.memory.inputs)
    now.tensors.written_inputs |= entry.memory.inputs
    for other in entry.memory.copies:
        other.is_stale = True


def note_draw() -> None:
    """The samples of an inner batch run in a loop, and so cannot draw the same."""
    now.tensors.draws, randomness = True, now.scratch.get("inner randomness", "different")
    reason = f'an inner cfopt.vmap draws random numbers with randomness="{randomness}"'
    if randomness == "same":
        refuse(reason, 'Pass "different" to it, or draw outside it')
    if randomness == "error":  # Only on the paths that get here.
        graph.require(False, f'{reason}. Pass "different" to it')


def part_from_views(entry: Entry) -> None:
    old, entry.memory = entry.memory, dataclasses.replace(entry.memory, copies=[])
    now.tensors.memories[entry.stand_in.untyped_storage()._cdata], old.is_stale = entry.memory, True


def renamed(tensor: torch.Tensor) -> Value:
    """Its value, for a merge. It may now be written under another name."""
    entry = entry_of(tensor)
    forget_values(entry.memory)
    return entry.value


def may_be_identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    return entry_of(a).is_merged or entry_of(b).is_merged


# Sizes


def is_sized(tensor: torch.Tensor) -> bool:
    """Whether the stand-in's sizes are the tensor's on every run."""
    return entry_of(tensor).shapes is None


def _assume(found: Value, expected: int, what: str) -> None:
    message = f"{what} follows the data in a way that capture did not foresee. Mask with torch.where instead"
    graph.require(graph.emit("aten::eq", "bool", found, expected), message)


def rank(tensor: torch.Tensor) -> int:
    entry = entry_of(tensor)
    if entry.has_loose_rank:
        _assume(graph.emit("aten::dim", "int", entry.value), entry.stand_in.dim(), "the rank of a tensor")
    return entry.stand_in.dim()


def size(tensor: torch.Tensor, dim: int) -> Any:
    entry = entry_of(tensor)
    known = entry.stand_in.size(dim)
    if entry.shapes is None:
        return known
    dim %= rank(tensor)
    examples, value = [shape[dim] for shape in entry.shapes], graph.emit("aten::size", "int", entry.value, dim)
    if len(set(examples)) > 1:
        return Number(value, SIZES, examples, (0, MAX_SIZE), ("size", entry.value, dim))
    if entry.original is None:
        _assume(value, known, "a size")
    return known


def sizes(numbers: Sequence[Any]) -> Any:
    return torch.Size(numbers) if all(type(each) is int for each in numbers) else Sizes(numbers)


def shape(tensor: torch.Tensor) -> Any:
    entry = entry_of(tensor)
    return entry.stand_in.shape if entry.shapes is None else sizes([size(tensor, dim) for dim in range(rank(tensor))])


def numel(tensor: torch.Tensor) -> Any:
    entry = entry_of(tensor)
    if entry.shapes is None or entry.stand_in.dim() == 0 and not entry.has_loose_rank:
        return entry.stand_in.numel()
    examples = [torch.Size(each).numel() for each in entry.shapes]
    return Number(graph.emit("aten::numel", "int", entry.value), SIZES, examples, (0, MAX_SIZE))


# Elements


def item(tensor: torch.Tensor) -> Any:
    entry = entry_of(tensor)
    stand_in = entry.stand_in
    if entry.memory.is_constant or (entry.shapes is None and stand_in.numel() != 1):
        return stand_in.item()
    if stand_in.is_complex():
        refuse("a complex tensor becomes a Python number", "Take its real and imaginary parts first")
    if stand_in.dtype == torch.bool:
        return Number(graph.emit("aten::Bool", "bool", entry.value))
    if stand_in.is_floating_point() or stand_in.is_quantized:
        return Number(graph.emit("aten::Float", "float", entry.value))
    limits = torch.iinfo(stand_in.dtype)
    return Number(graph.emit("aten::Int", "int", entry.value), bounds=(limits.min, min(limits.max, 2**63 - 1)))


def truth(tensor: torch.Tensor) -> Any:
    entry = entry_of(tensor)
    if entry.memory.is_constant or (entry.shapes is None and entry.stand_in.numel() != 1):
        return bool(entry.stand_in)
    return Number(graph.emit("aten::Bool", "bool", entry.value))


# Merges


@dataclass(frozen=True)
class Outline:
    """What holds of each tensor that a merged one may be."""

    model: torch.Tensor
    shapes: Shapes
    is_sized: bool
    gradients: tuple[Gradient, Gradient]  # The least and the most.
    has_loose_rank: bool
    has_loose_strides: bool
    inputs: frozenset[Value]
    sources: frozenset[Memory]
    has_history: bool  # For autograd inside the program.

    def key(self, is_loose: bool) -> Hashable:
        sized = self.model.shape if self.is_sized and not is_loose else None
        return torch.Tensor, self.model.dtype, self.model.device, self.model.layout, self.model.dim(), sized

    def _sizes(self) -> list[int | None]:
        return [column[0] if len(set(column)) == 1 else None for column in zip(*self.shapes, strict=True)]

    def signature(self) -> Hashable:
        flags = self.has_loose_rank, self.has_loose_strides, self.has_history
        return self.key(True), tuple(self._sizes()), self.is_sized, self.gradients, flags, self.inputs

    def join(self, other: Outline) -> Outline:
        columns = []
        for dim, (a, b) in enumerate(zip(self._sizes(), other._sizes(), strict=True)):
            if a is None or a == b or b is None:
                columns.append([shape[dim] for shape in (self if a is None or a == b else other).shapes])
            else:
                columns.append([(a, b)[world % 2] for world in range(len(WORLDS))])
        is_sized = self.is_sized and other.is_sized and self.model.shape == other.model.shape
        return Outline(
            self.model,
            tuple(zip(*columns, strict=True)) if columns else self.shapes,
            is_sized,
            (min(self.gradients[0], other.gradients[0]), max(self.gradients[1], other.gradients[1])),
            self.has_loose_rank or other.has_loose_rank,
            self.has_loose_strides or other.has_loose_strides or _order_of(self.model) != _order_of(other.model),
            self.inputs | other.inputs,
            self.sources | other.sources,
            self.has_history or other.has_history,
        )

    def zeros(self) -> Operand:
        sizes = graph.listed("int", [0 if each is None else each for each in self._sizes()])
        return graph.emit("aten::zeros", "Tensor", sizes, self.model.dtype, None, self.model.device, None)

    def build(self, value: Value) -> torch.Tensor:
        with torch.no_grad():
            if self.model.is_quantized or self.model.layout != torch.strided:
                stand_in = self.model.clone()
            elif self.is_sized:
                stand_in = filled(torch.empty_like(self.model))
            else:
                stand_in = filled(self.model.new_empty(self.shapes[0]))
        if self.has_history:  # Autograd cannot follow it back, and gradients.py refuses to try.
            with torch.enable_grad():
                stand_in = stand_in.requires_grad_().clone()
            now.scratch["lost history", stand_in.grad_fn] = len(now.tensors.entries), stand_in
        least, most = self.gradients
        entry = bind(stand_in, value, gradient=most if least == most else Gradient.MAYBE, is_merged=True)
        entry.shapes, entry.has_loose_rank = None if self.is_sized else self.shapes, self.has_loose_rank
        entry.has_loose_strides = self.has_loose_strides or _order_of(stand_in) != _order_of(self.model)
        entry.memory.inputs, entry.memory.sources = self.inputs, self.sources
        return stand_in


def _order_of(tensor: torch.Tensor) -> Hashable:
    return tensor.layout == torch.strided and tuple(
        step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1
    )


def outline_of(tensor: torch.Tensor) -> Outline:
    entry = entry_of(tensor)
    forget_values(entry.memory)
    return Outline(
        entry.stand_in,
        entry.shapes or (tuple(entry.stand_in.shape),) * len(WORLDS),
        entry.shapes is None,
        (entry.needs_gradient(),) * 2,
        entry.has_loose_rank,
        entry.has_loose_strides,
        entry.memory.inputs,
        entry.memory.sources | {entry.memory},
        now.hints.follows_autograd and entry.stand_in.requires_grad,
    )
