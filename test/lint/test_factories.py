"""`cf-opt lint package.module:factory`."""

import pytest

MODELS = """import torch


class Gate(torch.nn.Module):
    def forward(self, x, **options):
        try:
            return x if x.sum() > options.get("limit", 0) else -x
        finally:
            print("the model ran")

    def pad(self, x):
        return x * 2 if len(x) > 2 else x


def gate():
    print("the factory ran")
    return Gate(), (torch.ones(3),)


def clean():
    return torch.nn.Linear(3, 2), [torch.ones(3)]


def alone():
    return Gate()


def failing():
    raise KeyError("weights")


def leaving():
    import os

    os._exit(3)


def with_numpy():
    return lambda x: x.numpy(), (torch.ones(3),)


def with_own_operator():
    @torch.library.custom_op("factory_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    return lambda x: twice(x) if x.sum() > 0 else x, (torch.ones(3),)
"""


@pytest.fixture
def package(project):
    project.write("package/models.py", MODELS)
    return project


def test_findings_have_the_lines_of_the_source_and_prints_spoil_no_report(package):
    status, report = package.report("package.models:gate", "package.models:clean", "--select", "CF001")
    found = [(each["path"], each["line"], each["models"]) for each in report["findings"]]
    assert (status, found) == (1, [("package/models.py", 7, ["package.models:gate"])])


def test_a_factory_is_no_path_to_exclude(package):
    assert "CF001" in package.rules("package.models:gate", "--exclude", "p*", "--force-exclude")


def test_a_method_and_its_sizes(package):
    assert package.rules("package.models:gate", "--method", "pad") == []
    assert package.rules("package.models:gate", "--method", "pad", "--dynamic-shapes") == ["CF012"]


def test_an_operator_that_python_defines(package):
    assert "CF001" in package.rules("package.models:with_own_operator")


@pytest.mark.parametrize(
    "name, message",
    [
        ("package.modles:gate", "No module named 'package.modles'"),
        ("package.models:alone", "it returns Gate; give a function"),
        ("package.models:failing", "raised KeyError at"),
        ("package.models:leaving", "ended with status 3"),
        ("package.models:with_numpy", "models.py:39"),
    ],
)
def test_a_factory_that_gives_no_model_is_an_error(package, name, message):
    done = package.run("lint", name)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr, done.stderr


def test_a_file_of_that_name_is_a_file(package):
    package.save("def model(x):\n    return -x", "package.models:gate")
    done = package.run("lint", "package.models:gate")
    assert done.returncode == 0 and "ran" not in done.stdout + done.stderr
