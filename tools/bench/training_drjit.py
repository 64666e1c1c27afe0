"""The training workloads for Dr.Jit's LLVM back end, with symbolic loops, and frozen so that a call does not trace.

Dr.Jit 1.1 does not differentiate a general symbolic loop in reverse, and its evaluated loops are slow. So one symbolic
loop records each trip's state, and another walks back and applies Dr.Jit's own reverse mode to one trip at a time.
Values and gradients come from one kernel, and no derivative is written by hand.
"""

from typing import Any

import drjit as dr
from drjit.llvm.ad import Bool, Float, Float64, UInt
from peer_drjit import dot


def rows(matrix: Any, width: int) -> Any:
    return [matrix[k : k + width] for k in range(0, len(matrix), width)]


def columns(matrix: Any, width: int) -> Any:
    return [matrix[k::width] for k in range(width)]


def leaves(values: Any, count: int) -> Any:
    """Copies that track gradients, each as wide as the batch so that no gradient is reduced before the end."""
    copies = [dr.detach(value) + dr.zeros(type(value), count) for value in values]
    dr.enable_grad(copies)
    return copies


def differentiate_loop(step: Any, finish: Any, state: Any, fixed: Any, trips: int) -> Any:
    """Return `finish(last state, fixed)`, and send its gradient back to what `state` and `fixed` were made from."""

    def forward(state: Any, more: Any, i: Any, tapes: Any) -> Any:
        for tape, value in zip(tapes, state, strict=True):
            tape[i] = value
        return *step(state, constants), i + 1, tapes

    def backward(d_state: Any, d_fixed: Any, i: Any, tapes: Any) -> Any:
        before, inner = leaves([tape[i - 1] for tape in tapes], count), leaves(constants, count)
        dr.backward_from(dot(step(before, inner)[0], d_state), dr.ADFlag.Default | dr.ADFlag.AllowNoGrad)
        return dr.grad(before), [d + dr.grad(leaf) for d, leaf in zip(d_fixed, inner, strict=True)], i - 1, tapes

    count, constants = dr.width(state, fixed), dr.detach(fixed)
    start = dr.detach(leaves(state, count)), Bool(True), dr.zeros(UInt, count)
    tapes = [dr.alloc_local(type(value), trips) for value in state]
    last, _, taken, tapes = dr.while_loop((*start, tapes), lambda _s, more, i, _t: more & (i < trips), forward)

    last, outer = leaves(last, count), leaves(constants, count)
    value = finish(last, outer)
    dr.backward_from(value)
    end = dr.grad(last), dr.grad(outer), taken, tapes
    d_state, d_fixed, _, _ = dr.while_loop(end, lambda _s, _f, i, _t: i > 0, backward)
    dr.backward_from(dot([*state, *fixed], [*d_state, *d_fixed]))
    return value


def piecewise(x: Any) -> Any:
    (x,) = x
    inner = dr.select(x < -1, dr.exp(x) - 1, dr.select(x < 1, x * x * (3 - 2 * x), dr.sqrt(x)))
    value = dr.select(abs(x) > 3, dr.log(abs(x)) + 1, inner)
    dr.backward_from(value)
    return value


def kepler(mean_anomaly: Any, e: Any) -> Any:
    def step(state: Any, fixed: Any) -> Any:
        (anomaly,), (mean_anomaly, e) = state, fixed
        sin, cos = dr.sincos(anomaly)
        delta = (anomaly - e * sin - mean_anomaly) / (1 - e * cos)
        return [anomaly - delta], abs(delta) >= 1e-12

    start = dr.select(e[0] > 0.8, Float64(dr.pi), mean_anomaly[0])
    return differentiate_loop(step, lambda state, _: state[0], [start], mean_anomaly + e, 50)


def sinkhorn(a: Any, b: Any, cost: Any) -> Any:
    def step(state: Any, kernel: Any) -> Any:
        v = [p / dot(state[:16], column) for p, column in zip(b, columns(kernel, 16), strict=True)]
        u = [p / dot(v, row) for p, row in zip(a, rows(kernel, 16), strict=True)]
        error = sum(abs(q * dot(u, column) - p) for p, q, column in zip(b, v, columns(kernel, 16), strict=True))
        return u + v, error >= 1e-4

    def finish(state: Any, kernel: Any) -> Any:
        weighted = [k * c for k, c in zip(kernel, cost, strict=True)]
        return dot(state[:16], [dot(state[16:], row) for row in rows(weighted, 16)])

    return differentiate_loop(step, finish, [Float(1)] * 32, [dr.exp(c * -50) for c in cost], 1000)


def halting(x: Any, w_in: Any, w_state: Any, w_halt: Any) -> Any:
    def step(carried: Any, fixed: Any) -> Any:
        (state, mixed, (remaining,)), (drive, w_halt, *w_state) = rows(carried, 16), rows(fixed, 16)
        state = [dr.tanh(d + dot(state, column)) for d, column in zip(drive, zip(*w_state, strict=True), strict=True)]
        halt = dr.rcp(1 + dr.exp(2 - dot(state, w_halt)))
        more = halt <= remaining - 0.01
        share = dr.select(more, halt, remaining)
        return [*state, *(dr.fma(share, s, m) for s, m in zip(state, mixed, strict=True)), remaining - halt], more

    def finish(carried: Any, _: Any) -> Any:
        error = [m - target for m, target in zip(carried[16:32], x, strict=True)]
        return dot(error, error)

    drive = [dot(x, column) for column in columns(w_in, 16)]
    return differentiate_loop(step, finish, [Float(0)] * 32 + [Float(1)], drive + w_halt + w_state, 32)


def convert(array: Any, in_dim: int | None) -> Any:
    """One Dr.Jit array for each element of a sample. Shared ones are opaque, since training changes them."""
    kind = {"float32": Float, "float64": Float64}[array.dtype.name]
    if in_dim is None:
        return [dr.opaque(kind, value) for value in array.ravel().tolist()]
    return [kind(column.copy()) for column in array.reshape(len(array), -1).T]


def total(gradients: Any) -> Any:
    sums = dr.zeros(Float, len(gradients))
    for k, gradient in enumerate(gradients):
        dr.scatter_add(sums, gradient, UInt(k), mode=dr.ReduceMode.Local)
    return sums


def prepare(name: str, arrays: Any, in_dims: Any, wanted: Any) -> Any:
    def train(args: Any) -> Any:
        args = [leaves(arg, count) if k in wanted else arg for k, arg in enumerate(args)]
        value = dr.detach(workload(*args))
        return value, *(total(dr.grad(args[k])) if in_dims[k] is None else dr.grad(args[k][0]) for k in wanted)

    def call() -> Any:
        results = frozen(args)
        dr.eval(results)
        dr.sync_thread()
        return results

    workload, count = globals()[name], len(arrays[0])
    args = [convert(a, d) for a, d in zip(arrays, in_dims, strict=True)]
    frozen = dr.freeze(train)
    return call
