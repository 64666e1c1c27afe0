"""Numba, Triton and cf-opt each compile with an LLVM of their own, in one process. Then the commands that need more."""

import subprocess

import numba
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import cfopt


def halve(x):
    while x > 1:
        x = x / 2
    return x.exp()


@triton.jit
def store_one(pointer):
    tl.store(pointer, 1.0)


for dtype in torch.float32, torch.float64:  # Twice, so that each compiles after the others.
    assert numba.njit(lambda x: x / 2)(3.0) == 1.5
    batch = torch.tensor([0.0, 3.0], dtype=dtype)
    torch.testing.assert_close(cfopt.vmap(halve, fullkernel=True)(batch), torch.stack([halve(x) for x in batch]))
    source = triton.compiler.ASTSource(store_one, {"pointer": f"*fp{dtype.itemsize * 8}"})
    assert ".entry store_one" in triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"]

cfopt.script(halve).save("halve.pt")
torch.save((torch.tensor(0.0),), "args.pt")
subprocess.run("cf-opt export halve.pt --args args.pt -o halve.pt2".split(), check=True)
torch.testing.assert_close(torch.export.load("halve.pt2").module()(torch.tensor(3.0)), halve(torch.tensor(3.0)))
subprocess.run("cf-opt emit halve.pt --spec f32[] --target cuda --format ptx -o halve.ptx".split(), check=True)
