"""Exported loops whose tensors and lists change their sizes, where nothing bounds those."""

import pytest
import torch
from exporting import reloaded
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


def inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(length, generator=generator) for length in (2, 3, 6, 9, 40)]


@pytest.mark.parametrize("prepare", [lambda program: program, torch.jit.script], ids=["plain", "script"])
@pytest.mark.parametrize("program", [history, cache, suppress, collapse, regulate, subdivide, sample])
def test_the_program_follows_the_original_for_any_length(program, prepare):
    exported = reloaded(cfopt.export(prepare(program), (torch.ones(4),), ANY_LENGTH))
    for seed, x in enumerate(inputs()):
        results = [(torch.manual_seed(seed), function(x))[1] for function in (exported, program)]
        torch.testing.assert_close(*results)


def test_it_has_gradients_and_needs_no_dynamic_size():
    x = inputs()[2].requires_grad_()
    exported = cfopt.export(cache, (torch.ones(6),)).module()
    torch.testing.assert_close(*(torch.autograd.grad(function(x).square().sum(), x) for function in (exported, cache)))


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


def test_a_write_to_what_a_list_holds_is_refused():
    def halve(x):
        x, seen = x.clone(), [x * 1]
        while x.abs().sum() > 1:
            seen.append(x)
            x.mul_(0.5)
        return torch.stack(seen)

    with pytest.raises(cfopt.Refused, match="Clone it"):
        cfopt.export(torch.jit.script(halve), (torch.ones(4),))


def test_a_matrix_that_follows_a_mask_can_be_solved():
    def fit(x):
        rows = torch.stack([x, x.cos()], 1)[x > 0]
        return torch.linalg.solve(rows.T @ rows + torch.eye(2), rows.sum(0))

    torch.testing.assert_close(cfopt.export(fit, (torch.ones(9),)).module()(inputs()[3]), fit(inputs()[3]))
