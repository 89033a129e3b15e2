"""Records whose fields are arrays of constant size, against NumPy's structured arrays."""

import ctypes
import pickle
from typing import TypeVar

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f16, f32, f64, i16, i32, u8

n, m = lw.sizes("n m")
T = TypeVar("T")


class Quantised(lw.Struct):
    scale: f16
    packed: Array[u8, 16]

    def value(self, j):
        return ((self.packed[j % 16] >> 4 * (j // 16) & 15) - 8) * self.scale


class Particle(lw.Struct):
    x: Array[f32, 3]
    v: Array[f32, 3]
    mass: f32 = 1.0

    def __add__(self, other):
        return Particle(self.x + other.x, self.v + other.v, self.mass + other.mass)


class Corner(lw.Struct):
    tag: u8
    at: Array[i16, 2]


class Cell(lw.Struct):
    flag: u8
    stress: Array[f64, 2, 3]
    corners: Array[Corner, 3]
    first: Corner


def quantised(count):
    blocks = np.zeros(count, Quantised.dtype)
    blocks["scale"], blocks["packed"] = floats(count), ints(count, 16, low=0, high=256)
    nibbles = np.concatenate([blocks["packed"] & 15, blocks["packed"] >> 4], axis=1)
    return blocks, (nibbles - 8.0) * blocks["scale"][:, None]


def particles(count):
    return floats(count, 7).view(Particle.dtype)[:, 0]


def cells(*shape):
    made = np.zeros(shape, Cell.dtype)
    made["flag"], made["stress"] = ints(*shape, low=0, high=3), floats(*shape, 2, 3)
    made["corners"]["tag"], made["corners"]["at"] = ints(*shape, 3, low=0), ints(*shape, 3, 2)
    made["first"] = made["corners"][..., 1]
    return made


def test_the_layout_is_that_of_c():
    class CCorner(ctypes.Structure):
        _fields_ = (("tag", ctypes.c_uint8), ("at", ctypes.c_int16 * 2))

    class CCell(ctypes.Structure):
        _fields_ = (
            ("flag", ctypes.c_uint8),
            ("stress", ctypes.c_double * 6),
            ("corners", CCorner * 3),
            ("first", CCorner),
        )

    assert Cell.dtype.itemsize == ctypes.sizeof(CCell) and Quantised.dtype.itemsize == 18
    assert [Cell.dtype.fields[name][1] for name in Cell.dtype.names] == [
        getattr(CCell, it).offset for it in Cell.dtype.names
    ]


def test_a_record_in_python():
    p = Particle([1, 2, 3], np.arange(3.0))
    assert p.x.dtype == p.v.dtype == np.float32 and not p.x.flags.writeable
    assert p == pickle.loads(pickle.dumps(p)) != p + p and hash(p) == hash(Particle((1, 2, 3), (0, 1, 2)))
    with fails(lw.ArgumentError, "size-mismatch", r"Particle.v.*\(3,\)"):
        Particle([1, 2, 3], [1, 2])
    with fails(lw.ArgumentError, "type-mismatch", r"Quantised.packed\[15\]"):
        Quantised(1.0, [*range(15), 256])


@pytest.mark.parametrize("step", [1, -2])
def test_a_dynamic_index_reads_one_element(target, step):
    @lw.kernel(block=32, grid=n, strict=True)
    def unpack(blocks: Array[Quantised, n], out: Out[f32, n, 32]) -> None:
        block = blocks[lw.block_idx.x]
        out[lw.block_idx.x, lw.lane_idx] = block.value(lw.lane_idx)

    blocks, expected = quantised(6)
    close(unpack(blocks[::step]), expected[::step])
    assert unpack.source("ir").count("load @blocks") == 2


def test_shared_records_are_read_by_element_until_a_write(target):
    @lw.kernel(block=32, grid=1)
    def run(blocks: Array[Quantised, 4], out: Out[f32, 2, 32]) -> None:
        tile, t = lw.shared(Quantised, 4), lw.lane_idx
        if t < 4:
            tile[t].scale = blocks[t].scale
        for k in range(t, 64, 32):
            tile[k // 16].packed[k % 16] = blocks[k // 16].packed[k % 16]
        lw.sync_threads()
        for k in range(4):
            out[0, t] += tile[k].value(t)
            lw.sync_threads()
        kept = tile[1]
        lw.sync_threads()
        if t < 16:
            tile[1].packed[t] = 0
        lw.sync_threads()
        out[1, t] = kept.value(t)

    blocks, values = quantised(4)
    close(run(blocks), [values.sum(0), values[1]])
    assert run.source("ir").count("load @tile") == 2 + 17


def test_fields_update_in_place(target):
    @lw.kernel(threads=n)
    def push(p: Mut[Particle, n], wind: Particle, dt: f32) -> None:
        i = lw.global_idx.x
        if i < n:
            before = p[i]
            p[i].v += dt * wind.v / p[i].mass
            p[i].x += dt * p[i].v
            p[i].x[i % 3] = before.v[(i + 1) % 3] + wind.x[i % 3]
            p[i].mass *= 2

    p, i = particles(70), np.arange(70)
    expected = p.copy()
    expected["v"] += 0.5 * np.array([4, 5, 6]) / p["mass"][:, None]
    expected["x"] += 0.5 * expected["v"]
    expected["x"][i, i % 3] = p["v"][i, (i + 1) % 3] + 1 + i % 3
    expected["mass"] *= 2
    push(p, Particle([1, 2, 3], [4, 5, 6]), 0.5)
    close(p.view(np.float32), expected.view(np.float32))


def test_nested_arrays_in_every_memory(target):
    @lw.kernel(block=32, threads=n)
    def run(given: Array[Cell, n], out: Out[Cell, n], picked: Out[f64, n]) -> None:
        i, t = lw.global_idx.x, lw.lane_idx
        shared, local = lw.shared(Cell, 32), lw.local(Cell, 2)
        if i < n:
            k = given[i].flag
            shared[t] = given[i]
            local[i % 2] = shared[t]
            local[i % 2].corners[k].at[t % 2] += 7
            local[i % 2].stress[:, k] = 0.0
            local[i % 2].first = shared[t].corners[k]
            out[i] = whole = local[i % 2]
            picked[i] = (
                whole.corners[k].at[1]
                + whole.stress[t % 2, 2 - k]
                + given.stress[i, 1, k]
                + local[1 - i % 2].stress[1, k]
            )

    given, i = cells(45), np.arange(45)
    expected, k = given.copy(), given["flag"]
    expected["corners"]["at"][i, k, i % 2] += 7
    expected["stress"][i, :, k] = 0
    expected["first"] = given["corners"][i, k]
    out, picked = run(given)
    same(out, expected)
    close(picked, expected["corners"]["at"][i, k, 1] + expected["stress"][i, i % 2, 2 - k] + given["stress"][i, 1, k])


ORIGIN = Particle((0, 0, 0), (0, 0, 0), 0)


def test_values_pass_through_branches_loops_and_shuffles(target):
    @lw.kernel(block=32, grid=1)
    def run(p: Array[Particle, 32, 3], out: Out[Particle, 32], equal: Out[lw.boolean, 32]) -> None:
        t, total = lw.lane_idx, ORIGIN
        heaviest = p[t, 0]
        for j in range(t % 2, 3 + t % 2):
            j %= 3
            total += p[t, j]
            if p[t, j].mass > heaviest.mass:
                heaviest = p[t, j]
        out[t] = lw.warp().shuffle_xor(Particle(total.x, heaviest.v * 2), 1)
        equal[t] = heaviest == p[t, 1]

    p = particles(96).reshape(32, 3)
    out, equal = run(p)
    partner, best = np.arange(32) ^ 1, p["mass"].argmax(1)
    close(out["x"], p["x"].sum(1)[partner])
    close(out["v"], 2 * p["v"][np.arange(32), best][partner])
    same(equal, best == 1)


def test_a_generic_copy_and_atomics(target):
    class Counts(lw.Struct):
        tag: u8
        bins: Array[i32, 5]

    @lw.kernel(threads=n)
    def count(keys: Array[lw.Index[5], n], counts: Mut[Counts, 2], cells: Array[T, n], out: Out[T, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            lw.atomic_add(counts[i % 2].bins, keys[i], 1)
            out[i] = cells[n - 1 - i]

    keys, counts = ints(300, low=0, high=5, dtype=np.int64), np.zeros(2, Counts.dtype)
    same(count(keys, counts, cells(300)), cells(300)[::-1])
    same(counts["bins"], [np.bincount(keys[half::2]) for half in (0, 1)])


def test_a_stencil(target):
    @lw.stencil(boundary="wrap")
    def stream(cells: Array[Cell, n, m], out: Out[Cell, n, m], pos: lw.GridPos) -> None:
        out[pos].stress = pos.west(cells).stress + cells[pos].stress
        out[pos].flag = pos.north(cells.flag)

    given = cells(5, 9)
    out = stream(given)
    close(out["stress"], np.roll(given["stress"], 1, 1) + given["stress"])
    same(out["flag"], np.roll(given["flag"], 1, 0))


def test_array_functions(target):
    @lw.parallel
    def run(p: Array[Particle, n], blocks: Array[Quantised, m], wind: Particle):
        moved = lw.map(lambda it: Particle(it.x + wind.v, it.v, lw.sum(it.v * it.v)), p)
        fast = lw.filter(lambda it: it.mass > 1, moved)
        values = lw.map(lambda block: lw.map(block.value, lw.iota(32)), blocks)
        return fast, lw.reduce(Particle.__add__, ORIGIN, moved), p.x * 2, p[1], values

    p, (blocks, expected) = particles(40), quantised(3)
    fast, total, doubled, second, values = run(p, blocks, Particle([0, 0, 0], [1, 2, 3]))
    energy = (p["v"] ** 2).sum(1)
    close(fast["x"], (p["x"] + [1, 2, 3])[energy > 1])
    close([*total.x, total.mass], [*(p["x"] + [1, 2, 3]).sum(0), energy.sum()])
    same(doubled, 2 * p["x"])
    assert second == Particle(*p[1])
    close(values, expected)


def test_an_array_function_keeps_large_fields_whole(host_target):
    class Weights(lw.Struct):
        w: Array[f32, 200, 100]

    @lw.parallel
    def halve(start: Weights, times: i32) -> Weights:
        for _ in range(times):
            start = Weights(start.w / 2)
        return start

    close(halve(Weights(floats(200, 100)), 3).w, floats(200, 100) / 8)


def test_messages(target):
    @lw.actor(block=4)
    def server(ctx: lw.ActorContext, msg: Cell, seen: Mut[f64, 3]) -> Particle:
        if lw.thread_idx.x < 3:
            seen[lw.thread_idx.x] += msg.stress[1, lw.thread_idx.x]
        return Particle(f32(msg.stress[0]), f32(msg.stress[1]), msg.corners[msg.flag].tag)

    (row,), seen = cells(1), np.zeros(3)
    with server.start(seen) as actor:
        assert actor.ask(Cell(*row)) == actor.ask(row) == Particle(*row["stress"], row["corners"]["tag"][row["flag"]])
    same(seen, 2 * row["stress"][1])


def test_an_index_outside_a_field_is_caught(target):
    @lw.kernel(block=32, grid=1)
    def past(blocks: Array[Quantised, 4], out: Out[u8, 32]) -> None:
        out[lw.lane_idx] = blocks[0].packed[lw.lane_idx]  # refused

    @lw.kernel(block=1, grid=1)
    def unknown(blocks: Mut[Quantised, 4], j: i32) -> None:
        blocks[0].packed[j] = 1

    with refused("out-of-bounds"):
        lw.check(past)
    with fails(lw.KernelError, "out-of-bounds", r"writes blocks\[0\].packed\[16\]"):
        unknown(quantised(4)[0], 16)


def test_races_are_told_by_element(host_target):
    @lw.kernel(block=32, grid=1)
    def certain(blocks: Mut[Quantised, 4]) -> None:
        blocks[1].packed[lw.lane_idx // 2] = u8(lw.lane_idx)  # refused

    @lw.kernel(block=32, grid=1)
    def from_data(blocks: Mut[Quantised, 4], keys: Array[i32, 32]) -> None:
        key = keys[lw.lane_idx]
        blocks[key // 16].packed[key % 16] += 1

    with refused("data-race") as caught:
        lw.check(certain)
    assert "blocks[1].packed[0]" in str(caught.value)
    blocks, keys = np.zeros(4, Quantised.dtype), np.arange(0, 64, 2, dtype=np.int32)
    with pytest.warns(lw.CheckWarning):
        from_data(blocks, keys)
    same(blocks["packed"].ravel(), np.arange(64) % 2 == 0)
    keys[3] = keys[20]
    with fails(lw.KernelError, "data-race", r"blocks\[2\].packed\[8\]"):
        from_data(blocks, keys)


def test_a_value_cannot_be_changed():
    @lw.kernel(block=1, grid=1)
    def run(p: Mut[Particle, 2], wind: Particle) -> None:
        first = p[0]
        first.x[0] = 1.0
        wind.v += 1.0
        first.mass = 2.0
        p[1] = Particle([1.0, 2.0], wind.x)
        p[1].speed = 1.0

    with pytest.raises(lw.CompileError) as caught:
        lw.check(run)
    causes = ["field of a record's value", "field of a record's value", "immutable", "has size `2`", "no field `speed`"]
    assert all(cause in found.message for cause, found in zip(causes, caught.value.diagnostics, strict=True))


def test_a_record_with_no_layout_says_why():
    class Row(lw.Struct, sizes=n):
        values: Array[f32, n]

    @lw.kernel(block=1, grid=1)
    def run(rows: Array[Row[3], m]) -> None:
        pass

    @lw.actor
    def server(ctx: lw.ActorContext, msg: Row[3]) -> None:
        pass

    why = "the size of its field `values` is no constant"
    with pytest.raises(AttributeError, match=why):
        np.zeros(3, Row.dtype)
    for definition in (run, server):
        with fails(lw.CompileError, "type-mismatch", why):
            lw.check(definition)


def test_loops_and_scans_of_an_array_function(host_target):
    @lw.parallel
    def run(p: Array[Particle, n]):
        total = p[0]
        for i in range(1, n):
            total = total + p[i] if p[i].mass > 0 else total
        return total, lw.scan(Particle.__add__, ORIGIN, lw.scatter(p, [0], [p[3]]))

    p = particles(6)
    total, sums = run(p)
    close(total.v, p["v"][0] + p["v"][1:][p["mass"][1:] > 0].sum(0))
    close(sums["x"], p["x"][[3, 1, 2, 3, 4, 5]].cumsum(0))


def test_a_message_larger_than_a_small_array():
    class Tile(lw.Struct):
        pixels: Array[u8, 20, 16]

    @lw.actor(block=16)
    def server(ctx: lw.ActorContext, msg: Tile, row: Mut[u8, 16]) -> Corner:
        row[lw.thread_idx.x] = msg.pixels[-1, lw.thread_idx.x]
        return Corner(0, msg.pixels.shape)

    pixels, row = ints(20, 16, low=0), np.zeros(16, np.uint8)
    with server.start(row) as actor:
        assert actor.ask(Tile(pixels)) == Corner(0, (20, 16))
    same(row, pixels[-1])


def test_a_value_outlives_the_writes_that_follow_it(target):
    @lw.kernel(threads=n)
    def run(p: Mut[Particle, n], q: Mut[Particle, n], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = q[i].__add__(ORIGIN).x[i % 3]
            q[i].x[0] = 0.0
            old = p[i]
            for j in range(i % 4):
                p[i].x[j] = old.x[2 - j]
            value = q[i]
            row, view = value.v, q[i].v
            q[i].v[1] = 9.0
            out[i] += view[1] if i % 2 else row[1]

    p, q, i = particles(8), particles(8), np.arange(8)
    before = p.copy()
    close(run(p, q), before["x"][i, i % 3] + np.where(i % 2, 9, before["v"][:, 1]))
    same(p["x"], np.where(np.arange(3) < i[:, None] % 4, before["x"][:, ::-1], before["x"]))


def test_a_field_does_not_hide_the_size_of_its_array(target):
    class Blob(lw.Struct):
        size: i32
        shape: i32

    @lw.kernel(block=1, grid=1)
    def k(blobs: Array[Blob, 2], out: Out[lw.i64, 4]) -> None:
        out[:] = [blobs.size, blobs.shape[0], blobs[1].size, blobs[1].shape]

    assert k(np.array([(5, 6), (7, 8)], Blob.dtype)).tolist() == [2, 2, 7, 8]
