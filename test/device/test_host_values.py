"""Python numbers, and tensors that start on the CPU."""

import pytest
import torch
from devices import DEVICE

import cfopt
from device.helpers import (
    as_it_is,
    assert_batches,
    assert_same,
    assert_trains,
    both_routes,
    moved,
    needs_gpu,
    one_by_one,
)
from device.programs import collatz, peak, rows, shrink


def with_constant(x):
    return x * 2, 3, 0.5, True


def with_number_for_each_path(x):
    if x[0] > 0:
        return peak(x), 1
    return x.sum(), 2


def count_dampings(x):
    steps = 0
    while peak(x) > 1:
        x = x * 0.5
        steps += 1
    return x, steps


def count_positives(x):
    positives = x[x > 0]
    return positives.sum(), positives.numel()


def count_in_a_spectrum(x):
    """No kernel holds this size that follows the data."""
    spectrum = torch.fft.rfft(torch.cat([x[x > 0], x]))
    return spectrum.abs().sum(), spectrum.numel()


def scale_by_noise(x):
    """Its draw keeps it from the executor."""
    steps = 0
    while peak(x) > 1:
        x, steps = x * 0.5 + torch.rand_like(x) * 0, steps + 1
    return x * steps, 2


@both_routes
@pytest.mark.parametrize(
    "program, way",
    [
        (with_constant, "One kernel"),
        (count_positives, "One kernel"),
        (with_number_for_each_path, "Kernels and ATen"),
        (count_dampings, "Kernels and ATen"),
        (count_in_a_spectrum, "Sample by sample, in the interpreter"),
    ],
)
def test_numbers_land_on_the_device(route, program, way):
    assert_batches(route(program), rows(), way=way)


@both_routes
def test_they_do_so_in_the_select_form(route):
    x, batched = rows(), cfopt.vmap(route(scale_by_noise), randomness="different")
    assert_same(batched(moved(x)), one_by_one(scale_by_noise, (x,)))
    assert batched.explain().startswith("torch.vmap over the select form")


def test_they_do_so_where_python_objects_change():
    class Counter:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return x * 2, self.calls

    x = rows()
    assert_same(cfopt.vmap(Counter())(moved(x)), (x * 2, torch.arange(len(x)) + 1))


def test_they_do_so_in_an_inner_batch():
    n = torch.arange(1, 7)
    assert_same(cfopt.vmap(cfopt.vmap(collatz))(moved(n.view(2, 3))).flatten(), one_by_one(collatz, (n,)))


def adds_up(x):
    total = torch.zeros(3)
    while x.abs().max() > 1:
        x, total = x * 0.5, total + x
    return total + x


def adds_up_a_scalar(x):
    total = torch.tensor(0.0)
    while x.abs().max() > 1:
        x, total = x * 0.5, total + x.sum()
    return total


def takes_notes(x):
    notes = torch.zeros(3)
    for i in range(3):
        if x[i] > 0:
            notes[i] = x[i] * 2
    return x * notes.sum()


def weighs(x):
    weights = torch.tensor([1.0, 2.0, 4.0]) + torch.arange(3) + torch.eye(3)[1]
    return x * weights if x[0] > 0 else x


def picks(x):
    return x[[2, 0]] if x[0] > 0 else x[torch.tensor([1, 1])]


def adds_in_place(x):
    total = torch.ones(3)
    if x[0] > 0:
        total += x
    return total * x


@both_routes
@pytest.mark.parametrize("program", [adds_up, adds_up_a_scalar, takes_notes, weighs, picks, adds_in_place])
def test_what_a_kernel_makes_needs_no_device(route, program):
    assert_trains(route(program), rows())
    x = rows()[0].abs() + 2
    assert_same(cfopt.compile(route(program), fullkernel=True)(moved(x)), program(x))


def collatz_as_tensor(n):
    return torch.tensor(collatz(n))


def constant_and_more(x):
    return torch.tensor([1.0, 2.0]), shrink(x).cpu()


@both_routes
def test_a_result_that_the_program_makes_on_the_cpu_is_there(route):
    assert_batches(route(collatz_as_tensor), torch.arange(1, 9), results_on="cpu")
    assert_trains(route(constant_and_more), rows(), results_on="cpu")


def counts_up(x):
    return torch.arange(int((x > 0).sum()))


@both_routes
def test_so_is_a_ragged_one(route):
    x = rows()
    results = cfopt.vmap(route(counts_up), ragged=True, fullkernel=True)(moved(x))
    assert_same(list(results.unbind()), [counts_up(each) for each in x], "cpu")


def mixes_only_one(x):
    total = torch.zeros(3)
    if x[0] > 0:
        total = x
    return total, torch.ones(2) * float(x[1])


@both_routes
def test_so_it_is_beside_one_that_meets_the_gpu(route):
    x = rows()
    results = cfopt.vmap(route(mixes_only_one), fullkernel=True)(moved(x))
    assert [str(each.device) for each in results] == [DEVICE, "cpu"]
    assert_same(results, one_by_one(mixes_only_one, (x,)), None)


def noisy(x):
    return x + torch.randn(3) if x[0] > 0 else x


def test_a_draw_without_a_device_is_the_cpus():
    x, compiled = torch.ones(3), cfopt.compile(noisy)
    torch.manual_seed(1)
    got = compiled(moved(x))
    torch.manual_seed(1)
    assert_same(got, noisy(x))


def shrink_to(x, limit):
    while x.abs().max() > limit:
        x = x * 0.5
    return x


@both_routes
@pytest.mark.parametrize("dtype", [torch.float, torch.double, torch.half, torch.int8, torch.bool], ids=str)
def test_a_cpu_scalar_goes_with_any_device(route, dtype):
    x, batched = rows(), cfopt.vmap(route(shrink_to), (0, None), fullkernel=True)
    for limit in torch.tensor([1.5, 3], dtype=torch.double).to(dtype):
        assert_same(batched(moved(x), limit), one_by_one(shrink_to, (x, limit), (0, None)))


def counts_calls(x, calls):
    calls += 1
    return shrink(x)


@both_routes
def test_a_cpu_scalar_may_be_written(route):
    x, calls = rows()[0], torch.tensor(0)
    assert_same(cfopt.compile(route(counts_calls))(moved(x), calls), shrink(x))
    assert calls.item() == 1


def moves_its_table(x, table, order):
    return shrink(x[order] * (table * 2)[1].to(x.device))


@both_routes
def test_a_small_table_may_be_on_the_cpu(route):
    x, table, order = rows(), torch.rand(3, 2).T, torch.tensor([2, 0, 1])
    batched = cfopt.vmap(route(moves_its_table), (0, None, None), fullkernel=True)
    for _ in range(2):
        assert_same(batched(moved(x), table, order), one_by_one(moves_its_table, (x, table, order), (0, None, None)))
        table += 1


def scales(x, weights):
    return x * weights.flip(0) if x[0] > 0 else x


def looks_up(x, table):
    return table[(x > 0).long()]


@needs_gpu
@pytest.mark.parametrize("route, program", [(cfopt.script, scales), (as_it_is, scales), (cfopt.script, looks_up)])
def test_a_tensor_that_was_left_on_the_cpu_is_an_error(route, program):
    with pytest.raises(RuntimeError, match="same device"):
        cfopt.vmap(route(program), (0, None))(rows().to(DEVICE), torch.ones(3))
