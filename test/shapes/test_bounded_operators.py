"""Operators on a vector `v` and a matrix `m` whose lengths follow the data, with a class `c` for each row."""

import pytest
import torch
import torch.nn.functional as F
from bounded_routes import assert_follows_eager_mode, mixed_batch
from old_torch import expect_failure_on_oldest

FILTERS = torch.arange(18, dtype=torch.float64).view(3, 2, 3).sin()
GATES = FILTERS.view(9, 2)[:8]

IN_KERNELS = {
    "losses": lambda v, m, c: (
        F.mse_loss(v, v.sin()) + F.cross_entropy(m, c) + F.kl_div(m, m.sigmoid(), reduction="sum")
    ),
    "sizes in a message": lambda v, m, c: F.binary_cross_entropy_with_logits(v, m[:, 1].sigmoid()),
    "equal": lambda v, m, c: v * torch.equal(v, v.abs()) + torch.equal(v, v[v > 0.5]),
    "joins": lambda v, m, c: torch.concat([torch.column_stack([v, m]).fliplr(), torch.atleast_2d(v).swapaxes(0, 1)], 1),
    "vstack": lambda v, m, c: torch.vstack([v, m.T]),
    "tile": lambda v, m, c: m.flipud().tile(2) + v.tile(2, 1, 1).sum(),
    "meshgrid": lambda v, m, c: torch.stack(torch.meshgrid(v, FILTERS[0, 0], indexing="xy")),
    "take_along_dim": lambda v, m, c: m.take_along_dim(c[:, None], 1),
    "diagonals": lambda v, m, c: torch.cat([torch.outer(v, v.cos()).diagonal(-1), torch.diag(v, 1).sum(0), m.diag()]),
    "eye and linspace": lambda v, m, c: torch.eye(len(v)) * torch.linspace(-1, 2, len(v), dtype=v.dtype) * v,
    "unfold": lambda v, m, c: m.unfold(0, 2, 2),
    "statistics": lambda v, m, c: torch.stack([*torch.var_mean(v), *torch.std_mean(v), *v.aminmax(), v.nanmean()]),
    "quantile": lambda v, m, c: v.quantile(0.3) + m.quantile(0.6, dim=0, keepdim=True),
    "products": lambda v, m, c: torch.addmm(FILTERS[0, 0], m, FILTERS[1], alpha=2) * torch.inner(v, v) + v.vdot(v),
    "einsum": lambda v, m, c: torch.einsum("ij,i,kj->ki", m, v, FILTERS[:, :, 0]),
    "distances": lambda v, m, c: torch.cdist(m, m.cos() + 2) + F.pairwise_distance(m, m.cos()),
    "lstm_cell": lambda v, m, c: torch.cat(torch.lstm_cell(m, (m.cos(), m * 2), GATES, GATES.cos(), *GATES.T)),
    "glu": lambda v, m, c: F.glu(m),
    "attention": lambda v, m, c: F.scaled_dot_product_attention(m[None], m[None].cos(), m[None], is_causal=True),
}
UNDER_STOCK_VMAP = IN_KERNELS | {
    "scans": lambda v, m, c: v.cummax(0).values + v.cummin(0).indices + v.logcumsumexp(0),
    "conv1d": lambda v, m, c: F.conv1d(m.T[None], FILTERS, stride=2, padding=1),
    "conv2d": lambda v, m, c: F.conv2d(m[None, None], FILTERS[:, None, :, :2], padding=1),
    "scatter_reduce": lambda v, m, c: FILTERS[0, 0].scatter_reduce(0, c, v, "mean", include_self=False),
    "binary_cross_entropy": lambda v, m, c: F.binary_cross_entropy(v.sigmoid(), c.double()),
}


@pytest.mark.parametrize(
    "route, name", [*(("kernel", name) for name in IN_KERNELS), *(("stock vmap", name) for name in UNDER_STOCK_VMAP)]
)
def test_values_and_gradients_are_eager_modes(route, name, request):
    if name == "statistics":
        expect_failure_on_oldest(request, "has no derivative of aminmax")

    def program(x):
        v = torch.cat([x[:1] - 0.1, x[x > 0], x[1:2] + 0.1])
        return UNDER_STOCK_VMAP[name](v, torch.stack([v, v.sin()], 1), (v > 0.7).long())

    assert_follows_eager_mode(program, route, mixed_batch())
