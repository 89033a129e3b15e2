"""The unchecked primitives that only `library/` may call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lanewise.frontend.python.arrays.combinators.indexing import element_at
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import assume_size
from lanewise.frontend.python.arrays.core.scatter import loop_body, store, write_scalars
from lanewise.frontend.python.arrays.core.tabulate import recast
from lanewise.frontend.python.arrays.core.values import ArrayValue, new_array, without_literals
from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import NONE, FrontValue, Number, Numeric
from lanewise.frontend.python.numbers.conversions import emit_as, natural, numeric, with_default_type
from lanewise.ir.arrays import nodes as a
from lanewise.ir.types import boolean, i32, i64, u32
from lanewise.ir.values import FALSE, Constant, Operand, Value


@dataclass(eq=False)
class _Uninitialised(FrontValue):
    """An array for `_each` to fill. `array[i] = element` writes it with no bounds check, and `.contents` reads it."""

    array: ArrayValue
    depth: int
    """How many calls of `_each` were open when it was made. The next one is the `Scatter` that changes it."""

    description = "an uninitialised array"

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        assert isinstance(cx, ArrayContext)
        at = emit_as(cx, numeric(cx, index, "an index"), i64)
        store(cx, self.targets(cx), [at], recast(cx, value, self.array.like))

    def targets(self, cx: ArrayContext) -> tuple[Value, ...]:
        return cx.fills[self.depth].setdefault(self, tuple(Value(column.type) for column in self.array.columns))

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        return self.array


def _empty_like(cx: ArrayContext, array: ArrayValue) -> FrontValue:
    empty = new_array(cx, array.length, without_literals(cx, array.like))
    for column in empty.values:
        cx.add(a.Empty(cx.span, column))
    return _Uninitialised(empty, len(cx.fills))


def _counters(cx: ArrayContext, array: ArrayValue) -> FrontValue:
    """An array of `u32`s for `_each` to change, with `_count`."""
    return _Uninitialised(array, len(cx.fills))


def _count(cx: ArrayContext, counters: _Uninitialised, index: Number) -> FrontValue:
    write_scalars(cx, counters.targets(cx), [index.operand], [Constant(u32, 1)], iter(["add"]))
    return NONE


def _has_ranks(cx: ArrayContext, array: ArrayValue) -> FrontValue:
    cx.add(a.HasRanks(cx.span, result := Value(boolean), array.length))
    return Number(result)


def _next_place(cx: ArrayContext, digit: Number, starts: ArrayValue) -> FrontValue:
    cx.add(a.Rank(cx.span, result := Value(i64), digit.operand, starts.columns[0]))
    return Number(result)


def _has_sort(cx: ArrayContext) -> FrontValue:
    cx.add(a.HasSort(cx.span, result := Value(boolean)))
    return Number(result)


def _sort(cx: ArrayContext, array: ArrayValue) -> FrontValue:
    result = new_array(cx, array.length, array.like)
    cx.add(a.Sort(cx.span, result.values[0], array.columns[0]))
    return result


def _each(cx: ArrayContext, count: Number, work: FrontValue) -> FrontValue:
    length, written = assume_size(cx, count.operand), dict[_Uninitialised, tuple[Value, ...]]()
    with cx.overriding(fills=(*cx.fills, written)):
        index, body = loop_body(cx, length, lambda i: cx.call(work, [natural(i)]))
    arrays = tuple(column for target in written for column in target.array.columns)
    for target in written:
        target.array = new_array(cx, target.array.length, target.array.like)
    results = tuple(column for target in written for column in target.array.values)
    params = tuple(param for own in written.values() for param in own)
    cx.add(a.Scatter(cx.span, results, length, arrays, index, params, body))
    return NONE


def _at(cx: ArrayContext, array: ArrayValue, index: FrontValue) -> FrontValue:
    return element_at(cx, array, index, None)


def _scalars(cx: ArrayContext, key: FrontValue) -> Iterator[Operand]:
    if isinstance(key, Numeric):
        scalar = with_default_type(cx, key).operand
        yield cx.convert(scalar, i32 if scalar.type is boolean else scalar.type.computed)
    for part in key.parts:
        yield from _scalars(cx, part)


def _precedes(cx: ArrayContext, a: FrontValue, b: FrontValue) -> FrontValue:
    """The order of `lw.sort`: tuples and records compare lexicographically, and NaN comes last."""

    def less(x: Operand, y: Operand) -> Operand:
        if not x.type.is_float:
            return cx.prim("lt", x, y)
        return cx.prim("and", cx.prim("eq", x, x), cx.prim("not", cx.prim("ge", x, y)))

    result: Operand = FALSE
    for x, y in reversed(list(zip(_scalars(cx, a), _scalars(cx, b), strict=True))):
        result = cx.prim("or", less(x, y), cx.prim("and", cx.prim("not", less(y, x)), result))
    return Number(result)


PRIMITIVES: dict[str, Implementation] = {"_empty_like": _empty_like, "_each": _each, "_at": _at, "_precedes": _precedes}
PRIMITIVES |= {"_counters": _counters, "_count": _count, "_has_ranks": _has_ranks, "_next_place": _next_place}
PRIMITIVES |= {"_has_sort": _has_sort, "_sort": _sort}
