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

import inputs
import numpy as np
import report

AGREEMENT = 0.97  # Rounding moves a few samples across a branch.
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


def measure_plain_python(page: Path) -> None:
    print("bench: timing plain Python", file=sys.stderr)
    sections = json.loads(output_of(sys.executable, "plain_python.py", failure="plain Python failed"))
    print("", *sections.values(), sep="\n\n")
    report.rewrite(page, sections)


def check_answers(table: report.Table) -> None:
    for system, rows in table.items():
        for name, row in rows.items():
            got, wanted = np.array(row["answers"]), np.array(table["script"][name]["answers"])
            agrees = np.isclose(got, wanted, rtol=1e-3, atol=1e-5).all(1)
            if agrees.mean() < AGREEMENT:
                sys.exit(f"bench: {system} gives wrong answers on {name}")


def versions(peers_python: str) -> str:
    def of(python: str, packages: tuple[str, ...]) -> str:
        code = f"print(', '.join(f'{{p}} {{__import__(p).__version__}}' for p in {packages}))"
        return subprocess.run([python, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    return f"{of(sys.executable, ('torch',))}, {of(peers_python, PEER_PACKAGES)}"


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
    options = parser.parse_args()
    if options.plain_python:
        return measure_plain_python(options.docs / "performance.md")
    workloads = names_from(inputs.NAMES, options.workloads)
    systems = names_from(list(report.SYSTEMS), f"script,cfopt,{options.systems}")
    table = {system: measure(system, workloads, options.peers_python) for system in systems}
    check_answers(table)

    sections = report.sections(table, versions(options.peers_python))
    print("\n\n".join(sections.values()))
    if workloads == inputs.NAMES and systems == list(report.SYSTEMS):
        report.rewrite(options.docs / "performance.md", sections)
        report.draw_chart(table, options.docs / "performance.svg")
        measure_plain_python(options.docs / "performance.md")


if __name__ == "__main__":
    main()
