"""Small solvers, and eager mode as their oracle."""

import dataclasses
import warnings

import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

ROWS = torch.tensor([[1.0, -2.0, 3.0], [-4.0, 0.5, -1.0], [0.25, 0.5, 0.125]])
OTHER_ROWS = torch.tensor([[-0.5, 0.25, -0.125], [9.0, 3.0, -7.0], [-20.0, 1.0, 2.0]])  # Each takes another path.


def settle(x, limit=1.0):
    while x.norm() > limit:
        x = x / 2
    return x


def counted(x):
    trips = 0
    while x.norm() > 1:
        x, trips = x / 2, trips + 1
    return x, trips


def checked(x):
    if x.sum() < -10:
        raise ValueError("too low")
    if x.sum() > 4:
        warnings.warn("high", stacklevel=1)
    return x.sin()


class Solver(nn.Module):
    """Squashes x until it is short."""

    def __init__(self):
        super().__init__()
        self.layer, self.limit = nn.Linear(3, 3), 1.0
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("shift", torch.rand(3))

    def forward(self, x):
        x = x + self.layer(x) if self.training else x + self.shift
        while x.norm() > self.limit:
            x = x * self.gain.tanh()
        return x


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        result = x * self.total.clone()
        if x.sum() > 0:
            self.total += x.detach()
        return result


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return 3 * gradient


class Network(nn.Module):
    def __init__(self, solver):
        super().__init__()
        self.before, self.solver, self.after = nn.Linear(3, 3), solver, nn.Linear(3, 2)

    def forward(self, x):
        return self.after(self.solver(self.before(x) * 3).tanh())


class Looped(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, rows):
        return looped(self.module)(rows)


@dataclasses.dataclass
class Problem:
    start: torch.Tensor
    weight: torch.Tensor


pytree.register_dataclass(Problem)


def looped(function):
    def batched(*batches):
        results = [function(*sample) for sample in zip(*batches, strict=True)]
        return pytree.tree_map(lambda *rows: torch.stack([torch.as_tensor(row) for row in rows]), *results)

    return batched


def with_gradients(function, rows, *parameters):
    rows = rows.clone().requires_grad_()
    result = function(rows)
    return result, torch.autograd.grad(result.sin().sum(), (rows, *parameters), materialize_grads=True)


def assert_kernels(compiled, backward=False):
    text = compiled.explain()
    assert text.startswith("One kernel"), text
    assert not backward or "The backward pass is one kernel, for" in text, text


class Graphs(list):
    """A backend of torch.compile that keeps its graphs."""

    def __call__(self, module, inputs):
        self.append(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)


@pytest.fixture
def graphs():
    # PyTorch 2.10 leaves a hook behind when an export fails, and Dynamo cannot trace it.
    torch.nn.modules.module._global_buffer_registration_hooks.clear()
    torch.compiler.reset()
    torch.manual_seed(0)
    return Graphs()
