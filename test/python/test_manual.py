"""The snippets and commands of the manual run as they are written, page by page, in one folder."""

import os
import re
import runpy
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from lint.project import Project

from support import cf_opt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
TESTED_ELSEWHERE = {"rules.md": "test/lint/test_rules.py", "installing.md": "./dev test-install"}
SHORTER_RUNS = {
    "--programs 10000": "--programs 2",
    "--programs 5000": "--programs 2",
    "CFOPT_FUZZ=1000:5000": "CFOPT_FUZZ=1000:3",
    "growth.py": "growth.py 'Nested 5 '",
}


def blocks_of(page):
    """Python that imports nothing goes on from the block before."""
    blocks = []
    for language, text in re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE):
        goes_on = language == "python" and not re.search(r"^ *(import|from) ", text, re.MULTILINE) and blocks
        blocks.append((language, (blocks.pop()[1] if goes_on else "") + textwrap.dedent(text)))
    return blocks


def shell(command, folder):
    return subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, text=True, timeout=600)


def run_python(text, folder):
    """A first line such as `# models.py` names the file."""
    named = re.match(r"# (\w+\.py)\n", text)
    path = folder / (named[1] if named else f"snippet{len(list(folder.glob('snippet*.py')))}.py")
    path.write_text(text)
    for name, value in runpy.run_path(str(path), run_name="__main__").items():
        if name.startswith("test_"):
            value()


def run_sh(text, folder):
    for line in text.splitlines():
        if "./dev" in line and "./dev run" not in line:  # These build, or run these very tests.
            assert re.search(r"\./dev [\w-]+", line)[0] in shell("./dev", ROOT).stderr
            continue
        for long, short in SHORTER_RUNS.items():
            line = line.replace(long, short)
        done = shell(line.replace("./dev run ", ""), ROOT if "./dev run" in line else folder)
        assert done.returncode == ("exit 1" in line.partition("#")[2]), (line, done.stdout, done.stderr)


def run_console(text, folder):
    for session in text.split("$ ")[1:]:
        command, _, shown = session.partition("\n")
        done = shell(command, folder)
        assert shown in done.stdout + done.stderr, (command, done.stdout, done.stderr)


def run_c(text, folder):
    (folder / "main.c").write_text(text)
    done = shell(f"{os.environ.get('CC', 'cc')} main.c model.o -o main && ./main", folder)
    assert done.returncode == 0, done.stderr


def run_toml(text, folder):
    (folder / "settings.toml").write_text(text)
    assert (
        cf_opt("lint", "solver.pt", "--config", "settings.toml", "--write-baseline", "known", cwd=folder).returncode
        == 0
    )


def check_synopses(text, folder):
    """Of the blocks that are no code, those that sum up a command must give options that it has."""
    for command, rest in re.findall(r"^cf-opt (\w+) (.*)", text, re.MULTILINE):
        assert set(re.findall(r"--[\w-]+", rest)) <= set(re.findall(r"--[\w-]+", cf_opt(command, "--help").stdout))


def check_excerpt(text, folder):
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.cpp"))
    assert [line for line in text.splitlines() if line not in source] == []


RUNNERS = {"python": run_python, "sh": run_sh, "console": run_console, "c": run_c, "toml": run_toml}
RUNNERS |= {"text": check_synopses, "cpp": check_excerpt}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in TESTED_ELSEWHERE and RUNNERS.keys() & dict(blocks_of(page))],
    ids=lambda page: page.name,
)
def test_page(page, tmp_path, monkeypatch):
    """Other pages use the files that the guide to the command line makes, and the solver of the lint's tests."""
    monkeypatch.chdir(tmp_path)
    solver = Project(tmp_path).save_solver()
    (tmp_path / "models").mkdir()
    shutil.copy(solver, tmp_path / "models")
    run_python(blocks_of(ROOT / "docs/command-line.md")[0][1], tmp_path)
    for language, text in blocks_of(page):
        if language != "yaml":  # test/lint/test_ci.py gives that to pre-commit.
            RUNNERS[language](text, tmp_path)


@pytest.mark.parametrize(
    "command", ["lint", "explain", "graph", "lower", "verify", "run", "emit", "export", "operators"]
)
def test_the_example_in_the_help_of_a_command_runs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(blocks_of(ROOT / "docs/command-line.md")[0][1], tmp_path)
    assert cf_opt("model.pt", "-o", "batched.pt").returncode == 0
    (tmp_path / "models").mkdir()
    assert cf_opt("lint", shutil.copy("model.pt", "models"), "--write-baseline", "known.json").returncode == 0
    example = re.search(rf"Example:\s+(cf-opt {command} .*)", cf_opt(command, "--help").stdout, re.DOTALL)[1]
    done = shell(" ".join(example.split()), tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_api_reference_is_what_the_docstrings_say():
    made = runpy.run_path(str(ROOT / "tools/api_reference.py"))["page"]()
    assert made == (ROOT / "docs/api.md").read_text(), "run: ./dev run python tools/api_reference.py > docs/api.md"


def test_the_page_on_explain_quotes_what_the_source_prints():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*") if path.suffix in (".cpp", ".py"))
    tables = (ROOT / "docs/slow-or-refused.md").read_text().partition("## Captured many times")[0]
    quoted = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE)))
    assert len(quoted) > 30 and [phrase for phrase in quoted if phrase not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
