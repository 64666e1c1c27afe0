"""One call of a model, in the state that it has now, as an ExportedProgram."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.fx.experimental import _config as shape_settings
from torch.utils import _pytree

from .. import _native
from .._capture.stored import Stored, store
from .._errors import Error, Refused, Unsettled
from .._script import is_plain, resolve, script_arguments
from .state import LiftedState
from .tidy import forget_unused_symbols, tidy
from .unrecorded import refuse_unrecorded
from .values import (
    NO_QUANTIZED_TENSORS,
    Raised,
    Refusal,
    from_python,
    is_concrete,
    leaves_of,
    refuse_messages,
    to_python,
)

if TYPE_CHECKING:
    from .room import Room


@dataclass
class Traced:
    program: torch.export.ExportedProgram
    state: LiftedState
    assigned: list[str]  # If it hands on its state: the attributes whose new values follow its results.
    shared: set[str | None]  # Those attributes, and others, that then share memory.
    signature: inspect.Signature
    numbers: dict[str, Any]  # By name, where the Python numbers lie that it changes in buffers.


def trace(
    model: Any,
    args: Sequence[Any],
    dynamic_shapes: Any,
    method: str,
    hands_on_state: bool = False,
    data_numbers: frozenset[Any] = frozenset(),
) -> Traced:
    """With `hands_on_state`, the program gives a pair: its result, and the tensors that it assigns to attributes.

    `data_numbers` is as for capture's Hints.
    """
    if not is_plain(model):
        return _Call(model, None, args, dynamic_shapes, method, hands_on_state).trace()
    # Unrolled, a loop that the data may end is nested conds, whose time in PyTorch is exponential in their depth.
    stored = store(model, args, dynamic_shapes, method, True, hands_on_state, data_numbers=data_numbers, most_ends=2)
    try:
        return _Call(model, stored, args, dynamic_shapes, method, hands_on_state).trace()
    except Error:
        if not stored.rolls_lists:
            raise
    stored = store(model, args, dynamic_shapes, method, True, hands_on_state, data_numbers=data_numbers)
    return _Call(model, stored, args, dynamic_shapes, method, hands_on_state).trace()


@contextmanager
def _noting(failures: dict[str, Error], attempt: str) -> Iterator[None]:
    try:
        yield
    except Unsettled:
        raise
    except Error as error:
        failures[attempt] = error


class _Call:
    def __init__(
        self,
        model: Any,
        stored: Stored | None,
        args: Sequence[Any],
        dynamic_shapes: Any,
        method: str,
        hands_on_state: bool,
    ) -> None:
        self.stored = stored
        self.script: Any = stored.module if stored else resolve(model)
        method = "forward" if stored else method
        self.given, self.args = args, script_arguments(args)
        self.dynamic_shapes, self.hands_on_state = dynamic_shapes, hands_on_state
        self.is_module = isinstance(self.script, torch.jit.ScriptModule)
        self.method = _method_for(self.script._c, method, self.args) if self.is_module else method
        function = self.script._c._get_method(self.method) if self.is_module else self.script
        self.parameters = parameters = function.schema.arguments[self.is_module :]
        if len(args) > len(parameters) or not all(each.has_default_value() for each in parameters[len(args) :]):
            names = ", ".join(each.name for each in parameters)
            raise Error(f"{len(args)} arguments were given, but the model takes: {names}.")
        if any(isinstance(each, torch.Tensor) and each.is_quantized for each in _pytree.tree_leaves(self.args)):
            raise Refused(f"cannot be exported: an argument is quantized, {NO_QUANTIZED_TENSORS}")
        refuse_unrecorded(_native.original_graph(function))
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(each.name, kind) for each in parameters[: len(args)]])

    def trace(self) -> Traced:
        """A tensor that changes its size from trip to trip is held at a bound if it can be, since that costs less."""
        from .room import Room  # It loads SymPy, which takes half a second.

        fixed_args = self.args if self.dynamic_shapes is None else None
        room, failures = Room(), dict[str, Error]()
        with _noting(failures, "as it is"):
            graph = _native.functional_graph(self.script, self.method, fixed_args)
            return self._trace(graph, room)
        with _noting(failures, "at bounds"):
            if fixed_args is not None and (bounded := _native.bounded_graph(self.script, self.method, fixed_args)):
                return self._trace(bounded, Room())
        with _noting(failures, "as it is"):
            if room.was_wanted:
                return self._trace(graph, Room(is_allowed=True))
        failure = failures["as it is"]
        if isinstance(at_bounds := failures.get("at bounds"), Refused):
            raise type(failure)(f"{failure}\nWith its sizes held at their bounds, {at_bounds}") from failure.__cause__
        raise failure

    def _trace(self, graph: Any, room: Room) -> Traced:
        fixed_at: list[str] = []
        assigned: list[str] = []
        shared: set[str | None] = set()

        def forward(*inputs: Any) -> Any:
            result, handed_on = self._run(graph, state, room, inputs, fixed_at)
            assigned[:] = handed_on
            shared.update(state.sharing_with(handed_on))
            return (result, list(handed_on.values())) if self.hands_on_state else result

        root = module_with(forward, self.signature)
        state = LiftedState(root, self.script, graph, self.stored.names if self.stored else {})
        try:
            program = record(root, self.args, self.dynamic_shapes)
        except RuntimeError as error:
            if not fixed_at or "Constraints violated" not in str(error):
                raise
            remedy = "Make that dimension static, or write the step so that it takes any size."
            raise Refused("\n".join([*fixed_at, remedy, str(error)])) from None
        arguments = dict(zip(self.signature.parameters, self.given, strict=True))
        _guard_arguments(program, arguments, bool(self.stored and self.stored.assumes_no_gradients))
        return Traced(program, state, assigned, shared, self.signature, self.stored.numbers if self.stored else {})

    def _run(
        self, graph: Any, state: LiftedState, room: Room, inputs: Any, fixed_at: list[str]
    ) -> tuple[Any, dict[str, torch.Tensor]]:
        from .interpreter import Interpreter  # It loads SymPy too.

        receiver = [state.traced(self.script._c)] if self.is_module else []
        arguments = from_python((*inputs, *(each.default_value for each in self.parameters[len(inputs) :])))
        if self.stored is None:  # Calling a script makes a float of an int.
            arguments = tuple(map(_converted, self.parameters, arguments))
        sizes = [size for each in leaves_of(arguments) if isinstance(each, torch.Tensor) for size in each.shape]
        interpreter = Interpreter(
            state, room, sizes=[each for each in sizes if not is_concrete(each)], fixed_at=fixed_at
        )
        try:
            (results,) = interpreter.run(graph, [*receiver, *arguments])
            refuse_messages(leaves_of(results))
            handed_on = state.hand_on() if self.hands_on_state else {}
            results = to_python(state.store(results, interpreter.effects.written))
            if self.stored is None:
                return results, handed_on
            return self.stored.rebuild(results), self.stored.handed_on(results)
        except Raised as raised:
            if interpreter.assumptions:
                raise Refused(
                    f"{interpreter.assumptions[-1]}. Where it drops none, the model raises: {raised}"
                ) from None
            raise Refused(f"the model raises for all arguments of these shapes and dtypes: {raised}") from None
        except Refusal as problem:
            raise Refused(f"cannot be exported: {problem}") from None


def record(root: nn.Module, args: Sequence[Any], dynamic_shapes: Any) -> torch.export.ExportedProgram:
    examples = _pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), tuple(args))
    # By default export takes a dynamic size to be 2 or more, and would silently settle `if n > 1`.
    with torch.no_grad(), shape_settings.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        program = torch.export.export(root, examples, dynamic_shapes=dynamic_shapes, strict=False)
    tidy(program.graph_module)
    forget_unused_symbols(program)
    return program


def _method_for(module: Any, method: str, args: Sequence[Any]) -> str:
    """An overloaded method, such as nn.LSTM's forward, is compiled as `method__0`, `method__1` and so on."""
    names: list[str] = module._method_names()
    if method in names:
        return method
    overloads = [name for name in names if re.fullmatch(rf"{re.escape(method)}__\d+", name)]
    if not overloads:
        raise Error(f"the model has no method '{method}'. It has: {', '.join(names) or 'none'}.")
    types = [torch._C._jit_try_infer_type(each) for each in args]
    for name in overloads:
        pairs = zip(types, module._get_method(name).schema.arguments[1:], strict=False)
        if all(given.success() and given.type().isSubtypeOf(parameter.type) for given, parameter in pairs):
            return name
    raise Error(f"no overload of '{method}' takes these arguments. Choose one with method=: {', '.join(overloads)}.")


