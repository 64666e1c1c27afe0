"""The forms of values that several paths bring under one name.

A form describes what a variable may hold: a list of variants, each with leaves that are values of the graph. A branch
joins the forms of its two sides, and a loop those of its trips. Where more than one variant is left, the result is a
Choice, so a number that meets a tensor, an int that meets a float, and None all stay what they are.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from . import arithmetic, graph, heap, made_on_cpu, tensors
from .graph import UNSET, Block, Node, Operand, Value
from .heap import SEQUENCES, State
from .inputs import is_transparent
from .session import now, refuse
from .symbols import (
    DATA,
    Choice,
    Growing,
    Lost,
    Number,
    Sizes,
    Symbolic,
    Text,
    are_identical,
    bounds_of,
    examples_of,
    is_number,
    kind_of,
    operand,
    origins_of,
    prefer_known,
)

MAX_DEPTH = 10
MAX_OPTIONS = 6  # Past this, tensors of several shapes become one whose shape depends on the data.
MAX_LENGTHS = 12  # Past this, a list of several lengths becomes one without a bound.
COUNTER_BOUND = 2**56  # An int that grows by small steps cannot pass this in any time that a loop could run.

Form = list["Variant"]
Fresh = Callable[[str], Value]  # Gives the next leaf.


@dataclass(frozen=True)
class Rules:
    """How far values of different paths are made one."""

    born_after: float = float("inf")  # Containers made since then may be replaced by a copy.
    is_loose: bool = False  # Tensors of different shapes are one variant.
    is_loop: bool = False
    origins: frozenset[Any] = DATA  # Of whatever decides the path.
    has_many_ends: bool = False  # Unrolling the loop would not tell the length of a list that grows in it.
    depth: int = 0

    def deeper(self) -> Rules:
        return dataclasses.replace(self, depth=self.depth + 1)


class Variant:
    key: Hashable = None  # Variants with equal keys can be joined.

    def join(self, other: Any, rules: Rules) -> Variant:
        return self

    def types(self) -> list[str]:
        return []

    def leaves(self, value: Any, state: State, rules: Rules) -> list[Operand]:
        return []

    def fillers(self) -> list[Operand]:
        """Leaves that mean nothing, for where UNSET cannot stand."""
        return []

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        raise NotImplementedError

    def signature(self) -> Hashable:
        """Once it stops changing, a loop's form has settled."""
        return self.key


class Same(Variant):
    """One very value."""

    def __init__(self, value: Any, state: State) -> None:
        self.value, self.state = value, state

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        return self.value

    def signature(self) -> Hashable:
        return id(self.value)


class Gone(Variant):
    key = "gone"

    def __init__(self, lost: Lost) -> None:
        self.lost = lost

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        return self.lost


class NumberVariant(Variant):
    def __init__(self, number: Any) -> None:
        self.key = self.kind = kind_of(number)
        self.origins, self.examples = origins_of(number), examples_of(number)
        self.bounds = bounds_of(number) if self.kind is int else None

    def join(self, other: NumberVariant, rules: Rules) -> Variant:
        joined = NumberVariant(self.kind())
        joined.origins = self.origins | other.origins | rules.origins
        joined.examples = tuple(pair[i % 2] for i, pair in enumerate(zip(self.examples, other.examples, strict=True)))
        if self.bounds and other.bounds:
            joined.bounds = min(self.bounds[0], other.bounds[0]), max(self.bounds[1], other.bounds[1])
            if rules.is_loop:
                joined.bounds = (
                    -_widened(-self.bounds[0], -joined.bounds[0]),
                    _widened(self.bounds[1], joined.bounds[1]),
                )
        return joined

    def types(self) -> list[str]:
        return [self.kind.__name__]

    def leaves(self, value: Any, state: State, rules: Rules) -> list[Operand]:
        return [operand(value)]

    def fillers(self) -> list[Operand]:
        return [self.kind()]

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        return Number(fresh(self.kind.__name__), self.origins | rules.origins, self.examples, self.bounds)

    def signature(self) -> Hashable:
        return self.key, self.bounds, self.origins


def _widened(bound: int, reached: int) -> int:
    if reached == bound or COUNTER_BOUND == bound >= reached - 2**16:
        return bound
    return COUNTER_BOUND if reached < COUNTER_BOUND else 2**63 - 1


