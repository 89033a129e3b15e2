"""A record's methods and operators in compiled code. CPython runs the same methods for the expected values."""

from __future__ import annotations

import functools
import math
import pickle
import subprocess
import sys
from typing import ClassVar, Self, TypeVar

import numpy as np
import pytest
from support.expect import close, fails, floats, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n = lw.size("n")


class Vec(lw.Struct):
    x: f32
    y: f32
    DIMENSIONS: ClassVar[int] = 2

    def __add__(self, other: Vec) -> Vec:
        return Vec(self.x + other.x, self.y + other.y)

    def __sub__(self, other: Self) -> Self:
        return self + -other

    def __neg__(self):
        return type(self)(-self.x, -self.y)

    def __mul__(self, other) -> Vec:
        if isinstance(other, Vec):
            return Vec(self.x * other.x, self.y * other.y)
        if isinstance(other, Turn):
            return NotImplemented
        return Vec(self.x * other, self.y * other)

    __rmul__ = __mul__

    def __truediv__(self, k):
        return self * (1 / k)

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __abs__(self):
        return math.sqrt(self @ self)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __getitem__(self, axis):
        return self.x if axis == 0 else self.y

    def __len__(self):
        return self.DIMENSIONS

    def __bool__(self):
        return self.x > 0

    def __contains__(self, value):
        return self.x <= value <= self.y

    @property
    def unit(self):
        return self / abs(self)

    @staticmethod
    def both(value):
        return Vec(value, value)

    @classmethod
    def polar(cls, radius, angle=0.5):
        return cls(radius * math.cos(angle), radius * math.sin(angle))


class Turn(lw.Struct):
    angle: f32

    def __call__(self, v):
        return Vec.polar(v.x, self.angle) + Vec.polar(v.y, angle=self.angle + math.pi / 2)

    def __rmul__(self, v):
        return self(v)

    def __eq__(self, other):
        return abs(self.angle - other.angle) < 0.5


def mixed(a, b, turn):
    total = Vec.both(0.0)
    for axis in range(len(a)):
        total += a[axis] * b - a * b / 2
    total = (total * turn).unit + max(a, b) + min(a, b) * 3
    if a > b and not a:
        total -= Vec.polar(a @ b)
    return total + Vec(0.1 in a, turn != Turn(a.x))


def vectors(seed):
    return floats(50, 2, seed=seed).view(Vec.dtype)[:, 0]


