"""Sums over particles: all pairs, lists of neighbours, cells, and a grid of potentials."""

import math

import numpy as np
from scipy.spatial import KDTree, distance

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32, i32

N, K, S = lw.sizes("N K S")
BLOCK, SOFTENING, CUTOFF_SQUARED = 128, 0.01, 30.5
POLY6 = 315 / (64 * math.pi)


@lw.kernel(block=BLOCK, threads=N)
def accelerations(bodies: Array[f32, N, 4], out: Mut[f32, N, 3]) -> None:
    t, i, tile = lw.thread_idx.x, lw.global_idx.x, lw.shared(f32, BLOCK, 4)
    x, y, z, _ = bodies[min(i, N - 1)]
    ax, ay, az = 0.0, 0.0, 0.0
    for first in range(0, N, BLOCK):
        for k in range(4):
            tile[t, k] = bodies[first + t, k] if first + t < N else 0.0
        lw.sync_threads()
        for j in range(BLOCK):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = lw.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
            pull = tile[j, 3] * inverse * inverse * inverse
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        lw.sync_threads()
    if i < N:
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def tiled_gravity(random, count):
    bodies = abs(normal(random, count, 4))
    apart = bodies[None, :, :3] - bodies[:, None, :3]
    pull = bodies[:, 3] * (np.einsum("ijk,ijk->ij", apart, apart) + SOFTENING) ** -1.5
    return (bodies,), (np.einsum("ijk,ij->ik", apart, pull),)


@lw.kernel(block=BLOCK, threads=N)
def forces(positions: Array[f32, N, 3], neighbours: Array[i32, K, N], out: Mut[f32, N, 3]) -> None:
    i = lw.global_idx.x
    if i >= N:
        return
    x, y, z = positions[i]
    fx, fy, fz = 0.0, 0.0, 0.0
    for k in range(K):
        j = neighbours[k, i]
        dx, dy, dz = x - positions[j, 0], y - positions[j, 1], z - positions[j, 2]
        squared = dx * dx + dy * dy + dz * dz
        if squared < CUTOFF_SQUARED:
            r2 = lw.rcp(squared)
            r6 = r2 * r2 * r2
            force = r2 * r6 * (48.0 * r6 - 24.0)
            fx, fy, fz = fx + dx * force, fy + dy * force, fz + dz * force
    out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz


def lennard_jones(random, side, count):
    total = side**3
    positions = (np.argwhere(np.ones((side,) * 3)) + 0.1 * random.random((total, 3))).astype(np.float32, "C")
    neighbours = np.int32((np.arange(total) + random.integers(1, 8 * side, (count, total))) % total)
    apart = positions - positions[neighbours]
    squared = (apart * apart).sum(2, np.float64, keepdims=True)
    force = np.where(squared < CUTOFF_SQUARED, 48 * squared**-7 - 24 * squared**-4, 0)
    return (positions, neighbours), ((apart * force).sum(0),)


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
    tree = KDTree(particles[:, :3])
    pairs = tree.sparse_distance_matrix(tree, 1, output_type="ndarray")
    densities = POLY6 * np.bincount(pairs["i"], particles[pairs["j"], 3] * (1 - pairs["v"] ** 2) ** 3)
    return (particles, *np.int32([ends - sizes, ends]).reshape(2, side, side, side)), (densities,)


WORKLOADS = [
    Workload(tiled_gravity, {"": accelerations}, (3000,), (70,)),
    Workload(lennard_jones, {"": forces}, (28, 48), (4, 5)),
    Workload(coulomb_grid, {"": potentials}, (128, 800), (9, 5)),
    Workload(fluid_density, {"": sum_over_cells}, (1 << 15, 16), (70, 4)),
]
