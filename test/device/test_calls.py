"""Streams, devices, errors and limits."""

import pytest
import torch
from devices import DEVICE, STAND_IN, STAND_IN_FILE
from torch import Tensor

import cfopt
from device.helpers import (
    assert_batches,
    assert_same,
    assert_trains,
    both_routes,
    moved,
    needs_gpu,
    needs_stand_in,
    needs_two_gpus,
    one_by_one,
)
from device.programs import checked_root, collatz, peak, rows, shrink
from support import cf_opt


@needs_stand_in
def test_a_loop_is_one_launch():
    before = STAND_IN.stand_in_launches()
    assert_batches(collatz, torch.arange(1, 600))
    assert STAND_IN.stand_in_launches() == before + 1


@needs_gpu
def test_a_kernel_runs_on_the_current_stream():
    with torch.Stream("cuda"):
        assert_batches(checked_root, rows()[:, 0].abs())
    assert not STAND_IN or STAND_IN.stand_in_calls_off_stream() == 0


@needs_two_gpus
def test_a_kernel_runs_on_the_device_of_its_tensors():
    x, batched = rows(), cfopt.vmap(shrink, fullkernel=True)
    for device in "cuda:0", "cuda:1", "cuda:0":
        assert_same(batched(x.to(device)), one_by_one(shrink, (x,)), device)


def sends_away(x):
    return shrink(x).to("cuda:1")


@needs_two_gpus
@both_routes
def test_a_result_goes_to_the_gpu_that_the_program_names(route):
    x = rows()
    assert_same(cfopt.vmap(route(sends_away))(moved(x)), one_by_one(shrink, (x,)), "cuda:1")


def names_no_number(x):
    total = torch.zeros(3, device="cuda")
    while x.abs().max() > 1:
        x, total = x * 0.5, total + x
    return total


@needs_gpu
@both_routes
def test_a_plain_cuda_is_the_current_device(route):
    x = moved(rows())
    assert_same(cfopt.vmap(route(names_no_number), fullkernel=True)(x), one_by_one(names_no_number, (x,)).cpu())


def comes_home(x):
    return shrink(x).to("cuda")


@needs_two_gpus
@both_routes
def test_so_it_is_for_arguments_on_another(route):
    x = rows()
    assert_same(cfopt.vmap(route(comes_home))(x.to("cuda:1")), one_by_one(shrink, (x,)), "cuda:0")


def clear_negatives(x):
    for i in range(x.size(0)):
        if x[i] < 0:
            x[i] = 0
    return x.sum()


@both_routes
def test_a_kernel_writes_to_its_argument(route):
    assert_batches(route(clear_negatives), rows())


def peak_or_sum(x):
    return peak(x) if x[0] > 0 else x.sum()


@both_routes
def test_kernels_and_aten_work_together(route):
    assert_trains(route(peak_or_sum), rows(), way="Kernels and ATen")


def divide(a, b):
    return a // b


def look_up(row, i):
    return row[i]


def gather_beside_aten(row, i):
    top = peak(row)
    while top > 1:
        top = top * 0.5 - row[i].sum().abs()
    return top


def needs_its_device(row, i):
    assert row.is_cuda and row.device.type == "cuda", "not on the GPU"
    return row[i] + torch.ones(1, device=row.device)


def labels(i):
    return torch.nn.functional.one_hot(i, 4)


INDICES = torch.ones(3, 4), torch.tensor([[0], [7], [9]])
ERRORS = [
    (checked_root, (torch.tensor([1.0, -1.0, -2.0]),), "negative input"),
    (divide, (torch.tensor([6, 6, 6]), torch.tensor([2, 0, 3])), "ZeroDivisionError"),
    (look_up, INDICES, "index 7"),
    (gather_beside_aten, INDICES, "index 7"),
    (labels, (torch.tensor([3, 4, 5]),), "smaller than num_classes"),
    pytest.param(needs_its_device, INDICES, "index 7", marks=needs_gpu),
]


@both_routes
@pytest.mark.parametrize("program, arguments, text", ERRORS)
def test_errors_are_the_cpus_and_the_context_outlives_them(route, program, arguments, text):
    with pytest.raises(Exception, match=f"(?s)In sample 1 .*{text}"):
        cfopt.vmap(route(program))(*moved(arguments))
    with pytest.raises(Exception, match=text):
        cfopt.compile(route(program))(*(each[1] for each in moved(arguments)))


def test_an_error_has_the_class_that_eager_mode_gives():
    with pytest.raises(IndexError):
        cfopt.vmap(look_up)(*moved(INDICES))
    with pytest.raises(ValueError):
        cfopt.vmap(checked_root)(moved(-torch.ones(2)))


def count_and_look_up(count, row, i):
    count += 1
    return row[i]


