"""A plugin for pytest that logs each test as it starts and ends, so that a run can go on after its process has died."""

import json
import os
from pathlib import Path
from typing import Any

VARIABLE = "CFOPT_TEST_OUTCOMES"


def read(log: Path) -> dict[str, tuple[str, str]]:
    """By test, the outcome and its text. One that has not ended is `started`, and a failure outweighs what follows."""
    outcomes: dict[str, tuple[str, str]] = {}
    for test, outcome, text in map(json.loads, log.read_text().splitlines() if log.exists() else ()):
        if outcomes.get(test, ("",))[0] != "failed":
            outcomes[test] = outcome, text
    return outcomes


def _note(test: str, outcome: str, text: str = "") -> None:
    with open(os.environ[VARIABLE], "a") as log:
        print(json.dumps([test, outcome, text]), file=log)


def pytest_collection_modifyitems(items: list[Any]) -> None:
    done = read(Path(os.environ[VARIABLE]))
    items[:] = [each for each in items if each.nodeid not in done]


def pytest_runtest_logstart(nodeid: str) -> None:
    _note(nodeid, "started")


def pytest_runtest_logreport(report: Any) -> None:
    if report.skipped:
        _note(report.nodeid, "skipped", report.longrepr[2].removeprefix("Skipped: "))
    elif report.failed or report.when == "call":
        _note(report.nodeid, report.outcome, report.longreprtext)
