"""Runs the trips of a Loop while its condition is known, and otherwise records a torch.while_loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._errors import Refused
from . import lists
from .layout import Slot, copied_by, merge, outline_of, pack, slot_for, slots_of, unpack
from .room import RoomyLoop
from .subgraph import Subgraph, Visit, as_size, unrecorded
from .values import UNSET, ReadsUnset, Refusal, ScriptList, as_tensor, follows_sizes, is_concrete, storage_of, truth_of
from .while_loop import while_loop

if TYPE_CHECKING:
    from .interpreter import Interpreter

MAX_UNROLLED_TRIPS = 64  # A longer loop of known length stays a loop, if it can.
_MAX_UNROLLED_LOOPS = 4  # The same, if it holds a loop on data.
_NO_LIMIT = 2**62  # A `while` has the largest int for its trip count.
_FAR_LIMIT = 4096  # A loop that may end early gets room for no more trips than these, unless it shows that it needs it.


def loop(interpreter: Interpreter, node: Any, limit: Any, condition: Any, *carried: Any) -> list[Any]:
    (body,) = node.blocks()
    follows_data = node.hasAttribute("cfopt_lowered")
    holds_loop = any(each.hasAttribute("cfopt_lowered") for each in body.findAllNodes("prim::Loop"))
    is_long = is_concrete(limit) and (_MAX_UNROLLED_LOOPS if holds_loop else MAX_UNROLLED_TRIPS) < limit < _NO_LIMIT
    trip, attempts = 0, 0
    while truth_of(condition) is not False and truth_of(trip < limit) is not False:
        is_certain = truth_of(condition) and truth_of(trip < limit)
        if not is_certain or ((follows_data or is_long or not is_concrete(limit)) and attempts < 2):
            attempts += 1
            try:
                recorder = _Loop(interpreter, node, limit, trip, carried, follows_data)
            except (Refusal, Refused):
                # The first trip may be what settles a carried value, from None to a tensor say: take it apart.
                if not is_certain and trip == 0 and truth_of(condition) and follows_sizes(limit):
                    interpreter.check(as_tensor(limit) > 0, "this exported loop needs at least one trip")
                elif not is_certain or (attempts > 1 and not is_concrete(limit)):
                    raise
            else:
                return recorder.record(condition)
        condition, *following = interpreter.run(body, [trip, *carried])
        carried, trip = tuple(following), trip + 1
    return list(carried)


class _Loop:
    """Carries, in order: the trip number, whether to go on, the slots, the buffers of lists, and the effects."""

    def __init__(
        self, interpreter: Interpreter, node: Any, limit: Any, trip: int, carried: tuple[Any, ...], follows_data: bool
    ) -> None:
        self.interpreter, (self.body,) = interpreter, node.blocks()
        self.limit, self.first_trip, self.carried, self.follows_data = limit, trip, carried, follows_data
        self.subgraph = Subgraph(interpreter, node, carried)
        self.limit_as_size = as_size(limit, [each for each in self.subgraph.leaves if isinstance(each, torch.Tensor)])
        self.layout = carried
        self.stops_early, self.count = False, len(carried)
        while True:
            before = len(self.carried), outline_of(self.layout)
            self._rehearse()
            if before == (len(self.carried), outline_of(self.layout)):
                break
        written = {storage_of(self.subgraph.leaves[i]) for i in self.subgraph.written}
        held = [each for each in (*self.aliased, *copied_by(self.layout, self.carried)) if each is not None]
        if not follows_data and any(storage_of(each) in written for each in held):
            raise Refusal("a dynamic loop writes to a tensor that a variable or a list also holds. Clone it")

    def _rehearse(self) -> None:
        subgraph = self.subgraph
        with subgraph.rehearsal() as visit:
            tensors = [slot.zeros(is_rehearsed=True) for slot in slots_of(self.layout)]
            going, *following = self._trip(visit, as_tensor(0), tensors)
            results = tuple(following)
            if isinstance(visit.raised, ReadsUnset):
                raise Refusal("a variable gets its first tensor inside a dynamic loop. Start it as a tensor")
            self.stops_early |= going is not True
            if any(storage_of(each) in visit.interpreter.effects.written for each in tensors):
                raise Refusal(
                    "a variable is both written in place and assigned in a dynamic loop. Write `x = x + y` for `+=`"
                )
            self._widen(subgraph.layout_of(results, visit))
            subgraph.note_containers(results[: self.count], visit)
            self.rehearsed = tensors, results
            copies = copied_by(self.layout, results) + self._find_growing_lists(visit)
            self.aliased = subgraph.aliased_by(copies, visit)
            # What a trip hands on may be what it was given, and so what the loop started with.
            reached = {storage_of(each) for each in copies} | visit.interpreter.copied.keys()
            if any(storage_of(each) in reached for each in tensors):
                self.aliased += [None, *copied_by(self.layout, self.carried)]
        subgraph.refuse_reshaping()

    def _widen(self, following: Any) -> None:
        room = self.interpreter.room
        try:
            self.layout = merge(self.layout, following)
            if any(slot.varying_dims() for slot in slots_of(self.layout)):
                raise Refusal("a dynamic loop carries a tensor whose size follows the data. Keep it at one size")
        except Refusal as refusal:
            room.want(refusal)
            self.layout = merge(self.layout, following, sizes_may_differ=True)

    def _find_growing_lists(self, visit: Visit) -> list[torch.Tensor]:
        """Those that get one row on each trip are only written to. Any other is carried. Gives the new rows."""
        subgraph = self.subgraph
        try:
            changed = [each for each in subgraph.changed(visit) if not any(each is held for held in subgraph.held)]
            grown = [(items, subgraph.appended(items, visit)) for items in changed]
            self.lists = [(items, self._row_of(items, new)) for items, new in grown]
        except Refusal as refusal:
            contents = tuple(each.copy() for each in subgraph.hold(visit, refusal))
            self.carried, self.layout, self.lists, grown = self.carried + contents, self.layout + contents, [], []
        return [new[0] for _, new in grown]

    def _gains(self, varying: list[tuple[int, int]]) -> list[Any] | None:
        """The most that each of those sizes can grow by, if that can be told."""
        before, results = self.rehearsed
        with unrecorded():
            after = pack(self.layout, results, dict(zip(slots_of(self.layout), before, strict=True)))
        steps = [self.interpreter.room.growth(before[at].size(dim), after[at].size(dim)) for at, dim in varying]
        has_limit = self._has_limit(_NO_LIMIT if self.subgraph.draws else _FAR_LIMIT)
        if None not in steps and (has_limit or not any(steps)):
            return [step and step * torch.sym_max(self.limit - self.first_trip, 0) for step in steps]
        if self.subgraph.draws:
            raise Refusal(
                "a loop draws random numbers, and nothing bounds how much a tensor or list grows in it. "
                "Loop over `range(n)`, and add a fixed amount on each trip"
            )
        return None

    def _has_limit(self, below: int) -> bool:
        return not is_concrete(self.limit) or self.limit < (below if self.stops_early else _NO_LIMIT)

    def _row_of(self, items: ScriptList, new: list[Any]) -> Slot:
        if not self._has_limit(_FAR_LIMIT):
            raise Refusal("a list grows in a loop with no bound. Use `for ... in range(n)`")
        if len(new) != 1 or not isinstance(new[0], torch.Tensor):
            raise Refusal("a list in a dynamic loop must get exactly one tensor on each trip")
        outer = [each for each in self.subgraph.leaves if isinstance(each, torch.Tensor)]
        earlier = [(each.dtype, str(each.shape)) for each in items.known_items or ()]
        is_fixed = set(free_unbacked_symbols(new[0].shape)) <= set(free_unbacked_symbols(outer))
        if not is_fixed or set(earlier) - {(new[0].dtype, str(new[0].shape))}:
            raise Refusal(
                "the items of a list that grows in a dynamic loop may differ in shape or dtype. "
                "Join other items after the loop, and index rather than slice"
            )
        return slot_for(new[0])  # type: ignore[return-value]

    def _trip(self, visit: Visit, counter: torch.Tensor, tensors: Any) -> tuple[Any, ...]:
        trip: Any = None
        if next(self.body.inputs()).uses():
            trip = counter.item()
            torch._check(trip >= self.first_trip)
            if isinstance(self.limit, int) and self.limit < _NO_LIMIT:
                torch._check(trip < self.limit)
            elif self.limit_as_size is not None and follows_sizes(self.limit):  # So that x[i : i + 1] has one row.
                tensor, dim = self.limit_as_size
                torch._check(trip < visit.inside(tensor).size(dim))
        carried = unpack(visit.inside(self.layout), iter(tensors))
        visit.interpreter.note_copied_containers(carried[: self.count])
        held = [visit.inside(each) for each in self.subgraph.held]
        for items, contents in zip(held, carried[self.count :], strict=True):
            items.become(contents)
            visit.interpreter.note_copies(items)
        return *visit.run(self.body, [trip, *carried[: self.count]]), *held

    def record(self, condition: Any) -> list[Any]:
        subgraph, slots = self.subgraph, slots_of(self.layout)
        length = torch.sym_max(self.limit - self.first_trip, 0)
        buffers = [torch.zeros((length, *row.shape), dtype=row.dtype, device=row.device) for _, row in self.lists]
        operands = subgraph.operands()
        effects = [operands[i].clone(memory_format=torch.contiguous_format) for i in subgraph.written]
        effects += [torch.ones((), dtype=torch.bool)] * subgraph.must_run
        start = as_tensor(self.first_trip), as_tensor(condition).clone(), *pack(self.layout, self.carried, {})
        state = (*start, *buffers, *effects)

        def goes_on(counter: torch.Tensor, going: torch.Tensor, *rest: Any) -> torch.Tensor:
            return going & (counter < rest[-1])

        def step(counter: torch.Tensor, _: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
            tensors, rest = rest[: len(slots)], rest[len(slots) :]
            rows, rest = rest[: len(buffers)], rest[len(buffers) :]
            current = list(rest[len(effects) : -1])
            for i, tensor in zip(subgraph.written, rest, strict=False):
                current[i] = tensor
            visit = subgraph.visit(current)
            going, *results = self._trip(visit, counter, tensors)
            place = (counter - self.first_trip).reshape(1) if rows else None
            pairs = zip(rows, [subgraph.appended(items, visit) for items, _ in self.lists], strict=True)
            return (
                counter + 1,
                as_tensor(False if going is UNSET else going).clone(),
                *pack(self.layout, tuple(results), dict(zip(slots, tensors, strict=True))),
                *(buffer.index_put((place,), new.unsqueeze(0)) for buffer, (new,) in pairs),
                *subgraph.effects_of(visit),
            )

        varying = [(at, dim) for at, slot in enumerate(slots) for dim in slot.varying_dims()]
        operands.append(as_tensor(self.limit))
        if self.interpreter.is_rehearsal:
            ended: Any = (*state[:2], *(slot.zeros(is_rehearsed=True) for slot in slots), *state[2 + len(slots) :])
        elif varying:
            roomy = RoomyLoop(goes_on, step, [(at + 2, dim) for at, dim in varying])
            ended = roomy.run(state, operands, self._gains(varying))
        else:
            ended = while_loop(goes_on, step, state, operands)
        remaining = iter(ended[2:])
        values = unpack(self.layout, remaining)
        subgraph.part_containers(values[: self.count], self.carried[: self.count])
        subgraph.store_held(values[self.count :])
        for items, _ in self.lists:
            self.interpreter.note_change(items)
            self._extend(items, next(remaining), ended[0], self.stops_early or condition is not True)
        subgraph.apply_effects(remaining)
        if not self.follows_data:
            may_skip = truth_of(condition) is None or truth_of(self.first_trip < self.limit) is None
            aliased = self.aliased + (copied_by(self.layout, self.carried) if may_skip else [])
            self.interpreter.note_lost_aliases(aliased, copied_by(self.layout, values))
        return list(values[: self.count])

    def _extend(self, items: ScriptList, buffer: torch.Tensor, counter: torch.Tensor, may_be_short: bool) -> None:
        if may_be_short:
            count = (counter - self.first_trip).item()
            torch._check(count >= 0)
            torch._check(count <= buffer.size(0))
            buffer = buffer.narrow(0, 0, count)  # type: ignore[arg-type]
        self.interpreter.note_copies(items)
        items.become(lists.joined_as_rows(items, ScriptList(rows=buffer)))
        self.interpreter.note_copies(items)
