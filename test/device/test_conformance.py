"""The conformance programs on the device, as plain Python and as TorchScript."""

import pytest
import torch
from devices import DEVICE
from torch.utils._pytree import tree_leaves

import cfopt
from conformance import cases, spec  # noqa: F401  Importing the cases registers them.
from conformance.checks import last_line
from device.helpers import assert_same, assert_trains, both_routes, moved, on_device, one_by_one, samples_of


def cases_for(*checks):
    chosen = [case for case in spec.CASES if case.checks & set(checks)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


def subject_of(case):
    model = case.program() if isinstance(case.program, type) else case.program
    arguments = case.inputs()
    return model, arguments, tuple(None if i in case.shared else 0 for i in range(len(arguments)))


def assert_same_outcome(ours, theirs, arguments):
    on_host, copies = moved(arguments, "cpu"), moved(arguments)
    try:
        want = theirs(*on_host)
    except (ValueError, AssertionError) as error:
        with pytest.raises(Exception, match=last_line(error)):
            ours(*copies)
    else:
        assert_same(ours(*copies), want, device=None)  # Some programs make their results on the CPU.
        assert_same(copies, on_host)


@both_routes
@cases_for("batch")
@torch.no_grad()
def test_a_batch(case, route):
    model, arguments, in_dims = subject_of(case)
    batched = cfopt.vmap(route(on_device(model)), in_dims, fullkernel="kernel" in case.checks)
    assert_same_outcome(batched, lambda *args: one_by_one(model, args, in_dims), arguments)


@both_routes
@cases_for("grad")
def test_gradients(case, route):
    model, arguments, in_dims = subject_of(case)
    way = "One kernel" if "kernel" in case.checks else ""
    assert_trains(model, *arguments, route=route, in_dims=in_dims, way=way, results_on=None)


@both_routes
@cases_for("compile")
@torch.no_grad()
def test_each_sample(case, route):
    model, arguments, in_dims = subject_of(case)
    placed = route(on_device(model))
    compiled = cfopt.compile(placed, fullkernel="kernel" in case.checks)
    for sample in samples_of(arguments, in_dims):
        if case.name != "random_numbers":
            assert_same_outcome(compiled, model, sample)
            continue
        results = []
        for program in compiled, model:  # A GPU draws other numbers than the CPU.
            torch.manual_seed(1)
            results.append(program(*moved(sample)))
        assert_same(results[0], results[1].cpu())
    if isinstance(model, torch.nn.Module):
        assert_same(dict(placed.state_dict()), dict(model.state_dict()))


@both_routes
@cases_for("ragged")
def test_results_that_cannot_be_stacked(case, route):
    model, arguments, in_dims = subject_of(case)
    with pytest.raises(cfopt.Error, match="cannot be stacked"):
        cfopt.vmap(route(model), in_dims)(*moved(arguments))
    if case.name != "dtypes_that_promote":
        rows = cfopt.vmap(route(model), in_dims, ragged=True)(*moved(arguments)).unbind()
        assert_same(tree_leaves(rows), [model(*sample) for sample in samples_of(arguments, in_dims)], DEVICE)


@cases_for("export")
@torch.no_grad()
def test_export(case):
    model, arguments, in_dims = subject_of(case)
    samples = samples_of(arguments, in_dims)
    if case.name == "assertion_fails":  # On a GPU, PyTorch makes an exported check a device-side assert.
        samples = samples[:2]
    if case.name in ("gradient_of_a_write", "write_to_fresh_tensor") and DEVICE != "cpu":
        pytest.skip("an exported program cannot write to a CPU tensor by a condition on the GPU")
    program = cfopt.export(on_device(model), tuple(moved(samples[0]))).module()
    for sample in samples[:12]:
        assert_same_outcome(program, model, sample)
