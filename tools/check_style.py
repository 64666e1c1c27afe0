"""`./dev lint`: clang-format, clang-tidy and ruff on all code, and mypy on the Python source."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("CFOPT_BUILD_DIR", ROOT / "build"))


def passes(*command: str | Path) -> bool:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def project_files(*patterns: str) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns]
    return [
        name for name in subprocess.check_output(command, cwd=ROOT, text=True).splitlines() if (ROOT / name).exists()
    ]


def clang_flags(command: str, folder: Path) -> tuple[str, ...]:
    """GCC's flags for clang, which takes GCC's standard library but not its precompiled header."""
    compiler, *words = shlex.split(command)
    target, sysroot = (
        subprocess.check_output([compiler, query], text=True).strip() for query in ("-dumpmachine", "-print-sysroot")
    )
    flags = [f"--gcc-toolchain={Path(compiler).parents[1]}", f"--target={target}", f"--sysroot={sysroot}"]
    words = words[: words.index("-o")]
    if "-include" in words:
        position = words.index("-include") + 1
        plain = folder / "precompiled.h"
        plain.write_text(Path(words[position]).read_text())
        words[position] = str(plain)
    return (*flags, *words, "-w")


def files_in(compiled: Path) -> list[Path]:
    """The build may compile the files of a folder through one that includes them."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in re.findall(r'#include "(.+)"', compiled.read_text())]


def tidy_commands(prefixes: list[str]) -> list[list[str]]:
    """One per folder and set of flags, since parsing libtorch's headers for each file would take an hour."""
    folder = BUILD / "tidy"
    folder.mkdir(exist_ok=True)
    wanted = {ROOT / name for name in project_files("*.cpp") if name.startswith(tuple(prefixes))}
    groups = defaultdict(list)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        for file in wanted.intersection(files_in(Path(entry["file"]))):
            groups[file.parent, clang_flags(entry["command"], folder)].append(file)
    commands = []
    for number, ((_, flags), files) in enumerate(groups.items()):
        unit = folder / f"unit{number}.cpp"
        unit.write_text("".join(f'#include "{file}"\n' for file in sorted(files)))
        own_code = f"^{ROOT}/(include|passes|src|test|tools|docs)/"
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter={own_code}"]
        commands.append(["clang-tidy", *options, str(unit), "--", *flags])
    return commands


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat, apply ruff's fixes, and skip clang-tidy")
    parser.add_argument("tidy", nargs="*", default=[""], metavar="FOLDER", help="run clang-tidy on these alone")
    options = parser.parse_args()

    sources = project_files("*.cpp", "*.h", "*.c")
    results = {
        "clang-format": passes("clang-format", *(["-i"] if options.fix else ["--dry-run", "-Werror"]), *sources),
        "ruff format": passes("ruff", "format", *([] if options.fix else ["--check"])),
        "ruff check": passes("ruff", "check", *(["--fix"] if options.fix else [])),
    }
    if not options.fix:
        results["mypy"] = passes("mypy")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results["clang-tidy"] = all(list(pool.map(lambda command: passes(*command), tidy_commands(options.tidy))))
    for tool, passed in results.items():
        print(f"{tool}: {'clean' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
