"""The programs as array functions, written plainly and with no thought for the compiler."""

from operator import add

import lanewise as lw
from lanewise import Array, f32, f64, i32, i64

n, m, p, d, k, e = lw.sizes("n m p d k e")


@lw.parallel
def sparse_product(
    offsets: Array[i32, n + 1], columns: Array[i32, e], values: Array[f64, e], x: Array[f64, n]
) -> Array[f64, n]:
    return lw.segmented_reduce(add, 0.0, offsets, values * x[columns])


@lw.parallel
def conjugate_gradients(
    offsets: Array[i32, n + 1], columns: Array[i32, e], values: Array[f64, e], b: Array[f64, n], steps: i64
) -> Array[f64, n]:
    x, residual, direction, error = lw.replicate(n, f64(0.0)), b, b, lw.sum(b * b)
    for _ in range(steps):
        image = sparse_product(offsets, columns, values, direction)
        length = error / lw.sum(direction * image)
        x, residual = x + length * direction, residual - length * image
        before, error = error, lw.sum(residual * residual)
        direction = residual + error / before * direction
    return x


@lw.parallel
def page_rank(offsets: Array[i32, n + 1], sources: Array[i32, e], degrees: Array[f32, n], steps: i64) -> Array[f32, n]:
    rank = lw.replicate(n, 1.0 / f32(n))
    for _ in range(steps):
        share = rank / degrees
        rank = 0.15 / f32(n) + 0.85 * lw.segmented_reduce(add, 0.0, offsets, share[sources])
    return rank


@lw.parallel
def sort(x: Array[f32, n]) -> Array[f32, n]:
    return lw.sort(x)


@lw.parallel
def sort_by_key(keys: Array[i32, n], values: Array[f32, n]) -> Array[f32, n]:
    return values[lw.sort(lw.indices(keys), key=lambda i: keys[i])]


@lw.parallel
def n_body(places: Array[f32, n, 3], speeds: Array[f32, n, 3], masses: Array[f32, n], steps: i64) -> Array[f32, n, 3]:
    def pull(here, there, mass):
        gap = there - here
        square = lw.sum(gap * gap) + 0.1
        return gap * (mass / (square * lw.sqrt(square)))

    def accelerations(places):
        return lw.map(
            lambda here: lw.sum(lw.map(lambda at, mass: pull(here, at, mass), places, masses), axis=0), places
        )

    for _ in range(steps):
        speeds = speeds + 0.01 * accelerations(places)
        places = places + 0.01 * speeds
    return places


@lw.parallel
def k_means(points: Array[f32, n, d], centres: Array[f32, k, d], steps: i64) -> Array[f32, k, d]:
    def nearest(centres, point):
        return lw.argmin(lw.map(lambda centre: lw.sum((point - centre) ** 2), centres))

    for _ in range(steps):
        labels = lw.map(lambda point: nearest(centres, point), points)  # noqa: B023
        counts = lw.hist(add, 0, k, labels, lw.replicate(n, 1))
        sums = lw.hist(add, lw.replicate(d, 0.0), k, labels, points)
        centres = lw.map(lambda total, count: total / f32(max(count, 1)), sums, counts)
    return centres


@lw.parallel
def kalman_fit(hits: Array[f32, n, m], variances: Array[f32, n]) -> Array[f32, n]:
    def fit(track, variance):
        place, slope, a, b, c, misfit = track[0], f32(0.0), variance, f32(0.0), f32(1.0), f32(0.0)
        for hit in track[1:]:
            place, a, b, c = place + slope, a + 2.0 * b + c, b + c, c + 0.001
            gap, weight = hit - place, 1.0 / (a + variance)
            place, slope, misfit = place + a * weight * gap, slope + b * weight * gap, misfit + gap * gap * weight
            a, b, c = a - a * a * weight, b - a * b * weight, c - b * b * weight
        return misfit

    return lw.map(fit, hits, variances)


@lw.parallel
def pathfinder(wall: Array[i32, m, n]) -> Array[i32, n]:
    def cheapest(costs):
        return lw.map(lambda j: min(costs[max(j - 1, 0)], costs[j], costs[min(j + 1, n - 1)]), lw.iota(n))

    costs = wall[0]
    for row in range(1, m):
        costs = wall[row] + cheapest(costs)
    return costs


@lw.func
def normal_below(x):
    return 0.5 + 0.5 * lw.erf(x * 0.7071067811865476)


@lw.parallel
def black_scholes(spot: Array[f32, n], strike: Array[f32, n], years: Array[f32, n]) -> Array[f32, n]:
    spread = 0.3 * lw.sqrt(years)
    upper = (lw.log(spot / strike) + 0.065 * years) / spread
    return spot * lw.map(normal_below, upper) - strike * lw.exp(-0.02 * years) * lw.map(normal_below, upper - spread)


@lw.parallel
def asian_option(shocks: Array[f32, n, m]) -> f32:
    def payoff(path):
        prices = 100.0 * lw.exp(lw.scan(add, 0.0, 0.001 + 0.02 * path))
        return max(lw.sum(prices) / f32(m) - 100.0, 0.0)

    return lw.sum(lw.map(payoff, shocks)) / f32(n)


@lw.parallel
def oscillators(places: Array[f32, n], steps: i64) -> Array[f32, n]:
    speeds = lw.replicate(n, f32(0.0))
    for _ in range(steps):
        speeds = speeds + 0.001 * (lw.sum(places) / f32(n) - places - places * places * places)
        places = places + 0.001 * speeds
    return places


@lw.parallel
def heat(plate: Array[f32, n, m], steps: i64) -> Array[f32, n, m]:
    def relaxed(u):
        def cell(i, j):
            if i == 0 or j == 0 or i == n - 1 or j == m - 1:
                return u[i, j]
            return 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])

        return lw.map(lambda i: lw.map(lambda j: cell(i, j), lw.iota(m)), lw.iota(n))

    for _ in range(steps):
        plate = relaxed(plate)
    return plate


@lw.parallel
def event_energies(offsets: Array[i64, n + 1], x: Array[f32, e], y: Array[f32, e]) -> Array[f32, n]:
    return lw.segmented_reduce(add, 0.0, offsets, lw.sqrt(x * x + y * y))


@lw.parallel
def logistic_regression(x: Array[f32, n, d], y: Array[f32, n], steps: i64) -> Array[f32, d]:
    weights = lw.replicate(d, f32(0.0))
    for _ in range(steps):
        errors = 1.0 / (1.0 + lw.exp(-(x @ weights))) - y
        weights = weights - (errors @ x) / f32(n)
    return weights


@lw.parallel
def softmax(x: Array[f32, n, m]) -> Array[f32, n, m]:
    powers = lw.exp(x - lw.max(x, axis=1)[:, None])
    return powers / lw.sum(powers, axis=1)[:, None]


@lw.parallel
def product(a: Array[f32, n, m], b: Array[f32, m, p]) -> Array[f32, n, p]:
    return a @ b


@lw.parallel
def product_of_rows(a: Array[f32, n, m], b: Array[f32, p, m]) -> Array[f32, n, p]:
    return a @ b.T


@lw.parallel
def product_of_columns(a: Array[f32, m, n], b: Array[f32, m, p]) -> Array[f32, n, p]:
    return a.T @ b
