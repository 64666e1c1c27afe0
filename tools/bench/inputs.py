"""Seeded NumPy inputs for the benchmark workloads, the same for cf-opt and every peer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

f32 = np.float32


def piecewise(rng: np.random.Generator, n: int = 2_000_000) -> Any:
    return (rng.normal(0, 2, n).astype(f32),), (0,)


def escape_time(rng: np.random.Generator, n: int = 262_144) -> Any:
    return (rng.uniform(-2, 0.6, n).astype(f32), rng.uniform(-1.2, 1.2, n).astype(f32)), (0, 0)


def kepler(rng: np.random.Generator, n: int = 500_000) -> Any:
    return (rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.97, n)), (0, 0)


def scalar_loop(rng: np.random.Generator, n: int = 500_000) -> Any:
    steps = np.minimum(rng.geometric(1 / 40, n), 400)
    return (rng.uniform(0.5, 30, n).astype(f32), rng.uniform(0.1, 20, n).astype(f32), steps), (0, 0, 0)


def line_search(rng: np.random.Generator, n: int = 100_000) -> Any:
    return (rng.normal(0, 1, (n, 8)).astype(f32),), (0,)


def sinkhorn(rng: np.random.Generator, n: int = 8_192) -> Any:
    a, b = (rng.dirichlet(np.ones(16), n).astype(f32) for _ in range(2))
    grid = np.linspace(0, 1, 16)
    return (a, b, ((grid[:, None] - grid) ** 2).astype(f32)), (0, 0, None)


def routed_mlp(rng: np.random.Generator, n: int = 8_192) -> Any:
    x = rng.normal(0, 1, (n, 256)).astype(f32)
    up = rng.normal(0, 1 / 16, (4, 256, 512)).astype(f32)
    down = rng.normal(0, 1 / 22, (4, 512, 256)).astype(f32)
    return (x, up, down), (0, None, None)


def ray_march(rng: np.random.Generator, n: int = 262_144) -> Any:
    directions = np.column_stack([rng.uniform(-1, 1, (n, 2)), np.ones(n)]).astype(f32)
    spheres = np.array([[0, 0, 4, 1], [-2, 0.5, 5, 1.2], [1.8, -0.4, 3, 0.6], [1, 2, 6, 0.8]], f32)
    return (directions, spheres), (0, None)


def interpolate(rng: np.random.Generator, n: int = 1_000_000) -> Any:
    knots = np.cumsum(rng.uniform(0.1, 1, 1000)).astype(f32)
    return (rng.uniform(-20, knots[-1] + 20, n).astype(f32), knots, rng.normal(0, 1, 1000).astype(f32)), (0, None, None)


NAMES = "piecewise escape_time kepler scalar_loop line_search sinkhorn routed_mlp ray_march interpolate".split()


def make(name: str, samples: int | None = None) -> Any:
    """Return (arrays, in_dims) for one workload, at its usual batch size unless another is given."""
    return globals()[name](np.random.default_rng(0), *([] if samples is None else [samples]))


def uneven_sinkhorn(rng: np.random.Generator, n: int) -> Any:
    """The cost is not symmetric, so that a transposed gradient shows."""
    (a, b, cost), in_dims = sinkhorn(rng, n)
    return (a, b, (cost + rng.uniform(0, 0.01, cost.shape)).astype(f32)), in_dims


def halting(rng: np.random.Generator, n: int) -> Any:
    w_in, w_state = (rng.normal(0, 0.25, (16, 16)).astype(f32) for _ in range(2))
    w_halt = rng.normal(0, 0.3, 16).astype(f32)
    return (rng.normal(0, 1, (n, 16)).astype(f32), w_in, w_state, w_halt), (0, None, None, None)


def long_loop(samples: int, trips: int) -> Any:
    """Return what `make_training` does."""
    x = np.random.default_rng(0).uniform(0, 1, samples).astype(f32)
    return (x, np.full(samples, trips, np.int32), np.array(2, f32)), (0, 0, None), (2,)


class Training(NamedTuple):
    draw: Callable[[np.random.Generator, int], Any]
    samples: int
    wanted: tuple[int, ...]  # The arguments that need gradients.


TRAINING = {
    "piecewise": Training(piecewise, 7 << 20, (0,)),
    "kepler": Training(kepler, 1 << 20, (0, 1)),
    "sinkhorn": Training(uneven_sinkhorn, 1 << 12, (2,)),
    "halting": Training(halting, 1 << 14, (1, 2, 3)),
}


def make_training(name: str, samples: int) -> Any:
    """Return (arrays, in_dims, wanted) for one training workload."""
    return *TRAINING[name].draw(np.random.default_rng(0), samples), TRAINING[name].wanted


def gamma(rng: np.random.Generator, n: int = 1 << 22) -> Any:
    return (rng.uniform(0.3, 5, n).astype(f32),), (0,)


def photon(rng: np.random.Generator, n: int = 1 << 18) -> Any:
    return (rng.uniform(0.85, 0.99, n).astype(f32), rng.uniform(2, 10, n).astype(f32)), (0, 0)


RANDOM = ["gamma", "photon"]
