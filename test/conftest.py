import fcntl
import os
import subprocess
import zlib
from pathlib import Path

import devices  # noqa: F401  # It may have to load the stand-in before torch.
import pytest

import support  # noqa: F401  # It restores names of torch.jit.

collect_ignore = ["device"]  # They run apart, with the device that they are for.

THIRD_PARTY = Path(__file__).with_name("third_party")


@pytest.fixture(scope="session")
def third_party(request):
    """Gives the path of a scripted third-party model, by its name in third_party/save_models.py."""
    python = os.environ.get("CFOPT_THIRD_PARTY_PYTHON")
    if not python:
        pytest.skip("third-party models need the environment that `./dev test` sets up")
    script = THIRD_PARTY / "save_models.py"
    version = zlib.crc32(script.read_bytes() + (THIRD_PARTY / "environment.yml").read_bytes())
    folder = request.config.cache.mkdir(f"third-party-{version}")
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Each of pytest's workers may ask.
        if not (folder / "complete").exists():
            environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
            subprocess.run([python, script, folder], check=True, env=environment)
            (folder / "complete").touch()
    return lambda name: folder / f"{name}.pt"
