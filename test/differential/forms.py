"""The forms that cf-opt makes of a program, each with its check. A new back end adds a function here.

A check returns if the form is right, and raises cfopt.Refused, NotApplicable, or anything else for a fault.
"""

import os
import re
from functools import cached_property, partial
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import cfopt
from support import reloaded

from .generator import generate
from .lint_forms import TRANSFORMS, check_lint
from .oracle import Difference, NotApplicable, Oracle, as_tuple, buffers_of, loss_of, run
from .program import IN_DIMS, SAMPLES, take

LANES = 37  # More than any vector holds, and not a multiple of one.
GRADIENT_SLACK = 10
FORMS = {}
GROUPS = {}


def form(group):
    def register(check):
        FORMS[check.__name__] = check
        GROUPS.setdefault(group, []).append(check.__name__)
        return check

    return register


def loads(script):
    try:
        return reloaded(script) is not None
    except RuntimeError:
        return False


class Subject:
    """One program, and the forms of it that several checks share. `lower` stands for cfopt.lower."""

    def __init__(self, oracle, lower=None):
        self.oracle, self.program, self.lower = (
            oracle,
            oracle.program,
            lower or cfopt.lower,
        )
        self.options = {"in_dims": IN_DIMS} | ({"randomness": "different"} if self.program.draws else {})

    @cached_property
    def _lowering(self):
        try:
            return self.lower(self.oracle.script(), strict=True), None
        except cfopt.Refused as refusal:
            return self.lower(self.oracle.script()), refusal

    @property
    def partly_lowered(self):
        return self._lowering[0]

    @property
    def lowered(self):
        if refusal := self._lowering[1]:
            raise refusal
        return self.partly_lowered

    @cached_property
    def lowered_for_shapes(self):
        return self.lower(self.oracle.script(), strict=True, args=take(self.oracle.batch, 0))

    def assert_right_gradients(self, module, batched):
        self.oracle.require_independent_samples()
        if not (rows := list(self.oracle.sample_gradients)):
            raise NotApplicable
        got = self.oracle.gradients(batched, module, rows)
        self.oracle.assert_same("gradients", got, self.oracle.batch_gradients(rows), GRADIENT_SLACK)

    def assert_right_gradients_per_sample(self, module, function):
        if not self.oracle.sample_gradients:
            raise NotApplicable
        for row, want in list(self.oracle.sample_gradients.items())[:3]:
            torch.default_generator.manual_seed(1)
            self.oracle.assert_same("gradients", self.oracle.gradients(function, module, row), want, GRADIENT_SLACK)

    def assert_trace_is_right(self, module):
        """Recorded on one sample, and run on all."""
        if not self.oracle.good_rows:
            raise NotApplicable
        for row in self.oracle.good_rows:  # With buffers, whether a sample fails depends on those before it.
            if run(self.oracle.script(), take(self.oracle.batch, row)).error is None:
                self.oracle.reset(buffers_of(module))
                graph = make_fx(lambda *args: module(*args))(*take(self.oracle.batch, row))
                return self.oracle.assert_right_per_sample(graph, buffers_of(module), functional=True)
        raise NotApplicable


@form("scripting")
def adapted(subject):
    if subject.program.mentions("self"):
        raise NotApplicable
    script = cfopt.script(subject.program.plain())
    for row in subject.oracle.rows:
        sample = take(subject.oracle.batch, [row])
        try:
            Oracle(subject.program, sample).assert_right_per_sample(script, [])
        except Difference as difference:
            if difference.aspect not in ("results", "inputs"):
                raise
            # The interpreter rounds floats that cfopt.script keeps. Errors have been compared in its words.
            Oracle(subject.program.as_python(), sample).assert_right_per_sample(script, [], own_messages_only=True)


@form("lowering")
def lowered(subject):
    module = subject.partly_lowered
    subject.oracle.assert_right_per_sample(module, buffers_of(module))


@form("lowering")
def saved(subject):
    try:
        module = reloaded(subject.partly_lowered)
    except RuntimeError:
        # libtorch cannot load a call to a function that was compiled from a string, and lowering may leave one.
        if not loads(subject.oracle.script()):
            raise NotApplicable from None
        raise
    namespaces = set(re.findall(r"= (\w+)::", str(module.inlined_graph)))
    assert namespaces <= {"aten", "prim"}, f"needs more than stock PyTorch: {namespaces}"
    subject.oracle.assert_right_per_sample(module, buffers_of(module))


@form("lowering")
def vmap(subject):
    subject.oracle.assert_right_batched(torch.vmap(subject.lowered, **subject.options), SAMPLES)


@form("lowering")
def nested_vmap(subject):
    twice = torch.vmap(torch.vmap(subject.lowered, **subject.options), **subject.options)

    def batched(*args):
        grid = [each if dim is None else each.unflatten(0, (2, -1)) for each, dim in zip(args, IN_DIMS, strict=True)]
        return [each.flatten(0, 1) for each in as_tuple(twice(*grid))]

    subject.oracle.assert_right_batched(batched, SAMPLES)


@form("shapes")
def shaped(subject):
    module = subject.lowered_for_shapes
    subject.oracle.assert_right_per_sample(module, buffers_of(module), own_messages_only=True)


@form("shapes")
def shaped_vmap(subject):
    subject.oracle.assert_right_batched(torch.vmap(subject.lowered_for_shapes, **subject.options), SAMPLES)


@form("shapes")
def shaped_backward(subject):
    module = subject.lowered_for_shapes
    subject.assert_right_gradients(module, torch.vmap(module, **subject.options))


@form("shapes")
def shaped_trace(subject):
    oracle = subject.oracle
    subject.assert_trace_is_right(subject.lower(oracle.script(), "trace", strict=True, args=take(oracle.batch, 0)))


