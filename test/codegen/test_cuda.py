"""The CUDA back end on real programs, with no GPU: ptxas and the simulation. test/device runs it."""

import re
import subprocess

import pytest
import torch
from torch import Tensor

import cfopt
from conformance import cases, spec  # noqa: F401  Importing the cases registers them.
from conformance.checks import Subject

KERNEL_CASES = [case for case in spec.CASES if "kernel" in case.checks]


def halve(x: Tensor) -> Tensor:
    while x > 1:
        x = x / 2
    return x


def asks_for_the_device(x: Tensor) -> Tensor:
    return x + 1 if x.is_cuda else x


def follows_the_device(x: Tensor) -> Tensor:
    return x + torch.ones(2, device=x.device) + torch.zeros_like(x)


def cf_opt(command, function, folder, *options):
    torch.jit.script(function).save(str(folder / "model.pt"))
    return subprocess.run(["cf-opt", command, folder / "model.pt", *options], capture_output=True, text=True)


@pytest.mark.parametrize("case", KERNEL_CASES, ids=lambda case: case.name)
def test_conforms_in_simulation(case, tmp_path, monkeypatch):
    monkeypatch.setenv("CFOPT_SIMULATE_CUDA", "1")
    Subject(case, tmp_path).kernel()


def test_the_simulation_is_what_runs(monkeypatch):
    monkeypatch.setenv("CFOPT_SIMULATE_CUDA", "1")
    batched = cfopt.vmap(halve)
    assert batched(torch.tensor([0.5, 12.0])).tolist() == [0.5, 0.75]
    assert "take new samples" in batched.explain()


@pytest.mark.parametrize(
    "function, options, status, text",
    [
        (halve, ["--arch", "sm_90", "--format", "ptx"], 0, ".target sm_90"),
        (halve, ["--arch", "sm_80", "--format", "llvm"], 0, "ptx_kernel"),
        (halve, ["--format", "asm"], 2, "needs --target cpu"),
        (follows_the_device, ["--format", "ptx"], 0, ".entry"),
        (asks_for_the_device, ["--format", "graph"], 0, "aten::add"),
    ],
)
def test_emit(tmp_path, function, options, status, text):
    done = cf_opt("emit", function, tmp_path, "--spec", "f32[]", "--target", "cuda", *options)
    assert done.returncode == status and text in done.stdout + done.stderr


def test_emit_takes_what_was_captured_on_the_cpu(tmp_path):
    cfopt.capture(follows_the_device, (torch.ones(()),)).save(tmp_path / "model.pt")
    command = ["cf-opt", "emit", tmp_path / "model.pt", "--spec", "f32[]", "--target", "cuda", "--format", "ptx"]
    assert ".entry" in subprocess.run(command, capture_output=True, text=True).stdout


def shrinks(x: Tensor, w: Tensor) -> Tensor:
    while x.norm() > 1:
        x = torch.tanh(x @ w)
    return x


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_backward_kernel_assembles(tmp_path, architecture, dtype):
    options = ["--spec", f"{dtype}[4],{dtype}[4,4]", "--in-dims", "0,none", "--target", "cuda", "--format", "ptx"]
    done = cf_opt("emit", shrinks, tmp_path, *options, "--backward", "-o", tmp_path / "kernel.ptx")
    assert done.returncode == 0, done.stderr
    assert re.search(rf"(atom|red)\S*\.add\.{dtype}", (tmp_path / "kernel.ptx").read_text())
    subprocess.run(["ptxas", "-arch", architecture, "kernel.ptx"], cwd=tmp_path, check=True)


def test_run_takes_a_device(tmp_path):
    torch.save((torch.tensor([3.0]),), tmp_path / "args.pt")
    files = ["--args", tmp_path / "args.pt", "-o", tmp_path / "result.pt"]
    done = cf_opt("run", halve, tmp_path, *files, "--device", "cuda")
    if not torch.cuda.is_available():
        assert done.returncode == 2 and "needs a GPU" in done.stderr
        done = cf_opt("run", halve, tmp_path, *files, "--device", "cpu")
    assert done.returncode == 0 and torch.load(tmp_path / "result.pt").tolist() == [0.75]


def waits_divides_and_adds(x: Tensor, w: Tensor) -> Tensor:
    assert x[0] < 9
    while x.half().sum() > 1:
        x = x.sin() * w
    return x


@pytest.mark.parametrize("architecture", "20 21 30 32 35 50 53 60 70 75 90a 100f 121".split())
def test_each_architecture_is_served_or_refused(tmp_path, architecture):
    options = ["--spec", "f64[9],f64[9]", "--in-dims", "0,none", "--target", "cuda", "--format", "ptx"]
    for direction in [], ["--backward"]:
        done = cf_opt("emit", waits_divides_and_adds, tmp_path, *options, *direction, "--arch", f"sm_{architecture}")
        if architecture in ("20", "21", "30"):
            assert done.returncode == 2 and "sm_32 or later" in done.stderr
        else:
            assert done.returncode == 0 and f".target sm_{architecture}" in done.stdout, done.stderr
