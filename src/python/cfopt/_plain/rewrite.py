"""Turns a function's syntax tree into one that TorchScript accepts. Every new node takes the place of an old one."""

from __future__ import annotations

import ast
import builtins
import copy
import enum
import functools
import inspect
import math
import numbers
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from . import markers, source
from .repairs import NUMBERS, Repairs, Site, parse_type, site_of
from .source import Function, Lifted

if TYPE_CHECKING:
    from .compiler import Compiler

_RUNTIME = object()  # The meaning of an expression that is only known when the function runs.
_LIST_WRITES = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault"}


@dataclass(eq=False)
class Unit:
    """A function to compile for certain parameter types and certain functions passed to it."""

    function: Function
    name: str
    types: dict[str, str]  # Of the parameters without an annotation, and of the lifted variables.
    statics: dict[str, Any]  # The parameters that stand for a function or a module.
    module: torch.nn.Module | None = None  # For a method.
    defaults: dict[str, Any] = field(default_factory=dict)
    repairs: Repairs = field(default_factory=Repairs)
    nested: dict[Site, Function] = field(default_factory=dict)


@dataclass(eq=False)
class Draft:
    """One attempt at a unit."""

    unit: Unit
    definition: Any = None
    names: dict[str, Any] = field(default_factory=dict)  # The global names that the rewrite introduced.
    probes: dict[str, Any] = field(default_factory=dict)
    captures: dict[str, Any] = field(default_factory=dict)  # The attributes that `self` must be given.
    methods: list[Unit] = field(default_factory=list)
    choices: dict[Site, tuple[int, int]] = field(default_factory=dict)


def rewrite(unit: Unit, compiler: Compiler) -> Draft:
    return _Rewriter(unit, compiler).run()


def is_static(value: Any) -> bool:
    """Whether an argument is code, for which TorchScript has no value."""
    return isinstance(value, Function) or (callable(value) and not isinstance(value, torch.Tensor))


def lifted_of(function: Function, statics: dict[str, Any]) -> list[Lifted]:
    functions = [function, *(each for each in statics.values() if isinstance(each, Function))]
    return list(dict.fromkeys(variable for each in functions for variable in each.lifted()))


def _name(text: str) -> ast.Name:
    return ast.Name(text, ast.Load())


