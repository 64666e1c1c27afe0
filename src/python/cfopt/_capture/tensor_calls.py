"""Calls of torch's C functions and of a tensor's methods: those that tell Python something, and those to record."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from . import (
    arithmetic,
    attributes,
    calls,
    containers,
    for_lint,
    forms,
    gradients,
    graph,
    heap,
    indexing,
    natives,
    operators,
    paths,
    plain,
    probing,
    recorder,
    tensors,
    watching,
)
from .inputs import is_array
from .recorder import Recorder
from .session import now, refuse, restart_with
from .symbols import ABSENT, Choice, Growing, Number, Span, Symbolic, is_number, kind_of
from .tensors import Gradient

aten = torch.ops.aten
_TensorBase = torch._C.TensorBase
# They dispatch no operator, and what they tell is fixed by the tensor's type.
_FIXED = frozenset(
    "dtype device layout itemsize element_size is_floating_point is_complex is_signed is_conj is_neg get_device type "
    "names name has_names is_inference _is_zerotensor finfo iinfo".split()
)
_GIVE_PYTHON_A_VALUE = frozenset("__bool__ __float__ __int__ __index__ __array__ __repr__ __format__ __len__".split())
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_NEED_TRUE_NUMBERS = frozenset("pow pow_ __pow__ norm linalg_vector_norm softplus leaky_relu elu".split())


def is_torch(function: Any) -> bool:
    if isinstance(function, _OPERATORS):
        return True
    if isinstance(function, type):
        return function is torch.Tensor or type(function).__name__ == "tensortype"
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        return issubclass(function.__objclass__, _TensorBase)
    if not isinstance(function, types.BuiltinFunctionType):
        return False
    owner = function.__self__
    is_static = function.__qualname__.startswith(("TensorBase.", "Tensor.", "_VariableFunctionsClass."))
    return (
        is_static or (function.__module__ or "").partition(".")[0] == "torch" and not isinstance(owner, torch.Generator)
    )


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    special = None if isinstance(function, _OPERATORS) else _SPECIAL.get(name)
    if isinstance(function, type) and len(args) == 1 and isinstance(args[0], list | tuple) and natives.holds_data(args):
        model = function()
        return calls.call(torch.tensor, *args, dtype=model.dtype, device=model.device)
    if args and isinstance(args[0], torch.Tensor) and tensors.is_wrapper(args[0]):
        special = None
    if name in ("__getitem__", "__setitem__") and special:
        return special(*args)

    def with_known(*args: Any, **kwargs: Any) -> Any:
        result = NotImplemented if special is None else special(function, *args, **kwargs)
        return record_call(function, args, kwargs) if result is NotImplemented else result

    args = tuple(calls.call(list, each) if type(each) is Span else each for each in args)
    return natives.settled(args, kwargs, with_known)


def call_from_unseen_code(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    if isinstance(function, type) and not is_torch(function):  # Such as torch.device, which asks the modes first.
        return function(*args, **kwargs)
    if name in ("__get__", "__set__"):
        key = function.__self__.__name__ if hasattr(function.__self__, "__name__") else function.__self__.fget.__name__
        return attributes.read(args[0], key) if name == "__get__" else attributes.write(args[0], key, args[1])
    if name in _GIVE_PYTHON_A_VALUE or (name in ("item", "tolist") and watching.unseen_function()):
        if tensors.is_wrapper(args[0]):
            if name == "__len__":
                return function(*args)
            refuse("this needs the value of a tensor under a transform of torch.func", "Use torch.autograd.grad")
        if not (tensors.is_sized(args[0]) if name == "__len__" else tensors.is_constant(args[0])):
            watching.refuse_a_value()
        return function(*(tensors.entry_of(args[0]).stand_in, *args[1:]), **kwargs)
    return calls.dispatch(function, args, kwargs)


def record_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "").partition(".")[0]
    if kwargs.get("out") is not None:
        return _into(function, args, kwargs)
    given = list(natives.within((args, kwargs)))
    operands = [each for each in given if isinstance(each, torch.Tensor)]
    if not operands and name.lstrip("_").startswith(("set_", "push_", "pop_", "add_docstr", "manual_seed", "seed")):
        refuse(f"`{name}` changes a setting of PyTorch", "Change it outside the call")
    for each in given:
        if is_array(each) and name in ("from_numpy", "as_tensor", "asarray"):
            now.scratch["shared array", id(each if getattr(each, "base", None) is None else each.base)] = each
        elif isinstance(each, list | dict):
            now.inputs.whole(each)
        elif isinstance(each, Symbolic) and type(each) is not Number:
            each.needed()
    is_wrapped = any(map(tensors.is_wrapper, operands))
    entries = [tensors.entry_of(each) for each in operands if not tensors.is_wrapper(each)]
    if kwargs.get("requires_grad"):
        restart_with(follows_autograd=True)
    differentiates = (
        now.hints.follows_autograd and torch.is_grad_enabled() and any(each.stand_in.requires_grad for each in entries)
    )
    is_sized = all(each.shapes is None for each in entries)
    is_cast = torch._C._is_any_autocast_enabled() and any(each.is_floating_point() for each in operands)
    is_whole = not (is_wrapped or differentiates or (is_cast and is_sized))
    if not is_whole:
        _require_fixed_parts(name, given, is_sized, differentiates)
    mode = Recorder(is_whole, is_users_view=name in ("view", "view_as", "detach"))

    def inward(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value if tensors.is_wrapper(value) else tensors.entry_of(value).stand_in
        if isinstance(value, tuple) and type(value) not in (tuple, torch.Size):
            return probing.mapped(inward, tuple(value))
        return mode.marker_for(value) if type(value) is Number else value

    def outward(value: Any) -> Any:
        if isinstance(value, tuple) and hasattr(value, "n_fields"):
            return type(value)([outward(each) for each in value])
        return tensors.face(value) if isinstance(value, torch.Tensor) else mode.unmarked(value)

    inner_args, inner_kwargs = (
        probing.mapped(inward, args),
        {key: probing.mapped(inward, each) for key, each in kwargs.items()},
    )
    torch.clear_autocast_cache()
    with torch._C._AutoDispatchBelowAutograd() if is_whole else contextlib.nullcontext(), mode:
        result = function(*inner_args, **inner_kwargs)
    result = probing.mapped(outward, result)
    if (growing := now.scratch.pop("list result", None)) is not None:
        return calls.call(tuple, now.heap.born([heap.Varying(growing)]))
    if mode.flag is not None:
        return mode.flag if result is True and mode.count == 1 else mode.flag.needed()
    for number in mode.unused.values() if result is not NotImplemented else ():
        number.needed()
    if mode.count == 0:
        return _without_operator(function, name, args, kwargs, operands, result)
    return now.heap.born(result) if type(result) is list else result


def _require_fixed_parts(name: str, given: list[Any], is_sized: bool, differentiates: bool) -> None:
    """Below autograd, PyTorch's own code computes with the sizes and numbers of the stand-ins."""
    now.inputs.reads_strides |= name in ("as_strided", "new_empty_strided")
    if not is_sized:
        refuse(
            "the program differentiates through a tensor whose size depends on data",
            "Keep the full size, and mask the inputs with torch.where",
        )
    for each in given:
        if type(each) is Number and differentiates and name in _NEED_TRUE_NUMBERS:
            each.needed()


