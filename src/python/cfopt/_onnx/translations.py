"""What ONNX has for operators that PyTorch's exporter lacks or gets wrong."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass
from onnxscript import opset18
from torch.onnx._internal.exporter._torchlib.ops import hop

op: Any = opset18  # While the exporter traces, its operators give values of the graph.


@torch.library.custom_op("cfopt_onnx::check", mutates_args=())
def _zero_unless_failed(holds: torch.Tensor, message: str) -> torch.Tensor:
    torch.ops.aten._assert_async.msg(holds, message)
    return holds.new_zeros(1, dtype=torch.int64)


_zero_unless_failed.register_fake(lambda holds, _: holds.new_empty(1, dtype=torch.int64))
CHECK = torch.ops.cfopt_onnx.check.default


def _check(holds: Any, message: str) -> Any:
    """ONNX has no assertion, but an index out of range is an error, and a runtime names the node that meets one."""
    fails = op.Cast(op.Not(op.Cast(holds, to=ir.DataType.BOOL)), to=ir.DataType.INT64)
    zero = op.Gather(op.Constant(value_ints=[0]), fails)
    zero.producer().name = message
    return op.Reshape(zero, op.Constant(value_ints=[1]))


def _stable_sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """Of equal elements, TopK puts the earlier first."""
    dim %= len(x.shape)
    return op.TopK(x, op.Shape(x, start=dim, end=dim + 1), axis=dim, largest=descending, sorted=True)


def _while_loop(goes_on: Any, step: Any, carried: Sequence[Any], operands: Sequence[Any]) -> Any:
    """The exporter gives its first call of `goes_on` a version that no other call has, and then cannot nest calls."""
    results: Any = hop.higher_order_while_loop(goes_on, step, carried, operands)
    results[0].producer().inputs[1].producer().version = None
    return results


def widen_selects(model: ir.Model) -> None:
    """ONNX Runtime has no Where for bools and short ints."""
    for node in [each for each in model.graph.all_nodes() if each.op_type == "Where"]:
        (result,) = node.outputs
        if node.graph is None or result.dtype not in (ir.DataType.BOOL, ir.DataType.INT8, ir.DataType.INT16):
            continue
        sides = [ir.node("Cast", [side], {"to": ir.DataType.INT32}) for side in node.inputs[1:]]
        wide = ir.node("Where", [node.inputs[0], *(each.outputs[0] for each in sides)])
        narrow = ir.node("Cast", wide.outputs, {"to": result.dtype})
        ir.convenience.replace_nodes_and_values(
            node.graph, node, [node], [*sides, wide, narrow], [result], narrow.outputs
        )
    NameFixPass()(model)


TABLE = {CHECK: _check, torch.ops.aten.sort.stable: _stable_sort, torch.ops.higher_order.while_loop: _while_loop}
