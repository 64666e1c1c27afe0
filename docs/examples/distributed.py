"""Lowered modules under DistributedDataParallel, on two processes that take different branches."""

import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from codebook import Quantizer, batches
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import cfopt

RANKS = 2


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.high, self.low = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x: Tensor) -> Tensor:
        if x.mean() > 0:
            return self.high(self.stem(x).tanh())
        return self.low(self.stem(x))


class Batched(nn.Module):
    """DistributedDataParallel goes around vmap, so that it sees one forward pass for the whole batch."""

    def __init__(self, module: nn.Module):
        super().__init__()
        self.module = module

    def forward(self, batch: Tensor) -> Tensor:
        return torch.vmap(self.module)(batch)


class SharedQuantizer(Quantizer):
    """Both collectives stand outside the branches on data, so every rank makes them on every step."""

    def __init__(self):
        super().__init__()
        self.group, self.leads = dist.group.WORLD.group_name, float(dist.get_rank() == 0)

    def total(self, local: Tensor) -> Tensor:
        return torch.ops._c10d_functional.wait_tensor(torch.ops._c10d_functional.all_reduce(local, "sum", self.group))

    def candidates(self, points: Tensor) -> Tensor:
        return self.total(points * self.leads)


def train_router(rank: int) -> None:
    torch.manual_seed(0)
    original = Router()
    shards = torch.rand(RANKS, 8, 4) * torch.tensor([1.0, -1.0])[:, None, None]  # Each rank takes one side alone.
    torch.stack([original(x) for x in shards.flatten(0, 1)]).square().mean().backward()

    model = DistributedDataParallel(Batched(cfopt.lower(original, strict=True)), find_unused_parameters=True)
    for _ in range(3):
        model.zero_grad()
        model(shards[rank]).square().mean().backward()
        torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in original.parameters()])
    if rank == 0:
        print("the ranks took different branches, and have the gradients of one process")


def share_codebook(rank: int) -> None:
    torch.manual_seed(rank)
    original, lowered = SharedQuantizer(), cfopt.lower(SharedQuantizer(), strict=True)
    for x in batches():
        torch.testing.assert_close(lowered(x), original(x))
        codebooks = [torch.empty_like(lowered.codes) for _ in range(RANKS)]
        dist.all_gather(codebooks, lowered.codes)
        assert all(torch.equal(codes, lowered.codes) for codes in codebooks)
    if rank == 0:
        print("the ranks saw different data, and have the same codebook")


def work(rank: int, folder: str, jobs: tuple) -> None:
    dist.init_process_group("gloo", f"file://{folder}/ranks", timedelta(seconds=60), RANKS, rank)
    for job in jobs:
        job(rank)
    dist.barrier()
    dist.destroy_process_group()


def run_on_ranks(*jobs) -> None:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (folder, jobs), RANKS)


if __name__ == "__main__":
    run_on_ranks(train_router, share_codebook)
