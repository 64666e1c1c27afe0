"""cfopt.bench: what a model gains, on its own arguments."""

from __future__ import annotations

import contextlib
import inspect
import math
import time
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from . import _trees
from ._capture import heap
from ._capture.attempts import Request
from ._capture.batches import Batch, placed
from ._capture.function import CapturedFunction
from ._compiled import Compiled, compile, vmap
from ._errors import Error
from ._runner import Runner

_MOST_CALLS = 1000
# Relative to the largest element of a result. They are wide, since a solver's roundings add up.
_TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-4, torch.float64: 1e-7}


@dataclass(frozen=True)
class Benchmark:
    """What `bench` has found. Times are in seconds, for the whole call.

    Attributes:
        samples: the size of the batch, and 1 without one.
        checked: the samples that eager mode has run, from which its time is scaled.
        differing: which of those differ. None if the model draws random numbers.
        eager_seconds: the time of eager mode.
        seconds: the time of a warm call.
        first_call_seconds: the time of the first call, with capture and compiling.
        explanation: what `Compiled.explain` gives.
    """

    samples: int
    checked: int
    differing: tuple[int, ...] | None
    eager_seconds: float
    seconds: float
    first_call_seconds: float
    explanation: str

    @property
    def agrees(self) -> bool | None:
        """Whether no checked sample differs. None if the model draws random numbers."""
        return None if self.differing is None else not self.differing

    @property
    def speedup(self) -> float:
        """The time of eager mode over that of a warm call."""
        return self.eager_seconds / self.seconds

    def __str__(self) -> str:
        scaled = f", scaled from {self.checked:,} of {self.samples:,} samples" * (self.checked < self.samples)
        ratio = (
            f"{_figure(self.speedup)} times as fast"
            if self.speedup >= 1
            else f"{_figure(1 / self.speedup)} times slower"
        )
        return "\n".join(
            [
                self._verdict(),
                f"eager mode  {_figure(self.eager_seconds * 1e3)} ms{scaled}",
                f"cf-opt      {_figure(self.seconds * 1e3)} ms, {ratio}",
                f"first call  {_figure(self.first_call_seconds * 1e3)} ms, with capture and compiling",
                self.explanation.rstrip(),
            ]
        )

    def _verdict(self) -> str:
        if self.differing is None:
            return "Not checked against eager mode: the model draws random numbers."
        if not self.differing:
            return "It agrees with eager mode" + f" on {self.checked:,} samples" * (self.samples > 1) + "."
        where = f" on {len(self.differing):,} of {self.checked:,} samples, first on sample {self.differing[0]}"
        return (
            f"It DIFFERS from eager mode{where * (self.samples > 1)}. "
            "A comparison within rounding of its threshold can cause that; try float64."
        )


def _figure(number: float) -> str:
    return f"{number:,.{max(0, 2 - math.floor(math.log10(number)))}f}"


def bench(
    model: Any, args: Sequence[Any], in_dims: Any = 0, *, seconds: float = 1.0, quiet: bool = False, **options: Any
) -> Benchmark:
    """Checks cf-opt against eager mode, times both, and prints that with what ran where.

    Args:
        model: as for `vmap`. If it is what `vmap` or `compile` has given, its own options hold.
        args: a batch of arguments, or with `in_dims=None` those of one call, for `compile`.
        in_dims: as for `vmap`.
        seconds: about how long to time each. Eager mode runs as many samples as fit, spread over the batch.
        quiet: only give the result.
        options: those of `vmap` or `compile`.

    The arguments, the model's state and the random state stay as they are.
    """
    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of arguments, not a {type(args).__name__}. For one argument, write (x,).")
    if inspect.ismethod(model) and isinstance(
        owner := getattr(getattr(model, "explain", None), "__self__", None), Compiled
    ):
        model, args = owner, (model.__self__, *args)
    if not isinstance(model, Compiled):
        model = compile(model, **options) if in_dims is None else vmap(model, in_dims, **options)
    elif options:
        raise Error(f"the model has its options already; leave out {', '.join(options)}")
    with torch.random.fork_rng({each.device for each in _tensors_in(args) if each.is_cuda}):
        found = _Subject(model, tuple(args)).measure(seconds)
    if not quiet:
        print(found)
    return found


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [each for each in _trees.leaves_of(tree) if isinstance(each, torch.Tensor)]


def _copied(tree: Any) -> Any:
    return _trees.map_with_dims(lambda leaf, _: leaf.clone() if torch.is_tensor(leaf) else leaf, tree, None, "")


def _timed(call: Callable[..., Any], args: Sequence[Any]) -> tuple[float, Any]:
    devices = {each.device for each in _tensors_in(args) if each.is_cuda}

    def now() -> float:
        for each in devices:
            torch.cuda.synchronize(each)
        return time.perf_counter()

    start = now()
    result = call(*args)
    return now() - start, result


def _state_of(model: Any) -> list[Any]:
    """The tables and tensors of a Module, or of the Module of a method."""
    module = getattr(model, "__self__", model)
    parts = list(module.modules()) if isinstance(module, nn.Module) else []
    plain = [each for each in parts if not isinstance(each, torch.jit.ScriptModule)]
    tensors = [tensor for each in parts for tensor in (*each.parameters(False), *each.buffers(False))]
    return tensors + [value for each in plain for value in (vars(each), *vars(each).values())]


