"""What the tests of lowering and of the command line share."""

import io
import subprocess

import torch
from torch.utils._pytree import tree_map

# PyTorch 2.16 keeps these, but not in torch.jit. Ruff bans them outside the tests, so the product cannot lean on this.
for home, names in {
    "_script": "script interface",
    "_serialization": "load save",
    "_trace": "trace",
    "_freeze": "freeze",
    "_async": "fork wait",
}.items():
    for name in names.split():
        vars(torch.jit).setdefault(name, getattr(getattr(torch.jit, home), name))


def cf_opt(*arguments, **options):
    return subprocess.run(["cf-opt", *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def reloaded(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


def one_by_one(program, *batches):
    results = [program(*sample) for sample in zip(*batches, strict=True)]
    return tree_map(lambda *rows: torch.stack(rows), *results)
