"""Random numbers, and sizes that follow the data."""

import pytest
import torch
from bounded_routes import mixed_batch, weighted
from shapes import test_bounded as bounded

import cfopt
from device.helpers import assert_same, assert_trains, both_routes, moved

PROGRAMS = [
    bounded.masked_write,
    bounded.write_from,
    bounded.decode,
    bounded.grow_while_counting,
    bounded.shrink,
    bounded.loop_over_selection,
    bounded.write_to_slices_of_slices,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_sizes_that_follow_the_data(function):
    assert_trains(lambda x: weighted(function(x)) + 0 * x.sum(), mixed_batch())


def squares_of_positives(x):
    return x[x > 0] ** 2


@both_routes
def test_ragged_results_and_their_gradients(route):
    x = mixed_batch()
    own = moved(x).requires_grad_()
    rows = cfopt.vmap(route(squares_of_positives), ragged=True, fullkernel=True)(own)
    assert_same(list(rows.unbind()), [squares_of_positives(each) for each in x])
    (slopes,) = torch.autograd.grad(rows.values().sum(), own, create_graph=True)
    assert_same(slopes, 2 * x.relu())
    assert_same(cfopt.compile(route(squares_of_positives))(own[5]), squares_of_positives(x[5]))


def truncated_normal(scale):
    x = torch.randn_like(scale)
    while x.abs() > 1:
        x = torch.randn_like(scale)
    return x * scale


def without_a_device(scale):
    x = torch.randn(())
    while x.abs() > 1:
        x = torch.randn(())
    return x * scale


@both_routes
@pytest.mark.parametrize("program", [truncated_normal, without_a_device])
def test_draws(route, program):
    scale, batched = (
        moved(torch.ones(3000)).requires_grad_(),
        cfopt.vmap(route(program), randomness="different", fullkernel=True),
    )

    def drawn(seed):
        torch.manual_seed(seed)
        return batched(scale)

    x = drawn(1)
    assert x.device == scale.device and x.abs().max() <= 1
    assert abs(x.mean()) < 0.05 and abs(x.var() - 0.2911) < 0.03 and x.unique().numel() > 2900
    assert x.equal(drawn(1)) and not x.equal(drawn(2))
    assert_same(torch.autograd.grad(x.sum(), scale)[0], x.detach().cpu())  # The backward pass draws them again.


def test_draws_do_not_depend_on_how_many_threads_a_sample_has():
    batched = cfopt.vmap(lambda x: torch.rand_like(x).amax() if x[0] >= 0 else x[0], randomness="different")

    def drawn(count):
        torch.manual_seed(0)
        return batched(moved(torch.zeros(count, 32)))

    assert drawn(3).equal(drawn(4200)[:3])


def test_a_draw_in_a_program_that_changes_state_is_an_error():
    seen = []

    def program(x):
        seen[:] = [len(seen)]
        return x + torch.rand_like(x)

    with pytest.raises(cfopt.Error, match="draws random numbers"):
        cfopt.vmap(program)(moved(torch.ones(3)))
