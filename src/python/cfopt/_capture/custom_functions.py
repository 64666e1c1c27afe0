"""A custom autograd.Function. Its forward is captured like any other code. Its backward stays Python, which autograd
calls through the operator cf::custom_backward. A kernel, or a program that differentiates, captures it as well."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from . import callbacks, calls, graph, natives, plain, tensors
from .session import now, refuse
from .tensors import Gradient


def is_apply(function: Any) -> bool:
    owner = function.__self__
    if not isinstance(owner, type) or not issubclass(owner, torch.autograd.Function):
        return False
    stock = torch.autograd.Function.apply
    return function.__name__ == "apply" and getattr(function, "__func__", None) is getattr(stock, "__func__", None)


def apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kind.setup_context is not torch.autograd.Function.setup_context:
        bound = inspect.signature(kind.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        args = bound.args
    elif kwargs:
        raise TypeError("apply() takes no keyword arguments")
    return natives.settled(args, {}, lambda *known: _apply(kind, known))


def refuse_in_forward_mode(name: str) -> None:
    if now.inputs.entry(vars(forward_ad), "_current_level", forward_ad._current_level, may_vary=False) >= 0:
        refuse(f"`{name}` is applied under forward-mode autograd", "Call the model itself for that")


def _needs_gradient(value: Any) -> Gradient:
    if not isinstance(value, torch.Tensor) or not torch.is_grad_enabled():
        return Gradient.NO
    return tensors.entry_of(value).needs_gradient()


def _is_followed(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor) and now.hints.follows_autograd and torch.is_grad_enabled()
    return is_tensor and tensors.entry_of(value).stand_in.requires_grad


def _apply(kind: Any, args: tuple[Any, ...]) -> Any:
    if any(isinstance(each, torch.Tensor) and tensors.is_wrapper(each) for each in args):
        refuse(f"`{kind.__name__}` is applied under a transform of torch.func", "Use torch.autograd.grad")
    refuse_in_forward_mode(kind.__name__)
    needs = tuple(bool(_needs_gradient(each)) or _is_followed(each) for each in args)
    context = calls.call(plain.Context, needs)
    result = calls.call(plain.forward_of, kind, context, args)
    if not any(needs):
        return result
    return natives.settled((result,), {}, lambda known: _with_backward(kind, context, args, known))


def _with_backward(kind: Any, context: plain.Context, args: tuple[Any, ...], result: Any) -> Any:
    if context.dirty_tensors:
        refuse(f"`{kind.__name__}` writes to an argument that needs a gradient", "Let it return a new tensor")
    outputs = list(result) if isinstance(result, tuple) else [result]
    places = [i for i, each in enumerate(outputs) if _is_differentiable(each, context)]
    if len(places) > 1 and context.materialize_grads is not True:
        refuse(f"`{kind.__name__}` asks to be told which results have no gradient", "Leave out set_materialize_grads")
    entries = [tensors.entry_of(outputs[i]) for i in places]
    values = [each.value for each in entries]
    gradient = max(map(_needs_gradient, args))
    if gradient and now.is_stored:
        values = _with_tripwire(kind, args, values, gradient)
    elif gradient:
        values = _with_operator(kind, context, args, outputs, places)
    with torch.no_grad():
        made = [each.stand_in.clone() for each in entries]
    if any(map(_is_followed, args)):
        inputs = [tensors.entry_of(each).stand_in if isinstance(each, torch.Tensor) else None for each in args]
        made = _Followed.apply(lambda given: _captured_backward(kind, context, outputs, places, given), made, *inputs)
    for place, old, stand_in, value in zip(places, entries, made, values, strict=True):
        new = tensors.bind(stand_in, value, gradient=gradient, shapes=old.shapes)
        new.memory.copies.append(old.memory)
        old.memory.copies.append(new.memory)
        outputs[place] = stand_in
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _is_differentiable(value: Any, context: plain.Context) -> bool:
    is_inexact = isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
    return is_inexact and not any(value is each for each in context.non_differentiable)


def _with_tripwire(kind: Any, args: tuple[Any, ...], values: list[graph.Value], gradient: Gradient) -> list[Any]:
    """A stored graph has no Python. `heaviside` has no derivative, so a backward pass raises rather than errs."""
    if gradient == Gradient.YES and now.scratch["caller records"]:
        refuse(
            f"the backward of `{kind.__name__}` is Python, which a saved or exported program cannot hold",
            "Capture under torch.no_grad() for inference, or train with cfopt.compile",
        )
    never: Any = None
    for each in filter(_needs_gradient, args):
        nothing = graph.emit(
            "aten::slice",
            "Tensor",
            graph.emit("aten::flatten", "Tensor", tensors.entry_of(each).value, 0, -1),
            0,
            0,
            0,
            1,
        )
        zero = graph.emit("aten::sum", "Tensor", graph.emit("aten::heaviside", "Tensor", nothing, nothing), None)
        never = zero if never is None else graph.emit("aten::add", "Tensor", never, zero, 1)
    return [
        graph.emit("aten::sub", "Tensor", each, graph.emit("aten::type_as", "Tensor", never, each), 1)
        for each in values
    ]


def all_gradients(
    outputs: Sequence[Any], places: list[int], given: Sequence[Any], zeros: Callable[[Any], Any]
) -> list[Any]:
    found = dict(zip(places, given, strict=True))
    return [
        found[i] if i in found else zeros(each) if isinstance(each, torch.Tensor) else None
        for i, each in enumerate(outputs)
    ]


def _captured_backward(kind: Any, context: Any, outputs: list[Any], places: list[int], given: Sequence[Any]) -> Any:
    with _disable_current_modes():
        gradients = all_gradients(outputs, places, given, lambda each: calls.call(torch.zeros_like, each))
        found = calls.call(kind.backward, context, *gradients)
        found = found if isinstance(found, tuple) else (found,)
        if any(each is not None and not isinstance(each, torch.Tensor) for each in found):
            refuse(f"the backward of `{kind.__name__}` gives results that differ in kind", "Give tensors of one shape")
        return [None if each is None else tensors.entry_of(each).stand_in for each in found]


class _Followed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, backward: Any, results: list[torch.Tensor], *_: Any) -> Any:
        context.backward_of = backward
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return None, None, *context.backward_of(gradients)


# The operator


@dataclass(eq=False)
class Application:
    kind: Any
    rebuild: callbacks.Rebuild  # Gives the context, and the results that have no gradients.
    places: list[int]  # Of the results that have gradients.
    inputs: list[int]  # Of the arguments that need them.
    saved_results: dict[int, int]  # Which of the saved tensors are results. A second derivative goes through those.

    def backward(
        self, given: set[int], gradients: list[torch.Tensor], inputs: list[torch.Tensor], saved: list[torch.Tensor]
    ) -> list[Any]:
        """For one sample. It gives zeros for None, and notes in `given` where it has had no need to."""
        context, outputs, _ = self.rebuild(saved)
        found = self.kind.backward(context, *all_gradients(outputs, self.places, gradients, torch.zeros_like))
        found = found if isinstance(found, tuple) else (found,)
        if len(found) < len(context.needs_input_grad):
            raise RuntimeError(f"function {self.kind.__name__}Backward returned an incorrect number of gradients")
        given.update(place for place, i in enumerate(self.inputs) if found[i] is not None)
        pairs = zip(self.inputs, inputs, strict=True)
        return [
            torch.zeros_like(x) if found[i] is None else found[i].sum_to_size(x.shape).to(x.dtype) for i, x in pairs
        ]


def _with_operator(kind: Any, context: Any, args: tuple[Any, ...], outputs: list[Any], places: list[int]) -> list[Any]:
    # An operand that differs by sample makes the backward run for each, even where all the others are shared.
    marks = tuple(calls.call(plain.nothing_of, each.tensor) for each in list(now.inputs.samples.values())[:1])
    saved, rebuild = callbacks.as_tensors(
        (context, tuple(None if i in places else each for i, each in enumerate(outputs)), marks)
    )
    results = [tensors.entry_of(outputs[i]).value for i in places]
    inputs = [i for i, each in enumerate(args) if _needs_gradient(each)]
    given = [tensors.entry_of(args[i]).value for i in inputs]
    among = {i: results.index(each) for i, each in enumerate(saved) if each in results and each not in given}
    key = callbacks.register(Application(kind, rebuild, places, inputs, among))
    made = graph.emit(
        "cf::custom_backward", "Tensor[]", *(graph.listed("Tensor", each) for each in (results, given, saved)), key, 0
    )
    return graph.Node("prim::ListUnpack", [made], ["Tensor"] * len(results)).outputs


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    _, given, saved, key, ctx.depth = inputs
    ctx.application, ctx.count = callbacks.registered(key), len(given)
    among = ctx.application.saved_results
    ctx.save_for_backward(*given, *(output[among[i]] if i in among else each for i, each in enumerate(saved)))


def _for_each_sample(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def batched(*lists: list[torch.Tensor]) -> list[Any]:
        try:
            return torch.vmap(function)(*lists)  # type: ignore[no-any-return]
        except RuntimeError:  # It branches on data. An error of its own comes again below.
            rows = [function(*([each[i] for each in one] for one in lists)) for i in range(len(lists[0][0]))]
            return [torch.stack(column) for column in zip(*rows, strict=True)]

    return batched


def _backward(ctx: Any, gradients: list[torch.Tensor]) -> Any:
    given: set[int] = set()
    inputs, saved = list(ctx.saved_tensors[: ctx.count]), list(ctx.saved_tensors[ctx.count :])
    function: Any = functools.partial(ctx.application.backward, given)
    for _ in range(ctx.depth):
        function = _for_each_sample(function)
    found = [each if i in given else None for i, each in enumerate(function(gradients, inputs, saved))]
    return [None] * len(gradients), found, [None] * len(saved), None, None


def _under_vmap(info: Any, dims: Any, *operands: Any) -> Any:
    """`depth` counts the batch dimensions, which every tensor has in front."""
    *lists, key, depth = operands
    leading = [
        [
            each.expand(info.batch_size, *each.shape) if dim is None else each.movedim(dim, 0)
            for each, dim in zip(one, places, strict=True)
        ]
        for one, places in zip(lists, dims, strict=False)
    ]
    return torch.ops.cf.custom_backward(*leading, key, depth + 1), 0


_LIBRARY = torch.library.Library("cf", "FRAGMENT")
_LIBRARY.define("custom_backward(Tensor[] results, Tensor[] inputs, Tensor[] saved, int key, int depth) -> Tensor[]")
_LIBRARY.impl("custom_backward", lambda results, *_: [each.clone() for each in results], "CompositeExplicitAutograd")
torch.library.register_autograd("cf::custom_backward", _backward, setup_context=_remember, lib=_LIBRARY)
torch.library.register_vmap("cf::custom_backward", _under_vmap, lib=_LIBRARY)
