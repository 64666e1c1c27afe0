"""Rewrites and compiles in turn, until a function or a module scripts or there is nothing more to learn."""

import builtins
import inspect
import re
import types
import typing
from collections.abc import Callable
from typing import Any

import torch
from torch import _jit_internal, nn
from torch.jit import _recursive, frontend

from .. import _torchscript
from .._errors import Error, Refused
from . import markers, masks, modules, precision, source
from .explain import explain
from .rewrite import Rewriter
from .source import Function
from .units import Draft, Unit, is_static

_TYPE_NAMES = {**vars(builtins), **vars(typing), "Tensor": torch.Tensor, "NoneType": type(None)}
_FAILURES = (RuntimeError, OSError, TypeError, ValueError, AttributeError, frontend.FrontendError)
_MISTYPED_METHOD = re.compile(
    r"(\w+)\(\S*\.(\w+) self,.*\nExpected a value of type '.*' for argument '(\w+)' but instead found type '(.*)'"
)


class Closure(nn.Module):
    """Holds the tensors and modules that a function takes from an enclosing scope."""


def script(model: Any, arguments: tuple[Any, ...] | None) -> Any:
    """A submodule is compiled before its caller, so learning how it is called means starting again."""
    passed: dict[tuple[str, str, str], str] = {}
    called: set[Any] = set()
    while True:
        compiler = Compiler(passed, called)
        try:
            result = compiler.script(model, arguments)
        except _FAILURES as error:
            found = _MISTYPED_METHOD.search(str(error))
            if found and (found[2], found[1], found[3]) not in passed:
                passed[found[2], found[1], found[3]] = found[4]
                continue
            if compiler.learn_called_methods(str(error)):
                continue
            explained = explain(error, repr(getattr(model, "__qualname__", type(model).__name__)))
            raise explained from (None if explained is error else error)
        if not compiler.learn_called_methods(""):
            return result


