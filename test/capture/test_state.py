"""Each call sees the present state of Python, and leaves the state that eager mode leaves."""

import collections
import copy
import dataclasses
import operator
import pickle
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

import cfopt
from capture.comparing import ROWS, assert_alike, assert_compiles, looped, outcome

RATE = 0.5


def helper(x):
    return x + 1


class Model(nn.Module):
    scale = 2

    def __init__(self):
        super().__init__()
        self.layer, self.dropout = nn.Linear(3, 3).double(), nn.Dropout()
        self.options = {"edge": 0.0, "shifts": [1, 2]}

    def forward(self, x):
        if x[0] > self.options["edge"]:
            x = helper(x) * RATE
        return self.dropout(self.layer(x)) * self.scale + sum(self.options["shifts"])


@pytest.mark.parametrize(
    "change",
    [
        "model.eval()",
        "model.options['edge'] = 9.0",
        "model.options['shifts'].append(3)",
        "model.scale = 3",
        "patch.setattr(Model, 'scale', 2.5)",
        "patch.setitem(globals(), 'RATE', 4)",
        "patch.setitem(globals(), 'helper', torch.sin)",
        "patch.setattr(helper, '__code__', (lambda x: -x).__code__)",
        "model.layer = nn.Tanh()",
        "model.layer.weight = nn.Parameter(torch.eye(3).double())",
        "model.layer.weight.data.mul_(2)",
        "model.layer.bias = None",
        "model.layer.register_forward_hook(lambda _, args, result: result * 2)",
        "nn.utils.parametrize.register_parametrization(model.layer, 'weight', nn.Tanh())",
    ],
)
def test_a_change_is_seen(change, monkeypatch):
    model, x = Model(), ROWS.abs()[0]
    compiled = cfopt.compile(model)
    before = outcome(compiled, x)[0]
    exec(change, globals(), {"model": model, "patch": monkeypatch})
    assert_alike(outcome(compiled, x), outcome(model, x))
    assert not torch.equal(outcome(compiled, x)[0], before)


def test_a_number_that_changes_becomes_an_input():
    rate = 0.0

    def step(x, count):
        return x * rate + count if x[0] > rate else x

    batched = cfopt.vmap(step, fullkernel=True)
    for count, rate in enumerate([0.5, 0.25, -0.125, 0.1, 0.7]):  # noqa: B007
        torch.testing.assert_close(batched(ROWS, count), looped(lambda x: step(x, count), ROWS))  # noqa: B023
    assert "Captured 2 times, the last because count has changed from 0 to 1; rate has changed" in batched.explain()


def test_a_number_that_python_needs_stays_a_constant():
    def repeated(x, count):
        return torch.stack([x] * count).sum(count % 2), "ab"[count % 2]

    compiled = cfopt.compile(repeated)
    for count in 1, 2, 3, 2:
        assert_alike(compiled(ROWS[0], count), repeated(ROWS[0], count))


def test_new_tensors_and_closures_of_one_form_need_no_capture():
    def apply(x, index, function, extras):
        return function(x[index]) + extras["shift"][0]

    compiled = cfopt.compile(apply)
    for x in ROWS:
        args = x, x.argsort(), lambda value, x=x: value * x, {"shift": [x + 1]}
        assert_alike(compiled(*args), apply(*args))
    assert "Captured" not in compiled.explain()


def test_arguments_that_are_one_tensor():
    def bump(a, b):
        a.add_(1)
        return b * (2 if a is b else 3)

    compiled = cfopt.compile(bump)
    for shares in False, True, False:
        got, want = (f(x := torch.ones(2), x if shares else torch.ones(2)) for f in (compiled, bump))
        assert_alike(got, want)


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3, dtype=torch.float64))
        self.register_buffer("best", torch.zeros(3, dtype=torch.float64))
        self.calls, self.first, self.log, self.recent = 0, None, [], collections.deque(maxlen=2)

    def forward(self, x):
        self.calls += 1
        if self.first is None:
            self.first = x * 1
        self.mean.lerp_(x, 0.5)
        if x.sum() > self.best.sum():
            self.best = x + 0
            self.log.append((self.calls, x.sum().item()))
        self.recent.append(x + 1)
        if x[0] > 1:
            raise ValueError("too large")
        return x - self.mean + self.first + self.recent[0]

    def state(self):
        return self.mean, self.best, self.calls, self.first, self.log, list(self.recent)


def test_state_follows_eager_mode_even_past_an_error():
    model, twin = Tracker(), Tracker()
    assert_compiles(model, twin, captures=5)
    assert_alike(model.state(), twin.state())


