"""A call under torch.jit.trace, which keeps the branches and loops of a script that it calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from .. import _trees
from .._capture.attempts import Request
from .._capture.batches import Batch
from .._capture.stored import store
from .._errors import Refused
from .pausing import as_in_eager_mode

if TYPE_CHECKING:
    from .._runner import Runner


def call(runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tree = args, kwargs
    leaves = _trees.leaves_of(tree)
    tensors = list({id(each): each for each in leaves if torch.is_tensor(each)}.values())
    places = [next((i for i, tensor in enumerate(tensors) if tensor is each), None) for each in leaves]

    def flat(*inputs: torch.Tensor) -> Any:
        given = [leaf if i is None else inputs[i] for i, leaf in zip(places, leaves, strict=True)]
        return runner.call(*_trees.with_leaves(tree, given))

    with as_in_eager_mode():
        shapes = [dict.fromkeys(_free_dims(runner, args, each), torch.export.Dim.AUTO) for each in tensors]
        stored = store(flat, tensors, shapes, "forward", is_exported=False, is_flat=True)
        if stored.gives_numbers:
            raise Refused("torch.jit.trace cannot record this call: it gives a Python number from data. Give a tensor.")
        graph = stored.module.graph.copy()
        state = list(_lifted(graph, next(graph.inputs()), stored.module._c))
        graph.eraseInput(0)
    unit: Any = torch.jit._state._python_cu  # A trace does not keep alive what it calls.
    return stored.rebuild(unit.create_function("__torch__.cfopt_call", graph, True)(*tensors, *state))


def _free_dims(runner: Runner, args: tuple[Any, ...], tensor: torch.Tensor) -> list[int]:
    """Its batch dimension, or else its first."""
    if runner.batching is None:
        return [0] if tensor.dim() else []
    batch = Batch(args, runner.batching[0], Request(runner.model, runner.method, args).parameter_names())
    return [each.dim for each in batch.stand_ins()[1] if each.batch is tensor]


def _lifted(graph: Any, owner: Any, module: Any) -> Iterator[torch.Tensor]:
    """Makes an input of each tensor that the graph reads from `module`, so that the trace knows where it is from."""
    for node in [use.user for use in owner.uses()]:
        if node.kind() != "prim::GetAttr":
            raise Refused(
                "torch.jit.trace cannot record this call: it assigns to an attribute. Write into a buffer, with copy_."
            )
        value = module.getattr(node.s("name"))
        if isinstance(value, torch.ScriptObject):
            yield from _lifted(graph, node.output(), value)
        elif isinstance(value, torch.Tensor):
            node.output().replaceAllUsesWith(graph.addInput())
            yield value
        else:
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(graph.insertConstant(value))
        node.destroy()
