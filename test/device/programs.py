"""For one sample."""

import torch


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def shrink(x, limit: float = 1.0):
    while x.abs().max() > limit:
        x = x * 0.5
    return x


def peak(x):
    """No kernel holds an FFT, so a program that calls this runs as kernels and ATen."""
    return torch.fft.rfft(x).abs().max()


def checked_root(x):
    if x < 0:
        raise ValueError("negative input")
    return x.sqrt()


def rows():
    return 4 * torch.randn(37, 3)
