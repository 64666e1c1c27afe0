"""Sizes that follow the data, and state that changes its form, in exported programs and in ONNX."""

import copy
from collections import deque
from types import SimpleNamespace

import pytest
import torch
from exporting import reloaded
from old_torch import NO_ONNX_LOOP, expect_failure_on_oldest, fails_on_oldest
from onnx_model import OnnxModel
from torch import nn
from torch.ao.quantization import FakeQuantize, MovingAveragePerChannelMinMaxObserver

import cfopt
from support import cf_opt


def repeats(x):
    return x.repeat_interleave((x.abs() * 5).long())[1:].flip(0)


def sides_differ(x):
    rows = x.view(2, 2)
    return rows[:, x[:2] > 0] if x.sum() > 0 else torch.cat([rows, rows], 1)


def decode(x):
    tokens = []
    for _ in range(8):
        x = (x * 1.7 + 0.3).sin()
        if x[0] > 0:
            tokens.append(x[1])
        if x[2] > 0.8:
            break
    return torch.stack([x[3], *tokens])


def mean_of_selection(x):
    return x[x > 0.5].mean().nan_to_num(7.0)


class Memory(nn.Module):
    """It starts with none, and grows for three calls."""

    def __init__(self):
        super().__init__()
        self.scale, self.past, self.weights = nn.Parameter(torch.tensor(0.5)), None, None

    def forward(self, x):
        context = x if self.past is None else torch.cat([self.past, x])
        self.past, self.weights = context[-10:].detach() * 0.9, x[x > 0]
        return context.sum() * self.scale


class Longest(nn.Module):
    def __init__(self):
        super().__init__()
        self.longest = 0

    def forward(self, x):
        self.longest = max(self.longest, int((x > 0).sum()))
        return x * self.longest


class Streak(nn.Module):
    def __init__(self):
        super().__init__()
        self.length = 0

    def forward(self, x):
        if x.sum() > 0:
            self.length += 1
        else:
            self.length = 0
        return x + self.length


class Trigger(nn.Module):
    def __init__(self):
        super().__init__()
        self.is_on = False

    def forward(self, x):
        if x.sum() > 0.5:
            self.is_on = True
        elif x.sum() < -0.5:
            self.is_on = False
        return x * 2 if self.is_on else x + 1


class Averages(nn.Module):
    """Its first call makes a tensor, a number from the data, and a float of an int."""

    def __init__(self):
        super().__init__()
        self.calls, self.level, self.total, self.scale = 0, 0, None, None

    def forward(self, x):
        if self.total is None:
            self.total, self.scale = torch.zeros_like(x), x.abs().max().item()
        self.calls, self.level, self.total = self.calls + 1, self.level * 0.5 + x[0].item(), self.total + x
        return self.total / self.calls / self.scale + self.level


class Window(nn.Module):
    def __init__(self):
        super().__init__()
        self.latest = deque(maxlen=2)

    def forward(self, x):
        self.latest.append(x * 1)
        return torch.stack(list(self.latest)).mean(0)


def per_channel():
    observer = MovingAveragePerChannelMinMaxObserver
    return FakeQuantize(observer, -128, 127, dtype=torch.qint8, qscheme=torch.per_channel_symmetric)


MODELS = {each.__name__: lambda each=each: each for each in (repeats, sides_differ, decode, mean_of_selection)}
MODELS |= {"memory": Memory, "longest": Longest, "streak": Streak}
MODELS |= {"trigger": Trigger, "averages": Averages, "window": Window}
MODELS["norms"] = lambda: nn.Sequential(
    nn.Unflatten(0, (1, 2, 2)), nn.BatchNorm1d(2), nn.InstanceNorm1d(2, track_running_stats=True)
)


