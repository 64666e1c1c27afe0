"""cfopt.vmap and cfopt.compile."""

from __future__ import annotations

import copy
import functools
import inspect
import io
import sys
import types
from collections.abc import Callable
from typing import Any, cast, overload

import torch
from torch import nn

from . import _native, _torchscript, _trees
from ._capture.batches import RECEIVERS
from ._capture.function import CapturedFunction
from ._compose import routes
from ._errors import Error
from ._module import StandIn
from ._script import is_plain, resolve

_DECORATES: Any = object()
Options = tuple[Any, ...]


class Compiled:
    """What `vmap` and `compile` give. Call it as you would the model. For a Module, it is a Module too."""

    _model: Any
    _method: str
    _options: Options
    _batching: Options | None
    _takes_self = False
    _defaults: Any = ()  # Those that a script has lost, each with its position and name.

    def __new__(cls, model: Any = None, method: str = "forward", *_: Any, **__: Any) -> Compiled:
        if cls is not Compiled or model is None:
            return object.__new__(cls)
        model = model if is_plain(model) else resolve(model)
        kind: Any = type(model)
        made: Compiled = object.__new__(_class_for(kind, method) if isinstance(model, nn.Module) else cls)
        vars(made)["_model"] = model  # So that a file is loaded once.
        return made

    def __init__(self, model: Any, method: str, options: Options, batching: Options | None) -> None:
        if batching is not None and len(batching) == 3:  # As it was pickled before there was `ragged`.
            batching = (*batching, False)
        model = vars(self)["_model"] if "_model" in vars(self) else model if is_plain(model) else resolve(model)
        vars(self).update(_model=model, _method=method, _options=options, _batching=batching)
        if is_plain(model) and method != "forward" and not callable(getattr(model, method, None)):
            raise Error(f"the model has no method '{method}'")
        vars(self).update(_function=self._function, _nodes=self._nodes, _latest=self._latest)
        if isinstance(self, StandIn):
            self._start()
        elif not isinstance(model, nn.Module):
            target = model if method == "forward" else getattr(model, method)
            functools.update_wrapper(self, target, updated=())
            self._takes_self = _takes_self(target)

    @staticmethod
    def bare(model: Any, method: str, options: Options, batching: Options | None) -> Compiled:
        """As the constructor, where a tracer follows it."""
        made = object.__new__(Compiled)
        made._model, made._method, made._options, made._batching = model, method, options, batching
        return made

    @functools.cached_property
    def _function(self) -> Any:
        model, batching = self._model, self._batching
        if is_plain(model) or (batching is not None and not _trees.is_positional(batching[:2])):
            return CapturedFunction(model, self._method, self._options, batching)
        if batching is None:
            return _native.compile(model, self._method, *self._options)
        return _native.vmap(model, self._method, *self._options, *batching)

    @functools.cached_property
    def _nodes(self) -> CapturedFunction:
        """The captures for PyTorch's compiler, tracers and transforms."""
        return CapturedFunction(self._model, self._method, self._options, self._batching, is_node=True)

    @functools.cached_property
    def _latest(self) -> list[Any]:
        """Which of the two has run last."""
        return [self._function]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._defaults:
            kwargs = self._with_defaults(args, kwargs)
        if torch.compiler.is_dynamo_compiling():
            from ._compose import dynamo  # It loads Dynamo, which takes seconds.

            return dynamo.call(self, args, kwargs)
        return self._call_in_eager_mode(args, kwargs)

    def _with_defaults(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for position, name, value in self._defaults if position >= len(args)} | kwargs

    def _call_in_eager_mode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return routes.call(self, args, kwargs) if _native.is_under_transform() else self._call_directly(args, kwargs)

    def _call_directly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = self._latest[0] = self._function
        return function.call(args, kwargs)

    def _note_node(self) -> None:
        self._latest[0] = self._nodes

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """As a decorator of a method."""
        if instance is None or not self._takes_self:
            return self
        return (functools.partial if torch.compiler.is_dynamo_compiling() else types.MethodType)(self, instance)

    def explain(self) -> str:
        """What ran where in the latest call, and why."""
        return str(self._latest[0].explain())

    def _state(self) -> dict[str, Any]:
        return {"_defaults": self._defaults} if self._defaults else {}

    def __reduce__(self) -> Any:
        if _is_known_as(self):
            return vars(self)["__qualname__"]
        if is_plain(self._model):
            return Compiled, (self._model, self._method, self._options, self._batching), self._state() or None
        saved = io.BytesIO()
        _torchscript.save(self._model, saved)
        method, state = self._method, self._state()
        if isinstance(self._model, torch.jit.ScriptFunction):  # It loads as a module, and without its defaults.
            parameters = enumerate(cast(Any, self._model).schema.arguments)
            method = "forward"
            state["_defaults"] = [
                (i, each.name, each.default_value) for i, each in parameters if each.has_default_value()
            ]
        return _from_archive, (saved.getvalue(), method, self._options, self._batching), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Compiled:
        model = self._model if isinstance(self._model, torch.jit.ScriptFunction) else copy.deepcopy(self._model, memo)
        if id(self) not in memo:  # Or else the model holds it.
            memo[id(self)] = Compiled(model, self._method, self._options, self._batching)
            memo[id(self)].__setstate__(copy.deepcopy(self._state(), memo))
        return cast(Compiled, memo[id(self)])


