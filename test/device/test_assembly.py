"""The kernels that the conformance programs and the benchmarks really launch assemble, backward ones too."""

import ctypes
import re
import subprocess

import inputs
import programs
import pytest
import torch
from devices import STAND_IN
from torch.utils._pytree import tree_leaves

import cfopt
from conformance import cases, spec  # noqa: F401  Importing the cases registers them.
from device.helpers import moved, needs_stand_in

pytestmark = needs_stand_in
MANY = 4097  # Such a batch may get another kernel.
MOST_SPILLS_IN_TRAINING = {programs.sinkhorn: 512}  # Bytes. Its backward kernel takes all 255 registers.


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


def spills_of(text, architecture, folder):
    (folder / "kernel.ptx").write_text(text)
    command = ["ptxas", "-v", "-arch", architecture, "kernel.ptx"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return max(map(int, re.findall(r"(\d+) bytes spill stores", report)))


@pytest.mark.parametrize("program, make_arguments", SUBJECTS)
def test_it_assembles(program, make_arguments, launched_ptx, tmp_path):
    arguments, in_dims = make_arguments()
    batched, batches = cfopt.vmap(program, in_dims, fullkernel=True, randomness="different"), []
    for samples in 2, MANY:
        firsts = torch.zeros(samples, dtype=torch.int64)
        batches.append([each if dim is None else each[firsts] for each, dim in zip(arguments, in_dims, strict=True)])
        with torch.no_grad():
            batched(*moved(batches[-1]))
    plain, trains = launched_ptx(), any(each.requires_grad for each in arguments)
    for batch in batches if trains else ():
        sum(each.sum() for each in tree_leaves(batched(*moved(batch)))).backward()
    for_training = launched_ptx()[len(plain) :]
    assert plain and bool(for_training) == trains
    for architecture in "sm_80", "sm_90":
        assert max(spills_of(text, architecture, tmp_path) for text in plain) == 0
        spills = [spills_of(text, architecture, tmp_path) for text in for_training]
        print(f"{architecture}: the kernels for training spill {spills} bytes")
        assert max(spills, default=0) <= MOST_SPILLS_IN_TRAINING.get(program, 0)