class TensorVariant(Variant):
    def __init__(self, outline: tensors.Outline, rules: Rules) -> None:
        self.outline, self.key = outline, outline.key(rules.is_loose)

    def join(self, other: TensorVariant, rules: Rules) -> Variant:
        return TensorVariant(self.outline.join(other.outline), rules)

    def types(self) -> list[str]:
        return ["Tensor"]

    def leaves(self, value: Any, state: State, rules: Rules) -> list[Operand]:
        return [tensors.renamed(value)]

    def fillers(self) -> list[Operand]:
        return [self.outline.zeros()]

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        return self.outline.build(fresh("Tensor"))

    def signature(self) -> Hashable:
        return self.outline.signature()


class Record(Variant):
    """A tuple, a string made from data, a slice or a bound method: parts, and no identity."""

    def __init__(self, kind: type, parts: list[Form]) -> None:
        self.kind, self.parts, self.key = kind, parts, (kind, len(parts))

    @staticmethod
    def parts_of(value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, tuple) and not getattr(value, "__dict__", None):
            return tuple(tuple.__iter__(value))
        if type(value) is slice:
            return value.start, value.stop, value.step
        if type(value) is types.MethodType and not now.heap.is_outer(value.__self__):
            return value.__func__, value.__self__
        return value.parts if type(value) is Text else None

    def join(self, other: Record, rules: Rules) -> Variant:
        return Record(self.kind, [join(a, b, rules.deeper()) for a, b in zip(self.parts, other.parts, strict=True)])

    def types(self) -> list[str]:
        return [each for part in self.parts for each in types_of(part)]

    def leaves(self, value: Any, state: State, rules: Rules) -> list[Operand]:
        pairs = zip(self.parts, self.parts_of(value) or (), strict=True)
        return [leaf for form, part in pairs for leaf in flatten(form, part, state, rules)]

    def fillers(self) -> list[Operand]:
        return [each for part in self.parts for each in _fillers_of(part)]

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        return rebuilt(self.kind, [build(part, fresh, rules) for part in self.parts])

    def signature(self) -> Hashable:
        return self.key, tuple(map(signature, self.parts))


def rebuilt(kind: Any, parts: list[Any]) -> Any:
    if kind is torch.Size:
        return tensors.sizes(parts)
    if kind in (slice, types.MethodType):
        return kind(*parts)
    return kind(tuple(parts)) if kind is Text or hasattr(kind, "n_fields") else tuple.__new__(kind, parts)


class Copy(Variant):
    """A new container that stands for one of `sources`."""

    def __init__(self, kind: type, contents: Form, sources: list[Any], keys: tuple[Any, ...] | None) -> None:
        self.kind, self.contents, self.sources, self.keys, self.key = kind, contents, sources, keys, (kind, keys)

    @staticmethod
    def storage_of(value: Any) -> Any:
        return value if type(value) in (list, dict) else vars(value)

    @staticmethod
    def parts_of(value: Any, state: State) -> tuple[Any, tuple[Any, ...] | None]:
        contents = now.heap.contents_in(state, Copy.storage_of(value))
        return (tuple(contents.values()), tuple(contents)) if isinstance(contents, dict) else (contents, None)

    def join(self, other: Copy, rules: Rules) -> Variant:
        contents = join_contents(self.contents, other.contents, rules.deeper())
        return Copy(self.kind, contents, self.sources + other.sources, self.keys)

    def types(self) -> list[str]:
        return types_of(self.contents)

    def leaves(self, value: Any, state: State, rules: Rules) -> list[Operand]:
        now.heap.require_fresh(self.storage_of(value))
        return flatten(self.contents, self.parts_of(value, state)[0], state, rules)

    def fillers(self) -> list[Operand]:
        return _fillers_of(self.contents)

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        contents = build(self.contents, fresh, rules)
        copy = now.heap.born(
            self.kind() if self.kind in (list, dict, types.SimpleNamespace) else object.__new__(self.kind)
        )
        storage = now.heap.born(self.storage_of(copy))
        heap.assign(storage, contents if self.keys is None else dict(zip(self.keys, contents, strict=True)))
        now.heap.note_copy(storage, self.sources)
        if any(("unordered", id(each)) in now.scratch for each in self.sources):
            now.scratch["unordered", id(storage)] = now.scratch["moved", id(storage)] = storage
        if rules is ELEMENTS:
            now.heap.seal(storage)
        return copy

    def signature(self) -> Hashable:
        return self.key, signature(self.contents)


