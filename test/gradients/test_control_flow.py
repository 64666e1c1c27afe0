"""Backward kernels through branches, loops and writes."""

import pytest
import torch
from runtime.helpers import assert_same, script

import cfopt
from gradients.helpers import assert_trains, random


@pytest.fixture(autouse=True, params=["cpu", "simulated cuda"])
def back_end(request, monkeypatch):
    if request.param != "cpu":
        monkeypatch.setenv("CFOPT_SIMULATE_CUDA", "1")


def nested(x, w):
    total = x[0] * 0
    for i in range(5):
        y = x[i % 3]
        while y.abs() > 0.3:
            if y > 2:
                return total + y * w[0]
            y = torch.sin(y) * w[1] * 0.5
            if y < -0.4:
                break
        if y > 0:
            continue
        total = total * y + w[2]
    return total


def swaps(x, w):
    a, b = x, w * x
    while a.sum() < 6:
        a, b = b.abs() + 0.5, a
    return a * b


def recurrence(x, w):
    out = torch.zeros(20, dtype=x.dtype)
    out[0] = x[0]
    for i in range(1, 20):
        out[i] = torch.tanh(out[i - 1].clone() * w[i % 3]) if x[1] > 0 else out[i // 2] + x[2]
    return out


def moves_rows(x, w):
    table = torch.outer(x, w)
    i, j = int(x.argmax()), int(x.abs().argmax())
    table[i] = table[j]
    table[:, j] *= 2
    table[x > 0] = w[0]
    return table.t()[i].exp()


def cuts(x, w):
    y = x * w
    with torch.no_grad():
        scale = y.abs().max()
        same = y.contiguous()
        if scale > 1:
            y.clamp_(-1, 1)
    z = y / scale + same
    while z.norm() > 0.5:
        z = z * 0.5 * z.detach().cos()
    return z * float(x[0])


@pytest.mark.parametrize("model", [nested, swaps, recurrence, moves_rows, cuts])
@pytest.mark.parametrize("as_script", [False, True], ids=["plain", "script"])
def test_gradients_are_those_of_eager_mode(model, as_script):
    with torch.jit.optimized_execution(False):
        assert_trains(cfopt.script(model) if as_script else model, random(70, 3), random(3).tanh(), in_dims=(0, None))


def drops_a_root(x):
    root = x.sqrt()
    if root > 1:
        return root * x
    return x


def drops_its_last_trip(x):
    kept, tried = x, x
    while tried > 0:
        kept, tried = tried, tried.log()
        tried = tried * tried.sqrt()
    return kept


def writes_an_unused_result(x):
    y = torch.stack([x, x.abs().sqrt()])
    return y[0]


@pytest.mark.parametrize("model", [drops_a_root, drops_its_last_trip])
def test_a_path_that_is_not_taken_adds_no_nan(model):
    x = torch.tensor([0.0, -1.0, 4.0, 1.0, 0.5] * 8, requires_grad=True)
    assert_trains(model, x)
    assert torch.autograd.grad(cfopt.vmap(model)(x).sum(), x)[0].isfinite().all()


def test_a_zero_gradient_that_autograd_does_pass_still_makes_nan():
    x = torch.tensor([0.0, 1.0], requires_grad=True)
    for model in writes_an_unused_result, lambda x: torch.where(x > 0, x.sqrt(), x):
        assert_trains(model, x)
        assert torch.autograd.grad(cfopt.vmap(model)(x).sum(), x)[0][0].isnan()


def test_an_input_that_no_sample_reaches_has_no_gradient():
    def model(x, rare, never):
        return x * rare if x > 10 else x

    for x in random(50), random(50) * 10:
        assert_trains(model, x, random(), random(50), in_dims=(0, None, 0))


@pytest.mark.parametrize("size", [1, 300])
def test_loops_that_outrun_the_tape(size):
    def decay(x, rate, trips):
        for _ in range(int(trips)):
            x = x * rate
        return x

    trips = torch.tensor([0, 1, 31, 32, 33, 64, 127, 128, 129, 4095, 4096, 4097, 8192, 12289, 30000, 3, 20481] * 3)
    x, rate = random(len(trips), size).requires_grad_(), (1 - random(size).abs() * 1e-5).requires_grad_()
    batched = cfopt.vmap(decay, (0, None, 0), fullkernel=True)
    got = torch.autograd.grad(batched(x, rate, trips).square().sum(), (x, rate))
    assert_same(got, torch.autograd.grad((x * rate ** trips[:, None]).square().sum(), (x, rate)))
    assert "checkpoints" in batched.explain()


def test_a_loop_inside_a_loop_that_both_outrun_their_tapes():
    def model(x, trips):
        for i in range(int(trips)):
            for _ in range(i * 7 % 50):
                x = x + 0.001 * x.sin()
        return x

    assert "checkpoints" in assert_trains(model, random(3, 1024), torch.tensor([70, 0, 33]))


def test_samples_that_are_grouped_by_their_trips_get_their_own_gradients():
    def model(x, w, trips):
        for _ in range(int(trips)):
            x = torch.tanh(x.t() @ w)
        return x

    trips = torch.arange(100) * 37 % 23
    assert_trains(model, random(100, 8, 8).mT, random(8, 8) * 0.3, trips, in_dims=(0, None, 0))


@pytest.mark.parametrize("rows", [5, 3000, 100_000])
def test_a_shared_table_that_samples_index(rows):
    def model(x, table):
        return table[int(x[0].abs() * 2) % 5].dot(x) * table[-1, 0]

    assert_trains(model, random(70, 4), random(rows, 4), in_dims=(0, None))


def test_a_written_argument_gets_its_history():
    def model(x, w):
        if x[0] > 0:
            x.mul_(w)
        return x.sum()

    def step(batched, x, w):
        state = x.clone()
        total = batched(state, w)
        return torch.autograd.grad(total.sum() + state.square().sum(), (x, w))

    x, w = random(20, 3).requires_grad_(), random(3).requires_grad_()
    batched = cfopt.vmap(model, (0, None), fullkernel=True)
    want = step(lambda x, w: x.copy_(torch.where(x[:, :1] > 0, x.clone() * w, x)).sum(1), x, w)
    assert_same(step(batched, x, w), want)
    with pytest.raises(RuntimeError, match="leaf"):
        cfopt.vmap(model, (0, None))(x, w)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = x * 2\n  y.data.mul_(3)\n  return y * y", "through `.data`"),
        ("y = (x * 2).detach()\n  y.mul_(x)\n  return y", "gives a detached tensor a history"),
    ],
)
def test_writes_that_a_typed_graph_cannot_describe_go_another_way(body, reason):
    assert reason in assert_trains(script(f"def f(x):\n  {body}"), random(9), way="")


