"""What the tests of export share."""

import copy
import io

import torch


def saved_and_loaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    for tensor in [*loaded.state_dict.values(), *loaded.constants.values()]:
        tensor.data = tensor.data.clone()  # PyTorch 2.10 leaves them in bytes objects, which must not be written.
    return loaded


def reloaded(program):
    return saved_and_loaded(program).module()


def assert_same(exported, original, samples):
    for args in samples:
        mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
        torch.testing.assert_close((exported(*mine), mine), (original(*theirs), theirs))
