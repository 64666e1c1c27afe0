"""The workloads batched by hand with torch.where, as PyTorch users write them today."""

from typing import Any

import torch


def piecewise(x: Any) -> Any:
    inner = torch.where(x < -1, torch.exp(x) - 1, torch.where(x < 1, x * x * (3 - 2 * x), torch.sqrt(x)))
    return torch.where(x.abs() > 3, torch.log(x.abs()) + 1, inner)


def masked_loop(step: Any, state: Any, active: Any, trips: int) -> Any:
    """Run `step(*state) -> (state, keep_going)` until no sample is active."""
    for _ in range(trips):
        if not active.any():
            break
        state, active = step(state, active)
    return state


def masked(body: Any, wrap: Any) -> Any:
    def step(state: Any, active: Any) -> Any:
        new, more = body(*state)
        keep = [torch.where(active.view(-1, *[1] * (old.dim() - 1)), n, old) for n, old in zip(new, state, strict=True)]
        return keep, active & more

    return wrap(step)


def escape_time(cr: Any, ci: Any, wrap: Any) -> Any:
    def body(zr: Any, zi: Any, n: Any) -> Any:
        zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
        return (zr, zi, n + 1), zr * zr + zi * zi <= 4

    step, zero = masked(body, wrap), torch.zeros_like(cr)
    return lambda: masked_loop(step, [zero, zero.clone(), zero.int()], zero == 0, 500)[2]


def kepler(mean_anomaly: Any, e: Any, wrap: Any) -> Any:
    def body(anomaly: Any) -> Any:
        delta = (anomaly - e * torch.sin(anomaly) - mean_anomaly) / (1 - e * torch.cos(anomaly))
        return (anomaly - delta,), delta.abs() >= 1e-12

    step = masked(body, wrap)
    return lambda: masked_loop(step, [torch.where(e > 0.8, torch.pi, mean_anomaly)], e == e, 50)[0]


def scalar_loop(a: Any, x: Any, steps: Any, wrap: Any) -> Any:
    def body(a: Any, term: Any, total: Any, i: Any) -> Any:
        term = term * x / (a + 1)
        return (a + 1, term, total + term, i + 1), (i + 1 < steps) & (term >= (total + term) * 1e-7)

    step = masked(body, wrap)
    return lambda: masked_loop(step, [a, 1 / a, 1 / a, torch.zeros_like(steps)], steps > 0, 1 << 30)[2]


def rosenbrock(x: Any) -> Any:
    head = x[:, :-1]
    bend = x[:, 1:] - head * head
    pad = torch.nn.functional.pad
    grad = pad(-400 * head * bend - 2 * (1 - head), (0, 1)) + pad(200 * bend, (1, 0))
    return (100 * bend * bend + (1 - head) * (1 - head)).sum(1), grad


def line_search(x: Any, wrap: Any) -> Any:
    def body(low: Any, high: Any, t: Any) -> Any:
        f, g = rosenbrock(x - t[:, None] * g0)
        slope = -(g * g0).sum(1)
        far = (f > f0 + 1e-4 * t * slope0) | (slope > -0.1 * slope0)
        near = ~far & (slope < 0.1 * slope0)
        high, low, more = torch.where(far, t, high), torch.where(near, t, low), far | near
        return (low, high, torch.where(more, torch.where(high < 0, 2 * low, 0.5 * (low + high)), t)), more

    f0, g0 = rosenbrock(x)
    slope0, one, step = -(g0 * g0).sum(1), torch.ones_like(f0), masked(body, wrap)
    return lambda: masked_loop(step, [0 * one, -one, one], one > 0, 40)[2]


def sinkhorn(a: Any, b: Any, cost: Any, wrap: Any) -> Any:
    def body(u: Any, v: Any) -> Any:
        v = b / (u @ kernel)
        u = a / (v @ kernel.T)
        return (u, v), (v * (u @ kernel) - b).abs().sum(1) >= 1e-4

    def run() -> Any:
        u, v = masked_loop(step, [torch.ones_like(a), torch.ones_like(b)], a[:, 0] >= 0, 1000)
        return (u * (v @ (kernel * cost).T)).sum(1)

    kernel, step = torch.exp(-cost / 0.02), masked(body, wrap)
    return run


def routed_mlp(x: Any, up: Any, down: Any) -> Any:
    arms = [torch.relu(x @ up[k]) @ down[k] for k in range(4)]
    first, second = x[:, :1] > 0, x[:, 1:2] > 0
    return torch.where(first, torch.where(second, arms[0], arms[1]), torch.where(second, arms[2], arms[3]))


def ray_march(direction: Any, spheres: Any, wrap: Any) -> Any:
    def body(t: Any, hit: Any) -> Any:
        point = unit * t[:, None]
        gap = torch.minimum(((point[:, None] - spheres[:, :3]).norm(2, 2) - spheres[:, 3]).amin(1), point[:, 1] + 1)
        hit = gap < 1e-3
        t = torch.where(hit, t, t + gap)
        return (t, hit), ~hit & (t <= 20)

    def run() -> Any:
        t, hit = masked_loop(step, [zero, zero != 0], zero == 0, 128)
        return torch.where(hit, t, -1)

    unit, zero, step = direction / direction.norm(2, 1, True), direction.new_zeros(len(direction)), masked(body, wrap)
    return run


def interpolate(x: Any, knots: Any, values: Any) -> Any:
    high = torch.searchsorted(knots, x, right=True).clamp(1, len(knots) - 1)
    share = ((x - knots[high - 1]) / (knots[high] - knots[high - 1])).clamp(0, 1)
    return values[high - 1] + share * (values[high] - values[high - 1])


def prepare(name: str, arrays: Any, in_dims: Any, wrap: Any = lambda f: f, device: str = "cpu") -> Any:
    workload, tensors = globals()[name], [torch.from_numpy(a).to(device) for a in arrays]
    if name in ("piecewise", "routed_mlp", "interpolate"):
        workload = wrap(workload)
        return lambda: workload(*tensors)
    return workload(*tensors, wrap)
