"""Held-out kernels of graphs, searches and particles."""

import numpy as np
from scipy import sparse
from scipy.spatial import distance

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal, power_law_graph
from lanewise import Array, Mut, f32, i32

N, E, K = lw.sizes("N E K")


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


@lw.kernel(block=(16, 8), threads=(N, N))
def potentials(atoms: Array[f32, K, 4], spacing: f32, out: Mut[f32, N, N]) -> None:
    column, row = lw.global_idx.x, lw.global_idx.y
    if column < N and row < N:
        x, y, energy = spacing * f32(column), spacing * f32(row), 0.0
        for a in range(K):
            dx, dy, dz = x - atoms[a, 0], y - atoms[a, 1], atoms[a, 2]
            energy += atoms[a, 3] * lw.rsqrt(dx * dx + dy * dy + dz * dz)
        out[row, column] = energy


def coulomb_grid(random, side, count):
    atoms, points = 0.1 + random.random((count, 4), np.float32), np.argwhere(np.ones((side, side, 1))) / side
    return (atoms, 1 / side), ((atoms[:, 3] / distance.cdist(points, atoms[:, :3])).sum(1).reshape(side, side).T,)


WORKLOADS = [
    Workload(sparse_matvec_by_warps, {"": multiply_rows}, (1 << 16,), (20,)),
    Workload(hash_lookup, {"": probe}, (100_003, 1 << 18), (53, 70)),
    Workload(coulomb_grid, {"": potentials}, (128, 800), (9, 5)),
]
