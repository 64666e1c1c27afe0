"""Compares cfopt with the interpreter, run one sample at a time."""

import re
import textwrap

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import cfopt


def script(source):
    """The function `f` of TorchScript source text, in which `torch.NAME(...)` may call any operator."""
    source = re.sub(r"torch\.(\w+)\(", lambda m: m[0] if hasattr(torch, m[1]) else f"torch.ops.aten.{m[1]}(", source)
    return torch.jit.CompilationUnit(textwrap.dedent(source) + "\n").f


def clone(values):
    return tree_map(lambda each: each.clone() if isinstance(each, torch.Tensor) else each, values)


def as_tensor(value):
    return torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def samples(args, in_dims=0):
    dims = in_dims if isinstance(in_dims, tuple) else (in_dims,) * len(args)
    dims = [dim if isinstance(each, torch.Tensor) else None for each, dim in zip(args, dims, strict=True)]
    count = next(each.size(dim) for each, dim in zip(args, dims, strict=True) if dim is not None)
    return [[a if d is None else a.select(d, i) for a, d in zip(args, dims, strict=True)] for i in range(count)]


def one_by_one(model, args, in_dims=0):
    """The leaves of the stacked results."""
    with torch.jit.optimized_execution(False):
        rows = [[as_tensor(leaf).clone() for leaf in tree_leaves(model(*each))] for each in samples(args, in_dims)]
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def assert_same(got, want, **tolerances):
    torch.testing.assert_close(got, want, equal_nan=True, **tolerances)


def assert_batches(model, *args, in_dims=0, way="One kernel", **tolerances):
    """cfopt.vmap gives the interpreter's results and writes, in the given way. Returns its explanation."""
    ours, theirs = clone(args), clone(args)
    batched = cfopt.vmap(model, in_dims)
    with torch.no_grad():
        assert_same(tree_leaves(batched(*ours)), one_by_one(model, theirs, in_dims), **tolerances)
    assert_same(ours, theirs, **tolerances)
    assert batched.explain().startswith(way), batched.explain()
    return batched.explain()


def assert_raises_alike(model, *args, **options):
    """cfopt.vmap raises the error of the first sample that has one, and names that sample."""
    for index, sample in enumerate(samples(clone(args), options.get("in_dims", 0))):
        try:
            with torch.jit.optimized_execution(False):
                model(*sample)
        except (RuntimeError, torch.jit.Error) as error:
            with pytest.raises(type(error), match=f"In sample {index} of") as caught:
                cfopt.vmap(model, **options)(*clone(args))
            assert str(caught.value).strip().splitlines()[-1] == str(error).strip().splitlines()[-1]
            return
    pytest.fail("no sample raises")
