"""What a solver costs as a layer of a compiled network, beside its time alone. Prints a section of the manual."""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import programs
import torch
from report import figure, machine, markdown
from run import timed
from torch import Tensor, nn

import cfopt

sys.path.append(str(Path(__file__).parents[2] / "docs/examples"))
import solver_layer  # noqa: E402

ROUNDS = 60


class Around(nn.Module):
    def __init__(self, before: nn.Module, layer: Callable[..., Tensor]) -> None:
        super().__init__()
        self.before, self.layer = before, layer

    def forward(self, features: Tensor, other: Tensor) -> Tensor:
        return self.layer(self.before(features), other).square().mean()


def row(name: str, before: nn.Module, solver: cfopt.Compiled, features: Tensor, other: Tensor) -> list[str]:
    """The share is a step less a step with a product in the solver's place. The three alternate."""
    torch.compiler.reset()
    whole, rest = (torch.compile(Around(before, each), fullgraph=True) for each in (solver, torch.mul))
    given = before(features).detach().requires_grad_()
    gradient = torch.randn_like(solver(given, other))
    calls = [
        lambda: whole(features, other).backward(),
        lambda: rest(features, other).backward(),
        lambda: solver(given, other).backward(gradient),
    ]
    gradients = [
        torch.autograd.grad(each(features, other), [*before.parameters()]) for each in (whole, Around(before, solver))
    ]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-9)
    rounds = [[timed(call)[0] for call in calls] for _ in range(ROUNDS + 1)][1:]
    step, without, alone = (statistics.median(times) for times in zip(*rounds, strict=True))
    return [
        f"{name}, {len(features):,}",
        *map(figure, (step, without, step - without, alone)),
        f"{(step - without) / alone:.2f}",
    ]


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    network, rows = solver_layer.Network(), []
    for count in 64, 512, 4096, 16384:
        rows.append(row("`ot.sinkhorn2`", network.encoder, network.transport, *solver_layer.problems(count)))
    before = nn.Sequential(nn.Linear(4, 1), nn.Flatten(0))
    for count in 10_000, 1_000_000:
        rows.append(row("kepler", before, cfopt.vmap(programs.kepler), torch.randn(count, 4), 0.9 * torch.rand(count)))
    table = markdown(["ms", "step", "without the solver", "its share", "alone", "ratio"], rows)
    json.dump({"in-a-model": f"{machine(f'torch {torch.__version__}')}\n\n{table}"}, sys.stdout)


if __name__ == "__main__":
    main()
