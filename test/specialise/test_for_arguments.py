"""Lowering for known shapes, `emit --format graph` and `cf-opt operators`."""

from pathlib import Path

import pytest
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import cfopt
from support import cf_opt, one_by_one

ROWS = torch.tensor([[0.1, 0.2, 0.3], [4.0, -3.0, 1.0], [-9.0, 0.5, 2.0]])
DISPATCH = ("aten::size", "aten::dim", "prim::dtype", "aten::len", "aten::result_type", "aten::promote_types")


class Settle(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x: Tensor, limit: float = 1.0, bias: Tensor | None = None):
        if x.dim() == 2:
            x = x[0]
        if bias is not None:
            x = x + bias
        for _ in range(20):
            if x.norm() < limit:
                return x, torch.lerp(x, x * 2, x[0].double())
            x = x / 2
        return self.linear(x) if self.training else x, x


def operators_after_the_checks(function):
    kinds = []

    def visit(block):
        for node in block.nodes():
            kinds.append(node.kind())
            for inner in node.blocks():
                if all(each.kind() != "prim::RaiseException" for each in inner.nodes()):
                    visit(inner)

    visit(function.graph)
    callees = [node.output().type().annotation_str for node in function.graph.findAllNodes("prim::Constant")]
    return kinds, {name.rpartition(".")[2] for name in callees if "cfopt" in name}


@pytest.fixture
def saved(tmp_path):
    torch.manual_seed(0)
    torch.jit.script(Settle()).save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


@pytest.mark.parametrize("flag", ["--args", "--spec"])
def test_a_file_lowered_for_shapes_asks_for_none(saved, flag):
    out, arguments = saved.with_name("out.pt"), saved.with_name("args.pt")
    torch.save((ROWS[0],), arguments)
    done = cf_opt("lower", saved, "-o", out, "--strict", flag, arguments if flag == "--args" else "f32[3]")
    assert done.returncode == 0, done.stderr
    lowered, original = torch.jit.load(out), torch.jit.load(saved)
    kinds, helpers = operators_after_the_checks(lowered)
    assert not set(kinds) & set(DISPATCH) and helpers <= {"require_like", "require_dtype_rules", "wants_original"}
    with torch.no_grad():
        assert_close(torch.vmap(lowered)(ROWS), one_by_one(original, ROWS))
        assert_close(lowered(ROWS[1], 3.0), original(ROWS[1], 3.0))
        assert_close(cfopt.vmap(lowered, fullkernel=True)(ROWS), one_by_one(original, ROWS))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda model: model(ROWS), "'x' must be a tensor of dtype Float and shape \\[3\\]"),
        (lambda model: model(ROWS[0].double()), "'x' must be"),
        (lambda model: model(ROWS[0].to_sparse()), "'x' must be"),
        (lambda model: torch.autocast("cpu")(model)(ROWS[0]), "autocast mode"),
        (lambda model: model(ROWS[0], 1.0, ROWS[0]), "'bias' must be None"),
        (lambda model: model.eval()(ROWS[0]), "training' must be True"),
    ],
)
def test_it_raises_for_other_arguments_or_state(call, name):
    lowered = cfopt.lower(torch.jit.script(Settle()), strict=True, args=(ROWS[0],))
    with pytest.raises(torch.jit.Error, match=name):
        call(lowered)


def test_it_raises_for_another_default_dtype():
    lowered = cfopt.lower(torch.jit.script(Settle()), strict=True, args=(ROWS[0],))
    for _ in range(3):  # The executor has then folded what it can.
        lowered(ROWS[0])
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.raises(torch.jit.Error, match="default dtype"):
            lowered(ROWS[0])
    finally:
        torch.set_default_dtype(torch.float32)


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.phase = factor, 1j

    def forward(self, x):
        return x / self.factor if x.sum() > 0 else x


def test_a_float_attribute_is_compared_exactly():
    lowered = cfopt.lower(torch.jit.script(Scaled(float("nan"))), strict=True, args=(ROWS[0],))
    assert lowered(ROWS[0]).isnan().all()
    lowered = cfopt.lower(torch.jit.script(Scaled(0.0)), strict=True, args=(ROWS[0],))
    lowered.factor = -0.0
    with pytest.raises(torch.jit.Error, match="factor' must be 0"):
        lowered(ROWS[0])


@pytest.mark.parametrize("target", ["vmap", "trace", "export"])
def test_it_makes_the_draws_that_the_original_makes(target):
    @torch.jit.script
    def f(x):
        skipped = torch.randn_like(x)
        skipped[0] = 1.0
        y = x
        for _ in x:
            y = torch.randn_like(x) * 2
            y[0] = 1.0
        return y

    def seeded(model):
        torch.manual_seed(0)
        with torch.jit.optimized_execution(False):
            return model(ROWS[0]), torch.rand(1)

    args = (ROWS[0],)
    made = cfopt.export(f, args).module() if target == "export" else cfopt.lower(f, target, strict=True, args=args)
    assert_close(seeded(made), seeded(f))


