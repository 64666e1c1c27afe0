"""Calls: which of them capture follows into their source, and which it leaves to Python or records."""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import types
from typing import Any

from . import (
    attributes,
    containers,
    custom_functions,
    frames,
    func_grad,
    messages,
    natives,
    paths,
    plain,
    scripts,
    source,
    specials,
    tensor_calls,
    watching,
)
from .session import now, refuse
from .symbols import Choice, Lost, Symbolic

_OURS = f"{__package__}."
_ONLY_WRAP = (
    "torch._compile",
    "torch._dynamo",
    "typing_extensions",
    "warnings",
)  # Their decorators change nothing that is computed.
# Once torch.compile has run, each new Module is noted by this, and would seem to outlive the call. Naming the function
# itself would import Dynamo.
_NOTES_NEW_MODULES = "GenerationTracker.tag"


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return dispatch(function, args, kwargs)


def dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kind = type(function)
    if kind in (types.MethodType, types.BuiltinMethodType) and custom_functions.is_apply(function):
        return custom_functions.apply(function.__self__, *args, **kwargs)
    if kind is types.MethodType:
        if messages.is_logging(function):
            return messages.log(function, args, kwargs)
        if getattr(function, "__qualname__", "") == _NOTES_NEW_MODULES:
            return None
        if type(function.__self__) is Choice:
            return paths.split(function.__self__, lambda each: dispatch(function.__func__, (each, *args), kwargs))
        return dispatch(function.__func__, (function.__self__, *args), kwargs)
    if (special := specials.find(function)) is not None:
        return special(*args, **kwargs)
    if kind is types.FunctionType:
        return _call_function(function, args, kwargs)
    if kind in (Choice, Lost):
        return paths.split(function, lambda each: dispatch(each, args, kwargs))
    if kind is functools.partial:
        return dispatch(function.func, (*function.args, *args), containers.entries_of(function.keywords) | kwargs)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType) and (unbound := _unbound(function)) is not None:
        return dispatch(unbound, (function.__self__, *args), kwargs)
    if isinstance(function, Symbolic) or not callable(function):
        raise TypeError(f"{attributes.type_of(function).__name__!r} object is not callable")
    if tensor_calls.is_torch(function):
        return tensor_calls.call(function, args, kwargs)
    if scripts.is_script_callable(function):
        return scripts.call(function, args, kwargs)
    if hasattr(kind, "cache_info"):
        return _call_cached(function, args, kwargs)
    if type(method := attributes.of_class(kind, "__call__")) is types.FunctionType:
        return dispatch(method, (function, *args), kwargs)
    if isinstance(function, type):
        return construct(function, *args, **kwargs)
    return natives.call(function, args, kwargs)


def _unbound(method: Any) -> Any:
    owner = method.__self__
    if owner is None or isinstance(owner, types.ModuleType | type):
        return None
    for kind in type(owner).__mro__:
        found = vars(kind).get(method.__name__)
        if (
            isinstance(found, types.MethodDescriptorType | types.WrapperDescriptorType)
            and found.__get__(owner) == method
        ):
            return found
    return None


def _call_function(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    module = function.__globals__.get("__name__") or ""
    if module.startswith(_OURS) and module != plain.__name__:
        return function(*args, **kwargs)
    if func_grad.applies_to(function):
        return func_grad.call(function, args, kwargs)
    if natives.is_left_to_python(module):
        if module.startswith(_ONLY_WRAP) and hasattr(function, "__wrapped__"):
            return dispatch(attributes.read(function, "__wrapped__"), args, kwargs)
        return natives.call(function, args, kwargs)
    if function.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        refuse(f"`{function.__name__}` is asynchronous", "Await it outside the call")
    if (syntax := source.find(function)) is None:
        return watching.call_without_source(function, args, kwargs)
    return frames.call(function, syntax, args, kwargs)


def _call_cached(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A cache is asked as in eager mode, but must not keep what stands for data."""
    if natives.holds_data((args, kwargs)):
        return dispatch(function.__wrapped__, args, kwargs)
    natives.as_key((*args, *kwargs.values()))
    ask = functools.partial(function, *args, **kwargs)
    result = natives.outside_capture(ask)
    return result if kwargs else now.inputs.answer(function, args, result, f"{function.__name__}()")


def construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `type.__call__`."""
    make, initialise = (attributes.of_class(kind, name) for name in ("__new__", "__init__"))
    make = getattr(make, "__func__", make)
    if make is dict.__new__ and initialise in (dict.__init__, collections.OrderedDict.__init__):
        return call(plain.update, now.heap.born(make(kind)), *args, **kwargs)
    if natives.is_left_to_python(kind.__module__) or types.FunctionType not in (type(make), type(initialise)):
        return natives.call(kind, args, kwargs)
    if hasattr(kind, "_fields") and make.__module__.startswith("namedtuple_"):
        return make(kind, *args, **kwargs)
    if type(make) is types.FunctionType:
        instance = dispatch(make, (kind, *args), kwargs)
    else:
        is_filled_by_new = issubclass(kind, tuple | frozenset | int | float | str | BaseException)
        instance = now.heap.born(natives.call(make, (kind, *args), {}) if is_filled_by_new else make(kind))
    if isinstance(instance, kind) and initialise is not object.__init__:
        if dataclasses.is_dataclass(kind) and _is_generated(initialise):
            _initialise_dataclass(instance, initialise, args, kwargs)
        else:
            dispatch(attributes.of_class(type(instance), "__init__"), (instance, *args), kwargs)
    return instance


def _is_generated(function: Any) -> bool:
    return type(function) is types.FunctionType and function.__code__.co_filename.startswith("<string")


def _initialise_dataclass(instance: Any, initialise: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The generated method has no source. It is run on a blank, so that what it calls can be followed."""
    later: list[tuple[Any, ...]] = []
    blank = type("Blank", (), {"__post_init__": lambda _, *given: later.append(given)})()
    watching.call_without_source(initialise, (now.heap.born(blank), *args), kwargs)
    is_frozen = instance.__dataclass_params__.frozen
    for name, value in vars(blank).items():
        if (
            name in instance.__dataclass_fields__
            and instance.__dataclass_fields__[name].default_factory is not dataclasses.MISSING
        ):
            if not any(value is each for each in (*args, *kwargs.values())) and not now.inputs.is_reached(value):
                now.heap.born(value)
        (attributes.write_generically if is_frozen else attributes.write)(instance, name, value)
    for given in later:
        call(attributes.read(instance, "__post_init__"), *given)
