"""TorchScript's entry points, from where every release has them: torch.jit no longer does in PyTorch 2.16."""

from torch.jit._script import script
from torch.jit._serialization import load, save

__all__ = ["load", "save", "script"]
