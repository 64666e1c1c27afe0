"""cf::cond, cf::while_loop and cf::check, as `lower(target="trace")` uses them."""

import subprocess
import sys
from pathlib import Path
from typing import Optional

import pytest
import torch
from devices import LIBRARIES
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import cfopt
from support import one_by_one, reloaded

STORED = Path(__file__).with_name("lowered")
BATCH = torch.tensor([[40.0, 1.0], [-1.0, 0.0], [0.5, 0.25], [3.0, 9.0]])


def functional(program):
    return reloaded(cfopt.lower(torch.jit.script(program), "trace", "functional", strict=True))


def traced(module, *sample, **options):
    return make_fx(lambda *args: module(*args), **options)(*sample)


def halves(x: Tensor):
    if x[0] > 0:
        x = x.sqrt()
    while x.sum() > 2:
        x = x / 2
        if x[1] > 1:
            return -x
    return x


def test_vmap_and_gradients():
    module = functional(halves)
    assert_close(torch.vmap(module)(BATCH), one_by_one(halves, BATCH))
    assert_close(torch.vmap(torch.vmap(module))(BATCH.view(2, 2, 2)).view(4, 2), one_by_one(halves, BATCH))

    want = one_by_one(torch.func.grad(lambda x: halves(x).sum()), BATCH)
    with torch.jit.optimized_execution(False):
        gradient = torch.func.grad(lambda x: module(x).sum())
        assert_close(one_by_one(gradient, BATCH), want)
        assert_close(torch.vmap(gradient)(BATCH), want)
        leaf = BATCH.clone().requires_grad_()
        assert_close(torch.autograd.grad(torch.vmap(module)(leaf).sum(), leaf)[0], want)


def test_a_region_names_only_the_users_lines():
    assert "<string>" not in functional(halves).code


def test_fake_tensors():
    module = functional(halves)
    with FakeTensorMode():
        result = module(torch.empty(7, dtype=torch.float64))
    assert (result.shape, result.dtype, result.device.type) == ((7,), torch.float64, "cpu")


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_a_trace_has_one_node_for_each(mode):
    graph = traced(functional(halves), BATCH[1], tracing_mode=mode)
    assert sum(node.target is torch.ops.cf.while_loop.default for node in graph.graph.nodes) == 1
    assert_close(one_by_one(graph, BATCH), one_by_one(halves, BATCH))


def takes_many_kinds(
    x: Tensor, bias: Optional[Tensor], sizes: list[int], parts: list[Tensor], pair: tuple[float, bool]
):  # noqa: UP045
    device = x.device
    if x.sum() > 0:
        with torch.no_grad():
            scale = torch.ones(sizes, device=device).sum() * pair[0]
        x = x * scale + parts[-1] * float("inf" if pair[1] else "1e16")
        if bias is not None:
            x = x + bias
    return x


@pytest.mark.parametrize("bias", [None, torch.ones(2)])
def test_operands_of_every_kind(bias):
    rest = bias, [2, 3], [torch.ones(2), torch.tensor([0.0, 1e-16])], (0.5, False)
    module = functional(takes_many_kinds)
    for x in BATCH:
        assert_close(module(x, *rest), takes_many_kinds(x, *rest))
    assert torch.is_grad_enabled()


def averages_positives(x: Tensor):
    count = len(torch.nonzero(x > 0))
    return x[x > 0].sum() / count if count > 0 else x.sum()


def test_a_length_that_is_used_up():
    graph = traced(functional(averages_positives), BATCH[0])
    batch = torch.cat([BATCH, torch.tensor([[-1.0, 5.0]])])
    assert_close(one_by_one(graph, batch), one_by_one(averages_positives, batch))


def averages_chosen(x: Tensor, chosen: Tensor):
    return x[chosen].sum() / len(x[chosen])


def test_a_mask_that_may_be_an_index_is_never_silently_fixed():
    graph = traced(functional(averages_chosen), BATCH[0], torch.tensor([True, False]))
    assert graph(BATCH[0], torch.tensor([False, True])) == 1
    with pytest.raises(RuntimeError, match="this size follows a bool index"):
        graph(BATCH[0], torch.tensor([True, True]))


