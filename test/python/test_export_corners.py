"""Programs whose export is easily wrong: lists that grow, aliases, shared attributes and dynamic sizes."""

import math
from typing import NamedTuple

import pytest
import torch
from exporting import assert_same, reloaded
from torch import Tensor, nn
from torch.export import Dim

import cfopt
from cfopt import _torchscript

DYNAMIC = ({0: Dim.DYNAMIC},)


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
        (prepends, "list"),
        (appends_what_it_writes, "also holds"),
        (writes_what_it_appended, "may have aliased"),
        (writes_after_nested_branches, "may have aliased"),
        (writes_after_no_trips, "may have aliased"),
        (mixes_dtypes, "one shape and dtype"),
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


def test_a_long_list_of_floats():
    class Weighs(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = [0.1 * i for i in range(65)]

        def forward(self, x):
            return x * torch.tensor(self.weights, dtype=x.dtype)

    x = torch.ones(65, dtype=torch.float64)
    assert torch.equal(cfopt.export(cfopt.script(Weighs()), (x,)).module()(x), Weighs()(x))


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


def appends_to_a_chosen_list(x: Tensor):
    a, b = [x], [x * 2]
    c = a if x.size(0) > 3 else b
    c.append(x)
    return len(a)


def changes_a_list_that_was_chosen(x: Tensor):
    a, b = [x], [x * 2]
    c = (a if x.size(0) > 4 else b) if x.size(0) > 2 else [x * 3]
    a[0] = x * 4
    return c[0]


def changes_a_chosen_dict(x: Tensor):
    a, b = {"k": x}, {"k": x * 2}
    c = a if x.size(0) > 3 else b
    c["k"] = x * 3
    return a["k"]


def grows_a_chosen_list(x: Tensor):
    a, b = [x[0]], [x[0] * 2]
    c = a if x.size(0) > 3 else b
    for i in range(x.size(0)):
        c.append(x[i] * 2)
    return torch.stack(a)


def changes_a_carried_list(x: Tensor):
    a, b = [x[0]], [x[0] * 2]
    c = a
    for i in range(x.size(0)):
        c[0] = x[i] * 3
        c = b
    return b[0]


def asks_for_gradients(x: Tensor):
    return x * 2 if x.requires_grad else x * 3


def asks_for_the_layout(x: Tensor):
    return x + 1 if x.is_contiguous() else x - 1


def looks_up_a_string(x: Tensor):
    return {"3": x, "6": x * 2}.get(str(x.size(0)), x * 0)


def compares_a_string(x: Tensor):
    return x * 2 if f"n{x.size(0)}".upper() + "!" == "N6!" else x


def looks_up_a_size(x: Tensor):
    return x * {3: 1.0, 6: 2.0}[x.size(0)]


def unsqueezes_in_a_branch(x: Tensor):
    y = x * 2
    if x.size(0) > 3:
        y.unsqueeze_(0)
    return y


def transposes_in_a_loop(x: Tensor):
    y = torch.arange(4).reshape(2, 2)
    for _ in range(x.size(0)):
        y.t_()
    return y


def takes_a_factorial(x: Tensor):
    return x * math.factorial(x.size(0))


def expects_a_squeezed_rank(x: Tensor):
    y = x.squeeze()
    assert y.dim() == 1
    return y


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (asks_for_the_layout, "without a test"),
        (compares_a_string, "with the number itself"),
        (looks_up_a_size, "fixes a dynamic size"),
        (unsqueezes_in_a_branch, "returns a new tensor"),
        (transposes_in_a_loop, "returns a new tensor"),
        (takes_a_factorial, "Keep it in a tensor"),
        (expects_a_squeezed_rank, "Use reshape"),
    ],
)
def test_a_refusal_has_the_line_and_a_remedy(function, cause):
    with pytest.raises(cfopt.Refused, match=rf"test_export_corners.py:\d+: .*{cause}"):
        cfopt.export(function, (torch.ones(6, 2),), DYNAMIC)


@pytest.mark.parametrize("function", [reads_last_item, reads_last_item_in_a_branch, grows_a_chosen_list])
def test_a_list_may_be_used_while_it_grows(function):
    exported = reloaded(cfopt.export(function, (torch.ones(6, 2),), DYNAMIC))
    assert_same(exported, function, [(torch.randn(length, 2),) for length in (1, 3, 7)])


def test_the_answer_to_requires_grad_is_checked():
    exported = reloaded(cfopt.export(asks_for_gradients, (torch.ones(2),)))
    assert_same(exported, asks_for_gradients, [(torch.randn(2),)])
    with pytest.raises(AssertionError, match="requires_grad"):
        exported(torch.ones(2, requires_grad=True))


