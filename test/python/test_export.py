"""cfopt.export, beyond the conformance cases: dynamic shapes, state, the examples, refusals and the command."""

import subprocess
import sys

import codebook
import pytest
import recurrent
import scalar_loop
import speech
import torch
from exporting import assert_same, reloaded
from torch import Tensor, nn
from torch.ao.nn import quantizable
from torch.export import Dim

import cfopt

LENGTH = Dim("length", min=1, max=500)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def operators_of(program):
    graphs = [each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]
    return [str(node.target) for graph in graphs for node in graph.nodes if node.op == "call_function"]


def test_quantizer_initialises_once():
    data, model = codebook.batches(), codebook.Quantizer()
    exported = reloaded(cfopt.export(model, (data[0],)))
    assert not model.initted
    assert_same(exported, model, [(x,) for x in data])
    torch.testing.assert_close(exported.state_dict(), model.state_dict())


def utterance(length):
    return (*(each[0] for each in speech.utterances(1, length)), 1.5)


def test_speech_for_any_length():
    program = cfopt.export(speech.postprocess, utterance(5), ({0: LENGTH},) * 4 + (None,))
    assert operators_of(program).count("while_loop") == 1
    assert_same(reloaded(program), speech.postprocess, map(utterance, (1, 5, 23)))


def test_speech_under_torch_compile():
    compiled = torch.compile(cfopt.export(speech.postprocess, utterance(2)).module(), fullgraph=True)
    with torch.inference_mode():
        for args in [utterance(2) for _ in range(12)]:
            assert not args[0].is_contiguous()
            torch.testing.assert_close(compiled(*args), speech.postprocess(*args))


@pytest.mark.parametrize("options", [{"num_layers": 2}, {"bidirectional": True, "batch_first": True}])
def test_lstm_once_for_all_lengths(options):
    model, time = quantizable.LSTM(3, 4, **options), int("batch_first" in options)

    def sequence(length):
        return (torch.randn(length, 2, 3).movedim(0, time),)

    program = cfopt.export(model, sequence(5), ({time: LENGTH},))
    assert "while_loop" in operators_of(program)
    assert_same(reloaded(program), model, map(sequence, (1, 2, 9)))


def test_recurrent_layer_stops_at_any_length():
    model = recurrent.Encoder()
    program = cfopt.export(model, (torch.randn(4, 3), torch.tensor(2)), {"sequence": {0: LENGTH}, "length": None})
    assert_same(reloaded(program), model, [(torch.randn(6, 3), torch.tensor(length)) for length in (0, 1, 5, 9)])


def test_scalar_loop():
    first, *others = zip(*scalar_loop.samples(30), strict=True)
    exported = reloaded(cfopt.export(scalar_loop.incomplete_gamma, first))
    assert_same(exported, cfopt.script(scalar_loop.incomplete_gamma), others)


def running_maximum(x: Tensor):
    best, trail = x[0], [x[0] * 0]
    for row in x.unbind(0):
        if row.sum() > best.sum():
            best = row
        trail.append(best)
    return torch.stack(trail, 1), torch.cat(trail), trail[-1] * len(trail)


def branch_on_length(x: Tensor):
    scale = 2 if x.size(0) % 2 == 0 else 3
    return x.flip(0) * scale if x.size(0) > 4 else x + scale


def first_trip_differs(x: Tensor):
    total = torch.zeros(3)
    for i in range(1, x.size(0), 2):
        total += x[i] if i == 1 else x[i - 1] * i
    return total


def halves_the_length(x: Tensor):
    count, rest = 0, x.size(0)
    while rest > 1:
        rest, count = rest // 2, count + 1
    return x * count


def writes_its_input(x: Tensor):
    for i in range(1, len(x)):
        if x[i, 0] > 0:
            x[i] += x[i - 1]
    return x.sum()


