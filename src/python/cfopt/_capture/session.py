"""The capture in progress: where it is, what blocks it, and what it learns for the next attempt."""

from __future__ import annotations

import linecache
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from .frames import Frame
    from .graph import Block, Place
    from .heap import Heap
    from .inputs import Inputs
    from .paths import Exit, Facts, Thunk
    from .tensors import Tensors


@dataclass
class Hints:
    """How to capture. An attempt that finds a better way changes these and starts again."""

    variables: set[str] = field(default_factory=set)  # Numbers from outside that are inputs of the graph, by name.
    varying_dims: dict[str, int] = field(
        default_factory=dict
    )  # Likewise, a dimension of a tensor that may have any size.
    fixed: set[Any] = field(default_factory=set)  # Names of numbers, and loops, whose numbers Python has to know.
    endless: frozenset[Any] = frozenset()  # Loops that have not come to an end when they were unrolled.
    read_lists: set[str] = field(default_factory=set)  # Outer lists that are read as well as appended to.
    most_ends: float = 12  # A loop that the data may end in more trips is not unrolled for the sake of a list.
    may_be_trained: bool = False  # The graph is kept, and may later get inputs that require gradients.
    pins_flags: bool = False  # The values of outer tensors with one int or bool are known, and checked.
    keeps_shapes: frozenset[tuple[int, Any]] = frozenset()  # Outer places where a tensor of another shape is an error.
    data_numbers: frozenset[tuple[int, Any]] = frozenset()  # Outer places whose numbers an export keeps in buffers.
    keeps_lists_apart: bool = False  # Lists from two sides of a branch are not made one.
    follows_autograd: bool = False  # The program differentiates, so operators are recorded below autograd.
    follows_inputs: bool = False  # It does so with respect to tensors from outside.
    records: bool = False  # What it gives out has a history, which the caller's grad mode alone would not record.
    orders_keys: bool = False  # The order of some dict's keys follows the data, and is read.
    moved_to_gpu: dict[Any, Any] = field(default_factory=dict)  # See made_on_cpu.py.
    is_for_lint: bool = False  # See for_lint.py.
    fills_caches: bool = True  # What looks like filling a cache is done at once, and not on each call.


class Restart(BaseException):
    """The hints have changed."""


class Refusal(BaseException):
    """Not an Exception, so that no `except` of a library swallows it."""

    is_fatal = False  # Looking for further obstacles would not end.


class Session:
    """There is one, `now`, since captures take turns."""

    hints: Hints
    is_stored: bool  # The graph is for saving or export, so no Python runs around it.
    is_batched: bool
    has_gpu: bool  # An argument is on one.
    frames: list[Frame]
    top: Block
    block: Block
    facts: Facts
    exits: list[Exit]  # Paths that have left early, and wait for the end of their function, loop or `try`.
    handlers: list[Thunk]  # Each gives what an enclosing `except` clause would catch, and not raise again.
    heap: Heap
    inputs: Inputs
    tensors: Tensors
    deferred: dict[Any, Any]  # Calls to make after the graph has run, each as (function, *arguments).
    assigned: dict[Any, Any]  # The places outside, each as (id, key), that held a tensor and have been assigned.
    orders: dict[int, Any]  # By the id of a dict; see dict_order.py.
    gradients: dict[int, Any]  # By the id of a tensor that the call has made, its `grad`.
    rolled: list[Any]  # The loops that stayed loops, but might be unrolled.
    inner_loops: dict[Any, frozenset[Any]]  # Those inside another, so that its next pass need not find out again.
    refusals: dict[tuple[Any, ...], str]
    callbacks: list[Any]  # What the graph calls back, and so must outlive it.
    scratch: dict[Any, Any]  # What other modules remember for one attempt.


now = Session()


def place() -> Place | None:
    """The line that a new node stands for."""
    for frame in reversed(now.frames):
        if not frame.is_plumbing:
            return frame.code.co_filename, frame.at
    return now.scratch.get("place")  # Of what is dealt with after the program has ended.


def refuse(reason: str, remedy: str, fatal: bool = False) -> NoReturn:
    frames = [frame for frame in now.frames if not frame.is_ours]
    lines = [f"{frame.code.co_filename}:{frame.at.lineno}, in {frame.code.co_name}" for frame in frames]
    text = f"{reason}. {remedy}."
    if where := place():
        file, line = where[0], where[1].lineno
        text = f"{file}:{line}: {text}\n    {linecache.getline(file, line).strip()}"
    callers = [line for line in dict.fromkeys(reversed(lines[:-1])) if "_call_impl" not in line]
    now.refusals.setdefault((*lines[-1:], reason), "\n".join([text, *(f"  called from {each}" for each in callers)]))
    refusal = Refusal()
    refusal.is_fatal = fatal
    raise refusal


def restart_with(**changes: Any) -> None:
    """Starts again, unless the hints already say so."""
    if any(getattr(now.hints, name) != value for name, value in changes.items()):
        vars(now.hints).update(changes)
        raise Restart
