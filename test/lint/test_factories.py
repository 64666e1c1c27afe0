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


IDIOMS = {
    "a tensor of elements": ("return torch.tensor([x[0], x[1]])", ["CF003"]),
    "a branch that only logs": ("if x.isnan().any(): logging.warning('nan')", ["CF001"]),
    "a number for a log that is off": ("logging.debug('%f', x.sum().item())", ["CF003"]),
    "a formatted tensor": ("print(f'{x.sum():.3f}')", ["CF003"]),
    "a flag": ("if not self.done: self.done = True", ["CF005"]),
    "a number that no call reads": ("self.last = x.sum().item()", ["CF003"]),
    "a history": ("self.history.append(x)", []),
    "cond": ("x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))", []),
    "a branch inside cond": ("x = torch.cond(x[0] > 0, lambda y: y * float(y[1]), torch.cos, (x,))", ["CF003"]),
    "while_loop": ("(x,) = torch.while_loop(lambda y: y.sum() < 9, lambda y: (y + 1,), (x,))", []),
}


def test_the_verdict_is_on_the_python_and_not_on_what_capture_makes_of_it(project):
    for number, (line, _) in enumerate(IDIOMS.values()):
        project.write(
            f"idioms/idiom{number}.py",
            "import logging, torch\n"
            "class Model(torch.nn.Module):\n"
            f"    def forward(self, x):\n        {line}\n        return x\n"
            "model = Model()\nmodel.done, model.last, model.history = False, None, []\n"
            "def make(): return model, (torch.ones(3),)\n",
        )
    _, report = project.report(*(f"idioms.idiom{number}:make" for number in range(len(IDIOMS))))
    assert report["errors"] == []
    for number, (name, (_, rules)) in enumerate(IDIOMS.items()):
        found = [each for each in report["findings"] if each["path"] == f"idioms/idiom{number}.py"]
        assert [(each["rule"], each["line"]) for each in found] == [(rule, 4) for rule in rules], name


def test_a_script_keeps_its_lines_and_torch_compile_is_looked_through(project):
    project.write(
        "made.py",
        "import argparse, cfopt, torch\n"
        "def gate(x):\n    return x if x.sum() > 0 else -x\n"
        "class Gate(torch.nn.Module):\n    def forward(self, x): return gate(x)\n"
        "def script(): return cfopt.script(gate), argparse.ArgumentParser().parse_args() and ()\n"
        "def compiled(): return torch.compile(Gate()), (torch.ones(3),)\n",
    )
    _, report = project.report("made:script", "made:compiled")
    assert [(each["line"], len(each["models"])) for each in report["findings"]] == [(3, 2)]


def test_a_source_file_is_pointed_to_the_form_of_a_factory(package):
    for name in "package/models.py", "package/models.py:gate":
        done = package.run("lint", name)
        assert done.returncode == 2 and "package.module:factory" in done.stderr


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
