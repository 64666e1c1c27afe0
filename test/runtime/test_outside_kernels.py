"""Steps that ATen runs have the typed graph's meaning too, though they do not store in place as kernels do."""

import math

import pytest
import torch

import cfopt
from runtime.helpers import assert_batches, assert_same, one_by_one, script

MATRICES = torch.linspace(-4, 5, 54).sin().view(6, 3, 3)

WRITES = {
    "through_a_view_after_another_write": """
        y = x * 2
        y.mul_(0.5)
        y[0] = torch.special.i0(y[1])
        return y""",
    "through_a_view_in_a_loop": """
        y = x.clone()
        for _ in range(40):
            y[0] = torch.special.i0(y[1].cos())
            y[1].add_(y[0])
        return y""",
}
UNDECLARED_VIEWS = [
    "torch.einsum('ij->ji', [z])",
    "torch.einsum('ii->i', [z])",
    "torch.cartesian_prod([z[0]])",
    "torch.unsafe_split(z, 2)[0]",
    "torch.unsafe_chunk(z, 2)[1]",
    "torch._unsafe_view(z, [9])",
    "z.sum_to_size([3, 3])",
    "z.dequantize()",
    "z.to_dense()",
    "z.conj_physical()",
]


@pytest.mark.parametrize("body", WRITES.values(), ids=WRITES)
def test_writes(body):
    assert_batches(script(f"\n    def f(x):{body}"), MATRICES, way="Kernels and ATen")


@pytest.mark.parametrize("view", UNDECLARED_VIEWS)
@pytest.mark.parametrize("written", ["z", "y"])
def test_a_view_that_no_schema_declares(view, written):
    f = script(f"""
        def f(x):
            z = x * 2
            y = {view}
            if x.sum() > 0:
                {written}.add_(1.0)
            return y + 1, z + 1""")
    assert_batches(f, MATRICES, way="")


def test_a_product_by_einsum_is_no_view():
    f = script("""
        def f(x, w):
            y = torch.einsum('ij,jk->ik', [x, w])
            if x.sum() > 0:
                y.add_(1.0)
            return y""")
    assert_batches(f, MATRICES, MATRICES[0], in_dims=(0, None), way="Kernels and ATen")


def test_a_slice_is_checked_even_if_only_its_size_is_used():
    f = script("def f(x, i):\n    k = int(i)\n    return x[k : k + 2].size(0) + i")
    assert_batches(f, MATRICES.to(torch.complex64), torch.tensor([0, 1, 2, 2, 0, 1]), way="")


def test_a_device_from_a_string():
    f = script("def f(x):\n    return x + torch.ones(3, device=torch.device(x.device.type))")
    assert_batches(f, MATRICES)


@pytest.mark.parametrize("use", ["sum(numbers)", "max(numbers)", "sorted(numbers)[0]"])
def test_a_list_from_tolist(use):
    f = script(f"def f(x):\n    numbers: List[int] = x.tolist()\n    return x * {use}")
    rows = (MATRICES[:, 0] * 5).long()
    assert_batches(f, rows, way="")
    assert_same([torch.stack([cfopt.compile(f)(row) for row in rows])], one_by_one(f, [rows]))


def test_attention_without_dropout_draws_nothing():
    f = script("def f(x):\n    return torch.scaled_dot_product_attention(x, x, x) if x.sum() > 0 else x")
    assert_batches(f, MATRICES, way="Kernels and ATen")


def test_samples_in_turn_write_their_arguments_and_keep_their_gradients():
    f = script("def f(x):\n    print('')\n    x[0] = 0.5\n    return x.sin()")
    batched = cfopt.vmap(f)

    def outcome(model):
        leaf = MATRICES.clone().requires_grad_()
        result = model(written := leaf.clone())
        return result, written, torch.autograd.grad(result.sum() + written.square().sum(), leaf)

    def in_one_step(x):
        x[:, 0] = 0.5
        return x.sin()

    assert_same(outcome(batched), outcome(in_one_step))
    assert batched.explain().startswith("Sample by sample")


def test_isnan_of_a_python_number():
    def f(x, factor: float):
        return x + 1 if math.isnan(factor) or math.isinf(x[0, 0].item()) else x

    assert_same(cfopt.vmap(torch.jit.script(f), (0, None), fullkernel=True)(MATRICES, math.nan), MATRICES + 1)