class Columns(Variant):
    """The contents of a list without a bound."""

    key = "columns"

    def __init__(self, element: Form) -> None:
        self.element = element

    def join(self, other: Columns, rules: Rules) -> Variant:
        return Columns(join(self.element, other.element, ELEMENTS))

    def types(self) -> list[str]:
        return ["int[]", *(f"{each}[]" for each in types_of(self.element))][bool(types_of(self.element)) :]

    def leaves(self, value: Any, state: State, rules: Rules) -> list[Operand]:
        if type(value) is Growing:
            _require_same_layout(value.element, self.element)
            return list(value.columns)
        rows = [element_leaves(self.element, each, state) for each in value]
        return [graph.listed(name[:-2], [row[i] for row in rows]) for i, name in enumerate(self.types())]

    def fillers(self) -> list[Operand]:
        return [graph.listed(name[:-2], []) for name in self.types()]

    def build(self, fresh: Fresh, rules: Rules) -> Any:
        return Growing([fresh(name) for name in self.types()], self.element)

    def signature(self) -> Hashable:
        return self.key, signature(self.element)


ELEMENTS = Rules(born_after=0, is_loose=True, is_loop=True)


def _layout(form: Form) -> Hashable:
    def of(variant: Variant) -> Hashable:
        parts = getattr(variant, "parts", [variant.contents] if isinstance(variant, Copy) else [])
        return variant.signature() if isinstance(variant, Same) else (variant.key, tuple(map(_layout, parts)))

    return tuple(map(of, form))


def _require_same_layout(old: Form, new: Form) -> None:
    if _layout(old) != _layout(new):
        refuse(
            "a list whose length depends on data gets items of another kind", "Give its items one type, rank and dtype"
        )


def with_element(contents: Growing, item: Any) -> tuple[Growing, list[Operand]]:
    """The contents, described so that they may hold `item`, and the leaves of the item."""
    state = now.heap.freeze()
    element = join(contents.element, as_element(describe(item, state)), ELEMENTS)
    _require_same_layout(contents.element, element)
    is_same = signature(element) == signature(contents.element)
    return contents if is_same else Growing(contents.columns, element), element_leaves(element, item, state)


def element_leaves(element: Form, item: Any, state: State) -> list[Operand]:
    return flatten(element, item, state, ELEMENTS) or [0]


def build_element(contents: Growing, leaves: list[Value]) -> Any:
    remaining = iter(leaves)
    return build(contents.element, lambda _: next(remaining), ELEMENTS)


def growing_from(items: tuple[Any, ...]) -> Growing:
    state = now.heap.freeze()
    columns = _as_columns([Record(tuple, [describe(each, state) for each in items])])
    return Growing(columns.leaves(items, state, ELEMENTS), columns.element)


def as_element(form: Form) -> Form:
    return generalised(form, ELEMENTS, lambda _: True)


def _as_columns(contents: Form) -> Columns:
    element: Form = []
    for variant in contents:
        general = _general(variant, ELEMENTS)
        for part in [general.element] if isinstance(general, Columns) else getattr(general, "parts", ()):
            element = join(element, as_element(part), ELEMENTS)
    return Columns(element)


def _general(variant: Variant, rules: Rules) -> Variant | None:
    """The variant of all values like this one; None if it is only itself."""
    if not isinstance(variant, Same):
        return variant
    value, state = variant.value, variant.state
    if type(value) is Lost or rules.depth > MAX_DEPTH:
        return Gone(value if type(value) is Lost else Lost("this value is nested too deeply to be merged"))
    if is_number(value):
        return NumberVariant(value) if kind_of(value) is not int or abs(bounds_of(value)[0]) <= 2**63 else None
    if isinstance(value, torch.Tensor):
        has_identity = bool(vars(value)) or isinstance(value, torch.nn.Parameter)
        has_history = value.grad_fn is not None and tensors.is_made_here(value)
        stays_apart = (has_identity or has_history) and not rules.is_loose and "has ended" not in now.scratch
        return None if stays_apart else TensorVariant(tensors.outline_of(value), rules)
    if type(value) is Growing:
        return Columns(value.element)
    if (parts := Record.parts_of(value)) is not None:
        kind = torch.Size if type(value) is Sizes else type(value)
        return Record(kind, [describe(each, state) for each in parts])
    if now.heap.birth(value) >= rules.born_after and _can_be_copied(value, rules):
        contents, keys = Copy.parts_of(value, state)
        return Copy(type(value), describe(contents, state), [Copy.storage_of(value)], keys)
    return None


