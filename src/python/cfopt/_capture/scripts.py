"""TorchScript inside plain Python. Its graph is followed node by node, like source."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections import ChainMap
from typing import Any

import torch

from .. import _native
from .._enums import DTYPE_OF, NUMBER_OF
from . import (
    arithmetic,
    attributes,
    calls,
    containers,
    effects,
    frames,
    iteration,
    loops,
    messages,
    operators,
    paths,
    probing,
)
from .session import now, refuse
from .symbols import Choice

_C: Any = torch._C
_UNSET = object()


def is_script_object(value: Any) -> bool:
    return isinstance(
        value, torch.jit.RecursiveScriptModule | torch.jit.RecursiveScriptClass | torch.jit._trace.TracedModule
    )


def is_script_callable(value: Any) -> bool:
    return isinstance(value, torch.jit.ScriptFunction | torch.ScriptMethod) or (
        is_script_object(value) and callable(value)
    )


def read(owner: Any, name: str) -> Any:
    now.inputs.pin(owner)

    def as_it_was() -> Any:
        value = getattr(owner, name)
        if isinstance(value, torch.ScriptMethod):
            return types.MethodType(functools.partial(_call_method, value), owner)
        is_fixed = isinstance(value, types.MethodType) or is_script_object(value)
        return value if is_fixed else now.inputs.answer(getattr, (owner, name), value, name)

    return effects.as_put_off(setattr, owner, name, as_it_was)


def write(owner: Any, name: str, value: Any) -> None:
    read(owner, name)
    effects.put_off(setattr, owner, name, value)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, torch.jit.ScriptFunction):
        return _call_method(function, *args, **kwargs)
    if isinstance(function, torch.ScriptMethod):
        return _call_method(function, torch.jit._recursive.wrap_cpp_module(function.owner), *args, **kwargs)
    if function._forward_hooks or function._forward_pre_hooks:
        refuse("a script module has hooks", "Put them on a plain Module around it")
    return calls.dispatch(read(function, "forward"), args, kwargs)


def _call_method(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    parameters = function.schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    is_complete = all(each.name in given or each.has_default_value() for each in parameters)
    if not is_complete or len(args) + len(kwargs) != len(given.keys() & {each.name for each in parameters}):
        raise RuntimeError(f"the arguments do not fit {function.schema}")
    values = [_converted(each.type, given.get(each.name, each.default_value)) for each in parameters]
    if ("graph", id(function)) not in now.scratch:
        now.scratch["graph", id(function)] = function, _native.original_graph(function)
    graph = now.scratch["graph", id(function)][1]
    return _run(graph, ChainMap(), values)[0]


def _converted(kind: Any, value: Any) -> Any:
    return calls.call(float, value) if str(kind) in ("float", "Optional[float]") and value is not None else value


def _run(block: Any, outer: ChainMap[int, Any], given: Any = ()) -> tuple[Any, ...]:
    values = outer.new_child({each.unique(): value for each, value in zip(block.inputs(), given, strict=True)})
    for node in block.nodes():
        results = _results_of(node, [values[each.unique()] for each in node.inputs()], values)
        values.update({each.unique(): _set(value) for each, value in zip(node.outputs(), results, strict=True)})
    return tuple(values[each.unique()] for each in block.outputs())


def _set(value: Any) -> Any:
    """TorchScript never reads what is unset."""
    options = [each for each in value.options if each is not _UNSET] if type(value) is Choice else []
    return options[0] if len(options) == 1 else value


def _results_of(node: Any, args: list[Any], values: ChainMap[int, Any]) -> Any:
    kind, count = node.kind(), node.outputsSize()
    if kind == "prim::If":
        return paths.branch(args[0], *(functools.partial(_run, each, values) for each in node.blocks()))
    if kind == "prim::Loop":
        return _loop(node, args, values)
    if kind in ("prim::TupleUnpack", "prim::ListUnpack"):
        return iteration.unpack(args[0], count, None)
    result = _result_of(node, kind, args)
    return [result] if count == 1 else result if count else ()


def _loop(node: Any, args: list[Any], values: ChainMap[int, Any]) -> Any:
    (body,), cell = node.blocks(), frames.new_cell(tuple(args[1:]))

    def trip(number: Any) -> None:
        now.heap.write(cell, 0, _run(body, values, [number, *map(_set, cell.cell_contents[1:])]))

    is_counted = args[1] is True and next(body.outputs()).toIValue() is True
    loops.run(
        loops.Loop(node, trip, None if is_counted else lambda: cell.cell_contents[0], arithmetic.at_least_zero(args[0]))
    )
    return cell.cell_contents[1:]


def _result_of(node: Any, kind: str, args: list[Any]) -> Any:
    space, _, name = kind.partition("::")
    match kind:
        case "prim::Constant":
            value = node.output().toIValue() if node.output().type().kind() != "FunctionType" else None
            return now.heap.born(value) if type(value) in (list, dict) else value
        case "prim::GetAttr":
            return attributes.read(args[0], node.s("name"))
        case "prim::SetAttr":
            return attributes.write(args[0], node.s("name"), args[1])
        case "prim::PythonOp":
            return calls.call(node.pyobj(), *args)
        case "prim::RaiseException":
            raise torch.jit.Error(messages.concatenate([f"{args[1] or 'Exception'}: ", args[0]]))
    if kind in _AS_PYTHON and (kind in _EVEN_FOR_TENSORS or not _has_tensors(node)):
        return calls.call(_AS_PYTHON[kind], *args)
    if (
        space != "prim"
        and (_has_tensors(node) or any(map(_holds_tensors, node.outputs())))
        and not _is_method(name, args)
    ):
        return _call_operator(_C.parse_schema(node.schema()), args)
    if space == "prim" and _has_tensors(node) and hasattr(torch.Tensor, name):
        return attributes.read(args[0], name)
    if _is_method(name, args):
        return calls.call(attributes.read(args[0], name), *args[1:])
    if space == "aten" and hasattr(math, name):
        return calls.call(getattr(math, name), *args)
    return refuse(f"capture cannot follow `{kind}` inside TorchScript", "Pass the plain Python that was scripted")


def _has_tensors(node: Any) -> bool:
    return any(each.type().kind() == "TensorType" for each in node.inputs())


def _holds_tensors(value: Any) -> bool:
    return "Tensor" in str(value.type())


def _is_method(name: str, args: list[Any]) -> bool:
    return bool(args) and isinstance(args[0], list | dict | str) and hasattr(args[0], name)


def _call_operator(schema: Any, args: list[Any]) -> Any:
    space, _, name = schema.name.partition("::")
    positional, named = probing.as_arguments(schema, args)
    if name in ("tensor", "as_tensor"):
        return calls.call(
            getattr(torch, name), positional[0], dtype=DTYPE_OF.get(named["dtype"]), device=named["device"]
        )
    overload = getattr(getattr(getattr(torch.ops, space), name), schema.overload_name or "default")
    if torch._C._dispatch_has_kernel(overload.name()):
        return calls.dispatch(overload, tuple(positional), named)
    return calls.dispatch(_AS_PYTHON.get(schema.name) or getattr(torch, name), tuple(positional), {})


def _size(tensor: Any, dim: Any = None) -> Any:
    return (
        calls.call(list, attributes.read(tensor, "shape"))
        if dim is None
        else calls.call(torch.Tensor.size, tensor, dim)
    )


_EVEN_FOR_TENSORS: dict[str, Any] = {
    **{"aten::Bool": bool, "aten::Int": int, "aten::Float": float, "aten::len": len, "aten::str": str},
    **dict.fromkeys(
        ("aten::item", "aten::ScalarImplicit", "aten::IntImplicit", "aten::FloatImplicit"), torch.Tensor.item
    ),
    "aten::size": _size,
    "aten::dim": torch.Tensor.dim,
    "aten::numel": torch.Tensor.numel,
    "aten::format": str.format,
    **{"aten::__is__": operator.is_, "aten::__isnot__": operator.is_not, "aten::append": list.append},
    "aten::__getitem__": operator.getitem,
    "prim::TupleIndex": operator.getitem,
    "aten::_set_item": operator.setitem,
    "prim::ListConstruct": lambda *items: now.heap.born(list(items)),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: calls.call(dict, tuple(zip(items[::2], items[1::2], strict=True))),
    "prim::Uninitialized": lambda: _UNSET,
    "prim::unchecked_cast": lambda value: value,
    "prim::dtype": lambda tensor: paths.split(tensor, lambda each: NUMBER_OF[each.dtype]),
    "prim::tolist": lambda tensor, *_: calls.call(torch.Tensor.tolist, tensor),
    "prim::Print": print,
    "aten::warn": lambda message, _: messages.warn(message),
}
_AS_PYTHON: dict[str, Any] = {
    **_EVEN_FOR_TENSORS,
    **{
        f"aten::{name}": getattr(operator, name)
        for name in "add sub mul neg floordiv eq ne lt le gt ge __and__ __or__ __xor__".split()
    },
    "aten::div": operator.truediv,
    "aten::remainder": operator.mod,
    "aten::__not__": operator.not_,
    "aten::add_": operator.iadd,
    "aten::pow": math.pow,
    "aten::__contains__": operator.contains,
    "aten::list": list,
    "prim::abs": abs,
    "prim::min": min,
    "prim::max": max,
    "aten::slice": lambda items, *bounds: containers.get_item(items, slice(*bounds)),
    "aten::__range_length": lambda *bounds: iteration.ranged(*bounds).length,
    "aten::__derive_index": lambda index, start, step: operators.binary(
        "add", start, operators.binary("mul", index, step)
    ),
}
