"""cfopt.vmap and cfopt.compile."""

from __future__ import annotations

import copy
import functools
import inspect
import io
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast, overload

import torch
from torch import nn

from . import _native, _torchscript
from ._capture.batches import RECEIVERS
from ._errors import Error
from ._module import CALL_HOOKS, StandIn, delegated
from ._runner import Options, Runner
from ._script import is_plain, resolve

_DECORATES: Any = object()
_OF_CONTAINERS = "__len__", "__iter__", "__getitem__", "__setitem__"


class Compiled:
    """What `vmap` and `compile` give. Call it as you would the model. For a Module, it is a Module too."""

    if TYPE_CHECKING:  # TorchScript would read the annotation.
        _cfopt: Runner  # All other names are left to the model.

    def __new__(cls, model: Any = None, method: str = "forward", *_: Any, **__: Any) -> Compiled:
        kind: Any = type(model)
        if cls is Compiled and isinstance(model, nn.Module):
            return object.__new__(_class_for(kind, method))
        return object.__new__(_CompiledMethod if cls is Compiled and _takes_self(model) else cls)

    def __init__(self, model: Any, method: str, options: Options, batching: Options | None) -> None:
        if batching is not None and len(batching) == 3:  # As it was pickled before there was `ragged`.
            batching = (*batching, False)
        model = _resolved(model)
        if is_plain(model) and method != "forward" and not callable(getattr(model, method, None)):
            raise Error(f"the model has no method '{method}'")
        vars(self)["_cfopt"] = runner = Runner(model, method, options, batching)
        runner.function  # noqa: B018  # It checks the options.
        if isinstance(self, StandIn):
            StandIn.__init__(self, model)
        elif not isinstance(model, nn.Module):
            functools.update_wrapper(self, model if method == "forward" else getattr(model, method), updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._cfopt.call(args, kwargs)

    def __repr__(self) -> str:
        model, maker = self._cfopt.model, "compile" if self._cfopt.batching is None else "vmap"
        return f"<cfopt.{maker} of {getattr(model, '__name__', type(model).__name__)}>"

    def explain(self) -> str:
        """What ran where in the latest call, and why."""
        return self._cfopt.explain()

    def __getstate__(self) -> dict[str, Any]:
        hooks = {name: value for name, value in vars(self).items() if name in CALL_HOOKS and value}
        return hooks | {"_defaults": self._cfopt.defaults}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._cfopt.defaults = state.pop("_defaults")
        vars(self).update(state)

    def __reduce__(self) -> Any:
        if _is_known_as(self):
            return vars(self)["__qualname__"]
        runner, state = self._cfopt, self.__getstate__()
        if is_plain(runner.model):
            return Compiled, (runner.model, runner.method, runner.options, runner.batching), state
        saved, method = io.BytesIO(), runner.method
        _torchscript.save(runner.model, saved)
        if isinstance(runner.model, torch.jit.ScriptFunction):  # It loads as a module, and without its defaults.
            parameters = enumerate(cast(Any, runner.model).schema.arguments)
            method = "forward"
            state["_defaults"] = [
                (i, each.name, each.default_value) for i, each in parameters if each.has_default_value()
            ]
        return _from_archive, (saved.getvalue(), method, runner.options, runner.batching), state

    def __deepcopy__(self, memo: dict[int, Any]) -> Compiled:
        runner = self._cfopt
        model = (
            runner.model if isinstance(runner.model, torch.jit.ScriptFunction) else copy.deepcopy(runner.model, memo)
        )
        if id(self) not in memo:  # Or else the model holds it.
            memo[id(self)] = Compiled(model, runner.method, runner.options, runner.batching)
            memo[id(self)].__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return cast(Compiled, memo[id(self)])


class _CompiledMethod(Compiled):
    """In a class it gives way to a function, since Dynamo and export take nothing else for a `forward`."""

    @functools.cached_property
    def _function(self) -> Any:
        @functools.wraps(self._cfopt.model, updated=())
        def method(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        vars(method).update(explain=self.explain)
        return method

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, self._function)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self._function.__get__(instance, owner)


class _CompiledModule(Compiled, StandIn):
    __call__, __repr__ = nn.Module.__call__, nn.Module.__repr__


@functools.cache
def _class_for(kind: type, method: str) -> type:
    """Export reads the names of the inputs from the class's `forward`."""

    def forward(self: Compiled, /, *args: Any, **kwargs: Any) -> Any:
        return self._cfopt.call(args, kwargs)

    if inspect.isfunction(original := inspect.getattr_static(kind, method, None)):
        vars(forward)["__signature__"], forward.__doc__ = inspect.signature(original), original.__doc__
    unscripted = torch._jit_internal.unused(forward)  # So that a parent can be scripted, if it does not call this.
    is_script = issubclass(kind, torch.jit.ScriptModule)  # It has them all, and they raise.
    members = {name: delegated(kind, name) for name in _OF_CONTAINERS if hasattr(kind, name) and not is_script}
    return type(
        f"Compiled{kind.__name__}", (_CompiledModule,), members | {"forward": unscripted, "__doc__": kind.__doc__}
    )


def _takes_self(model: Any) -> bool:
    function = inspect.unwrap(model) if inspect.isfunction(model) or isinstance(model, _CompiledMethod) else None
    return inspect.isfunction(function) and next(iter(inspect.signature(function).parameters), None) in RECEIVERS


def _is_known_as(compiled: Compiled) -> bool:
    """Whether it has taken its function's name, as a decorator does. Pickle can then find only itself."""
    found: Any = sys.modules.get(vars(compiled).get("__module__", ""))
    for name in vars(compiled).get("__qualname__", "<none>").split("."):
        found = getattr(found, name, None)
    return found is compiled


def _wrap(model: Any, method: str, options: Options, batching: Options | None) -> Any:
    if isinstance(options[0], str):  # The fourth parameter of torch.vmap.
        raise Error(f"fullkernel is '{options[0]}'. Pass randomness and method by keyword.")
    if model is _DECORATES:
        return functools.partial(_wrap, method=method, options=options, batching=batching)
    if isinstance(model, staticmethod | classmethod):
        return type(model)(_wrap(model.__func__, method, options, batching))
    if torch.compiler.is_dynamo_compiling():
        return bare(model, method, options, batching)
    return Compiled(_resolved(model), method, options, batching)


def bare(model: Any, method: str, options: Options, batching: Options | None) -> Compiled:
    """As the constructor, for Dynamo and capture to follow."""
    made = object.__new__(Compiled)
    made._cfopt = Runner(model, method, options, batching)
    return made


def _resolved(model: Any) -> Any:
    return model if is_plain(model) else resolve(model)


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
    """`torch.vmap` for a program with `if` and `while` on tensor data, compiled.

    The result is that of running `model` on one sample after another, and stacking. Without a model, it gives a
    decorator.

    Args:
        model: a ScriptModule, a ScriptFunction, an ExportedProgram, the path of a .pt or .pt2 file, or a plain
            function or Module.
        in_dims: as for `torch.vmap`. Python numbers, a method's `self`, keyword arguments and defaults are shared by
            all samples.
        out_dims: as for `torch.vmap`.
        fullkernel: raise `Refused`, naming the operator and line, rather than run any part outside generated code.
        randomness: "error", "different" or "same", as for `torch.vmap`.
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
