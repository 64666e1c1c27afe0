"""Turns the finished graph into TorchScript: hands values out of their blocks, and leaves out dead code."""

from __future__ import annotations

import functools
import linecache
from collections.abc import Hashable, Iterator
from typing import Any

import torch

from .. import _native
from .._enums import NUMBER_OF
from .._errors import Refused
from . import graph
from .graph import UNBOUNDED, UNSET, Block, Node, Operand, Place, Value
from .session import now
from .source import statement_around

_C: Any = torch._C
_NUMBER_FILLERS = {"bool": False, "int": 0, "float": 0.0}


def type_named(name: Any) -> Any:
    return _parsed_type(name) if isinstance(name, str) else name


@functools.cache
def _parsed_type(name: str) -> Any:
    return _C.parse_schema(f"cfopt::typed({name} value) -> ()").arguments[0].type


def nodes_within(block: Block) -> Iterator[Node]:
    pending = [block]
    while pending:
        for node in pending.pop().nodes:
            yield node
            pending += node.blocks


class Live:
    """What of a graph has to run."""

    def __init__(self, top: Block, sources: dict[Value, Value] | None = None) -> None:
        """`sources` has values to take in the place of inputs."""
        self.top, self._sources = top, sources or {}
        self.parts: set[Node | Value] = set()
        self._pending: list[tuple[list[Operand], int, Block]] = []
        self._escaped: dict[Value, Value] = {}
        self._lineages: dict[Block, set[Block]] = {}
        self._use_all(top.outputs, top)
        nodes = list(nodes_within(top))
        self._settle()
        # TorchScript drops a write that nothing reads, and with it a draw that has no other use.
        self._give_uses([node for node in nodes if node.is_checked and node.draws and now.is_stored])
        for node in nodes:
            if node.has_effect:
                self._keep(node)
        self._settle()
        self._give_uses([node for node in nodes if node.is_checked])

    def _give_uses(self, nodes: list[Node]) -> None:
        for node in reversed(nodes):
            if node not in self.parts:
                self._keep(_false_alarm_after(node))
                self._settle()

    def _use_all(self, operands: list[Operand], block: Block, count: int | None = None) -> None:
        self._pending += [(operands, i, block) for i in range(len(operands) if count is None else count)]

    def _keep(self, node: Node | None) -> None:
        while node is not None and node not in self.parts:
            self.parts.add(node)
            is_loop = node.kind == "prim::Loop"
            self._use_all(node.inputs, node.block, 2 if is_loop else None)
            if is_loop:
                self._use_all(node.blocks[0].outputs, node.blocks[0], 1)
            node = node.block.owner

    def _settle(self) -> None:
        while self._pending:
            operands, position, block = self._pending.pop()
            value = operands[position] = self._seen_from(block, operands[position])
            if isinstance(value, Value) and value not in self.parts:
                self._need(value)

    def _need(self, value: Value) -> None:
        self.parts.add(value)
        owner = value.owner
        node = owner if isinstance(owner, Node) else owner.owner
        self._keep(node)
        if node is None or not node.blocks:
            return
        if node.kind == "prim::If":
            slot = node.outputs.index(value)
            self._pending += [(side.outputs, slot, side) for side in node.blocks]
            return
        (body,) = node.blocks
        slot = node.outputs.index(value) if node is owner else body.inputs.index(value) - 1
        if slot >= 0:
            self.parts |= {node.outputs[slot], body.inputs[slot + 1]}
            self._pending += [(node.inputs, slot + 2, node.block), (body.outputs, slot + 1, body)]

    def _seen_from(self, block: Block, operand: Operand) -> Operand:
        if not isinstance(operand, Value):
            return operand
        operand = self._sources.get(operand, operand)
        if block not in self._lineages:
            self._lineages[block] = set(block.lineage())
        while operand.block not in self._lineages[block]:
            if operand not in self._escaped:
                self._escaped[operand] = self._hand_out(operand)
            operand = self._escaped[operand]
        return operand

    def _hand_out(self, value: Value) -> Value:
        """From a loop, it is the value of the last trip."""
        block = value.block
        node = block.owner
        assert node is not None
        if node.kind == "prim::If":
            return node.add_result(value.type, *(value if side is block else UNSET for side in node.blocks))
        for following, result in zip(block.outputs[1:], node.outputs, strict=True):
            if self._seen_from(block, following) is value:
                return result
        return node.add_carry(value.type, UNSET, value)

    def fingerprint(self) -> Hashable:
        """Equal for graphs that compute the same."""
        numbers: dict[Value, int] = {}

        def name(operand: Operand) -> Hashable:
            if isinstance(operand, Value):
                return numbers.setdefault(operand, len(numbers))
            if isinstance(operand, torch.Tensor):
                return operand.dtype, operand.shape, repr(operand.tolist()) if operand.numel() < 4096 else id(operand)
            return repr(operand)

        def of_block(block: Block) -> Hashable:
            inputs = tuple((name(each), str(each.type)) for each in block.inputs if each in self.parts)
            return inputs, tuple(of_node(each) for each in block.nodes if each in self.parts), names(self.yields(block))

        def of_node(node: Node) -> Hashable:
            blocks = tuple(map(of_block, node.blocks))
            return node.kind, node.attribute, names(self.operands(node)), blocks, names(self.results(node))

        def names(operands: list[Operand]) -> Hashable:
            return tuple(map(name, operands))

        return of_block(self.top)

    def results(self, node: Node) -> list[Value]:
        return [each for each in node.outputs if not node.blocks or each in self.parts]

    def operands(self, node: Node) -> list[Operand]:
        return node.inputs[:2] + self._of_slots(node, node.inputs[2:]) if node.kind == "prim::Loop" else node.inputs

    def yields(self, block: Block) -> list[Operand]:
        if block.owner is None:
            return block.outputs
        conditions = int(block.owner.kind == "prim::Loop")
        return block.outputs[:conditions] + self._of_slots(block.owner, block.outputs[conditions:])

    def _of_slots(self, node: Node, operands: list[Operand]) -> list[Operand]:
        return [
            _NUMBER_FILLERS.get(str(result.type), (UNSET, result.type)) if operand is UNSET else operand
            for operand, result in zip(operands, node.outputs, strict=True)
            if result in self.parts
        ]


