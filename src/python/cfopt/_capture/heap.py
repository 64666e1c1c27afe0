"""Python's mutable objects, as far as the program writes them, so that a path can be undone and taken up again.

A container is a cell, a dict, a list, a set, a deque, a class, an object with slots, or PyTorch's modes. An object's
attributes are those of its `__dict__`. Locals live in cells, so they need nothing of their own.
"""

from __future__ import annotations

import collections
import types
from dataclasses import dataclass
from typing import Any

import torch

from .session import now, refuse, restart_with
from .symbols import ABSENT

SEQUENCES = (list, set, collections.deque)


class Varying:
    """The one element of a sequence whose length depends on data. `contents` is a Choice of tuples, or Growing."""

    __slots__ = ("contents",)

    def __init__(self, contents: Any) -> None:
        self.contents = contents


class Modes:
    """PyTorch's switches, as a container."""

    DEVICES = ("cpu", "cuda")

    def read(self) -> dict[Any, Any]:
        autocast = {each: (torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in self.DEVICES}
        return {"grad mode": torch.is_grad_enabled(), "default dtype": torch.get_default_dtype(), **autocast}

    def write(self, modes: dict[Any, Any]) -> None:
        torch._C._set_grad_enabled(modes["grad mode"])
        torch._C._set_default_dtype(modes["default dtype"])
        for device in self.DEVICES:
            torch.set_autocast_enabled(device, modes[device][0])
            torch.set_autocast_dtype(device, modes[device][1])


MODES = Modes()


def base_of(container: Any, *kinds: type) -> Any:
    """Its methods do not run those that a subclass has put in their place."""
    return next(kind for kind in kinds if isinstance(container, kind))


def _slots_of(instance: Any) -> dict[str, Any]:
    members = (each for kind in type(instance).__mro__ for each in vars(kind).values())
    return {each.__name__: each for each in members if type(each) is types.MemberDescriptorType}


def contents_of(container: Any) -> Any:
    """A tuple, or what stands for one, for a sequence; otherwise a dict."""
    if type(container) is types.CellType:
        try:
            return {0: container.cell_contents}
        except ValueError:
            return {}
    if isinstance(container, dict):
        return dict(base_of(container, collections.OrderedDict, dict).items(container))
    if isinstance(container, SEQUENCES):
        items = tuple(base_of(container, *SEQUENCES).__iter__(container))
        return items[0].contents if len(items) == 1 and type(items[0]) is Varying else items
    if container is MODES:
        return MODES.read()
    if isinstance(container, type):
        return dict(vars(container))
    found = {}
    for name, slot in _slots_of(container).items():
        try:
            found[name] = slot.__get__(container)
        except AttributeError:
            continue
    return found


def varying_contents(sequence: Any) -> Any:
    """Its contents if it is a sequence whose length depends on data, and otherwise None."""
    if isinstance(sequence, SEQUENCES):
        base = base_of(sequence, *SEQUENCES)
        if base.__len__(sequence) == 1 and type(only := next(base.__iter__(sequence))) is Varying:
            return only.contents
    return None


def write_entry(container: Any, key: Any, value: Any) -> None:
    """Sets a key or an attribute, or with ABSENT deletes it."""
    if type(container) is types.CellType:
        container.cell_contents = value
        if value is ABSENT:
            del container.cell_contents
    elif isinstance(container, dict):
        base = base_of(container, collections.OrderedDict, dict)
        base.__delitem__(container, key) if value is ABSENT else base.__setitem__(container, key, value)
    else:
        base = type if isinstance(container, type) else object
        base.__delattr__(container, key) if value is ABSENT else base.__setattr__(container, key, value)


def assign(container: Any, contents: Any) -> None:
    if isinstance(container, SEQUENCES):
        base = base_of(container, *SEQUENCES)
        base.clear(container)
        items = contents if isinstance(contents, tuple) else [Varying(contents)]
        getattr(base, "update" if base is set else "extend")(container, items)
        return
    if container is MODES:
        MODES.write(contents)
        return
    old = contents_of(container)
    kept = [key for key in old if key in contents]
    is_in_order = not isinstance(container, dict) or kept == [*contents][: len(kept)]
    for key in [key for key in old if not is_in_order or key not in contents]:
        write_entry(container, key, ABSENT)
        del old[key]
    for key, value in contents.items():
        if old.get(key, ABSENT) is not value:
            write_entry(container, key, value)


class Snapshot:
    __slots__ = ("container", "contents")

    def __init__(self, container: Any) -> None:
        self.container, self.contents = container, contents_of(container)


@dataclass(frozen=True)
class State:
    """By id, the containers that differ from how they were first found."""

    snapshots: dict[int, Snapshot]
    time: int


class Heap:
    def __init__(self) -> None:
        self.clock = 0
        self.originals: dict[int, Snapshot] = {}
        self._births: dict[int, tuple[int, Any]] = {}
        self._current: dict[int, Snapshot] = {}
        self._dirty: dict[int, Any] = {}
        self._twins: dict[int, dict[int, Any]] = {}
        self._stale: set[int] = set()
        self._sealed: set[int] = set()

    def born(self, value: Any) -> Any:
        """Notes that the program has just made `value`."""
        self._births.setdefault(id(value), (self.clock, value))
        return value

    def born_with(self, value: Any, owner: Any) -> None:
        if id(owner) in self._births:
            self._births.setdefault(id(value), (self.birth(owner), value))

    def birth(self, value: Any) -> int:
        """The number of states that were taken before it was made; -1 if it is older than the call."""
        return self._births.get(id(value), (-1,))[0]

    def is_outer(self, value: Any) -> bool:
        return id(value) not in self._births

    def touch(self, container: Any) -> None:
        """Call it right before each write."""
        key = id(container)
        if key in self._sealed:
            refuse("this changes an item of a list whose length depends on data", "Change a copy, or append it later")
        if key in self._twins:
            self.require_fresh(container)
            self._stale |= self._twins[key].keys() - {key}
        self._track(container)

    def _track(self, container: Any) -> None:
        if self.birth(container) == self.clock:  # No state knows it yet.
            return
        if id(container) not in self.originals:
            self.originals[id(container)] = Snapshot(container)
        self._dirty[id(container)] = container

    def write(self, container: Any, key: Any, value: Any) -> None:
        self.touch(container)
        write_entry(container, key, now.inputs.as_assigned(container, key, value))

    def replace(self, container: Any, contents: Any) -> None:
        self.touch(container)
        assign(container, contents)

    def freeze(self) -> State:
        self._flush()
        self.clock += 1
        return State(dict(self._current), self.clock)

    def restore(self, state: State) -> None:
        self._flush()
        for key in differences(self._current, state.snapshots):
            snapshot = state.snapshots.get(key) or self.originals[key]
            assign(snapshot.container, snapshot.contents)
        self._current = dict(state.snapshots)

    def undo(self) -> None:
        """Leaves all that is older than the call as it was found. What is new may live on in a cache."""
        for snapshot in self.originals.values():
            if self.is_outer(snapshot.container):
                assign(snapshot.container, snapshot.contents)

    def overwrite(self, container: Any, contents: Any) -> None:
        """As `replace`, where it is no write of the program's."""
        self._track(container)
        assign(container, contents)

    def contents_in(self, state: State, container: Any) -> Any:
        snapshot = state.snapshots.get(id(container)) or self.originals.get(id(container))
        return contents_of(container) if snapshot is None else snapshot.contents

    def is_original(self, container: Any, key: Any, value: Any) -> bool:
        """Whether the container held `value` there before the call."""
        original = self.originals.get(id(container))
        return original is None or original.contents.get(key, ABSENT) is value

    def _flush(self) -> None:
        for key, container in self._dirty.items():
            self._current[key] = Snapshot(container)
        self._dirty.clear()

    def note_copy(self, copy: Any, sources: list[Any]) -> None:
        """A merge has made `copy` stand for each of `sources`. A write to one of them does not reach the others."""
        group = {id(copy): copy}
        for source in sources:
            group |= self._twins.get(id(source), {id(source): source})
        self._twins |= dict.fromkeys(group, group)

    def has_twins(self, container: Any) -> bool:
        return id(container) in self._twins

    def seal(self, container: Any) -> None:
        self._sealed.add(id(container))

    def require_fresh(self, container: Any) -> None:
        if id(container) in self._stale:
            restart_with(keeps_lists_apart=True)
            refuse(
                f"this {type(container).__name__} was made in a loop on data, and changed under another name",
                "Keep it under one name from trip to trip",
            )


def differences(a: dict[int, Snapshot], b: dict[int, Snapshot]) -> list[int]:
    """In the order of their first writes, so that equal programs give equal graphs."""
    changed = {key for key, _ in a.items() ^ b.items()}
    return [key for key in a | b if key in changed] if len(changed) > 1 else list(changed)
