"""Which calls wait for the GPU, and so cannot be in a CUDA graph."""

import warnings

import pytest
import torch

import cfopt
from device.helpers import assert_same, both_routes, capture, moved, needs_gpu, one_by_one, replayed
from device.programs import checked_root, collatz, rows, shrink

pytestmark = needs_gpu


def assert_replays(function, want, x, *others):
    own = moved(torch.zeros_like(x))
    assert_same(replayed(lambda: function(own, *others), lambda: own.copy_(x)), want)


@both_routes
def test_a_kernel_that_cannot_raise(route):
    x = rows()
    assert_replays(cfopt.vmap(route(shrink)), one_by_one(shrink, (x,)), x)
    assert_replays(cfopt.compile(route(shrink)), shrink(x), x)
    assert_replays(cfopt.vmap(route(shrink), in_dims=1), one_by_one(shrink, (x,)), x.T.contiguous())


@both_routes
def test_a_number_that_has_changed(route):
    x, batched = rows(), cfopt.vmap(route(shrink))
    for limit in 1.0, 1.5:
        batched(moved(x), limit)
    assert_replays(batched, one_by_one(shrink, (x, 2.0), (0, None)), x, 2.0)


def with_constants(x):
    return shrink(x * torch.tensor([1.0, 2.0, 3.0])), 3


@both_routes
def test_constants(route):
    x = rows()
    assert_replays(cfopt.vmap(route(with_constants)), one_by_one(with_constants, (x,)), x)


def jitter(x):
    while x.abs().max() > 1:
        x = x * torch.rand_like(x)
    return x


def test_random_numbers():
    x, batched = moved(rows()), cfopt.vmap(jitter, randomness="different")
    assert replayed(lambda: batched(x), lambda: x.mul_(9)).abs().max() <= 1


def sometimes_weighs(x, w):
    return shrink(x * w).sum() if x[0] > 0 else torch.zeros_like(x[0])


def test_a_training_step():
    x, w = rows(), torch.rand(3).requires_grad_()
    own, weight, batched = moved(-x.abs()), moved(w), cfopt.vmap(sometimes_weighs, (0, None))
    batched(moved(x), weight).sum().backward()
    own[0] = 1  # The call before the capture needs a gradient.
    got = replayed(lambda: torch.autograd.grad(batched(own, weight).sum(), weight), lambda: own.copy_(x))
    assert_same(got, torch.autograd.grad(one_by_one(sometimes_weighs, (x, w), (0, None)).sum(), w))


def warns(x):
    if x > 9:
        warnings.warn("large", stacklevel=1)
    return x * 2


def positives(x):
    return x[x > 0]


@pytest.mark.parametrize(
    "wrap, program, x, reason",
    [
        (cfopt.vmap, checked_root, torch.ones(5), "raise"),
        (cfopt.vmap, warns, torch.ones(5), "Python has to know what the samples did"),
        (lambda program: cfopt.vmap(cfopt.script(program)), warns, torch.ones(5), "it may warn"),
        (cfopt.vmap, positives, torch.ones(5, 2), "the size of a result follows the data"),
        (cfopt.vmap, lambda x: shrink(x).cpu(), torch.ones(5), "a result is on the CPU"),
        (cfopt.compile, collatz, torch.tensor(5), "a result is a Python number"),
    ],
)
def test_a_call_that_must_wait_says_why(wrap, program, x, reason):
    function, x = wrap(program), moved(x)
    function(x)
    assert f"{reason}, so each call waits for the GPU" in function.explain()
    with capture(), pytest.raises(cfopt.Error, match=f"(?=.*cannot capture).*{reason}"):
        function(x)
