"""How a conformance case is declared. checks.py says what each check means."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

BATCH = 37  # Not a multiple of any vector width.

UNBATCHED = {"lint", "lower", "compile"}
TRACEABLE = UNBATCHED | {"trace", "export"}
BATCHABLE = TRACEABLE | {"vmap", "jitpass", "batch"}
KERNEL = BATCHABLE | {"kernel", "pt2"}


@dataclass(frozen=True)
class Case:
    name: str
    program: Callable  # A function, or a Module class that takes no arguments.
    inputs: Callable[[], tuple]  # Batched along dimension 0, except for the `shared` positions.
    checks: frozenset[str]
    shared: tuple[int, ...]


CASES: list[Case] = []


def case(inputs, checks=KERNEL, *, grad=False, shared=()):
    def register(program):
        CASES.append(Case(program.__name__, program, inputs, frozenset(checks | ({"grad"} if grad else set())), shared))
        return program

    return register


def normal(*shape, dtype=torch.float32):
    return torch.randn(BATCH, *shape, dtype=dtype)


def integers(low, high, *shape):
    return torch.randint(low, high, (BATCH, *shape))


def cycle(*values):
    return torch.tensor([values[i % len(values)] for i in range(BATCH)])
