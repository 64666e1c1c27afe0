"""What could escape the capture is refused, with its line, the calls that lead there, and a remedy."""

import functools
import os
import random
import time

import numpy
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import cfopt
from capture.comparing import ROWS

NUMBERS = iter(range(100))


def recurses(x):
    return x if x[0] > 1 else recurses(x + 0.5)


def swallows(x):
    try:
        return x * len(str(x[0].item()))
    except BaseException:
        return x


def catches_an_operator(x):
    try:
        return torch.linalg.cholesky(x.diag())
    except RuntimeError:
        return x.diag()


def overflows(x):
    return x * (int(x[0].abs() + 2) * 2**62 * 4 > 0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * random.random(), "another result on the next call"),
        (lambda x: x * numpy.random.rand(), "another result on the next call"),
        (lambda x: x * time.time(), "another result on the next call"),
        (lambda x: x * next(NUMBERS), "from outside the call"),
        (lambda x: os.getpid() and x, "may have an effect"),
        (lambda x: x.numpy(), "NumPy needs the value"),
        (lambda x: numpy.sin(x), "needs the value"),
        (lambda x: x * numpy.sqrt(x[0].item()), "needs the value"),
        (lambda x: x * x.data_ptr(), "needs the memory"),
        (lambda x: x.register_hook(print), "hook on a tensor"),
        (lambda x: (lambda: x + 1) if x[0] > 0 else (each * 2 for each in x), "outlives the call"),
        (lambda x: functools.partial(torch.add, other=x + 1), "outlives the call"),
        (lambda x: torch.from_numpy(numpy.ones(3)).add_(x), "memory of a NumPy array"),
        (lambda x: torch.get_rng_state(), "state of a random generator"),
        (lambda x: checkpoint(x.add_, 1, use_reentrant=False), "repeat this write"),
        (torch.func.jacrev(lambda x: x.sum() if x[0] > 0 else x[0]), "under a transform of torch.func"),
        (recurses, "Write a `while` loop"),
        (swallows, "string that is made from tensor data"),
        (catches_an_operator, "an `except` would catch"),
        (overflows, "64 bits"),
    ],
)
def test_it_is_refused_each_time(function, cause):
    compiled = cfopt.compile(function)
    for _ in range(2):
        with pytest.raises(cfopt.Refused, match=cause):
            compiled(ROWS[0])


def inner(x):
    return x.numpy()


def outer(x):
    if x[0] > 0:
        x = x + inner(x)
    seed = os.getpid()
    return x * seed + random.random()


def test_one_refusal_lists_all_with_their_callers():
    with pytest.raises(cfopt.Refused) as caught:
        cfopt.vmap(outer)(ROWS)
    text, line = str(caught.value), inner.__code__.co_firstlineno
    assert f"{__file__}:{line + 1}: NumPy needs the value of a tensor. Use the torch function" in text
    assert f"    return x.numpy()\n  called from {__file__}:{line + 6}, in outer" in text
    assert f"{__file__}:{line + 7}: `posix.getpid`" in text
