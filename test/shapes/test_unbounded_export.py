"""Exported loops whose tensors and lists change their sizes, where nothing bounds those."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from exporting import reloaded
from old_torch import NO_ONNX_LOOP, expect_failure_on_oldest, fails_on_oldest
from onnx_model import OnnxModel

import cfopt

ANY_LENGTH = {"x": {0: torch.export.Dim.DYNAMIC}}


def history(x):
    seen = [x]
    while x.abs().sum() > 0.3:
        x = x * 0.93
        seen.append(x)
    return torch.stack(seen)


def cache(x):
    rows = x[:2].view(1, 1, 2) * 1
    while rows.abs().sum() < 20 * x.abs().sum():
        rows = torch.cat([rows, rows.mean(1, True).cos()], 1)
    return rows


def suppress(x):
    order, kept = x.argsort(descending=True), []
    while order.numel() > 0:
        kept.append(order[0])
        order = order[1:][(x[order[1:]] - x[order[:1]]).abs() > 0.5]
    return torch.stack(kept)


def collapse(x):
    labels: list[int] = []
    for i in range(x.size(0)):
        label = int(x[i] * 2)
        if len(labels) == 0 or labels[-1] != label:
            labels.append(label)
    return torch.tensor(labels)


def regulate(x):
    frames = []
    for i in range(x.size(0)):
        frames.append(x[i].expand(2, int(x[i].abs() * 3)))
    return torch.cat(frames, 1) + frames[1].sum()


def stack_selections(x):
    rows = []
    for i in range(x.size(0)):
        rows.append((x * x[i])[x > -1].expand(2, -1))
    return torch.stack(rows, 1)


def subdivide(x):
    pending, total = [x.abs().sum()], x[0] * 0
    while len(pending) > 0:
        width = pending.pop()
        if width > 1.5:
            pending += [width / 2, width / 3]
        else:
            total = total * 0.9 + width
    return total


def sample(x):
    tokens = [x[0]]
    for _ in range(100):
        token = torch.rand(()) - torch.stack(tokens).mean() * 0.1
        if token > 0.9:
            break
        if token > 0.3:
            tokens.append(token)
    return torch.stack(tokens)


def positions(x):
    found: list[int] = []
    for i in range(x.size(0)):
        if x[i] > 1.6:
            found += [i]
    return torch.tensor(found).float()


def rebind(x):
    kept = [x[0]]
    for i in range(x.size(0)):
        if x[i] > 0:
            kept = kept + [x[i]]
    return torch.stack(kept)


def read_through_a_branch(x):
    seen, total = [x[0]], x[0] * 0
    for i in range(x.size(0)):
        seen.append(x[i])
        total = total + torch.stack(seen if i % 2 == 0 else [x[0]]).sum()
    return total


def guard_an_empty_selection(x):
    kept = x[x > 1.6]
    if len(kept) == 0:
        return x[:1] * 0
    return (kept.argmax() + kept.quantile(0.9) + torch.linspace(1, 0, len(kept)).square().sum()).view(1)


def count_in_floats(x):
    time = 0.0
    while time < float(x.abs().sum()):
        time += 0.5
    return x * time


def add_to_a_float(x):
    score = 0.0
    for each in x:
        if each > 1:
            break
        score += each
    return x * score


def drop_blanks(x):
    labels = torch.unique_consecutive(x.long(), dim=-1)
    return torch.tensor([each for each in labels.tolist() if each != 0], dtype=torch.int64)


def attend_to_a_cache(x):
    keys = x.view(1, -1, 1) * 1
    while keys.abs().sum() < 2 * x.abs().sum() + 1:
        keys = torch.cat([keys, F.scaled_dot_product_attention(keys[:, :1], keys, keys.cos().abs()) + 1], 1)
    return keys


PROGRAMS = [history, cache, suppress, collapse, regulate, subdivide, sample, positions, rebind, read_through_a_branch]
PROGRAMS += [guard_an_empty_selection, count_in_floats, stack_selections, attend_to_a_cache]


LIMITS_OF_OLDEST = {
    suppress: "does not know that x[mask][:1] has at most one row",
    guard_an_empty_selection: "takes no size from data in quantile",
}


def inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(length, generator=generator) for length in (2, 3, 6, 9, 40)]


@pytest.mark.parametrize(
    "program, is_script", [*itertools.product(PROGRAMS, [False, True]), (add_to_a_float, False), (drop_blanks, False)]
)
def test_the_program_follows_the_original_for_any_length(program, is_script, request):
    if program in LIMITS_OF_OLDEST:
        expect_failure_on_oldest(request, LIMITS_OF_OLDEST[program])
    exported = reloaded(cfopt.export(torch.jit.script(program) if is_script else program, (torch.ones(4),), ANY_LENGTH))
    for seed, x in enumerate(inputs()):
        results = [(torch.manual_seed(seed), function(x))[1] for function in (exported, program)]
        torch.testing.assert_close(*results)


def test_it_has_gradients_and_needs_no_dynamic_size():
    x = inputs()[2].requires_grad_()
    exported = cfopt.export(cache, (torch.ones(6),)).module()
    torch.testing.assert_close(*(torch.autograd.grad(function(x).square().sum(), x) for function in (exported, cache)))


@fails_on_oldest(NO_ONNX_LOOP)
def test_onnx_takes_it(tmp_path):
    cfopt.export_onnx(cache, (torch.ones(4),), tmp_path / "model.onnx", ANY_LENGTH)
    onnx = OnnxModel(tmp_path / "model.onnx")
    for x in inputs():
        torch.testing.assert_close(onnx(x), [cache(x)])


def test_draws_need_a_bound_since_the_loop_would_run_again():
    def walk(x):
        while x[-1].abs() < 3:
            x = torch.cat([x, x[-1:] + torch.randn(1)])
        return x

    with pytest.raises(cfopt.Refused, match="draws random numbers.*range"):
        cfopt.export(walk, (torch.ones(4),))


def write_to_an_item(x):
    x, seen = x.clone(), [x * 1]
    while x.abs().sum() > 1:
        seen.append(x)
        x.mul_(0.5)
    return torch.stack(seen)


def carry_another_name(x):
    seen, earlier, total = [x[0]], [x[1]], x[0] * 0
    while total < x.abs().sum():
        seen.append(total)
        total, earlier = total + len(earlier) + len(seen), seen
    return total


def append_an_empty_list(x):
    groups = [[x[0]]]
    if x[0] < 0:
        groups.append(torch.jit.annotate(list[torch.Tensor], []))
    return x * len(groups)


def write_behind_a_broadcast(x):
    first = x[x > 0][:1]
    spread = first.expand(3)
    first.add_(1)
    return spread * 1


def write_to_an_expanded_item(x):
    rows = [(x[:1] * 1).expand(x.size(0)), x * 2] if x.sum() > 0 else [x * 5]
    rows[0][0].add_(1)
    return rows[0]


@pytest.mark.parametrize(
    "program",
    [write_to_an_item, carry_another_name, append_an_empty_list, write_behind_a_broadcast, write_to_an_expanded_item],
)
def test_a_change_that_a_copy_would_hide_is_refused(program, request):
    if program is write_behind_a_broadcast:
        expect_failure_on_oldest(request, f"{LIMITS_OF_OLDEST[suppress]}, so there is no copy")
    with pytest.raises(cfopt.Refused, match="Clone it|clone|Change a copy|list of lists"):
        cfopt.export(torch.jit.script(program), (torch.ones(4),), ANY_LENGTH)


def test_a_list_of_the_callers_is_not_changed_in_secret():
    def log(x, seen: list[torch.Tensor]):
        if x.sum() > 0:
            seen.append(x)
        return x * len(seen)

    with pytest.raises(cfopt.Refused, match="changes a list"):
        cfopt.export(torch.jit.script(log), (torch.ones(4), [torch.ones(4)]))


def test_a_matrix_that_follows_a_mask_can_be_solved():
    def fit(x):
        rows = torch.stack([x, x.cos()], 1)[x > 0]
        return torch.linalg.solve(rows.T @ rows + torch.eye(2), rows.sum(0))

    torch.testing.assert_close(cfopt.export(fit, (torch.ones(9),)).module()(inputs()[3]), fit(inputs()[3]))