def _can_be_copied(value: Any, rules: Rules) -> bool:
    kind = type(value)
    if kind in (list, dict):
        return rules.is_loop or not now.hints.keeps_lists_apart
    is_plain = is_transparent(kind) and not issubclass(kind, (*SEQUENCES, dict, tuple)) and kind.__dictoffset__ != 0
    return rules.is_loop and is_plain and not getattr(kind, "__slots__", None) and kind.__module__ != __package__


def describe(value: Any, state: State) -> Form:
    return [Same(option, state) for _, option in options_of(value)]


def generalised(form: Form, rules: Rules, is_passing: Callable[[Any], bool]) -> Form:
    """The form with nothing in it that `is_passing`: that will not be there when the form is used."""
    result: Form = []
    for variant in form:
        if isinstance(variant, Same) and is_passing(variant.value):
            value = variant.value
            lasts = now.heap.birth(value) < rules.born_after and not isinstance(value, Symbolic)
            reason = f"a {type(value).__name__} that one trip of a loop on data has made is used after that trip"
            variant = _general(variant, rules) or (variant if lasts else Gone(Lost(reason)))
        if isinstance(variant, Record):
            variant = Record(variant.kind, [generalised(part, rules.deeper(), is_passing) for part in variant.parts])
        elif rules.is_loose:
            variant = _loosened(variant)
        if isinstance(variant, Copy):
            contents = generalised(variant.contents, rules.deeper(), is_passing)
            variant = Copy(variant.kind, contents, variant.sources, variant.keys)
        result = join(result, [variant], rules)
    return result


def join(first: Form, second: Form, rules: Rules) -> Form:
    joined = list(first)
    for variant in second:
        position = _find(joined, variant, rules)
        if position is None:
            joined.append(variant)
            if now.has_gpu and _is_tensor(variant):
                made_on_cpu.note_paths([_model_of(each) for each in joined if _is_tensor(each)])
        elif not _are_same(joined[position], variant):
            old, new = _general(joined[position], rules), _general(variant, rules)
            assert old is not None
            joined[position] = old.join(new, rules)
    if len(joined) > MAX_OPTIONS and not rules.is_loose and any(_is_tensor(each) for each in joined):
        return join([], [_loosened(each) for each in joined], dataclasses.replace(rules, is_loose=True))
    return joined


def loosened(choice: Choice) -> Any:
    """Tensors that differ in their sizes alone, as one whose sizes follow the data."""
    state, rules = now.heap.freeze(), Rules(is_loose=True, origins=choice.tag.origins)
    form = join([], describe(choice, state), rules)
    if len(form) > 1:
        return choice
    leaves = iter(flatten(form, choice, state, rules))
    return build(form, lambda _: next(leaves), rules)  # type: ignore[arg-type,return-value]


def _is_tensor(variant: Variant) -> bool:
    return isinstance(variant, TensorVariant) or (isinstance(variant, Same) and isinstance(variant.value, torch.Tensor))


def _model_of(variant: Any) -> torch.Tensor:
    return variant.value if isinstance(variant, Same) else variant.outline.model


def _loosened(variant: Variant) -> Variant:
    return TensorVariant(variant.outline, ELEMENTS) if isinstance(variant, TensorVariant) else variant


def _are_same(a: Variant, b: Variant) -> bool:
    return isinstance(a, Same) and isinstance(b, Same) and are_identical(a.value, b.value)


def _find(form: Form, variant: Variant, rules: Rules) -> int | None:
    for position, each in enumerate(form):
        if _are_same(each, variant):
            return position
    if not form or (general := _general(variant, rules)) is None:
        return None
    return next((i for i, each in enumerate(form) if getattr(_general(each, rules), "key", None) == general.key), None)


