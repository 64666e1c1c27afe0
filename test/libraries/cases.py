"""Calls into installed libraries, as their users write them. Each gives a callable and its samples."""

import torch

from libraries.checks import ALL, case

F64 = torch.float64


def scalars(*rows):
    return [tuple(torch.tensor(value, dtype=F64) for value in row) for row in rows]


# Quantization


def drifting_batches():
    """Spread out at first, then in one corner, so that codes fall out of use."""
    spread = [torch.randn(2, 16, 4) for _ in range(2)]
    return [(x,) for x in spread + [0.1 * torch.randn(2, 16, 4) + 2 for _ in range(4)]]


@case("vector_quantize_pytorch", "compile export", stateful=True)
def vq_train():
    """k-means on the first call, then moving averages, and dead codes replaced by random inputs."""
    from vector_quantize_pytorch import VectorQuantize

    vq = VectorQuantize(4, 8, kmeans_init=True, kmeans_iters=3, decay=0.5, dead_code_threshold_ratio=0.2)
    return vq.train(), drifting_batches()


@case("vector_quantize_pytorch", stateful=True)
def vq_eval():
    """Only the first call, which runs k-means, changes the module."""
    from vector_quantize_pytorch import VectorQuantize

    return VectorQuantize(4, 8, codebook_dim=3, kmeans_init=True, kmeans_iters=3).eval(), drifting_batches()


@case("torch.ao.nn.quantizable", dynamic_shapes={"x": {0: torch.export.Dim.DYNAMIC}})
def quantizable_lstm():
    """Its loop follows the length of the input."""
    from torch.ao.nn.quantizable import LSTM

    return LSTM(3, 4, num_layers=2), [(torch.randn(n, 2, 3),) for n in (3, 3, 5, 5, 2, 2)]


@case("torch.ao.quantization", "compile export", stateful=True)
def fake_quantize():
    """The observer takes the first range as it is, and averages the later ones."""
    from torch.ao.quantization import FakeQuantize

    return FakeQuantize(), [(scale * torch.randn(6),) for scale in (1.0, 3.0, 0.2, 5.0)]


# Optimisation and transport


@case("torch.optim.lbfgs", ALL)
def cubic_interpolate():
    from torch.optim.lbfgs import _cubic_interpolate

    return _cubic_interpolate, scalars(
        (0.0, 1.0, -2.0, 1.0, 0.7, 1.5),
        (1.0, 0.7, 1.5, 0.0, 1.0, -2.0),
        (0.0, 1.0, -1.0, 1.0, 0.2, -1.1),
        (0.0, 1.0, -2.0, 0.5, 0.3, -0.9),
    )


@case("torch.optim.lbfgs", ALL)
def strong_wolfe():
    """A search along the steepest descent, from a step that is right, too short or too long."""
    from torch.optim.lbfgs import _strong_wolfe

    def search(start, centre, step):
        def objective(x, t, d):
            offset = x + t * d - centre
            return (offset**4 + offset**2).sum(), 4 * offset**3 + 2 * offset

        value, slope = objective(start, step, torch.zeros_like(start))
        return _strong_wolfe(objective, start, step, -slope, value, slope, -slope.dot(slope), c2=0.3)

    steps = torch.tensor([0.1, 0.001, 2.0, 0.02, 9.0], dtype=F64)
    return search, [(torch.randn(3, dtype=F64), torch.rand(3, dtype=F64), step) for step in steps]


@case("ot", ALL)
def sinkhorn2():
    import ot

    grid = torch.linspace(0, 1, 5, dtype=F64)
    cost = (grid[:, None] - grid) ** 2

    def distance(p, q):
        return ot.sinkhorn2(p, q, cost, 0.05)

    def histogram(mode, width):
        return (-((grid - mode) ** 2) / width).softmax(0)

    pairs = [(0.0, 1.0, 0.05), (0.5, 0.4, 5.0), (0.2, 0.7, 0.3), (0.3, 0.3, 0.1)]
    return distance, [(histogram(first, width), histogram(second, width)) for first, second, width in pairs]


