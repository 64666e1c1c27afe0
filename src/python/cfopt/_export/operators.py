"""Calls one TorchScript operator on traced values.

ATen's operators are called as they are, by their schema. Those that only TorchScript has, on numbers,
lists and a tensor's properties, are spelled out here so that sizes may be symbolic.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from .._enums import DTYPE_OF, NUMBER_OF, as_enum
from . import lists
from .values import (
    SYMBOLS,
    Message,
    Raised,
    Refusal,
    ScriptList,
    Truth,
    as_tensor,
    dict_key,
    from_python,
    is_concrete,
    leaves_of,
    map_leaves,
    number_dtype,
    refuse_messages,
    to_python,
)

aten = torch.ops.aten


def _truth(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value != 0
    if is_concrete(value.numel()) and value.numel() != 1:
        raise Raised(
            f"Boolean value of Tensor with {'more than one value' if value.numel() else 'no values'} is ambiguous"
        )
    return Truth((value if value.dim() == 0 else value.reshape(())).ne(0))


def _unwrap(value: Any) -> Any:
    if value is None:
        raise Raised("Unwrapping null optional")
    return value


def _item(value: Any) -> Any:
    value = to_python(value)
    if isinstance(value, torch.SymBool):
        value = as_tensor(value)
    if isinstance(value, torch.Tensor):
        # A loop's body cannot be traced again if it reads a view that the trip has chosen.
        own = value if is_concrete(value.storage_offset()) else value.clone()
        return (own.long() if own.dtype == torch.bool else own).item()
    return value


def _int(value: Any) -> Any:
    return _item(value.long()) if isinstance(value, torch.Tensor) else torch.sym_int(_item(value))


def _tensor(data: Any, dtype: int | None = None, device: Any = None, requires_grad: bool = False) -> torch.Tensor:
    """Built from operators: a constant could not stand inside a subgraph, nor hold a symbolic size."""
    if isinstance(data, torch.Tensor):
        return data.to(device=device, dtype=None if dtype is None else DTYPE_OF[dtype])
    if isinstance(data, ScriptList) and data.is_dynamic:
        rows = lists.stack(data, 0)
        return _tensor(rows.to(torch.get_default_dtype()) if rows.is_floating_point() else rows, dtype, device)
    numbers = leaves_of(data)
    found = number_dtype(numbers[0]) if numbers else torch.float64
    natural = torch.get_default_dtype() if found == torch.float64 else found  # TorchScript converts only from this.

    def build(part: Any) -> torch.Tensor:
        if isinstance(part, ScriptList):
            return torch.stack([build(each) for each in part.items]) if part.items else torch.zeros(0, dtype=natural)
        return part.tensor.clone() if isinstance(part, Truth) else torch.scalar_tensor(part, dtype=natural)

    return build(data) if dtype is None and device is None else _tensor(build(data), dtype, device)


def tensor_of_numbers(numbers: list[Any]) -> torch.Tensor:
    if not numbers or any(number_dtype(each) is None for each in numbers):
        raise Refusal("a dynamic index can only choose between tensors or between numbers")
    return torch.stack([as_tensor(each) for each in numbers])


def _to(tensor: torch.Tensor, *arguments: Any) -> torch.Tensor:
    *targets, non_blocking, copy = arguments
    options = {"device": targets[0]} if len(targets) == 2 else {}
    dtype = None if not targets or targets[-1] is None else DTYPE_OF[targets[-1]]
    return tensor.to(dtype=dtype, non_blocking=non_blocking, copy=copy, **options)


def _result_type(left: Any, right: Any) -> int:
    with disable_proxy_modes_tracing():  # torch.compile rejects a node that gives a dtype.
        return NUMBER_OF[torch.result_type(left, right)]


def _length(value: Any) -> Any:
    refuse_messages([value])
    if isinstance(value, ScriptList):
        return value.length()
    return value.size(0) if isinstance(value, torch.Tensor) else len(value)


def _range_length(start: Any, stop: Any, step: Any) -> Any:
    return torch.sym_max((stop - start + step - (1 if step > 0 else -1)) // step, 0)


def _extremum(choose: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(choose, values[0].items if len(values) == 1 else values)


def _lists_equal(left: ScriptList, right: ScriptList) -> Any:
    if len(left.items) != len(right.items):
        return False
    return functools.reduce(operator.and_, map(operator.eq, left.items, right.items), True)


def _pad(tensor: torch.Tensor, margins: ScriptList, mode: str, value: Any) -> torch.Tensor:
    """Under autograd torch.cond traces its sides again, and ATen's padding then fails on a size from data."""
    sizes, filling = to_python(margins), 0 if value is None else value
    if mode != "constant" or not has_free_unbacked_symbols(tensor) or not all(type(n) is int and n >= 0 for n in sizes):
        return (
            aten.constant_pad_nd(tensor, sizes, filling) if mode == "constant" else aten.pad(tensor, sizes, mode, value)
        )  # type: ignore[no-any-return]
    for dim, pair in enumerate(zip(sizes[::2], sizes[1::2], strict=True), 1):
        before, after = (
            tensor.new_full((*tensor.shape[:-dim], size, *tensor.shape[tensor.dim() - dim + 1 :]), filling)
            for size in pair
        )
        tensor = torch.cat([before, tensor, after], -dim)
    return tensor


