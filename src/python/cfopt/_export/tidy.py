"""Changes to the recorded graphs that keep them clear of faults in the tools that take them next."""

import math
import operator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree

from .values import SYMBOLS, storage_of


def tidy(root: fx.GraphModule) -> None:
    for module in root.modules():
        if isinstance(module, fx.GraphModule):
            tidy_graph(module.graph)
            module.recompile()


def tidy_graph(graph: fx.Graph) -> None:
    _spell_out_sums(graph)
    _spell_out_rounding(graph)
    _copy_operands_that_share_memory(graph)


def forget_unused_symbols(program: torch.export.ExportedProgram) -> None:
    """Rehearsals leave them behind, and loading warns of each."""
    from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

    graphs = [each.graph for each in program.graph_module.modules() if isinstance(each, fx.GraphModule)]
    values = _pytree.tree_leaves([node.meta.get("val") for graph in graphs for node in graph.nodes])
    used = set(free_symbols([each for each in values if isinstance(each, (torch.Tensor, *SYMBOLS))]))
    used |= {symbol for graph in graphs for node in graph.nodes for symbol in node.meta.get("unbacked_bindings") or ()}
    for symbol in set(free_unbacked_symbols(list(program.range_constraints))) - used:
        program.range_constraints.pop(symbol, None)


def _insert(before: fx.Node, function: Any, arguments: tuple[Any, ...], value: Any) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(function, arguments)
    node.meta = {key: before.meta[key] for key in ("nn_module_stack", "stack_trace", "torch_fn") if key in before.meta}
    node.meta["val"] = value
    return node


def _value_of(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, fx.Node) else argument


def _spell_out_sums(graph: fx.Graph) -> None:
    """Export writes some sums of sizes as torch.sym_sum, which it then cannot save."""
    for node in graph.find_nodes(op="call_function", target=torch.sym_sum):
        total, *middle, last = node.args if node.args[1:] else node.args[0]
        for term in middle:
            total = _insert(node, operator.add, (total, term), _value_of(total) + _value_of(term))
        node.target, node.args = operator.add, (total, last)


def _spell_out_rounding(graph: fx.Graph) -> None:
    """Export cannot save math.floor or math.ceil: they are trunc(x // 1) and trunc(-(x // -1))."""
    for function, sign in (math.floor, 1.0), (math.ceil, -1.0):
        for node in graph.find_nodes(op="call_function", target=function):
            whole = _insert(node, operator.floordiv, (node.args[0], sign), _value_of(node.args[0]) // sign)
            whole = _insert(node, operator.mul, (whole, sign), _value_of(whole) * sign)
            node.target, node.args = math.trunc, (whole,)


def _copy_operands_that_share_memory(graph: fx.Graph) -> None:
    """A subgraph saves its operands for the backward pass, and its results are often stored back into them.

    Nor can a program be decomposed, as for ONNX, if a subgraph takes both a tensor and a view of it.
    """
    written: set[int] = set()
    for node in reversed(list(graph.nodes)):
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            if isinstance(destination := _value_of(node.args[0]), torch.Tensor):
                written.add(storage_of(destination))
        elif node.target in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop):
            taken = set(written)
            for operand in node.all_input_nodes:
                if not isinstance(value := _value_of(operand), torch.Tensor):
                    continue
                if storage_of(value) in taken:
                    copy = _insert(node, torch.ops.aten.clone.default, (operand,), value.clone())
                    node.replace_input_with(operand, copy)
                taken.add(storage_of(value))
