"""The graph under construction. It is TorchScript's, but for one freedom: a node may use a value from inside an
earlier branch or loop, on paths where that value was computed. emission.py adds the results that hand it out."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .session import now, place

Place = tuple[str, ast.stmt | ast.expr]
Operand = Any  # A Value, a constant, or UNSET.
UNSET: Any = type("Unset", (), {})()  # On a path where nothing reads it.
UNBOUNDED = 2**63 - 1
REFUSED = "cfopt.Refused"  # The class of what a graph raises where it cannot follow Python.


class Value:
    __slots__ = ("name", "owner", "type")

    def __init__(self, type: Any, owner: Node | Block, name: str = "") -> None:
        self.type, self.owner, self.name = type, owner, name

    @property
    def block(self) -> Block:
        return self.owner.block if isinstance(self.owner, Node) else self.owner

    def is_inside(self, block: Block) -> bool:
        return block in self.block.lineage()


class Block:
    def __init__(self, owner: Node | None) -> None:
        self.owner = owner
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.outputs: list[Operand] = []

    def lineage(self) -> Iterator[Block]:
        """It, and the blocks around it."""
        block: Block | None = self
        while block is not None:
            yield block
            block = block.owner.block if block.owner else None

    def add_input(self, type: Any, name: str = "") -> Value:
        self.inputs.append(Value(type, self, name))
        return self.inputs[-1]

    def adopt(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            node.block = self
        self.nodes += nodes


class Node:
    __slots__ = (
        "attribute",
        "block",
        "blocks",
        "draws",
        "has_effect",
        "inputs",
        "is_checked",
        "kind",
        "outputs",
        "place",
    )

    def __init__(self, kind: str, inputs: Sequence[Operand], types: Sequence[Any] = (), blocks: int = 0) -> None:
        """Appends it to the current block."""
        self.kind, self.inputs, self.block, self.place = kind, list(inputs), now.block, place()
        self.outputs = [Value(each, self) for each in types]
        self.blocks = [Block(self) for _ in range(blocks)]
        self.attribute = ""
        self.has_effect = self.draws = False
        self.is_checked = False  # It may raise, or draw random numbers, so it runs even if its results are unused.
        now.block.nodes.append(self)

    def add_result(self, type: Any, *sides: Operand) -> Value:
        """Of an If."""
        for block, operand in zip(self.blocks, sides, strict=True):
            block.outputs.append(operand)
        self.outputs.append(Value(type, self))
        return self.outputs[-1]

    def add_carry(self, type: Any, first: Operand, following: Operand) -> Value:
        """Of a Loop. Gives its result."""
        self.inputs.append(first)
        self.blocks[0].add_input(type)
        return self.add_result(type, following)


def emit(kind: str, type: Any, *inputs: Operand) -> Value:
    return Node(kind, inputs, [type]).outputs[0]


def effect(kind: str, *inputs: Operand, types: Sequence[Any] = ()) -> Node:
    node = Node(kind, inputs, types)
    node.has_effect = True
    return node


def listed(element_type: str, elements: Sequence[Operand]) -> Value:
    return emit("prim::ListConstruct", f"{element_type}[]", *elements)


def require(condition: Operand, message: str, kind: str = REFUSED) -> Node:
    """A check that no `except` can catch. Gives the node that raises."""
    if where := place():
        message = f"{where[0]}:{where[1].lineno}: {message}"
    with inside(Node("prim::If", [condition], blocks=2).blocks[1]):
        return effect("prim::RaiseException", message, kind)


@contextmanager
def inside(block: Block) -> Iterator[None]:
    outer, now.block = now.block, block
    try:
        yield
    finally:
        now.block = outer


@contextmanager
def beside(node: Node, after: bool = False) -> Iterator[None]:
    """New nodes go right before `node`, or after it, and stand for its line."""
    with inside(made := Block(None)):
        yield
    for each in made.nodes:
        each.block, each.place = node.block, node.place
    position = node.block.nodes.index(node) + after
    node.block.nodes[position:position] = made.nodes
