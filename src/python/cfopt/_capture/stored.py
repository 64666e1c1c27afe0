"""cfopt.capture: a capture as a ScriptModule, which needs no Python to run, and checks its own arguments."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from .. import _native, _trees
from .._errors import Error, Refused, Unsettled
from .._script import resolve, script_arguments
from . import attempts, emission, for_lint, messages, results, signatures, stored_state
from .session import Hints, now
from .symbols import ABSENT, Number


class Stored:
    """If it is flat, as for export, `module` gives a tuple, of which `rebuild` makes what the program returns."""

    def __init__(self, result: Any, request: attempts.Request, owner: stored_state.Owner, is_flat: bool) -> None:
        packer = results.Packer()
        packer.stacks = True
        if request.is_exported or (is_flat and result is not ABSENT):
            self._build = packer.pack(None if result is ABSENT else result)
            self.gives_numbers = Number in packer.outline or any(each != "Tensor" for each in packer.types)
        elif result is ABSENT:
            reasons = "; ".join(
                dict.fromkeys(
                    f"{type(each.signal).__name__}: {messages.outline(messages.text_of(each.signal))}"
                    for each in now.exits
                )
            )
            raise Refused(f"the model raises for all arguments of these shapes and dtypes: {reasons}")
        else:
            output = signatures.typed(result)[0]
        state = stored_state.State(owner)
        if result is not ABSENT:
            state.store_changes()
        self._handed_on = list(state.handed_on)
        if is_flat:
            kinds = ["Tensor"] * len(state.handed_on)
            output = signatures.as_tuple([*packer.outputs, *state.handed_on.values()], [*packer.types, *kinds])
        attempts.raise_at_exits()

        body, now.top.nodes = now.top.nodes, []
        parameters = signatures.Parameters(request)
        sources = parameters.sources | state.load(parameters.sources)
        stored_state.check_pinned_flags(sources)
        self.names, self.numbers = state.names, state.numbers
        now.top.nodes += body
        now.top.outputs = [output]
        if not request.is_exported:
            emission.count_trips_by_condition(now.top)
        if now.hints.is_for_lint:
            for_lint.keep_unused_reads(now.top, sources)
        live = emission.Live(now.top, sources)
        self.assumes_no_gradients: bool = now.scratch["assumes no gradients"]
        self.rolls_lists: bool = now.scratch["rolls lists"]
        self.fingerprint: Hashable = live.fingerprint()
        _native.add_forward(state.root, emission.to_torchscript(live, [state.receiver, *parameters.values]))
        if not request.is_exported and not any((request.dynamic_dims or {}).values()):
            _native.set_example(state.root, script_arguments(request.args))
        self.module: torch.jit.ScriptModule = torch.jit._recursive.wrap_cpp_module(state.root)

    def rebuild(self, outputs: Sequence[Any]) -> Any:
        return self._build(results.Run(outputs, ()))

    def handed_on(self, outputs: Sequence[Any]) -> dict[str, torch.Tensor]:
        return dict(zip(reversed(self._handed_on), reversed(outputs), strict=False))


def store(
    model: Any,
    args: Sequence[Any],
    dynamic_shapes: Any,
    method: str,
    is_exported: bool,
    hands_on_state: bool = False,
    is_flat: bool = False,
    **hinted: Any,
) -> Stored:
    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of arguments, not a {type(args).__name__}. For one argument, write (x,).")
    if method != "forward" and not callable(getattr(model, method, None)):
        raise Error(f"the model has no method '{method}'")
    args = _trees.map_with_dims(
        lambda leaf, _: leaf.detach() if isinstance(leaf, torch.Tensor) else leaf, tuple(args), None, ""
    )
    request = attempts.Request(model, method, tuple(args), is_exported=is_exported)
    signatures.require_fit(request)
    owner = stored_state.Owner(model, hands_on_state)

    def with_sizes(sizes: signatures.DynamicSizes) -> Stored:
        request.dynamic_dims = sizes.dims
        hints = Hints(set(sizes.numbers if is_exported else sizes.all_numbers), **hinted)
        try:
            return attempts.capture(
                request, hints, lambda result: Stored(result, request, owner, is_flat or is_exported)
            )
        except Refused as refusal:
            raise Unsettled(str(refusal), owner.counter) if is_exported and owner.is_unsettled else refusal from None

    wanted, least = (signatures.DynamicSizes(request, dynamic_shapes, takes_auto) for takes_auto in (True, False))
    try:
        return with_sizes(wanted)
    except Refused:
        if least.dims == wanted.dims:
            raise
    return with_sizes(least)


def capture(
    model: Any, args: Sequence[Any], dynamic_shapes: Any = None, *, method: str = "forward"
) -> torch.jit.ScriptModule:
    """Plain Python as a ScriptModule, with its `if` and `while` on tensor data, to save, lint or lower.

    The module shares the model's tensors. All else that the model reads is fixed.

    Args:
        model: a function or a Module, with any library that it calls.
        args: example arguments. They give only shapes and dtypes, which the module checks on each call.
        dynamic_shapes: the sizes that may vary, as for `torch.export.export`.
        method: which method of a module to capture.
    """
    if isinstance(model, str | os.PathLike | torch.export.ExportedProgram):
        model = resolve(model)
    if not callable(model) or isinstance(model, type):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"a value of type {type(model).__name__}"
        raise Error(f"expected a function or a Module, not {what}.")
    return store(model, args, dynamic_shapes, method, is_exported=False).module
