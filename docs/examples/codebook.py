"""A vector quantizer that fills its codebook on first use. Traced before that, it must still do so only once."""

import copy

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

import cfopt


def assign(points: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's nearest code; and for each code, the count and the sum of its points."""
    nearest = (points[:, None] - codes).square().sum(-1).argmin(1)
    members = nn.functional.one_hot(nearest, codes.size(0)).to(points.dtype)
    return nearest, members.sum(0), members.t() @ points


def kmeans(points: Tensor, clusters: int, rounds: int) -> tuple[Tensor, Tensor]:
    means, counts = points[:clusters], points.new_ones(clusters)
    for _ in range(rounds):
        _, counts, sums = assign(points, means)
        means = torch.where(counts[:, None] > 0, sums / counts[:, None].clamp(min=1), means)
    return means, counts


class Quantizer(nn.Module):
    def __init__(self, width: int = 4, size: int = 6, decay: float = 0.7, stale_below: float = 2.5):
        super().__init__()
        self.size, self.decay, self.stale_below, self.plots = size, decay, stale_below, False
        self.register_buffer("initted", torch.tensor([False]))
        self.register_buffer("codes", torch.zeros(size, width))
        self.register_buffer("sums", torch.zeros(size, width))
        self.register_buffer("counts", torch.zeros(size))

    @torch.jit.unused
    def plot(self) -> None:
        import matplotlib.pyplot as plt

        plt.scatter(self.codes[:, 0], self.codes[:, 1])

    # These two are all that changes on several machines: see distributed.py.
    def total(self, local: Tensor) -> Tensor:
        return local

    def candidates(self, points: Tensor) -> Tensor:
        return points

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        points = x.detach()
        candidates = self.candidates(points)
        if not self.initted:
            means, counts = kmeans(candidates, self.size, 3)
            self.codes.data.copy_(means)
            self.sums.data.copy_(means * counts[:, None])
            self.counts.data.copy_(counts)
            self.initted.data.fill_(True)
            if self.plots:
                self.plot()

        nearest, counts, sums = assign(points, self.codes)
        quantized = self.codes[nearest]
        if self.training:
            self.counts.data.mul_(self.decay).add_((1 - self.decay) * self.total(counts))
            self.sums.data.mul_(self.decay).add_((1 - self.decay) * self.total(sums))
            self.codes.data.copy_(self.sums / self.counts[:, None].clamp(min=1e-5))
            stale = self.counts < self.stale_below
            if stale.any():
                self.codes.data.copy_(torch.where(stale[:, None], candidates[-self.size :], self.codes))
                self.sums.data.copy_(torch.where(stale[:, None], self.codes * self.stale_below, self.sums))
                self.counts.data.masked_fill_(stale, self.stale_below)
        return x + (quantized - x).detach(), nearest


def batches() -> list[Tensor]:
    """The data drifts, so that codes go stale on some steps and not on others."""
    return [torch.randn(48, 4) + max(step - 2, 0) for step in range(8)]


def main() -> None:
    torch.manual_seed(0)
    data, original = batches(), Quantizer()
    try:
        make_fx(Quantizer())(data[0])
    except RuntimeError as error:
        print("make_fx alone:", str(error).partition("\n")[0])

    lowered = cfopt.lower(Quantizer(), target="trace", strict=True)
    untouched = copy.deepcopy(lowered.state_dict())
    traced = make_fx(lambda x: lowered(x))(data[0])
    lowered.load_state_dict(untouched)  # Recording runs the model once.
    for x in data:
        torch.testing.assert_close(traced(x), original(x))
        torch.testing.assert_close(lowered.state_dict(), original.state_dict())
    print(f"lowered and traced once: the same codes and codebook as the original for {len(data)} steps")


if __name__ == "__main__":
    main()
