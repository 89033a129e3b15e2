"""Operators on whole rows. One that works on each column by itself becomes many operators on single elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lanewise.frontend.python.arrays.context import ArrayContext, Level, WayOut
from lanewise.frontend.python.arrays.lazy import lazy, rehearse
from lanewise.frontend.python.arrays.monoids import Combine
from lanewise.frontend.python.arrays.pull import Pull, sample_of
from lanewise.frontend.python.arrays.views import demand_like, transpose
from lanewise.frontend.python.core.values import FrontValue
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value


def by_columns(
    cx: ArrayContext,
    combine: Combine,
    identity: FrontValue,
    array: Pull,
    work: Callable[[Combine, FrontValue, Pull], FrontValue],
) -> Pull | None:
    """What `work` gives for each column. None if the operator mixes columns."""
    demand_like(cx, "the operator's identity", identity, array.like)
    row = array.like
    if not isinstance(row, Pull) or not isinstance(identity, Pull) or _mixes_columns(cx, combine, row):
        return None
    start, columns = identity, transpose(cx, array)

    def column(j: Operand) -> FrontValue:
        def on_elements(a: FrontValue, b: FrontValue) -> FrontValue:
            result = combine(lazy(cx, row.length, lambda _: a), lazy(cx, row.length, lambda _: b))
            assert isinstance(result, Pull)
            return result.get(j)

        elements = columns.get(j)
        assert isinstance(elements, Pull)
        return work(on_elements, start.get(j), elements)

    return lazy(cx, row.length, column)


def _mixes_columns(cx: ArrayContext, combine: Combine, row: Pull) -> bool:
    index, read = Value(i64), list[Operand]()

    def fetch(at: Operand) -> FrontValue:
        read.append(at)
        return sample_of(cx, row.like)

    nest = (*cx.nest, Level(index, row.length))
    with cx.nested() as region, cx.changed(nest=nest, host=region, way_out=WayOut(), is_probing=False, cost=cx.cost):
        sides = [replace(row, fetch=fetch, cost=1, has_slow_rows=False, columns=None) for _ in range(2)]
        result = combine(*sides)
        demand_like(cx, "the operator", row, result)
        assert isinstance(result, Pull)
        rehearse(cx, result.get(index))
    return any(at is not index for at in read)
