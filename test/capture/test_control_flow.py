"""Python that depends on data."""

import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import math
import types
import warnings

import pytest
import torch
from torch import nn

import cfopt
from capture.comparing import ROWS, assert_batches, assert_compiles, each_of, listed_in, looped

KERNELS, BATCHES, SINGLES = [], [], []
kernel, batch, single = map(listed_in, (KERNELS, BATCHES, SINGLES))


@kernel
def leaves_a_long_loop_early(x):
    for i in range(500):
        x = x * 1.3
        if x.abs().max() > 7:
            return x - i
        if x[1] < 0:
            continue
        x = x - 0.2
    return x


@kernel
def has_else_clauses(x):
    trips = 0
    while trips < 3:
        for step in range(80):
            if x.sum() + step > 1.5:
                break
        else:
            x = x * 0
        trips += 1
        x = x - step / 4
        if x[2] < -2:
            break
    else:
        x = -x
    return x, trips


@kernel
def writes_in_a_callee(x):
    calls, box, table = 0, types.SimpleNamespace(value=x), {"rate": 2.0}

    def grow():
        nonlocal calls
        calls += 1
        box.value = box.value * table["rate"]
        table["rate"] += 0.25

    while box.value.norm() < 30:
        grow()
    return box.value, calls, table["rate"]


@kernel
def computes_with_numbers(x):
    value, count = x[0].item(), int(x[1] * 4)
    return (
        value**2,
        count // 3,
        count % -3,
        -count / 2,
        math.floor(value),
        round(value * 3),
        abs(count) << 2,
        value % 0.3,
    )


@kernel
def short_circuits(x):
    return x * (x[0] > 0 and x[1] > 0 or not x[2] > 0), 1 if -1 < x[0] <= 0.5 else 2


@kernel
def fails_in_math(x):
    return math.sqrt(x[0]) + 1 / int(x[1] * 2)


@kernel
def indexes_a_list(x):
    return x * [0.5, 2.0, 4.0][int(x[0] * 2)]


@kernel
def may_be_unbound(x):
    if x[0] > -0.5:
        y = x + 1
    return y


@kernel
def may_be_none(x):
    best = None
    for value in x:
        if value > 0 and (best is None or value < best):
            best = value
    return x if best is None else x * best


class Unstable(ArithmeticError):
    def __init__(self, size, where):
        super().__init__(f"{size:.2f} at {where}")


@kernel
def raises_its_own_error(x):
    if x[0] > 0.7:
        raise Unstable(x[0].item(), x)
    if x[1] >= 1:
        raise Unstable(1, "a constant")
    return x


@kernel
def catches(x):
    try:
        if x[0] > 0:
            raise KeyError("first")
        x = x + 1
        if x[1] > 1:
            return x * 3
    except KeyError:
        x = -x
    else:
        x = x * 2
    finally:
        x = x + 0.5
    return x


@kernel
def warns(x):
    if x[0] > 0:
        warnings.warn("positive", RuntimeWarning, stacklevel=1)
    if x[1] > 0:
        warnings.warn(f"it is {x[1].item():.1f}", stacklevel=1)
    return x + 1


class Side(enum.Enum):
    LEFT, RIGHT = 1, 2


@kernel
def chooses_constants(x):
    side, name = (Side.LEFT, "sin") if x[0] > 0 else (Side.RIGHT, "cos")
    return getattr(torch, name)(x) * side.value


LAYERS = nn.ModuleList([nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)]).double().requires_grad_(False)


@kernel
def chooses_a_layer(x):
    return LAYERS[x.argmax()](x) + LAYERS[int(x.argmin())](x)


@batch
def writes_through_a_choice(x):
    a, b = x.clone(), torch.zeros_like(x)
    (a if x[0] > 0 else b)[1:].add_(x[2].item())
    return a, b


@kernel
def writes_to_a_constant(x):
    count = torch.tensor(0.0)
    while x.sum() < 4:
        x = x + (1 if count < 2 else 3)
        count += 1
    return x, count


@kernel
def writes_to_a_chosen_list(x):
    a, b = [1.0], [2.0]
    (a if x[0] > 0 else b)[0] = 7.0
    return x * a[0] + b[0]


@kernel
def keeps_numbers_and_tensors_apart(x):
    value = x[1] if x[0] > 0 else 1
    return x * isinstance(value + 1, int), (torch.arange(2) * (1 if x[0] > 0 else 0.5)).is_floating_point()


@kernel
def consumes_iterators(x):
    items = iter([1.0, 2.0, 3.0])
    if x[0] > 0:
        next(items)
    return x * next(items), any(each > 1 for each in x), sum(each for each in x.tolist() if each > 0) * 1.0


def steps(x):
    while x.abs().sum() < 9:
        x = x * 2
        yield x


@kernel
def follows_a_generator(x):
    for count, value in enumerate(steps(x)):
        x = value + count
    return x


def halves(value):
    for _ in range(3):
        if value.abs() < 0.3:
            return
        yield (value := value / 2)