def nested_loops(x: Tensor):
    total = x.new_zeros(())
    for i in range(x.size(0)):
        for j in range(i):
            if x[i, 0] > x[j, 0]:
                total = total + (i - j) / x.size(0)
        if total > 3:
            return x[i].sum()
    return total


def selects_then_reduces(x: Tensor):
    large = x[x > 1.5]
    return large.max() + x[x < 0].sum() if large.numel() > 0 else x.min() * len(torch.nonzero(x > 0))


@pytest.mark.parametrize(
    "function",
    [
        running_maximum,
        branch_on_length,
        first_trip_differs,
        halves_the_length,
        writes_its_input,
        nested_loops,
        selects_then_reduces,
    ],
)
def test_dynamic_length(function):
    exported = reloaded(cfopt.export(function, (torch.randn(4, 3),), ({0: LENGTH},)))
    assert_same(exported, function, [(torch.randn(length, 3),) for length in (1, 2, 2, 3, 4, 7, 12)])


def test_containers_as_arguments_and_results():
    def combine(named: dict[str, Tensor], extra: Tensor | list[Tensor]):
        results = {name: x * 2 if x.sum() > 0 else -x for name, x in named.items()}
        if "a" in named and not isinstance(extra, Tensor):
            results["extra"] = extra[0] if named["a"][0] > 0 else extra[1]
        return results

    first, *others = [({"a": torch.randn(2), "b": torch.randn(3)}, list(torch.randn(2, 4))) for _ in range(8)]
    assert_same(reloaded(cfopt.export(combine, first)), combine, others)


def test_a_long_loop_is_not_unrolled():
    def relax(x: Tensor):
        for i in range(500):
            x = (x + i).sin()
        return x

    program = cfopt.export(relax, (torch.randn(3),))
    assert len(operators_of(program)) < 30
    assert_same(program.module(), relax, [(torch.randn(3),)])


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.previous = nn.Linear(3, 3), torch.zeros(3)

    def forward(self, x: Tensor, rate: float = 0.5):
        before = self.previous
        while x.norm() > 1:
            x = self.layer(x).tanh() * rate
        with torch.no_grad():
            self.previous = x * 2
        return x + before, before


def test_parameters_get_gradients_and_attributes_keep_state():
    model = Smoother()
    program = cfopt.export(model, (torch.ones(3),))
    assert set(program.state_dict) == {"layer.weight", "layer.bias"}
    exported = program.module()
    assert_same(exported, model, [(torch.randn(3) * scale,) for scale in (0.1, 5, 5, 0.1)])
    x = torch.full((3,), 2.0)
    got, want = (torch.autograd.grad(each(x)[0].sum(), list(each.parameters())) for each in (exported, model))
    torch.testing.assert_close(got, want)


def exits_and_writes(x: Tensor):
    y = torch.zeros(3)
    if x[0] > 0:
        y[1] = x.sum().sqrt()
    elif x[1] > 0:
        return torch.linalg.vector_norm(x).log() * x
    return y + x


def test_gradients_pass_early_exits_and_writes():
    exported = cfopt.export(exits_and_writes, (torch.ones(3),)).module()
    for row in [1.0, 2.0, 3.0], [-1.0, 2.0, -3.0], [-1.0, -2.0, 0.0]:
        x = torch.tensor(row, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (exported, exits_and_writes)))


def test_a_raise_in_a_loop_keeps_its_message_through_decompositions():
    def descend(x: Tensor):
        while x > 0:
            x = x - 1
            if x == 2.5:
                raise ValueError("hit the pole")
        return x

    exported = cfopt.export(descend, (torch.tensor(1.0),)).run_decompositions().module()
    assert exported(torch.tensor(5.0)) == 0
    with pytest.raises(RuntimeError, match="hit the pole"):
        exported(torch.tensor(5.5))


def ragged(x: Tensor):
    return x if x.sum() > 0 else x[0]


def prints(x: Tensor):
    print(x)
    return x


