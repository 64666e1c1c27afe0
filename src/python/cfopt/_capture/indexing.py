"""`x[key]` and `x[key] = value`, step by step as PyTorch does them. Its own code would read sizes and 0-d tensors."""

from __future__ import annotations

from typing import Any

import torch

from . import calls, containers, forms, heap, natives, operators, recorder, tensor_calls, tensors
from .inputs import is_array
from .probing import is_mask
from .session import refuse
from .symbols import Choice, Number, Span, is_number

aten = torch.ops.aten


def _is_position(key: Any) -> bool:
    if isinstance(key, torch.Tensor):
        return key.dim() == 0 and not is_mask(key)
    return hasattr(type(key), "__index__") and type(key) is not bool and not (is_array(key) and key.shape)


def _normalised(key: Any) -> Any:
    if isinstance(key, list | tuple | range | Span) or (is_array(key) and (key.shape or key.dtype == bool)):
        made = calls.call(torch.tensor, calls.call(list, key) if type(key) is Span else key)
        if type(made := forms.loosened(made) if type(made) is Choice else made) is Choice:
            refuse("a list of lists whose length depends on data is used as an index", "Make it a tensor first")
        return calls.call(torch.Tensor.long, made) if made.numel() == 0 and not is_array(key) else made
    return key


def _parts_of(key: Any) -> list[Any]:
    is_old_style = type(key) is list and len(key) < 32 and heap.varying_contents(key) is None
    if is_old_style and any(
        each is None or each is ... or isinstance(each, slice | list | tuple | torch.Tensor) for each in key
    ):
        key = tuple(key)
    return [_normalised(each) for each in (key if isinstance(key, tuple) else [key])]


def _dims_taken(key: Any) -> int:
    if key is None or key is ... or type(key) is bool:
        return 0
    return key.dim() if is_mask(key) else 1


def _viewed(tensor: torch.Tensor, key: Any) -> tuple[torch.Tensor, list[Any]]:
    """What ints and slices leave, and the tensors that then index it."""
    parts, rank = _parts_of(key), tensors.rank(tensor)
    spare = rank - sum(map(_dims_taken, parts))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {rank}")
    dim, indices = 0, list[Any]()
    for part in parts:
        if part is ...:
            dim, spare = dim + spare, 0
        elif part is None:
            tensor, dim = calls.call(aten.unsqueeze.default, tensor, dim), dim + 1
        elif type(part) is slice:
            tensor, dim = _sliced(tensor, dim, part), dim + 1
        elif _is_position(part):
            tensor = calls.call(aten.select.int, tensor, dim, operators.index(part))
        elif type(part) is bool or isinstance(part, torch.Tensor):
            if type(part) is bool or part.dim() == 0:
                tensor = calls.call(aten.unsqueeze.default, tensor, dim)
                part = (
                    calls.call(torch.tensor, [part])
                    if type(part) is bool
                    else calls.call(aten.unsqueeze.default, part, 0)
                )
            indices += [None] * (dim - sum(1 if each is None else _dims_taken(each) for each in indices))
            indices += _index_tensors(part, tensor, dim)
            dim += _dims_taken(part)
        else:
            raise IndexError(
                "only integers, slices, ellipsis, None and long or byte tensors are valid indices "
                f"(got {type(part).__name__})"
            )
    return tensor, indices


def _index_tensors(index: torch.Tensor, tensor: torch.Tensor, dim: int) -> list[torch.Tensor]:
    """A mask of constants becomes positions, so that its result has a fixed size."""
    is_fixed_mask = index.dtype == torch.bool and tensors.is_constant(index) and tensors.is_sized(tensor)
    if is_fixed_mask and index.shape == tensor.shape[dim : dim + index.dim()]:
        return [recorder.constant(each.clone()) for each in index.nonzero().unbind(1)]
    return [index]


def _sliced(tensor: torch.Tensor, dim: int, part: slice) -> torch.Tensor:
    start, stop, step = containers.slice_bounds(part)
    if type(step) is int and step <= 0:
        raise ValueError("step must be greater than zero")
    if start is stop is step is None:
        return tensor
    if (
        (length := _window(start, stop))
        and step is None
        and tensors.is_sized(tensor)
        and start.low >= 0
        and stop.high <= tensor.size(dim)
    ):
        return calls.call(aten.narrow.default, tensor, dim, start, length)
    return calls.call(aten.slice.Tensor, tensor, dim, start, stop, 1 if step is None else step)


def _window(start: Any, stop: Any) -> int | None:
    """The `n` of `x[i : i + n]`."""
    if (
        type(start) is Number
        and type(stop) is Number
        and type(stop.key) is tuple
        and stop.key[:2] == ("aten::add", start.key)
    ):
        return int(stop.key[2]) if type(stop.key[2]) is str and int(stop.key[2]) > 0 else None
    return None


def read(tensor: torch.Tensor, key: Any) -> Any:
    def with_key(key: Any) -> Any:
        view, indices = _viewed(tensor, key)
        if indices:
            return calls.call(aten.index.Tensor, view, indices)
        return calls.call(aten.alias.default, view) if view is tensor else view

    if tensors.is_wrapper(tensor):
        return tensor_calls.record_call(torch.Tensor.__getitem__, (tensor, key), {})
    return natives.settled((key,), {}, with_key)


def write(tensor: torch.Tensor, key: Any, value: Any) -> None:
    def with_key(key: Any, value: Any) -> None:
        view, indices = _viewed(tensor, key)
        source = operators.as_number(value.item() if is_array(value) and not value.shape else value)
        if not isinstance(source, torch.Tensor) and not is_number(source) and not isinstance(source, complex):
            raise TypeError(f"can't assign a {type(source).__name__} to a {tensor.type()}")
        if not isinstance(source, torch.Tensor):
            if not indices:
                calls.call(aten.fill_.Scalar, view, source)
                return
            source = calls.call(aten.scalar_tensor.default, source, dtype=tensor.dtype, device=tensor.device)
        if indices:
            extra = tensors.rank(source) - _rank_after(view, indices)
            calls.call(aten.index_put_.default, view, indices, _without_leading_ones(source, extra))
        else:
            calls.call(
                aten.copy_.default, view, _without_leading_ones(source, tensors.rank(source) - tensors.rank(view))
            )

    if tensors.is_wrapper(tensor):
        tensor_calls.record_call(torch.Tensor.__setitem__, (tensor, key, value), {})
    else:
        natives.settled((key, value), {}, with_key)


def _rank_after(tensor: torch.Tensor, indices: list[Any]) -> int:
    given = [each for each in indices if each is not None]
    index_rank = max(1 if is_mask(each) else each.dim() for each in given)
    return tensor.dim() - sum(map(_dims_taken, given)) + index_rank


def _without_leading_ones(source: torch.Tensor, count: int) -> torch.Tensor:
    for _ in range(count):
        if source.size(0) == 1 or not tensors.is_sized(source):
            source = calls.call(aten.squeeze.dim, source, 0)
    return source
