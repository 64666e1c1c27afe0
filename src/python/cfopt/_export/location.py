"""The line of the user's source that a node stands for."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

from torch.fx import traceback

# As libtorch shows a range: its place, some lines before it, and its own line with tildes below.
_MARKED_LINE = re.compile(r'^ *(File ".+", line \d+).*\n(?:.*\n)*?(.*)\n *~', re.MULTILINE)


def location_of(node: Any) -> str:
    """'file:line: ' in the user's source, or nothing."""
    while node is not None:
        for each in (node, *_neighbours(node)):
            if found := re.search(r'File "(.+)", line (\d+)', each.sourceRange()):
                return f"{found[1]}:{found[2]}: "
        node = node.owningBlock().owningNode()
    return ""


@contextlib.contextmanager
def recording_line_of(node: Any) -> Iterator[None]:
    """What is traced meanwhile gets the node's line as its stack trace, or else that of the node around it."""
    with traceback.preserve_node_meta():
        if found := _MARKED_LINE.search(node.sourceRange()):
            traceback.set_stack_trace([f"{found[1]}, in forward\n    {found[2].strip()}"])
        yield


def _neighbours(node: Any) -> list[Any]:
    """TorchScript gives no line to an attribute. These are on the same one, or close to it."""
    if node.kind() == "prim::SetAttr":
        return [node.inputsAt(1).node(), *itertools.dropwhile(lambda each: each != node, node.owningBlock().nodes())]
    return [use.user for output in node.outputs() for use in output.uses()]
