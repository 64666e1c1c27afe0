"""cfopt.lower: the pipeline of passes, from Python."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import torch

from . import _native
from ._errors import Error, LoweringWarning, Refused
from ._script import resolve, script_arguments


def lower(
    model: Any,
    target: Literal["vmap", "trace"] = "vmap",
    strategy: Literal["auto", "select", "functional"] = "auto",
    *,
    strict: bool = False,
    method: str | None = None,
    passes: Sequence[str] | None = None,
    example_args: Sequence[Any] | None = None,
    args: Sequence[Any] | None = None,
) -> Any:
    """A new ScriptModule or ScriptFunction that `torch.vmap` can batch, or that a tracer can record.

    Args:
        model: as for `script`. For library code, give what `capture` makes of it.
        target: "vmap", or "trace" for a tracer.
        strategy: what a branch becomes for a tracer: "select", "functional", or with "auto" the cheaper.
        strict: raise `Refused` for what cannot be lowered faithfully. Otherwise it stays, with a `LoweringWarning`.
        method: only this method of a module.
        passes: run these passes rather than the pipeline.
        example_args: as for `script`.
        args: the arguments of one sample. The result then takes only their dtypes and shapes, checks those once,
            and can hold a size that follows the data at a bound.
    """
    # A function has no state of its own to copy: the tensors that it takes from its scope stay the caller's.
    shares_state = not isinstance(model, torch.nn.Module)
    chosen = _choice("target", target, _native.Target), _choice("strategy", strategy, _native.Strategy)
    options = _native.LowerOptions(*chosen, method, passes, shares_state)
    if args is not None and not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of arguments, not a {type(args).__name__}. For one argument, write (x,).")
    script = resolve(model, args if example_args is None else example_args)
    if args is not None:
        options.set_arguments(script, script_arguments(args))
    is_module = isinstance(script, torch.jit.ScriptModule)
    lowered, remarks = _native.lower(script._c if is_module else script, options)
    if strict and remarks:
        raise Refused("\n".join(["not all of the model can be lowered:", *map(str, remarks)]))
    for remark in remarks:
        warnings.warn(f"not lowered: {remark}", LoweringWarning, stacklevel=2)
    return torch.jit._recursive.wrap_cpp_module(lowered) if is_module else lowered


def _choice(what: str, name: str, choices: Any) -> Any:
    if name not in choices.__members__:
        raise Error(f"there is no {what} {name!r}; choose one of {', '.join(choices.__members__)}")
    return choices.__members__[name]
