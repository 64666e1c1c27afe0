"""Branches on data, and the paths that leave them early.

Each side of a branch runs from the same state, and the states that they end in are merged. A side that returns,
breaks or raises is parked as an Exit instead, and the other goes on as if there had been no branch. Where the jump
lands, the code after each Exit is put under the opposite condition, and the parked states are merged.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from . import arithmetic, merging
from .graph import Block, Node, inside
from .heap import State
from .session import Refusal, now, place
from .symbols import ABSENT, Choice, Lost, Number, may_lack, operand, origins_of

Thunk = Callable[[], Any]
Facts = tuple[Hashable, bool, Any] | None  # A condition's key, its value on this path, and the facts before it.


class Jump(BaseException):
    """`return`, `break`, `continue` or `yield`, on its way to the `landing` for `target`."""

    def __init__(self, target: Any, value: Any = None, suspends: bool = False) -> None:
        self.target, self.value = target, value
        self.suspends = suspends  # It leaves `with` and `finally` as they are.


class Ended(BaseException):
    """Every path through here has been parked."""


@dataclass
class Path:
    state: State
    facts: Facts
    value: Any

    @staticmethod
    def here(value: Any = None) -> Path:
        return Path(now.heap.freeze(), now.facts, value)

    def resume(self) -> Any:
        now.heap.restore(self.state)
        now.facts = self.facts
        return self.value


@dataclass
class Exit:
    signal: BaseException  # A Jump, or the program's exception.
    path: Path
    node: Node


def known(condition: Any) -> Any:
    """A bool if this path has decided the condition."""
    facts = now.facts if type(condition) is Number else None
    while facts is not None:
        if facts[0] == condition.key:
            return facts[1]
        facts = facts[2]
    return condition


def note_place(error: BaseException) -> None:
    """Remembers the line that raised it, while the frames unwind."""
    now.scratch.setdefault(("raised", id(error)), (place(), error))


def park(signal: BaseException) -> None:
    node = Node("exit", [])
    node.place = now.scratch.get(("raised", id(signal)), (node.place,))[0]
    now.exits.append(Exit(signal, Path.here(signal.value if isinstance(signal, Jump) else None), node))


def run_to_end(body: Thunk) -> Path | None:
    """None if no path reaches the end."""
    depth = len(now.frames)
    try:
        return Path.here(body())
    except (Jump, Exception) as signal:
        park(signal)
    except Ended:
        pass
    except Refusal as refusal:
        if refusal.is_fatal:
            raise
        del now.frames[depth:]
    return None


def branch(condition: Any, then: Thunk, otherwise: Thunk) -> Any:
    """`condition` is a bool, known or not."""
    condition = known(condition)
    if type(condition) is not Number:
        return then() if condition else otherwise()
    node, start = Node("prim::If", [condition.value], blocks=2), Path.here()
    ends = []
    for block, side, truth in zip(node.blocks, (then, otherwise), (True, False), strict=True):
        start.resume()
        now.facts = condition.key, truth, start.facts
        with inside(block):
            ends.append(run_to_end(side))
    now.scratch[node] = condition, start.state.time
    first, second = ends
    if first is not None and second is not None:
        return _merged(node, first, second).resume()
    if (survivor := first or second) is None:
        raise Ended
    block = node.blocks[first is None]
    now.block.adopt(block.nodes)
    block.nodes = []
    return survivor.resume()


def fail_if(condition: Any, error: Callable[[], Exception]) -> None:
    def fail() -> None:
        raise error()

    branch(condition, fail, lambda: None)


def split(value: Any, use: Callable[[Any], Any]) -> Any:
    """`use(value)`, for each of its options if it is a Choice."""
    if type(value) is Lost:
        value.needed()
    if type(value) is not Choice:
        return use(value)

    def from_option(position: int) -> Any:
        if position == len(value.options) - 1:
            return split(value.options[position], use)
        is_this = arithmetic.compare("eq", value.tag, position)
        return branch(is_this, lambda: split(value.options[position], use), lambda: from_option(position + 1))

    return from_option(0)


def by_option(use: Callable[..., Any]) -> Callable[..., Any]:
    """`use`, for each option of its first argument."""
    return lambda first, /, *rest, **options: split(first, lambda each: use(each, *rest, **options))


def unless_absent(value: Any, use: Callable[[Any], Any], otherwise: Thunk) -> Any:
    if not may_lack(value):
        return use(value)
    return split(value, lambda each: otherwise() if each is ABSENT else use(each))


def pick(index: Any, low: int, high: int, use: Callable[[int], Any]) -> Any:
    """`use(index)`, for each value from `low` to `high` that it may have."""
    if type(index) is not Number or low == high:
        return use(low if type(index) is Number else index)
    middle = (low + high + 1) // 2
    is_below = arithmetic.compare("lt", index, middle)
    return branch(is_below, lambda: pick(index, low, middle - 1, use), lambda: pick(index, middle, high, use))


def landing(target: Any, body: Thunk) -> Any:
    """The value of `body`, or of a Jump to `target` from inside it."""
    block, start, parked = now.block, len(now.block.nodes), len(now.exits)

    def waiting() -> list[Exit]:
        return [each for each in now.exits[parked:] if isinstance(each.signal, Jump) and each.signal.target is target]

    try:
        value = body()
        if len(now.exits) == parked or not waiting():
            return value
        park(Jump(target, value))
    except (Jump, Exception) as signal:
        if len(now.exits) > parked and waiting():
            park(signal)
        elif isinstance(signal, Jump) and signal.target is target:
            return signal.value
        else:
            raise
    except Ended:
        if not waiting():
            raise
    arrivals = {each.node: each.path for each in waiting()}
    now.exits[parked:] = [each for each in now.exits[parked:] if each.node not in arrivals]
    path = _Join(arrivals).seal(block, start)[1]
    assert path is not None
    return path.resume()


def intercept(body: Thunk, react: Callable[[BaseException | None, Any], Any], cares: Callable[[Any], bool]) -> Any:
    """Runs `react(signal, value)` on each path that leaves `body`: normally, or by a signal that it `cares` for."""
    parked, end = len(now.exits), object()

    def run() -> Any:
        signal, value = None, None
        try:
            value = body()
        except (Jump, Exception) as caught:
            signal = caught
        except Ended:
            return react_to_parked()
        if not any(cares(each.signal) for each in now.exits[parked:]):
            if signal is not None and not cares(signal):
                raise signal
            return react(signal, value)
        park(signal or Jump(end, value))
        return react_to_parked()

    def react_to_parked() -> Any:
        left = now.exits[parked:]
        del now.exits[parked:]
        for each in left:
            is_normal = isinstance(each.signal, Jump) and each.signal.target is end
            if not is_normal and not cares(each.signal):
                now.exits.append(each)
                continue
            each.node.block.nodes.remove(each.node)
            with inside(each.node.block):
                value = each.path.resume()
                signal = None if is_normal else each.signal
                if path := run_to_end(lambda: react(signal, value)):  # noqa: B023
                    now.exits.append(Exit(Jump(end), path, Node("exit", [])))
        raise Ended

    return landing(end, run)


def catch(kind: type[Exception], body: Thunk, handler: Callable[[Any], Any]) -> Any:
    """`try` and `except`, for capture's own use."""

    def react(error: BaseException | None, value: Any) -> Any:
        return value if error is None else handler(error)

    return intercept(body, react, lambda signal: isinstance(signal, kind))


