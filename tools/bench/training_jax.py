"""The training workloads for JAX: jit(vmap(f)), with the batch sharded over one CPU device for each core.

A device takes its share block by block, so that residuals stay in the cache and a block stops with its own slowest
sample. A GPU takes all as one block. Reverse mode needs a bounded loop. It gets a masked, checkpointed scan that skips
the trips which no sample of the block takes, and is only as long as the batch needs. That is counted before timing,
which favours this peer.
"""

import itertools
import math
import os
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BLOCK = 1024
CORES = len(os.sched_getaffinity(0))
jax.config.update("jax_num_cpu_devices", CORES)
jax.config.update("jax_enable_x64", True)


def select(keep: Any, new: Any, old: Any) -> Any:
    return jax.tree.map(partial(jnp.where, keep), new, old)


def bounded_loop(trips: int, step: Any, state: Any, limit: int) -> Any:
    """Run `step(state) -> (state, keep_going)` until it stops, and return the state. `trips` obeys `limit` already."""

    def masked(state: Any, active: Any) -> Any:
        new, more = step(state)
        return select(active, new, state), active & more

    def trip(carry: Any, _: Any) -> Any:
        return lax.cond(lax.pmax(carry[1], "block"), masked, lambda *carry: carry, *carry), None

    return lax.scan(jax.checkpoint(trip, prevent_cse=False), (state, True), length=trips)[0][0]


def count_trips(workload: Any, *args: Any) -> Any:
    trips = 0

    def loop(step: Any, state: Any, limit: int) -> Any:
        nonlocal trips
        start = state, True, 0
        state, _, trips = lax.while_loop(lambda c: c[1] & (c[2] < limit), lambda c: (*step(c[0]), c[2] + 1), start)
        return state

    workload(loop, *args)
    return trips


def piecewise(loop: Any, x: Any) -> Any:
    # The maxima keep the arms that are not taken from putting NaN in the gradient.
    inner = jnp.where(x < -1, jnp.exp(x) - 1, jnp.where(x < 1, x * x * (3 - 2 * x), jnp.sqrt(jnp.maximum(x, 0.5))))
    return jnp.where(jnp.abs(x) > 3, jnp.log(jnp.maximum(jnp.abs(x), 1)) + 1, inner)


def kepler(loop: Any, mean_anomaly: Any, e: Any) -> Any:
    def step(anomaly: Any) -> Any:
        delta = (anomaly - e * jnp.sin(anomaly) - mean_anomaly) / (1 - e * jnp.cos(anomaly))
        return anomaly - delta, jnp.abs(delta) >= 1e-12

    return loop(step, jnp.where(e > 0.8, jnp.pi, mean_anomaly), 50)


def sinkhorn(loop: Any, a: Any, b: Any, cost: Any) -> Any:
    def step(s: Any) -> Any:
        v = b / (s[0] @ kernel)
        u = a / (v @ kernel.T)
        return (u, v), jnp.abs(v * (u @ kernel) - b).sum() >= 1e-4

    kernel = jnp.exp(-cost / 0.02)
    u, v = loop(step, (jnp.ones_like(a), jnp.ones_like(b)), 1000)
    return (u * (v @ (kernel * cost).T)).sum()


def halting(loop: Any, x: Any, w_in: Any, w_state: Any, w_halt: Any) -> Any:
    def step(s: Any) -> Any:
        state, mixed, remaining = s
        state = jnp.tanh(drive + state @ w_state)
        halt = jax.nn.sigmoid(state @ w_halt - 2)
        more = halt <= remaining - 0.01
        return (state, mixed + jnp.where(more, halt, remaining) * state, remaining - halt), more

    drive = x @ w_in
    _, mixed, _ = loop(step, (jnp.zeros_like(x), jnp.zeros_like(x), jnp.float32(1)), 32)
    return jnp.square(mixed - x).sum()


def prepare(name: str, arrays: Any, in_dims: Any, wanted: Any) -> Any:
    def run_block(args: Any) -> Any:
        def batched(chosen: Any) -> Any:
            sample = partial(workload, partial(bounded_loop, trips))
            return jax.vmap(sample, in_dims, axis_name="block")(*(chosen.get(k, a) for k, a in enumerate(args)))

        values, pull = jax.vjp(batched, {k: args[k] for k in wanted})
        (gradients,) = pull(jnp.ones_like(values))
        return values, *(gradients[k] for k in wanted)

    def run_share(*args: Any) -> Any:
        def run(row: Any) -> Any:
            return run_block([a if piece is None else piece for a, piece in zip(args, row, strict=True)])

        pieces = [
            None if d is None else a.reshape(blocks, -1, *a.shape[1:]) for a, d in zip(args, in_dims, strict=True)
        ]
        results = lax.map(run, pieces)
        return [
            lax.psum(r.sum(0), "cores") if d is None else lax.collapse(r, 0, 2)
            for r, d in zip(results, out_dims, strict=True)
        ]

    def spec(dim: int | None) -> Any:
        return PartitionSpec() if dim is None else PartitionSpec("cores")

    workload, count, out_dims = globals()[name], len(arrays[0]), [0, *(in_dims[k] for k in wanted)]
    trips = int(jax.jit(jax.vmap(partial(count_trips, workload), in_dims))(*arrays).max())
    cores = max(c for c in range(1, CORES + 1) if count % c == 0)
    blocks = next(b for b in itertools.count(math.ceil(count / cores / BLOCK)) if count // cores % b == 0)
    if jax.default_backend() != "cpu":
        cores = blocks = 1
    mesh = Mesh(jax.devices()[:cores], ("cores",))
    specs = {"in_specs": tuple(map(spec, in_dims)), "out_specs": [*map(spec, out_dims)]}
    sharded = jax.jit(jax.shard_map(run_share, mesh=mesh, check_vma=False, **specs))
    arrays = [jax.device_put(a, NamedSharding(mesh, spec(d))) for a, d in zip(arrays, in_dims, strict=True)]
    return lambda: jax.block_until_ready(sharded(*arrays))
