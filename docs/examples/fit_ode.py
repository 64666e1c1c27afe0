"""Fits the rates of the Lotka-Volterra equations through an adaptive Runge-Kutta solver written for one trajectory."""

import torch
from torch import Tensor

import cfopt

TOLERANCE = 1e-4
TRUE_RATES = torch.tensor([1.5, 1.0, 3.0, 0.8], dtype=torch.float64)


def slope(state: Tensor, rates: Tensor) -> Tensor:
    prey, predators = state[0], state[1]
    return torch.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])])


def solve(state: Tensor, duration: Tensor, rates: Tensor) -> Tensor:
    """The state after `duration`, by Bogacki and Shampine's method. Each trajectory takes its own steps."""
    remaining, step = duration, duration / 4
    k1 = slope(state, rates)
    while remaining > 0:
        step = torch.minimum(step, remaining)
        k2 = slope(state + step / 2 * k1, rates)
        k3 = slope(state + 3 * step / 4 * k2, rates)
        proposal = state + step * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = slope(proposal, rates)
        # Detached, since the step size is the solver's choice and no part of the model.
        error = (step * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72).detach().abs().max() / TOLERANCE
        if error <= 1:
            state, k1, remaining = proposal, k4, remaining - step
        step = step * (0.9 * error ** (-1 / 3)).clamp(0.2, 5.0)
    return state


def main() -> None:
    torch.manual_seed(0)
    starts, durations = 1 + 3 * torch.rand(256, 2, dtype=torch.float64), 0.2 + torch.rand(256, dtype=torch.float64)
    try:
        torch.vmap(solve, in_dims=(0, 0, None))(starts, durations, TRUE_RATES)
    except RuntimeError as error:
        print("torch.vmap alone:", str(error).partition("\n")[0])

    solve_all = cfopt.vmap(solve, in_dims=(0, 0, None), fullkernel=True)
    observed = solve_all(starts, durations, TRUE_RATES) * (0.02 * torch.randn_like(starts)).exp()
    log_rates = torch.zeros_like(TRUE_RATES, requires_grad=True)  # Logarithms keep the rates positive.

    def misfit(ends: Tensor) -> Tensor:
        return (ends / observed[: len(ends)]).log().square().mean()

    one_by_one = misfit(torch.stack([solve(starts[i], durations[i], log_rates.exp()) for i in range(8)]))
    together = misfit(solve_all(starts[:8], durations[:8], log_rates.exp()))
    torch.testing.assert_close(together, one_by_one)
    torch.testing.assert_close(torch.autograd.grad(together, log_rates), torch.autograd.grad(one_by_one, log_rates))
    print("cfopt.vmap: the same loss and gradients as one trajectory at a time")

    optimiser, losses = torch.optim.Adam([log_rates], lr=0.1, betas=(0.9, 0.99)), []
    for epoch in range(301):
        optimiser.zero_grad()
        loss = misfit(solve_all(starts, durations, log_rates.exp()))
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if epoch % 50 == 0:
            print(f"epoch {epoch:3}: loss {losses[-1]:.5f}")

    assert losses[-1] < losses[0] / 100
    rates = log_rates.detach().exp()
    torch.testing.assert_close(rates, TRUE_RATES, rtol=0.02, atol=0)
    print(f"fitted rates {rates.round(decimals=2).tolist()}, true rates {TRUE_RATES.tolist()}")


if __name__ == "__main__":
    main()
