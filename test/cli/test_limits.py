"""Past a limit, cf-opt refuses within a cap on time and memory. Below it, long work shows progress."""

import os
import pty
import resource
import select
import subprocess
import zipfile

import pytest
import torch

from support import cf_opt

from .models import rewritten


def under_caps():
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):  # It reserves terabytes.
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


def with_code(path, body, functions=""):
    """An archive whose `forward` is `body`. Python and TorchScript's own compiler would not get that far."""
    torch.jit.script(torch.nn.Identity()).save(plain := path.with_name("plain.pt"))

    def edit(name, data):
        if name.endswith(".debug_pkl"):
            return None
        if not name.endswith(".py"):
            return data
        head = data.decode().rpartition("    return")[0]
        here = name.partition("code/")[2].removesuffix(".py").replace("/", ".")
        return (head + "    x = input\n" + body + "    return x\n" + functions).replace("HERE", here).encode()

    rewritten(plain, path, edit)


def nested(depth):
    lines = [f"{' ' * (4 + level)}if bool(torch.gt(torch.sum(x), {level})):\n" for level in range(depth)]
    return "".join(lines) + " " * (4 + depth) + "x = torch.neg(x)\n"


def doubling_calls(path):
    calls = "".join(f"def f{i}(x: Tensor) -> Tensor:\n  return HERE.f{i - 1}(HERE.f{i - 1}(x))\n" for i in range(1, 40))
    with_code(path, "    x = HERE.f39(x)\n", "def f0(x: Tensor) -> Tensor:\n  return torch.neg(x)\n" + calls)


def unpacks_to_too_much(path):
    with_code(path, "")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("plain/extra/padding", "w") as record:
            for _ in range(700):
                record.write(bytes(1 << 20))


PAST_A_LIMIT = {
    "nesting": (lambda path: with_code(path, nested(500)), "more than 400 deep"),
    "nesting that overflows the parser's stack": (lambda path: with_code(path, nested(12_000)), "more than 400 deep"),
    "inlined size": (doubling_calls, "more than 1000000 operations"),
    "unpacked size": (unpacks_to_too_much, "unpacks to 700 MiB"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused(limit, tmp_path):
    make, message = PAST_A_LIMIT[limit]
    make(tmp_path / "in.pt")
    torch.save((torch.ones(2),), tmp_path / "args.pt")
    for command in (
        "lower in.pt -o out.pt",
        "lint in.pt",
        "run in.pt --args args.pt -o out.pt",
        "verify in.pt in.pt --args args.pt",
    ):
        done = cf_opt(*command.split(), cwd=tmp_path, preexec_fn=under_caps)
        assert done.returncode == 2 and message in done.stderr, (command, done.stderr[-500:])


def test_a_model_just_below_the_limit_on_nesting_is_lowered(tmp_path):
    with_code(tmp_path / "in.pt", nested(399))
    torch.save([(torch.tensor([500.0]),), (torch.tensor([200.0]),)], tmp_path / "args.pt")
    for command in "lower in.pt -o out.pt --strict", "verify in.pt out.pt --args args.pt":
        done = cf_opt(*command.split(), cwd=tmp_path)
        assert done.returncode == 0, done.stderr[-500:]


def test_a_loop_that_would_unroll_without_end_is_refused(tmp_path):
    loop = "    for _0 in range(1000000000):\n      _1 = torch.append(parts, x)\n"
    with_code(tmp_path / "in.pt", f"    parts = [x]\n{loop}    x = torch.stack(parts)\n")
    done = cf_opt(*"emit in.pt --spec f32[2] --format kernel -o out".split(), cwd=tmp_path, preexec_fn=under_caps)
    assert done.returncode == 2 and "too" in done.stderr, done.stderr


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_on_a_terminal_alone(is_terminal, model, tmp_path):
    os.mkfifo(tmp_path / "out.pt")  # Saving lasts until this is read.
    screen, its_end = pty.openpty() if is_terminal else os.pipe()
    process = subprocess.Popen(["cf-opt", model, "-o", "out.pt"], cwd=tmp_path, stderr=its_end)
    shown = b""
    while b"saving out.pt" not in shown and select.select([screen], [], [], 60 if is_terminal else 3)[0]:
        shown += os.read(screen, 1000)
    assert (tmp_path / "out.pt").read_bytes().startswith(b"PK") and process.wait() == 0
    assert b"saving out.pt" in shown if is_terminal else shown == b""
