"""The checks of a conformance case. The right answer is always the original program, run one sample at a time:
its results, its writes to inputs and buffers, and its errors.

lint        `cf-opt lint` exits 1 and points at lines of the cases' file (lint_clean: exits 0)
lower       a saved cfopt.lower holds stock operators only, and gives the right answer on each sample
vmap        the stock torch.vmap over that output gives the right answer for the batch
grad        so do its gradients, and those through cfopt.lower and cfopt.vmap
ragged      the samples' results cannot be stacked: both kinds of vmap must raise, and cfopt's says why
trace       the form for tracing, recorded by make_fx on one sample, is right on all of them
export      so is cfopt.export
jitpass     torch.vmap over the original program is right under cfopt.jit_pass()
batch       cfopt.vmap is right
kernel      so it is with fullkernel=True: no part runs outside generated code
pt2         so is the saved cfopt.export, given to cfopt.vmap by its path
compile     cfopt.compile is right on each sample, as one kernel where `kernel` applies
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
from exporting import saved_and_loaded
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map

import cfopt
from conformance import spec

CALLS = 3  # The executor swaps plans after the first calls.
STOCK_NAMESPACES = {"aten", "prim", "quantized"}
ARITHMETIC = {f"aten::{name}" for name in "add sub mul div gt ge lt le eq ne where sum is_nonzero".split()}


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5, equal_nan=True)


def outcome(program, args):
    """(result, inputs afterwards), or the error that the call raised."""
    args = tree_map(torch.clone, args)
    torch.manual_seed(1)
    try:
        return tree_map(torch.clone, tree_leaves(program(*args))), args
    except Exception as error:
        return error


def last_line(error):
    """TorchScript quotes the source above the message, so only the last line tells errors apart."""
    return str(error).strip().rpartition("\n")[2]


def assert_same_outcome(got, want):
    if isinstance(want, Exception):
        message = last_line(want).split(": ")[-1]
        assert isinstance(got, Exception) and message in last_line(got), f"expected the error {message!r}"
    elif isinstance(got, Exception):
        raise got
    else:
        assert_same(got, want)


def assert_no_aten_arithmetic(program, args):
    with torch.autograd.profiler.profile() as profile:
        outcome(program, args)
    ran = ARITHMETIC & {event.name for event in profile.function_events}
    assert not ran, f"ran outside generated code: {sorted(ran)}"


def namespaces(block):
    for node in block.nodes():
        yield node.kind().split("::")[0]
        for inner in node.blocks():
            yield from namespaces(inner)


class Subject:
    """One case, saved to disk, with a method per check."""

    def __init__(self, case, folder):
        torch.manual_seed(0)
        self.case, self.path = case, folder / f"{case.name}.pt"
        torch.jit.script(case.program() if isinstance(case.program, type) else case.program).save(str(self.path))
        self.batch_args = case.inputs()
        self.in_dims = tuple(None if i in case.shared else 0 for i in range(len(self.batch_args)))
        self.samples = self.split(self.batch_args)

    def split(self, args):
        return [
            tuple(a if d is None else a[i] for a, d in zip(args, self.in_dims, strict=True)) for i in range(spec.BATCH)
        ]

    def original(self):
        return torch.jit.load(self.path)

    def lowered(self, target="vmap"):
        out = self.path.with_suffix(f".{target}.pt")
        if not out.exists():
            cfopt.lower(self.path, target, strict=target in self.case.checks).save(str(out))
        return torch.jit.load(out)

    def one_by_one(self, module):
        return lambda *args: tree_map(lambda *rows: torch.stack(rows), *[module(*s) for s in self.split(args)])

    def assert_right_per_sample(self, program, module=None):
        original = self.original()
        for sample in self.samples:
            assert_same_outcome(outcome(program, sample), outcome(original, sample))
        if module is not None:
            assert_same(dict(module.state_dict()), dict(original.state_dict()))

    def assert_right_batched(self, batched):
        want = outcome(self.one_by_one(self.original()), self.batch_args)
        for _ in range(CALLS):
            assert_same_outcome(outcome(batched, self.batch_args), want)

    def gradients(self, module, batched):
        args = [a.clone().requires_grad_(a.is_floating_point()) for a in self.batch_args]
        leaves = [a for a in args if a.requires_grad] + list(module.parameters())
        loss = sum((y * y + y).sum() for y in tree_leaves(batched(*args)))
        return torch.autograd.grad(loss, leaves, materialize_grads=True)

    def findings(self):
        done = subprocess.run(["cf-opt", "lint", self.path, "--format", "json"], capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout)["findings"]

    def lint(self):
        status, findings = self.findings()
        source = Path(sys.modules[self.case.program.__module__].__file__).name
        assert status == 1 and findings, f"exit {status} with {len(findings)} findings"
        assert all(f["rule"] and f["file"].endswith(source) and f["line"] > 0 for f in findings), findings

    def lint_clean(self):
        assert self.findings() == (0, [])

    def lower(self):
        module = self.lowered()
        assert set(namespaces(module.inlined_graph)) <= STOCK_NAMESPACES, "needs more than stock PyTorch"
        self.assert_right_per_sample(module, module)

    def vmap(self):
        with torch.no_grad():
            self.assert_right_batched(torch.vmap(self.lowered(), self.in_dims))

    def grad(self):
        original = self.original()
        want = self.gradients(original, self.one_by_one(original))

        def assert_right_gradients(module, vmap):
            batched = vmap(module, in_dims=self.in_dims)
            for _ in range(CALLS):
                assert_same(self.gradients(module, batched), want)

        # The stock optimising executor mishandles trainable weights under vmap.
        with torch.jit.optimized_execution(False):
            assert_right_gradients(self.lowered(), torch.vmap)
        assert_right_gradients(cfopt.lower(self.original()), torch.vmap)
        assert_right_gradients(self.original(), cfopt.vmap)

    def ragged(self):
        for module, vmap in (self.lowered(), torch.vmap), (self.original(), cfopt.vmap):
            got = outcome(vmap(module, in_dims=self.in_dims), self.batch_args)
            assert isinstance(got, Exception), "stacked results that differ in shape or dtype"
        assert any(word in str(got).lower() for word in ("shape", "dtype", "length")), "the error names no cause"

    def trace(self):
        module = self.lowered("trace")
        state = tree_map(torch.clone, dict(module.state_dict()))
        graph = make_fx(lambda *args: module(*args))(*tree_map(torch.clone, self.samples[0]))
        for name, tensor in module.state_dict().items():
            tensor.copy_(state[name])
        self.assert_right_per_sample(graph, module)

    def export(self):
        program = saved_and_loaded(cfopt.export(self.original(), tree_map(torch.clone, self.samples[0])))
        graphs = [m.graph for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule)]
        assert all(getattr(n.target, "namespace", "") != "cf" for g in graphs for n in g.nodes), "needs cfopt to load"
        self.assert_right_per_sample(program.module())

    def jitpass(self):
        module = self.original()
        want = outcome(self.one_by_one(self.original()), self.batch_args)
        with cfopt.jit_pass():
            for _ in range(CALLS):
                assert_same_outcome(outcome(torch.vmap(module, self.in_dims), self.batch_args), want)

    def batch(self):
        with torch.no_grad():
            self.assert_right_batched(cfopt.vmap(self.original(), in_dims=self.in_dims))

    def assert_one_kernel(self, model):
        with torch.no_grad():
            batched = cfopt.vmap(model, in_dims=self.in_dims, fullkernel=True)
            self.assert_right_batched(batched)
            assert_no_aten_arithmetic(batched, self.batch_args)

    def kernel(self):
        self.assert_one_kernel(self.original())

    def pt2(self):
        saved = self.path.with_suffix(".pt2")
        torch.export.save(cfopt.export(self.original(), tree_map(torch.clone, self.samples[0])), saved)
        self.assert_one_kernel(saved)

    def compile(self):
        module, whole = self.original(), "kernel" in self.case.checks
        with torch.no_grad():
            compiled = cfopt.compile(module, fullkernel=whole)
            self.assert_right_per_sample(compiled, module)
            if whole:
                assert_no_aten_arithmetic(compiled, self.samples[0])
