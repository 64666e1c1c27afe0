"""The tables and the chart of docs/performance.md."""

import os
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Rows = dict[str, dict[str, Any]]  # By workload.
Table = dict[str, Rows]  # By system.

SYSTEMS = {
    "script": "TorchScript",
    "torch": "torch.where",
    "inductor": "Inductor",
    "jax": "JAX",
    "numba": "Numba",
    "drjit": "Dr.Jit",
    "hand": "by hand",
    "cfopt": "cf-opt",
}
MAINSTREAM = ["torch", "inductor", "jax", "numba"]
RIVALS = {
    "torch.where, Inductor, JAX and Numba": MAINSTREAM,
    "those and Dr.Jit": [*MAINSTREAM, "drjit"],
    "the code tuned by hand": ["hand"],
}
TRAINING_PEERS = ["torch", "jax", "drjit"]
SIMULATION_PEERS = ["numba", "drjit"]
LARGE_SAMPLE = 1_000  # Elements.


def figure(value: float) -> str:
    """Three significant digits."""
    return f"{float(f'{value:.3g}'):,g}" if value < 1e5 else f"{float(f'{value:.3g}'):,.0f}"


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def by_system(table: Table, field: str, systems: list[str]) -> str:
    def cell(system: str, name: str) -> str:
        return figure(table[system][name][field]) if name in table[system] else "-"

    rows = ([name, *(cell(system, name) for system in systems)] for name in table["cfopt"])
    return markdown(["ms", *(SYSTEMS[system] for system in systems)], rows)


def speedups(table: Table, groups: dict[str, list[str]]) -> str:
    rows = []
    for label, rivals in groups.items():
        ratios = {}
        for name, row in table["cfopt"].items():
            if times := [table[rival][name]["ms"] for rival in rivals if name in table.get(rival, {})]:
                ratios[name] = min(times) / row["ms"]
        if ratios:
            worst = min(ratios, key=lambda name: ratios[name])
            rows.append([label, f"{statistics.geometric_mean(ratios.values()):.2f}", f"{ratios[worst]:.2f} ({worst})"])
    return markdown(["Speed-up over the fastest of", "geometric mean", "worst"], rows)


def scaling(rows: Rows) -> str:
    def line(name: str, row: dict[str, Any]) -> list[str]:
        one, hundred, tenth, tenfold = row["ms_by_size"].values()
        times = map(figure, (one * 1e3, hundred * 1e3, tenth, row["ms"], tenfold))
        return [name, f"{row['samples']:,}", *times, f"{row['peak_mb']:.1f}", f"{row['result_mb']:.1f}"]

    header = ["cf-opt", "N", "1 (µs)", "100 (µs)", "N/10 (ms)", "N (ms)", "10 N (ms)", "peak (MB)", "result (MB)"]
    return markdown(header, (line(name, row) for name, row in rows.items()))


def machine(versions: str) -> str:
    description = Path("/proc/cpuinfo").read_text()
    model = re.findall(r"model name\s*: (.*)", description)[0]
    vectors = "AVX-512" if "avx512f" in description else "AVX2" if "avx2" in description else "no AVX2"
    return f"Measured on {len(os.sched_getaffinity(0))} cores of an {model} ({vectors}), with {versions}."


def sections(table: Table, versions: str) -> dict[str, str]:
    compilers = [system for system in table if system not in ("script", "torch", "hand")]
    return {
        "machine": machine(versions),
        "times": by_system(table, "ms", list(table)),
        "speedups": speedups(table, RIVALS),
        "first-call": by_system(table, "first_ms", compilers),
        "scaling": scaling(table["cfopt"]),
    }


