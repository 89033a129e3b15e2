"""The material-point step as Taichi's users write it: one kernel over its own fields, with its default fast maths."""

import os

import taichi as ti

from benchmarks.simulations import example
from lanewise.devices.cpu.pool import thread_limit

# Otherwise `init` asks Taichi's server for the latest version.
os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
ti.init(ti.cpu, cpu_max_num_threads=thread_limit(), offline_cache=False)
e = example("material_points")


def material_step(state):
    """Gives a function that takes a step, and the fields."""
    count = len(state[0])
    x, v = (ti.Vector.field(2, ti.f32, count) for _ in range(2))
    gradient, elastic = (ti.Matrix.field(2, 2, ti.f32, count) for _ in range(2))
    plastic, grid = ti.field(ti.f32, count), ti.Vector.field(3, ti.f32, (e.CELLS, e.CELLS))
    for field, array in zip(fields := (x, v, gradient, elastic, plastic), state, strict=True):
        field.from_numpy(array)

    @ti.func
    def neighbourhood(position):
        first = ti.cast(position * e.CELLS - 0.5, ti.i32)
        place = position * e.CELLS - first
        return (
            first,
            place,
            ti.Matrix.rows([0.5 * (1.5 - place) ** 2, 0.75 - (place - 1) ** 2, 0.5 * (place - 0.5) ** 2]),
        )

    @ti.kernel
    def step():
        for node in ti.grouped(grid):
            grid[node] = 0
        for p in x:
            one = ti.Matrix.identity(ti.f32, 2)
            u, stretches, right = ti.svd((one + e.DT * gradient[p]) @ elastic[p])
            kept = ti.math.clamp(ti.Vector([stretches[0, 0], stretches[1, 1]]), e.LEAST_STRETCH, e.MOST_STRETCH)
            deformation = u @ ti.Matrix([[kept[0], 0], [0, kept[1]]]) @ right.transpose()
            volume = kept[0] * kept[1]
            packing = ti.math.clamp(plastic[p] * stretches[0, 0] * stretches[1, 1] / volume, 0.8, 5.0)
            elastic[p], plastic[p] = deformation, packing
            stress = 2 * e.MU * (deformation - u @ right.transpose()) @ deformation.transpose()
            stress += e.LAMBDA * volume * (volume - 1) * one
            affine = gradient[p] / e.CELLS - 4 * e.DT * e.CELLS * ti.exp(e.HARDENING * (1 - packing)) * stress
            first, place, weights = neighbourhood(x[p])
            velocity = v[p]
            for i, j in ti.static(ti.ndrange(3, 3)):
                momentum = velocity + affine @ (ti.Vector([i, j]) - place)
                grid[first + ti.Vector([i, j])] += weights[i, 0] * weights[j, 1] * ti.math.vec3(momentum, 1)
        for node in ti.grouped(grid):
            if grid[node][2] > 0:
                velocity = grid[node][:2] / grid[node][2] - ti.Vector([0, e.DT * e.GRAVITY])
                is_blocked = (node < e.WALL) & (velocity < 0) | (node >= e.CELLS - e.WALL) & (velocity > 0)
                grid[node][:2] = ti.select(is_blocked, 0, velocity)
        for p in x:
            first, place, weights = neighbourhood(x[p])
            velocity, moment = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                share = weights[i, 0] * weights[j, 1] * grid[first + ti.Vector([i, j])][:2]
                velocity += share
                moment += share.outer_product(ti.Vector([i, j]) - place)
            v[p], gradient[p] = velocity, 4 * e.CELLS * moment
            x[p] += e.DT * velocity

    return step, fields
