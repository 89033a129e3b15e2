"""`short-grid`: its witness is real on every target, and kernels that leave elements alone on purpose get none."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.snippets import defined, snippet, typed

import lanewise as lw
from lanewise.checks.findings import ShortGrid
from lanewise.checks.safety import prove
from lanewise.definitions.kernel import Kernel

NAMES = runpy.run_path(str(Path(__file__).parents[1] / "programs/short_grids.py"))
KERNELS = {name: value for name, value in NAMES.items() if isinstance(value, Kernel)}
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def kernel_of(body, settings):
    """A snippet that reads `x` only where `body` does."""
    kernel, lines = snippet(body, settings)
    return kernel if re.search(r"\bv\b", body) else defined("".join(lines).replace("v = x[i % n]", "pass"))["k"]


@each_kernel
def test_the_warning_is_at_the_store_and_can_be_silenced(kernel):
    found = lw.check(kernel).warnings[0]
    mark = re.search(r"# short-grid: (.*)", Path(found.span.file).read_text().splitlines()[found.line - 1])
    assert found.code == "short-grid" and mark[1] in found.message
    report = lw.check(kernel.options(allow=["short-grid"], strict=True))
    assert (report.warnings, report.unproved) == ([], [])


@each_kernel
def test_the_element_stays_unwritten(kernel, target):
    checked = typed(kernel)
    found = next(each for each in prove(checked).findings if isinstance(each, ShortGrid))
    arrays = {
        array.name: np.full(
            [extent.evaluate(found.sizes) for extent in array.shape], 0.0 if array.writable else 1.0, "f4"
        )
        for array in checked.arrays
    }
    with pytest.warns(lw.CheckWarning, match="no thread writes"):
        kernel.options()(**arrays)
    assert arrays["out"][found.element] == 0


@pytest.mark.parametrize(
    ("settings", "body"),
    [
        ("block=32, grid=4", "for j in range(i, n, lw.grid_dim.x * 32):\n    y[j] = 1"),
        ("block=32, grid=4", "for j in range(i, n, 128):\n    y[j] = 1"),
        ("block=32, grid=4", "j = i\nwhile j < n:\n    y[j] = 1\n    j += 128"),
        ("block=32, threads=n - 2", "if i < n - 2:\n    y[i + 1] = x[i] + x[i + 2]"),
        ("block=32, threads=n // 2", "if i < n - 1 - i:\n    y[i], y[n - 1 - i] = y[n - 1 - i], y[i]"),
        ("block=32, threads=lw.cdiv(n, 2)", "if 2 * i < n:\n    y[2 * i] = 1"),
        ("block=32, grid=n // 32, requires=[n % 32 == 0]", "y[i] = 1"),
        ("block=1, grid=n - 1", "y[i] = x[i + 1] - x[i]"),
        # The last elements have a store of their own.
        ("block=32, grid=n // 32 + 1", "if i < n:\n    y[i] = 1"),
        (
            "block=32, grid=n // 32, requires=[n >= 32]",
            "y[i] = 1\nif lw.block_idx.x == 0 and n // 32 * 32 + t < n:\n    y[n // 32 * 32 + t] = 1",
        ),
        # The array has room to spare.
        ("block=32, grid=m, requires=[m <= n]", "if t == 0:\n    y[lw.block_idx.x] = 1"),
        ("block=32, grid=4, requires=[n >= 128]", "if i < flag:\n    y[i] = 1"),
        # Data chooses the element.
        ("block=32, grid=1", "if 0 <= v < n:\n    y[v] = 1"),
        # Atomics accumulate all that was meant.
        ("block=32, threads=n", "if i < n:\n    lw.atomic_add(y, 0, x[i])"),
        ("block=32, grid=4", "for j in range(i, n, 128):\n    lw.atomic_add(y, 0, x[j])"),
        ("block=1, grid=n - 1", "lw.atomic_add(y, 0, x[i] * x[i + 1])"),
        ("block=32, threads=n - 1", "a = x[i] if i < n else 0\nif i < n - 1:\n    lw.atomic_add(y, 0, a)"),
        ("block=32, threads=n // 2", "if i < n // 2 and x[i] != x[n - 1 - i]:\n    lw.atomic_add(y, 0, 1)"),
        ("block=32, grid=m, requires=[m <= n]", "lw.atomic_add(y, 0, x[lw.block_idx.x])"),
        # The caller chooses the grid.
        ("block=32", "if i < n:\n    y[i] = 1"),
    ],
)
def test_a_launch_that_does_what_was_meant_gets_no_warning(settings, body):
    assert lw.check(kernel_of(body, settings)).warnings == []


@pytest.mark.parametrize(
    "body",
    [
        "if i < n:\n    lw.atomic_add(y, 0, x[i])",
        "lw.atomic_add(y, 0, x[i])",
        "if i < n:\n    lw.atomic_add(y, x[i] - 1, 1)",
        "if i < n and x[i] > 0:\n    lw.atomic_add(y, 0, 1)",
        "total = warp.reduce_sum(x[i] if i < n else 0)\nif lane == 0:\n    lw.atomic_add(y, 0, total)",
    ],
)
def test_a_tail_that_atomics_never_accumulate(body, target):
    kernel, y = kernel_of(body, "block=32, grid=n // 32, requires=[n >= 32]"), np.zeros(33, np.int32)
    with pytest.warns(lw.CheckWarning, match=r"with n = 33, m = 1, no thread reads x\[32\]"):
        kernel(np.ones_like(y), y, 0, 1)
    assert y[0] == 32


def test_a_triangle_gets_no_warning():
    n = lw.size("n")

    @lw.kernel(block=(8, 8), threads=(n, n))
    def lower(out: lw.Out[lw.f32, n, n]) -> None:
        row, column = lw.global_idx.y, lw.global_idx.x
        if column <= row < n:
            out[row, column] = 1.0

    assert lw.check(lower).warnings == []
