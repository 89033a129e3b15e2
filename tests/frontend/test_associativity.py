"""Operators that depend on the grouping are refused, and those that do not are accepted."""

import math
from operator import add, sub

import numpy as np
import pytest
from scipy.special import logsumexp
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Out, f16, f32, f64, i32, i64, u32

n, m = lw.sizes("n m")
LARGEST = 2**31 - 1


def itself(v):
    return v


def reduction(op, identity, scalar=f32, element=itself):
    """`op` also takes a number that is known only at run time."""
    helper, made = lw.func(op), lw.func(element)

    @lw.parallel
    def f(x: Array[scalar, n], k: scalar):
        return lw.reduce(lambda a, b: helper(a, b, k), identity, lw.map(made, x))

    return f


class Mean(lw.Struct):
    total: f32
    count: i32


def add_digits(total, v, k):
    while v > 0:
        total, v = total + v % 10, v // 10
    return total


def count_large(count, v, k):
    if v > 1000.0:
        return count + 1.0
    return count


def gcd(a, b, k):
    while b > 0:
        a, b = b, a % b
    return a


def log_add(a, b, k):
    top = max(a, b)
    return top + lw.log(lw.exp(a - top) + lw.exp(b - top))


def softmax(a, b, k):
    top = max(a[0], b[0])
    return top, a[1] * lw.exp(a[0] - top) + b[1] * lw.exp(b[0] - top)


def welford(a, b, k):
    count, delta = a[0] + b[0], b[1] - a[1]
    return count, a[1] + delta * b[0] / count, a[2] + b[2] + delta * delta * a[0] * b[0] / count


def best_run(a, b, k):
    return max(a[0], b[0], a[2] + b[1]), max(a[1], a[3] + b[1]), max(b[2], a[2] + b[3]), a[3] + b[3]


def least_valid(a, b, k):
    return b if not a[0] or (b[0] and b[1] < a[1]) else a


def longest_run(a, b, k):
    first, last = a[1] + b[1] * (a[1] == a[3]), b[2] + a[2] * (b[2] == b[3])
    return max(a[0], b[0], a[2] + b[1]), first, last, a[3] + b[3]


def two_sum(a, b, k):
    high = a[0] + b[0]
    part = high - a[0]
    return high, (a[0] - (high - part)) + (b[0] - part) + a[1] + b[1]


def matrix_product(a, b, k):
    return a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]


def then(a, b, k):
    """Functions on three states, with two bits for each."""
    both = 0
    for state in range(3):
        both |= (b >> 2 * (a >> 2 * state & 3) & 3) << 2 * state
    return both


def two_largest(a, b, k):
    best = lw.local(f32, 2)
    best[0], best[1] = a
    for v in b:
        if v > best[0]:
            best[0], best[1] = v, best[0]
        elif v > best[1]:
            best[1] = v
    return best[0], best[1]


