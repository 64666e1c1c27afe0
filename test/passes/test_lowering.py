"""The select form under torch.vmap, on what the conformance cases and the differential tester leave out."""

import math
import os
import subprocess
import sys
from typing import Optional

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import cfopt
from support import one_by_one, reloaded


def batched(program, **options):
    return torch.vmap(reloaded(cfopt.lower(torch.jit.script(program), strict=True)), **options)


def counts_elements(x: Tensor):
    return x / x.numel() if x.is_floating_point() and x.sum() > 0 else x


def zeroes_by_mask(x: Tensor):
    y = x.clone()
    if x[0] > 0:
        y[y < 0] = 0.0
    return y


def keeps_a_table_of_numbers(x: Tensor):
    counts = [0, 0, 0]
    for value in x:
        counts[int(value.abs()) % 3] += 1
    return torch.tensor(counts) * max(counts)


def merges_lists_of_unknown_length(x: Tensor):
    parts = x.unbind() if x[0] > 0 else [-part for part in x]
    return torch.stack(parts)


def updates_after_a_loop(x: Tensor):
    y = x * 1
    z = y
    while z.abs().sum() > 3:
        z = z / 2
    z += 1
    return y + z


def without_gradients(x: Tensor):
    if x[0] > 0:
        with torch.no_grad():
            scale = x.abs().max()
        x = x / scale
    return x


def uses_large_floats(x: Tensor):
    return x.long() * (1e5 * 1e5) if x[0] > 0 else x


def uses_math(x: Tensor):
    value = float(x[0])
    return x * (math.floor(value) + math.copysign(1.0, value) ** 2 + math.log(abs(value) + 1, 2))


def fills_with_a_number(x: Tensor):
    n = int(x[0] * 3)
    return torch.full([5], n) + x.masked_fill(x < 0, n).clamp(max=n) + torch.add(x, x, alpha=n)


def writes_through_a_reshape(x: Tensor):
    m = torch.outer(x, x + 1)
    chosen = m.t() * 1 if x[0] > 0 else m * 1
    chosen.reshape(-1)[1] = 5.0
    return chosen


def fills_a_fresh_tensor_without_a_branch(x: Tensor):
    y = torch.zeros(7)
    y[1:6] = x
    return y


def refines_an_optional(x: Tensor):
    bias: Optional[Tensor] = x * 2  # noqa: UP045
    for i in range(int(x[0].abs())):
        assert ((i < 9 and bool(x[1] > -99)) or bias is None) or bool(x[2] > 0)
    return x if bias is None else bias


def continues_on_a_shape(x: Tensor):
    total, trips = x, 0
    while trips < 4:
        trips += 1
        if x[0] > 0:
            pass
        elif x.size(0) != 5:
            total = -x
            continue
    return total


def leaves_only_by_a_return(x: Tensor):
    while True:
        if x.norm() < 1:
            return x
        x = x / 2


