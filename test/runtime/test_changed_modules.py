"""A plain Module is scripted again when, and only when, something that its script has copied changes."""

import enum
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import cfopt
from runtime.helpers import assert_same

X = torch.tensor([[1.0, -2.0], [3.0, 4.0]])


class Mode(enum.Enum):
    DOUBLE = 1
    TRIPLE = 2


def doubled(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
    return output * 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.activation, self.child, self.dtype, self.mode = torch.relu, nn.Tanh(), torch.float32, Mode.DOUBLE
        self.table, self.nested = {"gain": 2.0}, [[1.0]]
        self.settings = SimpleNamespace(inner=SimpleNamespace(offset=1.0), steps=0)

    def forward(self, x):
        y = self.child(self.activation(x)) * self.table["gain"] + self.nested[0][0] + self.settings.inner.offset
        return (y * 2 if self.mode == Mode.DOUBLE else y * 3).to(self.dtype)


@pytest.mark.parametrize(
    "change",
    [
        "model.activation = torch.sin",
        "model.table['gain'] = 3.0",
        "model.nested[0][0] = 5.0",
        "model.dtype = torch.float64",
        "model.mode = Mode.TRIPLE",
        "model.settings.inner.offset = 2.0",
        "model.settings.inner = SimpleNamespace(offset=2.0)",
        "model.child.register_forward_hook(doubled)",
    ],
)
def test_a_change_is_seen(change):
    model = Model()
    batched = cfopt.vmap(model)
    batched(X), batched(X)
    exec(change, {**globals(), "model": model})
    assert_same(batched(X), model(X))


def test_a_field_that_is_not_read_costs_no_new_script(monkeypatch):
    model = Model()
    batched = cfopt.vmap(model)
    batched(X), batched(X)
    monkeypatch.setattr("cfopt._capture.attempts.capture", lambda *_: pytest.fail("captured again"))
    model.settings.steps += 1
    assert_same(batched(X), model(X))


def test_a_child_may_name_its_parent():
    model = Model()
    model.child.parents = [model]
    assert_same(cfopt.vmap(model)(X), model(X))
