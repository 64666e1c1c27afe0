"""PyTensor's ScalarLoop through its PyTorch back end, unedited: a step count for each sample, and an `until` test."""

import pytensor.scalar as scalar
import pytensor.tensor as symbolic
import torch
from pytensor.graph.fg import FunctionGraph
from pytensor.link.pytorch.dispatch import pytorch_funcify
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor.elemwise import Elemwise

import cfopt


def main() -> None:
    guess, square = scalar.float64("guess"), scalar.float64("square")
    better = (guess + square / guess) / 2
    loop = ScalarLoop(init=[guess, square], update=[better, square + 0], until=abs(better - guess) < 1e-9)
    inputs = [symbolic.lscalar("steps"), symbolic.dvector("guess"), symbolic.dvector("square")]
    roots = pytorch_funcify(FunctionGraph(inputs, [Elemwise(loop)(*inputs)[0]]))

    torch.manual_seed(0)
    batch = torch.randint(1, 12, (20,)), torch.ones(20, 2).double(), 1 + 99 * torch.rand(20, 2).double()
    try:
        torch.vmap(roots)(*batch)
    except RuntimeError as error:
        print("torch.vmap alone:", str(error).partition("\n")[0])

    (together,) = cfopt.vmap(roots, fullkernel=True)(*batch)
    torch.testing.assert_close(together, torch.stack([roots(*sample)[0] for sample in zip(*batch, strict=True)]))
    print("as one kernel: the same as one at a time")


if __name__ == "__main__":
    main()
