"""Performs one atomic operation for many threads, as if they ran one after another in thread order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lanewise.ir.evaluate import OPERATORS, Lanes
from lanewise.ir.nodes import AtomicOp

_UPDATES: dict[str, Callable[..., Lanes]] = {
    "exchange": lambda old, value: value,
    "store": lambda old, value: value,
    "inc": lambda old, limit: np.where(bits_of(old) >= bits_of(limit), 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (bits_of(old) > bits_of(limit)), limit, old - 1),
    "cas": lambda old, expected, value: OPERATORS["select"](bits_of(old) == bits_of(expected), value, old),
}


def bits_of(value: Lanes) -> Lanes:
    return value.view(f"u{value.itemsize}")


def apply_in_order(op: AtomicOp, memory: Lanes, positions: Lanes, args: Sequence[Lanes]) -> Lanes:
    """Gives the value that each thread found."""
    if op == "load":
        return memory[positions]
    # A table with a row for each element, whose column k is its value after k threads have updated it.
    order = positions.argsort(kind="stable")
    touched, starts, counts = np.unique(positions[order], return_index=True, return_counts=True)
    row, column_of = np.empty_like(order), np.empty_like(order)
    row[order] = np.arange(len(touched)).repeat(counts)
    column_of[order] = np.arange(len(order)) - starts.repeat(counts)
    table = np.zeros((len(touched), counts.max() + 1), memory.dtype)
    table[:, 0] = memory[touched]
    if isinstance(operator := OPERATORS.get(op), np.ufunc):
        table[row, column_of + 1] = args[0]
        table = operator.accumulate(table, axis=1, dtype=table.dtype)
    else:
        for column in range(counts.max()):
            now = (column_of == column).nonzero()[0]
            table[row[now], column + 1] = _UPDATES[op](table[row[now], column], *(arg[now] for arg in args))
    memory[touched] = table[np.arange(len(touched)), counts]
    found: Lanes = table[row, column_of]
    return found
