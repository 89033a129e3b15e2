"""Random accesses to the arrays in random records, against the same code as a loop in Python."""

import random

import numpy as np
import pytest
from support.expect import same
from support.snippets import defined

SEEDS = range(3)
SOURCE = """
import lanewise as lw
from lanewise import *
n, m = lw.sizes("n m")
class Inner(lw.Struct):
    tag: {tag}
    a: Array[{inner}, {width}]
class Outer(lw.Struct):
    first: {first}
    b: Array[{outer}, {rows}, {width}]
    c: Array[Inner, {rows}]
def work(i, x, keys, own, total, extent):
    {body}
helper = lw.func(work)
@lw.kernel(block={block}, threads=n)
def run(x: Array[Outer, n], keys: Array[i32, n], y: Mut[Outer, n], total: Mut[i64, n], count: lw.Size[m]) -> None:
    i = lw.global_idx.x
    if i < n:
        {call}
"""
CALLS = (
    "helper(i, x, keys, y[i:], total, m)",
    "own = lw.local(Outer, 1); own[0] = y[i]; helper(i, x, keys, own, total, m); y[i] = own[0]",
    "own = lw.shared(Outer, 32)[lw.lane_idx:]; own[0] = y[i]; helper(i, x, keys, own, total, m); y[i] = own[0]",
)


def program(chance):
    rows, width = chance.choice((1, 2, 3)), chance.choice((1, 2, 3, 4, 8, 16))

    def place(record, *indices):
        row, column = (f"({chance.choice((*indices, 'i', 'keys[i]', 'i // 2', '1'))}) % {k}" for k in (rows, width))
        return f"{record}.b[{row}, {column}]" if chance.random() < 0.5 else f"{record}.c[{row}].a[{column}]"

    def source(*indices):
        at = chance.choice(("i", "i // 16", "i // 32", "keys[i]", "0", "len(x) - 1 - i"))
        return f"int({place(chance.choice((f'x[{at}]', f'x[{at}]', 'own[0]')), *indices)})"

    body = []
    for _ in range(3):
        stop = chance.choice((width, 3, "extent", "keys[i] % 5"))
        body += chance.choice(
            (
                [f"total[i] += {source()}"],
                [f"{place('own[0]')} = u8({source()} % 100)"],
                [f"for j in range({stop}):", f"    total[i] += {source('j', 'j', 'i + j')}"],
                [f"for j in range({stop}):", f"    {place('own[0]', 'j', 'j')} = u8({source('j', 'j')} % 100)"],
                ["if keys[i] % 3:", f"    total[i] += {source()}"],
            )
        )
    types = {name: chance.choice(("u8", "i16", "i32", "f32", "f64")) for name in ("tag", "inner", "first", "outer")}
    call = chance.choice(CALLS)
    block = 32 if "shared" in call else chance.choice((32, 128))
    return SOURCE.format(**types, rows=rows, width=width, body="\n    ".join(body), call=call, block=block)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_accesses(target, seed):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    names, count = defined(program(chance)), 150
    x, y = (np.zeros(2 * count, names["Outer"].dtype)[:: chance.choice((1, 1, -1, 2))][:count] for _ in "xy")
    for field in (x["b"], x["c"]["a"], y["b"], y["c"]["a"]):
        field[...] = numbers.integers(0, 100, field.shape)
    keys, totals, expected = numbers.integers(0, count, count, np.int32), np.zeros((2, count), np.int64), y.copy()
    for i in range(count):
        names["work"](i, x.view(np.recarray), keys, expected.view(np.recarray)[i:], totals[0], 7)
    names["run"](x, keys, y, totals[1], 7)
    same(totals[1], totals[0])
    same(y, expected)
