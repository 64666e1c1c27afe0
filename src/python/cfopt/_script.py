"""Turns whatever a user passes as a model into TorchScript."""

import copy
import functools
import io
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from . import _native, _torchscript
from ._errors import Error
from ._plain import compiler
from ._plain.numbers import match_numbers_to_tensors
from ._plain.units import is_static


def is_plain(model: Any) -> bool:
    return callable(model) and not isinstance(
        model,
        torch.jit.ScriptModule | torch.jit.ScriptFunction | torch.ScriptMethod | torch.export.ExportedProgram | type,
    )


def resolve(model: Any, example_args: Sequence[Any] | None = None) -> Any:
    """Scripts a subset of Python without running it, or loads a file. The result has `.save(path)`.

    It shares the tensors of a Module or an ExportedProgram, and those that a function takes from its scope.

    Args:
        model: a plain function or Module, a script object, an ExportedProgram, or the path of a .pt or .pt2 file.
        example_args: they give their types to parameters that have no annotation. A function or a Module among them
            is compiled in, and the result takes `None` in its place.
    """
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return model
    if isinstance(model, str | os.PathLike):
        module, absent_device = _native.load(os.fspath(model))
        if absent_device:
            warnings.warn(f"{model} has weights from {absent_device}, which is absent; using the CPU", stacklevel=3)
        return torch.jit._recursive.wrap_cpp_module(module)
    if isinstance(model, torch.export.ExportedProgram):
        return _from_exported(model)
    if isinstance(model, torch.ScriptMethod):
        raise Error(f"expected a whole ScriptModule, not its method '{model.name}'. Pass the module.")
    if isinstance(model, type) or not callable(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"a value of type {type(model).__name__}"
        raise Error(f"expected a function, a Module, a script object, an ExportedProgram or a path, not {what}.")
    with _torchscript.without_deprecations():
        script = compiler.script(model, None if example_args is None else tuple(example_args))
    for graph in _graphs(script):
        match_numbers_to_tensors(graph)
        _name_in_ascii(graph)
    return script


def _from_exported(program: torch.export.ExportedProgram) -> Any:
    """By way of its file, so that there is one reader."""
    without_examples, saved = copy.copy(program), io.BytesIO()
    without_examples._example_inputs = None  # They may be large, or not pickle.
    try:
        torch.export.save(without_examples, saved)
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Error(f"cf-opt reads an ExportedProgram as it is saved, and torch.export.save fails: {cause}") from error
    module = _native.load_exported(saved.getvalue())
    tensors = program.state_dict | program.constants
    for spec in program.graph_signature.input_specs:
        if spec.target is not None:
            *path, name = spec.target.split(".")
            functools.reduce(lambda owner, step: owner.getattr(step), path, module).setattr(name, tensors[spec.target])
    return torch.jit._recursive.wrap_cpp_module(module)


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
