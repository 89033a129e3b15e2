"""`lw.unroll`: the loop is gone, and its variable is a constant."""

import math

import numpy as np
from support.expect import close, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n = lw.size("n")


def test_the_variable_is_a_constant(target):
    @lw.func
    def shifted(v, by: lw.Const[i32]):
        return v << by

    @lw.kernel(threads=n)
    def f(x: Array[i32, n], out: Out[i32, n], count: lw.Const[i32] = 3) -> None:
        i = lw.global_idx.x
        if i < n:
            total, mixed = 0, (x[i], f32(x[i]) * 0.5, 7)
            for k in lw.unroll(range(count)):
                total += shifted(i32(mixed[k]), k) + k
            out[i] = total

    x = ints(40)
    same(f(x), x + 2 * np.int32(x * 0.5) + 28 + 3)
    assert "for " not in f.source("ir")


def test_break_continue_and_steps(target):
    @lw.kernel(threads=n)
    def f(x: Array[f32, n, 9], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            for j, k in enumerate(lw.unroll(range(8, -1, -2))):
                if x[i, k] > 0.7:
                    break
                if x[i, k] < 0:
                    continue
                out[i] += j * x[i, k]

    x = floats(40, 9)
    taken = x[:, ::-2]
    close(f(x), (np.cumprod(taken <= 0.7, axis=1) * (taken >= 0) * taken) @ np.arange(5))


def test_an_array_is_read_as_the_loop_gets_to_each_element(target):
    @lw.kernel(block=1, grid=1)
    def f(x: Mut[i32, 5]) -> None:
        for k, v in enumerate(lw.unroll(x[:4])):
            x[k + 1] += v

    x = ints(5)
    expected = np.cumsum(x)
    f(x)
    same(x, expected)
    assert "for " not in f.source("ir")


def test_in_an_array_function(target):
    @lw.parallel
    def f(x: Array[f32, n]) -> Array[f32, n]:
        for k in lw.unroll(range(3)):
            x = x * (2.0, 3.0, 5.0)[k]
        return x

    close(f(floats(9)), floats(9) * 30)


def test_the_length_is_a_constant_of_a_sane_size():
    @lw.kernel(block=1, grid=1)
    def open_ended(x: Mut[i32, n]) -> None:
        for k in lw.unroll(range(n)):  # refused
            x[k] = 0

    @lw.kernel(block=1, grid=1)
    def huge(x: Mut[i32, n]) -> None:
        for k in lw.unroll(range(1 << 62)):  # refused
            x[k] = 0

    for kernel, cause in ((open_ended, "known at compile time"), (huge, "the limit is 10,000")):
        with refused("unsupported") as caught:
            lw.check(kernel)
        assert cause in str(caught.value)


def test_the_logarithm_of_a_specialised_size_is_a_constant(target):
    d = lw.size("d")

    @lw.kernel(block=1, grid=1, specialize=[d])
    def k(x: lw.Mut[lw.i64, d]) -> None:
        for stage in lw.unroll(range(math.ceil(math.log2(d)), d.bit_length() + math.ceil(d / 2))):
            x[stage] = x[stage].bit_length()

    values = [9, 9, 9, 9, 0, -(2**63), 255, -256, 1, 7, 7, 7]
    x = np.array(values)
    k(x)
    assert x.tolist() == [v.bit_length() if 4 <= at < 10 else v for at, v in enumerate(values)]
