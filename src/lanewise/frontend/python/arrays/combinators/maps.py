"""`lw.map`, and the operators and functions that work on each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lazy import lazy
from lanewise.frontend.python.arrays.core.lengths import demand_equal
from lanewise.frontend.python.arrays.core.pull import PullArray, array_argument
from lanewise.frontend.python.builtins.maths import call_intrinsic
from lanewise.frontend.python.core.values import FrontValue
from lanewise.frontend.python.numbers.arithmetic import apply, truth
from lanewise.frontend.python.types.joins import choose
from lanewise.ir.intrinsics import INTRINSICS


def map_arrays(cx: ArrayContext, f: FrontValue, x: FrontValue, *others: FrontValue) -> PullArray:
    arrays = [array_argument(cx, each, "what `lw.map` maps over") for each in (x, *others)]
    demand_equal(cx, "`lw.map`", *arrays)
    return lazy(cx, arrays[0].length, lambda i: cx.call(f, [array.get(i) for array in arrays]))


def elementwise(
    cx: ArrayContext, function: Callable[..., FrontValue], operands: Sequence[FrontValue], what: str
) -> FrontValue:
    """Applies `function` to the innermost elements of arrays of one shape. Other operands go to every call."""
    arrays = [operand for operand in operands if isinstance(operand, PullArray)]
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
            cx, function, [each.get(i) if isinstance(each, PullArray) else each for each in operands], what
        ),
    )


def operate(cx: ArrayContext, op: str, operands: Sequence[FrontValue]) -> FrontValue:
    if INTRINSICS[op].family == "operator" or op in ("pow", "abs"):
        return elementwise(cx, lambda *args: apply(cx, op, *args), operands, "this operator")
    return elementwise(cx, lambda *args: call_intrinsic(op, cx, *args), operands, f"`{op}`")


def where(cx: ArrayContext, condition: FrontValue, x: FrontValue, y: FrontValue) -> FrontValue:
    return elementwise(cx, lambda c, a, b: choose(cx, truth(cx, c), a, b), [condition, x, y], "`lw.where`")
