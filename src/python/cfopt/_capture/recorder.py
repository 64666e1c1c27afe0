"""Records the operators that one call of a torch function dispatches.

Operators are recorded whole, as `linear` rather than `addmm`, unless autograd or autocast has to see inside them. A
number from data passes through PyTorch's argument parser as a marker: a value that no program uses.
"""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _native
from .._enums import as_enum
from . import arithmetic, decompositions, forms, graph, made_on_cpu, probing, statements, tensors
from .graph import Node, Operand
from .probing import leaves_of, mapped, name_of
from .session import Refusal, now, refuse, restart_with
from .symbols import Growing, Number, kind_of, operand, prefer_known
from .tensors import Entry, Gradient

aten = torch.ops.aten
_MAYBE_VIEWS = frozenset("reshape reshape_as flatten ravel contiguous".split())
_STATIC_ANSWERS = frozenset("result_type can_cast promote_types is_floating_point is_complex is_signed qscheme".split())
_KEEP_BOOLS = frozenset(
    "add sub mul div rsub pow __and__ __or__ __xor__ __iand__ __ior__ __ixor__ add_ mul_ where".split()
)
_KEEP_BOOLS |= {f"bitwise_{name}{end}" for name in ("and", "or", "xor") for end in ("", "_")}
_TAKE_NUMBERS = frozenset(
    "add sub mul div rsub floor_divide true_divide multiply divide subtract remainder fmod".split()
)
_FIRST_INT_MARKER, _FLOAT_MARKER = 0x3CF0_7A00_0000_0000, 1.2345678912345e-30


class NotInKernels(Exception):
    pass


@functools.cache
def _kernel_operators() -> frozenset[str]:
    return frozenset(_native.kernel_operators())


class Recorder(TorchDispatchMode):
    def __init__(self, is_whole: bool, is_users_view: bool = False, only_kernel_operators: bool = False) -> None:
        super().__init__()
        self.is_whole, self.is_users_view, self.only_kernel_operators = is_whole, is_users_view, only_kernel_operators
        self.unused: dict[Any, Number] = {}  # Markers that have not come back.
        self.count = 0
        self.flag: Any = None  # A bool result has no marker.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # Otherwise the first operator imports it, which takes seconds.
        return False

    def marker_for(self, number: Number) -> Any:
        markers = now.scratch.setdefault("markers", {})
        marker = _FIRST_INT_MARKER + len(markers) if number.kind is int else _FLOAT_MARKER * (1 + len(markers))
        markers[marker] = self.unused[marker] = number
        return marker

    def unmarked(self, value: Any) -> Any:
        number = now.scratch.get("markers", {}).get(value) if type(value) in (int, float) else None
        if number is None:
            return value
        self.unused.pop(value, None)
        return arithmetic.promote(number, type(value))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        parameters = operator._schema.arguments
        given = [*args, *((kwargs or {}).get(each.name, each.default_value) for each in parameters[len(args) :])]
        given = [as_enum(each, mapped(self.unmarked, value)) for each, value in zip(parameters, given, strict=True)]
        with torch._C._AutoDispatchBelowAutograd(), torch._C._DisableAutocast():
            result = (self._record_beside_gpu if now.has_gpu else self._record)(operator, given)
        if type(result) is Number and result.kind is bool:
            self.flag = result
            return True
        return mapped(lambda each: self.marker_for(each) if type(each) is Number else each, result)

    def _record_beside_gpu(self, operator: Any, given: list[Any]) -> Any:
        is_new = name_of(operator) == "lift_fresh"
        operands = [each for each in leaves_of(given) if isinstance(each, torch.Tensor) and not is_new]
        try:
            result = self._record(operator, given)
        except (RuntimeError, Refusal):
            made_on_cpu.note_meeting(operands)
            raise
        if (gpu := made_on_cpu.destination(operands, leaves_of(result))) and isinstance(result, torch.Tensor):
            return record(aten._to_copy.default, [result, None, None, gpu, None, False, None])
        return result

    def _record(self, operator: Any, given: list[Any]) -> Any:
        name = name_of(operator)
        if name in _STATIC_ANSWERS or operator.namespace == "profiler":
            return probing.on_stand_ins(operator, given, [])
        if self.only_kernel_operators and name in ("item", "_local_scalar_dense", "is_nonzero", "equal", "lift_fresh"):
            raise NotInKernels
        if name in ("item", "_local_scalar_dense"):
            return tensors.item(given[0])
        if name == "lift_fresh":
            return constant(given[0])
        if name == "detach_" and tensors.entry_of(given[0]).needs_gradient() == Gradient.NO:
            return given[0]
        if (
            name == "detach"
            and not self.is_users_view
            and not (self.is_whole and tensors.entry_of(given[0]).needs_gradient())
        ):
            # A factory ends with it, and autograd saves a result by it, which it later differentiates through.
            return tensors.twin_of(given[0])
        if name == "_linalg_check_errors":
            return self._check_info(*given[:2])
        if name in ("_unsafe_view", "_reshape_alias") or (
            name == "view" and not self.is_users_view and type(given[1]) is list
        ):
            operator, given = aten.reshape.default, given[:2]  # The example's strides chose a view.
        if (result := self._decomposed(operator, given)) is not NotImplemented:
            return result
        return record(operator, given)

    @staticmethod
    def _check_info(info: torch.Tensor, name: str) -> None:
        holds = tensors.truth(record(aten.all.default, [record(aten.eq.Scalar, [info, 0])]))
        if holds is not True:
            graph.require(operand(holds), f"{name}: the matrix is singular, or not definite", "torch._C._LinAlgError")

    def _decomposed(self, operator: Any, given: list[Any]) -> Any:
        """An operator that kernels lack is recorded as its parts, if they have all of those."""
        name = operator._schema.name
        if name in _kernel_operators() or name.removesuffix("_") in _kernel_operators():
            return NotImplemented
        rule = _decomposition_of(operator)
        is_fixed = all(tensors.is_sized(each) for each in leaves_of(given) if isinstance(each, torch.Tensor))
        is_fixed &= Number not in map(type, leaves_of(given)) and not probing.sizing_operands(operator, given)
        if (
            rule is not None
            and is_fixed
            and not operator._schema.is_mutable
            and torch.Tag.nondeterministic_seeded not in operator.tags
        ):
            start = len(now.block.nodes)
            args, named = probing.as_arguments(operator._schema, given)
            with contextlib.suppress(Exception), _python_key(), Recorder(True, only_kernel_operators=True):
                if (result := rule(*args, **named)) is not NotImplemented:
                    return result
            del now.block.nodes[start:]
        if self.only_kernel_operators:
            raise NotInKernels
        return NotImplemented


