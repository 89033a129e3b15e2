"""`lw.filter` and `lw.partition`."""

from __future__ import annotations

from lanewise.frontend.python.arrays.combinators.maps import index_array
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, array_argument, new_array
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import FrontValue, Number, Tuple
from lanewise.frontend.python.numbers.arithmetic import truth
from lanewise.ir.arrays import nodes as a
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value


def filter_array(cx: ArrayContext, p: FrontValue, x: FrontValue) -> FrontValue:
    array = array_argument(cx, x, "what `lw.filter` filters")
    return selected(cx, _flags(cx, p, array), array, "`filter`")[0]


def partition(cx: ArrayContext, p: FrontValue, x: FrontValue) -> FrontValue:
    array = array_argument(cx, x, "what `lw.partition` splits")
    return Tuple(tuple(selected(cx, _flags(cx, p, array), array, "`partition`", keeps_the_rest=True)))


def _flags(cx: ArrayContext, p: FrontValue, array: ArrayValue) -> ArrayValue:
    return tabulate(cx, array.length, lambda i: Number(truth(cx, cx.call(p, [array.get(i)]))))


def selected(
    cx: ArrayContext, flags: ArrayValue, array: ArrayValue, name: str, *, keeps_the_rest: bool = False
) -> list[ArrayValue]:
    """The elements whose flags are true, and then perhaps the others. For rows, it selects indices and gathers."""
    has_rows = array.like.holds_arrays
    source = index_array(cx, array.length) if has_rows else array
    counts = [Value(i64) for _ in range(1 + keeps_the_rest)]
    parts = [new_array(cx, count, source.like) for count in counts]
    results = tuple(value for count, part in zip(counts, parts, strict=True) for value in (count, *part.values))
    cx.add(a.Filter(cx.span, results, array.length, flags.columns[0], source.columns))
    cx.unknown_size(counts[0], f"how many elements this {name} keeps")
    for rest in counts[1:]:
        cx.polys[rest] = poly_of(cx, array.length) - poly_of(cx, counts[0])
        cx.naturals.add(rest)
    return [gathered(cx, array, part) for part in parts] if has_rows else parts


def gathered(cx: ArrayContext, array: ArrayValue, at: ArrayValue) -> ArrayValue:
    """`array[at]`, for indices that lanewise has made. One is bad only if a failed check has left it unwritten."""

    def element(i: Operand) -> FrontValue:
        index = at.get(i)
        assert isinstance(index, Number)
        inside = cx.prim("in_range", index.operand, array.length)
        return array.get(index.operand, cx.require(inside) if array.like.holds_arrays else inside)

    return tabulate(cx, at.length, element)
