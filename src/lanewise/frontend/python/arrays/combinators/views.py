"""The combinators that only rearrange indices, and so copy nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from lanewise.frontend.python.arrays.combinators.conditional import select_element
from lanewise.frontend.python.arrays.combinators.indexing import sliced
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lazy import demand_element, lazy
from lanewise.frontend.python.arrays.core.lengths import (
    are_equal,
    as_size,
    demand_equal,
    mismatch,
    shown,
    size_argument,
)
from lanewise.frontend.python.arrays.core.pull import (
    PullArray,
    array_argument,
    extents_in,
    leaves_in,
    map_sample,
    recast,
)
from lanewise.frontend.python.arrays.core.storage import with_quick_rows
from lanewise.frontend.python.builtins.reinterpret import element_of, new_length, reinterpreted, view_type
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import FrontValue, Number, Slice, Tuple
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.frontend.python.types.data import in_registers
from lanewise.frontend.python.types.joins import choose
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import i64, u64
from lanewise.ir.values import Constant, Operand


def index_array(cx: ArrayContext, length: Operand) -> PullArray:
    """The array of the indices from 0 to `length - 1`."""
    bound = poly_of(cx, length)
    return lazy(cx, length, lambda i: Number(i, natural=True, index_bound=bound))


def iota(cx: ArrayContext, n: FrontValue) -> PullArray:
    return index_array(cx, size_argument(cx, n, "the size of `lw.iota`"))


def indices(cx: ArrayContext, x: FrontValue) -> PullArray:
    return index_array(cx, array_argument(cx, x, "the argument of `lw.indices`").length)


def replicate(cx: ArrayContext, n: FrontValue, v: FrontValue) -> PullArray:
    return lazy(cx, size_argument(cx, n, "the size of `lw.replicate`"), lambda _: v)


def zip_arrays(cx: ArrayContext, x: FrontValue, *others: FrontValue) -> PullArray:
    arrays = [array_argument(cx, each, "an argument of `lw.zip`") for each in (x, *others)]
    demand_equal(cx, "`lw.zip`", *arrays)
    return zipped(cx, arrays, 1)


def zipped(cx: ArrayContext, arrays: Sequence[PullArray], rank: int) -> PullArray:
    """Zips arrays along their first `rank` axes."""

    def fetch(index: Operand) -> FrontValue:
        items = [array.get(index) for array in arrays]
        return zipped(cx, list(map(PullArray.of, items)), rank - 1) if rank > 1 else Tuple(tuple(items))

    result = lazy(cx, arrays[0].length, fetch)
    if any(array.columns is None for array in arrays):
        return result
    return replace(result, columns=tuple(column for array in arrays for column in array.columns or ()))


def unzip(cx: ArrayContext, x: FrontValue) -> Tuple:
    array = array_argument(cx, x, "the argument of `lw.unzip`")
    if not isinstance(array.innermost, Tuple):
        raise cx.refuse("type-mismatch", f"`lw.unzip` needs an array of tuples, not {array.describe()}")
    parts, first = [], 0
    for k, item in enumerate(array.innermost.items):
        last = first + len(list(leaves_in(item)))
        part = PullArray.of(_projected(cx, array, k))
        parts.append(part if array.columns is None else replace(part, columns=array.columns[first:last]))
        first = last
    return Tuple(tuple(parts))


def _projected(cx: ArrayContext, value: FrontValue, k: int) -> FrontValue:
    """Takes item `k` of each tuple. This bypasses `lazy`, so that the tuples are stored whole and computed once."""
    if not isinstance(value, PullArray):
        return value.parts[k]
    like = _projected(cx, value.like, k)
    return replace(value, like=like, fetch=lambda i: _projected(cx, value.get(i), k), columns=None)


def _matrix(cx: ArrayContext, x: FrontValue, name: str) -> tuple[PullArray, Operand]:
    array = array_argument(cx, x, f"the argument of `lw.{name}`")
    if len(array.shape) < 2:
        raise cx.refuse("type-mismatch", f"`lw.{name}` needs two dimensions or more, not {array.describe()}")
    return with_quick_rows(cx, array), array.shape[1]


def cell(array: PullArray, row: Operand, column: Operand) -> FrontValue:
    return PullArray.of(array.get(row)).get(column)


def transpose(cx: ArrayContext, x: FrontValue) -> PullArray:
    array, columns = _matrix(cx, x, "transpose")
    return lazy(cx, columns, lambda j: lazy(cx, array.length, lambda i: cell(array, i, j)))


def flatten(cx: ArrayContext, x: FrontValue) -> PullArray:
    array, columns = _matrix(cx, x, "flatten")
    if not cx.nest and array.columns is None:
        # A view needs no memory, so nothing else limits its size, and the product could overflow.
        fits = cx.prim("le", columns, cx.prim("floordiv", SIZE_LIMIT - 1, cx.prim("max", array.length, 1)))
        message = ("flattens ", n.Formatted(array.length), " by ", n.Formatted(columns), ", but a size is below 2^48")
        cx.check("size-mismatch", [fits], message, demanded=True)
    length = _combined(cx, "mul", array.length, columns)
    return lazy(cx, length, lambda k: cell(array, cx.prim("floordiv", k, columns), cx.prim("mod", k, columns)))


def _combined(cx: ArrayContext, op: str, a: Operand, b: Operand) -> Operand:
    length = cx.prim(op, a, b)
    if length not in (a, b):
        cx.upper_bounds[length] = (op, [a, b])
    cx.naturals.add(length)
    return length


def unflatten(cx: ArrayContext, x: FrontValue, n: FrontValue, m: FrontValue) -> PullArray:
    array = array_argument(cx, x, "the first argument of `lw.unflatten`")
    rows, columns = (size_argument(cx, size, "a size of `lw.unflatten`") for size in (n, m))
    if not are_equal(cx, array.length, total := cx.prim("mul", rows, columns)):
        message = f"`lw.unflatten` needs an array of size {shown(cx, total)}, but this has {shown(cx, array.length)}"
        raise mismatch(cx, message, array, total)
    return lazy(
        cx, rows, lambda i: lazy(cx, columns, lambda j: array.get(cx.prim("add", cx.prim("mul", i, columns), j)))
    )


def rotate(cx: ArrayContext, r: FrontValue, x: FrontValue) -> PullArray:
    array = array_argument(cx, x, "the second argument of `lw.rotate`")
    given = integer(cx, r, "the first argument of `lw.rotate`")
    wide = u64 if isinstance(given, Number) and given.type is u64 else i64
    shift = cx.prim("mod", emit_as(cx, given, wide), cx.convert(cx.prim("max", array.length, 1), wide))
    shift = as_size(cx, cx.convert(shift, i64), "a rotation")

    def fetch(index: Operand) -> FrontValue:
        moved = cx.prim("add", index, shift)
        return array.get(
            cx.prim("select", cx.prim("lt", moved, array.length), moved, cx.prim("sub", moved, array.length))
        )

    return lazy(cx, array.length, fetch)


def demand_like(cx: ArrayContext, what: str, a: FrontValue, b: FrontValue) -> None:
    """Refuses two elements unless they have the same structure of tuples and rows, with equal lengths."""
    if isinstance(a, PullArray) and isinstance(b, PullArray):
        if not are_equal(cx, a.length, b.length):
            message = f"{what} needs rows of one size, not {shown(cx, a.length)} and {shown(cx, b.length)}"
            raise mismatch(cx, message, a.length, b.length)
        demand_like(cx, what, a.like, b.like)
    elif isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items):
        for pair in zip(a.items, b.items, strict=True):
            demand_like(cx, what, *pair)
    elif isinstance(a, PullArray | Tuple) or isinstance(b, PullArray | Tuple):
        raise cx.refuse("type-mismatch", f"{what} needs elements of one type, not {a.describe()} and {b.describe()}")


def concat(cx: ArrayContext, x: FrontValue, y: FrontValue, *others: FrontValue) -> PullArray:
    arrays = [with_quick_rows(cx, array_argument(cx, each, "an argument of `lw.concat`")) for each in (x, y, *others)]
    return reduce(partial(_joined, cx), arrays)


def _joined(cx: ArrayContext, a: PullArray, b: PullArray) -> PullArray:
    demand_like(cx, "`lw.concat`", a.like, b.like)

    def fetch(i: Operand) -> FrontValue:
        sides = (lambda: a.get(i), lambda: b.get(cx.prim("sub", i, a.length)))
        return select_element(cx, cx.prim("lt", i, a.length), *sides, a.like, max(a.cost, b.cost))

    return lazy(cx, _combined(cx, "add", a.length, b.length), fetch)


def split(cx: ArrayContext, x: FrontValue, j: FrontValue) -> Tuple:
    array = array_argument(cx, x, "the first argument of `lw.split`")
    at = Number(emit_as(cx, integer(cx, j, "the second argument of `lw.split`"), i64))
    return Tuple(tuple(sliced(cx, array, part, "x") for part in (Slice(None, at, None), Slice(at, None, None))))


def from_list(cx: ArrayContext, items: Sequence[FrontValue]) -> PullArray:
    """Gives the array for a list display such as `[a, b, c]`.

    An element is selected by a binary tree of comparisons.
    """
    if not items:
        raise cx.refuse("unsupported", "an empty list has no type", "write `lw.replicate(0, f32(0))`")
    items = [in_registers(cx, item) for item in items]
    for item in items:
        demand_element(cx, item)
        demand_like(cx, "a list", items[0], item)
    parts = [with_quick_rows(cx, item) if isinstance(item, PullArray) else item for item in items]

    def among(index: Operand, low: int, high: int) -> FrontValue:
        if high - low == 1:
            return parts[low]
        middle = (low + high) // 2
        sides = (lambda: among(index, low, middle), lambda: among(index, middle, high))
        return select_element(cx, cx.prim("lt", index, middle), *sides, parts[0], 0)

    return lazy(cx, Constant(i64, len(items)), lambda i: among(i, 0, len(items)))


def coerce(cx: ArrayContext, x: FrontValue, size: FrontValue, *others: FrontValue) -> PullArray:
    array = array_argument(cx, x, "the first argument of `lw.coerce`")
    if len(others) >= len(array.shape):
        raise cx.refuse("type-mismatch", f"`lw.coerce` is given {1 + len(others)} sizes for {array.describe()}")
    sizes = [size_argument(cx, each, "a size of `lw.coerce`") for each in (size, *others)]
    for wanted, found in zip(sizes, array.shape, strict=False):
        if not are_equal(cx, wanted, found):
            message = ("coerces an array of size ", n.Formatted(found), " to the size ", n.Formatted(wanted))
            cx.check("size-mismatch", [cx.prim("eq", wanted, found)], message, demanded=True)
    return replace(resized(cx, array, sizes), span=cx.span)


def resized(cx: ArrayContext, array: PullArray, sizes: Sequence[Operand]) -> PullArray:
    """Gives the same array with `sizes` as the lengths of its first axes. They must equal the old ones at run time."""
    result: PullArray = recast(cx, array, map_sample(array, extents=iter([*sizes, *extents_in(array)[len(sizes) :]])))
    return result


def reinterpret(array: PullArray, cx: ArrayContext, dtype: FrontValue) -> PullArray:
    """`array.view(dtype)`. The elements go in runs that are a whole number of either type."""
    source, to = element_of(cx, array.innermost), view_type(cx, dtype)
    taken, made = (math.lcm(source.size, to.size) // element.size for element in (source, to))
    length = new_length(cx, "an array", array.shape[-1], source, to)
    length = length if length is array.shape[-1] else as_size(cx, length, "the length of a view")

    def fetch(row: PullArray, index: Operand) -> FrontValue:
        first = cx.prim("mul", cx.prim("floordiv", index, made), taken)
        found, *others = reinterpreted(cx, [row.get(cx.prim("add", first, k)) for k in range(taken)], source, to)
        for k, other in enumerate(others, 1):
            found = choose(cx, cx.prim("eq", cx.prim("mod", index, made), k), other, found)
        return found

    def of_rows(rows: PullArray) -> PullArray:
        if len(rows.shape) > 1:
            return lazy(cx, rows.length, lambda i: of_rows(PullArray.of(rows.get(i))))
        return lazy(cx, length, lambda i: fetch(rows, i))

    return of_rows(array)
