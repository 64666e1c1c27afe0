"""Draws in kernels: the generator, each distribution, independence, repeatability, errors and gradients."""

import math

import pytest
import torch
from torch import Tensor, distributions, nn
from torch.nn import functional as F

import cfopt
from runtime.helpers import script

COUNT = 200_000


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batched(model, in_dims=0, fullkernel=True):
    return cfopt.vmap(model, in_dims, fullkernel=fullkernel, randomness="different")


def plain(use):
    return script(f"def f(x):\n  return {use}")


def words(*numbers):
    return torch.tensor(numbers).to(torch.int32)


def three_blocks(key, sample, position):
    return torch.ops.cf.random_blocks(key, sample, position, 3)


# From the test vectors of Random123, by D. E. Shaw Research.
@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
@pytest.mark.parametrize("simulates_cuda", [False, True])
def test_the_generator_gives_its_known_answers(counter, key, answer, simulates_cuda, monkeypatch):
    if simulates_cuda:
        monkeypatch.setenv("CFOPT_SIMULATE_CUDA", "1")
    blocks = torch.jit.script(three_blocks)
    key, sample, position = words(*key), words(counter[0]), torch.tensor([counter[1]])
    in_aten = blocks(key, sample[0], position[0])
    assert torch.equal(in_aten[0], words(*answer))
    assert torch.equal(cfopt.vmap(blocks, (None, 0, 0), fullkernel=True)(key, sample, position)[0], in_aten)
    assert not torch.equal(blocks(key, sample[0], position[0] + 2**32), in_aten)


def assert_same_distribution(got, wanted):
    """Kolmogorov and Smirnov's test for two samples, at a level of 1e-5."""
    got, wanted = (each.double().flatten().sort().values for each in (got, wanted))
    places = torch.cat([got, wanted])
    shares = [torch.searchsorted(each, places, right=True) / len(each) for each in (got, wanted)]
    assert (shares[0] - shares[1]).abs().max() < 2.5 * math.sqrt(1 / len(got) + 1 / len(wanted))


FLOAT_DRAWS = [
    "torch.rand_like(x)",
    "torch.rand(x.shape, dtype=x.dtype)",
    "torch.randn_like(x)",
    "torch.randn(x.shape, dtype=x.dtype)",
    "x.clone().uniform_(-2.0, 3.0)",
    "x.clone().normal_(1.0, 2.0)",
    "x.clone().log_normal_(0.5, 0.25)",
    "x.clone().exponential_(3.0)",
    "x.clone().cauchy_(1.0, 2.0)",
    "x.clone().geometric_(0.2)",
    "torch.normal(x, 2.0)",
    "torch.normal(-1.0, x)",
    "torch.normal(x + 1, x[0])",
    "torch.normal(1.0, 3.0, x.shape, dtype=x.dtype)",
    "torch.bernoulli(x)",
    "x.clone().bernoulli_(0.7)",
    "x.clone().bernoulli_(x[1])",
    "torch.multinomial(x, 1)",
    "torch.multinomial(torch.stack([x, x * (x > 0.2)], -2), 1, True)",
    "torch.multinomial(torch.stack([x, x.flip(0)]), 4, True)",
    "torch.native_dropout(x, 0.3, True)[0] + torch.native_dropout(x, 0.6, True)[1]",
    "torch.dropout(x, 0.3, True)",
    "torch.dropout_(x.clone(), 0.6, True)",
    "torch.feature_dropout(x[None], 0.5, True)",
    "torch.randint_like(x, 7)",
    "torch.randint_like(x, -3, 4)",
]
INTEGER_DRAWS = [
    "torch.randint(5, x.shape)",
    "torch.randint(-100, 100, x.shape, dtype=torch.int8)",
    "torch.randint(-3, 1 << 32, x.shape)",
    "torch.randint(1 << 61, x.shape)",
    "torch.randint(-(1 << 62) - 9, 1 << 62, x.shape)",
    "torch.randint(int(x[2] * 10), x.shape)",
    "x.int().random_(9)",
    "x.long().random_(2, 9)",
    "(x > 0).bernoulli_(0.2)",
]


