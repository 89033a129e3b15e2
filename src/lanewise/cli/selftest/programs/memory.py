"""Arrays of every layout, records, atomics, and the checks that are made at run time."""

import numpy as np

import lanewise as lw
from lanewise import Array, Mut, Out, f32, f64, i32, i64, u8
from lanewise.cli.selftest.expect import floats, integers, raises, same

n, m = lw.sizes("n m")


class Hit(lw.Struct):
    layer: u8
    energy: f64
    cell: i32


@lw.kernel(threads=n)
def _negate(x: Mut[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        x[i] = -x[i]


def check_strided_views() -> None:
    x, expected = floats(500), floats(500)
    _negate(x[-2::-3])
    expected[-2::-3] *= -1
    same("the view and its gaps", x, expected)


def check_device_arrays() -> None:
    on_device, expected = lw.to_device(floats(500)), floats(500)
    for start in (0, 7, 100):
        _negate(on_device[start:])
        expected[start:] *= -1
    same("after three launches", on_device.numpy(), expected)


def check_records() -> None:
    @lw.kernel(threads=n)
    def shift(hits: Array[Hit, n], by: Hit, out: Out[Hit, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            hit = hits[i]
            out[i] = Hit(layer=by.layer, energy=hit.energy * by.energy, cell=hit.cell + hit.layer)

    hits = np.zeros(100, Hit.dtype)
    hits["layer"], hits["energy"], hits["cell"] = integers(0, 256, 100), floats(100), integers(-99, 99, 100)
    out = shift(hits, Hit(layer=200, energy=0.1, cell=0))
    same("layer", out["layer"], np.full(100, 200))
    same("energy", out["energy"], hits["energy"] * 0.1)
    same("cell", out["cell"], hits["cell"] + hits["layer"])


def check_local_arrays() -> None:
    @lw.kernel(block=64, threads=n)
    def count_digits(digits: Array[i32, n, m], out: Out[i32, n, 10]) -> None:
        i = lw.global_idx.x
        if i < n:
            counts = lw.local(i32, 10)
            for digit in digits[i]:
                counts[digit] += 1
            for digit in range(10):
                out[i, digit] = counts[digit]

    digits = integers(0, 10, 70, 13)
    same("counts", count_digits(digits), [np.bincount(row, minlength=10) for row in digits])


def check_atomics() -> None:
    @lw.kernel(threads=n)
    def combine(keys: Array[i32, n], counts: Out[i64, 8], sums: Out[f32, 8], last: Out[i32, 8]) -> None:
        i = lw.global_idx.x
        if i < n:
            lw.atomic_add(counts, keys[i], 1)
            lw.atomic_add(sums, keys[i], 0.25)
            lw.atomic_max(last, keys[i], i32(i))

    keys = integers(0, 8, 5000)
    counts, sums, last = combine(keys)
    same("add of i64", counts, np.bincount(keys))
    same("add of f32", sums, np.bincount(keys) / 4)
    same("max", last, [np.flatnonzero(keys == key)[-1] for key in range(8)])


def check_atomic_results() -> None:
    @lw.kernel(threads=n)
    def draw(state: Mut[i32, 2], tickets: Out[i32, n], has_won: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            tickets[i] = lw.atomic_add(state, 0, 1)
            has_won[i] = i32(lw.atomic_cas(state, 1, 0, 1) == 0)

    tickets, has_won = np.zeros((2, 1000), np.int32)
    draw(np.zeros(2, np.int32), tickets, has_won)
    same("sorted tickets", np.sort(tickets), np.arange(1000))
    same("winners of the compare-and-swap", has_won.sum(), 1)


def check_run_time_checks() -> None:
    @lw.kernel(threads=m)
    def lookup(table: Array[i32, n], where: Array[i32, m], divisor: i32, out: Out[i32, m]) -> None:
        i = lw.global_idx.x
        if i < m:
            assert divisor != 13
            out[i] = table[where[i]] // divisor

    table, where = integers(-99, 99, 50), integers(0, 50, 300)

    def run(table: object, divisor: int) -> None:
        lookup(table, where, divisor)
        lw.synchronize()

    raises("out-of-bounds", lambda: run(table[:49], 2))
    raises("division-by-zero", lambda: run(table, 0))
    raises("assertion", lambda: run(table, 13))
    same("a call after the failures", lookup(table, where, 2), table[where] // 2)
