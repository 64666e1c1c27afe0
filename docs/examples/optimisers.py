"""PyTorch's own strong-Wolfe line search on a batch, and POT's Sinkhorn distance as a training loss. Both unedited."""

import ot
import torch
from torch import Tensor
from torch.optim.lbfgs import _strong_wolfe

import cfopt


def rosenbrock(x: Tensor) -> tuple[Tensor, Tensor]:
    """The function's value and its gradient."""
    bend, gap, zero = x[1:] - x[:-1] ** 2, 1 - x[:-1], torch.zeros_like(x[:1])
    gradient = torch.cat([-400 * x[:-1] * bend - 2 * gap, zero]) + torch.cat([zero, 200 * bend])
    return (100 * bend**2 + gap**2).sum(), gradient


def descend(x: Tensor) -> Tensor:
    """One step along the steepest descent."""
    value, slope = rosenbrock(x)
    found = _strong_wolfe(lambda x, t, d: rosenbrock(x + t * d), x, 1.0, -slope, value, slope, -slope.dot(slope))
    return x - found[2] * slope


def search_lines() -> None:
    points = torch.randn(32, 4, dtype=torch.float64)
    try:
        torch.vmap(descend)(points)
    except RuntimeError as error:
        print("torch.vmap alone:", str(error).partition("\n")[0])

    moved = cfopt.vmap(descend, fullkernel=True)(points)
    torch.testing.assert_close(moved, torch.stack([descend(x) for x in points]))
    before, after = (torch.vmap(rosenbrock)(each)[0].mean() for each in (points, moved))
    print(f"line searches: the mean objective falls from {before:.1f} to {after:.1f}")


def fit_histograms() -> None:
    bins = torch.linspace(0, 1, 8, dtype=torch.float64)
    cost, targets = (bins[:, None] - bins) ** 2, (2 * torch.randn(6, 8, dtype=torch.float64)).softmax(1)
    logits = torch.zeros_like(targets, requires_grad=True)

    def distance(source: Tensor, target: Tensor) -> Tensor:
        return ot.sinkhorn2(source, target, cost, 0.05, stopThr=1e-4)

    distances = cfopt.vmap(distance)
    one_by_one = sum(distance(row.softmax(0), target) for row, target in zip(logits, targets, strict=True))
    together = distances(logits.softmax(1), targets).sum()
    torch.testing.assert_close(torch.autograd.grad(together, logits), torch.autograd.grad(one_by_one, logits))

    optimiser = torch.optim.Adam([logits], lr=0.3)
    for _ in range(15):
        optimiser.zero_grad()
        loss = distances(logits.softmax(1), targets).sum()
        loss.backward()
        optimiser.step()
    assert loss < together / 2
    print(f"Sinkhorn: the same gradients as one at a time, and the loss falls from {together:.3f} to {loss:.3f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    search_lines()
    fit_histograms()