@kernel
def sums_a_generator_that_returns(x):
    return sum(halves(x[0]), x)


@contextlib.contextmanager
def scaled(box):
    box["scale"] *= 2
    try:
        yield
    finally:
        box["scale"] /= 2


@kernel
def returns_from_a_context(x):
    box = {"scale": 1.0}

    def inner():
        with scaled(box), contextlib.ExitStack():
            if x[0] > 0:
                return x * box["scale"]
        return -x

    return inner(), box["scale"]


@kernel
def uses_builtins(x):
    values = x.tolist()
    place = bisect.bisect([-1.0, 0.0, 1.0], values[0])
    return torch.stack(sorted(x.unbind())), max(values), place, functools.reduce(min, values), values.index(min(values))


@kernel
def matches(x):
    match int(x[0] * 2), x[1] > 0:
        case 0, _:
            return x
        case (1 | -1) as count, flag if flag:
            return x * count
    return x * 0


@kernel
def recurses_a_few_times(x, depth=3):
    return x if depth == 0 or x[0] > 1 else recurses_a_few_times(x + 0.5, depth - 1)


@kernel
def counts_without_end(x):
    for count in itertools.count():
        if x[0] + count > 3:
            return count


def has_higher_order_operators(x):
    y = torch.cond(x[0] > 0, lambda v: v.sin(), lambda v: v.cos(), (x,))
    return torch.while_loop(lambda v: v.abs().sum() < 5, lambda v: (v * 2,), (y,))[0]


@cfopt.script
def halved(x: torch.Tensor, limit: float):
    count = 0
    while x.norm() > limit:
        x, count = x / 2, count + 1
    return x, count


SCRIPTED_LAYER = cfopt.script(nn.Sequential(nn.Linear(3, 3), nn.ReLU()).double().requires_grad_(False))
COMPILED, MAPPED = cfopt.compile(may_be_none), cfopt.vmap(lambda value: value if value > 0 else value * 3)


@kernel
def calls_what_is_compiled(x):
    return halved(x, 1), SCRIPTED_LAYER(x), COMPILED(x), MAPPED(x)


