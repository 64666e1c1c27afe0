"""Times one system on the random workloads, and prints JSON: `python simulation.py SYSTEM`.

SYSTEM is cfopt, numba, drjit, torch, inductor or jax. Each draws other numbers, so a row gives moments with their
standard errors.
"""

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

import inputs
import numpy as np
from run import fastest, wrapper_for

STANDARD_ERRORS = 5  # Between the moments of two systems' draws.


def prepare(system: str, name: str, arrays: Any, device: str = "cpu") -> Callable[[], Any]:
    if system in ("torch", "inductor"):
        return importlib.import_module("simulation_torch").prepare(
            name, arrays, wrapper_for(system, dynamic=True), device
        )
    if system != "cfopt":
        return importlib.import_module(f"simulation_{system}").prepare(name, arrays)
    import programs
    import torch

    batched = importlib.import_module("cfopt").vmap(getattr(programs, name), randomness="different")
    tensors = [torch.from_numpy(a).to(device) for a in arrays]
    return lambda: batched(*tensors)


def moments_of(draws: Any) -> dict[str, Any]:
    powers = [np.asarray(draws, np.float64) ** power for power in (1, 2)]
    return {
        "moments": [each.mean() for each in powers],
        "errors": [each.std() / np.sqrt(len(each)) for each in powers],
    }


def are_alike(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    distance = np.abs(np.subtract(ours["moments"], theirs["moments"]))
    return bool((distance <= STANDARD_ERRORS * np.hypot(ours["errors"], theirs["errors"])).all())


def measure(system: str, name: str) -> dict[str, Any]:
    call = prepare(system, name, inputs.make(name)[0])
    return moments_of(call()) | {"ms": fastest(call)}


if __name__ == "__main__":
    json.dump({name: measure(sys.argv[1], name) for name in inputs.RANDOM}, sys.stdout)
