"""Convolution and pooling, with a thread for each element of the output."""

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


WORKLOADS = [
    Workload(convolution, {"": convolve}, (32, 32, 56), (2, 2, 7)),
    Workload(max_pool, {"": pool}, (256, 56), (3, 5)),
]