def _without_operator(
    function: Any, name: str, args: Any, kwargs: Any, operands: list[torch.Tensor], result: Any
) -> Any:
    if (
        isinstance(result, torch.Tensor)
        and not any(result is each for each in operands)
        and not tensors.is_wrapper(result)
    ):
        if not operands:
            return tensors.face(result) if result._cdata in now.tensors.entries else recorder.constant(result)
        if not torch._C._functorch.is_functorch_wrapped_tensor(operands[0]):
            refuse(f"`{name}` makes a tensor in a way that capture cannot record", "Use another torch function")
    is_fixed = (
        name in _FIXED
        or name.lstrip("_").startswith("is_")
        and name not in ("is_set_to", "_is_view")
        or isinstance(function, _OPERATORS)
    )
    if operands and not is_fixed and not isinstance(result, torch.Tensor) and result is not NotImplemented:
        if not any(map(tensors.is_wrapper, operands)) and "_functorch" not in (
            getattr(function, "__module__", None) or ""
        ):
            refuse(
                f"`{name}` needs the memory of a tensor, or has an effect that capture cannot record",
                "Use a torch operator",
            )
    is_setting = name.lstrip("_").startswith(("is_", "get_")) and "grad_enabled" not in name and "autocast" not in name
    if not operands and not kwargs and is_setting and type(result) in (bool, int, str) and natives.is_plain_data(args):
        if name != "_is_tracing":
            now.inputs.answer(function, args, result, f"{name}()")
    return result


