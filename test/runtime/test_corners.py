"""Forms of operators, and kinds of aliasing, in which the obvious translation is not ATen's answer."""

import math

import pytest
import torch

import cfopt
from runtime.helpers import assert_batches, assert_raises_alike, assert_same, one_by_one, script

X = torch.tensor([[1.0, 2, 3, 4], [-1, -2, -3, -4], [2, 1, 0, 5]])
# Whether LAPACK finds the first to be singular depends on the processor.
SINGULAR = torch.tensor([[[3, 6], [1, 2]], [[2, 4], [1, 2]]], dtype=torch.float64)
ANY_WAY = ""


def function_of(statements, count):
    *body, result = statements.split("; ")
    return script("\n  ".join([f"def f({', '.join('xyz'[:count])}):", *body, f"return {result}"]))


def batch(value, dtype=None):
    return torch.as_tensor(value, dtype=dtype)[None]


RESULTS = {
    "x.argsort()": [batch(torch.zeros(17))],
    "x.sort(descending=True)[1]": [batch([math.nan] * 8 + list(range(9)))],
    "torch.det(x) == 0": [SINGULAR],
    "torch.det(x)": [batch([[0, 1], [math.nan, 2]])],
    "x.index_add(0, y, z)": [
        batch(torch.zeros(2, 2), torch.bfloat16),
        batch([0] * 400),
        batch(torch.ones(400, 2), torch.bfloat16),
    ],
    "x.prod()": [batch([300, 300, 1e-3], torch.float16)],
    "x.mean(dtype=torch.float16)": [batch([1e5, -1e5, 3])],
    "rows = [x[0], x[1]]; rows.sort(); rows[0]": [batch([2.0, 1.0])],
    "torch.linear(x, y, z)": [batch(torch.zeros(2, 3, 4)), batch(torch.zeros(6, 4)), batch(torch.arange(6.0)[:, None])],
    "x.add_(1); torch.zeros(2, dtype=torch.int32).fill_(y)": [batch(0.0), batch(2**40)],
    "x.add_(1); torch.full([2], int(y), dtype=torch.uint8)": [batch(0.0), batch(-1)],
    "x.add_(1); torch.where(x > 5, y, float(z))": [batch(0.0), batch([1.0], torch.float16), batch(1e9)],
    "x.add_(1); torch.linalg_solve(y, y[0])": [batch(0.0), batch([[2.0, 1], [1, 3]])],
    "torch.l1_loss(x, y, 2)": [batch([1, 2], torch.uint8), batch([2, 1], torch.uint8)],
    "x ** 2.00000001, x ** 16777217": [batch(-1.0)],
    "torch.addmm(x, x, x, beta=0, alpha=1e-7)": [batch([[200.0]], torch.float16)],
    "torch.logit(x, 0.7)": [batch(0.1)],
}
if torch.__version__ >= "2.14":  # Older releases of ATen may not have it.
    RESULTS["x.nansum(dtype=torch.int64)"] = [batch([1.5, math.nan, 2])]

ERRORS = {
    "torch.inverse(x)": [SINGULAR],
    "x[y > 0] = z; x": [batch([0, 0], torch.int8), batch([1, 0]), batch(300)],
    "x ** int(y)": [batch(3, torch.uint8), batch(-1)],
}

# torch.i0 has no translation, which makes these kernels and ATen at best.
ALIASES = {
    "view_as": "y = torch.i0(x); if x[0] > 0:;   y.view_as(x).add_(torch.i0(x)); y",
    "strides": "t = ((x * 2 + 1) * x - 3)[::2]; e = torch.i0(t); u = t.contiguous(); u.add_(e); t, u",
    "expanded": "y = ((x * 2 + 1) * x - 3)[:1].expand(4); y[0] = torch.i0(x)[0]; y",
    "merged": "y = x[:1].clone().expand(4) if x[0] > 0 else x.clone(); y[0] = 50.0; y",
    "carried": "y = x.clone(); for i in range(int(x[0])):;   y = (y[:1] + 1).expand(4); y[0] = 50.0; y",
    "shared_list": "g = torch.where(torch.arange(3) > 0)[0]; g[0] = x.argmax(); g",
}


