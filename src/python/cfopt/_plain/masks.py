"""Keeps a mask a mask where it meets a Python bool, of which TorchScript has made an int."""

from typing import Any

import torch

from .._enums import NUMBER_OF
from . import markers
from .numbers import locate_inserted
from .repairs import is_implicit

_ARITHMETIC = {"add", "mul", "multiply"}
_BITWISE = {form.format(name) for name in ("and", "or", "xor") for form in ("__{}__", "bitwise_{}", "bitwise_{}_")}
KEEP_A_MASK = {*_ARITHMETIC, *_BITWISE, "where", "full"}


def keep_masks(graph: Any) -> None:
    for cast in graph.findAllNodes("aten::Int"):
        flag = cast.inputsAt(0)
        if flag.type().kind() != "BoolType":
            continue
        is_marked = markers.name_called_by(flag.node()) == markers.FLAG
        for use in cast.output().uses():
            user = use.user
            name = user.kind().removeprefix("aten::")
            is_of_tensors = name in KEEP_A_MASK and user.output().type().kind() == "TensorType"
            if not (is_of_tensors and (is_marked or is_implicit(cast, user))):
                continue
            if name in _ARITHMETIC:
                if use.offset == 1:  # The third input is `alpha`.
                    _convert_back(graph, user)
            elif name != "full":
                _pass_as_tensor(graph, flag, user, use.offset)
            elif use.offset == 1 and user.inputsAt(2).type().kind() == "NoneType":
                with graph.insert_point_guard(user):
                    user.replaceInput(2, graph.insertConstant(NUMBER_OF[torch.bool]))
        if not cast.hasUses():
            cast.destroy()


def _pass_as_tensor(graph: Any, flag: Any, user: Any, index: int) -> None:
    """A 0-d tensor promotes as the bool does."""
    last_old = user.prev()
    with graph.insert_point_guard(user):
        user.replaceInput(index, graph.insert("aten::as_tensor", [flag]))
    locate_inserted(last_old, user)


def _convert_back(graph: Any, user: Any) -> None:
    """A bool promotes nothing. A constant bool tensor would break TorchScript's autodiff of a sum or a product."""
    converted = graph.create("aten::type_as", [user.output(), user.inputsAt(0)]).insertAfter(user)
    converted.copyMetadata(user)
    user.output().replaceAllUsesAfterNodeWith(converted, converted.output())
