"""Lint's verdict on a program, against what stock PyTorch does with it."""

import contextlib
import dataclasses
import io
import linecache
import logging
import sys
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import cfopt

from .oracle import Difference, NotApplicable, buffers_of, message_of, oracle_for, run
from .program import IN_DIMS, take

FALSE_FINDING, LOUD_MISS, NOT_REACHED = "false finding", "loud miss", "not reached"
# A size from data may by chance be the same for a few samples, so a finding is only false once many have not shown it.
FEW_BATCHES, MANY_BATCHES = 2, 24


class Misjudged(Exception):
    """Lint and PyTorch disagree, but nobody gets a wrong answer by it. It holds a status, a cause and the detail."""


class Calling(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *args):
        return self.model(*args)


def _batch_for(program, count):
    """The later batches lie about other means, so that masks come out full and empty too."""

    def shifted(index):
        batch, shift = dataclasses.replace(program, seed=program.seed + index).batch, (0, 0, 1.5, -1.5)[index % 4]
        return [tensor + shift if tensor.is_floating_point() else tensor for tensor in batch]

    batches = map(shifted, range(count))
    columns = zip(zip(*batches, strict=True), IN_DIMS, strict=True)
    return tuple(column[-1] if dim is None else torch.cat(column) for column, dim in columns)


def _assert_same_per_sample(oracle, recording, buffers):
    oracle.assert_right_per_sample(recording, buffers, functional=True, own_messages_only=True)


def _vmap(_, oracle):
    oracle.assert_right_batched(torch.vmap(oracle.script(), in_dims=IN_DIMS), len(oracle.batch[0]))


def _trace(examples, oracle):
    """One sample may skip what another fails at, so two are recorded, one at each level that make_fx offers."""
    for row, pre_dispatch in zip(examples.good_rows, (False, True), strict=False):
        script = oracle.script()
        graph = make_fx(lambda *args: script(*args), pre_dispatch=pre_dispatch)(*take(examples.batch, row))  # noqa: B023
        _assert_same_per_sample(oracle, graph, buffers_of(script))


def _export(examples, oracle):
    module = torch.export.export(Calling(oracle.script()), take(examples.batch, examples.good_rows[0])).module()
    _assert_same_per_sample(oracle, module, buffers_of(module))


TRANSFORMS = {"trace": _trace, "vmap": _vmap, "export": _export}


def _failure_of(transform, examples, oracle):
    """A recording is made on `examples`, and judged by `oracle`."""
    try:
        with contextlib.redirect_stderr(io.StringIO()), mock.patch.object(logging.Logger, "handle"):
            transform(examples, oracle)
    except NotApplicable:
        raise
    except Exception as error:
        return error
    return None


def _lines_that_run(program, batch):
    lines, model, before = set(), program.as_python().script(), sys.gettrace()

    def note(frame, event, _):
        if frame.f_code.co_filename.startswith("<random program"):
            lines.add(linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip())
            return note

    sys.settrace(note)
    try:
        for row in range(len(batch[0])):
            run(model, take(batch, row))
    finally:
        sys.settrace(before)
    return lines


def _oracle(program, target, batches):
    """torch.export follows the Python source of a script, so it is given that."""
    oracle = oracle_for(program.as_python() if target == "export" else program, _batch_for(program, batches))
    if not oracle.good_rows or not oracle.is_sound:
        raise NotApplicable
    return oracle


def check_lint(subject, target):
    program = subject.program
    examples = _oracle(program, target, FEW_BATCHES)
    failure = _failure_of(TRANSFORMS[target], examples, examples)
    findings = cfopt.lint(subject.oracle.script(), target)
    if failure is None:
        oracle = _oracle(program, target, MANY_BATCHES if findings else FEW_BATCHES + 1)  # With other shared tensors.
        failure = _failure_of(TRANSFORMS[target], examples, oracle)
    if findings and failure is None:
        lines = _lines_that_run(program, oracle.batch)
        if reached := [each for each in findings if each.source.strip() in lines]:
            raise Misjudged(FALSE_FINDING, f"{reached[0].rule} {reached[0].message}", str(reached[0]))
        raise Misjudged(NOT_REACHED, "no sample runs the lines of the findings", str(findings[0]))
    if findings or failure is None:
        return
    if isinstance(failure, Difference) and failure.aspect != "wrong error":
        raise failure
    raise Misjudged(LOUD_MISS, message_of(failure), str(failure))
