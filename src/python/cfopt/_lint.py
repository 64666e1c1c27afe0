"""cfopt.lint, and the assertion that puts it in a test suite."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._script import resolve


class LintWarning(UserWarning):
    """Tracing has removed a model's branches, a comment silences nothing, or a table of settings is not read."""


@dataclass(frozen=True)
class Finding:
    """One rule broken on one line. The fields are those of `cf-opt lint --format json`; `str()` gives the text."""

    rule: str
    name: str
    message: str
    file: str
    path: str | None
    line: int
    column: int
    end_column: int
    source: str
    models: list[str]
    modules: list[str]
    chain: list[dict[str, Any]]
    breaks: list[str]
    harm: str
    cured_for: list[str]
    help: str
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Finding {self.rule} at {self.file}:{self.line}: {self.message}>"


def lint(
    model: Any,
    targets: str | Sequence[str] = (),
    *,
    select: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    dynamic_shapes: bool = False,
    method: str | None = None,
    baseline: str | os.PathLike[str] | None = None,
    example_args: Sequence[Any] | None = None,
) -> list[Finding]:
    """Finds what would break under a tracer, `torch.vmap`, `torch.export` or CUDA graph capture.

    The model is not run, and no settings file is read.

    Args:
        model: as for `script`. For library code, give what `capture` makes of it.
        targets: among "trace", "vmap", "export" and "cuda-graph". All, unless some are named.
        select: only these rules, by code or name.
        ignore: not these rules.
        dynamic_shapes: also report branches and loops on the sizes of inputs.
        method: only this method of a module.
        baseline: a file of known findings, which are left out.
        example_args: as for `script`.
    """
    options = _native.LintOptions()
    options.targets, options.select, options.ignore = map(_words, (targets, select, ignore))
    options.dynamic_shapes, options.method = dynamic_shapes, method or ""
    if isinstance(model, str | os.PathLike):
        native = os.fsencode(model)
    else:
        script = resolve(model, example_args)
        native = getattr(script, "_c", script)
    document, texts = _native.lint(native, options, os.fsencode(baseline or ""))
    report = json.loads(document)
    for note in report["notes"]:
        warnings.warn(note["message"], LintWarning, stacklevel=2)
    return [Finding(**fields, text=text) for fields, text in zip(report["findings"], texts, strict=True)]


def assert_lint_clean(model: Any, **options: Any) -> None:
    """Fails a test with the model's findings. It takes `lint`'s options, and the project's settings for the others."""
    __tracebackhide__ = True  # pytest then shows the caller's line.
    settings, baseline, notes = _native.lint_settings()
    for note in notes:
        warnings.warn(note, LintWarning, stacklevel=2)
    defaults = {name: getattr(settings, name) for name in ("targets", "select", "ignore", "dynamic_shapes")}
    defaults["baseline"] = os.fsdecode(baseline)
    if findings := lint(model, **defaults | options):
        raise AssertionError("\n".join(["the model is not clean under cf-opt lint:\n", *map(str, findings)]))


def _words(words: str | Sequence[str]) -> list[str]:
    return [word.strip() for word in words.split(",") if word.strip()] if isinstance(words, str) else list(words)