@case("pytensor", ALL)
def pytensor_scalar_loop():
    """The arithmetic-geometric mean, with a number of steps and a stopping test, through the PyTorch back end."""
    import pytensor.scalar as ps
    import pytensor.tensor as pt
    from pytensor.graph.fg import FunctionGraph
    from pytensor.link.pytorch.dispatch import pytorch_funcify
    from pytensor.scalar.loop import ScalarLoop
    from pytensor.tensor.elemwise import Elemwise

    a, b = ps.float32("a"), ps.float32("b")
    loop = ScalarLoop(init=[a, b], update=[(a + b) / 2, ps.sqrt(a * b)], until=abs(a - b) < 0.01)
    steps, larger, smaller = pt.lscalar("steps"), pt.fvector("larger"), pt.fvector("smaller")
    mean, *_ = Elemwise(loop)(steps, larger, smaller)
    f = pytorch_funcify(FunctionGraph([steps, larger, smaller], [mean]))
    rows = [(20, [2.0, 9.0]), (2, [50.0, 3.0]), (20, [400.0, 1.5]), (1, [7.0, 80.0])]
    return f, [(torch.tensor(n), torch.tensor(values), torch.ones(2)) for n, values in rows]


# Probability


@case("torch.distributions", raises="within the support")
def validated_log_prob():
    from torch.distributions import Gamma

    def log_prob(concentration, rate, x):
        return Gamma(concentration, rate, validate_args=True).log_prob(x)

    return log_prob, scalars((2.0, 1.0, 0.5), (0.5, 3.0, 2.0), (2.0, 1.0, -0.5), (7.0, 0.2, 30.0))


@case("torch.distributions", "compile export")
def von_mises_sample():
    """Rejection sampling."""
    from torch.distributions import VonMises

    def draw(loc, concentration):
        return VonMises(loc, concentration).sample()

    return draw, [(torch.randn(4, dtype=F64), torch.full((4,), k, dtype=F64)) for k in (0.01, 1.0, 8.0, 50.0, 3.0)]


@case("nflows")
def nflows_spline():
    """Only the inputs between the tails go through the spline, picked by a mask."""
    from nflows.transforms import PiecewiseRationalQuadraticCDF

    flow = PiecewiseRationalQuadraticCDF([3], num_bins=4, tails="linear", tail_bound=1.0).double()
    rows = [[0.1, -0.4, 0.8], [2.0, -3.0, 1.5], [0.3, 4.0, -0.9], [-1.2, 0.05, 7.0]]
    return flow, [(torch.tensor([row], dtype=F64),) for row in rows]


@case("torchcrf", "compile")
def crf_decode():
    """The result is a list of lists of ints, as long as the mask says."""
    from torchcrf import CRF

    def mask(*lengths):
        return torch.arange(5) < torch.tensor(lengths)[:, None]

    crf = CRF(3, batch_first=True)
    return crf.decode, [(torch.randn(2, 5, 3), mask(*lengths)) for lengths in [(5, 3), (1, 4), (2, 2), (5, 5)]]


# Numerical methods


@case("torchdiffeq", ALL)
def torchdiffeq_dopri5():
    from torchdiffeq import odeint

    times = torch.tensor([0.0, 0.5, 1.0], dtype=F64)

    def solve(start, damping):
        def oscillator(t, y):
            return torch.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])

        return odeint(oscillator, start, times, rtol=1e-4, atol=1e-6)

    return solve, scalars(([1.0, 0.0], 0.1), ([2.0, 0.5], 3.0), ([0.1, -1.0], 1.0), ([-1.5, 2.0], 6.0))


@case("linear_operator", raises="not positive definite")
def psd_safe_cholesky():
    """It adds more and more to the diagonal until the factorisation succeeds."""
    from linear_operator.utils.cholesky import psd_safe_cholesky

    def factor(matrix):
        return psd_safe_cholesky(matrix, jitter=1e-3)

    def with_least_eigenvalue(least):
        basis = torch.linalg.qr(torch.randn(3, 3, dtype=F64)).Q
        return (basis * torch.tensor([2.0, 1.0, least], dtype=F64)) @ basis.T

    return factor, [(with_least_eigenvalue(least),) for least in (0.5, -5e-4, -5e-2, -3.0, -5e-3)]


