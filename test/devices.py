"""The device that the tests in device/ run on. CFOPT_TEST_DEVICE names it: cpu, cuda, or stand-in.

Import this before torch, which settles on import whether there is CUDA.
"""

import ctypes
import os
from pathlib import Path

KIND = os.environ.get("CFOPT_TEST_DEVICE", "cpu")
LIBRARIES = Path(os.environ.get("CFOPT_BUILD_DIR", Path(__file__).parents[1] / "build")) / "lib"
STAND_IN_FILE = LIBRARIES / "libcfopt_stand_in.so"
DEVICE = {"cpu": "cpu", "cuda": "cuda:0", "stand-in": "cuda:0"}[KIND]


def _load_stand_in():
    library = ctypes.CDLL(str(STAND_IN_FILE))
    library.stand_in_poison.restype = ctypes.c_char_p
    os.environ["CFOPT_CUDA_DRIVER"] = str(STAND_IN_FILE)
    import torch

    # This PyTorch lacks the C functions behind these.
    generators = tuple(torch.ops.stand_in.generator(index) for index in range(2))
    for module in torch.cuda, torch.cuda.random:
        module._lazy_init, module.is_initialized = lambda: None, lambda: True
        module.device_count, module.current_device = lambda: len(generators), lambda: 0
    torch.cuda.default_generators = generators
    torch.cuda.synchronize = lambda device=None: torch.Stream("cuda").synchronize()
    return library


STAND_IN = _load_stand_in() if KIND == "stand-in" else None
