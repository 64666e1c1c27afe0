"""cfopt.jit_pass: the pipeline as a pass of libtorch's executor."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from . import _native
from ._errors import Error

_VMAP_REFUSALS = ("data-dependent control flow", "calling .item() on a Tensor")


@contextmanager
def jit_pass() -> Iterator[None]:
    """Within the block, `torch.vmap` works over unmodified script modules and functions.

    The executor's settings belong to the process. No other thread may run TorchScript while the block is entered
    or left.
    """
    guard = _native.JitPass()
    try:
        _forget_plans()
        yield
    except RuntimeError as error:
        if isinstance(error, Error) or not any(refusal in str(error) for refusal in _VMAP_REFUSALS):
            raise
        raise Error(
            "vmap met control flow that cfopt.jit_pass() did not lower. The pass sees only scripted code, warns of "
            "what it leaves, and is skipped under optimized_execution(False) and for a submodule that has already "
            "been called by itself; use cfopt.lower(model) for those."
        ) from error
    finally:
        del guard
        _forget_plans()


def _forget_plans() -> None:
    """Make whatever has already run get a new plan, since the executor applies its passes only once."""
    kinds = (torch.jit.ScriptFunction, torch.jit.ScriptModule)
    # By type, since isinstance would wake lazy objects of other packages.
    scripts = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
    modules = [script for script in scripts if isinstance(script, torch.jit.ScriptModule) and "_c" in vars(script)]
    submodules = {id(child) for module in modules for child in module.children()}
    for module in modules:
        if id(module) not in submodules:
            _native.forget_plans(module._c)
    for script in scripts:
        if isinstance(script, torch.jit.ScriptFunction):
            _native.forget_plans(script)
