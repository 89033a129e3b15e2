"""A record of arrays as the parameter of a kernel, a stencil, an actor or a step."""

import tomllib

import numpy as np
import pytest
import scipy.sparse
from support.expect import close, fails, floats, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, c64, f32, i32

n, m, k = lw.sizes("n m k")


class Sparse(lw.Struct, sizes=(n, m, k)):
    offsets: Array[i32, n + 1]
    columns: Array[lw.Index[m, i32], k]
    values: Array[f32, k]
    scale: f32 = 1.0

    def row_times(self, row, x):
        total = 0.0
        for at in range(self.offsets[row], self.offsets[row + 1]):
            total += self.values[at] * x[self.columns[at]]
        return self.scale * total


@lw.func
def last_row(a: Sparse[k, n, m], x: Array[f32, n]) -> f32:
    return a.row_times(k - 1, x)


@lw.kernel(threads=n)
def multiply(a: Sparse[n, m, k], x: Array[f32, m], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = a.row_times(i, x) + last_row(Sparse(a.offsets, a.columns, a.values), x)


def sparse(scale, seed=0):
    dense = np.maximum(floats(9, 7, seed=seed), 0)
    made = scipy.sparse.csr_array(dense)
    return Sparse(made.indptr, made.indices, made.data, scale), scale * dense + dense[-1]


def test_a_kernel(target):
    a, dense = sparse(2.0)
    close(multiply(a, floats(7)), dense @ floats(7))
    with fails(lw.ArgumentError, "out-of-bounds", r"a\.columns"):
        multiply(a, floats(3))
    with fails(lw.ArgumentError, "type-mismatch", "a Sparse"):
        multiply(a.values, floats(7))


class Waves(lw.Struct, sizes=(n, m)):
    now: Array[f32, n, m]
    next: Mut[f32, n, m]
    speed: f32


@lw.stencil(boundary="wrap")
def advance(waves: Waves[n, m], pos: lw.GridPos) -> None:
    waves.next[pos] += waves.speed * pos.west(waves.now)


def test_a_stencil(target):
    waves = Waves(floats(5, 8), np.ones((5, 8), np.float32), 0.5)
    advance(waves)
    close(waves.next, 1 + 0.5 * np.roll(waves.now, 1, 1))
    with fails(lw.ArgumentError, "aliased-arguments"):
        advance(Waves(waves.now, waves.now, 1.0))


class Tint(lw.Struct):
    gain: f32
    offset: f32


def test_warm_calls_are_native_and_see_each_record(monkeypatch):
    @lw.kernel(block=8, grid=1)
    def run(waves: Waves[1, 8], tint: Tint) -> None:
        waves.next[0, lw.lane_idx] = waves.now[0, lw.lane_idx] * waves.speed * tint.gain + tint.offset

    for turn in range(6):
        waves = Waves(floats(1, 8, seed=turn), np.zeros((1, 8), np.float32), turn)
        run(waves, tint=Tint(2.0, turn))
        close(waves.next, waves.now * turn * 2 + turn)
        if turn == 3:
            monkeypatch.setattr(type(run), "_call", None)


def test_a_large_record_of_constant_size_is_not_copied(target):
    class Table(lw.Struct):
        values: Array[f32, 1000]
        shift: i32

    @lw.kernel(threads=n)
    def look_up(table: Table, other: Table | None, out: Mut[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = table.values[(i + table.shift) % 1000] + (0 if other is None else other.values[0])

    table, out = Table(floats(1000), 990), np.zeros(20, np.float32)
    look_up(table, None, out)
    same(out, np.roll(table.values, -990)[:20])
    look_up(table, np.array((table.values, 1), Table.dtype)[()], out)
    close(out, np.roll(table.values, -990)[:20] + table.values[0])


def test_fields_are_checked_like_any_array():
    @lw.kernel(block=32, grid=1)
    def run(waves: Waves[n, m]) -> None:
        waves.now[0, 0] = 1.0  # refused

    with refused("write-to-input"):
        lw.check(run)


def test_an_array_function_calls_such_a_kernel(host_target):
    @lw.parallel
    def run(a: Sparse[n, m, k], x: Array[f32, m]) -> Array[f32, n]:
        return multiply(Sparse(a.offsets, a.columns, 2 * a.values, a.scale), x + 1)

    a, dense = sparse(3.0)
    close(run(a, floats(7)), 2 * dense @ (floats(7) + 1))


def test_an_actor(host_target):
    @lw.actor(block=1)
    def server(ctx: lw.ActorContext, msg: Tint, waves: Waves[n, m]) -> Tint:
        waves.next[0, 0] += msg.gain * waves.now[0, 0]
        return Tint(waves.next[0, 0], waves.speed)

    with server.start(Waves(np.ones((1, 1), np.float32), np.ones((1, 1), np.float32), 7.0)) as actor:
        assert actor.ask(Tint(2.0, 0.0)) == Tint(3.0, 7.0)


class Camera(lw.Struct):
    origin: Array[f32, 3]
    turn: c64


@lw.kernel(threads=n)
def view(points: Array[f32, n, 3], camera: Camera, out: Out[c64, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        x, y, _ = points[i] - camera.origin
        out[i] = complex(x, y) * camera.turn


@lw.parallel
def centred(points: Array[f32, n, 3]) -> Camera:
    return Camera(lw.sum(points, axis=0) / n, 1j)


def test_a_sequence(host_target):
    a, dense = sparse(1.0)
    sequence = lw.Sequence(
        inputs={"points": Array[f32, n, 3], "x": Array[f32, 7]},
        steps=[
            lw.step(centred, points="points").to("camera"),
            lw.step(view, points="points", camera="camera").to("near"),
            lw.step(view, points="points", camera=Camera([1, 2, 3], 2j)).to("far").named("fixed"),
            lw.step(multiply, a=a, x="x").to("y"),
        ],
        outputs=["camera", "near", "far", "y"],
    )
    points = floats(6, 3)
    flat, result = points[:, 0] + 1j * points[:, 1], sequence.run(points=points, x=floats(7))
    close(result["camera"].origin, points.mean(0))
    close(result["near"], (flat - flat.mean()) * 1j)
    close(result["far"], (flat - 1 - 2j) * 2j)
    close(result["y"], dense @ floats(7))
    table = {"origin": [0.0, 1.0, 0.0], "turn": "1-1j"}
    changed = sequence.configure({"fixed": {"camera": table}})
    close(changed.run(points=points, x=floats(7))["far"], (flat - 1j) * (1 - 1j))
    assert tomllib.loads(changed.source("config"))["fixed"]["camera"] == table
    with pytest.raises(lw.ArgumentError, match="a list of 3"):
        sequence.configure({"fixed": {"camera": table | {"origin": [1.0]}}})
