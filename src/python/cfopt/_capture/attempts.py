"""Captures one call: runs the program on stand-ins, and again whenever an attempt has found a better way."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._python_dispatch import _disable_current_modes

from .. import _trees
from .._errors import Refused
from . import attributes, calls, graph, heap, messages, natives, paths, tensors
from .inputs import Inputs, Sample
from .session import Hints, Refusal, Restart, now
from .symbols import ABSENT

_RECURSION_LIMIT = 30_000  # Each frame of the program takes a few dozen of capture's.
_turn = threading.RLock()


def _free_the_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_free_the_turn)


@dataclass
class Request:
    model: Any
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    dynamic_dims: dict[int, set[int]] | None = None  # By the id of each tensor argument, if the graph is to be stored.
    is_exported: bool = False
    is_ragged: bool = False
    is_node: bool = False  # It is to be a node in a graph of PyTorch's, whose results do not vary in kind.

    def target(self) -> Any:
        return self.model if self.method == "forward" else getattr(self.model, self.method)

    def signature(self) -> inspect.Signature | None:
        target = self.target()
        function = target.forward if isinstance(target, torch.nn.Module) else target
        if isinstance(function, torch.ScriptMethod):  # It may wrap a stub, which has no parameters.
            return _signature_of(function.schema.arguments[1:])
        try:
            return inspect.signature(function)
        except (TypeError, ValueError):
            return None

    def parameter_names(self) -> list[str]:
        parameters = (self.signature() or inspect.Signature()).parameters
        names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        return [*names, *(f"args_{i}" for i in range(len(self.args)))][: len(self.args)]


def _signature_of(arguments: list[Any]) -> inspect.Signature:
    def parameter(argument: Any) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY if argument.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        return inspect.Parameter(argument.name, kind, default=default)

    return inspect.Signature([parameter(each) for each in arguments])


class Captured(Protocol):
    fingerprint: Hashable


Result = TypeVar("Result", bound=Captured)
# Takes what the program returns, while the heap is as it has left it. ABSENT means that it always raises.
Finish = Callable[[Any], Result]


def capture(request: Request, hints: Hints, finish: Finish[Result]) -> Result:
    with _turn, undisturbed() as fixed:
        outer = dict(vars(now))
        try:
            return _with_caches_filled(request, hints, finish, fixed)
        finally:
            vars(now).clear()
            vars(now).update(outer)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Puts torch.jit.trace aside. Inside an operator, its state may not even be set to None."""
    with contextlib.ExitStack() as stack:
        if (tracing := torch._C._get_tracing_state()) is not None:
            stack.callback(torch._C._set_tracing_state, tracing)  # type: ignore[attr-defined]
            torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        yield


@contextlib.contextmanager
def undisturbed() -> Iterator[dict[Any, Any]]:
    """Puts aside the caller's transforms, which are to see the graph run and not the stand-ins."""
    modes, limit = heap.MODES.read(), sys.getrecursionlimit()
    collects, infers = gc.isenabled(), torch.is_inference_mode_enabled()
    with (
        _disable_current_modes(),
        untraced(),
        temporarily_clear_interpreter_stack(),
        torch.inference_mode(False),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module=".*")
        heap.MODES.write(modes)
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        gc.disable()  # Nearly all that capture makes lives until its end, and a collection takes a third of a second.
        try:
            yield {
                "silence": warnings.filters[0],
                "shows warnings": vars(warnings)["_showwarnmsg_impl"],
                "modes": modes,
                "inference mode": infers,
            }  # type: ignore[attr-defined]
        finally:
            sys.setrecursionlimit(limit)
            if collects:
                gc.enable()
            heap.MODES.write(modes)


def _with_caches_filled(request: Request, hints: Hints, finish: Finish[Result], fixed: dict[Any, Any]) -> Result:
    """A write that looks like filling a cache stays, if the program then does the same as it did without it."""
    first = _settled(request, hints, finish, fixed)
    if not (filled := now.inputs.filled):
        return first
    with contextlib.suppress(Refused):
        second = _settled(request, hints, finish, fixed)
        if not now.inputs.filled and second.fingerprint == first.fingerprint:
            return second
    _empty(filled + now.inputs.filled)
    hints.fills_caches = False
    return _settled(request, hints, finish, fixed)


def _empty(filled: list[tuple[Any, Any]]) -> None:
    for mapping, key in reversed(filled):
        if key in mapping:
            heap.write_entry(mapping, key, ABSENT)


