"""Times one system on the random workloads, and prints JSON: `python simulation.py SYSTEM`.

SYSTEM is cfopt, numba or drjit. Each draws other numbers, so a row gives moments with their standard errors.
"""

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

import inputs
import numpy as np
from run import fastest


def prepare(system: str, name: str, arrays: Any) -> Callable[[], Any]:
    if system != "cfopt":
        return importlib.import_module(f"simulation_{system}").prepare(name, arrays)
    import programs
    import torch

    batched = importlib.import_module("cfopt").vmap(getattr(programs, name), randomness="different")
    tensors = [torch.from_numpy(a) for a in arrays]
    return lambda: batched(*tensors)


def measure(system: str, name: str) -> dict[str, Any]:
    call = prepare(system, name, inputs.make(name)[0])
    draws = np.asarray(call()).astype(np.float64)
    powers = [draws, draws * draws]
    return {
        "ms": fastest(call),
        "moments": [each.mean() for each in powers],
        "errors": [each.std() / np.sqrt(len(each)) for each in powers],
    }


if __name__ == "__main__":
    json.dump({name: measure(sys.argv[1], name) for name in inputs.RANDOM}, sys.stdout)
