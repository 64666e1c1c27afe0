"""A batch of strong-Wolfe line searches, and a batch of Sinkhorn distances as a training loss."""

import torch
from torch import Tensor

import cfopt


def rosenbrock(x: Tensor) -> tuple[Tensor, Tensor]:
    """The function's value and its gradient."""
    bend, gap, zero = x[1:] - x[:-1] ** 2, 1 - x[:-1], torch.zeros_like(x[:1])
    gradient = torch.cat([-400 * x[:-1] * bend - 2 * gap, zero]) + torch.cat([zero, 200 * bend])
    return (100 * bend**2 + gap**2).sum(), gradient


def line_search(objective, x):
    """A step along the steepest descent that meets the strong Wolfe conditions, by bisection."""
    start, gradient = objective(x)
    start_slope = -torch.dot(gradient, gradient)
    step, low, high = 1.0, 0.0, float("inf")
    for _ in range(60):
        value, there = objective(x - step * gradient)
        slope = -torch.dot(there, gradient)
        if value > start + 1e-4 * step * start_slope or slope > -0.1 * start_slope:
            high = step
        elif slope < 0.1 * start_slope:
            low = step
        else:
            break
        step = 2 * low if high == float("inf") else (low + high) / 2
    return x - step * gradient


def sinkhorn(source: Tensor, target: Tensor, cost: Tensor) -> Tensor:
    """The entropy-regularised transport cost between two histograms."""
    kernel = torch.exp(-cost / 0.05)
    u, v = torch.ones_like(source), torch.ones_like(target)
    for _ in range(200):
        v = target / (u @ kernel)
        u = source / (kernel @ v)
        if (v * (u @ kernel) - target).abs().sum() < 1e-4:
            break
    return torch.dot(u, (kernel * cost) @ v)


def search_lines() -> None:
    points = torch.randn(32, 4, dtype=torch.float64)
    try:
        torch.vmap(lambda x: line_search(rosenbrock, x))(points)
    except RuntimeError as error:
        print("torch.vmap alone:", str(error).partition("\n")[0])

    moved = cfopt.vmap(lambda x: line_search(rosenbrock, x))(points)
    torch.testing.assert_close(moved, torch.stack([line_search(rosenbrock, x) for x in points]))
    before, after = (torch.vmap(rosenbrock)(each)[0].mean() for each in (points, moved))
    print(f"line searches: the mean objective falls from {before:.1f} to {after:.1f}")


def fit_histograms() -> None:
    bins = torch.linspace(0, 1, 8, dtype=torch.float64)
    cost, targets = (bins[:, None] - bins) ** 2, (2 * torch.randn(6, 8, dtype=torch.float64)).softmax(1)
    logits = torch.zeros_like(targets, requires_grad=True)
    distances = cfopt.vmap(sinkhorn, in_dims=(0, 0, None))

    one_by_one = sum(sinkhorn(row.softmax(0), target, cost) for row, target in zip(logits, targets, strict=True))
    together = distances(logits.softmax(1), targets, cost).sum()
    torch.testing.assert_close(torch.autograd.grad(together, logits), torch.autograd.grad(one_by_one, logits))

    optimiser = torch.optim.Adam([logits], lr=0.3)
    for _ in range(15):
        optimiser.zero_grad()
        loss = distances(logits.softmax(1), targets, cost).sum()
        loss.backward()
        optimiser.step()
    assert loss < together / 2
    print(f"Sinkhorn: the same gradients as one at a time, and the loss falls from {together:.3f} to {loss:.3f}")


def main() -> None:
    torch.manual_seed(0)
    search_lines()
    fit_histograms()


if __name__ == "__main__":
    main()
