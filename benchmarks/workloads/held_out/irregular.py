"""Kernels whose accesses depend on the data: steps over graphs, a search of a tree, and particles on a mesh."""

import itertools

import numpy as np
from scipy.spatial import KDTree

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal, power_law_graph
from lanewise import Array, Mut, f32, i32

N, M, E, F, S = lw.sizes("N M E F S")
BLOCK, TEAM, STACK = 256, 8, 32


@lw.kernel(threads=E * TEAM)
def score_edges(
    rows: Array[i32, E], columns: Array[i32, E], a: Array[f32, N, F], b: Array[f32, N, F], out: Mut[f32, E]
) -> None:
    """Eight lanes for each edge multiply the features of its two ends."""
    team, e = lw.warp().tile(TEAM), lw.global_idx.x // TEAM
    if e >= E:
        return
    u, v, total = a[rows[e]], b[columns[e]], 0.0
    for f in range(team.rank, F, team.size):
        total += u[f] * v[f]
    total = team.reduce_sum(total)
    if team.rank == 0:
        out[e] = total


@lw.kernel(threads=E * TEAM)
def score_edges_by_shuffles(
    rows: Array[i32, E], columns: Array[i32, E], a: Array[f32, N, F], b: Array[f32, N, F], out: Mut[f32, E]
) -> None:
    e, lane, total = lw.global_idx.x >> 3, lw.thread_idx.x & 7, 0.0
    if e < E:
        row, column = rows[e], columns[e]
        for f in range(lane, F, TEAM):
            total += a[row, f] * b[column, f]
    for bits in (4, 2, 1):
        total += lw.warp().shuffle_xor(total, bits)
    if e < E and lane == 0:
        out[e] = total


def sampled_product(random, vertices, features):
    (offsets, columns), (a, b) = power_law_graph(random, vertices), normal(random, 2, vertices, features)
    rows = np.arange(vertices, dtype=np.int32).repeat(np.diff(offsets))
    return (rows, columns, a, b), (np.einsum("ef,ef->e", a[rows], b[columns]),)


@lw.kernel(block=BLOCK, threads=M)
def relax_edges(
    offsets: Array[i32, N + 1],
    targets: Array[i32, E],
    capacities: Array[i32, E],
    frontier: Array[i32, M],
    widths: Array[i32, N],
    wider: Mut[i32, N],
) -> None:
    """A block shares out the edges of its vertices evenly. A thread finds an edge's vertex in their scanned degrees."""
    t, i = lw.thread_idx.x, lw.global_idx.x
    starts, firsts, own_widths = lw.shared(i32, BLOCK), lw.shared(i32, BLOCK), lw.shared(i32, BLOCK)
    first, degree, width = i32(0), i32(0), i32(0)
    if i < M:
        v = frontier[i]
        first, degree, width = offsets[v], offsets[v + 1] - offsets[v], widths[v]
    starts[t], firsts[t], own_widths[t] = lw.block().exclusive_sum(degree), first, width
    edges = lw.block().reduce_sum(degree)
    lw.sync_threads()
    for rank in range(t, edges, BLOCK):
        low, high = 0, BLOCK
        while high - low > 1:
            middle = (low + high) >> 1
            if starts[middle] <= rank:
                low = middle
            else:
                high = middle
        e = firsts[low] + rank - starts[low]
        u, offer = targets[e], min(own_widths[low], capacities[e])
        if offer > widths[u]:
            lw.atomic_max(wider, u, offer)


def widest_path_step(random, vertices):
    offsets, targets = power_law_graph(random, vertices)
    capacities, widths = (random.integers(0, 1000, count, np.int32) for count in (len(targets), vertices))
    active, degrees, wider = random.random(vertices) < 0.4, np.diff(offsets), np.zeros(vertices, np.int32)
    np.maximum.at(wider, targets, np.minimum(widths.repeat(degrees), capacities) * active.repeat(degrees))
    return (offsets, targets, capacities, np.int32(np.flatnonzero(active)), widths), (wider * (wider > widths),)


