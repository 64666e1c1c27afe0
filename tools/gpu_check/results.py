"""The page of results, which is on disk after every step."""

import threading
from collections import Counter
from pathlib import Path
from typing import Any

SYSTEMS = {"torch": "PyTorch", "cfopt": "cf-opt", "jax": "JAX", "numba": "Numba", "inductor": "Inductor"}
RIVALS = ["torch", "jax"]
SHOWN_CHARACTERS = 6_000  # Of one failure.


class Results:
    def __init__(self, file: Path) -> None:
        self.file, self.lock = file, threading.Lock()
        self.heading, self.verdict = "", "Not finished."
        self.checks: list[str] = []
        self.rows: dict[str, dict[str, Any]] = {}  # By workload, and then by system.
        self.notes: list[str] = []
        self.details: list[str] = []
        self.faults: list[str] = []

    def start(self, heading: str) -> None:
        self.heading = heading
        self._save(heading)

    def add_check(self, name: str, outcomes: dict[str, tuple[str, str]], trouble: list[str]) -> None:
        """`trouble` tells of each process that did not come to its end."""
        counts = Counter(outcome.replace("started", "unfinished") for outcome, _ in outcomes.values())
        line = f"- {name}: " + (
            ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())) or "none ran"
        )
        line += "".join(f". {each}" for each in sorted({text.partition(".")[0] for text in trouble}))
        if reasons := sorted({text for outcome, text in outcomes.values() if outcome == "skipped"}):
            line += f". Skipped: {'; '.join(reasons)}"
        failures = [f"{test}\n{text}" for test, (outcome, text) in outcomes.items() if outcome in ("failed", "started")]
        with self.lock:
            self.checks.append(f"{line}.")
            if failures or trouble:
                self._add_fault(f"the checks of {name}", *failures, *trouble)
            self._save(self.checks[-1])

    def add_row(self, system: str, row: dict[str, Any]) -> None:
        name = SYSTEMS[system]
        subject = f"{name} on {row['workload']}" if "workload" in row else name
        if "workload" in row:
            self.rows.setdefault(row["workload"], {})[system] = row
        if "skipped" in row:
            self.notes.append(f"- {name} is left out: {row['skipped']}.")
        elif (
            trouble := row.get("error")
            or row.get("stopped")
            or (row.get("is_right") is False and "Its answer differs.")
        ):
            # Without PyTorch's answers, cf-opt's are not checked.
            self._add_fault(subject, trouble, counts=system in ("torch", "cfopt"))
        self._save(f"{subject}: {_cell(row)}")

    def finish(self, seconds: float) -> bool:
        self.verdict = f"FAILED: {'; '.join(self.faults)}." if self.faults else "Everything that ran holds."
        self.verdict += f" It took {seconds:.0f} s."
        self._save("\n".join(["", *self._table(), "", *self.notes, f"{self.verdict} The results are in {self.file}."]))
        return not self.faults

    def _add_fault(self, subject: str, *texts: str, counts: bool = True) -> None:
        self.faults += [subject] * counts
        self.details += [f"## Trouble with {subject}", ""]
        for text in texts:
            self.details += ["```", text.strip()[:SHOWN_CHARACTERS], "```", ""]

    def _table(self) -> list[str]:
        def gain(row: dict[str, Any], rival: str) -> str:
            if not all(row.get(each, {}).get("is_right") for each in ("cfopt", rival)):
                return "-"
            ratio = row[rival]["ms"] / row["cfopt"]["ms"]
            return f"{ratio:.1f}" if ratio >= 1 else f"{ratio:.2g}"

        header = ["ms", *SYSTEMS.values(), *(f"times {SYSTEMS[each]}" for each in RIVALS)]
        lines = [header, ["---", *["--:"] * (len(header) - 1)]]
        for workload, row in self.rows.items():
            lines.append(
                [workload, *(_cell(row.get(each, {})) for each in SYSTEMS), *(gain(row, each) for each in RIVALS)]
            )
        return [f"| {' | '.join(line)} |" for line in lines]

    def _save(self, news: str) -> None:
        print(news, flush=True)
        method = "The fastest of five calls after the first, each with its wait for the device."
        page = ["# cf-opt", "", f"{self.heading} {self.verdict}", "", "## Checks", "", *sorted(self.checks), ""]
        page += ["## Benchmarks", "", method, "", *self._table(), "", *self.notes, "", *self.details]
        partial = self.file.with_name(f"{self.file.name}.partial")
        partial.write_text("\n".join(page))
        partial.replace(self.file)


def _cell(row: dict[str, Any]) -> str:
    if "ms" in row:
        return f"{float(format(row['ms'], '.3g')):,g}" + ("" if row["is_right"] else " (wrong)")
    return "failed" if "error" in row else "stopped" if "stopped" in row else "-"
