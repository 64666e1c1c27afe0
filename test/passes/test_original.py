"""A lowered function keeps its original, which cf-opt compiles and exports in its place."""

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import cfopt
from support import one_by_one, reloaded

BATCH = torch.tensor([[40.0, 1.0], [-1.0, 0.0], [0.5, 0.25], [3.0, 9.0]])
each_target = pytest.mark.parametrize("target", ["vmap", "trace"])


def shrinks(x: Tensor):
    while x.sum() > 2:
        x = x / 2
        if x[1] > 1:
            return -x
    return x


class Shrinker(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x: Tensor):
        return shrinks(self.linear(x))


def assert_compiles_as(model, original):
    with torch.no_grad():
        want = one_by_one(original, BATCH)
        assert_close(cfopt.vmap(model, fullkernel=True)(BATCH), want)
        assert_close(one_by_one(cfopt.compile(model, fullkernel=True), BATCH), want)
        assert_close(one_by_one(cfopt.export(model, (BATCH[0],)).module(), BATCH), want)


@each_target
@pytest.mark.parametrize("original", [shrinks, Shrinker()], ids=["function", "module"])
def test_lowered_saved_and_lowered_again(original, target):
    lowered = cfopt.lower(original, target, strict=True)
    assert_compiles_as(lowered, original)
    twice = reloaded(cfopt.lower(reloaded(lowered), strict=True))
    assert_compiles_as(twice, original)
    assert "ops.cf" not in twice.code
    with torch.no_grad():
        assert_close(torch.vmap(twice)(BATCH), one_by_one(original, BATCH))


@each_target
def test_called_from_other_code(target):
    function = cfopt.lower(shrinks, target)
    parts = [reloaded(cfopt.lower(Shrinker(), target)) for _ in range(2)]  # Each has helpers of its own.

    class Caller(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = parts

        def forward(self, x: Tensor):
            return function(self.second(self.first(x) * 9) * 9)

    for model in Caller(), reloaded(torch.jit.script(Caller())):
        assert_compiles_as(model, Caller())


def scales(x: Tensor):
    return x.long() * 1e10 if x[0] > 0 else x


def test_the_original_keeps_its_large_floats():
    assert_close(cfopt.vmap(reloaded(cfopt.lower(torch.jit.script(scales))))(BATCH), one_by_one(scales, BATCH))


def test_freezing_keeps_only_the_lowered_code():
    original = Shrinker().eval()
    frozen = torch.jit.freeze(reloaded(cfopt.lower(original)))
    assert_close(torch.vmap(frozen)(BATCH), one_by_one(original, BATCH))


@each_target
def test_lint_judges_the_lowered_code(target):
    assert cfopt.lint(reloaded(cfopt.lower(Shrinker(), target)), target) == []
