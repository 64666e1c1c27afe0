"""Turns a failure of the graph into the exception that eager mode raises, and leaves the state that it leaves.

Unless that is a `raise` of constants with no effect before it, it runs the failing sample again in eager mode
where it can, from the state that the call began in.
"""

from __future__ import annotations

import contextlib
import copy
import io
import re
import sys
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from .._errors import Refused, SampleError
from . import attempts, natives
from .graph import REFUSED
from .session import now

Eagerly = Callable[[int], Any]  # Takes the number of the sample.
_MAX_SAVED = 2**14  # Elements that each call may copy, only so that a message can show tensors.


class Failure:
    def __init__(self, errors: list[BaseException], written: list[tuple[int, torch.Tensor]], has_effects: bool) -> None:
        """`written` has the inputs that the graph may write, each with its place among what the guard gives."""
        constants = [each for each in errors if not natives.holds_data(each)]
        self._constants = {(attempts.class_name(each), str(each)): each.with_traceback(None) for each in constants}
        raised_at = {key: now.scratch.get(("raised", id(each)), [None])[0] for key, each in self._constants.items()}
        self._places = {key: f"{place[0]}:{place[1].lineno}: " for key, place in raised_at.items() if place}
        keys = Counter((attempts.class_name(each), str(each)) for each in constants)
        stated = {key: each for key, each in self._constants.items() if ("stated", id(each)) in now.scratch}
        self._exact = {key for key, each in stated.items() if not has_effects and (keys[key] == 1 or not vars(each))}
        self._classes = {attempts.class_name(each): type(each) for each in (*errors, torch.linalg.LinAlgError())}
        self._is_batched, self._written = now.is_batched, [place for place, _ in written]
        self._generators = [torch.default_generator, *now.tensors.generators] if now.tensors.draws else []
        self._has_gpu = any(each.is_cuda for each in now.tensors.originals.values())
        self._uses_cuda = now.tensors.draws and torch.cuda.is_initialized()

        is_small = not now.is_batched and sum(tensor.numel() for _, tensor in written) <= _MAX_SAVED
        is_worth_a_copy = has_effects or (len(constants) < len(errors) and is_small)
        is_pure, self._has_printed = not written and not now.tensors.draws, "calls back" in now.scratch
        self._repeats = is_pure or (is_worth_a_copy and not now.is_batched)
        self.saves = self._repeats and not is_pure

    def save(self, found: tuple[Any, ...]) -> Any:
        generators = [*self._generators, *(torch.cuda.default_generators if self._uses_cuda else ())]
        tensors = [found[place].detach() for place in self._written]
        return [(each, each.clone()) for each in tensors], [(each, each.get_state()) for each in generators]

    def without_rerun(self, failure: SampleError) -> BaseException:
        sample, name, message = failure.args
        return self._located(Refused(f"{message}.") if name == REFUSED else self._by_name(name, message), sample)

    def as_in_eager_mode(self, failure: SampleError, saved: Any, eagerly: Eagerly) -> BaseException:
        sample, name, message = failure.args
        # On a GPU, an operator would not raise that error again, and a bad index would end the CUDA context.
        is_unsafe = self._has_gpu and not name
        if name == REFUSED or not self._repeats or is_unsafe or (name, message) in self._exact:
            return self.without_rerun(failure)
        for tensor, old in saved[0] if saved else ():
            tensor.copy_(old)
        for generator, state in saved[1] if saved else ():
            generator.set_state(state)
        try:
            with contextlib.redirect_stdout(io.StringIO()) if self._has_printed else contextlib.nullcontext():
                eagerly(sample)
        except Exception as error:
            return self._located(error, sample)
        text = f"the captured program fails where eager mode does not, with {name or 'an error'}: {message}"
        hint = "Capture cannot follow something here, or a comparison lies within rounding of its threshold."
        return self._located(Refused(f"{self._places.get((name, message), '')}{text}\n{hint}"), sample)

    def _by_name(self, name: str, message: str) -> BaseException:
        if (name, message) in self._constants:
            error = self._constants[name, message]
            twin = type(error).__new__(type(error))
            twin.args, twin.__dict__ = error.args, copy.copy(vars(error))
            if sys.version_info >= (3, 11) and (name, message) in self._places:
                twin.add_note(f"{self._places[name, message]}raised here")
            return twin
        message = _in_eager_words(message) if not name else message
        is_index = "out of range" in message or ("out of bounds" in message and "with size" in message)
        guess = IndexError if is_index else torch.linalg.LinAlgError if "linalg." in message else RuntimeError
        kind: Any = self._classes.get(name, guess)
        if isinstance(kind.__str__, types.FunctionType):  # It would miss the attributes that its constructor sets.
            kind = type(kind.__name__, (kind,), {"__str__": BaseException.__str__})
        error = kind.__new__(kind)
        error.args = (message,)
        return error

    def _located(self, error: BaseException, sample: int) -> BaseException:
        return in_sample(error, sample) if self._is_batched else error


def _in_eager_words(message: str) -> str:
    """Of an operator's error, which the interpreter gives after a traceback of its own."""
    message = message.rpartition("\nRuntimeError: ")[2].strip()
    if found := re.fullmatch(
        r"select\(\): index (-?\d+) out of range for tensor of size \[(.*)\] at dimension (\d+)", message
    ):
        size = found[2].split(", ")[int(found[3])]
        return f"index {found[1]} is out of bounds for dimension {found[3]} with size {size}"
    return message


def in_sample(error: BaseException, sample: int) -> BaseException:
    is_plain = type(error).__str__ is BaseException.__str__ and len(error.args) <= 1
    if is_plain and all(isinstance(each, str) for each in error.args):
        error.args = (f"In sample {sample} of the batch:\n{error}",)
    return error
