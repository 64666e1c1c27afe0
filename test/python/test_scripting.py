"""Plain Python, as people first type it, computes the same once cfopt has scripted it."""

import functools
import inspect
import math
import types

import numpy
import pytest
import torch
from torch import nn

import cfopt
from cfopt._script import resolve, script_arguments

SCALARS = [(torch.tensor(value, dtype=torch.float64),) for value in (-2.0, 0.0, 0.25, 3.0)]
VECTORS = [(torch.tensor(row, dtype=torch.float64),) for row in ([1.0, 2.0, -1.0], [-3.0, -1.0, 0.0], [0.0, 0.5, 4.0])]
MATRICES = [(torch.stack([row, -2 * row.abs(), row.abs() * row[0]]),) for (row,) in VECTORS]
RATE, LIMITS, SETTINGS = -0.5, (0.0, math.inf), types.SimpleNamespace(steps=2, squash=torch.tanh)
TABLE = torch.tensor([1.0, 2.0, 4.0], dtype=torch.float64)
PROGRAMS = []


def program(samples):
    def register(function):
        PROGRAMS.append(pytest.param(function, samples, id=function.__name__))
        return function

    return register


@program(SCALARS)
def number_returned(x):
    if x > 0:
        return x
    return 0


@program(VECTORS)
def number_returned_first(x):
    if x.sum() <= 0:
        return 1.5
    y = x.clone()
    while y.sum() < 10:
        y *= 2
    return y.sin()


@program(VECTORS)
def numbers_in_a_tuple(x):
    if x[0] > 0:
        return x * 2, x.argmax()
    elif x[1] > 0:
        return 0, x.argmin()
    return x, -1


@program(SCALARS)
def number_in_a_variable(x):
    if x > 1:
        y = 1
    elif x > 0:
        y = 0.5
    else:
        y = x * x
    return y + x


@program(VECTORS)
def number_in_a_conditional_expression(x):
    return (x.exp() if x[0] > 0 else 0) + (1 if x[1] > 0 else 0.5)


@program(MATRICES)
def sum_starts_as_an_int(x):
    total = count = 0
    for row in x:
        if row.sum() > 0:
            total += row
            count += 1
    return total / max(count, 1)


@program(VECTORS)
def sum_starts_as_a_float(x):
    total, best = 0.0, -1
    for i in range(len(x)):
        if x[i] > 0:
            total = total + x[i] * x[i]
            best = x[i]
    return total, best


@program([(torch.tensor(i), TABLE) for i in (-7, 1, 9)])
def number_guards_an_index(i, table):
    return table[int(i)] + table[i] // (12 // (i - 9)) if 0 <= i < 3 else 0


@program(SCALARS)
def or_as_an_argument(x):
    return torch.where((x < 0) or (x > 0), 1, 0)


@program(SCALARS)
def or_and_give_an_operand(x):
    return (x.abs() or x + 7) + (x and x - 3 and 5)


@program(SCALARS)
def flag_of_tensors(x):
    done, steps = False, 0
    while not done:
        x, steps = x + 1, steps + 1
        done = x > 2 or steps >= 3
    return x


@program(SCALARS)
def builtin_extrema(x):
    return min(max(x * 2, 0), 1.5)


@program([(torch.tensor(1.5), torch.tensor(steps)) for steps in (0, 1, 4)])
def range_of_a_tensor(x, steps):
    for i in range(1, steps + 1):
        x = x * 0.5 + i
    steps //= 2
    return x + steps


@program([(x, 2, 0.5, "add", [1.0, 2.0], None) for (x,) in SCALARS])
def no_annotations(x, steps, scale, mode, offsets, bias, gain=2):
    for i in range(steps):
        x = x * scale + offsets[i] if mode == "add" else x
    return x * gain if bias is None else x + bias


def scaled(value, by, times=1, shift=None):
    for _ in range(times):
        value = value * by
    return value if shift is None else value + shift


