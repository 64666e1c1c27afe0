"""A node as a custom operator, for a graph that is being recorded, and as an autograd.Function, for torch.func."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .._capture.tensors import memory_key
from .._errors import Error
from .nodes import Node, Pullback, device_of
from .tape import Replay, Taped, new_token

# A graph holds only the name of a node, and may outlive the function that it was recorded from.
_NODES: dict[str, Node] = {}
_NAMES: dict[Node, str] = {}
_SERIALS = itertools.count()
# The dispatch keys that a new thread includes, and those that it excludes beside autocast's.
_KEYS = (
    torch._C.DispatchKeySet(torch._C.DispatchKey.BackendSelect).add(torch._C.DispatchKey.ADInplaceOrView),
    torch._C.DispatchKeySet(torch._C.DispatchKey.Undefined),
)


def name_of(node: Node) -> str:
    """Inductor keeps code on disk by the text of a graph, so the name has to tell what the node does."""
    if node not in _NAMES:
        _NAMES[node] = f"{len(_NAMES)}:{hashlib.sha256(node.outline().encode()).hexdigest()[:16]}"
        _NODES[_NAMES[node]] = node
    return f"{_NAMES[node]}#{next(_SERIALS)}" if node.draws else _NAMES[node]  # Or two calls would be taken for one.


def node_named(name: str) -> Node:
    if (name := name.partition("#")[0]) not in _NODES:
        raise Error("this graph calls a cfopt function of another process; to store a model, use torch.export")
    return _NODES[name]


def is_recorded(inputs: Sequence[Any]) -> bool:
    modes = torch._C._TorchDispatchModeKey
    is_in_mode = any(torch._C._get_dispatch_mode(each) is not None for each in (modes.FAKE, modes.FUNCTIONAL))
    return is_in_mode or get_proxy_mode() is not None or any(map(is_fake, inputs))


def apply(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    inputs = [torch._C._functorch.unwrap_if_dead(each) for each in inputs]  # torch.func.vjp goes back after its end.
    if torch._C._functorch.peek_interpreter_stack() is not None or any(
        forward_ad.unpack_dual(each).tangent is not None for each in inputs
    ):
        return list(_Transformed.apply(node, *inputs))
    return _by_operator(node, inputs) if is_recorded(inputs) else node.run(inputs)


def _by_operator(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    operator = torch.ops.cfopt.call_with_draws if node.draws else torch.ops.cfopt.call
    wanted = tuple(i for i, each in enumerate(inputs) if each.requires_grad and torch.is_grad_enabled())
    device = device_of(inputs)  # It tells a checkpoint which random state to keep.
    if not (wanted or node.must_run) or isinstance(node, Replay):
        return list(operator(name_of(node), list(inputs), device=device))
    *results, token = operator(name_of(Taped(node, wanted)), list(inputs), device=device)
    if node.must_run:  # No compiler drops an assertion.
        torch._assert_async(token, "a cfopt function has not run")
    return results


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _gradients(node: Node, saved: Sequence[Tensor], needs: Sequence[bool], gradients: Sequence[Any]) -> list[Any]:
    """`saved` has the inputs, and for a taped node the token."""
    given = tuple(i for i, each in enumerate(gradients) if each is not None and _is_inexact(each))
    wanted = tuple(i for i, is_needed in enumerate(needs) if is_needed)
    if not given or not wanted:
        return [None] * len(needs)
    operands = [*saved[: len(needs)], *(gradients[i] for i in given)]
    if isinstance(node, Taped):
        found = apply(Replay(Pullback(node.node, len(needs), given, wanted)), [*operands, saved[-1]])
    else:
        found = apply(Pullback(node, len(needs), given, wanted), operands)
    by_input = dict(zip(wanted, found, strict=True))
    return [by_input.get(i) for i in range(len(needs))]


def _mapped(info: Any, dims: Sequence[int | None], node: Node, inputs: Sequence[Tensor]) -> tuple[Node, list[Tensor]]:
    is_batched = tuple(dim is not None or node.needs_batch(i) for i, dim in enumerate(dims))
    leading = [
        each.movedim(dim, 0) if dim is not None else each.expand(info.batch_size, *each.shape) if flag else each
        for each, dim, flag in zip(inputs, dims, is_batched, strict=True)
    ]
    return node.mapped(is_batched, info.randomness), leading


class _Transformed(torch.autograd.Function):
    @staticmethod
    def forward(node: Node, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = apply(node, [each.detach() for each in inputs])
        return tuple(results if is_recorded(inputs) else _with_own_memory(results, inputs))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        context.node, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors, *output)
        context.mark_non_differentiable(*(each for each in output if not _is_inexact(each)))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, *_gradients(context.node, context.saved_tensors, context.needs_input_grad[1:], gradients)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        """A pullback is linear in the gradients, so its own pullback to those is the pushforward."""
        count = len(tangents)
        inputs, results = context.saved_tensors[:count], context.saved_tensors[count:]
        given = tuple(i for i, each in enumerate(results) if _is_inexact(each))
        moved = tuple(i for i, each in enumerate(tangents) if each is not None)
        operands = [*inputs, *(torch.zeros_like(results[i]) for i in given)]
        needs = [i >= count for i in range(len(operands))]
        found = _gradients(Pullback(context.node, count, given, moved), operands, needs, [tangents[i] for i in moved])
        by_result = dict(zip(given, found[count:], strict=True))
        return tuple(by_result.get(i) for i in range(len(results)))

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], node: Node, *inputs: Tensor) -> tuple[tuple[Tensor, ...], int]:
        return tuple(apply(*_mapped(info, dims[1:], node, inputs))), 0


def _with_own_memory(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    taken, owned = set(map(memory_key, inputs)), []
    for each in results:
        memory, result = memory_key(each), each.detach() if each.requires_grad else each
        is_own = each.is_contiguous() and each.storage_offset() == 0 and memory not in taken
        owned.append(result if is_own else result.clone(memory_format=torch.contiguous_format))
        taken.add(memory)
    return owned


def _run(name: str, inputs: list[Tensor], *, device: torch.device) -> list[Tensor]:
    """The dispatcher has switched off autograd and vmap by now, which a node may use inside."""
    with torch._C._InferenceMode(False), torch._C._ForceDispatchKeyGuard(*_KEYS), torch._C._DisableAutocast():
        torch._C._set_grad_enabled(False)  # Leaving inference mode restores it.
        return _with_own_memory(node_named(name).run(inputs), inputs)


def _run_fake(name: str, inputs: list[Tensor], *, device: torch.device) -> list[Tensor]:
    return node_named(name).empty_results(inputs, lambda: torch.library.get_ctx().new_dynamic_size())


def _save(ctx: Any, inputs: tuple[str, list[Tensor]], keyword_only_inputs: Any, output: list[Tensor]) -> None:
    ctx.node = node_named(inputs[0])
    ctx.save_for_backward(*inputs[1], *output[-1:] * isinstance(ctx.node, Taped))
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, gradients: list[Any]) -> tuple[None, list[Any]]:
    return None, _gradients(ctx.node, ctx.saved_tensors, ctx.needs_input_grad[1], gradients)


def _run_under_vmap(info: Any, dims: tuple[Any, ...], name: str, inputs: list[Tensor], **_: Any) -> tuple[Any, Any]:
    node = node_named(name)
    results = _by_operator(*_mapped(info, dims[1], node, inputs))
    tokens = [new_token()] if isinstance(node, Taped) else []
    return [*results, *tokens], [0] * len(results) + [None] * len(tokens)


def _define(name: str, *tags: torch.Tag) -> None:
    tags += torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe, torch.Tag.needs_exact_strides
    _LIBRARY.define(f"{name}(str node, Tensor[] inputs, *, Device device) -> Tensor[]", tags=tags)
    _LIBRARY.impl(name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cfopt::{name}", _run_fake, lib=_LIBRARY)
    torch.library.register_autograd(f"cfopt::{name}", _backward, setup_context=_save, lib=_LIBRARY)
    torch.library.register_vmap(f"cfopt::{name}", _run_under_vmap, lib=_LIBRARY)


_LIBRARY = torch.library.Library("cfopt", "FRAGMENT")
_define("call")
_define("call_with_draws", torch.Tag.nondeterministic_seeded)
