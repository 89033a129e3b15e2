"""The small kernels whose calls are timed, and a way to time many calls at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import lanewise as lw
from benchmarks.harness import Rival
from lanewise import Array, Out, f32, i64

CALLS = 1000
CHANGING_LENGTHS = range(17, 17 + 2 * 500, 2)
"""More than Python's table of known calls holds."""
n, m = lw.sizes("n m")


@lw.kernel(threads=n)
def multiply(x: Array[f32, n], y: Array[f32, n], out: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        out[i] = x[i] * y[i]


@lw.kernel(threads=n)
def gather(x: Array[f32, m], at: Array[i64, n], out: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        out[i] = x[at[i]]


def repeated(function: Callable[..., Any], *calls: Sequence[Any], count: int = CALLS) -> Rival:
    """Makes `count` calls of three arguments, which take turns, and gives the last argument of the last."""
    turns = list(itertools.islice(itertools.cycle(calls), count))

    def rival() -> Any:
        for x, y, out in turns:
            function(x, y, out)
        return out

    return rival
