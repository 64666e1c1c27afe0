"""Programs whose export is easily wrong: lists that grow, aliases, shared attributes and dynamic sizes."""

import copy
import io
import math

import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim

import cfopt

DYNAMIC = ({0: Dim.DYNAMIC},)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def assert_same(exported, original, samples):
    for args in samples:
        mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
        torch.testing.assert_close((exported(*mine), mine), (original(*theirs), theirs))


class Tally:
    def __init__(self):
        self.count = 0


def long_trajectory(x: Tensor):
    states = [x]
    for _ in range(100):
        states.append(states[-1] * 0.99)
    return torch.stack(states)


def long_list_of_one_tensor(x: Tensor):
    total, seen = torch.zeros_like(x), []
    for _ in range(70):
        total += x
        seen.append(total)
    return torch.stack(seen)


def long_count(x: Tensor):
    tally = Tally()
    for _ in range(100):
        tally.count += 1
    return x * tally.count


@pytest.mark.parametrize("function", [long_trajectory, long_list_of_one_tensor, long_count])
def test_a_long_loop_that_cannot_stay_a_loop_is_unrolled(function):
    exported = cfopt.export(cfopt.script(function), (torch.ones(2),)).module()
    assert_same(exported, function, [(torch.randn(2),)])


def reads_last_item(x: Tensor):
    states = [x[0]]
    for i in range(1, x.size(0)):
        states.append(states[-1] * 0.5 + x[i])
    return torch.stack(states)


def reads_last_item_in_a_branch(x: Tensor):
    states = [x[0]]
    for i in range(x.size(0)):
        states.append(states[-1] * 2 if i % 2 == 0 else x[i] * 1)
    return torch.stack(states)


def prepends(x: Tensor):
    rows = []
    for i in range(x.size(0)):
        rows.insert(0, x[i] * 2)
    return torch.stack(rows)


def appends_what_it_writes(x: Tensor):
    total, seen = torch.zeros(2), []
    for i in range(x.size(0)):
        total += x[i]
        seen.append(total)
    return torch.stack(seen)


def writes_what_it_appended(x: Tensor):
    rows = []
    for i in range(x.size(0)):
        rows.append(x[i])
    x.mul_(2)
    return torch.stack(rows)


def writes_after_nested_branches(x: Tensor):
    y = (x if x.size(0) > 4 else x + 1) if x.size(0) > 2 else x * 2
    return y.add_(1)


def writes_after_no_trips(x: Tensor):
    rest, y = x.size(0), x
    while rest > 4:
        rest, y = rest // 2, y * 2
    return y.add_(1)


def mixes_dtypes(x: Tensor):
    rows = [torch.zeros(2, dtype=torch.long)]
    for i in range(x.size(0)):
        rows.append(x[i] * 2)
    return rows[0]


def counts_in_an_object(x: Tensor):
    tally = Tally()
    for _ in range(x.size(0)):
        tally.count += 1
    return x * tally.count


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (reads_last_item, "used while it grows"),
        (reads_last_item_in_a_branch, "used while it grows"),
        (prepends, "list"),
        (appends_what_it_writes, "also holds"),
        (writes_what_it_appended, "may have aliased"),
        (writes_after_nested_branches, "may have aliased"),
        (writes_after_no_trips, "may have aliased"),
        (mixes_dtypes, "differ in shape or dtype"),
        (counts_in_an_object, "attribute is assigned"),
    ],
)
def test_what_a_dynamic_length_would_get_wrong_is_refused(function, cause):
    with pytest.raises(cfopt.Refused, match=cause):
        cfopt.export(cfopt.script(function), (torch.ones(6, 2),), DYNAMIC)


def keeps_a_scratch_tensor(x: Tensor):
    previous, scratch, total = torch.zeros(2), torch.zeros(2), torch.zeros(2)
    for i in range(x.size(0)):
        scratch.copy_(x[i])
        total, previous = total + scratch - previous, scratch
    return total


def slices_rows(x: Tensor):
    rows = []
    for i in range(x.size(0)):
        rows.append(x[i : i + 1] * 2)
    return torch.cat(rows)


def rounds_sizes(x: Tensor):
    n = x.size(0)
    return math.floor((n - 6) / 2), math.ceil((n - 6) / 2), x[: math.ceil(n / 2)]


def computes_with_sizes(x: Tensor):
    n = x.size(0)
    return n >> 1, 1 << n, n ^ 1, divmod(n, 2), sum(x.shape)


@pytest.mark.parametrize("function", [keeps_a_scratch_tensor, slices_rows, rounds_sizes, computes_with_sizes])
def test_more_dynamic_lengths(function):
    exported = reloaded(cfopt.export(cfopt.script(function), (torch.ones(4, 2),), DYNAMIC))
    assert_same(exported, function, [(torch.randn(length, 2),) for length in (3, 4, 9)])


def test_a_squeeze_that_would_change_what_is_read_of_a_shape_raises():
    def average(x: Tensor):
        y = x.squeeze(0)
        return y.sum(0) / y.size(0)

    def doubled(x: Tensor):
        return x.squeeze() * 2

    assert_same(reloaded(cfopt.export(doubled, (torch.ones(3, 2),), DYNAMIC)), doubled, [(torch.ones(1, 2),)])
    exported = reloaded(cfopt.export(average, (torch.ones(3, 2),), DYNAMIC))
    assert_same(exported, average, [(torch.randn(4, 2),)])
    with pytest.raises(RuntimeError, match="squeeze drops"):
        exported(torch.ones(1, 2))


class StartsShared(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = self.c = torch.zeros(2)

    def forward(self, x: Tensor):
        self.h, self.c = self.h + x, self.c - x
        return self.h * 10 + self.c


class BecomesShared(nn.Module):
    def __init__(self):
        super().__init__()
        self.h, self.previous = torch.zeros(2), torch.zeros(2)

    def forward(self, x: Tensor):
        self.h += x
        change, self.previous = self.h - self.previous, self.h
        return change


@pytest.mark.parametrize("model", [StartsShared, BecomesShared])
def test_attributes_that_share_a_tensor_are_refused(model):
    with pytest.raises(cfopt.Refused, match="a tensor with another"):
        cfopt.export(model(), (torch.ones(2),))


def test_an_argument_that_was_none_is_checked():
    def masked(x: Tensor, mask: Tensor | None):
        return x if mask is None else x * mask

    exported = reloaded(cfopt.export(masked, (torch.ones(2), None)))
    assert_same(exported, masked, [(torch.randn(2), None)])
    with pytest.raises(AssertionError, match="mask is None"):
        exported(torch.ones(2), torch.zeros(2))


def test_a_script_takes_an_int_as_a_float():
    @cfopt.script
    def scaled(x: Tensor, factor: float):
        return x * factor

    args = torch.arange(2), 2
    assert_same(cfopt.export(scaled, args).module(), scaled, [args])


def test_a_condition_of_several_elements_says_so():
    def positive(x: Tensor):
        return x + 1 if x > 0 else x

    with pytest.raises(cfopt.Refused, match="more than one value"):
        cfopt.export(positive, (torch.ones(3),))
