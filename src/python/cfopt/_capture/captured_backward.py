"""The backward of a custom autograd.Function as a graph, for a backward kernel. Specialising asks for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import Refused
from . import attempts, callbacks, plain
from .custom_functions import Application, all_gradients
from .kernels import Dims, Kernels
from .program import Program
from .results import Run
from .session import Hints

_OTHER_NUMBERS = 1000


@dataclass
class CapturedBackward:
    """As CustomBackward in C++."""

    function: Any
    operands: list[int]
    gradients: list[int | None]
    application: Application  # A backward pass may outlive the capture that has registered it.
    program: Program
    args: tuple[Any, ...]

    def is_current(self) -> bool:
        with torch.no_grad():
            return self.program.guard.check(self.args, {}) is not None


def _uncompiled(_: Any, make_graph: Callable[[], Any], dims: Dims) -> Kernels:
    return Kernels("backward", make_graph(), dims, (), None)


def capture(results: list[Any], inputs: list[Any], saved: list[Any], key: int, _depth: int) -> CapturedBackward | str:
    """Takes the arguments of cf::custom_backward, as stand-ins. Gives a reason if there is no such graph."""
    application = callbacks.registered(key)
    kinds = application.rebuild.kinds
    if "bool" in kinds:
        return "its backward gets a Python bool that follows the data; save a tensor instead"

    def arguments(offset: int) -> tuple[Any, ...]:
        """Each Python number tells by its value where it stands among the operands."""
        for position, (each, kind) in enumerate(zip(saved, kinds, strict=True), len(results)):
            if kind != "Tensor":
                each.fill_(position + offset)
        context, outputs, _ = application.rebuild(saved)
        gradients = all_gradients(outputs, application.places, results, torch.zeros_like)
        return application.kind, context, gradients, application.inputs, inputs

    def captured(args: tuple[Any, ...], variables: set[str]) -> Program:
        request = attempts.Request(plain.backward_of, "forward", args)
        return attempts.capture(request, Hints(variables), lambda result: Program(result, _uncompiled))

    others, args = arguments(_OTHER_NUMBERS), arguments(0)
    try:
        program = captured(args, set())
        if variables := {each.name for each in program.misfits(others, {}) if each.is_new_number}:
            program = captured(args, variables)
    except Refused as refusal:
        return f"its backward cannot be captured: {refusal}"
    if program.guard.check(others, {}) is None:
        return "its backward needs to know a Python number that changes"
    if not program.body.is_pure:
        return "its backward does more than compute gradients"

    body, found = program.body, program.guard.check(args, {})
    given, gradients = found[body.first_input :], body.result(Run(range(len(body.kinds)), found))
    positions = {id(each): position for position, each in enumerate([*results, *saved])}
    if any(isinstance(each, torch.Tensor) and id(each) not in positions for each in given):
        return "its backward reads a tensor that it has not saved"
    operands = [positions[id(each)] if isinstance(each, torch.Tensor) else int(each) for each in given]
    return CapturedBackward(body.kernels.function, operands, gradients, application, program, args)
