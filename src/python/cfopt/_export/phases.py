"""Export of a model whose first calls create or resize its state.

Each such call is a *phase*, and is traced on a copy of the model that has made the calls before it. The last phase is
the first that leaves the state in the form that it found. One program holds the tensors of all, counts its calls in a
buffer, and chooses the phase with torch.cond.
"""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import nn
from torch.export.graph_signature import InputKind
from torch.fx import traceback
from torch.utils import _pytree

from .._errors import Error, Refused, Unsettled
from .._script import is_plain, resolve
from .state import as_parameter, register
from .tracing import Traced, module_with, record, trace

MAX_PHASES = 6
COUNTER = "cfopt_phase"


@dataclass(eq=False)
class Place:
    """A tensor of the whole program."""

    path: str
    first_value: torch.Tensor
    is_persistent: bool = False


@dataclass
class Phase:
    traced: Traced
    inputs: dict[str, Place] = field(default_factory=dict)  # By their paths in its own program.
    assigned: list[Place | None] = field(default_factory=list)

    def written(self) -> list[Place]:
        return [self.inputs[path] for path in self.traced.state.written]


def export(model: Any, args: Sequence[Any], dynamic_shapes: Any, method: str, refusal: Unsettled) -> Any:
    model = model if is_plain(model) else resolve(model)
    if not isinstance(getattr(model, "__self__", model), nn.Module):
        raise Refused(str(refusal))
    rehearsal = _Rehearsal(model, refusal)
    for _ in range(MAX_PHASES - 1):
        rehearsal.add(trace(rehearsal.model, args, dynamic_shapes, method, True, rehearsal.data_numbers))
        rehearsal.call(args, method)
        if (last := _try_last_phase(rehearsal, args, dynamic_shapes, method)) is not None:
            rehearsal.add(last)
            return _Whole(rehearsal.phases).export(args, dynamic_shapes)
    rehearsal.refuse(f"It still changes after {MAX_PHASES - 1} calls")


def _try_last_phase(rehearsal: "_Rehearsal", args: Sequence[Any], dynamic_shapes: Any, method: str) -> Traced | None:
    """A number that goes on changing, as a count of the calls does, is kept in a buffer if the model allows that."""
    counters: set[Any] = set()
    while True:
        try:
            return trace(rehearsal.model, args, dynamic_shapes, method, False, rehearsal.data_numbers | counters)
        except Unsettled as refusal:
            if refusal.counter is None or refusal.counter in counters:
                return None
            counters.add(refusal.counter)
        except Error:
            if not counters:
                raise
            return None


class _Rehearsal:
    """Takes a copy of the model through its first calls, and finds the place of each tensor that a phase uses."""

    def __init__(self, model: Any, refusal: Unsettled) -> None:
        self._refusal, self._is_plain = refusal, is_plain(model)
        self._parameters = dict(getattr(model, "__self__", model).named_parameters(remove_duplicate=False))
        self._copies: dict[int, Any] = {}
        try:
            self.model = copy.deepcopy(model, self._copies)
        except Exception as error:
            self.refuse(f"Its first calls cannot be tried, since it cannot be copied: {error}")
        copied = getattr(self.model, "__self__", self.model)
        self._copies |= {id(each): each for each in (*copied.parameters(), *copied.buffers())}  # For a script.
        self.phases: list[Phase] = []
        self.data_numbers: frozenset[Any] = frozenset()  # Those that a phase has handed on.
        self._places: dict[Hashable, Place] = {}  # By the id of a tensor, or the name of an assigned attribute.

    def refuse(self, reason: str) -> NoReturn:
        raise Refused(f"{self._refusal}\n{reason}.") from None

    def call(self, args: Sequence[Any], method: str) -> None:
        function = self.model if method == "forward" else getattr(self.model, method)
        try:
            with torch.no_grad(), torch.random.fork_rng():
                function(*_pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), tuple(args)))
        except Exception as error:
            self.refuse(f"Its first calls are tried on these arguments, and one raises: {error}")

    def add(self, traced: Traced) -> None:
        phase, program = Phase(traced), traced.program
        for earlier in self.phases:
            for name in earlier.traced.shared & traced.state.written_in_place:
                self.refuse(f"A later call writes to '{name}', which shares memory with another attribute. Clone it")
        own = {id(each) for each in self._copies.values()}
        for spec in program.graph_signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                continue
            path = str(spec.target)
            value = (program.state_dict | program.constants)[path]
            tensor, name = traced.state.origins.get(path, (value, None))
            is_own = id(tensor) in own or (name in traced.numbers and traced.numbers[name] not in self.data_numbers)
            if self._is_plain and path in traced.state.written and name not in self._places and not is_own:
                self.refuse(f"It also writes to '{name}', which is no part of the model")
            if name not in self._places and id(tensor) not in self._places:
                if self.phases and name is not None and not is_own:
                    self.refuse(
                        f"A later call reads '{name}', which is not a tensor of one size that an earlier one assigns"
                    )
                first_value = as_parameter(self._parameters[path]) if path in self._parameters else value
                self._places[id(tensor)] = Place(path, first_value, path in program.state_dict)
            place = phase.inputs[path] = self._places.get(name) or self._places[id(tensor)]
            is_trained = spec.kind == InputKind.PARAMETER
            if _form(place.first_value) != _form(value) or is_trained != isinstance(place.first_value, nn.Parameter):
                self.refuse(f"It cannot be told how '{name}' gets its value")
            place.path, place.is_persistent = path, path in program.state_dict
        outputs = _outputs_of(program)
        for name, value in zip(traced.assigned, outputs[len(outputs) - len(traced.assigned) :], strict=True):
            if not all(isinstance(size, int) for size in value.shape):
                self._places.pop(name, None)  # It is lost, which matters only if a later phase reads it.
                phase.assigned.append(None)
                continue
            if name not in self._places or _form(self._places[name].first_value) != _form(value):
                zeros = torch.zeros(value.shape, dtype=value.dtype, device=value.device)
                self._places[name] = Place("".join(each if each.isalnum() else "_" for each in name), zeros)
            phase.assigned.append(self._places[name])
        self.phases.append(phase)
        self.data_numbers |= set(traced.numbers.values())


