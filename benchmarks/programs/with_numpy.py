"""The programs in NumPy and SciPy. They also give the expected results."""

import numpy as np
from scipy import sparse, special


def sparse_product(offsets, columns, values, x):
    return sparse.csr_array((values, columns, offsets), (len(x), len(x))) @ x


def conjugate_gradients(offsets, columns, values, b, steps):
    matrix = sparse.csr_array((values, columns, offsets), (len(b), len(b)))
    x, residual, direction, error = np.zeros_like(b), b.copy(), b.copy(), b @ b
    for _ in range(steps):
        image = matrix @ direction
        length = error / (direction @ image)
        x += length * direction
        residual -= length * image
        before, error = error, residual @ residual
        direction *= error / before
        direction += residual
    return x


def page_rank(offsets, sources, degrees, steps):
    n = len(degrees)
    links = sparse.csr_array((np.ones(len(sources), np.float32), sources, offsets), (n, n))
    rank = np.full(n, 1 / n, np.float32)
    for _ in range(steps):
        rank = 0.15 / n + 0.85 * (links @ (rank / degrees))
    return rank


def sort(x):
    return np.sort(x)


def sort_by_key(keys, values):
    """Keys that are packed with their positions need no stable sort, which is several times slower."""
    return values[np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 0xFFFFFFFF]


def n_body(places, speeds, masses, steps):
    for _ in range(steps):
        gaps = [axis - axis[:, None] for axis in places.T.copy()]
        squares = sum(gap * gap for gap in gaps) + 0.1
        strengths = masses / (squares * np.sqrt(squares))
        speeds = speeds + 0.01 * np.stack([np.einsum("ij,ij->i", gap, strengths) for gap in gaps], 1)
        places = places + 0.01 * speeds
    return places


def k_means(points, centres, steps):
    n, k = len(points), len(centres)
    for _ in range(steps):
        labels = ((centres * centres).sum(1) - points @ (2 * centres.T)).argmin(1)
        members = sparse.csc_array((np.ones(n, np.float32), labels, np.arange(n + 1)), (k, n))
        centres = members @ points / np.maximum(np.bincount(labels, minlength=k), 1).astype(np.float32)[:, None]
    return centres


def kalman_fit(hits, variances):
    place, *planes = hits.T.copy()
    slope, a, b, c, misfit = 0.0, variances, 0.0, 1.0, 0.0
    for hit in planes:
        place, a, b, c = place + slope, a + 2 * b + c, b + c, c + 0.001
        gap, weight = hit - place, 1 / (a + variances)
        place, slope, misfit = place + a * weight * gap, slope + b * weight * gap, misfit + gap * gap * weight
        a, b, c = a - a * a * weight, b - a * b * weight, c - b * b * weight
    return misfit


def pathfinder(wall):
    costs = wall[0]
    for row in wall[1:]:
        least = costs.copy()
        np.minimum(least[1:], costs[:-1], out=least[1:])
        np.minimum(least[:-1], costs[1:], out=least[:-1])
        costs = np.add(least, row, out=least)
    return costs


def black_scholes(spot, strike, years):
    spread = 0.3 * np.sqrt(years)
    upper = (np.log(spot / strike) + 0.065 * years) / spread
    return spot * special.ndtr(upper) - strike * np.exp(-0.02 * years) * special.ndtr(upper - spread)


def asian_option(shocks):
    return np.maximum(100 * np.exp(np.cumsum(0.001 + 0.02 * shocks, 1)).mean(1) - 100, 0).mean()


def oscillators(places, steps):
    places, speeds = places.copy(), np.zeros_like(places)
    for _ in range(steps):
        speeds += 0.001 * (places.sum() / len(places) - places - places * places * places)
        places += 0.001 * speeds
    return places


def heat(plate, steps):
    u = plate.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def event_energies(offsets, x, y):
    """No event may be empty."""
    return np.add.reduceat(np.sqrt(x * x + y * y), offsets[:-1])


def logistic_regression(x, y, steps):
    weights = np.zeros(x.shape[1], np.float32)
    for _ in range(steps):
        weights -= (1 / (1 + np.exp(-(x @ weights))) - y) @ x / len(x)
    return weights


def softmax(x):
    powers = x - x.max(1, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(1, keepdims=True)
    return powers


def product(a, b):
    return a @ b


def product_of_rows(a, b):
    return a @ b.T


def product_of_columns(a, b):
    return a.T @ b
