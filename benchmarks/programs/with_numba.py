"""The programs in Numba, with loops fused by hand. Each is compiled twice, with threads and without."""

import math

import numba
import numpy as np
from numba import float32 as f32
from numba import prange, uint32, uint64

# Unsigned indices spare Numba its test for negative ones.


def compiled(function, *, parallel):
    return numba.njit(function, parallel=parallel, fastmath=True, error_model="numpy")


def sparse_product(offsets, columns, values, x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        total = 0.0
        for j in range(uint32(offsets[i]), uint32(offsets[i + 1])):
            total += values[j] * x[uint32(columns[j])]
        out[i] = total
    return out


def conjugate_gradients(offsets, columns, values, b, steps):
    x, residual, direction, image, error = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b), (b * b).sum()
    for _ in range(steps):
        curvature = 0.0
        for i in prange(len(b)):
            total = 0.0
            for j in range(uint32(offsets[i]), uint32(offsets[i + 1])):
                total += values[j] * direction[uint32(columns[j])]
            image[i] = total
            curvature += total * direction[i]
        length, after = error / curvature, 0.0
        for i in prange(len(b)):
            x[i] += length * direction[i]
            residual[i] -= length * image[i]
            after += residual[i] * residual[i]
        ratio, error = after / error, after
        for i in prange(len(b)):
            direction[i] = residual[i] + ratio * direction[i]
    return x


def page_rank(offsets, sources, degrees, steps):
    n = len(degrees)
    rank, share = np.full(n, 1 / n, np.float32), np.empty(n, np.float32)
    for _ in range(steps):
        for i in prange(n):
            share[i] = rank[i] / degrees[i]
        for i in prange(n):
            total = f32(0)
            for j in range(uint32(offsets[i]), uint32(offsets[i + 1])):
                total += share[uint32(sources[j])]
            rank[i] = f32(0.15 / n) + f32(0.85) * total
    return rank


def n_body(places, speeds, masses, steps):
    places, speeds = places.T.copy(), speeds.T.copy()
    x, y, z = places[0], places[1], places[2]
    for _ in range(steps):
        for i in prange(len(masses)):
            ax, ay, az = f32(0), f32(0), f32(0)
            for j in range(len(masses)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                square = dx * dx + dy * dy + dz * dz + f32(0.1)
                strength = masses[j] / (square * math.sqrt(square))
                ax, ay, az = ax + dx * strength, ay + dy * strength, az + dz * strength
            speeds[0, i] += f32(0.01) * ax
            speeds[1, i] += f32(0.01) * ay
            speeds[2, i] += f32(0.01) * az
        for axis in range(3):
            for i in range(len(masses)):
                places[axis, i] += f32(0.01) * speeds[axis, i]
    return places.T.copy()


def k_means(points, centres, steps):
    (n, d), k = points.shape, len(centres)
    centres, labels = centres.copy(), np.empty(n, np.uint32)
    for _ in range(steps):
        for i in prange(n):
            best, least = 0, f32(1e30)
            for c in range(k):
                distance = f32(0)
                for j in range(d):
                    distance += (points[i, j] - centres[c, j]) ** 2
                if distance < least:
                    best, least = c, distance
            labels[i] = best
        sums, counts = np.zeros((k, d)), np.zeros(k)
        for i in range(n):
            counts[labels[i]] += 1
            for j in range(d):
                sums[labels[i], j] += points[i, j]
        for c in range(k):
            for j in range(d):
                centres[c, j] = sums[c, j] / max(counts[c], 1)
    return centres


def kalman_fit(hits, variances):
    out = np.empty(len(hits), np.float32)
    for i in prange(len(hits)):
        place, slope, a, b, c, misfit = hits[i, 0], f32(0), variances[i], f32(0), f32(1), f32(0)
        for j in range(1, hits.shape[1]):
            place, a, b, c = place + slope, a + f32(2) * b + c, b + c, c + f32(0.001)
            gap, weight = hits[i, j] - place, f32(1) / (a + variances[i])
            place, slope, misfit = place + a * weight * gap, slope + b * weight * gap, misfit + gap * gap * weight
            a, b, c = a - a * a * weight, b - a * b * weight, c - b * b * weight
        out[i] = misfit
    return out


def pathfinder(wall):
    costs, following = wall[0].copy(), wall[0].copy()
    for row in range(1, len(wall)):
        for j in prange(len(costs) - 2):
            middle, right = uint64(j + 1), uint64(j + 2)
            following[middle] = wall[uint64(row), middle] + min(min(costs[j], costs[middle]), costs[right])
        following[0] = wall[row, 0] + min(costs[0], costs[1])
        following[-1] = wall[row, -1] + min(costs[-2], costs[-1])
        costs, following = following, costs
    return costs


def black_scholes(spot, strike, years):
    out = np.empty_like(spot)
    for i in prange(len(spot)):
        spread = f32(0.3) * math.sqrt(years[i])
        upper = (math.log(spot[i] / strike[i]) + f32(0.065) * years[i]) / spread
        first = f32(0.5) + f32(0.5) * math.erf(upper * f32(0.70710678))
        second = f32(0.5) + f32(0.5) * math.erf((upper - spread) * f32(0.70710678))
        out[i] = spot[i] * first - strike[i] * math.exp(f32(-0.02) * years[i]) * second
    return out


def asian_option(shocks):
    n, m = shocks.shape
    payoffs = 0.0
    for i in prange(n):
        level, total = f32(0), f32(0)
        for j in range(m):
            level += f32(0.001) + f32(0.02) * shocks[i, j]
            total += math.exp(level)
        payoffs += max(100 * total / m - 100, 0.0)
    return payoffs / n


def oscillators(places, steps):
    places, speeds, total = places.copy(), np.zeros_like(places), places.sum()
    for _ in range(steps):
        mean, total = total / f32(len(places)), f32(0)
        for i in range(len(places)):
            speeds[i] += f32(0.001) * (mean - places[i] - places[i] * places[i] * places[i])
            places[i] += f32(0.001) * speeds[i]
            total += places[i]
    return places


def heat(plate, steps):
    u, v = plate.copy(), plate.copy()
    for _ in range(steps):
        for i in prange(len(u) - 2):
            for j in range(u.shape[1] - 2):
                v[i + 1, j + 1] = f32(0.25) * (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2])
        u, v = v, u
    return u


def event_energies(offsets, x, y):
    out = np.empty(len(offsets) - 1, np.float32)
    for i in prange(len(out)):
        total = f32(0)
        for j in range(uint32(offsets[i]), uint32(offsets[i + 1])):
            total += math.sqrt(x[j] * x[j] + y[j] * y[j])
        out[i] = total
    return out