def _form(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, tensor.device


def _outputs_of(program: torch.export.ExportedProgram) -> list[Any]:
    outputs: Any = program.graph.output_node().args[0]
    return [each.meta["val"] if isinstance(each, torch.fx.Node) else each for each in outputs]


def _constraints(program: torch.export.ExportedProgram) -> list[str]:
    """What it asks of the sizes of its arguments."""
    nodes = program.graph.find_nodes(op="placeholder")[-len(program.graph_signature.user_inputs) :]
    sizes = [size for node in nodes for size in getattr(node.meta.get("val"), "shape", ())]
    return [
        str(program.range_constraints.get(size.node.expr)) if type(size) is not int else str(size) for size in sizes
    ]


class _Whole:
    def __init__(self, phases: list[Phase]) -> None:
        self._phases = phases
        used = (place for phase in reversed(phases) for place in (*phase.inputs.values(), *phase.assigned) if place)
        self._places = list(dict.fromkeys(used))
        self._changing = list(
            dict.fromkeys(place for phase in phases for place in (*phase.written(), *phase.assigned) if place)
        )
        self._root = module_with(self._forward, phases[0].traced.signature)
        self._result_forms: list[tuple[Any, list[Any]]] = []  # Of each phase: its tree, and what in it is no tensor.
        taken = set()
        for place in self._places:
            while place.path in taken:
                place.path += "_earlier"
            taken.add(place.path)
            register(self._root, place.path, place.first_value, place.is_persistent)
        self._root.register_buffer(COUNTER, torch.zeros((), dtype=torch.int64))

    def export(self, args: Sequence[Any], dynamic_shapes: Any) -> torch.export.ExportedProgram:
        program = record(self._root, self._phases[0].traced.program.example_inputs[0], dynamic_shapes)
        parts = [phase.traced.program for phase in self._phases]
        if any(_constraints(part) != _constraints(program) for part in parts):
            raise Refused("cannot be exported: the model's first calls fix a dynamic size. Make that dimension static.")
        program._guards_code += dict.fromkeys(guard for part in parts for guard in part._guards_code)
        return program

    def _forward(self, *args: Any) -> Any:
        leaves = _pytree.tree_leaves(args)
        held = {place: self._tensor_at(place.path) for place in self._places}
        counter = self._tensor_at(COUNTER)

        def from_phase(number: int) -> Any:
            def function(counter: torch.Tensor, *operands: torch.Tensor) -> Any:
                if number == len(self._phases) - 1:
                    return own(counter, *operands)
                return torch.ops.higher_order.cond(counter == number, own, from_phase(number + 1), (counter, *operands))

            def own(_: torch.Tensor, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
                given = iter(operands[len(held) :])
                inputs = [next(given) if isinstance(each, torch.Tensor) else each for each in leaves]
                return self._run(self._phases[number], dict(zip(held, operands, strict=False)), inputs)

            return function

        outputs = list(from_phase(0)(counter, *held.values(), *filter(torch.is_tensor, leaves)))
        for place in self._changing:
            is_trained = isinstance(place.first_value, nn.Parameter)
            (held[place].detach() if is_trained else held[place]).copy_(outputs.pop(0).detach())
        counter.copy_((counter + 1).clamp(max=len(self._phases) - 1))
        tree, constants = self._result_forms[0]
        return tree.unflatten([outputs.pop(0) if each is torch.Tensor else each for each in constants])

    def _tensor_at(self, path: str) -> torch.Tensor:
        parent, _, name = path.rpartition(".")
        return getattr(self._root.get_submodule(parent), name)  # type: ignore[no-any-return]

    def _run(self, phase: Phase, held: dict[Place, torch.Tensor], arguments: list[Any]) -> tuple[torch.Tensor, ...]:
        """The new values of the changing places, and then the tensors of the result."""
        program, remaining = phase.traced.program, iter(arguments)
        held |= {place: held[place].clone() for place in phase.written()}
        inputs = [
            next(remaining) if spec.kind == InputKind.USER_INPUT else held[phase.inputs[str(spec.target)]]
            for spec in program.graph_signature.input_specs
        ]
        with traceback.preserve_node_meta():
            result = program.call_spec.out_spec.unflatten(torch.fx.Interpreter(program.graph_module).run(*inputs))
        if phase is not self._phases[-1]:
            result, values = result
            held |= {place: value for place, value in zip(phase.assigned, values, strict=True) if place}
        leaves, tree = _pytree.tree_flatten(result)
        if any(isinstance(each, torch.SymInt | torch.SymFloat | torch.SymBool) for each in leaves):
            raise Refused("cannot be exported: the model's state settles, and it returns a number. Return a tensor.")
        self._result_forms.append((tree, [torch.Tensor if torch.is_tensor(each) else each for each in leaves]))
        if self._result_forms[-1] != self._result_forms[0]:
            raise Refused(
                "cannot be exported: the first call returns another kind of value than later ones. Return tensors."
            )
        outputs = *(held[place] for place in self._changing), *filter(torch.is_tensor, leaves)
        return tuple(each.clone(memory_format=torch.contiguous_format) for each in outputs)
