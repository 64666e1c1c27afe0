"""The quick mode of the differential tester, and the proof that it finds a fault."""

import ast

import pytest

import cfopt
from differential import grammar
from differential.forms import GROUPS
from differential.generator import generate
from differential.runner import RIGHT, WRONG, Score, fails_like, judge
from differential.shrink import shrink

PROGRAMS = {"export": 12}  # Export takes about a second a program.


@pytest.mark.parametrize("group", GROUPS)
def test_no_form_differs(group):
    score = Score()
    for seed in range(PROGRAMS.get(group, 100)):
        score.add(seed, judge(generate(seed), GROUPS[group]))
    advice = f"To shrink one: ./dev run python test/differential --forms {group} --programs 1 --seed SEED"
    assert not score.failures, f"{score}\n{advice}"
    assert all(counts[RIGHT] for counts in score.counts.values()), f"a form was never compared:\n{score}"


def test_programs_follow_from_their_seed_and_use_every_statement():
    assert generate(7) == generate(7) != generate(8)
    sources = "".join(generate(seed).source for seed in range(2000))
    for rule in grammar.STATEMENTS:
        longest = max((part.partition("{")[0] for part in rule.template.split("}")), key=len)
        assert longest in sources, rule.template


def lowering_that_forgets(kind):
    """cfopt.lower, as if a pass had left the mask out of each node of this kind."""

    def lower(model, *args, **options):
        lowered = cfopt.lower(model, *args, **options)
        for node in lowered.graph.findAllNodes(kind):
            if len(list(node.inputs())) == {"aten::where": 3, "aten::logical_and": 2}[kind]:
                node.output().replaceAllUsesWith(node.inputsAt(1))
        return lowered

    return lower


@pytest.mark.parametrize("kind", ["aten::where", "aten::logical_and"])
def test_a_planted_fault_is_found_and_shrunk(kind):
    lower = lowering_that_forgets(kind)
    programs = (program for program in map(generate, range(200)) if not program.mentions("while|torch.where"))
    verdicts = ((program, judge(program, ["vmap"], lower)["vmap"]) for program in programs)
    program, verdict = next(pair for pair in verdicts if pair[1].status == WRONG and pair[1].cause == "results")

    small = shrink(program, lambda each: fails_like(each, "vmap", verdict.cause, lower))
    statements = [node for node in ast.walk(ast.parse(small.source)) if isinstance(node, ast.stmt)]
    assert len(statements) <= 8 and len(small.source) < len(program.source), small
    assert judge(small, ["vmap"])["vmap"].status == RIGHT


def test_a_lost_write_a_lost_error_and_a_lost_gradient_are_found():
    def dropping(kind, replacement):
        def lower(model, *args, **options):
            lowered = cfopt.lower(model, *args, **options)
            for node in lowered.graph.findAllNodes(kind):
                replacement(lowered.graph, node)
            return lowered

        return lower

    def nothing(graph, node):
        for output in node.outputs():
            output.replaceAllUsesWith(node.inputsAt(0))
        node.destroy()

    def detached(graph, node):
        with graph.insert_point_guard(node):
            node.replaceInput(0, graph.insert("aten::detach", [node.inputsAt(0)]))

    for kind, replacement, form, cause in [
        ("aten::copy_", nothing, "lowered", "inputs"),
        ("prim::RaiseException", nothing, "vmap", "missing error"),
        ("aten::sin", detached, "vmap_backward", "gradients"),
    ]:
        programs = (program for program in map(generate, range(600)) if not program.mentions("while|divisor"))
        assert any(fails_like(program, form, cause, dropping(kind, replacement)) for program in programs), kind
