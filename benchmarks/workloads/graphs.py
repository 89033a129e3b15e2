"""Kernels whose loops depend on the data: steps over graphs with rows of very different lengths, and searches."""

import math

import numpy as np
from scipy import sparse
from scipy.spatial import distance

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal, power_law_graph
from lanewise import Array, Mut, f32, i32

N, E, K, D = lw.sizes("N E K D")
DAMPING = 0.85


@lw.kernel(threads=N)
def pull_nested(offsets: Array[i32, N + 1], sources: Array[i32, E], shares: Array[f32, N], ranks: Mut[f32, N]) -> None:
    v = lw.global_idx.x
    if v < N:
        total = 0.0
        for e in range(offsets[v], offsets[v + 1]):
            total += shares[sources[e]]
        ranks[v] = 1.0 - DAMPING + DAMPING * total


@lw.kernel(threads=N)
def pull_early(offsets: Array[i32, N + 1], sources: Array[i32, E], shares: Array[f32, N], ranks: Mut[f32, N]) -> None:
    v = lw.global_idx.x
    if v >= N:
        return
    total, e, end = 0.0, offsets[v], offsets[v + 1]
    while e < end:
        total += shares[sources[e]]
        e += 1
    ranks[v] = 1.0 - DAMPING + DAMPING * total


@lw.kernel(threads=N)
def pull_slice(offsets: Array[i32, N + 1], sources: Array[i32, E], shares: Array[f32, N], ranks: Mut[f32, N]) -> None:
    v = lw.global_idx.x
    if v < N:
        total = 0.0
        for source in sources[offsets[v] : offsets[v + 1]]:
            total += shares[source]
        ranks[v] = 1.0 - DAMPING + DAMPING * total


def pagerank_step(random, vertices):
    (offsets, sources), shares = power_law_graph(random, vertices), random.random(vertices, np.float32)
    matrix = sparse.csr_array((np.ones(len(sources)), sources, offsets), (vertices, vertices))
    return (offsets, sources, shares), (1 - DAMPING + DAMPING * (matrix @ shares),)


@lw.kernel(threads=N)
def expand_frontier(
    offsets: Array[i32, N + 1], targets: Array[i32, E], levels: Array[i32, N], level: i32, reached: Mut[i32, N]
) -> None:
    v = lw.global_idx.x
    if v < N and levels[v] == level:
        for e in range(offsets[v], offsets[v + 1]):
            u = targets[e]
            if levels[u] < 0:
                lw.atomic_store(reached, u, 1)


def breadth_first_step(random, vertices):
    (offsets, targets), levels = power_law_graph(random, vertices), random.integers(-1, 3, vertices, np.int32)
    reached = np.zeros(vertices, np.int32)
    reached[targets[np.repeat(levels == 2, np.diff(offsets))]] = 1
    return (offsets, targets, levels, 2), (reached * (levels < 0),)


@lw.kernel(threads=N)
def lower_bound(table: Array[f32, K], keys: Array[f32, N], out: Mut[i32, N]) -> None:
    i = lw.global_idx.x
    if i < N:
        key, low, high = keys[i], 0, K
        while low < high:
            middle = (low + high) // 2
            if table[middle] < key:
                low = middle + 1
            else:
                high = middle
        out[i] = i32(low)


def binary_search(random, entries, count):
    table, keys = np.sort(normal(random, entries)), normal(random, count)
    return (table, keys), (np.searchsorted(table, keys).astype(np.int32),)


@lw.kernel(threads=N)
def assign_clusters(points: Array[f32, N, D], centres: Array[f32, K, D], out: Mut[i32, N]) -> None:
    i = lw.global_idx.x
    if i >= N:
        return
    least, nearest = math.inf, 0
    for k in range(K):
        squares = 0.0
        for d in range(D):
            difference = points[i, d] - centres[k, d]
            squares += difference * difference
        if squares < least:
            least, nearest = squares, k
    out[i] = i32(nearest)


def nearest_centre(random, count, clusters, width):
    # Whole coordinates make the distances exact, so that rounding cannot change the winner.
    points, centres = (np.float32(random.integers(0, 100, (rows, width))) for rows in (count, clusters))
    return (points, centres), (distance.cdist(points, centres, "sqeuclidean").argmin(1).astype(np.int32),)


WORKLOADS = [
    Workload(pagerank_step, {"nested if": pull_nested, "return": pull_early, "slice": pull_slice}, (1 << 17,), (70,)),
    Workload(breadth_first_step, {"": expand_frontier}, (1 << 18,), (70,)),
    Workload(binary_search, {"": lower_bound}, (100_000, 1 << 16), (50, 70)),
    Workload(nearest_centre, {"": assign_clusters}, (1 << 14, 64, 32), (70, 5, 3)),
]