def changes_a_copy_of_a_chosen_list(x: Tensor):
    a, b = [x], [x * 2]
    c = list(a if x.size(0) > 3 else b)
    c.append(x)
    return torch.stack(c), len(a)


def appends_to_a_new_list(x: Tensor):
    c = [x + 1] if x.size(0) > 3 else [x * 2]
    c.append(x)
    return torch.stack(c)


def appends_without_gradients(x: Tensor):
    lists = {"k": [x]}
    with torch.no_grad():
        lists["k"].append(x * 2)
    return torch.stack(lists["k"])


def reshapes_its_own_tensor(x: Tensor):
    total = torch.zeros(1, 2)
    for i in range(x.size(0)):
        total = total + (x[i] * 2).unsqueeze_(0)
    return total


def takes_logarithms(x: Tensor):
    return math.log(x.size(0), 2), math.log(x.size(0))


@pytest.mark.parametrize(
    "function",
    [
        appends_to_a_chosen_list,
        changes_a_list_that_was_chosen,
        changes_a_chosen_dict,
        changes_a_carried_list,
        looks_up_a_string,
        changes_a_copy_of_a_chosen_list,
        appends_to_a_new_list,
        appends_without_gradients,
        reshapes_its_own_tensor,
        takes_logarithms,
    ],
)
def test_the_neighbours_of_what_is_refused_export(function):
    exported = reloaded(cfopt.export(function, (torch.ones(4, 2),), DYNAMIC))
    assert_same(exported, function, [(torch.randn(length, 2),) for length in (3, 4, 9)])


def test_a_message_may_hold_a_dynamic_size():
    def checked(x: Tensor):
        if x.sum() < 0:
            raise ValueError("negative: " + ", ".join([str(x.size(0)), f"{x.dim()}"]))
        return x * 2

    exported = reloaded(cfopt.export(checked, (torch.ones(4),), DYNAMIC))
    with pytest.raises(RuntimeError, match="negative"):
        exported(-torch.ones(3))


class HoldsViews(nn.Module):
    def __init__(self, start: int):
        super().__init__()
        whole = torch.zeros(4)
        self.head, self.rest = whole[:2], whole[start:]

    def forward(self, x: Tensor):
        self.head.add_(x)
        return self.head.sum() + self.rest


def test_a_write_to_attributes_that_overlap_is_refused():
    with pytest.raises(cfopt.Refused, match=r"py:\d+: .*'head', which shares memory with 'rest'"):
        cfopt.export(HoldsViews(0), (torch.ones(2),))
    assert_same(cfopt.export(HoldsViews(2), (torch.ones(2),)).module(), HoldsViews(2), [(torch.randn(2),)] * 2)


