"""Subscripts of whole arrays: `x[i]`, `x[i:j]`, `x[i, j]` and `x[indices]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeGuard

from lanewise.frontend.python.arrays.combinators.filters import selected
from lanewise.frontend.python.arrays.combinators.maps import elementwise, index_array
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import are_equal, assume_size, demand_equal, simplest
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of
from lanewise.frontend.python.core.values import NONE, FrontValue, Number, Slice, Static
from lanewise.frontend.python.types.subscripts import ELLIPSIS, WHOLE, axis_slice, index_parts, offset_in
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import TRUE, Constant, Operand
from lanewise.language.stubs import Stub


def subscript(cx: ArrayContext, array: ArrayValue, index: FrontValue) -> FrontValue:
    parts = parts_for(cx, array, index)
    picks = [axis for axis, part in enumerate(parts) if not isinstance(part, Slice) and part != NONE]
    if any(isinstance(part, ArrayValue) for part in parts) and picks[-1] - picks[0] >= len(picks):
        message = "beside an array of indices, no slice may stand between two indices"
        raise cx.refuse("unsupported", message, "write it with `lw.map`")
    return _take(cx, array, parts, name_of(cx.span.text.partition("[")[0]))


def parts_for(cx: ArrayContext, array: ArrayValue, index: FrontValue) -> Sequence[FrontValue]:
    """The parts of a subscript, with slices in place of `...`."""
    parts = index_parts(index)
    given = sum(len(part.shape) if is_mask(part) else part not in (NONE, ELLIPSIS) for part in parts)
    if not parts or given > len(array.shape):
        raise cx.refuse("type-mismatch", f"{array.describe()} does not take {given} indices")
    if ELLIPSIS not in parts:
        return parts
    at = parts.index(ELLIPSIS)
    return [*parts[:at], *[WHOLE] * (len(array.shape) - given), *parts[at + 1 :]]


def name_of(text: str) -> str:
    return text if text.replace(".", "_").isidentifier() else "array"


def is_mask(part: FrontValue) -> TypeGuard[ArrayValue]:
    return isinstance(part, ArrayValue) and part.element is boolean


def _take(cx: ArrayContext, array: FrontValue, parts: Sequence[FrontValue], name: str) -> FrontValue:
    if not parts:
        return array
    first, *rest = parts
    if first == NONE:
        inner = _take(cx, array, rest, name)
        made = tabulate(cx, Constant(i64, 1), lambda _: inner)
        return view_of(inner, made) if isinstance(inner, ArrayValue) else made
    source = ArrayValue.of(array)
    if any(map(is_mask, parts)) and sum(isinstance(part, ArrayValue) for part in parts) > 1:
        raise cx.refuse("unsupported", "a mask cannot stand beside another array of indices", "take one at a time")
    if is_mask(first):
        return _take(cx, _masked(cx, source, first), [WHOLE, *rest], name)
    if isinstance(first, ArrayValue):
        return elementwise(cx, lambda *each: _take(cx, source, each, name), parts, "this subscript")
    if not isinstance(first, Slice):
        return _take(cx, element_at(cx, source, first, name), rest, name)
    cut = sliced(cx, source, first, name)
    if not rest:
        return cut
    for axis, mask in enumerate(rest):
        if is_mask(mask):
            # Every row keeps the same columns, so their number must come from outside the map.
            if len(mask.shape) > 1:
                raise cx.refuse("unsupported", "a mask of several axes must come first", "use `lw.flatten`")
            if all(isinstance(part, Slice) for part in rest[:axis]):
                rest[axis] = _masked(cx, index_array(cx, cut.shape[axis + 1]), mask)
    taken = tabulate(cx, cut.length, lambda i: _take(cx, cut.get(i), rest, name))
    return taken if any(isinstance(part, ArrayValue) for part in rest) else view_of(cut, taken)


def _masked(cx: ArrayContext, array: ArrayValue, mask: ArrayValue) -> ArrayValue:
    """`array[mask]`."""
    demand_equal(cx, "a mask", array, mask)
    if len(mask.shape) == 1:
        return selected(cx, mask, array, "mask")[0]
    demand_equal(cx, "a mask", ArrayValue.of(array.like), ArrayValue.of(mask.like))
    return _masked(cx, *(ArrayValue.of(cx.call(Static(Stub("flatten")), [each])) for each in (array, mask)))


def element_at(cx: ArrayContext, array: ArrayValue, index: FrontValue, name: str | None) -> FrontValue:
    """Reads `array[index]` with a bounds check, whose message calls the array `name`."""
    offset, inside = checked_offset(cx, index, array.length, name)
    if not cx.nest or array.like.holds_arrays:
        inside = cx.require(inside)
    return array.get(offset, inside)


def checked_offset(
    cx: ArrayContext, index: FrontValue, length: Operand, name: str | None, verb: str = "reads"
) -> tuple[Operand, Operand]:
    """An index as an i64, and whether it is within bounds.

    If `name` is None or the index is an `lw.Index` of this length, a bad index is not reported. It can only come from
    memory that an earlier failed check left unwritten, so the access is just guarded.
    """
    offset = offset_in(cx, index, length)
    if any(level.index is offset and are_equal(cx, level.length, length) for level in cx.nest):
        return offset, TRUE
    bound = index.index_bound if isinstance(index, Number) else None
    if name is None or (bound and equal_sizes(cx, bound, poly_of(cx, length))):
        return offset, cx.once(("guard", offset, length), lambda: cx.prim("in_range", offset, length))
    message = (f"{verb} {name}[", n.Formatted(offset), f"], but {name} has length ", n.Formatted(length))
    return offset, cx.once(
        ("check", name, offset, length),
        lambda: cx.check("out-of-bounds", [cx.prim("in_range", offset, length)], message),
    )


def checked_slice(
    cx: ArrayContext, part: Slice, length: Operand, name: str, verb: str = "takes"
) -> tuple[Operand, Callable[[Operand], Operand]]:
    """The length of a slice, and a function from its indices to those of the whole."""
    cut = axis_slice(cx, part, length)
    assert cut.length is not None
    message = (f"{verb} {name}[", *cut.shown, f"], but {name} has length ", n.Formatted(length))
    cx.require(cx.check("out-of-bounds", cut.conditions, message))
    start, op = (assume_size(cx, cut.start), "add") if cut.step > 0 else (cut.start, "sub")
    return part_of(cx, cut.length, length), lambda i: cx.prim(op, start, cx.prim("mul", i, abs(cut.step)))


def sliced(cx: ArrayContext, array: ArrayValue, part: Slice, name: str) -> ArrayValue:
    if (part.start, part.stop, part.step) == (None, None, None):
        return array
    length, position = checked_slice(cx, part, array.length, name)
    return view_of(array, tabulate(cx, length, lambda i: array.get(position(i))))


def view_of(base: ArrayValue, array: ArrayValue) -> ArrayValue:
    """Notes that NumPy would make `array` without copying `base`."""
    return replace(array, bases=base.bases)


def part_of(cx: ArrayContext, length: Operand, whole: Operand) -> Operand:
    """Records that `length` lies between 0 and `whole`, and gives it as a size."""
    return length if length is whole else assume_size(cx, simplest(cx, length), whole)
