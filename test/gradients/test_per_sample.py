"""torch.func.grad inside a compiled program."""

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from runtime.helpers import assert_same, samples
from torch.utils._pytree import tree_leaves

import cfopt
from gradients.helpers import assert_trains, in_eager_mode, random


def loss(w, x):
    while x.norm() > 1:
        x = torch.tanh(x @ w) * 0.4
    if x[0] > 0:
        return x.abs().sqrt().sum()
    return (x * w[0]).square().sum()


def assert_batches(function, *args, in_dims, way="One kernel"):
    batched = cfopt.vmap(function, in_dims)
    got, want = tree_leaves(batched(*args)), in_eager_mode(function, in_dims)(*args)
    assert_same(got, want)
    assert [each.requires_grad for each in got] == [each.requires_grad for each in want]
    assert batched.explain().startswith(way), batched.explain()


def test_per_sample_gradients_are_one_kernel():
    w, x = random(3, 3), random(50, 3) * 2
    assert_batches(torch.func.grad(loss), w, x, in_dims=(None, 0))
    batched = cfopt.vmap(torch.func.grad(loss), (None, 0), fullkernel=True)
    batched(w, x)
    with torch.profiler.profile() as profile:
        batched(w, x)
    assert {each.name for each in profile.events() if each.name.startswith("aten::")} <= {"aten::empty"}


def test_argnums_aux_and_value():
    def with_aux(w, x):
        return loss(w, x), {"norm": x.norm()}

    w, x = random(3, 3), random(50, 3) * 2
    assert_batches(torch.func.grad(with_aux, argnums=(1, 0), has_aux=True), w, x, in_dims=(None, 0))
    with torch.no_grad():
        assert_batches(torch.func.grad_and_value(loss, argnums=-1), w, x, in_dims=(None, 0))
    assert_batches(torch.func.grad(cfopt.script(loss)), w, x, in_dims=(None, 0))


@pytest.mark.parametrize(("width", "way"), [(4, "One kernel"), (200, "torch.vmap over the select form")])
def test_the_parameters_of_a_module(width, way):
    model = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 1)).double()

    def huber(parameters, x):
        error = torch.func.functional_call(model, parameters, (x,))[0] - x[0]
        return error.square() if error.abs() < 1 else error.abs()

    parameters, x = {name: each.detach() for name, each in model.named_parameters()}, random(9, width)
    batched = cfopt.vmap(torch.func.grad(huber), (None, 0))
    got = batched(parameters, x)
    for row, (sample,) in enumerate(samples([x])):
        assert_same({name: each[row] for name, each in got.items()}, torch.func.grad(huber)(parameters, sample))
    assert batched.explain().startswith(way), batched.explain()


def test_gradient_descent_inside_a_loop():
    def descend(w, x):
        for _ in range(20):
            slope = torch.func.grad(loss, 1)(w, x)
            if slope.norm() < 0.3:
                break
            x = x - 0.05 * slope / slope.norm()
        return x

    assert_batches(descend, random(3, 3), random(20, 3), in_dims=(None, 0))


def test_gradients_of_per_sample_gradients():
    assert_trains(torch.func.grad(loss), random(3, 3), random(9, 3) * 2, in_dims=(None, 0), reruns=True)
    second = torch.func.grad(torch.func.grad(lambda x: x**3 if x > 0 else x.sin()))
    assert_batches(second, random(9), in_dims=(0,), way="")


def test_an_error_names_its_sample():
    def picky(x):
        if x > 0:
            raise ValueError("positive")
        return x * x

    with pytest.raises(ValueError, match="positive"):
        cfopt.vmap(torch.func.grad(picky))(torch.tensor([-1.0, 2.0]))
    with pytest.raises(RuntimeError, match="scalar"):
        cfopt.vmap(torch.func.grad(torch.sin))(torch.zeros(2, 2))


@pytest.mark.parametrize("size", [3, 30_000])
def test_in_inference_mode(size):
    slope = torch.func.grad(lambda x: x.sin().sum() if x[0] > 0 else x.square().sum())
    with torch.inference_mode():
        x = random(4, size)
        want = torch.where(x[:, :1] > 0, x.cos(), 2 * x)
        assert_same(cfopt.vmap(slope)(x), want)
        assert_same(cfopt.compile(slope)(x[0]), want[0])


def test_under_forward_mode():
    x, slope = random(3), cfopt.compile(torch.func.grad(lambda x: x.sin().sum()))
    slope(x)
    with forward_ad.dual_level(), pytest.raises(cfopt.Refused, match="under forward-mode autograd"):
        slope(forward_ad.make_dual(x, torch.ones_like(x)))


def test_the_select_form_adds_no_nan():
    def model(x):
        root = x.sqrt()
        return root.sum() if root.min() > 0 else x.sum()

    x = torch.stack([torch.zeros(5000), torch.ones(5000)])
    assert_same(cfopt.vmap(torch.func.grad(model))(x), 1 - x / 2)
