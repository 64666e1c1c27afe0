"""A Module that stands in for another: its tensors, children and attributes are the other's, under the same names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

_SHARED = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "_load_state_dict_post_hooks")
_DELEGATED = """
    named_parameters named_buffers state_dict load_state_dict _load_from_state_dict extra_repr register_parameter
    register_buffer add_module register_state_dict_pre_hook register_state_dict_post_hook
    register_load_state_dict_pre_hook train apply _apply
""".split()
CALL_HOOKS = tuple(name for name in vars(nn.Module()) if name.startswith(("_forward", "_backward", "_is_full")))


class StandIn(nn.Module):
    """Only the hooks on calls are its own."""

    __jit_unused_properties__ = [*_SHARED]

    def __init__(self, model: nn.Module) -> None:
        own = {name: value for name, value in vars(nn.Module()).items() if name not in (*_SHARED, "training")}
        vars(self).update(own, _cfopt_model=model)
        _watch_registrations()

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_cfopt")):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._cfopt_model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name in ("forward", "_compiled_call_impl", "__class__"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._cfopt_model, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name) if name in vars(self) else delattr(self._cfopt_model, name)

    def __dir__(self) -> list[str]:
        return sorted({*object.__dir__(self), *dir(self._cfopt_model)})


def _shared(name: str) -> property:
    return property(lambda self: getattr(self._cfopt_model, name))


def delegated(kind: type, name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(kind, name))
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._cfopt_model, name)(*args, **kwargs)
        return self if result is self._cfopt_model else result

    return method


for _name in *_SHARED, *_DELEGATED:
    setattr(StandIn, _name, _shared(_name) if _name in _SHARED else delegated(nn.Module, _name))


def _keep_aliases_apart(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Beside its model or inside it, a stand-in is a plain attribute, so that the parent has each key once."""
    if isinstance(parent, nn.Sequential | nn.ModuleList | nn.ModuleDict | StandIn) or child is None:
        return
    children = {**parent._modules, name: child}
    stand_ins = {key: each for key, each in children.items() if isinstance(each, StandIn)}
    if not stand_ins:
        return
    held = {id(part) for each in children.values() if each is not None for part in each.modules()}
    aliases = {
        key: each
        for key, each in stand_ins.items()
        if id(each._cfopt_model) in held or any(part is parent for part in each._cfopt_model.modules())
    }
    for key in aliases:
        parent._modules.pop(key, None)
    vars(parent).update(aliases)
    if name in aliases:  # An assignment cannot be called off, but it goes to the table that it has in hand.
        vars(parent)["_modules"] = parent._modules.copy()


@functools.cache
def _watch_registrations() -> None:
    nn.modules.module.register_module_module_registration_hook(_keep_aliases_apart)
