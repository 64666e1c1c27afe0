import functools

import pytest

from conformance import cases, spec  # noqa: F401  Importing the cases registers them.
from conformance.checks import Subject

CHECKS = [pytest.param(case, check, id=f"{case.name}-{check}") for case in spec.CASES for check in sorted(case.checks)]


@pytest.fixture(scope="module")
def subject_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    return functools.cache(lambda case: Subject(case, folder))


@pytest.mark.parametrize("case, check", CHECKS)
def test_conforms(subject_of, case, check):
    getattr(subject_of(case), check)()
