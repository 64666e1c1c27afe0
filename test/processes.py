"""What test_processes.py runs in other processes, which must be able to import it."""

import warnings

import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn

import cfopt


def newton_sqrt(a: Tensor):
    x = a
    while torch.abs(x * x - a) > 1e-6:
        x = 0.5 * (x + a / x)
    return x


class Roots:
    def __init__(self, rows, batched, single):
        self.rows, self.batched, self.single = rows, batched, single

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.batched(self.rows[index]), self.single(self.rows[index, 0])


class SumsIfPositive(nn.Module):
    def __init__(self):
        super().__init__()
        self.group = dist.group.WORLD.group_name

    def forward(self, x: Tensor):
        if x.sum() > 0:
            x = torch.ops._c10d_functional.wait_tensor(torch.ops._c10d_functional.all_reduce(x, "sum", self.group))
        return x * 2 if x.max() > 5 else x


def collectives_stay_in_step(rank):
    """Rank 0 runs each form and rank 1 the original, so one collective too many or too few pairs the wrong numbers."""
    original = cfopt.script(SumsIfPositive())
    for target in "vmap", "trace":
        with pytest.raises(cfopt.Refused, match="communicates"):
            cfopt.lower(original, target, strict=True)

    def one_by_one(model):
        return lambda batch: torch.stack([model(x) for x in batch])

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cfopt.LoweringWarning)
        lowered = [cfopt.lower(original), cfopt.lower(original, "trace", "select"), cfopt.compile(original)]
    for form in *map(one_by_one, lowered), cfopt.vmap(original):
        results = (one_by_one(original) if rank else form)(torch.tensor([[-1.0], [1.0], [-2.0], [3.0]]))
        assert results.flatten().tolist() == [-1, 2, -2, 12]
    print("in step", flush=True)


if __name__ == "__main__":
    from distributed import run_on_ranks

    run_on_ranks(collectives_stay_in_step)
