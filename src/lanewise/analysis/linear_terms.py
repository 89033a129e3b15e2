"""Writes an index as a sum of terms with constant coefficients, so that two indices can be compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from lanewise.ir.nodes import Prim
from lanewise.ir.values import Constant, Operand

_MAX_DEPTH = 10


def linear_terms(index: Operand, definitions: Mapping[Operand, Prim]) -> Counter[Operand | None]:
    """The coefficient of each operand in `index`, and its constant under None.

    The sum is right only modulo the size of the index's type. That is enough for two indices that are in bounds:
    neither is negative, so a small difference between their sums is the true difference.
    """

    def add(value: Operand, factor: int, depth: int, may_wrap: bool) -> None:
        if isinstance(value, Constant):
            total[None] += factor * int(value.value)
            return
        op = definitions.get(value)
        if op is None or depth == _MAX_DEPTH or not (may_wrap or op.exact) or not (parts := _parts(op)):
            total[value] += factor
            return
        for part, coefficient in parts:
            add(part, factor * coefficient, depth + 1, may_wrap and part.type.bits >= value.type.bits)

    total: Counter[Operand | None] = Counter()
    add(index, 1, 0, may_wrap=True)
    return total


def _parts(op: Prim) -> list[tuple[Operand, int]]:
    match op.op, op.args:
        case "convert", (only,) if only.type.is_integer:
            return [(only, 1)]
        case "add" | "sub", (first, second):
            return [(first, 1), (second, 1 if op.op == "add" else -1)]
        case "mul", (other, Constant(value=int(factor))) | (Constant(value=int(factor)), other):
            return [(other, factor)]
        case "shl", (other, Constant(value=int(count))) if 0 <= count < other.type.bits:
            return [(other, 1 << count)]
    return []
