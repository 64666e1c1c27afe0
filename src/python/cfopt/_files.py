"""Writes a file so that the old one stays whole until the new one is."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._errors import Error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to instead. Other files that are written beside it come along, before it."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            yield Path(folder) / path.name
            for each in sorted(Path(folder).iterdir(), key=lambda each: each.name == path.name):
                os.replace(each, path.parent / each.name)
    except OSError as error:
        raise Error(f"{path}: cannot be written: {error.strerror}") from error
