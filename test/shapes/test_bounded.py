"""Sizes that follow the data, held at their bounds: in kernels, under stock vmap, and with gradients."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from bounded_routes import assert_follows_eager_mode, mixed_batch, weighted

import cfopt

with torch.random.fork_rng():
    torch.manual_seed(0)
    CELL = torch.nn.GRUCell(2, 2, dtype=torch.float64).requires_grad_(False)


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


def write_to_slices_of_slices(x):
    y, rows, start = x.clone(), x.view(3, 2).clone(), int((x > 0).sum()) % 3
    part, rest = y[start : start + 3], y[start:][int((x > 1).sum()) :]
    part[1:] += 1
    part[0] *= 2
    rows[start:, 0] = x[0]
    rows[start : start + 1, 1:] *= 3
    return torch.cat([y, rows.view(-1), rest])


def runs(x):
    run, total = [x[0] * 1], x[0] * 0
    for each in x[x > -1]:
        if each > 0.5:
            total, run = total + torch.stack(run).mean(), [each * 2]
        else:
            run.append(each * 1)
    return torch.stack(run) + total


def write_after_a_carried_slice(x):
    y = x.clone()
    left, total = y[int((x > 0).sum()) :], x.new_zeros(())
    while len(left) > 0:
        total, left = total * 0.5 + left[0], left[1:]
    return y.mul_(2) + total


def outgrow_the_first_size(x):
    kept = x[:2][x[:2] > 0]
    for each in x[:3]:
        kept = x[x > each]
    return kept


def write_after_repeating(x):
    y = x.clone()
    repeated = y.repeat_interleave(whole(x) // 3)
    y[1] = x[0]
    return torch.cat([repeated, y])


def feed_the_last_token(x):
    tokens, state = torch.tensor([1]), x[None, :2]
    for _ in range(200):
        state = CELL(x.view(3, 2)[tokens[-1:]], state)
        if state.sum() < 0 or len(tokens) > 4:
            break
        tokens = torch.cat([tokens, state.max(1).indices])
    return torch.cat([tokens, state.max(1).indices.bincount(), state[0]])


def pick_by_a_list(x):
    picked, left = [], x.argsort(stable=True)
    while len(left) > 0:
        picked.append(left[0].item())
        left = left[1:][x[left[1:]] > x[left[0]] + 0.5]
    return x[:, None][picked, :]


def repeat_at_least_once(x):
    counts = x.long().clamp(0, 2)
    if counts.sum() == 0:
        counts[:] = 1
    return x.repeat_interleave(counts)


def guarded(reduce):
    return lambda x: reduce(x[x > 0]) if (x > 0).sum() > 1 else x.sum()


@pytest.fixture
def batch():
    return mixed_batch()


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
    "on_its_device": lambda x: x[x > 0] + torch.ones((), device=x.device),
    "extremes": guarded(lambda kept: kept.max() * kept.argmin() + kept.logsumexp(0) + kept.norm() + kept.prod()),
    **{each.__name__: each for each in (masked_write, write_from, decode, grow_while_counting, shrink)},
    **{each.__name__: each for each in (write_to_slices_of_slices, runs, write_after_a_carried_slice)},
    **{each.__name__: each for each in (outgrow_the_first_size, write_after_repeating)},
    **{each.__name__: each for each in (feed_the_last_token, pick_by_a_list, repeat_at_least_once)},
    "loop over a selection": loop_over_selection,
}


@pytest.mark.parametrize("route", ["kernel", "stock vmap"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients_are_eager_modes(name, route, batch):
    assert_follows_eager_mode(PROGRAMS[name], route, batch)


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


def test_a_path_that_only_raises_keeps_its_messages(batch):
    def program(x):
        kept = x[x > 0]
        if x[0] > 0:
            if kept.sum() > 1:
                raise ValueError(f"{len(kept)} are too much")
            raise ValueError("too little")
        return kept.sum()

    lowered = torch.vmap(cfopt.lower(torch.jit.script(program), strict=True, args=(batch[0],)))
    with pytest.raises(torch.jit.Error, match="ValueError: 6 are too much"):
        lowered(batch[:1])
    with pytest.raises(torch.jit.Error, match="ValueError: too little"):
        lowered(batch[:1] / 100)


def write_behind_a_copy(x):
    y, z = x * 1, x * 2
    row = (y if x[0] > 0 else z)[int((x > 0).sum()) % 3 :].unsqueeze(0)
    y.mul_(2)
    return row.sum()


def change_a_list_by_another_name(x):
    first, second = [x[0] * 1], [x[1] * 1, x[2] * 1]
    chosen = first if x[3] > 0 else second
    chosen.append(x[4] * 1)
    return torch.stack(first).sum()


@pytest.mark.parametrize("program", [write_behind_a_copy, change_a_list_by_another_name])
def test_a_change_that_a_copy_would_hide_keeps_a_program_out_of_kernels(program, batch):
    script = torch.jit.script(program)
    with pytest.raises(cfopt.Refused, match="shares memory|another name"):
        cfopt.vmap(script, fullkernel=True)(batch)
    torch.testing.assert_close(cfopt.vmap(script)(batch), torch.stack([program(x) for x in batch]))


def count_down(x, state):
    state += 1
    sums, count = [x[0] * 1], 0
    while count < 2:
        count += 1 if x[0] < 1 or len(sums) > 4 else 0
        sums.append(sums[-1] + x[1])
    return torch.stack(sums).sum()


def test_a_sample_that_breaks_a_bound_leaves_no_write_behind(batch):
    batched, state = cfopt.vmap(torch.jit.script(count_down)), torch.zeros(len(batch))
    expected = torch.stack([count_down(x, torch.zeros(())) for x in batch])
    torch.testing.assert_close(batched(batch, state), expected)
    assert "fails a check in the kernel" in batched.explain()
    assert state.eq(1).all()
    batched(batch.clamp(max=0), state)
    assert batched.explain().startswith("One kernel")
    assert state.eq(2).all()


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
