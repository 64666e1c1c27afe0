"""What tells two calls of plain Python apart, so that one script cannot serve both."""

import inspect
from collections.abc import Hashable, Iterable
from typing import Any, cast

import torch
from torch import nn

from ._plain.state import Changed
from ._plain.units import is_static

_PLAIN = frozenset({int, str, type(None)})


class Kept(dict[int, Any]):
    """What a key has met, by id: held so that no id is used again. Of the `changed` attributes only types count."""

    def __init__(self, changed: Changed) -> None:
        self.changed = changed


def type_key(value: Any, kept: Kept) -> Hashable:
    if isinstance(value, torch.Tensor):
        return torch.Tensor
    if isinstance(value, tuple):
        return type(value), *(type_key(each, kept) for each in value)
    if isinstance(value, list):
        return list, frozenset(type_key(each, kept) for each in value)
    if isinstance(value, dict):
        return dict, frozenset((type(key), type_key(each, kept)) for key, each in value.items())
    if is_static(value):
        return state_key(value, kept)
    return cast(Hashable, type(value))


def state_key(value: Any, kept: Kept) -> Hashable:
    """Scripting shares the elements of a module's tensors, but copies all else, such as `training`."""
    kind = type(value)
    if kind in _PLAIN:
        return cast(Hashable, value)
    if kind is bool:  # It equals an int.
        return bool, value
    if isinstance(value, float):
        return float, value.hex()
    if id(value) in kept:
        return object, id(value)
    kept[id(value)] = value
    if isinstance(value, torch.Tensor | torch.jit.ScriptModule):
        return object, id(value)
    if isinstance(value, dict):
        return tuple(value), _elements_key(value.values(), kept)
    if isinstance(value, list | tuple):
        return _elements_key(value, kept)
    if inspect.ismethod(value):  # Each look-up makes a new one.
        return state_key(value.__func__, kept), state_key(value.__self__, kept)
    if isinstance(value, nn.Module) or torch.jit._state._get_script_class(kind) is not None:
        # Most of a module's attributes are empty tables of hooks.
        fields = {name: each for name, each in getattr(value, "__dict__", {}).items() if not _is_empty_table(each)}
        if names := kept.changed.get(kind):
            fields |= fields.pop("_buffers", {}) | fields.pop("_parameters", {})
            types = tuple((name, type_key(fields.pop(name), kept)) for name in sorted(names & fields.keys()))
            return id(value), tuple(fields), _elements_key(fields.values(), kept), types
        return id(value), tuple(fields), _elements_key(fields.values(), kept)
    return object, id(value)


def _is_empty_table(value: Any) -> bool:
    return isinstance(value, dict | set) and not value


def _elements_key(values: Iterable[Any], kept: Kept) -> Hashable:
    return tuple([each if type(each) in _PLAIN else state_key(each, kept) for each in values])


def settings_key(reads: list[tuple[Any, str]], kept: Kept) -> Hashable:
    """The present values of the fields of plain objects that a script has compiled in."""
    return tuple([state_key(getattr(owner, name, None), kept) for owner, name in reads])
