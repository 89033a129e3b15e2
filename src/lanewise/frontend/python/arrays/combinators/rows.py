"""Folds whose elements are rows. If the operator treats each column separately, they become one fold a column."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.frontend.python.arrays.combinators.monoids import Combine
from lanewise.frontend.python.arrays.combinators.views import demand_like, transpose
from lanewise.frontend.python.arrays.core.context import ArrayContext, NestLevel
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, new_array
from lanewise.frontend.python.core.values import FrontValue
from lanewise.ir.arrays import nodes as a
from lanewise.ir.values import Operand
from lanewise.ir.walk import operands_of, regions_of, walk_ops

Fold = Callable[[Combine, FrontValue, ArrayValue], FrontValue]


def by_columns(
    cx: ArrayContext, combine: Combine, identity: FrontValue, array: ArrayValue, work: Fold
) -> ArrayValue | None:
    """Gives the array of `work(operator, identity, column)` for each column, or None if the operator mixes columns."""
    demand_like(cx, "the operator's identity", identity, array.like)
    row = array.like
    if not isinstance(row, ArrayValue) or not isinstance(identity, ArrayValue) or _mixes_columns(cx, combine, row):
        return None
    columns = transpose(cx, array)

    def column(j: Operand) -> FrontValue:
        def on_elements(a: FrontValue, b: FrontValue) -> FrontValue:
            return ArrayValue.of(
                combine(tabulate(cx, row.length, lambda _: a), tabulate(cx, row.length, lambda _: b))
            ).get(j)

        return work(on_elements, identity.get(j), ArrayValue.of(columns.get(j)))

    return tabulate(cx, row.length, column)


def _mixes_columns(cx: ArrayContext, combine: Combine, row: ArrayValue) -> bool:
    """Whether element `j` of the operator's result reads its arguments at any index other than `j`."""
    sides = [new_array(cx, row.length, row.like) for _ in range(2)]

    def code() -> tuple[Operand, ...]:
        result = combine(*sides)
        demand_like(cx, "the operator", row, result)
        return ArrayValue.of(result).columns

    body = cx.body(NestLevel(None, row.length), (), code)
    derived: set[Operand] = {column for side in sides for column in side.columns}
    for op in a.ops_in(body):
        for inner in walk_ops([a.as_op(op)]):
            passed = (it for region in regions_of(inner) for it in operands_of(region.exit))
            if not derived.isdisjoint((*operands_of(inner), *passed)):
                if not (isinstance(op, a.Map) and isinstance(inner, a.Index) and inner.indices[0] is op.index):
                    return True
                derived.update(op.results)
    return False
