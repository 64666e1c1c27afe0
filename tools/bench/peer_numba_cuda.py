"""The workloads rewritten as Numba CUDA kernels, a thread for each sample."""

import math
from typing import Any

import numpy as np
from numba import cuda, float32

THREADS = 128


@cuda.jit
def piecewise(xs: Any, out: Any) -> None:
    k = cuda.grid(1)
    if k >= len(out):
        return
    x = xs[k]
    if abs(x) > float32(3):
        out[k] = math.log(abs(x)) + float32(1)
    elif x < float32(-1):
        out[k] = math.exp(x) - float32(1)
    elif x < float32(1):
        out[k] = x * x * (float32(3) - float32(2) * x)
    else:
        out[k] = math.sqrt(x)


@cuda.jit
def escape_time(crs: Any, cis: Any, out: Any) -> None:
    k = cuda.grid(1)
    if k >= len(out):
        return
    cr, ci, zr, zi, n = crs[k], cis[k], float32(0), float32(0), 0
    while n < 500 and zr * zr + zi * zi <= float32(4):
        zr, zi = zr * zr - zi * zi + cr, float32(2) * zr * zi + ci
        n += 1
    out[k] = n


@cuda.jit
def kepler(means: Any, es: Any, out: Any) -> None:
    k = cuda.grid(1)
    if k >= len(out):
        return
    mean, e = means[k], es[k]
    anomaly = math.pi if e > 0.8 else mean
    for _ in range(50):
        step = (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
        anomaly -= step
        if abs(step) < 1e-12:
            break
    out[k] = anomaly


@cuda.jit
def scalar_loop(starts: Any, xs: Any, steps: Any, out: Any) -> None:
    k = cuda.grid(1)
    if k >= len(out):
        return
    a, x = starts[k], xs[k]
    term = total = float32(1) / a
    for _ in range(steps[k]):
        a += float32(1)
        term = term * x / a
        total += term
        if term < total * float32(1e-7):
            break
    out[k] = total


@cuda.jit(device=True)
def rosenbrock(x: Any, gradient: Any) -> Any:
    value = carried = float32(0)
    for i in range(7):
        bend, rest = x[i + 1] - x[i] * x[i], float32(1) - x[i]
        value += float32(100) * bend * bend + rest * rest
        gradient[i] = float32(-400) * x[i] * bend - float32(2) * rest + carried
        carried = float32(200) * bend
    gradient[7] = carried
    return value


@cuda.jit(device=True)
def descent(a: Any, b: Any) -> Any:
    total = float32(0)
    for i in range(8):
        total -= a[i] * b[i]
    return total


@cuda.jit
def line_search(xs: Any, out: Any) -> None:
    k = cuda.grid(1)
    if k >= len(out):
        return
    x, y = cuda.local.array(8, float32), cuda.local.array(8, float32)
    g0, g = cuda.local.array(8, float32), cuda.local.array(8, float32)
    for i in range(8):
        x[i] = xs[k, i]
    f0 = rosenbrock(x, g0)
    slope0, low, high, t = descent(g0, g0), float32(0), float32(-1), float32(1)
    for _ in range(40):
        for i in range(8):
            y[i] = x[i] - t * g0[i]
        f = rosenbrock(y, g)
        slope = descent(g, g0)
        if f > f0 + float32(1e-4) * t * slope0 or slope > float32(-0.1) * slope0:
            high = t
        elif slope < float32(0.1) * slope0:
            low = t
        else:
            break
        t = float32(2) * low if high < 0 else float32(0.5) * (low + high)
    out[k] = t


@cuda.jit(device=True)
def column_sum(u: Any, matrix: Any, j: Any) -> Any:
    total = float32(0)
    for i in range(16):
        total += u[i] * matrix[i, j]
    return total


@cuda.jit
def sinkhorn(a: Any, b: Any, cost: Any, out: Any) -> None:
    matrix = cuda.shared.array((16, 16), float32)
    for i in range(cuda.threadIdx.x, 256, THREADS):
        matrix[i // 16, i % 16] = math.exp(-cost[i // 16, i % 16] / float32(0.02))
    cuda.syncthreads()
    k = cuda.grid(1)
    if k >= len(out):
        return
    u, v, sums = cuda.local.array(16, float32), cuda.local.array(16, float32), cuda.local.array(16, float32)
    for i in range(16):
        u[i] = 1
    for j in range(16):
        sums[j] = column_sum(u, matrix, j)
    for _ in range(1000):
        for j in range(16):
            v[j] = b[k, j] / sums[j]
        for i in range(16):
            row = float32(0)
            for j in range(16):
                row += matrix[i, j] * v[j]
            u[i] = a[k, i] / row
        error = float32(0)
        for j in range(16):
            sums[j] = column_sum(u, matrix, j)
            error += abs(v[j] * sums[j] - b[k, j])
        if error < float32(1e-4):
            break
    total = float32(0)
    for i in range(16):
        for j in range(16):
            total += u[i] * matrix[i, j] * cost[i, j] * v[j]
    out[k] = total


def prepare(name: str, arrays: Any, in_dims: Any) -> Any:
    if name not in globals():
        return None
    on_device = [cuda.to_device(array) for array in arrays]
    out = cuda.device_array(len(arrays[0]), np.int32 if name == "escape_time" else arrays[0].dtype)

    def run() -> Any:
        globals()[name][-(-len(out) // THREADS), THREADS](*on_device, out)
        cuda.synchronize()
        return out

    return run
