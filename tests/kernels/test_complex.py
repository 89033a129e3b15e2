"""Complex numbers, against NumPy."""

import cmath
import itertools
from typing import TypeVar

import numpy as np
import pytest
from support.expect import close, fails, floats, same

import lanewise as lw
from lanewise import Array, Mut, Out, c64, c128, f32, f64

n, m = lw.sizes("n m")
C = TypeVar("C", c64, c128)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def numbers(*shape, seed=0, dtype=np.complex64):
    return (floats(*shape, seed=seed, dtype=float) + 1j * floats(*shape, seed=seed + 99, dtype=float)).astype(dtype)


def extremes(dtype, special):
    info = np.finfo(dtype)
    sizes = [0.0, info.smallest_subnormal * 8, info.tiny, 1e-10, 0.6, 0.8, 1.0, 3.0, 88.9, 709.9, 1e20, info.max]
    parts = [sign * size for size in [*sizes, *special] for sign in (1, -1)]
    return np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)


def agree(actual, expected, ulps):
    """Each part has NumPy's infinities and NaNs, and is otherwise close for the size of the whole number."""
    assert actual.dtype == expected.dtype
    info = np.finfo(expected.dtype)
    ours, theirs = (np.stack([z.real, z.imag]).astype(float) for z in (actual, expected))
    size = np.where(np.isfinite(theirs), abs(theirs), 0).max(axis=0)
    near = abs(ours - theirs) <= ulps * (float(info.eps) * size + float(info.smallest_subnormal))
    wrong = ~(near | (ours == theirs) | np.isnan(ours) & np.isnan(theirs)).all(axis=0)
    assert not wrong.any(), (np.flatnonzero(wrong), actual[wrong], expected[wrong])


