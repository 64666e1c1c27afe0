"""Runs a TorchScript graph on the tensors that torch.export traces."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import traceback
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, has_free_unbacked_symbols

from .._errors import Error, Refused
from .._native import locate, stack_trace
from . import branches, broadcasts, empty, lists, loops, operators, outer_sizes, squeeze
from .room import Room
from .state import Object, State
from .subgraph import HOISTED
from .values import (
    NO_QUANTIZED_TENSORS,
    UNSET,
    Message,
    Raised,
    ReadsUnset,
    Refusal,
    ScriptList,
    as_number,
    as_tensor,
    containers_of,
    dict_key,
    inputs_of,
    is_concrete,
    leaves_of,
    map_leaves,
    outputs_of,
    storage_of,
)

_FORESEEN = "cfopt_foreseen"  # See support/symbols.h.
_CLASSES: dict[str, Any] = {"TensorType": torch.Tensor, "NoneType": type(None), "StringType": str | Message}
_CLASSES |= {"BoolType": bool, "IntType": int | torch.SymInt, "FloatType": float | torch.SymFloat}
_CLASSES |= {"TupleType": tuple, "ListType": ScriptList, "DictType": dict}
_APPENDS = ("aten::append", "aten::extend", "aten::add_")
# Lowering copies what a subgraph may write to, and stores it back, whether or not it has a value yet.
_OF_UNSET = {"aten::clone": UNSET, "aten::copy_": UNSET, "prim::requires_grad": False}
_REGROUPS = (*_APPENDS, "aten::add", "aten::pop")  # In a list of dynamic length, they copy the items.


@dataclass
class Effects:
    """What the block in hand has done besides computing. Tensors are kept, by storage, so that no key is reused."""

    written: dict[int, torch.Tensor] = field(default_factory=dict)
    must_run: bool = False  # It checks something or draws random numbers, even if no result is used.
    draws: bool = False
    read: dict[int, ScriptList] = field(default_factory=dict)  # By id: lists used other than to append to.
    created: set[Object] = field(default_factory=set)
    reshaped: dict[int, str] = field(default_factory=dict)  # By a tensor's id: the refusal, if it is from outside.


@dataclass
class Interpreter:
    state: State
    room: Room
    values: dict[Any, Any] = field(default_factory=dict)
    effects: Effects = field(default_factory=Effects)
    # Tensors that the original may share and the export does not, so that a write to them would be lost.
    copied: dict[int, torch.Tensor] = field(default_factory=dict)
    copied_containers: dict[int, Any] = field(default_factory=dict)  # Likewise lists and dicts, by id.
    assumptions: list[str] = field(default_factory=list)  # Checks on which the traced path depends.
    sizes: list[Any] = field(default_factory=list)  # The arguments' sizes that are still dynamic.
    fixed_at: list[str] = field(default_factory=list)  # Where the others ceased to be.
    outer_symbols: set[Any] = field(default_factory=set)  # Of the sizes from data that a subgraph's operands have.
    in_subgraph: bool = False
    is_rehearsal: bool = False  # Only shapes and effects are wanted: nothing is being recorded.
    grad_enabled: bool = True

    def run(self, block: Any, arguments: list[Any]) -> list[Any]:
        self.values.update(zip(block.inputs(), arguments, strict=True))
        for node in block.nodes():
            try:
                with _recording_line_of(node):
                    self.values.update(zip(outputs_of(node), self.evaluate(node), strict=True))
            except (Raised, Error):
                raise
            except Refusal as problem:
                raise Refused(f"{locate(node)}: cannot be exported: {problem}") from None
            except GuardOnDataDependentSymNode as problem:
                reason = f"{node.kind()} needs a number that is only known when the program runs"
                reason += ". Keep the full size there, and mask the inputs with torch.where"
                raise Refused(f"{locate(node)}: cannot be exported: {reason}") from problem
            except (IndexError, ZeroDivisionError) as problem:
                raise Raised(str(problem)) from problem
            except Exception as problem:
                reason = str(problem).strip().partition("\n")[0]
                raise Error(f"{locate(node)}: {node.kind()} fails while it is traced: {reason}") from problem
            if any(map(is_concrete, self.sizes)):
                self.sizes[:] = itertools.filterfalse(is_concrete, self.sizes)
                self.fixed_at.append(f"{locate(node)}: cannot be exported: {node.kind()} fixes a dynamic size")
        results = [self.values[each] for each in block.outputs()]
        self.effects.read |= {id(each): each for each in containers_of(tuple(results))}
        return results

    def evaluate(self, node: Any) -> list[Any]:
        kind = node.kind()
        if kind in HOISTED and self.in_subgraph and node.output() in self.values:
            return [self.values[node.output()]]
        inputs = [self.values[each] for each in inputs_of(node)]
        self.effects.read |= {id(each): each for each in inputs[kind in _APPENDS :] if isinstance(each, ScriptList)}
        match kind:
            case "prim::If":
                return branches.branch(self, node, inputs[0])
            case "prim::Loop":
                return loops.loop(self, node, *inputs)
            case "prim::Constant":
                return [self.state.traced(node.output().toIValue()) if node.hasAttribute("value") else None]
            case "prim::Uninitialized":
                return [UNSET]
            case "prim::RaiseException":
                raise Raised(inputs[0])
            case "aten::_functional_assert_async" if node.hasAttribute(_FORESEEN):
                raise Raised(inputs[1])  # How lowered code raises a plain RuntimeError.
            case "cf::check":
                self.check(inputs[0], str(inputs[1]).replace("{}", "?"))
                return []
            case "prim::GetAttr":
                return [self.state.read(inputs[0], node.s("name"))]
            case "prim::SetAttr":
                if self.in_subgraph and inputs[0] not in self.effects.created:
                    raise Refusal("an attribute is assigned under a dynamic condition. Write to a buffer in place")
                self.state.write(inputs[0], node.s("name"), inputs[1], f"{locate(node)}: ")
                return []
            case "prim::CreateObject":
                self.effects.created.add(instance := Object())
                return [instance]
            case "aten::squeeze" if inputs[0] is not UNSET:
                return self._squeeze(node, inputs)
            case "aten::view" | "aten::view_as" if _has_uncertain_strides(inputs[0]) and not isinstance(inputs[1], int):
                return [self._view_as_copy(*inputs)]
            case "aten::stack" | "aten::cat" if isinstance(inputs[0], ScriptList):
                self._check_has_items(node, inputs[0].length())
            case "prim::Enter" | "prim::Exit":
                self._switch_context(node, inputs[0])
                return [None]
            case "aten::is_grad_enabled":
                return [self.grad_enabled]
            case "prim::ListConstruct":
                return [ScriptList(inputs)]
            case "prim::TupleConstruct":
                return [tuple(inputs)]
            case "prim::DictConstruct":
                return [dict(zip(map(dict_key, inputs[::2]), inputs[1::2], strict=True))]
            case "prim::ListUnpack":
                if len(inputs[0].items) != node.outputsSize():
                    raise Raised(f"Expected {node.outputsSize()} elements in a list but found {len(inputs[0].items)}")
                return inputs[0].items
            case "prim::TupleUnpack":
                return [UNSET] * node.outputsSize() if inputs[0] is UNSET else list(inputs[0])
            case "prim::TupleIndex":
                return [self._item(ScriptList(list(inputs[0])), inputs[1])]
            case "prim::TupleSlice":
                return [inputs[0][node.i("beg") : node.i("end")]]
            case "aten::__getitem__" if isinstance(inputs[0], ScriptList):
                return [self._item(*inputs)]
            case "prim::unchecked_cast" | "prim::unchecked_unwrap_optional":
                return inputs
            case "prim::isinstance":
                return [_is_instance(inputs[0], node)]
            case "prim::tolist":
                return [self.state.traced(inputs[0].tolist())]
        return self._operator(node, inputs)

    def _operator(self, node: Any, inputs: list[Any]) -> list[Any]:
        if node.schema() == "(no schema)" or node.kind() in ("prim::Print", "prim::PythonOp"):
            raise Refusal(f"{node.kind()} has no counterpart in an exported program. Take it out of the model")
        if node.kind().startswith(("quantized::", "_quantized::", "aten::quantize")):
            raise Refusal(f"{node.kind()} is a quantized operator, {NO_QUANTIZED_TENSORS}")
        schema = operators.parse_schema(node.schema())
        if node.kind() in _OF_UNSET and inputs[0] is UNSET:
            return [_OF_UNSET[node.kind()]]
        read = inputs[:1] if _is_on_container(schema, inputs) else leaves_of(tuple(inputs))
        if any(each is UNSET for each in read):
            raise ReadsUnset("a variable is read before it has a value")
        for parameter, value in zip(schema.arguments, inputs, strict=False):
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                if isinstance(value, torch.Tensor):
                    self.note_write(value)
                    self._note_reshaping(node, schema, value)
                else:
                    self.note_change(value)
        if not self.grad_enabled and not _is_on_container(schema, inputs):
            inputs = [map_leaves(lambda v: v.detach() if isinstance(v, torch.Tensor) else v, each) for each in inputs]
        self.effects.must_run |= node.isNondeterministic()
        self.effects.draws |= node.isNondeterministic() and not operators.skips_its_draws(schema, inputs)
        items = leaves_of(tuple(inputs)) if node.kind() in _REGROUPS and _has_dynamic_list(inputs) else []
        operands = broadcasts.spelled_out(schema, outer_sizes.kept_apart(schema, inputs, self.outer_symbols))
        result = operators.call(schema, operands)
        if node.kind() in broadcasts.VIEWS and operands[0] is not inputs[0]:
            items = inputs[:1]
        self.note_copies((*items, inputs[0], result) if items else ())
        for size, value in empty.wrong_at(schema, inputs, result):
            message = f"{locate(node)}: export cannot follow this line for a size of 0. Test for it before the call"
            self.check(as_tensor(size) != value, message)
        return [result] if node.outputsSize() == 1 else list(result) if node.outputsSize() else []

    def note_write(self, tensor: torch.Tensor) -> None:
        if storage_of(tensor) in self.copied:
            raise Refusal("it writes to a tensor that a dynamic branch, loop or index may have aliased. Clone it")
        self.state.require_writable(tensor)
        self.effects.written[storage_of(tensor)] = tensor

    def _note_reshaping(self, node: Any, schema: Any, tensor: torch.Tensor) -> None:
        if self.in_subgraph and operators.changes_shape_in_place(schema):
            self.effects.reshaped[id(tensor)] = (
                f"{locate(node)}: cannot be exported: {node.kind()} changes a tensor from outside a dynamic branch "
                "or loop. Use the form that returns a new tensor"
            )

    def note_change(self, container: Any) -> None:
        if id(container) in self.copied_containers:
            raise Refusal(
                "it changes a list or dict that a dynamic branch or loop may have aliased. Change a copy of it"
            )

    def note_copied_containers(self, value: Any) -> None:
        self.copied_containers |= {id(each): each for each in containers_of(value)}

    def note_copies(self, value: Any) -> None:
        self.copied |= {storage_of(each): each for each in leaves_of(value) if isinstance(each, torch.Tensor)}

    def note_lost_aliases(self, aliased: list[Any], copies: list[torch.Tensor]) -> None:
        """A subgraph's results are copies. Lowering has allowed for that only in the nodes that it has marked."""
        if aliased:
            self.note_copies((*aliased, *copies))

    def check(self, holds: torch.Tensor, message: str) -> None:
        self.effects.must_run = True
        torch.ops.aten._assert_async.msg(holds, message)

    def _squeeze(self, node: Any, inputs: list[Any]) -> list[Any]:
        tensor, dims = inputs[0], leaves_of(tuple(inputs[1:]))
        sizes = [tensor.size(dim) for dim in dims] if inputs[1:] and tensor.dim() else tensor.shape
        sizes = list(itertools.filterfalse(is_concrete, sizes))
        if sizes and node.hasAttribute(_FORESEEN) and all(size == 1 for size in filter(is_concrete, tensor.shape)):
            message = f"{locate(node)}: a tensor that is used as a number or a condition must have one element"
            self.check(as_tensor(tensor.numel()) == 1, message)
            return [tensor.as_strided((), ())]  # Unlike reshape, it does not fix the sizes.
        if sizes and squeeze.shape_is_read(node.output()):
            message = f"{locate(node)}: squeeze drops a dynamic dimension, which export cannot follow. Use reshape"
            self.assumptions.append(message)
            for size in sizes:
                self.check(as_tensor(size) != 1, message)
        return self._operator(node, inputs)

    def _view_as_copy(self, tensor: torch.Tensor, wanted: Any) -> torch.Tensor:
        """Export would guess the strides, and check the guess when the program runs."""
        source = tensor if self.grad_enabled else tensor.detach()
        sizes = wanted.shape if isinstance(wanted, torch.Tensor) else wanted.items
        copy = source.clone(memory_format=torch.contiguous_format).view(sizes)
        self.note_copies((tensor, copy))
        return copy

    def _check_has_items(self, node: Any, count: Any) -> None:
        message = f"{locate(node)}: {node.kind().removeprefix('aten::')} expects a non-empty list of tensors"
        if not is_concrete(count):  # Even if export takes it to be positive: it lets a size of 0 through.
            self.check(as_tensor(count) > 0, message)
        elif count == 0:
            raise Raised(message)

    def _item(self, items: ScriptList, index: Any) -> Any:
        if items.rows is not None:
            item = lists.item_at(items, index)
            self.note_copies(() if items.lengths is None else item)
            return item
        if is_concrete(index):
            return items.items[int(index)]
        if not all(isinstance(each, torch.Tensor) for each in items.items):
            return as_number(operators.tensor_of_numbers(items.items).select(0, index))
        if len({(each.dtype, str(each.shape)) for each in items.items}) != 1:
            raise Refusal("a dynamic index chooses between tensors that differ in shape or dtype")
        item = torch.stack(items.items).select(0, index)
        self.note_copies((items, item))
        return item

    def _switch_context(self, node: Any, context: Object) -> None:
        """Under no_grad, operands are detached: export cannot switch the mode inside a subgraph."""
        if not node.inputsAt(0).type().annotation_str.endswith(".no_grad"):
            raise Refusal("of `with` statements, only torch.no_grad() is exported")
        if node.kind() == "prim::Enter":
            context.attributes["prev"], self.grad_enabled = self.grad_enabled, False
        else:
            self.grad_enabled = context.attributes["prev"]


