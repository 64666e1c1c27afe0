"""How a call runs when something of PyTorch's is watching."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import retrieve_all_functorch_interpreters
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .. import _native, _trees
from .._capture.program import Body, Program
from .._capture.results import Run
from .._capture.symbols import DTYPES, KINDS
from .._capture.tensors import memory_key
from .._errors import Refused
from . import jit_trace, operators
from .nodes import Call, obstacle_to
from .pausing import as_in_eager_mode

if TYPE_CHECKING:
    from .._runner import Runner

_TRANSFORMS = torch._C._functorch.TransformType


def call(runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_exporting():
        return _exported(runner.call, args, kwargs)
    if torch._C._get_tracing_state() is not None:
        return jit_trace.call(runner, args, kwargs)
    if operators.is_recorded(()):
        args, kwargs = _trees.map_with_dims(_fixed, (args, kwargs), None, "")
        with as_in_eager_mode():
            captured = runner.nodes.find(args, kwargs)
        return _as_node(runner, *captured)
    if _takes_kernels(runner, args, kwargs):
        return _as_node(runner, *runner.nodes.find(args, kwargs))
    return runner.call_directly(args, kwargs)


def _is_exporting() -> bool:
    return torch.compiler.is_exporting() and get_proxy_mode() is not None


def _fixed(leaf: Any, _: Any) -> Any:
    kinds: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return kinds[type(leaf)](leaf) if type(leaf) in kinds else leaf


def _takes_kernels(runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Under torch.func. Otherwise the transform follows the select form or the interpreter, operator by operator."""
    levels = {each.key() for each in retrieve_all_functorch_interpreters()}
    if (
        not levels
        or not levels <= {_TRANSFORMS.Vmap, _TRANSFORMS.Grad}
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return False
    try:
        program, found = runner.nodes.find(args, kwargs)
    except Refused:
        return False
    body = program.body
    if body.draws and not _is_batched_at_each_level(found[body.first_input :]):
        return False
    if obstacle_to(body) or body.changes_state or body.written or body.prints:
        return False
    gives_numbers = body.kernels.batching is None and set(body.kinds) - {"Tensor"}
    return not gives_numbers and not (body.draws and _TRANSFORMS.Grad in levels)


def _is_batched_at_each_level(inputs: Sequence[Any]) -> bool:
    """A level of torch.vmap at which no input is batched does not learn of the call, and so not of its draws."""
    functorch = torch._C._functorch
    levels = {each.level() for each in retrieve_all_functorch_interpreters() if each.key() == _TRANSFORMS.Vmap}
    for each in filter(torch.is_tensor, inputs):
        while functorch.is_functorch_wrapped_tensor(each):
            levels.discard(functorch.maybe_get_level(each))
            each = functorch.get_unwrapped(each)
    return not levels


def _as_node(runner: Runner, program: Program, found: tuple[Any, ...]) -> Any:
    body = program.body
    obstacle = obstacle_to(body) or (body.changes_state and "it changes Python objects. Keep that state in a buffer")
    if obstacle:
        raise Refused(f"a tracer cannot record this call: {obstacle}.")
    runner.has_run_as_node = True
    given = zip(found[body.first_input :], body.input_kinds, strict=True)
    inputs = [each if kind == "Tensor" else as_tensor(each, DTYPES[KINDS[kind]]) for each, kind in given]
    outputs = zip(results_of(Call.of(body, found), inputs), body.kinds, strict=True)
    shown = [each.item() if gives_number(body, kind) else each for each, kind in outputs]
    return runner.nodes.placed(body.result(Run(shown, found)))


def gives_number(body: Body, kind: str) -> bool:
    return kind != "Tensor" and body.kernels.batching is None


def as_tensor(number: Any, dtype: torch.dtype) -> Tensor:
    """Dynamo would fix a symbolic float that is given to a factory."""
    return torch.ones((), dtype=dtype, device="cpu") * number


def results_of(node: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
    """It makes the node's writes."""
    if _is_exporting():
        function = _as_python(node)
        return list(_exported(lambda given, _: function(*given), tuple(inputs), {}))
    body = node.body
    if body.draws and not _is_batched_at_each_level(inputs):
        raise Refused("the program draws random numbers under a torch.vmap that batches none of its inputs. Batch one.")
    memories = [memory_key(each) for each in inputs] if body.written else []
    if any(memories.count(memories[i]) > 1 for i in body.written):
        raise Refused("the program writes to a tensor that shares memory with another that it is given. Clone one.")
    results = operators.apply(node, [each.clone() if i in body.written else each for i, each in enumerate(inputs)])
    for i, new in zip(body.written, results[len(body.kinds) :], strict=True):
        has_history = i in body.written_with_gradient and not (inputs[i].is_leaf and inputs[i].requires_grad)
        with torch.set_grad_enabled(has_history and torch.is_grad_enabled()):
            inputs[i].copy_(new)
    trained = {i for i, form in body.tensors.items() if form.has_gradient}
    shown = enumerate(results[: len(body.kinds)])
    return [each.detach() if i not in trained and _native.needs_gradient(each) else each for i, each in shown]


def _as_python(node: Call) -> Callable[..., Any]:
    """The node as a function that can be captured for storing."""
    from .._runner import Runner

    body, kernels = node.body, node.body.kernels
    if body.callbacks or body.differentiates:
        raise Refused(
            "the program prints, or has a custom backward or torch.func.grad, which this cannot record. "
            "Use torch.export.export with strict=False."
        )
    batching = kernels.batching and (kernels.dims, 0, *kernels.batching)
    graph, kinds, count = Runner(kernels.function, "forward", (), batching), body.input_kinds, len(body.kinds)

    def function(*inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = graph.call(
            tuple([each if kind == "Tensor" else each.item() for each, kind in zip(inputs, kinds, strict=True)]), {}
        )
        return tuple([_as_output(each) for each in outputs[:count]])

    return function


def _as_output(value: Any) -> Tensor:
    return torch.scalar_tensor(value, dtype=torch.float64) if isinstance(value, float) else torch.as_tensor(value)


def _exported(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from .._export.inline import Inlined  # It loads SymPy.

    if retrieve_all_functorch_interpreters():
        raise Refused("cannot be exported: a cfopt function is under torch.vmap or torch.func. Use cfopt.vmap there.")
    inlined = Inlined(function, args, kwargs)
    with as_in_eager_mode():
        inlined.capture()
    return inlined.record()
