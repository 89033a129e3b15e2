"""Snowballs collide, by the material-point method. Run `python examples/material_points.py [snow.png]`.

Particles carry the material and its deformation. In each step they give their momentum to a grid, the grid feels
gravity and the walls, and they take their new velocities from it. This is MLS-MPM (Hu et al., 2018), with the
plasticity of Stomakhin et al. (2013).
"""

import sys

import numpy as np

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n = lw.size("n")
CELLS = 128
"""Along each side of the unit square. Lengths within a cell are measured in cells."""
DT, GRAVITY, WALL = 1e-4, 9.8, 3
MU, LAMBDA, HARDENING = 1500.0, 1000.0, 10.0
"""Lamé's parameters at unit density, and how fast they grow as the snow is packed."""
LEAST_STRETCH, MOST_STRETCH = 0.975, 1.0075
"""Snow that is strained past these does not spring back."""


@lw.func
def neighbourhood(position):
    """The first of the 3 by 3 nodes around a particle, its place from there, and their weights along each axis."""
    first = i32(position * CELLS - 0.5)
    place = position * CELLS - first
    return first, place, [0.5 * (1.5 - place) ** 2, 0.75 - (place - 1) ** 2, 0.5 * (place - 0.5) ** 2]


@lw.kernel(threads=n)
def to_grid(
    x: Array[f32, n, 2],
    v: Array[f32, n, 2],
    gradient: Array[f32, n, 2, 2],
    elastic: Mut[f32, n, 2, 2],
    plastic: Mut[f32, n],
    grid: Out[f32, CELLS, CELLS, 3],
) -> None:
    """`elastic` is the deformation that would spring back, and `plastic` the change of volume that would not."""
    p = lw.global_idx.x
    if p >= n:
        return
    u, stretches, vh = lw.svd((lw.eye(2) + DT * gradient[p]) @ elastic[p])
    kept: Array[f32, 2] = min(max(stretches, LEAST_STRETCH), MOST_STRETCH)
    deformation, volume = u * kept @ vh, kept[0] * kept[1]
    elastic[p] = deformation
    plastic[p] = min(max(plastic[p] * stretches[0] * stretches[1] / volume, 0.8), 5.0)
    stress = 2 * MU * (deformation - u @ vh) @ deformation.T + LAMBDA * volume * (volume - 1) * lw.eye(2)
    affine = gradient[p] / CELLS - 4 * DT * CELLS * lw.exp(HARDENING * (1 - plastic[p])) * stress

    first, place, weights = neighbourhood(x[p])
    for i in range(3):
        for j in range(3):
            momentum = v[p] + affine @ ([i, j] - place)
            lw.atomic_add(grid, (first[0] + i, first[1] + j), weights[i, 0] * weights[j, 1] * [*momentum, 1])


@lw.stencil(halo=0)
def move_grid(grid: Array[f32, CELLS, CELLS, 3], flow: Out[f32, CELLS, CELLS, 2], pos: lw.GridPos) -> None:
    momentum, mass = grid[pos, :2], grid[pos, 2]
    node: Array[lw.i64, 2] = [pos.y, pos.x]
    velocity = momentum / max(mass, 1e-20) - [0, DT * GRAVITY]
    is_blocked = (node < WALL) & (velocity < 0) | (node >= CELLS - WALL) & (velocity > 0)
    flow[pos] = lw.where(is_blocked, 0, velocity)


@lw.kernel(threads=n)
def to_particles(
    flow: Array[f32, CELLS, CELLS, 2], x: Mut[f32, n, 2], v: Mut[f32, n, 2], gradient: Mut[f32, n, 2, 2]
) -> None:
    p = lw.global_idx.x
    if p >= n:
        return
    first, place, weights = neighbourhood(x[p])
    velocity, moment = lw.zeros(2, f32), lw.zeros((2, 2), f32)
    for i in range(3):
        for j in range(3):
            share = weights[i, 0] * weights[j, 1] * flow[first[0] + i, first[1] + j]
            velocity += share
            moment += lw.outer(share, [i, j] - place)
    v[p], gradient[p] = velocity, 4 * CELLS * moment
    x[p] += DT * velocity


def step(x, v, gradient, elastic, plastic):
    to_particles(move_grid(to_grid(x, v, gradient, elastic, plastic)), x, v, gradient)


def snowballs(count):
    """Two of them, thrown at each other. Gives the arguments of `step`."""
    random, side = np.random.default_rng(0), np.where(np.arange(count) < count // 2, -1, 1)[:, None]
    angle, radius = random.uniform(0, 2 * np.pi, count), 0.12 * np.sqrt(random.random(count))
    x = [0.5, 0.5] + side * [0.16, 0.05] + (radius * [np.cos(angle), np.sin(angle)]).T
    state = x, side * [-3.0, 0.0], np.zeros((count, 2, 2)), np.tile(np.eye(2), (count, 1, 1)), np.ones(count)
    return [np.ascontiguousarray(part, np.float32) for part in state]


def main(path, count=8000, steps=500):
    from matplotlib.figure import Figure

    state, figure = snowballs(count), Figure(figsize=(12, 3.2), layout="constrained")
    for frame, axes in enumerate(figure.subplots(1, 4)):
        for _ in range(steps if frame else 0):
            step(*state)
        axes.scatter(*state[0].T, s=1, c=np.arange(count) < count // 2, cmap="coolwarm", linewidths=0)
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect=1, title=f"t = {frame * steps * DT:.2f}")
    figure.savefig(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "snow.png")
