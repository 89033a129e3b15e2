"""Random loops and statements over adjacent elements give, as CUDA, what they give in plain Python."""

import importlib.util
import random

import numpy as np
import pytest

import lanewise as lw

THREADS, SECTIONS = 4, 7
HEAD = """\
import lanewise as lw
from lanewise import Array, Mut, {element}, i64
n = lw.size("n")
def body(t, n, x, y, z, shift):
{body}
helper = lw.func(body)
@lw.kernel(block={threads}, grid=1, allow=["data-race", "out-of-bounds", "short-grid"])
def kernel(x: Array[{element}, n], y: Mut[{element}, {threads}, n], z: Mut[{element}, {threads}, 16], shift: i64):
    helper(lw.thread_idx.x, n, x, y[lw.thread_idx.x], z[lw.thread_idx.x], shift)
"""


def section(rng):
    """A loop in which `i` stays below `n`. The shift is 0, but needs a check."""
    width = rng.choice([2, 4, 4, 8])
    first = f"{width} * (t + {rng.randrange(4)})" + rng.choice(["", "", "", " + 2", " + 1"])
    short = [f"for j in {rng.choice([f'range({width})', f'range({width - 1}, -1, -1)'])}:", f"    i = {first} + j"]
    guard = rng.choice(["i >= n", "n <= i", "i + 1 > n", "not i < n", "i >= n or t == 1", "i > n - 1 or i < 3"])
    head, indent = rng.choice(
        [
            ([*short, f"    if {guard}:", f"        {rng.choice(['break', 'continue'])}"], 1),
            ([*short, f"    if not ({guard}):"], 2),
            ([f"for i in range({first}, min({first} + {width}, n)):"], 1),
            ([f"for i in range({first}, n):"], 1),
        ]
    )

    def place(arrays):
        array = rng.choice(arrays)
        indices = ["i % 16", "i // 2 % 16", "(i + 1) % 16", "i & 7"] if array == "z" else ["i"] * 5
        return f"{array}[{rng.choice(indices + ['i // 2', 'i + shift', 'max(i - 1, 0)', '1'] * (array != 'z'))}]"

    statements = [f"{place('yyz')} = {place('xxyz')} ^ {place('xyz')}" for _ in range(rng.randint(1, 2))]
    return head + ["    " * indent + each for each in statements]


@pytest.mark.parametrize("seed", range(2))
def test_random_kernels(seed, gpu, tmp_path):
    rng = random.Random(seed)
    element = rng.choice(["i32", "i32", "u8", "i16", "i64"])
    body = "\n".join(f"    {line}" for _ in range(SECTIONS) for line in section(rng))
    (path := tmp_path / "program.py").write_text(HEAD.format(element=element, body=body, threads=THREADS))
    spec = importlib.util.spec_from_file_location("program", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert "lw_words" in module.kernel.source("cuda")
    values = np.random.default_rng(seed).integers(0, 256, (1 + 2 * THREADS, 48)).astype(getattr(lw, element).dtype)
    for n in (32, 16, 27, 13):
        expected, got = values.copy(), lw.to_device(values)
        for t in range(THREADS):
            module.body(t, n, expected[0], expected[1 + t], expected[1 + THREADS + t], 0)
        module.kernel(got[0, :n], got[1 : 1 + THREADS, :n], got[1 + THREADS :, :16], 0)
        np.testing.assert_array_equal(got.numpy(), expected)
