import collections
import copy
import dataclasses
import functools
import types

import pytest
import torch
import vector_quantize_pytorch
from torch import nn
from torch._dynamo.exc import Unsupported
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import cfopt

from .programs import (
    OTHER_ROWS,
    ROWS,
    Average,
    Looped,
    Network,
    Problem,
    Solver,
    Straight,
    assert_kernels,
    checked,
    counted,
    looped,
    settle,
    with_gradients,
)

GAIN, TABLE = 2.0, torch.ones(3)
Pair = collections.namedtuple("Pair", "x more")


@dataclasses.dataclass(frozen=True)
class Solution:
    x: torch.Tensor
    method: str


def whole(function, graphs, **options):
    return torch.compile(function, backend=graphs, fullgraph=True, **options)


def test_a_call_is_one_node_and_runs_its_kernels_both_ways(graphs):
    solver = Solver()
    network = Network(cfopt.vmap(solver))
    twin = copy.copy(network)
    twin._modules = network._modules | {"solver": Looped(solver)}
    compiled = whole(network, graphs)
    for rows in ROWS, OTHER_ROWS:
        assert_close(*(with_gradients(each, rows, *network.parameters()) for each in (compiled, twin)))
    (graph,) = graphs
    assert [node.name for node in graph.graph.nodes if node.op == "call_function" and "cfopt" in node.name] == [
        "cfopt_call"
    ]
    assert_kernels(network.solver, backward=True)


def test_inductor_compiles_what_is_around_it(graphs):
    network = Network(cfopt.vmap(Solver()))
    compiled = torch.compile(network, fullgraph=True, dynamic=True)
    for rows in torch.randn(5, 3), torch.randn(40, 3):
        assert_close(*(with_gradients(each, rows, *network.parameters()) for each in (compiled, network)))


def test_a_backward_pass_does_not_run_the_forward_pass_again(graphs):
    batched = cfopt.vmap(checked)
    with pytest.warns(UserWarning, match="high") as warned:
        with_gradients(whole(lambda x: batched(x) * 2, graphs), ROWS.abs())
    assert len([each for each in warned if "high" in str(each.message)]) == 1


def test_the_backward_pass_needs_no_memory_of_the_forward_graph(graphs):
    big = nn.Linear(300, 300)
    batched = cfopt.vmap(lambda x: big(x.view(-1)).tanh() if x.sum() > 0 else x.exp())
    rows = torch.randn(300, 300)

    def model(x):
        return batched(x.cos() - 0.6).mul(2).relu()

    assert_close(*(with_gradients(each, rows, big.weight) for each in (torch.compile(model, fullgraph=True), model)))


def test_a_dynamic_batch_is_compiled_once(graphs):
    batched = cfopt.vmap(lambda x, count: settle(x) / count, in_dims=(1, None), out_dims=1)
    compiled = whole(lambda x: batched(x + 1, x.size(1)), graphs)
    for size in 4, 7, 100:
        x = torch.randn(3, size)
        torch._dynamo.mark_dynamic(x, 1)
        assert_close(compiled(x), looped(settle)(x.T + 1).T / size)
    assert len(graphs) == 1


def test_a_function_of_a_whole_batch_takes_any_size_too(graphs):
    def solve(x, weights):
        return settle(x * weights[:, None]) / len(x), x.sum(0), x[1:]

    fast = cfopt.compile(solve)
    compiled = whole(lambda x: sum(each.sum(0) for each in fast(x + 1, x[:, 0])) + fast(x, x[:, 1])[0] * x, graphs)
    for size in 4, 7, 100:
        x = torch.randn(size, 3)
        torch._dynamo.mark_dynamic(x, 0)
        assert_close(compiled(x), sum(each.sum(0) for each in solve(x + 1, x[:, 0])) + solve(x, x[:, 1])[0] * x)
    assert len(graphs) == 1
    assert_kernels(fast)


