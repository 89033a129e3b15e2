"""Views, records, tuples, and arrays that change hands."""

import numpy as np
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, f64, i32, i64, u8

n, m = lw.sizes("n m")
each = lw.kernel(block=32, threads=n)
once = lw.kernel(block=1, grid=1)


class Point(lw.Struct):
    x: f32
    y: f64


class Hit(lw.Struct):
    layer: u8
    at: Point
    id: i32 = -1


def test_rows_columns_and_slices(target):
    @lw.func
    def digits(v):
        total = 0
        for item in v:
            total = total * 10 + item
        return total

    @lw.kernel(threads=n, requires=[n <= 7])
    def k(a: Array[i64, n, 6], out: Out[i64, n, 8]) -> None:
        i = lw.global_idx.x
        if i < n:
            row, results = a[i], out[i]
            results[0], results[1], results[2] = digits(row), digits(row[1:-1]), digits(row[::2])
            results[3], results[4], results[5] = digits(row[::-1]), digits(row[4:0:-3]), digits(a[:, 2][i:])
            results[-2], results[-1] = a[-1][-2], len(row[i:]) + a.shape[1]

    def digits_of(v):
        return int("".join(map(str, v)))

    a = ints(4, 6, low=1, high=10, dtype=np.int64)
    views = [(r, r[1:-1], r[::2], r[::-1], r[4:0:-3], a[i:, 2]) for i, r in enumerate(a)]
    same(k(a), [[*map(digits_of, cuts), a[-1, -2], 12 - i] for i, cuts in enumerate(views)])


def test_views_are_checked_not_clamped(target):
    @once
    def k(x: Array[f32, n], start: i64, stop: i64, at: i64, out: Out[f32, 1]) -> None:
        out[0] = x[start:stop][at]

    x = floats(5)
    same(k(x, 1, 5, 3), x[4:])
    for arguments in [(1, 6, 0), (-1, 3, 0), (3, 2, 0), (1, 3, 2), (1, 3, -1)]:
        with fails(lw.KernelError, "out-of-bounds"):
            k(x, *arguments)


def test_double_buffering_swaps_arrays(target):
    @lw.kernel(block=64, grid=1)
    def scan(x: Mut[i32, 64]) -> None:
        t = lw.thread_idx.x
        source, spare = lw.shared(i32, 64), lw.shared(i32, 64)
        source[t] = x[t]
        lw.sync_threads()
        step = 1
        while step < 64:
            spare[t] = source[t] + source[t - step] if t >= step else source[t]
            lw.sync_threads()
            source, spare = spare, source
            step *= 2
        x[t] = source[t]

    x = ints(64)
    expected = np.cumsum(x)
    scan(x)
    same(x, expected)


def test_an_array_chosen_by_each_thread_and_a_shrinking_view(target):
    @each
    def k(x: Array[i32, n], y: Array[i32, m], out: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            rest = x if i % 2 else y
            while len(rest) > i:
                out[i] += rest[0]
                rest = rest[1:]

    x, y = ints(5), ints(8, seed=1)
    same(k(x, y), [v[: len(v) - i].sum() for i, v in enumerate([y, x, y, x, y])])


def test_records(target):
    origin = Point(x=1.0, y=0.5)

    @each
    def k(hits: Array[Hit, n], shift: Point, moved: Out[Hit, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            hit = hits[i]
            at = Point(hit.at.x + shift.x, y=hits[i].at.y * origin.y)
            moved[i] = Hit(layer=hit.layer + 1, at=at) if hit.id > 0 and at != origin else hit

    hits = np.zeros(9, Hit.dtype)
    hits["layer"], hits["id"], hits["at"]["x"], hits["at"]["y"] = 255, ints(9), floats(9), floats(9, seed=1)
    expected, chosen = hits.copy(), hits["id"] > 0
    expected["layer"][chosen], expected["id"][chosen] = 0, -1
    expected["at"]["x"][chosen] += 2
    expected["at"]["y"][chosen] *= 0.5
    same(k(hits, Point(x=2, y=0)), expected)
    assert (Hit.dtype.itemsize, Hit.dtype.fields["at"][1]) == (32, 8)


def test_tuples(target):
    weights = (0.5, 0.25, 2)

    @each
    def k(x: Array[f32, n], span: tuple[i32, tuple[f32, f32]], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        count, (low, high) = span
        if i < n:
            best = (low, 0)
            for j in range(count):
                if x[i] * weights[j] > best[0]:
                    best = (x[i] * weights[j], j)
            out[i] = min(*best, high) + (best[1] in (0, 2)) + len(weights[1:])

    x = floats(11)
    scaled = x[:, None] * np.float32(weights)
    close(k(x, (3, (-9, 0.5))), np.minimum(np.minimum(scaled.max(1), scaled.argmax(1)), 0.5) + (x > 0) + 2)
    with fails(lw.KernelError, "out-of-bounds"):
        k(x, (4, (-9, 0.5)))


def test_a_local_array_is_zero_each_time_it_is_made(target):
    @each
    def k(x: Array[i64, n, 3], out: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            for v in x[i]:
                seen = lw.local(i32, 4)
                seen[v] += 1
                out[i] += seen[0] + seen[1]

    x = ints(7, 3, low=0, high=4, dtype=np.int64)
    same(k(x), (x < 2).sum(1))


def test_the_last_turns_local_array_is_gone():
    @once
    def k(out: Out[i32, n]) -> None:
        last = lw.local(i32, 1)
        for j in range(n):
            now = lw.local(i32, 1)
            now[0] = last[0] + 1  # refused
            out[j] = now[0]
            last = now

    with refused("unsupported"):
        lw.check(k)


def test_an_index_is_validated_where_it_enters(target):
    @lw.kernel(block=32, threads=n, strict=True)
    def k(x: Array[f32, m], follow: Array[lw.Index[m], m], at: Array[i64, n], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            j = lw.Index[m](at[i])
            for _ in range(i):
                j = follow[j]
            out[i] = x[j]

    x, follow = floats(4), np.array([1, 2, 3, 0])
    same(k(x, follow, np.array([3, 3, 3])), x[[3, 0, 1]])
    with fails(lw.KernelError, "out-of-bounds"):
        k(x, follow, np.array([4]))
    with fails(lw.KernelError, "out-of-bounds"):
        k(x[:0], follow[:0], np.array([0]))