def _python_key() -> Any:
    return torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Python, False)


def _decomposition_of(operator: Any) -> Any:
    if operator.namespace != "aten" or (now.is_stored and now.scratch.get("is exported")):
        return None
    if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"):
        return functools.partial(operator._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
    return decompositions.RULES.get(name_of(operator))


def constant(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor that Python has just filled. Each run makes it anew, since the program may write to it."""
    if tensor.numel() == 1 and tensor.dtype != torch.bool and not tensor.is_complex():
        value = graph.emit(
            "aten::full",
            "Tensor",
            graph.listed("int", tensor.shape),
            tensor.item(),
            tensor.dtype,
            None,
            tensor.device,
            None,
        )
    elif now.has_gpu and tensor.is_cpu:  # A kernel is given the graph's constants on the GPU.
        value = graph.emit("aten::to", "Tensor", tensor.clone(), tensor.device, tensor.dtype, False, True, None)
    else:
        value = graph.emit("aten::clone", "Tensor", tensor.clone(), None)
    is_numpys = not tensor.untyped_storage().resizable()
    tensor = tensor.clone() if is_numpys else tensor
    memory = tensors.bind(tensor, value).memory
    memory.is_constant, memory.is_numpys = True, is_numpys
    return tensor


def _written(operator: Any, given: list[Any]) -> list[torch.Tensor]:
    pairs = list(zip(operator._schema.arguments, given, strict=True))
    is_training = any(each.name in ("training", "use_input_stats") and value for each, value in pairs)
    return [
        leaf
        for each, value in pairs
        if (each.alias_info is not None and each.alias_info.is_write)
        or (is_training and each.name.startswith("running_"))
        for leaf in leaves_of(value)
        if isinstance(leaf, torch.Tensor)
    ]


def record(operator: Any, given: list[Any]) -> Any:
    """Adds the node, and gives the stand-ins of its results."""
    name, returns = name_of(operator), operator._schema.returns
    leaves = leaves_of(given)
    entries = [tensors.entry_of(each) for each in leaves if isinstance(each, torch.Tensor)]
    written, draws = _written(operator, given), _draws(operator, given)
    is_known = all(each.memory.is_constant for each in entries) and Number not in map(type, leaves) and not written
    is_known &= not draws and "empty" not in name and operator.namespace == "aten"
    numbers = probing.sizing_numbers(operator, given) if Number in map(type, leaves) else []
    for number in numbers:
        prefer_known(number.origins)
    sizing = [each for each in probing.sizing_operands(operator, given) if not tensors.is_constant(each)]
    varies = bool(sizing or numbers) or any(each.shapes is not None for each in entries)
    may_raise = not is_known and (
        probing.checks_values(operator)
        or _divides_integers(name, entries)
        or name == "select"
        and type(given[2]) is Number
    )
    if may_raise and statements.would_catch((RuntimeError, IndexError, torch.linalg.LinAlgError)):
        refuse(
            f"`{name}` raises for some data, and an `except` would catch that",
            "Test for the case with `if`, or use its `_ex` form",
        )
    gives_operand = bool(returns) and all(each.alias_info is not None and each.alias_info.is_write for each in returns)
    gradient = Gradient(max((each.needs_gradient() for each in entries), default=0) if torch.is_grad_enabled() else 0)

    if torch.Tag.inplace_view in operator.tags:
        return _reshape_in_place(operator, given, entries[0], varies)
    if gives_operand and varies:
        examples = None
    elif is_known:
        examples = [probing.run(operator, given)]
    else:
        examples = (
            probing.in_each_world(operator, given) if varies else [probing.on_stand_ins(operator, given, written)]
        )
    if examples is not None and not written and _is_no_change(name, given, examples[0], entries):
        return given[0]
    if examples is not None and is_known and not any(isinstance(each, torch.Tensor) for each in leaves_of(examples[0])):
        return examples[0]

    node = _node_for(operator, given, None if gives_operand or examples is None else examples[0])
    node.has_effect = bool(written) or not returns or operator.namespace not in ("aten", "quantized", "cf")
    node.draws = draws
    node.is_checked = (draws or may_raise) and not node.has_effect
    now.tensors.operators += 1
    for each in written:  # Autograd follows only a write to what the operator gives back, not to running statistics.
        tensors.note_write(tensors.entry_of(each), gradient if gives_operand or not returns else Gradient.NO)
    if gives_operand:
        outs = [each for each in written if not any(each is other for other in written[len(returns) :])]
        for target, example in zip(outs, leaves_of(examples[0]) if examples else (), strict=False):
            if example.shape != target.shape:
                refuse(f"`{name}` resizes its `out` tensor", "Give it the result's shape")
        return outs[0] if len(returns) == 1 else tuple(outs)
    assert examples is not None
    facts = _Facts(name, entries, gradient, is_known, varies)
    if len(returns) <= 1:
        return facts.bind(node.outputs[0], examples) if returns else None
    return tuple(facts.bind(output, [each[i] for each in examples]) for i, output in enumerate(node.outputs))


def _draws(operator: Any, given: list[Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    named = probing.by_name(operator, given)
    if any(named.get(key) is False for key in ("train", "training")) or any(
        type(named.get(key)) is float and named[key] == 0 for key in ("dropout", "dropout_p")
    ):
        return False
    if (generator := named.get("generator")) is not None:
        if now.is_stored or not (now.heap.is_outer(generator) or ("seeded", id(generator)) in now.scratch):
            refuse(
                "a random operator has a generator that the graph cannot keep",
                "Use the default one, seed it, or pass one in",
            )
        now.tensors.generators.append(generator)
    tensors.note_draw()
    return True


def _divides_integers(name: str, entries: list[Entry]) -> bool:
    is_integral = not any(each.stand_in.is_floating_point() for each in entries)
    return (
        name in ("floor_divide", "remainder", "fmod")
        and is_integral
        and len(entries) == 2
        and not entries[1].memory.is_constant
    )


def _is_no_change(name: str, given: list[Any], result: Any, entries: list[Entry]) -> bool:
    if name in _MAYBE_VIEWS or not given or not isinstance(result, torch.Tensor):
        return False
    is_conversion = name in ("to", "type_as") and not any(isinstance(each, torch.memory_format) for each in given)
    if is_conversion and entries[0].shapes is not None:
        return (
            result.dtype == given[0].dtype
            and result.device == given[0].device
            and not any(each is True for each in given[1:])
        )
    return result is given[0] and (name != "to" or is_conversion) and entries[0].shapes is None


def _reshape_in_place(operator: Any, given: list[Any], entry: Entry, varies: bool) -> torch.Tensor:
    name, target = name_of(operator), given[0]
    if name.startswith("resize") and not varies and target.shape == tuple(getattr(given[1], "shape", given[1])):
        return target
    if name in ("set_", "detach_") or (entry.is_merged and entry.memory.inputs) or not _is_as_new(entry):
        if name.startswith("resize") and entry.original is not None:
            restart_with(pins_flags=True)  # State that is sized on first use is often behind a switch.
        refuse(f"`{name}` changes a tensor that other paths share", "Use the form that returns a new tensor")
    if name.startswith("resize") and now.scratch["is exported"] and entry.original is not None and not varies:
        entry.value = _resized(entry, list(getattr(given[1], "shape", given[1])))
    else:
        _node_for(operator, given, None).has_effect = True
    tensors.note_write(entry, Gradient.NO)
    for source in entry.memory.sources if entry.is_merged else ():
        source.is_stale = True
    if varies:
        examples = probing.in_each_world(operator, given)
        entry.shapes, entry.has_loose_rank = probing.shapes_of(examples)
        target.set_(tensors.filled(target.new_empty(entry.shapes[0])))
    else:
        if name.startswith("resize"):
            target.set_(target.clone())  # Its memory may be borrowed.
        probing.run(operator, given)
        if name.startswith("resize"):
            tensors.filled(target)
    now.tensors.memories[target.untyped_storage()._cdata] = entry.memory
    return target


def _resized(entry: Entry, shape: list[int]) -> graph.Value:
    """An exported program cannot resize its state, so a new tensor takes its place; see stored_state.py."""
    now.scratch["resized", id(entry.original)] = entry
    line = graph.emit("aten::flatten", "Tensor", entry.value, 0, -1)
    margins = graph.listed("int", [0, math.prod(shape) - entry.stand_in.numel()])
    line = graph.emit("aten::constant_pad_nd", "Tensor", line, margins, 0)
    return graph.emit(
        "aten::clone", "Tensor", graph.emit("aten::view", "Tensor", line, graph.listed("int", shape)), None
    )


def _is_as_new(entry: Entry) -> bool:
    """Whether every path that holds the tensor comes by here, and only once."""
    jump_times = [each.path.state.time for each in now.exits if not isinstance(each.signal, Exception)]
    is_local = entry.value.block is now.block and all(time <= entry.memory.born for time in jump_times)
    return is_local or (now.block is now.top and not jump_times)


class _Facts:
    """What the results of one operator inherit."""

    def __init__(self, name: str, operands: list[Entry], gradient: Gradient, is_known: bool, varies: bool) -> None:
        self.name, self.operands, self.is_known, self.varies = name, operands, is_known, varies
        has_no_gradient = name == "detach" or name.endswith("_like") or name.startswith("new_")
        self.gradient = Gradient.NO if has_no_gradient else gradient

    def bind(self, value: graph.Value, examples: list[Any]) -> Any:
        first = examples[0]
        if isinstance(first, torch.Tensor):
            return self._tensor(value, examples)
        if isinstance(first, list):
            if len({len(each) for each in examples}) > 1:
                return self._growing(value, examples)
            outputs = Node("prim::ListUnpack", [value], [value.type[:-2]] * len(first)).outputs
            return [self.bind(output, [each[i] for each in examples]) for i, output in enumerate(outputs)]
        if type(first) in (bool, int, float):
            return Number(value)
        if first is not None:
            refuse(f"`{self.name}` gives a {type(first).__name__}", "Keep to operators that give tensors and numbers")
        return None

    def _growing(self, value: graph.Value, examples: list[list[torch.Tensor]]) -> Any:
        parts = [each for example in examples for each in example[:1] + example[-1:]]
        model = self._tensor(graph.Value("Tensor", now.block), (parts * len(examples))[: len(examples)])
        element = forms.as_element(forms.describe(model, now.heap.freeze()))
        now.scratch["list result"] = Growing([value], element)
        return []

    def _tensor(self, value: graph.Value, examples: list[torch.Tensor]) -> torch.Tensor:
        stand_in = max(examples, key=torch.Tensor.dim)
        if stand_in._cdata in now.tensors.entries:
            stand_in = stand_in.detach()
        is_inexact = stand_in.is_floating_point() or stand_in.is_complex()
        is_shared = torch._C._has_storage(stand_in) and stand_in.untyped_storage()._cdata in now.tensors.memories
        entry = tensors.bind(stand_in, value, gradient=self.gradient if is_inexact else Gradient.NO)
        entry.has_loose_strides = self.name != "contiguous" and any(each.has_loose_strides for each in self.operands)
        if self.varies:
            shapes, entry.has_loose_rank = probing.shapes_of(examples)
            entry.has_loose_rank |= stand_in.dim() > 0 and any(each.has_loose_rank for each in self.operands)
            entry.shapes = shapes if stand_in.dim() > 0 or entry.has_loose_rank else None
        may_alias = self.name in _MAYBE_VIEWS or (self.varies and self._is_view())
        if may_alias and not is_shared and not self.is_known:
            entry.memory = now.tensors.memories[stand_in.untyped_storage()._cdata] = self.operands[0].memory
        if not is_shared and self.is_known:
            entry.memory.is_constant = True
        elif not self.is_known and self.operands and entry.memory is self.operands[0].memory:
            tensors.forget_values(entry.memory)  # A view by data.
        return stand_in

    def _is_view(self) -> bool:
        overloads = getattr(aten, self.name, None)
        return overloads is not None and any(getattr(overloads, each).is_view for each in overloads.overloads())


def _node_for(operator: Any, given: list[Any], example: Any) -> Node:
    schema, name = operator._schema, name_of(operator)
    given = list(given)
    if isinstance(example, torch.Tensor) and not any(isinstance(each, torch.Tensor) for each in leaves_of(given)):
        for position, parameter in enumerate(schema.arguments):
            if (
                parameter.name == "dtype"
            ):  # Neither the default dtype of a later call nor an int for a bool may change it.
                given[position] = example.dtype
    if (
        len(given) > 1
        and type(given[0]) in (Number, bool, int, float)
        and _type_name(schema.arguments[0].type) == "Tensor"
    ):
        dtype = torch.result_type(kind_of(given[0])(), given[1])
        given[0] = record(aten.scalar_tensor.default, [given[0], dtype, None, given[1].device, None])
    operands = [_operand(name, each, value) for each, value in zip(schema.arguments, given, strict=True)]
    return Node(schema.name, operands, [_type_name(each.type) for each in schema.returns])


def _type_name(kind: Any) -> str:
    if kind.kind() == "ListType":
        return f"{_type_name(kind.getElementType())}[]"
    if kind.kind() == "OptionalType":
        return f"{_type_name(kind.getElementType())}?"
    return {"number": "Scalar", "SymInt": "int"}.get(str(kind), str(kind))


def _operand(name: str, parameter: Any, value: Any) -> Operand:
    kind = _type_name(parameter.type).removesuffix("?")
    if isinstance(value, list | tuple) or (kind.endswith("[]") and value is not None):
        items = value if isinstance(value, list | tuple) else [value] * (parameter.N or 1)
        if name == "index" and now.is_stored and not now.scratch["is exported"]:
            return graph.listed(kind[:-2], [None if each is None else _with_stated_dtype(each) for each in items])
        return graph.listed(kind[:-2], [_element(name, kind[:-2].removesuffix("?"), each) for each in items])
    return _element(name, kind, value)


def _with_stated_dtype(index: torch.Tensor) -> Operand:
    """A saved graph has no dtypes, and lint and lowering must tell a mask from positions."""
    return graph.emit("aten::to", "Tensor", tensors.entry_of(index).value, index.dtype, False, False, None)


def _element(name: str, kind: str, value: Any) -> Operand:
    if isinstance(value, torch.Tensor):
        entry = tensors.entry_of(value)
        is_cut = (
            not torch.is_grad_enabled() and entry.needs_gradient() and now.scratch["may record"] and name != "detach"
        )
        return graph.emit("aten::detach", "Tensor", entry.value) if is_cut else entry.value
    if type(value) not in (Number, bool, int, float):
        return value
    number = kind_of(value)
    is_wrapped = kind == "Tensor" and name.removesuffix("_") not in _TAKE_NUMBERS
    if is_wrapped or (number is bool and kind in ("Tensor", "Scalar") and name in _KEEP_BOOLS):
        return arithmetic.as_tensor(value)
    if kind == "float" or (number is bool and kind != "bool"):
        value = arithmetic.promote(value, float if kind == "float" else int)
    return operand(value)
