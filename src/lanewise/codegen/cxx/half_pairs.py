"""Finds the words of a wide store that are one operation on two pairs of `f16`, which is one instruction.

The IR widens both operands to `f32`, and rounds the result. An `f32` has more than twice the precision of an `f16`, so
for a sum, a difference or a product that equals rounding once.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.types import f16, f32
from lanewise.ir.values import Constant, Operand, constant

_LARGEST = 65504


class HalfPair(NamedTuple):
    op: str
    left: tuple[Operand, Operand]
    right: tuple[Operand, Operand]


def half_pairs(store: n.WideAccess, definitions: Mapping[Operand, n.Prim]) -> list[HalfPair] | None:
    """One for each word, if every word is one."""

    def converted(value: Operand) -> Operand | None:
        return op.args[0] if (op := definitions.get(value)) and op.op == "convert" else None

    def half(operand: Operand) -> Operand | None:
        if isinstance(operand, Constant):
            is_exact = abs(operand.value) <= _LARGEST and float(np.float16(operand.value)) == operand.value
            return constant(f16, operand.value) if is_exact else None
        return source if (source := converted(operand)) and source.type is f16 else None

    parts = []
    for value in store.values:
        op = definitions.get(exact) if value.type is f16 and (exact := converted(value)) else None
        if op is None or op.op not in ("add", "sub", "mul") or op.result.type is not f32:
            return None
        left, right = map(half, op.args)
        if left is None or right is None:
            return None
        parts.append((op.op, left, right))
    words = list(zip(parts[::2], parts[1::2], strict=True))
    if any(low[0] != high[0] for low, high in words):
        return None
    return [HalfPair(low[0], (low[1], high[1]), (low[2], high[2])) for low, high in words] or None
