import subprocess
import sys

import pytest
import torch
from devices import LIBRARIES
from torch import Tensor

import cfopt
from support import reloaded

BATCH = torch.tensor([2.0, -3.0])


def doubles_positives(x: Tensor):
    return x * 2 if x > 0 else x


@pytest.fixture
def module():
    return reloaded(torch.jit.script(doubles_positives))


def test_a_module_that_has_run_is_lowered_within_the_scope_alone(module):
    for _ in range(3):
        module(BATCH[0])
    with cfopt.jit_pass():
        assert torch.vmap(module)(BATCH).tolist() == [4, -3]
    with pytest.raises(RuntimeError, match="vmap: It looks like"):
        torch.vmap(module)(BATCH)


def test_an_error_restores_the_settings():
    before = torch._C._jit_set_num_profiled_runs(3)
    with pytest.raises(KeyError), cfopt.jit_pass():
        raise KeyError
    assert torch._C._jit_set_num_profiled_runs(before) == 3


def test_code_that_the_pass_cannot_see_is_explained():
    with pytest.raises(cfopt.Error, match="sees only scripted code"), cfopt.jit_pass():
        torch.vmap(doubles_positives)(BATCH)


def test_the_library_registers_the_pass_on_load(module, tmp_path):
    module.save(tmp_path / "f.pt")
    program = (
        f"import torch; torch.ops.load_library({str(LIBRARIES / 'libcfopt_jit_pass.so')!r}); "
        "print(torch.vmap(torch.jit._serialization.load('f.pt'))(torch.tensor([2., -3.])).tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "[4.0, -3.0]\n"


def test_the_cpp_example(module, tmp_path):
    module.save(tmp_path / "f.pt")
    output = subprocess.check_output(["jit_pass_example", tmp_path / "f.pt", "2", "-3"], text=True)
    assert output.startswith("f(2) = 4\nf(-3) = -3\n") and "_is_any_true" in output