@contextlib.contextmanager
def _recording_line_of(node: Any) -> Iterator[None]:
    """What is traced meanwhile gets the node's line as its stack trace."""
    with traceback.preserve_node_meta():
        if trace := stack_trace(node):
            traceback.set_stack_trace([trace])
        yield


def _has_uncertain_strides(tensor: Any) -> bool:
    return tensor is not UNSET and has_free_unbacked_symbols(tensor) and not is_contiguous_or_false(tensor)


def _has_dynamic_list(inputs: list[Any]) -> bool:
    return any(isinstance(each, ScriptList) and each.is_dynamic for each in inputs)


def _is_on_container(schema: Any, inputs: list[Any]) -> bool:
    """Whether it only moves items, as the operators on any list or dict do: it needs the container itself."""
    if not inputs or not isinstance(inputs[0], ScriptList | dict):
        return False
    return schema.is_mutable or isinstance(inputs[0], dict) or schema.overload_name in ("t", "left_t")


def _is_instance(value: Any, node: Any) -> bool:
    kinds = [each.kind() for each in node.tys("types")]
    if not all(kind in _CLASSES for kind in kinds):
        raise Refusal("isinstance is only exported for tensors, numbers, tuples, lists and dicts")
    return any(isinstance(value, _CLASSES[kind]) for kind in kinds)
