"""Turns a function's syntax tree into one that TorchScript accepts. Every new node takes the place of an old one."""

from __future__ import annotations

import ast
import copy
from typing import TYPE_CHECKING, Any

from . import markers, source
from .names import Names
from .repairs import NUMBERS, site_of
from .syntax import annotation, at, call, literal_for, load
from .units import Draft, Unit, lifted_of

if TYPE_CHECKING:
    from .compiler import Compiler

# TorchScript has no //=, takes %= for fmod, and does not run the others in place.
_IN_PLACE: dict[type[ast.operator], str] = {
    ast.FloorDiv: "floor_divide_",
    ast.Mod: "remainder_",
    ast.Pow: "pow_",
    ast.BitAnd: "bitwise_and_",
    ast.BitOr: "bitwise_or_",
    ast.BitXor: "bitwise_xor_",
    ast.LShift: "bitwise_left_shift_",
    ast.RShift: "bitwise_right_shift_",
}


def rewrite(unit: Unit, compiler: Compiler) -> Draft:
    return _Rewriter(unit, compiler).run()


class _Rewriter(Names):
    def run(self) -> Draft:
        node = copy.deepcopy(self.function.node)
        if node.args.vararg or node.args.kwarg:
            raise self.function.error(node.lineno, "it takes *args or **kwargs", "Name each parameter.")
        body = self._prelude(node) + self._statements(node.body)
        parameters = [each for each in self.parameters if each.arg not in self.unit.statics or each.arg in self.types]
        parameters += [at(node, ast.arg(each.alias)) for each in lifted_of(self.function, self.unit.statics)]
        for parameter in parameters:
            if parameter.arg in self.types:
                parameter.annotation = annotation(parameter, self.types[parameter.arg])
        if self.unit.module is not None or self.draft.captures:
            parameters.insert(0, at(node, ast.arg("self")))
        node.args, node.body = ast.arguments([], parameters, None, [], [], None, []), body
        self.draft.definition = ast.fix_missing_locations(node)
        return self.draft

    @property
    def types(self) -> dict[str, str]:
        return self.unit.types

    def _prelude(self, node: ast.FunctionDef) -> list[ast.stmt]:
        """Gives their first values to the parameters that are bound, or whose type changes later on."""
        values = {
            name: self._value(self.known.pop(name), name, node) for name in self.assigned & set(self.function.bound)
        }
        for name in [each.arg for each in self.parameters] + list(values):
            if name in self.repairs.variables:
                values[name] = self._converted(values.get(name, load(name)), self.repairs.variables[name])
        return [at(node, ast.Assign([ast.Name(name, ast.Store())], value)) for name, value in values.items()]

    # A number on one path and a tensor on another

    def _converted(self, value: ast.expr, conversions: dict[tuple[int, ...], str]) -> ast.expr:
        if to := conversions.get(()):
            steps = [self._global(step, "convert") for step in markers.TO_TENSOR] if to == "Tensor" else [load(to)]
            for step in steps:
                value = ast.copy_location(call(step, value), value)
        elif isinstance(value, ast.Tuple):
            for i, element in enumerate(value.elts):
                inner = {path[1:]: to for path, to in conversions.items() if path[0] == i}
                value.elts[i] = self._converted(element, inner)
        return value

    def _conversions_of(self, target: ast.expr) -> dict[tuple[int, ...], str]:
        if isinstance(target, ast.Tuple):
            parts = enumerate(map(self._conversions_of, target.elts))
            return {(i, *path): to for i, part in parts for path, to in part.items()}
        return self.repairs.variables.get(target.id, {}) if isinstance(target, ast.Name) else {}

    def visit_Assign(self, node: ast.Assign) -> Any:
        first = node.targets[0]
        if len(node.targets) == 1 and isinstance(first, ast.Name) and isinstance(node.value, ast.Lambda):
            return self._define(first.id, self._nested(node.value), node)
        self.generic_visit(node)
        if len(node.targets) == 1 and (isinstance(first, ast.Name) or isinstance(node.value, ast.Tuple)):
            node.value = self._converted(node.value, self._conversions_of(first))
        elif any(map(self._conversions_of, node.targets)):
            return self._assign_in_steps(node)
        return node

    def _assign_in_steps(self, node: ast.Assign) -> list[ast.stmt]:
        """`a = b = 0` and `a, b = pair`, with each variable converted on its own."""
        steps = []
        for name in [each for target in node.targets for each in ast.walk(target) if isinstance(each, ast.Name)]:
            if isinstance(name.ctx, ast.Store) and (conversions := self._conversions_of(name)):
                target, name.id = ast.Name(name.id, ast.Store()), source.unique_name(name.id)
                steps.append(at(name, ast.Assign([target], self._converted(at(name, load(name.id)), conversions))))
        return [node, *steps]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is not None:
            is_bool = ast.unparse(node.annotation) == "bool"
            node.value = self._condition(node.value) if is_bool else self.visit(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        conversions = self._conversions_of(node.target)
        in_place = not conversions or self._may_be_alias(ast.unparse(node.target))
        old = copy.deepcopy(node.target)
        old.ctx = ast.Load()
        if method := _IN_PLACE.get(type(node.op)):
            types, probe = self._probe(site_of(node), [old], node)
            if types is None:
                return at(node, ast.Expr(probe))
            if types == ["Tensor"] and in_place:
                update = call(ast.Attribute(old, method, ast.Load()), node.value)
                is_item = isinstance(node.target, ast.Subscript)  # `x[mask]` is a copy, to be written back.
                return at(node, ast.Assign([node.target], update) if is_item else ast.Expr(update))
        elif in_place:
            return node
        value = at(node, ast.BinOp(old, node.op, node.value))
        return at(node, ast.Assign([node.target], self._converted(value, conversions)))

    def _may_be_alias(self, name: str) -> bool:
        """Whether `name += 1` may write to a tensor that is also known by another name."""
        for node in ast.walk(self.function.node):
            if isinstance(node, ast.Assign) and any(ast.unparse(target) == name for target in node.targets):
                is_reference = isinstance(node.value, ast.Name | ast.Subscript | ast.Attribute)
                if is_reference and not literal_for(self._meaning(node.value)):
                    return True
        return False

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value is not None:
            returns = self.function.node.returns
            is_bool = returns is not None and ast.unparse(returns) == "bool"
            value = self._condition(node.value) if is_bool else self.visit(node.value)
            node.value = self._converted(value, self.repairs.result)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self._choice(self._condition(node.test), self.visit(node.body), self.visit(node.orelse), node)

    def _choice(self, test: ast.expr, chosen: ast.expr, otherwise: ast.expr, place: Any) -> ast.expr:
        conversions = self.repairs.choices.get(site_of(place), {})
        sides = [self._converted(side, conversions) for side in (chosen, otherwise)]
        choice = at(place, ast.IfExp(test, *sides))
        leaves = [each for each in ast.walk(choice) if isinstance(each, ast.Name | ast.Constant | ast.UnaryOp)]
        self.draft.choices[site_of(place)] = min((each.lineno, each.col_offset) for each in leaves)
        return choice

    # Operators that choose an operand, where TorchScript makes a bool or a number

    def _twice(self, value: ast.expr, type_: str) -> tuple[ast.expr, ast.expr]:
        """Two expressions for one evaluation of `value`."""
        if isinstance(value, ast.Name | ast.Constant):
            return value, copy.deepcopy(value)
        first, again, key = markers.shared_value(type_)
        return (
            at(value, call(self._global(first, "first"), value, ast.Constant(key))),
            at(value, call(self._global(again, "again"), ast.Constant(key))),
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = self._meaning(node.func)
        count = 0 if node.keywords or ast.Starred in map(type, node.args) else len(node.args)
        if count > 1 and (callee is min or callee is max):
            if count > 2:  # In pairs from the left, each with a site of its own.
                first = ast.copy_location(call(node.func, *node.args[:-1]), node.args[-2])
                first.lineno, first.col_offset = node.args[0].lineno, node.args[0].col_offset
                node.args[:-1] = [first]
            return self._extremum(node, ast.Gt() if callee is min else ast.Lt())
        if count == 1 and callee is sum:
            return self._sum(node)
        return super().visit_Call(node)

    def _sum(self, node: ast.Call) -> ast.expr:
        """Python adds up a tensor's rows, where TorchScript would add up all of its elements."""
        node.args = [self.visit(node.args[0])]
        types, probe = self._probe(site_of(node), node.args, node)
        if types != ["Tensor"]:
            return probe
        return at(node, call(ast.Attribute(node.args[0], "sum", ast.Load()), ast.Constant(0)))

    def _extremum(self, node: ast.Call, replaces: ast.cmpop) -> ast.expr:
        node.args = [self.visit(each) for each in node.args]
        types, probe = self._probe(site_of(node), node.args, node)
        if types is None or "Tensor" not in types or not set(types) <= {"Tensor", "int", "float"}:
            return probe
        (left, left_again), (right, right_again) = map(self._twice, node.args, types)
        return self._choice(ast.Compare(left, [replaces], [right]), right_again, left_again, node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """TorchScript would call `f` twice in `a < f() < b`."""
        has_call = any(isinstance(each, ast.Call) for middle in node.comparators[:-1] for each in ast.walk(middle))
        self.generic_visit(node)
        if not has_call:
            return node
        types, probe = self._probe(site_of(node), node.comparators[:-1], node)
        if types is None:
            return probe
        rights, lefts = zip(*map(self._twice, node.comparators, types), strict=True)
        links = zip([node.left, *lefts], node.ops, [*rights, node.comparators[-1]], strict=True)
        return at(node, ast.BoolOp(ast.And(), [ast.Compare(left, [op], [right]) for left, op, right in links]))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        rest = node.values[1]
        if len(node.values) > 2:
            rest = ast.copy_location(ast.BoolOp(node.op, node.values[1:]), rest)
        left, right = self.visit(node.values[0]), self.visit(rest)
        types, probe = self._probe(("left", site_of(node)), [left], node)
        if types is None:
            return probe
        is_or = isinstance(node.op, ast.Or)
        if types == ["bool"]:  # Left as a test, it keeps telling TorchScript what is not None.
            again = at(node, ast.Constant(is_or))
        elif types[0] in NUMBERS | {"Tensor"}:
            left, again = self._twice(left, types[0])
        elif types == ["NoneType"]:
            return right if is_or else left
        else:
            return at(node, ast.BoolOp(node.op, [left, right]))
        return self._choice(left, *((again, right) if is_or else (right, again)), node)

    def _condition(self, node: ast.expr) -> ast.expr:
        """Where only the truth matters, `and` and `or` are right as they are."""
        if not isinstance(node, ast.BoolOp):
            return self.visit(node)
        node.values = [self._condition(each) for each in node.values]
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        node.operand = self._condition(node.operand) if isinstance(node.op, ast.Not) else self.visit(node.operand)
        return node.operand if isinstance(node.op, ast.UAdd) else node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        node.test, node.msg = self._condition(node.test), node.msg and self.visit(node.msg)
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        match node.test:  # As in `if f is None: f = torch.relu`, where the other side may not compile.
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]):
                if name in self.unit.statics:
                    live = node.orelse if isinstance(test, ast.Is) else node.body
                    return self._statements(live) or [at(node, ast.Pass())]
        watched = [name for name in sorted(self.repairs.watched) if source.always_assigns([node], name)]
        node.test = self._condition(node.test)
        node.body, node.orelse = self._statements(node.body), self._statements(node.orelse)
        return [node, *(at(node, ast.Expr(load(name))) for name in watched)]

    def visit_While(self, node: ast.While) -> Any:
        node.test, node.body = self._condition(node.test), self._statements(node.body)
        return self._without_else(node)

    def visit_For(self, node: ast.For) -> Any:
        node.iter, node.body = self.visit(node.iter), self._statements(node.body)
        return self._without_else(node)

    def _without_else(self, loop: ast.While | ast.For) -> Any:
        if loop.orelse:
            reason = "TorchScript has no `else` on a loop"
            raise self.function.error(loop.lineno, reason, "Set a flag before `break`, and test it after the loop.")
        return loop
