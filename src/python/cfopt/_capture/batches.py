"""A batched call as its samples."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _native, _trees
from .._errors import Error
from . import raising, results, tensors
from .inputs import Sample

RECEIVERS = ("self", "cls")


class Batch:
    def __init__(self, args: tuple[Any, ...], in_dims: Any, names: list[str]) -> None:
        in_dims = for_arguments(in_dims, names)
        if isinstance(in_dims, tuple | list) and len(in_dims) != len(args):
            raise Error(
                f"in_dims has {len(in_dims)} entries, but the call has {len(args)} positional arguments; "
                "give one entry for each"
            )
        self._args, self._dims = args, in_dims if isinstance(in_dims, tuple | list) else [in_dims] * len(args)
        sizes: list[int] = []
        for argument, dims, name in zip(args, self._dims, names, strict=True):
            _map_batched(lambda tensor, dim, name=name: _checked(tensor, dim, name, sizes), argument, dims)
        if not sizes:
            raise Error(
                "no argument has a batch dimension; pass a tensor by position, with an in_dims that is not None"
            )
        self.size = sizes[0]

    def _mapped(self, change: Callable[..., Any]) -> tuple[Any, ...]:
        return tuple(_map_batched(change, each, dims) for each, dims in zip(self._args, self._dims, strict=True))

    def sample(self, position: int) -> tuple[Any, ...]:
        return self._mapped(lambda tensor, dim: tensor.select(dim, position))

    def stand_ins(self) -> tuple[tuple[Any, ...], list[Sample]]:
        """Arguments like those of each sample."""
        samples: dict[tuple[int, int], Sample] = {}

        def stand_in(batch: torch.Tensor, dim: int) -> torch.Tensor:
            dim %= batch.dim()
            shape = [int(size) for size in batch.shape[:dim] + batch.shape[dim + 1 :]]
            tensor = torch.empty(shape, dtype=batch.dtype, device=batch.device)
            tensor.requires_grad_(_native.needs_gradient(batch))
            return samples.setdefault((id(batch), dim), Sample(tensor, batch, dim)).tensor

        return self._mapped(stand_in), list(samples.values())

    @contextlib.contextmanager
    def on_copies(self) -> Iterator[Callable[[int], tuple[Any, ...]]]:
        """As `sample`, but the writes reach the batch at the end. Autograd has one history for the whole batch, and
        would take one sample's write for a part of the next."""
        memories = [tensors.memory_key(each) for each in _trees.leaves_of(self._args) if torch.is_tensor(each)]
        copies: list[tuple[torch.Tensor, int, int, torch.Tensor]] = []

        def copy(tensor: torch.Tensor, dim: int, position: int) -> torch.Tensor:
            if memories.count(tensors.memory_key(tensor)) > 1:
                return tensor.select(dim, position)
            copies.append((tensor, dim, position, tensor.select(dim, position).clone()))
            return copies[-1][-1]

        try:
            yield lambda position: self._mapped(lambda tensor, dim: copy(tensor, dim, position))
        finally:
            for tensor, dim, position, own in copies:
                if own._version > 0 or not own.equal(tensor.select(dim, position)):  # `.data` has a count of its own.
                    with torch.set_grad_enabled(own.grad_fn is None or own.grad_fn.name() != "CloneBackward0"):
                        tensor.select(dim, position).copy_(own)

    def one_by_one(self, call: Callable[[int], Any], randomness: str, is_ragged: bool) -> Any:
        if self.size == 0:
            raise Error("the batch is empty, so the shape of the result cannot be told: the program changes state")
        leaves = [each for each in _trees.leaves_of(self._args) if torch.is_tensor(each)]
        device = next((each.device for each in leaves if each.is_cuda), torch.device("cpu"))
        generators = [torch.default_generator, *(torch.cuda.default_generators if device.type == "cuda" else ())]
        starts, rows = [(each, each.get_state()) for each in generators], []
        for position in range(self.size):
            for generator, start in starts if randomness == "same" else ():
                generator.set_state(start)
            try:
                result = call(position)
            except Exception as error:
                raise raising.in_sample(error, position) from None
            rows.append(_trees.map_with_dims(lambda value, _: _as_own_tensor(value, device), result, None, ""))
            if randomness == "error" and not all(generator.get_state().equal(start) for generator, start in starts):
                raise Error('the program draws random numbers under vmap; pass randomness="different" or "same"')
        return _stacked(rows, is_ragged)


