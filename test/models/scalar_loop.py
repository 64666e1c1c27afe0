"""A scalar loop with a step count per sample and an `until` condition, written as one first types it."""

import torch

import cfopt


def scan(step, until, state, steps):
    for _ in range(steps):
        state = step(state)
        if until(state):
            break
    return state


def incomplete_gamma(a, x, steps):
    """The regularised lower incomplete gamma function, by at most `steps` terms of its series."""
    if x <= 0:
        return 0

    def add_term(state):
        divisor, term, total = state
        term = term * x / (divisor + 1)
        return divisor + 1, term, total + term

    _, _, total = scan(add_term, lambda state: state[1] < state[2] * 1e-12, (a, 1 / a, 1 / a), steps)
    return total * torch.exp(a * x.log() - x - a.lgamma())


def samples(count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    a, x = torch.rand(2, count, dtype=torch.float64) * 5
    return a + 0.5, x - 0.5, torch.randint(0, 60, (count,))


def main() -> None:
    torch.manual_seed(0)
    a, x, steps = samples(100)
    try:
        torch.vmap(incomplete_gamma)(a, x, steps)
    except RuntimeError as error:
        print("torch.vmap alone:", str(error).partition("\n")[0])

    expected = torch.tensor([incomplete_gamma(*sample) for sample in zip(a, x, steps, strict=True)], dtype=a.dtype)
    torch.testing.assert_close(torch.vmap(cfopt.lower(incomplete_gamma, strict=True))(a, x, steps), expected)
    torch.testing.assert_close(cfopt.vmap(incomplete_gamma)(a, x, steps), expected)
    converged = cfopt.vmap(incomplete_gamma)(a, x, steps + 100)
    torch.testing.assert_close(converged, torch.special.gammainc(a, x.clamp(min=0)))
    print("lowered, and on generated code: the same as one at a time, and given enough steps, as torch's gammainc")


if __name__ == "__main__":
    main()
