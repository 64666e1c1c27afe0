"""Runs an If or a Loop while its condition is known, and otherwise records a torch.cond or a torch.while_loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    has_free_unbacked_symbols,
    statically_known_true,
)

from .._errors import Error, Refused
from .layout import Slot, copied_by, merge, pack, slot_for, slots_of, unpack
from .subgraph import Subgraph, Visit, as_size
from .values import UNSET, Refusal, ScriptList, Truth, as_tensor, is_concrete, leaves_of, storage_of

if TYPE_CHECKING:
    from .interpreter import Interpreter

MAX_UNROLLED_TRIPS = 64  # A longer loop of known length stays a loop, if it can.
_NO_LIMIT = 2**62  # A `while` has the largest int for its trip count.


def _known(condition: Any) -> bool | None:
    if isinstance(condition, Truth):
        return None
    if statically_known_true(condition):
        return True
    return False if statically_known_true(torch.sym_not(condition)) else None


def _follows_sizes(value: Any) -> bool:
    """Whether export can settle it by a guard on the inputs' sizes."""
    return not isinstance(value, Truth) and (is_concrete(value) or not has_free_unbacked_symbols(value))


def branch(interpreter: Interpreter, node: Any, condition: Any) -> list[Any]:
    if _known(condition) is None:
        try:
            recorder = _Branch(interpreter, node, sizes_may_differ=not _follows_sizes(condition))
        except (Refusal, Error):
            if not _follows_sizes(condition):
                raise
        else:
            # A test of sizes that only raises is a constraint on the inputs, which export knows how to state.
            if not (any(recorder.raised) and _follows_sizes(condition)):
                return recorder.record(condition)
    return interpreter.run(list(node.blocks())[0 if condition else 1], [])


class _Branch:
    def __init__(self, interpreter: Interpreter, node: Any, sizes_may_differ: bool) -> None:
        self.interpreter, self.blocks, self.subgraph = interpreter, list(node.blocks()), Subgraph(interpreter, node)
        self.raised, layouts, sides = [], [], []
        for block in self.blocks:
            with self.subgraph.rehearsal() as visit:
                sides.append((visit.run(block, []), visit))
                layouts.append(self.subgraph.layout_of(*sides[-1]))
                self.subgraph.note_containers(sides[-1][0], visit)
                if self.subgraph.appended(visit):
                    raise Refusal("a list grows under a dynamic condition. Write into a tensor of fixed size")
            self.raised.append(visit.raised)
        self.layout = merge(layouts[0], layouts[1], sizes_may_differ)
        self.aliased: list[Any] = []
        for results, visit in sides:
            self.aliased += self.subgraph.aliased_by(copied_by(self.layout, results), visit)

    def record(self, condition: Any) -> list[Any]:
        subgraph, slots = self.subgraph, slots_of(self.layout)
        subgraph.refuse_reshaping()
        unset = [slot for slot in slots if slot.may_be_unset and not all(map(is_concrete, slot.shape))]

        is_flag: list[bool] = []

        def side(block: Any) -> Any:
            def function(*operands: Any) -> tuple[torch.Tensor, ...]:
                visit = subgraph.visit(operands[len(unset) :])
                fillers = dict(zip(unset, operands, strict=False))
                results = *pack(self.layout, visit.run(block, []), fillers), *subgraph.effects_of(visit)
                # torch.cond has no backward pass if any result is not a float, and flags are the usual such result.
                is_flag[:] = [each.dtype == torch.bool for each in results]
                return tuple(each.float() if each.dtype == torch.bool else each for each in results)

            return function

        if self.interpreter.is_rehearsal:
            results = [slot.zeros(is_rehearsed=True) for slot in slots] + _rehearsed_effects(subgraph)
        elif slots or subgraph.written or subgraph.must_run:
            operands = (*(slot.zeros() for slot in unset), *subgraph.operands())
            results = torch.ops.higher_order.cond(as_tensor(condition), *map(side, self.blocks), operands)
            results = [each.ne(0) if flag else each for each, flag in zip(results, is_flag, strict=True)]
        else:
            results = []
        remaining = iter(results)
        values = unpack(self.layout, remaining)
        subgraph.apply_effects(remaining)
        subgraph.part_containers(values)
        if all(self.raised):
            raise self.raised[0]  # type: ignore[misc]
        if not isinstance(condition, Truth):
            _note_lost_aliases(self.interpreter, self.aliased, copied_by(self.layout, values))
        return list(values)


def _rehearsed_effects(subgraph: Subgraph) -> list[torch.Tensor]:
    return [subgraph.leaves[i].clone() for i in subgraph.written] + [
        torch.ones((), dtype=torch.bool)
    ] * subgraph.must_run


def _note_lost_aliases(interpreter: Interpreter, aliased: list[Any], copies: list[torch.Tensor]) -> None:
    """Results are copies. Lowering has allowed for that in the subgraphs that follow data, but not in these."""
    if aliased:
        interpreter.note_copies((*aliased, *copies))