def join_contents(first: Form, second: Form, rules: Rules) -> Form:
    """As `join`, for the contents of a list."""
    joined = join(first, second, rules)
    is_unbounded = any(isinstance(_general(each, rules), Columns) for each in joined)
    if len(joined) > (1 if is_unbounded else max(2, len(first)) if rules.is_loop else MAX_LENGTHS):
        if not rules.has_many_ends:
            prefer_known(rules.origins)
        now.scratch["rolls lists"] |= rules.has_many_ends
        return [_as_columns(joined)]
    return joined


def signature(form: Form) -> Hashable:
    return tuple(each.signature() for each in form)


def types_of(form: Form) -> list[str]:
    return ["int"] * (len(form) > 1) + [name for variant in form for name in variant.types()]


def _fillers_of(form: Form) -> list[Operand]:
    return [0] * (len(form) > 1) + [leaf for variant in form for leaf in variant.fillers()]


def _position_in(form: Form, value: Any, state: State, rules: Rules) -> int:
    same = Same(value, state)
    if len(form) == 1:
        return 0
    for each in rules, dataclasses.replace(rules, is_loose=True):
        if (position := _find(form, same, each)) is not None:
            return position
    return next(i for i, each in enumerate(form) if isinstance(each, Gone))


def options_of(value: Any) -> Iterator[tuple[list[tuple[Number, int]], Any]]:
    """What it may be, each with the tags that lead to it."""
    if type(value) is not Choice:
        yield [], value
        return
    for position, option in enumerate(value.options):
        for tags, inner in options_of(option):
            yield [(value.tag, position), *tags], inner


def flatten(form: Form, value: Any, state: State, rules: Rules) -> list[Operand]:
    """The leaves of `value`, which `form` describes."""
    chosen: list[list[Any]] = [[] for _ in form]
    for tags, option in options_of(value):
        chosen[_position_in(form, option, state, rules)].append((tags, option))
    leaves = []
    if len(form) > 1:
        positions = [(tags, [position]) for position, options in enumerate(chosen) for tags, _ in options]
        is_kept = type(value) is Choice and all(len(tags) == 1 and tags[0][1] == to for tags, (to,) in positions)
        leaves = [value.tag.value] if is_kept else _selected(["int"], positions)
    for variant, options in zip(form, chosen, strict=True):
        names = variant.types()
        if not names:
            continue
        cases: list[Any] = [(tags, lambda v=option: variant.leaves(v, state, rules)) for tags, option in options]  # noqa: B023
        if rules is ELEMENTS and len(form) > 1 and (type(value) is Choice or not cases):
            cases.append(([], variant.fillers))
        leaves += _selected(names, cases) if cases else [UNSET] * len(names)
    return leaves


def _selected(names: list[str], cases: list[tuple[list[tuple[Number, int]], Any]]) -> list[Operand]:
    """The leaves of the first case whose tags hold, or of the last. A case has its leaves, or a function for them."""
    (tags, leaves), *rest = cases
    if not rest:
        return leaves() if callable(leaves) else leaves
    holds: Any = True
    for tag, position in tags:
        holds = arithmetic.both(holds, arithmetic.compare("eq", tag, position))
    node = Node("prim::If", [operand(holds)], blocks=2)
    sides = []
    for block, side in zip(node.blocks, (cases[:1], rest), strict=True):
        with graph.inside(block):
            sides.append(_selected(names, side))
    return [node.add_result(*each) for each in zip(names, *sides, strict=True)]


def build(form: Form, fresh: Fresh, rules: Rules) -> Any:
    if len(form) == 1:
        return form[0].build(fresh, rules)
    tag = Number(fresh("int"), rules.origins, bounds=(0, len(form) - 1))
    tag.tag_of = now.scratch.get(tag.value)
    return Choice(tag, [variant.build(fresh, rules) for variant in form])


def is_made_in(block: Block, since: int, value: Any) -> bool:
    """Whether a trip of the loop with this body has made the value, or a part of it."""
    if type(value) is Number:
        return value.value.is_inside(block)
    if isinstance(value, torch.Tensor):
        return tensors.entry_of(value).value.is_inside(block)
    if (parts := Record.parts_of(value)) is not None:
        return any(is_made_in(block, since, each) for each in parts)
    return isinstance(value, Symbolic) or now.heap.birth(value) >= since
