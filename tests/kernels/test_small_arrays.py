"""Small arrays in kernels mean what they do in NumPy, or are refused."""

from itertools import accumulate

import numpy as np
import pytest
from support.expect import close, floats, ints
from support.small_arrays import agrees_with_numpy, refusal

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, h, w = lw.sizes("n h w")
PROGRAMS = {
    "operators": """
        v += 0.5 * w[:3] - w[3:] / 2
        m[:] = m * v + v[:, None] ** 2 - abs(-m.T) + lw.sqrt(m * m)
        k[:] = (k // 2 + (v > 0)) % 3 << 1
        w[:3] = lw.where((v < 1) & (k != 0), v, [1, 2, 3])
        w[3:] = f32(k) + i32(lw.floor(v)) + k.astype(f32)
    """,
    "products": """
        w[:3] = m @ v + v @ m.T
        w[3] = v @ v
        m @= m + lw.eye(3)
        v[:2] = [[1.0, j], [v[0], 0]] @ w[4:]
        k[:] = i32(([m, m.T] @ m).sum(axis=(0, 2)))
    """,
    "reductions": """
        v[:] = lw.sum(m, axis=0) + lw.max(m, 1) - m.min()
        k[:] = [lw.sum(k), lw.argmax(w), (w > 0).sum()]
        w[:] = (w.argmin(), (m > 3).any(), (k > -4).all(), max(v), v.mean(), len(m.flatten()))
        m -= m.max(axis=-1, keepdims=True)
    """,
    "overlapping assignments": """
        w[1:] = w[:-1]
        w[::-1] += w
        m[:] = m.T
        m[0], m[1] = m[1], m[0]
        a = w.copy()
        a[2:] -= a[:4]
        w[...] = a
        m[..., 1] = m[2]
    """,
    "two names for one array": """
        a = v * 2
        b, first = a, a[:1]
        b += 1
        bump(a[1:], w[:2])
        first *= 3
        v[:] = a
        row, t = m[0], m.copy().T
        m[0, 1] = 7
        t.T[1] = row
        m[:] = t
    """,
    "indices that are no constants": """
        a = m.copy()
        a[j, 2 - j] = a[1, j] + [5, 6, 7][j]
        row = a[j]
        a[:, j] += 1
        row -= v
        w[:2] = w.copy()[j : j + 2]
        m[:] = a
    """,
    "branches": """
        a = v.copy()
        b = a
        if j == 0:
            a[0] = 9
        elif j == 1:
            bump(b, 2)
        c = w[:3]
        if a[0] > 0:
            c = -c
        w[:3] = c
        v[:] = b + c + doubled_if(m[1], j > 0) + (m[0] if j else [1.0, 2.0, 3.0])
    """,
    "loops": """
        total, state, last = [0.0, 0.0, 0.0], v, w[:3].copy()
        seen = total[1:]
        for step in range(j + 1):
            state = m @ state * 0.25
            total += state
            for inner in range(j):
                bump(last, inner)
            if total[0] > 2:
                break
        while lw.sum(abs(last)) > 1:
            last = last / 2
            total[2] += 1
        v[:], w[:2], w[3:] = state, seen, last
    """,
    "a view that a loop surely replaces": """
        a = v
        for step in range(2):
            a = a + step
        a[0] = 5
        v[1] = 6
        w[:3] = a
    """,
    "swaps": """
        a, b = v.copy(), w[:3].copy()
        for step in range(j):
            a, b = b, a
            a += b
        if j == 1:
            a, b = b, a
        b[0] = 1
        w[:3], w[3:] = a, b
    """,
    "loops over elements": """
        a = lw.zeros((3, 3), f32)
        for r in range(3):
            for c in range(r + 1):
                a[r, c] = m[c, r] + lw.sum(a[r, : c + 1])
            last = a[r] + 1
        for row, x in zip(a, v):
            row *= x
        x, y, z = last
        m[:], v[:] = a, [z, *last[:2]]
    """,
    "comprehensions": """
        x = 2
        m[:] = [[v[r] * c + x for c in range(3)] for r in range(3)]
        w[:] = [x * y for x, _ in zip(v, k) for y in (1, 2, 3) if y != 2]
        v[0] = m[tuple(abs(k[:2]) % 3)] + x
    """,
    "arrays of indices": """
        order = abs(k) % 3
        v[:] = w[[0, -1, 3]] + m[order, [0, 1, 2]] + sum(m.copy()[:, order]) + (2 in k) + any(k > 3)
        m[order] += +v
        m[:, [2, 0]] = lw.transpose(m)[[[0], [1]], j][:, 0]
        a = lw.concat(v, [7], w[:2])
        a[order] = [1, 2, 3]
        w[:] = a
    """,
    "triangles, with empty slices": """
        a, low = m @ m.T + lw.eye(3), lw.zeros((3, 3), f32)
        for r in range(3):
            for c in range(r + 1):
                rest = a[r, c] - low[r, :c] @ low[c, :c]
                low[r, c] = lw.sqrt(rest) if r == c else rest / low[c, c]
        for r in range(3):
            v[r] = (v[r] - lw.sum(low[r, :r] * v[:r]) + lw.norm(w[:r])) / low[r, r]
            w[r + 4 :] += lw.dot(m[r, r + 1 :], v[r + 1 :])
            for c in range(r):
                w[c] += low[r, c:r].max()
        m[:] = low
    """,
    "reshaping that splits axes": """
        w.reshape(2, -1)[j % 2] += v
        a = w * 2
        b = a[::-1].reshape((3, 1, 2))
        b[j, 0] = 9
        a += 1
        m[:, :2] = b[:, 0]
        w[:] = a
        ms.reshape(-1, 1, 3, 3)[i, 0, 2, 2] = m[:, :1].reshape(3)[j]
    """,
    "slices of constant length at a place from data": """
        v += w[js[i] : js[i] + 3]
        half = j % 2
        m[0] = w[3 * half : 3 * (half + 1)] * 2 + w[j + 3 : j : -1]
        a = w * 2
        m[1, :2] = a[js[i] + 1 : 3 + js[i]]
    """,
    "masks and methods": """
        v[v < 0] = j
        a = m * 2
        a[v > 1] = 0.5
        a[a > 4] = v[0]
        m[:] = a.transpose() + a[None].transpose(2, 0, -2)[:, 0].clip(-1, v)
        w[:3] = [v.prod(), k.prod(), w.clip(max=1).sum()]
        v[:] = sum(m, v) + sum((1, j), 0.5)
    """,
    "local arrays": """
        a = lw.local(f32, 2, 3)
        a[j % 2] = v
        a += 1
        w[:] = a.reshape(-1)
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_numpy(name, target):
    agrees_with_numpy(PROGRAMS[name])


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("v += w", "size-mismatch", "(3,) and (6,)"),
        ("v += m", "size-mismatch", "would give it shape (3, 3)"),
        ("v[:] = m", "size-mismatch", "cannot be given"),
        ("v[:] = m @ w", "size-mismatch", "no matrix product"),
        ("a = [v, w]", "size-mismatch", "one shape"),
        ("v[:] = v + 1 if j else w + 1", "size-mismatch", "on one path"),
        ("v[0] = lw.sum(m, axis=2)", "size-mismatch", "no axis 2"),
        ("v[0] = (v + 1)[3]", "out-of-bounds", "length 3"),
        ("vs[:] = 0", "unsupported", "has size `n`"),
        ("a = lw.zeros((16, 17))", "unsupported", "272 elements"),
        ("a = [0.0] * 3", "unsupported", "does not repeat"),
        ("a = [c for c in range(j)]", "unsupported", "known at compile time"),
        ("a = [x for x in v if x > 0]", "unsupported", "decides the array's size"),
        ("v[v > 0] = w[:3]", "unsupported", "only in `a[mask] = number`"),
        ("v[w > 0] = 1", "size-mismatch", "a mask of shape (6,)"),
        ("v += w[k[0] : k[0] + 3]", "unsupported", "varies"),
        ("a = w.reshape(4, -1)", "size-mismatch", "cannot take shape (4, -1)"),
        ("a = js.reshape(-1, 2)", "size-mismatch", "cannot take shape"),
        ("a = vs.reshape(-1)", "unsupported", "can only split"),
        ("m.reshape(9)[0] = 1", "unsupported", "would not reach `ms`"),
        ("a = m.transpose(0, 0)", "size-mismatch", "each of its axes once"),
        ("a = ms.T[k[:2]]", "unsupported", "picks whole rows"),
        ("lw.atomic_add(ms, k[:2], v)", "type-mismatch", "must be an integer"),
        ("a = []", "unsupported", "empty"),
        ("k += v", "type-mismatch", "cannot hold"),
        ("a = [0, 0]\na[0] = 0.5", "type-mismatch", "is an integer"),
        ("if v > 0: pass", "type-mismatch", "neither true nor false"),
        ("a = js[i : i + 1]\na += 1", "write-to-input", "only read"),
        ("a = 0.0\nfor _ in range(j): a = a + v\nv[:] = a", "type-mismatch", "on one path"),
        # Each of these would need a pointer.
        ("a = v if j else v + 1\na += 1", "unsupported", "a view of `vs` on some paths"),
        ("a = v if j else v + 1\nv[0] = 5\nw[:3] = a", "unsupported", "has changed"),
        ("a = m[0] if j else v + 1\nm[1] = a\nm[0] = v\nv[:] = a", "unsupported", "has changed"),
        ("a, b = v + 1, v + 2\nc = a if j else b\nc += 1\nv[:] = a", "unsupported", "has changed"),
        ("a, b = v + 1, v + 2\nfor _ in range(j):\n  a += 1\n  v += b\n  b = a", "unsupported", "has changed"),
        ("a = m + 1\nb = a.reshape(9)\na += 1\nv[:] = b[:3]", "unsupported", "`reshape` gave a copy"),
        ("a = v + 1\na.view(i32)[0] = 0\nv[:] = a", "unsupported", "`view` gave a copy"),
    ],
)
def test_refusals(body, code, words):
    found = refusal(body)
    assert (found.code, words in found.message) == (code, True), found


def test_atomics_on_rows(target):
    @lw.kernel(block=32, threads=n)
    def deposit(cells: Array[i32, n, 2], v: Array[f32, n, 3], grid: Out[f32, 4, 4, 3]) -> None:
        i = lw.global_idx.x
        if i < n:
            lw.atomic_add(grid, tuple(cells[i]), 2 * v[i])

    cells, v, expected = ints(99, 2, low=0, high=4), floats(99, 3), np.zeros((4, 4, 3))
    np.add.at(expected, tuple(cells.T), 2 * v)
    close(deposit(cells, v), expected)


def test_a_stencil_with_a_vector_in_each_cell(target):
    @lw.stencil(boundary="wrap")
    def strain(v: Array[f32, h, w, 2], planes: Mut[f32, 2, h, w], out: Out[f32, h, w, 2, 2], pos: lw.GridPos) -> None:
        gradient = [pos.east(v) - pos.west(v), pos.south(v) - pos.north(v)]
        out[pos] = gradient + gradient.T
        out[pos, 0] *= lw.norm(v[pos])
        planes[:, pos] += v[pos, ::-1]

    v, planes = floats(5, 7, 2), np.ones((2, 5, 7), np.float32)
    gradient = np.stack([np.roll(v, -1, axis) - np.roll(v, 1, axis) for axis in (1, 0)], 2)
    expected = gradient + gradient.mT
    expected[:, :, 0] *= np.linalg.norm(v, axis=2, keepdims=True)
    close(strain(v, planes), expected)
    close(planes, 1 + v.transpose(2, 0, 1)[::-1])


def test_reshaping_arrays_of_any_size(target):
    @lw.kernel(block=32, threads=n, strict=True)
    def k(x: Mut[f32, 3 * n], raw: Array[lw.u8, 8 * n], words: Out[lw.u32, n, 2]) -> None:
        i, t, tile = lw.global_idx.x, lw.thread_idx.x, lw.shared(lw.u8, 256).reshape(32, 8)
        if i < n:
            x.reshape(n, 3)[i] *= [1, 2, 3]
            tile[t] = raw.reshape(-1, 8)[i]
            words[i] = [raw.reshape(n, 8).view(lw.u32)[i, 0], tile.view(lw.u32)[t, 1]]

    x, raw = floats(120), ints(320, low=0, high=256).astype(np.uint8)
    expected = x * np.tile([1, 2, 3], 40)
    assert (k(x, raw) == raw.view(np.uint32).reshape(40, 2)).all()
    close(x, expected)


def test_a_short_last_axis_of_a_grid_is_warned_about():
    @lw.stencil(boundary="wrap")
    def slope(v: Array[f32, h, w, 2], out: Out[f32, h, w, 2], pos: lw.GridPos) -> None:
        out[pos] = pos.east(v) - v[pos]

    @lw.stencil
    def double(v: Mut[f32, h, w, 3], pos: lw.GridPos) -> None:
        v[pos] *= 2

    for doubtful in (slope, double):
        assert [found.code for found in lw.check(doubtful).warnings] == ["ambiguous-grid"]
    settings = [{"boundary": ("wrap",) * 2}, {"boundary": ("wrap",) * 3}, {"allow": ["ambiguous-grid"]}]
    for clear in (double.options(halo=0), *(slope.options(**each) for each in settings)):
        assert not lw.check(clear).warnings


def test_annotated_helpers(target):
    @lw.func
    def scale(a: Mut[f32, n], by: Array[f32, n]) -> Array[f32, n]:
        a *= by
        return a + 1

    @lw.kernel(block=1, grid=1)
    def k(x: Array[f32, 2], out: Out[f32, 2, 2]) -> None:
        a = [1.0, 2.0]
        out[0] = scale(a, x)
        scale(a, [3, 4])
        out[1] = a

    close(k(np.float32([5, 7])), [[6, 15], [15, 56]])


def test_printing(host_target, capfd):
    @lw.kernel(block=1, grid=1)
    def show(a: Array[i32, 2, 2]) -> None:
        print(a + 1, f"{a[0] / 4:.2f}")

    show(np.int32([[1, 2], [3, 4]]))
    assert capfd.readouterr().out == "[[2 3] [4 5]] [0.25 0.50]\n"


def test_collectives(target):
    @lw.kernel(block=32, grid=1)
    def k(v: Array[f32, 32, 2], m: Array[i32, 32, 2, 2], out: Out[f32, 32, 3, 2], products: Out[i32, 32, 2, 2]) -> None:
        warp, t = lw.warp(), lw.lane_idx
        out[t] = [warp.reduce_sum(v[t]), lw.block().reduce_min(2 * v[t]), warp.shuffle_xor(v[t], 1)]
        products[t] = warp.inclusive_scan(lambda a, b: a @ b, m[t])

    v, m = floats(32, 2), ints(32, 2, 2, low=-1, high=2) * np.tri(2, k=-1, dtype=np.int32) + np.int32([[-1, 0], [0, 1]])
    out, products = k(v, m)
    close(out, np.stack(np.broadcast_arrays(v.sum(0), 2 * v.min(0), v[np.arange(32) ^ 1]), 1))
    close(products, list(accumulate(m, np.matmul)))


def test_in_an_actor(host_target):
    class Push(lw.Struct):
        x: f32
        y: f32

    @lw.actor(block=32)
    def body(ctx: lw.ActorContext, msg: Push, velocity: Mut[f32, 2], inertia: Array[f32, 2, 2]) -> Push:
        change = lw.solve(inertia, [msg.x, msg.y])
        if lw.thread_idx.x == 0:
            velocity += change
        return Push(*change)

    velocity = np.ones(2, np.float32)
    with body.start(velocity=velocity, inertia=np.float32([[0, 2], [4, 0]])) as actor:
        assert actor.ask(Push(6, 2)) == Push(0.5, 3)
    close(velocity, [1.5, 4])


def test_arrays_in_the_tuples_of_collectives(target):
    @lw.kernel(block=32, grid=1)
    def k(m: Array[i32, 32, 2, 2], b: Array[i32, 32, 2], out: Out[i32, 32, 3, 2], peers: Out[i32, 32]) -> None:
        warp, t = lw.warp(), lw.lane_idx
        total, count = warp.reduce_sum((b[t], i32(1)))
        start = (lw.eye(2, dtype=i32), [1, 2])
        _, state = warp.exclusive_scan(lambda p, q: (q[0] @ p[0], q[0] @ p[1] + q[1]), start, (m[t], b[t]))
        out[t] = [total + count, state, warp.shuffle_xor(v=(t, b[t]), bits=1)[1]]
        peers[t] = i32(warp.match_any(b[t]).count())

    m, b = ints(32, 2, 2, low=-1, high=2), ints(32, 2, low=0, high=3)
    states = list(accumulate(range(31), lambda state, t: m[t] @ state + b[t], initial=np.array([1, 2])))
    out, peers = k(m, b)
    close(out, np.stack(np.broadcast_arrays(b.sum(0) + 32, states, b[np.arange(32) ^ 1]), 1))
    close(peers, (b[:, None] == b).all(2).sum(1))


def test_a_stencil_with_a_complex_vector_in_each_cell(target):
    @lw.stencil(boundary=("wrap", "clamp"))
    def hop(u: Array[lw.c64, h, w, 2], out: Out[lw.c64, h, w, 2], pos: lw.GridPos) -> None:
        out[pos] = [[0, -1j], [1j, 0]] @ (pos.north(u) + pos.east(u))

    u = floats(4, 5, 4).view(np.complex64)
    close(hop(u), (np.roll(u, 1, 0) + u[:, [1, 2, 3, 4, 4]]) @ np.array([[0, -1j], [1j, 0]]).T)


def test_atomics_on_complex_rows(target):
    @lw.kernel(block=32, grid=1)
    def deposit(z: Array[lw.c64, 32, 2], out: Out[lw.c64, 2, 2]) -> None:
        lw.atomic_add(out, lw.lane_idx % 2, z[lw.lane_idx])

    z = floats(32, 4).view(np.complex64)
    close(deposit(z), z.reshape(16, 2, 2).sum(0))


def test_atomics_through_arrays_of_indices(target):
    @lw.func
    def weights(given: Array[f32, 3]):
        return given

    @lw.kernel(block=32, threads=n)
    def assemble(corners: Array[i32, n, 3], f: Array[f32, n, 3, 2], force: Out[f32, 5, 2], k: Out[f32, 5, 5]) -> None:
        if lw.global_idx.x < n:
            at, own = corners[lw.global_idx.x], f[lw.global_idx.x]
            lw.atomic_add(force, at, own)
            lw.atomic_add(k, (at[:, None], at), own @ own.T * weights((1, 2, 3)))

    corners, f, force, k = ints(40, 3, low=0, high=5), floats(40, 3, 2), np.zeros((5, 2)), np.zeros((5, 5))
    np.add.at(force, corners, f)
    np.add.at(k, (corners[:, :, None], corners[:, None]), f @ f.mT * [1, 2, 3])
    for actual, expected in zip(assemble(corners, f), (force, k), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
