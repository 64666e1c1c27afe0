"""Takes a value apart into results of the graph, and gives the function that puts it together again after a run."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._errors import Error, Refused
from . import arithmetic, calls, dict_order, forms, graph, heap, messages, natives, paths, tensors
from .graph import Node, Operand, Value
from .inputs import DICT_VIEWS, is_array, is_transparent
from .session import now, refuse, restart_with
from .symbols import (
    ABSENT,
    DATA,
    DTYPES,
    KINDS,
    VALUE_TYPES,
    Choice,
    Growing,
    Iterator,
    Number,
    Span,
    Symbolic,
    Text,
    is_number,
    kind_of,
    operand,
)


class Run:
    """What one call has at hand: the graph's results, and the objects that the guard has found."""

    __slots__ = ("found", "made", "outputs")

    def __init__(self, outputs: Sequence[Any], found: Sequence[Any]) -> None:
        self.outputs, self.found = outputs, found
        self.made: dict[int, Any] = {}


Builder = Callable[[Run], Any]


Size = int | tuple[int, ...]  # One that varies is given by its value in each of WORLDS.


def sizes_of(entry: tensors.Entry) -> tuple[Size, ...]:
    columns = zip(*(entry.shapes or [entry.stand_in.shape]), strict=True)
    return tuple(column[0] if len(set(column)) == 1 else column for column in columns)


