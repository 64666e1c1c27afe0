"""Reading and writing attributes, by Python's own protocol: descriptors, `__getattr__` and all."""

from __future__ import annotations

import functools
import threading
import types
import weakref
from typing import Any

import torch

from . import calls, containers, frames, heap, messages, natives, paths, plain, scripts, tensor_calls
from .inputs import is_array, is_python_class
from .session import now, refuse
from .symbols import ABSENT, VALUE_TYPES, Choice, Lost, Number, Sizes, Span, Symbolic, Text

_BUILTIN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_LOOKS_UP_ITSELF = (threading.local, weakref.ProxyType, weakref.CallableProxyType, types.GenericAlias, types.MethodType)
_FIXED_BY_PROTOCOL = frozenset({"__getattribute__", "__get__", "__set__", "__delete__"})


def type_of(value: Any) -> type:
    """What `type` would give in eager mode."""
    kind = type(value)
    if kind in (Number, Span):
        return value.kind
    if isinstance(value, frames.Generator):
        return types.GeneratorType
    return {Text: str, Sizes: torch.Size}.get(kind, kind)


def of_class(kind: type, name: str, after: type | None = None) -> Any:
    """The attribute of the class or of a base, unbound; ABSENT if there is none."""
    bases = kind.__mro__ if after is None else kind.__mro__[kind.__mro__.index(after) + 1 :]
    for base in bases:
        value = base.__dict__.get(name, ABSENT)
        if value is not ABSENT:
            break
    else:
        base = kind
    if name in _FIXED_BY_PROTOCOL or not is_python_class(kind) or not now.heap.is_original(base, name, value):
        return value
    if after is not None and (value is ABSENT or not is_python_class(base)):
        return value
    return now.inputs.entry(kind if after is None else base, name, value)


def fields_of(instance: Any) -> dict[str, Any] | None:
    if type(instance).__dictoffset__ == 0 or isinstance(instance, type):
        return None
    try:
        return now.inputs.fields(instance, object.__getattribute__(instance, "__dict__"))
    except AttributeError:
        return None


def _is_data_descriptor(value: Any) -> bool:
    return hasattr(type(value), "__set__") or hasattr(type(value), "__delete__")


def bind(found: Any, instance: Any, owner: type) -> Any:
    """What a class attribute gives for `instance`, or for its class if that is ABSENT."""
    kind = type(found)
    if kind in (Choice, Lost):
        return paths.split(found, lambda each: bind(each, instance, owner))
    if kind is types.FunctionType or kind in _BUILTIN_METHODS:
        return found if instance is ABSENT else types.MethodType(found, instance)
    if kind in VALUE_TYPES or isinstance(found, Symbolic) or not hasattr(kind, "__get__"):
        return found
    getter = of_class(kind, "__get__")
    if type(getter) is types.FunctionType:
        return calls.call(getter, found, None if instance is ABSENT else instance, owner)
    if isinstance(found, classmethod | staticmethod):
        return types.MethodType(found.__func__, owner) if isinstance(found, classmethod) else found.__func__
    if instance is ABSENT:
        return found.__get__(None, owner)
    if isinstance(found, property):
        return calls.call(found.fget, instance) if found.fget else found.__get__(instance)
    if hasattr(found, "cache_info"):
        return types.MethodType(found, instance)
    return _read_builtin(found, instance, owner)


def _read_builtin(descriptor: Any, instance: Any, owner: type) -> Any:
    name = getattr(descriptor, "__name__", None)
    if name == "__dict__" and not isinstance(instance, type):
        return fields_of(instance)
    if isinstance(instance, torch.Tensor) and name is not None:
        return tensor_calls.read_property(instance, name)
    if type(descriptor) is types.MemberDescriptorType and is_python_class(descriptor.__objclass__):
        value = now.inputs.entry(instance, name, heap.contents_of(instance).get(name, ABSENT))
        return paths.unless_absent(value, lambda each: each, lambda: _present(ABSENT, instance, descriptor.__name__))
    value = descriptor.__get__(instance, owner)
    if name is not None and now.inputs.is_reached(instance) and not is_array(instance):
        if type(value) in VALUE_TYPES or value is descriptor.__get__(instance, owner):
            return now.inputs.entry(instance, name, value)
    return value


def _present(value: Any, instance: Any, name: str) -> Any:
    if value is not ABSENT:
        return value
    if isinstance(instance, type | types.ModuleType):
        what = "type object" if isinstance(instance, type) else "module"
        raise AttributeError(f"{what} {instance.__name__!r} has no attribute {name!r}")
    raise AttributeError(f"{type_of(instance).__name__!r} object has no attribute {name!r}")


def read(instance: Any, name: str) -> Any:
    kind = type(instance)
    if isinstance(instance, Symbolic):
        return _read_symbolic(instance, name)
    if kind is Sizes and name == "numel":
        return types.MethodType(plain.product, instance)
    if kind is super:
        return _read_super(instance, name)
    if scripts.is_script_object(instance):
        return scripts.read(instance, name)
    if isinstance(instance, _LOOKS_UP_ITSELF):
        return _read_natively(instance, name)
    getter = of_class(kind, "__getattribute__")
    fallback = of_class(kind, "__getattr__")
    if kind is types.ModuleType and name not in vars(instance) and "__getattr__" in vars(instance):
        return natives.outside_capture(getattr, instance, name)

    def look_up() -> Any:
        if type(getter) is types.FunctionType:
            return calls.call(getter, instance, name)
        return read_generically(instance, name)

    if fallback is ABSENT:
        return look_up()
    if isinstance(instance, types.ModuleType):  # One that imports on demand.
        return paths.catch(AttributeError, look_up, lambda _: natives.outside_capture(getattr, instance, name))
    return paths.catch(AttributeError, look_up, lambda _: calls.call(bind(fallback, instance, kind), name))


