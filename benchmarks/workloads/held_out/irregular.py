"""Kernels whose work depends on the data: steps over graphs, a search among points, and particles in cells."""

import math

import numpy as np
from scipy import sparse, spatial

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal, power_law_graph
from lanewise import Array, Mut, f32, i32

N, M, E, F, S = lw.sizes("N M E F S")
NEAREST = 8
POLY6 = 315 / (64 * math.pi)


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
    order = spatial.distance.cdist(queries, points, "sqeuclidean").argsort(1, kind="stable")
    return (queries, points), (np.int32(order[:, :NEAREST]),)


@lw.kernel(block=128, threads=N)
def sum_over_cells(
    particles: Array[f32, N, 4], starts: Array[i32, S, S, S], ends: Array[i32, S, S, S], densities: Mut[f32, N]
) -> None:
    """Particles are a position and a mass, sorted by cell. A cell's side is the smoothing radius, which is 1."""
    i = lw.global_idx.x
    if i >= N:
        return
    x, y, z = particles[i, 0], particles[i, 1], particles[i, 2]
    home_x, home_y, home_z, density = i32(lw.floor(x)), i32(lw.floor(y)), i32(lw.floor(z)), 0.0
    for oz in range(-1, 2):
        for oy in range(-1, 2):
            for ox in range(-1, 2):
                cx, cy, cz = home_x + ox, home_y + oy, home_z + oz
                if cx < 0 or cx >= S or cy < 0 or cy >= S or cz < 0 or cz >= S:
                    continue
                for j in range(starts[cz, cy, cx], ends[cz, cy, cx]):
                    dx, dy, dz = particles[j, 0] - x, particles[j, 1] - y, particles[j, 2] - z
                    squared = dx * dx + dy * dy + dz * dz
                    if squared < 1.0:
                        gap = 1.0 - squared
                        density += particles[j, 3] * gap * gap * gap
    densities[i] = POLY6 * density


def fluid_density(random, count, side):
    particles = random.random((count, 4), np.float32) * np.float32([side, side, side, 1])
    cells = np.int64(particles[:, :3]) @ [1, side, side * side]
    particles, sizes = particles[cells.argsort()], np.bincount(cells, minlength=side**3)
    ends = np.int32(sizes.cumsum())
    tree = spatial.KDTree(particles[:, :3])
    pairs = tree.sparse_distance_matrix(tree, 1, output_type="ndarray")
    densities = POLY6 * np.bincount(pairs["i"], particles[pairs["j"], 3] * (1 - pairs["v"] ** 2) ** 3)
    return (particles, *np.int32([ends - sizes, ends]).reshape(2, side, side, side)), (densities,)


WORKLOADS = [
    Workload(sparse_times_dense, {"": aggregate}, (20_000, 64), (13, 35)),
    Workload(triangle_counts, {"": intersect}, (1 << 14,), (40,)),
    Workload(nearest_neighbours, {"": keep_nearest}, (2048, 2048), (35, 20)),
    Workload(fluid_density, {"": sum_over_cells}, (1 << 15, 16), (70, 4)),
]
