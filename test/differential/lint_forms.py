"""Lint's verdict on a program, against what stock PyTorch does with it."""

import contextlib
import io
import logging
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import cfopt

from .oracle import Difference, NotApplicable, buffers_of, message_of, run
from .program import IN_DIMS, SAMPLES, take


class Misjudged(Exception):
    """Lint is wrong, but nobody gets a wrong answer by it."""


class FalseFinding(Misjudged):
    pass


class LoudMiss(Misjudged):
    """Lint finds nothing, and PyTorch raises."""


class Calling(torch.nn.Module):
    """torch.export takes no script, but follows one that is called."""

    def __init__(self, script):
        super().__init__()
        self.call = lambda *args: script(*args)

    def forward(self, *args):
        return self.call(*args)


def _assert_same_per_sample(oracle, recording, buffers):
    oracle.assert_right_per_sample(recording, buffers, functional=True, own_messages_only=True)


def _vmap(oracle):
    oracle.assert_right_batched(torch.vmap(oracle.script(), in_dims=IN_DIMS), SAMPLES)


def _trace(oracle):
    """A sample that skips a branch on data may be traced, where another fails. So two are recorded."""
    for row in oracle.good_rows[:2]:
        script = oracle.script()
        _assert_same_per_sample(oracle, make_fx(Calling(script).call)(*take(oracle.batch, row)), buffers_of(script))


def _export(oracle):
    if oracle.program.mentions("self"):
        raise NotApplicable  # It cannot make a ScriptModule's tensors its own.
    program = torch.export.export(Calling(oracle.script()), take(oracle.batch, oracle.good_rows[0]))
    _assert_same_per_sample(oracle, program.module(), [])


TRANSFORMS = {"trace": _trace, "vmap": _vmap, "export": _export}


def _failure_of(transform, oracle):
    """PyTorch prints much when it fails."""
    try:
        with contextlib.redirect_stderr(io.StringIO()), mock.patch.object(logging.Logger, "handle"):
            transform(oracle)
    except NotApplicable:
        raise
    except Exception as error:
        return error
    return None


def check_lint(subject, target):
    oracle = subject.oracle
    if not oracle.good_rows or any(run(oracle.script(), take(oracle.batch, row)).error for row in oracle.good_rows):
        raise NotApplicable
    findings = cfopt.lint(oracle.script(), target)
    failure = _failure_of(TRANSFORMS[target], oracle)
    if findings and failure is None:
        raise FalseFinding(f"{findings[0].rule} {findings[0].message}", str(findings[0]))
    if findings or failure is None:
        return
    if isinstance(failure, Difference) and failure.aspect != "wrong error":
        raise failure
    raise LoudMiss(message_of(failure), str(failure))