PROGRAMS = [
    leaves_only_by_a_return,
    continues_on_a_shape,
    refines_an_optional,
    writes_through_a_reshape,
    fills_a_fresh_tensor_without_a_branch,
    counts_elements,
    zeroes_by_mask,
    keeps_a_table_of_numbers,
    merges_lists_of_unknown_length,
    updates_after_a_loop,
    without_gradients,
    uses_large_floats,
    uses_math,
    fills_with_a_number,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_batch_gives_what_each_sample_does(program):
    batch = torch.randn(19, 5, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 3, 19)[:, None]
    assert_close(batched(program)(batch), one_by_one(torch.jit.script(program), batch))


def scales_a_shared_table(x: Tensor, table: Tensor, index: Tensor):
    return (table + 1).mul_(x)[index]


def test_a_program_without_control_flow_batches_too():
    batch, table, lowered = torch.rand(3, 2), torch.rand(2), batched(scales_a_shared_table, in_dims=(0, None, 0))
    assert_close(lowered(batch, table, torch.tensor([1, 1, 1])), (table[1] + 1) * batch[:, 1])
    with pytest.raises(RuntimeError, match="index 2 is out of bounds for dimension 0"):
        lowered(batch, table, torch.tensor([0, 2, 1]))


VECTOR, WIDE, ROW = torch.rand(2, 3), torch.rand(2, dtype=torch.float64), torch.rand(2, 1, 3)


@pytest.mark.parametrize(
    ("expression", "batches"),
    [
        ("torch.where(a > 0.5, a, b)", (VECTOR, WIDE)),
        ("a.lerp(-a, b)", (VECTOR, WIDE)),
        ("torch.addr(b, a, a)", (VECTOR, WIDE)),
        ("torch.ops.aten.linear(a, a.diag(), b)", (VECTOR, ROW)),
        ("torch.ops.aten.linear(a, a, b)", (VECTOR, WIDE)),
        ("torch.ops.aten.mse_loss(a, b)", (VECTOR, WIDE)),
        ("torch.ops.aten.smooth_l1_loss(a, b)", (VECTOR, WIDE)),
        ("torch.ops.aten.binary_cross_entropy_with_logits(b, a[0])", (VECTOR, WIDE)),
        ("a.select_scatter(b.float(), 0, -1) + a.slice_scatter(a[:1], 0, -1)", (VECTOR, WIDE)),
        ("b.roll(1)", (VECTOR, WIDE)),
        ("torch.ones(3).index_fill(0, torch.tensor([0]), b)", (VECTOR, WIDE)),
        ("a.index_select(0, torch.tensor(1))", (VECTOR, WIDE)),
        ("b.argmax(None, True) + b.argmin(None, True)", (VECTOR, ROW)),
    ],
)
def test_operators_that_vmap_batches_wrongly(expression, batches):
    program = torch.jit.CompilationUnit(f"def f(a, b):\n  return {expression}\n").f
    assert_close(torch.vmap(reloaded(cfopt.lower(program)))(*batches), one_by_one(program, *batches))


def names_its_number(x: Tensor):
    if x < 0:
        raise ValueError(f"got {float(x)} in place {int(x * 2)}")
    return x


def test_a_message_names_the_failing_samples_own_numbers():
    with pytest.raises(torch.jit.Error, match=r"ValueError: got -2\.75 in place -5\b"):
        batched(names_its_number)(torch.tensor([1.0, -2.75, 3.0]))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x: Tensor):
        return self.linear(x.log()) if x.min() > 0 else x

    @torch.jit.export
    def count(self, x: Tensor):
        if x > 0:
            self.calls += 1
        return x


def test_a_lowered_module_has_trainable_weights_of_its_own():
    original = Gated()
    with torch.no_grad():
        lowered = cfopt.lower(original, method="forward")
    batch = torch.tensor([[1.0, 2.0, 3.0], [-1.0, 0.0, 1.0]])
    for _ in range(3):
        lowered.zero_grad()
        torch.vmap(lowered)(batch).sum().backward()
    assert original.linear.weight.grad is None
    one_by_one(original, batch).sum().backward()
    assert_close(lowered.linear.weight.grad, original.linear.weight.grad)


@pytest.mark.parametrize("signs", [[1.0, 1.0], [1.0, -1.0]])
def test_samples_cannot_all_write_to_one_buffer(signs):
    lowered = cfopt.lower(Gated(), strict=True)
    with pytest.raises(RuntimeError, match="vmap: inplace"):
        torch.vmap(lowered.count)(torch.tensor(signs))
    assert lowered.calls == 0


def draws(x: Tensor):
    return torch.rand_like(x) if x > 0 else x


def test_vmap_rules_random_numbers():
    x = torch.tensor([1.0, 1.0, -1.0])
    with pytest.raises(RuntimeError, match="randomness"):
        batched(draws)(x)
    same, different = (batched(draws, randomness=kind)(x) for kind in ("same", "different"))
    assert same[0] == same[1] and different[0] != different[1] and same[2] == different[2] == -1


def draws_in_vain(x: Tensor):
    while torch.rand(()) < x:
        pass
    return x


