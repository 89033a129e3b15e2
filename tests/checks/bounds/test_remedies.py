"""A `requires` that a help offers is the weakest sensible one, and the kernel compiles with it."""

import re
import runpy
from pathlib import Path

import pytest
from support.snippets import snippet

import lanewise as lw
from lanewise.definitions.kernel import Kernel

TESTS = Path(__file__).parents[2]
n, m, b, h, hk, d = lw.sizes("n m b h hk d")


def diagnostics(kernel):
    try:
        report = lw.check(kernel)
    except lw.CompileError as error:
        return error.diagnostics
    return [*report.warnings, *report.unproved]


def offer(found):
    match = re.search(r"`requires=\[(.*)\]`", found.help)
    return match and match[1]


def assert_it_repairs(kernel, found):
    names = {name: lw.size(name) for name in re.findall(r"[A-Za-z_]\w*", offer(found))}
    repaired = kernel.options(requires=eval(f"[{offer(found)}]", {**names, "lw": lw}))
    left = [each for each in diagnostics(repaired) if (each.code, each.line) == (found.code, found.line)]
    assert not [each for each in left if each.severity != "note" or "overflows" in each.message], found


@pytest.mark.parametrize(
    ("settings", "body", "expected"),
    [
        ("block=128, threads=n", "y[i] = 1", "n % 128 == 0"),
        ("block=96, threads=n", "y[i] = 1", "n % 96 == 0"),
        (
            "block=32, threads=lw.cdiv(n, 8)",
            "if i * 8 < n:\n    for j in range(8):\n        y[i * 8 + j] = 1",
            "n % 8 == 0",
        ),
        ("block=32, threads=n", "if i * 6 < n:\n    for j in range(6):\n        y[i * 6 + j] = 1", "n % 6 == 0"),
        ("block=32, threads=n", "if i * 16 < n:\n    for j in (0, 1, 15):\n        y[i * 16 + j] = 1", "n % 16 == 0"),
        ("block=32, threads=n", "if i * 4 < n:\n    y[i * 4] = x[i * 4 + 1] + x[i * 4 + 3]", "n % 4 == 0"),
        (
            "block=32, grid=1",
            "for j in range(0, n, 128):\n    for r in range(4):\n        y[j + r * 32 + t] = 1",
            "n % 128 == 0",
        ),
        ("block=32, grid=1", "y[t] = 1", "n >= 32"),
        ("block=32, grid=1", "y[t] = x[40] + x[t + 2]", "n >= 41"),
        ("block=32, threads=m", "if i < m:\n    y[i] = 1", "n >= m"),
        ("block=32, threads=m", "if i < m:\n    y[2 * i] = 1", "n >= 2 * m - 1"),
        ("block=32, threads=m", "if i < m:\n    y[i] = x[i + 2]", "n >= m + 2"),
        ("block=(1, 1), grid=(1, m)", "y[lw.block_idx.y] = 1", "n >= m"),
        ("block=32, threads=m", "if t == 0:\n    y[lw.block_idx.x] = 1", "n >= (m + 31) // 32"),
        ("block=32, threads=n", "if i < n:\n    y[i] = x[i32(i)]", "n <= 2**31"),
        ("block=32, grid=1", "s = lw.local(i32, 64)\nfor j in range(m):\n    s[j] = 1", "m <= 64"),
        ("block=32, threads=n, requires=[m >= lw.cdiv(n, 4)]", "y[i] = 1", "m >= lw.cdiv(n, 4), n % 32 == 0"),
        ("block=32, grid=n // 32", "if i < n:\n    y[i] = 1", "n % 32 == 0"),
        # Nothing about the sizes can help, or only what keeps every thread away.
        ("block=32, threads=n", "if i < n:\n    y[i] = x[i + 1]", None),
        ("block=32, threads=n", "y[i] = x[i - 1]", None),
        ("block=32, threads=n", "if 100 < i < n:\n    y[i] = x[i + 1]", None),
    ],
)
def test_the_offer(settings, body, expected):
    kernel = snippet(body, settings)[0]
    (found,) = [each for each in diagnostics(kernel) if each.severity != "note"]
    assert offer(found) == expected
    if expected:
        assert_it_repairs(kernel, found)


def test_a_flat_index_needs_only_the_product_to_be_a_multiple():
    @lw.kernel(block=64, threads=n * m)
    def fill(y: lw.Out[lw.f32, n, m]) -> None:
        y[lw.global_idx.x // m, lw.global_idx.x % m] = 1.0

    (found,) = diagnostics(fill)
    assert offer(found) == "m * n % 64 == 0"
    assert_it_repairs(fill, found)


def test_each_axis_gets_its_own_condition():
    @lw.kernel(block=(16, 8), threads=(m, n))
    def fill(y: lw.Out[lw.f32, n, m]) -> None:
        y[lw.global_idx.y, lw.global_idx.x] = 1.0

    (found,) = diagnostics(fill)
    assert offer(found) == "n % 8 == 0, m % 16 == 0"
    assert_it_repairs(fill, found)


def test_a_product_that_small_sizes_can_overflow_is_checked_and_not_refused():
    @lw.kernel(block=1, grid=(b, h), requires=[hk >= 1, d >= 1])
    def grouped(keys: lw.Array[lw.f32, b, hk], y: lw.Out[lw.f32, b, h], scale: lw.Size[d]) -> None:
        y[lw.block_idx.x, lw.block_idx.y] = keys[lw.block_idx.x, lw.block_idx.y * hk * d // (h * d)]

    (found,) = lw.check(grouped).unproved
    assert "overflows" in found.message


@pytest.mark.parametrize(
    "file", ["checks/programs/wrong.py", "checks/programs/short_grids.py", "diagnostics/refused/out_of_bounds.py"]
)
def test_every_offer_for_the_refused_programs_repairs_its_line(file):
    kernels = [value for value in runpy.run_path(str(TESTS / file)).values() if isinstance(value, Kernel)]
    offers = [(kernel, found) for kernel in kernels for found in diagnostics(kernel) if offer(found)]
    assert offers
    for kernel, found in offers:
        assert_it_repairs(kernel, found)
