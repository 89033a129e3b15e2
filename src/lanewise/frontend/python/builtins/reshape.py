"""`a.reshape(...)`. Splitting axes gives a view in NumPy whatever the strides, and so it does here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of, show_size
from lanewise.frontend.python.core.values import FrontValue, Tuple
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.frontend.python.types.small.arrays import ComplexArray, KernelArray, SmallArray, within_limit
from lanewise.frontend.python.types.small.joins import aliasing_copy
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand
from lanewise.logic.poly import Poly

_ONE, _REST = Constant(i64, 1), Constant(i64, -1)


def reshape(cx: TypingContext, a: KernelArray, *shape: FrontValue) -> FrontValue:
    if isinstance(a, ComplexArray) and any(not isinstance(each, Tuple) or each.items for each in shape):
        return a.with_parts(reshape(cx, part, *shape) for part in a.parts)
    lengths = _lengths(cx, a, shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape)
    old, new = ([poly_of(cx, length) for length in each] for each in (a.shape, lengths))
    steps = _split(cx, old, new) if new else None
    if steps is not None and isinstance(a, ArrayView):
        windows = []
        for window in a.windows:
            axes = tuple((window.pattern.axes[axis][0], window.pattern.axes[axis][1] * step) for axis, step in steps)
            windows.append(window._replace(pattern=window.pattern._replace(axes=axes)))
        return replace(a, name=f"{a.name}.reshape(...)", windows=tuple(windows), shape=lengths)
    if any(length.constant is None for length in (*old, *new)):
        cx.wants_constant(reduce(partial(cx.prim, "mul"), (*a.shape, *lengths)))
        message = "where a size is no constant, `reshape` can only split an axis into rows of constant size"
        raise cx.refuse("unsupported", message, "compute the index, as in `a[i * m + j]`, or reshape before the call")
    extents = tuple(length.constant or 0 for length in new)
    if steps is not None and isinstance(a, SmallArray):
        return replace(a, positions=a.positions.reshape(within_limit(cx, extents)))
    elements = a.elements(cx)
    return aliasing_copy(cx, a, list(elements.flat), extents, "`reshape`") if extents else elements.item()


def _lengths(cx: TypingContext, a: KernelArray, given: Sequence[FrontValue]) -> tuple[Operand, ...]:
    """The new shape, with -1 worked out."""
    written = [emit_as(cx, integer(cx, each, "a shape"), i64) for each in given]
    lengths, multiply = list(written), partial(cx.prim, "mul")
    if _REST in written:
        others = reduce(multiply, [_ONE, *(each for each in written if each != _REST)])
        if poly_of(cx, others).constant != 0:
            lengths[written.index(_REST)] = cx.prim("floordiv", reduce(multiply, a.shape), others)
    old, new = ([poly_of(cx, length) for length in each] for each in (a.shape, lengths))
    size, new_size = (reduce(Poly.__mul__, each, Poly.of(1)) for each in (old, new))
    if any((length.constant or 0) < 0 for length in new) or not equal_sizes(cx, size, new_size):
        cx.wants_constant(reduce(multiply, (*a.shape, *written)))
        have, wanted = (", ".join(show_size(poly_of(cx, length)) for length in each) for each in (a.shape, written))
        help = "say that the size divides, as `Array[f32, 3 * n]` or `requires=[n % 3 == 0]` does"
        message = f"an array of shape ({have}) cannot take shape ({wanted})"
        raise cx.refuse("size-mismatch", message, help if size.constant is None else "")
    return tuple(lengths)


def _split(cx: TypingContext, old: Sequence[Poly], new: Sequence[Poly]) -> list[tuple[int, int]] | None:
    """For each new axis, the old one that it is a part of, and its constant step there. None if there are none."""
    left = [axis for axis, length in enumerate(old) if length.constant != 1]
    steps, covered = list[tuple[int, int]](), Poly.of(1)
    for length in reversed(new):
        if length.constant == 1:
            steps.append((0, 0))
            continue
        if not left or covered.constant is None:
            return None
        steps.append((left[-1], covered.constant))
        covered *= length
        if equal_sizes(cx, covered, old[left[-1]]):
            left, covered = left[:-1], Poly.of(1)
    return None if left else steps[::-1]
