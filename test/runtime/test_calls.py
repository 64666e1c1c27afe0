"""Arguments, results, state, and life in a process."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

import cfopt
from runtime.helpers import assert_batches, assert_same, script


def halve(x, limit=1.0, by=2):
    while x.abs().sum() > limit:
        x = x / by
    return x


def halved(batch, *args, **kwargs):
    return torch.stack([halve(x, *args, **kwargs) for x in batch])


LAYOUTS = {
    "contiguous": (lambda t: t, 0),
    "batch_last": (lambda t: t, -1),
    "batch_in_the_middle": (lambda t: t, 1),
    "transposed": (lambda t: t.mT, 0),
    "sliced": (lambda t: t[1::2, :2, 1::2], 0),
    "expanded_batch": (lambda t: t[:1].expand(9, -1, -1), 0),
    "expanded_sample": (lambda t: t[:, :1].expand(-1, 3, -1), 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(layout):
    view, dim = LAYOUTS[layout]
    batched = cfopt.vmap(halve, dim, out_dims=1, fullkernel=True)
    for size in 5, 12:
        x = view(torch.randn(size, 4, 6).movedim(0, dim).contiguous())
        assert_same(batched(x), halved(x.unbind(dim)).movedim(0, 1))


@pytest.mark.parametrize("size", [0, 1, 7, 65, 100_003])
def test_any_batch_size(size):
    x = torch.randn(size)
    assert_same(cfopt.vmap(script("def f(x):\n  return x if x > 0 else -x"), fullkernel=True)(x), x.abs())


def test_numbers_keywords_and_defaults_are_shared():
    batched, x = cfopt.vmap(halve, fullkernel=True), torch.randn(9, 3) * 9
    for limit in 1.0, 0.5, 0.25, 3.0:
        assert_same(batched(x, limit), halved(x, limit))
    assert_same(batched(x, by=3), halved(x, by=3))
    assert_same(batched(x, limit=torch.tensor(2.0)), halved(x, 2.0))


def test_a_number_that_sets_a_shape_gets_a_kernel_for_each_value():
    batched, x = cfopt.vmap(script("def f(x, n: int):\n  return x[:n]"), fullkernel=True), torch.randn(3, 5)
    for n in 1, 2, 3, 2:
        assert_same(batched(x, n), x[:, :n])


class Extremes(NamedTuple):
    low: Tensor
    high: Tensor


def extremes(pair: tuple[Tensor, Tensor], more: list[Tensor]):
    a, b = pair[0] + more[0], pair[1] + more[1]
    return (Extremes(a, b) if a < b else Extremes(b, a)), {"swapped": bool(a >= b)}, None, [3]


def test_containers():
    a, b, c, d = torch.randn(5), torch.randn(()), torch.randn(5), torch.randn(5)
    found, flags, nothing, numbers = cfopt.vmap(extremes, ((0, None), 0), fullkernel=True)((a, b), [c, d])
    assert_same((found.low, found.high), (torch.minimum(a + c, b + d), torch.maximum(a + c, b + d)))
    assert_same((flags, nothing, numbers), ({"swapped": a + c >= b + d}, None, [torch.full([5], 3)]))


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        ({}, (torch.ones(3), torch.ones(4)), "'y' has 4 samples"),
        ({}, (torch.ones(3), torch.ones(())), "dimension 0 of 'y'"),
        ({"in_dims": None}, (torch.ones(3), torch.ones(3)), "no argument has a batch dimension"),
        ({"in_dims": (0,)}, (torch.ones(3), torch.ones(3)), "in_dims has 1 entries"),
        ({"in_dims": "0"}, (), "give an int"),
        ({"out_dims": 2}, (torch.ones(3), torch.ones(3)), "out_dims must be"),
        ({"randomness": "some"}, (), "randomness"),
    ],
)
def test_bad_batches(options, args, message):
    with pytest.raises(cfopt.Error, match=message):
        cfopt.vmap(script("def f(x, y):\n  return x + y"), **options)(*args)


def test_written_arguments():
    function = script("def f(x, y):\n  if x[0] > 0:\n    x.add_(1)\n  return x + y")
    batched, x = cfopt.vmap(function, 1), torch.randn(3, 8)
    assert_batches(function, x, torch.randn(3, 8), in_dims=1)
    version = x._version
    batched(x, torch.randn(3, 8))
    assert x._version > version

    want = (x + (x[0] > 0)).t() * 2
    assert_same(batched(x, x), want)
    assert "shares memory" in batched.explain()


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.threshold = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.0)), 0.0
        self.register_buffer("hits", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        if x.sum() > self.threshold:
            if self.training:
                self.hits.add_(1)
            return self.inner(x)
        return x

    @torch.jit.export
    def twice(self, x):
        return self.forward(self.forward(x))


@pytest.mark.parametrize("prepare", [torch.jit.script, lambda module: module], ids=["scripted", "plain"])
@torch.no_grad()
def test_state_is_read_at_each_call(prepare):
    model, x = prepare(Gate().eval()), torch.randn(11, 3)
    batched = cfopt.vmap(model, fullkernel=True)
    for change in (
        lambda: None,
        lambda: next(model.parameters()).mul_(2),
        lambda: setattr(model, "threshold", 1.0),
        lambda: setattr(next(model.inner.children()), "bias", nn.Parameter(torch.ones(3))),
    ):
        change()
        assert_same(batched(x), torch.stack([model(row) for row in x]))
    assert_same(cfopt.vmap(model, method="twice")(x), torch.stack([model.twice(row) for row in x]))
    model.train()
    with pytest.raises(cfopt.Refused, match="all samples share"):
        batched(x)


@torch.no_grad()
def test_compile_updates_buffers():
    model, x = torch.jit.script(Gate()), torch.randn(11, 3)
    compiled = cfopt.compile(model, fullkernel=True)
    for row in x:
        compiled(row)
    assert model.hits == (x.sum(1) > 0).sum()


def test_frozen_module():
    assert_batches(torch.jit.freeze(torch.jit.script(Gate().eval())), torch.randn(11, 3))


def test_default_dtype_is_followed():
    batched = cfopt.vmap(script("def f(n):\n  return n / 2"), fullkernel=True)
    assert batched(torch.arange(3)).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert batched(torch.arange(3)).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("make", [lambda: halve, lambda: cfopt.script(halve), lambda: torch.jit.script(Gate().eval())])
@torch.no_grad()
def test_pickles(make):
    batched, x = cfopt.vmap(make(), 1, fullkernel=True), torch.randn(3, 9)
    assert_same(pickle.loads(pickle.dumps(batched))(x), batched(x))


def test_works_in_a_forked_child():
    batched, x = cfopt.vmap(halve), torch.randn(200_000, 2)
    want = batched(x)[-1].tolist()
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: theirs.send(batched(x)[-1].tolist()), daemon=True
    )
    child.start()
    assert ours.poll(60) and ours.recv() == want


def test_threads_share_one_function():
    batched, batches = cfopt.vmap(cfopt.script(halve)), [torch.randn(50, 1 + i % 3) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(batched, batches)), [halved(x) for x in batches])


def test_tiny_batches_of_a_slow_kernel_keep_their_answer():
    """After a few such calls, a narrower kernel takes over."""
    source = "def f(x):\n    while x < 50000:\n        x = x + 1\n    return x\n"
    batched = cfopt.vmap(torch.jit.CompilationUnit(source).f, fullkernel=True)
    for _ in range(8):
        assert batched(torch.tensor([0.5, 1e6, 3.0])).tolist() == [50000.5, 1e6, 50000.0]
