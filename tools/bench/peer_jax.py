"""The workloads rewritten with lax.cond and lax.while_loop, run as jit(vmap(f))."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

jax.config.update("jax_enable_x64", True)


def piecewise(x: Any) -> Any:
    branch = jnp.where(jnp.abs(x) > 3, 0, jnp.where(x < -1, 1, jnp.where(x < 1, 2, 3)))
    arms = [lambda: jnp.log(jnp.abs(x)) + 1, lambda: jnp.exp(x) - 1, lambda: x * x * (3 - 2 * x), lambda: jnp.sqrt(x)]
    return jnp.select([branch == k for k in range(3)], [arm() for arm in arms[:3]], arms[3]())


def escape_time(cr: Any, ci: Any) -> Any:
    def more(s: Any) -> Any:
        return (s[2] < 500) & (s[0] * s[0] + s[1] * s[1] <= 4)

    def step(s: Any) -> Any:
        return s[0] * s[0] - s[1] * s[1] + cr, 2 * s[0] * s[1] + ci, s[2] + 1

    return lax.while_loop(more, step, (jnp.zeros_like(cr), jnp.zeros_like(ci), jnp.int32(0)))[2]


def kepler(mean_anomaly: Any, e: Any) -> Any:
    def step(s: Any) -> Any:
        delta = (s[0] - e * jnp.sin(s[0]) - mean_anomaly) / (1 - e * jnp.cos(s[0]))
        return s[0] - delta, s[1] + 1, jnp.abs(delta) < 1e-12

    start = jnp.where(e > 0.8, jnp.pi, mean_anomaly), jnp.int32(0), False
    return lax.while_loop(lambda s: (s[1] < 50) & ~s[2], step, start)[0]


def scalar_loop(a: Any, x: Any, steps: Any) -> Any:
    def step(s: Any) -> Any:
        a = s[0] + 1
        term = s[1] * x / a
        return a, term, s[2] + term, s[3] + 1, term < (s[2] + term) * 1e-7

    return lax.while_loop(lambda s: (s[3] < steps) & ~s[4], step, (a, 1 / a, 1 / a, jnp.int32(0), False))[2]


def rosenbrock(x: Any) -> Any:
    head = x[:-1]
    bend = x[1:] - head * head
    grad = jnp.pad(-400 * head * bend - 2 * (1 - head), (0, 1)) + jnp.pad(200 * bend, (1, 0))
    return (100 * bend * bend + (1 - head) * (1 - head)).sum(), grad


def line_search(x: Any) -> Any:
    f0, g0 = rosenbrock(x)
    slope0 = -(g0 * g0).sum()

    def step(s: Any) -> Any:
        low, high, t, i, _ = s
        f, g = rosenbrock(x - t * g0)
        slope = -(g * g0).sum()
        far = (f > f0 + 1e-4 * t * slope0) | (slope > -0.1 * slope0)
        near = ~far & (slope < 0.1 * slope0)
        high, low, done = jnp.where(far, t, high), jnp.where(near, t, low), ~far & ~near
        return low, high, jnp.where(done, t, jnp.where(high < 0, 2 * low, 0.5 * (low + high))), i + 1, done

    one = jnp.ones_like(f0)
    return lax.while_loop(lambda s: (s[3] < 40) & ~s[4], step, (0 * one, -one, one, jnp.int32(0), False))[2]


def sinkhorn(a: Any, b: Any, cost: Any) -> Any:
    kernel = jnp.exp(-cost / 0.02)

    def step(s: Any) -> Any:
        v = b / (s[0] @ kernel)
        u = a / (kernel @ v)
        return u, v, s[2] + 1, jnp.abs(v * (u @ kernel) - b).sum() < 1e-4

    start = jnp.ones_like(a), jnp.ones_like(b), jnp.int32(0), False
    u, v, _, _ = lax.while_loop(lambda s: (s[2] < 1000) & ~s[3], step, start)
    return u @ ((kernel * cost) @ v)


def routed_mlp(x: Any, up: Any, down: Any) -> Any:
    # Under vmap, lax.switch would copy the weights once per sample; select is the faster spelling.
    arms = [jax.nn.relu(x @ up[k]) @ down[k] for k in range(4)]
    return jnp.where(x[0] > 0, jnp.where(x[1] > 0, arms[0], arms[1]), jnp.where(x[1] > 0, arms[2], arms[3]))


def ray_march(direction: Any, spheres: Any) -> Any:
    def step(s: Any) -> Any:
        point = unit * s[0]
        gap = jnp.minimum((jnp.linalg.norm(point - spheres[:, :3], axis=1) - spheres[:, 3]).min(), point[1] + 1)
        return jnp.where(gap < 1e-3, s[0], s[0] + gap), s[1] + 1, gap < 1e-3

    unit, start = direction / jnp.linalg.norm(direction), (jnp.float32(0), jnp.int32(0), False)
    t, _, hit = lax.while_loop(lambda s: (s[1] < 128) & ~s[2] & (s[0] <= 20), step, start)
    return jnp.where(hit, t, -1)


def interpolate(x: Any, knots: Any, values: Any) -> Any:
    return jnp.interp(x, knots, values)


def prepare(name: str, arrays: Any, in_dims: Any) -> Any:
    batched = jax.jit(jax.vmap(globals()[name], in_dims))
    arrays = [jnp.asarray(a) for a in arrays]
    return lambda: batched(*arrays).block_until_ready()
