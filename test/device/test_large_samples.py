"""Rows, samples that get a warp or a block, and the gradients that samples share."""

import pytest
import torch
from devices import DEVICE
from runtime.helpers import script
from runtime.test_large_samples import OF_MATRICES, OF_VECTORS, branching, leaves_in_three_ways

import cfopt
from device.helpers import assert_batches, assert_same, assert_trains, moved, needs_stand_in, traffic_of
from device.programs import shrink

ROWS, WARP, BLOCK, SUMS = "moves the rows", "a warp for each", "threads for each sample", "adds up its part"


def assert_says(explanation, *phrases):
    assert DEVICE == "cpu" or any(each in explanation for each in phrases), explanation


def doubles(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def flips(x):
    return x.flip(0) * 2 if x[0] > 0 else x + 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.half, torch.float, torch.int64], ids=str)
@pytest.mark.parametrize("length", [2, 3, 16])
def test_rows(dtype, length):
    x = torch.randint(0, 3, (300, 2 * length)).to(dtype)
    assert_says(assert_batches(flips, x[:, :length].contiguous()), ROWS)
    own = moved(x)
    assert_same(cfopt.vmap(flips)(own[:, ::2]), cfopt.vmap(flips)(x[:, ::2]))


def negates(x):
    if x[0] < 0:
        x.neg_()
    return x.sum()


def test_the_gaps_between_written_rows_stay():
    x = torch.randn(300, 8)
    own = moved(x)
    for each in x, own:
        cfopt.vmap(negates, fullkernel=True)(each[:, ::2])
        cfopt.vmap(negates, fullkernel=True)(each[:, 3:])
    assert_same(own, x)


@needs_stand_in
@pytest.mark.parametrize(
    "program, shape",
    [(flips, (512, 3)), (flips, (512, 24)), (shrink, (256, 16)), (flips, (9, 1000)), (shrink, (9, 20, 50))],
)
def test_loads_and_stores_are_coalesced(program, shape):
    x, batched = moved(4 * torch.randn(shape)), cfopt.vmap(program, fullkernel=True)
    traffic = traffic_of(lambda: batched(x))
    assert traffic.bytes >= 2 * x.nbytes and traffic.sectors * 32 <= 1.3 * traffic.bytes


CASES = [(each, (150,)) for each in OF_VECTORS] + [(each, (70, 101)) for each in OF_MATRICES]
CASES += [(each, (12, 12)) for each in ("x @ y", "torch.outer(x[0], y[1])", "x.sum(1) * y")]


@pytest.mark.parametrize("expression, shape", CASES)
def test_operators_and_their_gradients(expression, shape):
    x, y = doubles(2, *shape), doubles(*shape)
    x.view(2, -1)[:, 0] = torch.tensor([1, -1])
    assert_says(assert_trains(branching(expression), x, y, in_dims=(0, None)), WARP, BLOCK)


@pytest.mark.parametrize("size, who", [(32, WARP), (33, "for each sample"), (200, "for each sample"), (12_001, BLOCK)])
def test_a_sample_gets_as_many_threads_as_it_can_use(size, who):
    model = script("def f(x):\n  while x.abs().max() > 1:\n    x = x.tanh() * 1.2 - x.mean()\n  return x, x.sum()")
    assert_says(assert_batches(model, torch.randn(5, size), atol=1e-3), who)


def test_a_large_batch_of_short_rows_keeps_a_thread_for_each():
    x, batched = torch.randn(5000, 64), cfopt.vmap(script("def f(x):\n  return x.max() if x[0] > 0 else x.min()"))
    want = torch.where(x[:, 0] > 0, x.amax(1), x.amin(1))
    for count, who in (5000, "a thread for each"), (50, BLOCK):
        assert_same(batched(moved(x[:count])), want[:count])
        assert_says(batched.explain(), who)


def test_control_flow_around_shared_loops():
    assert_says(assert_trains(leaves_in_three_ways, doubles(12, 100), doubles(12, 100)), WARP, BLOCK)


def sinkhorn(a, b, cost):
    kernel, u, v = torch.exp(-cost), torch.ones_like(a), torch.ones_like(b)
    for _ in range(50):
        v = b / (u @ kernel)
        u = a / (kernel @ v)
        if (v * (u @ kernel) - b).abs().sum() < 1e-3:
            break
    return (u * ((kernel * cost) @ v)).sum()


@pytest.mark.parametrize("size", [6, 40])
def test_a_solver_with_a_shared_matrix(size):
    a, b, cost = doubles(5, size).softmax(1), doubles(5, size).softmax(1), doubles(size, size).abs()
    assert_says(assert_trains(sinkhorn, a, b, cost, in_dims=(0, 0, None)), SUMS)


def test_a_bad_index_in_one_thread_fails_its_sample():
    model = script("def f(x, i):\n  if x[0] > 0:\n    x[1:].mul_(x[i].sum())\n  return x[0]")
    x, places = torch.rand(3, 300), torch.randint(0, 300, (3, 99))
    assert_says(assert_batches(model, x, places), WARP, BLOCK)
    places[1, -1] = 300
    with pytest.raises(RuntimeError, match="(?s)In sample 1 .*index 300"):
        cfopt.vmap(model)(*moved((x, places)))


def damped(x, w):
    while x.abs().max() > 1:
        x = (x @ w).tanh() * 0.5 + x * 0.4
    return x.sum()


def interpolates(x, table):
    place = int(x.abs() * 50) % 299
    return table[place] * x + table[place + 1]


@pytest.mark.parametrize(
    "program, x, w",
    [
        (damped, 3 * doubles(300, 2), doubles(2, 2)),
        (damped, 3 * doubles(150, 7), doubles(7, 7)),
        (interpolates, doubles(900), doubles(300)),
        (interpolates, doubles(900), doubles(30_000)),
    ],
)
def test_the_gradient_of_a_shared_tensor(program, x, w):
    assert_trains(program, x, w, in_dims=(0, None))


@needs_stand_in
def test_a_block_adds_to_each_element_of_it_once():
    x, w = moved((3 * torch.randn(1000, 4), torch.randn(4, 4).requires_grad_()))
    loss = cfopt.vmap(script("def f(x, w):\n  return (x @ w).sum() if x[0] > 0 else w[0] @ x"), (0, None))(x, w).sum()
    blocks = 2
    assert 0 < traffic_of(loss.backward).atomics <= blocks * w.numel()
