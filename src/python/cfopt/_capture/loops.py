"""Loops. One runs trip by trip in Python until its end depends on data, or it grows long. It then starts again as a
loop of the graph, whose body is run until the variables that it changes, and their forms, have settled."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import arithmetic, forms, graph, heap, iteration, merging, paths
from .forms import Form, Rules
from .graph import UNBOUNDED, Node
from .heap import SEQUENCES
from .paths import Jump, Path
from .session import now, refuse, restart_with
from .symbols import ABSENT, DATA, SIZES, WORLDS, Choice, Number, Span, bounds_of, operand, origins_of

MAX_UNROLLED_NODES = 256  # A loop that Python could finish becomes one of the graph once it has made this many.
MAX_ROLLED_TRIPS = 4  # With no more trips than this to come, it does not.
MAX_UNROLLED_TRIPS = 64  # Of a loop that the data may end, for the sake of a counter that Python has to know.
MAX_FORKED_TRIPS = 300  # Each nests the next, and TorchScript's passes recurse.
MAX_PASSES = 12


@dataclass
class Loop:
    site: Any  # Its syntax, to which `run` adds the calls that lead there. It is the same on each attempt.
    trip: Callable[[Any], None]  # Takes the trip's number. It handles `continue`.
    test: paths.Thunk | None = None  # Before each trip.
    count: Any = UNBOUNDED
    is_finite: bool = False  # It goes over a sequence whose items have to be known.
    is_peeled: bool = False  # Its first trip has been made apart.


class _Mark:
    """A point to which capture can go back."""

    def __init__(self) -> None:
        self.path, self.block = Path.here(), now.block
        self.nodes, self.exits = len(now.block.nodes), len(now.exits)

    def go_back(self) -> None:
        del self.block.nodes[self.nodes :], now.exits[self.exits :]
        self.path.resume()


def run(loop: Loop) -> None:
    """Returns on the paths where the loop ends by itself. The caller lands `break`."""
    loop.site = loop.site, *(frame.at for frame in now.frames)
    if bounds_of(loop.count)[1] <= 0:
        return None
    if type(loop.count) is Number or loop.site in now.hints.endless:
        return _Rolled(loop, origins_of(loop.count) or DATA).run()
    may_roll = loop.site not in now.hints.fixed and not (loop.is_finite and loop.count == UNBOUNDED)
    start = _Mark() if may_roll or loop.test else None
    if may_roll and (origins := now.inner_loops.get((loop.site, loop.count))):
        return _Rolled(loop, origins).run()
    trips, forked, made, exits, refusals = 0, 0, now.tensors.operators, len(now.exits), len(now.refusals)
    while trips < loop.count and len(now.refusals) == refusals:
        goes_on = True if loop.test is None else paths.known(loop.test())
        if goes_on is False:
            break
        if goes_on is True:
            loop.trip(trips)
            trips += 1
        has_forked = goes_on is not True or any(isinstance(each.signal, Jump) for each in now.exits[exits:])
        exits, forked = len(now.exits), forked + has_forked
        if (origins := _reason_to_roll(loop, goes_on, has_forked, trips, made, may_roll)) and start is not None:
            start.go_back()
            if any(block.owner and block.owner.kind == "prim::Loop" for block in now.block.lineage()):
                now.inner_loops[loop.site, loop.count] = origins
            return _Rolled(loop, origins, has_forked and now.hints.most_ends < loop.count < UNBOUNDED).run()
        if forked > MAX_UNROLLED_TRIPS and loop.count == UNBOUNDED and not loop.is_finite:
            restart_with(endless=now.hints.endless | {loop.site})
        if forked > MAX_FORKED_TRIPS:
            refuse(
                f"this loop cannot stay a loop, and the data may end it in any of over {MAX_FORKED_TRIPS} trips",
                "Loop over a range or over the rows of a tensor",
            )
    return None


def _reason_to_roll(
    loop: Loop, goes_on: Any, has_forked: bool, trips: int, made: int, may_roll: bool
) -> frozenset[Any] | None:
    """The origins of the loop's counter, if it is to stay a loop."""
    if goes_on is not True:
        return goes_on.origins
    if not may_roll or loop.count - trips <= (0 if has_forked else MAX_ROLLED_TRIPS):
        return None
    if has_forked:
        return (
            frozenset({loop.site})
            if loop.count <= MAX_UNROLLED_TRIPS or loop.count == UNBOUNDED and loop.test is None
            else DATA
        )
    size = now.tensors.operators - made
    expected = size * (loop.count if loop.count < UNBOUNDED else trips / 4) / trips
    return frozenset({loop.site}) if expected > MAX_UNROLLED_NODES and trips > 1 else None