def test_a_size_that_only_seems_to_follow_an_arguments_is_refused(graphs):
    fast = cfopt.compile(lambda x: x[:50] * 2)
    compiled = whole(lambda x: fast(x), graphs, dynamic=True)
    assert compiled(torch.ones(4)).shape == (4,)
    with pytest.raises(cfopt.Refused, match="mark_static"):
        compiled(torch.ones(60))


@pytest.mark.parametrize("wrap", [cfopt.vmap, cfopt.compile])
def test_another_shape_of_sample_is_captured_again(graphs, wrap):
    def mean(x):
        return settle(x).sum() / x.numel()

    fast = wrap(mean)
    compiled = whole(lambda x: fast(x * 2), graphs, dynamic=True)
    for shape in (4, 3), (4, 5), (6, 2):
        x = torch.randn(shape)
        assert_close(compiled(x), (looped(mean) if wrap is cfopt.vmap else mean)(x * 2))


def test_each_call_sees_the_present_state(graphs, monkeypatch):
    solver = Solver()

    def function(x):
        return solver(x) * GAIN + TABLE

    batched = cfopt.vmap(function)
    compiled = whole(lambda x: batched(x), graphs)
    changes = [
        lambda: None,
        solver.eval,
        lambda: setattr(solver, "gain", nn.Parameter(torch.tensor(0.3))),
        lambda: monkeypatch.setitem(globals(), "TABLE", torch.rand(3)),
        lambda: monkeypatch.setitem(globals(), "GAIN", 3.0),
        lambda: solver.register_forward_hook(lambda _, __, result: -result),
    ]
    for change in changes:
        change()
        assert_close(*(with_gradients(each, ROWS, solver.gain) for each in (compiled, looped(function))))
    assert len(graphs) == 4


def test_a_number_that_keeps_changing_becomes_an_input(graphs):
    solver = Solver()
    batched, by_argument = cfopt.vmap(solver), cfopt.vmap(settle)
    compiled = whole(lambda x, limit: batched(x) + by_argument(x, limit), graphs)
    for step in range(1, 12):
        solver.limit = limit = 1.5 / step
        assert_close(compiled(ROWS, limit), looped(lambda x, limit=limit: solver(x) + settle(x, limit))(ROWS))
    assert len(graphs) <= 3


def test_layers_of_one_class_share_the_compiled_code(graphs):
    for _ in range(3):
        network = Network(cfopt.vmap(Solver()))
        assert_close(whole(network, graphs)(ROWS), network(ROWS))
    assert len(graphs) == 1
    other = Network(cfopt.vmap(Solver(), in_dims=1))
    assert_close(whole(other, graphs)(ROWS), other(ROWS))


def made_inside(x, weight):
    scale = weight.exp()
    return cfopt.vmap(lambda row, shift=2.0: settle(row * scale + shift))(x)


def with_partial(x, weight):
    return cfopt.vmap(functools.partial(settle, limit=weight.norm()))(x)


APPLY = cfopt.vmap(lambda x, function, *, options: settle(function(x)) * options.scale, in_dims=(0, None))
OF_TREES = cfopt.vmap(
    lambda inputs, problem: settle(inputs["x"] * inputs["w"] + problem.start * problem.weight),
    in_dims=({"w": None, "x": 0}, Problem(0, None)),
)


def passes_a_function(x, weight):
    return APPLY(x, lambda row: row * weight.sin(), options=Options(weight * 2))


def passes_trees(x, weight):
    return OF_TREES({"x": x, "w": weight}, Problem(x.sin(), weight * 2))


class Options:
    def __init__(self, scale):
        self.scale = scale


def under_no_grad(x, weight):
    with torch.no_grad():
        fixed = cfopt.vmap(settle)(x * weight)
    return fixed * x


def under_autocast(x, weight):
    with torch.autocast("cpu"):
        return cfopt.vmap(lambda row: settle(row)[None] @ weight[:, None])(x).float()


