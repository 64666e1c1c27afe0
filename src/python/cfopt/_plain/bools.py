"""Keeps the meaning of a Python bool that meets a tensor.

TorchScript makes an int of the bool, so that a mask stops being one. With the bool on the left, it makes an int of the
tensor too. A 0-d tensor promotes as the bool does, and takes its place.
"""

import ast
import functools
from typing import Any

import torch

from .names import Names
from .repairs import site_of
from .syntax import at, call

_PROMOTING = (torch.add, torch.mul, torch.where, torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor)


class Bools(Names):
    def _bools_as_tensors(self, operands: list[ast.expr], node: Any) -> tuple[list[ast.expr], ast.expr]:
        """The operands for `node`; and `node`, or the probe that must come first."""
        types, probe = self._types_if_any_may_be_bool(operands, node)
        if "Tensor" not in types:
            return operands, probe
        as_tensor = self._global(torch.as_tensor, "convert")
        pairs = zip(operands, types, strict=True)
        return [at(each, call(as_tensor, each)) if type_ == "bool" else each for each, type_ in pairs], probe

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = self._meaning(node.func)
        visited = super().visit_Call(node)
        if ast.Starred in map(type, node.args):
            return visited
        if any(callee is each for each in _PROMOTING):
            node.args, visited = self._bools_as_tensors(node.args, node)
        elif callee is torch.full and all(each.arg not in ("dtype", "out") for each in node.keywords):
            fill = node.args[1:] + [each.value for each in node.keywords if each.arg == "fill_value"]
            types, visited = self._types_if_any_may_be_bool(fill, node)
            if types == ["bool"]:
                node.keywords.append(at(node, ast.keyword("dtype", self._value(torch.bool, "", node))))
        return visited

    def _types_if_any_may_be_bool(self, operands: list[ast.expr], node: Any) -> tuple[list[str], ast.expr]:
        """A probe costs a compilation, so it waits for a sign.

        The graph gives none for a constant, nor where the int that stands for a tensor does not compile.
        """
        is_seen = not self.repairs.lines_with_bools.isdisjoint(range(node.lineno, node.end_lineno + 1))
        starts_with_test = isinstance(node, ast.BinOp) and isinstance(node.left, ast.Compare | ast.BoolOp)
        if not (is_seen or starts_with_test or any(map(self._looks_like_bool, operands))):
            return [], node
        types, probe = self._probe(("bools", site_of(node)), operands, node)
        return types or [], probe

    def _looks_like_bool(self, value: ast.expr) -> bool:
        return self._is_spelled_as_bool(value) or (isinstance(value, ast.Name) and value.id in self._names_of_bools)

    @functools.cached_property
    def _names_of_bools(self) -> set[str]:
        declared = {each.arg: ast.unparse(each.annotation) for each in self.parameters if each.annotation}
        names = {name for name, type_ in (declared | self.unit.types).items() if type_ == "bool"}
        for node in ast.walk(self.function.node):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and self._is_spelled_as_bool(node.value):
                mentioned = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
                names |= {each.id for each in mentioned if isinstance(each.ctx, ast.Store)}
        return names

    def _is_spelled_as_bool(self, value: ast.expr) -> bool:
        match value:
            case ast.Constant(bool()) | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("bool")):
                return True
            case ast.Tuple(items):
                return any(map(self._is_spelled_as_bool, items))
            case ast.Attribute(owner, name) if self._is_self(owner):
                return isinstance(vars(self.unit.module).get(name), bool)
        return isinstance(value, ast.Name | ast.Attribute) and isinstance(self._meaning(value), bool)
