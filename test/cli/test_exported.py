"""Programs from torch.export as inputs. ExportedProgram.module() defines the answer."""

import collections
import copy
import dataclasses
import json
import math
import operator
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from old_torch import fails_on_oldest
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.testing import assert_close
from torch.utils import _pytree

import cfopt
from support import cf_opt, one_by_one, reloaded

from .models import rewritten

BATCH = torch.linspace(-3, 9, 28).reshape(7, 4)
X = BATCH[0].clone()


def exported(function, *args, kwargs=None, dynamic_shapes=None, strict=False):
    if not isinstance(function, nn.Module):
        function = type("Wrapper", (nn.Module,), {"forward": staticmethod(function)})()
    return torch.export.export(function, args, kwargs, dynamic_shapes=dynamic_shapes, strict=strict)


def saved(program, folder):
    torch.export.save(program, folder / "model.pt2", extra_files={"note": "kept"})
    return folder / "model.pt2"


def edited(path, change, record="model.json"):
    def edit(name, data):
        if not name.endswith(record):
            return data
        change(document := json.loads(data))
        return json.dumps(document).replace('"DEEP"', "[" * 3000 + "]" * 3000).encode()  # Too deep for Python.

    rewritten(path, path.with_name("edited.pt2"), edit)
    return path.with_name("edited.pt2")


class Settle(nn.Module):
    def forward(self, x):
        x = torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x.cos() - 1, (x,))
        trips, x = torch.while_loop(lambda i, x: x.abs().sum() > 1, lambda i, x: (i + 1, x / 2), (torch.tensor(0), x))
        return x, trips


settle = Settle()


def nested_loops(x):
    def inner(x):
        return torch.while_loop(lambda y: y.abs().max() > 2, lambda y: (y * 0.75,), (x / 2,))

    return torch.while_loop(lambda y: y.abs().sum() > 1, inner, (x,))[0]


def writes_after_no_trips(x):
    (y,) = torch.while_loop(lambda y: y.sum() > 100, lambda y: (y / 2,), (x,))
    return y.add_(1) + x


def numbers_for_tensors(x):
    mask = torch.full((4,), True) & (x > 0)
    mask &= True
    return 1 - x, 2 / x, x // 2, x % 3, 2**x, mask, mask * True, torch.where(mask, 1e10, -math.inf), x.long() / 2


def rows(x):
    total, sums = scan(lambda total, row: (total + row, total * row), torch.zeros(2), x.reshape(2, 2))
    return map_rows(lambda row, total: row + total, sums, total)


def index_from_data(x):
    i = (x > 0).sum().clamp(max=3).item()
    torch._check(i >= 0)
    torch._check(i <= 3)
    return x[i] + i


def several_results(x):
    first, second = x.split(2)
    return first * second, x.max(0)[1], x.sort(descending=True)[0], x[torch.tensor([3, 0])], x.to(torch.float64)


PROGRAMS = [settle, nested_loops, writes_after_no_trips, numbers_for_tensors, rows, index_from_data, several_results]


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("function", PROGRAMS)
def test_stock_programs_run_lower_and_are_one_kernel(function, decomposed, tmp_path):
    program = exported(function, X)
    program = program.run_decompositions() if decomposed else program
    path, want = saved(program, tmp_path), one_by_one(program.module(), BATCH)
    assert_close(one_by_one(cfopt.script(path), BATCH), want)
    assert_close(one_by_one(reloaded(cfopt.script(path)), BATCH), want)
    assert_close(torch.vmap(reloaded(cfopt.lower(path, strict=True)))(BATCH), want)
    assert_close(cfopt.vmap(path, fullkernel=True)(BATCH), want)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        self.layers[1].weight = self.layers[0].weight
        self.layers[1].bias.requires_grad_(False)
        self.register_buffer("seen", torch.zeros(8))
        self.register_buffer("tail", self.seen[4:])
        self.register_buffer("calls", torch.zeros(()), persistent=False)
        self.scale = torch.tensor(2.0)

    def forward(self, x, out):
        y = self.layers(x) * self.scale
        with torch.no_grad():
            self.calls += 1
            y.mul_(0.5)
            frozen = y * 3
        out.copy_(frozen)
        return y + frozen + self.calls


