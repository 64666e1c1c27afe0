"""Matches an installed cf-opt with the torch beside it. Apart from `cfopt`, so that a command need not import torch."""

import importlib.util
import os
import runpy
import sys
from pathlib import Path

_HERE = Path(__file__).parent


def matching_torch() -> Path:
    """The folder of the torch package. Raises ImportError unless it is the release that cf-opt was compiled for."""
    wanted = (_HERE / "torch_release.txt").read_text().strip()
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ImportError(f"cfopt needs torch, which {sys.executable} lacks; run `pip install torch=={wanted}`")
    folder = Path(spec.origin).parent
    found = runpy.run_path(str(folder / "version.py"))["__version__"]
    if found.partition("+")[0] != wanted:
        raise ImportError(
            f"this cfopt was built for torch {wanted}, but torch {found} is installed; run `pip install "
            f"torch=={wanted}`, or install cfopt again from its source, which builds it for the torch that you have"
        )
    return folder


def run_command() -> int:
    """The `cf-opt` of a wheel: becomes the real program, which knows neither where torch is nor which Python to use."""
    try:
        libraries = matching_torch() / "lib"
    except ImportError as error:
        print(f"cf-opt: error: {error}", file=sys.stderr)
        return 2
    search_path = os.pathsep.join(filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")]))
    environment = {"CFOPT_PYTHON": sys.executable, **os.environ, "LD_LIBRARY_PATH": search_path}
    os.execve(_HERE.parent / "cfopt/bin/cf-opt", ["cf-opt", *sys.argv[1:]], environment)
