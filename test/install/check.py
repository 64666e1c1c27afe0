"""`./dev test-install`: installs the last commit in each way that the manual gives, and runs the main job there."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
RELEASE = torch.__version__.partition("+")[0]


def run(*command, cwd, path=None, status=0, **variables):
    """With nothing of the checkout's environment but what is given."""
    ours = (os.environ["CFOPT_PREFIX"], os.environ["CFOPT_BUILD_DIR"])
    folders = [each for each in os.environ["PATH"].split(os.pathsep) if not each.startswith(ours)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("CFOPT_", "PYTHONPATH"))}
    environment |= {"PATH": os.pathsep.join(map(str, [*(path or []), *folders])), **variables}
    print("$", *(str(word).partition("\n")[0] for word in command), flush=True)
    done = subprocess.run(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


def block(page, language, holding=""):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(each for each in blocks if holding in each)


class CleanEnvironment:
    """A new virtual environment, beside a clone of the last commit. pip takes the release of torch under test."""

    def __init__(self, folder):
        self.folder, self.bin, self.clone = folder, folder / "venv/bin", folder / "cf-opt"
        self.run(sys.executable, "-m", "venv", "venv")
        self.run("git", "clone", ROOT, self.clone)
        (folder / "constraints.txt").write_text(f"torch=={RELEASE}\n")
        (self.packages,) = folder.glob("venv/lib/python*/site-packages")

    def run(self, *command, cwd=None, path=(), **options):
        constraint = str(self.folder / "constraints.txt")
        return run(*command, cwd=cwd or self.folder, path=[*path, self.bin], PIP_CONSTRAINT=constraint, **options)

    def follow_manual(self, holding, replacements, **variables):
        commands = block("docs/installing.md", "sh", holding)
        for written, meant in replacements.items():
            assert written in commands
            commands = commands.replace(written, meant)
        self.run("bash", "-ec", commands, cwd=self.clone, **variables)

    def check_main_job(self):
        (self.folder / "first.py").write_text(block("README.md", "python"))
        self.run("python", "first.py", CFOPT_CACHE_DIR="")
        self.run("pip", "install", "--no-compile", "pot", "numba", "mypy")
        for script in "tools/demo.py", "test/install/beside_other_compilers.py":
            caches = tempfile.mkdtemp(dir=self.folder)
            self.run("python", shutil.copy(ROOT / script, self.folder), CFOPT_CACHE_DIR=caches, TRITON_HOME=caches)
        (self.folder / "typed.py").write_text("import cfopt\n\nreveal_type(cfopt.vmap(abs).explain())\n")
        assert re.search(r'Revealed type is "(builtins.)?str"', self.run("mypy", "typed.py"))

    def check_needs_only_what_its_tag_promises(self):
        binaries = [*self.packages.glob("cfopt*/**/*.so*"), self.packages / "cfopt/bin/cf-opt"]
        linked = self.run("readelf", "--dynamic", *binaries)
        searched = ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", linked)).split(":")
        assert all(each.startswith("$ORIGIN") for each in searched), searched
        (description,) = self.packages.glob("cfopt-*.dist-info/WHEEL")
        tag = re.search(r"manylinux_\d+_\d+", description.read_text())[0]
        policies = json.loads(files("auditwheel.policy").joinpath("manylinux-policy.json").read_text())
        (promised,) = (each["lib_whitelist"] for each in policies if each["name"] == tag)
        needed = set(re.findall(r"Shared library: \[(.*)\]", linked)) - {*promised, *(each.name for each in binaries)}
        assert "libtorch_cpu.so" in needed and all(re.match("libtorch|libc10|ld-linux", each) for each in needed), (
            needed
        )

    def check_notices(self):
        notices = " ".join(path.read_text() for path in self.packages.glob("cfopt-*.dist-info/licenses/third-party/*"))
        held = "llvm", "cli11", "fmt", "toml", "zstd", "json", "terms and conditions for use"
        assert [each for each in held if each not in notices.lower()] == []

    def check_another_torch(self):
        other = self.folder / "other"
        release = "2.11.0" if RELEASE.startswith("2.10.") else "2.10.0"
        install = "install", "--no-compile", "--no-deps", "--target", other, f"torch=={release}"
        run(self.bin / "pip", *install, cwd=self.folder)
        for command, status in (["python", "-c", "import cfopt"], 1), (["cf-opt", "--version"], 2):
            said = self.run(*command, status=status, PYTHONPATH=str(other))
            assert f"built for torch {RELEASE}, but torch {release}" in said, said


def wheel(clean):
    """Before the wheel, the environment holds nothing, not even torch."""
    homes = str(Path(os.environ["CFOPT_PREFIX"]).parent)
    release = {"CFOPT_TORCH=2.10": f"CFOPT_TORCH={os.environ['CFOPT_TORCH']}"}
    clean.follow_manual("./dev wheel", release, CFOPT_ENVIRONMENTS=homes)
    clean.check_main_job()
    clean.check_needs_only_what_its_tag_promises()
    clean.check_notices()
    clean.check_another_torch()


def git(clean):
    clean.follow_manual("git+file", {"/path/to/cf-opt": f"{clean.clone} --no-cache-dir"})
    clean.check_main_job()


def cmake(clean):
    clean.follow_manual("apt-get", {"sudo apt-get install": "apt-get install --simulate"})
    clean.follow_manual("cmake --install", {"~/.local": str(clean.folder / "first")})
    prefix = (clean.folder / "first").rename(clean.folder / "moved prefix")
    shutil.rmtree(clean.clone)
    (project := clean.folder / "project").mkdir()
    for language, name in ("cmake", "CMakeLists.txt"), ("cpp", "roots.cpp"):
        (project / name).write_text(block("docs/installing.md", language))
    clean.run("cmake", "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    clean.run("cmake", "--build", "build", cwd=project)
    assert clean.run("build/roots", cwd=project).split() == ["2", "3", "0.5"]
    (packages,) = prefix.glob("lib/python*/site-packages")
    demo = shutil.copy(ROOT / "tools/demo.py", clean.folder)
    clean.run("pip", "install", "--no-compile", "pot")
    clean.run("python", demo, path=[prefix / "bin"], PYTHONPATH=str(packages))


def main():
    ways = {way.__name__: way for way in (cmake, wheel, git)}
    parser = argparse.ArgumentParser(prog="./dev test-install", description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"of {', '.join(ways)}; all by default")
    chosen = parser.parse_args().ways or list(ways)
    if unknown := set(chosen) - set(ways):
        parser.error(f"there is no way called {unknown.pop()}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            ways[name](CleanEnvironment(Path(folder)))
        print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
