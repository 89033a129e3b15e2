"""The combinators that only rearrange indices, and so copy nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from lanewise.frontend.python.arrays.combinators.conditional import select_element
from lanewise.frontend.python.arrays.combinators.indexing import sliced, view_of
from lanewise.frontend.python.arrays.combinators.maps import index_array
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import (
    are_equal,
    as_size,
    demand_equal,
    mismatch,
    shown,
    size_argument,
)
from lanewise.frontend.python.arrays.core.tabulate import demand_element, recast, tabulate
from lanewise.frontend.python.arrays.core.values import (
    ArrayValue,
    array_argument,
    extents_in,
    leaves_in,
    map_sample,
)
from lanewise.frontend.python.builtins.reinterpret import element_of, new_length, reinterpreted, view_type
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Slice, Tuple
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.frontend.python.types.data import in_registers
from lanewise.frontend.python.types.joins import choose
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import i64, u64
from lanewise.ir.values import Constant, Operand, Value


def iota(cx: ArrayContext, n: FrontValue) -> ArrayValue:
    return index_array(cx, size_argument(cx, n, "the size of `lw.iota`"))


def indices(cx: ArrayContext, x: FrontValue) -> ArrayValue:
    return index_array(cx, array_argument(cx, x, "the argument of `lw.indices`").length)


def replicate(cx: ArrayContext, n: FrontValue, v: FrontValue) -> ArrayValue:
    return tabulate(cx, size_argument(cx, n, "the size of `lw.replicate`"), lambda _: v)


def zip_arrays(cx: ArrayContext, x: FrontValue, *others: FrontValue) -> ArrayValue:
    arrays = [array_argument(cx, each, "an argument of `lw.zip`") for each in (x, *others)]
    demand_equal(cx, "`lw.zip`", *arrays)
    return zipped(cx, arrays, 1)


def zipped(cx: ArrayContext, arrays: Sequence[ArrayValue], rank: int) -> ArrayValue:
    """Zips arrays along their first `rank` axes."""
    likes = [array.like for array in arrays]
    like = zipped(cx, list(map(ArrayValue.of, likes)), rank - 1) if rank > 1 else Tuple(tuple(likes))
    columns = tuple(column for array in arrays for column in array.columns)
    return ArrayValue(cx, arrays[0].length, like, columns, cx.span, frozenset([Value(i64)]))


def unzip(cx: ArrayContext, x: FrontValue) -> Tuple:
    array = array_argument(cx, x, "the argument of `lw.unzip`")
    if not isinstance(array.innermost, Tuple):
        raise cx.refuse("type-mismatch", f"`lw.unzip` needs an array of tuples, not {array.describe()}")
    parts, first = [], 0
    for k, item in enumerate(array.innermost.items):
        last = first + len(list(leaves_in(item)))
        columns = array.columns[first:last]
        parts.append(replace(ArrayValue.of(_projected(array, k)), columns=columns, bases=frozenset(columns)))
        first = last
    return Tuple(tuple(parts))


def _projected(like: FrontValue, k: int) -> FrontValue:
    """A sample of item `k` of each tuple."""
    return replace(like, like=_projected(like.like, k)) if isinstance(like, ArrayValue) else like.parts[k]


def _matrix(cx: ArrayContext, x: FrontValue, name: str) -> tuple[ArrayValue, Operand]:
    array = array_argument(cx, x, f"the argument of `lw.{name}`")
    if len(array.shape) < 2:
        raise cx.refuse("type-mismatch", f"`lw.{name}` needs two dimensions or more, not {array.describe()}")
    return array, array.shape[1]


def cell(array: ArrayValue, row: Operand, column: Operand) -> FrontValue:
    return ArrayValue.of(array.get(row)).get(column)


def transpose(cx: ArrayContext, x: FrontValue) -> ArrayValue:
    array, columns = _matrix(cx, x, "transpose")
    return view_of(array, tabulate(cx, columns, lambda j: tabulate(cx, array.length, lambda i: cell(array, i, j))))


def flatten(cx: ArrayContext, x: FrontValue) -> ArrayValue:
    array, columns = _matrix(cx, x, "flatten")
    if not cx.nest:
        # A map needs no memory, so nothing else limits its size, and the product could overflow.
        fits = cx.prim("le", columns, cx.prim("floordiv", SIZE_LIMIT - 1, cx.prim("max", array.length, 1)))
        message = ("flattens ", n.Formatted(array.length), " by ", n.Formatted(columns), ", but a size is below 2^48")
        cx.check("size-mismatch", [fits], message, demanded=True)
    length = _combined(cx, "mul", array.length, columns)
    return tabulate(cx, length, lambda k: cell(array, cx.prim("floordiv", k, columns), cx.prim("mod", k, columns)))


def _combined(cx: ArrayContext, op: str, a: Operand, b: Operand) -> Operand:
    length = cx.prim(op, a, b)
    cx.naturals.add(length)
    return length


def unflatten(cx: ArrayContext, x: FrontValue, n: FrontValue, m: FrontValue) -> ArrayValue:
    array = array_argument(cx, x, "the first argument of `lw.unflatten`")
    rows, columns = (size_argument(cx, size, "a size of `lw.unflatten`") for size in (n, m))
    if not are_equal(cx, array.length, total := cx.prim("mul", rows, columns)):
        message = f"`lw.unflatten` needs an array of size {shown(cx, total)}, but this has {shown(cx, array.length)}"
        raise mismatch(cx, message, array, total)
    return tabulate(
        cx, rows, lambda i: tabulate(cx, columns, lambda j: array.get(cx.prim("add", cx.prim("mul", i, columns), j)))
    )


def rotate(cx: ArrayContext, r: FrontValue, x: FrontValue) -> ArrayValue:
    array = array_argument(cx, x, "the second argument of `lw.rotate`")
    given = integer(cx, r, "the first argument of `lw.rotate`")
    wide = u64 if isinstance(given, Number) and given.type is u64 else i64
    length, period = array.length, cx.prim("max", array.length, 1)
    shift = cx.convert(cx.prim("mod", emit_as(cx, given, wide), cx.convert(period, wide)), i64)
    # The index moves the short way round. Few elements then wrap, and a CPU runs the others with no test.
    is_back = isinstance(given, Literal) and given.value < 0
    if is_back:
        shift = cx.prim("mod", cx.prim("sub", period, shift), period)
    shift = as_size(cx, shift, "a rotation")

    def fetch(index: Operand) -> FrontValue:
        if is_back:
            moved = cx.prim("sub", index, shift)
            return array.get(cx.prim("select", cx.prim("lt", moved, 0), cx.prim("add", moved, length), moved))
        moved = cx.prim("add", index, shift)
        return array.get(cx.prim("select", cx.prim("lt", moved, length), moved, cx.prim("sub", moved, length)))

    return tabulate(cx, array.length, fetch)


def demand_like(cx: ArrayContext, what: str, a: FrontValue, b: FrontValue) -> None:
    """Refuses two elements unless they have the same structure of tuples and rows, with equal lengths."""
    if isinstance(a, ArrayValue) and isinstance(b, ArrayValue):
        if not are_equal(cx, a.length, b.length):
            message = f"{what} needs rows of one size, not {shown(cx, a.length)} and {shown(cx, b.length)}"
            raise mismatch(cx, message, a.length, b.length)
        demand_like(cx, what, a.like, b.like)
    elif isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items):
        for pair in zip(a.items, b.items, strict=True):
            demand_like(cx, what, *pair)
    elif isinstance(a, ArrayValue | Tuple) or isinstance(b, ArrayValue | Tuple):
        raise cx.refuse("type-mismatch", f"{what} needs elements of one type, not {a.describe()} and {b.describe()}")


def concat(cx: ArrayContext, x: FrontValue, y: FrontValue, *others: FrontValue) -> ArrayValue:
    arrays = [array_argument(cx, each, "an argument of `lw.concat`") for each in (x, y, *others)]
    return reduce(partial(_joined, cx), arrays)


def _joined(cx: ArrayContext, a: ArrayValue, b: ArrayValue) -> ArrayValue:
    demand_like(cx, "`lw.concat`", a.like, b.like)

    def fetch(i: Operand) -> FrontValue:
        is_first = cx.prim("lt", i, a.length)
        sides = a.get(i, is_first), b.get(cx.prim("sub", i, a.length), cx.prim("not", is_first))
        return select_element(cx, is_first, *sides)

    return tabulate(cx, _combined(cx, "add", a.length, b.length), fetch)


def split(cx: ArrayContext, x: FrontValue, j: FrontValue) -> Tuple:
    array = array_argument(cx, x, "the first argument of `lw.split`")
    at = Number(emit_as(cx, integer(cx, j, "the second argument of `lw.split`"), i64))
    return Tuple(tuple(sliced(cx, array, part, "x") for part in (Slice(None, at, None), Slice(at, None, None))))


def from_list(cx: ArrayContext, items: Sequence[FrontValue]) -> ArrayValue:
    """Gives the array for a list display such as `[a, b, c]`.

    An element is selected by a binary tree of comparisons.
    """
    if not items:
        raise cx.refuse("unsupported", "an empty list has no type", "write `lw.replicate(0, f32(0))`")
    items = [in_registers(cx, item) for item in items]
    for item in items:
        demand_element(cx, item)
        demand_like(cx, "a list", items[0], item)

    def among(index: Operand, low: int, high: int) -> FrontValue:
        if high - low == 1:
            return items[low]
        middle = (low + high) // 2
        return select_element(cx, cx.prim("lt", index, middle), among(index, low, middle), among(index, middle, high))

    return tabulate(cx, Constant(i64, len(items)), lambda i: among(i, 0, len(items)))


def coerce(cx: ArrayContext, x: FrontValue, size: FrontValue, *others: FrontValue) -> ArrayValue:
    array = array_argument(cx, x, "the first argument of `lw.coerce`")
    if len(others) >= len(array.shape):
        raise cx.refuse("type-mismatch", f"`lw.coerce` is given {1 + len(others)} sizes for {array.describe()}")
    sizes = [size_argument(cx, each, "a size of `lw.coerce`") for each in (size, *others)]
    for wanted, found in zip(sizes, array.shape, strict=False):
        if not are_equal(cx, wanted, found):
            message = ("coerces an array of size ", n.Formatted(found), " to the size ", n.Formatted(wanted))
            cx.check("size-mismatch", [cx.prim("eq", wanted, found)], message, demanded=True)
    return replace(resized(cx, array, sizes), span=cx.span)


def resized(cx: ArrayContext, array: ArrayValue, sizes: Sequence[Operand]) -> ArrayValue:
    """Gives the same array with `sizes` as the lengths of its first axes. They must equal the old ones at run time."""
    result: ArrayValue = recast(cx, array, map_sample(array, extents=iter([*sizes, *extents_in(array)[len(sizes) :]])))
    return result


def reinterpret(array: ArrayValue, cx: ArrayContext, dtype: FrontValue) -> ArrayValue:
    """`array.view(dtype)`. The elements go in runs that are a whole number of either type."""
    source, to = element_of(cx, array.innermost), view_type(cx, dtype)
    taken, made = (math.lcm(source.size, to.size) // element.size for element in (source, to))
    length = new_length(cx, "an array", array.shape[-1], source, to)
    length = length if length is array.shape[-1] else as_size(cx, length, "the length of a view")

    def fetch(row: ArrayValue, index: Operand) -> FrontValue:
        first = cx.prim("mul", cx.prim("floordiv", index, made), taken)
        found, *others = reinterpreted(cx, [row.get(cx.prim("add", first, k)) for k in range(taken)], source, to)
        for k, other in enumerate(others, 1):
            found = choose(cx, cx.prim("eq", cx.prim("mod", index, made), k), other, found)
        return found

    def of_rows(rows: ArrayValue) -> ArrayValue:
        if len(rows.shape) > 1:
            return tabulate(cx, rows.length, lambda i: of_rows(ArrayValue.of(rows.get(i))))
        return tabulate(cx, length, lambda i: fetch(rows, i))

    return view_of(array, of_rows(array))
