"""Kernels with a thread for each cell of a grid: a camera's colour filters, and a step of a fluid."""

import numpy as np
from scipy import ndimage

import lanewise as lw
from benchmarks.workloads.workload import Workload
from lanewise import Array, Mut, f32, i32, u8

H, W = lw.sizes("H W")
OMEGA = 1.7
ACROSS, DOWN = (0, 1, 0, -1, 0, 1, -1, -1, 1), (0, 0, 1, 0, -1, 1, 1, -1, -1)
OPPOSITE = 0, 3, 4, 1, 2, 7, 8, 5, 6
WEIGHTS = (4 / 9,) + (1 / 9,) * 4 + (1 / 36,) * 4


@lw.func
def mirror(i, length):
    return -i if i < 0 else 2 * length - 2 - i if i >= length else i


@lw.func
def to_byte(sixteenths):
    return u8(min(max((sixteenths + 8) >> 4, 0), 255))


@lw.kernel(block=(32, 8), threads=(W, H), requires=[H >= 3, W >= 3])
def interpolate_colours(raw: Array[u8, H, W], out: Mut[u8, H, W, 3]) -> None:
    """The 5 by 5 filters of Malvar, He and Cutler. Even rows are red and green, and odd rows green and blue."""
    x, y = lw.global_idx.x, lw.global_idx.y
    if x >= W or y >= H:
        return

    def at(dy, dx):
        return i32(raw[mirror(y + dy, H), mirror(x + dx, W)])

    centre, corners = at(0, 0), at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)
    near_x, near_y = at(0, -1) + at(0, 1), at(-1, 0) + at(1, 0)
    far_x, far_y = at(0, -2) + at(0, 2), at(-2, 0) + at(2, 0)
    if (x & 1) == (y & 1):
        green = 8 * centre + 4 * (near_x + near_y) - 2 * (far_x + far_y)
        red, blue = 16 * centre, 12 * centre + 4 * corners - 3 * (far_x + far_y)
    else:
        green = 16 * centre
        red = 10 * centre + 8 * near_x - 2 * (corners + far_x) + far_y
        blue = 10 * centre + 8 * near_y - 2 * (corners + far_y) + far_x
    if y & 1:
        red, blue = blue, red
    out[y, x, 0], out[y, x, 1], out[y, x, 2] = to_byte(red), to_byte(green), to_byte(blue)


def demosaic(random, height, width):
    raw = random.integers(0, 256, (height, width), np.uint8)
    # The upper left quarter of each filter, in sixteenths.
    quarters = np.array(
        [
            [[0, 0, 0], [0, 0, 0], [0, 0, 16]],
            [[0, 0, -2], [0, 0, 4], [-2, 4, 8]],
            [[0, 0, -3], [0, 4, 0], [-3, 0, 12]],
            [[0, 0, 1], [0, -2, 0], [-2, 8, 10]],
            [[0, 0, -2], [0, -2, 8], [1, 0, 10]],
        ]
    )
    filters = np.pad(quarters, ((0, 0), (0, 2), (0, 2)), "reflect")
    filtered = np.stack([ndimage.correlate(np.int32(raw), taps, mode="mirror") for taps in filters], 2)
    y, x = np.indices(raw.shape) % 2
    chosen = np.array([[[0, 1, 2], [3, 0, 4]], [[4, 0, 3], [2, 1, 0]]])[y, x]
    return (raw,), (np.uint8(((np.take_along_axis(filtered, chosen, 2) + 8) // 16).clip(0, 255)),)


@lw.kernel(block=(64, 4), threads=(W, H))
def stream_and_collide(f: Array[f32, 9, H, W], solid: Array[u8, H, W], out: Mut[f32, 9, H, W]) -> None:
    """A cell pulls nine populations from its neighbours on a periodic grid. A solid cell sends them back."""
    x, y = lw.global_idx.x, lw.global_idx.y
    if x >= W or y >= H:
        return
    pulled, density, u, v = lw.local(f32, 9), 0.0, 0.0, 0.0
    for k in lw.unroll(range(9)):
        pulled[k] = f[k, (y - DOWN[k] + H) % H, (x - ACROSS[k] + W) % W]
        density += pulled[k]
        u += ACROSS[k] * pulled[k]
        v += DOWN[k] * pulled[k]
    if solid[y, x]:
        for k in lw.unroll(range(9)):
            out[k, y, x] = pulled[OPPOSITE[k]]
        return
    u, v = u / density, v / density
    for k in lw.unroll(range(9)):
        along = 3.0 * (ACROSS[k] * u + DOWN[k] * v)
        equilibrium = WEIGHTS[k] * density * (1.0 + along + 0.5 * along * along - 1.5 * (u * u + v * v))
        out[k, y, x] = pulled[k] + OMEGA * (equilibrium - pulled[k])


@lw.kernel(block=256, threads=H * W)
def stream_and_collide_flat(
    f: Array[f32, 9, H * W], solid: Array[u8, H * W], out: Mut[f32, 9, H * W], height: lw.Size[H], width: lw.Size[W]
) -> None:
    cell = lw.global_idx.x
    if cell < H * W:
        y, x = cell // W, cell % W
        pulled, density, u, v = lw.local(f32, 9), 0.0, 0.0, 0.0
        for k in lw.unroll(range(9)):
            row, column = y - DOWN[k], x - ACROSS[k]
            row = H - 1 if row < 0 else 0 if row == H else row
            column = W - 1 if column < 0 else 0 if column == W else column
            pulled[k] = f[k, row * W + column]
            density += pulled[k]
            u += ACROSS[k] * pulled[k]
            v += DOWN[k] * pulled[k]
        u, v = u / density, v / density
        for k in lw.unroll(range(9)):
            along = 3.0 * (ACROSS[k] * u + DOWN[k] * v)
            equilibrium = WEIGHTS[k] * density * (1.0 + along + 0.5 * along * along - 1.5 * (u * u + v * v))
            out[k, cell] = pulled[OPPOSITE[k]] if solid[cell] else pulled[k] + OMEGA * (equilibrium - pulled[k])


def call_stream_and_collide_flat(f, solid, out):
    stream_and_collide_flat(f.reshape(9, -1), solid.ravel(), out.reshape(9, -1), *solid.shape)


def lattice_boltzmann(random, height, width):
    weights, across, down = (np.reshape(values, (9, 1, 1)) for values in (WEIGHTS, ACROSS, DOWN))
    f, (y, x) = np.float32(weights * random.uniform(0.8, 1.2, (9, height, width))), np.indices((height, width))
    solid = (np.hypot(y - height / 2, x - width / 4) < height / 5) | (y == 0)
    pulled = np.array([np.roll(f[k], (DOWN[k], ACROSS[k]), (0, 1)) for k in range(9)])
    density = pulled.sum(0)
    u, v = (across * pulled).sum(0) / density, (down * pulled).sum(0) / density
    along = across * u + down * v
    equilibrium = weights * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u * u + v * v))
    return (f, np.uint8(solid)), (np.where(solid, pulled[list(OPPOSITE)], (1 - OMEGA) * pulled + OMEGA * equilibrium),)


WORKLOADS = [
    Workload(demosaic, {"": interpolate_colours}, (1080, 1920), (6, 34)),
    Workload(
        lattice_boltzmann, {"2-D": stream_and_collide, "flat": call_stream_and_collide_flat}, (400, 1000), (6, 11)
    ),
]
