"""The examples in docs/examples check themselves, and first show what stock PyTorch says."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.mark.parametrize("name", ["quantizer", "speech", "recurrent", "scalar_loop", "optimisers"])
def test_example(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    first, *rest = capsys.readouterr().out.splitlines()
    assert " alone: " in first and rest