@pytest.mark.parametrize("text", RESULTS)
def test_the_result_is_atens(text):
    assert_batches(function_of(text, len(RESULTS[text])), *RESULTS[text], way=ANY_WAY)


@pytest.mark.parametrize("text", ERRORS)
def test_the_error_is_atens(text):
    assert_raises_alike(function_of(text, len(ERRORS[text])), *ERRORS[text])


def test_a_long_sort_without_ties_stays_in_the_kernel():
    assert_batches(function_of("x.argsort()", 1), torch.stack([torch.randperm(40) for _ in range(5)]).float())


@pytest.mark.parametrize("name", ALIASES)
def test_a_write_is_seen_under_every_name(name):
    function = function_of(ALIASES[name], 1)
    assert_batches(function, X, way=ANY_WAY)
    assert_same(cfopt.compile(function)(X[0]), function(X[0]))


def test_lowering_reports_a_write_to_a_merged_expanded_tensor():
    with pytest.raises(cfopt.Refused, match="written in place"):
        cfopt.lower(function_of(ALIASES["carried"], 1), strict=True)


@pytest.mark.parametrize("use", ["x.clamp(max=y)", "torch.where(x > 0, x, y)", "x.addcmul(x, y)", "y.addcdiv(x, y)"])
def test_a_0d_operand_yields_its_dtype_outside_a_kernel(use):
    function = function_of(f"{use} if y > 0 else x", 2)
    args = torch.randn(3, 5000), torch.tensor([1, -1, 2], dtype=torch.float64)
    assert_batches(function, *args, way=ANY_WAY)
    assert_same([torch.vmap(cfopt.lower(function))(*args)], one_by_one(function, args))


def test_none_and_a_shared_tensor_do_not_share_a_plan():
    function = script("""
        def f(x, total: Optional[Tensor]):
            if total is not None:
                total[0] += x.sum()
            return torch.i0(x)""")
    batched = cfopt.vmap(function, in_dims=(0, None))
    batched(X, None)
    batched(X, total := torch.zeros(1))
    assert total == X.sum()


def test_no_result_is_a_view_of_an_argument():
    x, shared = X[:1].clone(), torch.ones(4)
    for result in cfopt.vmap(function_of("torch.i0(x), x, y", 2), in_dims=(0, None))(x, shared):
        result.zero_()
    assert_same([x, shared], [X[:1], torch.ones(4)])


def test_gradients_that_the_program_asks_for_pass_no_kernel():
    function = function_of(
        "z = x.detach().requires_grad_(True); torch.autograd.grad([(z * z * 3 + z).sum() + torch.i0(z).sum()], [z])", 1
    )
    assert_same(cfopt.compile(function)(X[0]), function(X[0]))


class Scale:
    def __init__(self, weight: torch.Tensor):
        self.weight = weight


def shrink(x, scale: Scale):
    y = x * scale.weight
    while y.abs().sum() > 1:
        y = y * 0.5
    return y


def test_gradients_reach_a_tensor_inside_an_object():
    batched, scale = cfopt.vmap(torch.jit.script(shrink)), Scale(torch.ones(4, requires_grad=True))
    totals = batched(X, scale).sum(), sum(shrink(x, scale).sum() for x in X)
    assert_same(*(torch.autograd.grad(total, scale.weight) for total in totals))


def test_an_exponent_that_is_whole_only_as_a_float32_may_come_at_run_time():
    batched = cfopt.vmap(script("def f(x, p: float):\n  return x ** p"), (0, None))
    x = torch.tensor([-2.0, 3.0])
    for p in 1.7, 1.9, 2.0000000000000004:
        assert_same(batched(x, p), torch.stack([each**p for each in x]))
