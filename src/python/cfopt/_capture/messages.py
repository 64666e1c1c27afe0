"""Strings made from data, and what is done with them: errors, warnings, logs and prints."""

from __future__ import annotations

import logging
import operator
import re
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch

from . import callbacks, calls, containers, for_lint, graph, heap, natives, operators, paths, tensors
from .session import now, refuse
from .symbols import VALUE_TYPES, Choice, Lost, Number, Sizes, Span, Symbolic, Text, prefer_known

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING, "error": logging.ERROR}
_LEVELS |= {"exception": logging.ERROR, "critical": logging.CRITICAL}


class Unknown:
    """Shown in the place of a value that is not at hand."""

    def __init__(self, text: str = "?") -> None:
        self.text = text

    def __format__(self, spec: str = "") -> str:
        return self.text

    __repr__ = __str__ = __format__


UNKNOWN = Unknown()


def _shown(value: Any) -> Any:
    """The value as it is now, in a form that merges, and that can be handed out of the graph."""
    if isinstance(value, torch.Tensor):
        if not tensors.is_sized(value) and now.is_batched:
            return UNKNOWN
        with torch.no_grad():
            return calls.call(torch.clone, value)
    if type(value) is Sizes:
        return _Later((_as_size, tuple(value)))
    if isinstance(value, tuple) and type(value) not in (tuple, _Later) and _depends_on_data(value):
        value = tuple(value)
    if type(value) in (tuple, list) and heap.varying_contents(value) is None:
        items = tuple(map(_shown, containers.items_of(value)))
        return items if type(value) is tuple else _Later((list, items))
    if type(value) is dict:
        return _Later((dict, tuple((key, _shown(each)) for key, each in containers.entries_of(value).items())))
    if type(value) is Choice:
        return paths.split(value, _shown)
    is_opaque = isinstance(value, Span | Lost) or (
        not isinstance(value, Symbolic | tuple) and natives.holds_data(value)
    )
    return UNKNOWN if is_opaque else value


class _Later(tuple[Any, ...]):
    """`(function, *arguments)`, where a tuple alone would stand for itself."""


def _as_size(sizes: tuple[Any, ...]) -> Any:
    return list(sizes) if Unknown in map(type, sizes) else torch.Size(sizes)


def _depends_on_data(value: Any) -> bool:
    return any(isinstance(each, Symbolic | torch.Tensor) for each in natives.within(value))


