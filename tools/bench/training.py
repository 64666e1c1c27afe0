"""Times value and gradient on one workload, and prints JSON: `python training.py SYSTEM WORKLOAD SAMPLES [TRIPS]`.

SYSTEM is cfopt, jax, drjit, torch (masked by hand) or eager (sample by sample; it only gives the answers to check).
TRIPS is for long_loop, which cfopt alone runs. A call returns the values, then the gradients of their sum.
"""

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

import inputs
import numpy as np
from run import CHECKED_SAMPLES, fastest, peak_megabytes, timed, wrapper_for

CHECKED_TRIPS = 50


def prepare(
    system: str, name: str, arrays: Any, in_dims: Any, wanted: tuple[int, ...], device: str = "cpu"
) -> Callable[[], Any]:
    if system in ("torch", "inductor"):
        wrap = wrapper_for(system, dynamic=True)  # The batch shrinks.
        return importlib.import_module("training_torch").prepare(name, arrays, in_dims, wanted, wrap, device)
    if system not in ("cfopt", "eager"):
        return importlib.import_module(f"training_{system}").prepare(name, arrays, in_dims, wanted)
    import programs
    import torch

    def sample_by_sample(*args: torch.Tensor) -> torch.Tensor:
        columns = [[arg] * len(args[0]) if d is None else arg.unbind() for arg, d in zip(args, in_dims, strict=True)]
        return torch.stack([program(*row) for row in zip(*columns, strict=True)])

    def call() -> tuple[torch.Tensor, ...]:
        values = batched(*tensors)
        if not torch.is_grad_enabled():
            return (values,)
        return values.detach(), *torch.autograd.grad(values.sum(), [tensors[k] for k in wanted])

    program = getattr(programs, name)
    tensors = [torch.from_numpy(a).to(device).requires_grad_(k in wanted) for k, a in enumerate(arrays)]
    batched = sample_by_sample if system == "eager" else importlib.import_module(system).vmap(program, in_dims)
    return call


def flat(results: Any) -> list[np.ndarray]:
    return [np.asarray(result).astype(np.float64).ravel() for result in results]


def answers(system: str, name: str, arrays: Any, in_dims: Any, wanted: tuple[int, ...]) -> list[list[float]]:
    """On the first samples alone, since a shared argument's gradient is a sum over the batch."""
    few = [a if d is None else a[:CHECKED_SAMPLES] for a, d in zip(arrays, in_dims, strict=True)]
    return [result.tolist() for result in flat(prepare(system, name, few, in_dims, wanted)())]


def costs(name: str, samples: int, call: Callable[[], Any]) -> dict[str, float]:
    import torch

    row = {"peak_mb": peak_megabytes(call), "result_mb": sum(result.nbytes for result in call()) / 1e6}
    with torch.no_grad():
        call()
        row["forward_ms"] = fastest(call)
    tenfold = prepare("cfopt", name, *inputs.make_training(name, samples * 10))
    tenfold()
    return row | {"tenfold_ms": fastest(tenfold)}


def measure(system: str, name: str, samples: int) -> dict[str, Any]:
    arrays, in_dims, wanted = workload = inputs.make_training(name, samples)
    is_sum = [False, *(in_dims[k] is None for k in wanted)]
    if system == "eager":
        return {"answers": answers(system, name, *workload), "is_sum": is_sum}
    setup_ms, call = timed(lambda: prepare(system, name, arrays, in_dims, wanted))
    first_ms, results = timed(call)
    results = flat(results)
    row = {
        "samples": samples,
        "ms": fastest(call),
        "first_ms": setup_ms + first_ms,
        "totals": [r.tolist() if summed else [np.abs(r).mean()] for r, summed in zip(results, is_sum, strict=True)],
        "answers": answers(system, name, *workload),
    }
    return row | costs(name, samples, call) if system == "cfopt" else row


def measure_long_loop(samples: int, trips: int) -> dict[str, Any]:
    """A short loop is checked and compiles the kernels, so that the one long call is the first to need a long tape."""
    (x, steps, weight), in_dims, wanted = inputs.long_loop(samples, CHECKED_TRIPS)
    call, eager = (prepare(system, "long_loop", (x, steps, weight), in_dims, wanted) for system in ("cfopt", "eager"))
    for got, expected in zip(flat(call()), flat(eager()), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3)
    steps[:] = trips  # The call's tensor shares this memory.
    runs: list[tuple[float, Any]] = []
    peak_mb = peak_megabytes(lambda: runs.append(timed(call)))
    ms, results = runs[0]
    assert all(np.isfinite(result).all() for result in flat(results))
    return {"samples": samples, "trips": trips, "ms": ms, "peak_mb": peak_mb}


def main(system: str, name: str, *sizes: str) -> None:
    # Importing is not part of the first call.
    for module in {"cfopt": ["programs", "cfopt"], "eager": []}.get(system, [f"training_{system}"]):
        importlib.import_module(module)
    row = measure_long_loop(*map(int, sizes)) if name == "long_loop" else measure(system, name, *map(int, sizes))
    json.dump(row, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