def test_operators_mean_what_they_do_in_python(target):
    helper = lw.func(mixed)

    @lw.kernel(threads=n)
    def run(a: Array[Vec, n], b: Array[Vec, n], turn: Turn, out: Out[Vec, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = helper(a[i], b[i], turn)

    a, b = vectors(0), vectors(1)
    expected = [mixed(Vec(*p), Vec(*q), Turn(0.25)) for p, q in zip(a, b, strict=True)]
    close(run(a, b, Turn(0.25)).tolist(), [(v.x, v.y) for v in expected])


def test_methods_in_an_array_function(target):
    @lw.parallel
    def run(a: Array[Vec, n], b: Array[Vec, n], turn: Turn):
        moved = lw.map(turn, a + Vec.both(1.0)) - 2.0 * b
        return lw.reduce(Vec.__add__, Vec(0.0, 0.0), moved), abs(a), a.unit.x

    a, b = vectors(0), vectors(1)
    total, lengths, cosines = run(a, b, Turn(0.25))
    p, q = a.view(np.complex64), b.view(np.complex64)
    assert isinstance(total, Vec)
    close(complex(total.x, total.y), np.sum((p + 1 + 1j) * np.exp(0.25j) - 2 * q))
    close(lengths, abs(p))
    close(cosines, p.real / abs(p))


def test_a_bound_method_as_an_argument():
    @lw.parallel
    def run(f, a: Array[Vec, n]):
        return lw.map(f, a)

    close(run(Vec(2.0, 3.0).__matmul__, vectors(0)), floats(50, 2) @ [2, 3])


def test_a_method_of_a_record_of_arrays(target):
    class Line(lw.Struct, sizes=n):
        slopes: Array[f32, n]
        offset: f32

        def __matmul__(self, x):
            return lw.sum(self.slopes * x) + self.offset

    @lw.parallel
    def run(line: Line[n], x: Array[f32, n]) -> f32:
        return line @ x

    close(run(Line(floats(9), 2.0), floats(9, seed=1)), floats(9) @ floats(9, seed=1) + 2)


def scaler(factor):
    class Scaled(lw.Struct):
        value: i32

        def get(self) -> i32:
            return self.value * factor

        def twice(self) -> Scaled:
            return Scaled(2 * self.value)

    return Scaled


T = TypeVar("T")


@lw.kernel(block=1, grid=1)
def get(record: T, out: Out[i32, 1]) -> None:
    out[0] = record.twice().get()


def test_equal_records_keep_their_own_methods(target):
    double, triple = scaler(2), scaler(3)
    same([get(kind(5))[0] for kind in (double, triple, double)], [20, 30, 20])


def test_a_method_that_is_replaced_compiles_again():
    base = scaler(2)

    class Derived(base):
        def twice(self):
            return self

        def get(self):
            return super().get() + 1

    for _ in range(4):
        same(get(Derived(5)), [11])
    base.get = lambda self: -self.value
    same(get(Derived(5)), [-4])


def test_a_class_that_goes_by_value_takes_its_methods(tmp_path):
    (tmp_path / "job").write_bytes(pickle.dumps((get.options(block=1), scaler(7)(5))))
    program = f"import pickle, sys; sys.path = {sys.path}; k, v = pickle.load(open('job', 'rb')); print(k(v))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "[70]\n"


def test_a_fault_in_a_method_points_into_it():
    class Reader(lw.Struct):
        at: i32

        def read(self, x):
            return x[n]  # refused

    @lw.kernel(block=1, grid=1)
    def run(reader: Reader, x: Mut[f32, n]) -> None:
        x[0] = reader.read(x)

    with refused("unbound-size"):
        lw.check(run)


class Odd(lw.Struct):
    value: f32

    def __init__(self, value):
        super().__init__(abs(value))

    @functools.cache  # noqa: B019
    def cached(self):
        return self.value

    def plain(self):
        return self.value


@pytest.mark.parametrize(
    ("use", "code", "text"),
    [
        (lambda v: v + v, "type-mismatch", "define `__add__` in `Odd`"),
        (lambda v: 2 * v, "type-mismatch", "define `__rmul__` in `Odd`"),
        (lambda v: v.plane(), "undefined-name", "it has value, cached, plain"),
        (lambda v: 1 if v.plain else 0, "type-mismatch", r"call it: `\.plain\(\)`"),
        (lambda v: v.cached(), "unsupported", "has a decorator"),
        (lambda v: Odd(-1.0), "unsupported", "its own `__init__`"),
    ],
)
def test_refusals_name_their_cause(use, code, text):
    helper = lw.func(use)

    @lw.kernel(block=1, grid=1)
    def run(v: Odd) -> None:
        helper(v)

    with fails(lw.CompileError, code, text):
        lw.check(run)


def test_the_disk_cache_sees_an_edited_method(tmp_path):
    (tmp_path / "main.py").write_text(
        "import lanewise as lw\nfrom shapes import Box\n"
        "@lw.kernel(block=1, grid=1)\ndef run(box: Box, out: lw.Out[int, 1]):\n    out[0] = box.area\n"
        "print(run(Box(3)))\n"
    )
    for operator, expected in (("*", "[9]\n"), ("+", "[6]\n")):
        method = f"    @property\n    def area(self):\n        return self.side {operator} self.side\n"
        (tmp_path / "shapes.py").write_text(f"import lanewise as lw\nclass Box(lw.Struct):\n    side: int\n{method}")
        assert subprocess.check_output([sys.executable, "-B", "main.py"], cwd=tmp_path, text=True) == expected


class Moments(lw.Struct):
    count: f32
    mean: f32

    def __add__(self, other):
        count = self.count + other.count
        return Moments(count, (self.count * self.mean + other.count * other.mean) / count)


def test_a_groups_sums_use_the_records_own_addition(target):
    class Tagged(lw.Struct):
        hits: lw.u8
        moments: Array[Moments, 2]

    @lw.kernel(block=64, grid=1)
    def k(x: Array[f32, 64], sums: Out[Moments, 4, 64], nested: Out[Tagged, 64]) -> None:
        t, block = lw.thread_idx.x, lw.block()
        own = Moments(1, x[t])
        sums[0, t], sums[1, t] = lw.warp().tile(32).reduce_sum(own), block.inclusive_sum(own)
        sums[2, t], sums[3, t] = block.exclusive_sum(own), block.reduce_sum((t, own))[1]
        nested[t] = block.reduce_sum(Tagged(2, (own, Moments(1, -x[t]))))

    x = floats(64)
    sums, nested = k(x)
    running = np.cumsum(x) / np.arange(1, 65)
    close(sums["mean"], [x.reshape(2, 32).mean(1).repeat(32), running, [0, *running[:-1]], [x.mean()] * 64])
    close(nested["moments"]["mean"], [[x.mean(), -x.mean()]] * 64)
    assert (nested["hits"] == 128).all()


def test_a_method_with_linear_algebra_also_runs_in_python(target):
    class Axis(lw.Struct):
        direction: Array[f32, 3]

        def turn(self, p):
            return lw.eye(3, dtype=f32) @ lw.cross(self.direction, p) / lw.norm(self.direction)

    @lw.kernel(block=1, grid=1)
    def k(axis: Axis, p: Mut[f32, 3]) -> None:
        p[:] = axis.turn(p)

    axis, p = Axis([0, 0, 2]), np.float32([1, 0, 0])
    close(axis.turn(p), [0, 1, 0])
    k(axis, p)
    close(p, [0, 1, 0])


def test_a_subclass_on_the_right_is_asked_first_and_a_length_gives_truth(target):
    class Base(lw.Struct):
        x: i32

        def __add__(self, other):
            return 1

        def __lt__(self, other):
            return 2

        def __len__(self):
            return self.x

    class Child(Base):
        def __radd__(self, other):
            return 3

        def __gt__(self, other):
            return 4

    def answers(a, b):
        return a + b, b + a, a < b, b < a, 5 if a else 6, 5 if b else 6

    helper = lw.func(answers)

    @lw.kernel(block=1, grid=1)
    def k(a: Base, b: Child, out: Out[i32, 6]) -> None:
        out[:] = helper(a, b)

    assert tuple(k(Base(0), Child(7))) == answers(Base(0), Child(7))
