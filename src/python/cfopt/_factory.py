"""`cf-opt lint package.module:factory`: calls a user's function, and captures the model that it returns."""

import os
import pkgutil
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from . import _torchscript
from ._capture.stored import store
from ._errors import Error
from ._script import is_plain, resolve

_WANTED = "give a function without arguments that ends in `return model, (x, y)`; bind keywords with functools.partial"


def hand_to_lint(name: str, method: str, has_dynamic_shapes: bool, folder: Path) -> int:
    """Writes the files that src/lint/factory.cpp reads, and gives the exit status."""
    sys.path.insert(0, os.getcwd())  # As `python -m` does.
    sys.argv = [name]  # For a factory that parses them.
    try:
        captured = _as_script(*_call(name), method, has_dynamic_shapes)
        (folder / "operators.txt").write_text("\n".join(_custom_schemas(captured)), encoding="utf-8")
        _torchscript.save(captured, str(folder / "model.pt"))
    except Exception as error:  # The model's own code may raise anything.
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        (folder / "failure.txt").write_text(" ".join(cause.split()), encoding="utf-8", errors="replace")
        return 2
    return 0


def _as_script(model: Any, args: tuple[Any, ...], method: str, has_dynamic_shapes: bool) -> Any:
    """A script keeps its own source lines, which a capture of it would lose."""
    model = getattr(model, "_orig_mod", model)  # What torch.compile has wrapped.
    if not is_plain(model):
        model = resolve(model)
        if method == "forward":
            return model
    sizes = _every_size(args) if has_dynamic_shapes else None
    return store(model, args, sizes, method, is_exported=False, is_for_lint=True).module


def _custom_schemas(script: Any) -> list[str]:
    is_module = isinstance(script, torch.jit.ScriptModule)
    used = torch._C._export_opnames(script._c) if is_module else re.findall(r"= (\w+::\w+)", str(script.inlined_graph))
    names = {name.partition(".")[0] for name in used}
    custom = sorted(name for name in names if not name.startswith(("aten::", "prim::", "cf::")))
    return [str(schema) for name in custom for schema in torch._C._jit_get_schemas_for_operator(name)]


def _call(name: str) -> tuple[Any, tuple[Any, ...]]:
    try:
        factory = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        remedy = "write package.module:factory, for a module that is installed, in the current folder or on PYTHONPATH"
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
