"""The `match` statement."""

from __future__ import annotations

import ast
import collections.abc
from typing import TYPE_CHECKING, Any

from . import attributes, calls, containers, expressions, iteration, operators, paths, statements

if TYPE_CHECKING:
    from .frames import Frame

_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def run_match(frame: Frame, node: ast.Match) -> None:
    if frame.resumes_at is not None:
        return statements.run_block(frame, next(case.body for case in node.cases if case in frame.resumes_at))
    subject = expressions.evaluate(frame, node.subject)

    def from_case(position: int) -> None:
        if position == len(node.cases):
            return None
        case = node.cases[position]
        checks = [lambda: _matches(frame, case.pattern, subject)]
        checks += [lambda: expressions.test(frame, case.guard)] if case.guard else []  # type: ignore[arg-type]
        return paths.branch(
            _all(checks), lambda: statements.run_block(frame, case.body), lambda: from_case(position + 1)
        )

    return from_case(0)


def _all(checks: list[paths.Thunk]) -> Any:
    return paths.branch(checks[0](), lambda: _all(checks[1:]), lambda: False) if checks else True


def _each_matches(frame: Frame, patterns: list[ast.pattern], values: Any) -> Any:
    return _all([lambda p=p, v=v: _matches(frame, p, v) for p, v in zip(patterns, values, strict=True)])  # type: ignore[misc]


def _matches(frame: Frame, pattern: ast.pattern, subject: Any) -> Any:
    match pattern:
        case ast.MatchValue(value):
            return operators.truth(operators.binary("eq", subject, expressions.evaluate(frame, value)))
        case ast.MatchSingleton(value):
            return operators.identical(subject, value)
        case ast.MatchOr([first, *rest]):
            others = ast.MatchOr(rest)
            return paths.branch(_matches(frame, first, subject), lambda: True, lambda: _matches(frame, others, subject))
        case ast.MatchAs(name=name) | ast.MatchStar(name=name):
            inner = getattr(pattern, "pattern", None)
            return _all([lambda: inner is None or _matches(frame, inner, subject), lambda: _bind(frame, name, subject)])
        case ast.MatchSequence():
            return paths.split(subject, lambda each: _matches_sequence(frame, pattern, each))
        case ast.MatchMapping():
            return paths.split(subject, lambda each: _matches_mapping(frame, pattern, each))
        case ast.MatchClass():
            return paths.split(subject, lambda each: _matches_class(frame, pattern, each))
    return False


def _bind(frame: Frame, name: str | None, value: Any) -> bool:
    if name is not None:
        frame.store(name, value)
    return True


def _matches_sequence(frame: Frame, pattern: Any, subject: Any) -> Any:
    kind, count = attributes.type_of(subject), len(pattern.patterns)
    if not issubclass(kind, collections.abc.Sequence) or issubclass(kind, str | bytes | bytearray):
        return False
    star = next((i for i, each in enumerate(pattern.patterns) if isinstance(each, ast.MatchStar)), None)
    fits = operators.binary("eq" if star is None else "ge", containers.length(subject), count - (star is not None))
    counts = (count, None) if star is None else (star, count - star - 1)
    return _all([lambda: fits, lambda: _each_matches(frame, pattern.patterns, iteration.unpack(subject, *counts))])


def _matches_mapping(frame: Frame, pattern: Any, subject: Any) -> Any:
    if not isinstance(subject, collections.abc.Mapping):
        return False
    keys = [expressions.evaluate(frame, each) for each in pattern.keys]

    def values_match() -> Any:
        rest = calls.call(dict, subject)
        values = [calls.call(dict.pop, rest, key) for key in keys]
        return _all([lambda: _each_matches(frame, pattern.patterns, values), lambda: _bind(frame, pattern.rest, rest)])

    return _all([*(lambda key=key: operators.contains(subject, key) for key in keys), values_match])  # type: ignore[misc]


def _matches_class(frame: Frame, pattern: Any, subject: Any) -> Any:
    kind = expressions.evaluate(frame, pattern.cls)
    if not calls.call(isinstance, subject, kind):
        return False
    if pattern.patterns and not hasattr(kind, "__match_args__") and issubclass(kind, _MATCH_THEMSELVES):
        return _matches(frame, pattern.patterns[0], subject)
    names = [*getattr(kind, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]

    def parts_match() -> Any:
        return _each_matches(
            frame, pattern.patterns + pattern.kwd_patterns, [attributes.read(subject, n) for n in names]
        )

    return _all([*(lambda name=name: attributes.has(subject, name) for name in names), parts_match])  # type: ignore[misc]
