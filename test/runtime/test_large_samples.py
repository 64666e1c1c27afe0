"""Samples whose own elements fill the lanes."""

import pytest
import torch
from gradients.helpers import assert_trains, random

import cfopt
from runtime.helpers import assert_batches, assert_raises_alike, assert_same, script
from support import cf_opt

SPREAD = "its elements as"

OF_VECTORS = [
    "x.sin() * y + x.exp()",
    "x.sum() + y.mean() + x.var() + x.norm() + x.logsumexp(0)",
    "x.max() + y.min() + x.abs().amax() + x[y.argmax()]",
    "x.softmax(0) + y.log_softmax(0)",
    "torch.layer_norm(x, [x.size(0)], y, y)",
    "(x @ y) * x",
    "x.cumsum(0) * y.tanh()",
    "torch.where(x > y, x, y * 2) * (x > 0).sum() + (x > 9).any() + (y < 9).all()",
    "torch.cat([x[1:], y[:1]]) - x.flip(0) + y.roll(3)",
    "x[::2].sum() * x[1:].diff().sum() * y",
    "x[(y.abs() * 9).long()] + torch.arange(x.size(0))",
    "x.scatter_add(0, (y.abs() * 9).long(), x)",
    "(x * 1e9).sin() + (y * y).pow(x) + x.erfc()",
]
OF_MATRICES = [
    "x.sum(0) + y.amax(0)",
    "x - y.mean(1, keepdim=True)",
    "x.softmax(1) + y.softmax(0)",
    "x.t().contiguous().flatten() * y.flatten()",
    "x * y[0] + y[:, :1] + x.sum()",
    "x.flip([0, -1]) * y.roll([-75, 3], [0, 1]) + torch.arange(200, -3, -2)[1:]",
]


def branching(expression):
    return script(f"def f(x, y):\n  r = {expression}\n  return r if x.flatten()[0] > 0 else r * 2")


CASES = [(each, (5001,)) for each in OF_VECTORS] + [(each, (70, 101)) for each in OF_MATRICES]


@pytest.mark.parametrize("expression, shape", CASES)
def test_operators_and_their_gradients(expression, shape):
    x, y = random(3, *shape), random(4, *shape)[1:]
    assert_trains(branching(expression), x, y)
    assert_trains(branching(expression), x, y[0], in_dims=(0, None))


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float], ids=str
)
def test_dtypes(dtype):
    x, y = (torch.randint(1, 9, (3, 5003)).to(dtype) for _ in range(2))
    model = script("def f(x, y):\n  z = x.maximum(y) + x if x[0] > 4 else x * y\n  return z, z > 5, z.max(), z.sum()")
    assert SPREAD in assert_batches(model, x, y)


@pytest.mark.parametrize("size", [32, 33, 63, 64, 65, 200])
def test_one_sample_of_any_length(size):
    model = script("def f(x):\n  while x.abs().max() > 0.1:\n    x = x.tanh() * 0.8\n  return x, x.sum()")
    x, compiled = torch.randn(size), cfopt.compile(model, fullkernel=True)
    assert_same(compiled(x), model(x))
    assert SPREAD in compiled.explain()


def test_an_extreme_is_nan_wherever_that_lies():
    x = torch.randn(4, 5003)
    x[0, 0] = x[1, 77] = x[2, -1] = torch.nan
    assert SPREAD in assert_batches(script("def f(x):\n  return x.max() if x[1] > 0 else x.min()"), x)


def test_a_small_batch_gets_a_kernel_of_its_own():
    model = script("def f(x):\n  return x.cumsum(0) * x.exp() if x[0] > 0 else x")
    x, batched = torch.randn(100, 64), cfopt.vmap(model)
    assert_same(batched(x[:2]), batched(x)[:2], rtol=0, atol=0)
    assert "a batch of under" in batched.explain()


def leaves_before_the_step(x, y):
    for _ in range(6):
        if x.abs().mean() < y[0].abs():
            break
        x = x * 0.7 + y.mean()
    return x


def leaves_in_three_ways(x, y):
    for _ in range(6):
        if x[0] > 1:
            break
        x, y = y * 0.9 + x.mean(), x
        if x[1] > 0.5:
            x = x.flip(0)
            break
        if y[2] > 0.5:
            return y * 2
    return x + y


def keeps_both(x, y):
    best = y
    for _ in range(6):
        if x[0] > 1:
            best = x
            break
        x = x * 1.5
    return best - x


@pytest.mark.parametrize("size", [3, 5001])
@pytest.mark.parametrize("model", [leaves_before_the_step, leaves_in_three_ways, keeps_both])
def test_what_a_variable_holds_at_a_break(model, size):
    assert_trains(model, random(24, size), random(25, size)[1:])


def test_a_break_adds_no_variable_to_its_loop(tmp_path):
    x = torch.zeros(100)
    cfopt.capture(leaves_before_the_step, (x, x.clone())).save(tmp_path / "model.pt")
    graph = cf_opt("emit", tmp_path / "model.pt", "--spec", "f32[100],f32[100]", "--format", "graph").stdout
    (results,) = (line.split(" = ")[0] for line in graph.splitlines() if "prim::Loop" in line)
    assert results.count("Float(100") == 1


