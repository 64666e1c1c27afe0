"""What runs an exported program: the table in docs/export.md. The two compilers are slow; ask with `-m slow`."""

import copy

import codebook
import pytest
import speech
import torch
from onnx_model import OnnxModel
from torch import Tensor
from torch.ao.nn import quantizable
from torch.utils._pytree import tree_leaves

import cfopt

LENGTH = torch.export.Dim("length", min=1, max=100)


def branches(x: Tensor):
    if x.sum() > 0:
        return x.sin() if x[0] > 0 else x * 2
    return -x


def loop_with_exit(x: Tensor):
    for _ in range(30):
        if x.abs().max() > 8:
            break
        x = x * 1.5 + 0.1
    return x


def data_index(x: Tensor):
    low, high, ordered = 0, x.size(0), x.abs().cumsum(0)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < 1.5 else (low, middle)
    return x * low


def raises(x: Tensor):
    if x[0] < 0:
        raise ValueError("negative start")
    return x * 2


def vectors():
    return [(torch.tensor(row),) for row in ([1.0, 0.2, 0.3], [-0.1, 2.0, 1.0], [-1.0, -9.0, 0.5])]


def utterances():
    return [(*(each[0].contiguous() for each in speech.utterances(1, length)), 1.5) for length in (4, 9, 2)]


PROGRAMS = {
    "branches": lambda: (branches, vectors(), None),
    "loop": lambda: (loop_with_exit, vectors(), None),
    "index": lambda: (data_index, vectors(), None),
    "raise": lambda: (raises, vectors(), None),
    "buffers": lambda: (codebook.Quantizer(), [(x,) for x in codebook.batches()], None),
    "lstm": lambda: (quantizable.LSTM(3, 4), [(torch.randn(n, 2, 3),) for n in (4, 9, 2)], ({0: LENGTH},)),
    "speech": lambda: (speech.postprocess, utterances(), ({0: LENGTH},) * 4 + (None,)),
}


def with_torch_compile(program, folder):
    return torch.compile(program.module(), fullgraph=True)


def with_aot_inductor(program, folder):
    package = torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "model.pt2"))
    return torch._inductor.aoti_load_package(package)


def with_onnx_runtime(model, args, dynamic_shapes, folder):
    cfopt.export_onnx(model, args, folder / "model.onnx", dynamic_shapes)
    onnx = OnnxModel(folder / "model.onnx")
    return lambda *args: onnx(*(each for each in args if isinstance(each, Tensor)))


def from_program(target):
    return lambda model, args, dynamic_shapes, folder: target(cfopt.export(model, args, dynamic_shapes), folder)


TARGETS = {
    "compile": from_program(with_torch_compile),
    "aoti": from_program(with_aot_inductor),
    "onnx": with_onnx_runtime,
}
KNOWN_LIMITS = {("buffers", "aoti"): "AOTInductor mishandles buffers that are both read and written"}
if torch.__version__ < "2.11":
    KNOWN_LIMITS |= {(name, "onnx"): "the exporter takes no loop" for name in ("loop", "index", "lstm", "speech")}


def cell(name, target):
    marks = [pytest.mark.slow] * (target != "onnx")
    if (name, target) in KNOWN_LIMITS:
        marks.append(pytest.mark.xfail(reason=KNOWN_LIMITS[name, target], strict=True))
    return pytest.param(name, target, marks=marks)


@pytest.mark.parametrize("name, target", [cell(name, target) for target in TARGETS for name in PROGRAMS])
def test_target(name, target, tmp_path):
    torch.manual_seed(0)
    model, samples, dynamic_shapes = PROGRAMS[name]()
    function = TARGETS[target](model, samples[0], dynamic_shapes, tmp_path)
    for args in samples:
        try:
            expected = model(*copy.deepcopy(args))
        except ValueError:
            with pytest.raises(Exception, match="negative start") if target == "onnx" else pytest.raises(RuntimeError):
                function(*args)
        else:
            with torch.no_grad():
                torch.testing.assert_close(tree_leaves(function(*args)), tree_leaves(expected))
