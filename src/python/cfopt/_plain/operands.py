"""Keeps the types of an operator's operands.

TorchScript makes an int of a Python bool, so that a mask stops being one. Where no operator fits, as in `flag * x` and
`2 // x`, it narrows the tensor to a number too. masks.py finishes the job for the bools that are marked here.
"""

import ast
import copy
import inspect
from typing import Any

import torch

from . import markers
from .masks import KEEP_A_MASK
from .names import Names
from .repairs import NUMBERS, site_of
from .syntax import at, call, load

_NEED_A_TENSOR_FIRST = (ast.FloorDiv, ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor)


class Operands(Names):
    def _operands(self, left: ast.expr, op: ast.AST, right: ast.expr, place: Any) -> list[ast.expr] | ast.expr:
        """The rewritten `left` and `right`, fit for `op`; or the probe that must come first."""
        is_bitwise = isinstance(op, ast.BitAnd | ast.BitOr | ast.BitXor)  # Of two bools, these make a bool.
        convert = None if is_bitwise else load("int")
        # A narrowed tensor may not compile, and leave no graph to learn from. So the likely cases are probed at once.
        may_lead_with_bool = is_bitwise and (isinstance(left, ast.Name) or self._is_always_bool(left))
        may_narrow, types = may_lead_with_bool or self._is_narrowed(place), ["", ""]
        if may_narrow or (isinstance(left, ast.Compare | ast.IfExp) and not is_bitwise):
            probed, probe = self._probe(("operands", site_of(place)), [left, right], place)
            if probed is None:
                return probe
            types = probed
        if may_narrow and types[1] == "Tensor":
            if types[0] == "bool":
                return [self._marked_if_bool(left, self._global(torch.as_tensor, "convert"), "bool"), right]
            if types[0] in NUMBERS and isinstance(op, _NEED_A_TENSOR_FIRST):
                first, again = self._twice(right, "Tensor")
                return [
                    at(left, ast.BinOp(left, ast.Mult(), call(self._global(torch.ones_like, "ones"), first))),
                    again,
                ]
        may_be_formatted = isinstance(op, ast.Mod) and types[0] not in NUMBERS
        right = right if may_be_formatted else self._marked_if_bool(right, convert, types[1])
        return [self._marked_if_bool(left, convert, types[0]), right]

    def _twice(self, value: ast.expr, type_: str) -> tuple[ast.expr, ast.expr]:
        """Two expressions for one evaluation of `value`."""
        if isinstance(value, ast.Name | ast.Constant):
            return value, copy.deepcopy(value)
        first, again, key = markers.shared_value(type_)
        return (
            at(value, call(self._global(first, "first"), value, ast.Constant(key))),
            at(value, call(self._global(again, "again"), ast.Constant(key))),
        )

    def _is_narrowed(self, node: Any) -> bool:
        return not self.repairs.narrowed_lines.isdisjoint(range(node.lineno, node.end_lineno + 1))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = self._meaning(node.func)
        name = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(callee, "__name__", None)
        visited = super().visit_Call(node)
        if name in KEEP_A_MASK and visited is node:
            node.args = list(map(self._marked_if_bool, node.args))
            for keyword in node.keywords:
                keyword.value = self._marked_if_bool(keyword.value)
        return visited

    def _marked(self, value: ast.expr, convert: ast.expr | None) -> ast.expr:
        marked = call(self._global(markers.flag(), "flag"), value)
        return at(value, marked if convert is None else call(convert, marked))

    def _marked_if_bool(self, value: ast.expr, convert: ast.expr | None = None, probed: str = "") -> ast.expr:
        """TorchScript compiles one side of a test on a type, anew in each trip of a loop that it unrolls."""
        if self._is_always_bool(value):
            return self._marked(value, convert)
        match value:
            case ast.Name(name) if name in self.locals:
                test: ast.expr = call(load("isinstance"), load(name), load("bool"))
            case ast.Compare(left, _, [right]) if names := _names_if_plain([left, right]):
                tensors: list[ast.expr] = [call(load("isinstance"), load(name), load("Tensor")) for name in names]
                test = ast.UnaryOp(ast.Not(), ast.BoolOp(ast.Or(), tensors) if tensors[1:] else tensors[0])
            case _:
                return self._marked(value, convert) if probed == "bool" else value
        return at(value, ast.IfExp(test, self._marked(copy.deepcopy(value), convert), value))

    def _is_always_bool(self, value: ast.expr) -> bool:
        match value:
            case ast.Constant(bool()) | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("bool" | "isinstance")):
                return True
            case ast.Compare(left, [op], [right]):
                return isinstance(op, ast.Is | ast.IsNot) or _names_if_plain([left, right]) == []
            case ast.Attribute(owner, name):
                return isinstance(inspect.getattr_static(self._submodule(owner), name, None), bool)
        return False


def _names_if_plain(values: list[ast.expr]) -> list[str] | None:
    """The variables among `values`, if the rest are constants."""
    is_plain = all(isinstance(each, ast.Name | ast.Constant) for each in values)
    return [each.id for each in values if isinstance(each, ast.Name)] if is_plain else None
