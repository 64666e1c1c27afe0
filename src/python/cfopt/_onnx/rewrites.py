"""Changes to an exported program, after which its ONNX model computes and checks the same."""

import functools
import math
import operator

import torch
from torch import fx

from .._errors import Refused
from .._export.values import is_concrete
from .translations import CHECK

aten = torch.ops.aten


def prepare(program: torch.export.ExportedProgram) -> None:
    _assert_size_ranges(program)
    for module in program.graph_module.modules():
        _spell_out_means(module.graph)
        _assert_no_nan_in_sets(module.graph)
        _keep_checks(module.graph)
        module.recompile()


def _spell_out_means(graph: fx.Graph) -> None:
    """ONNX leaves the mean of nothing open, and ONNX Runtime gives 0 where PyTorch gives NaN."""
    for node in [each for each in graph.nodes if each.target in (aten.mean.default, aten.mean.dim)]:
        if all(map(is_concrete, node.args[0].meta["val"].shape)) and node.args[0].meta["val"].numel() > 0:
            continue
        with graph.inserting_before(node):
            call = graph.call_function
            dims, keeps_dims = node.args[1:2] or (None,), node.args[2:]
            total = call(aten.sum.dim_IntList, (node.args[0], *dims, *keeps_dims), dict(node.kwargs))
            rank = node.args[0].meta["val"].dim()
            sizes = [call(aten.sym_size.int, (node.args[0], dim)) for dim in dims[0] or range(rank)]
            count = functools.reduce(lambda a, b: call(operator.mul, (a, b)), sizes)
            divisor = call(aten.scalar_tensor.default, (count,), {"dtype": node.meta["val"].dtype})
        node.target, node.args, node.kwargs = aten.div.Tensor, (total, divisor), {}


def _assert_no_nan_in_sets(graph: fx.Graph) -> None:
    """ONNX Runtime's Unique loses other elements when it meets one."""
    for node in [each for each in graph.nodes if each.target in (aten._unique2.default, aten.unique_dim.default)]:
        if node.args[0].meta["val"].is_floating_point():
            with graph.inserting_before(node):
                count = graph.call_function(aten.sum.default, (graph.call_function(aten.isnan.default, node.args[:1]),))
                holds = graph.call_function(aten.eq.Scalar, (count, 0))
                graph.call_function(aten._assert_async.msg, (holds, "ONNX has no `unique` for NaN"))


def _assert_size_ranges(program: torch.export.ExportedProgram) -> None:
    """ONNX has names for dynamic sizes, but no limits."""
    graph, placeholders = program.graph, program.graph.find_nodes(op="placeholder")
    first = placeholders[-1].next if placeholders else None
    for node in placeholders:
        for dim, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            limits = None if is_concrete(size) else program.range_constraints.get(size.node.expr)
            low, high = (float(limits.lower), float(limits.upper)) if limits else (0, math.inf)
            for compare, limit in (operator.ge, low if low > 0 else math.inf), (operator.le, high):
                if limit < math.inf:
                    with graph.inserting_before(first):
                        holds = graph.call_function(
                            compare, (graph.call_function(aten.sym_size.int, (node, dim)), int(limit))
                        )
                        message = f"size {dim} of {node.name} is out of range"
                        graph.call_function(aten._assert_scalar.default, (holds, message))


def _keep_checks(graph: fx.Graph) -> None:
    """Each check becomes a 0 that cannot be computed unless it holds. Later loops, and the results, depend on that."""
    zero = None

    def after_checks(operand: fx.Node) -> fx.Node:
        if not isinstance(operand.meta.get("val"), torch.Tensor):
            return operand
        rows = graph.call_function(
            aten.index_select.default, (graph.call_function(aten.unsqueeze.default, (operand, 0)), 0, zero)
        )
        checked = graph.call_function(aten.squeeze.dim, (rows, 0))
        checked.meta = dict(operand.meta)
        return checked

    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target in (aten._assert_async.msg, aten._assert_async.default, aten._assert_scalar.default):
                holds, message = node.args[0], str(node.args[1]) if node.args[1:] else "a check failed"
                if node.target is aten._assert_scalar.default:
                    holds = graph.call_function(aten.scalar_tensor.default, (holds,), {"dtype": torch.bool})
                own = graph.call_function(CHECK, (holds, message))
                zero = own if zero is None else graph.call_function(aten.add.Tensor, (zero, own))
            elif zero is not None and node.op == "output":
                if not any(isinstance(each.meta.get("val"), torch.Tensor) for each in node.all_input_nodes):
                    raise Refused("cannot be exported to ONNX: its checks need a tensor among the results. Return one.")
                node.args = fx.map_arg(node.args, after_checks)
            elif zero is not None and node.target is torch.ops.higher_order.while_loop:
                node.update_arg(2, fx.map_arg(node.args[2], after_checks))
