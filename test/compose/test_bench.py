import pytest
import torch
from torch.testing import assert_close

import cfopt

from .programs import ROWS, Average, Problem, Solver, counted, settle


def test_it_checks_times_and_explains(capsys):
    found = cfopt.bench(counted, (torch.randn(200_000, 3) * 9,), seconds=0.05)
    assert found.agrees and found.samples == 200_000 and 1 < found.checked < found.samples
    assert found.speedup == found.eager_seconds / found.seconds
    text = capsys.readouterr().out
    assert text == f"{found}\n"
    for part in "It agrees with eager mode on", "scaled from", "of 200,000 samples", "One kernel.":
        assert part in text


@pytest.mark.parametrize(
    ("model", "args", "options"),
    [
        (Solver(), (ROWS[0],), {"in_dims": None}),
        (cfopt.script(Solver()), (ROWS,), {}),
        (lambda x, limit: Problem(*counted(x / limit)), (ROWS, 0.5), {"in_dims": (1, None), "out_dims": -1}),
        (cfopt.vmap(settle, in_dims=1), (ROWS,), {}),
        (lambda x: x[x > 0], (ROWS,), {"ragged": True}),
    ],
)
def test_models_and_options(model, args, options, capsys):
    assert cfopt.bench(model, args, seconds=0.01, quiet=True, **options).agrees
    assert not capsys.readouterr().out


@pytest.mark.parametrize("in_dims", [0, None])
def test_it_leaves_arguments_and_state_alone(in_dims):
    class Writes(Average):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x.mul_(2)) * self.calls

    module, rows = Writes(), ROWS.clone()
    assert cfopt.bench(module, (rows if in_dims == 0 else rows[0],), in_dims, seconds=0.01).agrees
    assert_close((module.total, module.calls, rows), (torch.ones(3), 0, ROWS))


def test_it_leaves_alone_what_a_closure_writes():
    average = Average()
    assert cfopt.bench(lambda x: average(x), (ROWS[0],), None, seconds=0.01).agrees
    assert_close(average.total, torch.ones(3))


def test_it_reports_a_difference():
    def cancels(x):  # A kernel takes a long sum in float64.
        return x.sum() if x[0] > 0 else x[0]

    rows = torch.ones(2, 256)
    rows[0, 0], rows[1, 0], rows[1, -1] = -1, 2.0**40, -(2.0**40)
    found = cfopt.bench(cancels, (rows,), seconds=0.01)
    assert (found.agrees, found.differing) == (False, (1,))
    assert "DIFFERS from eager mode on 1 of 2 samples, first on sample 1" in str(found)


def test_random_results_are_not_compared():
    state = torch.get_rng_state()
    found = cfopt.bench(lambda x: x + torch.rand(3), (ROWS,), seconds=0.01, randomness="different")
    assert found.agrees is None and "Not checked" in str(found) and torch.get_rng_state().equal(state)


def test_bad_arguments():
    with pytest.raises(cfopt.Error, match=r"For one argument, write \(x,\)"):
        cfopt.bench(settle, ROWS)
    with pytest.raises(cfopt.Error, match="leave out fastmath"):
        cfopt.bench(cfopt.vmap(settle), (ROWS,), fastmath=True)
