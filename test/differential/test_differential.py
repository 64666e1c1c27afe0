"""The quick mode of the differential tester, and the proof that it finds a fault."""

import ast
import functools

import pytest
import torch

import cfopt
from differential import grammar
from differential.forms import GROUPS, program_for
from differential.generator import generate
from differential.runner import RIGHT, WRONG, Score, fails_like, judge
from differential.shrink import shrink

PROGRAMS = {"export": 10, "ragged": 50, "ragged_export": 4, "lint": 60}  # Export takes about a second a program.


@pytest.mark.parametrize("group", GROUPS)
def test_no_form_differs(group):
    score = Score()
    for seed in range(PROGRAMS.get(group, 100)):
        score.add(seed, judge(program_for(seed, GROUPS[group][0]), GROUPS[group]))
    advice = f"To shrink one: ./dev run python test/differential --forms {group} --programs 1 --seed SEED"
    assert not score.failures, f"{score}\n{advice}"
    assert all(counts[RIGHT] for counts in score.counts.values()), f"a form was never compared:\n{score}"


def test_programs_follow_from_their_seed_and_use_every_statement():
    assert generate(7) == generate(7) != generate(8)
    sources = "".join(generate(seed).source for seed in range(2000))
    for rule in grammar.STATEMENTS:
        longest = max((part.partition("{")[0] for part in rule.template.split("}")), key=len)
        assert longest in sources, rule.template


def without_pass(name):
    passes = cfopt._native.pass_names(cfopt._native.Target.vmap)
    passes.remove(name)
    return functools.partial(cfopt.lower, passes=passes)


def with_edit(kind, edit):
    """cfopt.lower, as if its last pass mishandled each node of one kind."""

    def lower(model, **options):
        lowered = cfopt.lower(model, **options)
        torch._C._jit_pass_inline(lowered.graph)
        for node in lowered.graph.findAllNodes(kind):
            edit(lowered.graph, node)
        return lowered

    return lower


def swap_sides(graph, node):
    chosen, otherwise = node.inputsAt(1), node.inputsAt(2)
    if chosen.type() == otherwise.type():
        node.replaceInput(1, otherwise)
        node.replaceInput(2, chosen)


def drop(graph, node):
    for output in node.outputs():
        output.replaceAllUsesWith(node.inputsAt(0))
    node.destroy()


def cut_nothing(graph, node):
    node.output().replaceAllUsesWith(node.input())


FAULTS = {
    "fresh tensors are not batched": lambda: (without_pass("batch-fresh-tensors"), "vmap"),
    "sides are swapped": lambda: (with_edit("aten::where", swap_sides), "vmap"),
    "a write is lost": lambda: (with_edit("aten::copy_", drop), "lowered"),
    "an error is lost": lambda: (with_edit("prim::RaiseException", drop), "vmap"),
    "dead lanes reach the gradient": lambda: (with_edit("aten::detach", cut_nothing), "vmap_backward"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_shrunk(fault):
    lower, form = FAULTS[fault]()

    def is_right_without_the_fault(program):
        return judge(program, [form])[form].status == RIGHT

    # Without loops, since a faulty one may never end.
    programs = (each for each in map(generate, range(1500)) if not each.mentions("while|for "))
    verdicts = ((program, judge(program, [form], lower)[form]) for program in programs)
    program, cause = next((p, v.cause) for p, v in verdicts if v.status == WRONG and is_right_without_the_fault(p))

    small = shrink(program, lambda each: fails_like(each, form, cause, lower) and is_right_without_the_fault(each))
    statements = [node for node in ast.walk(ast.parse(small.source)) if isinstance(node, ast.stmt)]
    assert len(statements) <= 10 and len(small.source) < len(program.source), small
