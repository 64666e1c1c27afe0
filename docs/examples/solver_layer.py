"""POT's Sinkhorn solver, unedited, as a layer of a network that trains under torch.compile on two processes."""

import copy

import ot
import torch
from distributed import RANKS, run_on_ranks
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import cfopt

FEATURES, BINS, STEPS = 6, 8, 20


class Transport(nn.Module):
    """The distance between two histograms, under a cost that is learnt too. It is written for one pair."""

    def __init__(self) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.linspace(0, 1, BINS))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        cost = (self.places[:, None] - self.places) ** 2
        return ot.sinkhorn2(source, target, cost / cost.max(), 0.05, stopThr=1e-6)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(FEATURES, 32), nn.GELU(), nn.Linear(32, BINS), nn.Softmax(-1))
        self.transport = cfopt.vmap(Transport())

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        return self.transport(self.encoder(features), targets).mean()


def problems(count: int) -> tuple[Tensor, Tensor]:
    features = torch.randn(count, FEATURES)
    return features, (features @ torch.linspace(-1, 1, FEATURES * BINS).view(FEATURES, BINS).mul(9).sin()).softmax(1)


def eager_gradients(network: Network, features: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """Of the whole batch, one sample at a time, without cf-opt."""
    encoder, transport = copy.deepcopy(network.encoder), Transport()
    transport.load_state_dict(network.transport.state_dict())
    loss = torch.stack([transport(*pair) for pair in zip(encoder(features), targets, strict=True)]).mean()
    return torch.autograd.grad(loss, [*encoder.parameters(), *transport.parameters()])


def train(rank: int) -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    network = Network()
    model = DistributedDataParallel(torch.compile(network, fullgraph=True, dynamic=True))
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.02), []
    for step in range(STEPS):
        features, targets = problems(RANKS * (10 + step))  # The batch grows, and nothing is compiled again.
        optimiser.zero_grad()
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            losses.append(model(features[rank::RANKS].clone(), targets[rank::RANKS].clone()))
        losses[-1].backward()
        if step in (0, STEPS - 1):
            wanted = eager_gradients(network, features, targets)
            torch.testing.assert_close([each.grad for each in network.parameters()], wanted)
        optimiser.step()
    assert losses[-1] < losses[0] / 2
    if rank == 0:
        print(f"the gradients are eager mode's, and the loss falls from {losses[0]:.3f} to {losses[-1]:.3f}")
        print(*(line.strip() for line in network.transport.explain().splitlines() if "kernel" in line), sep="\n")


if __name__ == "__main__":
    run_on_ranks(train)