def _call(function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.Call(function, list(arguments), [])


def _at(place: Any, node: Any) -> Any:
    return ast.fix_missing_locations(ast.copy_location(node, place))


def _annotation(place: Any, text: str) -> ast.expr:
    node = parse_type(text)
    for child in ast.walk(node):
        ast.copy_location(child, place)
    return node


def _literal(value: Any) -> ast.expr | None:
    if isinstance(value, enum.Enum):
        return None
    if value is None or isinstance(value, bool | str):
        return ast.Constant(value)
    if isinstance(value, numbers.Real):
        number = int(value) if isinstance(value, numbers.Integral) else float(value)
        if not math.isfinite(number):
            return _call(_name("float"), ast.Constant(str(number)))
        return ast.UnaryOp(ast.USub(), ast.Constant(-number)) if str(number)[0] == "-" else ast.Constant(number)
    if type(value) in (tuple, torch.Size):
        parts = [_literal(each) for each in value]
        return None if None in parts else ast.Tuple([part for part in parts if part], ast.Load())
    return None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, unit: Unit, compiler: Compiler) -> None:
        self.unit, self.compiler, self.function, self.repairs = unit, compiler, unit.function, unit.repairs
        self.draft = Draft(unit)
        self.parameters = copy.deepcopy(self.function.parameters)
        self.self_name = self.parameters.pop(0).arg if unit.module is not None else None
        self.assigned = source.assigned_names(self.function.node)
        self.locals = self.assigned | {each.arg for each in self.function.parameters}
        self.known = dict(self.function.bound) | unit.statics

    def run(self) -> Draft:
        node = copy.deepcopy(self.function.node)
        if node.args.vararg or node.args.kwarg:
            raise self.function.error(node.lineno, "it takes *args or **kwargs", "Name each parameter.")
        body = self._prelude(node) + self._statements(node.body)
        parameters = [each for each in self.parameters if each.arg not in self.unit.statics or each.arg in self.types]
        parameters += [_at(node, ast.arg(each.alias)) for each in lifted_of(self.function, self.unit.statics)]
        for parameter in parameters:
            if parameter.arg in self.types:
                parameter.annotation = _annotation(parameter, self.types[parameter.arg])
        if self.unit.module is not None or self.draft.captures:
            parameters.insert(0, _at(node, ast.arg("self")))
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
                values[name] = self._converted(values.get(name, _name(name)), self.repairs.variables[name])
        return [_at(node, ast.Assign([ast.Name(name, ast.Store())], value)) for name, value in values.items()]

    def _statements(self, body: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(body, [])
        self.generic_visit(holder)
        return holder.body

    # What names mean

    def _meaning(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Lambda):
            return self._nested(node)
        if isinstance(node, ast.Name):
            if node.id in self.known:
                return self.known[node.id]
            if node.id in self.locals:
                return _RUNTIME
            return self.function.scope.get(node.id, getattr(builtins, node.id, _RUNTIME))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            base = self._meaning(node.value)
            opaque = torch.Tensor | torch.nn.Module | Lifted | Function | list | dict | str | numbers.Number | enum.Enum
            if base is not _RUNTIME and not isinstance(base, opaque):
                return getattr(base, node.attr, _RUNTIME)
        return _RUNTIME

    def _nested(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        if site_of(node) not in self.unit.nested:
            definition = copy.deepcopy(source.as_definition(node))
            if getattr(node, "decorator_list", None) or node.args.defaults or any(node.args.kw_defaults):
                reason = "a nested function has a decorator or default values"
                raise self.function.error(node.lineno, reason, "Define it outside, or pass every argument.")
            scope = {}
            for name in source.free_names(definition):
                meaning = self._meaning(_name(name))
                if name == self.self_name:
                    reason = f"a nested function uses '{name}'"
                    raise self.function.error(node.lineno, reason, "Make it a method, and call that.")
                if meaning is not _RUNTIME:
                    scope[name] = meaning
                elif name in self.locals:
                    scope[name] = Lifted(self.function, name, source.unique_name(name))
            self.unit.nested[site_of(node)] = Function(definition, self.function.file, self.function.lines, scope, {})
        return self.unit.nested[site_of(node)]

    def _global(self, value: Any, stem: str) -> ast.Name:
        name = source.unique_name(stem)
        self.draft.names[name] = value
        return _name(name)

    def _value(self, value: Any, stem: str, place: Any) -> ast.expr:
        """An expression for a Python object from outside the function."""
        if isinstance(value, Lifted):
            return _at(place, _name(value.name if value.owner is self.function else value.alias))
        if isinstance(value, Function):
            reason = "a function is used as a value"
            raise self.function.error(place.lineno, reason, "Only call it, or pass it to a function that does.")
        if literal := _literal(value):
            return _at(place, literal)
        if isinstance(value, torch.dtype):
            return _at(place, ast.Attribute(self._global(torch, "torch"), str(value).partition(".")[2], ast.Load()))
        if isinstance(value, torch.Tensor | torch.nn.Module | torch.device | list | tuple | dict):
            name = self.compiler.attribute_name(value, stem, self.unit.module)
            self.draft.captures[name] = value
            return _at(place, ast.Attribute(_name("self"), name, ast.Load()))
        return _at(place, self._global(value, stem))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == self.self_name:
            return _at(node, ast.Name("self", node.ctx))
        meaning = self._meaning(node)
        if meaning is _RUNTIME or not isinstance(node.ctx, ast.Load):
            return node
        is_code = inspect.ismodule(meaning) or inspect.isclass(meaning) or inspect.isroutine(meaning)
        return node if is_code and node.id not in self.known else self._value(meaning, node.id, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        meaning = self._meaning(node)
        self._refuse_write(node.value, node.attr in _LIST_WRITES)
        is_data = isinstance(meaning, torch.Tensor | torch.nn.Module | list | tuple | dict) or _literal(meaning)
        if is_data or (meaning is not _RUNTIME and self._is_plain_object(node.value)):
            return self._value(meaning, node.attr, node)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self._refuse_write(node.value, not isinstance(node.ctx, ast.Load))
        return self.generic_visit(node)

    def _is_plain_object(self, node: ast.expr) -> bool:
        meaning = self._meaning(node)
        return not (inspect.ismodule(meaning) or callable(meaning))

    def _refuse_write(self, container: ast.expr, writes: bool) -> None:
        if writes and isinstance(self._meaning(container), list | dict):
            reason = "it changes a list or dict from outside the function, of which TorchScript gets a copy"
            raise self.function.error(container.lineno, reason, "Return the new values instead.")

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return self._value(self._nested(node), "", node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return self._define(node.name, self._nested(node), node)

    def _define(self, name: str, function: Any, place: Any) -> ast.stmt:
        if name in self.known:
            reason = f"'{name}' names more than one function"
            raise self.function.error(place.lineno, reason, "Give each its own name, and branch on the calls.")
        self.known[name] = function
        return _at(place, ast.Pass())

    # Calls

    def _probe(self, key: Any, arguments: list[ast.expr], place: Any) -> tuple[list[str] | None, ast.expr]:
        """The types of `arguments`; or, while they are not known, the expression that asks for them."""
        if not arguments or key in self.repairs.probed:
            return self.repairs.probed.get(key, []), place
        name = self._global(markers.probe(), "probe")
        self.draft.probes[name.id] = key
        return None, _at(place, _call(name, ast.Tuple(arguments, ast.Load())))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = self._meaning(node.func)
        is_simple = not any(isinstance(each, ast.Starred) for each in node.args) and all(k.arg for k in node.keywords)
        if callee is range and is_simple:
            node.args = [_at(each, _call(_name("int"), self.visit(each))) for each in node.args]
            return node
        if (callee is min or callee is max) and is_simple and len(node.args) == 2 and not node.keywords:
            return self._extremum(node, ast.Gt() if callee is min else ast.Lt())
        if callee is isinstance or callee is torch.jit.isinstance:
            node.args[0] = self.visit(node.args[0])
            return node
        if callee is torch.jit.annotate:
            node.args[1:] = [self.visit(each) for each in node.args[1:]]
            return node
        if is_simple and (method := self._own_method(node.func)):
            return self._call_adapted(node, method, is_method=True)
        if is_simple and (isinstance(callee, Function) or source.is_adaptable(callee)):
            return self._call_adapted(node, callee, is_method=False)
        if isinstance(callee, functools.partial):
            node.args = [self._value(each, "bound", node) for each in callee.args] + list(map(self.visit, node.args))
            given = {keyword.arg: self.visit(keyword.value) for keyword in node.keywords}
            fixed = {name: self._value(value, name, node) for name, value in callee.keywords.items()}
            node.keywords = [ast.keyword(name, value) for name, value in (fixed | given).items()]
            node.func = self._value(callee.func, "partial", node)
            return _at(node, node)
        return self.generic_visit(node)

    def _own_method(self, callee: ast.expr) -> Any:
        if self.unit.module is None or not isinstance(callee, ast.Attribute):
            return None
        if not isinstance(callee.value, ast.Name) or callee.value.id != self.self_name:
            return None
        method = inspect.getattr_static(type(self.unit.module), callee.attr, None)
        return method if inspect.isfunction(method) and source.is_adaptable(method) else None

    def _call_adapted(self, node: ast.Call, callee: Any, is_method: bool) -> ast.AST:
        function = callee if isinstance(callee, Function) else self.compiler.read(callee)
        if function is None or function.node.args.vararg or function.node.args.kwarg:
            return self.generic_visit(node)
        parameters = {each.arg: each for each in function.parameters[is_method:]}
        given: dict[Any, ast.expr] = dict(zip(parameters, node.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in node.keywords}
        omitted = {name: value for name, value in function.defaults.items() if name in parameters.keys() - given}
        if len(given) != len(node.args) + len(node.keywords) or {*given, *omitted} != set(parameters):
            reason = f"the arguments do not match the parameters of '{function.node.name}'"
            raise self.function.error(node.lineno, reason, f"It takes: {', '.join(parameters)}.")

        meanings = {name: self._meaning(value) for name, value in given.items()} | omitted
        statics = {name: value for name, value in meanings.items() if is_static(value)}
        arguments = {name: self.visit(value) for name, value in given.items() if name not in statics}
        arguments |= {name: self._value(value, name, node) for name, value in omitted.items() if name not in statics}
        arguments |= {each.alias: self._value(each, "", node) for each in lifted_of(function, statics)}
        unknown = [name for name in arguments if name not in parameters or parameters[name].annotation is None]
        types, probe = self._probe(site_of(node), [arguments[name] for name in unknown], node)
        if types is None:
            return probe

        known = dict(zip(unknown, types, strict=True))
        target: ast.expr
        if is_method:
            self.draft.methods.append(self.compiler.method(function, known, statics, self.unit.module))
            target = ast.Attribute(_name("self"), self.draft.methods[-1].name, ast.Load())
        else:
            script = self.compiler.helper(callee, function, known, statics)
            target = self._value(script, function.node.name, node)
        return _at(node, ast.Call(target, [], [ast.keyword(name, value) for name, value in arguments.items()]))

    # A number on one path and a tensor on another

    def _converted(self, value: ast.expr, conversions: dict[tuple[int, ...], str]) -> ast.expr:
        if to := conversions.get(()):
            steps = [self._global(step, "convert") for step in markers.TO_TENSOR] if to == "Tensor" else [_name(to)]
            for step in steps:
                value = ast.copy_location(_call(step, value), value)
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
                steps.append(_at(name, ast.Assign([target], self._converted(_at(name, _name(name.id)), conversions))))
        return [node, *steps]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is not None:
            is_bool = ast.unparse(node.annotation) == "bool"
            node.value = self._condition(node.value) if is_bool else self.visit(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        name, conversions = node.target.id, self._conversions_of(node.target)
        in_place = not conversions or self._may_be_alias(name)
        if isinstance(node.op, ast.FloorDiv):  # TorchScript has no //=.
            types, probe = self._probe(site_of(node), [_name(name)], node)
            if types is None:
                return _at(node, ast.Expr(probe))
            if types == ["Tensor"] and in_place:
                return _at(node, ast.Expr(_call(ast.Attribute(_name(name), "floor_divide_", ast.Load()), node.value)))
        elif in_place:
            return node
        value = _at(node, ast.BinOp(_name(name), node.op, node.value))
        return _at(node, ast.Assign([node.target], self._converted(value, conversions)))

    def _may_be_alias(self, name: str) -> bool:
        """Whether `name += 1` may write to a tensor that is also known by another name."""
        for node in ast.walk(self.function.node):
            if isinstance(node, ast.Assign) and any(ast.unparse(target) == name for target in node.targets):
                is_reference = isinstance(node.value, ast.Name | ast.Subscript | ast.Attribute)
                if is_reference and not _literal(self._meaning(node.value)):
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
        choice = _at(place, ast.IfExp(test, *sides))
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
            _at(value, _call(self._global(first, "first"), value, ast.Constant(key))),
            _at(value, _call(self._global(again, "again"), ast.Constant(key))),
        )

    def _extremum(self, node: ast.Call, replaces: ast.cmpop) -> ast.expr:
        node.args = [self.visit(each) for each in node.args]
        types, probe = self._probe(site_of(node), node.args, node)
        if types is None or "Tensor" not in types or not set(types) <= {"Tensor", "int", "float"}:
            return probe
        (left, left_again), (right, right_again) = map(self._twice, node.args, types)
        return self._choice(ast.Compare(left, [replaces], [right]), right_again, left_again, node)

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
            again = _at(node, ast.Constant(is_or))
        elif types[0] in NUMBERS | {"Tensor"}:
            left, again = self._twice(left, types[0])
        elif types == ["NoneType"]:
            return right if is_or else left
        else:
            return _at(node, ast.BoolOp(node.op, [left, right]))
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
        watched = [name for name in sorted(self.repairs.watched) if source.always_assigns([node], name)]
        node.test = self._condition(node.test)
        node.body, node.orelse = self._statements(node.body), self._statements(node.orelse)
        return [node, *(_at(node, ast.Expr(_name(name))) for name in watched)]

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
