"""The integer intrinsics against Python's integers, and the random numbers against Philox's published answers."""

import numpy as np
import pytest
from scipy import stats
from support.expect import close, ints, same

import lanewise as lw
from lanewise import Array, Out, f32, i32, i64, u32, u64
from lanewise.library.philox import philox

n = lw.size("n")


def words(scalar, seed=0):
    edges = [0, 1, 2, 3, scalar.highest, scalar.lowest, scalar.highest // 2 + 1, 1 << 16, 1 << 30]
    spread = ints(55, seed=seed, low=scalar.lowest, high=scalar.highest, dtype=scalar.dtype)
    return np.concatenate([np.array(edges, scalar.dtype), spread >> np.arange(55, dtype=scalar.dtype) % 29])


@pytest.mark.parametrize("word", [i32, u32, i64, u64], ids=str)
def test_counting_reversing_and_raising(target, word):
    @lw.kernel(block=32, threads=n)
    def apply(x: Array[word, n], y: Array[word, n], counts: Out[i32, n, 4], out: Out[word, n, 2]) -> None:
        i = lw.global_idx.x
        if i < n:
            counts[i, 0], counts[i, 1] = lw.popc(x[i]), lw.clz(x[i])
            counts[i, 2], counts[i, 3] = lw.ctz(x[i]), lw.ffs(x[i])
            out[i, 0], out[i, 1] = lw.brev(x[i]), x[i] ** y[i]

    x, y = words(word), np.roll(np.maximum(words(word, seed=1), 0), 3)
    counts, out = apply(x, y)
    texts = [format(value % 2**word.bits, f"0{word.bits}b") for value in x.tolist()]
    same(counts, [[t.count("1"), (t + "1").find("1"), (t[::-1] + "1").find("1"), t[::-1].find("1") + 1] for t in texts])
    powers = [pow(base, exponent, 2**word.bits) for base, exponent in zip(x.tolist(), y.tolist(), strict=True)]
    same(out.view(f"u{word.size}").T, np.array([[int(text[::-1], 2) for text in texts], powers], f"u{word.size}"))


def test_bytes_and_funnels(target):
    @lw.kernel(block=32, threads=n)
    def apply(x: Array[u32, n, 3], out: Out[u32, n, 3]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i, 0] = lw.byte_perm(x[i, 0], x[i, 1], x[i, 2])
            out[i, 1] = lw.funnel_shift_left(x[i, 0], x[i, 1], x[i, 2])
            out[i, 2] = lw.funnel_shift_right(x[i, 0], x[i, 1], x[i, 2])

    def expected(low, high, control):
        joined = high << 32 | low
        chosen = bytes(joined.to_bytes(8, "little")[control >> 4 * place & 7] for place in range(4))
        return [
            int.from_bytes(chosen, "little"),
            (joined << control % 32 >> 32) % 2**32,
            (joined >> control % 32) % 2**32,
        ]

    x = np.stack([words(u32, 1)[::-1], np.roll(words(u32, 2), 20), words(u32, 3)], axis=1)
    same(apply(x), [expected(*row) for row in x.tolist()])


# The known answers of Philox4x32-10 in Random123: the counter's words, the key's, and the result's.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def test_philox_gives_its_published_answers(target):
    @lw.kernel(block=3, grid=1)
    def draw(keys: Array[u64, 3, 3], bits: Out[u32, 3, 5], reals: Out[f32, 3, 2]) -> None:
        i = lw.thread_idx.x
        seed, stream, counter = keys[i, 0], keys[i, 1], keys[i, 2]
        bits[i, 0], bits[i, 1], bits[i, 2], bits[i, 3] = philox(seed, stream, counter)
        bits[i, 4] = lw.random.bits(seed, stream, counter)
        reals[i, 0] = lw.random.uniform(seed, stream, counter)
        reals[i, 1] = lw.random.normal(seed, stream, counter)

    keys = np.array([[*key, *counter[2:], *counter[:2]] for counter, key, _ in KNOWN_ANSWERS], "<u4").view("<u8")
    answers = np.array([answer for _, _, answer in KNOWN_ANSWERS])
    bits, reals = draw(keys)
    same(bits, answers[:, [0, 1, 2, 3, 0]])
    fractions = (answers >> 8) / 2**24
    same(reals[:, 0], fractions[:, 0])
    radius = np.sqrt(-2 * np.log(fractions[:, 0] + 2**-24))
    close(reals[:, 1], radius * np.cos(2 * np.pi * fractions[:, 1]), rtol=1e-6, atol=0)


def test_random_doubles_come_from_the_published_words(target):
    @lw.kernel(block=3, grid=1)
    def draw(keys: Array[u64, 3, 3], out: Out[lw.f64, 3, 2]) -> None:
        i = lw.thread_idx.x
        seed, stream, counter = keys[i]
        out[i, 0] = lw.random.uniform(seed, stream, counter, dtype=lw.f64)
        out[i, 1] = lw.random.normal(seed, stream, counter, dtype=np.float64)

    out = draw(np.array([[*key, *counter[2:], *counter[:2]] for counter, key, _ in KNOWN_ANSWERS], "<u4").view("<u8"))
    first, second = np.array([[(w[k] << 32 | w[k + 2]) >> 11 for *_, w in KNOWN_ANSWERS] for k in range(2)]) / 2**53
    same(out[:, 0], first)
    close(out[:, 1], np.sqrt(-2 * np.log(first + 2**-53)) * np.cos(2 * np.pi * second), rtol=1e-13, atol=0)


def test_random_numbers_have_their_distributions(target):
    @lw.kernel(block=256, grid=16)
    def draw(out: Out[f32, 2, 4096]) -> None:
        i = lw.global_idx.x
        out[0, i] = lw.random.uniform(7, i, 0)
        out[1, i] = lw.random.normal(7, 0, i)

    uniform, normal = draw()
    assert stats.kstest(uniform, "uniform").pvalue > 0.001
    assert stats.kstest(normal, "norm").pvalue > 0.001