def _linspace(start: Any, end: Any, count: Any, dtype: int | None, _: Any, device: Any, pins: Any) -> torch.Tensor:
    """ATen's takes no symbolic count."""
    wanted = torch.get_default_dtype() if dtype is None else DTYPE_OF[dtype]
    if is_concrete(count):
        return torch.linspace(start, end, int(count), dtype=wanted, device=device)
    shares = torch.arange(count, dtype=torch.float64) / as_tensor(count - 1).clamp(min=1)
    return torch.lerp(as_tensor(start).double(), as_tensor(end).double(), shares).to(device, wanted)


def _attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, *options: Any) -> Any:
    """ATen's asks whether a size is 0 in order to choose a kernel."""
    dropped, is_causal, scale, groups = options
    attend = aten.scaled_dot_product_attention
    if not has_free_unbacked_symbols([query, key, value]):
        return attend(query, key, value, mask, dropped, is_causal, scale=scale, enable_gqa=groups)
    if groups:
        key, value = (each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value))
    scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    sees_nothing = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)
    return torch.dropout(weights, dropped, dropped > 0) @ value


def _changing(change: Callable[..., Any], returns_list: bool = False) -> Callable[..., Any]:
    def changing(items: ScriptList, *arguments: Any) -> Any:
        result = change(items.items_to_change(), *arguments)
        return items if returns_list else result

    return changing


