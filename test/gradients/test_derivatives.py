"""The derivative in each row of the operator table against autograd, on edge values."""

import re

import pytest
import torch
from old_torch import IS_OLDEST
from runtime.helpers import script
from runtime.test_operators import edge_pairs, small_tensors

import cfopt
from runtime import expressions

TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.bfloat16: 0.1}
ON_ELEMENTS = [
    *expressions.EXACT,
    *expressions.EXACT_IN_FULL_PRECISION,
    *expressions.CLOSE,
    *expressions.split("""
    x.clamp(y, z); x.clamp(max=y); x.clamp_min(1); x.clamp_max(0); x.clamp(1, 1); torch.fmod(x, y); x % y; 0 ** x
    x.clone().clamp_(0, 1); x.clone().relu_(); x.clone().div_(y); x.masked_fill(x > z, y); torch.xlogy(2, x)
    """),
]
MORE_ON_TENSORS = expressions.split("""
    m.norm(0.5, [1]); m.norm(1.5); a.norm(-1); a.norm(float("-inf")); a.var(correction=9); m * a[:, None] + b[0]
    a.expand_as(m) @ m; m @ a.expand_as(m).t(); torch.stack([m, m.t()]) @ m; a[None, None] @ torch.stack([m, m])
    torch.embedding(m, k, 1); a.index_fill(0, k, b[0]); a.scatter(0, k, b[:3]); a.index_copy(0, k[:1], b[:1])
    torch.cosine_similarity(a * 1e-9, b, 0); torch.native_layer_norm(m, [m.size(1)], a, b, 1e-5)[0]
    torch.batch_norm(m, a, b, b.detach(), b.detach().abs() + 1, False, 0.1, 1e-5, False); a[0].sort()[0]; a[0].max(0)[0]
    """)


def weights_like(result):
    return torch.linspace(-0.7, 1.3, result.numel(), dtype=torch.float64).view(result.shape).to(result.dtype)


def autograds(function, args):
    """Of each float argument, for each sample. None if the use has no gradient."""
    rows = []
    for sample in zip(*args, strict=True):
        sample = [each.clone().requires_grad_(each.is_floating_point()) for each in sample]
        with torch.jit.optimized_execution(False):
            result = function(*sample)
        if not (isinstance(result, torch.Tensor) and result.requires_grad):
            return None
        leaves = [each for each in sample if each.requires_grad]
        rows.append(torch.autograd.grad(result, leaves, weights_like(result), materialize_grads=True))
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def assert_derivatives_match(names, uses, args, slack=1):
    """The uses share one kernel, in which each has arguments of its own."""
    wanted = {}
    for use in uses:
        try:
            found = autograds(
                script(f"def f({', '.join(names)}):\n  half = {'int(i) // 2' * ('i' in names) or 0}\n  return {use}"),
                args,
            )
        except RuntimeError:
            continue
        if found is not None and not use.startswith("a.norm(0)"):
            wanted[use] = found
    assert wanted
    floats = [name for name, each in zip(names, args, strict=True) if each.is_floating_point()]
    lines = [f"def f({', '.join('all_' * (name in floats) + name for name in names)}):"]
    lines += ["  half = int(i) // 2"] * ("i" in names)
    for number, use in enumerate(wanted):
        lines += [f"  {name} = all_{name}[{number}]" for name in floats if re.search(rf"\b{name}\b", use)]
        lines += [f"  result{number} = {use}"]
    lines += [f"  return {''.join(f'result{number}, ' for number in range(len(wanted)))}"]
    stacked = [
        torch.stack([each] * len(wanted), 1).requires_grad_() if each.is_floating_point() else each for each in args
    ]
    batched = cfopt.vmap(script("\n".join(lines)), fullkernel=True)
    results = batched(*stacked)
    leaves = [each for each in stacked if each.requires_grad]
    weights = [weights_like(each[0]).expand_as(each) for each in results]
    got = torch.autograd.grad(results, leaves, weights, materialize_grads=True)

    wrong, tolerance = [], TOLERANCES[args[0].dtype] * slack
    for number, (use, wants) in enumerate(wanted.items()):
        for name, all_uses, want in zip(floats, got, wants, strict=True):
            limit = (
                max(tolerance, 2e-5 * slack) if re.search(r"\bz\b|float\(\)|type_as|hardsigmoid", use) else tolerance
            )
            # Whether infinities cancel depends on the order of its sums.
            if "layer_norm" in use or "with_logits" in use or (IS_OLDEST and "linalg_solve" in use):
                all_uses, want = (each.where(each.isfinite(), torch.nan) for each in (all_uses, want))
            close = torch.isclose(all_uses[:, number], want, rtol=limit, atol=limit, equal_nan=True)
            if not close.all():
                row = int((~close).nonzero()[0, 0])
                sample = [each[row].tolist() for each in args[:3]]
                wrong.append(
                    f"{use} by {name}: {all_uses[row, number].tolist()}, not {want[row].tolist()}, at {sample}"[:400]
                )
    assert not wrong, "\n".join(wrong)
    return batched.explain()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_elementwise_derivatives(dtype):
    x, y, z = edge_pairs(dtype)
    z = torch.tensor([0.0, 1.0, 3.0, -1.0, torch.nan]).repeat(len(x))[: len(x)]
    assert "again" not in assert_derivatives_match("xyz", ON_ELEMENTS, (x, y, z))