@pytest.mark.parametrize(
    ("use", "dtype"),
    [(use, dtype) for use in FLOAT_DRAWS for dtype in (torch.float32, torch.float64)]
    + [(use, torch.float32) for use in INTEGER_DRAWS]
    + [(use, torch.float16) for use in FLOAT_DRAWS[:6]],
)
def test_each_operator_draws_as_aten_does(use, dtype):
    function, x = plain(use), torch.tensor([0.125, 0.25, 0.75], dtype=dtype)
    got = batched(function)(x.expand(COUNT, 3))
    wanted = torch.stack([function(x) for _ in range(8000)])
    assert (got.dtype, got.shape[1:]) == (wanted.dtype, wanted.shape[1:])
    for column, other in zip(got.flatten(1).unbind(1), wanted.flatten(1).unbind(1), strict=True):
        assert_same_distribution(column, other)


def assert_as_often(happened, chance):
    expected = happened.numel() * chance
    assert abs(happened.sum() - expected) < 4.5 * math.sqrt(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tails(dtype):
    x = torch.zeros(1, dtype=dtype).expand(8_000_000)
    normals, waits = batched(plain("torch.randn_like(x), torch.empty_like(x).exponential_()"))(x)
    for limit in 3, 4, 4.5:
        assert_as_often(normals > limit, math.erfc(limit / math.sqrt(2)) / 2)
        assert_as_often(normals < -limit, math.erfc(limit / math.sqrt(2)) / 2)
    assert_as_often(waits > 12, math.exp(-12))
    assert_as_often(waits < 1e-5, 1e-5)
    assert waits.min() > 0 and waits.isfinite().all() and normals.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounding_never_gives_the_upper_end(dtype):
    unit, other = batched(plain("torch.rand_like(x), x.clone().uniform_(1.0, 2.0)"))(torch.zeros(COUNT, dtype=dtype))
    assert (unit.min(), other.min()) == (0, 1) and unit.max() < 1 and other.max() < 2


def test_weights_may_add_up_to_more_than_a_double_holds():
    weights = torch.tensor([0.85e308, 1.7e308], dtype=torch.float64)
    assert_as_often(batched(plain("torch.multinomial(x, 1)"))(weights.expand(COUNT, 2)) == 0, 1 / 3)


def test_half_precision_is_rounded_last():
    drawn = batched(plain("x.clone().uniform_(-1.0, 1.0)"))(torch.zeros(COUNT, dtype=torch.bfloat16))
    assert_as_often(drawn.abs() < 2**-10, 2**-10)


def draws_all_over(x):
    drawn = torch.zeros(12)
    drawn[:3] = torch.randn(3)
    drawn[3] = torch.randn(()) if x > 0 else torch.randn(2)[1]
    for trip in range(3 + int(x)):
        inner = 0
        while inner < 2:
            drawn[4 + 2 * (trip % 3) + inner] = torch.randn(())
            inner += 1
    drawn[10:] = torch.randn(2, dtype=torch.float64)
    return drawn


def test_elements_trips_samples_and_calls_are_independent():
    function, x = batched(draws_all_over), torch.arange(COUNT) % 3
    drawn = function(x)
    columns = torch.cat([drawn, function(x), drawn.roll(1, 0), drawn.roll(16, 0)], 1)
    correlations = torch.cat([columns, columns**2], 1).double().T.corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 0.025  # Five standard errors of the widest, a square with its own root.
    assert torch.corrcoef(columns.double().T).fill_diagonal_(0).abs().max() < 5 / math.sqrt(COUNT)


def odd_numbers_of_words(x):
    drawn = [torch.rand(3), torch.rand(1) if x > 0 else torch.rand(2)[1:], torch.rand(1)]
    for _ in range(1 + int(x)):
        last = torch.rand(1)
    drawn += [last, torch.rand(1), torch.rand(1, dtype=torch.float64).float(), torch.rand(41), torch.rand(1)]
    return torch.cat(drawn)


def test_draws_that_share_a_block_share_no_word():
    drawn = batched(odd_numbers_of_words)(torch.arange(COUNT) % 3).double()
    # A double takes other bits of its words than a float does.
    columns = torch.cat([drawn, drawn * 4 % 1], 1)
    correlations = columns.T.corrcoef().view(2, 50, 2, 50).abs().amax((0, 2)).fill_diagonal_(0)
    assert correlations.max() < 5.5 / math.sqrt(COUNT)


def walks(limit):
    place, steps = torch.zeros_like(limit), 0
    while place.abs() < limit:
        place = place + torch.rand_like(place) - 0.5
        steps += 1
    return place, steps


def test_a_seed_repeats_a_call_however_the_samples_are_run(monkeypatch):
    limits = 3 * torch.rand(30_000)

    def run(count, threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        torch.manual_seed(5)
        try:
            return [each[:3000].tolist() for each in batched(walks)(limits[:count])]
        finally:
            torch.set_num_threads(before)

    first = run(30_000, 2)
    assert run(3000, 1) == first
    monkeypatch.setenv("CFOPT_SIMULATE_CUDA", "1")
    assert run(3000, 1) == first


@pytest.mark.parametrize("is_scripted", [False, True])
def test_a_generator_gives_its_own_draws_and_leaves_the_default_alone(is_scripted):
    def function(x: Tensor, generator: torch.Generator):
        return torch.rand(2, generator=generator) + x

    call, generator = batched(torch.jit.script(function) if is_scripted else function, (0, None)), torch.Generator()
    state = torch.get_rng_state()
    first, second = call(torch.zeros(9), generator.manual_seed(1)), call(torch.zeros(9), generator)
    assert torch.equal(call(torch.zeros(9), generator.manual_seed(1)), first) and not torch.equal(first, second)
    assert torch.equal(call(torch.zeros(9), torch.Generator().manual_seed(1)), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_generators_draws_do_not_follow_those_from_another():
    def function(x, generator):
        while torch.rand(()) < 0.5:
            x = x + 1
        return x + 100 * torch.rand((), generator=generator).mul(1000).floor()

    call, generator = batched(function, (0, None)), torch.Generator()
    first, second = (call(torch.zeros(50), generator.manual_seed(1)) for _ in range(2))
    assert torch.equal(first // 100, second // 100) and not torch.equal(first, second)


def test_an_inner_batch_keeps_its_randomness_or_is_refused():
    def noisy(x):
        return x + torch.rand(())

    different, same = batched(noisy), cfopt.vmap(noisy, randomness="same")
    assert len(batched(lambda x: different(x))(torch.zeros(2, 3)).unique()) == 6
    with pytest.raises(cfopt.Refused, match="inner cfopt.vmap draws"):
        batched(lambda x: same(x))(torch.zeros(2, 3))


def test_dropout_in_place_writes_nothing_while_it_is_off():
    call = batched(
        script("def f(x, trains: bool):\n  return torch.dropout_(x, 0.5, trains) + torch.rand(2)"), (0, None)
    )
    x = torch.ones(4, 2, requires_grad=True)
    assert (call(x, False) >= 1).all() and x._version == 0


def test_the_other_modes_keep_their_meaning():
    x = torch.ones(5)
    assert len(set(cfopt.vmap(walks, randomness="same")(x)[0].tolist())) == 1
    with pytest.raises(cfopt.Error, match="draws random numbers"):
        cfopt.vmap(walks)(x)
    torch.manual_seed(3)
    wanted = walks(x[0])
    torch.manual_seed(3)
    assert cfopt.compile(walks)(x[0]) == wanted


def test_dropout_draws_in_training_alone():
    model, x = nn.Sequential(nn.Dropout(0.25), nn.Dropout(0.2, inplace=True)), torch.ones(COUNT, 2)
    for call in batched(model), batched(scripted := torch.jit.script(model)):
        assert_as_often(call(x) == 0, 0.4)
        model.eval(), scripted.eval()
        state = torch.get_rng_state()
        assert torch.equal(call(x), x) and torch.equal(torch.get_rng_state(), state)
        model.train(), scripted.train()


def test_a_draw_keeps_the_order_of_its_operands_strides():
    got = batched(plain("torch.rand_like(x.t()).t().view(-1)"))(torch.zeros(COUNT, 2, 3))
    assert_same_distribution(got, torch.rand(COUNT))


SAMPLERS = {
    "von Mises": lambda x: distributions.VonMises(x, 4 * x).sample(),
    "normal": lambda x: distributions.Normal(x, x).sample((2,)),
    "categorical": lambda x: distributions.Categorical(logits=x * torch.arange(4.0)).sample(),
    "Bernoulli": lambda x: distributions.Bernoulli(x).sample(),
    "exponential": lambda x: distributions.Exponential(x).rsample(),
    "Laplace": lambda x: distributions.Laplace(x, x).rsample(),
    "Cauchy": lambda x: distributions.Cauchy(x, x).rsample(),
    "Gumbel softmax": lambda x: F.gumbel_softmax(x * torch.arange(3.0))[0],
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_unedited_samplers_are_one_kernel(name):
    x = torch.tensor(0.4)
    wanted = torch.stack([SAMPLERS[name](x) for _ in range(3000)])
    assert_same_distribution(batched(SAMPLERS[name])(x.expand(COUNT)), wanted)


@pytest.mark.parametrize(
    "use",
    [
        "torch.bernoulli(x)",
        "torch.normal(0.0, x)",
        "torch.multinomial(x[None], 1)",
        "torch.randint(int(x) + 1, [2])",
        "torch.empty(2).normal_(0.0, float(x))",
        "torch.empty(2).exponential_(float(x))",
        "torch.empty(2).uniform_(0.0, float(x))",
        "torch.dropout(x, float(x), True)",
        "(x > 0).geometric_(0.5).float() if x < 0 else x",
    ],
)
def test_an_invalid_operand_gives_atens_error(use):
    x = torch.tensor([0.5, 0.5, -1, 0.5])
    with pytest.raises(RuntimeError) as wanted:
        plain(use)(x[2])
    with pytest.raises(RuntimeError, match="In sample 2 of the batch") as got:
        batched(plain(use))(x)
    assert str(got.value).strip().splitlines()[-1] == str(wanted.value).strip().splitlines()[-1]


def test_a_sample_that_fails_by_its_draws_fails_again_to_give_the_error():
    with pytest.raises(RuntimeError, match=r"(?s)In sample \d+ of the batch.*index 999 out of range"):
        batched(plain("x[int(torch.randint(1000, []))]"))(torch.zeros(999).expand(20_000, 999))


def test_a_slower_way_draws_what_the_kernel_drew():
    """Else a call in which a slice is cut short would be drawn again, and so be rarer."""
    call = batched(script("def f(x):\n  i = int(torch.randint(4, []))\n  return x[i : i + 2].sum()"), fullkernel=False)
    assert_as_often(torch.cat([call(torch.ones(1, 4)) for _ in range(600)]) == 1, 0.25)
    assert call(torch.ones(500, 4)).min() == 1 and not call.explain().startswith("One kernel")


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        ("torch.multinomial(x, 2)", "an operator at <string>:2: without replacement"),
        ("torch.poisson(x)", "aten::poisson.*no translation"),
    ],
)
def test_other_draws_run_outside_kernels(use, reason):
    with pytest.raises(cfopt.Refused, match=reason):
        batched(plain(use))(torch.ones(50, 3))
    assert len(batched(plain(use), fullkernel=False)(torch.ones(50, 3)).unique(dim=0)) > 1


def diffuses(start, scale):
    """The result is start + scale * noise."""
    place, noise = start, torch.zeros_like(start)
    while torch.rand(()) < 0.9:
        step = torch.randn_like(place)
        place, noise = place + scale * step, noise + step
    return place, noise


@pytest.mark.parametrize("way", ["kernel", "simulated cuda", "again"])
def test_gradients_flow_through_the_draws_of_the_forward_pass(way, monkeypatch):
    if way == "simulated cuda":
        monkeypatch.setenv("CFOPT_SIMULATE_CUDA", "1")
    start, scale = torch.rand(300, dtype=torch.float64).requires_grad_(), torch.tensor(0.5).double().requires_grad_()
    call = batched(diffuses, (0, None))
    place, noise = call(start, scale)
    torch.rand(7)
    state = torch.get_rng_state()
    got = torch.autograd.grad(place.sin().sum(), (start, scale), create_graph=way == "again")
    torch.testing.assert_close(got, (place.cos(), (place.cos() * noise).sum()))
    assert ("again" in call.explain()) == (way == "again") and torch.equal(torch.get_rng_state(), state)


def test_a_draw_that_is_not_reparameterised_has_a_gradient_of_zero():
    x = torch.rand(9, 2, requires_grad=True)
    for use in "torch.normal(x, x)", "torch.bernoulli(x)", "torch.empty(2).bernoulli_(x)", "x.clone().uniform_()":
        assert torch.equal(torch.autograd.grad(batched(plain(use))(x).sum(), x)[0], torch.zeros(9, 2))
    kept = batched(plain("torch.dropout(x, 0.5, True)"))(x)
    assert torch.equal(torch.autograd.grad(kept.sum(), x)[0], 2.0 * (kept != 0))