def _settled(request: Request, hints: Hints, finish: Finish[Result], fixed: dict[Any, Any]) -> Result:
    first_refusals: dict[Any, str] = {}
    while True:
        result = None
        try:
            result = _attempt(request, hints, finish, fixed)
        except Restart:
            continue
        finally:
            if result is None:
                _empty(now.inputs.filled)
                now.inputs.filled = []
        if result is not None:
            return result
        # What stood for a number that Python could know may be all that is in the way.
        first_refusals = min(first_refusals or now.refusals, now.refusals, key=len)
        knowable = (hints.variables | set(now.rolled)) - hints.fixed
        if not knowable and hints.varying_dims:
            hints.varying_dims = {}
        elif not knowable:
            raise Refused(_listed(list(first_refusals.values())))
        hints.fixed |= knowable


def _listed(reasons: list[str]) -> str:
    if len(reasons) == 1:
        return reasons[0]
    return "\n".join([f"{len(reasons)} things keep the program from being captured:", *reasons])


def _attempt(request: Request, hints: Hints, finish: Finish[Result], fixed: dict[Any, Any]) -> Result | None:
    _begin(request, hints, fixed)
    now.heap.freeze()
    try:
        end = paths.run_to_end(lambda: _call(request))
        if now.refusals:
            return None
        now.scratch["has ended"] = True
        result = ABSENT if end is None else end.resume()
        return finish(result)
    except Refusal:
        return None
    finally:
        now.heap.undo()


def _begin(request: Request, hints: Hints, fixed: dict[Any, Any]) -> None:
    now.hints, now.is_stored, now.is_batched = hints, request.dynamic_dims is not None, bool(request.samples)
    now.has_gpu = any(
        torch.is_tensor(each) and each.is_cuda for each in _trees.leaves_of((request.args, request.kwargs))
    )
    now.frames, now.exits, now.handlers, now.rolled, now.callbacks = [], [], [], [], []
    now.inner_loops, now.refusals, now.facts = {}, {}, None
    now.top = now.block = graph.Block(None)
    now.heap, now.inputs, now.tensors = heap.Heap(), Inputs(request.samples), tensors.Tensors()
    now.tensors.dynamic_dims = request.dynamic_dims or {}
    now.deferred, now.assigned, now.orders, now.gradients = (now.heap.born({}) for _ in range(4))
    records = fixed["modes"]["grad mode"]
    now.scratch = fixed | {
        "caller records": records,
        "may record": records or now.is_stored or hints.records,
        "is exported": request.is_exported,
        "is ragged": request.is_ragged,
        "is node": request.is_node,
    }
    now.scratch["assumes no gradients"] = now.scratch["rolls lists"] = False
    heap.MODES.write(fixed["modes"] | {"grad mode": records or now.is_stored})


def _call(request: Request) -> Any:
    args, kwargs = now.inputs.arguments(request.args, request.kwargs, request.parameter_names())
    if request.samples:
        natives.note_read(args)
        natives.note_fields(tuple(_trees.objects_in(args)))
    _note_modes()
    for sample in request.samples:
        tensors.entry_of(sample.tensor)
    now.inputs.model(request.model)
    target = request.model if request.method == "forward" else attributes.read(request.model, request.method)
    return calls.dispatch(target, args, kwargs)


MODE_QUESTIONS = (
    torch.is_grad_enabled,
    torch.is_inference_mode_enabled,
    torch.get_default_dtype,
    torch.get_default_device,
    torch._C._is_any_autocast_enabled,
    torch.is_autocast_enabled,
    torch.get_autocast_dtype,
    torch._C._len_torch_function_stack,
)


def _note_modes() -> None:
    questions: list[tuple[Any, tuple[Any, ...], str]] = [
        (torch.is_grad_enabled, (), "grad mode"),
        (torch.get_default_dtype, (), "the default dtype"),
        (torch._C._is_any_autocast_enabled, (), "autocast"),
        (torch._C._len_torch_function_stack, (), "the number of function modes"),
    ]
    if torch._C._is_any_autocast_enabled():
        questions += [
            (ask, (device,), "autocast")
            for ask in (torch.is_autocast_enabled, torch.get_autocast_dtype)
            for device in heap.MODES.DEVICES
        ]
    if torch._C._len_torch_function_stack():
        questions.append((torch.get_default_device, (), "the default device"))
    for ask, args, name in questions:
        now.inputs.answer(ask, args, ask(*args), name)


def class_name(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"


def raise_at_exits() -> list[BaseException]:
    """Makes the graph raise where the program does, and gives the exceptions."""
    for each in now.exits:
        with graph.beside(each.node):
            graph.effect(
                "prim::RaiseException", messages.in_graph(messages.text_of(each.signal)), class_name(each.signal)
            )
        each.node.block.nodes.remove(each.node)
    errors, now.exits = [each.signal for each in now.exits], []
    return errors
