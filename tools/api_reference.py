"""Prints the API reference from the docstrings:  ./dev run python tools/api_reference.py > docs/api.md"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import cfopt

HEAD = """# Python API

<!-- Written by tools/api_reference.py. Edit the docstrings. -->

[From Python](python.md) says which function serves which need. `help(cfopt.vmap)` shows the same text as this page.
"""
FIRST = ["vmap", "compile", "Compiled", "bench", "Benchmark", "export", "export_onnx", "capture", "script", "lower"]
COLUMNS = {"Args:": "Argument", "Attributes:": "Attribute"}


def signature_of(function: Any) -> str:
    """From the source, so that it is the same in every Python."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    parameters = re.sub(r"=_[A-Z]+\b", "=...", ast.unparse(definition.args)).replace("'", '"')
    return f"({parameters})"


def as_markdown(paragraph: str) -> str:
    title, _, body = paragraph.partition("\n")
    if title not in COLUMNS:
        return paragraph
    entries = [" ".join(each.split()).split(": ", 1) for each in re.split(r"\n(?=\S)", textwrap.dedent(body))]
    rows = [f"| `{name}` | {text[0].upper()}{text[1:]} |" for name, text in entries]
    return "\n".join([f"| {COLUMNS[title]} | Meaning |", "|---|---|", *rows])


def section(name: str) -> Iterator[str]:
    thing = getattr(cfopt, name)
    yield f"## {name}"
    if not inspect.isclass(thing):
        yield f"```text\ncfopt.{name}{signature_of(inspect.unwrap(thing))}\n```"
    yield from map(as_markdown, inspect.cleandoc(thing.__doc__).split("\n\n"))
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"A subclass of `{thing.__mro__[1].__name__}`."
    elif inspect.isclass(thing):
        for member, value in vars(thing).items():
            if not member.startswith("_") and (isinstance(value, property) or inspect.isfunction(value)):
                yield f"`.{member}{'()' * inspect.isfunction(value)}`: {inspect.getdoc(value)}"


def page() -> str:
    rest = sorted(set(cfopt.__all__) - set(FIRST), key=lambda name: (name[0].isupper(), name))
    return HEAD + "".join(f"\n{part}\n" for name in FIRST + rest for part in section(name))


if __name__ == "__main__":
    print(page(), end="")
