"""Chooses between two elements, which may be rows."""

from __future__ import annotations

from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.core.values import FrontValue, Tuple
from lanewise.frontend.python.types.joins import choose
from lanewise.ir.values import Operand


def select_element(cx: ArrayContext, condition: Operand, then: FrontValue, otherwise: FrontValue) -> FrontValue:
    """`then if condition else otherwise`. A choice between rows is a row of choices, so that neither is stored."""
    if isinstance(then, ArrayValue):
        rows, fails = (then, ArrayValue.of(otherwise)), cx.prim("not", condition)
        return tabulate(
            cx, then.length, lambda i: select_element(cx, condition, rows[0].get(i, condition), rows[1].get(i, fails))
        )
    if isinstance(then, Tuple) and then.holds_arrays:
        pairs = zip(then.items, otherwise.parts, strict=True)
        return Tuple(tuple(select_element(cx, condition, *pair) for pair in pairs))
    return choose(cx, condition, then, otherwise)