def test_no_grad_is_kept():
    @torch.jit.script
    def f(x):
        with torch.no_grad():
            scale = x * 2
            if x.sum() > 0:
                scale = scale + 1
        return x * scale

    def gradient(model):
        return torch.autograd.grad(model(rows := ROWS.clone().requires_grad_()).sum(), rows)

    want = gradient(lambda rows: one_by_one(f, rows))
    assert_close(gradient(torch.vmap(cfopt.lower(f, strict=True, args=(ROWS[0],)))), want)
    exported = cfopt.export(f, (ROWS[0],)).module()
    assert_close(gradient(lambda rows: one_by_one(exported, rows)), want)


def test_a_complex_number_is_not_read_as_a_real_one():
    @torch.jit.script
    def f(x):
        return torch.ones(2) * x.item()

    numbers = torch.tensor([1.5 + 2j, -3j])
    assert_close(cfopt.vmap(f)(numbers), one_by_one(f, numbers))
    with pytest.warns(cfopt.LoweringWarning, match="complex number"):
        lowered = cfopt.lower(f, args=(numbers[0],))
    with pytest.raises(RuntimeError, match="complex Python number"):
        lowered(numbers[0])


class Mixed(nn.Module):
    def forward(self, parts, *, scale):
        return (parts["list"][1] + parts["inner"]["x"] + parts["x"]) * parts["number"] * scale


def mixed(x):
    return {"list": [x, 2 * x], "inner": {"x": x + 1}, "x": x.sin(), "number": 2.0}


def test_an_exported_program_with_mixed_containers_and_keywords(tmp_path):
    x, other = ROWS[0], ROWS[1]
    program = torch.export.export(Mixed(), (mixed(x),), {"scale": x.cos()})
    want = Mixed()(mixed(other), scale=x)
    assert_close(cfopt.lower(program, strict=True, args=(mixed(x), x.cos()))(mixed(other), scale=x), want)
    assert_close(cfopt.export(program, (mixed(x), x.cos())).module()(mixed(other), x), want)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((mixed(x), x), tmp_path / "args.pt")
    done = cf_opt("lower", tmp_path / "model.pt2", "--args", tmp_path / "args.pt", "--strict", "-o", tmp_path / "o.pt")
    assert done.returncode == 0, done.stderr
    assert_close(torch.jit.load(tmp_path / "o.pt")(mixed(other), x), want)


@pytest.mark.parametrize("command", [["lower"], ["emit", "--format", "object"]])
def test_arguments_for_which_it_always_raises_get_its_own_words(tmp_path, command):
    torch.export.save(torch.export.export(nn.Linear(3, 3), (ROWS[0],)), tmp_path / "model.pt2")
    done = cf_opt(*command, tmp_path / "model.pt2", "--spec", "f32[5]", "-o", tmp_path / "out")
    assert "must have shape [3]" in done.stderr


def test_for_a_tracer(saved):
    original = torch.jit.load(saved)
    lowered = cfopt.lower(original, "trace", strict=True, args=(ROWS[0],))
    with torch.no_grad():
        assert_close(one_by_one(make_fx(lambda x: lowered(x))(ROWS[0]), ROWS), one_by_one(original, ROWS))


def test_containers_are_taken_apart():
    def f(parts: dict[str, list[Tensor]], pair: tuple[Tensor, int]):
        total = parts["a"][0] + parts["b"][1]
        return {"total": total if total.sum() > 0 else pair[0][: pair[1]]}

    def arguments(x):
        return {"a": [x], "b": [x, 2 * x]}, (x.repeat(2), 3)

    lowered = cfopt.lower(torch.jit.script(f), strict=True, args=arguments(ROWS[0]))
    assert_close(torch.vmap(lambda x: lowered(*arguments(x)))(ROWS), one_by_one(lambda x: f(*arguments(x)), ROWS))
    with pytest.raises(torch.jit.Error, match=r"'pair\[1\]' must be 3"):
        lowered(arguments(ROWS[0])[0], (ROWS[0].repeat(2), 2))


def test_a_program_with_no_typed_graph_is_lowered_for_any_shape():
    def f(x):
        return x.stride(0) * x if x.sum() > 0 else x

    with pytest.warns(cfopt.LoweringWarning, match=r"test_for_arguments.py:\d+: the shapes of the arguments were not"):
        lowered = cfopt.lower(torch.jit.script(f), args=(ROWS[0],))
    assert_close(lowered(ROWS), f(ROWS))


def test_arguments_that_do_not_fit_write_nothing(saved):
    done = cf_opt("lower", saved, "-o", saved.with_name("out.pt"), "--spec", "3")
    assert done.returncode == 2 and "do not fit" in done.stderr and not saved.with_name("out.pt").exists()


def test_emit_graph(saved):
    text = cf_opt("emit", saved, "--spec", "f32[3]", "--format", "graph").stdout
    assert "prim::Loop" in text and "Float(3, strides=[1], device=cpu)" in text and "test_for_arguments.py:" in text
    assert not [gone for gone in ("GetAttr", "Tuple", "Tensor?", "aten::dim", "Uninitialized") if gone in text]


def test_the_manual_has_the_operator_table():
    assert (Path(__file__).parents[2] / "docs/operators.md").read_text() == cf_opt("operators").stdout
