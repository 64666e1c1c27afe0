import os

import pytest
import torch
from torch import Tensor, nn

from support import cf_opt


class Faulty(nn.Module):
    """Differs from Faulty("none") in one respect."""

    __constants__ = ["fault"]

    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.weight = nn.Parameter(torch.ones(2))
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x: Tensor, steps: list[int]):
        if x.sum() > 100:
            raise ValueError("huge" if self.fault == "error" else "too large")
        if x.sum() < -100:
            return x
        y = x * (self.weight.detach() if self.fault == "gradient" else self.weight) + (
            steps[0] if self.fault == "result" else 0
        )
        self.total.add_(2 if self.fault == "buffer" else 1)
        if self.fault == "input":
            x.zero_()
        return y.double() if self.fault == "dtype" else y


def verify(tmp_path, fault, arguments=None):
    for name, kind in ("a.pt", "none"), ("b.pt", fault):
        torch.jit.script(Faulty(kind)).save(tmp_path / name)
    calls = [(torch.tensor([1.0, 2.0]), [1]), (torch.tensor([99.0, 2.0]), [1])]
    torch.save(calls if arguments is None else arguments, tmp_path / "args.pt")
    return cf_opt("verify", "a.pt", "b.pt", "--args", "args.pt", cwd=tmp_path)


def test_equal_models_and_the_branch_that_was_never_taken(tmp_path):
    done = verify(tmp_path, "none")
    line = Faulty.forward.__code__.co_firstlineno + 3
    assert done.returncode == 0 and "raising the same error: 1" in done.stdout
    assert [row for row in done.stdout.splitlines() if ": not reached" in row] == [
        f"{__file__}:{line}: not reached: the condition was never true"
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("result", "call 1 of 2: the result[0] is 1. in the first model and 2. in the second"),
        ("input", "after the call, argument 1[0]"),
        ("buffer", "after the call, self.total[0]"),
        ("error", 'call 2 of 2: the first model raises "too large" and the second raises "huge"'),
        ("gradient", "the gradient of self.weight[0]"),
        ("dtype", "the dtype of the result"),
    ],
)
def test_each_kind_of_difference(tmp_path, fault, message):
    done = verify(tmp_path, fault)
    assert done.returncode == 1 and message in done.stdout


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("pickled-code-ran",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (torch.ones(2), "neither a tuple"),
        ((torch.ones(2),), "do not fit"),
        ((torch.ones(2), ["a"]), "do not fit"),
        ((RunsCode(),), "cannot read the arguments"),
    ],
)
def test_bad_arguments(tmp_path, arguments, message):
    done = verify(tmp_path, "none", arguments)
    assert done.returncode == 2 and message in done.stderr
    assert not (tmp_path / "pickled-code-ran").exists()
