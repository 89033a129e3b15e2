"""Folds whose elements are rows. If the operator treats each column separately, they become one fold a column."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lanewise.frontend.python.arrays.combinators.monoids import Combine
from lanewise.frontend.python.arrays.combinators.views import demand_like, transpose
from lanewise.frontend.python.arrays.core.context import ArrayContext, FailureExit, NestLevel
from lanewise.frontend.python.arrays.core.lazy import lazy, trial_read
from lanewise.frontend.python.arrays.core.pull import PullArray, sample_of
from lanewise.frontend.python.core.values import FrontValue
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value

Fold = Callable[[Combine, FrontValue, PullArray], FrontValue]


def by_columns(
    cx: ArrayContext, combine: Combine, identity: FrontValue, array: PullArray, work: Fold
) -> PullArray | None:
    """Gives the array of `work(operator, identity, column)` for each column, or None if the operator mixes columns."""
    demand_like(cx, "the operator's identity", identity, array.like)
    row = array.like
    if not isinstance(row, PullArray) or not isinstance(identity, PullArray) or _mixes_columns(cx, combine, row):
        return None
    columns = transpose(cx, array)

    def column(j: Operand) -> FrontValue:
        def on_elements(a: FrontValue, b: FrontValue) -> FrontValue:
            return PullArray.of(combine(lazy(cx, row.length, lambda _: a), lazy(cx, row.length, lambda _: b))).get(j)

        return work(on_elements, identity.get(j), PullArray.of(columns.get(j)))

    return lazy(cx, row.length, column)


def _mixes_columns(cx: ArrayContext, combine: Combine, row: PullArray) -> bool:
    """Whether element `j` of the operator's result reads its arguments at any index other than `j`."""
    index, read = Value(i64), list[Operand]()

    def fetch(at: Operand) -> FrontValue:
        read.append(at)
        return sample_of(cx, row.like)

    in_loop = {"nest": (*cx.nest, NestLevel(index, row.length)), "failure_exit": FailureExit()}
    with cx.nested() as region, cx.overriding(**in_loop, host_region=region, is_probing=False, cost=cx.cost):
        sides = [replace(row, fetch=fetch, cost=1, has_slow_rows=False, columns=None) for _ in range(2)]
        result = combine(*sides)
        demand_like(cx, "the operator", row, result)
        trial_read(cx, PullArray.of(result).get(index))
    return any(at is not index for at in read)
