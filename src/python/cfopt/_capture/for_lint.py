"""A capture that only lint reads. It shows what PyTorch's transforms would meet in the Python, rather than what runs.

Other captures leave out reads that nothing needs, and make an `if` of `torch.cond`.
"""

from __future__ import annotations

from typing import Any

import torch

from . import emission, graph, tensors
from .graph import Block
from .session import now
from .symbols import Number

_READS = ("aten::Bool", "aten::Int", "aten::Float")


def note_read(value: Any) -> None:
    """Where eager mode reads a tensor's one element, and capture need not."""
    if now.hints.is_for_lint and isinstance(value, torch.Tensor) and value.numel() == 1 and not value.is_complex():
        tensors.item(value)


def decision(predicate: Any) -> Any:
    """Of `torch.cond` or `torch.while_loop`, which a transform records whole. To lint it follows no data."""
    is_hidden = now.hints.is_for_lint and isinstance(predicate, torch.Tensor | Number)
    return Number(graph.emit("aten::is_grad_enabled", "bool")) if is_hidden else predicate


def keep_unused_reads(top: Block, sources: dict[graph.Value, graph.Value]) -> None:
    """Gives an effect to the branch that such a read decides, or else prints it."""
    live, nodes = emission.Live(top, sources), list(emission.nodes_within(top))
    branches = {node.inputs[0]: node for node in reversed(nodes) if node.kind == "prim::If"}
    for node in nodes:
        if node.kind not in _READS or node in live.parts or getattr(node.inputs[0], "type", None) != "Tensor":
            continue
        if branch := branches.get(node.outputs[0]):
            with graph.inside(branch.blocks[0]):
                graph.effect("aten::warn", "", 2).place = branch.place
        else:
            with graph.beside(node, after=True):
                graph.effect("prim::Print", node.outputs[0])
