"""Packs the check for a machine with a GPU. `./dev pack` runs this in the Python that the wheel was built for."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CONTENTS = ["LICENSE", "pyproject.toml", "test/*.py", "tools/bench/*.py"]
CONTENTS += [
    f"test/{folder}/*.py" for folder in ("conformance", "device", "gradients", "libraries", "runtime", "shapes")
]


def pack(archive: Path, wheel: Path | None) -> None:
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        folder, partial = Path(scratch, "cfopt-check"), Path(scratch, "archive")
        for file in (file for pattern in CONTENTS for file in ROOT.glob(pattern)):
            (folder / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / file.relative_to(ROOT))
        for name in "__main__.py", "outcomes.py", "results.py":
            shutil.copy(HERE / name, folder)
        if wheel is not None:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "pytest"]
            subprocess.run([*download, "--dest", str(folder / "wheels")], check=True)
            shutil.copy(wheel, folder / "wheels")
        with tarfile.open(partial, "w:gz") as packed:
            packed.add(folder, folder.name)
        partial.replace(archive)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--wheel", type=Path, help="without one, the check uses the cfopt and pytest that it finds")
    options = parser.parse_args()
    options.archive.parent.mkdir(parents=True, exist_ok=True)
    pack(options.archive, options.wheel)
    size = options.archive.stat().st_size / 2**20
    print(f"{options.archive}: {size:.1f} MiB. Unpack it, and run `python cfopt-check`.")


if __name__ == "__main__":
    main()