def _text(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, now if that can be."""
    if any(type(each) is Choice and all(type(option) in VALUE_TYPES for option in each.options) for each in args):
        return natives.settled(args, {}, lambda *known: _text(function, *known))
    if not _depends_on_data(args):
        return natives.call(function, args, {})
    return Text(((function, *map(_shown, args)),))


def convert(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`str`, `repr`, `ascii` and `format`."""
    value = args[0] if args else ""
    if type(value) is Text and (function is str or args[1:] == ("",)):
        return value
    if isinstance(value, BaseException) and function is not repr and not operators.python_method(value, "__str__"):
        if len(value.args) == 1 and type(value.args[0]) is Text:
            return value.args[0]
    if function is format and isinstance(value, torch.Tensor) and value.dim() == 0:
        for_lint.note_read(value)
    names = {str: ("__str__", "__repr__"), format: ("__format__", "__str__", "__repr__")}.get(function, ("__repr__",))
    for name in names if len(args) <= 1 + (function is format) else ():
        if method := operators.python_method(value, name):
            return calls.call(method, *((args[1:] or ("",)) if name == "__format__" else ()))
        if getattr(type(value), name) is not getattr(object, name):
            break
    return natives.call(function, args, options) if options or not args else _text(function, *args)


def _format(template: str, args: tuple[Any, ...], named: tuple[tuple[str, Any], ...]) -> str:
    return template.format(*args, **dict(named))


def format_method(template: str, /, *args: Any, **named: Any) -> Any:
    return _text(_format, template, args, tuple(named.items()))


def call_method(text: Text, name: str, /, *args: Any) -> Any:
    if name not in ("upper", "lower", "strip", "lstrip", "rstrip", "replace", "capitalize", "ljust", "rjust", "format"):
        text.needed()
    return _text(getattr(str, name), text, *args)


def concatenate(pieces: list[Any]) -> Any:
    if Choice in map(type, pieces) or Lost in map(type, pieces):
        return natives.settled(tuple(pieces), {}, lambda *known: concatenate(list(known)))
    if Text not in map(type, pieces):
        return "".join(pieces)
    return Text(tuple(part for each in pieces for part in (each.parts if type(each) is Text else [each])))


def operate(name: str, a: Any, b: Any) -> Any:
    """The result if the operator builds a string, and otherwise None."""
    if name == "mod" and type(a) in (str, Text):
        return _text(operator.mod, a, b)
    if Text in (type(a), type(b)) and {type(a), type(b)} <= {Text, str}:
        return concatenate([a, b]) if name == "add" else needed(a if type(a) is Text else b)
    return None


def needed(text: Text) -> Any:
    for number in numbers_in(text):
        prefer_known(number.origins)
    text.needed()


def numbers_in(value: Any) -> list[Any]:
    if type(value) is Text or isinstance(value, tuple):
        return [number for each in (value.parts if type(value) is Text else value) for number in numbers_in(each)]
    return [value] if type(value) is Number else []


def only_int_in(text: Text) -> Number:
    numbers = numbers_in(text)
    if len(numbers) != 1 or numbers[0].kind is not int or "?" in render(text, lambda _: 0):
        needed(text)
    return numbers[0]


def render(value: Any, shown: Callable[[Any], Any] | None = None) -> Any:
    """During capture, `shown` gives what stands for each number. After a call the values are real, and it is exact."""
    if type(value) is Text:
        return "".join(each if isinstance(each, str) else _call_part(each, shown) for each in value.parts)
    if type(value) is _Later:
        return _call_part(value, shown)
    if type(value) is tuple:
        return tuple(render(each, shown) for each in value)
    if shown is not None and isinstance(value, Symbolic | torch.Tensor):
        return shown(value) if type(value) is Number else UNKNOWN
    return value


def outline(message: Any) -> str:
    return str(render(message, lambda _: UNKNOWN))


def _as_plain_field(field: re.Match[str]) -> str:
    return field[0] if field[0] == "%%" else f"%{field[1] or ''}s"


def _call_part(part: tuple[Any, ...], shown: Callable[[Any], Any] | None) -> Any:
    function, *args = (render(each, shown) for each in part)
    if function is operator.mod and any(type(each) is Unknown for each in natives.within(args[1])):
        args[0] = re.sub(r"%%|%(\(\w+\))?[-+ #0\d.]*[a-zA-Z]", _as_plain_field, args[0])
    return function(*args)


def in_graph(message: Any) -> graph.Operand:
    """The text as TorchScript can make it: with its numbers, though not their formats, and `?` for tensors."""
    numbers: list[Number] = []

    def mark(number: Number) -> Unknown:
        numbers.append(number)
        return Unknown("\0")

    text = str(render(message, mark))
    if not numbers or "{}" in text or text.count("\0") != len(numbers):
        return text.replace("\0", "?")
    return graph.emit("aten::format", "str", text.replace("\0", "{}"), *(each.value for each in numbers))


def text_of(error: BaseException) -> Any:
    if not natives.holds_data(error):
        return str(error)
    return error.args[0] if len(error.args) == 1 else error.args


def later(function: Callable[..., Any], *args: Any) -> None:
    """Makes the call after the graph has run, if a sample has come by here: once, however often it did."""
    containers.store(now.deferred, (function, *(frame.at for frame in now.frames)), args)


def _give_warning(message: Any, category: type[Warning], file: str, line: int, module: str) -> None:
    names = vars(sys.modules[module]) if module in sys.modules else {}
    registry = names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(render(message), category, file, line, module, registry)


def warn(message: Any, category: Any = None, stacklevel: int = 1, source: Any = None, **_: Any) -> None:
    if type(message) is Choice:
        return paths.split(message, lambda each: warn(each, category, stacklevel))
    if isinstance(message, Warning):
        message, category = convert(str, message), type(message)
    category = category or UserWarning
    frames = [frame for frame in now.frames if not frame.is_ours]
    frame = frames[max(len(frames) - max(stacklevel, 1), 0)]
    module = frame.globals.get("__name__", "")
    action = _own_filter(outline(message), category, module)
    if action == "error":
        raise category(message)
    if action == "ignore":
        return None
    if now.is_stored:
        graph.effect("aten::warn", outline(message), 2)
        return None
    return later(_give_warning, message, category, frame.code.co_filename, frame.at.lineno, module)


def _own_filter(text: str, category: type[Warning], module: str) -> str | None:
    """What the program's own filters say. Capture's comes after them."""
    if warnings._showwarnmsg_impl is not now.scratch["shows warnings"]:  # type: ignore[attr-defined]
        refuse("the program records a warning of its own", "Record warnings around the call")
    for entry in warnings.filters:
        action, pattern, kind, modules, _ = entry
        if entry == now.scratch["silence"]:
            break
        if issubclass(category, kind) and all(
            each is None or each.match(of) for each, of in ((pattern, text), (modules, module))
        ):
            return action
    return None


def is_logging(method: types.MethodType) -> bool:
    name = getattr(method.__func__, "__name__", "")
    return name.startswith(tuple(_LEVELS)) and type(method.__self__).__name__.endswith(("Logger", "LoggerAdapter"))


def _write_log(method: Any, args: tuple[Any, ...], options: tuple[Any, ...]) -> None:
    method(*render(args), **dict(render(options)))


def log(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A logger's method, or one of the functions of `logging` that stand for the root logger's."""
    logger, name = getattr(function, "__self__", logging.root), function.__name__
    if isinstance(logger, logging.Logger):
        level = next(level for prefix, level in _LEVELS.items() if name.startswith(prefix))
        if not now.inputs.answer(
            logger.isEnabledFor, (level,), logger.isEnabledFor(level), f"the level of {logger.name}"
        ):
            return
    if not now.is_stored:
        later(_write_log, function, _shown(args), _shown(tuple(kwargs.items())))


def root_loggers() -> dict[Any, Callable[..., None]]:
    def logs_by(function: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: log(function, args, kwargs)

    return {
        each: logs_by(each) for each in (getattr(logging, name) for name in (*_LEVELS, "warning") if name != "warn")
    }


def _print(args: tuple[Any, ...], options: tuple[Any, ...]) -> None:
    print(*render(args), **dict(options))


def print_later(*args: Any, **options: Any) -> None:
    texts = tuple(convert(str, each) for each in args)
    if now.is_stored:
        graph.effect("prim::Print", *map(in_graph, texts))
    else:
        callbacks.call_on_each_run(_print, texts, tuple(options.items()))
