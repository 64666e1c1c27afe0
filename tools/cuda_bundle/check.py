"""Checks cf-opt's CUDA kernels against TorchScript's answers, and times them beside the peers that are installed.

It needs PyTorch, an NVIDIA driver, and the files that pack.py put beside it.
"""

import argparse
import ctypes
import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).resolve().parent
FORMAT = 1
DONE, FAILED = -1, -2
CALLS = 5
AGREEMENT = 0.97  # Rounding moves a few samples of a benchmark across a branch.
PEERS = ("torch", "inductor", "jax", "numba")
Entry = dict[str, Any]


def open_launcher() -> ctypes.CDLL:
    library = ctypes.CDLL(str(HERE / "libcfopt_cuda.so"))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    signatures: tuple[tuple[Any, Any, Any], ...] = (
        (library.cfopt_cuda_error, ctypes.c_char_p, []),
        (library.cfopt_cuda_load, pointer, [ctypes.c_char_p, ctypes.c_int]),
        (library.cfopt_cuda_workspace_bytes, count, [pointer, count]),
        (library.cfopt_cuda_launch, count, [pointer, ctypes.c_int, pointer, pointer, count, pointer, pointer]),
    )
    for function, result, arguments in signatures:
        function.restype, function.argtypes = result, arguments
    return library


class Kernel:
    def __init__(self, launcher: ctypes.CDLL, entry: Entry, device: torch.device) -> None:
        self.launcher, self.entry, self.device = launcher, entry, device
        self.arguments = [each.to(device, copy=True) for each in entry["arguments"]]
        self.batched = [each for each, dim in zip(self.arguments, entry["in_dims"], strict=True) if dim == 0]
        self.handle = launcher.cfopt_cuda_load(entry["ptx"].encode(), device.index or 0)
        if not self.handle:
            raise RuntimeError(launcher.cfopt_cuda_error().decode())

    def __call__(self) -> tuple[list[torch.Tensor], int | None]:
        """The results, and the first sample that raised."""
        samples = len(self.batched[0])
        results = [torch.empty(samples, size, dtype=dtype, device=self.device) for dtype, size in self.entry["outputs"]]
        buffers = self.arguments + results
        size = self.launcher.cfopt_cuda_workspace_bytes(self.handle, samples)
        workspace = torch.empty(size, dtype=torch.uint8, device=self.device)
        status = self.launcher.cfopt_cuda_launch(
            self.handle,
            len(buffers),
            (ctypes.c_void_p * len(buffers))(*(each.data_ptr() for each in buffers)),
            (ctypes.c_int64 * len(buffers))(*(each.numel() // samples for each in buffers)),
            samples,
            workspace.data_ptr(),
            torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else None,
        )
        if status == FAILED:
            raise RuntimeError(self.launcher.cfopt_cuda_error().decode())
        return results, None if status == DONE else status


def agrees(got: torch.Tensor, want: torch.Tensor, is_benchmark: bool) -> bool:
    got, want = got[: len(want)].cpu().double().flatten(), want.double().flatten()
    close = torch.isclose(got, want, rtol=1e-3 if is_benchmark else 1e-4, atol=1e-5, equal_nan=True)
    return bool(close.double().mean() >= AGREEMENT if is_benchmark else close.all())


def is_right(kernel: Kernel) -> bool:
    results, failure = kernel()
    entry = kernel.entry
    # The answers end with the batched arguments, as the program leaves them.
    pairs = zip(results + kernel.batched, entry["answers"], strict=True) if entry["answers"] else ()
    return failure == entry["failure"] and all(agrees(got, want, entry["timed"]) for got, want in pairs)


def prepare_peer(peer: str, name: str, kernel: Kernel) -> Callable[[], Any] | None:
    if peer == "numba":
        return importlib.import_module("peer_numba_cuda").prepare(name, kernel.entry["arguments"])
    if peer == "jax":
        arrays = [each.numpy() for each in kernel.entry["arguments"]]
        workloads = importlib.import_module("peer_jax")
        on_gpu = workloads.jax.default_backend() == "gpu"
        return workloads.prepare(name, arrays, tuple(kernel.entry["in_dims"])) if on_gpu else None
    torch.compiler.reset()
    wrap = torch.compile if peer == "inductor" else lambda function: function
    return importlib.import_module("peer_torch").prepare_tensors(name, kernel.arguments, wrap)


def milliseconds(call: Callable[[], Any], device: torch.device) -> float:
    times = []
    for _ in range(CALLS + 1):
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:]) * 1e3


def time_peer(peer: str, name: str, kernel: Kernel) -> str:
    try:
        with kernel.device:
            call = prepare_peer(peer, name, kernel)
            if call is None:
                return "-"
            result = call()
            if not torch.is_tensor(result):
                result = torch.tensor((result.copy_to_host() if peer == "numba" else result).tolist())
            if not agrees(result, kernel.entry["answers"][0], True):
                return "wrong"
            return f"{milliseconds(call, kernel.device):.3f}"
    except ImportError:
        return "-"
    except Exception as error:  # A peer that breaks must not cost the rest of the table.
        print(f"{peer} failed on {name}: {error}", file=sys.stderr)
        return "failed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--mock-driver", metavar="LIBRARY", help="a stand-in for the driver, which takes CPU tensors")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if options.mock_driver:
        os.environ["CFOPT_CUDA_DRIVER"] = options.mock_driver
    elif not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; run this on a machine with one, and with a CUDA build of PyTorch")
    device = torch.device("cpu" if options.mock_driver else "cuda:0")
    print("On a mock driver: these are not GPU times." if options.mock_driver else torch.cuda.get_device_name(device))
    bundle = torch.load(HERE / "kernels.pt")
    if bundle["format"] != FORMAT:
        parser.error("kernels.pt is from another version; pack the bundle again")

    launcher = open_launcher()
    kernels = {name: Kernel(launcher, entry, device) for name, entry in bundle["kernels"].items()}
    wrong = [name for name, kernel in kernels.items() if not is_right(kernel)]
    print(f"{len(kernels) - len(wrong)} of {len(kernels)} kernels are right", *(f"\nWRONG {name}" for name in wrong))
    print(f"{'ms':12}" + "".join(f"{system:>10}" for system in ("cfopt", *options.peers)))
    for name, kernel in kernels.items():
        if kernel.entry["timed"]:
            cells = [f"{milliseconds(kernel, device):.3f}", *(time_peer(peer, name, kernel) for peer in options.peers)]
            print(f"{name:12}" + "".join(f"{cell:>10}" for cell in cells), flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
