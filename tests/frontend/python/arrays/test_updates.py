"""`x.at[...]`, and `+=` on whole arrays."""

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, f32, i32, i64, u8

n, m = lw.sizes("n m")


def changed(array, index, value, op=None):
    array = array.copy()
    op.at(array, index, value) if op else array.__setitem__(index, value)
    return array


def test_integers_and_slices(target):
    @lw.parallel
    def f(a: Array[i32, n, m], i: i64):
        return (
            a.at[i].set(a[0] * 2),
            a.at[-1, ::2].add(7),
            a.at[1:, i].set(a[:-1, 0]),
            a.at[..., ::-1].add(a[i]),
            a.at[i, 1].set(0).at[0, 0].add(i32(i)),
        )

    a = ints(4, 5)
    wanted = (
        changed(a, 2, a[0] * 2),
        changed(a, np.s_[-1, ::2], 7, np.add),
        changed(a, np.s_[1:, 2], a[:-1, 0]),
        a + a[2, ::-1],
        changed(changed(a, (2, 1), 0), (0, 0), 2, np.add),
    )
    for pair in zip(f(a, 2), wanted, strict=True):
        same(*pair)
    same(a, ints(4, 5))
    with fails(lw.KernelError, "out-of-bounds"):
        f(a, 4)


def test_indices_and_masks(host_target):
    @lw.parallel
    def f(x: Array[i32, n], a: Array[f32, n, 2], small: Array[u8, n], at: Array[i64, m]):
        return x.at[at].add(1), x.at[at].set(9), x.at[x < 0].set(0), a.at[at].add(1.0), small.at[at].set(3)

    x, a, small, at = ints(6), floats(6, 2), np.arange(6, dtype=np.uint8), np.array([4, 1, 4])
    wanted = changed(x, at, 1, np.add), changed(x, at, 9), np.maximum(x, 0), changed(a, at, 1, np.add)
    for pair in zip(f(x, a, small, at), (*wanted, changed(small, at, 3)), strict=True):
        close(*pair)
    with fails(lw.KernelError, "out-of-bounds", r"updates x\[6\]"):
        f(x, a, small, at + 2)


def test_an_untyped_array_takes_the_type_of_what_is_set(host_target):
    @lw.parallel
    def f(x: Array[f32, n]):
        return lw.replicate(n, 0.0).at[1].set(x[0]), lw.zip(x, lw.iota(n)).at[0].set((2.0, -1))

    x = floats(3)
    spike, (firsts, seconds) = f(x)
    assert spike.dtype == np.float32
    same((spike, firsts, seconds), ([0, x[0], 0], [2, x[1], x[2]], [-1, 1, 2]))


@lw.func
def bumped(v):
    v += 1
    return v


def another_name(x):
    y = x * 2
    z = y
    z += 1
    return y + z


def a_view(x):
    y = x * 2
    tail = y[1:]
    y += 1
    return tail


def the_next_iteration(x):
    first = y = x * 2
    for _ in range(3):
        x = x + first
        y += 1
    return x + y


def the_last_iteration(x):
    y, z = x * 2, x * 3
    for _ in range(3):
        y += 1
        x, z = x + z, y
    return x


def the_caller(x):
    y = x * 2
    z = bumped(y)
    return y + z


def the_callers_own_line(x):
    y = x * 2
    return bumped(y) + y


def a_closure(x):
    z = y = x * 2

    def total():
        return lw.sum(y)

    z += 1
    return z + total()


@pytest.mark.parametrize(
    "body", [a_closure, another_name, a_view, the_next_iteration, the_last_iteration, the_caller, the_callers_own_line]
)
def test_an_update_that_numpy_would_share(body):
    helper = lw.func(body)

    @lw.parallel
    def f(x: Array[i32, n]):
        return helper(x)

    with fails(lw.CompileError, "write-to-input", "in NumPy this would also change"):
        lw.check(f)


def test_the_error_points_at_the_update():
    @lw.parallel
    def f(a: Array[i32, n]):
        b = a
        b += 1  # refused
        return a

    with refused("write-to-input"):
        lw.check(f)


def test_updates_that_no_other_name_sees(host_target):
    def body(x):
        total, y = x * 0, x * 2
        for _ in range(3):
            before = y
            total += before
            y += 1
        total = helper(total)
        return total + y

    helper = bumped
    compiled = lw.func(body)

    @lw.parallel
    def f(x: Array[i32, n]):
        return compiled(x)

    same(f(ints(5)), 8 * ints(5) + 7)


@pytest.mark.parametrize("dtype", [np.float64, np.int16])
def test_products_and_extremes(host_target, dtype):
    T = lw.f64 if dtype is np.float64 else lw.i16

    @lw.parallel
    def f(x: Array[T, n], a: Array[T, n, 2], at: Array[i32, m], v: Array[T, m]):
        by_indices = x.at[at].multiply(v), x.at[at].min(v), x.at[at].max(v), a.at[at].max(v[:, None])
        return *by_indices, x.at[1:3].multiply(3), x.at[x < 0].max(-1), a.at[2, 1].min(-9)

    x, at, v = np.array([1, -3, 2, 5], dtype), np.array([0, 2, 2, 1, 2], np.int32), np.array([4, -1, 3, -7, 2], dtype)
    a = np.stack([x, -x], 1)
    updates = [(x, np.multiply, at, v), (x, np.minimum, at, v), (x, np.maximum, at, v), (a, np.maximum, at, v[:, None])]
    updates += [(x, np.multiply, [1, 2], 3), (x, np.maximum, x < 0, -1), (a, np.minimum, (2, 1), -9)]
    for got, (old, ufunc, index, values) in zip(f(x, a, at, v), updates, strict=True):
        ufunc.at(expected := old.copy(), index, values)
        same(got, expected)
