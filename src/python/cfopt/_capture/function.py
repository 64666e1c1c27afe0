"""Plain Python under cfopt.compile or cfopt.vmap: finds the capture that fits each call, or makes one."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch

from .. import _trees
from .._errors import Error, Refused
from . import attempts, batches
from .attempts import Request
from .kernels import Dims, Kernels
from .program import REASON_TO_WAIT, Program
from .session import Hints

MAX_PROGRAMS = 64


class CapturedFunction:
    def __init__(
        self, model: Any, method: str, options: tuple[Any, ...], batching: tuple[Any, ...] | None, is_node: bool = False
    ) -> None:
        self._request, self._options, self._batching = Request(model, method, (), is_node=is_node), options, batching
        self._programs: list[Program] = []  # The latest first.
        self._kernels: weakref.WeakValueDictionary[Hashable, Kernels] = weakref.WeakValueDictionary()
        self._variables: set[str] = set()
        self._varying_dims: dict[str, int] = {}
        self._may_vary_dims = batching is None
        self.may_be_trained = False
        self._captures = 0
        self._reasons: list[str] = []
        self._single: CapturedFunction | None = None
        if batching is not None:
            _trees.check_dims(batching[0], "in_dims")
            _trees.check_dims(batching[1], "out_dims")
            if batching[2] not in ("error", "different", "same"):
                raise Error(f"randomness is '{batching[2]}'; choose 'error', 'different' or 'same'")

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, tuple[Any, ...]]:
        """The program for a call, and what its guard gives."""
        for program in (programs := self._programs):
            if (found := program.guard.check(args, kwargs)) is not None:
                if program is not programs[0]:
                    self._programs = [program, *(each for each in programs if each is not program)]
                return program, found
        return self._capture(args, kwargs)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        program, found = self.find(args, kwargs)
        body = program.body
        if self._batching is None:
            return body.run(found, lambda _: self._request.target()(*args, **kwargs))
        if body.changes_state:
            result = self._one_by_one(args, kwargs, body.writes_samples and torch.is_grad_enabled())
        else:
            result = body.run(found, lambda sample: self._request.target()(*self._batch(args).sample(sample), **kwargs))
        return self.placed(result)

    def placed(self, result: Any, movedim: Callable[..., Any] = torch.movedim) -> Any:
        """With the batch where `out_dims` wants it."""
        if self._batching is None or self._batching[1] == 0:
            return result
        return batches.placed(result, self._batching[1], movedim)

    def let_vary(self, numbers: set[str], dims: dict[str, int]) -> bool:
        """From now on, captures take any value for these, if they can. Gives whether that is news."""
        dims = dims if self._may_vary_dims else {}
        if is_news := not numbers <= self._variables or not dims.items() <= self._varying_dims.items():
            self._variables, self._varying_dims, self._programs = (
                self._variables | numbers,
                self._varying_dims | dims,
                [],
            )
        return is_news

    def fix_dims(self) -> bool:
        """From now on, captures are for one shape. Gives whether that is news."""
        if is_news := bool(self._varying_dims):
            self._varying_dims, self._may_vary_dims, self._programs = {}, False, []
        return is_news

    def explain(self) -> str:
        if not self._programs:
            return "It has not been called yet; how it runs depends on the arguments.\n"
        if self._batching is not None and self._programs[0].body.changes_state and self._single is not None:
            return "Sample by sample, since it changes Python objects. Each runs thus:\n" + self._single.explain()
        text = self._programs[0].body.kernels.explain()
        if self._programs[0].body.awaited_gpu is not None:
            text += f"  {REASON_TO_WAIT}, so each call waits for the GPU\n"
        if self._captures > 1 and self._reasons:
            text += f"Captured {self._captures} times, the last because {'; '.join(self._reasons)}.\n"
        return text

    def _batch(self, args: tuple[Any, ...]) -> batches.Batch:
        assert self._batching is not None
        return batches.Batch(args, self._batching[0], dataclasses.replace(self._request, args=args).parameter_names())

    def _one_by_one(self, args: tuple[Any, ...], kwargs: dict[str, Any], writes_copies: bool) -> Any:
        assert self._batching is not None
        if self._options[0]:
            raise Refused(
                "the program cannot run as one kernel: it changes Python objects that the samples share. "
                "Change that, or leave out fullkernel"
            )
        single = self._single = self._single or CapturedFunction(
            self._request.model, self._request.method, self._options, None
        )
        batch = self._batch(args)
        with batch.on_copies() if writes_copies else contextlib.nullcontext(batch.sample) as sample:
            return batch.one_by_one(lambda position: single.call(sample(position), kwargs), *self._batching[2:])

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, tuple[Any, ...]]:
        self._learn_from_misfits(args, kwargs)
        request = dataclasses.replace(self._request, args=args, kwargs=kwargs)
        if self._batching is not None:
            with attempts.undisturbed():
                request.args, request.samples = self._batch(args).stand_ins()
            request.is_ragged = self._batching[3]
        for _ in range(2):  # The first may see something being loaded on demand.
            program = attempts.capture(
                request,
                Hints(set(self._variables), dict(self._varying_dims), may_be_trained=self.may_be_trained),
                lambda result: Program(result, self._compile),
            )
            if (found := program.guard.check(args, kwargs)) is not None:
                break
        else:
            changes = "; ".join(each.text for each in program.misfits(args, kwargs))
            raise Refused(
                f"what the program reads changes while it is captured: {changes}. Pass that in as an argument."
            )
        self._programs = [program, *self._programs[: MAX_PROGRAMS - 1]]
        self._captures += 1
        return program, found

    def _learn_from_misfits(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """A number that is all that has changed becomes an input of the next graph."""
        misfits = [program.misfits(args, kwargs) for program in self._programs]
        by_numbers = [each for each in misfits if all(misfit.is_new_number for misfit in each)]
        nearest = min(by_numbers, key=len) if by_numbers else misfits[0] if misfits else []
        self._reasons = [each.text for each in nearest]
        if by_numbers:
            self._variables |= {each.name for each in nearest}

    def _compile(self, fingerprint: Hashable, make_graph: Callable[[], Any], dims: Dims) -> Kernels:
        """Captures that come to one graph share its kernels."""
        if (kernels := self._kernels.get(fingerprint)) is None:
            name = getattr(self._request.model, "__name__", "")
            name, batching = name if name.isidentifier() else "forward", self._batching and self._batching[2:]
            kernels = self._kernels[fingerprint] = Kernels(name, make_graph(), dims, self._options, batching)
        return kernels
