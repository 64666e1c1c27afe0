"""Autograd inside the program. PyTorch's own engine runs on the stand-ins, and what it dispatches is recorded."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from . import calls, containers, effects, graph, natives, plain, probing, tensor_calls, tensors
from .recorder import Recorder
from .session import now, refuse, restart_with
from .symbols import Number
from .tensors import Gradient


def _nodes_behind(outputs: list[torch.Tensor]) -> Iterator[Any]:
    return natives.within(
        tuple(each.grad_fn for each in outputs),
        lambda node: node if type(node) is tuple else [each for each, _ in node.next_functions],
    )


def _require_history(outputs: list[torch.Tensor], inputs: list[torch.Tensor] | None) -> None:
    ages = {key: age for age, key in enumerate(now.tensors.entries)}
    for node in _nodes_behind(outputs):
        age, lost = now.scratch.get(("lost history", node), (0, None))
        if lost is not None and (
            inputs is None or any(each is not lost and ages[each._cdata] < age for each in inputs)
        ):
            refuse(
                "this differentiates through a loop on data, or through a tensor that a branch on data has chosen",
                "Differentiate outside the call, or detach what the loop hands on",
            )


def _is_outer(tensor: torch.Tensor) -> bool:
    return tensors.entry_of(tensor).original is not None and id(tensor) not in now.inputs.samples


def _leaves_behind(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    return [tensors.face(each.variable) for each in _nodes_behind(outputs) if hasattr(each, "variable")]


def _require_no_past(reached: list[torch.Tensor], inputs: list[torch.Tensor] | None) -> None:
    """Autograd would go on through the history of a tensor from outside, where it may meet one of `inputs`."""
    for each in filter(_is_outer, reached):
        is_leaf, hooks = (now.inputs.entry(each, name, getattr(each, name)) for name in ("is_leaf", "_backward_hooks"))
        if hooks is not None or not (is_leaf or (inputs is not None and all(other is each for other in inputs))):
            refuse(
                "autograd reaches a tensor with a history or a hook from before the call",
                "Detach it, or compute it inside the call",
            )


def _stand_ins(value: Any) -> list[Any]:
    leaves = probing.leaves_of(list(value.values()) if isinstance(value, dict) else value)
    return [None if each is None else tensors.entry_of(each).stand_in for each in leaves]


def _differentiate(outputs: Any, inputs: Any, weights: Any, **options: Any) -> tuple[Any, ...]:
    outputs, inputs = _stand_ins(outputs), _stand_ins(inputs)
    if any(tensors.entry_of(each).needs_gradient() for each in inputs):
        restart_with(follows_inputs=True)
    _require_history(outputs, inputs)
    if outer := [each for each in map(tensors.face, inputs) if _is_outer(each)]:
        _require_no_past(_leaves_behind(outputs), outer)
    # The graph is retained since the other side of a branch, or the next pass over a loop, needs it again.
    with torch.autograd.set_multithreading_enabled(False), Recorder(is_whole=False):
        weights = None if weights is None else _stand_ins(weights)
        found = torch.autograd.grad(outputs, inputs, weights, retain_graph=True, **options)
    return tuple(None if each is None else tensors.face(each) for each in found)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: Any = None,
    **options: Any,
) -> Any:
    options |= {"create_graph": create_graph, "allow_unused": allow_unused}
    if any(isinstance(each, torch.Tensor) and tensors.is_wrapper(each) for each in probing.leaves_of(inputs)):
        return tensor_calls.record_call(torch.autograd.grad, (outputs, inputs, grad_outputs, retain_graph), options)
    restart_with(follows_autograd=True)
    return natives.settled((outputs, inputs, grad_outputs), options, _differentiate)


def backward(
    tensors_: Any,
    grad_tensors: Any = None,
    retain_graph: Any = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Any = None,
    **options: Any,
) -> None:
    restart_with(follows_autograd=True, follows_inputs=True)

    def with_known(roots: Any, weights: Any, leaves: Any) -> None:
        outputs = _stand_ins(roots)
        if leaves is None:
            _require_history(outputs, None)
            leaves = _leaves_behind(outputs)
            _require_no_past(leaves, None)
        leaves = probing.leaves_of(leaves)
        found = _differentiate(roots, leaves or roots, weights, create_graph=create_graph, allow_unused=True, **options)
        for leaf, gradient in zip(leaves, found, strict=False):
            if gradient is not None:
                calls.call(plain.accumulate, leaf, gradient)

    natives.settled((tensors_, grad_tensors, inputs), {}, with_known)


def refuse_hook(*_: Any) -> NoReturn:
    refuse("a hook on a tensor cannot be recorded", "Register it outside the call, or write an autograd.Function")


def _requires_grad(tensor: torch.Tensor) -> Any:
    entry = tensors.entry_of(tensor)
    if entry.stand_in.requires_grad:
        return True
    if entry.needs_gradient() != Gradient.MAYBE:
        return entry.needs_gradient() == Gradient.YES
    if now.scratch["is exported"]:
        # PyTorch's own layers ask only to choose between ways that give the same.
        now.scratch["assumes no gradients"] |= not now.frames[-1].globals.get("__name__", "").startswith("torch.nn.")
        return False
    if now.is_batched:
        refuse("whether this tensor requires a gradient differs from path to path", "Leave out the test, or detach it")
    return Number(graph.emit("prim::requires_grad", "bool", entry.value))


def read_property(tensor: torch.Tensor, name: str) -> Any:
    entry = tensors.entry_of(tensor)
    if name == "requires_grad":
        return _requires_grad(tensor)
    if name == "grad" and entry.original is None and not _may_be_outer(entry):
        return containers.look_up(now.gradients, id(tensor), lambda value: value, lambda: None)
    if name == "grad" and _is_outer(tensor):
        return effects.as_put_off(setattr, tensor, "grad", lambda: now.inputs.entry(tensor, "grad", tensor.grad))
    if name in ("grad_fn", "is_leaf") and _requires_grad(tensor) is False:
        return None if name == "grad_fn" else True
    if name == "is_leaf" and _is_outer(tensor):
        return now.inputs.entry(tensor, name, tensor.is_leaf)
    if name == "is_leaf" and entry.original is None and not entry.is_merged:
        return entry.stand_in.requires_grad and entry.stand_in.is_leaf
    return refuse(f"a tensor's `{name}` is not known until the graph runs", "Leave out what depends on it")


def _may_be_outer(entry: tensors.Entry) -> bool:
    return entry.is_merged and bool(entry.memory.inputs)


def write_grad(tensor: torch.Tensor, value: Any) -> None:
    if _may_be_outer(tensors.entry_of(tensor)):
        refuse("this sets the `grad` of a tensor that a branch or loop on data has chosen", "Set it in each branch")
    if tensors.entry_of(tensor).original is None:
        containers.store(now.gradients, id(tensor), value)
    else:
        effects.put_off(setattr, tensor, "grad", value)


def set_requires_grad(tensor: torch.Tensor, flag: Any) -> torch.Tensor:
    entry, flag = tensors.entry_of(tensor), bool(flag)
    if _requires_grad(tensor) is flag:
        return tensor
    restart_with(follows_autograd=True)
    if not flag and entry.needs_gradient():
        refuse("`requires_grad` is switched off for a tensor that the caller may differentiate", "Use detach()")
    entry.stand_in.requires_grad_(flag)
    if entry.original is None and now.hints.records and not now.is_batched:
        graph.effect("aten::requires_grad_", entry.value, flag, types=["Tensor"])
        entry.gradient = Gradient.YES if flag else Gradient.NO
    elif _is_outer(tensor) and not now.is_stored:
        effects.put_off(setattr, tensor, "requires_grad", flag)
        if flag and now.block is now.top and now.scratch["may record"]:
            now.tensors.trained_inputs.add(entry.value)
            entry.gradient = Gradient.YES
    return tensor
