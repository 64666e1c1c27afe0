"""Keeps a plain Module and its script in step, where the script changes attributes of which it has a copy."""

from typing import Any

import torch
from torch import nn

Changed = dict[type, set[str]]  # By class, the attributes that a script changes.
Pairs = list[tuple[nn.Module, Any]]  # Each plain module with its script.


def changed_by(script: Any, pairs: Pairs) -> Changed:
    if not pairs:
        return {}
    nodes = _nodes(script.inlined_graph)
    edits_containers = any(map(_edits_container, nodes))
    names: dict[str, set[str]] = {}
    for node in nodes:
        is_editable = edits_containers and node.kind() == "prim::GetAttr" and _is_container(node.output())
        if is_editable or node.kind() == "prim::SetAttr":
            names.setdefault(str(node.inputsAt(0).type()), set()).add(node.s("name"))
    changed: Changed = {}
    for module, copy in pairs:
        for name in names.get(str(copy._c._type()), ()):
            if _is_data(getattr(module, name, Ellipsis)):  # The script also holds what it took from outside.
                changed.setdefault(type(module), set()).add(name)
    return changed


def _nodes(block: Any) -> list[Any]:
    return [each for node in block.nodes() for each in [node, *(n for inner in node.blocks() for n in _nodes(inner))]]


def _is_container(value: Any) -> bool:
    return value.type().kind() in ("ListType", "DictType")


def _edits_container(node: Any) -> bool:
    if not node.kind().startswith("aten::") or not node.inputsSize() or not _is_container(node.inputsAt(0)):
        return False
    is_local = node.inputsAt(0).node().kind() in ("prim::ListConstruct", "prim::DictConstruct")
    return not is_local and "!" in node.schema()


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, torch.Tensor | int | float | str)


class State:
    """The changed attributes of one script. The Module has the true values, which the script borrows for a call."""

    def __init__(self, pairs: Pairs, changed: Changed) -> None:
        named = [(module, copy._c, name) for module, copy in pairs for name in changed.get(type(module), ())]
        self.attributes = [(module, copy, name) for module, copy, name in named if copy.hasattr(name)]

    def __enter__(self) -> None:
        for module, copy, name in self.attributes:
            copy.setattr(name, getattr(module, name))

    def __exit__(self, *_: object) -> None:
        for module, copy, name in self.attributes:
            old, new = getattr(module, name), copy.getattr(name)
            if not _is_same(old, new):
                setattr(module, name, new)


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        old, new = list(old.items()), list(new.items())
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old is new or (not isinstance(old, torch.Tensor) and not isinstance(new, torch.Tensor) and old == new)