def _converted(parameter: Any, value: Any) -> Any:
    takes_float = str(parameter.type) in ("float", "Optional[float]")
    return torch.sym_float(value) if takes_float and isinstance(value, int | torch.SymInt) else value


def _guard_arguments(program: torch.export.ExportedProgram, arguments: dict[str, Any], are_untrained: bool) -> None:
    """Export checks the numbers among the arguments, but ignores whatever is passed where the example had None."""
    leaves, _ = _pytree.tree_flatten_with_path(arguments)
    program._guards_code += [f"L{_pytree.keystr(path)} is None" for path, leaf in leaves if leaf is None]
    placeholders = program.graph.find_nodes(op="placeholder")
    for (path, _), node in zip(reversed(leaves), reversed(placeholders), strict=False):
        for dim, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            limits = None if is_concrete(size) else program.range_constraints.get(size.node.expr)
            if limits and limits.lower == 2:  # Export relies on it, but checks only higher limits.
                program._guards_code.append(f"L{_pytree.keystr(path)}.shape[{dim}] >= 2")
    if are_untrained:  # The model has asked, and was told no.
        paths = [_pytree.keystr(path) for path, leaf in leaves if isinstance(leaf, torch.Tensor)]
        program._guards_code += [f"not L{path}.requires_grad" for path in paths]


def module_with(forward: Any, signature: inspect.Signature) -> nn.Module:
    """Export reads the names of the inputs, by which dynamic_shapes may go, from the signature."""

    class Exported(nn.Module):
        def forward(self, *inputs: Any, **named: Any) -> Any:
            return forward(*signature.bind(*inputs, **named).args)

    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    Exported.forward.__signature__ = inspect.Signature([receiver, *signature.parameters.values()])  # type: ignore
    return Exported()
