"""A dead array is updated in place, and a live one is not."""

import random
from operator import add

import numpy as np
import pytest
from support.expect import ints, same

import lanewise as lw
from lanewise import Array, i32, i64

n, m = lw.sizes("n m")


def test_a_loop_of_row_updates_copies_nothing(target):
    @lw.parallel
    def f(a: Array[i32, n, m]):
        for i in range(1, n):
            if a[i, 0] > 0:
                a = a.at[i].add(a[i - 1][::-1])
        return a

    a, wanted = ints(9, 300), ints(9, 300)
    for i in range(1, 9):
        wanted[i] += wanted[i - 1, ::-1] * (wanted[i, 0] > 0)
    same(f(a), wanted)
    plan = lw.plan(f, a)
    assert plan.launches == 1 + 2 * (a[1:, 0] > 0).sum() and plan.peak_bytes < 2 * a[0].nbytes


def test_a_loop_of_scalar_updates_is_one_kernel(target):
    @lw.parallel
    def f(x: Array[i32, n]):
        for i in range(1, n):
            x = x.at[i].add(x[i - 1])
        return x

    same(f(ints(200)), ints(200).cumsum())
    assert lw.plan(f, ints(200)).launches == 2


def test_a_scatter_of_rows_touches_only_those_rows(host_target):
    @lw.parallel
    def f(a: Array[i32, n, m], at: Array[i64, 2]):
        for step in range(5):
            a = lw.scatter(a, at + step, lw.replicate(2, lw.replicate(m, i32(step))))
        return a

    a, wanted = ints(20, 100), ints(20, 100)
    for step in range(5):
        wanted[[step, step + 10]] = step
    same(f(a, np.array([0, 10])), wanted)
    plan = lw.plan(f, a, np.array([0, 10]))
    assert plan.launches == 1 + 2 * 5 and plan.peak_bytes < a.nbytes // 8


def test_updates_within_a_map(target):
    @lw.parallel
    def f(a: Array[i32, n, m]):
        def counts(row):
            bins = lw.replicate(m, i32(0))
            for v in row:
                bins = bins.at[abs(v) % m].add(1)
            return bins

        return lw.map(counts, a)

    a = ints(5, 9)
    same(f(a), [np.bincount(abs(row) % 9, minlength=9) for row in a])


class Functional(np.ndarray):
    """A NumPy array with `.at`, which always copies."""

    @property
    def at(self):
        return Indexer(self, None)


class Indexer:
    def __init__(self, array, index):
        self.array, self.index = array, index

    def __getitem__(self, index):
        return Indexer(self.array, index)

    def set(self, value):
        copy = self.array.copy()
        copy[self.index] = value
        return copy

    def add(self, value):
        return self.set(self.array[self.index] + value)


def random_body(seed):
    """Statements that alias, read lazily and update three vectors, within branches and loops."""
    rng = random.Random(seed)

    def block(depth, in_loop):
        lines = []
        for _ in range(rng.randint(2, 4)):
            a, b, c = (rng.choice("xyz") for _ in range(3))
            i, j, method = rng.randrange(6), rng.randrange(6), rng.choice(["set", "add"])
            simple = [
                f"{a} = {b}",
                f"{a}, {b} = {b}, {a}",
                f"{a} = {b}[::-1] + {c}",
                f"{a} = running({b})",
                f"{a} = {b}.at[{i}].{method}({c}[{j}] + 1)",
                f"{a} = {a}.at[{i}].{method}({c}[{j}] + 1)",
                f"{a} = {a}.at[1:].{method}({c}[:-1])",
                f"{a} = {a}.at[::-1].set({b})",
            ]
            heads = [f"if {b}[{i}] % 2:", "for _ in range(count):"] * (depth < 2)
            choice = rng.choice(
                simple + heads * 2 + [f"if {b}[{i}] % 3 == 0: {rng.choice(['break', 'continue'])}"] * in_loop
            )
            lines.append(choice)
            if choice in heads:
                lines += ["    " + line for line in block(depth + 1, in_loop or choice.startswith("for"))]
        return lines

    lines = [
        "y, z = running(x), x * 3",
        *block(0, False),
        *block(0, False),
        f"return {rng.choice(['x', 'x + y', 'y - z + x'])}",
    ]
    return "def body(x, count):\n" + "".join(f"    {line}\n" for line in lines)


def agrees(seed, folder):
    (path := folder / f"body{seed}.py").write_text(source := random_body(seed))
    ours = {"running": lw.func(lambda v: lw.scan(add, 0, v))}
    theirs = {"running": np.cumsum}
    for names in (ours, theirs):
        exec(compile(source, str(path), "exec"), names)
    body = lw.func(ours["body"])

    @lw.parallel
    def f(a: Array[i64, n, m], count: i64):
        return body(a[0], count), lw.map(lambda row: body(row, count), a)

    a = ints(3, 6, seed=seed).astype(np.int64)
    wanted = [np.asarray(theirs["body"](row.view(Functional), 3)) for row in a]
    alone, mapped = f(a, 3)
    assert np.array_equal(alone, wanted[0]) and np.array_equal(mapped, wanted), source


@pytest.mark.parametrize("seed", range(4))
def test_random_updates_agree_with_copying(seed, tmp_path):
    with lw.target("debug"):
        agrees(seed, tmp_path)
