"""The workloads rewritten as allocation-free Numba loops, one `prange` over the batch."""

from typing import Any

import numpy as np
from numba import njit, prange

f32 = np.float32
OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}
inner, outer = njit(**OPTIONS), njit(parallel=True, **OPTIONS)


@outer
def piecewise(xs: Any) -> Any:
    out = np.empty_like(xs)
    for k in prange(len(xs)):
        x = xs[k]
        if x < -3 or x > 3:
            out[k] = np.log(abs(x)) + f32(1)
        elif x < -1:
            out[k] = np.exp(x) - f32(1)
        elif x < 1:
            out[k] = x * x * (f32(3) - f32(2) * x)
        else:
            out[k] = np.sqrt(x)
    return out


@outer
def escape_time(cr: Any, ci: Any) -> Any:
    out = np.empty(len(cr), np.int32)
    for k in prange(len(cr)):
        zr, zi, n = f32(0), f32(0), 0
        while n < 500 and zr * zr + zi * zi <= f32(4):
            zr, zi = zr * zr - zi * zi + cr[k], f32(2) * zr * zi + ci[k]
            n += 1
        out[k] = n
    return out


@outer
def kepler(mean_anomaly: Any, e: Any) -> Any:
    out = np.empty_like(e)
    for k in prange(len(e)):
        anomaly = np.pi if e[k] > 0.8 else mean_anomaly[k]
        for _ in range(50):
            step = (anomaly - e[k] * np.sin(anomaly) - mean_anomaly[k]) / (1 - e[k] * np.cos(anomaly))
            anomaly -= step
            if abs(step) < 1e-12:
                break
        out[k] = anomaly
    return out


@outer
def scalar_loop(shape: Any, x: Any, steps: Any) -> Any:
    out = np.empty_like(x)
    for k in prange(len(x)):
        a = shape[k]
        term = f32(1) / a
        total = term
        for _ in range(steps[k]):
            a += f32(1)
            term = term * x[k] / a
            total += term
            if term < total * f32(1e-7):
                break
        out[k] = total
    return out


@njit(inline="always", **OPTIONS)
def rosenbrock(x: Any, grad: Any) -> Any:
    value, carry = f32(0), f32(0)
    for i in range(7):
        bend = x[i + 1] - x[i] * x[i]
        value += f32(100) * bend * bend + (f32(1) - x[i]) * (f32(1) - x[i])
        grad[i] = f32(-400) * x[i] * bend - f32(2) * (f32(1) - x[i]) + carry
        carry = f32(200) * bend
    grad[7] = carry
    return value


@inner
def search_rows(xs: Any, out: Any) -> Any:
    g0, g, y = np.empty(8, f32), np.empty(8, f32), np.empty(8, f32)
    for k in range(len(xs)):
        x = xs[k]
        f0, slope0 = rosenbrock(x, g0), f32(0)
        for i in range(8):
            slope0 -= g0[i] * g0[i]
        low, high, t = f32(0), f32(-1), f32(1)
        for _ in range(40):
            for i in range(8):
                y[i] = x[i] - t * g0[i]
            f, slope = rosenbrock(y, g), f32(0)
            for i in range(8):
                slope -= g[i] * g0[i]
            if f > f0 + f32(1e-4) * t * slope0 or slope > f32(-0.1) * slope0:
                high = t
            elif slope < f32(0.1) * slope0:
                low = t
            else:
                break
            t = f32(2) * low if high < 0 else f32(0.5) * (low + high)
        out[k] = t


@outer
def line_search(xs: Any) -> Any:
    out = np.empty(len(xs), f32)
    for c in prange((len(xs) + 255) // 256):
        search_rows(xs[c * 256 : c * 256 + 256], out[c * 256 : c * 256 + 256])
    return out


@njit(inline="always", **OPTIONS)
def matvec(m: Any, x: Any, y: Any) -> Any:
    for i in range(16):
        y[i] = 0
    for j in range(16):
        xj = x[j]
        for i in range(16):
            y[i] += m[j, i] * xj


@inner
def sinkhorn_rows(a: Any, b: Any, kernel: Any, transposed: Any, weighted: Any, out: Any) -> Any:
    u, v, s = np.empty(16, f32), np.empty(16, f32), np.empty(16, f32)
    for k in range(len(a)):
        u[:] = 1
        for _ in range(1000):
            matvec(kernel, u, s)
            for i in range(16):
                v[i] = b[k, i] / s[i]
            matvec(transposed, v, s)
            for i in range(16):
                u[i] = a[k, i] / s[i]
            matvec(kernel, u, s)
            error = f32(0)
            for i in range(16):
                error += abs(v[i] * s[i] - b[k, i])
            if error < 1e-4:
                break
        matvec(weighted, v, s)
        out[k] = (u * s).sum()


@outer
def sinkhorn(a: Any, b: Any, cost: Any) -> Any:
    kernel = np.exp(-cost / f32(0.02))
    transposed, weighted, out = kernel.T.copy(), (kernel * cost).T.copy(), np.empty(len(a), f32)
    for c in prange((len(a) + 63) // 64):
        lo, hi = c * 64, c * 64 + 64
        sinkhorn_rows(a[lo:hi], b[lo:hi], kernel, transposed, weighted, out[lo:hi])
    return out


@outer
def ray_march(directions: Any, spheres: Any) -> Any:
    out = np.full(len(directions), f32(-1))
    for k in prange(len(directions)):
        x, y, z = directions[k, 0], directions[k, 1], directions[k, 2]
        length, t = np.sqrt(x * x + y * y + z * z), f32(0)
        x, y, z = x / length, y / length, z / length
        for _ in range(128):
            gap = y * t + f32(1)
            for s in range(len(spheres)):
                a, b, c = x * t - spheres[s, 0], y * t - spheres[s, 1], z * t - spheres[s, 2]
                gap = min(gap, np.sqrt(a * a + b * b + c * c) - spheres[s, 3])
            if gap < 1e-3:
                out[k] = t
                break
            t += gap
            if t > 20:
                break
    return out


@outer
def interpolate(xs: Any, knots: Any, values: Any) -> Any:
    out = np.empty_like(xs)
    for k in prange(len(xs)):
        x, low, high = xs[k], 0, len(knots) - 1
        if x <= knots[low]:
            out[k] = values[low]
        elif x >= knots[high]:
            out[k] = values[high]
        else:
            while high - low > 1:
                middle = (low + high) // 2
                if knots[middle] <= x:
                    low = middle
                else:
                    high = middle
            out[k] = values[low] + (x - knots[low]) / (knots[high] - knots[low]) * (values[high] - values[low])
    return out


def prepare(name: str, arrays: Any, in_dims: Any) -> Any:
    kernel = globals().get(name)
    return kernel and (lambda: kernel(*arrays))
