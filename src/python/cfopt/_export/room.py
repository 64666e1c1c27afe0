"""A torch.while_loop whose state changes its sizes from trip to trip, which the stock one does not allow.

Each such tensor is carried in a buffer, with its sizes beside it. Where the growth of a trip and the most trips are
known, so is the size of the buffer. Otherwise an outer loop first tries larger and larger ones until the state fits.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch

from .values import Refusal, as_size_from, as_tensor, leading
from .while_loop import while_loop

_SPARE = 32  # So that a short loop fits at the first try.
Tensors = Sequence[torch.Tensor]


@dataclass
class Room:
    """Shared by all interpreters of one trace."""

    is_allowed: bool = False
    was_wanted: bool = False
    _most: dict[sympy.Expr, sympy.Expr] = field(default_factory=dict)  # By a size that a branch has chosen.

    def want(self, refusal: Refusal) -> None:
        self.was_wanted = True
        if not self.is_allowed:
            raise refusal

    def note_choice(self, size: Any, options: Sequence[Any]) -> None:
        self._most[size.node.expr] = sympy.Max(*map(self._most_of, options))

    def growth(self, before: Any, after: Any) -> int | None:
        """The most that a size grows by, if that is a constant."""
        step = self._most_of(after) - self._most_of(before)
        return max(int(step), 0) if step.is_number else None

    def _most_of(self, size: Any) -> sympy.Expr:
        return sympy.sympify(size.node.expr if isinstance(size, torch.SymInt) else size).xreplace(self._most)


@dataclass
class RoomyLoop:
    goes_on: Callable[..., torch.Tensor]  # It must not read a tensor whose sizes vary.
    step: Callable[..., Tensors]
    varying: list[tuple[int, int]]  # Each a position in the state, and a dimension.

    def run(self, state: Tensors, operands: Sequence[Any], gains: list[Any] | None) -> Tensors:
        """`gains` has the most that each size grows by in all, if that is known. If not, the loop runs repeatedly."""
        if gains is None:
            capacities = [as_size_from(each) for each in self._search(state, operands)]
        else:
            capacities = [state[at].size(dim) + gain for (at, dim), gain in zip(self.varying, gains, strict=True)]
        buffers, sizes = self._run_at(capacities, state, operands)
        torch.ops.aten._assert_async.msg(self._fit(buffers, sizes), "a tensor has outgrown the room that it was given")
        return self._contents(buffers, sizes)

    def _search(self, state: Tensors, operands: Sequence[Any]) -> Tensors:
        count = len(self.varying)

        def try_again(_: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
            capacities, start, others = rest[:count], rest[count : count + len(state)], rest[count + len(state) :]
            buffers, sizes = self._run_at([as_size_from(each) for each in capacities], start, others)
            overflows = ~self._fit(buffers, sizes)
            pairs = zip(capacities, sizes, strict=True)
            return overflows, *(torch.maximum(capacity, size * 2 * overflows.long()) for capacity, size in pairs)

        first = as_tensor(True), *(size * 2 + _SPARE for size in self._sizes(state))
        found = torch.ops.higher_order.while_loop(
            lambda again, *_: again.clone(), try_again, first, (*state, *operands)
        )
        return list(found[1:])

    def _run_at(self, capacities: list[Any], state: Tensors, operands: Sequence[Any]) -> tuple[Tensors, Tensors]:
        """It stops at the first size that exceeds its capacity."""
        count, end = len(state), len(state) + len(self.varying)

        def goes_on(*values: Any) -> torch.Tensor:
            return self.goes_on(*values[:count], *values[end:]) & self._fit(values[:count], values[count:end])

        def step(*values: Any) -> tuple[torch.Tensor, ...]:
            following = self.step(*self._contents(values[:count], values[count:end]), *values[end:])
            return *self._buffers(following, [values[at].size(dim) for at, dim in self.varying]), *self._sizes(
                following
            )

        start = *self._buffers(state, capacities), *self._sizes(state)
        ended = while_loop(goes_on, step, start, operands)
        return ended[:count], ended[count:]

    def _sizes(self, state: Tensors) -> list[torch.Tensor]:
        return [as_tensor(state[at].size(dim)) for at, dim in self.varying]

    def _fit(self, buffers: Tensors, sizes: Tensors) -> torch.Tensor:
        pairs = zip(sizes, self._sizes(buffers), strict=True)
        return functools.reduce(operator.and_, [size <= capacity for size, capacity in pairs])

    def _buffers(self, state: Tensors, capacities: list[Any]) -> list[torch.Tensor]:
        buffers = list(state)
        for (at, dim), capacity in zip(self.varying, capacities, strict=True):
            tensor = buffers[at]
            spare = tensor.new_zeros((*tensor.shape[:dim], 1, *tensor.shape[dim + 1 :]))
            places = torch.minimum(torch.arange(capacity), as_tensor(tensor.size(dim)))
            buffers[at] = torch.cat([tensor, spare], dim).index_select(dim, places.to(tensor.device))
        return buffers

    def _contents(self, buffers: Tensors, sizes: Tensors) -> list[torch.Tensor]:
        state = list(buffers)
        for (at, dim), size in zip(self.varying, sizes, strict=True):
            state[at] = leading(state[at], dim, size)
        return state
