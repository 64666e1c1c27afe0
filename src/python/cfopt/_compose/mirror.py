"""Python objects for what Dynamo knows at one point of its trace, so that a call can be captured there."""

from __future__ import annotations

import collections
import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.guards import _get_closure_vars
from torch._guards import GuardSource

from .. import _native, _trees
from .._capture import heap
from .._capture.effects import WHOLE
from .._capture.symbols import ABSENT, VALUE_TYPES

Variable = Any  # A VariableTracker of Dynamo's.


class Unknown:
    """Stands for what has no Python object. The call is refused only if it reads one."""

    def __init__(self, variable: Variable) -> None:
        self.what = type(variable).__name__.removesuffix("Variable")


def example_of(variable: Variable) -> Any:
    """The fake tensor or the symbol."""
    return variable.as_proxy().node.meta["example_value"]


def hint_of(size: Any) -> Any:
    if not isinstance(size, torch.SymInt | torch.SymFloat):
        return size
    return size.node.pytype(2 if size.node.hint is None else size.node.hint)


class Mirror:
    """What existed before the trace stands for itself, with the changes that Dynamo has put off."""

    def __init__(self, tx: Any) -> None:
        self._tx, self._changes = tx, tx.output.side_effects
        self._values: dict[int, tuple[Variable, Any]] = {}  # By the id of the variable.
        self.roots: dict[int, Any] = {}  # By id, the sources of what has one.
        self.made: dict[int, Variable | None] = {}  # By id: containers and stand-ins whose contents Dynamo answers for.
        self.entries: dict[tuple[int, Any], Variable] = {}  # By the id of a container, and a key.
        self.unreadable: set[Any] = set()  # Changes that are not mirrored: by id, or by id and attribute.
        self._kept: list[Any] = []

    def of(self, variable: Variable) -> Any:
        variable = variable.realize()
        if id(variable) not in self._values:
            self._values[id(variable)] = variable, self._of_new(variable)
        return self._values[id(variable)][1]

    def roots_in(self, tree: Any) -> Iterator[tuple[Any, Any]]:
        """Each with its source in front."""
        if id(tree) in self.roots:
            yield self.roots[id(tree)], tree
        else:
            for child in _trees.children_of(tree) or ():
                yield from self.roots_in(child)

    def _of_new(self, variable: Variable) -> Any:
        if isinstance(variable, variables.SymNodeVariable):
            symbol = variable.sym_num
            return bool(symbol) if isinstance(symbol, torch.SymBool) else hint_of(symbol)
        if isinstance(variable, variables.ConstantVariable) and type(variable.as_python_constant()) in VALUE_TYPES:
            return variable.as_python_constant()
        if (value := self._at_source(variable)) is not ABSENT:
            self.roots[id(value)] = variable.source
            return value
        if type(variable) is variables.TensorVariable:
            fake = example_of(variable)
            sizes, strides = (tuple(map(hint_of, each)) for each in (fake.shape, fake.stride()))
            tensor = torch.empty_strided(sizes, strides, dtype=fake.dtype, device=fake.device)
            with torch.enable_grad():
                tensor.requires_grad_(_native.needs_gradient(fake))
                tensor = tensor if fake.is_leaf else tensor.view_as(tensor)
            return self._set_attributes(variable, self._made(tensor, variable))
        if isinstance(variable, variables.NestedUserFunctionVariable):
            return self._function(variable)
        if isinstance(variable, variables.UserMethodVariable):
            method = types.MethodType(variable.fn, self.of(variable.obj))
            self.entries[id(method), "__self__"] = variable.obj
            return self._made(method, variable)
        if isinstance(variable, variables.FunctoolsPartialVariable):
            partial = functools.partial(self.of(variable.func), *self._sequence(list, variable.args))
            self._note_items(self._made(partial.args), enumerate(variable.args))
            self._fill(self._made(partial.keywords), variable.keywords)
            return self._made(partial, variable)
        return self._container(variable)

    def _at_source(self, variable: Variable) -> Any:
        source, output = variable.source, self._tx.output
        if source is None or source.guard_source in (
            GuardSource.CONSTANT,
            GuardSource.SYNTHETIC_LOCAL,
            GuardSource.TEMP_LOCAL,
        ):
            return ABSENT
        return eval(source.name, {**_get_closure_vars(), "L": output.local_scope, "G": output.global_scope})

    def _made(self, value: Any, variable: Variable | None = None) -> Any:
        self.made[id(value)] = variable
        self._kept.append(value)
        if variable is not None:
            self._values[id(variable)] = variable, value  # It may hold itself.
        return value

    def _note_items(self, container: Any, items: Any) -> None:
        self.entries |= {(id(container), key): each for key, each in items}

    def _sequence(self, make: Any, items: list[Variable]) -> Any:
        sequence = self._made(make([self.of(each) for each in items]))
        self._note_items(sequence, enumerate(items))
        return sequence

    def _fill(self, container: Any, items: dict[Any, Variable]) -> None:
        for key, each in items.items():
            _store(*self._entry(container, key, each))

    def _entry(self, container: Any, key: Any, variable: Variable) -> tuple[Any, Any, Any]:
        self.entries[id(container), key] = variable
        return container, key, ABSENT if isinstance(variable, variables.DeletedVariable) else self.of(variable)

    def _items_of(self, variable: Variable) -> dict[Any, Variable]:
        pairs = variable.call_method(self._tx, "items", [], {}).unpack_var_sequence(self._tx)
        return {self.of(key): value for key, value in (each.unpack_var_sequence(self._tx) for each in pairs)}

    def _function(self, variable: Variable) -> Any:
        cells = variable.closure.items if variable.closure else []
        closure = self._made(tuple(self._made(types.CellType()) for _ in cells))
        function = self._made(types.FunctionType(variable.get_code(), variable.f_globals, closure=closure), variable)
        for own, cell in zip(closure, cells, strict=True):
            if self._changes.has_pending_mutation_of_attr(cell, "cell_contents") or cell.pre_existing_contents:
                _store(*self._entry(own, None, self._changes.load_cell(cell)))
        function.__defaults__ = variable.defaults and self.of(variable.defaults)
        function.__kwdefaults__ = variable.kwdefaults and self.of(variable.kwdefaults)
        return function

    def _container(self, variable: Variable) -> Any:
        try:
            kind = variable.python_type()
        except NotImplementedError:
            return self._made(Unknown(variable))
        if issubclass(kind, tuple) or kind is list:
            items = variable.unpack_var_sequence(self._tx)
            if kind is torch.Size:
                return torch.Size(
                    [each.evaluate_expr() if hasattr(each, "sym_num") else self.of(each) for each in items]
                )
            return self._made(self._sequence(getattr(kind, "_make", kind), items), variable)
        if isinstance(variable, variables.UserDefinedObjectVariable) and self._is_new(variable):
            base = next(
                each
                for each in (collections.OrderedDict, dict, types.SimpleNamespace, object)
                if issubclass(kind, each)
            )
            if issubclass(kind, heap.SEQUENCES):
                return self._made(Unknown(variable))
            value = self._set_attributes(variable, self._made(base.__new__(kind), variable))
        elif kind in (dict, collections.OrderedDict):
            value = self._made(kind(), variable)
        elif variable.is_python_constant():
            return variable.as_python_constant()
        else:
            return self._made(Unknown(variable))
        if isinstance(value, dict):
            self._fill(value, self._items_of(variable))
        return value

    @staticmethod
    def _is_new(variable: Variable) -> bool:
        return isinstance(variable.mutation_type, variables.base.AttributeMutationNew)

    @contextlib.contextmanager
    def with_changes(self) -> Iterator[None]:
        """Dynamo makes a change to an outer object only after its graph has run.

        A source tells where a value lay before any change, so all are mirrored before the first is made.
        """
        changes = [each for variable, value in self._changed() for each in self._changes_to(variable, value)]
        with contextlib.ExitStack() as undo:
            for container, key, new in changes:
                old = heap.contents_of(container)
                undo.callback(_store, container, key, old if key is WHOLE else old.get(key or 0, ABSENT))
                _store(container, key, new)
            yield

    def _changed(self) -> list[tuple[Variable, Any]]:
        root = self._tx.output.root_tx
        cells = zip(root.f_code.co_freevars, root.closure or (), strict=False)
        own_cells = {id(root.symbolic_locals.get(name)): cell for name, cell in cells}
        tracked = ((self._changes.id_to_variable.get(id(each)), each) for each in self._changes.keepalive)
        new = variables.base.AttributeMutationNew, variables.base.ValueMutationNew
        swapped = self._changes.ignore_mutation_on_these_variables  # By functional_call, which will swap them back.
        return [
            (variable, own_cells.get(id(variable), value))
            for variable, value in tracked
            if variable is not None and not isinstance(variable.mutation_type, new)
            if variable in swapped or self._changes.is_modified(variable)
        ]

    def _changes_to(self, variable: Variable, value: Any) -> Iterator[tuple[Any, Any, Any]]:
        if type(value) in (dict, collections.OrderedDict, list):
            is_dict = isinstance(value, dict)
            items = self._items_of(variable) if is_dict else dict(enumerate(variable.unpack_var_sequence(self._tx)))
            contents = {key: self.of(each) for key, each in items.items()}
            self._note_items(self._made(value, variable), items.items())
            yield value, WHOLE, contents if is_dict else tuple(contents.values())
        elif isinstance(value, (dict, *heap.SEQUENCES)) or variable not in self._changes.store_attr_mutations:
            self.unreadable.add(id(value))
        else:
            yield from self._changed_attributes(variable, value)

    def _changed_attributes(self, variable: Variable, owner: Any) -> Iterator[tuple[Any, Any, Any]]:
        for name, each in self._changes.store_attr_mutations.get(variable, {}).items():
            if isinstance(owner, torch.Tensor) and hasattr(torch.Tensor, name):
                self.unreadable.add((id(owner), name))
            elif isinstance(variable, variables.NewGlobalVariable):
                yield self._entry(self._tx.output.global_scope, name, each)
            elif type(owner) is types.CellType:
                yield self._entry(owner, None, each)
            else:
                yield self._entry(_holder_of(owner, name), name, each)

    def _set_attributes(self, variable: Variable, made: Any) -> Any:
        for container, key, value in self._changed_attributes(variable, made):
            _store(container if container is made else self._made(container), key, value)
        return made


def _is_in_dict(owner: Any, name: str) -> bool:
    is_slot = isinstance(getattr(type(owner), name, None), types.MemberDescriptorType)
    return bool(type(owner).__dictoffset__) and not is_slot and not isinstance(owner, type)


def _holder_of(owner: Any, name: str) -> Any:
    return object.__getattribute__(owner, "__dict__") if _is_in_dict(owner, name) else owner


def _store(container: Any, key: Any, value: Any) -> None:
    if key is WHOLE:
        heap.assign(container, value)
    elif value is not ABSENT or (key or 0) in heap.contents_of(container):
        heap.write_entry(container, key, value)
