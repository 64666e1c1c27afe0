"""cfopt.vmap and cfopt.compile."""

import inspect
import io
import types
from typing import Any, cast

import torch

from . import _native, _torchscript
from ._capture.function import CapturedFunction
from ._errors import Error
from ._script import is_plain, resolve


class Compiled:
    """What `vmap` and `compile` give. Call it as you would the model."""

    def __init__(self, model: Any, method: str, options: tuple[Any, ...], batching: tuple[Any, ...] | None) -> None:
        if batching is not None and len(batching) == 3:  # As it was pickled before there was `ragged`.
            batching = (*batching, False)
        self._method, self._options, self._batching = method, options, batching
        self._defaults: list[tuple[int, str, Any]] = []  # Those that the script has lost, with their positions.
        self._model = model if is_plain(model) else resolve(model)
        if is_plain(model):
            if method != "forward" and not callable(getattr(model, method, None)):
                raise Error(f"the model has no method '{method}'")
            self._function = CapturedFunction(model, method, options, batching)
        elif batching is None:
            self._function = _native.compile(self._model, method, *options)
        else:
            self._function = _native.vmap(self._model, method, *options, *batching)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._defaults:
            kwargs = {name: value for position, name, value in self._defaults if position >= len(args)} | kwargs
        if torch.compiler.is_dynamo_compiling():  # It would trace the capture itself.
            return torch.compiler.disable(self._function.call)(args, kwargs)
        return self._function.call(args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """As a decorator of a method."""
        takes_self = inspect.isfunction(self._model) and self._model.__code__.co_varnames[:1] == ("self",)
        return types.MethodType(self, instance) if takes_self and instance is not None else self

    def explain(self) -> str:
        """What ran where in the latest call, and why."""
        return self._function.explain()

    def __reduce__(self) -> tuple[Any, ...]:
        if is_plain(self._model):
            return Compiled, (self._model, self._method, self._options, self._batching)
        saved = io.BytesIO()
        _torchscript.save(self._model, saved)
        method, defaults = self._method, self._defaults
        if isinstance(self._model, torch.jit.ScriptFunction):  # It loads as a module, and without its defaults.
            parameters = enumerate(cast(Any, self._model).schema.arguments)
            method = "forward"
            defaults = [(i, each.name, each.default_value) for i, each in parameters if each.has_default_value()]
        return _from_archive, (saved.getvalue(), method, self._options, self._batching), {"_defaults": defaults}


def _from_archive(archive: bytes, *rest: Any) -> Compiled:
    return Compiled(_torchscript.load(io.BytesIO(archive)), *rest)


def vmap(
    model: Any,
    in_dims: Any = 0,
    out_dims: Any = 0,
    fullkernel: bool = False,
    *,
    randomness: str = "error",
    ragged: bool = False,
    fastmath: bool = False,
    method: str = "forward",
) -> Compiled:
    """torch.vmap for a program with `if` and `while` on tensor data, compiled.

    The result is that of running `model` on one sample after another, and stacking.

    Args:
        model: a ScriptModule, a ScriptFunction, an ExportedProgram, the path of a .pt or .pt2 file, or a plain
            function or Module.
        in_dims: as for torch.vmap. Python numbers, keyword arguments and defaults are shared by all samples.
        out_dims: as for torch.vmap.
        fullkernel: raise, naming the operator and line, rather than run any part outside generated code.
        randomness: "error", "different" or "same", as for torch.vmap.
        ragged: give a result with one size that follows the data as a jagged nested tensor.
        fastmath: let kernels fuse and reassociate arithmetic, so that a close comparison may fall the other way.
        method: which method of a module to run.
    """
    return Compiled(model, method, (fullkernel, fastmath), (in_dims, out_dims, randomness, ragged))


def compile(model: Any, fullkernel: bool = False, *, fastmath: bool = False, method: str = "forward") -> Compiled:
    """`model` for one sample, compiled. It shares and updates the model's state. The arguments are as for `vmap`."""
    return Compiled(model, method, (fullkernel, fastmath), None)


def release_memory() -> int:
    """Frees the memory that `vmap` keeps from large results for later ones, and gives its size in bytes."""
    return int(_native.release_memory())
