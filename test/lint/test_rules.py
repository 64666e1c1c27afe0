"""What each rule finds, and what it leaves alone. A comment `# finds: CODE...` marks each line that must be found."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest
import torch
from old_torch import fails_on_oldest
from torch.fx.experimental.proxy_tensor import make_fx

import cfopt
from lint.project import ROOT

MANUAL = (ROOT / "docs/rules.md").read_text()
EXAMPLES = {
    section[:5]: re.findall(r"```python\n(.*?)```", section, re.DOTALL) for section in MANUAL.split("\n## ")[1:]
}

PROGRAMS = {
    "one finding for a condition": """
        def model(x):
            if float(x[0]) > 0 and x[1] > 0 or bool(x[2]):  # finds: CF001
                x = x + 1
            while x.sum() < 9 and x.max() < 5:  # finds: CF002
                x = x + 1
            return x
    """,
    "exits are found at the branch that takes them": """
        def model(x):
            for i in range(5):  # finds: CF002
                if x[i] > 1:  # finds: CF001
                    break
                if x[i] < 0:  # finds: CF001
                    continue
                x = x + 1
            if x.sum() > 9:  # finds: CF001
                return x
            return -x
    """,
    "a branch whose result is never read still runs": """
        def model(x, s, n):
            for _ in x:
                n = s if s else n  # finds: CF001
            return x
    """,
    "a loop whose results are never read still runs": """
        def model(s):
            fuel = 0
            while fuel < 4 and s:  # finds: CF002
                fuel = fuel + 1
            return s
    """,
    "a number that only counts trips": """
        def model(x, steps):
            count = int(steps)
            for _ in range(count):  # finds: CF002
                x = x * 2
            return x
    """,
    "a number that is used as well": """
        def model(x):
            top = float(x.max())  # finds: CF003
            if top > 1:  # finds: CF001
                x = x / top
            values: list[float] = x.tolist()  # finds: CF003
            return x * values[0]
    """,
    "shapes, flags and None": """
        def model(x, mask: Tensor | None, twice: bool):
            if mask is not None and twice and x.dim() == 2 and x.dtype == torch.float32:
                x = x * mask
            for i in range(x.size(0)):
                x = x + i
            assert x.numel() > 0
            return x
    """,
    "the rank of a selection follows no data": """
        def pad(x, state: tuple[Tensor, Tensor] | None):
            return x if state is None else x + state[0].sum()

        def model(x):
            y = x[x > 0]  # finds: CF004
            if len(y.size()) == 1 and y.dim() == 1:
                y = y * 2
            return pad(x, (y, y))
    """,
    "the length of a list is not the shape of its elements": """
        def model(x):
            y = x.nonzero()  # finds: CF004
            parts: list[Tensor] = []
            while len(parts) < 3:
                parts.append(y)
            chosen: list[Tensor] = []
            for part in parts:
                if part.sum() > 0:  # finds: CF001
                    chosen.append(part)  # finds: CF006
            if len(chosen) > 1:  # finds: CF001
                x = -x
            return x
    """,
    "an index that may be a mask": """
        def model(x, index, other):
            a = x[index]  # finds: CF004
            b = x[other.long()]
            c = x[other]
            return a.sum() / a.size(0) + b.sum() / b.size(0) + c.sum()
    """,
    "masks that are computed or carried": """
        def model(x, like):
            a = x[(x > 0) * (x < 2)]  # finds: CF004
            b = x[torch.where(x > 0, x < 2, x < -2).flip(0)]  # finds: CF004
            keep = x > 0
            for i in range(3):
                keep = keep & (x < 5 - i)
            c = x[keep]  # finds: CF004
            d = x[(x > 0) * 2] + x[(x > 0).cumsum(0)] + x[x.sort()[1]]
            return a.sum() + b.sum() + c.sum() + d.size(0)
    """,
    "a split at places from data": """
        def model(x):
            first = torch.tensor_split(x, x.argmax().reshape(1))[0]  # finds: CF004
            return first.sum() + torch.tensor_split(x, [1, 3])[0].sum() + x.tensor_split(2)[0].sum()
    """,
    "a mask leaves the other sizes as they were": """
        def model(points):
            kept = points[points[:, 0] > 0].sin()  # finds: CF004
            rows, columns = kept.shape
            if kept.size(1) == 3 and columns > 1 and torch.cat([kept, kept[1:]]).size(-1) == 3:
                kept = kept * 2
            if rows > 1:  # finds: CF001
                kept = kept * 2
            return kept.sum(0)
    """,
    "an unpacked shape tells the rank": """
        def model(points, weight, bias):
            hidden = points[points[:, 0] > 0]  # finds: CF004
            rows, columns = (hidden @ weight).shape
            _, width = (hidden + bias).shape
            if columns > 1 and width > 1:
                bias = bias * 2
            if rows > 1:  # finds: CF001
                bias = bias * 2
            _, second, _ = (hidden + bias).shape
            if second > 1:  # finds: CF001
                bias = bias * 2
            return bias
    """,
    "effects": """
        def model(x, out):
            if x.sum() > 0:  # finds: CF001
                scratch = x.clone()
                scratch.add_(1)
                out[1:].copy_(scratch[1:])  # finds: CF006
                x = x + torch.rand(1)  # finds: CF008
            if x.min() < -9:  # finds: CF007
                raise ValueError("too low: {}".format(float(x.min())))
            return x
    """,
    "code inside PyTorch is found at the call": """
        def model(x):
            if x.sum() > 0:  # finds: CF001
                x = nn.functional.dropout(x, 0.5, True)  # finds: CF008
                x = nn.functional.dropout(x, 0.5, False)
            return x
    """,
    "state": """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("step", torch.tensor(0))
                self.register_buffer("peak", torch.tensor(0.0))
                self.norm = nn.BatchNorm1d(3)
                self.calls, self.first, self.last, self.scale = 0, True, torch.zeros(1), 1.0

            def forward(self, x):
                self.step.add_(1)
                if self.step > 5:  # finds: CF005
                    x = x * 2
                self.peak.copy_(torch.maximum(self.peak, x.max()))
                if self.peak > 1:  # finds: CF001
                    x = x / 2
                if self.first:  # finds: CF005
                    self.first = False
                self.calls += 1  # finds: CF005
                self.last = x
                self.scale = 2.0
                return self.norm(x) * self.calls * self.scale

        model = Model()
    """,
    "unused methods": """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.debug = False

            @torch.jit.unused
            def checkpointed(self, x: Tensor) -> Tensor:
                return x

            def forward(self, x):
                if self.debug and x.dim() > 1:
                    x = self.checkpointed(x)
                if self.training:
                    x = self.checkpointed(x)  # finds: CF010
                return x

        model = Model().eval()
    """,
    "exported methods, but not the helpers that they call": """
        class Model(nn.Module):
            def choose(self, x: Tensor, flag: Tensor | None):
                return x if flag is None or bool(flag) else -x

            def forward(self, x):
                return self.choose(x, None)

            @torch.jit.export
            def peak(self, x: Tensor):
                return float(x.max())  # finds: CF003

        model = Model()
    """,
    "a submodule behind an interface": """
        @torch.jit.interface
        class Stage(nn.Module):
            def forward(self, x: Tensor) -> Tensor:
                pass

        class Gate(nn.Module):
            def forward(self, x: Tensor) -> Tensor:
                return x if x.sum() > 0 else -x  # finds: CF001

        class Model(nn.Module):
            stage: Stage

            def __init__(self):
                super().__init__()
                self.stage = Gate()

            def forward(self, x):
                return self.stage.forward(x)

        model = Model()
    """,
    "a forked function": """
        def gate(x):
            return x if x.sum() > 0 else -x  # finds: CF001

        def model(x):
            return torch.jit.wait(torch.jit.fork(gate, x))
    """,
    "hidden tensors": """
        def model(x):
            total = torch.tensor(0.0)  # finds: CF011
            total += x.sum() * torch.tensor(2.0)
            return total + x.data  # finds: CF011
    """,
    "comments in a statement of several lines": """
        def model(x):
            if (  # cf-opt: ignore[CF001]
                x[0] > 0
                and x[1] > 0
            ):
                x = x * float(x[0])  # finds: CF003
            x = torch.add(
                x * float(x[1]),
                1,
            )  # cf-opt: ignore[CF003]
            return x * float(x[2])  # finds: CF003
    """,
    "comments": """
        def model(x):
            if x[0] > 0:  # cf-opt: ignore[CF001]
                x = x + 1
            if x[1] > 0:  # A reason.  # cf-opt: ignore[data-branch, CF003]
                x = x + 1
            if x[2] > 0:  # cf-opt: ignore[CF002]  # finds: CF001
                x = x + 1
            if x[3] > len("# cf-opt: ignore[CF001]"):  # finds: CF001
                x = x + 1
            return x
    """,
}


@pytest.mark.parametrize("saved", [False, True], ids=["in memory", "saved"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_finds_the_marked_lines_and_no_others(project, name, saved):
    model = (project.save if saved else project.script)(PROGRAMS[name], file="user.py")
    lines = enumerate((project.folder / "user.py").read_text().splitlines(), 1)
    marked = [(number, code) for number, line in lines for code in line.partition("# finds:")[2].split()]
    findings = cfopt.lint(model)
    assert [(each.line, each.rule) for each in findings] == marked, "\n".join(map(str, findings))
    assert all(Path(each.file).name == "user.py" for each in findings)


def test_the_manual_is_what_explain_prints():
    printed = subprocess.run(["cf-opt", "explain", "--all"], capture_output=True, text=True, check=True).stdout
    assert printed == MANUAL, "run: ./dev run cf-opt explain --all > docs/rules.md"


def test_explain_takes_a_code_or_a_name(project):
    assert project.run("explain", "data-loop").stdout.startswith("## CF002 data-loop")
    assert [line[:5] for line in project.run("explain").stdout.splitlines()] == list(EXAMPLES)
    done = project.run("explain", "CF999")
    assert done.returncode == 2 and "no rule `CF999`" in done.stderr


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_bad_example_is_found_and_the_good_one_is_clean(project, code):
    bad, good = (project.save(source, f"{i}.pt") for i, source in enumerate(EXAMPLES[code]))
    assert code in [each.rule for each in cfopt.lint(bad, dynamic_shapes=True)]
    assert cfopt.lint(good, dynamic_shapes=True) == []


@pytest.mark.parametrize("code", sorted(EXAMPLES.keys() - {"CF009"}))  # That one needs a process group.
def test_the_good_example_traces(project, code):
    good, reference = (project.script(EXAMPLES[code][1]) for _ in range(2))
    sample = torch.tensor([1.0, 2.0, 3.0])
    trace = make_fx(lambda x: good(x))(sample)
    reference(sample)
    for x in -sample, sample * 9:
        results = []
        for function in trace, reference:
            torch.manual_seed(0)
            results.append(function(x))
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("code", ["CF001", "CF002", "CF004"])
def test_the_good_example_has_the_gradient_of_the_bad_one(project, code):
    bad, good = map(project.script, EXAMPLES[code])
    for values in [1.0, 2.0, 3.0], [-1.0, -2.0, 0.0], [0.0, 0.0, 0.0]:
        x = torch.tensor(values, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (good, bad)))


def test_a_size_from_data_is_cured_by_export_and_in_a_capture_for_vmap():
    def model(x):
        return x.sum() / len(x[x > 0])

    (scripted,) = cfopt.lint(cfopt.script(model), select="CF004")
    assert "export" in scripted.cured_for and "vmap" not in scripted.cured_for
    assert "example arguments" in scripted.help
    (captured,) = cfopt.lint(cfopt.capture(model, (torch.ones(3),)), select="CF004")
    assert "vmap" in captured.cured_for


def test_sizes_are_found_only_on_request(project):
    model = project.script(PROGRAMS["shapes, flags and None"])
    for options in {"dynamic_shapes": True}, {"select": "shape-branch"}:
        assert [each.source.strip() for each in cfopt.lint(model, **options)] == ["for i in range(x.size(0)):"]
    assert cfopt.lint(model, "vmap", dynamic_shapes=True) == []


def test_a_shape_breaks_a_trace_only_once_python_reads_it(project):
    unread = project.script("def model(x):\n    return x[x > 0].mean()")
    other = project.script("def model(x):\n    rows, columns = x[x[:, 0] > 0].shape\n    return x / columns")
    assert cfopt.lint(other, "trace") == []
    read = project.script("def model(x):\n    return x.sum() / len(x[x > 0])")
    assert [each.breaks for each in cfopt.lint(unread)] == [["vmap", "cuda-graph"]]
    assert [each.rule for each in cfopt.lint(read, "trace")] == ["CF004"]


@pytest.mark.parametrize(
    ("number", "exports"),
    [
        ("x.max().item() + 1", True),
        ("x[x > 0].size(0)", True),
        pytest.param("x[: x.argmax()].sum()", True, marks=fails_on_oldest("exports no slice that ends at a tensor")),
        ("float(x.max())", False),
        ("len(x[x > 0])", False),
    ],
)
def test_export_keeps_a_symbol_unless_python_needs_the_number(project, number, exports):
    source = f"class Model(nn.Module):\n    def forward(self, x):\n        return x * ({number})\n\nmodel = Model()"
    model, other = project.define(source), torch.tensor([-1.0, 5.0, 2.0])
    assert cfopt.lint(model, "trace") and bool(cfopt.lint(model, "export")) != exports
    if exports:
        torch.testing.assert_close(torch.export.export(model, (torch.ones(3),)).module()(other), model(other))
    else:
        with pytest.raises(Exception, match="data-dependent"):
            torch.export.export(model, (torch.ones(3),))


def test_a_constant_that_the_tracer_does_not_see_being_read_breaks_no_trace(project):
    model = project.script("""
        def model(x):
            steps: list[int] = torch.arange(3).tolist()
            return x * steps[2] / len(x[torch.arange(3) > 0])
    """)
    assert cfopt.lint(model, "trace") == []
    assert make_fx(lambda x: model(x))(torch.ones(3))(torch.arange(3.0)).tolist() == [0, 1, 2]


HIDDEN_LENGTHS = {
    "a constant mask after it": "s = x[x[:, 0] > 0][:, torch.arange(3) > 0]; n = s.size(0)",
    "a vector for a weight": "s = nn.functional.linear(x[x[:, 0] > 0], x[0]); n = s.size(-1)",
    "a mask and an argument": "s = x[(x[:, 0] > 0) & valid]; n = s.size(0)",
    "a shape in a list": "s = x[x[:, 0] > 0]; shapes = [[1]]; shapes.append(s.shape); n = shapes[1][0]",
    "bytes in arithmetic": "s = x[1 - (x[:, 0] < 0).to(torch.uint8)]; n = s.size(0)",
    "bytes and a number": "s = x[(x[:, 0] > 0).to(torch.uint8) & 1]; n = s.size(0)",
    "a filled mask": "s = x[(x[:, 0] > 0).masked_fill(x[:, 1] == 0, True)]; n = s.size(0)",
    "a clamped mask": "s = x[(x[:, 0] > 0).clamp(max=x[:, 1] != 0)]; n = s.size(0)",
    "positions on one path": "s = x[valid if len(x) > 9 else (x[:, 0] > 0).nonzero().t()]; n = s.shape[1]",
}


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
@pytest.mark.parametrize("name", HIDDEN_LENGTHS)
def test_a_length_that_a_trace_would_fix_is_found_and_lowered_rightly_or_not_at_all(project, name):
    statements = "".join(f"    {each}\n" for each in HIDDEN_LENGTHS[name].split("; "))
    model = project.script(f"def model(x, valid):\n{statements}    return s.sum() / n")
    example, valid = torch.arange(1.0, 13).reshape(4, 3), torch.ones(4, dtype=torch.bool)
    other = example * torch.tensor([[-1], [-1], [-1], [1]])
    assert make_fx(lambda *args: model(*args))(example, valid)(other, valid) != model(other, valid)
    assert "CF004" in [each.rule for each in cfopt.lint(model, "trace")]
    with contextlib.suppress(cfopt.Refused):
        lowered = cfopt.lower(model, "trace", strict=True)
        assert make_fx(lambda *args: lowered(*args))(example, valid)(other, valid) == model(other, valid)


@pytest.mark.parametrize("other", ["valid", "flag", "True"])
def test_what_meets_a_mask_bit_by_bit_is_a_mask(project, other):
    model = project.script(f"def model(x, valid, flag: bool):\n    return x[(x > 0) & {other}].sum()")
    assert [each.rule for each in cfopt.lint(model, "vmap")] == ["CF004"]


def test_a_capture_knows_whether_an_index_is_a_mask():
    def model(x, index):
        return x[index].sum() / x[index].size(0)

    x, mask = torch.ones(2), torch.ones(2, dtype=torch.bool)
    assert [each.rule for each in cfopt.lint(cfopt.capture(model, (x, mask)), "vmap", select="CF004")] == ["CF004"]
    assert cfopt.lint(cfopt.capture(model, (x, mask.long()), [None, {0: torch.export.Dim.DYNAMIC}])) == []


def test_the_width_of_a_linear_layer_is_fixed(project):
    model = project.script("""
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(3, 2)

            def forward(self, x):
                y = self.layer(x[x[:, 0] > 0])
                return y.sum() / y.size(-1)

        model = Model()
    """)
    assert cfopt.lint(model, "trace") == []


def test_a_line_that_is_inlined_many_times_is_one_finding_with_every_path(project):
    (loop,) = cfopt.lint(project.save_solver(), select="CF002")
    assert loop.modules == ["stages.0", "stages.1"]
    assert loop.chain[0]["text"] == "the argument `x`"
    assert [step["text"] for step in loop.chain[-2:]] == ["error = (x * x - 2).abs().max()", "while error > 1e-4:"]


def test_a_comment_with_an_unknown_rule_is_reported(project):
    model = project.script("def model(x):\n    return x * float(x[0])  # cf-opt: ignore[CF3]")
    with pytest.warns(cfopt.LintWarning, match="ignores `CF3`, which is no rule"):
        assert len(cfopt.lint(model)) == 1


def test_a_comment_that_silences_nothing_is_reported(project):
    model = project.script("def model(x):\n    return x * float(x[0])  # cf-opt: ignore[CF001, CF003]")
    with pytest.warns(cfopt.LintWarning, match=r"py:6: the comment ignores `CF001`, which is not found") as notes:
        assert cfopt.lint(model) == []
    assert len(notes) == 1


@pytest.mark.filterwarnings("error::cfopt.LintWarning")
def test_a_comment_is_of_use_even_if_this_run_does_not_ask_for_its_rule(project):
    model = project.script("def model(x):\n    return x[x > 0].sum()  # cf-opt: ignore[CF004]")
    assert cfopt.lint(model, "trace", select="CF001") == []


def test_comments_hold_in_a_capture(project):
    model = project.define(PROGRAMS["comments in a statement of several lines"])
    assert [each.line for each in cfopt.lint(cfopt.capture(model, (torch.ones(3),)))] == [10, 15]


def test_a_borrowed_dtype_is_data_to_a_tracer_alone(project):
    model = project.script("def model(x):\n    return x if torch.ones(2).type_as(x)[0] > 0 else -x")
    assert torch.vmap(model)(torch.ones(2)).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="TorchScript interpreter"):
        make_fx(lambda x: model(x))(torch.ones(2))
    (finding,) = cfopt.lint(model)
    assert "trace" in finding.breaks and "vmap" not in finding.breaks


def test_a_split_that_a_trace_would_fix_is_found_and_not_lowered(project):
    model = project.script("def model(x):\n    return torch.tensor_split(x, x.argmax().reshape(1))[0].sum()")
    assert [(each.rule, each.cured_for) for each in cfopt.lint(model, "trace")] == [("CF004", [])]
    with pytest.raises(cfopt.Refused, match="tensor_split"):
        cfopt.lower(model, "trace", strict=True)


def test_a_plain_function_is_scripted_first(project):
    (finding,) = cfopt.lint(project.define(EXAMPLES["CF001"][0]))
    assert finding.source.strip() == "if x.sum() > 0:"


@pytest.mark.parametrize("options", [{"targets": "onnx"}, {"select": ["CF0"]}, {"ignore": "nope"}, {"method": "no"}])
def test_an_unknown_option_is_an_error(project, options):
    with pytest.raises(cfopt.Error, match="no (target|rule|method)"):
        cfopt.lint(project.save_solver(), **options)


def test_a_branch_that_the_front_end_has_emptied_is_still_tested():
    source = "def f(x, s):\n  if x.sum() > 0:\n    for _ in s:\n      s = s > 0\n  return x\n"
    function = torch.jit.CompilationUnit(source).f
    with torch.jit.optimized_execution(False), pytest.raises(RuntimeError, match="item"):
        torch.vmap(lambda x: function(x, torch.ones(2)))(torch.ones(3, 2))
    assert [each.rule for each in cfopt.lint(function)] == ["CF001"]