def _false_alarm_after(node: Node) -> Node:
    """A use of the node's result that TorchScript cannot remove, and that never raises."""
    with graph.beside(node, after=True):
        is_list = node.outputs[0].type != "Tensor"
        count = graph.emit("aten::len" if is_list else "aten::dim", "int", node.outputs[0])
        return graph.require(graph.emit("aten::ge", "bool", count, 0), "a size is negative")


def to_torchscript(live: Live, inputs: list[Value]) -> Any:
    return _Writer(live, inputs).graph


class _Writer:
    def __init__(self, live: Live, inputs: list[Value]) -> None:
        self.live, self.graph = live, _C.Graph()
        self.values: dict[Value, Any] = {}
        self.places: dict[Place | None, Any] = {}
        for each in inputs:
            self.values[each] = self.graph.addInput(each.name).setType(type_named(each.type))
        self.write(live.top, self.graph.block())

    def write(self, block: Block, target: Any) -> None:
        for node in block.nodes:
            if node in self.live.parts:
                self.write_node(node, target)
        for operand in self.live.yields(block):
            target.registerOutput(self.use(operand, target, block.owner.place if block.owner else None))

    def write_node(self, node: Node, target: Any) -> None:
        results = self.live.results(node)
        operands = [self.use(each, target, node.place) for each in self.live.operands(node)]
        made = self.append(target, self.graph.create(node.kind, operands, len(results)), node.place)
        for result, output in zip(results, made.outputs(), strict=True):
            self.values[result] = output.setType(type_named(result.type))
        if node.attribute:
            made.s_("name", node.attribute)
        for block in node.blocks:
            inner = made.addBlock()
            for position, parameter in enumerate(block.inputs):
                if position == 0 or parameter in self.live.parts:
                    self.values[parameter] = inner.addInputToBlock().setType(type_named(parameter.type))
            self.write(block, inner)
        if node.kind == "prim::Loop" and len(results) == 1:
            self.add_idle_carry(made)
        if not node.kind.startswith("prim::") and made.schema() == "(no schema)":
            where = f"{node.place[0]}:{node.place[1].lineno}: " if node.place else ""
            types = ", ".join(str(each.type()) for each in operands)
            raise Refused(f"{where}TorchScript has no {node.kind}({types}). Pass tensors in the place of numbers.")

    def add_idle_carry(self, loop: Any) -> None:
        """libtorch's interpreter moves a loop with one result to its user, past the last use of what the loop reads."""
        flag, (body,) = loop.inputsAt(1), loop.blocks()
        loop.addInput(flag)
        body.registerOutput(body.addInputToBlock().setType(flag.type()))
        loop.addOutput().setType(flag.type())

    def use(self, operand: Operand, target: Any, place: Place | None) -> Any:
        if isinstance(operand, Value):
            return self.values[operand]
        if isinstance(operand, tuple):
            unset = self.append(target, self.graph.create("prim::Uninitialized", 1), place)
            return unset.output().setType(type_named(operand[1]))
        if (
            type(operand) is float and 1e10 <= abs(operand) < 1e17 and operand.is_integer()
        ):  # Saved, it would be an int.
            whole = self.use(int(operand), target, place)
            converted = self.append(target, self.graph.create("aten::Float", [whole], 1), place)
            return converted.output().setType(type_named("float"))
        self.graph.setInsertPoint(target)
        is_format = isinstance(operand, torch.memory_format)
        constant = self.graph.insertConstant(NUMBER_OF[operand] if is_format else operand)
        self.place_of(place).mark(constant.node())
        return constant.setType(type_named("Tensor")) if isinstance(operand, torch.Tensor) else constant

    def append(self, target: Any, node: Any, place: Place | None) -> Any:
        self.place_of(place).mark(node)
        return node.insertBefore(target.returnNode())

    def place_of(self, place: Place | None) -> Any:
        if place not in self.places:
            self.places[place] = _source_range(place)
        return self.places[place]


