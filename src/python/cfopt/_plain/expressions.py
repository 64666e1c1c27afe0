"""Rewrites the operators and built-in functions to which TorchScript gives another meaning than Python."""

import ast
import copy
import functools
from collections.abc import Callable
from typing import Any

from .._errors import Refused
from . import limits, markers, source
from .operands import Operands
from .repairs import NUMBERS, elements, parse_type, site_of
from .syntax import at, call, literal_for, load, number_in


class Expressions(Operands):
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
        else:
            self.generic_visit(node)
        return self._arithmetic(node)

    def _arithmetic(self, node: ast.BinOp) -> ast.expr:
        """For a node whose operands are rewritten."""
        operands = self._operands(node.left, node.op, node.right, node)
        if not isinstance(operands, list):
            return operands
        node.left, node.right = operands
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
        if count == 1 and any(callee is each for each in (sum, min, max, round)):
            return self._of_one_argument(node, callee.__name__)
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

    def _of_one_argument(self, node: ast.Call, name: str) -> ast.expr:
        node.args = [self.visit(node.args[0])]
        types, probe = self._probe(site_of(node), node.args, node)
        if name == "round" and types in (["float"], ["int"]):
            return at(node, call(load("int"), node))
        # Python adds up a tensor's rows, where TorchScript would add up all of its elements.
        if name == "sum" and types == ["Tensor"]:
            return at(node, call(ast.Attribute(node.args[0], "sum", ast.Load()), ast.Constant(0)))
        if name in ("min", "max") and types and "Tensor" in types[0]:
            reason = f"TorchScript has no `{name}` over a tensor, or over a list of them"
            raise self.function.error(
                node.lineno, reason, f"Write x.{name}(), or torch.stack(items).{name}().", Refused
            )
        return probe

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
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            return self._membership(node)
        if isinstance(node.ops[0], ast.Is | ast.IsNot) or isinstance(node.comparators[0], ast.Constant):
            return node
        operands = self._operands(node.left, node.ops[0], node.comparators[0], node)
        return at(node, ast.Compare(operands[0], node.ops, operands[1:])) if isinstance(operands, list) else operands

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
