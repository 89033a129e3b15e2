"""What plans launch and allocate, the versions of a nest, and the skeletons under the checker."""

import re
from operator import add

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32, i64
from lanewise.checks.collectives import check_collectives
from lanewise.devices.registry import TARGETS
from lanewise.ir.arrays.plan import kernels_in
from lanewise.lower.arrays.to_loops.builder import LoopBuilder

n, m, p, q = lw.sizes("n m p q")
SMALL = 2048
"""Bytes: enough for the tiles' totals, but not for an array."""


def function_of(body):
    helper = lw.func(body)

    @lw.parallel
    def f(x: Array[f32, n], y: Array[f32, n]):
        return helper(x, y)

    return f


@pytest.mark.parametrize(
    ("body", "launches"),
    [
        (lambda x, y: lw.map(lw.exp, lw.map(lambda a, b: a * b, x, y) + 1.0), 1),
        (lambda x, y: (x + y, x - y), 1),
        (lambda x, y: lw.sum(lw.exp(x) * y), 2),
        (lambda x, y: (lw.sum(x), lw.max(x), lw.argmin(y), lw.sqrt(lw.sum(x * x)), x * 2.0), 2),
        (lambda x, y: lw.scan(add, 0.0, x * y), 2),
        (lambda x, y: lw.filter(lambda v: v > 0.0, x * y), 2),
        (lambda x, y: lw.scatter(x * 2.0, lw.map(i64, 9.0 * y), x + y), 2),
        (lambda x, y: lw.hist(add, 0, 9, lw.map(i64, 9.0 * x), lw.replicate(len(x), 1)), 2),
        (lambda x, y: lw.sum(lw.rotate(3, x)[1:] * lw.concat(y[2:], [1.0]) * lw.iota(len(x) - 1)), 2),
        (lambda x, y: lw.sum(lw.flatten(lw.transpose(lw.replicate(2, lw.unzip(lw.zip(x, y))[0])))), 2),
        (lambda x, y: x / lw.sum(x), 3),
    ],
)
def test_what_is_fused(target, body, launches):
    plan = lw.plan(function_of(body), floats(9000), floats(9000, seed=1))
    assert plan.launches == launches
    assert plan.lower_bound_bytes <= plan.peak_bytes <= plan.no_reuse_bytes <= SMALL


def test_an_expensive_array_is_computed_once(target):
    @lw.parallel
    def chain(a: Array[f32, n, n]):
        for _ in (0, 1, 2, 3, 4):
            a = lw.map(lambda row: lw.map(lambda column: lw.sum(row * column), lw.transpose(a)), a)  # noqa: B023
        return a

    a = floats(16, 16) / 3
    close(chain(a), np.linalg.matrix_power(a, 32))
    plan = lw.plan(chain, a)
    assert (plan.launches, plan.peak_bytes, plan.no_reuse_bytes) == (5, 2 * a.nbytes, 4 * a.nbytes)


def test_a_stored_array_is_not_computed_again_where_it_leaves_a_loop(host_target):
    @lw.parallel
    def f(a: Array[f32, n, m]):
        sums = a[:, 0]
        for step in range(3):
            sums = lw.sum(a * step, axis=1)
            if lw.max(sums) > 0.0:
                break
        return sums

    a = floats(5, 40, low=0.0)
    close(f(a), a.sum(1))
    assert lw.plan(f, a).launches == 1 + 2 * 2


def smoothing(count):
    iterations = tuple(range(count))

    @lw.parallel
    def smooth(x: Array[f32, n]):
        for _ in iterations:
            x = (lw.rotate(1, x) + x + lw.rotate(-1, x)) / 3.0
        return x

    return smooth


def test_a_long_chain_within_a_map_is_cut():
    steps = tuple(range(600))

    @lw.parallel
    def f(a: Array[i32, n, m]):
        def counted(row):
            for _ in steps:
                row = row + 1
            return row

        return lw.map(counted, a)

    with lw.target("debug"):
        same(f(ints(2, 5)), ints(2, 5) + 600)


def test_a_long_chain_of_neighbours():
    x = wanted = floats(100)
    for _ in range(30):
        wanted = (np.roll(wanted, -1) + wanted + np.roll(wanted, 1)) / 3
    close(smoothing(30)(x), wanted)


