"""Ties a capture's guard to Dynamo: what it reads gets a source there, and its checks join Dynamo's guards."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from torch._dynamo import config, guards, source, variables
from torch._guards import Guard

from .. import _native
from .._capture import attempts
from .._capture.inputs import ARGUMENTS, KEYWORDS, Action, Step, as_written
from .._capture.program import Program
from .._capture.symbols import ABSENT, VALUE_TYPES
from .._errors import Refused
from .mirror import Mirror, Unknown, Variable

_LOADS = {
    Action.constant,
    Action.item,
    Action.index,
    Action.cell,
    Action.attribute,
    Action.class_attribute,
    Action.call,
}
_NOTHING = Action.constant, 0, None


class _Answer:
    """Dynamo has no source for a call."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._function, self._args = function, args

    @property
    def value(self) -> Any:
        return self._function(*self._args)


def as_constant(tx: Any, value: Any) -> Variable:
    if type(value) in VALUE_TYPES:
        return variables.VariableTracker.build(tx, value)
    return variables.VariableTracker.build(tx, value, _global(tx, value))


def _global(tx: Any, value: Any) -> Any:
    return source.GlobalSource(tx.output.install_global_by_id("__cfopt", value))


class Sources:
    """The new guard takes the roots, which are the objects that Dynamo has a source for, in place of the arguments."""

    def __init__(
        self, tx: Any, mirror: Mirror, program: Program, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Make it while the mirror's changes last."""
        self._tx, self._mirror, self.steps = tx, mirror, dict(enumerate(program.steps, 2))
        loads = [register for register, step in self.steps.items() if step.action in _LOADS]
        reader = _native.Guard([(each.action, each.source, each.operand) for each in program.steps], loads, ABSENT)
        self.values = {ARGUMENTS: args, KEYWORDS: kwargs, **dict(zip(loads, reader.check(args, kwargs), strict=True))}
        self.given: dict[int, Variable] = {}  # By register: what Dynamo has handed over.
        self._dynamos: set[int] = set()  # The registers that Dynamo's own guards answer for.
        self._roots: dict[int, Any] = {}  # By register, the source.
        self._checks: list[tuple[Any, int, Any]] = []
        for register in ARGUMENTS, KEYWORDS:
            self._checks.append(self._from_dynamo(register, None) or _NOTHING)
        for register, step in self.steps.items():
            self._checks.append(self._load(register, step) if step.action in _LOADS else self._check(step))

    def _from_dynamo(self, register: int, entry: Variable | None) -> tuple[Any, int, Any] | None:
        """The step that stands for a load which Dynamo has made already."""
        value, mirror = self.values[register], self._mirror
        if id(value) in mirror.made or (entry is not None and type(value) in VALUE_TYPES):
            self._dynamos.add(register)
            if (variable := entry or mirror.made[id(value)]) is not None:
                self.given[register] = variable.realize()
            return _NOTHING
        if id(value) in mirror.roots:
            self._roots[register] = mirror.roots[id(value)]
            if entry is not None:
                self.given[register] = entry.realize()
            return Action.index, ARGUMENTS, len(self._roots) - 1
        return None

    def _load(self, register: int, step: Step) -> tuple[Any, int, Any]:
        value, parent, mirror = self.values[register], self.values[step.source], self._mirror
        if isinstance(value, Unknown):
            raise Refused(
                f"it reads '{as_written(step.name)}', a {value.what} that the compiled code has made. Make it outside"
            )
        attribute = step.operand[:2] if parent is getattr else (parent, step.operand)
        is_named = step.action in (Action.attribute, Action.call) and type(attribute[1]) is str
        if id(value) in mirror.unreadable or (is_named and (id(attribute[0]), attribute[1]) in mirror.unreadable):
            raise Refused(f"it reads '{as_written(step.name)}', which the compiled code has changed. Change it outside")
        if step.action == Action.call and parent in attempts.MODE_QUESTIONS:
            self._dynamos.add(register)
            return _NOTHING
        if step.action == Action.call and any(id(each) in mirror.made for each in step.operand):
            raise Refused(f"it has to know '{as_written(step.name)}', which the compiled code computes")
        is_keyed = step.action not in (Action.constant, Action.call)
        entry = mirror.entries.get((id(parent), step.operand)) if is_keyed else None
        if entry is None and is_keyed and step.source not in self._dynamos and id(value) not in mirror.made:
            return step.action, step.source + 2, step.operand
        if step.action == Action.call and step.source not in self._dynamos:
            return step.action, step.source + 2, step.operand
        if (replaced := self._from_dynamo(register, entry)) is not None:
            return replaced
        if isinstance(value, types.MethodWrapperType | types.BuiltinMethodType) and id(value.__self__) in mirror.made:
            self._dynamos.add(register)
            return _NOTHING
        return Action.constant, 0, value

    def _check(self, step: Step) -> tuple[Any, int, Any]:
        pair = step.action in (Action.same, Action.distinct)
        container = id(self.values[step.source])
        has_changed = step.action == Action.has_keys and any(key[0] == container for key in self._mirror.entries)
        if has_changed or step.source in self._dynamos or (pair and step.operand in self._dynamos):
            return _NOTHING
        return step.action, step.source + 2, step.operand + 2 if pair else step.operand

    def _source(self, register: int) -> Any:
        if register in self._roots:
            return self._roots[register]
        step, (action, _, operand) = self.steps[register], self._checks[register]
        if action == Action.constant:
            return _global(self._tx, self.values[register])
        if action == Action.call:
            return source.AttrSource(_global(self._tx, _Answer(self.values[step.source], operand)), "value")
        base = self._source(step.source)
        if action == Action.item:
            return source.DictGetItemSource(base, operand)
        if action == Action.index:
            return source.GetItemSource(base, operand)
        return source.AttrSource(base, "cell_contents" if action == Action.cell else operand)

    def variable(self, register: int) -> Variable:
        if register not in self.given:
            value = self.values[register]
            is_number = type(value) in (int, float)
            with (
                config.patch(assume_static_by_default=False, allow_unspec_int_on_nn_module=True)
                if is_number
                else config.patch()
            ):
                self.given[register] = variables.VariableTracker.build(
                    self._tx, value, self._source(register)
                ).realize()
        return self.given[register]

    def seen(self, register: int) -> Variable | None:
        """Its variable, if the compiled code has that already."""
        return self.given.get(register) or self._tx.output.side_effects.id_to_variable.get(id(self.values[register]))

    def symbols(self) -> dict[int, Variable]:
        """By register, the numbers that Dynamo keeps symbolic."""
        return {register: each for register, each in self.given.items() if isinstance(each, variables.SymNodeVariable)}

    def install_guard(self, unchanged: list[tuple[Any, Any]]) -> None:
        """`unchanged` has further sources, each with a value that it must equal."""
        checks, roots = list(self._checks), list(self._roots.values())
        for where, value in unchanged:
            checks += [(Action.index, ARGUMENTS, len(roots)), (Action.equals, len(checks) + 2, value)]
            roots.append(where)
        check = _native.Guard(checks, [], ABSENT).check

        def CFOPT_CAPTURE(builder: Any, _: Guard) -> None:  # Dynamo shows the name.
            code = f"___cfopt_check(({''.join(f'{builder.arg_ref(each.name)}, ' for each in roots)}), {{}}) is not None"
            names = {**guards._get_closure_vars(), "___cfopt_check": check}
            text = "what a cfopt function has read is unchanged"
            builder.add_python_lambda_leaf_guard_to_root([code], [f"{code}  # {text}"], names)

        guards.install_guard(Guard(source.GlobalStateSource(), CFOPT_CAPTURE))
