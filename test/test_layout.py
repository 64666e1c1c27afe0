"""The folders are the stages, and a file includes only from its own stage and those before it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAGES = [
    "include/cfopt",
    "src/support",
    "src/kernel",
    "src/codegen",
    "src/operators",
    "src/analysis",
    "passes",
    "src/specialise",
    "src/regions",
    "src/archive",
    "src/lower",
    "src/translate",
    "src/runtime",
    "src/verify",
    "src/lint",
    "src/python",
    "tools",
]
# Beyond the order: what a stage must not know.
BARRED = {
    "src/kernel": ("llvm/", "torch/", "ATen/", "c10/"),
    "src/codegen": ("torch/", "ATen/", "c10/"),
    **dict.fromkeys(STAGES[4:11], ("llvm/", "codegen/")),
}


def stage_of(path):
    return next(stage for stage in STAGES if f"{path}/".startswith(f"{stage}/"))


def wrong_includes(path, text):
    stage = stage_of(path)
    for quote, name in re.findall(r'^#include ([<"])([^">]+)', text, re.MULTILINE):
        places = [place for place in (name, f"src/{name}", f"include/{name}") if (ROOT / place).is_file()]
        is_later = quote == '"' and places and STAGES.index(stage_of(places[0])) > STAGES.index(stage)
        if is_later or name.startswith(BARRED.get(stage, ())):
            yield f"{path} includes {name}"


def test_includes_point_only_to_earlier_stages():
    folders = ("include", "src", "passes", "tools")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp", ".c")]
    assert len(files) > 200
    assert [wrong for file in files for wrong in wrong_includes(file.relative_to(ROOT), file.read_text())] == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/analysis/new.cpp", '#include "passes/pipeline.h"'),
        ("passes/lower/new.cpp", '#include "regions/region.h"'),
        ("src/kernel/new.cpp", "#include <llvm/IR/Module.h>"),
        ("src/operators/new.cpp", '#include "codegen/cpu.h"'),
    ],
)
def test_an_include_that_points_the_wrong_way_is_found(path, line):
    assert len(list(wrong_includes(path, line))) == 1
