"""The bytes that a GPU's scan, filter and sort move for each element, beside CUB's. It needs no GPU.

`debug` plans array functions as a GPU does, so this counts its accesses to global memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from operator import add
from typing import Any
from unittest import mock

import numpy as np

import lanewise as lw
from benchmarks.harness import table, times
from lanewise import Array, f32
from lanewise.devices.debug.accesses import _Access
from lanewise.ir.effects import AccessKind

LENGTH = 1 << 18
n = lw.size("n")


@lw.parallel
def scan(x: Array[f32, n]) -> Array[f32, n]:
    return lw.scan(add, 0.0, x)


@lw.parallel
def positives(x: Array[f32, n]) -> Any:
    return lw.filter(lambda v: v > 0.0, x)


@lw.parallel
def sort(x: Array[f32, n]) -> Array[f32, n]:
    return lw.sort(x)


def moved(function: Callable[..., Any], x: np.ndarray) -> tuple[float, float]:
    """The bytes for each element: in arrays, and in the tables by which blocks pass on their totals."""
    counts = Counter[bool]()

    def count(access: _Access, state: object, addresses: Any, bits: object = None) -> None:
        # How often a block polls depends on timing.
        if access.place.buffer.space == "global" and access.kind is not AccessKind.ATOMIC_LOAD:
            counts[access.place.buffer.name.startswith("totals")] += (
                len(addresses.threads) * access.place.field.type.size
            )

    with lw.target("debug"), mock.patch.object(_Access, "sanitize", count):
        function(x)
    return counts[False] / len(x), counts[True] / len(x)


def run() -> str:
    x = np.random.default_rng(0).standard_normal(LENGTH, np.float32)
    # CUB reads and writes once in a scan or a selection. Its sort reads for a histogram, and makes four such passes.
    cases = {"scan": (scan, 8.0), "filter, keeping half": (positives, 4 + 4 * (x > 0).mean()), "sort": (sort, 36.0)}
    rows = []
    for name, (function, cub) in cases.items():
        arrays, tables = moved(function, x)
        rows.append([name, f"{arrays:.2f}", f"{cub:.2f}", times(arrays / cub), f"{tables:.2f}"])
    header = ["bytes for each `f32`", "lanewise", "CUB", "ratio", "lanewise's tables of tiles"]
    note = (
        "CUB's figures follow from its algorithms, and leave out its own tables. Polling and zeroing are not counted."
    )
    return f"{table(header, rows)}\n\n{note}"