@lw.func
def overlap(a, b):
    return a[0] <= b[3] and b[0] <= a[3] and a[1] <= b[4] and b[1] <= a[4] and a[2] <= b[5] and b[2] <= a[5]


@lw.kernel(block=128, threads=N + 1)
def traverse(children: Array[i32, N, 2], boxes: Array[f32, 2 * N + 1, 6], counts: Mut[i32, N + 1]) -> None:
    """The first N boxes are inner nodes and the rest are leaves. Each leaf counts the others that it touches."""
    i = lw.global_idx.x
    if i > N:
        return
    own, stack, depth, count = boxes[N + i].copy(), lw.local(i32, STACK), 1, i32(0)
    stack[0] = 0
    while depth > 0:
        depth -= 1
        node = stack[depth]
        for side in range(2):
            child = children[node, side]
            if overlap(own, boxes[child]):
                if child < N:
                    stack[depth] = child
                    depth += 1
                elif child != N + i:
                    count += 1
    counts[i] = count


def colliding_boxes(random, height):
    # Whole coordinates make the comparisons exact. Each level halves its nodes along the next axis.
    leaves = 1 << height
    centres = random.integers(0, round(20 * leaves ** (1 / 3)), (leaves, 3))
    for level in range(height):
        nodes = centres.reshape(1 << level, -1, 3)
        centres = np.take_along_axis(nodes, nodes[..., level % 3, None].argsort(1, kind="stable"), 1).reshape(-1, 3)
    levels = (centres.reshape(1 << level, -1, 3) for level in range(height + 1))
    boxes = np.concatenate([np.c_[nodes.min(1) - 7, nodes.max(1) + 7] for nodes in levels])
    counts = KDTree(centres).query_ball_point(centres, 14.5, np.inf, return_length=True) - 1
    return (np.arange(1, 2 * leaves - 1, dtype=np.int32).reshape(-1, 2), np.float32(boxes)), (np.int32(counts),)


@lw.kernel(threads=N)
def deposit(
    xs: Array[f32, N], ys: Array[f32, N], zs: Array[f32, N], charges: Array[f32, N], mesh: Mut[f32, S, S, S]
) -> None:
    """A particle shares its charge among the corners of its cell. The mesh is periodic."""
    p = lw.global_idx.x
    if p >= N:
        return
    ix, iy, iz = i32(xs[p]), i32(ys[p]), i32(zs[p])
    fx, fy, fz = xs[p] - f32(ix), ys[p] - f32(iy), zs[p] - f32(iz)
    for k in range(2):
        wz = fz if k else 1.0 - fz
        for j in range(2):
            wy = fy if j else 1.0 - fy
            for i in range(2):
                wx = fx if i else 1.0 - fx
                lw.atomic_add(mesh, ((iz + k) % S, (iy + j) % S, (ix + i) % S), charges[p] * wx * wy * wz)


def cloud_in_cell(random, count, side):
    positions, charges = side * random.random((3, count), np.float32), normal(random, count)
    (fractions, cells), mesh = np.modf(positions.T), np.zeros((side, side, side))
    for corner in itertools.product((0, 1), repeat=3):
        x, y, z = ((np.int64(cells) + corner) % side).T
        np.add.at(mesh, (z, y, x), charges * np.where(corner, fractions, 1 - fractions).prod(1))
    return (*positions, charges), (mesh,)


WORKLOADS = [
    Workload(sampled_product, {"tile": score_edges, "shuffles": score_edges_by_shuffles}, (16_000, 64), (13, 19)),
    Workload(widest_path_step, {"": relax_edges}, (1 << 17,), (70,)),
    Workload(colliding_boxes, {"": traverse}, (14,), (4,)),
    Workload(cloud_in_cell, {"": deposit}, (1 << 18, 32), (70, 4)),
]