@pytest.mark.parametrize("decomposed", [False, True])
def test_state_writes_and_gradients(decomposed, tmp_path):
    program = exported(Stateful(), X, torch.zeros(4))
    path = saved(program.run_decompositions() if decomposed else program, tmp_path)
    for script in cfopt.script(path), reloaded(cfopt.lower(path)):
        original = torch.export.load(path).module()
        assert list(script.state_dict()) == list(Stateful().state_dict())
        assert script.tail.data_ptr() == script.seen[4:].data_ptr()
        first, second = (getattr(script.layers, name) for name in "01")
        assert first.weight is second.weight and first.bias.requires_grad and not second.bias.requires_grad
        for x in BATCH[:3]:
            outcomes = []
            for module in script, original:
                y = module(x, out := torch.zeros(4))
                outcomes.append((y, out, module.calls, torch.autograd.grad(y.sum(), getattr(module.layers, "0").bias)))
            assert_close(*outcomes)


@pytest.mark.parametrize("index", [0, 1, -1, -2])
def test_scatters_have_their_gradients_under_vmap(index):
    def function(x):
        y = torch.slice_scatter(x * 2, x[:3].sin(), 0, -3, 2**63 - 1)
        return torch.select_scatter(y.reshape(2, 2), x[:2] * x[2:], -1, index) ** 2

    program, batch = exported(function, X), BATCH.clone().requires_grad_()
    want = torch.autograd.grad(one_by_one(function, batch).sum(), batch)
    for batched in cfopt.vmap(program), torch.vmap(cfopt.lower(program)):
        assert_close(torch.autograd.grad(batched(batch).sum(), batch), want)


Pair = collections.namedtuple("Pair", "low high")
_pytree._register_namedtuple(Pair, serialized_type_name="test_exported.Pair")


def structured(pair, table, count, nothing, *, mode, shift):
    total = pair[0] + pair[1][0] * table["a"] + table["b"][0] * count + shift
    return {"total": total, "rest": [Pair(total.min(), total.max()), None, 3]}


def test_nested_arguments_keywords_and_constants(tmp_path):
    args, kwargs = ((X, [X + 1]), {"a": X * 2, "b": (X - 1, 0.5)}, 3, None), {"mode": "fast", "shift": X}
    script = cfopt.script(saved(exported(structured, *args, kwargs=kwargs), tmp_path))
    for module in script, reloaded(script), cfopt.compile(script, fullkernel=True):
        got = module(*args, **kwargs)
        assert_close(got, structured(*args, **kwargs))
        assert got["rest"][0].high == got["total"].max()
    for position, wrong, message in [
        (0, (X, [X, X]), r"pair\[1\] must have 1 items"),
        (1, {"a": X, "b": (X, 0.25)}, r"table\['b'\]\[1\] must be 0.5"),
        (1, {"a": 1, "b": (X, 0.5)}, r"table\['a'\] must be of type Tensor"),
        (2, 4, "count must be 3"),
        (3, X, "nothing"),
    ]:
        with pytest.raises(Exception, match=message):
            script(*args[:position], wrong, *args[position + 1 :], **kwargs)
    with pytest.raises(Exception, match="mode must be fast"):
        script(*args, mode="slow", shift=X)
    with pytest.raises(RuntimeError, match="positional"):
        script(*args, "fast", X)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [(BATCH[:, :3], r"x must have shape \[4\]"), (BATCH[:, None], "x must have shape"), (BATCH.double(), "float32")],
)
def test_other_shapes_and_dtypes_raise(wrong, message):
    program = exported(settle, X)
    for batched in cfopt.vmap(program), cfopt.vmap(program, fullkernel=True), torch.vmap(cfopt.lower(program)):
        with pytest.raises(Exception, match=message):
            batched(wrong)


