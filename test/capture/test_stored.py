"""cfopt.capture."""

import math
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

import cfopt
from capture import test_control_flow as programs
from capture.comparing import ROWS, assert_alike, each_of, looped, outcome
from support import reloaded


@each_of([each for each in programs.KERNELS + programs.BATCHES if each is not programs.warns])
def test_a_saved_capture_is_right(function):
    module = reloaded(cfopt.capture(function, (ROWS[0],)))
    for row in ROWS:
        got, want = outcome(module, row)[0], outcome(function, row)[0]
        if isinstance(want, Exception):
            assert type(want).__name__ in str(got)
        else:
            torch.testing.assert_close(got, want, check_dtype=isinstance(want, torch.Tensor))


def test_it_goes_to_lint_and_lower():
    module = cfopt.capture(programs.writes_in_a_callee, (ROWS[0],))
    first = programs.writes_in_a_callee.__code__.co_firstlineno
    assert (programs.__file__, first + 10) in [(each.file, each.line) for each in cfopt.lint(module)]
    lowered = cfopt.lower(cfopt.capture(programs.leaves_a_long_loop_early, (ROWS[0],)), strict=True)
    torch.testing.assert_close(torch.vmap(lowered)(ROWS), looped(programs.leaves_a_long_loop_early, ROWS))


def structured(pair, options, scale, flag, nothing):
    total = pair[0] * scale + sum(options["shifts"])
    return {"total": total if flag else -total, "first": pair[1]}, [scale + 1], total if total[0] > 0 else nothing


ARGS = (ROWS[0], ROWS[1]), {"shifts": [ROWS[2], ROWS[3]]}, 2.0, True, None


def test_arguments_and_results_keep_their_structure():
    module = reloaded(cfopt.capture(structured, ARGS))
    for scale in 9.0, -9.0:
        args = *ARGS[:2], scale, *ARGS[3:]
        assert_alike(module(*args), structured(*args))


@pytest.mark.parametrize(
    ("position", "value", "cause"),
    [
        (0, (ROWS[0, :2], ROWS[1]), r"pair\[0\] of torch.float64 and shape \[3\]"),
        (0, (ROWS[0], ROWS[1].float()), r"pair\[1\] of torch.float64"),
        (1, {"shifts": [ROWS[0]]}, "2 items"),
        (3, False, "flag=True"),
    ],
)
def test_it_checks_its_arguments(position, value, cause):
    with pytest.raises(torch.jit.Error, match=f"captured for {cause}"):
        cfopt.capture(structured, ARGS)(*ARGS[:position], value, *ARGS[position + 1 :])


def test_a_loop_follows_a_dynamic_size():
    def scan(x):
        totals = [x[0]]
        for row in x[1:]:
            totals.append(totals[-1] + row if row[0] > 0 else row)
        return torch.stack(totals) / len(x)

    module = reloaded(cfopt.capture(scan, (ROWS[:4],), {"x": {0: Dim.DYNAMIC}}))
    for length in 1, 2, 16:
        torch.testing.assert_close(module(ROWS[:length]), scan(ROWS[:length]))


def test_an_automatic_size_that_python_needs_is_fixed():
    def named(x):
        return x * len(str(len(x)))

    torch.testing.assert_close(cfopt.capture(named, (ROWS,), [{0: Dim.AUTO}])(ROWS), named(ROWS))
    with pytest.raises(cfopt.Refused):
        cfopt.capture(named, (ROWS,), [{0: Dim.DYNAMIC}])


class Averages(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.calls = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0)).double(), 0
        self.register_buffer("mean", torch.zeros(3, dtype=torch.float64))

    def forward(self, x):
        if x[0] > 0:
            self.calls += 1
            self.mean = self.mean + (x - self.mean) / self.calls
        return self.body(x - self.mean)


def test_it_has_the_models_state():
    model, twin = Averages(), Averages()
    module = cfopt.capture(model, (ROWS[0],))
    assert list(module.state_dict()) == list(model.state_dict())
    loaded = reloaded(module)
    torch.testing.assert_close(looped(loaded, ROWS), looped(twin, ROWS))
    torch.testing.assert_close((loaded.state_dict(), loaded.calls), (twin.state_dict(), twin.calls))
    module(ROWS[0]).sum().backward()
    assert model.body[0].weight.grad is not None
    with pytest.raises(torch.jit.Error, match="other training mode"):
        module.eval()(ROWS[0])