@pytest.mark.parametrize("as_script", [False, True], ids=["plain", "script"])
def test_one_samples_write_is_no_part_of_the_next_samples_history(as_script):
    def model(x, scale):
        own = x.clone()
        for _ in range(len(torch.unique(scale.reshape(1, 1), dim=0))):
            x.add_(x * scale)
        return own

    x, scale = random(4, 3).requires_grad_(), random(4).requires_grad_()
    batched, written = cfopt.vmap(cfopt.script(model) if as_script else model), x.clone()
    assert_same(torch.autograd.grad(batched(written, scale).sum(), x)[0], torch.ones_like(x))
    assert_same(written, x + x * scale[:, None])
    assert batched.explain().startswith("Sample by sample")


def test_a_write_through_data_reaches_a_batch_that_goes_sample_by_sample():
    seen = []

    def model(x):
        seen.append(len(seen))
        x.data.mul_(2)
        return x.sum()

    x = torch.ones(3, 2)
    cfopt.vmap(model)(x)
    assert_same(x, torch.full((3, 2), 2.0))


def two_layers(x, steps, up, down):
    """The trips of a sample that takes no step would give infinities and NaNs."""
    scaled = up.exp() / 20
    for _ in range(int(steps)):
        x = (x @ scaled).tanh() @ down / (steps > 0)
    return x


@pytest.mark.parametrize("in_dims", [(0, 0, None, None), 0])
@pytest.mark.parametrize("sizes", [(3, 9), (8, 16), (13, 19), (40, 33)])
def test_weights_get_nothing_from_the_trips_that_a_sample_does_not_run(sizes, in_dims):
    batch = [21] * (in_dims == 0)
    steps = torch.arange(21) % 4
    up, down = random(*batch, *sizes), random(*batch, *reversed(sizes)) / 4
    assert_trains(two_layers, random(21, sizes[0]), steps, up, down, in_dims=in_dims)


def spins(x):
    if x > 0:
        return x.sin() * x.cos()
    return x.cos() + (2 * x).sin()


def test_sines_and_cosines_of_huge_angles_in_several_blocks():
    assert_trains(spins, random(60) * 10 ** torch.arange(60.0).remainder(20))


def takes_its_vector_from_its_matrix(weights, steps):
    for _ in range(int(steps)):
        weights = weights + (weights[1] @ weights).tanh() + (weights @ weights[:, 2]).sin()
    return weights


def test_both_gradients_of_a_product_may_go_to_one_tensor():
    assert_trains(takes_its_vector_from_its_matrix, random(21, 10, 10) / 3, torch.arange(21) % 3)