def read_generically(instance: Any, name: str) -> Any:
    """As `object.__getattribute__` and `type.__getattribute__`."""
    kind = type(instance)
    if name == "__class__":
        return type_of(instance)
    inherited = ABSENT if kind is types.ModuleType and not name.startswith("__") else of_class(kind, name)
    if _is_data_descriptor(inherited):
        return bind(inherited, instance, kind)

    def from_class() -> Any:
        return paths.unless_absent(
            inherited, lambda each: bind(each, instance, kind), lambda: _present(ABSENT, instance, name)
        )

    if isinstance(instance, type):
        return paths.unless_absent(of_class(instance, name), lambda each: bind(each, ABSENT, instance), from_class)
    fields = fields_of(instance)
    if fields is None or (isinstance(instance, torch.Tensor) and inherited is not ABSENT and not fields):
        return from_class()
    now.heap.require_fresh(fields)
    return paths.unless_absent(now.inputs.entry(fields, name, fields.get(name, ABSENT)), lambda each: each, from_class)


def _read_natively(instance: Any, name: str) -> Any:
    if isinstance(instance, threading.local) and (fields := instance.__dict__) and name in fields:
        value = fields[name]
        if not now.heap.is_original(fields, name, value):
            return paths.unless_absent(value, lambda each: each, lambda: _present(ABSENT, instance, name))
    value = getattr(instance, name, ABSENT)
    if now.heap.is_outer(instance) and type(instance) is not types.MethodType and not callable(value):
        value = now.inputs.answer(getattr, (instance, name, ABSENT), value, name)
    return _present(value, instance, name)


def _read_super(proxy: Any, name: str) -> Any:
    instance, owner = proxy.__self__, proxy.__self_class__
    found = of_class(owner, name, after=proxy.__thisclass__)
    return bind(_present(found, proxy, name), ABSENT if instance is owner else instance, owner)


def _read_symbolic(value: Symbolic, name: str) -> Any:
    if type(value) in (Choice, Lost):
        return paths.split(value, lambda each: read(each, name))
    if name == "__class__":
        return type_of(value)
    if not hasattr(type_of(value), name):
        return _present(ABSENT, value, name)
    if type(value) is Text:
        return functools.partial(messages.call_method, value, name)
    if type(value) is Number and name in ("real", "is_integer"):
        return value if name == "real" else types.MethodType(plain.is_whole, value)
    return value.needed()


def has(instance: Any, name: str) -> Any:
    return paths.catch(AttributeError, lambda: (read(instance, name), True)[1], lambda _: False)


@paths.by_option
def write(instance: Any, name: str, value: Any) -> None:
    """ABSENT deletes it."""
    if scripts.is_script_object(instance):
        scripts.write(instance, name, value)
    elif (
        type(setter := of_class(type(instance), "__delattr__" if value is ABSENT else "__setattr__"))
        is types.FunctionType
    ):
        calls.call(setter, instance, name, *[value][value is ABSENT :])
    else:
        write_generically(instance, name, value)


def write_generically(instance: Any, name: str, value: Any = ABSENT) -> None:
    kind = type(instance)
    found = of_class(kind, name)
    given = [value][value is ABSENT :]
    if isinstance(found, property) and (function := found.fdel if value is ABSENT else found.fset):
        calls.call(function, instance, *given)
    elif type(setter := getattr(type(found), "__set__" if given else "__delete__", None)) is types.FunctionType:
        calls.call(setter, found, instance, *given)
    elif type(found) is types.MemberDescriptorType and is_python_class(found.__objclass__):
        now.inputs.entry(instance, name, heap.contents_of(instance).get(name, ABSENT))
        now.heap.write(instance, name, value)
    elif _is_data_descriptor(found):
        _write_builtin(found, instance, name, value)
    elif isinstance(instance, type) and is_python_class(instance):
        of_class(instance, name)
        now.heap.write(instance, name, value)
    elif (fields := instance.__dict__ if isinstance(instance, threading.local) else fields_of(instance)) is None:
        raise AttributeError(f"{type_of(instance).__name__!r} object has no attribute {name!r}")
    else:
        if value is ABSENT:
            paths.unless_absent(
                containers.entry(fields, name), lambda _: None, lambda: _present(ABSENT, instance, name)
            )
        containers.store(fields, name, value, is_attribute=True)


def _write_builtin(descriptor: Any, instance: Any, name: str, value: Any) -> None:
    if isinstance(instance, torch.Tensor):
        tensor_calls.write_property(instance, name, value)
    elif isinstance(descriptor, property) or now.heap.birth(instance) == now.heap.clock:
        descriptor.__delete__(instance) if value is ABSENT else descriptor.__set__(instance, value)
    elif isinstance(instance, BaseException | types.FunctionType) and not now.inputs.is_reached(instance):
        descriptor.__set__(instance, value)
    else:
        refuse(f"assigning `{name}` of a {type(instance).__name__} cannot be undone", "Assign it before the call")
