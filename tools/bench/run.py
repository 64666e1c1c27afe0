"""Times one system on the workloads: `python run.py SYSTEM [WORKLOAD...]`, one JSON line each.

SYSTEM is cfopt, jax, numba, drjit, torch (masked by hand), inductor (the same, compiled), hand or script (TorchScript,
sample by sample). Each needs only its own packages, so the peers may live in another environment.
"""

import ctypes
import functools
import importlib
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import inputs
import numpy as np

CHECKED_SAMPLES = 200  # TorchScript runs these alone, and its time is scaled up.
CALLS = 5
SMALL_BATCHES = (1, 100)


def wrapper_for(system: str, **options: Any) -> Callable[[Any], Any]:
    """What PyTorch's peers do to their steps: nothing, or for Inductor compile them."""
    if system != "inductor":
        return lambda step: step
    import torch

    torch.compiler.reset()
    return functools.partial(torch.compile, **options)


def prepare(system: str, name: str, arrays: Any, in_dims: Any, device: str = "cpu") -> Callable[[], Any] | None:
    if system in ("jax", "numba", "numba_cuda", "drjit", "hand"):
        return importlib.import_module(f"peer_{system}").prepare(name, arrays, in_dims)
    import programs
    import torch

    if system in ("torch", "inductor"):
        return importlib.import_module("peer_torch").prepare(name, arrays, in_dims, wrapper_for(system), device)
    scripted = torch.jit._script.script(getattr(programs, name))
    tensors = [torch.from_numpy(a).to(device) for a in arrays]
    if system == "script":
        rows = [
            [t if d is None else t[i] for t, d in zip(tensors, in_dims, strict=True)] for i in range(CHECKED_SAMPLES)
        ]
        return lambda: torch.stack([scripted(*row) for row in rows])
    batched = importlib.import_module("cfopt").vmap(scripted, in_dims=in_dims)
    return lambda: batched(*tensors)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return (time.perf_counter() - start) * 1e3, result


def fastest(call: Callable[[], Any], calls: int = CALLS) -> float:
    return min(timed(call)[0] for _ in range(calls))


def peak_megabytes(call: Callable[[], Any]) -> float:
    """How far one call raises the resident set."""

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    importlib.import_module("cfopt").release_memory()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = kilobytes("VmRSS")
    result = call()
    peak = max(kilobytes("VmHWM"), kilobytes("VmRSS"))
    del result
    return (peak - before) * 1024 / 1e6


def time_by_batch_size(name: str, usual: int) -> dict[int, float]:
    times = {}
    for samples in (*SMALL_BATCHES, usual // 10, usual * 10):
        call = prepare("cfopt", name, *inputs.make(name, samples))
        assert call is not None
        call()
        times[samples] = fastest(call, 200 if samples in SMALL_BATCHES else CALLS)
    return times


def measure(system: str, name: str) -> dict[str, Any] | None:
    arrays, in_dims = inputs.make(name)
    samples = len(arrays[0])
    setup_ms, call = timed(lambda: prepare(system, name, arrays, in_dims))
    if call is None:
        return None
    first_ms, result = timed(call)
    result = np.asarray(result)
    row = {
        "workload": name,
        "samples": samples,
        "ms": fastest(call) * (samples / CHECKED_SAMPLES if system == "script" else 1),
        "first_ms": setup_ms + first_ms,
        "answers": result[:CHECKED_SAMPLES].reshape(CHECKED_SAMPLES, -1).tolist(),
    }
    if system == "cfopt":
        row |= {"peak_mb": peak_megabytes(call), "result_mb": result.nbytes / 1e6}
        row["ms_by_size"] = time_by_batch_size(name, samples)
    return row


def main(system: str, *names: str) -> None:
    # Importing is not part of the first call.
    importlib.import_module({"script": "torch", "inductor": "torch", "cfopt": "cfopt"}.get(system, f"peer_{system}"))
    for name in names or inputs.NAMES:
        if row := measure(system, name):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
