"""Stand-ins that the rewrite puts into a function, to be found again in its errors or in its graph."""

import functools
import itertools
from typing import Any

import torch

# Applied in turn, these make a tensor of a number in a way that no user writes. numbers.py finishes the job.
TO_TENSOR = (torch.as_tensor, torch.resolve_conj, torch.resolve_neg)
FLAG = "cfopt_flag"

_keys = itertools.count()


@functools.cache
def probe() -> Any:
    """A function that accepts no tuple, so that a call with one is answered with the tuple's type."""
    return torch.jit.CompilationUnit("def probe(cfopt_probed: str):\n  return None\n").probe


@functools.cache
def _sharing_functions(type_: str) -> Any:
    return torch.jit.CompilationUnit(
        f"def cfopt_first(value: {type_}, key: int) -> {type_}:\n  return value\n"
        f"def cfopt_again(key: int) -> {type_}:\n  raise RuntimeError('cfopt: a value was not shared')\n"
    )


def shared_value(type_: str) -> tuple[Any, Any, int]:
    """`first(value, key)` and `again(key)` stand for one value: TorchScript has no `:=`."""
    functions = _sharing_functions(type_)
    return functions.cfopt_first, functions.cfopt_again, next(_keys)


@functools.cache
def flag() -> Any:
    """`flag(value)` is the bool itself, which TorchScript can no longer fold into a constant int."""
    return getattr(torch.jit.CompilationUnit(f"def {FLAG}(value: bool) -> bool:\n  return value\n"), FLAG)


def name_called_by(node: Any) -> str | None:
    function = node.inputsAt(0).node() if node.kind() == "prim::CallFunction" else None
    return function.s("name") if function is not None and function.hasAttribute("name") else None


def remove_calls(graph: Any) -> None:
    """Replaces the calls that shared_value and flag handed out by the values themselves."""
    values = {}
    for call in graph.findAllNodes("prim::CallFunction"):
        function, *arguments = call.inputs()
        name = name_called_by(call)
        if name in ("cfopt_first", "cfopt_again", FLAG):
            if name == "cfopt_first":
                values[arguments[1].toIValue()] = arguments[0]
            call.output().replaceAllUsesWith(arguments[0] if name == FLAG else values[arguments[-1].toIValue()])
            call.destroy()
            if not function.uses():
                function.node().destroy()
