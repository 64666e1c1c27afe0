"""The parameters and the result of a stored graph, as TorchScript types them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .. import _trees
from .._errors import Error, Refused
from . import arithmetic, containers, dict_order, forms, graph, heap, results, tensors
from .attempts import Request
from .emission import type_named
from .graph import Node, Operand, Value
from .session import now, refuse
from .symbols import ABSENT, Choice, Growing, Symbolic, is_number, kind_of, operand

_C: Any = torch._C


def require_fit(request: Request) -> None:
    for argument, name in zip(request.args, request.parameter_names(), strict=True):
        _type_of_argument(argument, name)
    if (signature := request.signature()) is None:
        return
    try:
        signature.bind(*request.args)
    except TypeError:
        raise Error(
            f"{len(request.args)} arguments were given, but the model takes: {', '.join(signature.parameters)}."
        ) from None


def _parts(value: Any, name: str) -> Iterator[tuple[Any, Any, str]]:
    """Each with its key, and its name as inputs.py gives it."""
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield key, each, f"{name}[{key!r}]"


class DynamicSizes:
    """Reads `dynamic_shapes`. Without `takes_auto`, a Dim.AUTO is static."""

    def __init__(self, request: Request, dynamic_shapes: Any, takes_auto: bool) -> None:
        self.dims: dict[int, set[int]] = {}
        self.numbers: set[str] = set()
        self.all_numbers: set[str] = set()
        self._static = [None, torch.export.Dim.STATIC, *[torch.export.Dim.AUTO] * (not takes_auto)]
        names = request.parameter_names()
        if isinstance(dynamic_shapes, dict):
            if unknown := dynamic_shapes.keys() - names:
                raise Error(
                    f"dynamic_shapes names {min(map(repr, unknown))}, but the arguments are: {', '.join(names)}."
                )
            dynamic_shapes = [dynamic_shapes.get(name) for name in names]
        if dynamic_shapes is not None and (
            not isinstance(dynamic_shapes, tuple | list) or len(dynamic_shapes) != len(names)
        ):
            raise Error(f"dynamic_shapes must be a dict, or a tuple with an entry for each of: {', '.join(names)}.")
        for i, (argument, name) in enumerate(zip(request.args, names, strict=True)):
            self._read(argument, dynamic_shapes and dynamic_shapes[i], name)

    def _is_dynamic(self, size: Any) -> bool:
        return not isinstance(size, int) and size not in self._static

    def _read(self, value: Any, spec: Any, name: str) -> None:
        if type(value) in (int, float):
            self.all_numbers.add(name)
            self.numbers |= {name} if self._is_dynamic(spec) else set()
            return
        if spec is not None and not isinstance(spec, dict | tuple | list):
            raise Error(f"dynamic_shapes has {spec!r} for {name}; give a dict or a tuple of dimensions, or None.")
        entries = spec if isinstance(spec, dict) else dict(enumerate(spec or ()))
        if isinstance(value, torch.Tensor):
            if wrong := [dim for dim in entries if type(dim) is not int or not -value.dim() <= dim < value.dim()]:
                raise Error(f"dynamic_shapes names dimension {wrong[0]!r} of {name}, which has {value.dim()}.")
            self.dims[id(value)] = {dim % value.dim() for dim, size in entries.items() if self._is_dynamic(size)}
        elif _trees.children_of(value) is not None:
            for key, each, inner in _parts(value, name):
                self._read(each, entries.get(key), inner)


def _one_type(types: list[Any]) -> Any:
    """None if there is none."""
    present = [each for each in types if each != _C.NoneType.get()]
    if not present:
        return types[0] if types else type_named("Tensor")
    if any(each != present[0] for each in present):
        return None
    return present[0] if len(present) == len(types) else _C.OptionalType(present[0])


def _type_of_argument(value: Any, name: str) -> Any:
    if isinstance(value, torch.Tensor) or type(value) in (bool, int, float, str):
        return type_named("Tensor" if isinstance(value, torch.Tensor) else type(value).__name__)
    if value is None or callable(value):
        return _C.NoneType.get()
    if not isinstance(value, tuple | list | dict):
        raise Refused(
            f"the argument {name} is a {type(value).__name__}, which TorchScript cannot take. "
            "Pass its tensors, or bind it with functools.partial."
        )
    types = [_type_of_argument(each, inner) for _, each, inner in _parts(value, name)]
    if isinstance(value, tuple):
        return _C.TupleType(types)
    element = _one_type(types)
    key = _one_type([_type_of_argument(each, name) for each in value or [""]]) if isinstance(value, dict) else True
    if element is None or key is None:
        raise Refused(f"the items of the argument {name} differ in type, which TorchScript cannot take. Pass a tuple.")
    return _C.DictType(key, element) if isinstance(value, dict) else _C.ListType(element)


class Parameters:
    """Adds the nodes that take the arguments apart, and that check what capture has assumed of them."""

    def __init__(self, request: Request) -> None:
        self.sources: dict[Value, Value] = {}  # For the inputs that capture has made.
        self.values: list[Value] = []
        self._request = request
        self._tensors = {id(tensor): value for value, tensor in now.tensors.originals.items()}
        self._numbers = {now.inputs.name(register): value for value, register in now.inputs.registers.items()}
        for argument, name in zip(request.args, request.parameter_names(), strict=True):
            label = name if name.isascii() or request.is_exported else f"argument_{len(self.values)}"  # For loading.
            self.values.append(Value(_type_of_argument(argument, name), now.top, label))
            self._take(self.values[-1], argument, name)

    def _expect(
        self, found: Value, expected: Any, what: str, remedy: str = "Capture it again with such arguments"
    ) -> None:
        if not self._request.is_exported:  # Export has checks of its own.
            graph.require(graph.emit("aten::eq", "bool", found, expected), f"it was captured for {what}. {remedy}")

    def _take(self, value: Value, example: Any, name: str) -> None:
        kind = type_named(value.type)
        if kind.kind() == "OptionalType":
            graph.require(
                graph.emit("aten::__is__" if example is None else "aten::__isnot__", "bool", value, None),
                f"it was captured for another {name}",
            )
            value = graph.emit("prim::unchecked_cast", kind := kind.getElementType(), value)
        if isinstance(example, torch.Tensor):
            self._check_tensor(value, example, name)
            self.sources |= {self._tensors[id(example)]: value} if id(example) in self._tensors else {}
        elif type(example) in (int, float) and name in self._numbers:
            self.sources[self._numbers[name]] = value
        elif type(example) in (bool, int, float, str):
            self._expect(value, example, f"{name}={example!r}")
        elif _trees.children_of(example) is not None:
            if not isinstance(example, tuple):
                self._expect(graph.emit("aten::len", "int", value), len(example), f"{len(example)} items in {name}")
            for key, each, inner in _parts(example, name):
                if isinstance(example, tuple):
                    part = graph.emit("prim::TupleIndex", kind.elements()[key], value, key)
                else:
                    part = graph.emit("aten::__getitem__", kind.containedTypes()[-1], value, key)
                self._take(part, each, inner)

    def _check_tensor(self, value: Value, example: torch.Tensor, name: str) -> None:
        dynamic = now.tensors.dynamic_dims[id(example)]
        shape = ", ".join("*" if dim in dynamic else str(size) for dim, size in enumerate(example.shape))
        what = f"{name} of {example.dtype} and shape [{shape}]"
        self._expect(graph.emit("prim::dtype", "int", value), example.dtype, what)
        self._expect(graph.emit("aten::dim", "int", value), example.dim(), what)
        where = f"{name} on {example.device}"  # It matters only if the program has asked.
        if ("asks", "device") in now.scratch:
            self._expect(graph.emit("prim::device", "Device", value), example.device, where)
        if ("asks", "is_cuda") in now.scratch or ("asks", "is_cpu") in now.scratch:
            self._expect(graph.emit("prim::is_cuda", "bool", value), example.is_cuda, where)
        for dim, size in enumerate(example.shape):
            if dim not in dynamic:
                self._expect(
                    graph.emit("aten::size", "int", value, dim),
                    size,
                    what,
                    "Name the sizes that vary in dynamic_shapes",
                )


def as_tuple(operands: list[Operand], types: list[Any]) -> Value:
    return graph.emit("prim::TupleConstruct", _C.TupleType([type_named(each) for each in types]), *operands)


def typed(value: Any) -> tuple[Operand, Any]:
    """What the program returns, as one value of the graph."""
    value = results.as_one_kind(value) if type(value) is Choice else value
    if isinstance(value, torch.Tensor):
        return tensors.entry_of(value).value, type_named("Tensor")
    if is_number(value) or value is None or type(value) is str:
        return operand(value), _C.NoneType.get() if value is None else type_named(kind_of(value).__name__)
    if type(value) is Choice:
        return _typed_options(value, typed)
    if isinstance(value, list):
        contents = heap.contents_of(value)
        return _typed_options(contents, _typed_list) if type(contents) is Choice else _typed_list(contents)
    if isinstance(value, tuple):
        parts = [typed(each) for each in value]
        kind = _C.TupleType([each for _, each in parts])
        return graph.emit("prim::TupleConstruct", kind, *(each for each, _ in parts)), kind
    if isinstance(value, dict):
        if dict_order.of(value) is not ABSENT:
            refuse("the model returns a dict whose keys follow the data", "Give it the same keys on every path")
        pairs = [(typed(key), typed(each)) for key, each in containers.entries_of(value).items()]
        keys = [key for key, _ in pairs] or [typed("")]
        kind = _C.DictType(_shared_type(keys), _shared_type([each for _, each in pairs]))
        return graph.emit("prim::DictConstruct", kind, *(part for pair in pairs for part, _ in pair)), kind
    if isinstance(value, Symbolic):
        value.needed()
    return refuse(
        f"the model returns a {type(value).__name__}, which TorchScript cannot give", "Return its tensors in a tuple"
    )


def _shared_type(parts: list[tuple[Operand, Any]]) -> Any:
    kind = _one_type([each for _, each in parts])
    return kind or refuse(
        "the model returns values that no one type of TorchScript holds", "Return a tuple, of one kind on every path"
    )


def _typed_list(contents: Any) -> tuple[Operand, Any]:
    if type(contents) is Growing:
        if len(contents.element) != 1 or not isinstance(contents.element[0], forms.TensorVariant | forms.NumberVariant):
            contents.needed()
        return contents.columns[0], type_named(contents.columns[0].type)
    parts = [typed(each) for each in contents]
    kind = _C.ListType(_shared_type(parts))
    return graph.emit("prim::ListConstruct", kind, *(each for each, _ in parts)), kind


def _typed_options(choice: Choice, of_option: Any, position: int = 0) -> tuple[Operand, Any]:
    if position == len(choice.options) - 1:
        return of_option(choice.options[position])  # type: ignore[no-any-return]
    node = Node("prim::If", [operand(arithmetic.compare("eq", choice.tag, position))], blocks=2)
    with graph.inside(node.blocks[0]):
        first = of_option(choice.options[position])
    with graph.inside(node.blocks[1]):
        rest = _typed_options(choice, of_option, position + 1)
    kind = _shared_type([first, rest])
    return node.add_result(kind, first[0], rest[0]), kind
