"""Kernels whose loops depend on the data: steps over graphs with rows of very different lengths, and searches."""

import math

import numpy as np
from scipy import sparse
from scipy.spatial import distance

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal, power_law_graph
from lanewise import Array, Mut, f32, i32

N, M, E, F, K, D = lw.sizes("N M E F K D")
DAMPING, NEAREST = 0.85, 8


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


@lw.kernel(block=(32, 8), grid=(lw.cdiv(N, 8), lw.cdiv(F, 32)))
def aggregate(
    offsets: Array[i32, N + 1], columns: Array[i32, E], values: Array[f32, E], x: Array[f32, N, F], out: Mut[f32, N, F]
) -> None:
    """A warp for 32 features of a row. It loads 32 entries at once, and hands them round by shuffles."""
    warp, lane = lw.warp(), lw.thread_idx.x
    row, feature = lw.block_idx.x * 8 + lw.thread_idx.y, lw.block_idx.y * 32 + lane
    if row >= N:
        return
    end, total = offsets[row + 1], 0.0
    for first in range(offsets[row], end, 32):
        column, value = 0, 0.0
        if first + lane < end:
            column, value = columns[first + lane], values[first + lane]
        for k in range(min(32, end - first)):
            source, weight = warp.shuffle(column, k), warp.shuffle(value, k)
            if feature < F:
                total += weight * x[source, feature]
    if feature < F:
        out[row, feature] = total


def sparse_times_dense(random, rows, features):
    offsets, columns = power_law_graph(random, rows)
    values, x = normal(random, len(columns)), normal(random, rows, features)
    return (offsets, columns, values, x), (sparse.csr_array((values, columns, offsets), (rows, rows)) @ x,)


@lw.kernel(threads=E)
def intersect(offsets: Array[i32, N + 1], sources: Array[i32, E], targets: Array[i32, E], counts: Mut[i32, E]) -> None:
    """A thread for each edge merges the sorted neighbours of its two ends."""
    e = lw.global_idx.x
    if e >= E:
        return
    u, v = sources[e], targets[e]
    i, i_end, j, j_end = offsets[u], offsets[u + 1], offsets[v], offsets[v + 1]
    count = i32(0)
    while i < i_end and j < j_end:
        a, b = targets[i], targets[j]
        if a == b:
            count += 1
        if a <= b:
            i += 1
        if a >= b:
            j += 1
    counts[e] = count


def triangle_counts(random, vertices):
    offsets, columns = power_law_graph(random, vertices)
    drawn = sparse.csr_array((np.ones(len(columns)), columns, offsets), (vertices, vertices))
    u, v = (drawn + drawn.T).nonzero()
    # Each edge points to its end of higher degree, which keeps the lists short.
    order = np.bincount(u, minlength=vertices) * vertices + np.arange(vertices)
    kept = order[u] < order[v]
    graph = sparse.csr_array((np.ones(kept.sum(), np.int32), (u[kept], v[kept])), drawn.shape).sorted_indices()
    sources, targets = np.int32(np.arange(vertices).repeat(np.diff(graph.indptr))), np.int32(graph.indices)
    return (np.int32(graph.indptr), sources, targets), (np.int32(graph[sources].multiply(graph[targets]).sum(1)),)


@lw.kernel(block=128, threads=M)
def keep_nearest(queries: Array[f32, M, 3], points: Array[f32, N, 3], out: Mut[i32, M, NEAREST]) -> None:
    """Each thread keeps a sorted list, and inserts each point that beats its last."""
    q = lw.global_idx.x
    if q >= M:
        return
    x, y, z = queries[q, 0], queries[q, 1], queries[q, 2]
    best, found = lw.local(f32, NEAREST), lw.local(i32, NEAREST)
    for k in range(NEAREST):
        best[k] = math.inf
    for p in range(N):
        dx, dy, dz = points[p, 0] - x, points[p, 1] - y, points[p, 2] - z
        squared = dx * dx + dy * dy + dz * dz
        if squared < best[NEAREST - 1]:
            k = NEAREST - 1
            while k > 0 and best[k - 1] > squared:
                best[k], found[k] = best[k - 1], found[k - 1]
                k -= 1
            best[k], found[k] = squared, i32(p)
    for k in range(NEAREST):
        out[q, k] = found[k]


def nearest_neighbours(random, count, candidates):
    # Whole coordinates make the distances exact, so that rounding cannot change the order.
    queries, points = (np.float32(random.integers(0, 1000, (rows, 3))) for rows in (count, candidates))
    order = distance.cdist(queries, points, "sqeuclidean").argsort(1, kind="stable")
    return (queries, points), (np.int32(order[:, :NEAREST]),)


WORKLOADS = [
    Workload(pagerank_step, {"nested if": pull_nested, "return": pull_early, "slice": pull_slice}, (1 << 17,), (70,)),
    Workload(breadth_first_step, {"": expand_frontier}, (1 << 18,), (70,)),
    Workload(binary_search, {"": lower_bound}, (100_000, 1 << 16), (50, 70)),
    Workload(nearest_centre, {"": assign_clusters}, (1 << 14, 64, 32), (70, 5, 3)),
    Workload(sparse_matvec_by_warps, {"": multiply_rows}, (1 << 16,), (20,)),
    Workload(hash_lookup, {"": probe}, (100_003, 1 << 18), (53, 70)),
    Workload(sparse_times_dense, {"": aggregate}, (20_000, 64), (13, 35)),
    Workload(triangle_counts, {"": intersect}, (1 << 14,), (40,)),
    Workload(nearest_neighbours, {"": keep_nearest}, (2048, 2048), (35, 20)),
]
