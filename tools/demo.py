"""The main job from end to end: a Kepler solver with an early `break`, run for half a million samples at once;
then a library's solver, unedited."""

import math
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import ot
import torch
from torch import Tensor

import cfopt

SAMPLES = 500_000
CHECKED_ONE_BY_ONE = 2_000
PROBLEMS, CHECKED_PROBLEMS = 10_000, 200


def kepler(mean_anomaly: Tensor, e: Tensor) -> Tensor:
    anomaly = mean_anomaly
    if e > 0.8:
        anomaly = torch.full_like(e, math.pi)
    for _ in range(50):
        step = (anomaly - e * torch.sin(anomaly) - mean_anomaly) / (1.0 - e * torch.cos(anomaly))
        anomaly = anomaly - step
        if torch.abs(step) < 1e-12:
            break
    return anomaly


def say(heading: str) -> None:
    print(f"\n== {heading}", flush=True)


def cf_opt(folder: Path, *arguments: str, status: int = 0) -> None:
    print("$ cf-opt", *arguments, flush=True)
    if subprocess.run(["cf-opt", *arguments], cwd=folder).returncode != status:
        sys.exit(f"demo: cf-opt {arguments[0]} did not exit with {status}")


def timed(call: Callable[[], Tensor], repeats: int = 1) -> tuple[Tensor, float]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append((time.perf_counter() - start) * 1e3)
    return result, min(times)


def show_times(*rows: tuple[str, float]) -> None:
    for label, ms in rows:
        print(f"{label:52}{ms:12,.1f} ms")


def main(folder: Path) -> None:
    torch.manual_seed(0)
    batch = torch.rand(SAMPLES, dtype=torch.float64) * 2 * math.pi, torch.rand(SAMPLES, dtype=torch.float64) * 0.97

    say("A solver for one orbit, scripted and saved as kepler.pt. torch.vmap refuses it:")
    cfopt.script(kepler).save(str(folder / "kepler.pt"))
    original = cfopt.script(folder / "kepler.pt")
    try:
        torch.vmap(original)(*batch)
    except RuntimeError as error:
        print(str(error).strip().splitlines()[-1].split(". ")[0])
    else:
        sys.exit("demo: torch.vmap was expected to refuse the solver")

    say("Lint says where, and why:")
    cf_opt(folder, "lint", "kepler.pt", status=1)

    say("Lowering writes a file of stock operators, which torch.vmap accepts:")
    cf_opt(folder, "lower", "kepler.pt", "-o", "lowered.pt", "--strict")
    lowered = torch.vmap(cfopt.script(folder / "lowered.pt"))
    masked, masked_ms = timed(lambda: lowered(*batch), 3)

    say("cfopt.vmap compiles the original instead:")
    batched = cfopt.vmap(original, fullkernel=True)
    _, first_ms = timed(lambda: batched(*batch))
    generated, generated_ms = timed(lambda: batched(*batch), 5)
    print(batched.explain(), end="")

    rows = range(CHECKED_ONE_BY_ONE)
    wanted, looped_ms = timed(lambda: torch.stack([original(batch[0][i], batch[1][i]) for i in rows]))
    torch.testing.assert_close(generated[: len(rows)], wanted, rtol=0, atol=1e-10)
    torch.testing.assert_close(generated, masked, rtol=0, atol=1e-10)
    say(f"It agrees with the original on {len(rows):,} samples, and with the lowered file on all {SAMPLES:,}:")
    show_times(
        (f"the original, one by one (scaled from {len(rows):,})", looped_ms * SAMPLES / len(rows)),
        ("torch.vmap over the lowered file", masked_ms),
        ("cfopt.vmap, first call", first_ms),
        ("cfopt.vmap, later calls", generated_ms),
    )


def run_a_library() -> None:
    bins = torch.linspace(0, 1, 8, dtype=torch.float64)
    cost, (sources, targets) = (bins[:, None] - bins) ** 2, torch.randn(2, PROBLEMS, 8, dtype=torch.float64).softmax(2)

    def distance(source: Tensor, target: Tensor) -> Tensor:
        return ot.sinkhorn2(source, target, cost, 0.05)

    say(f"Library code needs no script. POT's ot.sinkhorn2, unedited, on {PROBLEMS:,} problems:")
    batched = cfopt.vmap(distance, fullkernel=True)
    _, first_ms = timed(lambda: batched(sources, targets))
    got, ms = timed(lambda: batched(sources, targets), 5)
    print(*batched.explain().splitlines()[:2], sep="\n")
    wanted, looped_ms = timed(lambda: torch.stack([distance(sources[i], targets[i]) for i in range(CHECKED_PROBLEMS)]))
    torch.testing.assert_close(got[:CHECKED_PROBLEMS], wanted)
    show_times(
        (f"eager, one by one (scaled from {CHECKED_PROBLEMS}, which agree)", looped_ms * PROBLEMS / CHECKED_PROBLEMS),
        ("cfopt.vmap, first call", first_ms),
        ("cfopt.vmap, later calls", ms),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
    run_a_library()
