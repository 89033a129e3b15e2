"""The expected results of the material-point step and of the track fit, in `f64`."""

import numpy as np

from benchmarks.simulations import example


def material_step(*state):
    e = example("material_points")
    x, v, gradient, elastic, plastic = map(np.float64, state)
    u, stretches, vh = np.linalg.svd((np.eye(2) + e.DT * gradient) @ elastic)
    kept = stretches.clip(e.LEAST_STRETCH, e.MOST_STRETCH)
    elastic, volume = (u * kept[:, None]) @ vh, kept.prod(axis=1)
    plastic = (plastic * stretches.prod(axis=1) / volume).clip(0.8, 5.0)
    pressure = e.LAMBDA * volume * (volume - 1)
    stress = 2 * e.MU * (elastic - u @ vh) @ elastic.mT + pressure[:, None, None] * np.eye(2)
    affine = gradient - 4 * e.DT * e.CELLS**2 * np.exp(e.HARDENING * (1 - plastic))[:, None, None] * stress

    nodes = (x * e.CELLS - 0.5).astype(int)[:, None] + np.indices((3, 3)).reshape(2, 9).T
    offsets = nodes / e.CELLS - x[:, None]
    distances = np.abs(offsets) * e.CELLS
    weights = np.where(distances < 0.5, 0.75 - distances**2, 0.5 * (1.5 - distances) ** 2).prod(axis=2)[..., None]
    at, (mass, momentum) = (nodes[..., 0], nodes[..., 1]), np.zeros((2, e.CELLS, e.CELLS, 2))
    np.add.at(mass, at, weights)
    np.add.at(momentum, at, weights * (v[:, None] + offsets @ affine.mT))

    flow, places = momentum / np.maximum(mass, 1e-20) - [0, e.DT * e.GRAVITY], np.indices(mass.shape[:2])
    places = np.moveaxis(places, 0, 2)
    flow[(places < e.WALL) & (flow < 0) | (places >= e.CELLS - e.WALL) & (flow > 0)] = 0
    shares = weights * flow[at]
    v = shares.sum(axis=1)
    return x + e.DT * v, v, 4 * e.CELLS**2 * shares.mT @ offsets, elastic, plastic


def track_fit(hits, tracks):
    """No filter: the last state and the hits are jointly Gaussian, so the fit is a conditional mean."""
    e = example("tracks")
    z = np.arange(1, e.PLANES + 1)
    # Each position, and the last slope, as sums of the start, the first slope and a kick at each plane.
    positions = np.column_stack([z * 0 + e.BEAM, z * e.SLOPE, np.maximum(z[:, None] - z, 0) * e.SCATTERING])
    last = np.stack([positions[-1], [0, e.SLOPE, *[e.SCATTERING] * e.PLANES]])
    seen = (tracks != e.NONE)[..., None]
    measured, rows = np.stack([hits["x"][tracks], hits["y"][tracks]], 2) * seen, positions * seen
    weighted = np.linalg.solve(rows @ rows.mT + e.RESOLUTION**2 * np.eye(e.PLANES), measured)
    return (last @ rows.mT @ weighted).reshape(-1, 4), (measured * weighted).sum(axis=(1, 2))