# By name and overload, or else by name alone. They take and give the interpreter's values.
_SPELLED_OUT: dict[str, Callable[..., Any]] = {
    "aten::Bool": _truth,
    "aten::Int.Tensor": _int,
    "aten::Int.bool": _int,
    "aten::IntImplicit": _item,
    "aten::Float.Tensor": lambda tensor: _item(tensor.double()),
    "aten::FloatImplicit": lambda tensor: _item(tensor.double()),
    "aten::ScalarImplicit": _item,
    "aten::item": _item,
    "aten::__not__": lambda value: Truth(~value.tensor) if isinstance(value, Truth) else torch.sym_not(value),
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::_unwrap_optional": _unwrap,
    "aten::tensor": _tensor,
    "aten::as_tensor": _tensor,
    "prim::NumToTensor": as_tensor,
    "aten::size": lambda tensor: from_python(tensor.shape),
    "aten::size.int": lambda tensor, dim: tensor.size(dim),
    "aten::dim": torch.Tensor.dim,
    "aten::numel": torch.Tensor.numel,
    "aten::len": _length,
    "prim::shape": lambda tensor: from_python(tensor.shape),
    "prim::dtype": lambda tensor: NUMBER_OF[tensor.dtype],
    "prim::layout": lambda tensor: NUMBER_OF[tensor.layout],
    "prim::device": lambda tensor: tensor.device,
    "prim::data": torch.Tensor.detach,
    "aten::is_floating_point": torch.Tensor.is_floating_point,
    "aten::is_complex": lambda tensor: tensor.dtype.is_complex,
    "aten::result_type": _result_type,
    "aten::to.prim_Device": _to,
    "aten::to.prim_dtype": _to,
    "aten::to.prim_other": _to,
    "aten::index.Tensor_hacked_twin": lambda tensor, indices: aten.index.Tensor(tensor, indices.items),
    "aten::index_put.hacked_twin": lambda *arguments: aten.index_put.default(*to_python(arguments)),
    "aten::index_put_.hacked_twin": lambda *arguments: aten.index_put_.default(*to_python(arguments)),
    "aten::copy_.Tensor": aten.copy_.default,
    "aten::copy_.int": aten.fill_.Scalar,
    "aten::copy_.float": aten.fill_.Scalar,
    "aten::equal": lambda left, right: left.shape == right.shape and Truth(left.eq(right).all()),
    "aten::allclose": lambda *arguments: Truth(torch.isclose(*arguments).all()),
    "aten::_is_any_true": torch.any,
    "aten::_is_all_true": torch.all,
    "aten::unbind.int": lambda tensor, dim: ScriptList(rows=tensor if dim == 0 else tensor.movedim(dim, 0)),
    "aten::stack.default": lists.stack,
    "aten::cat.default": lists.cat,
    "aten::linspace.default": _linspace,
    "aten::scaled_dot_product_attention": _attention,
    "aten::pad": _pad,
    "aten::constant_pad_nd": lambda tensor, margins, value: _pad(tensor, margins, "constant", value),
    "aten::warn": lambda *_: None,
    "aten::format": lambda text, *values: functools.reduce(_fill_in, values, text),
    "aten::str": lambda value: _fill_in("{}", value),
    "aten::remainder.int": operator.mod,  # TorchScript's own ends the process for a divisor of 0.
    "aten::__range_length": _range_length,
    "aten::__derive_index": lambda index, start, step: start + index * step,
    "prim::min": _extremum(torch.sym_min),
    "prim::max": _extremum(torch.sym_max),
    "aten::eq.int_list": _lists_equal,
    "aten::ne.int_list": lambda left, right: torch.sym_not(_lists_equal(left, right)),
    "aten::list.t": ScriptList.copy,
    "aten::copy.t": ScriptList.copy,
    "aten::add.t": lists.joined,
    "aten::mul.left_t": lambda items, count: ScriptList(items.items * count),
    "aten::slice.t": lists.part,
    "aten::append.t": lambda items, item: lists.extend(items, ScriptList([item])),
    "aten::add_.t": lists.extend,
    "aten::extend.t": lists.extend,
    "aten::_set_item.t": _changing(list.__setitem__, returns_list=True),
    "aten::insert.t": _changing(list.insert),
    "aten::pop.t": lists.pop,
    "aten::reverse.t": _changing(list.reverse),
    "aten::clear.t": lambda items: items.become(ScriptList([])),
    "aten::Delete.t": _changing(list.__delitem__),
    "aten::dict.default": dict,
    "aten::_set_item.str": dict.__setitem__,
    "aten::_set_item.int": dict.__setitem__,
    "aten::__getitem__.Dict_str": dict.__getitem__,
    "aten::__getitem__.Dict_int": dict.__getitem__,
    "aten::__contains__.str": operator.contains,
    "aten::__contains__.int": operator.contains,
    "aten::get": dict.get,
    "aten::keys": lambda mapping: ScriptList(list(mapping)),
    "aten::values.str": lambda mapping: ScriptList(list(mapping.values())),
    "aten::values.int": lambda mapping: ScriptList(list(mapping.values())),
    "aten::items": lambda mapping: ScriptList(list(mapping.items())),
    "cf::size": lambda tensor, dim: as_tensor(tensor.size(dim)),
}
for _name in "is_cuda", "is_cpu", "is_meta", "is_sparse", "is_quantized", "is_nested", "is_mkldnn", "requires_grad":
    _SPELLED_OUT[f"prim::{_name}"] = operator.attrgetter(_name)


def _log(number: Any, base: Any = None) -> Any:
    logarithm = as_tensor(number).double().log()
    return (logarithm if base is None else logarithm / as_tensor(base).double().log()).item()