def writes_through_a_choice(x: Tensor):
    a, b = x.clone(), x.clone()
    (a if x.size(0) > 3 else b).add_(1)
    return a - b


@pytest.mark.parametrize("function, cause", [(ragged, "shape"), (prints, "Print")])
def test_refusals_name_the_line(function, cause):
    with pytest.raises(cfopt.Refused, match=f"(?s)test_export.py:{function.__code__.co_firstlineno + 1}.*{cause}"):
        cfopt.export(function, (torch.ones(3),))


def test_a_write_that_would_be_lost_is_refused():
    with pytest.raises(cfopt.Refused, match="aliased"):
        cfopt.export(writes_through_a_choice, (torch.ones(4),), ({0: LENGTH},))


def test_quantized_models_are_refused():
    sequences, lengths = torch.randn(2, 4, 3), torch.tensor([4, 2])
    with pytest.raises(cfopt.Refused, match="quantized"):
        cfopt.export(recurrent.quantized(recurrent.Encoder(), sequences, lengths), (sequences[0], lengths[0]))


@pytest.mark.parametrize("args, cause", [(torch.ones(3), r"write \(x,\)"), ((), "takes: x")])
def test_bad_arguments(args, cause):
    with pytest.raises(cfopt.Error, match=cause):
        cfopt.export(ragged, args)


def run_command(folder, function, *options):
    cfopt.script(function).save(str(folder / "model.pt"))
    command = [sys.executable, "-m", "cfopt", "export", "model.pt", "--args", "args.pt", "-o", "out.pt2", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_command_writes_a_program_that_runs_without_cfopt(tmp_path):
    x = torch.randn(9, 3)
    torch.save((torch.randn(4, 3),), tmp_path / "args.pt")
    torch.save((x, running_maximum(x)), tmp_path / "expected.pt")
    done = run_command(tmp_path, running_maximum, "--dynamic", "0:0")
    assert done.returncode == 0, done.stderr
    check = (
        "import sys, torch; x, want = torch.load('expected.pt');"
        "torch.testing.assert_close(torch.export.load('out.pt2').module()(x), want); assert 'cfopt' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)


@pytest.mark.parametrize("arguments, status, cause", [((torch.ones(3),), 1, "shape"), ({"x": 1}, 2, "not a tuple")])
def test_the_command_fails_in_words_and_writes_nothing(tmp_path, arguments, status, cause):
    torch.save(arguments, tmp_path / "args.pt")
    done = run_command(tmp_path, ragged)
    assert done.returncode == status and cause in done.stderr and "Traceback" not in done.stderr
    assert sorted(each.name for each in tmp_path.iterdir()) == ["args.pt", "model.pt"]


def stores_at_a_counter(x: Tensor):
    y, i = torch.zeros(3, 2), 0
    while i < 3 and x[i] > 0:
        y[i] = 9.0
        y[i, 0] += float(i)
        y[i].mul_(2)
        i += 1
    return y


def marks_until_a_break(x: Tensor):
    keep = torch.zeros(3, dtype=torch.bool)
    for i in range(3):
        if x[i] < 0:
            break
        keep[i] = True
    return keep


def merges_an_alias_on_a_counter(x: Tensor):
    first, second, i = torch.zeros(2), torch.zeros(2), 0
    while i < 3 and x[i] > 0:
        chosen = first if i == 1 else second
        chosen += 1
        i += 1
    return first, second


@pytest.mark.parametrize("program", [stores_at_a_counter, marks_until_a_break, merges_an_alias_on_a_counter])
def test_writes_that_follow_the_counter_of_a_loop_are_kept(program):
    exported = cfopt.export(program, (torch.ones(3),)).module()
    for x in torch.tensor([[1.0, 1.0, 1.0], [1.0, 1.0, -1.0], [-1.0, 1.0, 1.0]]):
        torch.testing.assert_close(exported(x), program(x))
