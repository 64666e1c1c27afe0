"""Copies a Module without its tensors, and unfolds the weights that it computes on each use."""

import copy
import functools
import inspect
import linecache
import types
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.weight_norm import WeightNorm

from .._errors import Error, Refused
from . import source


def shadow(module: nn.Module, as_class: type | None = None) -> Any:
    """A module with the same tensors and submodules, whose own attributes may be changed freely."""
    result: Any = object.__new__(as_class or type(module))
    for name, value in vars(module).items():
        vars(result)[name] = copy.copy(value) if isinstance(value, dict | set) else value
        if inspect.ismethod(value) and value.__self__ is module:  # As after `self.step = self.fast`.
            vars(result)[name] = types.MethodType(value.__func__, result)
    return result


def shadow_with_getters(module: nn.Module, getters: dict[str, str]) -> Any:
    """A shadow in which each of these properties calls the method of the given name."""
    formulas = tuple((name, f"self.{method}()") for name, method in getters.items())
    kind: type = type(module)
    return shadow(module, _with_properties(kind, formulas) if formulas else None)


def own_members(kind: type) -> dict[str, Any]:
    """The user's methods and read-only properties."""
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    unused = getattr(kind, "__jit_unused_properties__", ())
    return {
        name: member
        for name, member in members.items()
        if (inspect.isfunction(member) and source.is_adaptable(member))
        or (
            isinstance(member, property) and not member.fset and name not in unused and source.is_adaptable(member.fget)
        )
    }


def scriptable_shadow(module: nn.Module) -> Any:
    """A shadow in which weight_norm and other parametrizations are properties, which TorchScript can compile."""
    if isinstance(module, parametrize.ParametrizationList):
        return shadow(module, nn.ModuleList)
    norms = {key: hook for key, hook in module._forward_pre_hooks.items() if isinstance(hook, WeightNorm)}
    formulas = {
        hook.name: f"torch._weight_norm(self.{hook.name}_v, self.{hook.name}_g, {hook.dim})" for hook in norms.values()
    }
    if parametrize.is_parametrized(module):
        chains: Any = module.parametrizations
        formulas |= {name: _formula(name, chain) for name, chain in chains.items()}
    if not formulas:
        return shadow(module)
    if isinstance(module, nn.RNNBase):
        raise Error(
            f"{type(module).__name__} keeps a list of its weights, which TorchScript would not recompute. "
            "Remove weight_norm or the parametrization from it first, or use the cell in a loop."
        )
    base = parametrize.type_before_parametrizations(module)
    result = shadow(module, _with_properties(base, tuple(formulas.items())))
    for key, hook in norms.items():
        del result._forward_pre_hooks[key]
        vars(result).pop(hook.name, None)
    return result


def refuse_work_around_forward(module: nn.Module) -> None:
    """TorchScript leaves out `__call__`, and compiles only the hooks that are annotated for it."""
    name = type(module).__name__
    if source.is_adaptable(type(module).__call__):
        call = source.read(type(module).__call__)
        reason = f"TorchScript would leave out {name}.__call__"
        raise call.error(call.node.lineno, reason, "Do its work in `forward`.", Refused)
    for hook in [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]:
        remedy = "Remove the hook, and do its work in `forward`."
        if not source.is_adaptable(hook):
            if not inspect.isfunction(hook):
                raise Refused(f"{name} cannot be scripted: it has a {type(hook).__name__} as a hook\n{remedy}")
            continue
        function = source.read(hook)
        if not any(each.annotation for each in function.parameters) and not function.has_type_comment:
            raise function.error(function.node.lineno, f"it is a forward hook of a {name}", remedy, Refused)


def _formula(name: str, chain: parametrize.ParametrizationList) -> str:
    owner = f"self.parametrizations.{name}"
    originals = ["original"] if chain.is_tensor else [f"original{i}" for i in range(chain.ntensors)]
    formula = ", ".join(f"{owner}.{each}" for each in originals)
    for i in range(len(chain)):
        formula = f"{owner}[{i}]({formula})"
    return formula


@functools.cache
def _with_properties(base: type, formulas: tuple[tuple[str, str], ...]) -> type:
    members: dict[str, Any] = {"__module__": base.__module__}
    for name, formula in formulas:
        text, file, scope = f"def {name}(self):\n    return {formula}\n", f"<{formula}>", {"torch": torch}
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        exec(compile(text, file, "exec"), scope)
        members[name] = property(scope[name])  # type: ignore[arg-type]
    return type(base.__name__, (base,), members)
