"""Convolution, pooling, shuffling and resampling, with a thread for each element of the output."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32, i32, u8

C, F, H, W, Y, X = lw.sizes("C F H W Y X")
TILE, RADIUS = 16, 3
TAPS, HALO = 2 * RADIUS + 1, TILE + 2 * RADIUS
BORDER = 114.0


@lw.kernel(block=(16, 16, 1), threads=(W, H, F))
def convolve(image: Array[f32, C, H, W], filters: Array[f32, F, C, 3, 3], out: Mut[f32, F, H, W]) -> None:
    x, y, f = lw.global_idx.x, lw.global_idx.y, lw.block_idx.z
    if x >= W or y >= H:
        return
    total = 0.0
    for c in range(C):
        for i in range(3):
            for j in range(3):
                row, column = y + i - 1, x + j - 1
                if 0 <= row < H and 0 <= column < W:
                    total += image[c, row, column] * filters[f, c, i, j]
    out[f, y, x] = total


def convolution(random, channels, features, side):
    image, filters = normal(random, channels, side, side), normal(random, features, channels, 3, 3)
    windows = sliding_window_view(np.pad(image, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    return (image, filters), (np.einsum("cyxij,fcij->fyx", windows, filters, optimize=True),)


@lw.kernel(threads=C * H * W)
def pool(image: Array[f32, C, 2 * H, 2 * W], out: Mut[f32, C, H, W]) -> None:
    """Windows of 3 by 3, with a stride of 2 and a padding of 1."""
    i = lw.global_idx.x
    if i < C * H * W:
        x, y, c = i % W, i // W % H, i // W // H
        largest = -math.inf
        for row in range(max(2 * y - 1, 0), 2 * y + 2):
            for column in range(max(2 * x - 1, 0), 2 * x + 2):
                largest = lw.fmax(largest, image[c, row, column])
        out[c, y, x] = largest


def max_pool(random, channels, side):
    image = normal(random, channels, 2 * side, 2 * side)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), constant_values=-np.inf)
    return (image,), (sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max((3, 4)),)


@lw.kernel(threads=C * 4 * H * W)
def shuffle_pixels(x: Array[f32, 4 * C, H, W], out: Mut[f32, C, 2 * H, 2 * W]) -> None:
    i = lw.global_idx.x
    if i < C * 4 * H * W:
        column, row, c = i % (2 * W), i // (2 * W) % (2 * H), i // (4 * H * W)
        out[c, row, column] = x[4 * c + row % 2 * 2 + column % 2, row // 2, column // 2]


@lw.kernel(threads=C * 4 * H * W)
def shuffle_pixels_divmod(x: Array[f32, 4 * C, H, W], out: Mut[f32, C, 2 * H, 2 * W]) -> None:
    rest, column = divmod(lw.global_idx.x, 2 * W)
    c, row = divmod(rest, 2 * H)
    if c >= C:
        return
    out[c, row, column] = x[4 * c + 2 * (row & 1) + (column & 1), row >> 1, column >> 1]


def pixel_shuffle(random, channels, side):
    x = normal(random, 4 * channels, side, side)
    return (x,), (x.reshape(channels, 2, 2, side, side).transpose(0, 3, 1, 4, 2).reshape(channels, 2 * side, -1),)


@lw.kernel(threads=C * H * W)
def convolve_each_channel(image: Array[f32, C, H, W], filters: Array[f32, C, 5, 5], out: Mut[f32, C, H, W]) -> None:
    i = lw.global_idx.x
    if i >= C * H * W:
        return
    c, y, x = i // (H * W), i // W % H, i % W
    total = 0.0
    for dy in range(5):
        row = y + dy - 2
        if row < 0 or row >= H:
            continue
        for dx in range(5):
            column = x + dx - 2
            if column >= 0 and column < W:
                total += image[c, row, column] * filters[c, dy, dx]
    out[c, y, x] = total


def depthwise_convolution(random, channels, side):
    image, filters = normal(random, channels, side, side), normal(random, channels, 5, 5)
    windows = sliding_window_view(np.pad(image, ((0, 0), (2, 2), (2, 2))), (5, 5), (1, 2))
    return (image, filters), (np.einsum("cyxij,cij->cyx", windows, filters),)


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
    Workload(convolution, {"": convolve}, (32, 32, 56), (2, 2, 7)),
    Workload(max_pool, {"": pool}, (256, 56), (3, 5)),
    Workload(pixel_shuffle, {"// and %": shuffle_pixels, "divmod": shuffle_pixels_divmod}, (64, 100), (3, 5)),
    Workload(depthwise_convolution, {"": convolve_each_channel}, (96, 112), (2, 7)),
    Workload(tiled_filter, {"": filter_tiles}, (1080, 1920), (7, 19)),
    Workload(
        affine_warp, {"2-D": warp_in_two_dimensions, "grid stride": warp_by_grid_stride}, (960, 1280, 640), (7, 12, 9)
    ),
]
