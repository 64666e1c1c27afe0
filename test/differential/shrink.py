"""Makes a failing program as small as it can be while it fails in the same way."""

import ast
import dataclasses

_SIMPLEST = ("s", "x", "n", "1", "0.5", "s > 0")


def shrink(program, still_fails, attempts=2000):
    """Greedy. `still_fails` must be false for a program that does not compile; none that it is given runs forever."""
    tried, start = {program.source}, 0
    edits = list(_edits(program.source))
    idle = 0
    while idle < len(edits) and len(tried) < attempts:
        source = edits[start % len(edits)]()
        if source not in tried and _size(source) < _size(program.source):
            tried.add(source)
            if still_fails(candidate := dataclasses.replace(program, source=source)):
                program, edits, idle = candidate, list(_edits(source)), 0
                continue
        start, idle = start % len(edits) + 1, idle + 1
    return program


def _size(source):
    try:
        return sum(1 for node in ast.walk(ast.parse(source)) if not isinstance(node, ast.Pass))
    except SyntaxError:  # An edit may put a slice where an expression belongs.
        return float("inf")


def _uses_fuel(node):
    return any(isinstance(each, ast.Name) and each.id.startswith("fuel") for each in ast.walk(node))


def _edits(source):
    """Functions that each give the source with one change: to statements first, as those shrink it most."""
    tree = ast.parse(source)

    def changing(*changes):
        def apply():
            before = [(node, field, getattr(node, field)) for node, field, _ in changes]
            for node, field, value in changes:
                setattr(node, field, value)
            text = ast.unparse(tree) + "\n"
            for node, field, value in before:
                setattr(node, field, value)
            return text

        return apply

    nodes = list(ast.walk(tree))
    for node in nodes:
        for field in "body", "orelse":
            if isinstance(body := getattr(node, field, None), list):
                for i, statement in enumerate(body):
                    for replacement in _simpler_statements(statement):
                        shorter = body[:i] + replacement + body[i + 1 :]
                        yield changing((node, field, shorter or ([ast.Pass()] if field == "body" else [])))
    returns = [each.value for each in ast.walk(tree.body[-1]) if isinstance(each, ast.Return)]
    if returns and all(isinstance(each, ast.Tuple) and len(each.elts) > 1 for each in returns):
        for i in range(len(returns[0].elts)):
            yield changing(*((each, "elts", each.elts[:i] + each.elts[i + 1 :]) for each in returns))
    for node in nodes:
        if isinstance(node, ast.arg | ast.keyword):
            continue
        for field, value in ast.iter_fields(node):
            if field in ("func", "annotation") or (isinstance(node, ast.Compare | ast.BinOp) and _is_fuel_rule(node)):
                continue
            for i, child in enumerate(value if isinstance(value, list) else [value]):
                for replacement in _simpler_expressions(child):
                    changed = value[:i] + [replacement] + value[i + 1 :] if isinstance(value, list) else replacement
                    yield changing((node, field, changed))


def _is_fuel_rule(node):
    return isinstance(node.left, ast.Name) and node.left.id.startswith("fuel")


def _simpler_statements(statement):
    if isinstance(statement, ast.Assign) and _uses_fuel(statement.value):
        return
    if getattr(statement, "name", None) != "forward":
        yield []
    if isinstance(statement, ast.If) and not _uses_fuel(statement.test):
        yield from (statement.body, statement.orelse)
    elif isinstance(statement, ast.For | ast.While):
        yield [each for each in statement.body if not (isinstance(each, ast.Assign) and _uses_fuel(each))]


def _simpler_expressions(node):
    if not isinstance(node, ast.expr) or isinstance(node, ast.Name | ast.Constant | ast.Slice):
        return
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return
    parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        parts[0] = node.func.value
    if _uses_fuel(node):
        yield from filter(_uses_fuel, parts) if isinstance(node, ast.BoolOp) else ()
    else:
        yield from (ast.parse(text, mode="eval").body for text in _SIMPLEST)
        yield from parts
