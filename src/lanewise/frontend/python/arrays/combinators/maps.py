"""`lw.map`, and the operators and functions that work on each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import demand_equal
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, array_argument
from lanewise.frontend.python.builtins.maths import call_intrinsic
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import FrontValue, Number
from lanewise.frontend.python.numbers.arithmetic import apply, truth
from lanewise.frontend.python.types.joins import choose
from lanewise.frontend.python.types.subscripts import ZERO
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.values import Operand


def map_arrays(cx: ArrayContext, f: FrontValue, x: FrontValue, *others: FrontValue) -> ArrayValue:
    arrays = [array_argument(cx, each, "what `lw.map` maps over") for each in (x, *others)]
    demand_equal(cx, "`lw.map`", *arrays)
    return tabulate(cx, arrays[0].length, lambda i: cx.call(f, [array.get(i) for array in arrays]))


def index_array(cx: ArrayContext, length: Operand) -> ArrayValue:
    """The array of the indices from 0 to `length - 1`."""
    bound = poly_of(cx, length)
    return replace(tabulate(cx, length, lambda i: Number(i, natural=True, index_bound=bound)), is_iota=True)


def elementwise(
    cx: ArrayContext, function: Callable[..., FrontValue], operands: Sequence[FrontValue], what: str
) -> FrontValue:
    """Applies `function` to the innermost elements of arrays, which are broadcast as in NumPy.

    Only an axis whose size is the constant 1 stretches. Operands that are no arrays go to every call.
    """
    if not (rank := max(map(rank_of, operands))):
        return function(*operands)
    outer = {k: each for k, each in enumerate(operands) if isinstance(each, ArrayValue) and rank_of(each) == rank}
    walked = {k: array for k, array in outer.items() if not is_one(cx, array.length)} or outer
    demand_equal(cx, what, *walked.values())

    def element(i: Operand) -> FrontValue:
        given = [outer[k].get(i if k in walked else ZERO) if k in outer else it for k, it in enumerate(operands)]
        return elementwise(cx, function, given, what)

    return tabulate(cx, next(iter(walked.values())).length, element)


def rank_of(value: FrontValue) -> int:
    return len(value.shape) if isinstance(value, ArrayValue) else 0


def is_one(cx: ArrayContext, length: Operand) -> bool:
    return poly_of(cx, length).constant == 1


def operate(cx: ArrayContext, op: str, operands: Sequence[FrontValue]) -> FrontValue:
    if INTRINSICS[op].family == "operator" or op in ("pow", "abs"):
        return elementwise(cx, lambda *args: apply(cx, op, *args), operands, "this operator")
    return elementwise(cx, lambda *args: call_intrinsic(op, cx, *args), operands, f"`{op}`")


def where(cx: ArrayContext, condition: FrontValue, x: FrontValue, y: FrontValue) -> FrontValue:
    return elementwise(cx, lambda c, a, b: choose(cx, truth(cx, c), a, b), [condition, x, y], "`lw.where`")