def loop(interpreter: Interpreter, node: Any, limit: Any, condition: Any, *carried: Any) -> list[Any]:
    (body,) = node.blocks()
    follows_data = node.hasAttribute("cfopt_lowered")
    is_long = is_concrete(limit) and MAX_UNROLLED_TRIPS < limit < _NO_LIMIT
    trip, attempts = 0, 0
    while _known(condition) is not False and _known(trip < limit) is not False:
        is_certain = _known(condition) and _known(trip < limit)
        if not is_certain or ((follows_data or is_long or not is_concrete(limit)) and attempts < 2):
            attempts += 1
            try:
                recorder = _Loop(interpreter, node, limit, trip, carried, follows_data)
            except (Refusal, Refused):
                # The first trip may be what settles a carried value, from None to a tensor say: take it apart.
                if not is_certain and trip == 0 and _known(condition) and _follows_sizes(limit):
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
        self.stops_early = False
        while True:
            before = leaves_of(self.layout)
            self._rehearse()
            after = leaves_of(self.layout)
            if len(before) == len(after) and all(a is b for a, b in zip(before, after, strict=True)):
                break
        written = {storage_of(self.subgraph.leaves[i]) for i in self.subgraph.written}
        held = [each for each in (*self.aliased, *copied_by(self.layout, carried)) if each is not None]
        if not follows_data and any(storage_of(each) in written for each in held):
            raise Refusal("a dynamic loop writes to a tensor that a variable or a list also holds. Clone it")

    def _rehearse(self) -> None:
        subgraph = self.subgraph
        with subgraph.rehearsal() as visit:
            tensors = [slot.zeros() for slot in slots_of(self.layout)]
            going, *results = self._trip(visit, as_tensor(0), tensors)
            self.stops_early |= going is not True
            if any(storage_of(each) in visit.interpreter.effects.written for each in tensors):
                raise Refusal("a variable is both written in place and assigned in a dynamic loop. Do only one")
            self.layout = merge(self.layout, subgraph.layout_of(tuple(results), visit))
            if any(size is None for slot in slots_of(self.layout) for size in slot.shape):
                raise Refusal("a dynamic loop carries a tensor whose size follows the data. Keep it at one size")
            subgraph.note_containers(tuple(results), visit)
            grown = subgraph.appended(visit)
            self.lists = [(items, self._row_of(items, new)) for items, new in grown]
            copies = copied_by(self.layout, tuple(results)) + [new[0] for _, new in grown]
            self.aliased = subgraph.aliased_by(copies, visit)
            # What a trip hands on may be what it was given, and so what the loop started with.
            reached = {storage_of(each) for each in copies} | visit.interpreter.copied.keys()
            if any(storage_of(each) in reached for each in tensors):
                self.aliased += [None, *copied_by(self.layout, self.carried)]
        subgraph.refuse_reshaping()

    def _row_of(self, items: ScriptList, new: list[Any]) -> Slot:
        if is_concrete(self.limit) and self.limit >= _NO_LIMIT:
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
            elif self.limit_as_size is not None:  # So that x[i : i + 1] has one row.
                tensor, dim = self.limit_as_size
                torch._check(trip < visit.inside(tensor).size(dim))
        carried = unpack(visit.inside(self.layout), iter(tensors))
        visit.interpreter.note_copied_containers(carried)
        return visit.run(self.body, [trip, *carried])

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
            pairs = zip(rows, subgraph.appended(visit), strict=True)
            return (
                counter + 1,
                as_tensor(False if going is UNSET else going).clone(),
                *pack(self.layout, tuple(results), dict(zip(slots, tensors, strict=True))),
                *(buffer.index_put((place,), new.unsqueeze(0)) for buffer, (_, (new,)) in pairs),
                *subgraph.effects_of(visit),
            )

        if not self.interpreter.is_rehearsal:
            state = torch.ops.higher_order.while_loop(goes_on, step, state, (*operands, as_tensor(self.limit)))
        remaining = iter(state[2:])
        values = unpack(self.layout, remaining)
        subgraph.part_containers(values, self.carried)
        for items, _ in self.lists:
            self.interpreter.note_change(items)
            self._extend(items, next(remaining), state[0], self.stops_early or condition is not True)
        subgraph.apply_effects(remaining)
        if not self.follows_data:
            may_skip = _known(condition) is None or _known(self.first_trip < self.limit) is None
            aliased = self.aliased + (copied_by(self.layout, self.carried) if may_skip else [])
            _note_lost_aliases(self.interpreter, aliased, copied_by(self.layout, values))
        return list(values)

    def _extend(self, items: ScriptList, buffer: torch.Tensor, counter: torch.Tensor, may_be_short: bool) -> None:
        if may_be_short:
            count = (counter - self.first_trip).item()
            torch._check(count >= 0)
            torch._check(count <= buffer.size(0))
            buffer = buffer.narrow(0, 0, count)  # type: ignore[arg-type]
        earlier = [items.rows] if items.rows is not None else [each.unsqueeze(0) for each in items.items]
        items.known_items, items.rows = None, torch.cat([*earlier, buffer]) if earlier else buffer
        self.interpreter.note_copies(items)
