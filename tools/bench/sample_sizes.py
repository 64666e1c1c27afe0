"""Times cf-opt on the same number of elements, cut into samples of several sizes. Prints JSON: ns for each element."""

import json
import sys

import programs
import torch
from run import fastest

import cfopt

ELEMENTS = 1 << 24
SIZES = (16, 100, 1_000, 4_096, 8_192, 65_536, 500_000, 4_000_000)
WORKLOADS = ("gate", "sharpen", "running_max", "shrink")


def nanoseconds(name: str, size: int) -> float:
    program = getattr(programs, name)
    x = torch.randn(ELEMENTS // size, size, generator=torch.Generator().manual_seed(0))
    batched = cfopt.vmap(program)
    wanted = x[-1].cummax(0)[0] if name == "running_max" else program(x[-1])  # Its eager loop takes minutes.
    torch.testing.assert_close(batched(x)[-1], wanted, rtol=1e-3, atol=1e-6)
    return fastest(lambda: batched(x)) * 1e6 / x.numel()


if __name__ == "__main__":
    json.dump({name: {size: nanoseconds(name, size) for size in SIZES} for name in WORKLOADS}, sys.stdout)
