"""Ctrl-C, and the line that shows progress."""

import os
import pty
import signal
import subprocess
import sys
import threading

import pytest
import torch

import cfopt
from runtime.helpers import script

ENDLESS = "def f(x):\n  while x[0] > 0:\n    x = {}\n  return x"


def assert_interrupted(function, *args):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts a background job with it ignored.
    # The timer can only fire because the call has released the GIL.
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        function(*args)


@pytest.mark.parametrize("step", ["x + 1", "x + x.sum().digamma() * 0", "x + x[x < 0].sum()"])
def test_it_ends_an_endless_loop(step):
    batched = cfopt.vmap(script(ENDLESS.format(step)))
    batched(-torch.ones(3, 2))
    assert_interrupted(batched, torch.ones(3, 2))


def test_it_ends_an_endless_loop_on_large_samples():
    batched = cfopt.vmap(script(ENDLESS.format("x + 1")))
    batched(-torch.ones(3, 50_000))
    assert_interrupted(batched, torch.ones(3, 50_000))


@pytest.mark.parametrize("target", ["vmap", "trace"])
def test_it_ends_a_lowered_loop(target):
    lowered = cfopt.lower(script(ENDLESS.format("x + 1")), target, strict=True)
    assert_interrupted(lowered, torch.ones(2))
    assert_interrupted(torch.vmap(lowered), torch.ones(3, 2))
    with pytest.raises(RuntimeError, match="TorchScript"):  # Other errors are reported as before.
        lowered(torch.ones(0))


def test_it_ends_a_backward_pass_that_runs_the_program_again():
    x = torch.full((2,), 1e7, dtype=torch.double, requires_grad=True)
    results = cfopt.vmap(script("def f(x):\n  while x > 1:\n    x = x * 0.9999\n  return x"))(x)
    assert_interrupted(lambda: torch.autograd.grad(results.sum(), x, create_graph=True))


def test_it_leaves_the_grad_mode_as_it_was():
    def endless(x):
        with torch.no_grad():
            while x[0] > 0:
                x = x + 1
        return x

    assert_interrupted(cfopt.lower(endless, strict=True), torch.ones(2))
    assert torch.is_grad_enabled()


LONG_COMPILATION = """
import signal, torch, cfopt
signal.signal(signal.SIGINT, signal.default_int_handler)
lines = [f"  x = x.sin() * 0.{500 + i} if x.sum() > 0.{i % 7} else x.cos()" for i in range(400)]
try:
    cfopt.vmap(torch.jit.CompilationUnit("\\n".join(["def f(x):", *lines, "  return x\\n"])).f)(torch.rand(64, 4))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_long_compilation_shows_progress_and_can_be_ended():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "CFOPT_CACHE_DIR": ""}
    with subprocess.Popen(
        [sys.executable, "-c", LONG_COMPILATION], stdout=subprocess.PIPE, stderr=theirs, env=environment, text=True
    ) as child:
        os.close(theirs)
        shown = b""
        while b"compiling a kernel" not in shown:
            shown += os.read(ours, 1000)
        child.send_signal(signal.SIGINT)
        assert child.communicate()[0] == "interrupted\n" and child.returncode == 0
    os.close(ours)