class Compiler:
    """Scripts one model. Whatever the adapter cannot compile is offered to torch.jit.script as it stands."""

    def __init__(self, passed: dict[tuple[str, str, str], str], called: set[Any]) -> None:
        self._passed = passed  # By class, method and parameter name, the types that callers give to a submodule.
        self._called = called  # The methods that are called from outside their module.
        self._functions: dict[Any, Function | None] = {}
        self._helpers: dict[Any, Any] = {}
        self._methods: dict[Any, Unit] = {}
        self.modules: dict[int, tuple[nn.Module, Any]] = {}
        self._entries: set[tuple[int, str]] = set()
        self._attribute_names: dict[str, Any] = {}
        self._active: list[Function] = []
        self._draft: Draft | None = None  # The one that TorchScript is compiling, and the last probe that it met.
        self._probe: Any = None

    def script(self, model: Any, arguments: tuple[Any, ...] | None) -> Any:
        if isinstance(model, nn.Module):
            return self._module(model, arguments)
        if inspect.ismethod(model) and isinstance(model.__self__, nn.Module):
            return self._module(model.__self__, arguments, forward=model.__func__)
        function = self.read(model) if source.is_adaptable(model) else None
        if function is None:
            return _torchscript.script(model)
        unit = _entry(function, function.node.name, arguments, None)
        return self._or_as_it_stands(lambda: self._compile([unit], None), model, unit)

    def learn_called_methods(self, complaint: str) -> bool:
        """Whether TorchScript has compiled, or failed on, a method that it found for itself and so is not adapted."""
        quoted = {(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', complaint)}
        before = len(self._called)
        for module, script in self.modules.values():
            for name, member in modules.own_members(type(module)).items():
                if inspect.isfunction(member) and name != "forward" and (id(module), name) not in self._entries:
                    code = inspect.unwrap(member).__code__
                    lines = {(code.co_filename, line) for _, _, line in code.co_lines()}
                    if (script._c._has_method(name) or lines & quoted) and self.read(member):
                        self._called.add(member)
        return len(self._called) > before

    # Services to the rewrite

    def read(self, callee: Any) -> Function | None:
        """None for a function with a type comment, which was written for TorchScript."""
        callee = source.called_for(callee)  # An object may have no hash, but its method has.
        if callee not in self._functions:
            function = source.read(callee)
            self._functions[callee] = None if function.has_type_comment else function
        return self._functions[callee]

    def attribute_name(self, value: Any, stem: str, module: nn.Module | None) -> str:
        name = stem
        while self._attribute_names.setdefault(name, value) is not value or hasattr(module or Closure(), name):
            name += "_"
        return name

    def helper(self, callee: Any, function: Function, known: dict[str, str], statics: dict[str, Any]) -> Any:
        key = _key(function, known, statics)
        if key not in self._helpers:
            if self._active.count(function) > 2:  # Passing a function to itself is fine, recursion is not.
                reason = f"'{function.node.name}' calls itself"
                raise function.error(function.node.lineno, reason, "Write the recursion as a `while` loop.")
            unit = Unit(function, function.node.name, known, statics)
            self._active.append(function)
            try:
                self._helpers[key] = self._or_as_it_stands(lambda: self._compile([unit], None), callee, unit)
            finally:
                self._active.pop()
        return self._helpers[key]

    def method(self, function: Function, known: dict[str, str], statics: dict[str, Any], module: Any) -> Unit:
        key = id(module), _key(function, known, statics)
        if key not in self._methods:
            self._methods[key] = Unit(function, source.unique_name(function.node.name), known, statics, module)
        return self._methods[key]

    # Compiling

    def _or_as_it_stands(self, adapted: Callable[[], Any], original: Any, unit: Unit) -> Any:
        try:
            return adapted()
        except _FAILURES as error:
            needs_adapter = unit.statics or unit.function.bound or set(unit.types.values()) - {"Tensor"}
            if not needs_adapter and not isinstance(original, Function) and not isinstance(error, Refused):
                try:
                    return _torchscript.script(original)
                except _FAILURES:
                    pass
            raise error

    def _module(self, module: nn.Module, arguments: tuple[Any, ...] | None = None, forward: Any = None) -> Any:
        if isinstance(module, torch.jit.ScriptModule):
            return module
        if forward is not None or id(module) not in self.modules:
            script = self._script_module(module, arguments, forward)
            self.modules[id(module)] = module, script
        return self.modules[id(module)][1]

    def _script_module(self, original: nn.Module, arguments: tuple[Any, ...] | None, forward: Any) -> Any:
        module = modules.scriptable_shadow(original)
        if hasattr(module, "__prepare_scriptable__"):
            module = modules.shadow(module.__prepare_scriptable__())
        if forward is None:
            modules.refuse_work_around_forward(module)
        ignored = getattr(module, "__jit_ignored_attributes__", ())
        for name, child in module._modules.items():
            if child is not None and name not in ignored:
                module._modules[name] = self._module(child)

        entries = {"forward": forward or getattr(module.forward, "__func__", None)}
        for name, member in inspect.getmembers(type(module), inspect.isfunction):
            if _jit_internal.get_torchscript_modifier(member) is _jit_internal.FunctionModifiers.EXPORT:
                entries.setdefault(name, member)
        if entries["forward"] is nn.Module.forward:
            del entries["forward"]
        is_ours = forward or all(map(source.is_adaptable, entries.values()))
        functions = {name: self.read(entry) for name, entry in entries.items()} if is_ours else {}
        units = [
            _entry(function, name, arguments if name == "forward" else None, module)
            for name, function in functions.items()
            if function is not None
        ]
        is_stock = not units or len(units) < len(entries) or _recursive.get_overload_annotations(module, set())
        if is_stock and forward is not None:
            raise Error(f"'{forward.__name__}' is written for TorchScript: script its module, and pass that.")
        units = [] if is_stock else units
        others = self._other_entries(type(original), module, {unit.name for unit in units})
        units += others
        self._entries |= {(id(original), unit.name) for unit in units}
        for unit in units:
            for name in unit.types.keys() - unit.statics.keys():
                if passed := self._passed.get((type(module).__name__, unit.name, name)):
                    is_optional = unit.defaults.get(name, 0) is None
                    unit.types[name] = f"Optional[{passed}]" if is_optional else passed
        if not units:
            if module._forward_hooks or module._forward_pre_hooks:  # A hook that fails would spoil a shared type.
                return _recursive.create_script_module(module, _recursive.infer_methods_to_compile, share_types=False)
            return _torchscript.script(module)
        if forward is not None:
            module._forward_hooks.clear()  # A method that is called directly runs no hooks.
            module._forward_pre_hooks.clear()
            return self._compile(units, module)
        if any(unit.getter_of is None for unit in others):
            return self._compile(units, module)
        return self._or_as_it_stands(lambda: self._compile(units, module), module, units[0])

    def _other_entries(self, kind: type, module: nn.Module, taken: set[str]) -> list[Unit]:
        """The properties, all of which TorchScript compiles, and the methods that others call."""
        units = []
        for name, member in modules.own_members(kind).items() if isinstance(module, kind) else ():
            if isinstance(member, property):
                if function := self.read(member.fget):
                    units.append(Unit(function, f"{name}_getter_", {}, {}, module, getter_of=name))
            elif member in self._called and name not in taken and (function := self.read(member)):
                units.append(_entry(function, name, None, module))
        return units

    def _compile(self, entries: list[Unit], module: nn.Module | None) -> Any:
        while True:
            drafts: dict[Unit, Draft] = {}
            for unit in entries:
                self._draft_with_callees(unit, drafts, [])
            attributes = {name: self._attribute(each) for d in drafts.values() for name, each in d.captures.items()}
            self._draft = None
            try:
                script, graphs = self._build(list(drafts.values()), attributes, module)
            except RuntimeError as error:
                draft = self._draft
                if not draft or not draft.unit.repairs.learn_from_error(str(error), self._probe, draft.choices):
                    raise
                continue
            pairs = list(zip(drafts, graphs, strict=True))
            if not any([unit.repairs.learn_from_graph(graph, unit.function.node) for unit, graph in pairs]):
                for graph in graphs:
                    masks.keep_masks(graph)
                    markers.remove_calls(graph)
                    precision.keep_digits(graph)
                return script

    def _draft_with_callees(self, unit: Unit, drafts: dict[Unit, Draft], callers: list[Unit]) -> None:
        if unit in callers:
            node = unit.function.node
            raise unit.function.error(node.lineno, f"'{node.name}' calls itself", "Write the recursion as a loop.")
        if unit not in drafts:
            draft = Rewriter(unit, self).run()
            for callee in draft.methods:
                self._draft_with_callees(callee, drafts, [*callers, unit])
            drafts[unit] = draft

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and value and all(isinstance(each, nn.Module) for each in value):
            return _torchscript.script(nn.ModuleList(map(self._module, value)))
        return self._module(value) if isinstance(value, nn.Module) else value

    def _build(self, drafts: list[Draft], attributes: dict[str, Any], module: Any) -> tuple[Any, list[Any]]:
        if module is None and not attributes:
            draft, name = drafts[0], drafts[0].unit.name
            tree = _tree(draft, name, None)
            script = torch._C._jit_script_compile(f"__torch__.{name}", tree, self._resolver(draft), draft.unit.defaults)
            return script, [script.graph]

        getters = {draft.unit.getter_of: draft.unit.name for draft in drafts if draft.unit.getter_of}
        holder = Closure() if module is None else modules.shadow_with_getters(module, getters)
        for name, value in attributes.items():
            if module is not None and isinstance(value, torch.Tensor):
                vars(holder)[name] = value  # As a parameter, it would join the module's state_dict.
            else:
                setattr(holder, name, value)
        names = ["forward"] if module is None else [draft.unit.name for draft in drafts]
        stubs = [
            _recursive.ScriptMethodStub(
                self._resolver(draft), _tree(draft, name, "RecursiveScriptModule"), _signature(name, draft.unit)
            )
            for draft, name in zip(drafts, names, strict=True)
        ]
        if "forward" not in names:  # It is torch's own, or written for TorchScript.
            stubs += [
                each for each in _recursive.infer_methods_to_compile(holder) if each.def_.name().name not in names
            ]
        script = _recursive.create_script_module(holder, lambda _: stubs, share_types=False)
        return script, [script._c._get_method(name).graph for name in names]

    def _resolver(self, draft: Draft) -> Callable[[str], Any]:
        names = _TYPE_NAMES | draft.unit.function.scope | draft.names
        environment: Any = types.SimpleNamespace(**names)
        resolve = _jit_internal.createResolutionCallbackFromEnv(environment)

        def resolver(name: str) -> Any:
            self._draft = draft
            self._probe = draft.probes.get(name, self._probe)
            return resolve(name)

        return resolver


def _type_of(value: Any) -> str | None:
    """The TorchScript type of an argument."""
    if isinstance(value, torch.Tensor):
        return "Tensor"
    inferred = torch._C._jit_try_infer_type(value)
    return inferred.type().annotation_str if inferred.success() else None


def _entry(function: Function, name: str, arguments: tuple[Any, ...] | None, module: nn.Module | None) -> Unit:
    """The unit for a function that the user calls, with the types that its arguments and defaults suggest."""
    parameters = function.parameters[module is not None :]
    given = dict(zip([each.arg for each in parameters], arguments or (), strict=False))
    defaults = {key: value for key, value in function.defaults.items() if key not in {*given, *function.bound}}
    unit = Unit(function, name, {}, {}, module, defaults)
    for parameter in parameters:
        key = parameter.arg
        value = given.get(key, defaults.get(key, torch.empty(0)))
        if is_static(value):  # Code is compiled in, and None is passed in its place.
            unit.statics[key], unit.types[key] = value, "NoneType"
            defaults.update({key: None} if key in defaults else {})
        elif parameter.annotation is None:
            type_ = "Optional[Tensor]" if value is None and arguments is None else _type_of(value)
            if type_ is None:
                reason = f"'{key}' is a {type(value).__name__}"
                raise function.error(parameter.lineno, reason, "Pass tensors, numbers, or tuples and lists of them.")
            unit.types[key] = type_
    return unit


def _key(function: Function, known: dict[str, str], statics: dict[str, Any]) -> Any:
    return function, tuple(known.items()), tuple((name, source.called_for(each)) for name, each in statics.items())


def _tree(draft: Draft, name: str, self_name: str | None) -> Any:
    return frontend.build_def(source.Context(draft.unit.function), draft.definition, None, name, self_name)


def _signature(name: str, unit: Unit) -> Any:
    """What TorchScript reads a method's default values from."""

    def method() -> None: ...

    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(key, kind, default=value) for key, value in unit.defaults.items()]
    method.__name__, method.__signature__ = name, inspect.Signature(parameters)  # type: ignore[attr-defined]
    return method