def gradient_costs(rows: Rows) -> str:
    ratios = {name: row["ms"] / row["forward_ms"] for name, row in rows.items()}

    def line(name: str, row: dict[str, Any]) -> list[str]:
        times = [figure(row["forward_ms"]), f"{ratios[name]:.2f}", figure(row["first_ms"])]
        sizes = [f"{row['peak_mb']:.1f}", f"{row['result_mb']:.1f}"]
        return [name, f"{row['samples']:,}", *times, f"{row['tenfold_ms'] / row['ms']:.1f}", *sizes]

    header = ["cf-opt", "N", "forward (ms)", "with gradients / forward", "first call (ms)", "10 N / N"]
    header += ["peak (MB)", "results and gradients (MB)"]
    mean = ["geometric mean", "", "", f"{statistics.geometric_mean(ratios.values()):.2f}", "", "", "", ""]
    return markdown(header, [*(line(name, row) for name, row in rows.items()), mean])


def training_sections(table: Table, long_loop: dict[str, Any], versions: str) -> dict[str, str]:
    return {
        "training-machine": machine(versions),
        "training-times": by_system(table, "ms", list(table)),
        "training-speedups": speedups(table, {"torch.where, JAX and Dr.Jit": TRAINING_PEERS}),
        "training-costs": gradient_costs(table["cfopt"]),
        "long-loop": (
            f"With {long_loop['trips']:,} trips on each of {long_loop['samples']:,} samples, value and gradient take "
            f"{figure(long_loop['ms'] / 1e3)} s, and the peak is {long_loop['peak_mb']:.1f} MB."
        ),
    }


def by_size(sizes: Rows) -> str:
    def line(name: str, times: dict[str, float]) -> list[str]:
        large = [time for size, time in times.items() if int(size) >= LARGE_SAMPLE]
        return [name, *(f"{time:.2f}" for time in times.values()), f"{max(large) / min(large):.1f}"]

    columns = [f"{int(size):,}" for size in next(iter(sizes.values()))]
    header = ["ns for each element", *columns, f"slowest / fastest, from {LARGE_SAMPLE:,}"]
    return markdown(header, (line(name, times) for name, times in sizes.items()))


def simulation_sections(table: Table, sizes: Rows, versions: str) -> dict[str, str]:
    return {
        "simulation-machine": machine(versions),
        "simulation-times": by_system(table, "ms", list(table)),
        "simulation-speedups": speedups(table, {"Numba and Dr.Jit": SIMULATION_PEERS}),
        "sample-sizes": by_size(sizes),
    }


def rewrite(page: Path, figures: dict[str, str]) -> None:
    """Replaces what stands between <!-- NAME --> and <!-- /NAME -->."""
    text = page.read_text()
    for name, section in figures.items():
        before, rest = text.split(f"<!-- {name} -->")
        text = f"{before}<!-- {name} -->\n{section}\n{rest[rest.index(f'<!-- /{name} -->') :]}"
    page.write_text(text)


def new_chart() -> Any:
    """Its axes."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.hashsalt": "cf-opt", "svg.fonttype": "none", "font.size": 9})
    axes = Figure(figsize=(8, 3.8), layout="constrained").subplots()
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def save_chart(axes: Any, path: Path) -> None:
    axes.figure.legend(loc="outside upper center", ncols=6, frameon=False)
    axes.figure.savefig(path, metadata={"Date": None})


def draw_sizes(sizes: Rows, path: Path) -> None:
    axes = new_chart()
    for (name, times), marker in zip(sizes.items(), "osD^", strict=True):
        axes.plot([int(size) for size in times], list(times.values()), marker=marker, label=name)
    axes.set(xscale="log", xlabel="elements in a sample", ylabel="ns for each element", ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    save_chart(axes, path)


def draw_chart(table: Table, path: Path) -> None:
    names, peers = list(table["cfopt"]), [*MAINSTREAM, "drjit"]
    axes = new_chart()
    for system, marker in zip(peers, "osD^v", strict=True):
        own = [name for name in names if name in table[system]]
        ratios = [table[system][name]["ms"] / table["cfopt"][name]["ms"] for name in own]
        axes.scatter(ratios, [names.index(name) for name in own], marker=marker, label=SYSTEMS[system], zorder=3)
    axes.axvline(1, color="black", label="cf-opt")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("time, as a multiple of cf-opt's")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    save_chart(axes, path)
