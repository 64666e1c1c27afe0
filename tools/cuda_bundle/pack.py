"""Packs what a machine with a GPU needs to check and time the CUDA kernels: `python pack.py BUNDLE.tar.gz`."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path += [str(ROOT / "tools" / "bench"), str(ROOT / "test")]

FORMAT = 1
CHECKED_SAMPLES = 200
NOT_ONE_KERNEL = {"routed_mlp"}
DTYPES = {
    "bool": torch.bool, "u8": torch.uint8, "i8": torch.int8, "i16": torch.int16, "i32": torch.int32,
    "i64": torch.int64, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
}  # fmt: skip
Program = tuple[str, Any, list[torch.Tensor], Sequence[int | None], bool]


def programs(benchmark_samples: int | None) -> Iterator[Program]:
    """Name, function, arguments, in_dims, and whether it is timed."""
    import inputs
    import programs as workloads

    from conformance import cases, spec  # noqa: F401  Importing the cases registers them.

    for case in spec.CASES:
        if "kernel" in case.checks:
            torch.manual_seed(0)
            arguments = list(case.inputs())
            in_dims = [None if position in case.shared else 0 for position in range(len(arguments))]
            yield case.name, case.program, arguments, in_dims, False
    for name in inputs.NAMES:
        if name not in NOT_ONE_KERNEL:
            arrays, in_dims = inputs.make(name, benchmark_samples)
            yield name, getattr(workloads, name), [torch.from_numpy(array) for array in arrays], in_dims, True


def answers(scripted: Any, arguments: list[torch.Tensor], in_dims: Sequence[int | None]) -> dict[str, Any]:
    """What TorchScript gives for the first samples, up to one that raises."""
    rows, failure = [], None
    for sample in range(min(CHECKED_SAMPLES, len(arguments[in_dims.index(0)]))):
        own = [(each if dim is None else each[sample]).clone() for each, dim in zip(arguments, in_dims, strict=True)]
        try:
            results = [torch.as_tensor(leaf).clone() for leaf in tree_leaves(scripted(*own))]
        except (RuntimeError, IndexError, torch.jit.Error):
            failure = sample
            break
        rows.append(results + [each for each, dim in zip(own, in_dims, strict=True) if dim == 0])
    return {"failure": failure, "answers": [torch.stack(column) for column in zip(*rows, strict=True)]}


def emit(model: Path, entry: dict[str, Any], *options: str) -> bytes:
    names = {dtype: name for name, dtype in DTYPES.items()}
    pairs = list(zip(entry["arguments"], entry["in_dims"], strict=True))
    spec = ",".join(f"{names[each.dtype]}{list(each.shape if dim is None else each.shape[1:])}" for each, dim in pairs)
    in_dims = ",".join(str(dim).lower() for _, dim in pairs)
    command = ["cf-opt", "emit", str(model), "--target", "cuda", "--spec", spec, "--in-dims", in_dims, *options]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def add_code(model: Path, entry: dict[str, Any], simulations: Path | None) -> None:
    name = f"kernel_{model.stem}"
    entry["ptx"] = emit(model, entry, "--format", "ptx", "--name", name).decode()
    outputs = re.findall(r"^output @\d+: (\w+)\[(\d+)\]", emit(model, entry, "--format", "kernel").decode(), re.M)
    entry["outputs"] = [(DTYPES[dtype], int(size)) for dtype, size in outputs]
    if simulations:
        code = model.with_suffix(".o")
        code.write_bytes(emit(model, entry, "--format", "simulation"))
        linker = [os.environ.get("CC", "cc"), "-shared", str(code), "-lm", "-o", str(simulations / f"{name}.so")]
        subprocess.run(linker, check=True)


def pack(bundle: Path, benchmark_samples: int | None = None, simulations: Path | None = None) -> None:
    tool = shutil.which("cf-opt")
    if tool is None:
        sys.exit("cf-opt is not on PATH; run this through ./dev run")
    with tempfile.TemporaryDirectory(dir=bundle.parent) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(scratch)
        entries: dict[str, dict[str, Any]] = {}
        jobs: list[Future[None]] = []
        for name, function, arguments, in_dims, timed in programs(benchmark_samples):
            scripted: Any = torch.jit._script.script(function)
            scripted.save(str(folder / f"{name}.pt"))
            entries[name] = {"arguments": [each.contiguous() for each in arguments], "in_dims": in_dims, "timed": timed}
            entries[name] |= answers(scripted, arguments, in_dims)
            jobs.append(pool.submit(add_code, folder / f"{name}.pt", entries[name], simulations))
        for job in jobs:
            job.result()
        torch.save({"format": FORMAT, "kernels": entries}, folder / "kernels.pt")

        files = [folder / "kernels.pt", Path(tool).parents[1] / "lib" / "libcfopt_cuda.so", ROOT / "LICENSE"]
        files += [HERE / "check.py", HERE / "peer_numba_cuda.py"]
        files += [ROOT / "tools" / "bench" / name for name in ("peer_torch.py", "peer_jax.py")]
        with tarfile.open(folder / "bundle", "w:gz", compresslevel=1) as archive:
            for file in files:
                archive.add(file, f"cfopt-cuda/{file.name}")
        (folder / "bundle").replace(bundle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--samples", type=int, help="the batch size of every benchmark, in place of its usual one")
    parser.add_argument("--simulations", type=Path, help="a folder for the kernels as a mock driver runs them")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    for folder in filter(None, (options.bundle.parent, options.simulations)):
        if not folder.is_dir():
            parser.error(f"there is no folder {folder}")
    pack(options.bundle, options.samples, options.simulations)
    print(f"{options.bundle}: {options.bundle.stat().st_size / 2**20:.1f} MiB; unpack it and run cfopt-cuda/check.py")


if __name__ == "__main__":
    main()
