"""The command for a machine with a GPU, on the CPU and with the cfopt of this build."""

import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

PACK = Path(__file__).parents[2] / "tools" / "gpu_check" / "pack.py"


@pytest.fixture
def check(tmp_path):
    subprocess.run([sys.executable, PACK, tmp_path / "check.tar.gz"], check=True)
    with tarfile.open(tmp_path / "check.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")

    def run(*options):
        command = [sys.executable, "cfopt-check", "--device", "cpu", "--samples", "300", *options, "--peers"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, (tmp_path / "cfopt-results.md").read_text()

    return run


def test_it_checks_and_times(check):
    status, page = check("--checks", "calls|graphs")
    assert status == 0 and "Everything that ran holds" in page, page
    assert "- calls: " in page and " passed" in page and "needs a GPU" in page
    rows = [line.split(" | ") for line in page.splitlines() if line.startswith("| ")][2:]
    assert len(rows) == 15 and all(float(row[6]) > 0 for row in rows)


def test_it_notices_a_failed_check_and_a_wrong_answer(check, tmp_path):
    (tmp_path / "cfopt-check/test/device/test_sums.py").write_text(
        "import os\ndef test_sum(): assert 1 + 1 == 3\ndef test_crash(): os.abort()\ndef test_after(): assert os.sep\n"
    )
    programs = tmp_path / "cfopt-check/tools/bench/programs.py"
    programs.write_text(
        programs.read_text().replace("return d * v\n", "return d * v * 2\n").replace("- 2.0)", "- 1.0)")
    )
    status, page = check("--checks", "sums")
    assert status == 1 and "FAILED: the checks of sums; cf-opt on halting, with gradient; cf-opt on gamma." in page
    assert "- sums: 1 failed, 1 passed, 1 unfinished. A process ended early." in page and "(1 + 1) == 3" in page


def test_it_stops_in_time(check, tmp_path):
    (tmp_path / "cfopt-check/test/device/test_slow.py").write_text("import time\ndef test_it():\n    time.sleep(999)\n")
    status, page = check("--checks", "slow", "--seconds", "12")
    assert status == 1 and "No time was left." in page