@program(SCALARS)
def helper_without_annotations(x):
    return scaled(x, 2.0) + scaled(3, x, times=2) + scaled(x, x, shift=1) + number_returned(x)


def newton(f, slope, x):
    while f(x).abs() > 1e-9:
        x = x - f(x) / slope(x)
    return x


@program(SCALARS)
def nested_functions(a):
    def residual(x):
        return x * x - target

    target = a.abs() + 1
    x = 2
    return newton(residual, lambda t: x * t, target) + newton(lambda x: residual(x) - a * a, lambda x: 2 * x, target)


@program([(f, x) for f in (torch.sin, lambda v: v * RATE, functools.partial(scaled, by=3)) for (x,) in SCALARS])
def function_argument(f, x):
    return f(x) if x > 0 else x


@program(VECTORS)
def enclosing_scope(x):
    for _ in range(SETTINGS.steps):
        if LIMITS[0] < x.sum() < LIMITS[1]:
            x = SETTINGS.squash(x * RATE + TABLE) * math.pi
    return x


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def fresh(args):
    return [each.clone() if isinstance(each, torch.Tensor) else each for each in args]


@pytest.mark.parametrize("function, samples", PROGRAMS)
def test_gives_what_python_gives(function, samples):
    results = []
    for args in samples:
        results.append(as_tuple(resolve(function, args)(*script_arguments(fresh(args)))))
        for got, want in zip(results[-1], as_tuple(function(*fresh(args))), strict=True):
            if not isinstance(want, torch.Tensor):
                want = torch.full_like(got, want)
            torch.testing.assert_close(got, want)
    for column in zip(*results, strict=True):
        assert len({(each.dtype, each.shape) for each in column}) == 1, "the samples would not stack"


def test_a_number_is_not_broadcast_where_that_would_show():
    def weighted(x, weight):
        y = x if x.sum() > 0 else 1
        return (y * weight).sum()

    assert resolve(weighted)(-TABLE, torch.tensor(2.0)) == 2


def test_a_number_does_not_run_a_side_that_its_shape_test_rules_out():
    def last_column(x):
        if x.dim() == 2 and x.sum() > 0:
            return x.sum(1)
        return 0

    assert resolve(last_column)(TABLE) == 0


def test_an_operand_of_or_is_evaluated_once():
    def count(calls):
        return calls.add_(1) or calls * 0

    calls = torch.zeros(())
    assert resolve(count)(calls) == 1 and calls == 1


def test_lambdas_on_one_line_are_told_apart():
    double, negate = lambda x: x * 2, lambda x: -x
    assert (resolve(double)(torch.ones(())), resolve(negate)(torch.ones(()))) == (2, -1)


def test_enclosing_tensors_are_shared_and_get_gradients():
    weight, layer = torch.ones(3, requires_grad=True), nn.Linear(3, 3)

    def helper(x):
        return layer(x * weight)

    def function(x):
        return helper(x).sum() + weight[0] if x.sum() > 0 else 0

    script, x = resolve(function), torch.rand(3)
    with torch.no_grad():
        weight.mul_(3)
    leaves = [weight, layer.weight]
    torch.testing.assert_close(script(x), function(x))
    torch.testing.assert_close(torch.autograd.grad(script(x), leaves), torch.autograd.grad(function(x), leaves))


class Gate(nn.Module):
    def __init__(self, normalise):
        super().__init__()
        self.convolution = normalise(nn.Conv1d(1, 1, 3, padding=1))
        self.heads = nn.ModuleList(normalise(nn.Linear(3, 3)) for _ in range(2))
        self.register_buffer("calls", torch.zeros(()))

    def repeat(self, x, times):
        for _ in range(times):
            x = self.convolution(x[None])[0]
        return x

    def forward(this, x, times=2):
        this.calls += 1
        if x.sum() < 0:
            return 0
        for head in this.heads:
            x = head(this.repeat(x, times)) * TABLE.float() + this.convolution.weight.sum()
        return x