def _changed_by(runner: Runner, args: tuple[Any, ...]) -> list[Any]:
    """What the first call writes to, wherever that lies."""
    if not isinstance(runner.function, CapturedFunction):
        return []
    program, found = runner.function.find(args, {})
    first = program.body.first_input
    return [*(found[:first] if program.body.changes_state else ()), *(found[first + i] for i in program.body.written)]


@contextlib.contextmanager
def _kept(state: list[Any]) -> Iterator[None]:
    tables = [
        (each, heap.contents_of(each)) for each in state if isinstance(each, (dict, types.CellType, *heap.SEQUENCES))
    ]
    tensors = [(each, each.detach().clone()) for each in state if isinstance(each, torch.Tensor)]
    try:
        yield
    finally:
        for table, contents in tables:
            heap.assign(table, contents)
        for tensor, value in tensors:
            if tensor.shape != value.shape:
                tensor.data = value
            elif not tensor.equal(value):
                tensor.data.copy_(value)


class _Subject:
    def __init__(self, compiled: Compiled, args: tuple[Any, ...]) -> None:
        self._compiled, self._args, self._batching = compiled, args, compiled._cfopt.batching
        self._request = Request(compiled._cfopt.model, compiled._cfopt.method, args)

    def measure(self, seconds: float) -> Benchmark:
        args = _copied(self._args)
        capture, state = _timed(lambda *given: _changed_by(self._compiled._cfopt, given), args)
        state += [part for each in (self._request.model, *args) for part in _state_of(each)]
        with _kept(state):
            first_call, got = _timed(self._compiled, args)
            got = _copied(got)
            fastest = self._fastest(self._compiled, seconds)
        explanation, before = self._compiled.explain(), _random_states(self._args)
        with _kept(state):
            run = self._one_call if self._batching is None else self._samples
            samples, eager, agreements = run(got, seconds, explanation.startswith("Sample by sample"))
        draws = any(not a.equal(b) for a, b in zip(before, _random_states(self._args), strict=True))
        differing = None if draws else tuple(sorted(i for i, agrees in agreements.items() if not agrees))
        return Benchmark(samples, len(agreements), differing, eager, fastest, capture + first_call, explanation)

    def _fastest(self, call: Callable[..., Any], seconds: float) -> float:
        end, times = time.perf_counter() + seconds, list[float]()
        while not times or (time.perf_counter() < end and len(times) < _MOST_CALLS):
            times.append(_timed(call, _copied(self._args))[0])
        return min(times)

    def _one_call(self, got: Any, seconds: float, _: bool) -> tuple[int, float, dict[int, bool]]:
        agrees = _agree(got, self._request.target()(*_copied(self._args)))
        return 1, self._fastest(self._request.target(), seconds), {0: agrees}

    def _samples(self, got: Any, seconds: float, is_ordered: bool) -> tuple[int, float, dict[int, bool]]:
        assert self._batching is not None
        batch = Batch(_copied(self._args), self._batching[0], self._request.parameter_names())
        if batch.size == 0:
            raise Error("the batch is empty, so there is nothing to time")
        got = placed(got, self._batching[1], lambda tensor, _, dim: tensor.movedim(dim, 0))
        # Its own generator, so that the model's draws show.
        order = torch.arange(batch.size) if is_ordered else torch.randperm(batch.size, generator=torch.Generator())
        end, times, agreements = time.perf_counter() + seconds, list[float](), {}
        for position in map(int, order):
            if len(times) > 1 and time.perf_counter() > end:
                break
            elapsed, wanted = _timed(self._request.target(), batch.sample(position))
            times.append(elapsed)
            agreements[position] = _agree(got, wanted, position)
        warm = times[1:] or times
        return batch.size, sum(warm) / len(warm) * batch.size, agreements


def _random_states(args: tuple[Any, ...]) -> list[torch.Tensor]:
    devices = sorted({each.device for each in _tensors_in(args) if each.is_cuda}, key=str)
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, devices)]


def _parts_of(value: Any) -> list[Any] | None:
    is_object = hasattr(value, "__dict__") and not callable(value) and not torch.is_tensor(value)
    parts = _trees.children_of(value)
    return list(vars(value).values()) if parts is None and is_object else parts


def _agree(got: Any, wanted: Any, sample: int | None = None) -> bool:
    if got is wanted and not torch.is_tensor(got):
        return True
    if (parts := _parts_of(wanted)) is not None:
        ours = _parts_of(got) or []
        return len(ours) == len(parts) and all(_agree(a, b, sample) for a, b in zip(ours, parts, strict=True))
    if isinstance(got, torch.Tensor) and sample is not None:
        got = got[sample]
        wanted = wanted if torch.is_tensor(wanted) else torch.tensor(wanted, dtype=got.dtype, device=got.device)
    if isinstance(wanted, float) and isinstance(got, float):  # It may have come from a float32.
        got, wanted = torch.tensor(got, dtype=torch.float32), torch.tensor(wanted, dtype=torch.float32)
    if not isinstance(got, torch.Tensor) or not isinstance(wanted, torch.Tensor):
        return type(got) is type(wanted) and bool(got == wanted)
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return False
    tolerance = _TOLERANCES.get(wanted.real.dtype, 0)
    if not tolerance or not wanted.numel():
        return got.equal(wanted)
    scale = float(wanted.detach().abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(got, wanted, 0, tolerance * max(scale, tolerance**0.5), equal_nan=True)
