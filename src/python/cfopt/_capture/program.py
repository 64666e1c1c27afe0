"""One capture, ready to run: its guard, its compiled graph, and what Python does before and after."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from typing import Any

import torch

from .._errors import SampleError
from . import attempts, effects, emission, heap, raising, results, signatures
from .inputs import Action, as_written
from .session import now
from .symbols import ABSENT

Compile = Callable[[Hashable, Callable[[], Any], tuple[int | None, ...]], Any]


class Program:
    def __init__(self, result: Any, compile_graph: Compile) -> None:
        """Call it as the capture ends."""
        extra: list[int] = []
        packer = results.Packer(extra)
        packer.stacks = now.is_batched
        self._result = packer.pack(None if result is ABSENT else result)
        self._gives_a_list = type(result) is list and all(each is None or torch.is_tensor(each) for each in result)
        self._output_count = len(packer.outputs)
        packer.stacks = False
        self._effects = None if result is ABSENT else effects.Effects(packer) or None
        self.changes_state = self._effects is not None and self._effects.change_state
        has_effects = self._effects is not None or effects.precede_an_error()
        errors = attempts.raise_at_exits()

        now.top.outputs = [signatures.as_tuple(packer.outputs, packer.types)]
        live = emission.Live(now.top)
        originals = now.tensors.originals
        samples = {value: now.inputs.samples.get(id(tensor)) for value, tensor in originals.items()}
        inputs = [each for each in now.top.inputs if each in live.parts or samples.get(each)]
        for each in inputs:
            each.name = re.sub(r"^\d+$|\.", "_", as_written(now.inputs.name(now.inputs.registers[each])))
        dims = tuple(sample.dim if (sample := samples.get(each)) else None for each in inputs)

        of_graph = live.fingerprint(), dims, tuple(each.name for each in inputs)
        self.fingerprint: Hashable = of_graph[0], tuple(packer.outline)
        self.native = compile_graph(of_graph, lambda: emission.to_torchscript(live, inputs), dims)
        self._first_input = len(extra)
        self.guard = now.inputs.guard(extra + [now.inputs.registers[each] for each in inputs])
        self._steps = [(step.action, step.operand, step.name) for step in now.inputs.steps]
        self._callbacks = now.callbacks
        is_under_autocast = any(now.scratch["modes"][each][0] for each in heap.MODES.DEVICES)
        written = [
            (len(extra) + i, originals[each]) for i, each in enumerate(inputs) if each in now.tensors.written_inputs
        ]
        self.writes_samples = any(samples.get(each) for each in now.tensors.written_inputs)
        places = {each: len(extra) + i for i, each in enumerate(inputs) if not samples.get(each)}
        self._reseated = [places[each] for each in now.tensors.reseated_inputs if each in places]
        self._trained = [places[each] for each in now.tensors.trained_inputs if each in places]
        self._is_plain = not (is_under_autocast or self._reseated or self._trained or now.hints.records)
        self._differentiates, self._written = "differentiates" in now.scratch, [place for place, _ in written]
        self._records = now.scratch["may record"]
        self._failure = raising.Failure(errors, written, has_effects)

    def run(self, found: tuple[Any, ...], eagerly: raising.Eagerly) -> Any:
        """`found` is what the guard has given."""
        saved = self._failure.save(found) if self._failure.saves else None
        try:
            outputs = (
                self.native.call_captured(found[self._first_input :]) if self._is_plain else self._run_with_care(found)
            )
        except SampleError as error:
            failed = error
        else:
            run = results.Run(outputs, found)
            result = self._result(run)
            if self._effects is not None:
                self._effects.carry_out(run)
            return result
        raise self._failure.as_in_eager_mode(failed, saved, eagerly)

    def _run_with_care(self, found: tuple[Any, ...]) -> Any:
        for place in self._reseated:
            found[place].data = found[place].data.clone()
        for place in self._trained:
            found[place].requires_grad_()
        if self._differentiates and torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                copies = [each.clone() if torch.is_tensor(each) and each.is_inference() else each for each in found]
                outputs = self._run_with_care(tuple(copies))
            for place in self._written:
                if copies[place] is not found[place]:
                    found[place].copy_(copies[place])
            return outputs
        with torch._C._DisableAutocast(), torch.set_grad_enabled(self._records):  # The graph has the casts.
            return self.native.call_captured(found[self._first_input :])

    @property
    def is_pure(self) -> bool:
        """Whether the graph does all, and gives a list of tensors and Nones that is the same on each path."""
        return self._effects is None and not self._callbacks and self._gives_a_list

    def inputs_and_outputs(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[int | None]]:
        """Of a pure program: what the graph takes for `args`, and which of its outputs each element of the list is."""
        found = self.guard.check(args, {})
        return found[self._first_input :], self._result(results.Run(range(self._output_count), found))

    def misfits(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Misfit]:
        return [Misfit(found, *self._steps[step]) for step, found in self.guard.failures(args, kwargs)]


class Misfit:
    """A check that a call fails."""

    def __init__(self, found: Any, action: Any, expected: Any, name: str) -> None:
        self.name, name = name, as_written(name)
        self.is_new_number = action == Action.equals and type(expected) is type(found) in (int, float)
        if action == Action.equals and not isinstance(expected, bytes):
            self.text = f"{name} has changed from {expected!r} to {_shown(found)}"
        elif action == Action.like_tensor:
            self.text = f"{name} is now {_shown(found)}"
        else:
            self.text = f"{name} has changed"


def _shown(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        gradient = ", requiring a gradient" * value.requires_grad
        shape = "?" if value.is_nested else list(value.shape)
        return f"a tensor of {value.dtype} and shape {shape} on {value.device}{gradient}"
    return repr(value)[:60]
