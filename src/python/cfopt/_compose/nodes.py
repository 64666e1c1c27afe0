"""Functions from flat tensors to flat tensors, whose forms can be told without running them."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._capture.program import Body
from .._capture.results import Run, Size, TensorOutput
from .._capture.symbols import DTYPES, KINDS
from .._errors import Error, Refused, SampleError

Flags = tuple[bool, ...]  # One for each input.
NewSize = Callable[[], Any]  # Gives a symbol for a size that follows the data.
_MAX_REPEATED = 2**26  # Elements that may be copied so that nested batches become one.


class Node(abc.ABC):
    draws: bool
    is_repeatable: bool  # A backward pass may run it again from the same inputs.

    @abc.abstractmethod
    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """On real tensors, which it does not write. Autograd records it."""

    @abc.abstractmethod
    def empty_results(self, inputs: Sequence[Tensor], new_size: NewSize) -> list[Tensor]: ...

    @abc.abstractmethod
    def mapped(self, is_batched: Flags, randomness: str) -> Node:
        """For inputs that have one more dimension in front. All its results have one."""

    @abc.abstractmethod
    def outline(self) -> str:
        """The same for nodes that do the same, in any process."""

    @property
    def must_run(self) -> bool:
        """Even if no result is used."""
        return False

    def for_rerun(self) -> Node:
        """Without the warnings that it has given already."""
        return self

    def needs_batch(self, position: int) -> bool:
        """Whether `mapped` needs this input to have that dimension."""
        return False


def obstacle_to(body: Body) -> str | None:
    """Why a capture cannot be a node."""
    if body.always_raises:
        return "it raises for all arguments of these shapes and dtypes. Call it in eager mode to see why"
    if body.choices:
        return f"what it gives or stores is {body.choices[0]}, by the data. Give that one kind on every path"
    if any(kind.endswith("[]") for kind in body.kinds):
        return "it gives a list whose length follows the data. Stack the list"
    if any(kind == "Tensor" and i not in body.tensors for i, kind in enumerate(body.kinds)):
        return (
            "it gives a tensor that is not dense, has attributes, or has a rank that follows the data. Give a plain one"
        )
    if body.kernels.batching and body.kernels.batching[1]:
        return "its results are ragged. Pad them, and give the lengths too"
    if body.trained:
        return "it sets `requires_grad` on a tensor from outside. Detach that first"
    return None


class _Objects(tuple[Any, ...]):
    """What the warnings and such of a call need from outside. Some have no hash."""

    def __hash__(self) -> int:
        return hash(tuple(map(id, self)))

    def __eq__(self, other: Any) -> bool:
        return list(map(id, self)) == list(map(id, other))


@dataclass(frozen=True)
class Call(Node):
    """It takes the inputs of the graph, numbers as 0-d tensors, and gives the results and then what it has written."""

    body: Body
    objects: _Objects
    levels: tuple[Flags, ...] = ()  # Of torch.vmap, the outermost first.
    randomness: tuple[str, ...] = ()  # For each level.
    is_rerun: bool = False

    @staticmethod
    def of(body: Body, found: Sequence[Any]) -> Call:
        is_needed = body.effects is not None and (body.effects.has_calls or not body.changes_state)
        objects = found[: body.first_input] if is_needed else ()
        return Call(body, _Objects(None if isinstance(each, Tensor) else each for each in objects))

    def __post_init__(self) -> None:
        vars(self).update(draws=self.body.draws, is_repeatable=not (self.body.draws or self.body.written))

    def mapped(self, is_batched: Flags, randomness: str) -> Node:
        if self.draws and randomness == "error":
            raise Error('the program draws random numbers under torch.vmap; pass randomness="different" or "same"')
        if self.body.changes_state or not all(is_batched[i] for i in self.body.written):
            raise Error("the program changes state that the samples of torch.vmap share; loop over the samples instead")
        return dataclasses.replace(self, levels=(is_batched, *self.levels), randomness=(randomness, *self.randomness))

    @property
    def must_run(self) -> bool:
        return self.body.raises or self.body.prints or (self.body.effects is not None and self.body.effects.has_calls)

    def for_rerun(self) -> Node:
        return dataclasses.replace(self, is_rerun=True)

    def outline(self) -> str:
        body = self.body
        return repr(
            (body.text, body.kinds, body.tensors, body.input_sizes, body.written, body.kernels.dims, self.levels)
        )

    def _batches(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Flags], list[Any]]:
        """The inputs with their own batch behind those of torch.vmap, which inputs each level has, and its size."""
        levels, moved, dims = list(self.levels), list(inputs), self.body.kernels.dims
        if self.body.kernels.batching is not None:
            for i, dim in enumerate(dims):
                outer = sum(each[i] for each in levels)
                moved[i] = moved[i].movedim(outer + dim, outer) if dim else moved[i]
            levels.append(tuple(dim is not None for dim in dims))
        sizes = []
        for depth, flags in enumerate(levels):
            i = flags.index(True)
            sizes.append(moved[i].size(sum(each[i] for each in levels[:depth])))
        return moved, levels, sizes

    def _forms(self, inputs: Sequence[Tensor]) -> list[TensorOutput]:
        forms, is_batched = self.body.tensors, self.levels or self.body.kernels.batching
        device = device_of(inputs if is_batched else ())
        return [
            forms[i] if i in forms else TensorOutput(DTYPES[KINDS[kind]], device, (), False)
            for i, kind in enumerate(self.body.kinds)
        ]

    def empty_results(self, inputs: Sequence[Tensor], new_size: NewSize) -> list[Tensor]:
        _, _, sizes = self._batches(inputs)
        known, results = self._varying_sizes(inputs), []
        for form in self._forms(inputs):
            own = [
                size if isinstance(size, int) else known[size] if size in known else new_size() for size in form.sizes
            ]
            results.append(torch.empty((*sizes, *own), dtype=form.dtype, device=form.device))
        return results + [inputs[i].new_empty(inputs[i].shape) for i in self.body.written]

    def _varying_sizes(self, inputs: Sequence[Tensor]) -> dict[Size, Any]:
        """What the inputs have for them now. A result's size that has varied as one of these is taken to be that."""
        known, ambiguous = dict[Size, Any](), set()
        moved, levels, _ = self._batches(inputs)
        for tensor, sizes, *has in zip(moved, self.body.input_sizes, *levels, strict=True):
            shape = tensor.shape[sum(has) :]
            if len(shape) != len(sizes) or any(
                isinstance(a, int) and a != b for a, b in zip(sizes, shape, strict=True)
            ):
                raise Error(f"this graph was recorded for other shapes than {list(tensor.shape)}; record it again")
            for size, found in zip(sizes, shape, strict=True):
                if known.setdefault(size, found) != found:
                    ambiguous.add(size)
        return {size: found for size, found in known.items() if size not in ambiguous and not isinstance(size, int)}

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        written, shapes = self.body.written, [each.shape for each in inputs]
        checked, known = vars(self).get("_latest", (None, {}))
        if shapes != checked:
            vars(self)["_latest"] = _, known = shapes, self._varying_sizes(inputs)
        copies = [each.clone() if i in written else each for i, each in enumerate(inputs)]
        results = self._run_in_place(copies)
        for position, form in self.body.tensors.items() if known else ():
            pairs = zip(form.sizes[::-1], results[position].shape[::-1], strict=False)
            if any((size if isinstance(size, int) else known.get(size, found)) != found for size, found in pairs):
                raise Refused(
                    "the shape of a result follows a dynamic size in a way that capture did not foresee. "
                    "Fix that size, with torch._dynamo.mark_static or dynamic=False."
                )
        return [*results, *(copies[i] for i in written)]

    def _run_in_place(self, inputs: list[Tensor]) -> list[Tensor]:
        kernels = self.body.kernels
        if not self.levels:
            return self._launch(kernels.own, inputs)
        moved, levels, sizes = self._batches(inputs)
        columns = list(zip(*levels, strict=True))
        randomness = {*self.randomness, *(kernels.batching or ())[:1]} if self.draws else {"error"}
        if len(levels) > 1 and sizes[0] > 0:
            partly = [each[(0,) * sum(has)] for each, has in zip(moved, columns, strict=True) if _is_partly(has, sizes)]
            is_large = math.prod(sizes) * sum(each.numel() for each in partly) > _MAX_REPEATED
            if is_large or self.body.written or len(randomness) > 1:
                return self._one_by_one(inputs, sizes[0])
        flat = [_as_one_batch(each, has, sizes) for each, has in zip(moved, columns, strict=True)]
        native = kernels.for_batches(tuple(0 if any(has) else None for has in columns), randomness.pop())
        return [each.unflatten(0, sizes) for each in self._launch(native, flat)]

    def _one_by_one(self, inputs: list[Tensor], count: int) -> list[Tensor]:
        inner = dataclasses.replace(self, levels=self.levels[1:], randomness=self.randomness[1:])
        devices = {each.device for each in inputs if each.is_cuda}
        rows = []
        for row in range(count):
            repeats = self.draws and self.randomness[0] == "same" and row + 1 < count
            with torch.random.fork_rng(devices, enabled=repeats):
                pairs = zip(inputs, self.levels[0], strict=True)
                rows.append(inner._run_in_place([each[row] if has else each for each, has in pairs]))
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    def _launch(self, native: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        body = self.body
        given = [
            each if kind == "Tensor" else KINDS[kind](each.item())
            for each, kind in zip(inputs, body.input_kinds, strict=True)
        ]
        body.kernels.latest = native
        try:
            outputs = body.run_with_care(native, given, torch.is_grad_enabled())
        except SampleError as failure:
            raise body.failure.without_rerun(failure) from None
        if body.effects is not None and not self.is_rerun:
            run = Run(outputs, self.objects)
            body.effects.call(run) if body.changes_state else body.effects.carry_out(run)
        if len(body.tensors) == len(body.kinds):
            return list(outputs[: len(body.kinds)])
        pairs = zip(outputs, self._forms(inputs), strict=False)
        return [torch.as_tensor(each, dtype=form.dtype, device=form.device) for each, form in pairs]


def device_of(inputs: Sequence[Tensor]) -> torch.device:
    return next((each.device for each in inputs if not each.is_cpu), torch.device("cpu"))


def _is_partly(has: Flags, sizes: list[int]) -> bool:
    return any(has) and not all(has) and 0 not in sizes


def _as_one_batch(tensor: Tensor, has: Flags, sizes: list[int]) -> Tensor:
    if not any(has):
        return tensor
    for depth in (depth for depth, flag in enumerate(has) if not flag):
        tensor = tensor.unsqueeze(depth)
    return tensor.expand(*sizes, *tensor.shape[len(sizes) :]).flatten(0, len(sizes) - 1)


@dataclass(frozen=True)
class Pullback(Node):
    """From the inputs of `forward` and the gradients of the results `given` to those of the inputs `wanted`."""

    forward: Node
    count: int  # Of the inputs of `forward`.
    given: tuple[int, ...]
    wanted: tuple[int, ...]

    draws = False
    is_repeatable = True

    def needs_batch(self, position: int) -> bool:
        return position >= self.count or position in self.wanted or self.forward.needs_batch(position)

    def mapped(self, is_batched: Flags, randomness: str) -> Pullback:
        return dataclasses.replace(self, forward=self.forward.mapped(is_batched[: self.count], randomness))

    def outline(self) -> str:
        return f"{self.forward.outline()} from {self.given} to {self.wanted}"

    def empty_results(self, inputs: Sequence[Tensor], new_size: NewSize) -> list[Tensor]:
        return [inputs[i].new_empty(inputs[i].shape) for i in self.wanted]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not self.forward.is_repeatable:
            raise Error(
                "this backward pass has to run the program again, which draws random numbers or writes to tensors. "
                "Differentiate it outside torch.func, or record the graph with inputs that require gradients"
            )
        is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        with torch.inference_mode(False), torch.enable_grad():
            starts = [_start(each, is_recorded) if i in self.wanted else each for i, each in enumerate(inputs)]
            results = self.forward.for_rerun().run(starts[: self.count])
        ends = [results[i] if results[i].requires_grad else None for i in self.given]
        return self.between(ends, starts, inputs, is_recorded)

    def between(self, ends: list[Any], starts: Sequence[Any], inputs: Sequence[Tensor], records: bool) -> list[Tensor]:
        """`ends` has a tensor, an edge or None for each that is given, and `starts` one for each input."""
        pairs = [pair for pair in zip(ends, inputs[self.count :], strict=True) if pair[0] is not None]
        found: Sequence[Tensor | None] = [None] * len(self.wanted)
        if pairs:
            outputs, gradients = zip(*pairs, strict=True)
            wanted = [starts[i] for i in self.wanted]
            found = torch.autograd.grad(outputs, wanted, gradients, True, records, allow_unused=True)
        return [
            torch.zeros_like(inputs[i]) if each is None else each for i, each in zip(self.wanted, found, strict=True)
        ]


def _start(tensor: Tensor, is_recorded: bool) -> Tensor:
    """Each input gets a name of its own, since one tensor may stand in several, or in another's history."""
    if is_recorded and tensor.requires_grad:
        return tensor.view_as(tensor)
    return (tensor.clone() if tensor.is_inference() else tensor).detach().requires_grad_()
