"""The uses of test/runtime/expressions.py as plain Python: what is recorded of each is right, and fits a kernel."""

import itertools
import linecache
import math

import pytest
import torch
from runtime.helpers import one_by_one
from runtime.test_operators import ELEMENT_HEADER, NUMBER_HEADER, TENSOR_HEADER, small_tensors

import cfopt
from runtime import expressions

WHOLES = torch.tensor([[7, 2], [-7, 3], [5, 1], [1, 4]])
REALS = torch.tensor([[0.5, 0.25], [0.75, 2.0], [0.125, 1.5], [0.875, 0.5]], dtype=torch.float64)
GROUPS = {
    "elements": (
        ELEMENT_HEADER,
        expressions.EXACT + expressions.EXACT_IN_FULL_PRECISION + expressions.CLOSE,
        (*REALS.t(), REALS[:, 0].float()),
    ),
    "numbers": (NUMBER_HEADER, expressions.NUMBERS, (WHOLES, REALS)),
    "tensors": (
        TENSOR_HEADER,
        [*itertools.chain(*expressions.TENSORS.values()), *expressions.FULL_PRECISION],
        [each[:3] for each in small_tensors(torch.float64, 4)],
    ),
}


def function_of(header, uses):
    source = f"{header}\n  return {', '.join(uses)},\n"
    file = f"<uses {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names := {"torch": torch, "math": math})
    return names["f"]


@pytest.mark.parametrize("group", GROUPS)
def test_each_use_that_python_has(group):
    header, uses, args = GROUPS[group]
    wanted = {}
    for use in [each for each in uses if "ops.prim" not in each]:
        try:
            wanted[use] = one_by_one(function_of(header, [use]), [each.clone() for each in args])[0]
        except (AttributeError, NameError, RuntimeError, TypeError, ValueError):
            continue  # Only TorchScript has it, or it is for other dtypes.
    assert len(wanted) > len(uses) / 2
    results = cfopt.vmap(function_of(header, wanted), fullkernel=True)(*args)
    for (use, want), got in zip(wanted.items(), results, strict=True):
        torch.testing.assert_close(got, want, equal_nan=True, msg=lambda text, use=use: f"{use}: {text}")
