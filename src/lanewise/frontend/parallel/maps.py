"""`lw.map`, and the operators and functions that work on each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.frontend.arithmetic import apply, truth
from lanewise.frontend.joins import choose
from lanewise.frontend.maths import call_intrinsic
from lanewise.frontend.parallel.context import ArrayContext
from lanewise.frontend.parallel.lazy import lazy
from lanewise.frontend.parallel.lengths import demand_equal
from lanewise.frontend.parallel.pull import Pull, array_argument
from lanewise.frontend.values import Thing
from lanewise.ir.intrinsics import INTRINSICS


def map_arrays(cx: ArrayContext, f: Thing, x: Thing, *others: Thing) -> Pull:
    arrays = [array_argument(cx, each, "what `lw.map` maps over") for each in (x, *others)]
    demand_equal(cx, "`lw.map`", *arrays)
    return lazy(cx, arrays[0].length, lambda i: cx.call(f, [array.get(i) for array in arrays]))


def elementwise(cx: ArrayContext, function: Callable[..., Thing], operands: Sequence[Thing], what: str) -> Thing:
    """Operands that are not arrays go to every element."""
    arrays = [operand for operand in operands if isinstance(operand, Pull)]
    if not arrays:
        return function(*operands)
    for other in arrays:
        if len(other.shape) != len(arrays[0].shape):
            message = f"{what} needs arrays of one shape, not {arrays[0].describe()} and {other.describe()}"
            raise cx.refuse("size-mismatch", message, "arrays are not broadcast: `lw.map` over the rows of the larger")
    demand_equal(cx, what, *arrays)
    return lazy(
        cx,
        arrays[0].length,
        lambda i: elementwise(
            cx, function, [each.get(i) if isinstance(each, Pull) else each for each in operands], what
        ),
    )


def operate(cx: ArrayContext, op: str, operands: Sequence[Thing]) -> Thing:
    if INTRINSICS[op].family == "operator" or op in ("pow", "abs"):
        return elementwise(cx, lambda *args: apply(cx, op, *args), operands, "this operator")
    return elementwise(cx, lambda *args: call_intrinsic(op, cx, *args), operands, f"`{op}`")


def where(cx: ArrayContext, condition: Thing, x: Thing, y: Thing) -> Thing:
    return elementwise(cx, lambda c, a, b: choose(cx, truth(cx, c), a, b), [condition, x, y], "`lw.where`")
