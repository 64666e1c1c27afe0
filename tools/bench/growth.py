"""How cf-opt's own time and memory grow with the model. It rewrites the table in docs/limits.md."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import report
import torch

BRANCH = "if x.sum() > {0}:\n    x = x.sin() * {0}\nelse:\n    x = x + {0}\n"
RUNS, LONG_SECONDS = 3, 5


def module_of(body: str, megabytes: int = 0) -> torch.jit.ScriptModule:
    holder = type(f"Model{hash((body, megabytes)) % 10**9}", (torch.nn.Module,), {})()  # TorchScript caches by class.
    for number in range(megabytes // 50):
        holder.register_buffer(f"weight{number}", torch.ones(12_500_000))
    script = torch.jit._script.script(holder)
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    script.define(f"def forward(self, x: Tensor):\n{lines}    return x\n")
    return script


def in_a_row(count: int) -> torch.jit.ScriptModule:
    return module_of("".join(map(BRANCH.format, range(count))))


def nested(depth: int) -> torch.jit.ScriptModule:
    return module_of("".join(f"{' ' * i}if x.sum() > {i}:\n{' ' * i} x = x.sin() * {i}\n" for i in range(depth)))


MODELS: dict[str, Callable[[], torch.jit.ScriptModule]] = {
    **{f"{count:,} branches in a row": partial(in_a_row, count) for count in (50, 500, 5000)},
    **{f"Nested {depth} deep": partial(nested, depth) for depth in (5, 50)},
    **{f"{size:,} MB of weights": partial(module_of, BRANCH.format(0), size) for size in (100, 1000)},
}

# A child's peak memory starts at its parent's, so a small process stands between.
MEASURE = """
import os, sys
status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, "cf-opt", ["cf-opt", *sys.argv[1:]]), 0)[1:]
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run(folder: str, *arguments: str) -> tuple[float, float, list[str]]:
    """Seconds, peak MB, and the lines of standard error."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-Sc", MEASURE, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode != (arguments[0] == "lint"):
        sys.exit(f"growth: cf-opt {' '.join(arguments)} failed: {done.stderr}")
    *lines, kibibytes = done.stderr.splitlines()
    return time.perf_counter() - start, int(kibibytes) * 1024 / 1e6, lines


def fastest(folder: str, *arguments: str) -> tuple[float, float, list[str]]:
    runs = [run(folder, *arguments)]
    while len(runs) < RUNS and runs[0][0] < LONG_SECONDS:
        runs.append(run(folder, *arguments))
    return min(runs)


def measure(name: str) -> list[str]:
    print(f"growth: {name}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        MODELS[name]().save(os.path.join(folder, "in.pt"))
        figures = []
        for command in "lower in.pt -o out.pt --strict --for vmap", "lower in.pt -o out.pt --strict --for trace":
            seconds, peak, lines = fastest(folder, *command.split(), "--time-passes")
            figures += [float(lines[-1].split()[0]) / 1e3, seconds, peak]
        figures += fastest(folder, "lint", "in.pt")[:2]
    return [name, *map(report.figure, figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="print the rows whose name holds this, and rewrite nothing")
    only = parser.parse_args().only
    header = ["Model", "vmap: passes (s)", "all (s)", "MB", "trace: passes (s)", "all (s)", "MB", "lint (s)", "MB"]
    table = report.markdown(header, [measure(name) for name in MODELS if only in name])
    print(table)
    if not only:
        text = f"{report.machine(f'torch {torch.__version__}')}\n\n{table}"
        report.rewrite(Path(__file__).parents[2] / "docs/limits.md", {"growth": text})


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    main()
