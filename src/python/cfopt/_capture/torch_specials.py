"""As specials.py, for PyTorch's own functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from . import attributes, batches, calls, for_lint, gradients, graph, heap, natives, operators, plain, specials, tensors
from .session import now, refuse
from .symbols import Lost, operand


def _sets_a_mode(function: Any) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        now.heap.touch(heap.MODES)
        return function(*args)

    return lambda *args: natives.settled(args, {}, run)


def _enter_inference_mode(context: Any) -> None:
    """Its tensors differ from those under no_grad only in what they refuse."""
    now.scratch["enters inference mode"] = context.mode
    attributes.write(context, "_was_grad_enabled", torch.is_grad_enabled())
    _sets_a_mode(torch._C._set_grad_enabled)(not context.mode)


def _is_inference_mode() -> Any:
    is_on = now.inputs.answer(torch.is_inference_mode_enabled, (), now.scratch["inference mode"], "inference mode")
    return now.scratch.get("enters inference mode", is_on) and not torch.is_grad_enabled()


def _seed(seed: Any) -> Any:
    graph.effect("aten::manual_seed", operand(calls.call(int, seed)))
    tensors.note_draw()
    return torch.default_generator


def _seed_generator(generator: torch.Generator, seed: Any) -> torch.Generator:
    if now.is_stored:
        refuse("a stored graph cannot keep a generator", "Use the default one")
    graph.effect("aten::manual_seed", generator, operand(operators.index(seed)), types=["Generator"])
    now.scratch["changes state"] = now.scratch["seeded", id(generator)] = True
    return generator


def _use_random_state(name: str, generator: torch.Generator, *args: Any) -> Any:
    """A new generator that the graph has not seeded cannot be drawn from, so its state does not matter."""
    if now.heap.is_outer(generator) or ("seeded", id(generator)) in now.scratch:
        refuse("this reads or sets the state of a random generator", "Do it outside the call, or use manual_seed")
    result = getattr(generator, name)(*args)
    return (
        Lost("this uses a seed that would differ on the next call", "Draw it with torch") if name == "seed" else result
    )


def _call_compiled(runner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from .attempts import Request

    now.inputs.pin(runner)
    model, batching, kwargs = runner.model, runner.batching, runner.with_defaults(args, kwargs)
    function = model if runner.method == "forward" else attributes.read(model, runner.method)
    if batching is None:
        return calls.dispatch(function, args, kwargs)
    in_dims = batches.for_arguments(batching[0], Request(model, runner.method, args).parameter_names())
    outer = now.scratch.get("inner randomness", "different")
    now.scratch["inner randomness"] = batching[2] if outer == "different" else outer
    try:
        return calls.call(plain.vmap, function, in_dims, batching[1], args, kwargs)
    finally:
        now.scratch["inner randomness"] = outer


def table() -> dict[Any, Callable[..., Any]]:
    from .._compiled import Compiled, bare
    from .._runner import Runner

    setters = "_set_grad_enabled _set_default_dtype set_autocast_enabled set_autocast_dtype"
    never = "_has_torch_function _has_torch_function_unary _has_torch_function_variadic _is_torch_function_mode_enabled"
    return {
        **{getattr(torch._C, name): _sets_a_mode(getattr(torch._C, name)) for name in setters.split()},
        **{getattr(torch._C, name): lambda *_: False for name in never.split()},
        **dict.fromkeys((torch.autocast_increment_nesting, torch.autocast_decrement_nesting), lambda: 1),
        **dict.fromkeys((torch.set_autocast_cache_enabled, torch._C._log_api_usage_once), lambda *_: None),
        torch.inference_mode.__enter__: _enter_inference_mode,
        torch.inference_mode.__exit__: lambda context, *_: _sets_a_mode(torch._C._set_grad_enabled)(
            context._was_grad_enabled
        ),
        **dict.fromkeys(
            (torch.profiler.record_function.__enter__, torch.profiler.record_function.__exit__), lambda *_: None
        ),
        # Under a compiler, libraries leave out their branches on data.
        **dict.fromkeys((torch.compiler.is_compiling, torch.compiler.is_exporting), lambda: False),
        torch.is_inference_mode_enabled: _is_inference_mode,
        torch.Generator: lambda device="cpu": now.heap.born(torch.Generator(device)),
        torch.Generator.manual_seed: _seed_generator,
        **{
            getattr(torch.Generator, name): functools.partial(_use_random_state, name)
            for name in "get_state set_state seed initial_seed".split()
        },
        torch.Tensor.__deepcopy__: specials.in_plain(plain.deep_copy),
        torch.Tensor.split: specials.in_plain(plain.split),
        torch.manual_seed: _seed,
        torch.utils.checkpoint.checkpoint: specials.in_plain(plain.checkpoint),
        plain.decision: for_lint.decision,
        torch.cond: specials.in_plain(plain.cond),
        torch.while_loop: specials.in_plain(plain.while_loop),
        torch._check: lambda condition, message=None: calls.call(plain.check, condition, RuntimeError, message),
        torch._check_value: lambda condition, message=None: calls.call(plain.check, condition, ValueError, message),
        torch._assert_async: lambda condition, message=None: calls.call(plain.check, condition, RuntimeError, message),
        torch.autograd.grad: gradients.grad,
        torch.autograd.backward: gradients.backward,
        torch.Tensor.register_hook: gradients.refuse_hook,
        Compiled: lambda *settings: now.heap.born(bare(*settings)),
        Runner.call: _call_compiled,
    }
