import types

import pytest
import torch
from torch import nn

import cfopt
from capture.comparing import ROWS, assert_alike, assert_batches, assert_compiles, each_of, listed_in, looped

CASES = []
case = listed_in(CASES)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        ctx.save_for_backward(x)
        ctx.limit = limit
        return x.round() if x[0] > 0 else x.floor()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * (x.abs() < ctx.limit) if x[1] > 0 else gradient * x, None


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return (x * scale).exp(), x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output[0])

    @staticmethod
    def backward(ctx, gradient, _):
        x, scale, result = ctx.saved_tensors
        return 2 * gradient * result * scale, (gradient * result * x).sum()


SCALE = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)


@case
def has_custom_functions(x):
    while x.abs().sum() < 4:
        x = StraightThrough.apply(x * 3, x[2].item() + 2) + 0.3
    return Exponential.apply(x.tanh(), SCALE)[0]


@case
def stops_gradients(x):
    with torch.no_grad():
        shift = x.sin()
    return x * shift + x.data * x + x.detach() * x * float(x[0].detach()) if x[0] > 0 else x


@case
def descends(x):
    point = x.detach()
    while point.norm() > 0.5:
        point = point.detach().requires_grad_()
        with torch.enable_grad():
            (slope,) = torch.autograd.grad((point.softmax(0) * 0.1 + point**2).sum(), point)
        point = point.detach() - 0.2 * slope
    return point.detach() * x


@case
def has_a_penalty(x):
    with torch.enable_grad():
        x = x if x.requires_grad else x.detach().requires_grad_()
        energy = (x.tanh() * SCALE).exp().sum() if x[0] > 0 else (x**3).sum()
        return torch.autograd.grad(energy, x, create_graph=True)[0] ** 2


@case
def differentiates_a_custom_function(x):
    with torch.enable_grad():
        point = x.detach().requires_grad_()
        Exponential.apply(point, SCALE.detach())[0].sum().backward()
    return point.grad * x


@each_of(CASES)
def test_values_and_gradients(function):
    with torch.no_grad():
        assert_compiles(function)
        assert_batches(function)
    rows = ROWS.clone().requires_grad_()

    def gradients(run):
        return torch.autograd.grad(run(rows).sin().sum(), (rows, SCALE), materialize_grads=True)

    want = gradients(lambda rows: looped(function, rows))
    torch.testing.assert_close(gradients(cfopt.vmap(function)), want)
    torch.testing.assert_close(gradients(lambda rows: looped(cfopt.compile(function), rows)), want)


def test_a_second_derivative_passes_a_custom_function():
    def function(x):
        return Exponential.apply(x, SCALE)[0]

    def second(run):
        rows = ROWS.clone().requires_grad_()
        (first,) = torch.autograd.grad(run(rows).sum(), rows, create_graph=True)
        return torch.autograd.grad(first.sum(), rows)

    torch.testing.assert_close(second(cfopt.vmap(function)), second(lambda rows: looped(function, rows)))


def test_a_descent_is_one_kernel():
    assert_batches(descends, fullkernel=True)


def test_a_training_step():
    def make():
        torch.manual_seed(0)
        layer = nn.Linear(3, 1).double()

        def step(x):
            layer.zero_grad()
            loss = layer(x).square().sum()
            if loss > 0.1:
                loss.backward()
                with torch.no_grad():
                    for parameter in layer.parameters():
                        parameter -= 0.1 * parameter.grad
            return loss.detach()

        return layer, step

    (layer, step), (twin, oracle) = make(), make()
    assert_compiles(step, oracle, captures=2)
    assert_alike(
        [(each.data, each.grad) for each in layer.parameters()], [(each.data, each.grad) for each in twin.parameters()]
    )


def test_differentiating_through_a_loop_on_data_is_refused():
    def function(x):
        start = y = x.detach().requires_grad_()
        while y.norm() < 9:
            y = y * 2
        return torch.autograd.grad(y.sum() + start.sum(), start)

    with pytest.raises(cfopt.Refused, match="differentiates through a loop"):
        cfopt.compile(function)(ROWS[0])


def test_a_stored_graph_never_loses_a_custom_backward_in_silence():
    with pytest.raises(cfopt.Refused, match="backward of `Exponential`"):
        cfopt.capture(lambda x: Exponential.apply(x, SCALE), (ROWS[0],))
    module = cfopt.capture(lambda x: StraightThrough.apply(x, 1.0), (ROWS[0],))
    torch.testing.assert_close(module(ROWS[1]), StraightThrough.apply(ROWS[1], 1.0))
    with pytest.raises(RuntimeError, match="not implemented"):
        module(ROWS[1].clone().requires_grad_()).sum().backward()


def test_a_leaf_that_the_call_makes_is_one_afterwards():
    def marks(x):
        return x.requires_grad_(), x.square().sum()

    for function in marks, lambda x: marks(x.detach()):
        leaf, loss = cfopt.compile(function)(ROWS[0].clone())
        loss.backward()
        torch.testing.assert_close(leaf.grad, 2 * ROWS[0])


def test_a_history_from_before_the_call_is_not_overlooked():
    compiled = cfopt.compile(lambda a, b: torch.autograd.grad((a * b).sum(), a)[0])
    a = ROWS[0].clone().requires_grad_()
    torch.testing.assert_close(compiled(a, ROWS[1].clone().requires_grad_()), ROWS[1])
    with pytest.raises(cfopt.Refused, match="history"):
        compiled(a, a * 3)


def test_a_custom_backward_sees_each_calls_objects_and_may_give_none():
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, unused, options):
            ctx.options = options
            return x + unused

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.options.scale, None, None

    compiled = cfopt.compile(lambda *args: Scaled.apply(*args))
    for scale in 2, 3:
        x, unused = (torch.ones((), requires_grad=True) for _ in range(2))
        compiled(x, unused, types.SimpleNamespace(scale=scale)).backward()
        assert (x.grad, unused.grad) == (scale, None)
