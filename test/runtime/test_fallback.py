"""Programs that are not one kernel: kernels and ATen, the select form, and the interpreter."""

import pytest
import torch
from torch import nn

import cfopt
from runtime.helpers import assert_batches, assert_raises_alike, assert_same, one_by_one, script

MIXED = {
    "routed": """
        if x[0] > 0:
            return torch.relu(x @ w[0]) if x[1] > 0 else x @ w[1]
        return x""",
    "expert_by_index": """
        return x @ w[int(x[:2].argmax())] + 1""",
    "loop_with_a_product": """
        trips = 0
        while x.abs().max() > 0.5:
            x = torch.tanh(w[0] @ x)
            trips += 1
        return x, trips""",
    "steps_for_each_sample": """
        for i in range(int(x[0].abs() * 3)):
            if x[1] > 1:
                break
            x = w[i % 2] @ x + 0.1
        return x""",
    "kernel_between_products": """
        h = w[0] @ x
        t = h[0].abs() + 0.1
        while t < 10:
            t = t * 1.5
        return w[1] @ (h * t)""",
    "writes_under_a_branch": """
        y = torch.zeros(2, 160)
        if x[0] > 0:
            y[0] = w[0] @ x
            y[1, 3] = y[0, 2]
            x.mul_(2)
        return y + x""",
    "writes_through_views_in_a_loop": """
        y = torch.zeros(3, 160)
        row = y[1]
        for i in range(int(x[0].abs() * 3)):
            y[i % 3] += w[0] @ row + x
            y.t()[5].mul_(2)
        return y + row""",
    "vmap_promotes_it_wrongly": """
        return torch.lerp(w[0] @ x, x, x[0].double())""",
    "list_of_results": """
        parts: List[Tensor] = []
        for i in range(2):
            parts.append(w[i] @ x if x[i] > 0 else x)
        return torch.stack(parts)""",
    "operator_without_a_kernel": """
        m = x[:4].view(2, 2)
        return torch.linalg_cholesky(m @ m.t() + torch.eye(2)) if x[5] > 0 else m""",
}


def function_of(body):
    return script(f"    def f(x, w):{body}")


def arguments():
    torch.manual_seed(0)
    return torch.randn(37, 160), torch.randn(2, 160, 160) / 20


@pytest.mark.parametrize("name", MIXED)
def test_kernels_and_aten(name):
    assert_batches(
        function_of(MIXED[name]), *arguments(), in_dims=(0, None), way="Kernels and ATen", rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("name", MIXED)
def test_kernels_and_aten_for_one_sample(name):
    function, (batch, w) = function_of(MIXED[name]), arguments()
    compiled = cfopt.compile(function)
    for x in batch[:8]:
        ours, theirs = x.clone(), x.clone()
        assert_same((compiled(ours, w), ours), (function(theirs, w), theirs), rtol=1e-4, atol=1e-4)
    assert compiled.explain().startswith("Kernels and ATen")


def test_a_costly_side_runs_on_its_own_samples():
    x, w = arguments()
    explanation = assert_batches(
        function_of(MIXED["routed"]), x, w, in_dims=(0, None), way="Kernels", rtol=1e-4, atol=1e-4
    )
    assert f"ATen for aten::matmul, on {int(((x[:, 0] > 0) & (x[:, 1] > 0)).sum())} samples" in explanation


def test_the_first_failing_sample_decides_the_error():
    function = function_of("""
        if x[0] > 0:
            assert (w[0] @ x)[0] < 0.3, "first"
        else:
            assert (w[1] @ x)[0] < 0.3, "second"
        return x""")
    x, w = arguments()
    for start in range(6):
        assert_raises_alike(function, x[start:], w, in_dims=(0, None))


def test_an_error_of_aten_is_the_samples_own():
    function = script("def f(m):\n  return torch.linalg_cholesky(m) if m[0, 1] == 0 else m")
    assert_raises_alike(function, torch.stack([torch.eye(2), torch.ones(2, 2), -torch.eye(2)]))


def test_writes_happen_once_when_a_faster_way_gives_up():
    function = script("def f(x):\n  x.add_(1)\n  return x[x > 1].cummax(0)[0].sum() if x[0] > 0 else x.max()")
    assert_batches(function, torch.randn(9, 5), way="Sample by sample")


def test_forward_mode_goes_through_the_select_form():
    function = script("def f(x, w):\n  return (x * w).log().sum() if x.min() > 0 else (x * w).sum()")
    x, w = torch.randn(20, 2, requires_grad=True), torch.rand(2)
    batched = cfopt.vmap(function, (0, None))
    (want,) = torch.autograd.grad(one_by_one(function, (x, w), (0, None))[0].sum(), x)
    assert_same(torch.func.jacfwd(lambda x: batched(x, w).sum())(x), want)
    assert "select form" in batched.explain()
    with pytest.raises(cfopt.Refused, match="under a transform"):
        torch.func.jacfwd(lambda x: cfopt.vmap(function, (0, None), fullkernel=True)(x, w).sum())(x)


def test_under_other_transforms():
    function = script("def f(x):\n  return x * x if x > 0 else -x")
    x = torch.randn(3, 5)
    want = torch.where(x > 0, x * x, -x)
    assert_same(torch.vmap(cfopt.vmap(function))(x), want)
    assert_same(torch.vmap(cfopt.compile(function))(x[0]), want[0])
    with torch.autograd.forward_ad.dual_level():
        dual = cfopt.vmap(function)(torch.autograd.forward_ad.make_dual(x[0], torch.ones(5)))
        assert_same(torch.autograd.forward_ad.unpack_dual(dual).tangent, torch.where(x[0] > 0, 2 * x[0], -1))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))
        self.calls = 0

    def forward(self, x):
        if self.training:
            self.calls += 1
            self.total += x
        return self.total if x > 0 else x


def test_shared_state_is_updated_sample_by_sample():
    ours, theirs, x = torch.jit.script(Counting()), torch.jit.script(Counting()), torch.randn(9)
    batched = cfopt.vmap(ours)
    assert_same(batched(x), one_by_one(theirs, (x,))[0])
    assert (ours.calls, ours.total) == (9, theirs.total)
    assert batched.explain().startswith("Sample by sample")


def test_a_write_to_a_shared_argument_is_seen_by_later_samples():
    function = script("def f(x, total):\n  total += x\n  return total * 1")
    assert_batches(function, torch.randn(9), torch.zeros(()), in_dims=(0, None), way="Sample by sample")


@pytest.mark.parametrize("body", ["x + torch.rand_like(x)", "x + torch.rand_like(x) + x[x > 1].sum()"])
def test_randomness(body):
    function, x = script(f"def f(x):\n  return {body}"), torch.zeros(6, 2)
    with pytest.raises(cfopt.Error, match="randomness"):
        cfopt.vmap(function)(x)
    assert len(cfopt.vmap(function, randomness="same")(x).unique(dim=0)) == 1
    assert len(cfopt.vmap(function, randomness="different")(x).unique(dim=0)) == 6


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("x if x[0] > 0 else x[:1]", "shape"),
        ("x if x[0] > 0 else x.long()", "dtype"),
        ("[x] * int(x[0] > 0)", "length"),
    ],
)
def test_results_that_cannot_be_stacked(result, cause):
    with pytest.raises(cfopt.Error, match=f"cannot be stacked: sample 0 gives .*{cause}.*sample 1"):
        cfopt.vmap(script(f"def f(x):\n  return {result}"))(torch.tensor([[1.0, 2.0], [-1.0, 2.0]]))
