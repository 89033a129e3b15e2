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


@lw.kernel(threads=N * 32)
def multiply_rows(
    offsets: Array[i32, N + 1], columns: Array[i32, E], values: Array[f32, E], x: Array[f32, N], out: Mut[f32, N]
) -> None:
    row = lw.global_idx.x // 32
    if row < N:
        total = 0.0
        for e in range(offsets[row] + lw.lane_idx, offsets[row + 1], 32):
            total += values[e] * x[columns[e]]
        for distance_down in (16, 8, 4, 2, 1):
            total += lw.warp().shuffle_down(total, distance_down)
        if lw.lane_idx == 0:
            out[row] = total


def sparse_matvec_by_warps(random, rows):
    offsets, columns = power_law_graph(random, rows)
    values, x = normal(random, len(columns)), normal(random, rows)
    return (offsets, columns, values, x), (sparse.csr_array((values, columns, offsets), (rows, rows)) @ x,)


@lw.kernel(threads=N)
def probe(slots: Array[i32, K], keys: Array[i32, N], out: Mut[i32, N]) -> None:
    i = lw.global_idx.x
    if i >= N:
        return
    key = keys[i]
    slot, found = key % K, -1
    for _ in range(K):
        held = slots[slot]
        if held == key:
            found = slot
            break
        if held < 0:
            break
        slot = (slot + 1) % K
    out[i] = i32(found)


def hash_lookup(random, capacity, count):
    candidates = random.choice(1 << 30, capacity, replace=False).astype(np.int32)
    slots, places = np.full(capacity, -1, np.int32), np.full(capacity, -1, np.int32)
    for index, key in enumerate(candidates[: capacity * 2 // 3].tolist()):
        slot = key % capacity
        while slots[slot] >= 0:
            slot = (slot + 1) % capacity
        slots[slot], places[index] = key, slot
    chosen = random.integers(0, capacity, count)
    return (slots, candidates[chosen]), (places[chosen],)


WORKLOADS = [
    Workload(pagerank_step, {"nested if": pull_nested, "return": pull_early, "slice": pull_slice}, (1 << 17,), (70,)),
    Workload(breadth_first_step, {"": expand_frontier}, (1 << 18,), (70,)),
    Workload(binary_search, {"": lower_bound}, (100_000, 1 << 16), (50, 70)),
    Workload(nearest_centre, {"": assign_clusters}, (1 << 14, 64, 32), (70, 5, 3)),
    Workload(sparse_matvec_by_warps, {"": multiply_rows}, (1 << 16,), (20,)),
    Workload(hash_lookup, {"": probe}, (100_003, 1 << 18), (53, 70)),
]
