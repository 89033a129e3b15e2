"""`warp.mma`, `warp.load` and `warp.store`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import poly_of, show_size
from lanewise.frontend.python.core.values import NONE, FrontValue, Number
from lanewise.frontend.python.numbers.conversions import implicitly
from lanewise.frontend.python.types.fragments import Fragment, demand_shape, emit
from lanewise.frontend.python.types.small.storage import outdate_copies
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir import nodes as n
from lanewise.ir.matrices import ACCUMULATORS, DEPTH
from lanewise.ir.types import Scalar, boolean, fields_of
from lanewise.ir.values import TRUE


def mma(cx: TypingContext, a: FrontValue, b: FrontValue, acc: FrontValue) -> FrontValue:
    if (chosen := _for_each_window(cx, mma, a, b, acc)) is not None:
        return chosen
    left, right = (it.matrix if isinstance(it, Fragment) else _view(cx, it, "a factor of `mma`") for it in (a, b))
    if not isinstance(acc, Fragment):
        message = f"the accumulator of `mma` must be a fragment, not {acc.describe()}"
        raise cx.refuse("type-mismatch", message, "`lw.fragment(f32, 16, 8)` gives zeros, and `warp.load(view)` a view")
    if left.type is not right.type or left.type not in ACCUMULATORS:
        known = ", ".join(map(str, ACCUMULATORS))
        message = f"`mma` multiplies two matrices of one type among {known}, not {left.type} and {right.type}"
        raise cx.refuse("type-mismatch", message, "convert a fragment with `.astype`, which `warp.load(view)` also has")
    if acc.type is not (wanted := ACCUMULATORS[left.type]):
        message = f"products of {left.type} accumulate in {wanted}, but this is {acc.describe()}"
        raise cx.refuse("type-mismatch", message, f"start from `lw.fragment({wanted}, {acc.rows}, {acc.columns})`")
    if (left.columns, left.rows, right.columns) != (right.rows, acc.rows, acc.columns):
        shapes = [f"{it.rows} by {it.columns}" for it in (left, right, acc)]
        message = f"`mma` cannot add the product of {shapes[0]} and {shapes[1]} to {shapes[2]}"
        raise cx.refuse("size-mismatch", message, "it takes m by k, k by n, and m by n; `.T` transposes")
    if acc.columns == 1 or left.columns % DEPTH:
        message = f"`mma` needs multiples of 16, 8 and 16 for m, n and k, not {acc.rows}, {acc.columns} and "
        raise cx.refuse("size-mismatch", f"{message}{left.columns}", "pad the factors with zeros in shared memory")
    args = [scalar for it in (a, b, acc) if isinstance(it, Fragment) for scalar in it.scalars]
    return acc.with_parts(map(Number, emit(cx, "mma", [left, right, acc.matrix], args, "mma")))


def load(cx: TypingContext, view: FrontValue) -> FrontValue:
    if (chosen := _for_each_window(cx, load, view)) is not None:
        return chosen
    matrix = _view(cx, view, "the source of `load`")
    return Fragment(matrix.rows, matrix.columns, tuple(map(Number, emit(cx, "load_matrix", [matrix], (), "load"))))


def store(cx: TypingContext, view: FrontValue, fragment: FrontValue) -> FrontValue:
    if _for_each_window(cx, store, view, fragment) is not None:
        return NONE
    matrix = _view(cx, view, "the destination of `store`")
    assert isinstance(view, ArrayView)
    view.demand_writable(cx)
    if not isinstance(fragment, Fragment):
        raise cx.refuse("type-mismatch", f"`store` writes a fragment, not {fragment.describe()}")
    if (matrix.rows, matrix.columns) != (fragment.rows, fragment.columns):
        message = f"`{view.name}` is {matrix.rows} by {matrix.columns}, and cannot be given {fragment.describe()}"
        raise cx.refuse("size-mismatch", message)
    scalars = [implicitly(cx, item, matrix.type, f"an element of `{view.name}`") for item in fragment.items]
    emit(cx, "store_matrix", [matrix], scalars, "store")
    outdate_copies(cx, view.buffers[0])
    return NONE


def _for_each_window(cx: TypingContext, function: Callable[..., FrontValue], *args: FrontValue) -> FrontValue | None:
    """Branches on which buffer a view is of, where that is chosen at run time. None if every view has one buffer."""
    for position, view in enumerate(args):
        if isinstance(view, ArrayView) and len(view.windows) > 1:
            first, *others = view.windows
            sides = (
                partial(function, cx, *args[:position], replace(view, windows=windows), *args[position + 1 :])
                for windows in ((first._replace(when=TRUE),), tuple(others))
            )
            return cx.branch(first.when, next(sides), next(sides), lambda _: True)
    return None


def _view(cx: TypingContext, view: FrontValue, role: str) -> n.Matrix:
    """A view with one axis is a column."""
    if not isinstance(view, ArrayView) or len(view.shape) not in (1, 2) or view.buffers[0].space == "local":
        what = "an array of one thread" if len(getattr(view, "shape", ())) in (1, 2) else view.describe()
        raise cx.refuse("type-mismatch", f"{role} must be a matrix in shared or global memory, not {what}")
    ((pattern, starts, _),) = view.windows
    scalar = pattern.buffer.element
    if not isinstance(scalar, Scalar) or scalar is boolean or pattern.bounds or pattern.buffer in cx.viewed:
        message = f"{role} must be part of an array that is declared to hold plain numbers"
        raise cx.refuse("unsupported", message, "copy it to an `lw.shared` array of numbers first")
    rows, columns = (*_extents(cx, view, role), 1)[:2]
    demand_shape(cx, rows, columns, role)
    first = n.Place(pattern.buffer, starts, fields_of(scalar)[0], view.valid)
    return n.Matrix(rows, columns, scalar, first, (*pattern.axes, (0, 0))[:2])


def _extents(cx: TypingContext, view: ArrayView, role: str) -> Sequence[int]:
    polys = [poly_of(cx, length) for length in view.shape]
    for poly in polys:
        if poly.constant is None:
            size = "varies" if "#" in str(poly) else f"is `{show_size(poly)}`"
            message = f"{role} needs a constant shape, but a size of `{view.name}` {size}"
            raise cx.refuse("unsupported", message, "take a tile, as in `a[i : i + 16, j : j + 16]`")
    return [poly.constant or 0 for poly in polys]