def _into(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`out=` as a copy, which kernels and lowering can follow."""
    out, rest = kwargs["out"], {key: value for key, value in kwargs.items() if key != "out"}
    is_factory = not any(isinstance(each, torch.Tensor) for each in natives.within((args, rest)))
    if isinstance(out, torch.Tensor) and (
        is_factory or function.__name__ in ("sum", "prod", "cumsum", "cumprod", "mean")
    ):
        rest.setdefault("dtype", out.dtype)
    result = record_call(getattr(function, "overloadpacket", function), args, rest)
    for target, source in zip(probing.leaves_of(out), probing.leaves_of(result), strict=True):
        if not torch.can_cast(source.dtype, target.dtype):
            raise RuntimeError(f"result type {source.dtype} can't be cast to the desired output type {target.dtype}")
        if tensors.is_sized(source) and tensors.is_sized(target) and tensors.shape(target) != tensors.shape(source):
            calls.call(aten.resize_.default, target, list(source.shape))
        calls.call(aten.copy_.default, target, source)
    return out if isinstance(out, torch.Tensor) else type(result)(out)


# Properties


def read_property(tensor: torch.Tensor, name: str) -> Any:
    if tensors.is_wrapper(tensor) or name in ("T", "mT", "H", "mH", "real", "imag"):
        return record_call(getattr(_TensorBase, name).__get__, (tensor,), {})
    if name in _FIXED or (name.startswith("is_") and name != "is_leaf"):
        if now.frames and not now.frames[-1].is_plumbing:  # PyTorch's own functions mean the same on any device.
            now.scratch["asks", name] = True
        return getattr(tensor, name)
    entry = tensors.entry_of(tensor)
    match name:
        case "shape":
            return tensors.shape(tensor)
        case "ndim":
            return tensors.rank(tensor)
        case "nbytes":
            return arithmetic.ring("mul", tensors.numel(tensor), tensor.itemsize)
        case "data":
            stand_in = entry.stand_in.data
            alias = tensors.bind(
                stand_in,
                graph.emit("prim::data", "Tensor", graph.emit("aten::detach", "Tensor", entry.value)),
                shapes=entry.shapes,
            )
            alias.has_loose_rank, alias.has_loose_strides = entry.has_loose_rank, entry.has_loose_strides
            return stand_in
    return gradients.read_property(tensor, name)


def write_property(tensor: torch.Tensor, name: str, value: Any) -> None:
    if name == "requires_grad":
        gradients.set_requires_grad(tensor, value)
    elif name == "grad":
        gradients.write_grad(tensor, None if value is ABSENT else value)
    elif name == "data":
        paths.split(value, lambda each: _assign_data(tensor, each))
    else:
        refuse(f"assigning a tensor's `{name}` cannot be recorded", "Make a new tensor")


def _assign_data(tensor: torch.Tensor, value: torch.Tensor) -> None:
    """Done as a copy. Older views may then not be read, and a call first parts an input from its views outside."""
    old, new = tensors.entry_of(tensor), tensors.entry_of(value)
    if old.memory is new.memory and tensor.shape == value.shape:
        return
    if (tensor.dtype, old.stand_in.shape) != (value.dtype, value.shape) or new.shapes is not None or new.memory.inputs:
        refuse(
            "assigning a tensor's `data` would change its shape, its dtype or whose memory it shares",
            "Write `x.data.copy_(y)`",
        )
    calls.call(aten.copy_.default, read_property(tensor, "data"), calls.call(aten.detach.default, value))
    now.tensors.reseated_inputs |= old.memory.inputs
    tensors.part_from_views(old)
    old.memory.copies.append(new.memory)
    new.memory.copies.append(old.memory)


# Methods and functions that are not simply recorded. Each may give NotImplemented to be recorded after all.


def _size(_: Any, tensor: torch.Tensor, dim: Any = None) -> Any:
    return tensors.shape(tensor) if dim is None else tensors.size(tensor, operators.index(dim).__index__())


def _strides(function: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    entry = tensors.entry_of(tensor)
    if not entry.has_loose_strides and entry.shapes is None and not now.is_batched:
        now.inputs.reads_strides = True
        return function(entry.stand_in, *args, **kwargs)
    if function.__name__ == "is_contiguous" and not args and not kwargs:
        return Number(graph.emit("aten::is_contiguous", "bool", entry.value))
    if function.__name__ != "stride":
        refuse(
            f"`{function.__name__}` is asked of a tensor whose layout may differ from call to call",
            "Call contiguous() without a test",
        )
    strides = tuple(Number(graph.emit("aten::stride", "int", entry.value, dim)) for dim in range(tensors.rank(tensor)))
    return strides[(*args, *kwargs.values())[0]] if args or kwargs else strides


def _contiguous(_: Any, tensor: torch.Tensor, memory_format: Any = torch.contiguous_format) -> Any:
    entry = tensors.entry_of(tensor)
    if entry.needs_gradient() and now.scratch["may record"] and not torch.is_grad_enabled() and not now.is_stored:
        # Only a copy loses the history. The stand-in of a sample is contiguous, whatever the sample is.
        now.inputs.reads_strides = True
        samples = [each.batch.select(each.dim, 0) for each in now.inputs.samples.values() if each.batch.numel()]
        if entry.has_loose_strides or entry.shapes is not None or not all(each.is_contiguous() for each in samples):
            is_laid_out: Any = Number(graph.emit("aten::is_contiguous", "bool", entry.value, memory_format))
        else:
            is_laid_out = entry.stand_in.is_contiguous(memory_format=memory_format)
        return paths.branch(
            is_laid_out, lambda: tensor, lambda: calls.call(torch.clone, tensor, memory_format=memory_format)
        )
    return record_call(aten.contiguous.default, (tensor,), {"memory_format": memory_format})


def _tolist(_: Any, tensor: torch.Tensor) -> Any:
    if not tensors.is_constant(tensor):
        return calls.call(plain.tolist, tensor)
    return _as_new(tensor.tolist())


def _as_new(values: Any) -> Any:
    for each in natives.within(values):
        if isinstance(each, list | dict):
            now.heap.born(each)
    return values


def _regroup(function: Any, *args: Any) -> Any:
    natives.note_read(args)
    return _as_new(function(*args))


def _numpy(function: Any, tensor: torch.Tensor, **options: Any) -> Any:
    if not tensors.is_constant(tensor):
        refuse("NumPy needs the value of a tensor", "Use the torch function of the same name")
    array = function(tensor.clone(), **options)
    array.flags.writeable = False
    return array


def rows(tensor: torch.Tensor, dim: int) -> Span:
    return Span(tuple, tensors.size(tensor, dim), lambda position: calls.call(aten.select.int, tensor, dim, position))


def _unbind(_: Any, tensor: torch.Tensor, dim: int = 0) -> Any:
    is_fixed = tensors.is_sized(tensor) or type(dim) is not int or type((span := rows(tensor, dim)).length) is int
    return NotImplemented if is_fixed else span


def _join(function: Any, tensors_: Any = None, dim: Any = 0, **options: Any) -> Any:
    """`stack` and `cat` of a list without a bound."""
    items = options.pop("tensors", tensors_)
    contents = heap.varying_contents(items)
    if type(contents) is not Growing:
        return NotImplemented
    if (
        len(contents.element) != 1
        or not isinstance(contents.element[0], forms.TensorVariant)
        or options
        or type(dim) is not int
    ):
        refuse(
            f"`{function.__name__}` of a list whose length depends on data needs tensors of one dtype and rank",
            "Convert its items",
        )
    count, model = containers.count_of(contents), contents.element[0].outline.build(graph.Value("Tensor", now.block))
    if now.handlers:
        paths.fail_if(
            arithmetic.compare("eq", count, 0),
            lambda: RuntimeError(f"{function.__name__} expects a non-empty TensorList"),
        )
    name, entry = "stack" if function.__name__ == "stack" else "cat", tensors.entry_of(model)
    shapes = entry.shapes or (model.shape,) * len(count.examples)
    examples = [
        getattr(torch, name)([model.new_zeros(shape)] * max(n, 1), dim)
        for shape, n in zip(shapes, count.examples, strict=True)
    ]
    column = contents.columns[0]
    value = graph.emit(f"aten::{name}", "Tensor", column, dim)
    now.block.nodes[-1].is_checked = True
    if not torch.is_grad_enabled():
        value = graph.emit("aten::detach", "Tensor", value)
    gradient = entry.gradient if torch.is_grad_enabled() else Gradient.NO
    return tensors.bind(examples[0], value, gradient=gradient, shapes=probing.shapes_of(examples)[0]).stand_in


def _from_data(function: Any, *args: Any, **options: Any) -> Any:
    """`torch.tensor` and its kin, of Python values among which are tensors or numbers from data."""
    is_method = function.__name__ == "new_tensor"
    data = args[is_method] if len(args) > is_method else options.pop("data", None)
    leaves = list(natives.within(data))
    if isinstance(data, torch.Tensor):
        return data if function.__name__ == "asarray" and not options else NotImplemented
    if is_array(data):
        now.inputs.register_of(data)
    if not any(isinstance(each, Symbolic | torch.Tensor) for each in leaves):
        return NotImplemented if len(args) > is_method else record_call(function, (*args, data), options)
    for each in leaves:
        for_lint.note_read(each)
    dtype = options.get("dtype") or (args[0].dtype if is_method else args[1] if args[1:] else _dtype_of(data))
    device = options.get("device") or (args[0].device if is_method else None)
    result = calls.call(plain.tensor_of, data, dtype, device)
    return gradients.set_requires_grad(result, True) if options.get("requires_grad") else result


def _dtype_of(data: Any) -> torch.dtype:
    if type(contents := heap.varying_contents(data)) is Growing:
        data = forms.build_element(contents, [graph.Value(each.type[:-2], now.block) for each in contents.columns])
    if type(data) is Choice or isinstance(data, list | tuple):
        dtypes = [_dtype_of(each) for each in (data.options if type(data) is Choice else data)] or [
            torch.get_default_dtype()
        ]
        return functools.reduce(torch.promote_types, dtypes)
    if isinstance(data, torch.Tensor):
        return data.dtype
    return torch.tensor(kind_of(data)() if is_number(data) else data).dtype


def _subclass(_: Any, kind: type, tensor: torch.Tensor, requires_grad: bool = False) -> Any:
    made: torch.Tensor = torch.Tensor._make_subclass(kind, tensors.entry_of(tensor).stand_in, False)
    entry = tensors.entry_of(calls.call(aten.detach.default, tensor))
    tensors.bind(made, entry.value, shapes=entry.shapes)
    return gradients.set_requires_grad(made, True) if requires_grad else made


_SPECIAL: dict[str, Callable[..., Any]] = {
    "__getitem__": lambda tensor, key: indexing.read(tensor, key),
    "__setitem__": lambda tensor, key, value: indexing.write(tensor, key, value),
    "size": _size,
    **dict.fromkeys(("dim", "ndimension"), lambda _, tensor: tensors.rank(tensor)),
    **dict.fromkeys(("numel", "nelement"), lambda _, tensor: tensors.numel(tensor)),
    **dict.fromkeys(("stride", "is_contiguous", "storage_offset"), _strides),
    **dict.fromkeys(("__bool__", "__nonzero__", "is_nonzero"), lambda _, tensor: tensors.truth(tensor)),
    "is_same_size": lambda _, a, b: operators.binary("eq", tensors.shape(a), tensors.shape(b)),
    "item": lambda _, tensor: tensors.item(tensor),
    "__len__": lambda _, tensor: containers.length(tensor),
    "__index__": lambda _, tensor: operators.index(tensor),
    "__int__": lambda _, tensor: calls.call(int, tensor),
    "__float__": lambda _, tensor: calls.call(float, tensor),
    "tolist": _tolist,
    "numpy": _numpy,
    "contiguous": _contiguous,
    "unbind": _unbind,
    **dict.fromkeys(("stack", "cat", "concat", "concatenate"), _join),
    **dict.fromkeys(("tensor", "as_tensor", "asarray", "new_tensor"), _from_data),
    "requires_grad_": lambda _, tensor, requires_grad=True: gradients.set_requires_grad(tensor, requires_grad),
    "retain_grad": lambda *_: refuse("`retain_grad` cannot be recorded", "Use torch.autograd.grad"),
    "_make_subclass": _subclass,
    "_group_tensors_by_device_and_dtype": _regroup,
}
