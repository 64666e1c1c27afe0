"""Run in this folder with an old torch, it saves the archive of that release."""

import torch


class Halver(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(2, 2))

    def forward(self, x):
        while x.abs().max() > 1:
            x = x / 2
        if x.sum() < 0:
            # Both operators have changed since, and libtorch upgrades them as it loads.
            x = x + torch.linspace(0, 1, 2) * torch.div(torch.ones(2).long(), 1)
        return self.weight @ x


torch.manual_seed(0)
torch.jit.script(Halver()).save(f"torch-{torch.__version__.partition('+')[0]}.pt")
