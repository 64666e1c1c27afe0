"""The line of the user's source that a node stands for."""

import itertools
import re
from typing import Any


def location_of(node: Any) -> str:
    """'file:line: ' in the user's source, or nothing."""
    while node is not None:
        for each in (node, *_neighbours(node)):
            if found := re.search(r'File "(.+)", line (\d+)', each.sourceRange()):
                return f"{found[1]}:{found[2]}: "
        node = node.owningBlock().owningNode()
    return ""


def _neighbours(node: Any) -> list[Any]:
    """TorchScript gives no line to an attribute. These are on the same one, or close to it."""
    if node.kind() == "prim::SetAttr":
        return [node.inputsAt(1).node(), *itertools.dropwhile(lambda each: each != node, node.owningBlock().nodes())]
    return [use.user for output in node.outputs() for use in output.uses()]
