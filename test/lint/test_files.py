"""Reading archives: many at once, without their weights, and without running them."""

import subprocess
import sys
import zipfile

import pytest
import torch

import cfopt

BRANCH = "def model(x):\n    return x if x.sum() > 0 else -x"
CLEAN = "def model(x):\n    return -x"
GATED = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear({}, 4096)

        def forward(self, x):
            return self.layer(x) if x.sum() > 0 else x

    model = Model().eval()
"""


def test_exit_status(project):
    assert project.run("lint", project.save(CLEAN, "clean.pt")).returncode == 0
    assert project.run("lint", project.save(BRANCH, "branch.pt")).returncode == 1
    done = project.run("lint", "missing.pt")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_an_unreadable_file_hides_no_finding_of_the_others(project):
    whole = project.save(BRANCH, "models/z/branch.pt").read_bytes()
    project.write("models/cut.pt", whole[: len(whole) // 2])
    project.write("models/notes.txt", "not a model")
    project.write("models/.cache/skipped.pt", "hidden")
    torch.save({"weight": torch.ones(2)}, project.folder / "models/checkpoint.pt")
    status, report = project.report("models")
    assert status == 2
    assert [each["models"] for each in report["findings"]] == [["models/z/branch.pt"]]
    assert [each["model"] for each in report["errors"]] == ["models/cut.pt"]


def test_a_checkpoint_is_an_error_if_named_unless_forced_out(project):
    torch.save({"weight": torch.ones(2)}, project.folder / "checkpoint.pt")
    assert "holds no code" in project.run("lint", "checkpoint.pt").stderr
    assert project.run("lint", "checkpoint.pt", "--force-exclude").returncode == 0


def test_a_text_file_of_pythons_paths_is_passed_over(project):
    project.write("project.pth", "src\nimport sys\n")
    project.save(CLEAN)
    assert project.run("lint", ".").returncode == 0
    assert project.run("lint", "project.pth").returncode == 2


def test_a_folder_without_models_does_not_pass(project):
    done = project.run("lint", ".")
    assert done.returncode == 2 and "holds no TorchScript file" in done.stderr


def test_a_line_that_models_share_is_one_finding(project):
    project.write("b.pt", project.save(BRANCH, "a.pt").read_bytes())
    assert [each["models"] for each in project.report("a.pt", ".")[1]["findings"]] == [["a.pt", "b.pt"]]


def test_setstate_does_not_run(project):
    path = project.save("""
        class Model(nn.Module):
            @torch.jit.export
            def __getstate__(self):
                return (1, self.training)

            @torch.jit.export
            def __setstate__(self, state: tuple[int, bool]):
                print("the model ran")
                self.training = state[1]
                assert state[0] == 0, "the model ran"

            def forward(self, x):
                return x if x.sum() > 0 else -x

        model = Model()
    """)
    with pytest.raises(torch.jit.Error, match="the model ran"):
        torch.jit.load(path)
    done = project.run("lint", path)
    assert done.returncode == 1 and "CF001" in done.stdout and "the model ran" not in done.stdout + done.stderr


def peak_megabytes(path):
    """Measured from a fresh Python, since a child of this one would start out at its size."""
    script = "import os, sys; print(os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    command = [sys.executable, "-c", script, "cf-opt", "lint", path]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "CF001" in lines[0]
    return int(lines[-1]) / 1024


@pytest.mark.parametrize("prepare", [lambda script: script, torch.jit.freeze], ids=["parameters", "frozen constants"])
def test_weights_take_no_memory(project, prepare):
    small, large = project.folder / "small.pt", project.folder / "large.pt"
    for path, width in (small, 1), (large, 6144):
        prepare(project.script(GATED.format(width))).save(str(path))
    assert large.stat().st_size > 96 << 20
    assert peak_megabytes(large) < peak_megabytes(small) + 16
    large.unlink()


def test_a_quantized_model_is_read(project):
    model = torch.ao.quantization.quantize_dynamic(project.define(GATED.format(4096).replace("4096", "4")))
    torch.jit.script(model).save(project.folder / "quantized.pt")
    assert project.rules("quantized.pt") == ["CF001"]


def test_a_missing_operator_is_named(project):
    with torch.library._scoped_library("lint_test", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        path = project.save("def model(x):\n    return torch.ops.lint_test.twice(x)")
    done = project.run("lint", path)
    assert done.returncode == 2 and "lint_test::twice" in done.stderr and "--load-library" in done.stderr


def test_a_traced_file_is_not_called_clean_without_a_word(project):
    with pytest.warns(torch.jit.TracerWarning):
        traced = torch.jit.trace(project.define(BRANCH.replace("x if", "x * 2 if")), torch.ones(2))
    traced.save(str(project.folder / "traced.pt"))
    done = project.run("lint", "traced.pt")
    assert done.returncode == 0 and "made by tracing" in done.stdout
    with pytest.warns(cfopt.LintWarning, match="made by tracing"):
        cfopt.lint(traced)


def rewritten(path, edit):
    """The archive with each record passed through `edit`, which drops it by giving None."""
    with zipfile.ZipFile(path) as archive:
        records = {name: edit(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in records.items():
            if data is not None:
                archive.writestr(name, data)
    return path


def test_a_file_without_source_lines_points_into_its_own_code(project):
    path = rewritten(project.save(BRANCH), lambda name, data: None if name.endswith(".debug_pkl") else data)
    (finding,) = cfopt.lint(path)
    assert finding.file.startswith("code/") and "if " in finding.source


@pytest.mark.parametrize("record", [".debug_pkl", ".py", "data.pkl", "constants.pkl"])
def test_a_damaged_record_is_an_error(project, record):
    path = rewritten(project.save(BRANCH), lambda name, data: data[: len(data) // 2] if name.endswith(record) else data)
    with pytest.raises(cfopt.Error, match="cannot be loaded"):
        cfopt.lint(path)
