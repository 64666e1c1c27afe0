"""A call inside a model that torch.export is tracing: its stock operators become a part of that model's graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .. import _native, _trees
from .._capture.stored import Stored, store
from .._errors import Refused
from .interpreter import Interpreter
from .room import Room
from .state import InlinedState
from .subgraph import unrecorded
from .tidy import tidy_graph
from .values import SYMBOLS, Raised, Refusal, from_python, is_concrete, refuse_messages, to_python

_TRACED = (torch.Tensor, *SYMBOLS)


def _example(size: Any) -> Any:
    """Of a size or number from data, any will do."""
    if is_concrete(size) and not isinstance(size, SYMBOLS):
        return size
    return size.node.pytype(2 if size.node.hint is None else size.node.hint)


def _stand_in(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return _example(leaf)
    return torch.zeros(tuple(map(_example, leaf.shape)), dtype=leaf.dtype, device=leaf.device)


def _dynamic_parts(leaf: Any) -> Any:
    dynamic = torch.export.Dim.DYNAMIC
    if not isinstance(leaf, torch.Tensor):
        return dynamic
    return {dim: dynamic for dim, size in enumerate(leaf.shape) if not is_concrete(size)}


class Inlined:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`function` takes those two as they are."""
        tree = args, kwargs
        leaves = [bool(each) if isinstance(each, torch.SymBool) else each for each in _trees.leaves_of(tree)]
        self._inputs = list({id(each): each for each in leaves if isinstance(each, _TRACED)}.values())
        places = {id(each): i for i, each in enumerate(self._inputs)}
        plan = [(places[id(each)], None) if id(each) in places else (None, each) for each in leaves]
        outline = _trees.with_leaves(tree, [0] * len(leaves))

        def call(*inputs: Any) -> Any:
            return function(
                *_trees.with_leaves(outline, [constant if i is None else inputs[i] for i, constant in plan])
            )

        self._call = call

    def capture(self) -> None:
        """Call it with the tracer put aside."""
        shapes = list(map(_dynamic_parts, self._inputs))
        self._examples = tuple(map(_stand_in, self._inputs))
        self._is_static = not any(shapes)
        self._stored: Stored = store(self._call, self._examples, shapes, "forward", True, most_ends=2)
        if self._stored.assumes_no_gradients and any(getattr(each, "requires_grad", False) for each in self._inputs):
            raise Refused("cannot be exported: the program asks whether an argument requires a gradient. Detach it.")
        fixed = self._examples if self._is_static else None
        self._graph = _native.functional_graph(self._stored.module, "forward", fixed)

    def record(self) -> Any:
        state = InlinedState()
        interpreter = Interpreter(state, Room(is_allowed=True))
        arguments = [state.traced(self._stored.module._c), *from_python(tuple(self._inputs))]
        try:
            with _without_autocast():
                (results,) = interpreter.run(self._graph, arguments)
                results = to_python(state.store(results, interpreter.effects.written))
            refuse_messages(results)
        except Raised as raised:
            raise Refused(f"the model raises for all arguments of these shapes and dtypes: {raised}") from None
        except Refusal as problem:
            raise Refused(f"cannot be exported: {problem}") from None
        _tidy_so_far()
        return self._stored.rebuild(results)


def _without_autocast() -> contextlib.ExitStack:
    """The graph has the casts."""
    stack = contextlib.ExitStack()
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        stack.enter_context(torch.autocast(device, enabled=False))
    return stack


def _tidy_so_far() -> None:
    tracer: Any = getattr(get_proxy_mode(), "tracer", None)
    with unrecorded():
        tidy_graph(tracer.graph)
        for module in tracer.root.modules():
            if isinstance(module, fx.GraphModule) and module is not tracer.root:
                tidy_graph(module.graph)
                for node in module.graph.nodes:  # Strict export leaves classes in it, which cannot be saved.
                    node.meta.pop("nn_module_stack", None)
                module.recompile()