def test_a_long_chain_of_neighbours_compiles_in_linear_time(monkeypatch):
    """The work is the operations that fusion makes."""
    made, add_op = [], LoopBuilder.add
    monkeypatch.setattr(LoopBuilder, "add", lambda cx, op: (made.append(None), add_op(cx, op)))

    def work(count):
        made.clear()
        lines = smoothing(count).source("cuda").count("\n")
        return np.array([len(made), lines])

    first, second, third = work(12), work(24), work(48)
    # Twice the steps add twice the work. Quadratic growth would add four times as much.
    assert (second > first).all() and (third - second <= 2.4 * (second - first)).all(), (first, second, third)


@lw.parallel
def matmul(a: Array[f32, n, m], b: Array[f32, m, p]) -> Array[f32, n, p]:
    return lw.map(lambda row: lw.map(lambda column: lw.sum(row * column), lw.transpose(b)), a)


@lw.parallel
def by_rows(a: Array[i32, n, m]):
    def of_row(row):
        running = lw.scan(add, 0, row)
        last_even = lw.reduce(lambda a, b: b if b % 2 == 0 else a, 1, row)
        return running[::-1] - lw.max(running), lw.sum(lw.filter(lambda v: v > 0, row)[::2]), last_even

    return lw.map(of_row, a)


def with_version(function, name, *args):
    return function.run(args, {}, lambda state: setattr(state, "choose", lambda choice, measures: name))[0]


@pytest.mark.parametrize("version", ["flat", "warp", "block", "grid"])
def test_every_version_of_rows(target, version):
    for shape in [(0, 4), (5, 1), (3, 300)]:
        a = ints(*shape)
        running = a.cumsum(1)
        wanted = running[:, ::-1] - running.max(1, keepdims=True), [row[row > 0][::2].sum() for row in a]
        got = with_version(by_rows, version, a)
        for pair in zip(got, (*wanted, [[1, *row[row % 2 == 0]][-1] for row in a]), strict=True):
            same(*pair)


@pytest.mark.parametrize("version", ["flat", "thread", "tiled", "warp", "block", "grid"])
def test_every_version_of_matmul(target, version):
    for rows, inner, columns in [(3, 0, 2), (2, 70, 3)] + [(11, 5, 35)] * (version not in ("block", "grid")):
        a, b = floats(rows, inner), floats(inner, columns, seed=1)
        close(with_version(matmul, version, a, b), a @ b)


@pytest.mark.parametrize("flip_a, flip_b", [(False, True), (True, False), (True, True)])
def test_transposed_operands_are_packed(target, flip_a, flip_b):
    @lw.parallel
    def f(a: Array[f32, n, n], b: Array[f32, m, p]):
        return (a.T if flip_a else a) @ lw.coerce(b.T if flip_b else b, n, p if not flip_b else m)

    for inner, columns in [(0, 2), (3, 0), (11, 35)]:
        a, b = floats(inner, inner), floats(inner, columns, seed=1)
        close(with_version(f, "packed", a, b.T.copy() if flip_b else b), (a.T if flip_a else a) @ b)


def test_a_wide_operand_is_padded():
    a, b = floats(515, 9), floats(9, 513, seed=1)
    with lw.target("cpu"):
        close(matmul(a, b), a @ b)
        assert lw.plan(matmul, a, b).versions == ("packed",)


def test_packing_a_batch_stays_within_its_array(target):
    @lw.parallel
    def f(a: Array[i32, n, m], b: Array[i32, 2, p, m], columns: lw.Size[q]):
        def cell(batch, row, j):
            return lw.sum(lw.map(lambda k: row[k] * b[batch, j, k] if j < p else 0, lw.iota(m)))

        return lw.map(lambda at: lw.map(lambda row: lw.map(lambda j: cell(at, row, j), lw.iota(q)), a), lw.iota(2))

    a, b = ints(2, 300), ints(2, 3, 300, seed=1)
    same(with_version(f, "packed", a, b, 5), np.pad(a.astype(np.int64) @ b.swapaxes(1, 2), [(0, 0), (0, 0), (0, 2)]))


def test_an_operand_is_packed_only_if_it_is_reused():
    @lw.parallel
    def f(a: Array[f32, n, m], b: Array[f32, p, m]):
        return a @ b.T

    with lw.target("cpu"):
        chosen = [lw.plan(f, floats(rows, 64), floats(40, 64)).versions for rows in (2, 64)]
    assert chosen == [("warp",), ("packed",)]