@pytest.fixture
def samples():
    return torch.randn(10, 4, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("name", MODELS)
def test_both_formats_follow_the_original(name, samples, tmp_path, request):
    if name == "decode":
        expect_failure_on_oldest(request, NO_ONNX_LOOP)
    model = MODELS[name]()
    cfopt.export_onnx(model, (samples[0],), tmp_path / "model.onnx")
    exported, onnx = reloaded(cfopt.export(model, (samples[0],))), OnnxModel(tmp_path / "model.onnx")
    for x in samples:
        expected = model(x)
        torch.testing.assert_close(exported(x), expected)
        torch.testing.assert_close(onnx(x), [expected])
    for path, buffer in model.named_buffers() if name == "norms" else ():
        if "running" in path:
            torch.testing.assert_close(torch.from_numpy(onnx.state[path]), buffer)


def test_export_leaves_the_model_as_it_was_and_shares_its_parameters(samples):
    model = Memory()
    exported = cfopt.export(model, (samples[0],)).module()
    assert model.past is None
    exported(samples[0]).backward()
    torch.testing.assert_close(model.scale.grad, samples[0].sum())


@pytest.mark.parametrize("route", [cfopt.compile, lambda model: cfopt.export(model, (torch.ones(2, 2),)).module()])
def test_state_that_the_first_call_resizes_behind_a_switch(route, samples):
    model = per_channel()
    function = route(copy.deepcopy(model))
    for x in samples.view(-1, 2, 2):
        torch.testing.assert_close(function(x), model(x))


class Centres(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift, self.is_ready = nn.Parameter(torch.zeros(4)), False

    def forward(self, x):
        if not self.is_ready:
            self.shift.data, self.is_ready = -x.detach(), True
        return x + self.shift


def test_the_first_call_may_set_a_parameter(samples):
    model, exported = Centres(), cfopt.export(Centres(), (samples[0],)).module()
    for x in samples[1:]:
        torch.testing.assert_close(exported(x), model(x))


def test_a_number_from_data_is_not_fixed_by_reading_its_whole_dict(samples):
    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.counts = {"positive": 0}

        def forward(self, x):
            before = sum(self.counts.copy().values())
            self.counts["positive"] += int((x > 0).sum())
            return x * before

    model = Tally()
    with pytest.raises(cfopt.Refused, match="changes from call to call"):
        cfopt.export(model, (samples[0],))


def test_state_that_never_settles_is_refused(samples):
    class Log(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = torch.zeros(0)

        def forward(self, x):
            self.seen = torch.cat([self.seen, x])
            return self.seen.sum()

    with pytest.raises(cfopt.Refused, match="(?s)'seen'.*still changes"):
        cfopt.export(Log(), (samples[0],))


def test_a_table_that_would_have_to_grow_raises():
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.arange(3.0)

        def forward(self, x):
            kept = x[x > 0]
            if len(kept) > len(self.table):
                self.table = torch.arange(len(kept)).float()
            return kept + self.table[: len(kept)]

    exported = cfopt.export(Positions(), (torch.ones(4),)).module()
    torch.testing.assert_close(exported(torch.tensor([1.0, 0.0, 2.0, 0.0])), torch.tensor([1.0, 3.0]))
    with pytest.raises(RuntimeError, match="'table' gets a size that may vary|<= 3"):
        exported(torch.ones(4))


def halve(x):
    while x.sum() > 1:
        if x.max() > 100:
            raise ValueError("too large")
        x = x / 2
    return x


@fails_on_oldest(NO_ONNX_LOOP)
def test_onnx_keeps_checks_and_limits(tmp_path):
    cfopt.export_onnx(halve, (torch.ones(3),), tmp_path / "model.onnx", {"x": {0: torch.export.Dim("n", max=5)}})
    onnx = OnnxModel(tmp_path / "model.onnx")
    torch.testing.assert_close(onnx(torch.ones(5)), [halve(torch.ones(5))])
    with pytest.raises(Exception, match="too large"):
        onnx(torch.full((2,), 200.0))
    with pytest.raises(Exception, match="size 0 of x is out of range"):
        onnx(torch.ones(6))


def test_onnx_refuses_a_write_to_an_argument_and_keeps_the_old_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    with pytest.raises(cfopt.Refused, match="writes to its argument 'x'"):
        cfopt.export_onnx(lambda x: x.mul_(2).sum(), (torch.ones(3),), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_the_command_writes_onnx(tmp_path, samples):
    cfopt.capture(repeats, (samples[0],)).save(tmp_path / "model.pt")
    torch.save((samples[0],), tmp_path / "args.pt")
    done = cf_opt("export", tmp_path / "model.pt", "--args", tmp_path / "args.pt", "-o", tmp_path / "model.onnx")
    assert done.returncode == 0, done.stderr
    torch.testing.assert_close(OnnxModel(tmp_path / "model.onnx")(samples[1]), [repeats(samples[1])])


class Calibrates(nn.Module):
    def __init__(self):
        super().__init__()
        self.statistics = None

    def forward(self, x):
        if self.statistics is None:
            self.statistics = SimpleNamespace(scale=x.abs().max().item())
        return x / self.statistics.scale


class Shares(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.a, self.b = 0, None, None

    def forward(self, x):
        if self.calls == 0:
            self.a = self.b = x * 1
        elif self.calls == 1:
            self.a.add_(x)
        self.calls = min(self.calls + 1, 2)
        return x * 1 if self.calls < 2 else self.b + x


@pytest.mark.parametrize("model, reason", [(Calibrates, "depends on tensor data"), (Shares, "shares memory")])
def test_state_that_a_phase_cannot_hand_on_is_refused(model, reason, samples):
    with pytest.raises(cfopt.Refused, match=reason):
        cfopt.export(model(), (samples[0],))


def test_a_lower_limit_of_2_is_checked(tmp_path):
    def model(x):
        return x * 2 if x.size(0) > 1 else x * 3

    shapes = {"x": {0: torch.export.Dim("n", min=2)}}
    cfopt.export_onnx(model, (torch.ones(3),), tmp_path / "model.onnx", shapes)
    for function in reloaded(cfopt.export(model, (torch.ones(3),), shapes)), OnnxModel(tmp_path / "model.onnx"):
        with pytest.raises(Exception, match=">= 2|out of range"):
            function(torch.ones(1))


def test_unique_raises_for_nan_in_onnx(tmp_path):
    cfopt.export_onnx(lambda x: x.unique(), (torch.ones(3),), tmp_path / "model.onnx")
    onnx = OnnxModel(tmp_path / "model.onnx")
    assert onnx(torch.tensor([2.0, 1.0, 2.0]))[0].tolist() == [1, 2]
    with pytest.raises(Exception, match="NaN"):
        onnx(torch.tensor([torch.nan, 1.0, 2.0]))
