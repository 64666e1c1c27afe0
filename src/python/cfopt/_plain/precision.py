"""Keeps every digit of a Python float that becomes a tensor of a given dtype.

TorchScript rounds it to float32 on the way, in `torch.tensor(0.1, dtype=x.dtype)` and in `x[i] = 0.1`.
"""

import functools
from typing import Any

import torch

from .._enums import NUMBER_OF
from .numbers import locate_inserted

_DOUBLE = NUMBER_OF[torch.float64]
_FINER_THAN_FLOAT32 = [_DOUBLE, *(NUMBER_OF[each] for each in (torch.complex128, torch.int32, torch.int64))]


def keep_digits(graph: Any) -> None:
    for node in graph.findAllNodes("aten::tensor") + graph.findAllNodes("aten::as_tensor"):
        data, dtype, _, *requires_grad = node.inputs()
        may_be_finer = dtype.node().kind() != "prim::Constant" or dtype.toIValue() in _FINER_THAN_FLOAT32
        if not (may_be_finer and _has_digits_to_lose(data)) or _is_computed(data):
            continue
        with graph.insert_point_guard(node):
            last_old = node.prev()
            is_list = data.type().kind() == "ListType"
            # A lone number may be beyond float32's range, which raises.
            given = data if is_list else graph.insertConstant(0.0)
            like = graph.insertNode(graph.create("aten::as_tensor", [given, dtype, node.inputsAt(2)])).output()
            (exact,) = graph.insertGraph(_converter(data.type().annotation_str), [data, like])
            if requires_grad and requires_grad[0].toIValue() is not False:
                exact = graph.insert("aten::requires_grad_", [exact, *requires_grad])
        locate_inserted(last_old, node)
        node.output().replaceAllUsesWith(exact)
        node.destroy()


def _has_digits_to_lose(data: Any) -> bool:
    if data.node().kind() == "prim::ListConstruct" and len(data.uses()) == 1:
        return any(map(_has_digits_to_lose, data.node().inputs()))
    if isinstance(constant := data.toIValue(), float):
        return torch.tensor(constant, dtype=torch.float32, device="cpu").item() != constant
    return data.type().annotation_str.replace("List[", "").rstrip("]") == "float"


def _is_computed(data: Any) -> bool:
    """Whether it is a list whose length may follow tensor data: lint would report a loop over it."""
    if data.type().kind() != "ListType":
        return False
    is_given = data.node().kind() in ("prim::ListConstruct", "prim::GetAttr", "prim::Param")
    return not is_given or any("!" in use.user.schema() for use in data.uses())


@functools.cache
def _converter(type_: str) -> Any:
    """The graph of `convert(data, like)`, for a float or for nested lists of them."""
    text = f"def convert(data: {type_}, like: Tensor) -> Tensor:\n"
    if depth := type_.count("List["):
        is_finer = " or ".join(f"like.dtype == {each}" for each in _FINER_THAN_FLOAT32)
        text += f"  if ({is_finer}) and like.numel() > 0:\n    level0 = data\n    items: List[Tensor] = []\n"
        for i in range(depth):
            text += f"{'  ' * (i + 2)}for level{i + 1} in level{i}:\n"
        text += f"{'  ' * (depth + 2)}items.append(torch.scalar_tensor(level{depth}, dtype={_DOUBLE}))\n"
        text += "    like = torch.stack(items).type_as(like).view_as(like)\n"
    else:
        text += f"  like = torch.scalar_tensor(data, dtype={_DOUBLE}).type_as(like)\n"
    text += "  return like.clone()\n"  # It may be written to, and `type_as` may return a folded constant.
    return torch.jit.CompilationUnit(text).convert.graph
