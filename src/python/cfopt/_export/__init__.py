"""cfopt.export: interprets the functional form of a model while torch.export traces.

state.py        the model's tensors and attributes
interpreter.py  one node at a time; operators.py calls an operator, and values.py holds what it gives
control.py      torch.cond and torch.while_loop, over the blocks of subgraph.py and the results of layout.py
empty.py        where a dynamic size of 0 needs a check
squeeze.py      where a squeeze of a dynamic dimension needs a check
unrecorded.py   what a model may not ask of a tensor
tidy.py         last changes to the recorded graphs
"""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.fx.experimental import _config as shape_settings
from torch.utils import _pytree

from .. import _native
from .._capture.stored import store
from .._errors import Error, Refused
from .._script import is_plain, resolve, script_arguments
from .state import State
from .tidy import tidy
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


def export(
    model: Any, args: Sequence[Any], dynamic_shapes: Any = None, *, method: str = "forward"
) -> torch.export.ExportedProgram:
    """An ExportedProgram of stock operators, with torch.cond and torch.while_loop, that is right on every path.

    `args` give only the shapes and dtypes. `dynamic_shapes` is as for torch.export.export.
    """
    from .interpreter import Interpreter  # It loads SymPy, which takes half a second.

    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of arguments, not a {type(args).__name__}. For one argument, write (x,).")
    stored = store(model, args, dynamic_shapes, method, is_exported=True) if is_plain(model) else None
    script, method = (stored.module, "forward") if stored else (resolve(model), method)
    given, args = args, script_arguments(args)
    is_module = isinstance(script, torch.jit.ScriptModule)
    method = _method_for(script._c, method, args) if is_module else method
    function = script._c._get_method(method) if is_module else script
    parameters = function.schema.arguments[is_module:]
    if len(args) > len(parameters) or not all(each.has_default_value() for each in parameters[len(args) :]):
        raise Error(f"{len(args)} arguments were given, but the model takes: {', '.join(p.name for p in parameters)}.")
    if any(isinstance(each, torch.Tensor) and each.is_quantized for each in _pytree.tree_leaves(args)):
        raise Refused(f"cannot be exported: an argument is quantized, {NO_QUANTIZED_TENSORS}")
    refuse_unrecorded(_native.original_graph(function))
    graph = _native.functional_graph(script, method, args if dynamic_shapes is None else None)
    defaults = [each.default_value for each in parameters[len(args) :]]
    fixed_at: list[str] = []

    def forward(*inputs: Any, **named: Any) -> Any:
        receiver = [state.traced(script._c)] if is_module else []
        arguments = from_python((*signature.bind(*inputs, **named).args, *defaults))
        if stored is None:  # Calling a script makes a float of an int.
            arguments = tuple(map(_converted, parameters, arguments))
        sizes = [size for each in leaves_of(arguments) if isinstance(each, torch.Tensor) for size in each.shape]
        interpreter = Interpreter(state, sizes=[each for each in sizes if not is_concrete(each)], fixed_at=fixed_at)
        try:
            (results,) = interpreter.run(graph, [*receiver, *arguments])
            refuse_messages(leaves_of(results))
            results = to_python(state.store(results, interpreter.effects.written))
            return stored.rebuild(results) if stored else results
        except Raised as raised:
            if interpreter.assumptions:
                raise Refused(
                    f"{interpreter.assumptions[-1]}. Where it drops none, the model raises: {raised}"
                ) from None
            raise Refused(f"the model raises for all arguments of these shapes and dtypes: {raised}") from None
        except Refusal as problem:
            raise Refused(f"cannot be exported: {problem}") from None

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(each.name, kind) for each in parameters[: len(args)]])
    root = _module_with(forward, signature)
    state = State(root, script, graph)
    examples = _pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), args)
    # By default export takes a dynamic size to be 2 or more, and would silently settle `if n > 1`.
    with torch.no_grad(), shape_settings.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        try:
            program = torch.export.export(root, examples, dynamic_shapes=dynamic_shapes, strict=False)
        except RuntimeError as error:
            if not fixed_at or "Constraints violated" not in str(error):
                raise
            remedy = "Make that dimension static, or write the step so that it takes any size."
            raise Refused("\n".join([*fixed_at, remedy, str(error)])) from None
    tidy(program.graph_module)
    _guard_arguments(
        program, dict(zip(signature.parameters, given, strict=True)), bool(stored and stored.assumes_no_gradients)
    )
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
    if are_untrained:  # The model has asked, and was told no.
        paths = [_pytree.keystr(path) for path, leaf in leaves if isinstance(leaf, torch.Tensor)]
        program._guards_code += [f"not L{path}.requires_grad" for path in paths]


def _module_with(forward: Any, signature: inspect.Signature) -> nn.Module:
    """Export reads the names of the inputs, by which dynamic_shapes may go, from the signature."""

    class Exported(nn.Module):
        def forward(self, *inputs: Any, **named: Any) -> Any:
            return forward(*inputs, **named)

    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    Exported.forward.__signature__ = inspect.Signature([receiver, *signature.parameters.values()])  # type: ignore
    return Exported()
