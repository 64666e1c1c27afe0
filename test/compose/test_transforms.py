import pytest
import torch
from torch import func
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import cfopt

from .programs import OTHER_ROWS, ROWS, Solver, Straight, assert_kernels, checked, looped, settle, with_gradients

GRID = torch.stack([ROWS, OTHER_ROWS])


def curved(x):
    return settle(x).sin() * x


@pytest.mark.parametrize("model", [curved, cfopt.script(curved)], ids=["plain", "script"])
def test_stock_vmap_around_it_is_one_kernel(model):
    single, batched = cfopt.compile(model, fullkernel=True), cfopt.vmap(model, fullkernel=True)
    assert_close(with_gradients(torch.vmap(single), ROWS), with_gradients(looped(model), ROWS))
    assert_kernels(single, backward=True)
    assert_close(with_gradients(torch.vmap(batched), GRID), with_gradients(looped(looped(model)), GRID))
    assert_kernels(batched, backward=True)


@pytest.mark.parametrize("most", [0, 2**26])
def test_each_level_has_its_own_arguments(monkeypatch, most):
    monkeypatch.setattr(cfopt._compose.nodes, "_MAX_REPEATED", most)
    batched = cfopt.vmap(lambda x, weight: settle(x * weight), in_dims=(1, None), out_dims=-1)
    got = with_gradients(lambda weights: torch.vmap(batched, (None, 1))(ROWS, weights), OTHER_ROWS[:, :2])
    wanted = looped(lambda weight: looped(settle)(ROWS.T * weight).T)
    assert_close(got, with_gradients(lambda weights: wanted(weights.T), OTHER_ROWS[:, :2]))


@pytest.mark.parametrize("shape", [(2, 3, 3), (2, 700, 3), (700, 2, 3)])
def test_cfopt_vmap_around_it_is_one_kernel(shape):
    nested, grid = cfopt.vmap(cfopt.vmap(curved), fullkernel=True), torch.randn(shape) * 4
    assert_close(with_gradients(nested, grid), with_gradients(looped(looped(curved)), grid))
    assert_kernels(nested, backward=True)


TRANSFORMS = {
    "grad": lambda f: func.grad(lambda x: f(x).square().sum()),
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.cos(),)),
    "hessian": lambda f: func.hessian(lambda x: f(x).sum()),
    "reverse twice": lambda f: func.jacrev(func.grad(lambda x: f(x).sum())),
    "backward of grad": lambda f: lambda x: with_gradients(func.grad(lambda x: f(x).sum()), x),
    "vjp later": lambda f: lambda x: func.vjp(f, x)[1](x.cos()),
    "checkpoint": lambda f: lambda x: with_gradients(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "inference mode": lambda f: torch.inference_mode()(lambda x: f(x * 2)),
    "functionalize": func.functionalize,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_under_a_transform(name):
    transform = TRANSFORMS[name]
    assert_close(transform(cfopt.compile(curved))(OTHER_ROWS[1]), transform(curved)(OTHER_ROWS[1]))
    assert_close(transform(cfopt.vmap(curved))(OTHER_ROWS), transform(looped(curved))(OTHER_ROWS))


def test_gradients_for_each_sample_and_each_member_of_an_ensemble():
    solver = Solver()
    single, batched = cfopt.compile(solver), cfopt.vmap(solver)
    weights = {name: each.detach() for name, each in solver.named_parameters()}

    def gradients(module):
        return func.grad(lambda weights, x: func.functional_call(module, weights, (x,)).sum())

    got = torch.vmap(gradients(single), (None, 0))(weights, OTHER_ROWS)
    assert_close(got, looped(lambda x: gradients(solver)(weights, x))(OTHER_ROWS))
    assert_kernels(single, backward=True)

    members = [Solver(), Solver()]
    got = torch.vmap(lambda state: func.functional_call(batched, state, (ROWS,)))(func.stack_module_state(members))
    assert_close(got, torch.stack([looped(each)(ROWS) for each in members]))
    assert_kernels(batched)


def test_under_autocast():
    solver = Solver()

    def nearest(x):
        return solver.layer(x) * torch.nn.functional.one_hot(x.argmax(), 3)

    with torch.autocast("cpu"):
        assert_close(cfopt.vmap(nearest)(ROWS), looped(nearest)(ROWS))


def test_a_custom_backward_under_stock_vmap():
    def rounded(x):
        return Straight.apply(x) if x.sum() > 0 else x

    assert_close(with_gradients(torch.vmap(cfopt.compile(rounded)), ROWS), with_gradients(looped(rounded), ROWS))


def test_errors_and_warnings_under_stock_vmap():
    mapped = torch.vmap(cfopt.compile(checked))
    with pytest.warns(UserWarning, match="high"):
        assert_close(mapped(ROWS.abs()), ROWS.abs().sin())
    with pytest.raises(ValueError, match="too low"):
        mapped(OTHER_ROWS)


def test_randomness_under_stock_vmap():
    def noisy(x):
        return torch.rand(()) if x.sum() > -100 else x[0]

    batched = cfopt.vmap(noisy, randomness="different")
    assert torch.vmap(batched, randomness="different")(GRID).unique().numel() == 6
    same = torch.vmap(batched, randomness="same")(GRID)
    assert same[0].equal(same[1]) and same.unique().numel() == 3
    with pytest.raises(cfopt.Error, match="pass randomness="):
        torch.vmap(cfopt.compile(noisy))(ROWS)


def test_draws_differ_by_sample_even_if_no_input_does():
    noisy = cfopt.compile(lambda x: x + torch.rand(()))
    assert torch.vmap(lambda x: x * noisy(torch.ones(())), randomness="different")(torch.ones(5)).unique().numel() == 5


def test_a_backward_pass_gives_no_warning_again():
    with pytest.warns(UserWarning, match="high") as warned:
        func.grad(lambda x: cfopt.compile(checked)(x).sum())(ROWS[0].abs())
    assert len([each for each in warned if "high" in str(each.message)]) == 1