@pytest.mark.parametrize(
    ("model", "args", "shapes", "cause"),
    [
        (torch.sin, ROWS, None, r"write \(x,\)"),
        (structured, (), None, "takes: pair"),
        (nn.Linear, (ROWS,), None, "the class Linear"),
        (lambda x: x, (object(),), None, "is a object"),
        (lambda x: x, (ROWS,), {"y": None}, "names 'y'"),
        (lambda x: x, (ROWS,), [{2: Dim.DYNAMIC}], "dimension 2"),
        (lambda x: x if x.sum() > 0 else 1, (ROWS,), None, "no one type"),
    ],
)
def test_bad_input(model, args, shapes, cause):
    with pytest.raises(cfopt.Error, match=cause):
        cfopt.capture(model, args, shapes)


def test_nothing_uses_the_python_front_end(monkeypatch):
    for name in "_jit_script_compile", "_jit_script_class_compile", "_create_module_with_type":
        monkeypatch.delattr(torch._C, name)
    monkeypatch.setattr("cfopt._plain.compiler.script", None)
    function = programs.may_be_none
    for made in (
        cfopt.capture(function, (ROWS[0],)),
        cfopt.export(function, (ROWS[0],)).module(),
        cfopt.compile(function),
    ):
        torch.testing.assert_close(looped(made, ROWS), looped(function, ROWS))


def weighs_rows(x):
    total = 0
    for i, row in enumerate(x):
        total = total + i * row
    return total / math.sqrt(len(x))


ATTENTION = nn.TransformerEncoderLayer(3, 1, 4, dropout=0.0).double()


@pytest.mark.parametrize("model", [weighs_rows, ATTENTION], ids=["sum", "attention"])
def test_a_dynamic_length_in_a_capture_and_an_export(model):
    args, shapes = (ROWS[:4],), [{0: Dim.DYNAMIC}]
    for made in cfopt.capture(model, args, shapes), cfopt.export(model, args, shapes).module():
        torch.testing.assert_close([made(ROWS[:2]), made(ROWS)], [model(ROWS[:2]), model(ROWS)])


def test_a_capture_of_version_1_loads():
    """It counts its calls, halves `x` until its norm is at most 1, and raises for a negative sum."""
    path = Path(__file__).with_name("stored") / "capture_v1.pt"
    for module in cfopt.script(path), torch.jit._serialization.load(path), cfopt.compile(path):
        assert [module(torch.full((size,), 1.5)).tolist() for size in (1, 2)] == [[0.75], [0.75, 0.75]]
        with pytest.raises(torch.jit.Error, match="ValueError: negative"):
            module(-torch.ones(2))
    assert "CF002" in [each.rule for each in cfopt.lint(path)]


class Scales(nn.Module):
    def forward(self, x, factor: float = 2.0):
        return x * factor if x.sum() > 0 else x


def test_a_scripted_module_is_captured():
    assert cfopt.capture(cfopt.script(Scales()), (torch.zeros(1),))(torch.ones(1)) == 2
    with pytest.raises(cfopt.Error, match="the model takes: x, factor"):
        cfopt.capture(cfopt.script(Scales()), ())


def test_a_draw_that_only_a_dead_write_uses_is_still_made():
    def model(x):
        x.sigmoid().add_(torch.randn_like(x))
        return x + torch.rand_like(x)

    x = torch.zeros(3)
    stored = reloaded(cfopt.capture(model, (x,)))
    results = []
    for function in model, stored, stored, stored:
        torch.manual_seed(0)
        results.append(function(x).tolist())
    assert results[1:] == results[:1] * 3


class Counts:
    def __init__(self):
        self.calls, self._parameters = 0, {"calls": 10}


class CountsCalls(nn.Module):
    def __init__(self):
        super().__init__()
        self.counts = Counts()

    def forward(self, x):
        self.counts.calls += 1
        return x * self.counts.calls + self.counts._parameters["calls"]


def test_a_dict_named_like_a_modules_table_keeps_its_own_numbers():
    stored = reloaded(cfopt.capture(CountsCalls(), (torch.ones(()),)))
    assert [stored(torch.ones(())).item() for _ in range(3)] == [11, 12, 13]