@case("linear_operator", "compile vmap export")  # It writes through out=, which has no gradients.
def linear_cg():
    from linear_operator.utils.linear_cg import linear_cg

    def solve(matrix, rhs):
        return linear_cg(matrix.matmul, rhs, tolerance=1e-4, max_iter=40)

    def system(spread, scale):
        basis = torch.linalg.qr(torch.randn(24, 24, dtype=F64)).Q
        return (basis * torch.linspace(1, spread, 24, dtype=F64)) @ basis.T, scale * torch.randn(24, 1, dtype=F64)

    return solve, [system(2, 1), system(12, 1), system(3, 0), system(25, 1)]


@case("geoopt")
def stereographic_distance():
    """Python around the library's own TorchScript, which branches on the sign of the curvature."""
    from geoopt.manifolds.stereographic.math import dist

    def distance(x, y, curvature):
        return dist(x, y, k=curvature)

    curvatures = torch.tensor([-1.0, 0.7, 0.0, -0.2], dtype=F64)
    return distance, [(0.4 * torch.rand(3, dtype=F64), -0.4 * torch.rand(3, dtype=F64), k) for k in curvatures]


# Metrics


@case("torchmetrics", "compile vmap export")
def binary_f1():
    """It takes scores outside [0, 1] for logits, and validates the labels with torch.unique."""
    from torchmetrics.functional.classification import binary_f1_score

    scores = [torch.rand(8), 3 * torch.randn(8), torch.rand(8), torch.randn(8)]
    return binary_f1_score, [(each, torch.randint(2, (8,))) for each in scores]


@case("torchmetrics", "compile vmap export", raises="neither increasing or decreasing")
def area_under_curve():
    from torchmetrics.utilities.compute import auc

    rising = torch.rand(5).cumsum(0)
    return auc, [(x, torch.rand(5)) for x in (rising, rising.flip(0), rising[[0, 2, 1, 3, 4]], 2 * rising)]


@case("torchmetrics", "compile vmap export")
def retrieval_recall():
    """It returns early for a query with no relevant document."""
    from torchmetrics.functional.retrieval import retrieval_recall

    def recall(scores, relevant):
        return retrieval_recall(scores, relevant, top_k=2)

    labels = torch.tensor([[1, 0, 1, 0, 1], [0, 0, 0, 0, 0], [1, 1, 1, 1, 0], [0, 1, 1, 0, 0]], dtype=torch.bool)
    return recall, [(torch.rand(5), row) for row in labels]


# Language models


@case("transformers", "compile vmap export")
def bart_half_clamp():
    """In float16 the layer clamps its result if that has overflowed."""
    from transformers import BartConfig
    from transformers.models.bart.modeling_bart import BartEncoderLayer

    config = BartConfig(d_model=8, encoder_attention_heads=2, encoder_ffn_dim=8, attn_implementation="eager")
    layer = BartEncoderLayer(config).eval().half()
    with torch.no_grad():
        layer.final_layer_norm.weight[0] = 40_000  # An outlier channel, which overflows where it dominates a token.

    def hidden(first_channel):
        x = torch.randn(1, 3, 8)
        x[..., 0] = first_channel
        return x.half(), torch.zeros(1, 1, 3, 3).half()

    return layer, [hidden(value) for value in (0.9, 30.0, -0.9, -30.0)]


@case("transformers", "compile export", stateful=True)
def dynamic_rope():
    """The frequencies are replaced when positions pass the longest so far, and put back for a short input."""
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 100.0}
    config = LlamaConfig(hidden_size=16, num_attention_heads=2, max_position_embeddings=8, rope_parameters=rope)
    samples = [(torch.randn(1, 4, 16), torch.arange(start, start + 4)[None]) for start in (0, 10, 7, 20, 1, 2)]
    return LlamaRotaryEmbedding(config), samples


@case("transformers")
def mixtral_moe():
    """A loop over the experts that some token chose, each on its own tokens."""
    from transformers import MixtralConfig
    from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

    config = MixtralConfig(
        hidden_size=8, intermediate_size=6, num_attention_heads=2, num_local_experts=6, experts_implementation="eager"
    )
    block = MixtralSparseMoeBlock(config).eval()
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return block, [(torch.randn(1, 1, 8) + spread * torch.randn(1, 4, 8),) for spread in (0.5, 0.01, 3.0, 1.0)]
