"""Merges the states and values that the two sides of a branch end in. forms.py describes each value."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from . import dict_order, forms, graph, heap
from .graph import Node, Operand, Value
from .heap import MODES, SEQUENCES, State
from .session import now, refuse
from .symbols import ABSENT, Number, are_identical, operand, origins_of


def merge_flags(node: Node, condition: Any, first: Any, second: Any) -> Any:
    """Of two bools."""
    if first is second:
        return first
    if first is True and second is False and type(condition) is Number:
        return condition
    return Number(node.add_result("bool", operand(first), operand(second)), origins_of(condition, first, second))


def are_same_contents(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is tuple and len(a) == len(b) and all(map(are_identical, a, b)))


def entry_in(container: Any, contents: dict[Any, Any], key: Any) -> Any:
    """What the program would read there."""
    return now.inputs.entry(container, key, contents.get(key, ABSENT))


def changed_keys(container: Any, first: dict[Any, Any], second: dict[Any, Any]) -> list[Any]:
    keys = [key for key in first | second if not are_identical(first.get(key, ABSENT), second.get(key, ABSENT))]
    if container is MODES and first != second:
        refuse("grad mode, autocast or the default dtype differs from path to path", "Change it in a `with` block")
    if isinstance(container, dict):
        dict_order.note_merge(container, first, second)
    return [] if container is MODES else keys


def merge_paths(
    node: Node, condition: Any, forked_at: int, states: tuple[State, State], values: tuple[Any, Any]
) -> Any:
    """Gives the If the results that merge the two states, leaves the heap in the merged one, and merges `values`."""
    rules = forms.Rules(born_after=0, origins=origins_of(condition))
    results: dict[Hashable, Value] = {}

    def result_for(name: str, first: Operand, second: Operand) -> Value:
        key = name, *(each if isinstance(each, Value) else repr(each) for each in (first, second))
        if key not in results:
            results[key] = node.add_result(name, first, second)
            if type(first) is type(second) is int and type(condition) is Number:
                now.scratch[results[key]] = condition, first, second
        return results[key]

    def merge(first: Any, second: Any, joiner: Any = forms.join) -> Any:
        if are_identical(first, second) or are_same_contents(first, second):
            return first
        if type(first) is type(second) is bool:
            return merge_flags(node, condition, first, second)
        form = joiner(forms.describe(first, states[0]), forms.describe(second, states[1]), rules)
        sides = []
        for block, value, state in zip(node.blocks, (first, second), states, strict=True):
            with graph.inside(block):
                sides.append(forms.flatten(form, value, state, rules))
        pairs = zip(*sides, strict=True)
        return forms.build(form, lambda name: result_for(name, *next(pairs)), rules)

    changes = []
    for key in heap.differences(states[0].snapshots, states[1].snapshots):
        container = now.heap.originals[key].container
        first, second = (now.heap.contents_in(state, container) for state in states)
        if now.heap.birth(container) >= forked_at and not all(key in state.snapshots for state in states):
            changes.append((container, first if key in states[0].snapshots else second))  # The other side lacks it.
        elif isinstance(container, SEQUENCES):
            changes.append(
                (container, merge(first, second, forms.join_contents if isinstance(container, list) else forms.join))
            )
        else:
            merged = first | second
            for name in changed_keys(container, first, second):
                merged[name] = merge(entry_in(container, first, name), entry_in(container, second, name))
            changes.append((container, merged))
    value = merge(*values)
    now.heap.restore(states[1])
    for container, contents in changes:
        now.heap.overwrite(container, contents)
    return value
