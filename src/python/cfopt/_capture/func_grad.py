"""torch.func.grad and grad_and_value. The function is captured like any other code, between the operators cf::watch and
cf::gradient, so it may branch and loop on data."""

from __future__ import annotations

import types
from typing import Any

import torch

from .. import _native
from . import calls, custom_functions, graph, natives, plain, tensors
from .session import now, restart_with
from .tensors import Gradient

_GIVES_VALUE = {torch.func.grad(abs).__code__: False, torch.func.grad_and_value(abs).__code__: True}


def applies_to(function: types.FunctionType) -> bool:
    """A stored graph has stock operators only, and autograd inside the program has to see each of them."""
    return function.__code__ in _GIVES_VALUE and not now.is_stored and not now.hints.follows_autograd


def call(transformed: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    custom_functions.refuse_in_forward_mode("torch.func.grad")
    restart_with(records=True)
    cells = dict(zip(transformed.__code__.co_freevars, transformed.__closure__ or (), strict=True))
    function, argnums, has_aux = (
        now.inputs.entry(cells[name], None, cells[name].cell_contents, may_vary=False)
        for name in ("func", "argnums", "has_aux")
    )
    is_inside_another = now.scratch.get("differentiates", False)
    now.scratch["differentiates"] = True
    try:
        both = calls.call(plain.gradient_and_value, function, argnums, has_aux, args, kwargs)
    finally:
        now.scratch["differentiates"] = is_inside_another
    is_trained = is_inside_another or any(map(_native.needs_gradient, now.tensors.originals.values()))
    if not (is_trained and torch.is_grad_enabled()):
        both = calls.call(plain.detached, both)
    if _GIVES_VALUE[transformed.__code__]:
        return both
    return natives.settled((both,), {}, lambda known: (known[0], known[1][1]) if has_aux else known[0])


def places_of(argnums: Any, count: int) -> list[int]:
    given = argnums if isinstance(argnums, tuple) else (argnums,)
    places = [each % count for each in given if isinstance(each, int) and -count <= each < count]
    if not given or len(set(places)) != len(given):
        raise RuntimeError(f"argnums is {argnums}, but has to name some of the {count} arguments, once each")
    return now.heap.born(places)


def _like(entry: tensors.Entry, value: graph.Value) -> torch.Tensor:
    with torch.no_grad():
        stand_in = entry.stand_in.clone(memory_format=torch.contiguous_format)
    return tensors.bind(stand_in, value, gradient=Gradient.YES, shapes=entry.shapes).stand_in


def watch(leaf: Any) -> Any:
    def of_known(tensor: Any) -> torch.Tensor:
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"Thing passed to transform API must be Tensor, got {type(tensor)}")
        if not tensor.is_floating_point() and not tensor.is_complex():
            raise RuntimeError("only Tensors of floating point dtype can require gradients")
        entry = tensors.entry_of(tensor)
        return _like(entry, graph.effect("cf::watch", entry.value, types=["Tensor"]).outputs[0])

    return natives.settled((leaf,), {}, of_known)


def gradients(output: Any, watched: list[Any]) -> Any:
    def of_known(result: torch.Tensor, copies: list[torch.Tensor]) -> list[torch.Tensor]:
        entries = [tensors.entry_of(each) for each in copies]
        listed = graph.listed("Tensor", [each.value for each in entries])
        found = graph.emit("cf::gradient", "Tensor[]", tensors.entry_of(result).value, listed)
        values = graph.Node("prim::ListUnpack", [found], ["Tensor"] * len(entries)).outputs
        return now.heap.born([_like(entry, value) for entry, value in zip(entries, values, strict=True)])

    return natives.settled((output, watched), {}, of_known)