@pytest.mark.parametrize("normalise", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm, lambda m: m])
def test_a_module_is_shared_and_left_as_it_was(normalise, tmp_path):
    module, x = Gate(normalise), torch.rand(3)
    before = [(type(each), set(vars(each)), len(each._forward_pre_hooks)) for each in module.modules()]
    script = resolve(module)
    assert before == [(type(each), set(vars(each)), len(each._forward_pre_hooks)) for each in module.modules()]
    assert script.state_dict().keys() == module.state_dict().keys()

    weights = list(module.parameters())
    with torch.no_grad():
        for weight in weights:
            weight.add_(0.5)
    got, want = script(x), module(x)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got.sum(), weights), torch.autograd.grad(want.sum(), weights))
    assert module.calls == 2 and script(-x).sum() == 0
    script.save(tmp_path / "gate.pt")
    torch.testing.assert_close(resolve(tmp_path / "gate.pt")(x), want)


def test_a_method_of_a_module():
    module, x = Gate(lambda m: m), torch.rand(3)
    torch.testing.assert_close(resolve(module.repeat, (x, 2))(x, 2), module.repeat(x, 2))


class Repeat(nn.Module):
    def forward(self, x, times, scale=None):
        for _ in range(times):
            x = x * 2 if scale is None else x * scale
        return x


class Configured(Repeat):
    def __init__(self):
        super().__init__()
        self.inner, self.shift, self.settings = nn.ModuleList([Repeat()]), lambda v: v + RATE, SETTINGS

    def forward(self, x):
        for inner in self.inner:
            x = inner(x, self.settings.steps, scale=0.3)
        return self.shift(super().forward(x, 1)) if x.sum() > 0 else 0


class Scaler:
    factor = 3

    def __call__(self, x):
        return x * self.factor if x.sum() > 0 else 0


@pytest.mark.parametrize("model", [Configured(), Scaler()])
def test_objects_as_people_write_them(model):
    for (x,) in VECTORS:
        torch.testing.assert_close(resolve(model)(x), torch.zeros_like(x) + model(x))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def test_source_lines_are_the_users():
    (branch,) = resolve(number_returned).graph.findAllNodes("aten::gt")
    assert f'{__file__}", line {line_of(number_returned, "if x > 0")}\n' in branch.sourceRange()


def catches(x):
    try:  # here
        return x
    except ValueError:
        return -x


def recurses(x):  # here
    return x if x < 1 else recurses(x / 2)


def falls_off_the_end(x):
    if x > 0:  # here
        y = x
    return y


def has_loop_else(x):
    for _ in range(3):  # here
        x = x + 1
    else:
        x = x * 2
    return x


HISTORY = [0.0]


def appends_outside(x):
    HISTORY.append(float(x))  # here
    return x


def calls_numpy(x):
    return numpy.sqrt(x)  # here


@torch.no_grad()  # here
def is_decorated(x):
    return x


@pytest.mark.parametrize(
    "function, remedy",
    [
        (catches, "with `if`"),
        (recurses, "loop"),
        (falls_off_the_end, "before the branch"),
        (has_loop_else, "flag"),
        (appends_outside, "Return the new values"),
        (calls_numpy, "same name"),
        (is_decorated, "around the call"),
    ],
)
def test_what_will_not_script_gets_its_line_and_a_rewrite(function, remedy):
    with pytest.raises(cfopt.Error, match=remedy) as caught:
        resolve(function)
    assert str(caught.value).startswith(f"{__file__}:{line_of(function, '# here')}: cannot be scripted")


@pytest.mark.parametrize("model, cause", [(3, "type int"), (Gate, "the class Gate"), ("absent.pt", "absent.pt")])
def test_what_is_no_model(model, cause):
    with pytest.raises(cfopt.Error, match=cause):
        resolve(model)
