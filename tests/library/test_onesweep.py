"""A GPU's radix sort agrees with NumPy's stable sort. `debug` has the same schedule, and looks for races."""

from typing import TypeVar

import numpy as np
import pytest
from support.expect import fails, ints, same

import lanewise as lw
from lanewise import Array, f32, i32, i64

T, (n, m) = TypeVar("T"), lw.sizes("n m")
LENGTH = (1 << 14) + 77


@lw.parallel
def order(x: Array[T, n]) -> Array[i64, n]:
    return lw.sort(lw.indices(x), key=lambda i: x[i])


@lw.parallel
def ordered(x: Array[f32, n]) -> Array[f32, n]:
    return lw.sort(x)


def any_bits(dtype):
    rng = np.random.default_rng(0)
    pool = np.frombuffer(rng.bytes(3000 * np.dtype(dtype).itemsize), dtype).copy()
    pool[:2] = 0, -0.0
    return rng.choice(pool, LENGTH)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "float16", "float64"])
def test_each_type_of_key(gpu, dtype):
    with lw.target("cuda"):
        same(order(x := any_bits(dtype)), np.argsort(x, kind="stable"))


def test_zeros_and_nans_keep_their_bits_and_their_order(target):
    x = any_bits("float32")
    assert ordered(x).tobytes() == x[np.argsort(x, kind="stable")].tobytes()
    assert ("ordered_ranks" in ordered.source("plan")) == (target != "cpu")


def test_a_byte_that_all_keys_share_takes_no_pass():
    x = np.random.default_rng(0).integers(0, 256, LENGTH, np.int32)
    with lw.target("debug", warp_size=64):
        same(order(x << 8), np.argsort(x, kind="stable"))
        # A pass is a scan of the counts, and the move.
        assert lw.plan(order, x * 257).launches - lw.plan(order, x << 8).launches == 2


def test_keys_with_no_written_type_and_a_failed_check(gpu):
    @lw.parallel
    def thirds(x: Array[i32, m], at: Array[i64, n]):
        return lw.sort(x[at] / 3)

    x, at = ints(LENGTH), np.arange(LENGTH)
    with lw.target("cuda"):
        same(thirds(x, at), np.sort(x / 3))
        with fails(lw.KernelError, "out-of-bounds"):
            thirds(x, at + 1)


def test_the_gradient_of_a_sort(gpu):
    @lw.parallel
    def weighted(x: Array[f32, n], weights: Array[f32, n]):
        return lw.sum(lw.sort(x) * weights)

    ranks, weights = np.random.default_rng(0).permutation(LENGTH), ints(LENGTH).astype(np.float32)
    with lw.target("cuda"):
        same(lw.grad(weighted)(ranks.astype(np.float32), weights), weights[ranks])


def test_a_constant_length_of_one_tile(host_target):
    @lw.parallel
    def f(x: Array[lw.u8, 256]):
        return lw.sort(x)

    x = any_bits("uint8")[:256]
    same(f(x), np.sort(x))
