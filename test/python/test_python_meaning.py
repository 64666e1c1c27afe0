"""Plain Python that TorchScript would accept and misread."""

import dataclasses
import functools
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


def either(a, b=None):
    return a[0] or a[1] if b is None else a or b


def renames_a_helper(x):
    f = either
    return f(x)


def spreads_arguments(x):
    y = x.clone()
    pair = x[1], x[2]
    return either(*pair) + either(*(x,)) + either(*bump_both(y)) + y[0]


def bump_both(x):
    return bump(x), x[1]


class Part(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.tensor([1.5, 2.5], dtype=torch.float64)

    @property
    def gain(self):
        return max(self.w[0], 1)

    def first(self, x):
        return x[0] or x[1]

    def total(self, x, count):
        s = 0
        for i in range(count):
            s = s + x[i]
        return apply(s, lambda v: 2 * v)

    @staticmethod
    def last(x):
        return x[2] or x[1]

    def log(self, x):
        print(*x, file=sys.stderr)


class Layer(nn.Tanh):
    def first(self, x):
        return self.forward(x[1]) or x[2]


class CallsMethods(nn.Module):
    def __init__(self):
        super().__init__()
        self.part, self.layers = Part(), nn.ModuleList([Part(), Layer()])

    def forward(self, x):
        for layer in self.layers:
            x = x + layer.first(x)
        return self.part.total(x, 2) * self.part.gain + x.abs().log() * self.part.last(x)


class HoldsAScript(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = cfopt.script(nn.Linear(3, 3).double())

    def forward(self, x):
        return (x[0] or x[1]) * self.part.weight.sum()


class PicksAMethod(nn.Module):
    def __init__(self):
        super().__init__()
        self.__gain, self.step = 2.0, self.fast

    @property
    def gain(self):
        return self.__gain or 1.0

    def fast(self, x):
        return (x[0] or x[1]) * self.gain

    def forward(self, x):
        return self.step(x)


def keeps_ints(x):
    n, m = 0, 3
    for i in range(3):
        n += 2**i + i**2 + pow(i, 5)
    m **= 2
    return x.long() * 2**3 * max(1, 0.5) + n + m + round(2.5 * n) + 3**39


def keeps_floats(x):
    for i in range(60, 70, 4):
        x = x + 1 / 2**i + 2**-i + 2.0 ** (i - 65)
    return x


def updates_a_view(x):
    z, y = x.clone(), 0
    if x[0] > 0:
        y = z.view(-1)
    y += 1
    return z


def doubled(x):
    y = x * 2
    return y


def grows_from_a_number(x):
    y = 0
    for i in range(2):
        if x[i] > 1:
            y = doubled(x)
        y += x
    return (y * x).sum()


def keeps_the_best_sum(x):
    best = -10
    for i in range(3):
        s = 0
        for j in range(i + 1):
            s += x[j]
        if s > best:
            best = s
    return best


def shadows_in_a_comprehension(x):
    k = x[0]
    f = lambda v: v * k  # noqa: E731
    return torch.stack([f(x) + k for k in [x[1], x[2]]])


def looks_in_a_list(x):
    return x * (1 if x[1] in [1, 1.25] else 3) + (x[0] not in (-1.5,)) * x


def multiplies_by_a_chain(x):
    return (0 < x[0] < 1) * x + (-2 < x.sum() < x[2] < 1) * max([x[0], x[1]])


def scales_by_a_flag(x):
    flag = bool(x[0] > 0)
    return flag * x[1] + flag / x[2] + x[2] // True + (flag < x[1]) + (True + x).sum()


def masks_by_a_flag(x):
    flag, mask = bool(x[0] > 0), x > 0.4
    always = True
    masks = [mask & flag, flag | mask, mask * flag, mask ^ True, mask & always, (not flag) + mask]
    return ~torch.stack(masks)


def fills_with_a_flag(x):
    flag, mask = bool(x[0] > 0), x > 0.4
    masks = [torch.where(mask, True, False), torch.where(mask, flag, x < 0), torch.mul(mask, flag)]
    return ~torch.stack(masks + [torch.full((3,), flag), torch.full((3,), fill_value=True)])


def rectifies_an_item(x):
    v = x[0].item()
    flag = v > 0
    return x * ((v > 0) * v + (v < 0) / v + v * flag + (x[1].item() > 0) * x[2].item())


def mixes_flags_and_numbers(x):
    for v in (x.dim() > 0, 2.5, x):
        x = x + (x.dim() > 0) * v
    for v in (True, 2.5):
        x = x + torch.full((3,), v)
    return x


def squares_a_flag(x):
    return (x.size(0) > 0) ** 2 * x.int() + (x.int() ** True)


def scales_or_gives_zero(x):
    if x[0] > 0:
        return x * bool(x[1] > 0) * torch.tensor(0.1, dtype=x.dtype)
    return 0


def masks_in_other_forms(x):
    mask, count = x > 0.4, 3
    for flag in (True, False):
        mask = mask ^ flag
    mask &= True
    masks = [mask.mul(bool(x[0] > 0)), mask & (x is not None), mask | (count < 2), torch.where(mask, mask, other=True)]
    return ~torch.stack(masks + [torch.full((3,), 1 > 0, dtype=None)])


def gathers_tests(x):
    holds = True
    for i in range(3):
        holds = holds & (x[i] > 0)
    return ~holds


def divides_a_number(x):
    return 7 // x[2] + 7.1 // x + (1 << x.long().abs()) + (3 & x.long())


def keeps_digits(x):
    table = torch.tensor([[0.1, 0.2, 1 / 3], [0.5, 0.7, 1e-50]], dtype=x.dtype)
    start = torch.tensor(0.1, dtype=torch.float64)
    start += x[0]
    if x[0] > 0:
        table[1, 0] = 0.3
        table[0, 1] = float(x[1]) / 7
    return table * start * torch.as_tensor(1e50, dtype=x.dtype) + torch.tensor(2.0**24 + 1, dtype=torch.int64) % 2


class ScalesWhileTraining(nn.Module):
    def forward(self, x):
        return (self.training * x).sum()


MODELS = [wraps_an_angle, wraps_an_index, updates_items, updates_an_alias, gathers_flags, sums_rows, largest_of_three]
MODELS += [reuses_a_name, computes_with_a_number_first, has_no_template, chains_comparisons, has_a_default_function]
MODELS += [Scale(2.0), Static(), HidesAMethod(), imports_max(), renames_a_helper, spreads_arguments, CallsMethods()]
MODELS += [PicksAMethod(), keeps_ints, keeps_floats, updates_a_view, keeps_the_best_sum, shadows_in_a_comprehension]
MODELS += [looks_in_a_list, multiplies_by_a_chain, grows_from_a_number, HoldsAScript()]
MODELS += [scales_by_a_flag, masks_by_a_flag, fills_with_a_flag, ScalesWhileTraining(), rectifies_an_item]
MODELS += [mixes_flags_and_numbers, squares_a_flag, masks_in_other_forms, gathers_tests]
MODELS += [divides_a_number, keeps_digits]


@pytest.mark.parametrize("model", MODELS, ids=lambda each: getattr(each, "__name__", type(each).__name__))
@pytest.mark.parametrize("batched", [cfopt.vmap, lambda model: torch.vmap(cfopt.lower(model))], ids=["vmap", "lower"])
def test_it_computes_what_python_does(model, batched):
    want = torch.stack([model(x) for x in BATCH])
    torch.testing.assert_close(batched(model)(BATCH), want, rtol=1e-14, atol=0)


def test_a_number_takes_its_shape_from_a_product_with_converted_numbers():
    want = torch.stack([BATCH[0] * 0.1, torch.zeros_like(BATCH[1])])
    torch.testing.assert_close(torch.vmap(cfopt.lower(scales_or_gives_zero))(BATCH), want)


def test_a_flag_is_formatted_as_one():
    assert cfopt.script(lambda flag: "flag=%s" % flag, (True,))(True) == "flag=True"  # noqa: UP031


def test_an_error_underlines_only_its_expression():
    with pytest.raises(RuntimeError, match=r"return x \+ y\n +~{5} <--- HERE"):
        cfopt.script(adds)(torch.ones(2), torch.ones(3))


def adds(x, y):
    return x + y


def keeps_digits_of_a_list(x):
    values = [0.1, 0.2, 0.3]
    return len(values) * torch.tensor(values, dtype=x.dtype) * torch.tensor(0.1, dtype=x.dtype, requires_grad=True)


@pytest.mark.parametrize("model", [keeps_digits, keeps_digits_of_a_list, lambda x: x**True * (True * x)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_script_stays_right_once_torchscript_has_optimised_it(model, dtype):
    script, x = cfopt.script(model), BATCH[0].to(dtype).requires_grad_()
    tolerance = {"rtol": 8 * torch.finfo(dtype).eps, "atol": 0, "equal_nan": True}
    for _ in range(4):
        got, want = script(x), model(x)
        torch.testing.assert_close(got, want, **tolerance)
        gradients = [torch.autograd.grad(each.sum(), x, allow_unused=True) for each in (got, want)]
        torch.testing.assert_close(*gradients, **tolerance)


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


def spreads_to_a_decorated_helper(x):
    return target(*(x,))


def holds_helpers(x):
    f, g = either, bump
    return f(x) + g(x)


def lends_a_sum(x):
    total = previous = 0
    for i in range(3):
        previous = total
        total += x[i]
    return previous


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
        (spreads_to_a_decorated_helper, "decorator"),
        (holds_helpers, "used as a value"),
        (lends_a_sum, "total = total +"),
        (lambda x: max(x), r"x\.max\(\)"),
        (lambda x: x[0] in [x[1], x[2]], r"\.any\(\)"),
        (Doubles(), "__call__"),
        (hooked(), "forward hook"),
    ],
)
def test_it_is_refused_with_its_line_each_time(model, cause):
    for _ in range(2):
        with pytest.raises(cfopt.Error, match=cause) as caught:
            cfopt.script(model)
        assert str(caught.value).startswith(f"{__file__}:")


def meets(x, dtype: torch.dtype, first):
    k = first
    if x[0] > 0:
        k = x[2].to(dtype)
    return k * x


def meets_a_constant(x, dtype: torch.dtype, first):
    return x * (x[2].to(dtype) if x[0] > 0 else -100000)


@pytest.mark.parametrize("function", [meets, meets_a_constant])
def test_a_number_must_fit_the_dtype(function):
    batched = cfopt.vmap(lambda x: function(x, torch.int32, -100000), fullkernel=True)
    torch.testing.assert_close(batched(BATCH), torch.stack([function(x, torch.int32, -100000) for x in BATCH]))
    for dtype in torch.uint8, torch.half:
        with pytest.raises(Exception, match=r"meaning.py:\d+: this number does not fit"):
            cfopt.vmap(cfopt.script(functools.partial(function, dtype=dtype, first=-100000)))(BATCH)


@pytest.mark.parametrize("exponent", [-1, 39])
def test_a_power_that_is_no_exact_int(exponent):
    with pytest.raises(Exception, match=r"meaning.py:\d+: a power of ints"):
        cfopt.script(lambda x, k: x * 3**k, (BATCH, exponent))(BATCH, exponent)


@pytest.mark.parametrize("model", [keeps_ints, keeps_the_best_sum, CallsMethods(), masks_by_a_flag, keeps_digits])
def test_what_is_adapted_can_be_saved(model, tmp_path):
    cfopt.script(model).save(str(tmp_path / "model.pt"))
    torch.testing.assert_close(cfopt.compile(tmp_path / "model.pt")(BATCH[0]), model(BATCH[0]))


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("b", torch.zeros(()))
        self.n, self.seen = 0, [0.0]

    def forward(self, x):
        self.b = self.b + 1
        self.n += 1
        self.seen.append(float(x.sum()))
        return x * self.b * self.n + len(self.seen)


def test_the_state_is_the_modules(monkeypatch):
    plain, module = nn.Sequential(Counts()), nn.Sequential(Counts())
    compiled = cfopt.compile(module)
    for change in "", "", "m.eval()", "m[0].n = 10", "m[0].b = m[0].b * 2", "m(BATCH)":
        for each in plain, module:
            exec(change, {"m": each, "BATCH": BATCH})
        torch.testing.assert_close(compiled(BATCH), plain(BATCH))
        assert (module[0].b, module[0].n, module[0].seen) == (plain[0].b, plain[0].n, plain[0].seen)
    monkeypatch.setattr("cfopt._capture.attempts.capture", lambda *_: pytest.fail("captured again"))
    torch.testing.assert_close(compiled(BATCH), plain(BATCH))


class Fills(nn.Module):
    def forward(self, x):
        return torch.tensor(self.k)


def test_true_is_not_one():
    module = Fills()
    compiled = cfopt.compile(module)
    for module.k in 1, True:
        torch.testing.assert_close(compiled(BATCH), module(BATCH))


def test_keywords_for_a_partial():
    function = functools.partial(lambda x, scale, n=1: x * scale + n, scale=2.0)
    compiled = cfopt.compile(function)
    for keywords in {}, {"n": 3}, {"scale": 3.0}, {"n": 2, "scale": 4}:
        torch.testing.assert_close(compiled(BATCH, **keywords), function(BATCH, **keywords))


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
