"""Learns from TorchScript's complaints which rewrites a function needs.

TorchScript already infers every type, so it is asked rather than imitated. A probe is a call that
cannot compile, and whose error spells out the types of its arguments.
"""

import ast
import re
from dataclasses import dataclass, field
from typing import Any

Site = tuple[int, int, int | None, int | None]
NUMBERS = {"bool", "int", "float", "number", "Scalar"}

_PROBED = re.compile(r"for argument 'cfopt_probed' but instead found type '(.*)'")
_VARIABLE = (
    re.compile(r"Type mismatch: (\w+) is set to type (.*) in the true branch and type (.*) in the false"),
    re.compile(r"Variable '(\w+)' previously ha[sd] type (.*) but is now being assigned to a value of type (.*)"),
)
_RESULT = (
    re.compile(r"Previous return statement returned a value of type (.*) but this .* of type (.*)"),
    re.compile(r"Return value was annotated as having type (.*) but is actually of type (.*)"),
)
_UNDEFINED = re.compile(r"(\w+) is not defined in the (?:true|false) branch")
_IMPLICIT = ("aten::IntImplicit", "aten::FloatImplicit", "aten::ScalarImplicit")
_CASTS = (*_IMPLICIT, "aten::Int", "aten::Float")
_CHOICE = re.compile(r"if-expression's true branch has type (.*) but false branch has type (.*)")


def site_of(node: Any) -> Site:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def position_in(message: str) -> tuple[str, int, int] | None:
    """The file, line and column of the first source range that TorchScript quotes."""
    found = re.search(r'File "(.*)", line (\d+).*\n(?s:.*?)^( *)~*(?:~| <--- HERE)', message, re.MULTILINE)
    return (found[1], int(found[2]), len(found[3])) if found else None


def parse_type(text: str) -> ast.expr:
    return ast.parse(text.replace(" (inferred)", "").strip(" :."), mode="eval").body


def elements(type_: ast.expr) -> list[ast.expr] | None:
    """The element types of a tuple type."""
    if isinstance(type_, ast.Subscript) and ast.unparse(type_.value) == "Tuple":
        return type_.slice.elts if isinstance(type_.slice, ast.Tuple) else [type_.slice]
    return None


def conversions(left: ast.expr, right: ast.expr, path: tuple[int, ...] = ()) -> dict[tuple[int, ...], str]:
    """What to convert to, at each place in a nest of tuples, so that two types agree."""
    lefts, rights = elements(left), elements(right)
    if lefts is not None and rights is not None and len(lefts) == len(rights):
        pairs = enumerate(zip(lefts, rights, strict=True))
        return {key: to for i, pair in pairs for key, to in conversions(*pair, (*path, i)).items()}
    names = {ast.unparse(left), ast.unparse(right)}
    if len(names) == 1 or not names <= NUMBERS | {"Tensor"}:
        return {}
    return {path: "Tensor" if "Tensor" in names else "int" if names == {"bool", "int"} else "float"}


def is_implicit(cast: Any, user: Any) -> bool:
    """Whether TorchScript put the cast there to match a schema: it then has no place of its own in the source."""
    return cast.kind() in _CASTS and cast.sourceRange() == user.sourceRange()


def _narrows_an_operand(node: Any) -> bool:
    """As `flag * x` does, when it is computed as a product of ints."""
    casts = [each.node() for each in node.inputs() if is_implicit(each.node(), node)]
    is_operator = node.kind().startswith("aten::") and (node.inputsSize(), node.outputsSize()) == (2, 1)
    is_of_numbers = is_operator and all(each.type().annotation_str in NUMBERS for each in node.inputs())
    return is_of_numbers and any(cast.inputsAt(0).type().kind() in ("TensorType", "NumberType") for cast in casts)


@dataclass
class Repairs:
    """What is known so far about one function. A conversion is keyed by its place in a nest of tuples."""

    probed: dict[Any, list[str]] = field(default_factory=dict)
    variables: dict[str, dict[tuple[int, ...], str]] = field(default_factory=dict)
    choices: dict[Site, dict[tuple[int, ...], str]] = field(default_factory=dict)
    result: dict[tuple[int, ...], str] = field(default_factory=dict)
    # A mismatch in an inner `if` is reported as a missing value, unless the variable is read right after it.
    watched: set[str] = field(default_factory=set)
    narrowed_lines: set[int] = field(default_factory=set)  # Where an operand has become an int or a float.

    def learn_from_error(self, message: str, probe: Any, choices: dict[Site, tuple[int, int]]) -> bool:
        """Whether the error taught anything new.

        `probe` is the last probe that the compiler met, and `choices` gives where each conditional expression starts.
        """
        try:
            if found := _PROBED.search(message):
                self.probed[probe] = [ast.unparse(each) for each in elements(parse_type(found[1])) or []]
                return True
            for pattern in _VARIABLE:
                if found := pattern.search(message):
                    return self._convert(self.variables.setdefault(found[1], {}), found[2], found[3])
            for pattern in _RESULT:
                if found := pattern.search(message):
                    return self._convert(self.result, found[1], found[2])
            if (found := _CHOICE.search(message)) and (position := position_in(message)):
                away = {site: abs(start[1] - position[2]) for site, start in choices.items() if start[0] == position[1]}
                sites = [site for site in away if away[site] == min(away.values())]
                return any(self._convert(self.choices.setdefault(site, {}), found[1], found[2]) for site in sites)
            if (found := _UNDEFINED.search(message)) and found[1] not in self.watched:
                self.watched.add(found[1])
                return True
        except SyntaxError:  # A type, such as a named tuple, that TorchScript does not print as Python.
            pass
        return False

    def learn_from_graph(self, graph: Any, definition: ast.FunctionDef) -> bool:
        """Whether the graph shows a conversion that TorchScript makes silently, and Python does not."""
        return self._learn_operands(graph) or self._learn_variables(graph, definition)

    def _learn_operands(self, graph: Any) -> bool:
        casts = [node for kind in _CASTS for node in graph.findAllNodes(kind)]
        users = [use.user for cast in casts for use in cast.output().uses() if _narrows_an_operand(use.user)]
        lines = {position[1] for user in users if (position := position_in(user.sourceRange()))}
        if is_new := not lines <= self.narrowed_lines:
            self.narrowed_lines |= lines
            for learnt in self.probed, self.variables, self.choices, self.result:  # They may rest on the wrong type.
                learnt.clear()
        return is_new

    def _learn_variables(self, graph: Any, definition: ast.FunctionDef) -> bool:
        """A tensor becomes a number to keep a variable's type."""
        annotated = {id(node.target) for node in ast.walk(definition) if isinstance(node, ast.AnnAssign)}
        targets = {
            (node.lineno, node.col_offset): node.id
            for node in ast.walk(definition)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and id(node) not in annotated
        }
        learned = False
        for kind in _IMPLICIT:
            for node in graph.findAllNodes(kind):
                position = position_in(node.sourceRange())
                if position and (name := targets.get(position[1:])):
                    learned |= self._convert(self.variables.setdefault(name, {}), "Tensor", "float")
        return learned

    def _convert(self, known: dict[tuple[int, ...], str], left: str, right: str) -> bool:
        order = [None, "int", "float", "Tensor"]
        needed = conversions(parse_type(left), parse_type(right))
        new = {path: to for path, to in needed.items() if order.index(to) > order.index(known.get(path))}
        if new:
            known |= new
            self.probed.clear()  # The types downstream have changed.
        return bool(new)
