import collections
import copy
import inspect
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cfopt

from .programs import OTHER_ROWS, ROWS, Network, Problem, Solver, looped, settle

pytestmark = pytest.mark.filterwarnings("error")


@cfopt.vmap(in_dims=(0, None), fullkernel=True)
def shrink(x, limit: float = 1.0):
    """Halves x until it is short."""
    return settle(x, limit)


class Decorated(nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    @cfopt.vmap
    def forward(self, x):
        return settle(x, self.limit)

    @cfopt.vmap(in_dims=(1,))
    def columns(self, x):
        """Of a matrix."""
        return settle(x, self.limit)

    @cfopt.compile()
    def one(self, x):
        return settle(x, self.limit)


def test_a_decorated_function_looks_and_pickles_like_itself():
    assert (shrink.__name__, shrink.__doc__, shrink.__module__) == ("shrink", "Halves x until it is short.", __name__)
    assert str(inspect.signature(shrink)) == "(x, limit: float = 1.0)"
    assert pickle.loads(pickle.dumps(shrink)) is shrink
    assert_close(shrink(ROWS, 2.0), looped(lambda x: settle(x, 2.0))(ROWS))


def test_decorated_methods():
    for module in Decorated(1.0), copy.deepcopy(Decorated(0.1)):
        wanted = looped(lambda x, limit=module.limit: settle(x, limit))(ROWS)
        assert_close((module(ROWS), module.columns(ROWS.T), module.one(ROWS[0])), (wanted, wanted, wanted[0]))
        assert_close(cfopt.compile(lambda x, module=module: module.columns(x))(ROWS.T), wanted)
    assert (module.columns.__doc__, str(inspect.signature(module.columns))) == ("Of a matrix.", "(x)")
    assert module.columns.explain().startswith("One kernel")


def test_a_decorated_forward_is_compiled_and_exported():
    module, wanted = Decorated(1.0), looped(settle)(OTHER_ROWS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_close(torch.compile(module, fullgraph=True, backend="eager")(OTHER_ROWS), wanted)
        assert_close(torch.export.export(module, (ROWS,)).module()(OTHER_ROWS), wanted)


def test_static_and_class_methods():
    class Holder:
        limit = 0.5

        @cfopt.vmap
        @staticmethod
        def plain(x):
            return settle(x)

        @cfopt.vmap(in_dims=(0,))
        @classmethod
        def limited(cls, x):
            return settle(x, cls.limit)

    assert_close((Holder().plain(ROWS), Holder.limited(ROWS)), looped(lambda x: (settle(x), settle(x, 0.5)))(ROWS))


def solve(inputs: dict[str, torch.Tensor]):
    return {"x": settle(inputs["x"] * inputs["weight"], 1.0), "total": inputs["x"].sum()}


@pytest.mark.parametrize("prepare", [lambda function: function, cfopt.script], ids=["plain", "script"])
def test_dims_go_by_the_keys_of_a_dict(prepare):
    batched = cfopt.vmap(prepare(solve), ({"weight": None, "x": 1},), {"total": 0, "x": 1})
    got = batched({"x": ROWS.T, "weight": OTHER_ROWS[0]})
    assert_close(got, {"x": looped(settle)(ROWS * OTHER_ROWS[0]).T, "total": ROWS.sum(1)})
    with pytest.raises(cfopt.Error, match=r"in_dims has the keys \['weight', 'x'\] for a dict with the keys \['x'\]"):
        batched({"x": ROWS})


def test_dims_go_by_the_fields_of_a_registered_class():
    batched = cfopt.vmap(lambda p: Problem(settle(p.start * p.weight), p.start), (Problem(0, None),), Problem(1, 0))
    for rows, weight in (ROWS, OTHER_ROWS[0]), (OTHER_ROWS, ROWS[0]):
        for each in batched, cfopt.compile(lambda problem: batched(problem)):
            assert_close(vars(each(Problem(rows, weight))), {"start": looped(settle)(rows * weight).T, "weight": rows})
    holder = Problem(ROWS, ROWS[0])
    nested = cfopt.compile(lambda: batched(holder).weight)
    nested()
    holder.start = OTHER_ROWS
    assert_close(nested(), OTHER_ROWS)


@pytest.fixture(params=["plain", "script"])
def solver(request):
    return Solver() if request.param == "plain" else cfopt.script(Solver())


def test_a_wrapped_module_trains_and_its_state_loads_into_the_original(solver):
    wrapped, twin = cfopt.vmap(solver), Solver()
    assert isinstance(wrapped, nn.Module) and isinstance(wrapped, cfopt.Compiled)
    twin.load_state_dict(wrapped.state_dict())
    for module, run in (wrapped, wrapped), (twin, looped(twin)):
        optimiser = torch.optim.SGD(module.parameters(), 0.1)
        for rows in ROWS, OTHER_ROWS:
            optimiser.zero_grad()
            run(rows).sum().backward()
            optimiser.step()
    fresh = Solver()
    fresh.load_state_dict(wrapped.state_dict())
    assert_close(fresh.state_dict(), twin.state_dict())
    assert fresh.gain != 0.5


def test_a_parent_has_the_keys_that_it_would_have_without_the_wrapper(solver):
    parent, twin = Network(cfopt.vmap(solver)), Network(Solver())
    assert sorted(parent.state_dict()) == sorted(twin.state_dict())
    parent.load_state_dict(twin.state_dict())
    assert_close(dict(parent.named_parameters()), dict(twin.named_parameters()))
    assert parent.double().eval() is parent and not solver.training and not parent.solver.training
    assert_close(parent(ROWS.double()), looped(twin.double().eval())(ROWS.double()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_has_state_of_its_own(solver, duplicate):
    wrapped = cfopt.vmap(solver).eval()
    wanted, twin = wrapped(ROWS), duplicate(wrapped)
    with torch.no_grad():
        wrapped.shift += 1
    assert not twin.training and twin.state_dict().keys() == solver.state_dict().keys()
    assert_close(twin(ROWS), wanted)
    assert not wrapped(ROWS).allclose(wanted)


def test_attributes_are_the_models_and_hooks_see_the_batch():
    solver, seen = Solver(), []
    wrapped = cfopt.vmap(solver)
    wrapped.limit, wrapped.gain = 0.1, nn.Parameter(torch.tensor(0.2))
    wrapped.register_forward_hook(lambda _, args, __: seen.append(args[0].shape))
    assert (solver.limit, wrapped.layer, wrapped.__doc__) == (0.1, solver.layer, Solver.__doc__)
    assert_close(wrapped(ROWS), looped(solver)(ROWS))
    assert seen == [(3, 3)] and str(inspect.signature(wrapped.forward)) == "(x)"


class HoldsBoth(Solver):
    def __init__(self):
        super().__init__()
        self.batched, self.fast_layer = cfopt.vmap(self), cfopt.vmap(self.layer)


@pytest.mark.parametrize(
    "duplicate", [lambda module: module, copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]
)
def test_beside_or_inside_its_model_it_adds_no_keys(duplicate):
    module, plain = duplicate(HoldsBoth()), Solver()
    module.load_state_dict(plain.state_dict())
    assert module.state_dict().keys() == module.batched.state_dict().keys() == plain.state_dict().keys()
    assert len(list(module.fast_layer.parameters())) == 2
    assert "Linear" in repr(module.double().eval())
    assert_close(module.batched(ROWS.double()), looped(plain.double().eval())(ROWS.double()))


@pytest.mark.parametrize("order", [("net", "fast"), ("fast", "net")])
def test_beside_its_model_it_is_a_plain_attribute(order):
    parent, net, visited = nn.Module(), nn.Linear(3, 3), []
    for name in order:
        setattr(parent, name, net if name == "net" else cfopt.vmap(net))
    parent.apply(visited.append)
    assert list(parent.state_dict()) == ["net.weight", "net.bias"] and visited == [net, parent]
    parent.fast = cfopt.vmap(settle)
    parent.net = cfopt.vmap(parent.net)
    assert list(parent.state_dict()) == ["net.weight", "net.bias"]


def test_no_name_of_the_model_is_hidden():
    model = nn.Sequential(collections.OrderedDict(_model=nn.Linear(3, 3, bias=False)))
    wrapped = cfopt.vmap(model)
    assert len(wrapped) == 1 and wrapped[0] is wrapped._model is model[0]
    assert_close(torch.func.functional_call(wrapped, {"_model.weight": torch.eye(3)}, (ROWS,)), ROWS)


def test_a_parent_that_does_not_call_it_can_be_scripted():
    class Holder(nn.Linear):
        def __init__(self):
            super().__init__(3, 3)
            self.fast = cfopt.vmap(nn.Linear(3, 3))

    holder = Holder()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_close(torch.jit.script(holder)(ROWS), holder(ROWS))
