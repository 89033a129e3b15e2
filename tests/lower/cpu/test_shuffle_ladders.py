"""Reductions that are written with shuffles."""

import numpy as np
import pytest
from support.expect import same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.ir import nodes
from lanewise.ir.walk import walk

X = np.random.default_rng(0).standard_normal(64, np.float32)
LANES = np.arange(32)
DOWN, UP = (16, 8, 4, 2, 1), (1, 2, 4, 8, 16)


def collectives(kernel):
    return [op.op for op in walk(lowered_ir(kernel, "cpu").body) if isinstance(op, nodes.Collective)]


@pytest.mark.parametrize(
    ("distances", "lanes", "expected"),
    [
        (DOWN, 1, ["reduce"]),
        (UP, 1, [*["shuffle_xor"] * 5, "shuffle"]),
        (DOWN[:3], 4, ["shuffle_xor"] * 3),
        (DOWN, 2, ["shuffle_down"] * 5),
    ],
    ids=["halving", "doubling", "four sums", "a second lane"],
)
def test_shuffles_down_keep_their_bits(target, distances, lanes, expected):
    @lw.kernel(block=64, grid=1)
    def sums(x: Array[f32, 64], out: Out[f32, 2, lanes]):
        v = x[lw.thread_idx.x]
        for distance in distances:
            v += lw.warp().shuffle_down(v, distance)
        if lw.lane_idx >= lanes:
            return
        out[lw.warp_idx, lw.lane_idx] = v

    v = X.reshape(2, 32)
    for distance in distances:
        v = v + v[:, np.where(LANES + distance < 32, LANES + distance, LANES)]
    same(sums(X), v[:, :lanes])
    assert collectives(sums) == expected


@pytest.mark.parametrize("width", [8, 32])
def test_a_butterfly_is_one_value(target, width):
    distances = tuple(distance for distance in DOWN if distance < width)

    @lw.kernel(block=64, grid=1)
    def ranges(x: Array[f32, 64], out: Out[f32, 64]):
        tile, low, high = lw.warp().tile(width), x[lw.thread_idx.x], x[lw.thread_idx.x]
        for distance in distances:
            low, high = min(low, tile.shuffle_xor(low, distance)), lw.fmax(tile.shuffle_xor(high, distance), high)
        out[lw.thread_idx.x] = high - low

    same(ranges(X), np.ptp(X.reshape(-1, width), axis=1).repeat(width))
    assert collectives(ranges).count("reduce") == collectives(ranges).count("shuffle") == 1
