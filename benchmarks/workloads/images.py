"""Convolution, pooling and shuffling, with a thread for each element of the output."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32

C, F, H, W = lw.sizes("C F H W")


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


WORKLOADS = [
    Workload(convolution, {"": convolve}, (32, 32, 56), (2, 2, 7)),
    Workload(max_pool, {"": pool}, (256, 56), (3, 5)),
    Workload(pixel_shuffle, {"// and %": shuffle_pixels, "divmod": shuffle_pixels_divmod}, (64, 100), (3, 5)),
    Workload(depthwise_convolution, {"": convolve_each_channel}, (96, 112), (2, 7)),
]
