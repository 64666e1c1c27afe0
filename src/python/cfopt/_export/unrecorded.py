"""Properties of a tensor that an exported program can neither read nor check on its arguments."""

import re
from typing import Any

from .._errors import Refused
from .._native import locate

_REMEDIES = {
    **dict.fromkeys(("requires_grad", "grad", "is_leaf", "retains_grad"), "Pass a flag as an argument"),
    **dict.fromkeys(("is_contiguous", "stride", "storage_offset"), "Call contiguous() without a test"),
}


def refuse_unrecorded(graph: Any) -> None:
    """Takes the graph as it was written: lowering adds such reads of its own, on which no result depends."""
    for name, remedy in _REMEDIES.items():
        for node in (*graph.findAllNodes(f"prim::{name}"), *graph.findAllNodes(f"aten::{name}")):
            location = locate(node)
            # PyTorch's own layers ask only to choose between kernels that give the same answer.
            if node.output().uses() and not re.search(r"[/\\]torch[/\\]nn[/\\]", location):
                reason = f"{name} may differ from call to call, and an exported program cannot read it"
                raise Refused(f"{location}: cannot be exported: {reason}. {remedy}")
