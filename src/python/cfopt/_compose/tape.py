"""Carries autograd's record of a node from the forward graph of torch.compile to its backward graph.

Only tensors pass between the two, so the record hangs on the memory of one, the token. It holds none of the memory that
those graphs own, which they may use for something else in between.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge, saved_tensors_hooks

from .._capture.tensors import memory_key
from .nodes import Flags, NewSize, Node, Pullback


class _Tape:
    def __init__(self, node: Node, wanted: tuple[int, ...], inputs: Sequence[Tensor]) -> None:
        starts = [each.detach().requires_grad_(i in wanted) for i, each in enumerate(inputs)]
        places = {each._cdata: i for i, each in enumerate(starts)}
        foreign, held = set(map(memory_key, inputs)), set()
        self.inputs = given = list(starts)  # Only while a pass lasts.

        def pack(tensor: Tensor) -> Tensor | int:
            if tensor._cdata in places:
                return places[tensor._cdata]
            if (memory := memory_key(tensor)) in foreign:
                return tensor.detach().clone()
            held.add(memory)
            return tensor.detach()

        with (
            torch.enable_grad(),
            saved_tensors_hooks(pack, lambda saved: given[saved] if type(saved) is int else saved),
        ):
            results = node.run(starts)
        given.clear()
        self.starts = {i: get_gradient_edge(starts[i]) for i in wanted}
        self.ends = [get_gradient_edge(each) if each.requires_grad else None for each in results]
        self.results = [each.detach().clone() if memory_key(each) in held else each.detach() for each in results]


def new_token() -> Tensor:
    return torch.ones((), dtype=torch.bool, device="cpu")


@dataclass(frozen=True)
class Taped(Node):
    """It gives the results of `node`, and then the token."""

    node: Node
    wanted: tuple[int, ...]

    def __post_init__(self) -> None:
        vars(self).update(draws=self.node.draws, is_repeatable=self.node.is_repeatable)

    def mapped(self, is_batched: Flags, randomness: str) -> Node:
        """Without the token, which has no batch."""
        return self.node.mapped(is_batched, randomness)

    def outline(self) -> str:
        return f"{self.node.outline()} and a token"

    def empty_results(self, inputs: Sequence[Tensor], new_size: NewSize) -> list[Tensor]:
        return [*self.node.empty_results(inputs, new_size), new_token()]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not self.wanted:
            return [*self.node.run(inputs), new_token()]
        tape, token = _Tape(self.node, self.wanted, inputs), new_token()
        results, tape.results = tape.results, []
        vars(token.untyped_storage())["tape"] = tape
        return [*results, token]


@dataclass(frozen=True)
class Replay(Node):
    """It takes the inputs of `pullback`, and then the token. If that is a copy, the forward pass runs again."""

    pullback: Pullback

    draws = False
    is_repeatable = True

    def needs_batch(self, position: int) -> bool:
        return self.pullback.needs_batch(position)

    def mapped(self, is_batched: Flags, randomness: str) -> Node:
        return Replay(self.pullback.mapped(is_batched[:-1], randomness))

    def outline(self) -> str:
        return self.pullback.outline()

    def empty_results(self, inputs: Sequence[Tensor], new_size: NewSize) -> list[Tensor]:
        return self.pullback.empty_results(inputs, new_size)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        pullback, (*operands, token) = self.pullback, inputs
        tape = vars(token.untyped_storage()).get("tape") if token.dim() == 0 else None
        if tape is None or torch.is_grad_enabled() or not tape.starts.keys() >= set(pullback.wanted):
            return pullback.run(operands)
        tape.inputs[:] = operands
        try:
            return pullback.between([tape.ends[i] for i in pullback.given], tape.starts, operands, False)
        finally:
            tape.inputs.clear()
