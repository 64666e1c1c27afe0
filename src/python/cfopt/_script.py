"""Turns whatever a user passes as a model into TorchScript."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from . import _native
from ._errors import Error
from ._plain import compiler
from ._plain.numbers import match_numbers_to_tensors
from ._plain.units import is_static


def is_plain(model: Any) -> bool:
    return callable(model) and not isinstance(
        model, torch.jit.ScriptModule | torch.jit.ScriptFunction | torch.ScriptMethod | type
    )


def resolve(model: Any, example_args: Sequence[Any] | None = None) -> Any:
    """The ScriptModule or ScriptFunction for a script object, a path, a function or a Module.

    The result shares the tensors of a Module, and those that a function takes from an enclosing scope.
    `example_args` give their types to parameters that have no annotation. A function or a Module among
    them is compiled in: call the result with `script_arguments(args)`.
    """
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return model
    if isinstance(model, str | os.PathLike):
        module, absent_device = _native.load(os.fspath(model))
        if absent_device:
            warnings.warn(f"{model} has weights from {absent_device}, which is absent; using the CPU", stacklevel=3)
        return torch.jit._recursive.wrap_cpp_module(module)
    if isinstance(model, torch.ScriptMethod):
        raise Error(f"expected a whole ScriptModule, not its method '{model.name}'. Pass the module.")
    if isinstance(model, type) or not callable(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"a value of type {type(model).__name__}"
        raise Error(f"expected a function, a Module, a script object or the path of a .pt file, not {what}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*torch.jit.*", category=FutureWarning)
        warnings.filterwarnings("ignore", message=".*torch.jit.*", category=DeprecationWarning)
        script = compiler.script(model, None if example_args is None else tuple(example_args))
    for graph in _graphs(script):
        match_numbers_to_tensors(graph)
        _name_in_ascii(graph)
    return script


def _name_in_ascii(block: Any) -> None:
    """A file with other names does not load."""
    for value in [*block.inputs(), *(each for node in block.nodes() for each in node.outputs())]:
        if not value.debugName().isascii():
            value.setDebugName("".join(each if each.isascii() else f"u{ord(each):x}" for each in value.debugName()))
    for inner in (each for node in block.nodes() for each in node.blocks()):
        _name_in_ascii(inner)


def script_arguments(args: Sequence[Any]) -> tuple[Any, ...]:
    """`args` as a resolved model takes them: with None in the place of each function or Module."""
    return tuple(None if is_static(each) else each for each in args)


def _graphs(script: Any) -> list[Any]:
    if isinstance(script, torch.jit.ScriptFunction):
        return [script.graph]
    return [script._c._get_method(name).graph for name in script._c._method_names()]