WRONG = {
    "count": (lambda c, v, k: c + (v > 0), 0),
    "count of integers": (lambda c, v, k: c + (v == 77), 0, i32),
    "count by a branch": (count_large, 0.0),
    "count above an argument": (lambda c, v, k: c + (v > k), 0),
    "count of odd ones": (lambda c, v, k: c + v % 2, 0, i64),
    "length": (lambda c, v, k: c + 1, 0, i32),
    "exponentials": (lambda t, v, k: t + lw.exp(v), 0.0),
    "logarithms": (lambda t, v, k: t + lw.log(v), 0.0, f64),
    "squares": (lambda t, v, k: t + v * v, 0.0),
    "magnitudes": (lambda t, v, k: t + abs(v), 0.0),
    "largest magnitude": (lambda t, v, k: max(t, abs(v)), 0, i32),
    "positives": (lambda t, v, k: t + v if v > 0 else t, 0.0),
    "small ones": (lambda t, v, k: t + v if v < 500 else t, 0, i32),
    "count of NaNs": (lambda c, v, k: c + lw.isnan(v), 0),
    "sum without NaNs": (lambda t, v, k: t if v != v else t + v, 0.0),
    "sum of finite ones": (lambda t, v, k: t + v if lw.isfinite(v) else t, 0.0),
    "never below zero": (lambda t, v, k: max(t + v, 0.0), 0.0),
    "distance": (lambda a, b, k: abs(a - b), 0, i32),
    "scaled": (lambda t, v, k: t + v * 1e-6, 0.0),
    "decay": (lambda t, v, k: t * k + v, 0.0),
    "average": (lambda a, b, k: (a + b) / 2, 0.0),
    "hash": (lambda h, v, k: h * 31 ^ v, 0, u32),
    "digits": (add_digits, 0, i64),
    "tuple": (lambda a, b, k: (a[0] + b[0], a[1] + 1), (0.0, 0), f32, lambda v: (v, 1)),
    "record": (lambda a, b, k: Mean(a.total + b.total, a.count + 1), Mean(0.0, 0), f32, lambda v: Mean(v, 1)),
    "no identity behind a branch": (lambda a, b, k: a + b if a < b else b + a, 5, i32),
    "count after a shift": (lambda c, v, k: c + (v > 0), 0.0, f32, lambda v: v - 100.0),
    "count after a division": (lambda c, v, k: c + (v > 0), 0, i32, lambda v: v // 100_000),
    "squares after a threshold": (lambda t, v, k: t + v * v, 0.0, f32, lambda v: v if v > 100.0 else 0.0),
    "slow decay": (lambda t, v, k: 0.99999 * t + v, 0.0, f64),
    "the last": (lambda a, b, k: b, 0.0),
}
RIGHT = {
    "log-sum-exp": (log_add, -math.inf),
    "at a temperature": (lambda a, b, k: k * lw.log(lw.exp(a * (1 / k)) + lw.exp(b * (1 / k))), -math.inf),
    "softmax": (softmax, (-math.inf, 0.0), f32, lambda v: (v, 1.0)),
    "Welford": (welford, (0.0, 0.0, 0.0), f32, lambda v: (1.0, v, 0.0)),
    "Welford with a whole count": (welford, (0, 0.0, 0.0), f64, lambda v: (1, v, 0.0)),
    "best run": (best_run, (0, 0, 0, 0), i32, lambda v: (max(v, 0), max(v, 0), max(v, 0), v)),
    "compensated": (two_sum, (0.0, 0.0), f32, lambda v: (v / 3, 0.0)),
    "matrices": (matrix_product, (1.0, 0.0, 0.0, 1.0), f32, lambda v: (v, 1.0, 1.0, 0.0)),
    "affine": (lambda a, b, k: (a[0] * b[0], a[1] * b[0] + b[1]), (1, 0), u32, lambda v: (u32(31), v)),
    "argmax": (lambda a, b, k: b if b[0] >= a[0] else a, (0.0, -1), f32, lambda v: (v, i64(v * 9))),
    "two largest": (two_largest, (-math.inf, -math.inf), f32, lambda v: (v, -math.inf)),
    "saturating": (lambda a, b, k: min(a + b, 255), 0, i32),
    "clamped": (lambda a, b, k: max(-1.0, min(a + b, 1.0)), 0.0),
    "capped by an argument": (lambda a, b, k: min(a + b, k), 0, i32),
    "short of overflow": (lambda a, b, k: LARGEST if a > LARGEST - b else a + b, 0, i32),
    "after overflow": (lambda a, b, k: LARGEST if a + b < a else a + b, 0, i32),
    "modular": (lambda a, b, k: a * b % k, 1, i64),
    "masked": (lambda a, b, k: (a + b) & k, 0, i32),
    "gcd": (gcd, 0, i32),
    "states": (then, 0b100100, i64),
    "whole parts": (lambda t, v, k: t + lw.floor(v), 0.0),
    "least of the valid": (least_valid, (False, 0.0), f32, lambda v: (v > 3.0, v)),
    "longest run": (longest_run, (0, 0, 0, 0), i32, lambda v: (i64(v == 97), i64(v == 97), i64(v == 97), 1)),
    "largest by a branch": (lambda a, b, k: a if a > b else b, -math.inf),
    "largest number": (lambda a, b, k: a if lw.isnan(b) or a > b else b, -math.inf),
    "both without NaNs": (lambda a, b, k: (0.0 if a != a else a) + (0.0 if b != b else b), 0.0),
    "parity of flags": (lambda a, b, k: abs(a - b), 0, i32, lambda v: i32(v > 0)),
    "norm": (lambda a, b, k: lw.sqrt(a * a + b * b), 0.0),
    "union of chances": (lambda a, b, k: a + b - a * b, 0.0),
    "velocities": (lambda a, b, k: (a + b) / (1 + a * b), 0.0),
    "in parallel": (lambda a, b, k: 1 / (1 / a + 1 / b), math.inf),
    "halves": (lambda a, b, k: f16(a * b), 1.0, f16),
    "first positive": (lambda a, b, k: a if a > 0 else b, 0, i32),
    "last that is a number": (lambda a, b, k: a if lw.isnan(b) else b, math.nan),
    "magnitudes of magnitudes": (lambda t, v, k: t + abs(v), 0.0, f32, lambda v: v * v),
}


@pytest.mark.parametrize("name", WRONG)
def test_refused(name):
    with fails(lw.CompileError, "type-mismatch", "no identity|not associative"):
        lw.check(reduction(*WRONG[name]))


@pytest.mark.parametrize("name", RIGHT)
def test_accepted(name):
    assert "reduce" in reduction(*RIGHT[name]).source("plan")


@pytest.mark.parametrize("op", [lw.func(lambda c, v: c + (v > 0)), lw.func(lambda t, v: t + abs(v)), sub])
@pytest.mark.parametrize(
    "body",
    [
        lambda op, x, a: lw.scan(op, 0, x),
        lambda op, x, a: lw.exclusive_scan(op, 0, x),
        lambda op, x, a: lw.segmented_scan(op, 0, a[:, 0] > 3, x),
        lambda op, x, a: lw.segmented_scan(op, 0, x > 2, x),
        lambda op, x, a: lw.segmented_reduce(op, 0, a[0], x),
        lambda op, x, a: lw.hist(op, 0, 9, a[:, 0], x),
        lambda op, x, a: lw.map(lambda row: lw.reduce(op, 0, row), a),
        lambda op, x, a: lw.reduce(lambda p, q: lw.map(op, p, q), lw.replicate(a.shape[1], 0), a),
    ],
)
def test_every_combinator_refuses(body, op):
    helper = lw.func(body)

    @lw.parallel
    def f(x: Array[i64, n], a: Array[i64, n, m]):
        return helper(op, x, a)  # refused

    with refused("type-mismatch") as caught:
        lw.check(f)
    assert "not associative" in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, mean: lw.reduce(lambda c, v: c + (v > mean), 0, x),
        lambda x, mean: lw.reduce(lambda c, v: c + (v == x[0]), 0, x),
        lambda x, mean: lw.reduce(lambda t, i: t + x[i], 0, lw.indices(x)),
        lambda x, mean: lw.reduce(lambda t, v: t + x[v], 0, x),
        lambda x, mean: lw.reduce(lambda t, v: t + lw.sum(x * v), 0, x),
    ],
)
def test_an_operator_that_reads_arrays_is_refused(body):
    helper = lw.func(body)

    @lw.parallel
    def f(x: Array[i64, n]):
        return helper(x, lw.sum(x) // len(x))  # refused

    with refused("type-mismatch") as caught:
        lw.check(f)
    assert "not associative" in str(caught.value)


def test_a_group_refuses():
    @lw.kernel(block=64, threads=n)
    def total(x: Array[f32, n], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        result = lw.block().reduce(lambda t, v: t + v * v, x[i] if i < n else 0.0)  # refused
        if i < n:
            out[i] = result

    @lw.kernel(block=32, grid=1)
    def running(x: Array[i32, 32], out: Out[i32, 32]) -> None:
        out[lw.lane_idx] = lw.warp().inclusive_scan(lambda c, v: c + (v > 0), x[lw.lane_idx])  # refused

    for kernel in (total, running):
        with refused("type-mismatch"):
            lw.check(kernel)


def test_an_operator_may_look_its_arguments_up(target):
    @lw.parallel
    def f(table: Array[i64, m, m], x: Array[i64, n]):
        best = lw.reduce(lambda i, j: j if x[j] > x[i] or (x[j] == x[i] and j < i) else i, 0, lw.indices(x))
        return lw.reduce(lambda a, b: table[a, b], 0, x), best

    x = ints(50, low=0, high=5, dtype=np.int64)
    same(f(np.add.outer(np.arange(5), np.arange(5)) % 5, x), (x.sum() % 5, x.argmax()))


def test_two_identities_make_no_nan(target):
    x = floats(5)
    close(reduction(*RIGHT["log-sum-exp"])(x, 0), logsumexp(x))
    close(reduction(*RIGHT["Welford with a whole count"])(x.astype(float), 0), (5, x.mean(), 5 * x.var()))


def test_a_computed_identity_is_checked_through_branches():
    @lw.parallel
    def f(x: Array[i32, n], start: i32):
        return lw.reduce(lambda a, b: 99 if a + b > 99 else add(a, b), start, x)

    same(f(np.int32([1, 2]), 0), 3)
    with fails(lw.KernelError, "assertion", "no identity"):
        f(np.int32([1, 2]), 5)
