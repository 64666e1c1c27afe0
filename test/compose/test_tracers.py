import io
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import cfopt

from .programs import OTHER_ROWS, ROWS, Average, Network, Solver, checked, counted, looped, settle, with_gradients

BATCH = ({0: torch.export.Dim.DYNAMIC},)
TABLE = torch.tensor([1.0, 2.0, 3.0])


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x * 2)


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_takes_any_batch_and_shares_the_parameters(strict):
    network = Network(cfopt.vmap(Solver()))
    program = torch.export.export(network, (ROWS,), dynamic_shapes=BATCH, strict=strict)
    assert program.state_dict.keys() == network.state_dict().keys()
    assert not program.constants
    with torch.no_grad():
        network.solver.gain.fill_(0.8)
    for rows in OTHER_ROWS, torch.randn(9, 3):
        assert_close(program.module()(rows), network(rows))


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_loads_without_cfopt(tmp_path, strict):
    network = Network(cfopt.vmap(Solver()))
    torch.export.save(
        torch.export.export(network, (ROWS,), dynamic_shapes=BATCH, strict=strict), tmp_path / "model.pt2"
    )
    torch.save((rows := torch.randn(50, 3), network(rows).detach()), tmp_path / "call.pt")
    script = """import sys, torch
rows, wanted = torch.load("call.pt")
torch.testing.assert_close(torch.export.load("model.pt2").module()(rows), wanted)
assert "cfopt" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_size_of_an_export_does_not_follow_its_batch():
    def loops(size):
        program = torch.export.export(Calls(cfopt.vmap(settle)), (torch.zeros(size, 3),))
        return len(list(program.graph_module.modules()))

    assert loops(60) == loops(500)


def test_an_export_of_one_sample_takes_any_size_and_a_global_tensor():
    model = Calls(cfopt.compile(lambda x: settle(x * TABLE) / len(x)))
    program = torch.export.export(model, (ROWS,), dynamic_shapes=BATCH)
    for rows in OTHER_ROWS, torch.randn(9, 3) / 99:
        assert_close(program.module()(rows), model(rows))


def test_a_wrapped_module_is_exported_by_the_names_of_its_arguments():
    batched = cfopt.vmap(Solver())
    program = torch.export.export(batched, (ROWS,), dynamic_shapes={"x": BATCH[0]})
    assert_close(program.module()(OTHER_ROWS[:2]), batched(OTHER_ROWS[:2]))


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_keeps_writes_and_errors(strict):
    twin = Calls(Average())
    exported = torch.export.export(Calls(cfopt.compile(Average())), (ROWS[0],), strict=strict).module()
    for row in *ROWS, *OTHER_ROWS:
        assert_close(exported(row), twin(row))
    exported = torch.export.export(Calls(cfopt.vmap(checked)), (ROWS,), strict=strict).module()
    assert_close(exported(ROWS / 2), ROWS.sin())
    with pytest.raises(RuntimeError, match="too low"):
        exported(OTHER_ROWS)


def half_fixed(x):
    with torch.no_grad():
        scale = x.exp()
    return settle(x * scale)


RECORDERS = {
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "cfopt.export": lambda model, x: cfopt.export(model, (x,)).module(),
    "trace": lambda model, x: torch.jit._trace.trace(model, (x,)),
}


@pytest.mark.parametrize("name", RECORDERS)
def test_gradients_under_no_grad_and_through_a_loop_without_trips(name):
    model = Calls(cfopt.compile(half_fixed))
    recorded = RECORDERS[name](model, ROWS[0])
    for row in ROWS[1], ROWS[2] / 9:
        assert_close(with_gradients(recorded, row), with_gradients(model, row))


def test_a_draw_that_randomness_forbids_raises_only_where_it_is_reached():
    model = Calls(cfopt.vmap(lambda x: x + torch.rand(3) if x.sum() > 9 else x))
    exported = torch.export.export(model, (ROWS,)).module()
    assert_close(exported(ROWS), ROWS * 2)
    with pytest.raises(RuntimeError, match='randomness="error"'):
        exported(OTHER_ROWS)


def test_fake_tensors_get_the_shapes_of_the_results():
    with torch._subclasses.FakeTensorMode():
        result, trips = cfopt.vmap(counted)(torch.empty(7, 3))
    assert (result.shape, trips.shape, trips.dtype) == ((7, 3), (7,), torch.int64)


def test_an_export_refuses_state_that_it_cannot_hold():
    average = Average()
    with pytest.raises(cfopt.Refused, match="no buffer of the exported module"):
        torch.export.export(Calls(cfopt.compile(lambda x: average(x))), (ROWS[0],))
    assert average.total.tolist() == [1, 1, 1]


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_both_passes(mode):
    batched = cfopt.vmap(lambda x, weight: counted(x * weight), in_dims=(0, None))

    def loss(weight, x):
        result, trips = batched(x, weight)
        return result.sin().sum(), trips

    step = torch.func.grad(loss, has_aux=True)
    graph = make_fx(lambda weight, x: step(weight, x), tracing_mode=mode)(TABLE, torch.ones(4, 3))
    rows = torch.randn(7 if mode == "symbolic" else 4, 3) * 5
    weight = TABLE.clone().requires_grad_()
    result, trips = looped(lambda x: counted(x * weight))(rows)
    assert_close(graph(TABLE, rows), (*torch.autograd.grad(result.sin().sum(), weight), trips))


def test_a_recorded_graph_has_gradients_and_checks_its_shapes():
    graph = make_fx(lambda x: cfopt.vmap(settle)(x))(ROWS)
    assert_close(with_gradients(graph, OTHER_ROWS), with_gradients(looped(settle), OTHER_ROWS))
    assert_close(torch.vmap(graph)(torch.stack([ROWS, OTHER_ROWS]))[1], looped(settle)(OTHER_ROWS))
    with pytest.raises(cfopt.Error, match=r"recorded for other shapes than \[3, 5\]"):
        graph(torch.ones(3, 5))


def test_a_pickled_graph_does_not_run_another_program():
    record = "g = make_fx(lambda x: cfopt.compile(lambda y: y * {})(x))(torch.ones(3))"
    head = "import pickle, sys, torch, cfopt\nfrom torch.fx.experimental.proxy_tensor import make_fx\n"
    save, load = "sys.stdout.buffer.write(pickle.dumps(g))", "pickle.load(sys.stdin.buffer)(torch.ones(3))"
    saved = subprocess.run([sys.executable, "-c", f"{head}{record.format(2)}\n{save}"], capture_output=True, check=True)
    done = subprocess.run(
        [sys.executable, "-c", f"{head}{record.format(3)}\n{load}"], input=saved.stdout, capture_output=True
    )
    assert b"a cfopt function of another process" in done.stderr


def test_make_fx_refuses_a_change_to_python_objects():
    history = []
    with pytest.raises(cfopt.Refused, match="changes Python objects"):
        make_fx(lambda x: cfopt.compile(lambda row: history.append(1) or row)(x))(ROWS)
    assert not history


@pytest.mark.parametrize("wrap", [cfopt.vmap, cfopt.compile])
def test_a_trace_is_right_on_every_path_and_saves(wrap):
    network, saved = Network(wrap(Solver())), io.BytesIO()
    cfopt._torchscript.save(torch.jit._trace.trace(network, (ROWS,)), saved)
    loaded = cfopt._torchscript.load(io.BytesIO(saved.getvalue()))
    for rows in OTHER_ROWS, ROWS / 99, *([torch.randn(8, 3)] if wrap is cfopt.vmap else []):
        assert_close(with_gradients(loaded, rows), with_gradients(network, rows))


def test_a_trace_refuses_a_number_from_data():
    with pytest.raises(cfopt.Refused, match="gives a Python number"):
        torch.jit._trace.trace(lambda x: cfopt.compile(counted)(x)[0], (ROWS,))
