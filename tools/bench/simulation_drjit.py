"""The random workloads for Dr.Jit's LLVM back end: symbolic loops, frozen so that a call does not trace."""

import itertools
from typing import Any

import drjit as dr
from drjit.llvm import PCG32, Array3f, Bool, Float, UInt64


def loop(step: Any, state: Any) -> Any:
    """Runs `step(*state) -> (state, goes_on)` until it stops."""
    return dr.while_loop((state, Bool(True)), lambda _, more: more, lambda state, _: step(*state))[0]


def gamma(rng: Any, shape: Any) -> Any:
    def step(rng: Any, _: Any) -> Any:
        x = rng.next_float32_normal()
        v = dr.power(1 + c * x, 3)
        return (rng, v), ~((v > 0) & (dr.log(rng.next_float32()) < 0.5 * x * x + d * (1 - v + dr.log(v))))

    d = dr.select(shape < 1, shape + 2 / 3, shape - 1 / 3)
    c = dr.rsqrt(9 * d)
    rng, v = loop(step, (rng, Float(1)))
    return d * v * dr.select(shape < 1, dr.power(rng.next_float32(), dr.rcp(shape)), 1)


def photon(rng: Any, albedo: Any, radius: Any) -> Any:
    def step(rng: Any, position: Any, weight: Any) -> Any:
        cos, (sin_angle, cos_angle) = 2 * rng.next_float32() - 1, dr.sincos(dr.two_pi * rng.next_float32())
        sin = dr.sqrt(1 - cos * cos)
        position = position - dr.log(1 - rng.next_float32()) * Array3f(sin * cos_angle, sin * sin_angle, cos)
        inside, dimmed = dr.squared_norm(position) <= radius * radius, weight * albedo
        survivor = dr.select(rng.next_float32() < 0.25, 4 * dimmed, 0)
        weight = dr.select(inside, dr.select(dimmed < 0.1, survivor, dimmed), weight)
        return (rng, position, weight), inside & (weight > 0)

    return loop(step, (rng, Array3f(0), Float(1)))[2]


def generator(seed: Any, count: int) -> Any:
    """A PCG32 for each sample. Neighbouring seeds give related streams, so they are scrambled first."""
    state = (dr.arange(UInt64, count) + seed) * 0x9E3779B97F4A7C15
    rng = PCG32()
    rng.seed((state ^ (state >> 32)) * 0xD1342543DE82EF95)
    return rng


def prepare(name: str, arrays: Any) -> Any:
    def call() -> Any:
        draws = frozen(dr.opaque(UInt64, next(seeds)), args)
        dr.eval(draws)
        dr.sync_thread()
        return draws

    workload, count = globals()[name], len(arrays[0])
    args, seeds = [Float(a) for a in arrays], itertools.count(1, count)
    frozen = dr.freeze(lambda seed, args: workload(generator(seed, count), *args))
    return call
