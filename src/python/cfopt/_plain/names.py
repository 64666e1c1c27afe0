"""Replaces what a function takes from outside itself: constants, tensors, modules and other functions."""

from __future__ import annotations

import ast
import builtins
import copy
import dataclasses
import enum
import functools
import inspect
import numbers
from typing import TYPE_CHECKING, Any

import torch

from .._errors import Refused
from . import markers, source
from .repairs import site_of
from .source import Function, Lifted
from .syntax import at, call, literal_for, load
from .units import Draft, Unit, is_static, lifted_of

if TYPE_CHECKING:
    from .compiler import Compiler

_RUNTIME = object()  # The meaning of an expression that is only known when the function runs.
_LIST_WRITES = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault"}


def _unscriptable_attribute(module: Any, name: str) -> Any:
    """A module's attribute that is code or a plain object of settings, and so is read once, here."""
    is_unbound = isinstance(inspect.getattr_static(type(module), name, None), staticmethod)
    value = getattr(module, name) if is_unbound else vars(module).get(name)
    is_settings = hasattr(value, "__dict__") and not source.is_torch_own(type(value)) and not callable(value)
    is_data = isinstance(value, torch.Tensor | enum.Enum | dict | list | tuple) or hasattr(
        value, "__prepare_scriptable__"
    )
    is_script_class = torch.jit._state._get_script_class(type(value)) is not None and not dataclasses.is_dataclass(
        value
    )
    return value if source.is_adaptable(value) or (is_settings and not is_data and not is_script_class) else _RUNTIME


