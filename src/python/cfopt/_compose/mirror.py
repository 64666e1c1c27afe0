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
        self.unreadable: set[int] = set()  # The ids of what has changed in a way that is not mirrored.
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
            return self._made(tensor.requires_grad_(_native.needs_gradient(fake)), variable)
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
            self._write(container, key, each)

    def _write(self, container: Any, key: Any, variable: Variable) -> None:
        self.entries[id(container), key] = variable
        value = ABSENT if isinstance(variable, variables.DeletedVariable) else self.of(variable)
        if value is not ABSENT or key in heap.contents_of(container):
            heap.write_entry(container, key, value)

    def _items_of(self, variable: Variable) -> dict[Any, Variable]:
        pairs = variable.call_method(self._tx, "items", [], {}).unpack_var_sequence(self._tx)
        return {self.of(key): value for key, value in (each.unpack_var_sequence(self._tx) for each in pairs)}

    def _function(self, variable: Variable) -> Any:
        cells = variable.closure.items if variable.closure else []
        closure = self._made(tuple(self._made(types.CellType()) for _ in cells))
        function = self._made(types.FunctionType(variable.get_code(), variable.f_globals, closure=closure), variable)
        for own, cell in zip(closure, cells, strict=True):
            if self._changes.has_pending_mutation_of_attr(cell, "cell_contents") or cell.pre_existing_contents:
                self._write(own, None, self._changes.load_cell(cell))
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
            value = self._made(base.__new__(kind), variable)
            for name, each in self._changes.store_attr_mutations.get(variable, {}).items():
                self._write(self._made(_holder_of(value, name)) if _is_in_dict(value, name) else value, name, each)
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
        """Dynamo makes a change to an outer object only after its graph has run."""
        with contextlib.ExitStack() as undo:
            for variable, value in self._changed():
                if isinstance(value, dict | list) and type(value) in (dict, collections.OrderedDict, list):
                    self._change_contents(variable, value, undo)
                elif (
                    isinstance(value, (torch.Tensor, dict, *heap.SEQUENCES))
                    or variable not in self._changes.store_attr_mutations
                ):
                    self.unreadable.add(id(value))
                else:
                    self._change_attributes(variable, value, undo)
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

    def _change_contents(self, variable: Variable, container: Any, undo: contextlib.ExitStack) -> None:
        is_dict = isinstance(container, dict)
        items = self._items_of(variable) if is_dict else dict(enumerate(variable.unpack_var_sequence(self._tx)))
        contents = {key: self.of(each) for key, each in items.items()}
        undo.callback(heap.assign, container, heap.contents_of(container))
        heap.assign(container, contents if is_dict else tuple(contents.values()))
        self._note_items(self._made(container, variable), items.items())

    def _change_attributes(self, variable: Variable, owner: Any, undo: contextlib.ExitStack) -> None:
        for name, each in self._changes.store_attr_mutations[variable].items():
            if isinstance(variable, variables.NewGlobalVariable):
                container, key = self._tx.output.global_scope, name
            else:
                container, key = (owner, None) if type(owner) is types.CellType else (_holder_of(owner, name), name)
            old = heap.contents_of(container).get(key or 0, ABSENT)
            undo.callback(_restore, container, key, old)
            self._write(container, key, each)


def _is_in_dict(owner: Any, name: str) -> bool:
    is_slot = isinstance(getattr(type(owner), name, None), types.MemberDescriptorType)
    return bool(type(owner).__dictoffset__) and not is_slot and not isinstance(owner, type)


def _holder_of(owner: Any, name: str) -> Any:
    return object.__getattribute__(owner, "__dict__") if _is_in_dict(owner, name) else owner


def _restore(container: Any, key: Any, old: Any) -> None:
    if old is not ABSENT or (key or 0) in heap.contents_of(container):
        heap.write_entry(container, key, old)
