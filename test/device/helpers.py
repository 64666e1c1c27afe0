"""The right answer is the program itself, run sample by sample on the CPU."""

import contextlib
import copy
import ctypes
from collections import namedtuple

import pytest
import torch
from devices import DEVICE, STAND_IN
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import cfopt

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
needs_stand_in = pytest.mark.skipif(not STAND_IN, reason="needs the stand-in")
needs_two_gpus = pytest.mark.skipif(DEVICE == "cpu" or torch.cuda.device_count() < 2, reason="needs two GPUs")
TOLERANCES = {"rtol": 1e-4, "atol": 1e-5, "equal_nan": True}


def as_it_is(program):
    return program


both_routes = pytest.mark.parametrize("route", [as_it_is, cfopt.script], ids=["captured", "scripted"])


def moved(tree, device=DEVICE):
    """Copies, which are leaves."""
    return tree_map_only(
        torch.Tensor, lambda each: each.detach().to(device, copy=True).requires_grad_(each.requires_grad), tree
    )


def on_device(model):
    return copy.deepcopy(model).to(DEVICE) if isinstance(model, torch.nn.Module) else model


def samples_of(arguments, in_dims=0):
    dims = in_dims if isinstance(in_dims, tuple) else (in_dims,) * len(arguments)
    pairs = list(zip(arguments, dims, strict=True))
    count = next(tree_leaves(each)[0].size(dim) for each, dim in pairs if dim is not None)

    def part(each, dim, sample):
        return each if dim is None else tree_map_only(torch.Tensor, lambda batch: batch.select(dim, sample), each)

    return [[part(each, dim, sample) for each, dim in pairs] for sample in range(count)]


def one_by_one(program, arguments, in_dims=0):
    """Numbers become int64, float64 or bool."""
    results = [program(*sample) for sample in samples_of(arguments, in_dims)]
    results = tree_map_only(float, lambda number: torch.tensor(number, dtype=torch.float64), results)
    return tree_map(lambda *rows: torch.stack([torch.as_tensor(row) for row in rows]), *results)


def assert_same(got, want, device=DEVICE, **tolerances):
    if device is not None:
        assert {str(each.device) for each in tree_leaves(got) if torch.is_tensor(each)} <= {device}
    torch.testing.assert_close(moved(got, "cpu"), want, **TOLERANCES | tolerances)


def assert_batches(model, *arguments, in_dims=0, way="One kernel", results_on=DEVICE, **tolerances):
    """Compares results and writes to arguments. Gives the explanation."""
    ours, theirs = moved(arguments), moved(arguments, "cpu")
    batched = cfopt.vmap(on_device(model), in_dims)
    with torch.no_grad():
        assert_same(batched(*ours), one_by_one(model, theirs, in_dims), results_on, **tolerances)
    assert_same(ours, theirs, **tolerances)
    assert batched.explain().startswith(way), batched.explain()
    return batched.explain()


def value_and_gradients(model, batched, arguments):
    arguments = [each.requires_grad_(each.is_floating_point()) for each in arguments]
    inputs = [each for each in arguments if each.requires_grad]
    inputs += model.parameters() if isinstance(model, torch.nn.Module) else []
    results = tree_leaves(batched(*arguments))
    loss = sum((each * each + each).sum().cpu() for each in results if each.requires_grad)
    return results, torch.autograd.grad(loss, inputs, materialize_grads=True)


def assert_trains(model, *arguments, route=as_it_is, in_dims=0, way="One kernel", results_on=DEVICE, **tolerances):
    """Compares results and gradients. Gives the explanation."""
    want = value_and_gradients(model, lambda *args: one_by_one(model, args, in_dims), moved(arguments, "cpu"))
    model = route(on_device(model))
    batched = cfopt.vmap(model, in_dims)
    results, gradients = value_and_gradients(model, batched, moved(arguments))
    assert_same(results, want[0], results_on, **tolerances)
    assert_same(gradients, want[1], **tolerances)
    assert batched.explain().startswith(way), batched.explain()
    assert way != "One kernel" or "The backward pass is one kernel, for" in batched.explain(), batched.explain()
    assert way != "One kernel" or "ran the program again" not in batched.explain(), batched.explain()
    return batched.explain()


def replayed(call, change_inputs):
    """What a CUDA graph of `call` gives for inputs that have changed. It fails if `call` waits."""
    if STAND_IN:
        call()
        change_inputs()
        with capture():
            return call()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        call()
        torch.cuda.synchronize()
    with capture() as graph:
        results = call()
    change_inputs()
    graph.replay()
    torch.cuda.synchronize()
    return results


@contextlib.contextmanager
def capture():
    if not STAND_IN:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph
        return
    STAND_IN.stand_in_set_capturing(True)
    try:
        yield None
    finally:
        STAND_IN.stand_in_set_capturing(False)


Traffic = namedtuple("Traffic", "bytes sectors atomics")


def traffic_of(call):
    """With global memory, of the kernels that `call` launches on the stand-in."""
    counts = (ctypes.c_int64 * 3)()
    STAND_IN.stand_in_measure(True, counts)
    call()
    STAND_IN.stand_in_measure(False, counts)
    return Traffic(*counts)
