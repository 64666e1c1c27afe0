"""Tensors that a program makes without `device=`, beside arguments on a GPU.

Each stays on the CPU, as in eager mode, unless it meets one on the GPU: in an operator that takes one device, or as
what another path gives. Then capture starts again, and moves it there as soon as it is made.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import torch

from . import tensors
from .session import now, restart_with


def _sites_of(tensor: torch.Tensor) -> frozenset[Hashable]:
    if not tensor.is_cpu or (entry := now.tensors.entries.get(tensor._cdata)) is None:
        return frozenset()
    return entry.memory.made_at.union(*(each.made_at for each in entry.memory.sources))


def destination(operands: list[torch.Tensor], results: Iterable[Any]) -> torch.device | None:
    """Notes where the results come from. Gives the GPU that a new tensor is to go to."""
    site = tuple((frame.code.co_filename, frame.at) for frame in now.frames)
    sites = frozenset().union(*map(_sites_of, operands)) if operands else frozenset([site])
    for result in results:
        if isinstance(result, torch.Tensor) and result.is_cpu:
            tensors.memory_of(result).made_at |= sites
    return None if operands else now.hints.moved_to_gpu.get(site)


def note_meeting(operands: list[torch.Tensor]) -> None:
    if gpu := next((each.device for each in operands if each.is_cuda), None):
        sites = frozenset().union(*map(_sites_of, operands))
        restart_with(moved_to_gpu=dict.fromkeys(sites, gpu) | now.hints.moved_to_gpu)


def note_paths(options: list[torch.Tensor]) -> None:
    """Paths give these for one name. The last is new."""
    note_meeting([each for each in options if (each.dtype, each.dim()) == (options[-1].dtype, options[-1].dim())])