@both_routes
def test_what_is_written_before_an_error_stays(route):
    count, row, i = moved((torch.tensor(0), torch.ones(4), torch.tensor([7])))
    with pytest.raises(Exception, match="index 7"):
        cfopt.compile(route(count_and_look_up))(count, row, i)
    assert count.item() == 1


def window_sum(row, i):
    """A kernel does not cover a slice that is cut short."""
    start = int(i)
    return row[start : start + 2].sum()


@both_routes
def test_a_sample_that_leaves_the_kernel_stays_on_the_device(route):
    x, i = torch.randn(3, 4), torch.tensor([0, 3, 1])
    assert "sample 1 fails a check in the kernel" in assert_batches(route(window_sum), x, i, way="")
    assert_same(cfopt.compile(route(window_sum))(*moved((x[1], i[1]))), window_sum(x[1], i[1]))


def sum_of_positives(tensors: list[Tensor]):
    total = torch.zeros_like(tensors[0])
    for tensor in tensors:
        if tensor > 0:
            total = total + tensor
    return total


def test_a_kernel_may_take_300_tensors():
    assert_batches(sum_of_positives, list(torch.randn(300, 5)))


def at_the_largest(x):
    positives = x[x > 0]
    return positives.gather(0, positives.argmax()[None])


def out_of_range_on_a_path_not_taken(x):
    return x[[20]] if x[0] < 0 else x[x > 0][[0, 5]].sum(0, keepdim=True)


@pytest.mark.parametrize("program", [at_the_largest, out_of_range_on_a_path_not_taken])
def test_capture_tries_no_bad_index_on_the_device(program):
    assert_batches(program, torch.rand(5, 8))


class Picky(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        if gradient > 1:
            raise ValueError("too steep")
        return gradient


def test_a_backward_pass_after_one_that_has_failed():
    x, batched = moved(torch.ones(3).requires_grad_()), cfopt.vmap(lambda x: Picky.apply(x))
    with pytest.raises(ValueError, match="too steep"):
        (batched(x) * 2).sum().backward()
    assert_same(torch.autograd.grad(batched(x).sum(), x)[0], torch.ones(3))


def test_an_empty_batch():
    assert_same(cfopt.vmap(shrink, fullkernel=True)(moved(torch.ones(0, 3))), torch.ones(0, 3))


class Scale(torch.nn.Module):
    def __init__(self, factors):
        super().__init__()
        self.factors, self.offsets = factors, [torch.rand(3)]

    def forward(self, x):
        return shrink(x * self.factors + self.offsets[0] + torch.arange(3, device=x.device))


SAVED_FORMS = {
    "a parameter": lambda x: cfopt.script(Scale(torch.nn.Parameter(torch.rand(3)))),
    "plain attributes": lambda x: cfopt.script(Scale(torch.rand(3))),
    "frozen": lambda x: torch.jit.freeze(cfopt.script(Scale(torch.nn.Parameter(torch.rand(3)))).eval()),
    "captured": lambda x: cfopt.capture(Scale(torch.rand(3)), (x,)),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_run_moves_all_that_a_model_holds(form, tmp_path):
    x = rows()
    (model := SAVED_FORMS[form](x[0])).save(str(tmp_path / "model.pt"))
    torch.save((x,), tmp_path / "args.pt")
    options = [
        "--device",
        DEVICE,
        "--fullkernel",
        "--explain",
        *(["--load-library", STAND_IN_FILE] if STAND_IN else []),
    ]
    done = cf_opt("run", "model.pt", "--args", "args.pt", "-o", "result.pt", *options, cwd=tmp_path)
    assert done.returncode == 0 and ("CUDA" in done.stdout) == (DEVICE != "cpu"), done.stderr
    assert_same(torch.load(tmp_path / "result.pt"), one_by_one(model, (x,)), "cpu")


@needs_gpu
def test_a_capture_checks_the_device_if_the_program_has_asked_for_it():
    x = rows()[0]
    assert_same(cfopt.capture(shrink, (x,))(moved(x)), shrink(x))
    assert_same(cfopt.capture(lambda x: x.norm(), (x,))(moved(x)), x.norm())
    for program in lambda x: x + x.is_cuda, lambda x: torch.ones(3, device=x.device):
        with pytest.raises(Exception, match="captured for x on cpu"):
            cfopt.capture(program, (x,))(moved(x))


def test_under_torch_compile():
    x, batched = rows().requires_grad_(), cfopt.vmap(shrink)
    compiled = torch.compile(lambda x: batched(x * 2).sin().sum(), fullgraph=True, backend="aot_eager")
    want = torch.autograd.grad(one_by_one(shrink, (x * 2,)).sin().sum(), x)
    assert_same(torch.autograd.grad(compiled(x := moved(x)), x), want)
