"""Subscripts of pull arrays: `x[i]`, `x[i:j]`, `x[i, j]` and `x[indices]`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontend.python.arrays.combinators.conditional import element_if
from lanewise.frontend.python.arrays.combinators.maps import elementwise
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lazy import lazy
from lanewise.frontend.python.arrays.core.lengths import are_equal, assume_size
from lanewise.frontend.python.arrays.core.pull import PullArray
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of
from lanewise.frontend.python.core.values import FrontValue, Number, Slice, Tuple
from lanewise.frontend.python.types.subscripts import axis_slice, offset_in
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import TRUE, Constant, Operand


def subscript(cx: ArrayContext, array: PullArray, index: FrontValue) -> FrontValue:
    parts = index.items if isinstance(index, Tuple) else (index,)
    if not 0 < len(parts) <= len(array.shape):
        raise cx.refuse("type-mismatch", f"{array.describe()} does not take {len(parts)} indices")
    picks = [axis for axis, part in enumerate(parts) if not isinstance(part, Slice)]
    if any(isinstance(part, PullArray) for part in parts) and picks[-1] - picks[0] >= len(picks):
        message = "beside an array of indices, no slice may stand between two indices"
        raise cx.refuse("unsupported", message, "write it with `lw.map`")
    name = cx.span.text.partition("[")[0]
    return _take(cx, array, parts, name if name.replace(".", "_").isidentifier() else "array")


def _take(cx: ArrayContext, array: FrontValue, parts: Sequence[FrontValue], name: str) -> FrontValue:
    if not parts:
        return array
    source, (first, *rest) = PullArray.of(array), parts
    if isinstance(first, PullArray):
        if first.element is boolean:
            raise cx.refuse("unsupported", "an array of booleans cannot be an index", "use `lw.filter`")
        return elementwise(cx, lambda *each: _take(cx, source, each, name), parts, "this subscript")
    if isinstance(first, Slice):
        cut = sliced(cx, source, first, name)
        return lazy(cx, cut.length, lambda i: _take(cx, cut.get(i), rest, name)) if rest else cut
    return _take(cx, element_at(cx, source, first, name), rest, name)


def element_at(cx: ArrayContext, array: PullArray, index: FrontValue, name: str | None) -> FrontValue:
    """Reads `array[index]` with a bounds check, whose message calls the array `name`.

    If `name` is None or the index is an `lw.Index` of this length, a bad index is not reported. It can only come from
    memory that an earlier failed check left unwritten, so the read is just guarded.
    """
    offset = offset_in(cx, index, array.length)
    if any(level.index is offset and are_equal(cx, level.length, array.length) for level in cx.nest):
        return array.get(offset)
    inside = cx.prim("in_range", offset, array.length)
    bound = index.index_bound if isinstance(index, Number) else None
    if name is not None and not (bound and equal_sizes(cx, bound, poly_of(cx, array.length))):
        message = (f"reads {name}[", n.Formatted(offset), f"], but {name} has length ", n.Formatted(array.length))
        inside = cx.check("out-of-bounds", [inside], message)
    elif not cx.nest and not cx.depth:
        inside = TRUE
    if array.has_slow_rows:
        # Single rows are usually taken many times, so this counts as a read in a loop, which has the array stored.
        with cx.repeating():
            return element_if(cx, array, offset, inside)
    return element_if(cx, array, offset, inside)


def sliced(cx: ArrayContext, array: PullArray, part: Slice, name: str) -> PullArray:
    cut = axis_slice(cx, part, array.length)
    assert cut.length is not None
    message = (f"takes {name}[", *cut.shown, f"], but {name} has length ", n.Formatted(array.length))
    cx.exit_unless(cx.check("out-of-bounds", cut.conditions, message))
    start = assume_size(cx, cut.start) if cut.step > 0 else cut.start

    def fetch(index: Operand) -> FrontValue:
        return array.get(cx.prim("add" if cut.step > 0 else "sub", start, cx.prim("mul", index, abs(cut.step))))

    return lazy(cx, part_of(cx, cut.length, array.length), fetch)


def part_of(cx: ArrayContext, length: Operand, whole: Operand) -> Operand:
    """Records that `length` lies between 0 and `whole`, and gives it as a size."""
    if (fixed := poly_of(cx, length).constant) is not None:
        return Constant(i64, min(max(fixed, 0), i64.highest))
    if length is not whole:
        length = assume_size(cx, length)
        cx.upper_bounds[length] = ("max", [whole])
    return length
