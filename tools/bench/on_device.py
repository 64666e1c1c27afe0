"""Times one system on every workload, and prints a JSON line for each: `python on_device.py SYSTEM DEVICE FOLDER`.

SYSTEM is torch, cfopt, jax, numba or inductor. The first leaves its answers in FOLDER, and the others must match them.
A further argument is a batch size for all workloads.
"""

import importlib
import importlib.util
import json
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import compare
import inputs
import numpy as np
import run
import simulation
import training

REFERENCE = "torch"
WORKLOADS = [*inputs.NAMES, *(f"{name}, with gradient" for name in inputs.TRAINING), *inputs.RANDOM]
COMPARED_ELEMENTS = 20_000


def reason_to_skip(system: str, device: str) -> str | None:
    if system in ("jax", "numba") and importlib.util.find_spec(system) is None:
        return "it is not installed"
    if system == "jax" and device != "cpu" and importlib.import_module("jax").default_backend() == "cpu":
        return "it finds no GPU"
    if system == "numba" and device != "cpu" and not importlib.import_module("numba.cuda").is_available():
        return "it finds no GPU"
    return None


def prepare(system: str, workload: str, device: str, samples: int | None) -> tuple[Any, list[bool]]:
    """The call, if the system has the workload, and for each result whether it is a sum over the batch."""
    name = workload.partition(",")[0]
    if workload in inputs.NAMES:
        peer = "numba_cuda" if system == "numba" and device != "cpu" else system
        arrays, in_dims = inputs.make(name, samples)
        return run.prepare(peer, name, arrays, in_dims, device), [False]
    if system == "numba":
        return None, []
    if workload in inputs.RANDOM:
        return simulation.prepare(system, name, inputs.make(name, samples)[0], device), [False]
    arrays, in_dims, wanted = inputs.make_training(name, samples or inputs.TRAINING[name].samples)
    call = training.prepare(system, name, arrays, in_dims, wanted, device)
    return call, [False, *(in_dims[k] is None for k in wanted)]


def on_host(result: Any) -> np.ndarray:
    for method in "cpu", "copy_to_host":  # PyTorch's and Numba's.
        result = getattr(result, method)() if hasattr(result, method) else result
    return np.asarray(result).ravel()


def finished(call: Callable[[], Any], system: str, device: str) -> Callable[[], Any]:
    """JAX's and Numba's calls wait for the GPU themselves."""
    if device == "cpu" or system in ("jax", "numba"):
        return call
    wait = importlib.import_module("torch").cuda.synchronize
    return lambda: (call(), wait())[0]


def measure(system: str, workload: str, device: str, folder: Path, samples: int | None) -> dict[str, Any]:
    call, is_sum = prepare(system, workload, device, samples)
    if call is None:
        return {}
    call = finished(call, system, device)
    first_ms, results = run.timed(call)
    arrays = [on_host(each) for each in (results if isinstance(results, tuple | list) else [results])]
    is_random, file = workload in inputs.RANDOM, folder / f"{workload}.pickle"
    answers: Any = simulation.moments_of(arrays[0]) if is_random else [each[:COMPARED_ELEMENTS] for each in arrays]
    if system == REFERENCE:
        file.write_bytes(pickle.dumps(answers))
    wanted = pickle.loads(file.read_bytes())
    is_right = (
        simulation.are_alike(answers, wanted) if is_random else all(map(compare.answers_match, answers, wanted, is_sum))
    )
    return {"ms": run.fastest(call), "first_ms": first_ms, "is_right": is_right}


def main(system: str, device: str, folder: str, samples: str = "") -> None:
    os.environ.update({"JAX_PLATFORMS": "cpu"} if device == "cpu" else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # On a GPU it would round more than PyTorch does.
    if system == "jax" and importlib.util.find_spec("jax"):
        importlib.import_module("training_jax")  # It sets options that must come before JAX starts.
    if reason := reason_to_skip(system, device):
        print(json.dumps({"skipped": reason}))
        return
    for workload in WORKLOADS:
        try:
            row = measure(system, workload, device, Path(folder), int(samples) if samples else None)
        except Exception as error:  # It must not cost the other rows.
            row = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps({"workload": workload, **row}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
