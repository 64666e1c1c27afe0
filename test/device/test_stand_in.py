"""The stand-in is as strict as a GPU."""

import ctypes
import multiprocessing
import signal

import pytest
import torch
from devices import STAND_IN

from device.helpers import capture, needs_stand_in

pytestmark = needs_stand_in


def test_the_host_cannot_read_its_memory():
    child = multiprocessing.get_context("fork").Process(
        target=ctypes.string_at, args=(torch.ones(1, device="cuda").data_ptr(), 1)
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGSEGV


@pytest.mark.parametrize("operator", [torch.add, torch.dot])
@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_it_refuses_mixed_devices(operator, other):
    x = torch.ones(2, device="cuda")
    assert (x + torch.tensor(1.0)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="same device"):
        operator(x, x.to(other))


def test_it_counts_waits_and_refuses_them_in_a_capture():
    x = torch.ones(1, device="cuda")
    for wait in x.item, x.cpu, x.nonzero, torch.ones(1).cuda:
        before = STAND_IN.stand_in_waits()
        wait()
        assert STAND_IN.stand_in_waits() == before + 1
        with capture(), pytest.raises(RuntimeError, match="capturing"):
            wait()


def test_it_divides_by_zero_and_asserts_on_a_bad_index():
    x = torch.arange(3, device="cuda")
    assert (x // x).tolist()[1:] == [1, 1]
    x[x + 1]
    with pytest.raises(RuntimeError, match="device-side assert"):
        x.cpu()
    STAND_IN.stand_in_clear_poison()