def checkpointed(x, weight):
    return checkpoint(lambda rows: cfopt.vmap(settle)(rows * weight).sin(), x, use_reentrant=False)


def with_custom_backward(x, weight):
    return cfopt.vmap(lambda row: Straight.apply(row * weight) if row.sum() > 0 else row)(x)


def under_stock_vmap(x, weight):
    return torch.vmap(cfopt.compile(lambda row: settle(row * weight)))(x)


def under_func_grad(x, weight):
    return torch.func.grad(lambda rows: cfopt.vmap(settle)(rows * weight).pow(3).sum())(x)


def under_jvp(x, weight):
    return torch.func.jvp(cfopt.vmap(lambda row: settle(row).sin()), (x * weight,), (x.cos(),))[1]


def called_twice(x, weight):
    batched = cfopt.vmap(lambda row: settle(row * weight))
    return batched(batched(x) * 5)


def gives_its_argument(x, weight):
    return cfopt.compile(lambda rows: rows if rows.sum() > 0 else rows * weight)(x) + x


@pytest.mark.parametrize(
    "model",
    [
        *(made_inside, with_partial, passes_a_function, passes_trees, under_no_grad, under_autocast, checkpointed),
        *(with_custom_backward, under_stock_vmap, under_func_grad, under_jvp, called_twice, gives_its_argument),
    ],
)
def test_as_without_torch_compile(graphs, model):
    compiled = whole(model, graphs)
    for rows in ROWS, OTHER_ROWS, -ROWS:
        weight = torch.rand(3, requires_grad=True)
        assert_close(*(with_gradients(lambda x, f=f, w=weight: f(x, w), rows, weight) for f in (compiled, model)))
    assert len(graphs) == 1


def test_it_sees_what_the_compiled_code_has_changed(graphs):
    solver, other = Solver(), cfopt.vmap(Solver())
    batched = cfopt.vmap(solver)

    def model(x, gain):
        global GAIN
        solver.limit, solver.training, solver.shift = 0.25, False, x[0] * 2
        GAIN, before = 5.0, GAIN
        result = torch.func.functional_call(other, {"gain": gain}, (x,)) + cfopt.vmap(lambda row: row * GAIN)(x)
        result = result + batched(x)
        GAIN, solver.limit, solver.training = before, 1.0, True
        return result

    compiled, gain = whole(model, graphs), torch.tensor(0.7, requires_grad=True)
    for rows in ROWS, OTHER_ROWS:
        assert_close(*(with_gradients(lambda x, f=f: f(x.detach(), gain), rows, gain) for f in (compiled, model)))


def keeps_the_old_value(x, state):
    old, state.value = state.value, state.value + x
    return cfopt.compile(lambda a, b: b - a if b.sum() > 0 else a)(old, state.value)


def takes_from_a_list(x, state):
    state.queue.append(x * 2)
    return cfopt.compile(lambda a: settle(a) + state.queue[0])(state.queue.pop(0))


def passes_the_parameter_that_it_replaces(x, state):
    return torch.func.functional_call(state.fast, {"bias": state.fast.bias + x}, (state.fast.bias,))


def marks_a_tensor(x, state):
    state.value.scale, made = 5.0, x + 1
    made.scale = 7.0
    return cfopt.compile(lambda a, b: a * getattr(a, "scale", 1.0) + b * getattr(b, "scale", 1.0))(state.value, made)


def asks_for_a_leaf(x, state):
    return cfopt.compile(lambda a: a if a.is_leaf else -a)(x * state.fast.bias)


@pytest.mark.parametrize(
    "model",
    [keeps_the_old_value, takes_from_a_list, passes_the_parameter_that_it_replaces, marks_a_tensor, asks_for_a_leaf],
)
def test_values_from_before_and_after_a_change(graphs, model):
    state = Options(None)
    vars(state).update(value=torch.ones(3), queue=[torch.ones(3)], fast=cfopt.compile(nn.Linear(3, 3)))
    twin, compiled = copy.deepcopy(state), whole(model, graphs)
    for row in ROWS:
        assert_close(compiled(row, state), model(row, twin))


