"""Each row of the operator table against the interpreter, over dtypes and edge values."""

import itertools
import math

import pytest
import torch

import cfopt
from runtime import expressions
from runtime.helpers import assert_raises_alike, assert_same, one_by_one, script

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
REALS = [0.0, -0.0, 1.0, -1.0, 0.3, -0.5, 2.5, 3.0, -7.25, 40.0, 1e-6, math.inf, -math.inf, math.nan]
WHOLES = [0, 1, -1, 2, -3, 7, 8, 33, 64, -100, 127, 2**31 - 1, -(2**40)]
TOLERANCES = {torch.float64: 1e-12, torch.float16: 4e-3, torch.bfloat16: 3e-2}
ROUNDED_AT_EACH_STEP = ("torch.prod(", "m.scatter_add(")

ELEMENT_HEADER = "def f(x, y, z):"
NUMBER_HEADER = (
    "def f(s, t):\n  i, j, u, v, p, q = int(s[0]), int(s[1]), float(t[0]), float(t[1]), bool(s[0]), bool(t[1])"
)
TENSOR_HEADER = "def f(a, b, m, i, k, s):\n  half = int(i) // 2"


def function_of(header, uses):
    return script(f"{header}\n  return {', '.join(uses)},\n")


def assert_uses_match(header, uses, args, exact=False, slack=1):
    """Leaves out the uses that are errors for these dtypes. The others share one kernel, which is quicker."""
    wanted = {}
    for use in uses:
        function = function_of(header, [use])
        try:
            wanted[use] = one_by_one(function, args)[0]
        except RuntimeError:
            assert args[0].dtype != torch.float32 or any(word in use for word in ("bitwise", "__i", *"&|^", "<<", ">>"))
    if not wanted:
        return
    results = cfopt.vmap(function_of(header, wanted), fullkernel=True)(*args)
    wrong = []
    for (use, want), got in zip(wanted.items(), results, strict=True):
        dtype = args[0].dtype if args[0].dtype in (torch.float16, torch.bfloat16) else want.dtype
        tolerance = 0 if exact or not want.is_floating_point() else TOLERANCES.get(dtype, 2e-6) * slack
        try:
            assert_same(got, want, rtol=tolerance, atol=tolerance)
        except AssertionError as error:
            wrong.append(f"{use}: {' '.join(str(error).split())}")
    assert not wrong, "\n".join(wrong)


def edge_pairs(dtype):
    values = torch.tensor(REALS, dtype=torch.float64) if dtype.is_floating_point else torch.tensor(WHOLES)
    x, y = torch.cartesian_prod(values, values).to(dtype).unbind(1)
    return x, y, torch.linspace(-3, 3, len(x))


def small_tensors(dtype, n, special=False):
    generator = torch.Generator().manual_seed(n)
    a, b, m = (torch.randn(19, *shape, generator=generator, dtype=torch.float64) for shape in ([n], [n], [n, n]))
    if special or not dtype.is_floating_point:
        a, b, m = (a * 2).round(), (b * 2).round(), (m * 2).round()
    if special:
        for tensor, value in itertools.product((a, b, m), (math.nan, math.inf, -math.inf)):
            tensor[torch.rand(tensor.shape, generator=generator) < 0.04] = value
    i, k = (torch.randint(n, shape, generator=generator) for shape in ([19], [19, 3]))
    s = (torch.rand(19, 3, 3, generator=generator) + 2 * torch.eye(3)).roll(1, 1)
    return a.to(dtype), b.to(dtype), m.to(dtype), i, k, s.to(dtype)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_arithmetic_is_exact(dtype):
    extra = [] if dtype in (torch.float16, torch.bfloat16) else expressions.EXACT_IN_FULL_PRECISION
    assert_uses_match(ELEMENT_HEADER, expressions.EXACT + extra, edge_pairs(dtype), exact=True)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.uint8], ids=str)
def test_functions_are_close(dtype):
    assert_uses_match(ELEMENT_HEADER, expressions.CLOSE, edge_pairs(dtype))


