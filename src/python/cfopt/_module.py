"""A Module that stands in for another: its tensors, children and attributes are the other's, under the same names."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

_STATE = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "_load_state_dict_post_hooks")
_CALL_HOOKS = tuple(name for name in vars(nn.Module()) if name.startswith(("_forward", "_backward", "_is_full")))


def _shared(name: str) -> property:
    return property(lambda self: getattr(_NOTHING if self._is_alias else self._model, name))


def _delegated(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(nn.Module, name))
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._model, name)(*args, **kwargs)

    return method


def _passed_on(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(nn.Module, name))
    def method(self: StandIn, *args: Any, **kwargs: Any) -> StandIn:
        with self._once() as is_first:  # The model may hold its own stand-in.
            if is_first:
                getattr(self._model, name)(*args, **kwargs)
        return self

    return method


_NOTHING = nn.Module()


class StandIn(nn.Module):
    """Hooks on calls are its own. In a parent that holds the model as well it is an alias, and adds no keys there."""

    _model: nn.Module
    _is_alias = False
    _is_busy = False

    def _start(self) -> None:
        vars(self).update(
            {name: value for name, value in vars(nn.Module()).items() if name not in (*_STATE, "training")}
        )
        _watch_registrations()

    def _own_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_CALL_HOOKS, "_is_alias")}

    _parameters, _buffers, _modules, _non_persistent_buffers_set, _load_state_dict_post_hooks = map(_shared, _STATE)  # type: ignore[assignment]
    train, apply, _apply = map(_passed_on, ("train", "apply", "_apply"))  # type: ignore[assignment]
    named_parameters, named_buffers, load_state_dict, extra_repr = map(  # type: ignore[assignment]
        _delegated, ("named_parameters", "named_buffers", "load_state_dict", "extra_repr")
    )
    register_parameter, register_buffer, add_module = map(  # type: ignore[assignment]
        _delegated, ("register_parameter", "register_buffer", "add_module")
    )
    register_state_dict_pre_hook, register_state_dict_post_hook, register_load_state_dict_pre_hook = map(  # type: ignore[assignment]
        _delegated,
        ("register_state_dict_pre_hook", "register_state_dict_post_hook", "register_load_state_dict_pre_hook"),
    )

    @contextlib.contextmanager
    def _once(self) -> Iterator[bool]:
        was_busy, vars(self)["_is_busy"] = self._is_busy, True
        try:
            yield not was_busy
        finally:
            vars(self)["_is_busy"] = was_busy

    def state_dict(self, *args: Any, destination: Any = None, **kwargs: Any) -> Any:
        if self._is_alias and destination is not None:
            return destination
        return self._model.state_dict(*args, destination=destination, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        (_NOTHING if self._is_alias else self._model)._load_from_state_dict(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_model" or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name in ("forward", "_compiled_call_impl", "__class__"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._model, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name) if name in vars(self) else delattr(self._model, name)

    def __dir__(self) -> list[str]:
        return sorted({*object.__dir__(self), *dir(self._model)})


def _as_held_by(parent: nn.Module, name: str, child: Any) -> nn.Module | None:
    if not isinstance(child, StandIn):
        return None
    others = [each for key, each in parent._modules.items() if key != name and each is not None]
    is_alias = any(each is parent for each in child._model.modules()) or any(
        each is child._model for other in others for each in other.modules()
    )
    if is_alias == child._is_alias:
        return None
    twin = object.__new__(type(child))
    vars(twin).update(vars(child), _is_alias=is_alias)
    return twin


@functools.cache
def _watch_registrations() -> None:
    nn.modules.module.register_module_module_registration_hook(_as_held_by)  # type: ignore[arg-type]
