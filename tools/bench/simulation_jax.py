"""The random workloads as one lax.while_loop over the whole batch, which draws for all samples on each trip."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, random


def masked_loop(key: Any, step: Any, state: tuple[Any, ...]) -> Any:
    """Runs `step(key, *state) -> (state, keep_going)` until every sample has stopped."""

    def trip(carry: Any) -> Any:
        (key, own), active, old = random.split(carry[0]), carry[1], carry[2]
        new, more = step(own, *old)
        return key, active & more, tuple(jnp.where(active, a, b) for a, b in zip(new, old, strict=True))

    return lax.while_loop(lambda carry: carry[1].any(), trip, (key, jnp.ones(state[0].shape, bool), state))[2]


def gamma(key: Any, shape: Any) -> Any:
    def step(key: Any, _: Any) -> Any:
        u, w = random.uniform(key, (2, len(shape)), jnp.float32)
        x = math.sqrt(2) * lax.erf_inv(2 * w - 1)
        v = (1 + lax.rsqrt(9 * d) * x) ** 3
        return (v,), ~((v > 0) & (jnp.log(u) < 0.5 * x * x + d * (1 - v + jnp.log(v))))

    d, (key, other) = jnp.where(shape < 1, shape + 2 / 3, shape - 1 / 3), random.split(key)
    boost = random.uniform(other, shape.shape, jnp.float32) ** (1 / shape)
    return d * masked_loop(key, step, (jnp.ones_like(shape),))[0] * jnp.where(shape < 1, boost, 1)


def photon(key: Any, albedo: Any, radius: Any) -> Any:
    def step(key: Any, x: Any, y: Any, z: Any, weight: Any) -> Any:
        u = random.uniform(key, (4, len(x)), jnp.float32)
        cos, angle, length = 2 * u[0] - 1, 2 * math.pi * u[1], -jnp.log(1 - u[2])
        across = length * jnp.sqrt(1 - cos * cos)
        x, y, z = x + across * jnp.cos(angle), y + across * jnp.sin(angle), z + length * cos
        inside, dimmed = x * x + y * y + z * z <= radius * radius, weight * albedo
        weight = jnp.where(inside, jnp.where(dimmed < 0.1, 4 * dimmed * (u[3] < 0.25), dimmed), weight)
        return (x, y, z, weight), inside & (weight > 0)

    zero = jnp.zeros_like(albedo)
    return masked_loop(key, step, (zero, zero, zero, zero + 1))[3]


def prepare(name: str, arrays: Any) -> Any:
    compiled = jax.jit(lambda seed, *arguments: globals()[name](random.key(seed), *arguments))
    arrays, seeds = [jnp.asarray(a) for a in arrays], itertools.count()
    return lambda: compiled(next(seeds), *arrays).block_until_ready()
