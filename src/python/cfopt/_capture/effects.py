"""What a call leaves behind in Python: stores to objects from outside, and calls that were put off, as of `warn`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from . import containers, heap, merging, paths
from .results import Builder, Packer, Run
from .session import now
from .symbols import ABSENT, KINDS, Choice, is_immutable, operand


def changes() -> Iterator[tuple[Any, Any, Any]]:
    """Each outer container that differs now, with a key and its value; for a sequence, with None and its contents."""
    for original in list(now.heap.originals.values()):
        container = original.container
        if not now.heap.is_outer(container):
            continue
        contents = heap.contents_of(container)
        if container is heap.MODES:
            if contents != original.contents:
                yield container, None, contents
        elif isinstance(container, heap.SEQUENCES):
            if not merging.are_same_contents(original.contents, contents):
                yield container, None, contents
        else:
            for key in merging.changed_keys(container, original.contents, contents):
                yield container, key, contents.get(key, ABSENT)


def precede_an_error() -> bool:
    for each in now.exits:
        each.path.resume()
        if now.deferred or now.inputs.tails or any(changes()):
            return True
    return False


def is_scratch(container: Any, key: Any, value: Any) -> bool:
    """Whether each call writes this same constant there, whatever it finds, so that no call sees another's write."""
    return isinstance(container, dict) and not now.inputs.has_read(container, key) and is_immutable(value)


def put_off(function: Any, subject: Any, *args: Any) -> None:
    """Changes an object that capture cannot undo a change of, by `function(subject, *args)` after the run."""
    now.scratch["changes state"] = True
    containers.store(now.deferred, (function, id(subject), *args[:-1]), (subject, *args))


def as_put_off(function: Any, subject: Any, key: Any, otherwise: paths.Thunk) -> Any:
    """The last argument of that call, on the paths that have put one off."""
    return containers.look_up(now.deferred, (function, id(subject), key), lambda args: args[-1], otherwise)


class Effects:
    def __init__(self, packer: Packer) -> None:
        self._stores: list[tuple[Builder, Builder, Builder, Builder]] = []
        self.change_state = bool(now.inputs.tails or now.scratch.get("changes state"))
        for container, key, value in changes():
            self.change_state |= not is_scratch(container, key, value)
            # Where a merge has only handed on the old tensor, a kernel gives a copy of it.
            is_written = now.assigned.get((id(container), key), True) if isinstance(container, dict) else True
            self._stores.append((packer.outer(container), *map(packer.pack, (key, value, is_written))))  # type: ignore[arg-type]
        self._tails = [(packer.outer(outer), packer.pack(tail)) for outer, tail in now.inputs.tails.values()]
        self._types = packer.types
        self._calls: list[tuple[Any, Builder, Builder | None, bool]] = []
        for (function, *_), args in dict(now.deferred).items():
            is_reached = paths.split(args, lambda each: each is not ABSENT) if now.is_batched else None
            flags = None if is_reached is None else packer.output(operand(is_reached), "bool", bool)
            first = len(packer.outputs) + (type(args) is Choice)
            self._calls.append((function, packer.pack(args), flags, len(packer.outputs) == first))

    def __bool__(self) -> bool:
        return self.change_state or bool(self._stores or self._calls)

    def carry_out(self, run: Run) -> None:
        stores = [
            (container(run), key(run), value(run)) for container, key, value, flag in self._stores if flag(run) is True
        ]
        for container, key, value in stores:
            if container is heap.MODES or isinstance(container, heap.SEQUENCES):
                heap.assign(container, value)
            elif value is not ABSENT or key in heap.contents_of(container):
                heap.write_entry(container, key, value)
        for outer, tail in self._tails:
            list.extend(outer(run), tail(run))
        for function, args, flags, is_constant in self._calls:
            for each in [run] if flags is None else self._runs_of_samples(run, flags(run), is_constant):
                if (given := args(each)) is not ABSENT:
                    function(*given)

    def _runs_of_samples(self, run: Run, flags: torch.Tensor, only_first: bool) -> Iterator[Run]:
        for sample in flags.nonzero()[: 1 if only_first else None, 0].tolist():
            rows = [
                None if kind.endswith("[]") else each[sample]
                for each, kind in zip(run.outputs, self._types, strict=True)
            ]
            yield Run(
                [each.item() if kind in KINDS else each for each, kind in zip(rows, self._types, strict=True)],
                run.found,
            )
