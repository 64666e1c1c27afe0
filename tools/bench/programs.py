"""The benchmark workloads, each written for ONE sample with ordinary `if` and `while`."""

import math

import torch
from torch import Tensor


def piecewise(x: Tensor) -> Tensor:
    if x < -3 or x > 3:
        return torch.log(torch.abs(x)) + 1.0
    if x < -1:
        return torch.exp(x) - 1.0
    if x < 1:
        return x * x * (3.0 - 2.0 * x)
    return torch.sqrt(x)


def escape_time(cr: Tensor, ci: Tensor) -> Tensor:
    zr = torch.zeros_like(cr)
    zi = torch.zeros_like(ci)
    n = torch.zeros_like(cr, dtype=torch.int32)
    while n < 500 and zr * zr + zi * zi <= 4.0:
        zr, zi = zr * zr - zi * zi + cr, 2.0 * zr * zi + ci
        n = n + 1
    return n


def kepler(mean_anomaly: Tensor, e: Tensor) -> Tensor:
    anomaly = mean_anomaly
    if e > 0.8:
        anomaly = torch.full_like(e, 3.141592653589793)
    for _ in range(50):
        step = (anomaly - e * torch.sin(anomaly) - mean_anomaly) / (1.0 - e * torch.cos(anomaly))
        anomaly = anomaly - step
        if torch.abs(step) < 1e-12:
            break
    return anomaly


def scalar_loop(a: Tensor, x: Tensor, steps: Tensor) -> Tensor:
    """The incomplete gamma series, with a step count per sample."""
    term = 1.0 / a
    total = term
    for _ in range(int(steps)):
        a = a + 1.0
        term = term * x / a
        total = total + term
        if term < total * 1e-7:
            break
    return total


def rosenbrock(x: Tensor) -> tuple[Tensor, Tensor]:
    head = x[:-1]
    bend = x[1:] - head * head
    zero = torch.zeros_like(x[:1])
    grad = torch.cat([-400.0 * head * bend - 2.0 * (1.0 - head), zero]) + torch.cat([zero, 200.0 * bend])
    return (100.0 * bend * bend + (1.0 - head) * (1.0 - head)).sum(), grad


def line_search(x: Tensor) -> Tensor:
    """A step along the steepest descent that meets the strong Wolfe conditions, by bisection."""
    f0, g0 = rosenbrock(x)
    slope0 = -torch.dot(g0, g0)
    low = torch.zeros_like(f0)
    high = torch.full_like(f0, -1.0)
    t = torch.ones_like(f0)
    for _ in range(40):
        f, g = rosenbrock(x - t * g0)
        slope = -torch.dot(g, g0)
        if f > f0 + 1e-4 * t * slope0 or slope > -0.1 * slope0:
            high = t
        elif slope < 0.1 * slope0:
            low = t
        else:
            break
        t = 2.0 * low if high < 0 else 0.5 * (low + high)
    return t


def sinkhorn(a: Tensor, b: Tensor, cost: Tensor) -> Tensor:
    kernel = torch.exp(-cost / 0.02)
    u = torch.ones_like(a)
    v = torch.ones_like(b)
    for _ in range(1000):
        v = b / (u @ kernel)
        u = a / (kernel @ v)
        if torch.abs(v * (u @ kernel) - b).sum() < 1e-4:
            break
    return torch.dot(u, (kernel * cost) @ v)


