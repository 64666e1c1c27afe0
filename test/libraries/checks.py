"""The checks of a library case. The right answer is eager mode's on the same device, one sample at a time: its results,
its writes to arguments and buffers, and its errors.

compile  One compiled object is right on two passes over the samples.
vmap     The batched call is right for each sample.
kernel   So it is with fullkernel=True.
grad     So are its gradients, for the arguments and for a Module's parameters.
export   The program exported on the first sample is right on all of them, in sequence.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from devices import DEVICE
from torch import nn
from torch.utils._pytree import tree_leaves

import cfopt

USUAL = "compile vmap grad export"
ALL = f"{USUAL} kernel"
TOLERANCES = {torch.float64: (1e-6, 1e-8), torch.float32: (1e-4, 1e-5), torch.float16: (1e-2, 1e-2)}


@dataclass(frozen=True)
class Case:
    build: Callable[[], tuple[Callable, list[tuple]]]
    library: str
    checks: str
    stateful: bool = False  # Calls change the callable, so a batch comes after one eager call.
    raises: str | None = None  # Some samples raise an error with this in its text.
    dynamic_shapes: Any = None

    def fresh(self):
        torch.manual_seed(0)
        with torch.device(DEVICE):
            return self.build()


CASES: list[Case] = []


def case(library, checks=USUAL, **options):
    return lambda build: CASES.append(Case(build, library, checks, **options))


def copied(values):
    return [leaf.detach().clone() if torch.is_tensor(leaf) else leaf for leaf in tree_leaves(values)]


def buffers_of(f):
    return dict(f.named_buffers()) if isinstance(f, nn.Module) else {}


def parameters_of(f):
    return [each for each in f.parameters() if each.requires_grad] if isinstance(f, nn.Module) else []


def assert_same_leaves(got, want):
    """A Python number and a tensor of that one value count as equal."""
    assert (got is None) == (want is None), "only one of the two raises"
    for a, b in zip(got or (), want or (), strict=True):
        if a is None and b is None:
            continue
        are_tensors = torch.is_tensor(a) and torch.is_tensor(b)
        assert not are_tensors or a.device == b.device
        a, b = (torch.as_tensor(x, dtype=torch.float64 if isinstance(x, float) else None).cpu() for x in (a, b))
        rtol, atol = max(TOLERANCES.get(each.dtype, (0, 0)) for each in (a, b))
        torch.testing.assert_close(a, b, rtol=rtol, atol=atol, equal_nan=True, check_dtype=are_tensors)


def assert_same_buffers(f, oracle):
    want = buffers_of(oracle)
    got = {name: each for name, each in buffers_of(f).items() if name in want}
    assert_same_leaves(list(got.values()), [want[name] for name in got])


def observe(case, f, sample, seed=0):
    """The result and the arguments after one call, or None if it raises the error that the case declares."""
    arguments = copied(sample)
    torch.manual_seed(seed)
    try:
        return copied((f(*arguments), arguments))
    except Exception as error:
        if case.raises is None or case.raises not in str(error) or isinstance(error, cfopt.Error):
            raise
    return None


def assert_follows_in_sequence(case, program, holder, passes=1, may_raise=True):
    oracle, samples = case.fresh()
    for seed, sample in enumerate(samples * passes):
        if (want := observe(case, oracle, sample, seed)) is not None or may_raise:
            assert_same_leaves(observe(case, program, sample, seed), want)
            assert_same_buffers(holder, oracle)


def check_compile(case):
    f, _ = case.fresh()
    assert_follows_in_sequence(case, cfopt.compile(f), f, passes=2)


def check_export(case):
    f, samples = case.fresh()
    program = cfopt.export(f, tuple(copied(samples[0])), dynamic_shapes=case.dynamic_shapes).module()
    # On a GPU, PyTorch makes an exported check a device-side assert.
    assert_follows_in_sequence(case, program, program, may_raise=DEVICE == "cpu")


def prepare_batches(case):
    """The oracle, its twin, the samples that return in batches of equal shapes, and the samples that raise."""
    (oracle, samples), (f, _) = case.fresh(), case.fresh()
    for each in (oracle, f) if case.stateful else ():
        observe(case, each, samples[0])
    batches, raising = defaultdict(list), []
    for sample in samples:
        raises = case.raises and observe(case, oracle, sample) is None
        (raising if raises else batches[tuple(each.shape for each in sample)]).append(sample)
    return oracle, f, list(batches.values()), raising


def stacked(samples):
    return [torch.stack(column) for column in zip(*samples, strict=True)]


def row_of(leaves, row):
    return [None if leaf is None else leaf[row] for leaf in leaves]


@torch.no_grad()
def check_vmap(case, fullkernel=False):
    oracle, f, batches, raising = prepare_batches(case)
    batched = cfopt.vmap(f, fullkernel=fullkernel)
    for batch in batches:
        got = observe(case, batched, stacked(batch))
        for row, sample in enumerate(batch):
            assert_same_leaves(row_of(got, row), observe(case, oracle, sample))
        assert_same_buffers(f, oracle)
    for sample in raising:
        assert observe(case, batched, stacked([batches[0][0], sample])) is None


def gradients_of(f, holder, arguments, batch_dims):
    """For the arguments, and for the parameters. The weights are uneven, so that a result of constant sum counts."""
    own = [each.requires_grad_() for each in arguments if each.is_floating_point()]
    inputs, loss = own + parameters_of(holder), 0
    for leaf in tree_leaves(f(*arguments)):
        if torch.is_tensor(leaf) and leaf.requires_grad:
            weights = torch.arange(leaf.shape[batch_dims:].numel()).cos().to(leaf).reshape(leaf.shape[batch_dims:])
            loss = loss + (torch.where(leaf.isfinite(), leaf, 0) * weights).sum()
    found = torch.autograd.grad(loss + sum(0 * each.flatten()[:0].sum() for each in inputs), inputs)
    return found[: len(own)], found[len(own) :]


def check_grad(case):
    oracle, f, batches, _ = prepare_batches(case)
    batched = cfopt.vmap(f)
    for batch in batches:
        own, shared = zip(*(gradients_of(oracle, oracle, copied(sample), 0) for sample in batch), strict=True)
        got_own, got_shared = gradients_of(batched, f, stacked(batch), 1)
        assert_same_leaves(got_own, stacked(own))
        assert_same_leaves(got_shared, [each.sum(0) for each in stacked(shared)])


CHECKS = {
    "compile": check_compile,
    "vmap": check_vmap,
    "kernel": lambda case: check_vmap(case, fullkernel=True),
    "grad": check_grad,
    "export": check_export,
}
