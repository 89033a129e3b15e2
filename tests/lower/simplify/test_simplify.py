"""The shape of what the simplifier leaves. The random kernels test that it means the same."""

from collections import Counter

import numpy as np
from support.expect import close, floats, same
from support.ir import checked_ir, typed_ir

import lanewise as lw
from lanewise import Array, Mut, f16, f32, i32, i64
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant
from lanewise.ir.verify import verify
from lanewise.ir.walk import walk
from lanewise.lower.simplify import simplify


def simplified(definition, **options):
    kernel = simplify(typed_ir(definition), **options)
    verify(kernel)
    return kernel.body


def census(region):
    return Counter(op.op if isinstance(op, n.Prim | n.Collective) else type(op).__name__ for op in walk(region))


def only(region, kind):
    (found,) = (op for op in walk(region) if isinstance(op, kind))
    return found


def test_equal_expressions_and_read_only_loads_are_computed_once():
    @lw.kernel(block=32, grid=1)
    def twice(x: Array[f32, 32], y: Mut[f32, 32]) -> None:
        y[lw.thread_idx.x] += lw.sqrt(x[lw.thread_idx.x])
        y[lw.thread_idx.x] += lw.sqrt(x[lw.thread_idx.x])

    found = census(simplified(twice))
    assert (found["Coordinate"], found["sqrt"], found["Load"], found["Store"]) == (1, 1, 3, 2)


def test_a_load_that_may_alias_a_store_is_repeated():
    @lw.kernel(block=1, grid=1, may_alias=[("x", "y")])
    def twice(x: Array[f32, 1], y: Mut[f32, 1]) -> None:
        y[0] = x[0] + 1.0
        y[0] = x[0] + 1.0

    assert census(simplified(twice))["Load"] == 2


def test_what_no_effect_needs_is_removed():
    @lw.kernel(block=32, grid=1)
    def wasteful(y: Mut[f32, 32], count: i64) -> None:
        kept, unused, steady = f32(0), f32(1), y[0]
        for _ in range(count):
            kept, unused, steady = kept + steady, lw.exp(unused), steady
        for _ in range(count):
            unused += lw.warp().reduce_sum(unused)
        evens, odds = lw.warp().diverge(y[1] > 0.0)
        lw.merge(evens, odds)
        y[2] = kept

    body = simplified(wasteful)
    assert census(body) == {"Load": 1, "For": 1, "add": 1, "Store": 1}
    assert len(only(body, n.For).params) == 1


def test_a_loop_that_may_not_end_and_a_check_that_may_fail_stay():
    @lw.kernel(block=1, grid=1)
    def stubborn(x: Array[i32, 4], k: i64) -> None:
        while k != 1:
            k = k >> 1
        _ = x[k]

    found = census(simplified(stubborn))
    assert (found["Loop"], found["Check"], found["Load"]) == (1, 1, 0)


def test_cheap_branches_and_early_returns_become_selects():
    @lw.func
    def clamp(v):
        if v < 0.0:
            return 0.0 * v
        if v > 1.0:
            return 1.0
        return v

    @lw.kernel(block=1, grid=1)
    def choose(y: Mut[f32, 1]) -> None:
        v = clamp(y[0])
        if v > 0.5:
            v = lw.erf(v)
        y[0] = v

    body = simplified(choose)
    assert (census(body)["Scope"], census(body)["select"]) == (0, 2)
    assert census(only(body, n.If).then) == {"erf": 1}


def test_a_return_from_a_loop_keeps_its_scope(target):
    @lw.func
    def find(x, wanted):
        for j in range(4):
            if x[j] == wanted:
                return j
        return -1

    @lw.kernel(block=8, grid=1)
    def search(x: Array[i64, 4], y: lw.Out[i64, 8]) -> None:
        y[lw.thread_idx.x] = find(x, lw.thread_idx.x)

    assert census(simplified(search))["Scope"] == 1
    same(search(np.array([5, 2, 5, 7])), [-1, -1, 1, -1, -1, 0, -1, 3])


def test_a_conversion_is_dropped_only_if_it_loses_nothing():
    @lw.kernel(block=1, grid=1)
    def there_and_back(half: Mut[f16, 2], whole: Mut[i32, 2]) -> None:
        half[0] = f16(f32(half[1]))
        whole[0] = i32(i64(whole[1]))

    @lw.kernel(block=1, grid=1)
    def lossy(real: Mut[f32, 2], whole: Mut[i64, 2]) -> None:
        real[0] = f32(f16(real[1]))
        whole[0] = i64(i32(whole[1]))

    assert (census(simplified(there_and_back))["convert"], census(simplified(lossy))["convert"]) == (0, 4)


def test_invariants_leave_a_loop_but_collectives_and_guarded_slow_paths_stay():
    @lw.kernel(block=32, grid=1)
    def repeat(y: Mut[f32, 1], a: f32, count: i64) -> None:
        total = f32(0)
        for j in range(count):
            total += lw.exp(a) + lw.warp().reduce_sum(a)
            if j == 7:
                total += lw.tgamma(a * 3.0)
        y[0] = total

    inside = census(only(simplified(repeat, tune_loops=True), n.For).body)
    assert (inside["exp"], inside["mul"], inside["reduce"], inside["tgamma"]) == (0, 0, 1, 1)


def test_loops_unroll_to_make_shuffle_distances_and_local_indices_constant(target):
    @lw.kernel(block=32, grid=1)
    def fold(y: Mut[f32, 32]) -> None:
        powers = lw.local(f32, 4)
        for j in range(4):
            powers[j] = y[lw.lane_idx] * j
        v, distance = powers[3], 16
        while distance > 0:
            v += lw.warp().shuffle_xor(v, distance)
            distance //= 2
        y[lw.lane_idx] = v

    body = simplified(fold)
    assert not census(body)["For"] and not census(body)["Loop"]
    assert [op.lane.value for op in walk(body) if isinstance(op, n.Collective)] == [16, 8, 4, 2, 1]
    local = [op.place for op in walk(body) if isinstance(op, n.Store) and op.place.buffer.space == "local"]
    assert [place.indices for place in local] == [(Constant(i64, j),) for j in range(4)]
    y = floats(32)
    expected = np.full(32, 3 * y.sum())
    fold(y)
    close(y, expected)


def test_unrolling_gives_up_on_long_loops_and_on_exits_that_depend_on_data():
    @lw.kernel(block=32, grid=1)
    def long(y: Mut[f32, 32]) -> None:
        v = y[lw.lane_idx]
        for j in range(1 << 40):
            v += lw.warp().shuffle(v, j)
        for j in range(4):
            v += lw.warp().shuffle(v, j)
            if lw.warp().any(v > 0.0):
                break
        y[lw.lane_idx] = v

    found = census(simplified(long, tune_loops=True))
    assert (found["For"], found["shuffle"]) == (2, 2)


def test_a_short_loop_checks_a_row_from_data_once():
    @lw.kernel(block=32, grid=1)
    def quads(ids: Array[i32, 32], table: Array[f32, 9, 4], y: Mut[f32, 32, 4]) -> None:
        for k in range(4):
            y[lw.thread_idx.x, k] = table[ids[lw.thread_idx.x], k]

    found = census(simplify(checked_ir(quads), tune_loops=True).body)
    assert (found["For"], found["Check"], found["Load"]) == (0, 1, 5)
