"""Python that the graph calls each time it comes by, as for `print`."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from . import arithmetic, graph, results
from .session import now, refuse
from .symbols import Number

_KEYS = itertools.count()
_REGISTERED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

_LIBRARY = torch.library.Library("cfopt_python", "DEF")
_LIBRARY.define("call(int key, Tensor[] values) -> ()", alias_analysis="CONSERVATIVE")
_LIBRARY.impl("call", lambda key, values: registered(key)(values), "CompositeExplicitAutograd")


def register(target: Any) -> int:
    """A number by which the graph can name it, for as long as the capture is kept."""
    _REGISTERED[key := next(_KEYS)] = target
    now.callbacks.append(target)
    return key


def registered(key: int) -> Any:
    return _REGISTERED[key]


@dataclass
class Rebuild:
    """Makes a value of the tensors that an operator has been given for it."""

    build: results.Builder
    kinds: list[str]

    def __call__(self, given: list[torch.Tensor]) -> Any:
        return self.build(results.Run(results.with_numbers(given, self.kinds), ()))


def as_tensors(value: Any) -> tuple[list[graph.Operand], Rebuild]:
    """The tensors that an operator has to take to be given `value`."""
    packer = results.Packer()
    build, kinds = packer.pack(value), packer.types
    if any(kind.endswith("[]") for kind in kinds):
        refuse("a list whose length depends on data is handed to Python in the midst of a run", "Stack it")

    pairs = zip(packer.outputs, kinds, strict=True)
    values = [each if kind == "Tensor" else arithmetic.as_tensor(Number(each)) for each, kind in pairs]
    return values, Rebuild(build, kinds)


def call_on_each_run(function: Callable[..., None], *args: Any) -> None:
    values, rebuild = as_tensors(args)
    now.scratch["calls back"] = True
    graph.effect(
        "cfopt_python::call", register(lambda given: function(*rebuild(given))), graph.listed("Tensor", values)
    )