class _CompiledModule(Compiled, StandIn):
    __call__ = nn.Module.__call__

    def _state(self) -> dict[str, Any]:
        return Compiled._state(self) | self._own_state()


@functools.cache
def _class_for(kind: type, method: str) -> type:
    """Export reads the names of the inputs from the class's `forward`."""

    def forward(self: Compiled, /, *args: Any, **kwargs: Any) -> Any:
        return Compiled.__call__(self, *args, **kwargs)

    if inspect.isfunction(original := inspect.getattr_static(kind, method, None)):
        vars(forward)["__signature__"], forward.__doc__ = inspect.signature(original), original.__doc__
    return type(f"Compiled{kind.__name__}", (_CompiledModule,), {"forward": forward, "__doc__": kind.__doc__})


def _takes_self(model: Any) -> bool:
    if isinstance(model, Compiled):
        return model._takes_self
    return inspect.isfunction(model) and next(iter(inspect.signature(model).parameters), None) in RECEIVERS


def _is_known_as(compiled: Compiled) -> bool:
    """Whether it has taken its function's name, as a decorator does. Pickle can then find only itself."""
    found: Any = sys.modules.get(vars(compiled).get("__module__", ""))
    for name in vars(compiled).get("__qualname__", "<none>").split("."):
        found = getattr(found, name, None)
    return found is compiled


def _wrap(model: Any, method: str, options: Options, batching: Options | None) -> Any:
    if model is _DECORATES:
        return functools.partial(_wrap, method=method, options=options, batching=batching)
    return (Compiled.bare if torch.compiler.is_dynamo_compiling() else Compiled)(model, method, options, batching)


def _from_archive(archive: bytes, *rest: Any) -> Compiled:
    return Compiled(_torchscript.load(io.BytesIO(archive)), *rest)


@overload
def vmap(*, in_dims: Any = ..., out_dims: Any = ..., **options: Any) -> Callable[[Any], Compiled]: ...
@overload
def vmap(model: Any, in_dims: Any = ..., out_dims: Any = ..., fullkernel: bool = ..., **options: Any) -> Compiled: ...
def vmap(  # type: ignore[misc]
    model: Any = _DECORATES,
    in_dims: Any = 0,
    out_dims: Any = 0,
    fullkernel: bool = False,
    *,
    randomness: str = "error",
    ragged: bool = False,
    fastmath: bool = False,
    method: str = "forward",
) -> Any:
    """torch.vmap for a program with `if` and `while` on tensor data, compiled.

    The result is that of running `model` on one sample after another, and stacking. Without a model, it gives a
    decorator.

    Args:
        model: a ScriptModule, a ScriptFunction, an ExportedProgram, the path of a .pt or .pt2 file, or a plain
            function or Module.
        in_dims: as for torch.vmap. Python numbers, a method's `self`, keyword arguments and defaults are shared by
            all samples.
        out_dims: as for torch.vmap.
        fullkernel: raise, naming the operator and line, rather than run any part outside generated code.
        randomness: "error", "different" or "same", as for torch.vmap.
        ragged: give a result with one size that follows the data as a jagged nested tensor.
        fastmath: let kernels fuse and reassociate arithmetic, so that a close comparison may fall the other way.
        method: which method of a module to run.
    """
    return _wrap(model, method, (fullkernel, fastmath), (in_dims, out_dims, randomness, ragged))


@overload
def compile(*, fullkernel: bool = ..., fastmath: bool = ..., method: str = ...) -> Callable[[Any], Compiled]: ...
@overload
def compile(model: Any, fullkernel: bool = ..., *, fastmath: bool = ..., method: str = ...) -> Compiled: ...
def compile(
    model: Any = _DECORATES, fullkernel: bool = False, *, fastmath: bool = False, method: str = "forward"
) -> Any:
    """`model` for one sample, compiled. It shares and updates the model's state. The arguments are as for `vmap`."""
    return _wrap(model, method, (fullkernel, fastmath), None)


def release_memory() -> int:
    """Frees the memory that `vmap` keeps from large results for later ones, and gives its size in bytes."""
    return int(_native.release_memory())
