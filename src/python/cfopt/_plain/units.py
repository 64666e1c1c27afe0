"""A function to compile, and an attempt at it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from .repairs import Repairs, Site
from .source import Function, Lifted


@dataclass(eq=False)
class Unit:
    """A function to compile for certain parameter types and certain functions passed to it."""

    function: Function
    name: str
    types: dict[str, str]  # Of the parameters without an annotation, and of the lifted variables.
    statics: dict[str, Any]  # The parameters that stand for a function or a module.
    module: torch.nn.Module | None = None  # For a method.
    defaults: dict[str, Any] = field(default_factory=dict)
    getter_of: str | None = None  # The property that it computes.
    repairs: Repairs = field(default_factory=Repairs)
    nested: dict[Site, Function] = field(default_factory=dict)


@dataclass(eq=False)
class Draft:
    """One attempt at a unit."""

    unit: Unit
    definition: Any = None
    names: dict[str, Any] = field(default_factory=dict)  # The global names that the rewrite introduced.
    probes: dict[str, Any] = field(default_factory=dict)
    captures: dict[str, Any] = field(default_factory=dict)  # The attributes that `self` must be given.
    methods: list[Unit] = field(default_factory=list)
    choices: dict[Site, tuple[int, int]] = field(default_factory=dict)


def is_static(value: Any) -> bool:
    """Whether an argument is code, for which TorchScript has no value."""
    return isinstance(value, Function) or (callable(value) and not isinstance(value, torch.Tensor))


def lifted_of(function: Function, statics: dict[str, Any]) -> list[Lifted]:
    functions = [function, *(each for each in statics.values() if isinstance(each, Function))]
    return list(dict.fromkeys(variable for each in functions for variable in each.lifted()))
