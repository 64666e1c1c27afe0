"""Chooses the torch that a wheel is built for, and makes the wheel require exactly that release.

libtorch has no stable ABI, so the choice is the torch of the environment that pip was run in. Only where that has none
is the newest fetched for the build. These are hooks of scikit-build-core; run as a program, it prints torch's folder.
"""

import runpy
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PRINT_FOLDER = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"


def torch_folder() -> Path | None:
    # pip hides the environment from a build through these variables, which -E ignores.
    for flags in (["-E"], []):
        found = subprocess.run([sys.executable, *flags, "-c", _PRINT_FOLDER], capture_output=True, text=True)
        if found.returncode == 0:
            return Path(found.stdout.strip())
    return None


def get_requires_for_dynamic_metadata(settings: Mapping[str, Any]) -> list[str]:
    return [] if torch_folder() else ["torch>=2.10"]


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, list[str]]:
    if (folder := torch_folder()) is None:
        raise SystemExit(f"cfopt is built against torch, which {sys.executable} lacks: pip install torch")
    release = runpy.run_path(str(folder / "version.py"))["__version__"].partition("+")[0]
    return {"dependencies": [f"torch=={release}"]}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    return {"dependencies": True}


if __name__ == "__main__":
    print(torch_folder() or "")