def for_arguments(in_dims: Any, names: list[str]) -> Any:
    """Those of a method may leave out `self`."""
    lacks_self = isinstance(in_dims, tuple | list) and len(in_dims) == len(names) - 1 and names[0] in RECEIVERS
    return (None, *in_dims) if lacks_self else in_dims


def _map_batched(change: Callable[..., Any], tree: Any, dims: Any) -> Any:
    def leaf(value: Any, dim: int | None) -> Any:
        return change(value, dim) if dim is not None and isinstance(value, torch.Tensor) else value

    return tree if dims is None else _trees.map_with_dims(leaf, tree, dims, "in_dims")


def _checked(tensor: torch.Tensor, dim: int, name: str, sizes: list[int]) -> torch.Tensor:
    if not -tensor.dim() <= dim < tensor.dim():
        raise Error(
            f"in_dims names dimension {dim} of '{name}', which has {tensor.dim()} dimensions; "
            "use None for a tensor that the samples share"
        )
    sizes.append(tensor.size(dim))
    if sizes[-1] != sizes[0]:
        raise Error(
            f"'{name}' has {sizes[-1]} samples, but an earlier tensor has {sizes[0]}; "
            "check in_dims, and use None for a tensor that the samples share"
        )
    return tensor


def _as_own_tensor(value: Any, for_number: torch.device) -> Any:
    """A result may be state that the next sample changes."""
    if type(value) in (bool, int, float):
        return torch.tensor(value, dtype=torch.float64 if type(value) is float else None, device=for_number)
    return value.clone() if isinstance(value, torch.Tensor) else value


def _form(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor of {value.dtype} and shape {list(value.shape)}"
    return (
        f"a {type(value).__name__} of length {len(value)}"
        if isinstance(value, tuple | list)
        else repr([*value] if isinstance(value, dict) else value)
    )


def _differing_dims(rows: list[Any]) -> list[int]:
    if not all(map(torch.is_tensor, rows)) or len({(row.dim(), row.dtype) for row in rows}) > 1:
        return []
    return [dim for dim in range(rows[0].dim()) if len({row.size(dim) for row in rows}) > 1]


def _stacked(rows: list[Any], is_ragged: bool) -> Any:
    if is_ragged and len(dims := _differing_dims(rows)) == 1:
        offsets = torch.tensor([0, *(row.size(dims[0]) for row in rows)], device=rows[0].device).cumsum(0)
        return _trees.jagged(torch.cat(rows, dims[0]), offsets, dims[0])
    for sample, row in enumerate(rows):
        if _form(row) != _form(rows[0]):
            raise results.cannot_stack(_form(rows[0]), sample, _form(row))
    if _trees.children_of(rows[0]) is None:
        return torch.stack(rows) if isinstance(rows[0], torch.Tensor) else rows[0]
    columns = zip(*(_trees.children_of(row) or () for row in rows), strict=True)
    return _trees.with_children(rows[0], [_stacked(list(column), is_ragged) for column in columns])


def placed(result: Any, out_dims: Any, movedim: Callable[..., Any]) -> Any:
    def move(value: Any, dim: int | None) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_nested and dim != 0:
            raise Error("out_dims must be 0 for a ragged result")
        if dim is None or not -value.dim() <= dim < value.dim():
            limits = f"between {-value.dim()} and {value.dim() - 1}"
            raise Error(f"out_dims must be {limits} for a result of shape {list(value.shape[1:])}")
        return movedim(value, 0, dim) if dim else value

    is_lone = isinstance(out_dims, tuple | list) and len(out_dims) == 1 and _trees.children_of(result) is None
    return _trees.map_with_dims(move, result, out_dims[0] if is_lone else out_dims, "out_dims")
