"""Learns what an operator gives by running it on stand-ins, once for each world if sizes depend on data."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from . import tensors
from .session import refuse
from .symbols import WORLDS, Number
from .tensors import Shapes

_BY_DISTINCT_VALUES = ("unique", "bincount", "one_hot", "tensor_split", "pack_padded", "pad_packed")
_BY_NONZEROS = ("nonzero", "argwhere", "masked_select", "repeat_interleave", "masked_scatter", "to_sparse")
_CHECK_VALUES = (
    "linalg_ cholesky inverse index gather scatter take embedding one_hot nll_loss cross_entropy multinomial "
    "bernoulli poisson normal bincount put fake_quantize"
).split()
_NEVER_CHECK = tuple("_ex norm linalg_cross det linalg_vecdot linalg_matmul linalg_multi_dot linalg_diagonal".split())
_OTHER_SIZES = (4, 5, 8, 12, 16, 7, 9, 24, 32, 64, 10, 20, 30, 128)


def name_of(operator: Any) -> str:
    return operator._schema.name.partition("::")[2]


def by_name(operator: Any, given: list[Any]) -> dict[str, Any]:
    return {each.name: value for each, value in zip(operator._schema.arguments, given, strict=True)}


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([mapped(change, each) for each in value])
    return change(value)


def leaves_of(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in leaves_of(each)] if isinstance(value, list | tuple) else [value]


def checks_values(operator: Any) -> bool:
    """Whether it raises for some contents of its tensors."""
    name = name_of(operator)
    return any(each in name for each in _CHECK_VALUES) and not name.endswith(_NEVER_CHECK) and "backward" not in name


def is_mask(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.bool, torch.uint8)


def sizing_operands(operator: Any, given: list[Any]) -> list[torch.Tensor]:
    """The tensors whose contents decide the size of the result, or whether the operands fit."""
    name, named = name_of(operator), by_name(operator, given)
    if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
        return [each for each in given[1] if is_mask(each)]
    if name == "where":
        return given if len(given) == 1 else []
    if name == "nonzero_static" or named.get("num_classes", -1) != -1 or named.get("output_size") is not None:
        return []
    if (
        any(each in name for each in _BY_DISTINCT_VALUES + _BY_NONZEROS)
        or torch.Tag.dynamic_output_shape in operator.tags
    ):
        keys = (
            "mask",
            "repeats",
            "tensor_indices_or_sections",
            "indices",
            "sections",
            "lengths",
            "batch_sizes",
            "self",
            "input",
        )
        chosen = next((named[key] for key in keys if key in named), given[0])
        return [chosen] if isinstance(chosen, torch.Tensor) else []
    return []


def sizing_numbers(operator: Any, given: list[Any]) -> list[Number]:
    name = name_of(operator)
    found = []
    for parameter, value in zip(operator._schema.arguments, given, strict=True):
        is_size = (
            "int" in str(parameter.type)
            or name in ("arange", "range")
            or "scale" in parameter.name
            and "upsample" in name
        )
        is_place = (
            (name, parameter.name) in (("select", "index"), ("narrow", "start"), ("roll", "shifts"))
            or "rand" in name
            and parameter.name in ("low", "high", "from", "to")
        )
        if is_size and not is_place and not (parameter.name == "diagonal" and name.startswith("tri")):
            found += [each for each in leaves_of(value) if type(each) is Number]
    return found


def as_arguments(schema: Any, given: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """A value for each parameter, as Python passes them: by position, and by keyword."""
    pairs = list(zip(schema.arguments, given, strict=True))
    named = {each.name: value for each, value in pairs if each.kwarg_only}
    return [value for each, value in pairs if not each.kwarg_only], named


def run(operator: Any, given: list[Any]) -> Any:
    if checks_values(operator) and any(isinstance(each, torch.Tensor) and each.is_cuda for each in leaves_of(given)):
        with contextlib.suppress(NotImplementedError):  # A GPU would not raise for a bad value, but end its context.
            run(operator, mapped(_on_cpu, given))
    args, named = as_arguments(operator._schema, given)
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return operator(*args, **named)
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        return operator(*args, **named)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to("cpu", copy=True)
    return None if isinstance(value, torch.Generator | torch.device) else value


def _like(tensor: torch.Tensor, shape: Any = None) -> torch.Tensor:
    if tensor.is_quantized or tensor.layout != torch.strided:
        return (
            tensor.clone()
            if shape is None
            else torch._empty_affine_quantized(shape, scale=1, zero_point=0, dtype=tensor.dtype)
        )
    return tensors.filled(torch.empty_like(tensor) if shape is None else tensor.new_empty(shape))


def _harmless(attempt: int, value: Any) -> Any:
    if type(value) is Number:
        return value.kind((0, 1, 1)[attempt])
    if not isinstance(value, torch.Tensor) or value.is_quantized or value.layout != torch.strided:
        return value
    if tensors.is_constant(value) or (value.numel() > 2**16 and value.is_floating_point() and attempt == 0):
        return value
    return _harmless_like(attempt, value)


def _harmless_like(attempt: int, tensor: torch.Tensor) -> torch.Tensor:
    like = _like(tensor) if attempt == 0 else torch.ones_like(tensor)
    if attempt == 2 and like.dim() >= 2 and (like.is_floating_point() or like.is_complex()):
        like.zero_().diagonal(dim1=-2, dim2=-1).fill_(1)
    return like if attempt < 2 or like.is_floating_point() or like.is_complex() else like.zero_()


def _example(value: Any, written: list[torch.Tensor]) -> Any:
    if type(value) is Number:
        return value.kind(1)
    if isinstance(value, torch.Generator):
        return None
    return _like(value) if any(value is each for each in written) else value


def on_stand_ins(operator: Any, given: list[Any], written: list[torch.Tensor]) -> Any:
    """Raises what eager mode raises for operands of these dtypes and sizes, whatever they hold."""
    is_view = any(each.alias_info is not None and not each.alias_info.is_write for each in operator._schema.returns)
    if operator.namespace not in ("aten", "quantized") and _has_shape_rule(operator):
        return _by_shape_rule(operator, given)
    errors = []
    for attempt in ([] if checks_values(operator) and not is_view else [None]) + [0, 1, 2]:

        def operand(value: Any, attempt: Any = attempt) -> Any:
            keeps = (
                attempt is None or (is_view and isinstance(value, torch.Tensor)) or isinstance(value, torch.Generator)
            )
            return (
                _example(value, written)
                if keeps or any(value is each for each in written)
                else _harmless(attempt, value)
            )

        try:
            return run(operator, mapped(operand, given))
        except Exception as error:
            errors.append(error)
    operands = [each for each in leaves_of(given) if isinstance(each, torch.Tensor)]
    has_values = checks_values(operator) or any(type(each) is Number for each in leaves_of(given))
    if has_values and not all(map(tensors.is_constant, operands)) and not is_view:
        with contextlib.suppress(Exception):  # It may only be that none of the values tried will do.
            return _by_shape_rule(operator, given)
    raise errors[0]


def _has_shape_rule(operator: Any) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "Meta")


def _by_shape_rule(operator: Any, given: list[Any]) -> Any:
    device = next((each.device for each in leaves_of(given) if isinstance(each, torch.Tensor)), torch.device("cpu"))

    def bare(value: Any) -> Any:
        return torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else _example(value, [])

    def real(value: Any) -> Any:
        return tensors.filled(torch.empty_like(value, device=device)) if isinstance(value, torch.Tensor) else value

    return mapped(real, run(operator, mapped(bare, given)))


def _patterned(operator: Any, tensor: torch.Tensor, count: int) -> torch.Tensor:
    """A tensor with `count` distinct values, or with that many that are not zero."""
    positions = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    if any(each in name_of(operator) for each in ("tensor_split", "pack_padded", "pad_packed")):
        return torch.full_like(tensor, max(count, 1))
    is_by_values = any(each in name_of(operator) for each in _BY_DISTINCT_VALUES)
    return (positions.clamp(max=max(count - 1, 0)) if is_by_values else positions < count).to(tensor.dtype)


def _in_world(operator: Any, given: list[Any], world: int, other_size: int | None = None) -> Any:
    sizing, numbers = sizing_operands(operator, given), sizing_numbers(operator, given)

    def operand(attempt: int, value: Any) -> Any:
        if type(value) is Number:
            if not any(value is each for each in numbers):
                return value.kind(0 if name_of(operator) in ("select", "narrow") else 1)
            return value.examples[world] if other_size is None else value.kind(other_size)
        if not isinstance(value, torch.Tensor):
            return _example(value, [])
        entry, made = tensors.entry_of(value), value
        if entry.shapes is not None:
            columns = zip(*entry.shapes, strict=True)
            shape = [each[world] if other_size is None or len(set(each)) == 1 else other_size for each in columns]
            made = _like(value, shape)
        elif not entry.memory.is_constant and (checks_values(operator) or operator._schema.is_mutable):
            made = _harmless(0, value)
        if attempt > 0 and not entry.memory.is_constant:
            made = _harmless_like(attempt, made)
        if any(value is each for each in sizing) and not entry.memory.is_constant:
            return _patterned(operator, made, WORLDS[world] if other_size is None else other_size)
        return made

    errors = []
    for attempt in range(3):
        try:
            return run(operator, mapped(functools.partial(operand, attempt), given))
        except Exception as error:
            errors.append(error)
    return errors[0]


def in_each_world(operator: Any, given: list[Any]) -> list[Any]:
    """The results for each world. One where the operator fails takes other sizes, or else another world's results."""
    results = [_in_world(operator, given, world) for world in range(len(WORLDS))]
    own_sizes = [size for each in leaves_of(given) if isinstance(each, torch.Tensor) for size in each.shape]
    others = (
        _in_world(operator, given, 0, size) for size in dict.fromkeys([*_OTHER_SIZES[:2], *own_sizes, *_OTHER_SIZES])
    )
    first_error = results[0]
    for world, result in enumerate(results):
        if isinstance(result, Exception) and sum(not isinstance(each, Exception) for each in results) < 3:
            results[world] = next((each for each in others if not isinstance(each, Exception)), result)
    usable = [each for each in results if not isinstance(each, Exception)]
    if not usable:
        refuse(
            f"`{name_of(operator)}` fails for every size that capture tried for one from data ({first_error})",
            "Keep the full size, and mask the inputs with torch.where",
        )
    return [usable[0] if isinstance(each, Exception) else each for each in results]


def shapes_of(examples: list[torch.Tensor]) -> tuple[Shapes, bool]:
    """Those of one result in each world, and whether its rank varies. The highest rank is taken for the rule."""
    model = max(examples, key=torch.Tensor.dim)
    shapes = tuple(tuple((each if each.dim() == model.dim() else model).shape) for each in examples)
    return shapes, any(each.dim() != model.dim() for each in examples)
