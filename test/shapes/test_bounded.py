"""Sizes that follow the data, held at their bounds: in kernels, under stock vmap, and with gradients."""

import pickle

import pytest
import torch
import torch.nn.functional as F

import cfopt
from support import reloaded


def weighted(rows):
    """One number that tells the elements, their order and how many there are."""
    line = rows.reshape(-1).double()
    return (line * (torch.arange(line.size(0)) + 1.0).double().sin()).sum() + line.size(0)


def whole(x):
    return (x * 1.5).long().clamp(-3, 3) + 3


def masked_write(x):
    y = x.clone()
    y[x > 0] = x[x > 0].log()
    return y


def write_from(x):
    y, start = x.clone(), int((x > 0).sum())
    y[start:] = x[start:] * 2
    y[start // 2 : start] *= 3
    return y


def decode(x):
    tokens, state = [], x
    for _ in range(20):
        state = (state * 1.7 + x).sin()
        tokens.append(state[0])
        if state[1] > 0.8:
            break
    return torch.stack(tokens)


def grow_while_counting(x):
    rows, count = x[x > 0], torch.zeros((), dtype=torch.int64)
    while count < 4 and rows.sum() < 3:
        rows, count = torch.cat([rows, x.abs()[:2]]), count + 1
    return rows


def shrink(x):
    left, total = x[x > -1], x.new_zeros(())
    while len(left) > 0:
        total = total * 0.5 + left[0]
        left = left[left < left[0]]
    return total


def loop_over_selection(x):
    total = x.new_zeros(())
    for each in x[x > 0]:
        total = total * 0.5 + each.sqrt()
    return total


def guarded(reduce):
    return lambda x: reduce(x[x > 0]) if (x > 0).sum() > 1 else x.sum()


PROGRAMS = {
    "mask": lambda x: x[x > 0],
    "what is left out has no slope": lambda x: x[x > 0].log() / x[x > 0].sqrt(),
    "mask of rows": lambda x: x.view(3, 2)[x[:3] > 0] @ x[:2],
    "mask of columns": lambda x: x.view(2, 3)[:, x[:3] > 0].softmax(1),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x.flip(0)),
    "nonzero": lambda x: (x.view(2, 3) > 0).nonzero(),
    "where": lambda x: x[torch.where(x < 0)[0]].cumsum(0),
    "unique": lambda x: torch.cat(whole(x).unique(return_inverse=True, return_counts=True)),
    "unique_consecutive": lambda x: torch.cat(whole(x).unique_consecutive(return_counts=True)),
    "bincount": lambda x: whole(x).bincount(x.detach()),
    "repeat_interleave": lambda x: x.repeat_interleave(whole(x) // 2),
    "arange": lambda x: torch.arange(int(whole(x)[0])) * x[1],
    "slices": lambda x: torch.cat([x[int(whole(x)[0]) :], x[: int(whole(x)[1]) - 3], x[x > 0][1::2]]),
    "pad and roll": lambda x: F.pad(x[x > 0], (1, 2), value=3.0).roll(1),
    "sort": lambda x: x[x > 0].sort(descending=True).values,
    "index_add": lambda x: torch.zeros_like(x).index_add(0, whole(x)[x > 0] % 6, x[x > 0]),
    "outer sum": lambda x: x[x > 0].unsqueeze(1) + x[x < 0],
    "mean and std": guarded(lambda kept: kept.mean() + kept.std() + kept.median()),
    "extremes": guarded(lambda kept: kept.max() * kept.argmin() + kept.logsumexp(0) + kept.norm() + kept.prod()),
    **{each.__name__: each for each in (masked_write, write_from, decode, grow_while_counting, shrink)},
    "loop over a selection": loop_over_selection,
}


@pytest.fixture
def batch():
    rows = torch.randn(21, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rows[0], rows[1], rows[2] = rows[0].abs(), -rows[1].abs(), 0
    return rows


def value_and_gradient(function, batch):
    batch = batch.clone().requires_grad_()
    values = function(batch) + 0 * batch.sum(1)
    return values, torch.autograd.grad(values.sum(), batch)


@pytest.mark.parametrize("route", ["kernel", "stock vmap"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients_are_eager_modes(name, route, batch):
    def program(x):
        return weighted(PROGRAMS[name](x))

    if route == "kernel":
        batched = cfopt.vmap(program, fullkernel=True)
    else:
        batched = torch.vmap(cfopt.lower(reloaded(cfopt.capture(program, (batch[0],))), strict=True))
    expected = value_and_gradient(lambda rows: torch.stack([program(x) for x in rows]), batch)
    torch.testing.assert_close(value_and_gradient(batched, batch), expected)


@pytest.mark.parametrize("name", ["mask", "mask of columns", "outer sum", "decode"])
def test_compile_gives_results_of_any_length(name, batch):
    compiled = cfopt.compile(PROGRAMS[name], fullkernel=True)
    for x in batch.clone().requires_grad_():
        got, expected = compiled(x), PROGRAMS[name](x)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*(torch.autograd.grad(weighted(each), x) for each in (got, expected)))


@pytest.mark.parametrize("name", ["mask", "mask of columns", "decode"])
def test_vmap_gives_them_as_a_jagged_tensor_on_request(name, batch):
    with pytest.raises(cfopt.Error, match="ragged=True"):
        cfopt.vmap(PROGRAMS[name])(batch)
    batch.requires_grad_()
    got, expected = cfopt.vmap(PROGRAMS[name], fullkernel=True, ragged=True)(batch), [PROGRAMS[name](x) for x in batch]
    assert got.layout == torch.jagged
    torch.testing.assert_close(list(got.unbind()), expected)
    losses = got.values().square().sum(), sum(each.square().sum() for each in expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, batch) for each in losses))


def test_ragged_is_pickled_and_serves_a_program_without_a_bound(batch):
    batched = pickle.loads(pickle.dumps(cfopt.vmap(unbounded, ragged=True)))
    torch.testing.assert_close(list(batched(batch).unbind()), [unbounded(x) for x in batch])


def test_two_sizes_that_differ_are_not_ragged(batch):
    with pytest.raises(cfopt.Error, match="one dimension"):
        cfopt.vmap(PROGRAMS["outer sum"], ragged=True)(batch)


def test_an_empty_selection_is_as_in_eager_mode(batch):
    assert cfopt.vmap(lambda x: x[x > 0].mean(), fullkernel=True)(batch)[1].isnan()
    with pytest.raises(RuntimeError, match="max"):
        cfopt.vmap(lambda x: x[x > 0].max())(batch)
    with pytest.raises(torch.jit.Error, match="at least one element"):
        torch.vmap(cfopt.lower(cfopt.capture(lambda x: x[x > 0].max(), (batch[0],)), strict=True))(batch)


def unbounded(x):
    return torch.arange(int(x.abs().sum()))


def test_a_size_without_a_bound_is_refused_with_its_line_and_a_remedy(batch):
    def program(x):
        return unbounded(x).sum()

    message = rf"test_bounded.py:{unbounded.__code__.co_firstlineno + 1}.*nothing bounds it.*clamp"
    with pytest.raises(cfopt.Refused, match=message):
        cfopt.vmap(program, fullkernel=True)(batch)
    with pytest.raises(cfopt.Refused, match=message):
        cfopt.lower(cfopt.capture(program, (batch[0],)), strict=True)