def is_ragged(x: Tensor):
    return x if x.sum() > 0 else x[:1]


@pytest.mark.parametrize("strategy", ["auto", "select", "functional"])
def test_sides_that_differ_in_shape_are_refused_with_the_line(strategy):
    line = is_ragged.__code__.co_firstlineno + 1
    with pytest.raises(
        (RuntimeError, torch.jit.Error), match=rf"test_operators.py:{line}: the paths .* differ in shape"
    ):
        traced(cfopt.lower(is_ragged, "trace", strategy), BATCH[0])


def test_a_result_that_no_path_sets_for_these_shapes():
    def returns_early_if_long(x):
        if x.sum() > 0:
            if x.size(0) >= 4:
                return x * 2
        return x + 1

    assert_close(one_by_one(traced(functional(returns_early_if_long), BATCH[0]), BATCH), BATCH + 1)


def test_a_trace_checks_shapes_that_could_not_be_checked_before():
    module = functional(is_ragged)
    with torch.inference_mode():
        graph = traced(module, BATCH[0])
    with pytest.raises(RuntimeError, match="differ in shape"):
        graph(BATCH[1])


def returns_before_its_list(x: Tensor):
    if x[0] > 1:
        parts = [x[0], x[1]]
    elif x[0] > 0:
        parts = [x[1], x[0]]
    else:
        return torch.zeros(2)
    return torch.stack(parts)


def returns_before_its_draw(x: Tensor):
    if x[0] > 0:
        parts = [x[0] + 0 * torch.rand(()), x[1]]
    else:
        return torch.zeros(2)
    return torch.stack(parts)


@pytest.mark.parametrize("strategy", ["auto", "select", "functional"])
@pytest.mark.parametrize("program", [returns_before_its_list, returns_before_its_draw])
def test_a_trace_of_the_path_on_which_a_variable_has_no_value(program, strategy):
    graph = traced(cfopt.lower(program, "trace", strategy, strict=True), BATCH[1])
    assert_close(one_by_one(graph, BATCH), one_by_one(program, BATCH))


def test_a_tracer_cannot_silently_drop_gradients():
    module = functional(halves)
    with pytest.raises(RuntimeError, match="cannot record the backward pass"):
        make_fx(lambda x: torch.autograd.grad((module(x) + x).sum(), x))(BATCH[0].clone().requires_grad_())


def test_a_lowered_file_compiles_to_one_kernel():
    assert_close(cfopt.vmap(functional(halves), fullkernel=True)(BATCH), one_by_one(halves, BATCH))


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pt")), ids=lambda path: path.name)
def test_files_of_every_format_version_still_run(path):
    """Each is `halves`, as lowered when that version was current."""
    module = torch.jit.load(path)
    assert_close(one_by_one(module, BATCH), one_by_one(halves, BATCH))
    assert_close(torch.vmap(module)(BATCH), one_by_one(halves, BATCH))
    is_one_kernel = path.name != "vmap_v1.pt"
    assert_close(cfopt.vmap(module, fullkernel=is_one_kernel)(BATCH), one_by_one(halves, BATCH))


def test_another_process_needs_only_the_operator_library():
    library = LIBRARIES / "libcfopt_core.so"
    needed = subprocess.check_output(["ldd", library], text=True).lower()
    assert "libllvm" not in needed and "libpython" not in needed and "cfopt_codegen" not in needed
    program = (
        f"import torch; torch.ops.load_library({str(library)!r}); "
        f"print(torch.jit._serialization.load({str(STORED / 'trace_v1.pt')!r})(torch.tensor([16., 1.])).tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1.0, 0.25]\n"


def test_an_error_in_a_region_keeps_its_message_under_a_tracer():
    source = "def f(s, n):\n  if s:\n    if (s if s else n):\n      return s * 2\n  return s\n"
    lowered = cfopt.lower(torch.jit.CompilationUnit(source).f, "trace")
    with pytest.raises(torch.jit.Error, match="differ in dtype"):
        make_fx(lambda *args: lowered(*args))(torch.tensor(1.0), torch.tensor(1))