def routed_mlp(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """Four costly branches, of which each sample needs one."""
    if x[0] > 0:
        if x[1] > 0:
            return torch.relu(x @ up[0]) @ down[0]
        return torch.relu(x @ up[1]) @ down[1]
    if x[1] > 0:
        return torch.relu(x @ up[2]) @ down[2]
    return torch.relu(x @ up[3]) @ down[3]


def ray_march(direction: Tensor, spheres: Tensor) -> Tensor:
    """The distance along a ray from the origin to the first of some spheres or a floor; -1 if it meets nothing."""
    direction = direction / direction.norm()
    t = torch.zeros_like(direction[0])
    for _ in range(128):
        point = direction * t
        gap = torch.minimum(((point - spheres[:, :3]).norm(2, 1) - spheres[:, 3]).min(), point[1] + 1.0)
        if gap < 1e-3:
            return t
        t = t + gap
        if t > 20.0:
            break
    return torch.full_like(t, -1.0)


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Linear interpolation in a shared table, by bisection."""
    low, high = 0, knots.size(0) - 1
    if x <= knots[low]:
        return values[low]
    if x >= knots[high]:
        return values[high]
    while high - low > 1:
        middle = (low + high) // 2
        if knots[middle] <= x:
            low = middle
        else:
            high = middle
    return values[low] + (x - knots[low]) / (knots[high] - knots[low]) * (values[high] - values[low])


def halting(x: Tensor, w_in: Tensor, w_state: Tensor, w_halt: Tensor) -> Tensor:
    """Adaptive computation time: a recurrent cell runs until its halting probabilities add up to one."""
    drive = x @ w_in
    state = torch.zeros_like(drive)
    mixed = torch.zeros_like(drive)
    remaining = torch.ones_like(x[0])
    for _ in range(32):
        state = torch.tanh(drive + state @ w_state)
        halt = torch.sigmoid(torch.dot(state, w_halt) - 2.0)
        if halt > remaining - 0.01:
            mixed = mixed + remaining * state
            break
        mixed = mixed + halt * state
        remaining = remaining - halt
    return torch.dot(mixed - x, mixed - x)


def long_loop(x: Tensor, steps: Tensor, weight: Tensor) -> Tensor:
    """Euler's method for a fall against drag, with a step count per sample."""
    taken = torch.zeros_like(steps)
    while taken < steps:
        x = x + 1e-6 * (weight - x * x)
        taken = taken + 1
    return x


def gamma(shape: Tensor) -> Tensor:
    """A gamma variate by Marsaglia and Tsang's rejection method."""
    d = shape - 1 / 3
    if shape < 1:
        d = d + 1.0
    c = torch.rsqrt(9.0 * d)
    v = torch.ones_like(shape)
    while True:
        x = torch.randn_like(shape)
        v = (1.0 + c * x) ** 3
        if v > 0:
            u = torch.rand_like(shape)
            if u < 1.0 - 0.0331 * (x * x) * (x * x) or torch.log(u) < 0.5 * x * x + d * (1.0 - v + torch.log(v)):
                break
    if shape < 1:
        return d * v * torch.rand_like(shape) ** (1.0 / shape)
    return d * v


def photon(albedo: Tensor, radius: Tensor) -> Tensor:
    """The weight with which a photon leaves a scattering ball, or 0 if it loses at Russian roulette."""
    position = torch.zeros(3)
    weight = torch.ones_like(albedo)
    while weight > 0:
        u = torch.rand(3)
        cos, angle = 2.0 * u[0] - 1.0, 2.0 * math.pi * u[1]
        sin = torch.sqrt(1.0 - cos * cos)
        direction = torch.stack([sin * torch.cos(angle), sin * torch.sin(angle), cos])
        position = position - torch.log(1.0 - u[2]) * direction
        if torch.dot(position, position) > radius * radius:
            break
        weight = weight * albedo
        if weight < 0.1:
            weight = 4.0 * weight if torch.rand_like(weight) < 0.25 else torch.zeros_like(weight)
    return weight


# These take a vector of any length.


def gate(x: Tensor) -> Tensor:
    return torch.sin(x) * 2.0 if x.sum() > 0 else x * x - 1.0


def sharpen(x: Tensor) -> Tensor:
    """A softmax, at the first of four temperatures that gives it a mean above 1.5."""
    p = x.softmax(0)
    for _ in range(3):
        if p @ x > 1.5:
            break
        x = x * 1.25
        p = x.softmax(0)
    return p


def running_max(x: Tensor) -> Tensor:
    y = x.clone()
    for i in range(1, y.size(0)):
        if y[i] < y[i - 1]:
            y[i] = y[i - 1]
    return y


def shrink(x: Tensor) -> Tensor:
    """Little arithmetic for the memory that it moves."""
    for _ in range(8):
        if x.abs().mean() < 0.35:
            break
        x = x * 0.8 - 0.01 * x.mean()
    return x
