"""Reductions and scans, plain and segmented."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.arrays.combinators.indexing import sliced
from lanewise.frontend.python.arrays.combinators.monoids import Combine, monoid
from lanewise.frontend.python.arrays.combinators.rows import by_columns
from lanewise.frontend.python.arrays.combinators.views import index_array, transpose, zipped
from lanewise.frontend.python.arrays.core.context import PARALLEL_LOOP_COST, ArrayContext
from lanewise.frontend.python.arrays.core.lazy import lazy
from lanewise.frontend.python.arrays.core.lengths import as_size, demand_equal
from lanewise.frontend.python.arrays.core.parallel_loops import emit_loop
from lanewise.frontend.python.arrays.core.pull import PullArray, array_argument
from lanewise.frontend.python.arrays.core.storage import allocate_like, may_store, stored
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import (
    NONE,
    ComplexValue,
    FrontValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Slice,
    Static,
    Tuple,
)
from lanewise.frontend.python.numbers.arithmetic import apply, truth
from lanewise.frontend.python.numbers.conversions import (
    common_number,
    constant_int,
    emit_as,
    numeric,
    with_default_type,
)
from lanewise.frontend.python.types.joins import choose
from lanewise.ir.arrays.loops import Order
from lanewise.ir.types import Scalar, boolean, i64
from lanewise.ir.values import FALSE, Constant, Operand, Value, constant


def operator_of(cx: ArrayContext, op: FrontValue) -> Combine:
    return lambda a, b: cx.call(op, [a, b])


def from_library(cx: ArrayContext, name: str, *args: FrontValue | Combine) -> FrontValue:
    """Inlines the function of `library/combinators.py` that has this name."""
    values = [
        arg if isinstance(arg, FrontValue) else Builtin("op", lambda _, a, b, combine=arg: combine(a, b))
        for arg in args
    ]
    return cx.call(Static(cx.library[name]), values)


def store_if_nested(cx: ArrayContext, array: PullArray) -> PullArray:
    """Stores an array whose elements hold parallel loops.

    The planner can run inner loops in parallel only within a plain map, so such elements are not fused into a reduction
    or a scatter.
    """
    return stored(cx, array) if not cx.nest and array.cost >= PARALLEL_LOOP_COST and may_store(cx, array) else array


def reduce(cx: ArrayContext, op: FrontValue, identity: FrontValue, x: FrontValue) -> FrontValue:
    return reduced(cx, operator_of(cx, op), identity, array_argument(cx, x, "what `lw.reduce` reduces"))


def reduced(
    cx: ArrayContext, combine: Combine, identity: FrontValue, array: PullArray, order: Order | None = None
) -> FrontValue:
    if array.like.holds_arrays:
        found = by_columns(cx, combine, identity, array, partial(reduced, cx))
        return found or from_library(cx, "reduce_rows", combine, identity, array)
    array = store_if_nested(cx, array)
    it = monoid(cx, combine, identity, array.like, order)
    return it.value(emit_loop(cx, array.length, lambda i: it.scalars(array.get(i)), it.identity, it.operator, it.order))


def scan(cx: ArrayContext, op: FrontValue, identity: FrontValue, x: FrontValue) -> PullArray:
    return scanned(cx, operator_of(cx, op), identity, array_argument(cx, x, "what `lw.scan` scans"))


def exclusive_scan(cx: ArrayContext, op: FrontValue, identity: FrontValue, x: FrontValue) -> PullArray:
    array = array_argument(cx, x, "what `lw.exclusive_scan` scans")
    return scanned(cx, operator_of(cx, op), identity, array, is_exclusive=True)


def scanned(
    cx: ArrayContext,
    combine: Combine,
    identity: FrontValue,
    array: PullArray,
    *,
    is_exclusive: bool = False,
    kept: Callable[[FrontValue], FrontValue] = lambda total: total,
) -> PullArray:
    """Emits a scan, and gives its stored result. `kept` selects the part of each running total that is stored."""
    if array.like.holds_arrays:
        if columns := by_columns(cx, combine, identity, array, partial(scanned, cx, is_exclusive=is_exclusive)):
            return transpose(cx, columns)
        rows = from_library(cx, "exclusive_scan_rows" if is_exclusive else "scan_rows", combine, identity, array)
        totals = PullArray.of(rows)
        return lazy(cx, totals.length, lambda i: kept(totals.get(i)))
    array = store_if_nested(cx, array)
    it = monoid(cx, combine, identity, array.like)
    storage = allocate_like(cx, replace(array, like=kept(it.value([Value(start.type) for start in it.identity]))))

    def sink(index: Operand, *scalars: Operand) -> None:
        total = it.value(scalars[: len(it.identity)])
        if not is_exclusive:
            return storage.put(index, kept(total))
        following = cx.prim("add", index, 1)
        storage.put(following, total, cx.prim("lt", following, array.length))
        return storage.put(index, it.value(it.identity), cx.prim("eq", index, 0))

    emit_loop(cx, array.length, lambda i: it.scalars(array.get(i)), it.identity, it.operator, it.order, sink)
    return storage.contents()


def segmented_scan(
    cx: ArrayContext, op: FrontValue, identity: FrontValue, starts: FrontValue, x: FrontValue
) -> PullArray:
    flags, array = (array_argument(cx, each, "what `lw.segmented_scan` scans") for each in (starts, x))
    demand_equal(cx, "`lw.segmented_scan`", flags, array)
    if flags.element is not boolean or len(flags.shape) > 1:
        message = f"`starts` must be an array of booleans, not {flags.describe()}"
        raise cx.refuse("type-mismatch", message, "compare it: `... != 0`")

    def segments(combine: Combine, start: FrontValue, values: PullArray) -> PullArray:
        def within_segments(a: FrontValue, b: FrontValue) -> FrontValue:
            (a_starts, a_value), (b_starts, b_value) = a.parts, b.parts
            value = cx.branch(truth(cx, b_starts), lambda: b_value, lambda: combine(a_value, b_value))
            return Tuple((apply(cx, "or", a_starts, b_starts), value))

        flagged, first = zipped(cx, [flags, values], 1), Tuple((Number(FALSE), start))
        return scanned(cx, within_segments, first, flagged, kept=lambda total: total.parts[1])

    if array.like.holds_arrays and (columns := by_columns(cx, operator_of(cx, op), identity, array, segments)):
        return transpose(cx, columns)
    return segments(operator_of(cx, op), identity, array)


def segmented_reduce(
    cx: ArrayContext, op: FrontValue, identity: FrontValue, offsets: FrontValue, x: FrontValue
) -> PullArray:
    ends, array = (array_argument(cx, each, "what `lw.segmented_reduce` reduces") for each in (offsets, x))

    def segment(i: Operand) -> FrontValue:
        cut = Slice(ends.get(i), ends.get(cx.prim("add", i, 1)), None)
        return reduced(cx, operator_of(cx, op), identity, sliced(cx, array, cut, "x"))

    return lazy(cx, as_size(cx, cx.prim("sub", ends.length, 1), "the number of segments"), segment)


def along_axis(name: str, cx: ArrayContext, x: FrontValue, axis: FrontValue = NONE) -> FrontValue:
    """Types `lw.sum`, `lw.min`, `lw.max`, `lw.argmin` or `lw.argmax`, according to `name`."""
    array = array_argument(cx, x, f"the argument of `lw.{name}`")
    rank = len(array.shape)
    if name in ("min", "max") and (isinstance(axis, PullArray) or (isinstance(axis, Numeric) and axis.is_float)):
        message = f"`lw.{name}` reduces one array, and its second argument is an axis, not {axis.describe()}"
        raise cx.refuse("type-mismatch", message, f"to compare element by element, write `{name}(x, y)`")
    if axis == NONE and rank > 1:
        message = f"`lw.{name}` needs `axis=` for {array.describe()}"
        raise cx.refuse("type-mismatch", message, f"for all elements, write `lw.{name}(lw.flatten(x))`")
    number = 0 if axis == NONE else constant_int(cx, axis, "`axis`")
    if not -rank <= number < rank:
        raise cx.refuse("type-mismatch", f"{array.describe()} has no axis {number}")
    if name == "sum" and type(array.innermost) is RecordValue:
        message = f"`lw.sum` adds numbers, and cannot know the zero of {array.innermost.describe()}"
        raise cx.refuse("type-mismatch", message, "write `lw.reduce(operator.add, zero, x)`, or sum one field")
    if not (name == "sum" and isinstance(array.innermost, ComplexValue)):
        numeric(cx, array.innermost, f"an element for `lw.{name}`")
    if name != "sum":
        has_one = cx.prim("gt", array.shape[number], 0)
        cx.exit_unless(cx.check("out-of-bounds", [has_one], (f"takes the {name} of an empty array",), demanded=True))
    return _along(cx, name, array, number % rank)


def _along(cx: ArrayContext, name: str, array: PullArray, axis: int) -> FrontValue:
    if len(array.shape) == 1:
        return _sum(cx, array) if name == "sum" else _extreme(cx, name, array)
    rows = array if axis else transpose(cx, array)
    return lazy(cx, rows.length, lambda i: _along(cx, name, PullArray.of(rows.get(i)), max(axis - 1, 0)))


def _converted(cx: ArrayContext, array: PullArray, to: Scalar) -> PullArray:
    return lazy(cx, array.length, lambda i: Number(emit_as(cx, numeric(cx, array.get(i), "an element"), to)))


def _sum(cx: ArrayContext, array: PullArray) -> FrontValue:
    add, own = partial(apply, cx, "add"), array.element
    if isinstance(array.like, ComplexValue):
        return reduced(cx, add, Literal(0), array)
    like = numeric(cx, array.like, "an element")
    if like.is_float or (isinstance(own, Scalar) and own.bits == 64):
        return reduced(cx, add, Literal(0), array)
    total = reduced(cx, add, Literal(0), _converted(cx, array, i64))
    assert isinstance(total, Number)
    is_unsigned = isinstance(own, Scalar) and not own.is_signed
    return replace(total, natural=is_unsigned or like.is_natural, narrows=True)


def _extreme(cx: ArrayContext, name: str, array: PullArray) -> FrontValue:
    like = numeric(cx, array.like, "an element")
    like = like if isinstance(like, Number) else common_number(cx, [like])
    own = like.type
    scalar, is_least = own.computed, name.endswith("min")
    ends = (math.inf, -math.inf) if scalar.is_float else (scalar.highest, scalar.lowest)
    start, values = Number(constant(scalar, ends[not is_least])), _converted(cx, array, scalar)
    if not name.startswith("arg"):
        found = reduced(cx, partial(apply, cx, name), start, values)
        assert isinstance(found, Number)
        return replace(like, operand=cx.convert(found.operand, own))

    def first_best(a: FrontValue, b: FrontValue) -> FrontValue:
        (x, i), (y, j) = (
            [with_default_type(cx, numeric(cx, part, name)).operand for part in side.parts] for side in (a, b)
        )
        x, y = (cx.convert(each, i64) if scalar is boolean else each for each in (x, y))
        beats, ties = cx.prim("lt" if is_least else "gt", y, x), cx.prim("eq", y, x)
        if scalar.is_float:
            # As in NumPy, a NaN wins both `argmin` and `argmax`.
            x_is_nan, y_is_nan = cx.prim("ne", x, x), cx.prim("ne", y, y)
            beats = cx.prim("or", beats, cx.prim("and", y_is_nan, cx.prim("not", x_is_nan)))
            ties = cx.prim("or", ties, cx.prim("and", x_is_nan, y_is_nan))
        return choose(cx, cx.prim("or", beats, cx.prim("and", ties, cx.prim("lt", j, i))), b, a)

    nowhere = Number(Constant(i64, i64.highest))
    pairs = zipped(cx, [values, index_array(cx, array.length)], 1)
    position = reduced(cx, first_best, Tuple((start, nowhere)), pairs, "any").parts[1]
    assert isinstance(position, Number)
    return Number(position.operand, natural=True, index_bound=poly_of(cx, array.length))