class KeepsLength(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 3

    def forward(self, x: Tensor):
        self.n = x.size(0)
        return x * self.n


class KeepsInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(3)

    def forward(self, x: Tensor):
        before, self.last = self.last, x * 2
        return x + before.sum()


def test_a_number_that_follows_a_dynamic_size_may_be_stored():
    exported = cfopt.export(KeepsLength(), (torch.ones(3),), DYNAMIC).module()
    assert_same(exported, KeepsLength(), [(torch.ones(size),) for size in (3, 5)])


def test_an_attribute_that_is_read_cannot_follow_a_dynamic_size():
    with pytest.raises(cfopt.Refused, match=r"py:\d+: .*a dynamic number"):
        cfopt.export(KeepsInput(), (torch.ones(3),), DYNAMIC)


@pytest.mark.parametrize("join", [torch.stack, torch.cat])
def test_joining_an_empty_list_raises(join):
    def joined(x: Tensor):
        rows = []
        for i in range(x.size(0)):
            rows.append(x[i] * 2)
        return join(rows)

    exported = reloaded(cfopt.export(joined, (torch.ones(3, 2),), DYNAMIC))
    assert_same(exported, joined, [(torch.randn(1, 2),)])
    with pytest.raises(RuntimeError, match="non-empty"):
        exported(torch.ones(0, 2))


def test_numbers_divide_by_zero_as_in_torchscript():
    @cfopt.script
    def share(x: Tensor):
        return x * (1 / int((x > 0).sum()))

    @cfopt.script
    def rest(x: Tensor):
        return x * (5 % (x.size(0) - 2))

    assert_same(cfopt.export(share, (torch.ones(2),)).module(), share, [(-torch.ones(2),)])
    with pytest.raises(cfopt.Refused, match="by zero"):
        cfopt.export(rest, (torch.ones(2),))


@pytest.mark.parametrize("dim", [Dim.AUTO, Dim("length")])
def test_a_condition_may_have_a_dynamic_dimension(dim):
    def nonzero(x: Tensor):
        return x + 1 if x else x - 1

    exported = reloaded(cfopt.export(nonzero, (torch.ones(1),), ({0: dim},)))
    assert_same(exported, nonzero, [(torch.zeros(1),), (torch.arange(3.0)[2:],)])
    with pytest.raises(RuntimeError, match="one element"):
        exported(torch.ones(2))


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


def test_a_named_tuple_comes_back_as_a_tuple():
    def bounds(x: Tensor):
        return Pair(x - 1, x + 1)

    exported = reloaded(cfopt.export(bounds, (torch.ones(2),)))
    assert_same(exported, lambda x: tuple(bounds(x)), [(torch.randn(2),)])


def test_an_overloaded_forward_is_chosen_by_the_arguments():
    model = nn.LSTM(2, 3)
    for args in (torch.randn(4, 1, 2),), (torch.randn(4, 1, 2), (torch.randn(1, 1, 3), torch.randn(1, 1, 3))):
        assert_same(reloaded(cfopt.export(model, args)), model, [args])


def test_a_layer_of_pytorch_may_ask_for_gradients(tmp_path):
    model = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    _torchscript.save(cfopt.script(model), str(tmp_path / "layer.pt"))
    for source in model, tmp_path / "layer.pt":
        assert_same(cfopt.export(source, (torch.ones(3, 4, 4),)).module(), model, [(torch.randn(3, 4, 4),)])


def test_an_operator_that_fixes_a_dynamic_size_is_named():
    def added(x: Tensor):
        return x + torch.ones(3)

    with pytest.raises(cfopt.Refused, match=r"py:\d+: .*aten::add fixes a dynamic size"):
        cfopt.export(added, (torch.ones(3),), DYNAMIC)


def asks_if_it_is_empty(x: Tensor):
    return x.sum(0) if x.size(0) > 0 else x.sum(0) - 1


def averages_safely(x: Tensor):
    return x.sum(0) / max(x.numel(), 1)


@pytest.mark.parametrize("function", [asks_if_it_is_empty, averages_safely])
def test_what_is_decided_for_a_positive_size_raises_for_an_empty_one(function):
    exported = reloaded(cfopt.export(function, (torch.ones(3, 2),), DYNAMIC))
    assert_same(exported, function, [(torch.randn(length, 2),) for length in (1, 5)])
    with pytest.raises(RuntimeError, match=r"py:\d+: .*size of 0"):
        exported(torch.ones(0, 2))


def draws_only_to_decide(x: Tensor):
    if x > 0:
        tries = 0
        while torch.rand_like(x) < 0.9 and tries < 4:
            tries += 1
    return x + torch.rand_like(x)


def test_a_branch_without_results_still_draws():
    exported = reloaded(cfopt.export(draws_only_to_decide, (torch.tensor(1.0),)))
    for x in torch.tensor([1.0, -1.0]):
        torch.manual_seed(0)
        expected = draws_only_to_decide(x)
        torch.manual_seed(0)
        assert exported(x) == expected


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(50_000, 3))
        self.register_buffer("used", torch.zeros((), dtype=torch.long))

    def forward(self, x):
        if x.sum() > 0:
            self.rows[self.used] = x.tanh()
            self.used += 1
        if x.max() > 1:
            self.rows[7:9] *= 0.5
        return x + self.rows[:9].sum(0)


def test_a_conditional_write_to_a_row_copies_no_buffer():
    exported = cfopt.export(Memory(), (torch.ones(3),)).module()
    assert_same(exported, Memory(), [(torch.full((3,), value),) for value in [2.0, -1.0, 0.5] * 5])
    with torch.profiler.profile(profile_memory=True) as profile:
        exported(torch.full((3,), 2.0))
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 1000


def window_if_it_fits(rows: Tensor, start: Tensor):
    rows = rows.clone()
    if start + 2 <= 4:
        rows[int(start) : int(start) + 2] += torch.ones(2)
    return rows


def test_a_write_to_a_window_that_does_not_fit_is_not_tried():
    samples = [(torch.zeros(4), torch.tensor(start)) for start in (1, 3, 4)]
    assert_same(cfopt.lower(window_if_it_fits, "trace"), window_if_it_fits, samples)
