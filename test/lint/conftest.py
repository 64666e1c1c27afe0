import pytest

from lint.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
