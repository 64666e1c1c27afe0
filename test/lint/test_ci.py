"""Settings, baselines, the hook and the pytest helper."""

import codecs
import json
import re
import shutil
import subprocess

import pytest
import torch

import cfopt
from lint.project import ROOT, STORED

ALL = ["CF002", "CF001", "CF004"]
SAVINGS = {"plain": lambda data: data, "bom and crlf": lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")}


@pytest.fixture
def solver(project):
    project.save_solver()
    return project


def test_flags_choose_rules_and_targets(solver):
    assert solver.rules("solver.pt", "--select", "cf001,data-loop", "--ignore", "CF002") == ["CF001"]
    assert solver.rules("solver.pt", "--for", "trace") == ["CF002", "CF001"]


@pytest.mark.parametrize("saving", SAVINGS)
def test_stored_settings(solver, saving):
    solver.write("cf-opt.toml", SAVINGS[saving]((STORED / "settings-v1.toml").read_bytes()))
    solver.write("old/damaged.pt", "excluded")
    status, report = solver.report("..", within="src")
    found = [(each["rule"], each["breaks"]) for each in report["findings"]]
    assert (status, found) == (1, [("CF001", ["trace", "vmap"]), ("CF004", ["vmap"])])


def test_flags_override_pyproject(solver):
    solver.write("pyproject.toml", '[project]\nname = "x"\n[tool.cf-opt]\nignore = ["CF001"]\n')
    solver.write("src/pyproject.toml", "[tool.other]\n")
    assert solver.rules("../solver.pt", "--ignore", "CF004", within="src") == ["CF002"]
    assert solver.rules("solver.pt", "--select", "CF001") == ["CF001"]
    assert solver.rules("solver.pt", "--isolated") == ALL


@pytest.mark.parametrize(
    "text, message",
    [
        ("\nselekt = []", "cf-opt.toml:2: `selekt`: there is no such setting"),
        ('ignore = ["CF777"]', "no rule `CF777`"),
        ("for = [1]", "list of strings"),
        ("version = 2", "version 1 only"),
        ("select = [", "not valid TOML"),
        ("version = 1".encode("utf-16"), "UTF-16"),
    ],
)
def test_bad_settings_are_named(project, text, message):
    project.write("cf-opt.toml", text)
    done = project.run("lint", "model.pt")
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("saving", SAVINGS)
def test_stored_baseline(solver, saving):
    solver.write("known.json", SAVINGS[saving]((STORED / "baseline-v1.json").read_bytes()))
    solver.write("cf-opt.toml", 'baseline = "known.json"')
    assert solver.rules("../solver.pt", within="src") == ["CF004"]


def test_known_findings_stay_quiet_when_lines_move_and_new_ones_fail(solver):
    assert solver.run("lint", "solver.pt", "--write-baseline", "known.json").returncode == 0
    assert json.loads((solver.folder / "known.json").read_text())["version"] == 1

    solver.save_solver(edit=lambda source: "SCALE = 2\n" + source.replace("error > 1e-4:", "error>1e-4:  # Moved."))
    status, report = solver.report("solver.pt", "--baseline", "known.json")
    assert (status, report["findings"], report["in_baseline"]) == (0, [], 3)

    twin = "        if x.min() <= 0:\n            x = -x\n        for stage"
    solver.save_solver(edit=lambda source: source.replace("        for stage", twin))
    assert solver.rules("solver.pt", "--baseline", "known.json") == ["CF001"]


def test_no_baseline_is_written_if_a_model_cannot_be_read(solver):
    assert solver.run("lint", "solver.pt", "missing.pt", "--write-baseline", "known.json").returncode == 2
    assert not (solver.folder / "known.json").exists()


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2, "known": []}', '{"version": 1, "known": [{"rule": 1}]}'])
def test_a_bad_baseline_is_an_error(solver, text):
    with pytest.raises(cfopt.Error, match="known.json is .*write it again"):
        cfopt.lint(solver.folder / "solver.pt", baseline=solver.write("known.json", text))


@pytest.mark.parametrize("within, path", [("", "."), ("models", "."), ("models/new", ".."), ("src", "../models")])
def test_exclude_means_the_same_from_any_folder(solver, within, path):
    (solver.folder / "solver.pt").rename(solver.write("models/old/solver.pt", ""))
    solver.save("def model(x):\n    return -x", "models/new/clean.pt")
    assert solver.run("lint", path, within=within).returncode == 1
    solver.write("pyproject.toml", '[tool.cf-opt]\nexclude = ["models/old"]\n')
    assert solver.run("lint", path, within=within).returncode == 0


def test_exclude_may_name_a_place_outside_the_folder_of_the_settings(solver):
    solver.save("def model(x):\n    return -x", "models/clean.pt")
    solver.write("models/cf-opt.toml", 'exclude = ["../solver.pt"]\n')
    assert solver.run("lint", "..", within="models").returncode == 0
    assert solver.run("lint", ".", "--exclude", str(solver.folder / "solver.pt")).returncode == 0


@pytest.mark.parametrize("table", ["tool.cfopt", "tool.cf_opt", "tools.cf-opt", "cf-opt", "tool.cf-otp"])
def test_a_misspelt_table_is_named(solver, table):
    solver.write("pyproject.toml", f'[dependencies.cfopt]\n[{table}]\nignore = ["CF001"]\n')
    status, report = solver.report("solver.pt")
    (note,) = report["notes"]
    assert status == 1 and f"pyproject.toml:2: cf-opt does not read the table [{table}]" in note["message"]


def hook_of_the_manual(project):
    hook = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]
    return ["run", "--config", project.write(".pre-commit-config.yaml", hook)]


def hook_of_the_repository(project):
    hooks = project.folder.parent / "hooks"
    hooks.mkdir()
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", hooks)
    git = ["git", "-C", hooks, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in ["init"], ["add", "."], ["commit", "--message", "Add the hook"]:
        subprocess.run([*git, *command], check=True, capture_output=True)
    return ["try-repo", hooks]


@pytest.mark.parametrize("hook", [hook_of_the_manual, hook_of_the_repository])
def test_pre_commit_fails_on_findings_and_passes_over_other_files(solver, monkeypatch, hook):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(solver.folder.parent / "cache"))
    command = ["pre-commit", *hook(solver), "--all-files"]

    def check():
        subprocess.run("git init && git add .", shell=True, cwd=solver.folder, check=True, capture_output=True)
        return subprocess.run(command, cwd=solver.folder, capture_output=True, text=True)

    solver.write("project.pth", "src\nimport sys\n")
    torch.save({"weight": torch.ones(2)}, solver.folder / "checkpoint.pt")
    done = check()
    assert done.returncode == 1 and "CF002" in done.stdout and "error" not in done.stderr, done.stdout + done.stderr
    solver.write("cf-opt.toml", 'exclude = ["solver.pt"]')
    done = check()
    assert done.returncode == 0 and "Passed" in done.stdout, done.stdout


def test_the_pytest_helper_shows_findings_and_follows_the_settings(solver, monkeypatch):
    monkeypatch.chdir(solver.folder)
    with pytest.raises(AssertionError, match=r"src/solver.py:8:\d+: CF002"):
        cfopt.assert_lint_clean("solver.pt")
    solver.write("cf-opt.toml", f'for = ["trace"]\nbaseline = "{STORED / "baseline-v1.json"}"')
    cfopt.assert_lint_clean("solver.pt")
    with pytest.raises(AssertionError, match="CF004"):
        cfopt.assert_lint_clean("solver.pt", targets="vmap")