@batch
def grows_a_list(x):
    trail = [x]
    while trail[-1].sum() < 5:
        trail.append(trail[-1] + 1)
    return torch.stack(trail).mean(0), len(trail), trail[len(trail) // 2]


@batch
def follows_shapes(x):
    kept = x[x > 0]
    return (
        kept.sum(),
        len(kept),
        sum(x.nonzero()[:, 0].tolist()),
        torch.unique(x.round()).numel(),
        x[: int(x[0]) % 3].sum(),
    )


@batch
def reshapes_after_a_merge(x):
    square = torch.outer(x, x + 1)
    chosen = square if x[0] > 0 else square.t()
    flat = chosen.flatten() * 1
    chosen.contiguous().add_(1)
    return flat, square


@single
def gives_what_the_path_gives(x):
    if x[0] > 0.5:
        return None
    return {"name": "low", "rest": x[x > 0]} if x[0] < -0.5 else (int(x[1]), [x[2].item()] * int(x[1]))


@dataclasses.dataclass
class Report:
    value: torch.Tensor
    history: list = dataclasses.field(default_factory=list)
    note: str = ""


@single
def gives_objects(x):
    report = Report(x)
    while report.value.norm() < 4:
        report.value = report.value * 2
        report.history.append((len(report.history), report.value))
    counts = collections.defaultdict(int)
    counts["positive" if x[0] > 0 else "other"] += 1
    return report, counts, collections.OrderedDict(a=x), x.max(0)


@single
def gives_an_exact_kind(x):
    return x[0] if x[1] > 0 else 1 if x[2] > 0 else 0.5


@single
def prints(x):
    for value in x:
        if value > 0:
            print("value", value, f"{value.item():.2f}", sep=":")
    return x


@single
def draws(x):
    while torch.rand(()) < x[0].sigmoid():
        torch.rand(2)
        x = x + torch.randn_like(x) - 1
    return x, torch.rand(())


@single
def writes_its_argument_and_raises(x):
    x.add_(1)
    if x[0] > 1:
        raise ValueError(f"now {x}")
    return x[int(x[1] * 4)]


@single
def orders_keys_by_the_data(x):
    table = {}
    for value in x:
        table["high" if value > 0 else "low"] = value * 1
    late = {"first": 1} if x[0] > 5 else {}
    if x[1] > 0:
        late["a"] = 1
    late["b"], late["a"] = 2, 3
    return table, [*table.values()], list(late)


@batch
def changes_containers_in_c(x):
    counts, ranks = collections.Counter("b"), [1, 5]
    if x[0] > 0:
        counts.update(["a"])
        bisect.insort(ranks, 3)
    return x * counts["a"] + ranks[1]


@batch
def dispatches_to_experts(x):
    chosen = (x > 0).long()
    parts = x[chosen.argsort(stable=True)].split(torch.bincount(chosen, minlength=2).tolist())
    return torch.cat([expert(part) for expert, part in zip((torch.sin, torch.cos), parts, strict=True)])


@batch
def reshapes_what_a_branch_gives(x):
    y = x * 2 if x[0] > 0 else x * 3
    return y.unsqueeze_(0), torch.LongTensor([int(x[0]), 1])


@single
def gives_text_and_views(x):
    y = x + 1
    y.note = 3
    return f"{x.sum().item():.2f}", list({"a": y}.values()), y, copy.deepcopy(x * 2)


FIRST, SECOND = nn.Parameter(ROWS[0].clone()), ROWS[1].clone()
SECOND.scale = 2


@single
def chooses_a_parameter(x):
    chosen = FIRST if x[0] > 0 else SECOND
    return isinstance(chosen, nn.Parameter), getattr(chosen, "scale", 7), {FIRST: 1, SECOND: 2}[chosen]


@single
def seeds_a_generator(x):
    return x + torch.randn(3, generator=torch.Generator().manual_seed(3))


@single
def breaks_before_choosing_an_alias(x):
    alias = x
    for _ in range(100):
        if x[0] > 0:
            break
        if x[1] > 0:
            alias = x.tanh().clamp(-3, 3) * x[0]
        x.add_((alias - alias[2]).sin().abs() + 0.3)
    return x


@single
def writes_before_an_index_fails(x):
    return x.mul_(2)[int(x[0] * 2)] * 1


@each_of(KERNELS + BATCHES + SINGLES)
def test_one_sample(function):
    assert_compiles(function)


@each_of(KERNELS)
def test_one_kernel(function):
    assert_batches(function, fullkernel=True)


@each_of(BATCHES)
def test_a_batch(function):
    assert_batches(function)


def test_higher_order_operators():
    def plainly(x):  # In eager mode the operators compile for seconds.
        y = x.sin() if x[0] > 0 else x.cos()
        while y.abs().sum() < 5:
            y = y * 2
        return y

    torch.testing.assert_close(cfopt.vmap(has_higher_order_operators, fullkernel=True)(ROWS), looped(plainly, ROWS))


def test_a_kernel_warns_only_if_a_sample_reaches_it():
    batched, quiet = cfopt.vmap(warns, fullkernel=True), -ROWS.abs()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batched(quiet)
    quiet[3, 0], quiet[5, 1] = 1, 2
    with pytest.warns() as given:
        batched(quiet)
    assert [(each.category, str(each.message)) for each in given] == [
        (RuntimeWarning, "positive"),
        (UserWarning, "it is 2.0"),
    ]
    assert given[0].filename == __file__


def test_the_functions_of_logging_take_tensors(caplog):
    def logs(x):
        if x[0] > 0:
            logging.warning("at %s", x[0])
            logging.debug(f"at {x[0]:.1f}")
        return x

    compiled = cfopt.compile(logs, fullkernel=True)
    compiled(-torch.ones(1)), compiled(3 * torch.ones(1))
    assert caplog.messages == ["at tensor(3.)"]


def test_randomness_in_the_place_that_torch_gives_it_is_an_error():
    with pytest.raises(cfopt.Error, match="by keyword"):
        cfopt.vmap(torch.sin, 0, 0, "different")


def test_a_log_line_is_written_when_it_is_reached(caplog):
    def logs(x):
        if x[0] > 0:
            logging.getLogger("solver").warning("%d steps", int(x[0]))
        return x

    compiled = cfopt.compile(logs)
    compiled(-torch.ones(1)), compiled(3 * torch.ones(1))
    assert caplog.messages == ["3 steps"]


def test_results_that_cannot_be_stacked_say_so():
    batched = cfopt.vmap(lambda x: x if x[0] > 0 else None)
    assert batched(-ROWS.abs()) is None
    with pytest.raises(cfopt.Error, match="cannot be stacked.*None"):
        batched(ROWS)


def test_a_number_that_meets_a_tensor_in_a_result_takes_its_dtype():
    got = cfopt.vmap(lambda x: x[0] if x[0] > 0 else 0, fullkernel=True)(ROWS.float())
    torch.testing.assert_close(got, ROWS[:, 0].float().relu())


def keeps_an_alias_if_it_breaks_at_once(x, stops):
    result = x
    for _ in range(3):
        if stops:
            break
        result = torch.zeros(4)
    x[1] = 5
    return result


def test_a_write_shows_through_the_result_of_a_loop_that_ends_in_its_first_trip():
    compiled = cfopt.compile(keeps_an_alias_if_it_breaks_at_once)
    assert compiled(torch.ones(4), torch.tensor(True)).tolist() == [1, 5, 1, 1]
    assert compiled(torch.ones(4), torch.tensor(False)).tolist() == [0, 0, 0, 0]
    batched = cfopt.vmap(keeps_an_alias_if_it_breaks_at_once)
    assert batched(torch.ones(2, 4), torch.tensor([True, False])).tolist() == [[1, 5, 1, 1], [0, 0, 0, 0]]
