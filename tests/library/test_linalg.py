"""`lw.inv`, `lw.svd` and the rest against `numpy.linalg`, in kernels and in array functions."""

import itertools
import math
from typing import TypeVar

import numpy as np
import pytest
from support.expect import close, floats, ints, refused
from support.small_arrays import agrees_with_numpy, refusal

import lanewise as lw
from lanewise import Array, Out, f32, f64, i32

n, m, d = lw.sizes("n m d")
T = TypeVar("T")


@lw.kernel(block=32, threads=n, specialize=[d])
def factorise(a: Array[T, n, d, d], dets: Out[T, n], inverses: Out[T, n, d, d], x: Out[T, n, d]) -> None:
    i = lw.global_idx.x
    if i < n:
        dets[i], inverses[i], x[i] = lw.det(a[i]), lw.inv(a[i]), lw.solve(a[i], a[i, 0])


@lw.kernel(block=32, threads=n, specialize=[d])
def decompose(a: Array[T, n, d, d], u: Out[T, n, d, d], s: Out[T, n, d], vh: Out[T, n, d, d]) -> None:
    i = lw.global_idx.x
    if i < n:
        u[i], s[i], vh[i] = lw.svd(a[i])


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_elimination_pivots(size, target):
    shuffles = np.eye(size)[list(itertools.permutations(range(size)))[:: 1 + size // 4 * 9]]
    a = np.concatenate([floats(20, size, size, dtype=np.float64), shuffles, shuffles + 1e-18])
    dets, inverses, x = factorise(a)
    close(dets, np.linalg.det(a), rtol=1e-10, atol=1e-12)
    close(inverses, np.linalg.inv(a), rtol=1e-9, atol=1e-12)
    close(x, np.linalg.solve(a, a[:, 0, :, None])[..., 0], rtol=1e-9, atol=1e-12)


def test_a_singular_matrix_has_determinant_zero_and_no_finite_inverse(target):
    a = np.float64([np.zeros((3, 3)), [[0, 1, 2], [0, 3, 4], [0, 5, 7]], np.ones((3, 3))])
    dets, inverses, _ = factorise(a)
    assert not dets.any()
    assert not np.isfinite(inverses).all(axis=(1, 2)).any()


def hard_matrices(size, dtype, count=4):
    """Random ones, and those with zero, tiny, repeated and nearly repeated singular values, at extreme scales too."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    values = np.float64(list(itertools.combinations_with_replacement([1, 1 - 8 * info.eps, 0.3, 1e-5, 1e-20, 0], size)))
    left, right = np.linalg.qr(rng.normal(size=(2, count, len(values), size, size))).Q
    left[0], right[0] = np.eye(size), np.eye(size)[::-1]
    made = ((left * values[:, None, :]) @ right).reshape(-1, size, size)
    plain = np.concatenate([rng.normal(size=(10 * count, size, size)), rng.integers(-1, 2, (20 * count, size, size))])
    return np.concatenate([made, plain, plain[:10] * (info.max / 64), plain[:10] * info.tiny * 1e4]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [2, 3])
def test_svd_at_every_rank_and_scale(size, dtype, target):
    a = hard_matrices(size, dtype)
    u, s, vh = (np.float64(part) for part in decompose(a))
    scale, error = np.abs(np.float64(a)).max(axis=(1, 2))[:, None] + 5e-324, 32 * np.finfo(dtype).eps
    assert (s >= 0).all()
    assert (np.diff(s) <= 0).all()
    close(s / scale, np.linalg.svd(a / scale[..., None]).S, rtol=0, atol=error)
    close((u * (s / scale)[:, None]) @ vh, a / scale[..., None], rtol=0, atol=error)
    for factor in (u, vh):
        close(factor @ factor.mT, np.broadcast_to(np.eye(size), a.shape), rtol=0, atol=error)


def test_vectors_stacks_and_integers(target):
    agrees_with_numpy("""
        spd = m @ m.T + lw.eye(3)
        spd[0, 1:] = 99
        w[:3] = lw.cross(v, w[3:]) + lw.norm(m, axis=0) + lw.cross(m, v)[j] + lw.dot(m, v)
        w[3:] = [lw.trace(m[:2]) + lw.dot(v, k), lw.norm(k) + lw.norm(v, 1), lw.det([m, m + 1])[1]]
        v[:2] = f32(lw.inv([[2, 1], [k[0], 9]])[1]) + lw.svd(m[:2, :2]).S
        m[:] = lw.cholesky(spd) + lw.outer(v, k)
    """)


def test_long_vectors_in_a_kernel(target):
    @lw.kernel(block=32, threads=n)
    def cosines(a: Array[f32, n, m], b: Array[f32, m], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = lw.dot(a[i], b) / lw.norm(a[i])

    a, b = floats(5, 300), floats(300)
    close(cosines(a, b), a @ b / np.linalg.norm(a, axis=1))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("inv(m[:2])", "square"),
        ("det(v)", "takes a matrix"),
        ("cholesky(m[:, 1:])", "square"),
        ("solve(m, w)", "right side"),
        ("cross(v, w)", "length 3"),
        ("dot(v, w)", "one length"),
        ("outer(m, v)", "takes a vector"),
        ("svd(lw.eye(4))", "2x2"),
    ],
)
def test_sizes_that_do_not_fit(call, words):
    found = refusal(f"a = lw.{call}")
    assert (found.code, words in found.message, found.file[:7]) == ("size-mismatch", True, "snippet")


def test_inside_a_map(target):
    @lw.parallel
    def f(a: Array[f32, n, 3, 3], v: Array[f32, n, 3]):
        def one(matrix, vector):
            spd = matrix @ matrix.T + lw.eye(3)
            turned = lw.cross(lw.solve(spd, vector), vector) / lw.norm(vector)
            return lw.cholesky(spd) + lw.outer(turned, vector), lw.trace(lw.inv(spd)) + lw.svd(matrix).S[0]

        return lw.unzip(lw.map(one, a, v))

    a, v = floats(7, 3, 3), floats(7, 3)
    spd = a @ a.mT + np.eye(3)
    turned = np.cross(np.linalg.solve(spd, v[..., None])[..., 0], v) / np.linalg.norm(v, axis=1, keepdims=True)
    matrices, numbers = f(a, v)
    close(matrices, np.linalg.cholesky(spd) + turned[:, :, None] * v[:, None])
    close(numbers, np.linalg.trace(np.linalg.inv(spd)) + np.linalg.svd(a).S[:, 0])


def test_a_map_computes_each_matrix_once():
    @lw.parallel
    def inverses(a: Array[f32, n, 3, 3]):
        return 2 * lw.inv(a)

    # One thread has the three divisions, and stores all nine elements.
    source = inverses.source("ir")
    assert source.count("store @") == 3 * source.count("div(") > 0


def test_at_the_top_of_an_array_function(target):
    @lw.parallel
    def least_squares(x: Array[f64, n, 3], y: Array[f64, n], stack: Array[i32, m, 2, 2]):
        gram = x.T @ x
        fit = lw.solve(gram, y @ x)
        sizes = lw.norm(x @ fit - y), lw.norm(x, math.inf, axis=1), lw.norm(x), lw.dot(y, y), lw.det(gram)
        return fit, sizes, lw.det(stack), lw.svd(stack).S, lw.svd(gram).S, lw.trace(lw.outer(y, y) + lw.eye(n))

    x, y, stack = floats(40, 3, dtype=np.float64), floats(40, seed=1, dtype=np.float64), ints(5, 2, 2)
    fit, sizes, dets, values, gram_values, trace = least_squares(x, y, stack)
    close(fit, np.linalg.lstsq(x, y)[0])
    norms = np.linalg.norm(x @ fit - y), np.linalg.norm(x, math.inf, axis=1), np.linalg.norm(x)
    for actual, expected in zip(sizes, [*norms, y @ y, np.linalg.det(x.T @ x)], strict=True):
        close(actual, expected)
    close(dets, np.linalg.det(stack))
    close(values, np.linalg.svd(stack).S)
    close(gram_values, np.linalg.svd(x).S ** 2)
    close(trace, y @ y + 40)


def test_an_array_function_checks_the_sizes():
    @lw.parallel
    def product(a: Array[f32, n, m], v: Array[f32, n]):
        return a @ v  # refused

    @lw.parallel
    def inverse(a: Array[f32, n, n]):
        return lw.inv(a)  # refused

    with refused("size-mismatch"):
        lw.check(product)
    with refused("unsupported"):
        lw.check(inverse)
