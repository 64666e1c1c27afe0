"""The workloads tuned by hand: a C++ file per instruction set, and a gather per branch for routed_mlp."""

import ctypes
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

SOURCE = Path(__file__).with_name(f"hand_{torch.backends.cpu.get_cpu_capability().lower()}.cpp")


@functools.cache
def library() -> Any:
    lib = Path(sys.prefix, "lib")
    with tempfile.TemporaryDirectory() as folder:
        flags = "-O3 -march=native -mprefer-vector-width=512 -fopenmp -shared -fPIC".split()
        link = [f"-L{lib}", "-lsleef", f"-Wl,-rpath,{lib}"]
        subprocess.run([os.environ.get("CXX", "g++"), *flags, SOURCE, "-o", f"{folder}/hand.so", *link], check=True)
        return ctypes.CDLL(f"{folder}/hand.so")


def routed_mlp(x: Any, up: Any, down: Any) -> Any:
    route, out = (x[:, 0] <= 0) * 2 + (x[:, 1] <= 0), torch.empty_like(x)
    for k in range(4):
        rows = (route == k).nonzero()[:, 0]
        out.index_copy_(0, rows, torch.relu_(x.index_select(0, rows) @ up[k]) @ down[k])
    return out


def prepare(name: str, arrays: Any, in_dims: Any) -> Any:
    if name == "routed_mlp":
        return lambda: routed_mlp(*map(torch.from_numpy, arrays))
    if not SOURCE.exists() or not hasattr(library(), name):
        return None
    kernel, count = getattr(library(), name), len(arrays[0])

    def call() -> Any:
        out = np.empty(count, np.int32 if name == "escape_time" else arrays[0].dtype)
        kernel(*[ctypes.c_void_p(a.ctypes.data) for a in (*arrays, out)], ctypes.c_long(count))
        return out

    return call
