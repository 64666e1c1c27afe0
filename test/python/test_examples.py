"""The programs in docs/examples and test/models check themselves, and first show what stock PyTorch says."""

import runpy

import pytest


@pytest.mark.parametrize(
    "name", "quantizer codebook speech lstm pytensor_loop optimisers recurrent scalar_loop fit_ode".split()
)
def test_example(name, capsys):
    runpy.run_module(name, run_name="__main__")
    first, *rest = capsys.readouterr().out.splitlines()
    assert " alone: " in first and rest
