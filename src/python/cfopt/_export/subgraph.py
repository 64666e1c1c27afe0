"""The blocks of one If or Loop as functions of flat operands, with no effect on anything outside."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    has_free_unbacked_symbols,
    statically_known_true,
)

from .._errors import Refused
from .layout import slot_for
from .values import (
    SYMBOLS,
    UNSET,
    Raised,
    Refusal,
    ScriptList,
    Truth,
    as_number,
    as_tensor,
    containers_of,
    inputs_of,
    is_concrete,
    leaves_of,
    map_leaves,
    outputs_of,
    storage_of,
)

if TYPE_CHECKING:
    from .interpreter import Interpreter

HOISTED = ("prim::GetAttr", "prim::Constant")  # They give tensors that a subgraph can only get as operands.
_TRACED = (torch.Tensor, Truth, *SYMBOLS)


def _passes_as_is(leaf: Any) -> bool:
    """Not a number from data: what a subgraph assumes of one, say as an index, would be asserted outside it too."""
    return isinstance(leaf, torch.Tensor) or (isinstance(leaf, torch.SymInt) and not has_free_unbacked_symbols(leaf))


def _reach(held: list[int], copied: dict[int, Any]) -> tuple[set[int], bool]:
    """What the `held` storages or containers may stand for, and whether two of them may be the same."""
    reached = set(held)
    if reached & copied.keys():  # A nested subgraph made one of them, and knows of what.
        return reached | copied.keys(), True
    return reached, len(reached) < len(held)


def _lengths_in(value: Any) -> list[Any]:
    """With its leaves, they tell all that it holds."""
    return [
        list(each) if isinstance(each, dict) else len(each.items) if each.rows is None else (each.joined_along,)
        for each in containers_of(value)
    ]


def as_size(leaf: Any, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, int] | None:
    if not isinstance(leaf, torch.SymInt):
        return None
    places = ((tensor, dim) for tensor in tensors for dim in range(tensor.dim()))
    return next((place for place in places if statically_known_true(place[0].size(place[1]) == leaf)), None)


@contextmanager
def unrecorded() -> Iterator[None]:
    mode = detect_fake_mode()
    assert mode is not None and mode.shape_env is not None
    with disable_proxy_modes_tracing(), mode.shape_env.ignore_fresh_unbacked_symbols():
        yield


@dataclass
class Visit:
    """One run of a block: its interpreter, and the inside's stand-ins for what lies outside."""

    interpreter: Interpreter
    inside: Callable[[Any], Any]
    operands: list[Any]
    containers: dict[int, Any]
    raised: Raised | None = None

    def run(self, block: Any, arguments: list[Any]) -> tuple[Any, ...]:
        try:
            return tuple(self.interpreter.run(block, arguments))
        except Raised as raised:
            self.raised = raised
            self.interpreter.check(torch.zeros((), dtype=torch.bool), str(raised))
            return (UNSET,) * len(list(block.outputs()))


