"""A call under torch.compile. It is captured while Dynamo traces, and becomes one node of Dynamo's graph."""

from __future__ import annotations

from typing import Any

import torch
from torch._dynamo import exc
from torch._dynamo.comptime import comptime
from torch._dynamo.source import AttrSource
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from .. import _native
from .._capture.program import Body, Program
from .._capture.symbols import DTYPES, KINDS
from .._errors import Error, Refused
from .._runner import Runner
from . import operators, routes
from .mirror import Mirror, Variable, example_of, hint_of
from .nodes import Call, obstacle_to
from .pausing import as_in_eager_mode, function_modes
from .recipes import Recipe, trace
from .sources import Sources, as_constant


def call(runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo traces this. If the call cannot be a node, the graph breaks at `comptime`, which then does nothing."""
    results: list[Any] = []
    comptime(_record)
    return results[0] if results else _outside_the_graph(runner, args, kwargs)


@torch.compiler.disable
def _outside_the_graph(runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return runner.call_in_eager_mode(args, kwargs)


@torch.compiler.allow_in_graph
def cfopt_call(name: str, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    node = operators.node_named(name)
    assert isinstance(node, Call)
    return tuple(routes.results_of(node, inputs))


def _record(context: Any) -> None:
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    try:
        result = _as_node(tx, *(tx.symbolic_locals[name] for name in ("runner", "args", "kwargs")))
    except Error as error:
        reason = str(error).rstrip(".")
    else:
        tx.symbolic_locals["results"].call_method(tx, "append", [result], {})
        return
    exc.unimplemented(
        gb_type="A cfopt function cannot be one node",
        context="",
        explanation=f"{reason}.",
        hints=["Without fullgraph=True, the call runs between two graphs."],
    )


def _as_node(tx: Any, *given: Variable) -> Variable:
    mirror = Mirror(tx)
    with as_in_eager_mode(), temporarily_clear_interpreter_stack():
        runner, args, kwargs = map(mirror.of, given)
        settings = _settings_of(runner, mirror)
        if torch.compiler.is_exporting():
            runner = Runner(runner.model, runner.method, runner.options, runner.batching)
            runner.nodes.may_be_trained = True
        modes = [each.value if each.source else mirror.of(each) for each in tx.symbolic_torch_function_state.mode_stack]
        with mirror.with_changes(), function_modes(modes):
            program, found, sources = _captured(tx, mirror, runner, args, kwargs)
    body = program.body
    if obstacle := _obstacle_in_state(body) or obstacle_to(body):
        raise Refused(obstacle)
    runner.has_run_as_node = True
    _fix_what_is_assumed(sources, program)
    sources.install_guard(settings)

    inputs = [_input(tx, sources, body, position) for position in range(len(body.input_kinds))]
    outputs = trace(tx, _call_node, as_constant(tx, operators.name_of(Call.of(body, found))), *inputs)
    recipe = Recipe(tx, sources, body, found, outputs.unpack_var_sequence(tx))
    result = recipe.build(runner.nodes.placed(body.result(recipe.run), recipe.move))
    recipe.make_stores()
    return result


def _captured(
    tx: Any, mirror: Mirror, runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Program, tuple[Any, ...], Sources]:
    """Only a capture tells which of Dynamo's symbols the program reads."""
    while True:
        program, found = runner.nodes.find(args, kwargs)
        sources = Sources(tx, mirror, program, args, kwargs)
        numbers = {sources.steps[register].name for register in sources.symbols()}
        if runner.nodes.let_vary(numbers, _dynamic_dims(sources, program)) or _set_gradient_flags(
            sources, program.body
        ):
            continue
        if not obstacle_to(program.body) or not runner.nodes.fix_dims():
            return program, found, sources


def _set_gradient_flags(sources: Sources, body: Body) -> bool:
    """The call that is about to run would set them for good. Dynamo must not have seen those tensors without."""
    registers = [body.registers[body.first_input + i] for i in body.trained]
    tensors = [sources.values[each] for each in registers if sources.seen(each) is None]
    for each in tensors:
        each.requires_grad_()
    return bool(tensors)


def _call_node(name: str, *inputs: torch.Tensor) -> Any:
    return cfopt_call(name, *inputs)


def _settings_of(runner: Runner, mirror: Mirror) -> list[tuple[Any, Any]]:
    """Each with its source. Another function with equal settings and a like model may use the same compiled code."""
    names = "method", "options", "batching"
    if (source := mirror.roots.get(id(runner))) is None:
        return list(mirror.roots_in([getattr(runner, name) for name in names]))
    mirror.roots.setdefault(id(runner.model), AttrSource(source, "model"))
    return [(AttrSource(source, name), getattr(runner, name)) for name in names]


def _dynamic_dims(sources: Sources, program: Program) -> dict[str, int]:
    """By name, the first of each tensor among those that Dynamo has seen."""
    dims: dict[str, int] = {}
    for register in program.tensors:
        if (variable := sources.seen(register)) is not None:
            for dim, size in enumerate(example_of(variable).shape):
                if not is_concrete_int(size):
                    dims.setdefault(sources.steps[register].name, dim)
    return dims


def _obstacle_in_state(body: Body) -> str | None:
    if body.changes_state and body.kernels.batching is not None:
        return "it changes Python objects that the samples share, and so runs sample by sample. Leave that change out"
    if body.effects is not None and body.effects.changes_beside_stores:
        return (
            "it appends to a list from outside, or sets `grad`, `requires_grad` or state of a script. Do that outside"
        )
    for store in body.effects.stores if body.effects is not None and body.changes_state else ():
        if store.is_conditional:
            return f"it assigns a tensor to {store.name} on some paths only. Write into the old one, with copy_"
    if body.records_unasked:
        return "it gives a tensor with a history under no_grad. Detach that"
    return None


def _fix_what_is_assumed(sources: Sources, program: Program) -> None:
    """A capture holds for one value of each number that is no input, and for one size of all but a batch."""
    for register, symbol in sources.symbols().items():
        if program.fixes(register):
            symbol.evaluate_expr()
    for register, dim in program.tensors.items():
        if sources.seen(register) is not None or register in program.body.registers:
            fake, tensor = example_of(sources.variable(register)), sources.values[register]
            form = tuple(map(hint_of, fake.shape)), fake.dtype, _native.needs_gradient(fake)
            if form != (tuple(tensor.shape), tensor.dtype, tensor.requires_grad):
                raise Refused("the compiled code has changed the shape or `requires_grad` of a tensor that it reads")
            for size in (size for i, size in enumerate(fake.shape) if i != dim):
                int(size)


def _input(tx: Any, sources: Sources, body: Body, position: int) -> Variable:
    variable, kind = sources.variable(body.registers[body.first_input + position]), body.input_kinds[position]
    return variable if kind == "Tensor" else trace(tx, routes.as_tensor, variable, as_constant(tx, DTYPES[KINDS[kind]]))
