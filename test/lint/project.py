"""A user's repository in a temporary folder, with models scripted from its source files."""

import importlib.util
import itertools
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
STORED = Path(__file__).with_name("stored")
HEADER = "import torch\nfrom torch import Tensor, nn\n\n\n"
_serial = itertools.count()


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / ".git").mkdir(parents=True)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def define(self, source, file=None):
        """The `model` that the source defines. Each import has a name of its own, as TorchScript caches by name."""
        name = f"user_code_{next(_serial)}"
        path = self.write(file or f"{name}.py", HEADER + textwrap.dedent(source).lstrip("\n"))
        module = sys.modules[name] = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        return module.model

    def script(self, source, file=None):
        return torch.jit.script(self.define(source, file))

    def save(self, source, name="model.pt", file=None):
        path = self.write(name, "")
        self.script(source, file).save(str(path))
        return path

    def save_solver(self, name="solver.pt", edit=lambda source: source):
        return self.save(edit((STORED / "solver.txt").read_text()), name, "src/solver.py")

    def run(self, *arguments, within=""):
        command = ["cf-opt", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder / within, capture_output=True, text=True, timeout=120)

    def report(self, *arguments, **options):
        """Lint's exit status and JSON."""
        done = self.run("lint", *arguments, "--format", "json", **options)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def rules(self, *arguments, **options):
        return [finding["rule"] for finding in self.report(*arguments, **options)[1]["findings"]]
