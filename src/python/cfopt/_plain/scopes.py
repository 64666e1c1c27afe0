"""Spells out two of Python's rules for names, so that a name means one thing throughout a function."""

import ast
import itertools

_serial = itertools.count()


def spell_out(tree: ast.AST) -> None:
    for node in reversed(list(ast.walk(tree))):  # The innermost first.
        if isinstance(node, ast.ClassDef):
            _mangle_private_attributes(node)
        elif isinstance(node, ast.ListComp | ast.DictComp):
            _rename_variables(node)


def _mangle_private_attributes(owner: ast.ClassDef) -> None:
    for node in ast.walk(owner):
        if isinstance(node, ast.Attribute) and node.attr.startswith("__") and not node.attr.endswith("__"):
            node.attr = f"_{owner.name.lstrip('_')}{node.attr}"


def _rename_variables(comprehension: ast.ListComp | ast.DictComp) -> None:
    """They are the comprehension's own, and only its first iterable is evaluated outside it."""
    targets = [node for each in comprehension.generators for node in ast.walk(each.target)]
    names = {node.id: f"{node.id}_item{next(_serial)}_" for node in targets if isinstance(node, ast.Name)}
    for node in set(ast.walk(comprehension)) - set(ast.walk(comprehension.generators[0].iter)):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