@pytest.mark.parametrize("strict", [False, True])
def test_dynamic_sizes_keep_their_ranges_relations_and_guards(strict):
    def function(x, y, z):
        return x.sum() * (y.size(0) // 2) + (z.sum() if z.size(0) % 3 == 0 and z.size(0) > x.size(0) else 0)

    n = Dim("n", min=3, max=6)
    shapes = ({0: 2 * n + 1}, {0: n + 1}, {0: Dim.AUTO})
    program = exported(function, *map(torch.ones, (9, 5, 12)), dynamic_shapes=shapes, strict=strict)
    for module in reloaded(cfopt.script(program)), cfopt.compile(program, fullkernel=True):
        for sizes in (7, 4, 9), (13, 7, 15):
            assert_close(module(*map(torch.ones, sizes)), function(*map(torch.ones, sizes)))
        for sizes in (8, 4, 9), (7, 5, 9), (5, 3, 9), (15, 8, 18), (7, 4, 10), (7, 4, 6):
            with pytest.raises(Exception, match="exported"):
                module(*map(torch.ones, sizes))


ARITHMETIC = [operator.floordiv, operator.mod, operator.truediv, operator.pow, torch.sym_max, torch.sym_min]


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
@pytest.mark.parametrize("function", [*ARITHMETIC, lambda a, b: math.trunc(a * 0.7) - b])
def test_numbers_have_pythons_meaning(function, dtype):
    program = exported(lambda a, b: a.item() + b.item(), *torch.ones(2, dtype=dtype).clone().unbind())
    (add,) = program.graph.find_nodes(op="call_function", target=operator.add)
    if function in ARITHMETIC:  # Tracing would simplify some of them, or assume signs.
        add.target = function
    else:
        program = exported(lambda a, b: function(a.item(), b.item()), *torch.ones(2, dtype=dtype).clone().unbind())
    pairs = [(7, 2), (-7, 2), (7, -2), (-7, -2), (0, 3), (3, 0), (1, 0.1), (-1e-20, 3), (-8, 0.5), (math.inf, 2)]
    for module in cfopt.script(program), cfopt.compile(program, fullkernel=True):
        for pair in pairs[: 6 if dtype == torch.int64 else None]:
            a, b = torch.tensor(pair, dtype=dtype)
            try:
                want = function(a.item(), b.item())
            except (ArithmeticError, ValueError):
                want = None
            is_fraction = function is operator.pow and dtype == torch.int64 and b < 0
            if want is None or isinstance(want, complex) or is_fraction:
                with pytest.raises(Exception, match=r"ZeroDivisionError|OverflowError"):
                    module(a, b)
            else:
                assert_close(module(a, b), want, rtol=0, atol=0, equal_nan=True)


def checked(x):
    torch._assert_async(x.sum() < 20, "too large")
    count = (x > 0).sum().item()
    torch._check(count != 1)
    return x * count


def test_assertions_are_kept():
    program = exported(checked, X)
    for batched in cfopt.vmap(program, fullkernel=True), torch.vmap(reloaded(cfopt.lower(program, strict=True))):
        assert_close(batched(BATCH[2:4]), one_by_one(checked, BATCH[2:4]))
        with pytest.raises(Exception, match="too large"):
            batched(BATCH[2:])
        with pytest.raises(Exception, match="Runtime assertion failed"):
            batched(BATCH[:4])


@fails_on_oldest("drops the check itself, as it decomposes")
def test_a_check_that_is_ordered_by_a_token_is_kept():
    script = reloaded(cfopt.script(exported(lambda x: torch.linalg.cholesky(x), torch.eye(2)).run_decompositions()))
    assert_close(script(4 * torch.eye(2)), 2 * torch.eye(2))
    with pytest.raises(Exception, match="cholesky: the algorithm failed"):
        script(-torch.eye(2))


def test_an_exported_program_is_taken_wherever_a_model_is():
    program = exported(nn.Sequential(nn.Linear(4, 2)), X)
    want = one_by_one(program.module(), BATCH)
    assert_close(pickle.loads(pickle.dumps(cfopt.vmap(program)))(BATCH), want)
    assert_close(copy.deepcopy(cfopt.compile(program))(X), want[0])
    assert cfopt.lint(program) == cfopt.lint(program, dynamic_shapes=True) == []
    cfopt.vmap(program)(BATCH).sum().backward()
    assert_close(program.state_dict["0.bias"].grad, torch.full((2,), 7.0))
    program, want = exported(settle, X), one_by_one(settle, BATCH)
    assert_close(one_by_one(cfopt.export(program, (X,)).module(), BATCH), want)
    assert_close(one_by_one(cfopt.capture(program, (X,)), BATCH), want)


def plain_settle(x):
    while x.norm() > 1:
        x = x / 2
    return x


def test_findings_name_the_users_line(tmp_path):
    findings = cfopt.lint(saved(exported(settle, X), tmp_path))
    first = Settle.forward.__code__.co_firstlineno
    assert [(each.rule, each.file, each.line) for each in findings] == [
        ("CF001", __file__, first + 1),
        ("CF002", __file__, first + 2),
    ]
    (finding,) = cfopt.lint(cfopt.export(plain_settle, (X,)), select="CF002")
    assert (finding.file, finding.source) == (__file__, "while x.norm() > 1:")

    rewritten(tmp_path / "model.pt2", tmp_path / "bare.pt2", lambda _, data: data.replace(b"stack_trace", b"other"))
    assert {Path(each.file).name for each in cfopt.lint(tmp_path / "bare.pt2")} == {"bare.pt2"}


def test_every_command(tmp_path):
    saved(exported(settle, X), tmp_path)
    torch.save([(x.clone(),) for x in BATCH], tmp_path / "args.pt")
    torch.save((BATCH,), tmp_path / "batch.pt")
    for command in [
        "lower model.pt2 -o lowered.pt --strict",
        "verify model.pt2 lowered.pt --args args.pt",
        "run model.pt2 --args batch.pt --fullkernel -o result.pt",
        "emit model.pt2 --spec f32[4] --format kernel -o kernel.txt",
        "graph model.pt2 -o flow.dot",
        "export model.pt2 --args args.pt -o again.pt2",
    ]:
        done = cf_opt(*command.split(), cwd=tmp_path)
        assert done.returncode == 0, (command, done.stdout, done.stderr)
    assert_close(torch.load(tmp_path / "result.pt"), one_by_one(settle, BATCH))
    torch.jit.load(tmp_path / "lowered.pt", _extra_files=(extra := {"note": ""}))
    assert extra == {"note": b"kept"}
    done = cf_opt("lint", ".", cwd=tmp_path)
    assert done.returncode == 1 and "model.pt2" in done.stdout


def test_lowering_to_the_name_of_a_program_warns(tmp_path):
    saved(exported(settle, X), tmp_path)
    done = cf_opt("lower", "model.pt2", "-o", "lowered.pt2", cwd=tmp_path)
    assert done.returncode == 0 and "lowered.pt2 is a TorchScript file" in done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="the device must be absent")
