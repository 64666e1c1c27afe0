"""The CUDA back end on real programs, with no GPU: ptxas, the simulation, and the bundle on a mock driver."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from torch import Tensor

import cfopt
from conformance import cases, spec  # noqa: F401  Importing the cases registers them.
from conformance.checks import Subject

PACK = Path(__file__).parents[2] / "tools" / "cuda_bundle" / "pack.py"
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


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run(
        [sys.executable, PACK, folder / "bundle.tar.gz", "--samples", "40", "--simulations", folder], check=True
    )
    with tarfile.open(folder / "bundle.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_assembles_without_spills(bundle, architecture):
    kernels = torch.load(bundle / "cfopt-cuda" / "kernels.pt")["kernels"]
    assert len(kernels) > len(KERNEL_CASES)
    for name, entry in kernels.items():
        (bundle / "kernel.ptx").write_text(entry["ptx"])
        command = ["ptxas", "-arch", architecture, "--warn-on-spills", "--warning-as-error", "kernel.ptx"]
        done = subprocess.run(command, cwd=bundle, capture_output=True, text=True)
        assert done.returncode == 0, f"{name}: {done.stderr}"


def test_the_bundle_runs_on_the_mock_and_notices_a_wrong_answer(bundle):
    def check(*peers):
        mock = Path(os.environ["CFOPT_BUILD_DIR"]) / "lib" / "libcfopt_mock_driver.so"
        command = [sys.executable, bundle / "cfopt-cuda" / "check.py", "--mock-driver", mock, "--peers", *peers]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(command, env=environment | {"CFOPT_MOCK_KERNELS": bundle}, capture_output=True, text=True)

    done = check("torch")
    assert done.returncode == 0 and "sinkhorn" in done.stdout, done.stdout + done.stderr
    assert "wrong" not in done.stdout and "failed" not in done.stdout

    file = bundle / "cfopt-cuda" / "kernels.pt"
    contents = torch.load(file)
    contents["kernels"]["relu"]["answers"][0][5] += 1
    torch.save(contents, file)
    done = check()
    assert done.returncode == 1 and "WRONG relu" in done.stdout
