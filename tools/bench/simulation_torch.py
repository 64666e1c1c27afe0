"""The random workloads batched by hand, which draw again only for the samples that go on."""

import math
from typing import Any

import torch
from training_torch import masked_loop


def attempt_gamma(d: Any) -> Any:
    x = torch.randn_like(d)
    v = (1 + torch.rsqrt(9 * d) * x) ** 3
    return d * v, ~(torch.rand_like(d).log() < 0.5 * x * x + d * (1 - v + v.log()))  # NaN, from v < 0, rejects.


def gamma(wrap: Any, shape: Any) -> Any:
    attempt, d, small = wrap(attempt_gamma), shape - 1 / 3 + (shape < 1), (shape < 1).nonzero()[:, 0]
    draws, rejected = attempt(d)
    rows = rejected.nonzero()[:, 0]
    while len(rows):
        draws[rows], rejected = attempt(d[rows])
        rows = rows[rejected]
    draws[small] *= torch.rand(len(small), device=shape.device) ** (1 / shape[small])
    return draws


def scatter_photon(x: Any, y: Any, z: Any, weight: Any, albedo: Any, bound: Any) -> Any:
    u = torch.rand(4, len(x), device=x.device)
    cos, angle, length = 2 * u[0] - 1, 2 * math.pi * u[1], -torch.log(1 - u[2])
    across = length * torch.sqrt(1 - cos * cos)
    x, y, z = x.addcmul(across, angle.cos()), y.addcmul(across, angle.sin()), z.addcmul(length, cos)
    inside, dimmed = x * x + y * y + z * z <= bound, weight * albedo
    weight = torch.where(inside, torch.where(dimmed < 0.1, 4 * dimmed * (u[3] < 0.25), dimmed), weight)
    return [x, y, z, weight], inside & (weight > 0)


def photon(wrap: Any, albedo: Any, radius: Any) -> Any:
    start = [torch.full_like(albedo, value) for value in (0, 0, 0, 1)]
    return masked_loop(wrap(scatter_photon), start, [albedo, radius * radius], 1 << 30)[3]


def prepare(name: str, arrays: Any, wrap: Any, device: str) -> Any:
    tensors = [torch.from_numpy(a).to(device) for a in arrays]
    return lambda: globals()[name](wrap, *tensors)