def _peel(loop: Loop) -> None:
    message = "this loop sets its state up in its first trip, and cannot follow a length of 0. Test for that before"
    graph.require(operand(arithmetic.compare("gt", loop.count, 0)), message)
    loop.trip(0)
    rest = arithmetic.ring("sub", loop.count, 1)
    run(Loop(loop.site, lambda trip: loop.trip(arithmetic.ring("add", trip, 1)), count=rest, is_peeled=True))


class _Rolled:
    def __init__(self, loop: Loop, origins: frozenset[Any], has_many_ends: bool = False) -> None:
        self.loop, self.origins, self.has_many_ends = loop, origins, has_many_ends
        self.carried: dict[tuple[int, Any], tuple[Any, Form]] = {}  # By the container's id and the key.

    def run(self) -> None:
        loop = self.loop
        enters = True if loop.test is None else paths.known(loop.test())
        if enters is False:
            return None
        self.origins |= origins_of(enters)
        if type(loop.count) is int and loop.count <= MAX_FORKED_TRIPS:
            now.rolled.append(loop.site)
        now.rolled += self.origins - DATA
        start, refusals = _Mark(), len(now.refusals)
        self.rules = Rules(start.path.state.time, True, True, self.origins, self.has_many_ends)
        for _ in range(MAX_PASSES):
            node = Node("prim::Loop", [operand(loop.count), operand(enters)], blocks=1)
            constants = now.tensors.constants_lost_since(start.path.state.time)
            with graph.inside(node.blocks[0]):
                end = paths.run_to_end(lambda: self._trip(node))  # noqa: B023
            has_settled = end is None or not self._widen(node, start.path, end)
            is_sure = constants == now.tensors.constants_lost_since(start.path.state.time)
            if (has_settled and is_sure) or len(now.refusals) > refusals:
                break
            start.go_back()
        else:
            refuse(
                "the types of this loop's variables do not settle", "Give each one type, rank and dtype on every trip"
            )
        if len(now.refusals) > refusals:
            start.go_back()
            return None
        if self._should_peel():
            start.go_back()
            return _peel(loop)
        return self._close(node, start.path, end, enters is True and bounds_of(loop.count)[0] > 0)

    def _should_peel(self) -> bool:
        """Whether a stored loop over a dynamic size sets its state up in its first trip, as from `total = 0`."""
        if not now.is_stored or self.loop.test or self.loop.is_peeled or origins_of(self.loop.count) != SIZES:
            return False
        held = [form for container, form in self.carried.values() if not isinstance(container, SEQUENCES)]
        return any(sum(getattr(each, "value", None) is not ABSENT for each in form) > 1 for form in held)

    def _trip(self, node: Node) -> Any:
        (body,), loop = node.blocks, self.loop
        last = min(bounds_of(loop.count)[1] - 1, forms.COUNTER_BOUND)
        counter = Number(body.add_input("int"), self.origins, [min(each, last) for each in WORLDS], (0, last))
        self._assign(body.add_input)
        loop.trip(counter)
        return True if loop.test is None else loop.test()

    def _assign(self, fresh: forms.Fresh) -> None:
        for (_, key), (container, form) in self.carried.items():
            value = forms.build(form, fresh, self.rules)
            if isinstance(container, SEQUENCES):
                now.heap.overwrite(container, value)
            else:
                now.heap.overwrite(container, heap.contents_of(container) | {key: value})

    def _value_in(self, path: Path, container: Any, key: Any) -> Any:
        contents = now.heap.contents_in(path.state, container)
        return contents if isinstance(container, SEQUENCES) else merging.entry_in(container, contents, key)

    def _widen(self, node: Node, start: Path, end: Path) -> bool:
        """Takes in what the trip has changed. Tells whether that was news."""
        origins = self.origins | origins_of(end.value)
        is_news, self.origins = origins != self.origins, origins
        self.rules = dataclasses.replace(self.rules, origins=origins)

        def is_passing(value: Any) -> bool:
            return forms.is_made_in(node.blocks[0], start.state.time, value)

        for changed in heap.differences(start.state.snapshots, end.state.snapshots):
            container = now.heap.originals[changed].container
            if now.heap.birth(container) >= start.state.time:
                continue
            before, after = (now.heap.contents_in(each.state, container) for each in (start, end))
            if isinstance(container, SEQUENCES):
                keys = [] if merging.are_same_contents(before, after) else [None]
            else:
                keys = merging.changed_keys(container, before, after)
            for key in keys:
                if (changed, key) not in self.carried:
                    self.carried[changed, key] = (
                        container,
                        forms.describe(self._value_in(start, container, key), start.state),
                    )
                    is_news = True
        for (place, key), (container, old) in self.carried.items():
            new = forms.describe(self._value_in(end, container, key), end.state)
            join = forms.join_contents if isinstance(container, list) else forms.join
            form = join(old, forms.generalised(new, self.rules, is_passing), self.rules)
            is_news |= forms.signature(form) != forms.signature(old)
            self.carried[place, key] = container, form
        return is_news

    def _close(self, node: Node, start: Path, end: Path | None, is_entered: bool) -> None:
        (body,) = node.blocks
        now.facts = start.facts
        node.block.nodes.remove(node)
        for (_, key), (container, form) in self.carried.items():
            node.inputs += forms.flatten(form, self._value_in(start, container, key), start.state, self.rules)
        node.block.nodes.append(node)
        node.outputs = [graph.Value(each.type, node) for each in body.inputs[1:]]
        now.scratch[node] = self.origins
        if end is None:
            body.outputs = [False, *body.inputs[1:]]
            if is_entered:
                raise paths.Ended
        else:
            body.outputs = [operand(end.value)]
            with graph.inside(body):
                for (_, key), (container, form) in self.carried.items():
                    body.outputs += forms.flatten(form, self._value_in(end, container, key), end.state, self.rules)
        # The last trip's own values say more than the forms do, but there may have been no trip.
        (end if end is not None and is_entered else start).resume()
        now.facts = start.facts
        if not is_entered:
            results = iter(node.outputs)
            self._assign(lambda _: next(results))


def over(iterable: Any, site: Any, visit: Callable[[Any], None], cursor: Any = None) -> None:
    """A `for` loop. `cursor` is the iterator, if there is one already."""
    span: Span | None = iteration.span_of(iterable if cursor is None else cursor)
    if span is not None:
        return run(Loop(site, lambda trip: visit(span.item(trip)), count=span.length))
    iterator, exhausted = iteration.iterate(iterable) if cursor is None else cursor, object()
    if type(iterator) is Choice and cursor is None:
        return paths.split(iterator, lambda each: over(None, site, visit, each))
    if iteration.span_of(iterator) is not None:
        return over(None, site, visit, iterator)
    if isinstance(iterator, iteration.Cursor):
        return run(Loop(site, lambda _: visit(iterator.take()), iterator.has_more, is_finite=True))

    def leave(_: Any) -> None:
        raise Jump(exhausted)

    def trip(_: Any) -> None:
        visit(paths.catch(StopIteration, lambda: iteration.advance(iterator), leave))

    return paths.landing(exhausted, lambda: run(Loop(site, trip)))
