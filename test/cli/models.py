"""A small model, and a way to edit its archive."""

import zipfile

import torch
from torch import Tensor, nn

BATCH = torch.tensor([[1.0, 2.0], [-1.0, -2.0]])


class Flip(nn.Module):
    def forward(self, x: Tensor):
        return x if x.sum() > 0 else -x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.linear = Flip(), Flip(), nn.Linear(2, 2)
        self.labels = ["é", "b"]

    def forward(self, x: Tensor, scale: float = 2.0):
        return self.second(self.linear(self.first(x))) * scale

    @torch.jit.export
    def checked(self, x: Tensor):
        assert x.sum() > 0, "not positive"
        return x


def rewritten(model, path, edit):
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            if (data := edit(name, source.read(name))) is not None:
                target.writestr(name, data)
