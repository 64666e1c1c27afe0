"""Gradients of a batch, where one sample's path could spoil another's."""

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

import cfopt
from support import one_by_one, reloaded


def repairs_a_logarithm(x: Tensor, weight: Tensor):
    y = x.log()
    if y.isnan().any() or y.isinf().any():
        y = x * 3
    return y


def ignores_a_product(x: Tensor, weight: Tensor):
    y = (weight @ x.log()).softmax(0)
    return y if x.min() > 0 else x


def ignores_a_concatenation(x: Tensor, weight: Tensor):
    y = torch.cat([x[:1].sqrt(), x[1:] * weight[0, 0]])
    return x if y.isnan().any() or x[0] == 0 else y


def ignores_a_branch(x: Tensor, weight: Tensor):
    y = x.sqrt() if x[1] > 0 else x * weight[0]
    return y * 2 if x[0] > 0 else x


def ignores_a_loop(x: Tensor, weight: Tensor):
    y = x
    while y[1] > 1.5:
        y = y.sqrt()
    return y * weight[1] if x[0] > 0 else x


def overwrites_what_another_sample_needs(x: Tensor, weight: Tensor):
    y, order = x.sin() * weight[0], (x > 1).long()
    picked = y[order] + torch.where(order > 0, x, y).gather(0, order)
    if x[0] > 0:
        return picked
    x[0] = 2.0
    order.zero_()
    return x * x


def overwrites_on_a_later_trip(x: Tensor, weight: Tensor):
    total = torch.zeros_like(x)
    for trip in range(2):
        if x[0] > 0:
            total = total + x * x
        elif trip == 1:
            x[1] = 3.0
    return total + x


def branches_under_no_grad(x: Tensor, weight: Tensor):
    y = weight @ x
    with torch.no_grad():
        scale = y.abs().sum()
        if x.dim() == 1:
            with torch.no_grad():
                if x[0] > 0:
                    y = y / scale
        scale = scale + y.sum()
    return y * x * scale


def loops_under_no_grad(x: Tensor, weight: Tensor):
    y = x * weight[0]
    with torch.no_grad():
        while y.abs().max() > 4:
            if y[0] > 0:
                break
            y = y / 2
    return y * x


IGNORING = [repairs_a_logarithm, ignores_a_product, ignores_a_concatenation, ignores_a_branch, ignores_a_loop]
UNTRACKED = [branches_under_no_grad, loops_under_no_grad]
OVERWRITING = [overwrites_what_another_sample_needs, overwrites_on_a_later_trip]


@pytest.mark.parametrize(
    ("program", "target"),
    [(each, "vmap") for each in IGNORING + UNTRACKED + OVERWRITING]
    + [(each, "trace") for each in IGNORING + UNTRACKED],
)
def test_a_batch_has_the_gradients_of_its_samples(program, target):
    batch = torch.tensor([[2.0, 3.0], [0.0, 4.0], [-1.0, 2.0], [0.5, 0.25]], requires_grad=True)
    weight = torch.tensor([[1.0, -2.0], [0.5, 3.0]], requires_grad=True)

    def gradients(results):
        return torch.autograd.grad(results.square().sum(), (batch, weight), materialize_grads=True)

    wanted = gradients(one_by_one(lambda x: program(x.clone(), weight), batch))
    assert all(each.isfinite().all() for each in wanted)
    with torch.jit.optimized_execution(False):
        lowered = reloaded(cfopt.lower(program, target, strict=True))
        assert_close(gradients(torch.vmap(lowered, (0, None))(batch.clone(), weight)), wanted)