def test_the_mean_length_of_segments_chooses_the_version():
    @lw.parallel
    def f(offsets: Array[i32, n + 1], x: Array[i32, m]):
        return lw.map(lambda i: lw.sum(x[offsets[i] : offsets[i + 1]]), lw.iota(n))

    x = ints(120_000)
    with lw.target("cpu"):
        for mean, version in [(2, "flat"), (100, "warp"), (60_000, "grid")]:
            offsets = np.arange(0, len(x) + 1, mean, np.int32)
            assert lw.plan(f, offsets, x).versions == (version,)
            same(f(offsets, x), x.reshape(-1, mean).sum(1))
        same(f(offsets[:1], x), np.zeros(0, np.int64))


def test_a_map_fuses_into_the_segments_that_read_it(target):
    @lw.parallel
    def f(offsets: Array[i32, n + 1], x: Array[f32, m]):
        return lw.segmented_reduce(add, 0.0, offsets, lw.exp(x))

    offsets, x = np.arange(0, 501, 100, np.int32), floats(500)
    close(f(offsets, x), np.exp(x).reshape(5, 100).sum(1))
    assert lw.plan(f, offsets, x).launches == 1


def test_a_short_row_with_loops_inside_gets_one_thread():
    @lw.parallel
    def f(points: Array[f32, n, m], centres: Array[f32, p, m]):
        return lw.map(lambda point: lw.min(lw.map(lambda centre: lw.sum(abs(point - centre)), centres)), points)

    with lw.target("cpu"):
        assert lw.plan(f, floats(500, 8), floats(16, 8)).versions == ("flat",)


def test_a_large_launch_is_compiled_for_its_short_rows(target, monkeypatch):
    monkeypatch.setattr("lanewise.runtime.plans.launches.WORTH_A_COMPILATION", 0)

    @lw.parallel
    def f(a: Array[i32, n, m], shift: lw.Size[p]):
        return lw.sum(a, axis=1) + shift

    for a, shift in [(ints(70, 3), 3), (ints(70, 3), 4), (ints(70, 5)[:, 1:4], 4), (ints(2, 2), 4)]:
        same(f(a, shift), a.sum(1) + shift)


def test_a_tile_that_is_read_in_streams(monkeypatch):
    monkeypatch.setattr("lanewise.library.skeletons._MIN_STREAMED_LENGTH", 100)

    @lw.parallel
    def f(x: Array[i32, n], y: Array[i32, n]):
        return lw.sum(x), lw.filter(lambda v: v > 0, y)

    for length in (0, 99, 128, 129, 8192 + 700):
        x, y = ints(length), ints(length, seed=1)
        with lw.target("cpu"):
            for pair in zip(f(x, y), (x.sum(), y[y > 0]), strict=True):
                same(*pair)


@pytest.mark.parametrize("few_registers", [False, True])
def test_each_tile_shape_of_a_cpu(monkeypatch, few_registers):
    monkeypatch.setattr("lanewise.devices.cpu.device.CpuDevice.has_few_registers", few_registers)
    for rows, columns in [(1, 1), (7, 17), (19, 48), (24, 70)]:
        a, b = floats(rows, 9), floats(9, columns, seed=1)
        with lw.target("cpu"):
            close(with_version(matmul.options(), "tiled", a, b), a @ b)


def test_64_lanes(host_target):
    a = ints(3, 300)
    with lw.target(warp_size=64):
        for version in ("warp", "block", "grid"):
            same(with_version(by_rows, version, a)[1], [row[row > 0][::2].sum() for row in a])


def test_sizes_choose_the_version_and_tuning_overrules_them():
    def row_sums():
        @lw.parallel
        def f(a: Array[f32, n, m]):
            return lw.sum(a, axis=1)

        return f

    f = row_sums()
    chosen = [lw.plan(f, floats(*shape)).versions for shape in [(5000, 2), (100, 500), (1, 100_000)]]
    assert chosen == [("flat",), ("warp",), ("grid",)]
    assert lw.plan(matmul, floats(64, 64), floats(64, 64)).versions == ("tiled",)
    a = floats(40, 40)
    (times,) = lw.tune(f, a).values()
    assert set(times) == {"flat", "warp", "batched", "block", "grid"}
    for function in (f, row_sums()):
        assert lw.plan(function, a[1:]).versions == (min(times, key=times.get),)
        close(function(a), a.sum(1))


