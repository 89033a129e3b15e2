"""`lw.zeros` and `x.reshape`, for shapes of any size."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.frontend.python.arrays.combinators.indexing import view_of
from lanewise.frontend.python.arrays.combinators.linear_algebra import as_whole_arrays
from lanewise.frontend.python.arrays.combinators.views import flatten
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import are_equal, as_size, shown, simplest
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.builtins import small_arrays
from lanewise.frontend.python.core.limits import MAX_SMALL_ELEMENTS
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import NONE, FrontValue, Literal, Numeric, Tuple
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand

_ZERO, _ONE, _REST = (Constant(i64, number) for number in (0, 1, -1))


def _written(cx: ArrayContext, shape: Sequence[FrontValue], role: str) -> list[Operand]:
    parts = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    return [emit_as(cx, integer(cx, part, role), i64) for part in parts]


def _total(cx: ArrayContext, sizes: Sequence[Operand]) -> Operand:
    return cx.fold("mul", _ONE, *sizes)


def zeros(cx: ArrayContext, shape: FrontValue, dtype: FrontValue = NONE) -> FrontValue:
    role = "the shape of `lw.zeros`"
    lengths = _written(cx, [shape], role)
    size = math.prod(it.value if isinstance(it, Constant) else math.inf for it in lengths)
    if size <= MAX_SMALL_ELEMENTS or isinstance(dtype, Numeric):
        return as_whole_arrays(cx, small_arrays.zeros(cx, shape, dtype))

    def filled(sizes: Sequence[Operand]) -> FrontValue:
        if sizes:
            return tabulate(cx, sizes[0], lambda _: filled(sizes[1:]))
        return Literal(0.0) if dtype == NONE else small_arrays.astype(cx, Literal(0), dtype)

    return filled([as_size(cx, length, role) for length in lengths])


def reshape(cx: ArrayContext, array: ArrayValue, *shape: FrontValue) -> FrontValue:
    written = _written(cx, shape, "a size of `reshape`")
    if written.count(_REST) > 1:
        raise cx.refuse("size-mismatch", "`reshape` can work out only one size, but several are -1")
    given = [as_size(cx, size, "a size of `reshape`") for size in written if size != _REST]
    total, others = _total(cx, array.shape), _total(cx, given)
    lengths = list(given)
    if _REST in written:
        lengths.insert(written.index(_REST), _quotient(cx, array.shape, given))
    new_total = _total(cx, lengths)
    if poly_of(cx, cx.prim("sub", total, new_total)).constant or (_REST in written and others == _ZERO):
        have, wanted = (", ".join(shown(cx, size) for size in sizes) for sizes in (array.shape, written))
        raise cx.refuse("size-mismatch", f"an array of shape ({have}) cannot take shape ({wanted})")
    if not are_equal(cx, total, new_total):
        listed = [n.Formatted(size) if k + 1 < n.MAX_MESSAGE_VALUES else "..." for k, size in enumerate(written)]
        sizes = [part for size in listed for part in (", ", size)][1:]
        message = ("reshapes ", n.Formatted(total), " elements to the shape (", *sizes, ")")
        conditions = [cx.prim("eq", total, new_total), *_cannot_wrap(cx, lengths)]
        cx.check("size-mismatch", conditions, message, demanded=True)
    result = _reshaped(cx, array, list(array.shape), lengths)
    return view_of(array, result) if isinstance(result, ArrayValue) else result


def _quotient(cx: ArrayContext, old: Sequence[Operand], given: Sequence[Operand]) -> Operand:
    """What -1 stands for. Equal sizes cancel, so that it is provably `h * w` in `(n, h, w)` to `(n, -1)`."""
    left, divisor = list(old), list[Operand]()
    for size in given:
        same = next((it for it in left if are_equal(cx, it, size)), None)
        divisor.append(size) if same is None else left.remove(same)
    top, bottom = _total(cx, left), _total(cx, divisor)
    return as_size(cx, simplest(cx, cx.prim("floordiv", top, cx.prim("max", bottom, 1))), "a size of `reshape`")


def _cannot_wrap(cx: ArrayContext, sizes: Sequence[Operand]) -> list[Operand]:
    conditions, product = [], sizes[0] if sizes else _ONE
    for size in sizes[1:]:
        conditions.append(cx.prim("le", size, cx.prim("floordiv", SIZE_LIMIT - 1, cx.prim("max", product, 1))))
        product = cx.prim("mul", product, size)
    return conditions


def _reshaped(cx: ArrayContext, value: FrontValue, old: Sequence[Operand], new: Sequence[Operand]) -> FrontValue:
    """Axes that stay the same, at either end, take no division."""
    if old and new and are_equal(cx, old[0], new[0]):
        return tabulate(cx, new[0], lambda i: _reshaped(cx, ArrayValue.of(value).get(i), old[1:], new[1:]))
    # Rows may be empty, so equal totals do not make their numbers equal.
    while old and new and are_equal(cx, old[-1], new[-1]) and are_equal(cx, _total(cx, old[:-1]), _total(cx, new[:-1])):
        old, new = old[:-1], new[:-1]
    flat = ArrayValue.of(value) if old else tabulate(cx, _ONE, lambda _: value)
    for _ in old[1:]:
        flat = flatten(cx, flat)

    def part(offset: Operand, sizes: Sequence[Operand]) -> FrontValue:
        if not sizes:
            return flat.get(offset)
        start = cx.prim("mul", offset, sizes[0])
        return tabulate(cx, sizes[0], lambda i: part(cx.prim("add", start, i), sizes[1:]))

    return part(_ZERO, new)
