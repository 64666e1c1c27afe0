import pytest
import torch

from .models import Model


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "mödel with spaces.bin"
    torch.jit.script(Model()).save(path, _extra_files={"notes/é.txt": b"\0kept"})
    return path
