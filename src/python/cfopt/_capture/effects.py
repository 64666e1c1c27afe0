"""What a call leaves behind in Python: stores to objects from outside, and calls that were put off, as of `warn`."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from . import containers, heap, merging, paths
from .inputs import as_written
from .results import Builder, Packer, Run, with_numbers
from .session import now
from .symbols import ABSENT, Choice, Symbolic, is_immutable, operand

WHOLE: Any = object()


def _is_reordered(container: Any, old: dict[Any, Any], new: dict[Any, Any]) -> bool:
    if not isinstance(container, dict) or now.inputs.is_fields(container):
        return False
    return ("unordered", id(container)) in now.scratch or [key for key in old | new if key in new] != list(new)


def changes() -> Iterator[tuple[Any, Any, Any]]:
    """Each outer container that differs now, with a key and its value; for a sequence, with WHOLE and its contents."""
    for original in list(now.heap.originals.values()):
        container = original.container
        if not now.heap.is_outer(container):
            continue
        contents = heap.contents_of(container)
        if container is heap.MODES:
            if contents != original.contents:
                yield container, WHOLE, contents
        elif isinstance(container, heap.SEQUENCES):
            if not merging.are_same_contents(original.contents, contents):
                yield container, WHOLE, contents
        elif _is_reordered(container, original.contents, contents):
            yield container, WHOLE, contents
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


def read_variable(variable: ContextVar[Any], *default: Any) -> Any:
    def as_it_was() -> Any:
        now.inputs.pin(variable)
        return now.inputs.answer(variable.get, default, variable.get(*default), variable.name)

    return as_put_off(ContextVar.set, variable, None, as_it_was)


def set_variable(variable: ContextVar[Any], value: Any) -> Any:
    """The token is what had been put off before."""
    key = ContextVar.set, id(variable), None
    token = (containers.entry(now.deferred, key),)
    containers.store(now.deferred, key, (variable, value))
    return token


def reset_variable(variable: ContextVar[Any], token: tuple[Any]) -> None:
    containers.store(now.deferred, (ContextVar.set, id(variable), None), token[0])


class Store(NamedTuple):
    container: Builder
    key: Builder
    value: Builder
    is_made: Builder
    is_conditional: bool
    name: str


class Effects:
    def __init__(self, packer: Packer) -> None:
        self.stores: list[Store] = []
        self.changes_beside_stores = bool(now.inputs.tails or now.scratch.get("changes state"))
        self.change_state = self.changes_beside_stores
        for container, key, value in changes():
            self.change_state |= not is_scratch(container, key, value)
            # Where a merge has only handed on the old tensor, a kernel gives a copy of it.
            is_written = now.assigned.get((id(container), key), True) if isinstance(container, dict) else True
            contents = packer.contents(container) if key is WHOLE else packer.pack(value)
            parts = packer.outer(container), packer.pack(key), contents, packer.pack(is_written)
            self.stores.append(Store(*parts, isinstance(is_written, Symbolic), _name_of(container, key)))
        self.end_of_stores = len(packer.outputs), len(packer.choices)
        self._tails = [(packer.outer(outer), packer.pack(tail)) for outer, tail in now.inputs.tails.values()]
        self._types = packer.types
        self._calls: list[tuple[Any, Builder, Builder | None, bool]] = []
        for (function, *_), args in dict(now.deferred).items():
            may_be_batched = now.is_batched or now.scratch["is node"]
            is_reached = paths.split(args, lambda each: each is not ABSENT) if may_be_batched else None
            flags = None if is_reached is None else packer.output(operand(is_reached), "bool", bool)
            first = len(packer.outputs) + (type(args) is Choice)
            self._calls.append((function, packer.pack(args), flags, len(packer.outputs) == first))

    def __bool__(self) -> bool:
        return self.change_state or bool(self.stores or self._calls)

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def carry_out(self, run: Run) -> None:
        self.store(run)
        self.call(run)

    def store(self, run: Run) -> None:
        stores = [
            (each.container(run), each.key(run), each.value(run)) for each in self.stores if each.is_made(run) is True
        ]
        for container, key, value in stores:
            if key is WHOLE:
                heap.assign(container, value)
            elif value is not ABSENT or key in heap.contents_of(container):
                heap.write_entry(container, key, value)
        for outer, tail in self._tails:
            list.extend(outer(run), tail(run))

    def call(self, run: Run) -> None:
        for function, args, flags, is_constant in self._calls:
            reached = None if flags is None else flags(run)
            for each in self._runs_of_samples(run, reached, is_constant) if torch.is_tensor(reached) else [run]:
                if (given := args(each)) is not ABSENT:
                    function(*given)

    def _runs_of_samples(self, run: Run, flags: torch.Tensor, only_first: bool) -> Iterator[Run]:
        for sample in flags.nonzero()[: 1 if only_first else None, 0].tolist():
            rows: list[Any] = [
                None if kind.endswith("[]") else each[sample]
                for each, kind in zip(run.outputs, self._types, strict=True)
            ]
            yield Run(with_numbers(rows, self._types), run.found)


def _name_of(container: Any, key: Any) -> str:
    if not now.inputs.is_reached(container) and not now.inputs.is_fields(container):
        return "a global object" if key is WHOLE else repr(key)
    name = (
        now.inputs.name(now.inputs.register_of(container)) if key is WHOLE else now.inputs.name_of_entry(container, key)
    )
    return f"'{as_written(name)}'"
