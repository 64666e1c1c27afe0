"""The programs in docs/examples and test/models check themselves, and first show what stock PyTorch says."""

import runpy
import sys

import pytest


@pytest.mark.parametrize(
    "name", "quantizer codebook speech lstm pytensor_loop optimisers recurrent scalar_loop fit_ode".split()
)
def test_example(name, capsys):
    if name == "pytensor_loop" and sys.version_info < (3, 12):
        pytest.skip("PyTensor needs Python 3.12")
    runpy.run_module(name, run_name="__main__")
    first, *rest = capsys.readouterr().out.splitlines()
    assert " alone: " in first and rest