def test_a_batch_changes_state_sample_by_sample():
    model, twin, rows = Tracker(), Tracker(), ROWS.tanh()
    torch.testing.assert_close(cfopt.vmap(model)(rows), looped(twin, rows))
    assert_alike(model.state(), twin.state())
    with pytest.raises(cfopt.Refused, match="changes Python objects"):
        cfopt.vmap(model, fullkernel=True)(rows)


def test_a_buffer_that_is_not_assigned_stays_the_same_tensor():
    model = Tracker()
    best = model.best
    cfopt.compile(model)(-ROWS[0].abs())
    assert model.best is best


def test_a_cache_is_filled_once_but_a_first_call_is_not_mistaken_for_one():
    cache, seen = {}, {}

    def cached(x):
        if "scale" not in cache:
            cache["scale"] = 3
        return x * cache["scale"]

    def differs_at_first(x):
        if "before" not in seen:
            seen["before"] = True
            return x * 0
        return x

    torch.testing.assert_close(cfopt.vmap(cached, fullkernel=True)(ROWS), ROWS * 3)
    compiled = cfopt.compile(differs_at_first)
    assert [compiled(torch.ones(())).item() for _ in range(3)] == [0, 1, 1]


def test_a_capture_leaves_no_trace():
    def refused(x):
        model.calls = 7
        model.mean.add_(1)
        return model(x + torch.rand(3)).numpy()

    model, state = Tracker(), torch.get_rng_state()
    with pytest.raises(cfopt.Refused):
        cfopt.compile(refused)(ROWS[0])
    assert_alike(model.state(), Tracker().state())
    assert torch.equal(torch.get_rng_state(), state) and torch.is_grad_enabled()


def test_threads_may_capture_at_once():
    batched, results = cfopt.vmap(lambda x: x if x[0] > 0 else -x), {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: batched(ROWS[:, :n])})) for n in (1, 2, 3)]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert_alike([results[n] for n in (1, 2, 3)], [ROWS[:, :n] * ROWS[:, :1].sign() for n in (1, 2, 3)])


def test_a_copy_has_a_model_of_its_own():
    compiled = cfopt.compile(Model().eval())
    want = compiled(ROWS[0])
    for twin in copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled)):
        compiled.scale += 1
        assert_alike(twin(ROWS[0]), want)


def test_pickles_of_the_first_release_load():
    plain, scripted = pickle.loads((Path(__file__).parent / "stored" / "compiled_v1.pickle").read_bytes())
    torch.testing.assert_close(plain(ROWS), ROWS.t().relu())
    torch.testing.assert_close(scripted(ROWS[0]), ROWS[0] * 3)


def test_pickles_of_version_2_load():
    batched = pickle.loads((Path(__file__).parent / "stored" / "compiled_v2.pickle").read_bytes())
    rows = batched(torch.tensor([[0, 3, 4], [5, 0, 0]])).unbind()
    assert [row.flatten().tolist() for row in rows] == [[1, 2], [0]]


@dataclasses.dataclass
class Options:
    scale: int = 2


@pytest.mark.parametrize(
    "read",
    [
        lambda options: dataclasses.asdict(options)["scale"],
        lambda options: operator.attrgetter("scale")(options),
        lambda options: dataclasses.replace(options).scale,
    ],
)
def test_what_unfollowed_code_reads_is_seen(read):
    options = Options()
    compiled = cfopt.compile(lambda x: x * read(options))
    for options.scale in 2, 3:
        assert_alike(compiled(ROWS[0]), ROWS[0] * options.scale)


def test_an_outer_dict_is_reordered():
    table = collections.OrderedDict(a=1, b=2)

    def rotate(x):
        table.move_to_end(next(iter(table)))
        return x * next(iter(table.values()))

    compiled = cfopt.compile(rotate)
    assert [compiled(torch.ones(())).item() for _ in range(3)] == [2, 1, 2]


def test_assigning_data_leaves_older_views_alone():
    weight = nn.Parameter(torch.ones(2))

    def step():
        weight.data = weight.data * 2

    def swap():
        old = weight.data
        weight.data = old * 7
        weight.data = old

    saved = weight.data
    cfopt.compile(step)()
    with pytest.raises(cfopt.Refused, match="given new `data`"):
        cfopt.compile(swap)()
    assert (saved.tolist(), weight.tolist()) == ([1, 1], [2, 2])


def test_a_change_in_a_submodule_is_named_as_it_is_written():
    model, x = nn.Sequential(nn.LeakyReLU(0.1)), torch.ones(8, 3)
    batched = cfopt.vmap(model)
    batched(x)
    model[0].inplace = True
    batched(x)
    assert "self.0.inplace has changed from False to True" in batched.explain()
