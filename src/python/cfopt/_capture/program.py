"""One capture, ready to run: its guard, its compiled graph, and what Python does before and after."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from .. import _native
from .._errors import SampleError
from . import attempts, effects, emission, heap, raising, results, signatures
from .inputs import Action, Step, as_written
from .kernels import Dims, Kernels
from .session import now
from .symbols import ABSENT

Compile = Callable[[Hashable, Callable[[], Any], Dims], Kernels]
REASON_TO_WAIT = "Python has to know what the samples did"


class Program:
    """Its guard finds the objects that `body` needs, and after them the inputs of the graph."""

    def __init__(self, result: Any, compile_graph: Compile) -> None:
        """Call it as the capture ends."""
        self.body = Body(result, compile_graph)
        steps = now.inputs.steps
        # By register, each tensor that it reads, with the dimension that may have any size.
        self.tensors = {
            each.source: now.inputs.free_dim(each.operand) for each in steps if each.action == Action.like_tensor
        }
        self.guard = now.inputs.guard(self.body.registers)
        self.steps, self.fingerprint = steps, self.body.fingerprint

    def fixes(self, register: int) -> bool:
        """Whether it holds for one value of that number alone."""
        return any(step.action == Action.equals and step.source == register for step in self.steps)

    def misfits(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Misfit]:
        return [Misfit(found, self.steps[step]) for step, found in self.guard.failures(args, kwargs)]


class Body:
    """It holds neither the model nor its tensors."""

    def __init__(self, result: Any, compile_graph: Compile) -> None:
        extra: list[int] = []
        packer = results.Packer(extra)
        packer.stacks = now.is_batched
        self.result = packer.pack(None if result is ABSENT else result)
        self.always_raises = result is ABSENT
        self._gives_a_list = type(result) is list and all(each is None or torch.is_tensor(each) for each in result)
        shown, choices = len(packer.outputs), len(packer.choices)
        packer.stacks = False
        self.effects = None if result is ABSENT else effects.Effects(packer) or None
        self.changes_state = self.effects is not None and self.effects.change_state
        if self.effects is not None and self.changes_state:
            shown, choices = self.effects.end_of_stores
        # Of the outputs that the caller gets to see, as results or as state.
        self.tensors = {position: each for position, each in packer.tensors.items() if position < shown}
        self.kinds, self.choices = packer.types[:shown], packer.choices[:choices]
        has_effects = self.effects is not None or effects.precede_an_error()
        errors = attempts.raise_at_exits()
        self.raises = bool(errors)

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
        self.kernels = compile_graph(of_graph, lambda: emission.to_torchscript(live, inputs), dims)
        self.text = str(self.kernels.function.graph) if now.scratch["is node"] else ""  # Not later: it runs operators.
        self.first_input = len(extra)
        self.registers = extra + [now.inputs.registers[each] for each in inputs]
        self.input_kinds: list[str] = [each.type for each in inputs]
        entries = [now.tensors.entries[originals[each]._cdata] if each in originals else None for each in inputs]
        self.input_sizes = [() if each is None else results.sizes_of(each) for each in entries]
        self.callbacks, self.draws, self.prints = now.callbacks, now.tensors.draws, "calls back" in now.scratch
        gives_history = any(each.has_gradient for each in packer.tensors.values())
        self.records_unasked = gives_history and now.hints.records and not now.scratch["caller records"]
        is_under_autocast = any(now.scratch["modes"][each][0] for each in heap.MODES.DEVICES)
        self.written = [i for i, each in enumerate(inputs) if each in now.tensors.written_inputs]
        self.written_with_gradient = [i for i in self.written if (entry := entries[i]) and entry.needs_gradient()]
        self.writes_samples = any(samples.get(each) for each in now.tensors.written_inputs)
        places = {each: i for i, each in enumerate(inputs) if not samples.get(each)}
        self._reseated = [places[each] for each in now.tensors.reseated_inputs if each in places]
        self.trained = [places[each] for each in now.tensors.trained_inputs if each in places]
        self._is_plain = not (is_under_autocast or self._reseated or self.trained or now.hints.records)
        self.differentiates, self._records = "differentiates" in now.scratch, now.scratch["may record"]
        written = [(len(extra) + i, originals[inputs[i]]) for i in self.written]
        gpu = next((each.device for each in originals.values() if each.is_cuda), None)
        self.awaited_gpu = gpu if now.is_batched and (self.effects is not None or packer.choices) else None
        self.failure = raising.Failure(errors, written, has_effects)

    def run(self, found: tuple[Any, ...], eagerly: raising.Eagerly) -> Any:
        """`found` is what the guard has given."""
        if self.awaited_gpu is not None:
            _native.require_no_capture(self.awaited_gpu, REASON_TO_WAIT)
        saved = self.failure.save(found) if self.failure.saves else None
        native, inputs = self.kernels.own, found[self.first_input :]
        self.kernels.latest = native
        try:
            outputs = (
                native.call_captured(inputs) if self._is_plain else self.run_with_care(native, inputs, self._records)
            )
        except SampleError as error:
            failed = error
        else:
            run = results.Run(outputs, found)
            result = self.result(run)
            if self.effects is not None:
                self.effects.carry_out(run)
            return result
        raise self.failure.as_in_eager_mode(failed, saved, eagerly)

    def run_with_care(self, native: Any, inputs: Sequence[Any], records: bool) -> Any:
        for place in self._reseated:
            inputs[place].data = inputs[place].data.clone()
        for place in self.trained:
            inputs[place].requires_grad_()
        if self.differentiates and torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                copies = [each.clone() if torch.is_tensor(each) and each.is_inference() else each for each in inputs]
                outputs = self.run_with_care(native, copies, records)
            for place in self.written:
                if copies[place] is not inputs[place]:
                    inputs[place].copy_(copies[place])
            return outputs
        with (
            torch._C._DisableAutocast(),
            torch.set_grad_enabled(records or self.differentiates),
        ):  # The graph has the casts.
            return native.call_captured(tuple(inputs))

    @property
    def is_pure(self) -> bool:
        """Whether the graph does all, and gives a list of tensors and Nones that is the same on each path."""
        return self.effects is None and not self.callbacks and self._gives_a_list


class Misfit:
    """A check that a call fails."""

    def __init__(self, found: Any, step: Step) -> None:
        action, expected = step.action, step.operand
        self.name, name = step.name, as_written(step.name)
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
