"""The backward of a custom autograd.Function inside a backward kernel."""

import gc

import pytest
import torch
from runtime.helpers import assert_same

import cfopt
from gradients.helpers import RERUN, assert_trains, gradients, in_eager_mode, loss_of, random


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        gradient = gradient.clone()
        gradient[x.abs() > 1] = 0
        return gradient if x[0] > 0 else gradient * 2


class Reversed(torch.autograd.Function):
    scale = 1.0

    @staticmethod
    def forward(ctx, x, alpha, other):
        ctx.alpha = alpha
        return x * other, x.exp(), x.argmax()

    @staticmethod
    def backward(ctx, first, second, _):
        return -ctx.alpha * Reversed.scale * (first + 2 * second), None, None


def quantises(x, w):
    for _ in range(4):
        x = Clipped.apply(x * w) * 0.4 + x * 0.3
        if x.sum() > 0.5:
            break
    return x


def test_a_backward_that_branches_and_writes():
    assert_trains(quantises, random(50, 3), random(3), in_dims=(0, None))


def test_several_results_a_number_from_data_and_an_input_without_a_gradient():
    def model(x, w):
        first, second, _ = Reversed.apply(x, float(x[0]), w)
        return first if x[1] > 0 else first + second

    assert_trains(model, random(50, 3), random(3), in_dims=(0, None))


def test_a_backward_reads_what_holds_when_it_runs(monkeypatch):
    def model(x):
        return Reversed.apply(x, 0.5, x)[0]

    x, batched = random(9, 3).requires_grad_(), cfopt.vmap(model, fullkernel=True)
    losses = [loss_of(each(x)) for each in (batched, in_eager_mode(model))]
    monkeypatch.setattr(Reversed, "scale", 3.0)
    assert_same(*(torch.autograd.grad(loss, x) for loss in losses))
    assert RERUN in batched.explain()


def test_the_backward_outlives_its_capture():
    x, w = random(9, 3).requires_grad_(), random(3)
    loss = loss_of(cfopt.vmap(quantises, (0, None))(x, w))
    gc.collect()
    want = torch.autograd.grad(loss_of(in_eager_mode(quantises, (0, None))(x, w)), x)
    assert_same(torch.autograd.grad(loss, x, retain_graph=True), want)
    assert_same(torch.autograd.grad(loss, x, create_graph=True), want)


def test_a_backward_with_an_effect_stays_python():
    calls = []

    class Logged(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            calls.append(1)
            return gradient * 5

    def model(x):
        return Logged.apply(x) if x > 0 else x

    assert "does more than compute gradients" in assert_trains(model, random(9), way="Kernels and ATen")
    with pytest.raises(cfopt.Refused, match="does more than compute gradients"):
        gradients(cfopt.vmap(model, fullkernel=True), [random(9)])


def test_an_error_of_the_backward_is_raised():
    class Picky(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            if gradient > 1:
                raise ValueError("too steep")
            return gradient

    results = cfopt.vmap(lambda x: Picky.apply(x), fullkernel=True)(random(9).requires_grad_())
    with pytest.raises(ValueError, match="too steep"):
        (results * 2).sum().backward()


@pytest.mark.parametrize(("width", "way"), [(3, "One kernel"), (300, "Kernels and ATen")])
def test_the_backward_of_a_shared_tensor_runs_for_each_sample(width, way):
    class Bounded(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient.clamp(-0.1, 0.1)

    def model(x, w):
        return x @ Bounded.apply(w) if x[0] > 0 else x

    assert_trains(model, random(9, width), random(width, width), in_dims=(0, None), way=way)
