"""Lint and lowering agree."""

import pytest
import torch

import cfopt
from conformance import cases, spec  # noqa: F401  Importing the cases registers them.

TARGETS = ["vmap", "trace"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", spec.CASES, ids=lambda case: case.name)
def test_what_lint_calls_cured_lowers_strictly_and_is_then_clean(case, target, tmp_path):
    script = torch.jit.script(case.program() if isinstance(case.program, type) else case.program)
    is_cured = all(each.cured_for == [target] for each in cfopt.lint(script, target))
    try:
        lowered = cfopt.lower(script, target, strict=True)
    except cfopt.Refused:
        assert not is_cured
        return
    assert is_cured
    lowered.save(str(tmp_path / "lowered.pt"))
    assert cfopt.lint(lowered, target) == cfopt.lint(tmp_path / "lowered.pt", target) == []


def test_what_was_lowered_for_vmap_still_breaks_a_trace():
    lowered = cfopt.lower(torch.jit.script(cases.newton_sqrt))
    assert "CF002" in [each.rule for each in cfopt.lint(lowered, "trace")]


def test_a_functional_loop_still_breaks_a_cuda_graph():
    (finding,) = cfopt.lint(cfopt.lower(torch.jit.script(cases.newton_sqrt), "trace"))
    assert (finding.rule, finding.breaks) == ("CF002", ["cuda-graph"])


def test_a_read_is_not_cured_if_a_later_line_needs_the_number(project):
    model = project.script("def model(x):\n    n = int(x[0])\n    y = x * 2\n    return y[:n]")
    (finding,) = cfopt.lint(model, "vmap")
    assert finding.source.strip() == "n = int(x[0])" and finding.cured_for == []


def test_what_is_left_comes_with_its_reason(project):
    (finding,) = cfopt.lint(project.save_solver(), "vmap", select="CF001")
    assert "this branch prints" in finding.help and "remove the print" in finding.help
