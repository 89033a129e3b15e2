"""The combinators whose output positions depend on the data: scatter, hist, sort and expand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanewise.frontend.python.arrays.combinators.filters import gathered
from lanewise.frontend.python.arrays.combinators.folds import from_library, operator_of
from lanewise.frontend.python.arrays.combinators.indexing import element_at
from lanewise.frontend.python.arrays.combinators.maps import index_array, map_arrays
from lanewise.frontend.python.arrays.combinators.monoids import Combine, Monoid, monoid
from lanewise.frontend.python.arrays.combinators.rows import by_columns
from lanewise.frontend.python.arrays.combinators.views import demand_like, transpose, unzip, zipped
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.joins import common_like
from lanewise.frontend.python.arrays.core.lengths import demand_equal, opaque_size, size_argument
from lanewise.frontend.python.arrays.core.scatter import for_each, scattered, store, write_scalars
from lanewise.frontend.python.arrays.core.tabulate import recast, tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, array_argument, new_array, without_literals
from lanewise.frontend.python.core.values import NONE, FrontValue, Literal, Number, Tuple
from lanewise.frontend.python.numbers.conversions import emit_as, integer, natural
from lanewise.frontend.python.types.data import to_scalars
from lanewise.ir.arrays import nodes as a
from lanewise.ir.types import Scalar, TupleType, f32, f64, i64, leaves_of
from lanewise.ir.values import Operand, Value

_ATOMIC = ("add", "min", "max", "and", "or", "xor")


def _targets(cx: ArrayContext, name: str, indices: FrontValue, values: FrontValue) -> tuple[ArrayValue, ArrayValue]:
    at, array = (array_argument(cx, each, f"the indices and the values of `lw.{name}`") for each in (indices, values))
    demand_equal(cx, f"`lw.{name}`", at, array)
    integer(cx, at.like, f"an index for `lw.{name}`")
    return at, array


def _target(cx: ArrayContext, at: ArrayValue, i: Operand, length: Operand) -> tuple[Operand, Operand]:
    """`at[i]` as an i64, and whether it is below `length`."""
    index = emit_as(cx, integer(cx, at.get(i), "an index"), i64)
    return index, cx.prim("in_range", index, length)


def updated(
    cx: ArrayContext,
    array: ArrayValue,
    at: ArrayValue,
    ops: Sequence[Any],
    values: Callable[[Operand], Sequence[Operand]],
) -> ArrayValue:
    """Updates each `array[at[i]]` atomically with the scalars `values(i)`. Bad indices are skipped."""

    def work(i: Operand, targets: Sequence[Value]) -> None:
        index, inside = _target(cx, at, i, array.length)
        write_scalars(cx, targets, [index], values(i), iter(ops), inside)

    return scattered(cx, array, at.length, work)


def scatter(cx: ArrayContext, x: FrontValue, indices: FrontValue, values: FrontValue) -> ArrayValue:
    old, (at, new) = array_argument(cx, x, "what `lw.scatter` starts from"), _targets(cx, "scatter", indices, values)
    demand_like(cx, "`lw.scatter`", old.like, new.like)
    like = without_literals(cx, common_like(cx, [old.like, new.like]))
    old = recast(cx, old, replace(old, like=like))
    if isinstance(like, Number) and like.type.bits >= 32:
        return updated(cx, old, at, ["exchange"], lambda i: [recast(cx, new.get(i), like).operand])
    # No single store writes such an element, so racing writes could tear it. The sources first compete for each
    # target, and only the winner writes. Nothing reads the other targets, so they need no value.
    winners = new_array(cx, old.length, Number(Value(i64)))
    cx.add(a.Empty(cx.span, winners.values[0]))
    winners = updated(cx, winners, at, ["exchange"], lambda i: [i])
    if cx.derivative_order:
        # A derivative may compute this twice, and needs the same winners each time.
        winners = updated(cx, winners, at, ["max"], lambda i: [i])

    def work(i: Operand, targets: Sequence[Value]) -> None:
        index, inside = _target(cx, at, i, old.length)
        winner = emit_as(cx, integer(cx, winners.get(index, inside), "an index"), i64)

        def write() -> FrontValue:
            store(cx, targets, [index], recast(cx, new.get(i), like))
            return NONE

        cx.branch(cx.prim("and", inside, cx.prim("eq", winner, i)), write, lambda: NONE)

    return scattered(cx, old, at.length, work)


def hist(
    cx: ArrayContext, op: FrontValue, identity: FrontValue, m: FrontValue, indices: FrontValue, values: FrontValue
) -> FrontValue:
    bins, (at, array) = size_argument(cx, m, "the size of `lw.hist`"), _targets(cx, "hist", indices, values)

    def binned(combine: Combine, start: FrontValue, elements: ArrayValue) -> FrontValue:
        if elements.like.holds_arrays:
            if sums := _sums_of_rows(cx, combine, start, bins, at, elements):
                return sums
            if columns := by_columns(cx, combine, start, elements, binned):
                return transpose(cx, columns)
        else:
            it = monoid(cx, combine, start, elements.like, commutes=True)
            ops, scalars = it.operator.intrinsic_names(), list(leaves_of(it.data))
            if ops and all(op in _ATOMIC and scalar.bits >= 32 for op, scalar in zip(ops, scalars, strict=True)):
                return _by_atomics(cx, it, ops, bins, at, elements)
        return from_library(cx, "hist_by_sorting", combine, start, natural(bins), at, elements)

    return binned(operator_of(cx, op), identity, array)


def _by_atomics(
    cx: ArrayContext, it: Monoid, ops: Sequence[str], bins: Operand, at: ArrayValue, elements: ArrayValue
) -> ArrayValue:
    """Builds a histogram with atomics. A bin is one long running total, so sums of `f32` are kept in `f64`."""
    own = [start.type for start in it.identity]
    kept = [f64 if op == "add" and scalar is f32 else scalar for op, scalar in zip(ops, own, strict=True)]

    def widened(scalars: Sequence[Operand]) -> list[Operand]:
        return list(map(cx.convert, scalars, kept))

    def empty(_: Operand) -> FrontValue:
        return it.value(it.identity) if kept == own else Tuple(tuple(map(Number, widened(it.identity))))

    totals = updated(cx, tabulate(cx, bins, empty), at, ops, lambda i: widened(it.scalars(elements.get(i))))

    def rounded(j: Operand) -> FrontValue:
        return it.value(list(map(cx.convert, to_scalars(cx, totals.get(j), TupleType(tuple(kept)), "a bin"), own)))

    return totals if kept == own else tabulate(cx, bins, rounded)


def _sums_of_rows(
    cx: ArrayContext, combine: Combine, start: FrontValue, bins: Operand, at: ArrayValue, rows: ArrayValue
) -> ArrayValue | None:
    """Adds each row to its bin whole, which takes one pass and not one for each column. None if it is no such sum."""
    if not isinstance(row := rows.like, ArrayValue) or not isinstance(row.like, Number):
        return None
    found: list[tuple[Monoid, Scalar]] = []

    def empty(on_elements: Combine, zero: FrontValue, column: ArrayValue) -> FrontValue:
        it = monoid(cx, on_elements, zero, column.like, commutes=True)
        found.append((it, wide := f64 if it.identity[0].type is f32 else it.identity[0].type))
        return tabulate(cx, bins, lambda _: Number(cx.convert(it.identity[0], wide)))

    if (columns := by_columns(cx, combine, start, rows, empty)) is None:
        return None
    it, wide = found[-1]
    if it.operator.intrinsic_names() != ["add"] or any(leaf.bits < 32 for leaf in leaves_of(it.data)):
        return None

    def add_row(i: Operand, targets: Sequence[Value]) -> None:
        (index, inside), own = _target(cx, at, i, bins), ArrayValue.of(rows.get(i))

        def add_element(j: Operand) -> None:
            (scalar,) = it.scalars(own.get(j))
            write_scalars(cx, targets, [index, j], [cx.convert(scalar, wide)], iter(["add"]), inside)

        for_each(cx, row.length, add_element)

    totals = scattered(cx, transpose(cx, columns), at.length, add_row)

    def rounded(total: FrontValue) -> FrontValue:
        return it.value([cx.convert(to_scalars(cx, total, wide, "a bin")[0], it.identity[0].type)])

    return tabulate(
        cx, bins, lambda k: tabulate(cx, row.length, lambda j: rounded(ArrayValue.of(totals.get(k)).get(j)))
    )


def _keys(cx: ArrayContext, array: ArrayValue, key: FrontValue) -> ArrayValue:
    keys = array if key == NONE else map_arrays(cx, key, array)
    if keys.like.holds_arrays:
        raise cx.refuse("type-mismatch", "rows have no order", "give `key=`, or sort each with `lw.map(lw.sort, x)`")
    return keys


def sort(cx: ArrayContext, x: FrontValue, key: FrontValue = NONE) -> FrontValue:
    array = array_argument(cx, x, "what `lw.sort` sorts")
    keys = _keys(cx, array, key)
    # A gather is much cheaper to differentiate than the passes of a sort.
    if key == NONE and not cx.derivative_order:
        return from_library(cx, "sorted_by_first", array, Literal(0))
    return gathered(cx, array, ArrayValue.of(from_library(cx, "sorted_order", keys)))


def segmented_sort(cx: ArrayContext, offsets: FrontValue, x: FrontValue, key: FrontValue = NONE) -> FrontValue:
    ends, array = (array_argument(cx, each, "what `lw.segmented_sort` sorts") for each in (offsets, x))
    integer(cx, ends.like, "an offset for `lw.segmented_sort`")
    keys = _keys(cx, array, key)
    starts = ArrayValue.of(from_library(cx, "segment_starts", ends, array))
    pairs = zipped(cx, [zipped(cx, [starts, keys], 1), index_array(cx, array.length)], 1)
    return gathered(
        cx, array, ArrayValue.of(unzip(cx, from_library(cx, "sorted_by_first", pairs, Literal(1))).items[1])
    )


def expand(cx: ArrayContext, count: FrontValue, get: FrontValue, x: FrontValue) -> FrontValue:
    array = array_argument(cx, x, "what `lw.expand` expands")

    def count_of(i: Operand) -> FrontValue:
        wanted = integer(cx, cx.call(count, [array.get(i)]), "a count for `lw.expand`")
        return natural(cx.prim("max", emit_as(cx, wanted, i64), 0))

    ends, total = from_library(cx, "running_total", tabulate(cx, array.length, count_of)).parts
    size = size_argument(cx, total, "the size of `lw.expand`")
    size = opaque_size(cx, size, "how many elements this `expand` makes")

    # `owners` maps each output position to its input element. Inside a map its size has no bound, so it cannot be
    # stored, and each owner is found by binary search.
    owners = NONE if cx.nest else from_library(cx, "owners_of", ends, natural(size))

    def fetch(k: Operand) -> FrontValue:
        owner, offset = from_library(cx, "owner_of", ends, owners, natural(k)).parts
        return cx.call(get, [element_at(cx, array, owner, None), offset])

    return tabulate(cx, size, fetch)
