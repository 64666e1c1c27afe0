"""A captured graph, and what runs it: as it was captured, or on other batches under torch.vmap."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .. import _native

Dims = tuple[int | None, ...]  # For each input of the graph, its batch dimension.


class Kernels:
    def __init__(self, name: str, graph: Any, dims: Dims, options: tuple[Any, ...], batching: Any) -> None:
        """`batching` has the options `randomness` and `ragged`, or is None for one sample."""
        self.function = torch._C._create_function_from_graph(name, graph)
        self.dims, self.batching, self._options = dims, batching, options
        self.latest: Any = None
        self._batched: dict[tuple[Any, ...], Any] = {}

    @functools.cached_property
    def own(self) -> Any:
        if self.batching is None:
            return _native.compile(self.function, "forward", *self._options)
        return self.for_batches(self.dims, *self.batching)

    def for_batches(self, dims: Dims, randomness: str, is_ragged: bool = False) -> Any:
        key = dims, randomness, is_ragged
        if key not in self._batched:
            self._batched[key] = _native.vmap(self.function, "forward", *self._options, dims, 0, randomness, is_ragged)
        return self._batched[key]

    def explain(self) -> str:
        return str((self.latest or self.own).explain())
