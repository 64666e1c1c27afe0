"""Turns a function's syntax tree into one that TorchScript accepts. Every new node takes the place of an old one."""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._errors import Refused
from . import aliases, limits, markers, source
from .names import Names
from .repairs import NUMBERS, elements, parse_type, site_of
from .syntax import annotation, at, call, literal_for, load, number_in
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
        if not conversions and self._may_borrow(node.target):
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
                update = call(ast.Attribute(old, method, ast.Load()), node.value)
                is_item = isinstance(node.target, ast.Subscript)  # `x[mask]` is a copy, to be written back.
                return at(node, ast.Assign([node.target], update) if is_item else ast.Expr(update))
        elif in_place:
            return node
        value = at(node, ast.BinOp(old, node.op, node.value))
        value = self._power(value) if isinstance(node.op, ast.Pow) else value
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
            type_ = ast.unparse(parameter.annotation) if parameter.annotation else self.types.get(parameter.arg, "")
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

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self._refuse_helpers_among([node.body, node.orelse])
        return self._choice(self._condition(node.test), self.visit(node.body), self.visit(node.orelse), node)

    def _choice(self, test: ast.expr, chosen: ast.expr, otherwise: ast.expr, place: Any) -> ast.expr:
        conversions = self.repairs.choices.get(site_of(place), {})
        sides = [self._converted(side, conversions) for side in (chosen, otherwise)]
        choice = at(place, ast.IfExp(test, *sides))
        leaves = [each for each in ast.walk(choice) if isinstance(each, ast.Name | ast.Constant | ast.UnaryOp)]
        self.draft.choices[site_of(place)] = min((each.lineno, each.col_offset) for each in leaves)
        return choice

    # Arithmetic, where TorchScript gives another type: a float for a power of ints

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.Div):
            node.left, node.right = self._divided(node.left), self._divided(node.right)
            return node
        is_test = isinstance(node.left, ast.Compare) and not isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor)
        self.generic_visit(node)
        if is_test:  # To go with a bool on its left, TorchScript would turn a tensor into a number.
            types, probe = self._probe(("test", site_of(node)), [node.left], node)
            if types is None:
                return probe
            node.left = at(node.left, call(load("int"), node.left)) if types == ["bool"] else node.left
        return self._power(node) if isinstance(node.op, ast.Pow) else node

    def _divided(self, node: ast.expr) -> Any:
        """In a quotient a float does as well, and has the greater range."""
        is_power = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)
        return self.generic_visit(node) if is_power else self.visit(node)

    def _power(self, node: ast.BinOp) -> ast.expr:
        base, exponent = number_in(node.left), number_in(node.right)
        is_negated = isinstance(node.right, ast.UnaryOp) and isinstance(node.right.op, ast.USub)
        if is_negated or isinstance(base, float) or isinstance(exponent, float):
            return node
        if base is not None and exponent is not None:
            return at(node, literal_for(base**exponent)) if abs(base) ** min(exponent, 64) < 2**63 else node
        types, probe = self._probe(("power", site_of(node)), [node.left, node.right], node)
        if types != ["int", "int"]:
            return probe
        if exponent in (1, 2, 3, 4):
            first, again = self._twice(node.left, "int")
            factors = [copy.deepcopy(again) for _ in range(int(exponent) - 1)]
            return at(node, functools.reduce(lambda left, right: ast.BinOp(left, ast.Mult(), right), factors, first))
        complaint = (
            f"{self.function.file}:{node.lineno}: a power of ints has a negative exponent, or is too large. "
            "Make the base a float, as in `2.0 ** k`."
        )
        return at(node, call(self._global(limits.int_power, "power"), node.left, node.right, ast.Constant(complaint)))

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
        is_ours = isinstance(callee, source.Function) or source.is_adaptable(callee) or self._own_method(node.func)
        if is_ours and (probe := self._spread_arguments(node)):
            return probe
        if (callee is min or callee is max) and not node.keywords:
            match node.args:
                case [ast.List([_, _, *_] as items) | ast.Tuple([_, _, *_] as items)]:
                    node.args = items
        count = 0 if node.keywords or ast.Starred in map(type, node.args) else len(node.args)
        if count > 1 and (callee is min or callee is max):
            if count > 2:  # In pairs from the left, each with a site of its own.
                first = ast.copy_location(call(node.func, *node.args[:-1]), node.args[-2])
                first.lineno, first.col_offset = node.args[0].lineno, node.args[0].col_offset
                node.args[:-1] = [first]
            return self._extremum(node, ast.Gt() if callee is min else ast.Lt())
        if count == 1 and callee is sum:
            return self._sum(node)
        if count == 1 and (callee is min or callee is max):
            return self._extremum_of_items(node, callee.__name__)
        if count == 1 and callee is round:
            node.args = [self.visit(node.args[0])]
            types, probe = self._probe(site_of(node), node.args, node)
            return at(node, call(load("int"), node)) if types in (["float"], ["int"]) else probe
        if count == 2 and callee is pow:
            return self.visit(at(node, ast.BinOp(node.args[0], ast.Pow(), node.args[1])))
        return super().visit_Call(node)

    def _types_ahead(self, values: list[ast.expr], place: Any) -> tuple[list[str] | None, ast.expr]:
        """As `_probe`, for expressions that are yet to be rewritten."""
        return self._probe(("ahead", site_of(place)), [self.visit(copy.deepcopy(each)) for each in values], place)

    def _spread_arguments(self, node: ast.Call) -> ast.expr | None:
        """Writes out `*items`, or gives the probe that must come first."""
        while star := next((each for each in node.args if isinstance(each, ast.Starred)), None):
            if isinstance(star.value, ast.Tuple | ast.List):
                items = star.value.elts
            else:
                types, probe = self._types_ahead([star.value], star)
                if types is None:
                    return probe
                if not (parts := elements(parse_type(types[0]))):
                    reason = "`*` spreads something other than a plain tuple"
                    raise self.function.error(star.lineno, reason, "Name each argument.", Refused)
                first, again = self._twice(star.value, types[0])
                wholes = [first, *(copy.deepcopy(again) for _ in parts[1:])]
                items = [at(star, ast.Subscript(each, ast.Constant(i), ast.Load())) for i, each in enumerate(wholes)]
            index = node.args.index(star)
            node.args[index : index + 1] = items
        return None

    def _extremum_of_items(self, node: ast.Call, name: str) -> ast.expr:
        node.args = [self.visit(node.args[0])]
        types, probe = self._probe(site_of(node), node.args, node)
        if types and "Tensor" in types[0]:
            reason = f"TorchScript has no `{name}` over a tensor, or over a list of them"
            raise self.function.error(
                node.lineno, reason, f"Write x.{name}(), or torch.stack(items).{name}().", Refused
            )
        return probe

    def _sum(self, node: ast.Call) -> ast.expr:
        """Python adds up a tensor's rows, where TorchScript would add up all of its elements."""
        node.args = [self.visit(node.args[0])]
        types, probe = self._probe(site_of(node), node.args, node)
        if types != ["Tensor"]:
            return probe
        return at(node, call(ast.Attribute(node.args[0], "sum", ast.Load()), ast.Constant(0)))

    def _extremum(self, node: ast.Call, replaces: ast.cmpop) -> ast.expr:
        node.args = [self.visit(each) for each in node.args]
        first, second = map(number_in, node.args)
        if first is not None and second is not None:  # The one chosen keeps its type.
            return node.args[second < first if isinstance(replaces, ast.Gt) else second > first]
        types, probe = self._probe(site_of(node), node.args, node)
        if types is None or "Tensor" not in types or not set(types) <= {"Tensor", "int", "float"}:
            return probe
        (left, left_again), (right, right_again) = map(self._twice, node.args, types)
        return self._choice(ast.Compare(left, [replaces], [right]), right_again, left_again, node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            return self._chain(node, self.visit)
        self.generic_visit(node)
        return self._membership(node) if isinstance(node.ops[0], ast.In | ast.NotIn) else node

    def _chain(self, node: ast.Compare, rewrite: Callable[[ast.expr], ast.expr]) -> ast.expr:
        """`a < f() < b` is an `and`, in which TorchScript would call `f` twice."""
        rights, lefts = node.comparators[:-1], copy.deepcopy(node.comparators[:-1])
        if any(isinstance(each, ast.Call) for middle in rights for each in ast.walk(middle)):
            types, probe = self._types_ahead(rights, node)
            if types is None:
                return probe
            rights, lefts = map(list, zip(*map(self._twice, rights, types), strict=True))
        links: list[ast.expr] = []
        for left, op, right in zip([node.left, *lefts], node.ops, [*rights, node.comparators[-1]], strict=True):
            links.append(at(left, ast.Compare(left, [op], [right])))
            links[-1].end_lineno, links[-1].end_col_offset = right.end_lineno, right.end_col_offset
        return rewrite(at(node, ast.BoolOp(ast.And(), links)))

    def _membership(self, node: ast.Compare) -> ast.expr:
        """TorchScript would first turn the tensor into a number of the items' type."""
        (items,) = node.comparators
        types, probe = self._probe(("in", site_of(node)), [node.left, items], node)
        if types is None or types[0] != "Tensor" or not types[1].startswith(("List", "Tuple")):
            return probe
        numbers = items.elts if isinstance(items, ast.List | ast.Tuple) else []
        if not numbers or None in map(number_in, numbers):
            reason = "it looks for a tensor among items that are not constant numbers"
            raise self.function.error(node.lineno, reason, "Write `(t == torch.tensor(items)).any()`.", Refused)
        first, again = self._twice(node.left, "Tensor")
        tests: list[ast.expr] = [
            call(load("bool"), ast.Compare(copy.deepcopy(again) if i else first, [ast.Eq()], [number]))
            for i, number in enumerate(numbers)
        ]
        found = ast.BoolOp(ast.Or(), tests) if len(tests) > 1 else tests[0]
        return at(node, found if isinstance(node.ops[0], ast.In) else ast.UnaryOp(ast.Not(), found))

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
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            return self._chain(node, self._condition)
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
