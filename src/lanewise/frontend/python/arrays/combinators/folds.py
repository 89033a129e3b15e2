"""Reductions and scans, plain and segmented."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.arrays.combinators.indexing import sliced
from lanewise.frontend.python.arrays.combinators.maps import index_array
from lanewise.frontend.python.arrays.combinators.monoids import Combine, monoid
from lanewise.frontend.python.arrays.combinators.rows import by_columns
from lanewise.frontend.python.arrays.combinators.views import flatten, transpose, zipped
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import as_size, demand_equal
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, array_argument, new_array, sample_of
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
from lanewise.ir.arrays import nodes as a
from lanewise.ir.types import Scalar, boolean, i32, i64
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


def reduce(cx: ArrayContext, op: FrontValue, identity: FrontValue, x: FrontValue) -> FrontValue:
    return reduced(cx, operator_of(cx, op), identity, array_argument(cx, x, "what `lw.reduce` reduces"))


def reduced(
    cx: ArrayContext, combine: Combine, identity: FrontValue, array: ArrayValue, *, commutes: bool = False
) -> FrontValue:
    if array.like.holds_arrays:
        found = by_columns(cx, combine, identity, array, partial(reduced, cx))
        return found or from_library(cx, "reduce_rows", combine, identity, array)
    it = monoid(cx, combine, identity, array.like, commutes=commutes)
    results = tuple(Value(start.type) for start in it.identity)
    cx.add(a.Reduce(cx.span, results, array.length, it.vectors(array), *it.parts))
    return it.value(results)


def scan(cx: ArrayContext, op: FrontValue, identity: FrontValue, x: FrontValue) -> ArrayValue:
    return scanned(cx, operator_of(cx, op), identity, array_argument(cx, x, "what `lw.scan` scans"))


def exclusive_scan(cx: ArrayContext, op: FrontValue, identity: FrontValue, x: FrontValue) -> ArrayValue:
    array = array_argument(cx, x, "what `lw.exclusive_scan` scans")
    return scanned(cx, operator_of(cx, op), identity, array, is_exclusive=True)


def scanned(
    cx: ArrayContext, combine: Combine, identity: FrontValue, array: ArrayValue, *, is_exclusive: bool = False
) -> ArrayValue:
    if array.like.holds_arrays:
        if columns := by_columns(cx, combine, identity, array, partial(scanned, cx, is_exclusive=is_exclusive)):
            return transpose(cx, columns)
        rows = from_library(cx, "exclusive_scan_rows" if is_exclusive else "scan_rows", combine, identity, array)
        return ArrayValue.of(rows)
    it = monoid(cx, combine, identity, array.like)
    with cx.nested():
        like = sample_of(cx, it.value([Value(start.type) for start in it.identity]))
    totals = new_array(cx, array.length, like)
    cx.add(a.Scan(cx.span, totals.values, array.length, it.vectors(array), *it.parts, is_exclusive))
    return totals


def segmented_scan(
    cx: ArrayContext, op: FrontValue, identity: FrontValue, starts: FrontValue, x: FrontValue
) -> ArrayValue:
    flags, array = (array_argument(cx, each, "what `lw.segmented_scan` scans") for each in (starts, x))
    demand_equal(cx, "`lw.segmented_scan`", flags, array)
    if flags.element is not boolean or len(flags.shape) > 1:
        message = f"`starts` must be an array of booleans, not {flags.describe()}"
        raise cx.refuse("type-mismatch", message, "compare it: `... != 0`")

    def segments(combine: Combine, start: FrontValue, values: ArrayValue) -> ArrayValue:
        def within_segments(a: FrontValue, b: FrontValue) -> FrontValue:
            (a_starts, a_value), (b_starts, b_value) = a.parts, b.parts
            value = cx.branch(truth(cx, b_starts), lambda: b_value, lambda: combine(a_value, b_value))
            return Tuple((apply(cx, "or", a_starts, b_starts), value))

        flagged, first = zipped(cx, [flags, values], 1), Tuple((Number(FALSE), start))
        totals = scanned(cx, within_segments, first, flagged)
        return replace(totals, like=totals.like.parts[1], columns=totals.columns[1:])

    if array.like.holds_arrays and (columns := by_columns(cx, operator_of(cx, op), identity, array, segments)):
        return transpose(cx, columns)
    return segments(operator_of(cx, op), identity, array)


def segmented_reduce(
    cx: ArrayContext, op: FrontValue, identity: FrontValue, offsets: FrontValue, x: FrontValue
) -> ArrayValue:
    ends, array = (array_argument(cx, each, "what `lw.segmented_reduce` reduces") for each in (offsets, x))

    def segment(i: Operand) -> FrontValue:
        cut = Slice(ends.get(i), ends.get(cx.prim("add", i, 1)), None)
        return reduced(cx, operator_of(cx, op), identity, sliced(cx, array, cut, "x"))

    return tabulate(cx, as_size(cx, cx.prim("sub", ends.length, 1), "the number of segments"), segment)


def along_axis(name: str, cx: ArrayContext, x: FrontValue, axis: FrontValue = NONE) -> FrontValue:
    """Types `lw.sum`, `lw.min`, `lw.max`, `lw.argmin`, `lw.argmax`, `lw.any` or `lw.all`, according to `name`."""
    array = array_argument(cx, x, f"the argument of `lw.{name}`")
    rank = len(array.shape)
    if name in ("min", "max") and (isinstance(axis, ArrayValue) or (isinstance(axis, Numeric) and axis.is_float)):
        message = f"`lw.{name}` reduces one array, and its second argument is an axis, not {axis.describe()}"
        raise cx.refuse("type-mismatch", message, f"to compare element by element, write `{name}(x, y)`")
    if axis == NONE and rank > 1:
        # Folding the rows first needs no division, but a position must count through all the axes.
        fewer = flatten(cx, array) if name.startswith("arg") else along_axis(name, cx, array, Literal(-1))
        return along_axis(name, cx, fewer)
    number = 0 if axis == NONE else constant_int(cx, axis, "`axis`")
    if not -rank <= number < rank:
        raise cx.refuse("type-mismatch", f"{array.describe()} has no axis {number}")
    if name == "sum" and type(array.innermost) is RecordValue:
        message = f"`lw.sum` adds numbers, and cannot know the zero of {array.innermost.describe()}"
        raise cx.refuse("type-mismatch", message, "write `lw.reduce(operator.add, zero, x)`, or sum one field")
    if not (name == "sum" and isinstance(array.innermost, ComplexValue)):
        numeric(cx, array.innermost, f"an element for `lw.{name}`")
    if name not in ("sum", "any", "all"):
        has_one = cx.prim("gt", array.shape[number], 0)
        cx.require(cx.check("out-of-bounds", [has_one], (f"takes the {name} of an empty array",), demanded=True))
    return _along(cx, name, array, number % rank)


def _along(cx: ArrayContext, name: str, array: ArrayValue, axis: int) -> FrontValue:
    if len(array.shape) == 1:
        if name in ("any", "all"):
            return _vote(cx, name, array)
        return _sum(cx, array) if name == "sum" else _extreme(cx, name, array)
    rows = array if axis else transpose(cx, array)
    return tabulate(cx, rows.length, lambda i: _along(cx, name, ArrayValue.of(rows.get(i)), max(axis - 1, 0)))


def _converted(cx: ArrayContext, array: ArrayValue, to: Scalar) -> ArrayValue:
    return tabulate(cx, array.length, lambda i: Number(emit_as(cx, numeric(cx, array.get(i), "an element"), to)))


def _sum(cx: ArrayContext, array: ArrayValue) -> FrontValue:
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


def _vote(cx: ArrayContext, name: str, array: ArrayValue) -> FrontValue:
    flags = tabulate(cx, array.length, lambda i: Number(cx.convert(truth(cx, array.get(i)), i32)))
    op, start = ("or", 0) if name == "any" else ("and", 1)
    return Number(truth(cx, reduced(cx, partial(apply, cx, op), Number(constant(i32, start)), flags)))


def _extreme(cx: ArrayContext, name: str, array: ArrayValue) -> FrontValue:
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
    position = reduced(cx, first_best, Tuple((start, nowhere)), pairs, commutes=True).parts[1]
    assert isinstance(position, Number)
    return Number(position.operand, natural=True, index_bound=poly_of(cx, array.length))
