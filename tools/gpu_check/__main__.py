"""Installs cf-opt from the wheel beside this file, checks it on a GPU, and times it beside its peers.

It needs PyTorch, NumPy and pip, and no network. It installs into a temporary folder, and leaves this Python as it is.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import outcomes
from results import SYSTEMS, Results

HERE = Path(__file__).resolve().parent
SHARE_FOR_CHECKS = 0.5  # Of the time, at most.
SECONDS_FOR_A_TEST = 90
ALL_PASSED, SOME_FAILED, NONE_LEFT = 0, 1, 5  # How pytest exits.
DESCRIBE = """
import sys, torch, cfopt
name = "the CPU" if sys.argv[1] == "cpu" else torch.cuda.get_device_name()
print(f"On {name}, with Python {sys.version.split()[0]} and PyTorch {torch.__version__}.")
"""


class Runner:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.start = options, folder, time.monotonic()
        self.results = Results(options.output)
        site = folder / "site"
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(site), str(HERE), os.environ.get("PYTHONPATH")])),
            "PATH": os.pathsep.join([str(site / "bin"), os.environ["PATH"]]),
            "CFOPT_TEST_DEVICE": options.device,
            "CFOPT_CACHE_DIR": str(folder / "kernels"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            "HF_HUB_OFFLINE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONUNBUFFERED": "1",
        }

    def seconds_until(self, share: float) -> float:
        return self.start + share * self.options.seconds - time.monotonic()

    def python(
        self,
        arguments: list[str],
        seconds: float,
        on_line: Callable[[str], object] = str,
        variables: dict[str, str] | None = None,
    ) -> tuple[int, str]:
        """Gives the exit status and the output. What is still running after `seconds` is killed, with its children."""
        lines = []
        with subprocess.Popen(
            [sys.executable, "-W", "ignore", *arguments],
            cwd=HERE,
            env=self.environment | (variables or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            timer = threading.Timer(seconds, os.killpg, (process.pid, signal.SIGKILL))
            timer.start()
            try:
                for line in process.stdout or ():
                    lines.append(line)
                    on_line(line)
                process.wait()
            finally:
                timer.cancel()
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, "".join(lines)

    def install(self) -> None:
        wheels = [str(each) for each in sorted(HERE.glob("wheels/*.whl"))]
        pip = ["-m", "pip", "install", "--no-index", "--no-deps", "--target", str(self.folder / "site"), *wheels]
        for arguments in [pip] * bool(wheels) + [["-c", DESCRIBE, self.options.device]]:
            status, output = self.python(arguments, self.seconds_until(1))
            if status != 0:
                remedy = "It needs the Python and PyTorch that it was packed for, and a GPU or else --device cpu."
                sys.exit(f"{output}\nThe check cannot start. {remedy}")
        self.results.start(output.strip().splitlines()[-1])

    def check(self, file: Path) -> None:
        """A fault ends the CUDA context, so the tests after one go on in a new process."""
        log, trouble = self.folder / f"{file.stem}.outcomes", []
        pytest = ["-m", "pytest", str(file), "-q", "--tb=short", "-p", "outcomes", "-p", "no:cacheprovider"]
        pytest += ["--basetemp", str(self.folder / file.stem), "--disable-warnings"]
        pytest += ["-o", f"faulthandler_timeout={SECONDS_FOR_A_TEST}", "-o", "faulthandler_exit_on_timeout=true"]
        variables = {outcomes.VARIABLE: str(log), "OMP_NUM_THREADS": "1"}
        while True:
            before = len(outcomes.read(log))
            status, output = self.python(pytest, self.seconds_until(SHARE_FOR_CHECKS), variables=variables)
            found = outcomes.read(log)
            has_died = any(outcome == "started" for outcome, _ in list(found.values())[before:])
            if status in (ALL_PASSED, SOME_FAILED, NONE_LEFT) and not has_died:
                break
            is_late = self.seconds_until(SHARE_FOR_CHECKS) <= 0
            trouble.append(("No time was left." if is_late else "A process ended early.") + f"\n{output[-3000:]}")
            if is_late or len(found) == before:
                break
        self.results.add_check(file.stem.removeprefix("test_"), found, trouble)

    def time_system(self, system: str, seconds: float) -> None:
        def note(line: str) -> None:
            if line.startswith(('{"workload"', '{"skipped"')):
                self.results.add_row(system, json.loads(line))

        arguments = [system, self.options.device, str(self.folder), str(self.options.samples or "")]
        status, output = self.python([str(HERE / "tools/bench/on_device.py"), *arguments], seconds, note)
        if status != 0:
            self.results.add_row(system, {"stopped": "no time was left" if status == -signal.SIGKILL else output})

    def run(self) -> bool:
        self.install()
        files = [each for each in (HERE / "test/device").glob("test_*.py") if re.search(self.options.checks, each.stem)]
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            list(pool.map(self.check, sorted(files, key=lambda each: each.stem != "test_libraries")))
        systems = [each for each in SYSTEMS if each in ("torch", "cfopt", *self.options.peers)]
        for left, system in zip(range(len(systems), 0, -1), systems, strict=True):
            self.time_system(system, self.seconds_until(1) / min(left, 2))  # One that hangs leaves the others half.
        return self.results.finish(time.monotonic() - self.start)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python cfopt-check", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("-o", "--output", type=Path, default=Path("cfopt-results.md"), help="rewritten at each step")
    parser.add_argument("--seconds", type=float, default=520, help="what is not done by then is stopped, and named")
    parser.add_argument("--checks", default="", metavar="PATTERN", help="run only the files of checks that match")
    parser.add_argument("--peers", nargs="*", choices=list(SYSTEMS)[2:], default=list(SYSTEMS), help="beside PyTorch")
    parser.add_argument("--samples", type=int, help="one batch size for all workloads")
    options = parser.parse_args()
    if not options.output.resolve().parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    with tempfile.TemporaryDirectory(prefix="cfopt-check-") as folder:
        return 0 if Runner(options, Path(folder)).run() else 1


if __name__ == "__main__":
    sys.exit(main())
