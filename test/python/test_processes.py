"""Several processes: DistributedDataParallel, collectives and DataLoader workers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from processes import Roots, newton_sqrt
from torch.utils.data import DataLoader

import cfopt

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "docs/examples"


def printed_by(script):
    path = os.pathsep.join([str(EXAMPLES), *sys.path])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_training_on_two_ranks():
    printed = printed_by(EXAMPLES / "distributed.py")
    assert "the gradients of one process" in printed and "the same codebook" in printed


def test_a_library_solver_trains_under_torch_compile_on_two_ranks():
    printed = printed_by(EXAMPLES / "solver_layer.py")
    assert "the gradients are eager mode's" in printed and "The backward pass is one kernel, for" in printed


def test_a_collective_under_a_condition_runs_only_where_the_original_runs_it():
    assert printed_by(TESTS / "processes.py").count("in step") == 2


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_compiled_functions_work_in_data_loader_workers(start):
    rows = torch.rand(4, 50_000, dtype=torch.float64) + 0.5
    dataset = Roots(rows, cfopt.vmap(newton_sqrt), cfopt.compile(torch.jit.script(newton_sqrt)))
    dataset[0]  # The parent has run a kernel on its threads, and the workers must still compile others.
    dataset.rows = rows.float()
    roots, firsts = next(iter(DataLoader(dataset, 4, num_workers=1, multiprocessing_context=start, timeout=120)))
    torch.testing.assert_close(roots, rows.float().sqrt())
    torch.testing.assert_close(firsts, roots[:, 0])
