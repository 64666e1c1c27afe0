import pytest
import torch
from devices import DEVICE, STAND_IN


@pytest.fixture(autouse=True)
def healthy_context(request):
    torch.manual_seed(0)
    yield
    if STAND_IN:
        poison = STAND_IN.stand_in_poison().decode()
        STAND_IN.stand_in_clear_poison()
        assert not poison, f"the CUDA context is lost: {poison}"
    elif DEVICE != "cpu":
        request.session.shouldstop = "the CUDA context is lost"
        torch.cuda.synchronize()
        request.session.shouldstop = False
