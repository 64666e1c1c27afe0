"""Gives a number that merges with a tensor that tensor's dtype and shape, so that samples stack.

    if x.sum() > 0:                     if x.sum() > 0:
        return x @ w                        return x @ w
    return 0                            return torch.ones_like(x @ w) * 0

The tensor is computed on another path, so the number's path builds a template: the same operators,
less whatever could fail, write or loop. Without one the number becomes a 0-d tensor, and vmap
raises if that does not stack.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from . import limits
from .repairs import position_in

_READS = {f"aten::{name}" for name in "Bool Int Float item IntImplicit FloatImplicit ScalarImplicit".split()}
_MAY_DIVIDE_BY_ZERO = {"aten::floor_divide", "aten::floordiv", "aten::remainder", "aten::fmod"}
_ARITHMETIC = {"aten::add", "aten::sub", "aten::mul", "aten::div"} | _MAY_DIVIDE_BY_ZERO
_PLUMBING = {f"prim::{name}" for name in "GetAttr ListConstruct TupleConstruct TupleUnpack TupleIndex".split()}
_PLUMBING |= {"prim::dtype", "prim::device", "prim::ListUnpack", "aten::size", "aten::dim", "aten::len", "aten::numel"}
_SAFE_FOR_ANY_VALUES = {
    f"aten::{name}"
    for name in """sum mean prod max min amax amin argmax argmin any all norm linalg_norm linalg_vector_norm std var
    logsumexp cumsum softmax log_softmax layer_norm dot mv mm bmm matmul outer linear einsum conv1d conv2d conv3d cat
    stack view reshape flatten squeeze unsqueeze t transpose permute expand slice flip roll unbind chunk split clone
    contiguous detach to type_as where zeros ones full eye arange tensor as_tensor scalar_tensor zeros_like
    ones_like full_like gelu""".split()
}


class _NoTemplate(Exception):
    pass


def match_numbers_to_tensors(graph: Any) -> None:
    inlined = graph.copy()
    torch._C._jit_pass_inline(inlined)
    if not _markers(inlined):
        return
    torch._C._jit_pass_inline(graph)
    numbers = {}
    for marker, value in _markers(graph):
        if _is_tensor(value):
            marker.output().replaceAllUsesWith(value)
        else:
            numbers[marker.output()] = value
    for converted in list(numbers):
        _match(graph, converted, numbers)
    torch._C._jit_pass_dce(graph)
    graph.lint()


def _markers(graph: Any) -> list[tuple[Any, Any]]:
    found = []
    for marker in graph.findAllNodes("aten::resolve_neg"):
        inner = marker.input().node()
        if inner.kind() == "aten::resolve_conj" and inner.input().node().kind() == "aten::as_tensor":
            found.append((marker, inner.input().node().inputsAt(0)))
    return found


def _match(graph: Any, converted: Any, numbers: dict[Any, Any]) -> None:
    marker, number = converted.node(), numbers[converted]
    if not converted.uses():
        return
    # As late as it can be, where the most values are at hand.
    users = [_ancestor_in(marker.owningBlock(), use.user) for use in converted.uses()]
    marker.moveBefore(functools.reduce(lambda a, b: a if a.isBefore(b) else b, users))
    last_old = marker.prev()
    with graph.insert_point_guard(marker):
        group = _merged_with(converted)
        templates = _Templates(graph, marker, numbers)
        try:
            template = templates.of_any(group)
        except _NoTemplate:
            template = number
        if not _is_tensor(template):
            template = graph.insert("aten::as_tensor", [number])
            if number.type().kind() == "FloatType":
                template = _widened(graph, template, templates, _operands_met(converted))
        elif _shape_would_show(group, template):
            template = graph.insert("aten::new_ones", [template, _int_list(graph)])
        if number.type().kind() == "BoolType":
            result = graph.insert("aten::full_like", [template, graph.insert("aten::Int", [number])])
        else:
            result = graph.insert("aten::mul", [graph.insert("aten::ones_like", [template]), number])
        _check_range(graph, marker, number, result)
    locate_inserted(last_old, marker)
    converted.replaceAllUsesWith(result)


def locate_inserted(last_old: Any, place: Any) -> None:
    """Gives the source line of `place` to the nodes between the two."""
    node = place.prev()
    while node != last_old:
        _locate(node, place)
        node = node.prev()


def _locate(node: Any, place: Any) -> None:
    node.copyMetadata(place)
    for block in node.blocks():
        for inner in block.nodes():
            _locate(inner, place)


def _check_range(graph: Any, marker: Any, number: Any, result: Any) -> None:
    """The dtype is only known when the script runs, and -1 would be 255 in uint8."""
    is_spelled = number.node().kind() == "aten::Float" and number.node().input().type().kind() == "StringType"
    if not is_spelled and not _reads_data(number) and (check := limits.range_check(number)):
        file, line, _ = position_in(marker.sourceRange()) or ("", 0, 0)
        complaint = (
            f"{file}:{line}: this number does not fit the dtype of the tensor that takes its place on another path. "
            "Convert that tensor to a wider dtype."
        )
        graph.insertGraph(check, [result, number, graph.insertConstant(complaint)])


def _operands_met(start: Any) -> list[Any]:
    """The tensors with which `start`, or what is computed from it, is combined or merged."""
    derived, operands = [start], list[Any]()
    for value in derived:
        group = _merged_with(value)
        operands += filter(_is_tensor, group)
        onward = list(filter(_is_merge, group))
        for user in [use.user for use in value.uses() if _is_pointwise(use.user.kind())]:
            operands += filter(_is_tensor, user.inputs())
            onward.append(user.outputsAt(0))
        derived += [each for each in dict.fromkeys(onward) if each not in derived]
    return [each for each in operands if each not in derived]


def _widened(graph: Any, scalar: Any, templates: "_Templates", operands: list[Any]) -> Any:
    """`scalar` in the precision of the operands: in float32, 0.1 would spoil a float64 result."""
    try:
        template = templates.of_any(operands)
    except _NoTemplate:
        return scalar
    if not _is_tensor(template):
        return scalar
    one = graph.insert("aten::new_ones", [template, _int_list(graph)])
    real = graph.insert("aten::abs", [graph.insert("aten::mul", [one, graph.insertConstant(1.0)])])
    return graph.insert("aten::mul", [scalar, real])


def _int_list(graph: Any, *items: Any) -> Any:
    node = graph.insertNode(graph.create("prim::ListConstruct", list(items)))
    return node.output().setType(torch._C.ListType.ofInts())


def _is_tensor(value: Any) -> bool:
    return value.type().kind() == "TensorType"


def _ancestor_in(block: Any, node: Any) -> Any:
    """`node`, or the node around it that lies in `block`; None if there is none."""
    while node is not None and node.owningBlock() != block:
        node = node.owningBlock().owningNode()
    return node


def _merges(node: Any) -> Iterator[list[Any]]:
    """For each value that an If or a Loop merges, all the values that stand for it."""
    blocks = list(node.blocks())
    if node.kind() == "prim::If":
        columns = [list(node.outputs()), *(list(block.outputs()) for block in blocks)]
    elif node.kind() == "prim::Loop":
        inner = [list(blocks[0].inputs())[1:], list(blocks[0].outputs())[1:]]
        columns = [list(node.outputs()), list(node.inputs())[2:], *inner]
    else:
        return
    yield from map(list, zip(*columns, strict=True))


def _control_node(node: Any) -> Any:
    return node.owningBlock().owningNode() if node.kind() in ("prim::Param", "prim::Return") else node


def _is_merge(value: Any) -> bool:
    node = _control_node(value.node())
    return node is not None and node.kind() in ("prim::If", "prim::Loop")


def _merged_with(start: Any) -> list[Any]:
    """The values that `start` meets on its way through Ifs and Loops, and those that they come from."""
    group, followed = [start], [start]
    for value in followed:
        for use in value.uses():
            if use.user.kind() == "prim::TupleConstruct":
                tuples = [each.node() for each in _merged_with(use.user.output())]
                group += [each.inputsAt(use.offset) for each in tuples if each.kind() == "prim::TupleConstruct"]
        for node in filter(None, [_control_node(use.user) for use in value.uses()]):
            for merge in _merges(node):
                if value in merge[1:]:
                    group += [each for each in merge if each not in group]
                    onward = merge[:1] + merge[2:3] if node.kind() == "prim::Loop" else merge[:1]
                    followed += [each for each in onward if each not in followed]
    return group


@functools.cache
def _is_pointwise(kind: str) -> bool:
    namespace, _, name = kind.partition("::")
    packet = getattr(torch.ops.aten, name, None) if namespace == "aten" else None
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, o).tags for o in packet.overloads())


def _shape_would_show(group: list[Any], template: Any) -> bool:
    """Whether broadcasting the number could change more than the shape of a result, as in `(number * y).sum()`."""
    pending = [(value, False) for value in group if _is_merge(value)]
    for value, mixed in pending:
        for use in value.uses():
            user, onward = use.user, []
            if _is_pointwise(user.kind()):
                if user.outputsAt(0) not in group and template not in user.inputs():
                    onward = [(user.outputsAt(0), True)]
            elif user.kind() in ("prim::Return", "prim::Loop"):
                merges = _merges(node) if (node := _control_node(user)) else ()
                onward = [(each, mixed) for merge in merges if value in merge for each in merge if _is_merge(each)]
            elif mixed and user.kind() != "prim::TupleConstruct":
                return True
            pending += [each for each in onward if each not in pending]
    return False


def _reads_data(value: Any) -> bool:
    node = value.node()
    if node.kind() in _READS and _is_tensor(node.inputsAt(0)):
        return True
    return _is_merge(value) or any(not _is_tensor(each) and _reads_data(each) for each in node.inputs())


def _tests_shape(condition: Any) -> bool:
    node = condition.node()
    if node.kind() == "prim::If":
        parts = [node.input(), *(list(block.outputs())[condition.offset()] for block in node.blocks())]
        return any(map(_tests_shape, parts))
    return node.kind() not in ("prim::Constant", "prim::Uninitialized") and not _reads_data(condition)


class _Templates:
    """Builds, just before `place`, values with the dtypes and shapes of others that are not at hand there."""

    def __init__(self, graph: Any, place: Any, numbers: dict[Any, Any]) -> None:
        self.graph, self.place, self.numbers = graph, place, numbers
        self.built: dict[Any, Any] = {}
        self.open: set[Any] = set()

    def of_any(self, values: list[Any]) -> Any:
        """The template of one of some merged values: a tensor if any has one, and otherwise a number."""
        number = None
        for value in sorted(values, key=lambda each: not self._is_at_hand(each)):
            try:
                template = self.of(value)
            except _NoTemplate:
                continue
            if _is_tensor(template):
                return template
            number = template
        if number is None:
            raise _NoTemplate
        return number

    def of(self, value: Any) -> Any:
        if value in self.numbers:
            return self.of(self.numbers[value])
        if value.node().kind() == "prim::Uninitialized" or value in self.open:
            raise _NoTemplate
        if self._is_at_hand(value) and not (_is_merge(value) and self._may_be_number(value, [])):
            return value
        if value not in self.built:
            self.open.add(value)
            try:
                template = self._build(value)
            finally:
                self.open.remove(value)
            if not _is_tensor(template):  # Another way round a loop may yet find a tensor.
                return template
            self.built[value] = template
        return self.built[value]

    def _sources(self, value: Any) -> list[Any]:
        merges = _merges(_control_node(value.node()))
        return [each for merge in merges if value in merge for each in merge[1:] if each != value]

    def _may_be_number(self, value: Any, seen: list[Any]) -> bool:
        if value in self.numbers or value in seen or not _is_merge(value):
            return value in self.numbers
        seen.append(value)
        return any(self._may_be_number(each, seen) for each in self._sources(value))

    def _is_at_hand(self, value: Any) -> bool:
        node = value.node()
        around = _ancestor_in(node.owningBlock(), self.place)
        return around is not None and around != node and (node.kind() == "prim::Param" or node.isBefore(around))

    def _is_guarded_by_shape(self, node: Any) -> bool:
        while _ancestor_in(node.owningBlock(), self.place) is None:
            node = node.owningBlock().owningNode()
            if node.kind() == "prim::If" and _tests_shape(node.input()):
                return True
        return False

    def _build(self, value: Any) -> Any:
        node, graph = value.node(), self.graph
        kind, inputs = node.kind(), list(node.inputs())
        stand_in = {"IntType": 1, "FloatType": 1.0, "NumberType": 1.0, "BoolType": True}.get(value.type().kind())
        if stand_in is not None and kind not in _PLUMBING | {"prim::Constant"}:
            is_size_arithmetic = kind in ("aten::add", "aten::sub", "aten::mul") and not _reads_data(value)
            if not is_size_arithmetic:
                return graph.insertConstant(stand_in)
        elif _is_merge(value):
            return self.of_any(self._sources(value))
        elif kind.endswith("_") and not kind.endswith("__") or kind in ("aten::dropout", "aten::rand_like"):
            return self.of(inputs[0])
        elif kind in _ARITHMETIC and _is_tensor(value):
            # The same promotion, whichever side a number is on and whatever the divisor holds.
            operands = sorted(map(self.of, inputs[:2]), key=lambda each: not _is_tensor(each))
            is_true_division = kind == "aten::div" and len(inputs) == 2
            return graph.insert(kind if is_true_division and _is_tensor(operands[0]) else "aten::mul", operands)
        elif kind != "prim::Constant" and not _is_pointwise(kind) and self._is_guarded_by_shape(node):
            raise _NoTemplate
        elif kind == "aten::select":
            return self._without_dimension(self.of(inputs[0]), self.of(inputs[1]))
        elif kind == "aten::__getitem__" and inputs[0].type().kind() == "ListType":
            return graph.insert(kind, [self.of(inputs[0]), graph.insertConstant(0)])
        elif kind == "aten::index":
            return self._indexed(self.of(inputs[0]), inputs[1].node())
        elif not _is_pointwise(kind) and kind not in _PLUMBING | _SAFE_FOR_ANY_VALUES | {"prim::Constant"}:
            raise _NoTemplate
        templates = {each: self.of(each) for each in inputs}
        for each, template in templates.items():
            if _is_tensor(each) and not _is_tensor(template):
                templates[each] = graph.insert("aten::as_tensor", [template])
        return graph.insertNode(graph.createClone(node, templates.__getitem__)).outputsAt(value.offset())

    def _without_dimension(self, tensor: Any, dimension: Any) -> Any:
        """As `select`, which would fail on an empty tensor."""
        graph = self.graph
        first = graph.insert("aten::slice", [tensor, dimension, graph.insertConstant(0), graph.insertConstant(1)])
        total = graph.insert("aten::sum", [first, _int_list(graph, dimension)])
        return graph.insert("aten::type_as", [total, tensor])

    def _indexed(self, tensor: Any, indices: Any) -> Any:
        if indices.kind() != "prim::ListConstruct" or not all(map(_is_tensor, indices.inputs())):
            raise _NoTemplate
        zeros = {each: self.graph.insert("aten::zeros_like", [self.of(each)]) for each in indices.inputs()}
        safe = self.graph.insertNode(self.graph.createClone(indices, zeros.__getitem__))
        return self.graph.insert("aten::index", [tensor, safe.output()])