class Subgraph:
    def __init__(self, outer: Interpreter, node: Any, carried: Sequence[Any] = ()) -> None:
        self.outer = outer
        self.captured: dict[Any, Any] = {}
        self._capture(node, set())
        everything = (tuple(self.captured.values()), tuple(carried))
        self._containers = {id(each): each for each in containers_of(everything)}
        traced = {id(leaf): leaf for leaf in leaves_of(everything) if isinstance(leaf, _TRACED)}
        # A size is read again inside: Inductor fails on a loop with a number among its operands.
        tensors = [each for each in traced.values() if isinstance(each, torch.Tensor)]
        self._sizes = {key: place for key, leaf in traced.items() if (place := as_size(leaf, tensors))}
        self.leaves: list[Any] = [leaf for key, leaf in traced.items() if key not in self._sizes]
        self._counts = [
            i
            for i, leaf in enumerate(self.leaves)
            if isinstance(leaf, torch.SymInt) and not _passes_as_is(leaf) and statically_known_true(leaf >= 0)
        ]
        self.written: list[int] = []  # Positions in `leaves`.
        self.held: list[ScriptList] = []  # Outer lists whose contents follow the results of a block.
        self.must_run = self.draws = False
        self._reshaping: str | None = None
        self._handed_on: list[Any] | None = None  # Outer lists and dicts among the results; None if none is shared.

    def _capture(self, owner: Any, defined: set[Any]) -> None:
        for block in owner.blocks():
            defined.update(block.inputs())
            for node in [*block.nodes(), block.returnNode()]:
                for value in inputs_of(node):
                    if value not in defined and value not in self.captured:
                        self.captured[value] = self.outer.values[value]
                if node.kind() in ("prim::If", "prim::Loop"):
                    self._capture(node, defined)
                if node.kind() in HOISTED and all(each in self.captured for each in inputs_of(node)):
                    self.outer.values[node.output()] = self.captured[node.output()] = self.outer.evaluate(node)[0]
                else:
                    defined.update(outputs_of(node))

    def operands(self) -> list[Any]:
        return [each if _passes_as_is(each) else as_tensor(each) for each in self.leaves]

    def visit(self, operands: Sequence[Any], is_rehearsal: bool = False) -> Visit:
        """A tensor that the block writes to is a copy inside, which the caller returns and stores."""
        stand_ins = [
            operand if _passes_as_is(leaf) else as_number(operand)
            for leaf, operand in zip(self.leaves, operands, strict=True)
        ]
        for i in self._counts:
            torch._check(stand_ins[i] >= 0)
        for i in () if is_rehearsal else self.written:
            stand_ins[i] = stand_ins[i].clone(memory_format=torch.contiguous_format)
        by_id = {id(leaf): stand_in for leaf, stand_in in zip(self.leaves, stand_ins, strict=True)}
        by_id |= {key: by_id[id(tensor)].size(dim) for key, (tensor, dim) in self._sizes.items()}
        containers: dict[int, Any] = {}

        def inside(value: Any) -> Any:
            return map_leaves(lambda leaf: by_id.get(id(leaf), leaf), value, containers)

        interpreter = dataclasses.replace(
            self.outer,
            values={name: inside(value) for name, value in self.captured.items()},
            effects=type(self.outer.effects)(),
            copied={},
            copied_containers={},
            outer_symbols=set(free_unbacked_symbols([each.shape for each in operands if torch.is_tensor(each)])),
            in_subgraph=True,
            is_rehearsal=is_rehearsal,
        )
        return Visit(interpreter, inside, stand_ins, containers)

    @contextmanager
    def rehearsal(self) -> Iterator[Visit]:
        """A visit that records nothing, to learn the block's shapes and effects before it is traced."""
        with unrecorded():
            operands = [torch.empty_like(each) if isinstance(each, torch.Tensor) else each for each in self.operands()]
            visit = self.visit(operands, is_rehearsal=True)
            yield visit
        effects = visit.interpreter.effects
        self.must_run |= effects.must_run
        self.draws |= effects.draws
        self.outer.effects.draws |= effects.draws
        for key, container in self._containers.items():
            if id(visit.containers.get(key)) in effects.read:
                self.outer.effects.read[key] = container
        for i, (leaf, stand_in) in enumerate(zip(self.leaves, visit.operands, strict=True)):
            if id(stand_in) in effects.reshaped:
                self._reshaping = effects.reshaped[id(stand_in)]
            if isinstance(leaf, torch.Tensor) and storage_of(stand_in) in effects.written and i not in self.written:
                if (
                    sum(isinstance(each, torch.Tensor) and storage_of(each) == storage_of(leaf) for each in self.leaves)
                    > 1
                ):
                    raise Refusal("it writes to a tensor that it also reaches through a view. Take the view inside")
                self.written.append(i)

    def refuse_reshaping(self) -> None:
        """A write is stored by copying values back, which cannot change a shape."""
        if self._reshaping is not None:
            raise Refused(self._reshaping)

    def note_containers(self, results: Any, visit: Visit) -> None:
        """Learns whether a list or dict among the `results` of a rehearsal has another holder."""
        reached, is_shared = _reach([id(each) for each in containers_of(results)], visit.interpreter.copied_containers)
        outer = [each for key, each in self._containers.items() if id(visit.containers.get(key)) in reached]
        if outer or is_shared:
            self._handed_on = [*(self._handed_on or ()), *outer]

    def part_containers(self, values: Any, starts: Any = ()) -> None:
        """The results are new lists and dicts, so a change to one would not reach the one that it stands for."""
        if self._handed_on is not None or containers_of(starts):
            self.outer.note_copied_containers((*(self._handed_on or ()), starts, values))

    def layout_of(self, results: Any, visit: Visit) -> Any:
        """`results` of a rehearsal, with a Slot for whatever is not known outside."""
        outer = {id(stand_in): leaf for leaf, stand_in in zip(self.leaves, visit.operands, strict=True)}
        known = set(free_unbacked_symbols([each for each in self.leaves if isinstance(each, torch.Tensor)]))

        def outside(leaf: Any) -> Any:
            if id(leaf) in outer:
                return outer[id(leaf)]
            slot = slot_for(leaf) if isinstance(leaf, _TRACED) else None
            if slot is not None:
                slot.shape = tuple(size if set(free_unbacked_symbols(size)) <= known else None for size in slot.shape)
            return slot or leaf

        return map_leaves(outside, results)

    def aliased_by(self, copies: list[torch.Tensor], visit: Visit) -> list[torch.Tensor | None]:
        """The outer tensors that `copies` may share memory with, and None if elements of theirs may share it."""
        storages, is_shared = _reach([storage_of(each) for each in copies], visit.interpreter.copied)
        is_shared |= any(is_concrete(step) and step == 0 for each in copies for step in each.stride())
        pairs = zip(self.leaves, visit.operands, strict=True)
        outer = [leaf for leaf, inner in pairs if isinstance(leaf, torch.Tensor) and storage_of(inner) in storages]
        return [*outer, *[None] * is_shared]

    def changed(self, visit: Visit) -> list[ScriptList]:
        """The outer lists that the block has changed."""
        changed = []
        for container in [each for key, each in self._containers.items() if key in visit.containers]:
            before, after = self._contents(container, visit)
            is_alike = _lengths_in(container) == _lengths_in(visit.inside(container))
            if not is_alike or any(a is not b for a, b in zip(before, after, strict=True)):
                changed.append(container)
        if any(isinstance(each, dict) for each in changed):
            raise Refusal("a dict from outside is changed under a dynamic condition. Use a tensor")
        return changed

    def _contents(self, container: Any, visit: Visit) -> tuple[list[Any], list[Any]]:
        return [visit.inside(leaf) for leaf in leaves_of(container)], leaves_of(visit.inside(container))

    def appended(self, items: ScriptList, visit: Visit) -> list[Any]:
        """The new items of an outer list, which the block may only have made longer."""
        before, after = self._contents(items, visit)
        is_flat = len(containers_of((items, visit.inside(items)))) == 2
        if not is_flat or len(after) < len(before) or any(a is not b for a, b in zip(before, after, strict=False)):
            raise Refusal("a list from outside is changed under a dynamic condition. Use a tensor")
        if id(visit.inside(items)) in visit.interpreter.effects.read:
            raise Refusal("a list is used while it grows. Keep what the next trip needs in a variable")
        return after[len(before) :]

    def hold(self, visit: Visit, refusal: Refusal) -> list[ScriptList]:
        """From now on, what the lists that the block has changed hold goes in and out of it. Gives the new ones."""
        self.outer.room.want(refusal)
        new = [each for each in self.changed(visit) if not any(each is held for held in self.held)]
        if any(len(containers_of(each)) > 1 for each in (*new, *map(visit.inside, new))):
            raise Refusal("a list of lists or dicts is changed under a dynamic condition. Keep tensors in it")
        self.held += new
        return new

    def store_held(self, contents: Sequence[ScriptList]) -> None:
        for items, new in zip(self.held, contents, strict=True):
            self.outer.note_change(items)
            self.outer.note_copies((items, new))
            items.become(new)

    def effects_of(self, visit: Visit) -> list[torch.Tensor]:
        """The extra results: what was written, and a token that keeps the subgraph alive if it must run."""
        return [visit.operands[i] for i in self.written] + [torch.ones((), dtype=torch.bool)] * self.must_run

    def apply_effects(self, results: Iterator[torch.Tensor]) -> None:
        for i in self.written:
            self.outer.note_write(self.leaves[i])
            self.leaves[i].copy_(next(results))
        if self.must_run:
            self.outer.check(next(results), "a check inside a branch or loop failed")
