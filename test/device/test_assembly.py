"""The kernels that the conformance programs and the benchmarks really launch assemble, backward ones too."""

import ctypes
import re
import subprocess

import inputs
import programs
import pytest
import torch
from devices import STAND_IN

import cfopt
from conformance import cases, spec  # noqa: F401  Importing the cases registers them.
from device.helpers import moved, needs_stand_in

pytestmark = needs_stand_in
MANY = 4097  # Such a batch may get another kernel.


@pytest.fixture
def launched_ptx():
    """Until the test ends, launches only note their PTX, which this gives."""
    STAND_IN.stand_in_noted_ptx.restype = ctypes.c_char_p
    STAND_IN.stand_in_only_note(True)
    yield lambda: ["// cf-opt" + each for each in STAND_IN.stand_in_noted_ptx().decode().split("// cf-opt")[1:]]
    STAND_IN.stand_in_only_note(False)


def benchmark(name, make):
    def arguments():
        arrays, in_dims, *wanted = make(name, 3)
        tensors = [torch.from_numpy(each) for each in arrays]
        return [each.requires_grad_(k in sum(wanted, ())) for k, each in enumerate(tensors)], in_dims

    return pytest.param(getattr(programs, name), arguments, id=f"{name}-{make.__name__}")


def conformance(case):
    def arguments():
        tensors = [each.requires_grad_("grad" in case.checks and each.is_floating_point()) for each in case.inputs()]
        return tensors, tuple(None if i in case.shared else 0 for i in range(len(tensors)))

    return pytest.param(case.program, arguments, id=case.name)


SUBJECTS = [conformance(case) for case in spec.CASES if "kernel" in case.checks]
SUBJECTS += [benchmark(name, inputs.make) for name in inputs.NAMES + inputs.RANDOM if name != "routed_mlp"]
SUBJECTS += [benchmark(name, inputs.make_training) for name in inputs.TRAINING]


@pytest.mark.parametrize("program, make_arguments", SUBJECTS)
def test_it_assembles(program, make_arguments, launched_ptx, tmp_path, record_property):
    arguments, in_dims = make_arguments()
    batched = cfopt.vmap(program, in_dims, fullkernel=True, randomness="different")
    for samples in 2, MANY:
        given = [each if dim is None else each[torch.zeros(samples, dtype=int)] for each, dim in zip(arguments, in_dims, strict=True)]
        results = batched(*moved(given))
        if any(each.requires_grad for each in arguments):
            sum(each.sum() for each in torch.utils._pytree.tree_leaves(results)).backward()
    texts = launched_ptx()
    assert len(texts) >= 1 + any(each.requires_grad for each in arguments)
    for text in texts:
        (tmp_path / "kernel.ptx").write_text(text)
        for architecture in "sm_80", "sm_90":
            command = ["ptxas", "-v", "-arch", architecture, "kernel.ptx"]
            report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
            spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
            record_property(architecture, (spills, int(re.search(r"Used (\d+) registers", report)[1])))
            assert spills == 0, report