# For numbers of which some are symbolic. With none, TorchScript's own operator gives the answer.
_ON_SYMBOLS: dict[str, Callable[..., Any]] = {
    **{f"aten::{name}": getattr(operator, name) for name in "add sub mul neg pow floordiv eq ne lt le gt ge".split()},
    "aten::div": operator.truediv,
    "aten::remainder": operator.mod,
    "aten::divmod": lambda left, right: (left // right, left % right),
    "aten::__lshift__": lambda number, bits: number * 2**bits,
    "aten::__rshift__": lambda number, bits: number // 2**bits,
    "aten::sum": sum,
    "aten::__and__": operator.and_,
    "aten::__or__": operator.or_,
    "aten::floor": math.floor,
    "aten::ceil": math.ceil,
    "aten::sqrt": torch.sym_sqrt,
    "aten::log": _log,
    "aten::Int": _int,
    "aten::Float": lambda number: torch.sym_float(_item(number)),
    "prim::abs": lambda number: torch.sym_max(number, -number),
}


def _fill_in(text: str | Message, value: Any) -> str | Message:
    is_known = not any(isinstance(each, (torch.Tensor, Truth, Message, *SYMBOLS)) for each in leaves_of(value))
    filled = str(text).replace("{}", str(to_python(value)) if is_known or isinstance(value, Message) else "?", 1)
    return filled if is_known and isinstance(text, str) else Message(filled)


def _on_messages(schema: Any, arguments: list[Any]) -> Any:
    """What is made from a message is one too. Only an assertion may use it."""
    gives_text = [str(each.type) for each in schema.returns] == ["str"]
    if not gives_text and "assert" not in schema.name:
        refuse_messages(leaves_of(tuple(arguments)))
    texts = map_leaves(lambda leaf: str(leaf) if isinstance(leaf, Message) else leaf, tuple(arguments))
    result = call(schema, list(texts))
    return Message(str(result)) if gives_text else result


parse_schema = functools.cache(torch._C.parse_schema)
_is_dispatched = functools.cache(torch._C._dispatch_has_kernel)


def call(schema: Any, arguments: list[Any]) -> Any:
    overload = schema.overload_name or "default"
    spelled_out = _SPELLED_OUT.get(f"{schema.name}.{overload}") or _SPELLED_OUT.get(schema.name)
    if len(arguments) > 1 and isinstance(arguments[0], dict) and not isinstance(arguments[1], dict):
        arguments = [arguments[0], dict_key(arguments[1]), *arguments[2:]]
    if spelled_out is not None:
        return spelled_out(*arguments)
    if any(isinstance(each, Message) for each in leaves_of(tuple(arguments))):
        return _on_messages(schema, arguments)
    namespace, name = schema.name.split("::")
    function = getattr(getattr(getattr(torch.ops, namespace), name), overload)
    values = list(to_python(tuple(arguments)))
    for i, parameter in enumerate(schema.arguments if name.startswith("unique") else ()):
        if parameter.name == "dim" and values[i] is not None:  # Export gives a negative one a wrong rank.
            values[i] %= max(values[0].dim(), 1)
    if not _is_dispatched(function.name()):
        leaves = leaves_of(from_python(values))
        if any(isinstance(each, SYMBOLS) for each in leaves):
            return _on_symbols(schema, values)
        if schema.is_mutable and not isinstance(values[0], torch.Tensor):
            raise Refusal(f"{schema.name} changes a container in a way that export does not follow")
        if not any(isinstance(each, torch.Tensor) for each in leaves):
            try:
                return from_python(_call_by_schema(function, values))
            except RuntimeError as error:
                raise Raised(str(error)) from error
    return from_python(_call_by_schema(function, values))


def changes_shape_in_place(schema: Any) -> bool:
    return torch.Tag.inplace_view in _tags_of(schema)


def skips_its_draws(schema: Any, arguments: list[Any]) -> bool:
    named = {each.name: value for each, value in zip(schema.arguments, arguments, strict=False)}
    return named.get("train") is False or named.get("dropout_p", named.get("dropout")) == 0


def is_pointwise(schema: Any) -> bool:
    return torch.Tag.pointwise in _tags_of(schema)


def _tags_of(schema: Any) -> Any:
    namespace, name = schema.name.split("::")
    overloads = getattr(getattr(torch.ops, namespace), name, None)
    return getattr(getattr(overloads, schema.overload_name or "default", None), "tags", ())


def _on_symbols(schema: Any, values: list[Any]) -> Any:
    if schema.name == "aten::__contains__":
        return functools.reduce(operator.or_, [each == values[1] for each in values[0]], False)
    if schema.name in _ON_SYMBOLS:
        return _ON_SYMBOLS[schema.name](*values)
    function = getattr(aten, schema.name.partition("::")[2], None)
    if function is not None and all(number_dtype(each) is not None for each in values):
        dtype = torch.float64 if str(schema.returns[0].type) == "float" else None
        with contextlib.suppress(RuntimeError):  # The rest of `math`, and `^`, where ATen has them for tensors.
            return function(*(as_tensor(each).to(dtype=dtype) for each in values)).item()
    raise Refusal(f"{schema.name} cannot be computed on a dynamic size. Use tensor operators, or fix the size")


def _call_by_schema(function: Any, values: list[Any]) -> Any:
    positional, keywords = [], {}
    for parameter, value in zip(function._schema.arguments, values, strict=True):
        value = as_enum(parameter, value)
        if not parameter.kwarg_only:
            positional.append(value)
        elif value is not None:
            keywords[parameter.name] = value
    return function(*positional, **keywords)
