"""`cf-opt lint package.module:factory`: calls a user's function, and captures the model that it returns."""

import os
import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from . import _torchscript
from ._capture.stored import capture
from ._errors import Error

_WANTED = "give a function without arguments that ends in `return model, (x, y)`"


def hand_to_lint(name: str, method: str, has_dynamic_shapes: bool, folder: Path) -> int:
    """Writes the files that src/lint/factory.cpp reads, and gives the exit status."""
    sys.path.insert(0, os.getcwd())  # As `python -m` does.
    try:
        model, args = _call(name)
        captured = capture(model, args, _every_size(args) if has_dynamic_shapes else None, method=method)
        (folder / "operators.txt").write_text("\n".join(_custom_schemas(captured)), encoding="utf-8")
        _torchscript.save(captured, folder / "model.pt")
    except Exception as error:  # The model's own code may raise anything.
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        (folder / "failure.txt").write_text(" ".join(cause.split()), encoding="utf-8", errors="replace")
        return 2
    return 0


def _custom_schemas(module: Any) -> list[str]:
    names = {name.partition(".")[0] for name in torch._C._export_opnames(module._c)}
    custom = sorted(name for name in names if not name.startswith(("aten::", "prim::", "cf::")))
    return [str(schema) for name in custom for schema in torch._C._jit_get_schemas_for_operator(name)]


def _call(name: str) -> tuple[Any, tuple[Any, ...]]:
    try:
        factory = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        remedy = "write package.module:factory, for a module that is installed or in the current folder"
        raise Error(f"it is no file, and importing it {_raised(error)}; {remedy}") from error
    if not callable(factory) or isinstance(factory, torch.nn.Module):
        raise Error(f"it is a {type(factory).__name__}; {_WANTED}")
    try:
        made = factory()
    except (Exception, SystemExit) as error:
        raise Error(f"calling it {_raised(error)}; {_WANTED}") from error
    if not isinstance(made, tuple | list) or len(made) != 2 or not isinstance(made[1], tuple | list):
        parts = made if isinstance(made, tuple | list) else [made]
        raise Error(f"it returns {', '.join(type(each).__name__ for each in parts)}; {_WANTED}")
    return made[0], tuple(made[1])


def _raised(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = __file__, pkgutil.__file__
    theirs = [each for each in frames if each.filename not in ours and "importlib" not in each.filename]
    place = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
    return f"raised {type(error).__name__}{place}: {error}"


def _every_size(args: tuple[Any, ...]) -> Any:
    def sizes_of(leaf: Any) -> Any:
        return dict.fromkeys(range(leaf.dim()), torch.export.Dim.AUTO) if isinstance(leaf, torch.Tensor) else None

    return _pytree.tree_map(sizes_of, args)