def test_weights_from_an_absent_gpu_keep_their_device(tmp_path):
    def move(document):
        for entry in document["config"].values():
            entry["tensor_meta"]["device"] = {"type": "cuda", "index": 0}

    program = exported(nn.Linear(4, 2), X)
    path = edited(saved(program, tmp_path), move, "weights_config.json")
    with pytest.warns(UserWarning, match="cuda:0"):
        assert_close(cfopt.script(path)(X), program.module()(X))
    assert cf_opt("lower", path, "-o", tmp_path / "out.pt").returncode == 0
    assert b"cuda:0" in (tmp_path / "out.pt").read_bytes()


def first_node(document):
    return document["graph_module"]["graph"]["nodes"][0]


def weight(document):
    return document["config"]["weight"]


DAMAGE = {
    "schema has version 9": ("model.json", lambda it: it["schema_version"].update(major=9)),
    "mine::op, which is not loaded": (
        "model.json",
        lambda it: first_node(it).update(target="torch.ops.mine.op.default"),
    ),
    "higher-order operator `novel`": (
        "model.json",
        lambda it: first_node(it).update(target="torch.ops.higher_order.novel"),
    ),
    "Python function `os.getcwd`": ("model.json", lambda it: first_node(it).update(target="os.getcwd")),
    "cannot check its condition": ("model.json", lambda it: it.update(guards_code=["L['input'].novel()"])),
    "it is damaged": ("model.json", lambda it: first_node(it).update(inputs=[])),
    "nests more than": ("model.json", lambda it: it.update(deep="DEEP")),
    "pickled object": ("weights_config.json", lambda it: weight(it).update(use_pickle=True)),
    "out of bounds": ("weights_config.json", lambda it: weight(it)["tensor_meta"].update(storage_offset={"as_int": 9})),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_file_that_cannot_be_read_gets_one_line(message, tmp_path):
    record, change = DAMAGE[message]
    path = edited(saved(exported(nn.Linear(4, 2), X), tmp_path), change, record)
    for load in cfopt.script, cfopt.lint:
        with pytest.raises(cfopt.Error, match=message) as raised:
            load(path)
        assert str(raised.value).startswith(str(path)) and "\n" not in str(raised.value)


def test_a_compiled_package_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt2", "w") as package:
        for name, text in {"archive_format": "pt2", ".data/version": "6", "data/aotinductor/model/a.so": ""}.items():
            package.writestr(f"model/{name}", text)
    with pytest.raises(cfopt.Error, match="AOTInductor package"):
        cfopt.script(tmp_path / "model.pt2")


@dataclasses.dataclass
class Box:
    x: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="test_exported.Box")


class WithAutocast(nn.Module):
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return x[None] @ x[:, None]


with_autocast = WithAutocast()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (with_autocast, r"test_exported.py:\d+: it turns autocast on"),
        (lambda x: x.view(torch.int32), "read: TorchScript cannot hold this call of aten::view.dtype"),
        (lambda x: Box(x + 1), "test_exported.Box"),
    ],
)
def test_what_cannot_be_kept_is_refused(function, message):
    with pytest.raises(cfopt.Error, match=message):
        cfopt.script(exported(function, X))


def test_the_remedy_for_autocast_works():
    assert_close(cfopt.script(exported(with_autocast, X).run_decompositions())(X), with_autocast(X))
