"""Turns a function's syntax tree into one that TorchScript accepts. Every new node takes the place of an old one."""

import ast
import copy
from typing import Any

from .._errors import Refused
from . import aliases, markers, source
from .expressions import Expressions
from .repairs import NUMBERS, site_of
from .syntax import annotation, at, call, literal_for, load
from .units import Draft, lifted_of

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


class Rewriter(Expressions):
    def run(self) -> Draft:
        node = copy.deepcopy(self.function.node)
        if node.args.vararg or node.args.kwarg:
            raise self.function.error(node.lineno, "it takes *args or **kwargs", "Name each parameter.")
        body = self._prelude(node) + self._statements(node.body)
        statics, types = self.unit.statics, self.unit.types
        parameters = [each for each in self.parameters if each.arg not in statics or each.arg in types]
        parameters += [at(node, ast.arg(each.alias)) for each in lifted_of(self.function, statics)]
        for parameter in parameters:
            if parameter.arg in types:
                parameter.annotation = annotation(parameter, types[parameter.arg])
        if self.unit.module is not None or self.draft.captures:
            parameters.insert(0, at(node, ast.arg("self")))
        node.args, node.body = ast.arguments([], parameters, None, [], [], None, []), body
        self.draft.definition = ast.fix_missing_locations(node)
        return self.draft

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

    def _conversions_of(self, target: ast.expr) -> dict[tuple[int, ...], str]:
        if isinstance(target, ast.Tuple):
            parts = enumerate(map(self._conversions_of, target.elts))
            return {(i, *path): to for i, part in parts for path, to in part.items()}
        return self.repairs.variables.get(target.id, {}) if isinstance(target, ast.Name) else {}

    def visit_Assign(self, node: ast.Assign) -> Any:
        first = node.targets[0]
        if len(node.targets) == 1 and isinstance(first, ast.Name) and (helper := self._helper_named(node.value)):
            return self._define(first.id, helper, node)
        self._refuse_helpers_among([node.value])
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
        in_place = not conversions or (conversions.get(()) == "Tensor" and self._must_be_in_place(node))
        old = copy.deepcopy(node.target)
        old.ctx = ast.Load()
        if not conversions and (self._may_borrow(node.target) or self._is_narrowed(node)):
            types, probe = self._probe(site_of(node), [old], node)
            if types is None:
                return at(node, ast.Expr(probe))
            if types[0] in NUMBERS:  # Were it unused, TorchScript would drop the sign that it is given a tensor.
                first, _, key = markers.shared_value(types[0])
                old, in_place = at(old, call(self._global(first, "first"), old, ast.Constant(key))), False
        if method := _IN_PLACE.get(type(node.op)):
            types, probe = self._probe(site_of(node), [old], node)
            if types is None:
                return at(node, ast.Expr(probe))
            if types == ["Tensor"] and in_place:
                update = call(ast.Attribute(old, method, ast.Load()), self._marked_if_bool(node.value))
                is_item = isinstance(node.target, ast.Subscript)  # `x[mask]` is a copy, to be written back.
                return at(node, ast.Assign([node.target], update) if is_item else ast.Expr(update))
        elif in_place:
            node.value = self._marked_if_bool(node.value)
            return node
        value = self._arithmetic(at(node, ast.BinOp(old, node.op, node.value)))
        return at(node, ast.Assign([node.target], self._converted(value, conversions)))

    def _must_be_in_place(self, node: ast.AugAssign) -> bool:
        """For a variable that may hold a number, whose stand-in may not have the shape or dtype of the result."""
        name = ast.unparse(node.target)
        if aliases.is_lent(self.function.node, node):
            reason = f"'{name}' may be a number or a tensor, and only a tensor would change under its other name too"
            remedy = (
                f"Write `{name} = {ast.unparse(ast.BinOp(node.target, node.op, load('...')))}`, or start from a tensor."
            )
            raise self.function.error(node.lineno, reason, remedy, Refused)
        return self._may_borrow(node.target)

    def _may_borrow(self, target: ast.expr) -> bool:
        name = ast.unparse(target)
        for parameter in self.parameters:
            type_ = ast.unparse(parameter.annotation) if parameter.annotation else self.unit.types.get(name, "")
            if parameter.arg == name and type_.endswith("Tensor"):
                return True
        return aliases.may_borrow(self.function.node, name, self._is_new)

    def _is_new(self, value: ast.expr) -> bool:
        if isinstance(value, ast.Call) and (helper := self._helper_named(value.func)):
            return aliases.returns_new(helper.node)
        return bool(literal_for(self._meaning(value)))

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value is not None:
            returns = self.function.node.returns
            is_bool = returns is not None and ast.unparse(returns) == "bool"
            value = self._condition(node.value) if is_bool else self.visit(node.value)
            node.value = self._converted(value, self.repairs.result)
        return node

    # Control flow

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
