"""cfopt.vmap and cfopt.compile."""

import functools
import inspect
import io
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import nn

from . import _native, _torchscript
from ._errors import Error
from ._keys import Kept, settings_key, state_key, type_key
from ._plain.state import Changed, Pairs, State, changed_by
from ._script import resolve, script_arguments, script_plain

_MAX_SCRIPTS = 32


@dataclass
class _Script:
    """Plain Python, compiled for one key."""

    native: Any
    kept: list[Kept]
    reads: list[tuple[Any, str]]
    settings: Hashable
    state: State


class Compiled:
    """What `vmap` and `compile` give. Call it as you would the model."""

    def __init__(self, model: Any, method: str, options: tuple[Any, ...], batching: tuple[Any, ...] | None) -> None:
        self._method, self._options, self._batching = method, options, batching
        self._scripts: dict[Hashable, _Script] = {}
        self._changed: Changed = {}
        self._latest: Any = None
        self._defaults: list[tuple[int, str, Any]] = []  # Those that the script has lost, with their positions.
        is_plain = callable(model) and not isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)
        if is_plain and not isinstance(model, torch.ScriptMethod | type):
            self._model, self._native = model, None
            if method != "forward" and not callable(getattr(model, method, None)):
                raise Error(f"the model has no method '{method}'")
        else:
            self._model = resolve(model)
            self._native = self._latest = self._compile(self._model, method, batching)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._defaults:
            kwargs = {name: value for position, name, value in self._defaults if position >= len(args)} | kwargs
        if self._native is not None:
            return self._native.call(args, kwargs)
        return self._call_plain(args, kwargs)

    def explain(self) -> str:
        """What ran where in the latest call, and why."""
        if self._latest is None:
            return "It has not been called yet; how it runs depends on the arguments.\n"
        return self._latest.explain()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._native is None:
            return Compiled, (self._model, self._method, self._options, self._batching)
        saved = io.BytesIO()
        _torchscript.save(self._model, saved)
        method, defaults = self._method, self._defaults
        if isinstance(self._model, torch.jit.ScriptFunction):  # It loads as a module, and without its defaults.
            parameters = enumerate(cast(Any, self._model).schema.arguments)
            method = "forward"
            defaults = [(i, each.name, each.default_value) for i, each in parameters if each.has_default_value()]
        return _from_archive, (saved.getvalue(), method, self._options, self._batching), {"_defaults": defaults}

    def _compile(self, script: Any, method: str, batching: tuple[Any, ...] | None) -> Any:
        if batching is None:
            return _native.compile(script, method, *self._options)
        return _native.vmap(script, method, *self._options, *batching)

    def _call_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Plain Python is scripted once for each combination of argument types, and again if its module changes."""
        owner = getattr(self._model, "__self__", self._model)
        target = self._model if self._method == "forward" else getattr(self._model, self._method)
        examples, names = args, tuple[str, ...]()
        if kwargs:
            target, given = _bind(target, args, kwargs)
            examples, kwargs, names = tuple(given.values()), dict([*given.items()][len(args) :]), tuple(given)
        kept = Kept(self._changed)
        key = _key(owner, examples, names, kept)
        entry = self._scripts.get(key)
        if entry is None or (entry.reads and entry.settings != settings_key(entry.reads, Kept({}))):
            reads: list[tuple[Any, str]] = []
            pairs: Pairs = []
            script = script_plain(target, examples, reads, pairs)
            native = self._compile(script, "forward", self._batching)
            for kind, changed in changed_by(script, pairs).items():
                if not changed <= self._changed.setdefault(kind, set()):
                    self._changed[kind] |= changed
                    self._scripts.clear()  # They would not look for new values of these.
            if len(self._scripts) >= _MAX_SCRIPTS:
                self._scripts.clear()
            kept, held = Kept(self._changed), Kept({})
            entry = _Script(native, [kept, held], reads, settings_key(reads, held), State(pairs, self._changed))
            self._scripts[_key(owner, examples, names, kept)] = entry
        self._latest = entry.native
        if kept:
            args, kwargs = script_arguments(args), dict(zip(kwargs, script_arguments([*kwargs.values()]), strict=True))
        if not entry.state.attributes:
            return entry.native.call(args, kwargs)
        with entry.state:
            return entry.native.call(args, kwargs)


def _key(owner: Any, examples: tuple[Any, ...], names: tuple[str, ...], kept: Kept) -> Hashable:
    return type_key(examples, kept), names, state_key(owner, kept) if isinstance(owner, nn.Module) else None


def _bind(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """What to script for this call, and its arguments by name. A partial's keywords are compiled in, unless given."""
    fixed: dict[str, Any] = {}
    if isinstance(target, functools.partial):
        fixed = {name: value for name, value in target.keywords.items() if name not in kwargs}
        target = functools.partial(target.func, *target.args, **fixed)
    given = inspect.signature(target.forward if isinstance(target, nn.Module) else target).bind(*args, **kwargs)
    given.apply_defaults()
    return target, {name: value for name, value in given.arguments.items() if name not in fixed}


def _from_archive(archive: bytes, *rest: Any) -> Compiled:
    return Compiled(_torchscript.load(io.BytesIO(archive)), *rest)


def vmap(
    model: Any,
    in_dims: Any = 0,
    out_dims: Any = 0,
    fullkernel: bool = False,
    *,
    randomness: str = "error",
    fastmath: bool = False,
    method: str = "forward",
) -> Compiled:
    """torch.vmap for a program with `if` and `while` on tensor data, compiled.

    The result is that of running `model` on one sample after another, and stacking.

    Args:
        model: a ScriptModule, a ScriptFunction, the path of a .pt file, or a plain function or Module.
        in_dims: as for torch.vmap. Python numbers, keyword arguments and defaults are shared by all samples.
        out_dims: as for torch.vmap.
        fullkernel: raise, naming the operator and line, rather than run any part outside generated code.
        randomness: "error", "different" or "same", as for torch.vmap.
        fastmath: let kernels fuse and reassociate arithmetic, so that a close comparison may fall the other way.
        method: which method of a module to run.
    """
    return Compiled(model, method, (fullkernel, fastmath), (in_dims, out_dims, randomness))


def compile(model: Any, fullkernel: bool = False, *, fastmath: bool = False, method: str = "forward") -> Compiled:
    """`model` for one sample, compiled. It shares and updates the model's state. The arguments are as for `vmap`."""
    return Compiled(model, method, (fullkernel, fastmath), None)