@lw.kernel(threads=n)
def functions(z: Array[C, n], out: Out[C, 4, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        out[0, i], out[1, i], out[2, i], out[3, i] = cmath.exp(z[i]), cmath.log(z[i]), lw.sqrt(z[i]), abs(z[i])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_functions_at_the_extremes(target, dtype):
    z = np.concatenate([3 * numbers(200, dtype=dtype), extremes(dtype, [np.inf, np.nan])])
    exp, log, sqrt, size = functions(z)
    assert ("f64" in functions.source("ir", z)) == (dtype is np.complex128)
    # The sign of an infinity beside a NaN is not specified.
    is_open = np.isinf(z.real) & ~np.isfinite(z.imag)
    agree(exp[~is_open], np.exp(z[~is_open]), 8)
    agree(log, np.log(z), 8)
    agree(sqrt[~np.isnan(z.imag)], np.sqrt(z[~np.isnan(z.imag)]), 4)
    agree(size, abs(z).astype(dtype), 4)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_division_is_as_robust_as_numpys(target, dtype):
    @lw.parallel
    def divide(a: Array[C, n], b: Array[C, n]) -> Array[C, n]:
        return a / b

    huge = np.finfo(dtype).max ** 0.9
    b = np.concatenate([numbers(30, dtype=dtype) * scale for scale in (1, huge, 1 / huge)] + [[0, np.inf, 2j, 2]])
    b = b.astype(dtype)
    a = numbers(len(b), seed=1, dtype=dtype) * np.where((b != 0) & np.isfinite(b), abs(b), 1)
    agree(divide(a, b), a / b, 4)


def test_arithmetic_and_the_rest_of_cmath(target):
    @lw.parallel
    def run(a: Array[c128, n], b: Array[c128, n], x: Array[f64, n]):
        return (
            (1 - a) * b.conjugate() / (x + 2j) - (-b) ** 3 + a**-2 + x / a + 2**b + a**0.5 + a**0,
            lw.sin(a) + lw.cos(a) * lw.tan(b) + lw.sinh(a) * lw.cosh(b) + lw.tanh(b) + lw.log10(a),
            lw.map(lambda z, r: cmath.rect(r, cmath.phase(z)) + cmath.sqrt(r) + cmath.log(z, 3), a, x),
            complex(a.imag, x),
            (a == b) | (a != a.conj()) & (a.real > 0) | cmath.isnan(a),
        )

    a, b, x = numbers(20, dtype=complex), numbers(20, seed=1, dtype=complex), floats(20, dtype=float)
    b[3] = a[3]
    expected = (
        (1 - a) * b.conj() / (x + 2j) - (-b) ** 3 + a**-2 + x / a + 2**b + a**0.5 + a**0,
        np.sin(a) + np.cos(a) * np.tan(b) + np.sinh(a) * np.cosh(b) + np.tanh(b) + np.log10(a),
        x * np.exp(1j * np.angle(a)) + np.sqrt(x + 0j) + np.log(a) / np.log(3),
        a.imag + 1j * x,
        (a == b) | (a.real > 0),
    )
    for actual, wanted in zip(run(a, b, x), expected, strict=True):
        assert actual.dtype == wanted.dtype
        close(actual, wanted, rtol=1e-12, atol=1e-12)


def test_promotion_is_numpy_2s():
    @lw.parallel
    def run(z: Array[c64, n], x: Array[f32, n], y: Array[f64, n], h: Array[lw.f16, n]):
        return z * 0.1, z + 0.1j, z * x, z * y, x * 1j, y * 1j, h * 1j, abs(z), z.imag, lw.iota(n) * 1j, lw.sum(z)

    z, x, y, h = numbers(5), floats(5), floats(5, dtype=float), floats(5, dtype=np.float16)
    expected = z * 0.1, z + 0.1j, z * x, z * y, x * 1j, y * 1j, h * 1j, abs(z), z.imag, np.arange(5) * 1j, z.sum()
    for actual, wanted in zip(run(z, x, y, h), expected, strict=True):
        assert actual.dtype == wanted.dtype
        close(actual, wanted)


def test_memory_arguments_and_collectives(target):
    @lw.kernel(block=32, grid=n)
    def run(z: Array[c64, n, 32], w: c64, out: Out[c64, n, 32], total: Mut[c64, 1], k: lw.Const[c64] = 1j) -> None:
        row, lane, warp = lw.block_idx.x, lw.lane_idx, lw.warp()
        shared, local = lw.shared(c64, 32), lw.local(c64, 2)
        shared[lane] = z[row, lane] * w
        local[lane % 2] = k
        warp.sync()
        other = warp.shuffle_xor(shared[31 - lane], 1)
        out[row, lane] = other + local[0] + warp.reduce_sum(other) + warp.inclusive_scan(lambda a, b: a * b, k)
        lw.atomic_add(total, 0, other)

    z, total, lanes = numbers(3, 64)[:, ::2], np.zeros(1, np.complex64), np.arange(32)
    other = (z * (2 - 1j))[:, 31 - (lanes ^ 1)]
    close(run(z, 2 - 1j, None, total), other + 1j * (lanes % 2 == 0) + other.sum(1)[:, None] + 1j ** (lanes + 1))
    close(total, [other.sum()])


def test_a_real_variable_becomes_complex(target):
    @lw.kernel(threads=n)
    def run(z: Array[c64, n, m], out: Out[c64, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            total, product, pair = 0, 1 + 0j, (0.0, 0)
            for j in range(m):
                total += z[i, j] if z[i, j].real > 0 else 0.5
                product *= z[i, j]
                pair = (pair[0] + z[i, j], pair[1] + 1)
            out[i] = total + product + pair[0] / pair[1]

    z = numbers(9, 4)
    close(run(z), np.where(z.real > 0, z, 0.5).sum(1) + z.prod(1) + z.mean(1))
    assert "f64" not in run.source("ir")


def test_combinators(target):
    @lw.parallel
    def run(z: Array[c64, n, m], start: c64):
        flat = lw.flatten(z)
        turned = lw.scan(lambda a, b: a * b, 1, flat / abs(flat))
        return (
            lw.sum(z, axis=0),
            turned * start,
            lw.filter(lambda v: v.imag > 0, flat),
            lw.where(flat.real > 0, flat, 0),
        )

    z = numbers(7, 5)
    flat = z.ravel()
    expected = z.sum(0), np.cumprod(flat / abs(flat)) * 2j, flat[flat.imag > 0], np.where(flat.real > 0, flat, 0)
    for actual, wanted in zip(run(z, 2j), expected, strict=True):
        assert actual.dtype == np.complex64
        close(actual, wanted)


def test_a_stencil(target):
    @lw.stencil(boundary="wrap")
    def step(psi: Array[c64, n, m], out: Out[c64, n, m], pos: lw.GridPos) -> None:
        out[pos] = psi[pos] + 0.1j * (pos.west(psi) + pos.south(psi))

    psi = numbers(9, 11)
    close(step(psi), psi + 0.1j * (np.roll(psi, 1, 1) + np.roll(psi, -1, 0)))


def test_a_message_with_a_complex_field(host_target):
    class Sample(lw.Struct):
        z: c64

    @lw.actor(block=1)
    def square(ctx: lw.ActorContext, msg: Sample) -> Sample:
        return Sample(msg.z * msg.z)

    with square.start() as actor:
        assert actor.ask(Sample(1 + 2j)) == Sample(-3 + 4j)


def test_printing(capfd):
    @lw.kernel(block=1, grid=1)
    def show(z: c128) -> None:
        print(z, f"{z:.1f}")

    show(1.5 - 2.25j)
    assert capfd.readouterr().out == f"{1.5 - 2.25j} {1.5 - 2.25j:.1f}\n"


@pytest.mark.parametrize(
    ("use", "text"),
    [
        (lambda z, x: z < z, "have no order"),
        (lambda z, x: lw.warp().reduce_max(z), "have no order"),
        (lambda z, x: z // 2, "takes real numbers"),
        (lambda z, x: z * x, r"cannot hold every value of a c128(.|\n)*`c64\(\.\.\.\)`"),
        (lambda z, x: f32(z), r"not a c64(.|\n)*z\.real"),
    ],
)
def test_refusals_name_their_cause(use, text):
    helper = lw.func(use)

    @lw.kernel(block=32, grid=1)
    def run(z: Mut[c64, 32], x: f64) -> None:
        z[lw.lane_idx] = helper(z[lw.lane_idx], x)

    with fails(lw.CompileError, "type-mismatch", text):
        lw.check(run)


def test_arguments_are_checked():
    with fails(lw.ArgumentError, "type-mismatch", "c64 or c128"):
        functions(floats(4))
    same(functions(np.zeros(0, np.complex64)), np.zeros((4, 0)))


def test_small_arrays(target):
    @lw.func
    def phases(v: Array[C, m]) -> Array[C, m]:
        return v / abs(v)

    @lw.kernel(threads=n)
    def run(a: Array[c64, n, 3, 3], v: Mut[c64, n, 3], steps: lw.i32, out: Out[c64, n, 5]) -> None:
        i = lw.global_idx.x
        if i < n:
            state, total = v[i], lw.zeros(3, f32)
            for _ in range(steps):
                state = phases(a[i].conj().T @ state + [1, 1j, 0.5])
                total = total + state
            own = lw.zeros(3, c64)
            own[i % 3] = 2j
            own.real += 1.0
            out[i, :3] = total
            out[i, 3], out[i, 4] = lw.sum(state * own), lw.norm(a[i]) + lw.dot(a[i, 0], a[i, 1].imag)
            v[i] += 1j * own if i % 2 else lw.exp(v[i])

    a, v, i = numbers(9, 3, 3), numbers(9, 3, seed=1), np.arange(9)
    state, total, own = v, 0, 1 + 2j * np.eye(3)[i % 3]
    for _ in range(2):
        state = np.einsum("nji,nj->ni", a.conj(), state) + np.array([1, 1j, 0.5])
        state = state / abs(state)
        total = total + state
    moved = v + np.where(i[:, None] % 2, 1j * own, np.exp(v))
    last = np.linalg.norm(a, axis=(1, 2)) + (a[:, 0] * a[:, 1].imag).sum(1)
    close(run(a, v, 2), np.column_stack([total, (state * own).sum(1), last]))
    close(v, moved)


def test_linear_algebra_and_array_fields(host_target):
    class Gate(lw.Struct):
        matrix: Array[c128, 2, 2]

    @lw.parallel
    def run(a: Array[c128, n, 3, 3], b: Array[f64, n, 3], states: Array[c128, n, 2], gate: Gate):
        return lw.map(lw.solve, a, b), lw.det(a), states @ gate.matrix, lw.norm(states)

    @lw.kernel(threads=n)
    def turn(states: Mut[c128, n, 2], gate: Gate) -> None:
        if lw.global_idx.x < n:
            states[lw.global_idx.x] = lw.inv(gate.matrix) @ states[lw.global_idx.x]

    a, b, states = numbers(4, 3, 3, dtype=complex), floats(4, 3, dtype=float), numbers(4, 2, dtype=complex)
    gate = Gate([[1, 1j], [2j, -0.5]])
    expected = np.linalg.solve(a, b[..., None])[..., 0], np.linalg.det(a), states @ gate.matrix, np.linalg.norm(states)
    for actual, wanted in zip(run(a, b, states, gate), expected, strict=True):
        close(actual, wanted)
    turned = states @ np.linalg.inv(gate.matrix).T
    turn(states, gate)
    close(states, turned)


def test_an_array_becomes_complex_in_a_loop(host_target):
    @lw.parallel
    def run(z: Array[c64, n], x: Array[f32, n]):
        orbit = lw.replicate(n, 0j)
        for _ in range(3):
            orbit, x = orbit * orbit + z, x + z
        return orbit, x

    z = numbers(5)
    orbit, x = run(z, floats(5))
    assert orbit.dtype == x.dtype == np.complex64
    close([orbit, x], [(z * z + z) ** 2 + z, floats(5) + 3 * z])