class Names(ast.NodeTransformer):
    """The part of the rewrite that deals with free names and calls."""

    def __init__(self, unit: Unit, compiler: Compiler) -> None:
        self.unit, self.compiler, self.function, self.repairs = unit, compiler, unit.function, unit.repairs
        self.draft = Draft(unit)
        self.parameters = copy.deepcopy(self.function.parameters)
        self.self_name = self.parameters.pop(0).arg if unit.module is not None else None
        self.assigned = source.assigned_names(self.function.node)
        self.locals = self.assigned | {each.arg for each in self.function.parameters}
        self.known = dict(self.function.bound) | unit.statics
        self.stored: set[str] = set()  # The names that the statements so far have assigned.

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
            if self._is_self(node.value):
                return _unscriptable_attribute(self.unit.module, node.attr)
            if (module := self._submodule(node.value)) is not None:
                code = _unscriptable_attribute(module, node.attr)
                return code if source.is_adaptable(code) and not inspect.ismethod(code) else _RUNTIME
            base = self._meaning(node.value)
            opaque = torch.Tensor | torch.nn.Module | Lifted | Function | list | dict | str | numbers.Number | enum.Enum
            if base is not _RUNTIME and not isinstance(base, opaque):
                return getattr(base, node.attr, _RUNTIME)
        return _RUNTIME

    def _submodule(self, node: ast.expr) -> Any:
        """The plain module that a name, or a path of attributes, leads to."""
        if self._is_self(node):
            return self.unit.module
        if isinstance(node, ast.Attribute) and (owner := self._submodule(node.value)) is not None:
            child = dict(owner._modules.items()).get(node.attr)  # A ScriptModule's table is no dict.
            return next((plain for plain, script in self.compiler.modules.values() if script is child), child)
        meaning = self._meaning(node) if isinstance(node, ast.Name) else None
        return meaning if isinstance(meaning, torch.nn.Module) else None

    def _is_self(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and self.self_name is not None and node.id in (self.self_name, "self")

    def _nested(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        if site_of(node) not in self.unit.nested:
            definition = copy.deepcopy(source.as_definition(node))
            if getattr(node, "decorator_list", None) or node.args.defaults or any(node.args.kw_defaults):
                reason = "a nested function has a decorator or default values"
                raise self.function.error(node.lineno, reason, "Define it outside, or pass every argument.")
            scope = {}
            for name in source.free_names(definition):
                meaning = self._meaning(load(name))
                if name == self.self_name:
                    reason = f"a nested function uses '{name}'"
                    raise self.function.error(node.lineno, reason, "Make it a method, and call that.")
                if meaning is not _RUNTIME:
                    scope[name] = meaning
                elif name in self.locals:
                    scope[name] = Lifted(self.function, name, source.unique_name(name))
            bound = {name: value for name, value in scope.items() if name in self.known}
            file, lines = self.function.file, self.function.lines
            self.unit.nested[site_of(node)] = Function(definition, file, lines, scope, {}, bound)
        return self.unit.nested[site_of(node)]

    def _global(self, value: Any, stem: str) -> ast.Name:
        name = source.unique_name(stem)
        self.draft.names[name] = value
        return load(name)

    def _value(self, value: Any, stem: str, place: Any) -> ast.expr:
        """An expression for a Python object from outside the function."""
        if isinstance(value, Lifted):
            return at(place, load(value.name if value.owner is self.function else value.alias))
        if isinstance(value, Function):
            reason = "a function is used as a value"
            raise self.function.error(place.lineno, reason, "Only call it, or pass it to a function that does.")
        if literal := literal_for(value):
            return at(place, literal)
        if isinstance(value, torch.dtype):
            return at(place, ast.Attribute(self._global(torch, "torch"), str(value).partition(".")[2], ast.Load()))
        if isinstance(value, torch.Tensor | torch.nn.Module | torch.device | list | tuple | dict):
            name = self.compiler.attribute_name(value, stem, self.unit.module)
            self.draft.captures[name] = value
            return at(place, ast.Attribute(load("self"), name, ast.Load()))
        return at(place, self._global(value, stem))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == self.self_name:
            return at(node, ast.Name("self", node.ctx))
        meaning = self._meaning(node)
        if not isinstance(node.ctx, ast.Load):
            self._refuse_second_meaning(node.id, node.id in self.known, node)
            self.stored.add(node.id)
        if meaning is _RUNTIME or not isinstance(node.ctx, ast.Load):
            return node
        is_code = inspect.ismodule(meaning) or inspect.isclass(meaning) or inspect.isroutine(meaning)
        # TorchScript prefers its own `max` to the one of `from torch import max`.
        is_renamed = node.id in self.known or getattr(builtins, node.id, meaning) is not meaning
        return node if is_code and not is_renamed else self._value(meaning, node.id, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        meaning = self._meaning(node)
        self._refuse_write(node.value, node.attr in _LIST_WRITES)
        if self._is_self(node.value):
            return self.generic_visit(node)
        if isinstance(node.ctx, ast.Store) and self._meaning(node.value) is not _RUNTIME:
            reason = "it assigns to an attribute of an object from outside the function"
            raise self.function.error(node.lineno, reason, "Return the new value, or write to a tensor in place.")
        is_data = isinstance(meaning, torch.Tensor | torch.nn.Module | list | tuple | dict) or literal_for(meaning)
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

    def _helper_named(self, node: ast.expr) -> Function | None:
        """The function that `node` stands for, if that needs adapting."""
        meaning = self._meaning(node)
        if isinstance(meaning, Function):
            return meaning
        return self.compiler.read(meaning) if source.is_adaptable(meaning) else None

    def _refuse_helpers_among(self, values: list[ast.expr]) -> None:
        """TorchScript would follow them to their calls, and compile them as they stand."""
        for each in values:
            if self._helper_named(each):
                remedy = "Only call it, give it a name of its own, or pass it to a function that calls it."
                raise self.function.error(each.lineno, "a function is used as a value", remedy, Refused)

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            self._refuse_helpers_among(node.elts)
        return self.generic_visit(node)

    visit_List = visit_Tuple

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return self._value(self._nested(node), "", node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return self._define(node.name, self._nested(node), node)

    def _define(self, name: str, function: Any, place: Any) -> ast.stmt:
        self._refuse_second_meaning(name, name in self.known or name in self.stored, place)
        self.known[name] = function
        return at(place, ast.Pass())

    def _refuse_second_meaning(self, name: str, is_taken: bool, place: Any) -> None:
        if is_taken:
            reason = f"'{name}' names more than one function"
            raise self.function.error(place.lineno, reason, "Give each its own name, and branch on the calls.", Refused)

    # Calls

    def _probe(self, key: Any, arguments: list[ast.expr], place: Any) -> tuple[list[str] | None, ast.expr]:
        """The types of `arguments`; or, while they are not known, the expression that asks for them."""
        if not arguments or key in self.repairs.probed:
            return self.repairs.probed.get(key, []), place
        name = self._global(markers.probe(), "probe")
        self.draft.probes[name.id] = key
        return None, at(place, call(name, ast.Tuple(arguments, ast.Load())))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = self._meaning(node.func)
        is_simple = not any(isinstance(each, ast.Starred) for each in node.args) and all(k.arg for k in node.keywords)
        if (getattr(callee, "__module__", None) or type(callee).__module__).partition(".")[0] == "numpy":
            raise self.function.error(node.lineno, "it calls NumPy", "Use the torch or math function of the same name.")
        if callee is range and is_simple:
            node.args = [at(each, call(load("int"), self.visit(each))) for each in node.args]
            return node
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
            return at(node, node)
        return self.generic_visit(node)

    def _own_method(self, callee: ast.expr) -> Any:
        if self.unit.module is None or not isinstance(callee, ast.Attribute):
            return None
        if ast.unparse(callee.value) == "super()" and "__class__" in self.function.scope:
            inherited = getattr(super(self.function.scope["__class__"], self.unit.module), callee.attr, None)
            return getattr(inherited, "__func__", None)
        if callee.attr in vars(self.unit.module):  # An attribute hides the method of its name.
            bound = vars(self.unit.module)[callee.attr]
            is_own = self._is_self(callee.value) and getattr(bound, "__self__", None) is self.unit.module
            return bound.__func__ if is_own and source.is_adaptable(bound) else None
        method = inspect.getattr_static(type(self.unit.module), callee.attr, None)
        return (
            method
            if self._is_self(callee.value) and inspect.isfunction(method) and source.is_adaptable(method)
            else None
        )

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
            target = ast.Attribute(load("self"), self.draft.methods[-1].name, ast.Load())
        else:
            script = self.compiler.helper(callee, function, known, statics)
            target = self._value(script, function.node.name, node)
        return at(node, ast.Call(target, [], [ast.keyword(name, value) for name, value in arguments.items()]))
