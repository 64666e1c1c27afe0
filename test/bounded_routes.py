"""What the tests of bounded sizes share."""

import torch

import cfopt
from support import reloaded


def weighted(rows):
    """One number that tells the elements, their order and how many there are."""
    line = rows.reshape(-1).double()
    return (line * (torch.arange(line.size(0)) + 1.0).double().sin()).sum() + line.size(0)


def mixed_batch():
    rows = torch.randn(21, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rows[0], rows[1], rows[2] = rows[0].abs(), -rows[1].abs(), 0
    return rows


def value_and_gradient(function, batch):
    batch = batch.clone().requires_grad_()
    values = function(batch) + 0 * batch.sum(1)
    return values, torch.autograd.grad(values.sum(), batch)


def assert_follows_eager_mode(function, route, batch):
    def program(x):
        return weighted(function(x))

    if route == "kernel":
        batched = cfopt.vmap(program, fullkernel=True)
    else:
        batched = torch.vmap(cfopt.lower(reloaded(cfopt.capture(program, (batch[0],))), strict=True))
    expected = value_and_gradient(lambda rows: torch.stack([program(x) for x in rows]), batch)
    torch.testing.assert_close(value_and_gradient(batched, batch), expected)