LEFT_TO_ATEN = ["a.topk(2)[0]", "m.median(1)[0]", "torch.det(m[:2, :2])", "m.prod(0)", "m.cumprod(1)"]


@pytest.mark.parametrize("group", [*expressions.TENSORS, "more"])
@pytest.mark.parametrize(
    ("dtype", "n", "special"),
    [(torch.float32, 4, False), (torch.float64, 4, True), (torch.float64, 11, False), (torch.float64, 67, False)],
    ids=str,
)
def test_tensor_derivatives(group, dtype, n, special):
    uses = expressions.fitting(expressions.TENSORS.get(group, MORE_ON_TENSORS + expressions.FULL_PRECISION), n)
    if special:
        uses = [use for use in uses if not re.search(r"topk|median\(1|det\(m|prod", use)]
    assert "again" not in assert_derivatives_match("abmiks", uses, small_tensors(dtype, n, special), slack=10)


def test_half_precision():
    uses = ["torch.tanh(m @ a) * b", "torch.softmax(m, 1)", "torch.layer_norm(m, [3], a, b)", "a[k] / 3", "m.sum(0)"]
    assert_derivatives_match("abmiks", uses, small_tensors(torch.bfloat16, 3))


@pytest.mark.parametrize("use", LEFT_TO_ATEN)
def test_what_only_aten_can_choose_is_left_to_it(use):
    assert "again" in assert_derivatives_match("abmiks", [use], small_tensors(torch.float64, 4, special=True))


def test_products_with_zeros():
    a, b, m, *rest = small_tensors(torch.float64, 4)
    uses = ["m.prod()", "m.prod(0)", "m.cumprod(1)"]
    assert "again" not in assert_derivatives_match("abmiks", uses, (a, b, m.round(), *rest))


@pytest.mark.parametrize("use", ["torch.heaviside(x, y)", "x // y"])
def test_an_operator_without_a_derivative_fails_as_in_autograd(use):
    function = script(f"def f(x, y):\n  return {use}")
    x, y = torch.randn(5, requires_grad=True), torch.randn(5)
    with pytest.raises(cfopt.Refused, match="in the backward pass, it has no derivative"):
        cfopt.vmap(function, fullkernel=True)(x, y)
    with pytest.raises(RuntimeError, match="not implemented"):
        cfopt.vmap(function)(x, y).sum().backward()


@pytest.mark.parametrize(
    ("use", "dtype"),
    [("0.999 ** x", torch.bfloat16), ("0.999999 ** x", torch.float32), ("torch.xlogy(x, 1e-50)", torch.float32)],
)
def test_a_number_is_not_rounded_where_autograd_does_not_round_it(use, dtype):
    function = script(f"def f(x):\n  return {use}")
    x = torch.tensor([0, 1, 100], dtype=dtype, requires_grad=True)
    got = torch.autograd.grad(cfopt.vmap(function, fullkernel=True)(x).sum(), x)
    wanted = torch.autograd.grad(sum(eval(use, {"x": each, "torch": torch}) for each in x), x)
    torch.testing.assert_close(got, wanted, atol=0, rtol=2 * torch.finfo(dtype).eps)