@form("gradients")
def backward(subject):
    subject.assert_right_gradients_per_sample(subject.partly_lowered, subject.partly_lowered)


@form("gradients")
def vmap_backward(subject):
    subject.assert_right_gradients(subject.lowered, torch.vmap(subject.lowered, **subject.options))


@form("gradients")
def vmap_of_grad(subject):
    module, oracle = subject.lowered, subject.oracle
    oracle.require_independent_samples()
    if not (rows := list(oracle.sample_gradients)):
        raise NotApplicable

    def loss(*args):
        return loss_of(module(*(each.clone() for each in args))) + 0 * args[1]

    floats = tuple(i for i, each in enumerate(oracle.batch) if each.is_floating_point())
    got = torch.vmap(torch.func.grad(loss, floats), **subject.options)(*take(oracle.batch, rows))
    want = [torch.stack([oracle.sample_gradients[row][i] for row in rows]) for i in range(len(floats))]
    oracle.assert_same("gradients", got, want, GRADIENT_SLACK)


@form("generated")
def batch(subject):
    subject.oracle.assert_right_batched(cfopt.vmap(subject.oracle.script(), **subject.options), LANES)


@form("generated")
def kernel(subject):
    subject.oracle.require_independent_samples()
    batched = cfopt.vmap(subject.oracle.script(), fullkernel=True, **subject.options)
    subject.oracle.assert_right_batched(batched, LANES)


@form("generated")
def simulated_cuda(subject):
    with mock.patch.dict(os.environ, CFOPT_SIMULATE_CUDA="1"):
        kernel(subject)


@form("compiled")
def compiled(subject):
    script = subject.oracle.script()
    subject.oracle.assert_right_per_sample(cfopt.compile(script), buffers_of(script))


def assert_right_backward_kernel(subject, model):
    """Refused if the program is one kernel forwards only. More samples than a vector holds go back together."""
    oracle = subject.oracle
    oracle.require_independent_samples()
    if not (good := list(oracle.sample_gradients)):
        raise NotApplicable
    rows = [good[(i + i // 7) % len(good)] for i in range(LANES)]
    batched = cfopt.vmap(model, fullkernel=True, **subject.options)
    try:
        batched(*take(oracle.batch, rows))
    except cfopt.Refused:
        raise NotApplicable from None
    got = oracle.gradients(batched, model, rows)
    if "ran the program again" in (explanation := batched.explain()):
        raise cfopt.Refused(explanation.splitlines()[-1])
    oracle.assert_same("gradients", got, oracle.batch_gradients(rows), GRADIENT_SLACK)


@form("training")
def kernel_backward(subject):
    assert_right_backward_kernel(subject, subject.oracle.script())


@form("training")
def simulated_cuda_backward(subject):
    with mock.patch.dict(os.environ, CFOPT_SIMULATE_CUDA="1"):
        kernel_backward(subject)


@form("training")
def batch_backward(subject):
    script = subject.oracle.script()
    subject.assert_right_gradients(script, cfopt.vmap(script, **subject.options))


@form("training")
def compiled_backward(subject):
    script = subject.oracle.script()
    subject.assert_right_gradients_per_sample(script, cfopt.compile(script))


@form("functional")
def trace(subject):
    strategy = ("auto", "auto", "select", "functional")[subject.program.seed % 4]
    subject.assert_trace_is_right(subject.lower(subject.oracle.script(), "trace", strategy, strict=True))


@form("export")
def export(subject, dynamic_shapes=None):
    oracle = subject.oracle
    module = cfopt.export(oracle.script(), take(oracle.batch, 0), dynamic_shapes).module()
    oracle.assert_right_per_sample(module, buffers_of(module), functional=True, own_messages_only=True)


def roomy_export(subject):
    """With dynamic_shapes, even such as name no size, nothing is held at a bound."""
    export(subject, dynamic_shapes=(None,) * len(IN_DIMS))


# The programs of this group are plain Python, and their oracle is eager mode.


@form("eager")
def captured(subject):
    model = subject.program.plain()
    function = cfopt.compile(model)
    subject.oracle.assert_right_per_sample(function, buffers_of(model))
    assert subject.program.mentions("STATE") or "Captured" not in function.explain(), "it was captured again"


@form("eager")
def captured_batch(subject):
    subject.oracle.assert_right_batched(cfopt.vmap(subject.program.plain(), **subject.options), LANES)


@form("eager")
def captured_backward(subject):
    model = subject.program.plain()
    subject.assert_right_gradients(model, cfopt.vmap(model, **subject.options))


@form("eager")
def captured_kernel_backward(subject):
    assert_right_backward_kernel(subject, subject.program.plain())


@form("eager")
def captured_saved(subject):
    module = reloaded(cfopt.capture(subject.program.plain(), take(subject.oracle.batch, 0)))
    subject.oracle.assert_right_per_sample(module, buffers_of(module), own_messages_only=True)


# The programs of these groups have masks, growing lists and slices from data, each with a bound.
RAGGED = {"ragged": (kernel, kernel_backward, shaped_vmap, shaped_backward), "ragged_export": (export, roomy_export)}
for group, checks in RAGGED.items():
    for check in checks:
        FORMS[f"ragged_{check.__name__}"] = check
        GROUPS.setdefault(group, []).append(f"ragged_{check.__name__}")


for target in TRANSFORMS:
    FORMS[f"lint_{target}"] = partial(check_lint, target=target)
    GROUPS.setdefault("lint", []).append(f"lint_{target}")


def dialect_of(form):
    if form.startswith("ragged"):
        return "ragged"
    return next((group for group in ("eager", "lint") if form in GROUPS[group]), "script")


def program_for(seed, form):
    return generate(seed, dialect_of(form))