class TensorOutput(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    sizes: tuple[Size, ...]
    has_gradient: bool


def with_numbers(outputs: Sequence[Any], types: list[str]) -> list[Any]:
    """For outputs among which the numbers have come as 0-d tensors."""
    return [each.item() if kind in KINDS else each for each, kind in zip(outputs, types, strict=True)]


class Packer:
    """While `stacks` is set, what it packs has to be tensors that every path can give, as for a batch."""

    def __init__(self, wanted: list[int] | None = None) -> None:
        self.wanted = wanted  # The registers that the guard is to give. Without one, outer objects are constants.
        self.outputs: list[Operand] = []
        self.types: list[str] = []
        self.tensors: dict[int, TensorOutput] = {}  # By position: the plain, dense outputs whose rank is known.
        self.choices: list[str] = []  # What it has packed whose kind follows the data, in words.
        self.outline: list[Any] = []  # Equal for packers that build the same.
        self.stacks = False
        self._fillers: list[Callable[[], Operand]] = []
        self._packed: dict[tuple[int, bool], tuple[Any, Builder]] = {}

    def pack(self, value: Any) -> Builder:
        key = id(value), self.stacks
        if key not in self._packed:
            self.outline.append(repr(value) if type(value) in VALUE_TYPES else type(value))
            self._packed[key] = value, self._pack(value)
        return self._packed[key][1]

    def output(self, value: Operand, kind: str, filler: Callable[[], Operand]) -> Builder:
        position = len(self.outputs)
        self.outputs.append(value)
        self.types.append(kind)
        self._fillers.append(filler)
        return lambda run: run.outputs[position]

    def outer(self, value: Any) -> Builder:
        if self.wanted is None or not now.inputs.is_reached(value):
            now.inputs.pin(value)
            return lambda _: value
        position = len(self.wanted)
        self.wanted.append(now.inputs.register_of(value))
        return lambda run: run.found[position]

    def _pack(self, value: Any) -> Builder:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if (
            type(value) is Number and self.stacks and now.is_stored and value.origins >= DATA
        ):  # Export gives no such number.
            return self._tensor(calls.call(torch.scalar_tensor, value, dtype=DTYPES[value.kind]))
        if type(value) is Number or (is_number(value) and self.stacks and now.is_batched):
            return self.output(operand(value), kind_of(value).__name__, kind_of(value))
        if type(value) is Choice:
            is_joined = self.stacks or (now.scratch["is node"] and all(map(torch.is_tensor, value.options)))
            single = as_one_kind(value) if is_joined else value
            return self._choice(single) if type(single) is Choice else self.pack(single)
        if type(value) is Growing:
            return self._growing(value)
        if isinstance(value, DICT_VIEWS) and not now.inputs.is_reached(value):
            name, entries = type(value).__name__.rpartition("_")[2], self.pack(now.heap.born(dict(value.mapping)))
            return lambda run: getattr(entries(run), name)()
        if type(value) is Text and not self.stacks:
            self.choices.append("one string or another")
            parts = self.pack(value.parts)
            return lambda run: messages.render(Text(parts(run)))
        if type(value) is Span and value.kind is tuple:
            listed = self.pack(calls.call(list, value))
            return lambda run: tuple(listed(run))
        if type(value) is torch.Size and self.stacks and now.is_batched:
            value = list(value)
            return self._container(now.heap.born(value))
        if (
            type(value) not in VALUE_TYPES
            and type(value) is not Text
            and (items := forms.Record.parts_of(value)) is not None
        ):
            is_bare = now.is_stored and isinstance(value, tuple)  # A program that gives a named tuple cannot be saved.
            return self._record(tuple if is_bare else type(value), [self.pack(each) for each in items])
        if isinstance(value, Symbolic):
            value.needed()
        is_opened = self.stacks and isinstance(value, list | dict) and now.inputs.is_reached(value)
        if type(value) in VALUE_TYPES or (now.heap.is_outer(value) and not is_opened and not natives.holds_data(value)):
            return self.outer(value)
        if is_transparent(type(value)) and not isinstance(value, Iterator):
            return self._container(value)
        if not natives.can_be_shared(value):
            refuse(
                f"a {type(value).__name__} that holds data or state outlives the call", "Give out its tensors instead"
            )
        return (lambda _: value.copy()) if is_array(value) else lambda _: value

    def _tensor(self, tensor: torch.Tensor) -> Builder:
        entry = tensors.entry_of(tensor)
        is_sample = id(tensor) in now.inputs.samples
        if entry.original is not None and not self.stacks and not is_sample and self.wanted is not None:
            return self.outer(entry.original)
        outline = tensors.outline_of(tensor)
        if tensor.layout == torch.strided and not tensor.is_quantized and not outline.has_loose_rank:
            described = tensor.dtype, tensor.device, sizes_of(entry), bool(entry.needs_gradient())
            self.tensors[len(self.outputs)] = TensorOutput(*described)
        read = self.output(entry.value, "Tensor", outline.zeros)
        if entry.original is not None or self.wanted is None:
            return read
        is_leaf = entry.stand_in.requires_grad and entry.stand_in.is_leaf and not self.stacks
        if is_leaf or (entry.needs_gradient() and not now.scratch["may record"]):
            restart_with(records=True)
        fields = dict(vars(tensor))
        if (gradient := now.gradients.get(id(tensor))) is not None and is_leaf:
            fields["grad"] = gradient
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if self.stacks or not (fields or is_parameter):
            return read
        self.tensors.pop(len(self.outputs) - 1, None)
        extras = self.pack(tuple(fields.items()))

        def build(run: Run) -> torch.Tensor:
            made = torch.nn.Parameter(read(run), is_leaf) if is_parameter else read(run)
            for name, value in extras(run):
                if value is not ABSENT:
                    setattr(made, name, value)
            return made

        return build

    @staticmethod
    def _record(kind: type, parts: list[Builder]) -> Builder:
        if kind is tuple:
            return lambda run: tuple([part(run) for part in parts])
        kind = torch.Size if kind is tensors.Sizes else kind
        return lambda run: forms.rebuilt(kind, [part(run) for part in parts])

    def _choice(self, choice: Choice) -> Builder:
        kinds = [_described(each) for each in choice.options]
        if self.stacks and now.is_stored and choice.tag.origins >= DATA:
            refuse(
                f"the result is {' or '.join(kinds)}, by the data", "Give it one type, shape and dtype on every path"
            )
        self.choices.append(" or ".join(kinds))
        tag = self.output(choice.tag.value, "int", int)
        options = [self._option(choice, position) for position in range(len(choice.options))]
        return lambda run: options[_one_tag(tag(run), kinds)](run)

    def _option(self, choice: Choice, position: int) -> Builder:
        """Its values exist only on its own paths."""
        first, packed = len(self.outputs), dict(self._packed)
        is_taken = arithmetic.compare("eq", choice.tag, position)
        node = Node("prim::If", [operand(is_taken)], blocks=2)
        with graph.inside(node.blocks[0]):
            builder = self.pack(choice.options[position])
        with graph.inside(node.blocks[1]):
            for i in range(first, len(self.outputs)):
                self.outputs[i] = node.add_result(self.types[i], self.outputs[i], self._fillers[i]())
        self._packed = packed
        return builder

    def _growing(self, contents: Growing) -> Builder:
        columns = [
            self.output(each, each.type, functools.partial(graph.listed, each.type[:-2], []))
            for each in contents.columns
        ]
        leaves = [Value(each.type[:-2], now.block) for each in contents.columns]
        element = _ElementPacker(leaves, self.wanted).pack(forms.build_element(contents, leaves))
        return lambda run: tuple(
            element(Run(row, run.found)) for row in zip(*(each(run) for each in columns), strict=True)
        )

    def _container(self, value: Any) -> Builder:
        kind, key = type(value), id(value)
        factory = value.default_factory if isinstance(value, collections.defaultdict) else None
        limit = value.maxlen if isinstance(value, collections.deque) else None
        base = heap.base_of(value, *heap.SEQUENCES, collections.OrderedDict, dict, types.SimpleNamespace, object)
        fills: list[Callable[[Any, Run], None]] = []

        def build(run: Run) -> Any:
            if key not in run.made:
                made = run.made[key] = base.__new__(kind)
                if factory is not None:
                    made.default_factory = factory
                if limit is not None:
                    collections.deque.__init__(made, (), limit)
                for fill in fills:
                    fill(made, run)
            return run.made[key]

        self._packed[key, self.stacks] = value, build  # It may hold itself.
        contents = self.contents(value)
        fills.append(lambda made, run: heap.assign(made, contents(run)))
        if kind.__dictoffset__:
            fields = self.contents(vars(value))
            fills.append(lambda made, run: vars(made).update(fields(run)))
        return build

    def contents(self, container: Any) -> Builder:
        if isinstance(container, (dict, *heap.SEQUENCES)):
            now.inputs.whole(container)
        contents = heap.contents_of(container)
        if not isinstance(contents, dict):
            return self.pack(contents)
        keys = list(contents)
        self.outline.append(len(keys))
        stacks, self.stacks = self.stacks, False
        order = self.pack(dict_order.of(container) if isinstance(container, dict) else ABSENT)
        packed_keys = [self.pack(key) for key in keys]
        self.stacks = stacks
        pairs = list(zip(packed_keys, [self.pack(contents[key]) for key in keys], strict=True))

        def build(run: Run) -> dict[Any, Any]:
            made = {key(run): item for key, value in pairs if (item := value(run)) is not ABSENT}
            return made if (found := order(run)) is ABSENT else found.arrange(made)

        return build


class _ElementPacker(Packer):
    """For an item of a list without a bound. Its run has one entry of each column."""

    def __init__(self, leaves: list[Value], wanted: list[int] | None) -> None:
        super().__init__(wanted)
        self._leaves = leaves

    def output(self, value: Operand, kind: str, filler: Callable[[], Operand]) -> Builder:
        position = self._leaves.index(value)
        return lambda run: run.outputs[position]

    def _option(self, choice: Choice, position: int) -> Builder:
        return self.pack(choice.options[position])


def as_one_kind(choice: Choice) -> Any:
    """Where a number meets a 0-d tensor, it takes its dtype. Where an int meets a float, it becomes one."""
    options, source = [each for _, each in forms.options_of(choice)], choice.tag.value.owner
    now.scratch["place"] = source.place if isinstance(source, Node) else None
    numbers = [each for each in options if is_number(each)]
    others = [each for each in options if not is_number(each)]
    if not numbers and all(isinstance(each, torch.Tensor) for each in others):
        single = paths.split(choice, lambda each: each)  # They may have been kept apart for autograd.
        may_vary = now.is_stored or now.scratch["is ragged"] or not all(map(tensors.is_sized, others))
        may_vary |= now.scratch["is node"] and not now.is_batched
        return forms.loosened(single) if may_vary and type(single) is Choice else single
    if not numbers or not all(isinstance(each, torch.Tensor) and each.dim() == 0 for each in others):
        return choice
    kind = arithmetic.widest(*map(kind_of, numbers))
    if not others:
        return paths.split(choice, lambda each: arithmetic.promote(each, kind))
    if len({each.dtype for each in others}) > 1 or torch.result_type(others[0], kind()) != others[0].dtype:
        return choice
    like = {"dtype": others[0].dtype, "device": others[0].device}
    return paths.split(choice, lambda each: calls.call(torch.scalar_tensor, each, **like) if is_number(each) else each)


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor of {value.dtype}" + (f" and shape {list(value.shape)}" if tensors.is_sized(value) else "")
    if isinstance(value, tuple):
        return f"{len(value)} items"
    return repr(value) if type(value) in VALUE_TYPES else f"a {kind_of(value).__name__}"


def _one_tag(tag: Any, kinds: list[str]) -> int:
    if type(tag) is int:
        return tag
    if not isinstance(tag, torch.Tensor):
        raise Refused(
            f"cannot be exported: the result is {' or '.join(kinds)}, by the data. Give it one kind on every path."
        )
    tags = tag.tolist() or [0]
    if tags.count(tags[0]) < len(tags):
        sample = next(i for i, each in enumerate(tags) if each != tags[0])
        raise cannot_stack(kinds[tags[0]], sample, kinds[tags[sample]])
    return int(tags[0])


def cannot_stack(first: str, sample: int, other: str) -> Error:
    return Error(
        f"the results cannot be stacked: sample 0 gives {first}, but sample {sample} gives {other}; "
        "give every sample the same shape, dtype and length. "
        "With ragged=True, a tensor may differ in the size of one dimension"
    )
