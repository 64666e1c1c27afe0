"""Turns whatever a user passes as a model into TorchScript."""

import os
from typing import Any

import torch


def resolve(model: Any, example_args: tuple[Any, ...] | None = None) -> Any:
    """The ScriptModule or ScriptFunction for a script object, a path, a function or a Module."""
    if isinstance(model, str | os.PathLike):
        return torch.jit.load(os.fspath(model))
    return torch.jit.script(model)