def test_elements_that_depend_on_each_other_stay_in_order():
    source = """
    def f(x):
        y, total = x.clone(), x[0] * 0
        for i in range(1, y.size(0)):
            if y[i] < y[i - 1]:
                y[i] = y[i - 1]
        for i in range(x.size(0)):
            total = total + x[i]
        return y, total
    """
    assert_batches(script(source), torch.randn(2, 8192), rtol=0, atol=0)


def test_writes_to_an_argument_and_errors():
    model = script("def f(x, i):\n  if x[0] > 0:\n    x[1:].mul_(x[i].sum())\n  return x[0]")
    x, places = torch.rand(3, 5001), torch.randint(0, 5001, (3, 99))
    assert SPREAD in assert_batches(model, x, places)
    places[1, -1] = 5001
    assert_raises_alike(model, x, places)


@pytest.mark.parametrize("size", [100, 4000, 3_000_000])
def test_a_long_float32_sum_is_within_rounding_of_the_exact_one(size):
    x = torch.tensor([[0.1], [0.7]]).repeat(1, size)
    sums = cfopt.vmap(script("def f(x):\n  return x.sum(), x.mean(), x @ x"), fullkernel=True)(x)
    exact = x.double().sum(1), x.double().mean(1), x.double().square().sum(1)
    assert_same(sums, [each.float() for each in exact], rtol=3e-7, atol=0)


def test_a_long_loop_differentiates():
    model = script("def f(x, w):\n  while x.abs().max() > 0.5:\n    x = x * 0.93 * w.cos()\n  return x")
    assert SPREAD in assert_trains(model, random(3, 40_000), random(40_000) * 0.1, in_dims=(0, None))


@pytest.mark.parametrize("shape", [(64, 300), (40, 1000), (8, 100)])
def test_threads_add_to_the_gradient_of_a_shared_vector(shape):
    model = script("def f(x, w):\n  while x.abs().max() > 1.5:\n    x = x * w\n  return x")
    assert_trains(model, random(*shape), random(shape[1]).sigmoid() * 0.4, in_dims=(0, None))


@pytest.mark.parametrize(
    "expression, shape",
    [
        ("x + w", ()),
        ("x * w", (3,)),
        ("x.t() - w", (3, 1)),
        ("torch.where(x > 0, w, x)", ()),
        ("w.expand_as(x)", (3,)),
    ],
)
def test_the_gradient_of_a_broadcast_operand_is_as_accurate_as_a_sum(expression, shape):
    model = script(f"def f(x, w):\n  return ({expression}).mean() if x[0, 0] > 0 else x.sum()")
    x, w = torch.rand(400_000, 3) + 0.1, torch.ones(shape, requires_grad=True)
    got = torch.autograd.grad(cfopt.compile(model, fullkernel=True)(x, w), w)
    assert_same(got, torch.autograd.grad(model(x.double(), w.double()), w), rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float, torch.double], ids=str)
def test_both_passes_and_all_batches_take_one_path_at_a_knife_edge(dtype):
    model = script("def f(x, w):\n  y = x / x.sum()\n  return y[0] * 0 + (w * 2 if y.sum() >= 1 else w * 3)")
    x, w = (each.to(dtype).requires_grad_() for each in (random(400, 100).abs(), torch.ones(400)))
    batched = cfopt.vmap(model)
    results = batched(x, w)
    assert set(results.tolist()) == {2, 3}
    assert_same(torch.autograd.grad(results.sum(), (w, x))[0], results)
    assert_same(torch.cat([batched(x[i : i + 1], w[i : i + 1]) for i in range(400)]), results)


def test_a_loop_with_huge_variables_trains_in_aten():
    model = script("def f(x):\n  while x[0] > 1:\n    x = x * 0.4\n  return x")
    x, compiled = torch.full((5_000_000,), 2.0, dtype=torch.double, requires_grad=True), cfopt.compile(model)
    assert torch.autograd.grad(compiled(x).sum(), x)[0].eq(0.4).all()
    assert "variables are large enough for ATen" in compiled.explain()


def test_a_transposed_sample_is_walked_as_it_lies():
    model = script("def f(x):\n  while x.abs().max() > 1:\n    x = x * 0.5 - x.mean()\n  return x")
    assert SPREAD in assert_batches(model, random(2, 300, 200).mT)


def test_draws_do_not_depend_on_how_the_batch_runs():
    batched = cfopt.vmap(script("def f(x):\n  return torch.rand_like(x) if x[0] >= 0 else x"), randomness="different")

    def drawn(count):
        torch.manual_seed(0)
        return batched(torch.zeros(count, 301))

    assert_same(drawn(1), drawn(200)[:1], rtol=0, atol=0)


def test_few_huge_samples_leave_many_threads_to_aten():
    model, x = script("def f(x):\n  return x.sin() if x.sum() > 0 else x * 2"), torch.randn(8, 300_000)
    threads = torch.get_num_threads()
    torch.set_num_threads(8)
    try:
        assert_batches(model, x)
        assert "ATen shares" in assert_batches(model, x[:1], way="Kernels and ATen")
    finally:
        torch.set_num_threads(threads)


def test_large_products_sorts_and_columns_are_left_to_aten():
    for expression in ("x.sort()[0]", "x.view(200, 200) @ x.view(200, 200)", "x.view(200, 200).sum(0)"):
        assert_batches(branching(expression), random(3, 40_000), random(3, 1), way="Kernels and ATen")
