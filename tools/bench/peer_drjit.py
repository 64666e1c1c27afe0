"""The workloads rewritten for Dr.Jit's LLVM back end, with symbolic loops."""

from typing import Any

import drjit as dr
import numpy as np
from drjit.llvm import Bool, Float, Float64, Int


def piecewise(x: Any) -> Any:
    inner = dr.select(x < -1, dr.exp(x) - 1, dr.select(x < 1, x * x * (3 - 2 * x), dr.sqrt(x)))
    return dr.select(abs(x) > 3, dr.log(abs(x)) + 1, inner)


def escape_time(cr: Any, ci: Any) -> Any:
    return dr.while_loop(
        (Float(0), Float(0), Int(0)),
        lambda zr, zi, n: (n < 500) & (zr * zr + zi * zi <= 4),
        lambda zr, zi, n: (zr * zr - zi * zi + cr, 2 * zr * zi + ci, n + 1),
    )[2]


def kepler(mean_anomaly: Any, e: Any) -> Any:
    def step(anomaly: Any, i: Any, more: Any) -> Any:
        sin, cos = dr.sincos(anomaly)
        delta = (anomaly - e * sin - mean_anomaly) / (1 - e * cos)
        return anomaly - delta, i + 1, abs(delta) >= 1e-12

    start = dr.select(e > 0.8, Float64(dr.pi), mean_anomaly), Int(0), Bool(True)
    return dr.while_loop(start, lambda _, i, more: (i < 50) & more, step)[0]


def scalar_loop(a: Any, x: Any, steps: Any) -> Any:
    def step(a: Any, term: Any, total: Any, i: Any, more: Any) -> Any:
        term = term * x / (a + 1)
        return a + 1, term, total + term, i + 1, term >= (total + term) * 1e-7

    start = Float(a), 1 / a, 1 / a, Int(0), Bool(True)
    return dr.while_loop(start, lambda _a, _term, _total, i, more: (i < steps) & more, step)[2]


def dot(a: Any, b: Any) -> Any:
    total = a[0] * b[0]
    for p, q in zip(a[1:], b[1:], strict=False):
        total = dr.fma(p, q, total)
    return total


def rosenbrock(x: Any) -> Any:
    value, carry, grad = 0, 0, []
    for head, following in zip(x, x[1:], strict=False):
        bend = following - head * head
        value += 100 * bend * bend + (1 - head) * (1 - head)
        grad.append(-400 * head * bend - 2 * (1 - head) + carry)
        carry = 200 * bend
    return value, [*grad, carry]


def line_search(x: Any) -> Any:
    def step(low: Any, high: Any, t: Any, i: Any, more: Any) -> Any:
        f, g = rosenbrock([p - t * q for p, q in zip(x, g0, strict=False)])
        slope = -dot(g, g0)
        far = (f > f0 + 1e-4 * t * slope0) | (slope > -0.1 * slope0)
        near = ~far & (slope < 0.1 * slope0)
        high, low, more = dr.select(far, t, high), dr.select(near, t, low), far | near
        return low, high, dr.select(more, dr.select(high < 0, 2 * low, 0.5 * (low + high)), t), i + 1, more

    f0, g0 = rosenbrock(x)
    slope0, start = -dot(g0, g0), (Float(0), Float(-1), Float(1), Int(0), Bool(True))
    return dr.while_loop(start, lambda _low, _high, _t, i, more: (i < 40) & more, step)[2]


def sinkhorn(a: Any, b: Any, cost: Any) -> Any:
    def step(u: Any, v: Any, i: Any, more: Any) -> Any:
        v = [p / dot(u, column) for p, column in zip(b, kernel.T.tolist(), strict=False)]
        u = [p / dot(v, row) for p, row in zip(a, kernel.tolist(), strict=False)]
        error = sum(abs(q * dot(u, column) - p) for p, q, column in zip(b, v, kernel.T.tolist(), strict=False))
        return u, v, i + 1, error >= 1e-4

    kernel = np.exp(-cost / np.float32(0.02))  # Compiled in as constants, which favours this peer.
    start = [Float(1) for _ in a], [Float(1) for _ in b], Int(0), Bool(True)
    u, v, _, _ = dr.while_loop(start, lambda _u, _v, i, more: (i < 1000) & more, step)
    return dot(u, [dot(v, row) for row in (kernel * cost).tolist()])


def ray_march(direction: Any, spheres: Any) -> Any:
    def step(t: Any, i: Any, hit: Any) -> Any:
        point = [each * t for each in unit]
        gap = point[1] + 1
        for *centre, radius in spheres.tolist():  # Compiled in as constants, which favours this peer.
            offset = [p - c for p, c in zip(point, centre, strict=False)]
            gap = dr.minimum(gap, dr.sqrt(dot(offset, offset)) - radius)
        return dr.select(gap < 1e-3, t, t + gap), i + 1, gap < 1e-3

    length = dr.sqrt(dot(direction, direction))
    unit = [each / length for each in direction]
    t, _, hit = dr.while_loop((Float(0), Int(0), Bool(False)), lambda t, i, hit: (i < 128) & ~hit & (t <= 20), step)
    return dr.select(hit, t, -1)


def interpolate(x: Any, knots: Any, values: Any) -> Any:
    knots, values = Float(knots), Float(values)
    high = dr.binary_search(1, len(knots) - 1, lambda i: dr.gather(Float, knots, i) <= x)
    (x0, x1), (y0, y1) = ((dr.gather(Float, t, high - 1), dr.gather(Float, t, high)) for t in (knots, values))
    return y0 + dr.clip((x - x0) / (x1 - x0), 0, 1) * (y1 - y0)


def convert(array: Any) -> Any:
    if array.ndim > 1:
        return [convert(column.copy()) for column in array.T]
    return {"float32": Float, "float64": Float64, "int64": Int}[array.dtype.name](array)


def prepare(name: str, arrays: Any, in_dims: Any) -> Any:
    workload = globals().get(name)
    if workload is None:
        return None
    args = [a if d is None else convert(a) for a, d in zip(arrays, in_dims, strict=False)]
    return lambda: workload(*args).numpy()
