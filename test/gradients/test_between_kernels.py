"""Gradients of programs whose large operators run in ATen."""

import pytest
import torch
from runtime.helpers import assert_same
from torch.utils.checkpoint import checkpoint

import cfopt
from gradients.helpers import assert_trains, in_eager_mode, loss_of, random

STEPS = "Kernels and ATen"


def routed_mlp(x, up, down):
    if x[0] > 0:
        return torch.relu(x @ up[0 if x[1] > 0 else 1]) @ down[0]
    if x[1] > 0:
        return torch.relu(x @ up[2]) @ down[1]
    return torch.relu(x @ up[3]) @ down[1]


def routed_inputs():
    return random(61, 128), random(4, 128, 160) * 0.1, random(2, 160, 128) * 0.1


def test_each_side_goes_back_on_its_own_samples():
    args = routed_inputs()
    assert "each on the same samples" in assert_trains(routed_mlp, *args, in_dims=(0, None, None), way=STEPS)
    loss = loss_of(cfopt.vmap(routed_mlp, (0, None, None))(*(each.requires_grad_() for each in args)))
    with torch.profiler.profile(record_shapes=True) as profile:
        loss.backward()
    products = [each.input_shapes for each in profile.events() if each.name in ("aten::mm", "aten::bmm")]
    work = sum(torch.Size(left).numel() * right[-1] for left, right, *_ in products)
    assert work == 4 * 61 * 128 * 160  # Two layers, each with two gradients, once for each sample.


def test_kernels_and_aten_in_a_loop():
    def model(x, w):
        out = torch.zeros(3, dtype=x.dtype)
        for i in range(3):
            x = torch.tanh(x @ w)
            step = x[0]
            while step.abs() > 0.1:
                step = step * step.cos() * 0.7
            out[i] = step
            if x[1] > 0.3:
                break
        return out * x[2]

    assert "kernel for" in assert_trains(model, random(30, 200), random(200, 200) * 0.1, in_dims=(0, None), way=STEPS)


def test_a_step_whose_result_a_path_ignores_adds_no_nan():
    def model(x, w):
        y = (x @ w).sqrt()
        return y @ w if y.min() > 0 else x

    x = torch.cat([random(5, 200).abs(), torch.zeros(2, 200, dtype=torch.float64)])
    assert_trains(model, x, random(200, 200).abs(), in_dims=(0, None), way=STEPS, reruns=True)


def test_checkpointing():
    args = [each.requires_grad_() for each in routed_inputs()]
    got = checkpoint(cfopt.vmap(routed_mlp, (0, None, None)), *args, use_reentrant=False)
    want = in_eager_mode(routed_mlp, (0, None, None))(*args)
    assert_same(torch.autograd.grad(loss_of(got), args), torch.autograd.grad(loss_of(want), args))


def test_second_order_and_a_retained_graph():
    args = [each.requires_grad_() for each in routed_inputs()]

    def run(function):
        loss = loss_of(function(*args))
        first = torch.autograd.grad(loss, args, retain_graph=True)
        (slope,) = torch.autograd.grad(loss, args[0], create_graph=True)
        return first, torch.autograd.grad(slope.square().sum(), args)

    assert_same(run(cfopt.vmap(routed_mlp, (0, None, None))), run(in_eager_mode(routed_mlp, (0, None, None))))


@pytest.mark.parametrize(
    "compile_it", [lambda model: cfopt.vmap(model, (0, None)), cfopt.compile], ids=["batch", "one"]
)
@pytest.mark.parametrize("is_searched", [False, True])
def test_a_large_codebook_may_be_updated_before_the_backward_pass(compile_it, is_searched):
    def commitment(x, codes):
        nearest = (codes @ x).argmax() if is_searched else x.argmax()
        return (x - codes[int(nearest)]).square().sum().sqrt() * (2 if x[0] > 0 else 3)

    batched = compile_it(commitment)
    x, codes = random(5, 64).requires_grad_(), random(2000, 64)
    given = x[0] if compile_it is cfopt.compile else x
    eager = commitment if compile_it is cfopt.compile else in_eager_mode(commitment, (0, None))
    losses = [loss_of(each(given, codes)) for each in (batched, eager)]
    codes.data.mul_(0.5)
    assert_same(*(torch.autograd.grad(loss, x) for loss in losses))


def test_a_whole_tensor_is_overwritten_between_kernels():
    def model(x, s, m):
        out = x.clone()
        if s > 0:
            out.copy_(s)
        else:
            out[0] = torch.linalg.cholesky(m @ m.t())[2, 1]
        return out

    assert_trains(model, random(9, 5), random(9), random(9, 3, 5), way=STEPS)
