"""Plain Python that TorchScript would accept and misread."""

import dataclasses
import importlib
import sys

import pytest
import torch
from torch import max as largest
from torch import nn

import cfopt

BATCH = torch.tensor([[0.5, 1.25, 2.75], [-1.5, -0.25, 0.5]], dtype=torch.float64)


def wraps_an_angle(x):
    angle = x * 3
    angle %= 2.0
    return angle


def wraps_an_index(x):
    i = 0
    for _ in range(4):
        i -= 1
        i %= 3
    return x[i]


def updates_items(x):
    y, mask = x.clone(), x > 1
    y[1] **= 2
    y[0] %= 2.0
    mask[0] |= x[0] < 0
    return y * mask


def updates_an_alias(x):
    mask = x > 0
    same = mask
    same |= x < -1
    return mask


def gathers_flags(x):
    ok, seen = True, torch.zeros(3, dtype=torch.bool)
    for i in range(3):
        ok &= x[i] > 0
        seen |= x > x[i]
    return ok & seen


def sums_rows(x):
    return sum(x.view(3, 1) * x)


def largest_of_three(x):
    return max(x[0], x[1], 0.25) * x + min(0, x[2], x[1], x[0])


def reuses_a_name(x):
    s = 0.1
    y = x * s
    s = 0
    for i in range(3):
        s += x[i]
    return y + s


def computes_with_a_number_first(x):
    rate = 0.1
    rate = rate / 3
    for _ in range(3):
        x = x - rate
        rate = x.abs().max()
    return x


def has_no_template(x):
    s = 0.1
    if x[0] > 0:
        s = x.median()
    return s * x


def bump(x):
    x += 1
    return x[0]


def chains_comparisons(x):
    y = x.clone()
    if 0 < bump(y) < 2:
        return y
    return -y


def apply(x, f=None):
    if f is None:
        f = torch.relu
    return f(x)


def has_a_default_function(x):
    return apply(x, torch.neg) + apply(x, lambda v: 2 * v)


@dataclasses.dataclass
class Scale:
    by: float

    def __call__(self, x):
        return x * self.by

    def through_a_lambda(self, x):
        return apply(x, lambda v: v * self.by)


class Static(nn.Module):
    @staticmethod
    def total(x):
        s = 0
        for i in range(3):
            s = s + x[i]
        return s

    def forward(self, x):
        return self.total(x)


class HidesAMethod(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = lambda x: x * 3

    def act(self, x):
        return x

    def forward(self, x):
        return self.act(x)


def imports_max():
    max = largest
    return lambda x: max(x, -x)


MODELS = [wraps_an_angle, wraps_an_index, updates_items, updates_an_alias, gathers_flags, sums_rows, largest_of_three]
MODELS += [reuses_a_name, computes_with_a_number_first, has_no_template, chains_comparisons, has_a_default_function]
MODELS += [Scale(2.0), Static(), HidesAMethod(), imports_max()]


@pytest.mark.parametrize("model", MODELS, ids=lambda each: getattr(each, "__name__", type(each).__name__))
@pytest.mark.parametrize("batched", [cfopt.vmap, lambda model: torch.vmap(cfopt.lower(model))], ids=["vmap", "lower"])
def test_it_computes_what_python_does(model, batched):
    want = torch.stack([model(x) for x in BATCH])
    torch.testing.assert_close(batched(model)(BATCH), want, rtol=1e-14, atol=0)


@torch.no_grad()
def target(x):
    return x * 2


def calls_a_decorated_helper(x):
    return x + target(x)


def picks_a_lambda(x):
    act = torch.relu
    if x[0] > 0:
        act = lambda v: v * 2  # noqa: E731
    return act(x)


def replaces_its_argument(x, f=torch.sin):
    if x[0] > 0:
        f = torch.cos
    return f(x)


class Doubles(nn.Identity):
    def __call__(self, x):
        return 2 * super().__call__(x)


def hooked():
    module = nn.ReLU()
    module.register_forward_hook(lambda module, inputs, output: output + 1)
    return nn.Sequential(module)


@pytest.mark.parametrize(
    "model, cause",
    [
        (calls_a_decorated_helper, "decorator"),
        (picks_a_lambda, "more than one function"),
        (replaces_its_argument, "more than one function"),
        (Doubles(), "__call__"),
        (hooked(), "forward hook"),
    ],
)
def test_it_is_refused_with_its_line_each_time(model, cause):
    for _ in range(2):
        with pytest.raises(cfopt.Error, match=cause) as caught:
            cfopt.script(model)
        assert str(caught.value).startswith(f"{__file__}:")


def test_a_hook_that_is_annotated_for_torchscript():
    def works(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
        return output + 1

    def fails(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
        return output.absent

    good, bad = nn.ReLU(), nn.ReLU()
    good.register_forward_hook(works)
    bad.register_forward_hook(fails)
    torch.testing.assert_close(cfopt.script(good)(BATCH), good(BATCH))
    for _ in range(2):
        with pytest.raises(cfopt.Error, match="absent"):
            cfopt.script(bad)


def test_a_setting_that_a_lambda_reads_is_watched():
    scale = Scale(2.0)
    compiled = cfopt.compile(scale.through_a_lambda)
    for scale.by in 2.0, 3.0:
        torch.testing.assert_close(compiled(BATCH), BATCH * scale.by)


def test_a_file_that_is_edited_and_reloaded(tmp_path, monkeypatch):
    file = tmp_path / "being_edited.py"
    file.write_text("def f(x):\n    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(file.stem)
    old = module.f
    cfopt.script(old)
    file.write_text("def f(x):\n    return x * 300\n")
    importlib.reload(sys.modules[file.stem])
    for function in module.f, old:
        torch.testing.assert_close(cfopt.script(function)(BATCH), function(BATCH))
