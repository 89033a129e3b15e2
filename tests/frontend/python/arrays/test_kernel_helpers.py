"""A helper that is written for a kernel's small arrays gives NumPy's results in an array function too."""

import numpy as np
import pytest
from support.expect import fails

import lanewise as lw
from lanewise import Array, f32, f64, i32

n, m = lw.sizes("n m")
MATRICES = np.random.default_rng(0).normal(size=(5, 3, 3))


def elements(a):
    b = a.copy()
    b[0, 1] = 7.0
    b[1][2] += b[0, 1]
    b[2, 0], b[2, 1] = b[2, 1], b[2, 0]
    b[1:] = b[:-1]
    b[b < -1] = 0
    return b + [[v * k for v in a[k]] for k in range(3)]


def elimination(a):
    b = a * 2
    for i in range(3):
        for j in range(i + 1, 3):
            if abs(b[i, i]) > 0.5:
                b[j] -= b[j, i] / b[i, i] * b[i]
    return b


def at_run_time(a):
    b, k = a.copy(), a[0].argmax()
    while k < 3:
        b[k], b[0] = b[0].copy(), b[k].copy()
        k += 1
    for row in a:
        b[0] += row
    return b


@pytest.mark.parametrize("body", [elements, elimination, at_run_time])
def test_assigning_to_a_small_array(target, body):
    helper = lw.func(body)

    @lw.parallel
    def f(a: Array[f64, n, 3, 3]):
        return lw.map(helper, a), helper(a[0])

    each, first = f(MATRICES)
    np.testing.assert_allclose(each, [body(a) for a in MATRICES], atol=1e-12)
    np.testing.assert_allclose(first, body(MATRICES[0]), atol=1e-12)


def the_argument(a):
    row = a[0]
    row[0] = 1.0
    return row


def a_view(a):
    b = a.copy()
    row = b[0]
    b[0, 0] = 1.0
    return row


def a_real_part(a):
    b = a * 1j
    part = b.imag
    b += 1j
    return part


def swapped_views(a):
    b = a.copy()
    b[0], b[1] = b[1], b[0]
    return b


def looped_over(a):
    b = a[0].copy()
    for k, v in enumerate(b):
        b[2 - k] = v
    return b


def looped_over_and_added_to(a):
    b = a[0] * 2
    for v in b:
        b += v
    return b


@pytest.mark.parametrize(
    "body", [the_argument, a_view, a_real_part, swapped_views, looped_over, looped_over_and_added_to]
)
def test_a_change_that_numpy_would_share(body):
    helper = lw.func(body)

    @lw.parallel
    def f(a: Array[f64, n, 3, 3]):
        return lw.map(helper, a)

    with fails(lw.CompileError, "write-to-input", "change"):
        lw.check(f)


def test_methods(target):
    def body(a):
        centred = a - a.mean(axis=1, keepdims=True) + a.max(0, keepdims=True) - a.min(keepdims=True)
        return centred.clip(-1, 2).flatten(), a.mean(), a.sum(0), a.argmin(), (a > 0).any(1), a.size, (a > 0).mean()

    helper = lw.func(body)

    @lw.parallel
    def f(a: Array[f32, n, m]):
        return helper(a), (a * 9).astype(i32)

    a = MATRICES.reshape(5, 9).astype(np.float32)
    results, integers = f(a)
    for found, expected in zip(results, body(a), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(integers, (a * 9).astype(np.int32), strict=True)


@pytest.mark.parametrize("width", [3, n])
def test_a_row_that_a_loop_of_updates_assigns_first(target, width):
    @lw.parallel
    def f(a: Array[f64, 3, width], x: Array[f64, m]):
        for k in range(3):
            row = a[k]
            x = x.at[k].add(row[0])
        return x, row

    x, row = f(MATRICES[0], np.ones(3))
    np.testing.assert_array_equal(x, 1 + MATRICES[0, :, 0])
    np.testing.assert_array_equal(row, MATRICES[0, 2])


def test_a_mask_of_rows(target):
    @lw.parallel
    def f(a: Array[f64, n, m]):
        return a.at[a[:, 0] > 0].add(a[0]), a.at[a[:, 0] > 0].set(1.0)

    a = MATRICES.reshape(15, 3)
    added, replaced = f(a)
    np.testing.assert_array_equal(added, np.where(a[:, :1] > 0, a + a[0], a))
    np.testing.assert_array_equal(replaced, np.where(a[:, :1] > 0, 1, a))


def test_a_vector_that_a_loop_of_maps_assigns_first(target):
    @lw.parallel
    def f(x: Array[f64, n]):
        for _ in range(2):
            doubled = x * 2
            x = x + doubled[0]
        return x, doubled

    x, doubled = f(np.ones(3))
    assert (x.tolist(), doubled.tolist()) == ([9] * 3, [6] * 3)


def test_a_returned_copy_has_its_own_memory(host_target):
    @lw.parallel
    def f(x: Array[f64, n]):
        y = x * 2
        return y, y.copy(), y.copy()

    first, second, third = f(np.ones(3))
    first += 1
    second += 2
    assert (first.tolist(), second.tolist(), third.tolist()) == ([3] * 3, [4] * 3, [2] * 3)


def test_assigned_elements_stay_in_registers():
    def changed(v):
        w = v.copy()
        w[0] = v[1] * 2
        w[2] += w[0]
        return w

    helper = lw.func(changed)

    @lw.parallel
    def f(a: Array[f64, n, 3]):
        return lw.map(helper, a)

    a = MATRICES.reshape(15, 3)
    np.testing.assert_array_equal(f(a), list(map(changed, a)))
    assert lw.plan(f, a).peak_bytes == 0
