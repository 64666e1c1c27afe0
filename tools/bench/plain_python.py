"""What capture costs, and what it gains on unedited libraries. Prints sections of docs/performance.md as JSON."""

import json
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import inputs
import ot
import programs
import torch
from report import figure, markdown
from run import CHECKED_SAMPLES, fastest, peak_megabytes, timed
from torch import Tensor, nn
from torch.optim.lbfgs import _strong_wolfe
from vector_quantize_pytorch import VectorQuantize

import cfopt

PROBLEMS = 10_000
ROUNDS = 50
BINS = torch.linspace(0, 1, 8, dtype=torch.float64)
COST = (BINS[:, None] - BINS) ** 2


def line_search(x: Tensor) -> Tensor:
    def objective(x: Tensor, t: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
        return programs.rosenbrock(x + t * d)

    value, slope = programs.rosenbrock(x)
    return _strong_wolfe(objective, x, torch.ones_like(value), -slope, value, slope, -slope.dot(slope))[0]


def transport(source: Tensor, target: Tensor) -> Tensor:
    return ot.sinkhorn2(source, target, COST, 0.05)


def in_turns(*calls: Callable[[], Any], repeats: int = 1) -> list[float]:
    """The fastest time of each. They alternate, so that all meet the same noise."""
    rounds = [[fastest(call, repeats) for call in calls] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def library_row(name: str, function: Callable[..., Tensor], *batch: Tensor) -> list[str]:
    samples = list(zip(*batch, strict=True))[:CHECKED_SAMPLES]
    capture_ms, _ = timed(lambda: cfopt.capture(function, samples[0]))
    batched = cfopt.vmap(function, fullkernel=True)
    first_ms, got = timed(lambda: batched(*batch))
    eager_ms, wanted = min(
        (timed(lambda: torch.stack([function(*each) for each in samples])) for _ in range(3)), key=lambda run: run[0]
    )
    torch.testing.assert_close(got[:CHECKED_SAMPLES], wanted, rtol=1e-6, atol=1e-9)
    eager_ms, ms = eager_ms * PROBLEMS / CHECKED_SAMPLES, fastest(lambda: batched(*batch))
    return [name, *map(figure, (capture_ms, first_ms, eager_ms, ms, eager_ms / ms))]


def libraries() -> str:
    histograms = torch.randn(2, PROBLEMS, len(BINS), dtype=torch.float64).softmax(2)
    rows = [
        library_row("`_strong_wolfe`", line_search, torch.randn(PROBLEMS, 8, dtype=torch.float64)),
        library_row("`ot.sinkhorn2`", transport, *histograms),
    ]
    return markdown(["ms", "capture", "first call", "eager loop", "one kernel", "speed-up"], rows)


def beside_script(name: str) -> list[str]:
    arrays, in_dims = inputs.make(name)
    tensors, function = [torch.from_numpy(each) for each in arrays], getattr(programs, name)
    scripted, plain = (cfopt.vmap(each, in_dims) for each in (torch.jit._script.script(function), function))
    torch.testing.assert_close(plain(*tensors), scripted(*tensors), equal_nan=True)
    script_ms, plain_ms = in_turns(lambda: scripted(*tensors), lambda: plain(*tensors))
    return [name, figure(script_ms), figure(plain_ms), f"{plain_ms / script_ms:.2f}"]


def overhead_row(name: str, model: Any, *args: Tensor) -> list[str]:
    """It skips the graph, since subtracting its time is too noisy."""
    compiled = cfopt.compile(model)
    compiled(*args), compiled(*args)
    whole = fastest(lambda: compiled(*args), 200)
    program = compiled._cfopt.function._programs[0]
    outputs = program.body.kernels.own.call_captured(program.guard.check(args, {})[program.body.first_input :])
    program.body.kernels.own = SimpleNamespace(call_captured=lambda _: outputs)
    return [name, figure(whole * 1e3), figure(fastest(lambda: [compiled(*args) for _ in range(100)], 50) * 10)]


@torch.no_grad()
def overheads() -> str:
    orbit, tokens = torch.rand(2, dtype=torch.float64), torch.randn(2, 16, 4)
    rows = [
        overhead_row("kepler", programs.kepler, *orbit),
        overhead_row("VectorQuantize, in eval mode", VectorQuantize(4, 8, kmeans_init=True).eval(), tokens),
        overhead_row(
            "VectorQuantize, training", VectorQuantize(4, 8, kmeans_init=True, dead_code_threshold_ratio=0.2), tokens
        ),
    ]
    return markdown(["µs", "warm call", "of which checks and Python"], rows)


@torch.no_grad()
def weights() -> str:
    model, x = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(24))), torch.randn(2048)
    model(x)
    count = sum(each.numel() for each in model.parameters())
    peaks = [peak_megabytes(lambda: cfopt.compile(model)(x)), peak_megabytes(lambda: cfopt.capture(model, (x,)))]
    return (
        f"For a model of {count / 1e6:.0f} million parameters ({count * 4 / 1e6:.0f} MB), the first call of\n"
        f"`cfopt.compile` raises the resident set by {peaks[0]:.0f} MB, and `cfopt.capture` by {peaks[1]:.0f} MB."
    )


def main() -> None:
    torch.manual_seed(0)
    sections = {
        "libraries": libraries(),
        "plain": markdown(["ms", "script", "plain Python", "ratio"], map(beside_script, inputs.NAMES)),
        "checks": overheads(),
        "weights": weights(),
    }
    json.dump(sections, sys.stdout)


if __name__ == "__main__":
    main()
