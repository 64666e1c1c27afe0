"""Compares the gradients of cfopt with those of eager mode, run one sample at a time."""

import torch
from runtime.helpers import assert_same, samples
from torch.utils._pytree import tree_leaves

import cfopt

RERUN = "ran the program again"


def in_eager_mode(model, in_dims=0):
    def batched(*args):
        rows = [tree_leaves(model(*each)) for each in samples(args, in_dims)]
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    return batched


def loss_of(results):
    return sum((each * each + each).sum() for each in tree_leaves(results) if each.is_floating_point())


def gradients(batched, args, model=None):
    """The results, and the gradient of each float argument and parameter, or None where autograd reaches none."""
    args = [each.detach().requires_grad_(each.is_floating_point()) for each in args]
    leaves = [each for each in args if each.requires_grad]
    leaves += list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    results = tree_leaves(batched(*args))
    return results, torch.autograd.grad(loss_of(results), leaves, allow_unused=True)


def assert_trains(model, *args, in_dims=0, way="One kernel", reruns=False, **tolerances):
    """Returns the explanation."""
    batched = cfopt.vmap(model, in_dims)
    got = gradients(batched, args, model)
    assert_same(got, gradients(in_eager_mode(model, in_dims), args, model), **tolerances)
    explanation = batched.explain()
    assert explanation.startswith(way) and (RERUN in explanation) == reruns, explanation
    return explanation


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))
