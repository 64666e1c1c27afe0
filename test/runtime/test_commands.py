"""cf-opt run and cf-opt emit."""

import os
import subprocess

import pytest
import torch
from torch import Tensor

from runtime.helpers import assert_same, script


class ScaledRoot(torch.nn.Module):
    def forward(self, a: Tensor, scale: Tensor, tolerance: float = 1e-12):
        assert a > 0, "not positive"
        x = a
        while torch.abs(x * x - a) > tolerance:
            x = 0.5 * (x + a / x)
        return x * scale


@pytest.fixture
def cf_opt(tmp_path):
    torch.jit.save(torch.jit.script(ScaledRoot()), str(tmp_path / "model.pt"))

    def run(command, *flags, status=0):
        done = subprocess.run(["cf-opt", command, "model.pt", *flags], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_run(cf_opt, tmp_path):
    a, scale = torch.rand(50, dtype=torch.float64) + 1, torch.tensor([1.0, 2.0], dtype=torch.float64)
    torch.save([(a, scale), (a[:3], scale)], tmp_path / "args.pt")
    assert "One kernel" in cf_opt("run", "--args", "args.pt", "--in-dims", "0,none", "--explain", "-o", "out.pt")
    want = a.sqrt()[:, None] * scale
    assert_same(torch.load(tmp_path / "out.pt"), (want, want[:3]))


def test_run_reports_the_failing_sample_and_writes_nothing(cf_opt, tmp_path):
    torch.save((torch.tensor([4.0, -1.0]), torch.ones(2)), tmp_path / "args.pt")
    message = cf_opt("run", "--args", "args.pt", "-o", "out.pt", status=2)
    assert "sample 1" in message and "not positive" in message
    assert not (tmp_path / "out.pt").exists()


@pytest.mark.parametrize(("form", "text"), [("kernel", "loop"), ("llvm", "x double>"), ("asm", "divpd")])
def test_emit_text(cf_opt, form, text):
    assert text in cf_opt("emit", "--spec", "f64[], f64[2,3], 1e-6", "--format", form)


def test_the_object_links_into_a_c_program(cf_opt, tmp_path):
    cf_opt(
        "emit", "--spec", "f64[],f64[2]", "--in-dims", "0,none", "--name", "root", "--format", "object", "-o", "root.o"
    )
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include "root.h"
        int main(void) {
          double a[] = {4, 9, -1}, scale[] = {1, 10}, out[6];
          int succeeded = root(2, a, scale, out) == -1;
          printf("%d %g %g %g %g ", succeeded, out[0], out[1], out[2], out[3]);
          printf("%d", (int)root(3, a, scale, out));
        }""")
    subprocess.run([os.environ.get("CC", "cc"), "main.c", "root.o", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"], capture_output=True, text=True).stdout == "1 2 20 3 30 2"


class Transposed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randn(3, 2).t())

    def forward(self, x):
        return self.weight @ x


def test_the_header_gives_unusual_strides(cf_opt, tmp_path):
    torch.jit.save(torch.jit.script(Transposed()), str(tmp_path / "model.pt"))
    cf_opt("emit", "--spec", "f32[3]", "--format", "object", "-o", "model.o")
    assert "(shape [2, 3], strides [1, 2])" in (tmp_path / "model.h").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--spec", "f33[],f32[]"], "the dtypes are"),
        (["--spec", "f32[2,f32[]"], "whole number"),
        (["--spec", "f32[99999999999,9],f32[]"], "too large"),
        (["--spec", "f32[]"], "scale"),
        (["--spec", "f32[2],f32[]"], "raises for all arguments"),
        (["--spec", "f32[],f32[]", "--in-dims", "0,x"], "--in-dims has 'x'"),
        (["--spec", "f32[],f32[]", "--method", "other"], "no method `other`"),
        (["--spec", "f32[],f32[]", "--name", "floor", "--format", "object"], "the C library has a 'floor'"),
    ],
)
def test_emit_refuses(cf_opt, tmp_path, flags, message):
    assert message in cf_opt("emit", *flags, "-o", "out.txt", status=2)
    assert not (tmp_path / "out.txt").exists()


def test_translation_does_not_depend_on_stale_memory(cf_opt, tmp_path, monkeypatch):
    script("def f(x):\n  return x[int(x[0])]").save(str(tmp_path / "model.pt"))
    monkeypatch.setenv("MALLOC_PERTURB_", "1")  # New memory then holds floats that no int can.
    assert "store" in cf_opt("emit", "--spec", "f32[4]")