def _merged(node: Node, first: Path, second: Path) -> Path:
    condition, forked_at = now.scratch[node]
    now.facts = None  # They are those of some other path than the two.
    value = merging.merge_paths(node, condition, forked_at, (first.state, second.state), (first.value, second.value))
    earlier = set()
    facts = first.facts
    while facts is not None:
        earlier.add(id(facts))
        facts = facts[2]
    facts = second.facts
    while facts is not None and id(facts) not in earlier:
        facts = facts[2]
    return Path(now.heap.freeze(), facts, value)


def _never_ends(block: Block) -> bool:
    last = block.nodes[-1] if block.nodes else None
    return last is not None and (
        last.kind == "exit" or (last.kind == "prim::If" and all(map(_never_ends, last.blocks)))
    )


class _Join:
    """Brings together the paths that have jumped to one place."""

    def __init__(self, arrivals: dict[Node, Path]) -> None:
        self.arrivals = arrivals
        self.jumping = {*arrivals, *(block.owner for node in arrivals for block in node.block.lineage())}

    def seal(self, block: Block, start: int = 0) -> tuple[Any, Path | None]:
        """Keeps the code after a jump from running. Gives whether one was taken, and the state if so."""
        position = next((i for i, each in enumerate(block.nodes[start:], start) if each in self.jumping), None)
        if position is None:
            return False, None
        node, rest = block.nodes[position], block.nodes[position + 1 :]
        del block.nodes[position + 1 :]
        if node in self.arrivals:
            del block.nodes[position]
            return True, self.arrivals[node]
        if node.kind == "prim::If" and not node.outputs and sum(ends := list(map(_never_ends, node.blocks))) == 1:
            node.blocks[ends[0]].adopt(rest)
            rest = []
        is_loop = node.kind == "prim::Loop"
        has_jumped, path = self._seal_loop(node) if is_loop else self._joined(node, *map(self.seal, node.blocks))
        if not rest:
            return has_jumped, path
        assert path is not None
        with inside(block):
            guard = Node("prim::If", [operand(has_jumped)], blocks=2)
        guard.place, now.scratch[guard] = node.place, (has_jumped, path.state.time)
        guard.blocks[1].adopt(rest)
        return self._joined(guard, (True, path), self.seal(guard.blocks[1]))

    @staticmethod
    def _joined(node: Node, first: tuple[Any, Path | None], second: tuple[Any, Path | None]) -> tuple[Any, Path | None]:
        has_jumped = merging.merge_flags(node, now.scratch[node][0], first[0], second[0])
        return has_jumped, _merged(node, first[1], second[1]) if first[1] and second[1] else first[1] or second[1]

    def _seal_loop(self, node: Node) -> tuple[Any, Path | None]:
        (body,) = node.blocks
        has_jumped, path = self.seal(body)
        with inside(body):
            stays = operand(arithmetic.negate(has_jumped))
            if body.outputs[0] is not True and stays is not False:
                stays = Node("aten::__and__", [stays, body.outputs[0]], ["bool"]).outputs[0]
            body.outputs[0] = stays
        for added in body.nodes[-2:]:
            added.place = added.place if added.blocks or added.outputs[:1] != [stays] else node.place
        origins = origins_of(has_jumped) | now.scratch[node]
        return Number(node.add_carry("bool", False, operand(has_jumped)), origins), path
