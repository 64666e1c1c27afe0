"""A compiled call behaves as any other node of autograd does."""

import gc

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from runtime.helpers import assert_same
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import cfopt
from gradients.helpers import RERUN, assert_trains, gradients, in_eager_mode, loss_of, random


def shrink(x, w):
    while x.norm() > 1:
        x = torch.tanh(x * w) * 0.7
    return x, (x * w).sum()


class Cell(torch.nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.step, self.rare = (torch.nn.Linear(width, width, dtype=torch.float64) for _ in range(2))

    def forward(self, x):
        for _ in range(6):
            x = self.step(x).tanh()
            if x[0] > 0.2:
                break
        return self.rare(x) if x[1] > 0 else x


@pytest.fixture
def inputs():
    return (random(40, 3) * 2).requires_grad_(), random(3).tanh().requires_grad_()


BATCHED, EAGER = cfopt.vmap(shrink, (0, None), fullkernel=True), in_eager_mode(shrink, (0, None))


@pytest.mark.parametrize("wrap", [lambda model: model, cfopt.script], ids=["plain", "script"])
def test_a_modules_parameters(wrap):
    with torch.jit.optimized_execution(False):
        assert_trains(wrap(Cell()), random(50, 4))


def test_the_explanation_names_parameters_by_their_paths():
    explanation = assert_trains(Cell(), random(50, 4))
    assert "self_step_weight" in explanation and "self_rare_bias" in explanation


@pytest.mark.parametrize("width", [4, 100, 300])
def test_one_sample(width):
    model = Cell(width)
    compiled = cfopt.compile(model)
    for x in random(5, width):
        assert_same(gradients(compiled, [x], model), gradients(model, [x], model))
    assert compiled.explain().startswith("One kernel" if width <= 100 else "Kernels and ATen")


def test_only_the_gradients_that_are_asked_for(inputs):
    for position, name in enumerate("xw"):
        for output in 0, 1:
            got, want = (torch.autograd.grad(f(*inputs)[output].sum(), inputs[position]) for f in (BATCHED, EAGER))
            assert_same(got, want)
            assert f"one kernel, for {name}.\n" in BATCHED.explain()


def test_a_result_without_a_history_requires_no_gradient(inputs):
    kept, cut, count = cfopt.vmap(lambda x: (x * 2, x.detach() * 2, (x > 0).sum()), fullkernel=True)(inputs[0])
    assert kept.requires_grad and not cut.requires_grad and not count.requires_grad


def test_retain_graph(inputs):
    loss = loss_of(BATCHED(*inputs))
    assert_same(torch.autograd.grad(loss, inputs, retain_graph=True), torch.autograd.grad(loss, inputs), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("samples", [40, 40_000])
def test_an_input_that_eager_mode_saves_must_not_be_written_in_between(samples):
    x, w = random(samples, 3).requires_grad_().clone(), random(3).tanh().requires_grad_()
    loss = loss_of(BATCHED(x, w))
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("samples", [9, 900])
def test_any_other_input_may_be(samples):
    def model(h, time, code):
        return torch.relu(h - code) * 2 if time < 0.5 else h.tanh()

    def run(batched):
        leaf, time, code = random(samples, 100).requires_grad_(), random(samples), random(100)
        h = leaf.clone()
        h += tree_leaves(batched(h, time, code))[0]
        time += 1
        code.data.mul_(0.5)
        return torch.autograd.grad(loss_of(h), leaf)

    assert_same(run(cfopt.vmap(model, (0, 0, None), fullkernel=True)), run(in_eager_mode(model, (0, 0, None))))


def test_a_result_has_a_history_only_if_some_sample_gives_it_one():
    def model(x):
        total = torch.zeros(())
        while x > 1:
            total, x = total + x, x / 2
        return total * 2, x.detach() if x < 0 else x

    for values, wanted in ([0.5, 3], [True, True]), ([0.5, -1], [False, True]), ([-1.0, -2], [False, False]):
        x = torch.tensor(values, requires_grad=True)
        assert [each.requires_grad for each in cfopt.vmap(model, fullkernel=True)(x)] == wanted
        assert [each.requires_grad for each in cfopt.compile(model, fullkernel=True)(x[1])] == [
            each.requires_grad for each in model(x[1])
        ]


def test_a_write_on_a_path_that_is_not_taken_spoils_nothing():
    def model(x, y):
        if y < 0:
            x.add_(1)
        return x * y

    x = random().requires_grad_()
    assert_same(torch.autograd.grad(cfopt.compile(model)(x.exp(), torch.ones_like(x)), x)[0], x.exp())


def test_a_rerun_in_inference_mode():
    x = torch.ones(2, 3, requires_grad=True)
    loss = cfopt.vmap(lambda x: x.topk(2)[0].sum(), fullkernel=True)(x).sum()
    with torch.inference_mode():
        loss.backward()
    assert x.grad.sum() == 4


def test_an_embedding_counts_the_indices_of_each_sample():
    model = torch.nn.Embedding(4, 2, scale_grad_by_freq=True, dtype=torch.float64)
    assert_trains(model, torch.tensor([[0, 0, 1], [0, 2, 2], [0, 3, 3]]), way="Sample by sample")


def test_a_result_may_be_written_and_hooked(inputs):
    def run(function):
        result = function(*inputs)[0]
        result.register_hook(lambda gradient: gradient * 3)
        return torch.autograd.grad(result.mul_(2).sum(), inputs)

    assert_same(run(BATCHED), run(EAGER))


def test_the_node_outlives_its_function(inputs):
    loss = loss_of(cfopt.vmap(shrink, (0, None))(*inputs))
    gc.collect()
    want = torch.autograd.grad(loss_of(EAGER(*inputs)), inputs)
    assert_same(torch.autograd.grad(loss, inputs, retain_graph=True), want)
    assert_same(torch.autograd.grad(loss, inputs, create_graph=True), want)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(inputs, is_reentrant):
    loss_of(checkpoint(BATCHED, *inputs, use_reentrant=is_reentrant)).backward()
    assert_same([each.grad for each in inputs], list(torch.autograd.grad(loss_of(EAGER(*inputs)), inputs)))


def test_strides_and_hooks_that_change_them():
    x, w = random(3, 40).t(), random(1).expand(3)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda saved: saved):
        assert_trains(shrink, x, w.tanh(), in_dims=(0, None))
    assert_trains(shrink, x[:1].expand(9, 3), random(9, 6).tanh()[:, ::2])
    assert_trains(shrink, random(3, 20), random(3).tanh(), in_dims=(1, None))


def test_an_empty_batch(inputs):
    x, w = inputs
    assert_same(torch.autograd.grad(loss_of(BATCHED(x[:0], w)), w), (torch.zeros_like(w),))


def test_second_order(inputs):
    def penalty(function):
        (slope,) = torch.autograd.grad(loss_of(function(*inputs)), inputs[0], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), inputs)

    assert_same(penalty(BATCHED), penalty(EAGER))
    few = inputs[0][:4].detach().requires_grad_(), inputs[1]
    assert torch.autograd.gradcheck(BATCHED, few, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(BATCHED, few)


def test_second_order_adds_no_nan_from_a_path_that_is_not_taken():
    def model(x):
        root = x.sqrt()
        return root * x if root > 1 else x * x

    x = torch.tensor([0.0, 4.0], requires_grad=True)
    (slope,) = torch.autograd.grad(cfopt.vmap(model)(x).sum(), x, create_graph=True)
    assert_same(torch.autograd.grad(slope.sum(), x)[0], torch.tensor([2, 0.375]))


def test_forward_mode(inputs):
    x, w = inputs
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        got, want = (forward_ad.unpack_dual(f(dual, w)[1]).tangent for f in (cfopt.vmap(shrink, (0, None)), EAGER))
    assert_same(got, want)


def test_a_failing_sample_raises_its_error(inputs):
    def model(x, w):
        if x[0] > 1:
            raise ValueError("too large")
        return x * w

    with pytest.raises(ValueError, match="too large"):
        cfopt.vmap(model, (0, None))(*inputs)


def test_shared_gradients_are_the_same_on_every_run_and_for_any_threads():
    model, x, threads = Cell().float(), random(20_000, 4).float(), torch.get_num_threads()
    batched = cfopt.vmap(model, fullkernel=True)
    torch.use_deterministic_algorithms(True)
    try:
        runs = []
        for count in 1, 2, 2, 2, 3, 3:
            torch.set_num_threads(count)
            results = batched(x)
            runs.append(torch.autograd.grad(results, list(model.parameters()), results.detach()))
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_num_threads(threads)
    for run in runs[1:]:
        assert_same(run, runs[0], rtol=0, atol=0)
    assert RERUN not in batched.explain()


@pytest.mark.parametrize("finds_unused", [False, True])
def test_distributed_data_parallel(tmp_path, finds_unused):
    class Batch(torch.nn.Module):
        def __init__(self, cell):
            super().__init__()
            self.cell, self.batched = cell, cfopt.vmap(cell, fullkernel=True)

        def forward(self, x):
            return self.batched(x)

    cell, x = Cell(), random(30, 4)
    with torch.no_grad():
        cell.step.weight.copy_(torch.eye(4))
        cell.step.bias.zero_()
    skips_rare = x[x[:, 1] < 0]
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(Batch(cell), find_unused_parameters=finds_unused)
        for batch in x, skips_rare, x:
            parallel.zero_grad()
            loss_of(parallel(batch)).backward()
            want = torch.autograd.grad(
                loss_of(in_eager_mode(cell)(batch)), list(cell.parameters()), materialize_grads=True
            )
            got = [torch.zeros_like(each) if each.grad is None else each.grad for each in cell.parameters()]
            assert_same(got, list(want))
    finally:
        torch.distributed.destroy_process_group()