def test_a_function_mode_reaches_the_program(graphs):
    class Swaps(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return (torch.cos if function is torch.sin else function)(*args, **(kwargs or {}))

    fast = cfopt.compile(lambda x: torch.sin(x))
    with Swaps():
        got = whole(lambda x: fast(x), graphs)(ROWS)
    assert_close(got, ROWS.cos())


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_call_that_only_checks_is_not_dropped(graphs, backend):
    check = cfopt.compile(lambda x: (checked(x), x)[1])
    compiled = torch.compile(lambda x: check(x) * 2, fullgraph=True, backend=backend)
    assert_close(compiled(ROWS[0]), ROWS[0] * 2)
    with pytest.raises(ValueError, match="too low"):
        compiled(OTHER_ROWS[2])


def test_a_dynamic_size_that_sets_a_rank_is_fixed(graphs):
    fast = cfopt.compile(lambda x: settle(x).squeeze())
    assert_close(whole(lambda x: fast(x), graphs, dynamic=True)(ROWS), settle(ROWS))


def test_results_keep_their_classes(graphs):
    def solve(x):
        x, trips = counted(x)
        return Pair(Solution(x, "halving"), {"trips": trips, "none": None, "list": [x * 2]})

    batched, single = cfopt.vmap(solve), cfopt.compile(solve)
    for fast, x in (batched, OTHER_ROWS), (single, OTHER_ROWS[1]):
        got, wanted = whole(lambda x, fast=fast: fast(x), graphs)(x), fast(x)
        assert (type(got), type(got.x), got.x.method) == (Pair, Solution, "halving")
        assert type(got.more["trips"]) is type(wanted.more["trips"])
        assert_close((got.x.x, got.more), (wanted.x.x, wanted.more))


def test_a_subclass_of_dict_keeps_its_class_and_attributes(graphs):
    class Output(collections.OrderedDict):
        pass

    def solve(x):
        output = Output(x=settle(x))
        output.twice = x * 2
        return output

    batched = cfopt.vmap(solve)
    got = whole(lambda x: batched(x), graphs)(ROWS)
    assert type(got) is Output
    assert_close((got["x"], got.twice), (looped(settle)(ROWS), ROWS * 2))


def test_running_statistics_gain_no_history(graphs):
    norm, twin = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    compiled = whole(cfopt.compile(norm), graphs)
    for rows in ROWS, OTHER_ROWS:
        assert_close(with_gradients(compiled, rows), with_gradients(twin, rows))
    assert_close(norm.state_dict(), twin.state_dict())
    assert not norm.running_mean.requires_grad


def test_an_unedited_quantizer_trains(graphs):
    quantizer = vector_quantize_pytorch.VectorQuantize(dim=3, codebook_size=4)
    twin, compiled = copy.deepcopy(quantizer), whole(cfopt.compile(quantizer), graphs)
    for rows in ROWS, OTHER_ROWS:
        assert_close(*(with_gradients(lambda x, f=f: sum(f(x[None])[::2]), rows) for f in (compiled, twin)))
    assert_close(quantizer.state_dict(), twin.state_dict())


def test_a_jacobian_that_is_trained(graphs):
    solver = Solver()
    jacobians = whole(torch.func.jacrev(cfopt.compile(solver)), graphs), torch.func.jacrev(solver)
    assert_close(*(with_gradients(each, ROWS[0], solver.gain) for each in jacobians))


def test_a_size_from_data(graphs):
    positive = cfopt.compile(lambda x: x[x > 0] if x.sum() > 0 else x)
    compiled = whole(lambda x: positive(x).exp(), graphs)
    for row in *ROWS, *OTHER_ROWS:
        assert_close(*(with_gradients(each, row) for each in (compiled, lambda x: positive(x).exp())))


def test_writes_to_buffers(graphs):
    average, twin = Average(), Average()
    fast = cfopt.compile(average)
    compiled = whole(lambda x: fast(x) * fast(x + 1), graphs)
    for row in *ROWS, *OTHER_ROWS:
        assert_close(with_gradients(compiled, row), with_gradients(lambda x: twin(x) * twin(x + 1), row))
        assert_close(average.total, twin.total)


def test_assignments_to_attributes(graphs):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.last = 0, None

        def forward(self, x):
            while x.norm() > 1:
                x, self.calls = x / 2, self.calls + 1
            self.last = x.detach()
            return x

    module, twin = Counting(), Counting()
    compiled = whole(cfopt.compile(module), graphs)
    for row in [*ROWS, *OTHER_ROWS] * 3:
        assert_close((compiled(row), module.calls, module.last), (twin(row), twin.calls, twin.last))


def test_errors_are_the_programs_own(graphs):
    batched = cfopt.vmap(checked)
    with pytest.raises(ValueError, match="In sample 2 of the batch:\ntoo low"):
        whole(lambda x: batched(x) + 1, graphs)(OTHER_ROWS)


def test_a_backward_pass_has_the_draws_of_its_forward_pass(graphs):
    noisy = cfopt.vmap(lambda x: x * torch.rand(3) if x.sum() > -100 else x, randomness="different")
    for model in lambda x: noisy(x) - noisy(x), lambda x: checkpoint(noisy, x, use_reentrant=False):
        x = torch.ones(5, 3, requires_grad=True)
        result = whole(model, graphs)(x)
        result.sum().backward()
        assert result.unique().numel() == 15
        assert_close(x.grad, result)


def test_decorated_methods_and_scripts(graphs):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.scripted = nn.Parameter(torch.rand(3)), cfopt.vmap(cfopt.script(Solver()))
            self.function = cfopt.vmap(settle)

        @cfopt.vmap(in_dims=(0, None))
        def solve(self, x, limit):
            return settle(x * self.weight, limit)

        def forward(self, x):
            return self.scripted(self.solve(x, 0.5) * 9) + self.function(x)

    model = Model()
    assert_close(*(with_gradients(each, ROWS, *model.parameters()) for each in (whole(model, graphs), model)))


def test_a_library_does_not_learn_that_it_is_being_compiled(graphs):
    batched = cfopt.vmap(lambda x: x if torch.compiler.is_compiling() else settle(x))
    assert_close(whole(lambda x: batched(x), graphs)(ROWS), looped(settle)(ROWS))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, _: x if x.sum() > 0 else None, "by the data"),
        (lambda x, state: state.history.append(x.sum()) or x, "appends to a list"),
        (lambda x, state: setattr(state, "best", x * 2) if x.sum() > 0 else None, "on some paths only"),
    ],
)
def test_what_cannot_be_a_node_is_refused_or_runs_between_two_graphs(graphs, function, reason):
    fast, states = cfopt.compile(function), [types.SimpleNamespace(history=[], best=ROWS[1]) for _ in range(3)]
    with pytest.raises(Unsupported, match=reason):
        whole(lambda x: fast(x + 1, states[0]), graphs)(ROWS[0])
    compiled = torch.compile(lambda x: fast(x + 1, states[1]), backend=graphs)
    for row in ROWS:
        assert_close(compiled(row), function(row + 1, states[2]))
        assert_close(vars(states[1]), vars(states[2]))


def test_capture_may_make_a_module_after_torch_compile_has_run():
    class Applies(nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

    torch.compile(torch.sin, backend="eager")(torch.ones(1))
    x = torch.tensor([1.0, -2.0])
    batched = cfopt.vmap(lambda x: Applies(lambda: x * 2 if x > 0 else x).function(), fullkernel=True)
    assert batched(x).tolist() == [2, -2]