def _source_range(place: Place | None) -> Any:
    if place is None:
        return _native.Place("", 0, "\n", 0, 0)
    file, node = place
    statement = statement_around(file, node.lineno)  # Whole, since a comment on any of its lines may silence lint.
    lines = [(linecache.getline(file, number).rstrip("\n") or " ") + "\n" for number in statement]
    row = statement.index(node.lineno)
    before, last = len("".join(lines[:row]).encode()), len(lines[row].encode()) - 1
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    span = before + min(node.col_offset, last), before + min(end or last, last)
    return _native.Place(file, statement.start, "".join(lines), *span)


def count_trips_by_condition(top: Block) -> None:
    """A loop that has a condition, and also a trip count or a use of its counter, cannot be saved."""
    for loop in list(nodes_within(top)):
        if loop.kind != "prim::Loop":
            continue
        (body,), (trips, condition) = loop.blocks, loop.inputs[:2]
        if condition is True and body.outputs[0] is True:
            continue
        counter, is_bounded = body.inputs[0], trips != UNBOUNDED
        with graph.beside(loop):
            first = graph.emit("aten::__and__", "bool", graph.emit("aten::lt", "bool", 0, trips), condition)
        body.inputs[0] = Value("int", body)
        with graph.inside(body):
            following = graph.emit("aten::add", "int", counter, 1)
            within = graph.emit("aten::lt", "bool", following, trips)
            goes_on = graph.emit("aten::__and__", "bool", within, body.outputs[0])
        loop.add_carry("int", 0, following)
        body.inputs[-1] = counter
        if is_bounded:
            body.outputs[0], loop.inputs[:2] = goes_on, [UNBOUNDED, first]
        for each in body.nodes[-3:]:
            each.place = loop.place
