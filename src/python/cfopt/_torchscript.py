"""TorchScript's entry points, from where every release has them: torch.jit no longer does in PyTorch 2.16."""

import contextlib
import warnings
from collections.abc import Iterator

from torch.jit import _serialization
from torch.jit._script import script


@contextlib.contextmanager
def without_deprecations() -> Iterator[None]:
    """They would tell the user to stop making calls that are cf-opt's."""
    with warnings.catch_warnings():
        for category in FutureWarning, DeprecationWarning:
            warnings.filterwarnings("ignore", message=".*torch.jit.*", category=category)
        yield


save = without_deprecations()(_serialization.save)
load = without_deprecations()(_serialization.load)

__all__ = ["load", "save", "script", "without_deprecations"]
