"""The training workloads batched by hand with torch.where and differentiated by autograd."""

from typing import Any

import torch


def masked_loop(step: Any, state: Any, fixed: Any, trips: int) -> Any:
    """Run `step(*state, *fixed) -> (state, keep_going)` until every sample has stopped, and return the state.

    Samples that have stopped are masked, and dropped from the batch once they are a quarter of it.
    """
    rows, active, pieces = torch.arange(len(state[0]), device=state[0].device), None, []
    for _ in range(trips):
        new, more = step(*state, *fixed)
        if active is not None:
            new = [
                torch.where(active.view(-1, *[1] * (old.dim() - 1)), n, old) for n, old in zip(new, state, strict=True)
            ]
            more = more & active
        state, count = new, int(torch.count_nonzero(more))
        active = more if count < len(rows) else None
        if count == 0:
            break
        if count <= 0.75 * len(rows):
            kept, dropped, active = more.nonzero()[:, 0], (~more).nonzero()[:, 0], None
            pieces.append(take([rows, *state], dropped))
            (rows, *state), fixed = take([rows, *state], kept), take(fixed, kept)
    rows, *state = map(torch.cat, zip(*pieces, [rows, *state], strict=True))
    return [torch.empty_like(s).index_copy_(0, rows, s) for s in state]


def take(tensors: Any, rows: Any) -> Any:
    return [t.index_select(0, rows) for t in tensors]


def piecewise(wrap: Any, x: Any) -> Any:
    return wrap(all_arms)(x)


def all_arms(x: Any) -> Any:
    # The clamps keep the arms that are not taken from putting NaN in the gradient.
    inner = torch.where(x < -1, torch.exp(x) - 1, torch.where(x < 1, x * x * (3 - 2 * x), x.clamp(min=0.5).sqrt()))
    size = x.abs()
    return torch.where(size > 3, size.clamp(min=1).log() + 1, inner)


def kepler(wrap: Any, mean_anomaly: Any, e: Any) -> Any:
    def step(anomaly: Any, mean_anomaly: Any, e: Any) -> Any:
        delta = (anomaly - e * torch.sin(anomaly) - mean_anomaly) / (1 - e * torch.cos(anomaly))
        return [anomaly - delta], delta.detach().abs() >= 1e-12

    return masked_loop(wrap(step), [torch.where(e > 0.8, torch.pi, mean_anomaly)], [mean_anomaly, e], 50)[0]


def sinkhorn(wrap: Any, a: Any, b: Any, cost: Any) -> Any:
    def step(u: Any, v: Any, a: Any, b: Any) -> Any:
        v = b / (u @ kernel)
        u = a / (v @ kernel.T)
        with torch.no_grad():
            return [u, v], (v * (u @ kernel) - b).abs().sum(1) >= 1e-4

    kernel = torch.exp(-cost / 0.02)
    u, v = masked_loop(wrap(step), [torch.ones_like(a), torch.ones_like(b)], [a, b], 1000)
    return (u * (v @ (kernel * cost).T)).sum(1)


def halting(wrap: Any, x: Any, w_in: Any, w_state: Any, w_halt: Any) -> Any:
    def step(state: Any, mixed: Any, remaining: Any, drive: Any) -> Any:
        state = torch.tanh(torch.addmm(drive, state, w_state))
        halt = torch.sigmoid(state @ w_halt - 2)
        more = halt <= remaining - 0.01
        mixed = torch.addcmul(mixed, torch.where(more, halt, remaining)[:, None], state)
        return [state, mixed, remaining - halt], more

    zero = torch.zeros_like(x)
    mixed = masked_loop(wrap(step), [zero, zero, x.new_ones(len(x))], [x @ w_in], 32)[1]
    return (mixed - x).square().sum(1)


def prepare(name: str, arrays: Any, in_dims: Any, wanted: Any, wrap: Any = lambda f: f, device: str = "cpu") -> Any:
    def call() -> Any:
        values = workload(wrap, *tensors)
        gradients = torch.autograd.grad(values.sum(), [tensors[k] for k in wanted])
        return values.detach(), *gradients

    workload = globals()[name]
    tensors = [torch.from_numpy(a).to(device).requires_grad_(k in wanted) for k, a in enumerate(arrays)]
    return call