def overwrites_its_draws(x: Tensor):
    unused, trips = x, 0
    while trips < 2:
        trips += 1
        for _ in range(x.dim() + 1):
            unused = torch.rand(())  # noqa: F841
    return x if x > 0 else -x


def ignores_a_helpers_draw(x: Tensor):
    draws(x)
    return x if is_wanted(True) else -x


def is_wanted(flag: bool):
    return flag


@pytest.mark.parametrize("program", [draws_in_vain, overwrites_its_draws, ignores_a_helpers_draw])
def test_the_stream_is_the_originals_where_draws_have_no_use(program):
    def next_draw(model):
        torch.manual_seed(0)
        model(torch.tensor(0.8))
        return torch.rand(())

    original = torch.jit.script(program)
    with torch.jit.optimized_execution(False):
        assert next_draw(reloaded(cfopt.lower(original, strict=True))) == next_draw(original)


def reduces(x: Tensor):
    if x.sum() > 0:
        x = torch.ops._c10d_functional.all_reduce(x, "sum", "0")
    return x


@pytest.mark.parametrize("target", ["vmap", "trace"])
def test_a_collective_is_never_run_speculatively(target):
    with pytest.warns(cfopt.LoweringWarning, match=r"test_lowering.py:\d+: this branch communicates"):
        lowered = cfopt.lower(torch.jit.script(reduces), target)
    assert lowered(torch.tensor(-1.0)) == -1


def test_lowering_twice_changes_nothing():
    twice = cfopt.lower(reloaded(cfopt.lower(updates_after_a_loop)), strict=True)
    batch = torch.tensor([[0.5, 1.0], [7.0, 9.0]])
    assert_close(torch.vmap(reloaded(twice))(batch), one_by_one(updates_after_a_loop, batch))


def test_an_error_names_its_callers_although_their_methods_were_replaced():
    """In a process of its own, whose allocator spoils freed memory."""
    program = """if True:
        import torch, cfopt
        model = cfopt.script(torch.nn.Sequential(torch.nn.Linear(3, 3)))
        model.define("def gate(self, x):\\n  return self.forward(x) if x[0] > 0 else x\\n")
        lowered = cfopt.lower(model).gate
        try:
            lowered(torch.ones(2))
        except RuntimeError as error:
            print(error)"""
    environment = os.environ | {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "in forward" in done.stdout, done.stderr


def reads_a_result_of_its_branch_in_a_loop(x, n):
    step, total = x, 2 * x
    if x.sum() > 1:
        step = x + 1
        for _ in range(x.size(0)):
            total = total + step if n > 0 else total
    return step, total


@pytest.mark.parametrize("way", ["vmap", "trace", "interpreter"])
def test_the_interpreter_does_not_free_what_a_loop_still_reads(way):
    function, args = reads_a_result_of_its_branch_in_a_loop, (torch.ones(3), torch.tensor(1))
    if way == "interpreter":
        with torch.autocast("cpu"):
            got = cfopt.compile(torch.jit.script(function))(*args)
    else:
        got = cfopt.lower(torch.jit.script(function), way, strict=True)(*args)
    torch.testing.assert_close(got, function(*args))


@pytest.mark.parametrize(
    "use", ["x.clamp(float(x[0]), 3.0)", "x.clamp_max(float(x[1]))", "x.clone().clamp_(min=float(x.median()))"]
)
def test_an_element_that_equals_a_bound_from_data_keeps_its_gradient(use):
    function = torch.jit.CompilationUnit(f"def f(x):\n  return {use}\n").f
    x = torch.tensor([[1.0, 2.0, 3.0], [0.5, 0.5, 4.0]], requires_grad=True)
    with torch.jit.optimized_execution(False):
        wanted = torch.autograd.grad(sum(function(row).sum() for row in x), x)
    got = torch.autograd.grad(torch.vmap(cfopt.lower(function, strict=True))(x).sum(), x)
    torch.testing.assert_close(got, wanted)
