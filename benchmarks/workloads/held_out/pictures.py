"""Kernels over pictures: a filter with its tile in shared memory, and resampling for a network's input."""

import numpy as np
from scipy import ndimage

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32, i32, u8

H, W, Y, X = lw.sizes("H W Y X")
TILE, RADIUS = 16, 3
TAPS, HALO = 2 * RADIUS + 1, TILE + 2 * RADIUS
BORDER = 114.0


@lw.kernel(block=(TILE, TILE), threads=(W, H))
def filter_tiles(image: Array[f32, H, W], taps: Array[f32, TAPS, TAPS], out: Mut[f32, H, W]) -> None:
    """A pixel beyond the edge takes the value of the nearest one."""
    tx, ty, tile = lw.thread_idx.x, lw.thread_idx.y, lw.shared(f32, HALO, HALO)
    top, left = lw.block_idx.y * TILE, lw.block_idx.x * TILE
    for r in range(ty, HALO, TILE):
        for c in range(tx, HALO, TILE):
            tile[r, c] = image[min(max(top + r - RADIUS, 0), H - 1), min(max(left + c - RADIUS, 0), W - 1)]
    lw.sync_threads()
    if top + ty < H and left + tx < W:
        total = 0.0
        for i in range(TAPS):
            for j in range(TAPS):
                total += tile[ty + i, tx + j] * taps[i, j]
        out[top + ty, left + tx] = total


def tiled_filter(random, height, width):
    image, taps = normal(random, height, width), normal(random, TAPS, TAPS)
    return (image, taps), (ndimage.correlate(image, taps, mode="nearest"),)


@lw.func
def texel(image, y, x, c):
    return f32(image[y, x, c]) if 0 <= y < image.shape[0] and 0 <= x < image.shape[1] else BORDER


@lw.func
def resample(image, matrix, out, y, x):
    u = matrix[0, 0] * f32(x) + matrix[0, 1] * f32(y) + matrix[0, 2]
    v = matrix[1, 0] * f32(x) + matrix[1, 1] * f32(y) + matrix[1, 2]
    left, top = i32(lw.floor(u)), i32(lw.floor(v))
    across, down = u - f32(left), v - f32(top)
    for c in range(3):
        upper = (1.0 - across) * texel(image, top, left, c) + across * texel(image, top, left + 1, c)
        lower = (1.0 - across) * texel(image, top + 1, left, c) + across * texel(image, top + 1, left + 1, c)
        out[c, y, x] = ((1.0 - down) * upper + down * lower) / 255.0


@lw.kernel(block=(32, 8), threads=(X, Y))
def warp_in_two_dimensions(image: Array[u8, H, W, 3], matrix: Array[f32, 2, 3], out: Mut[f32, 3, Y, X]) -> None:
    x, y = lw.global_idx.x, lw.global_idx.y
    if x < X and y < Y:
        resample(image, matrix, out, y, x)


@lw.kernel(block=256, grid=lw.min(lw.cdiv(Y * X, 256), 1024))
def warp_by_grid_stride(image: Array[u8, H, W, 3], matrix: Array[f32, 2, 3], out: Mut[f32, 3, Y, X]) -> None:
    for i in range(lw.global_idx.x, Y * X, lw.grid_dim.x * lw.block_dim.x):
        resample(image, matrix, out, i // X, i % X)


def affine_warp(random, height, width, side):
    image = random.integers(0, 256, (height, width, 3), np.uint8)
    linear = width / side * np.array([[0.9, -0.1], [0.1, 0.9]])
    # Multiples of 1/256 make the coordinates exact in `f32`.
    matrix = np.round(256 * np.c_[linear, ([width, height] - linear @ [side, side]) / 2]) / 256
    y, x = np.indices((side, side))
    u, v = np.tensordot(matrix, [x, y, np.ones_like(x)], 1)
    planes = np.float64(image).transpose(2, 0, 1)
    out = [ndimage.map_coordinates(plane, [v, u], order=1, mode="grid-constant", cval=BORDER) for plane in planes]
    return (image, np.float32(matrix)), (np.array(out) / 255,)


WORKLOADS = [
    Workload(tiled_filter, {"": filter_tiles}, (1080, 1920), (7, 19)),
    Workload(
        affine_warp, {"2-D": warp_in_two_dimensions, "grid stride": warp_by_grid_stride}, (960, 1280, 640), (7, 12, 9)
    ),
]
