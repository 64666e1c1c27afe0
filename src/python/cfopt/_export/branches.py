"""Runs one side of an If if its condition is known, and otherwise records a torch.cond."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from .._errors import Error
from .layout import copied_by, merge, pack, slots_of, unpack
from .subgraph import Subgraph, Visit, unrecorded
from .values import Refusal, Truth, as_tensor, follows_sizes, is_concrete, truth_of

if TYPE_CHECKING:
    from .interpreter import Interpreter


def branch(interpreter: Interpreter, node: Any, condition: Any) -> list[Any]:
    if truth_of(condition) is None:
        try:
            recorder = _Branch(interpreter, node, sizes_may_differ=not follows_sizes(condition))
        except (Refusal, Error):
            if not follows_sizes(condition):
                raise
        else:
            # A test of sizes that only raises is a constraint on the inputs, which export knows how to state.
            if not (any(recorder.raised) and follows_sizes(condition)):
                return recorder.record(condition)
    return interpreter.run(list(node.blocks())[0 if condition else 1], [])


class _Branch:
    def __init__(self, interpreter: Interpreter, node: Any, sizes_may_differ: bool) -> None:
        self.interpreter, self.blocks, self.subgraph = interpreter, list(node.blocks()), Subgraph(interpreter, node)
        self.is_lowered = node.hasAttribute("cfopt_lowered")
        subgraph, sides = self.subgraph, []
        for block in self.blocks:
            with subgraph.rehearsal() as visit:
                sides.append((visit.run(block, []), visit))
                subgraph.note_containers(*sides[-1])
                if subgraph.changed(visit):
                    refusal = Refusal("a list changes under a dynamic condition. Write into a tensor of fixed size")
                    if not sizes_may_differ:
                        raise refusal
                    subgraph.hold(visit, refusal)
        self.raised = [visit.raised for _, visit in sides]
        sides = [(self._with_lists(results, visit), visit) for results, visit in sides]
        self.rehearsed = [results for results, _ in sides]
        with unrecorded():
            self.layout = merge(subgraph.layout_of(*sides[0]), subgraph.layout_of(*sides[1]), sizes_may_differ)
        self.aliased: list[Any] = []
        for results, visit in sides:
            self.aliased += subgraph.aliased_by(copied_by(self.layout, results), visit)

    def _with_lists(self, results: tuple[Any, ...], visit: Visit) -> tuple[Any, ...]:
        return *results, *map(visit.inside, self.subgraph.held)

    def _rehearsed_results(self) -> list[torch.Tensor]:
        slots, room = slots_of(self.layout), self.interpreter.room
        results = [slot.zeros(is_rehearsed=True) for slot in slots]
        if room.is_allowed:
            sides = [pack(self.layout, each, {}) for each in self.rehearsed]
            for slot, result, *options in zip(slots, results, *sides, strict=True):
                for dim in slot.varying_dims():
                    room.note_choice(result.size(dim), [each.size(dim) for each in options])
        return results

    def record(self, condition: Any) -> list[Any]:
        subgraph, slots = self.subgraph, slots_of(self.layout)
        subgraph.refuse_reshaping()
        unset = [slot for slot in slots if slot.may_be_unset and not all(map(is_concrete, slot.shape))]

        is_flag: list[bool] = []

        def side(block: Any) -> Any:
            def function(*operands: Any) -> tuple[torch.Tensor, ...]:
                visit = subgraph.visit(operands[len(unset) :])
                fillers = dict(zip(unset, operands, strict=False))
                values = self._with_lists(visit.run(block, []), visit)
                results = *pack(self.layout, values, fillers), *subgraph.effects_of(visit)
                # torch.cond has no backward pass if any result is not a float, and flags are the usual such result.
                is_flag[:] = [each.dtype == torch.bool for each in results]
                return tuple(each.float() if each.dtype == torch.bool else each for each in results)

            return function

        if self.interpreter.is_rehearsal:
            results = self._rehearsed_results() + _rehearsed_effects(subgraph)
        elif slots or subgraph.written or subgraph.must_run:
            operands = (*(slot.zeros() for slot in unset), *subgraph.operands())
            results = torch.ops.higher_order.cond(as_tensor(condition), *map(side, self.blocks), operands)
            results = [each.ne(0) if flag else each for each, flag in zip(results, is_flag, strict=True)]
        else:
            results = []
        remaining = iter(results)
        values = unpack(self.layout, remaining)
        subgraph.apply_effects(remaining)
        count = len(values) - len(subgraph.held)
        subgraph.store_held(values[count:])
        subgraph.part_containers(values[:count])
        if all(self.raised):
            raise self.raised[0]  # type: ignore[misc]
        if not (self.is_lowered and isinstance(condition, Truth)):
            self.interpreter.note_lost_aliases(self.aliased, copied_by(self.layout, values))
        return list(values[:count])


def _rehearsed_effects(subgraph: Subgraph) -> list[torch.Tensor]:
    return [subgraph.leaves[i].clone() for i in subgraph.written] + [
        torch.ones((), dtype=torch.bool)
    ] * subgraph.must_run
