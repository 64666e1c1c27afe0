"""`./dev test-install`: installs cf-opt in each way outside the checkout, and runs the main job there."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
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


class CleanEnvironment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        if not self.bin.exists():
            self.run(sys.executable, "-m", "venv", "venv")
            self.run("pip", "install", "--no-compile", f"torch=={RELEASE}", "numba", "mypy")
        self.run("pip", "uninstall", "--yes", "cfopt")
        (self.packages,) = folder.glob("venv/lib/python*/site-packages")

    def run(self, *command, **options):
        return run(*command, cwd=self.folder, path=[self.bin], **options)

    def check_main_job(self):
        for script in "tools/demo.py", "test/install/beside_other_compilers.py":
            caches = tempfile.mkdtemp(dir=self.folder)
            self.run("python", shutil.copy(ROOT / script, self.folder), CFOPT_CACHE_DIR=caches, TRITON_HOME=caches)
        (self.folder / "typed.py").write_text("import cfopt\n\nreveal_type(cfopt.vmap(abs).explain())\n")
        assert re.search(r'Revealed type is "(builtins.)?str"', self.run("mypy", "typed.py"))

    def check_needs_no_llvm(self):
        binaries = [*self.packages.glob("cfopt/**/*.so"), self.packages / "cfopt/bin/cf-opt"]
        linked = self.run("readelf", "--dynamic", *binaries)
        assert "libtorch_cpu" in linked and "llvm" not in linked.lower() and str(ROOT) not in linked, linked

    def check_another_torch(self):
        other = self.folder / "other"
        release = "2.11.0" if RELEASE.startswith("2.10.") else "2.10.0"
        if not other.exists():
            self.run("pip", "install", "--no-compile", "--no-deps", "--target", other, f"torch=={release}")
        for command, status in (["python", "-c", "import cfopt"], 1), (["cf-opt", "--version"], 2):
            said = self.run(*command, status=status, PYTHONPATH=str(other))
            assert f"built for torch {RELEASE}, but torch {release}" in said, said


def wheel(folder):
    built = subprocess.check_output([ROOT / "dev", "wheel", folder / "dist"], text=True).strip()
    clean = CleanEnvironment(folder)
    clean.run("pip", "install", built)
    clean.check_main_job()
    clean.check_needs_no_llvm()
    clean.check_another_torch()


def git(folder):
    """Of the last commit."""
    clean = CleanEnvironment(folder)
    clean.run("pip", "install", "--no-cache-dir", f"git+file://{ROOT}")
    clean.check_main_job()


def cmake(folder):
    """The project is the one in the manual."""
    subprocess.run([ROOT / "dev", "build"], check=True)
    program = shutil.which("cmake")
    run(program, "--install", os.environ["CFOPT_BUILD_DIR"], "--prefix", "first", cwd=folder)
    prefix = (folder / "first").rename(folder / "moved prefix")
    (project := folder / "project").mkdir()
    page = (ROOT / "docs/installing.md").read_text()
    for language, name in ("cmake", "CMakeLists.txt"), ("cpp", "roots.cpp"):
        (project / name).write_text(re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1])
    run(program, "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run(program, "--build", "build", cwd=project)
    assert run("build/roots", cwd=project).split() == ["2", "3", "0.5"]
    (packages,) = prefix.glob("lib/python*/site-packages")
    demo = shutil.copy(ROOT / "tools/demo.py", folder)
    run(sys.executable, demo, cwd=folder, path=[prefix / "bin"], PYTHONPATH=str(packages))


def main():
    ways = {way.__name__: way for way in (cmake, wheel, git)}
    parser = argparse.ArgumentParser(prog="./dev test-install", description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"of {', '.join(ways)}; all by default")
    chosen = parser.parse_args().ways or list(ways)
    if unknown := set(chosen) - set(ways):
        parser.error(f"there is no way called {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen:
            ways[name](Path(folder))
            print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
