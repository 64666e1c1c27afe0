"""What the tests of lowering and of the command line share."""

import io
import os
import subprocess
from pathlib import Path

import torch
from torch.utils._pytree import tree_map

LIBRARIES = Path(os.environ.get("CFOPT_BUILD_DIR", Path(__file__).parents[1] / "build")) / "lib"


def cf_opt(*arguments, **options):
    return subprocess.run(["cf-opt", *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def reloaded(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


def one_by_one(program, *batches):
    results = [program(*sample) for sample in zip(*batches, strict=True)]
    return tree_map(lambda *rows: torch.stack(rows), *results)
