"""A model with the options of `vmap` or `compile`, and what has been compiled for it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import _native, _trees
from ._capture.function import CapturedFunction
from ._compose import routes
from ._script import is_plain

Options = tuple[Any, ...]


class Runner:
    """Dynamo and capture may follow its constructor, so all else is made when it is first needed."""

    defaults: Any = ()  # Those that a script has lost, each with its position and name.
    has_run_as_node = False

    def __init__(self, model: Any, method: str, options: Options, batching: Options | None) -> None:
        self.model, self.method, self.options, self.batching = model, method, options, batching

    @functools.cached_property
    def function(self) -> Any:
        model, batching = self.model, self.batching
        if is_plain(model) or (batching is not None and not _trees.is_positional(batching[:2])):
            return CapturedFunction(model, self.method, self.options, batching)
        if batching is None:
            return _native.compile(model, self.method, *self.options)
        return _native.vmap(model, self.method, *self.options, *batching)

    @functools.cached_property
    def nodes(self) -> CapturedFunction:
        """The captures for PyTorch's compiler, tracers and transforms."""
        return CapturedFunction(self.model, self.method, self.options, self.batching, is_node=True)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.defaults:
            kwargs = self.with_defaults(args, kwargs)
        if torch.compiler.is_dynamo_compiling():
            from ._compose import dynamo  # It loads Dynamo, which takes seconds.

            return dynamo.call(self, args, kwargs)
        return self.call_in_eager_mode(args, kwargs)

    def with_defaults(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for position, name, value in self.defaults if position >= len(args)} | kwargs

    def call_in_eager_mode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return routes.call(self, args, kwargs) if _native.is_under_transform() else self.call_directly(args, kwargs)

    def call_directly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.has_run_as_node = False
        return self.function.call(args, kwargs)

    def explain(self) -> str:
        return str((self.nodes if self.has_run_as_node else self.function).explain())