def test_the_result_does_not_depend_on_the_threads(monkeypatch):
    f, x, results = function_of(lambda x, y: (lw.sum(x), lw.scan(add, 0.0, y))), floats(1 << 20), set()
    for threads in ("1", "2"):
        monkeypatch.setenv("LANEWISE_THREADS", threads)
        results.add(tuple(each.tobytes() for each in f(x, x)))
    assert len(results) == 1


def test_a_large_scan_takes_one_pass_on_the_cpu(monkeypatch):
    f = function_of(lambda x, y: (lw.scan(add, 0, i32(x)), lw.filter(lambda v: v > 0.0, y), lw.scan(add, 0.0, y)))
    x, results = floats((1 << 21) + 5, low=-9.0, high=9.0), set()
    assert lw.plan(f, x, x).launches == 3
    for threads in "122222":
        monkeypatch.setenv("LANEWISE_THREADS", threads)
        sums, kept, rounded = f(x, x)
        same(sums, x.astype(np.int32).cumsum())
        same(kept, x[x > 0])
        results.add(rounded.tobytes())
    assert len(results) == 1


def test_a_large_result_is_recycled_only_once_no_view_of_it_is_left():
    @lw.parallel
    def filled(value: i64):
        return lw.replicate(1 << 22, value)

    part = filled(1)[:5].view(np.uint64)
    second = filled(2)
    assert second.ctypes.data != (address := part.ctypes.data)
    same(part, [1] * 5)
    del part
    assert filled(3).ctypes.data == address
    assert second.min() == second.max() == 2


@pytest.mark.parametrize("schedule", ["cpu", "cuda"])
def test_the_skeletons_obey_the_rule_for_collectives(schedule):
    @lw.parallel
    def f(x: Array[i32, n], a: Array[i32, n, m]):
        ordered = lw.reduce(lambda a, b: b if b else a, 0, lw.hist(add, 0, m, x, x))
        return ordered, lw.scan(add, 0, x), lw.filter(lambda v: v > 0, x), lw.map(lambda row: lw.scan(max, 0, row), a)

    kernels = [
        kernel
        for each in (f, matmul)
        for kernel in kernels_in(each.variants().typed_for(each, 32, (), {}).plan(TARGETS[schedule]).steps)
    ]
    assert {kernel.name.split("_")[1] for kernel in kernels} >= {"reduce", "total", "scan", "filter", "warps", "blocks"}
    assert [found for kernel in kernels for found in check_collectives(kernel)] == []


def test_the_text_of_a_plan():
    text = matmul.source("plan")
    assert text.startswith("plan matmul(a, b) for m, n, p\n  t = allocate f32[n, p]\n  choose by n, p, m\n")
    assert "launch matmul_tiled(a, b, t)" in text and "__global__" in matmul.source("cuda")
    with fails(lw.ArgumentError, "type-mismatch"):
        lw.plan(len)


def test_an_array_too_large_for_memory_is_an_error():
    @lw.parallel
    def f(count: i64):
        return lw.replicate(count, lw.iota(count))

    with fails(lw.TargetError, "out-of-memory"):
        f(1 << 40)
    same(f(2), [[0, 1], [0, 1]])


def test_a_sequence_prints_the_names_of_its_temporaries_whole():
    @lw.parallel
    def spread(x: Array[f32, n]) -> Array[f32, n]:
        return lw.scan(add, 0.0, lw.scan(add, 0.0, x))

    text = lw.Sequence({"x": Array[f32, n]}, [lw.step(spread, x="x").to("y")], ["y"]).source("plan")
    assert "(spread).2" in text
    assert all(line.count("(") == line.count(")") for line in text.splitlines())


def test_a_plan_names_the_users_line_for_library_code():
    @lw.parallel
    def f(x: Array[i64, n]):
        ordered = lw.sort(x)
        return lw.expand(lambda count: count, lambda count, k: count + k, ordered)

    first = f.function.__code__.co_firstlineno
    lines = {int(line) - first for line in re.findall(r"from line (\d+)", f.source("plan"))}
    assert {2, 3} <= lines <= {1, 2, 3}
