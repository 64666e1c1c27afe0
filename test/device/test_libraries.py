"""Unedited calls into the libraries that are installed."""

import pytest
from libraries import cases  # noqa: F401  Importing the cases registers them.
from libraries.checks import CASES, CHECKS

PAIRS = [
    pytest.param(case, check, id=f"{case.build.__name__}-{check}") for case in CASES for check in case.checks.split()
]


@pytest.mark.parametrize("case, check", PAIRS)
def test_library(case, check):
    pytest.importorskip(case.library, reason=f"{case.library} is not installed")
    CHECKS[check](case)