def test_python_numbers():
    wholes = torch.tensor(list(itertools.product(WHOLES + [5], repeat=2)))
    reals = torch.tensor(list(itertools.product(REALS, repeat=2)), dtype=torch.float64)
    results = cfopt.vmap(function_of(NUMBER_HEADER, expressions.NUMBERS), fullkernel=True)(wholes, reals)
    wanted = one_by_one(function_of(NUMBER_HEADER, expressions.NUMBERS), (wholes, reals))
    for use, got, want in zip(expressions.NUMBERS, results, wanted, strict=True):
        want = want.bool() if use.startswith(("torch.isnan", "torch.isinf")) else want  # Some builds give an int.
        tolerance = {torch.float64: 1e-14, torch.float32: 1e-6}.get(want.dtype, 0)
        assert_same(got, want, rtol=tolerance, atol=0, msg=lambda text, use=use: f"{use}: {text}")


@pytest.mark.parametrize("group", expressions.TENSORS)
@pytest.mark.parametrize(
    ("dtype", "n", "special"),
    [
        (torch.float32, 4, False),
        (torch.float32, 4, True),
        (torch.float64, 11, False),
        (torch.float32, 67, False),
        (torch.bfloat16, 3, False),
        (torch.int32, 5, False),
        (torch.bool, 3, False),
    ],
    ids=str,
)
def test_tensor_operators(group, dtype, n, special):
    uses, args = expressions.fitting(expressions.TENSORS[group], n), small_tensors(dtype, n, special)
    refused = [use for use in uses if dtype == torch.bfloat16 and use.startswith(ROUNDED_AT_EACH_STEP)]
    for use in refused:
        with pytest.raises(cfopt.Refused, match="ATen rounds"):
            cfopt.vmap(function_of(TENSOR_HEADER, [use]), fullkernel=True)(*args)
    assert_uses_match(TENSOR_HEADER, [use for use in uses if use not in refused], args, slack=10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_operators_of_full_precision(dtype):
    assert_uses_match(TENSOR_HEADER, expressions.FULL_PRECISION, small_tensors(dtype, 4), slack=10)


def test_every_row_is_tested():
    def kinds(block):
        for node in block.nodes():
            yield node.kind()
            yield node.kind().removesuffix("_")
            for inner in node.blocks():
                yield from kinds(inner)

    element_uses = expressions.EXACT + expressions.EXACT_IN_FULL_PRECISION + expressions.CLOSE
    tensor_uses = [*itertools.chain(*expressions.TENSORS.values()), *expressions.FULL_PRECISION]
    groups = [(ELEMENT_HEADER, element_uses), (NUMBER_HEADER, expressions.NUMBERS), (TENSOR_HEADER, tensor_uses)]
    tested = {kind for header, uses in groups for kind in kinds(function_of(header, uses).inlined_graph)}
    tested |= {"cf::check", "cf::positions", "cf::store", "aten::warn", "aten::cuda"}  # Other tests have these.
    tested |= {"cf::watch", "cf::custom_backward", "cf::random_blocks"}
    tested |= {"aten::clip", "aten::true_divide", "aten::swapaxes", "aten::swapdims"}  # Scripting renames these.
    assert set(cfopt._native.kernel_operators()) - tested == set()
    assert cfopt._native.number_operators() - {kind.partition("::")[2] for kind in tested} == set()


@pytest.mark.parametrize(
    "use",
    expressions.split("""
    a[i]; a[int(i)]; a[-int(i) - 1]; a.index_select(0, i); a.gather(0, i[None]); a.take(i); a.narrow(0, int(i), 1)
    a.index_put([i], a[0]); a.scatter(0, i[None], 1); torch.one_hot(i, 4)
    torch.embedding(a[:, None], i); [1, 2, 3, 4][int(i)]
    i // (i - 4); i % (i - 4); torch.fmod(i, i - 4); 5 // (int(i) - 4); 0.0 ** (3 - int(i)); i ** (3 - int(i))
    int(1 / (i - 4)); torch.floor(1 / float(i - 4)); torch.__range_length(0, 9, int(i) - 4)
    torch.full([1], int(i) * 40, dtype=torch.int8); torch.inverse(torch.eye(2) * (i - 4))
    a + a[:3] if i > 3 else a; bool(a) if i > 3 else False; a[7] if i > 3 else a[0]
    """),
)
def test_errors_are_the_interpreters(use):
    function = function_of("def f(a, i):", [use])
    assert_raises_alike(function, torch.randn(40, 4), torch.arange(40) // 7, fullkernel=True)


def test_modulo_by_zero_raises_although_the_interpreter_would_end_the_process():
    with pytest.raises(RuntimeError, match="modulo by zero"):
        cfopt.vmap(script("def f(i):\n  return 5 % int(i)"))(torch.tensor([1, 0]))
