"""Runs cf-opt and its peers one after another, checks their answers, and prints the figures.

A run of all systems on all workloads also rewrites the figures and the chart of docs/performance.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import report
import simulation

AGREEMENT = 0.97  # Rounding moves a few samples across a branch.
SUM_TOLERANCE = 2e-3  # Of a sum over the batch, relative to its norm.
LONG_LOOP_SAMPLES, LONG_LOOP_TRIPS = 1_000, 1_000_000
PEER_PACKAGES = ("jax", "numba", "drjit")


def output_of(python: str, script: str, *arguments: str, failure: str) -> str:
    """With empty caches."""
    command = [python, "-W", "ignore", str(Path(__file__).with_name(script)), *arguments]
    with tempfile.TemporaryDirectory() as cold:
        caches = {"CFOPT_CACHE_DIR": cold, "TORCHINDUCTOR_CACHE_DIR": cold}
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | caches)
    if done.returncode != 0:
        sys.exit(f"bench: {failure}")
    return done.stdout


def measure(system: str, workloads: list[str], peers_python: str) -> report.Rows:
    print(f"bench: timing {system}", file=sys.stderr)
    python = peers_python if system in PEER_PACKAGES else sys.executable
    lines = output_of(python, "run.py", system, *workloads, failure=f"{system} failed; leave it out with --systems")
    return {row["workload"]: row for row in map(json.loads, lines.splitlines())}


def measure_sections(page: Path, script: str, subject: str) -> None:
    print(f"bench: timing {subject}", file=sys.stderr)
    sections = json.loads(output_of(sys.executable, script, failure=f"{subject} failed"))
    print("", *sections.values(), sep="\n\n")
    report.rewrite(page, sections)


def measure_plain_python(page: Path) -> None:
    measure_sections(page, "plain_python.py", "plain Python")


def measure_in_a_model(page: Path) -> None:
    measure_sections(page, "in_a_model.py", "a solver in a compiled network")


def check_answers(table: report.Table) -> None:
    for system, rows in table.items():
        for name, row in rows.items():
            got, wanted = np.array(row["answers"]), np.array(table["script"][name]["answers"])
            agrees = np.isclose(got, wanted, rtol=1e-3, atol=1e-5).all(1)
            if agrees.mean() < AGREEMENT:
                sys.exit(f"bench: {system} gives wrong answers on {name}")


def versions(peers_python: str, peers: tuple[str, ...] = PEER_PACKAGES) -> str:
    def of(python: str, packages: tuple[str, ...]) -> str:
        code = f"print(', '.join(f'{{p}} {{__import__(p).__version__}}' for p in {packages}))"
        return subprocess.run([python, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    return f"{of(sys.executable, ('torch',))}, {of(peers_python, peers)}"


def training_row(python: str, system: str, name: str, samples: int, *options: str) -> dict[str, Any]:
    """A process for each, so that every first call is cold."""
    print(f"bench: training {name} with {system}", file=sys.stderr)
    failure = f"{system} failed to train {name}"
    return json.loads(output_of(python, "training.py", system, name, str(samples), *options, failure=failure))


def answers_match(got: list[float], wanted: list[float], is_sum: bool) -> bool:
    if len(got) != len(wanted) or not np.isfinite(got).all():
        return False
    if is_sum:
        return bool(np.linalg.norm(np.subtract(got, wanted)) <= SUM_TOLERANCE * np.linalg.norm(wanted))
    return bool(np.isclose(got, wanted, rtol=1e-3, atol=1e-5).mean() >= AGREEMENT)


def check_gradients(name: str, eager: dict[str, Any], rows: dict[str, dict[str, Any]]) -> None:
    """Each system against eager mode on a few samples, and against cf-opt on the batch that was timed."""
    for system, row in rows.items():
        for k, (wanted, is_sum) in enumerate(zip(eager["answers"], eager["is_sum"], strict=True)):
            what = f"gradient {k}" if k else "the values"
            if not answers_match(row["answers"][k], wanted, is_sum):
                sys.exit(f"bench: {system} differs from eager mode in {what} of {name}")
            if not answers_match(row["totals"][k], rows["cfopt"]["totals"][k], is_sum=True):
                sys.exit(f"bench: {system} differs from cfopt in {what} of {name}, on the whole batch")


def measure_training(page: Path, peers_python: str) -> None:
    pythons = {each: peers_python if each in PEER_PACKAGES else sys.executable for each in report.TRAINING_PEERS}
    pythons["cfopt"] = sys.executable
    table: report.Table = {system: {} for system in pythons}
    for name, workload in inputs.TRAINING.items():
        rows = {system: training_row(python, system, name, workload.samples) for system, python in pythons.items()}
        check_gradients(name, training_row(sys.executable, "eager", name, workload.samples), rows)
        for system, row in rows.items():
            table[system][name] = row
    long_loop = training_row(sys.executable, "cfopt", "long_loop", LONG_LOOP_SAMPLES, str(LONG_LOOP_TRIPS))
    sections = report.training_sections(table, long_loop, versions(peers_python, ("jax", "drjit")))
    print("", *sections.values(), sep="\n\n")
    report.rewrite(page, sections)


def measure_simulation(page: Path, peers_python: str) -> None:
    table: report.Table = {}
    for system in (*report.SIMULATION_PEERS, "cfopt"):
        print(f"bench: simulating with {system}", file=sys.stderr)
        python = peers_python if system in PEER_PACKAGES else sys.executable
        table[system] = json.loads(output_of(python, "simulation.py", system, failure=f"{system} failed to simulate"))
    for system in report.SIMULATION_PEERS:
        for name, ours in table["cfopt"].items():
            if not simulation.are_alike(ours, table[system][name]):
                sys.exit(f"bench: {system} and cfopt draw from different distributions on {name}")
    print("bench: timing samples of several sizes", file=sys.stderr)
    sizes = json.loads(output_of(sys.executable, "sample_sizes.py", failure="a size of sample failed"))
    sections = report.simulation_sections(table, sizes, versions(peers_python, ("numba", "drjit")))
    print("", *sections.values(), sep="\n\n")
    report.rewrite(page, sections)
    report.draw_sizes(sizes, page.with_name("sample-sizes.svg"))


def names_from(choices: list[str], text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(choices):
        sys.exit(f"bench: {', '.join(sorted(unknown))} is not one of {', '.join(choices)}")
    return [each for each in choices if each in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers-python", required=True, help="has the packages of peers.yml")
    parser.add_argument("--systems", default=",".join(report.SYSTEMS))
    parser.add_argument("--workloads", default=",".join(inputs.NAMES))
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[2] / "docs", help="holds performance.md")
    parser.add_argument("--plain-python", action="store_true", help="measure and rewrite that section alone")
    parser.add_argument("--training", action="store_true", help="measure and rewrite that section alone")
    parser.add_argument("--simulation", action="store_true", help="measure and rewrite that section alone")
    parser.add_argument("--in-a-model", action="store_true", help="measure and rewrite that section alone")
    options = parser.parse_args()
    page = options.docs / "performance.md"
    if options.plain_python:
        measure_plain_python(page)
    if options.training:
        measure_training(page, options.peers_python)
    if options.simulation:
        measure_simulation(page, options.peers_python)
    if options.in_a_model:
        measure_in_a_model(page)
    if options.plain_python or options.training or options.simulation or options.in_a_model:
        return
    workloads = names_from(inputs.NAMES, options.workloads)
    systems = names_from(list(report.SYSTEMS), f"script,cfopt,{options.systems}")
    table = {system: measure(system, workloads, options.peers_python) for system in systems}
    check_answers(table)

    sections = report.sections(table, versions(options.peers_python))
    print("\n\n".join(sections.values()))
    if workloads == inputs.NAMES and systems == list(report.SYSTEMS):
        report.rewrite(page, sections)
        report.draw_chart(table, options.docs / "performance.svg")
        measure_plain_python(page)
        measure_training(page, options.peers_python)
        measure_in_a_model(page)
        measure_simulation(page, options.peers_python)


if __name__ == "__main__":
    main()
