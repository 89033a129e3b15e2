"""`x.at[i].set(v)` and its kin, which give `x` with a part changed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lanewise.frontend.python.arrays.combinators.data_dependent import hist, scatter, updated
from lanewise.frontend.python.arrays.combinators.indexing import (
    checked_offset,
    checked_slice,
    is_mask,
    parts_for,
    view_of,
)
from lanewise.frontend.python.arrays.combinators.maps import elementwise, is_one, rank_of
from lanewise.frontend.python.arrays.combinators.views import demand_like
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.joins import common_like
from lanewise.frontend.python.arrays.core.lengths import are_equal, mismatch, shown
from lanewise.frontend.python.arrays.core.scatter import for_each, scattered, store
from lanewise.frontend.python.arrays.core.tabulate import recast, tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, without_literals
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import NONE, FrontValue, Literal, Number, Numeric, Slice
from lanewise.frontend.python.numbers.arithmetic import apply, truth
from lanewise.frontend.python.types.annotations import conform
from lanewise.frontend.python.types.joins import choose
from lanewise.frontend.python.types.subscripts import WHOLE, ZERO
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant

_METHODS = {"set": None, "add": "add", "multiply": "mul", "min": "min", "max": "max"}
_MAX_SELECTED = 4
"""Inside a map, axes up to this long are unrolled."""
Position = Callable[[Operand], Operand]


@dataclass(frozen=True, eq=False)
class At(FrontValue):
    """The value of `x.at`, and with an `index` that of `x.at[index]`."""

    array: ArrayValue
    name: str
    index: FrontValue | None = None

    def describe(self) -> str:
        return f"`{self.name}.at`" if self.index is None else f"`{self.name}.at[...]`"

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        return replace(self, index=index) if self.index is None else super().item(cx, index)

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        if self.index is None or name not in _METHODS:
            help = f"write `{self.name}.at[i].set(v)`, or `add`, `multiply`, `min` or `max`"
            raise cx.refuse("unsupported", f"{self.describe()} has no `{name}`", help)
        return Builtin(f"{self.name}.at[...].{name}", partial(_update, self, _METHODS[name]))


def with_item(cx: ArrayContext, owner: FrontValue, name: str, index: FrontValue, value: FrontValue) -> FrontValue:
    """`owner` as `owner[index] = value` leaves it."""
    array = ArrayValue.of(owner)
    at, parts = At(array, name, index), parts_for(cx, array, index)
    is_unrolled = all((poly_of(cx, length).constant or math.inf) <= _MAX_SELECTED for length in array.shape)
    if cx.nest and is_unrolled and all(isinstance(part, Numeric) for part in parts):
        return view_of(array, _selected(cx, at, parts, value))
    return view_of(array, ArrayValue.of(_update(at, None, cx, value)))


def _selected(cx: ArrayContext, at: At, parts: Sequence[FrontValue], value: FrontValue) -> ArrayValue:
    """An update of an element or a row as a select for each element, which stays in registers."""
    offsets = []
    for part, length in zip(parts, at.array.shape, strict=False):
        offset, inside = checked_offset(cx, part, length, at.name, "updates")
        cx.require(inside)
        offsets.append(offset)
    array, value = _unified(cx, at, _broadcast(cx, value, at.array.shape[len(parts) :]))

    def changed(old: FrontValue, axis: int, is_there: Operand) -> FrontValue:
        if axis == len(offsets):
            return elementwise(cx, partial(choose, cx, is_there), [value, old], "an assignment")
        rows = ArrayValue.of(old)

        def row(i: Operand) -> FrontValue:
            return changed(rows.get(i), axis + 1, cx.prim("and", is_there, cx.prim("eq", i, offsets[axis])))

        return tabulate(cx, rows.length, row)

    return ArrayValue.of(changed(array, 0, TRUE))


def _update(at: At, op: str | None, cx: ArrayContext, values: FrontValue) -> FrontValue:
    assert at.index is not None
    array, parts = at.array, parts_for(cx, at.array, at.index)
    if NONE in parts or (len(parts) > 1 and any(isinstance(part, ArrayValue) for part in parts)):
        raise cx.refuse("unsupported", "`.at` takes integers and slices, or else one array of indices or one mask")
    if is_mask(parts[0]):
        return _at_mask(cx, at, parts[0], op, values)
    if isinstance(parts[0], ArrayValue):
        return _at_indices(cx, at, parts[0], op, values)
    axes: list[Operand | Position] = []
    shape: list[Operand] = []
    for part, whole in zip([*parts, *[WHOLE] * (len(array.shape) - len(parts))], array.shape, strict=True):
        if isinstance(part, Slice):
            length, position = checked_slice(cx, part, whole, at.name, "updates")
            axes.append(position)
            shape.append(length)
        else:
            offset, inside = checked_offset(cx, part, whole, at.name, "updates")
            axes.append(offset)
            cx.require(inside)
    values = _broadcast(cx, values, shape)
    if op is not None:
        values = elementwise(cx, partial(apply, cx, op), [_part(cx, array, axes, shape), values], "`.at`")
    array, values = _unified(cx, at, values)

    def write(targets: Sequence[Value], indices: Sequence[Operand], value: FrontValue) -> None:
        if len(indices) < len(shape):
            row = ArrayValue.of(value)
            return for_each(cx, row.length, lambda i: write(targets, [*indices, i], row.get(i)))
        remaining = iter(indices)
        return store(cx, targets, [axis(next(remaining)) if callable(axis) else axis for axis in axes], value)

    if not shape:
        return scattered(cx, array, Constant(i64, 1), lambda _, targets: write(targets, [], values))
    return scattered(cx, array, shape[0], lambda i, targets: write(targets, [i], ArrayValue.of(values).get(i)))


def _part(
    cx: ArrayContext, value: FrontValue, axes: Sequence[Operand | Position], shape: Sequence[Operand]
) -> FrontValue:
    """What an update replaces."""
    if not axes:
        return value
    array, axis = ArrayValue.of(value), axes[0]
    if not callable(axis):
        return _part(cx, array.get(axis), axes[1:], shape)
    position = axis
    return tabulate(cx, shape[0], lambda i: _part(cx, array.get(position(i)), axes[1:], shape[1:]))


def _broadcast(cx: ArrayContext, value: FrontValue, shape: Sequence[Operand]) -> FrontValue:
    if rank_of(value) > len(shape):
        part = f"has {len(shape)} dimensions" if shape else "is one element"
        raise cx.refuse("size-mismatch", f"the part to update {part}, but this is {value.describe()}")
    if not shape:
        return value
    if not isinstance(value, ArrayValue) or len(value.shape) < len(shape):
        return tabulate(cx, shape[0], lambda _: _broadcast(cx, value, shape[1:]))
    array, stretches = value, is_one(cx, value.length)
    if not stretches and not are_equal(cx, array.length, shape[0]):
        message = f"the part to update has size {shown(cx, shape[0])}, but this has size {shown(cx, array.length)}"
        raise mismatch(cx, message, shape[0], array)
    return tabulate(cx, shape[0], lambda i: _broadcast(cx, array.get(ZERO if stretches else i), shape[1:]))


def _unified(cx: ArrayContext, at: At, values: FrontValue) -> tuple[ArrayValue, FrontValue]:
    """Gives the array and the new values one type. That is the array's own, if it has a written one."""
    array, what = at.array, f"an element of `{at.name}`"
    if (element := array.element) is not None:
        values = elementwise(cx, lambda value: conform(cx, value, element, what), [values], what)
    given = values.innermost if isinstance(values, ArrayValue) else values
    if element is None:
        demand_like(cx, "`.at`", array.innermost, given)
    with cx.nested():
        like = without_literals(cx, common_like(cx, [array.innermost, tabulate(cx, ZERO, lambda _: given).like]))
    array = recast(cx, array, _with_innermost(array, like))
    return array, recast(cx, values, _with_innermost(values, like))


def _with_innermost(value: FrontValue, like: FrontValue) -> FrontValue:
    return replace(value, like=_with_innermost(value.like, like)) if isinstance(value, ArrayValue) else like


def _at_mask(cx: ArrayContext, at: At, mask: ArrayValue, op: str | None, value: FrontValue) -> FrontValue:
    rank = len(mask.shape)
    if rank_of(value) > len(at.array.shape) - rank:
        message = "with a mask, `.at` takes one value or one row for all of its places"
        raise cx.refuse("unsupported", message, "choose for each element, as `lw.where(x > 0, y, x)` does")
    for length, own in zip(mask.shape, at.array.shape, strict=False):
        if not are_equal(cx, length, own):
            message = f"the mask has size {shown(cx, length)}, but `{at.name}` has size {shown(cx, own)}"
            raise mismatch(cx, message, length, own)
    value = _broadcast(cx, value, at.array.shape[rank:])
    mask = ArrayValue.of(elementwise(cx, lambda flag: _broadcast(cx, flag, at.array.shape[rank:]), [mask], "a mask"))
    new = value if op is None else elementwise(cx, partial(apply, cx, op), [at.array, value], "`.at`")
    array, new = _unified(cx, at, new)
    return elementwise(cx, lambda flag, *sides: choose(cx, truth(cx, flag), *sides), [mask, new, array], "a mask")


def _at_indices(cx: ArrayContext, at: At, indices: ArrayValue, op: str | None, values: FrontValue) -> FrontValue:
    """As `lw.scatter` or `numpy.add.at`, but an index outside the array is an error."""
    if len(indices.shape) > 1:
        raise cx.refuse("unsupported", "`.at` takes a vector of indices", "use `lw.flatten`")

    def checked(i: Operand) -> FrontValue:
        return Number(checked_offset(cx, indices.get(i), at.array.length, at.name, "updates")[0])

    offsets = tabulate(cx, indices.length, checked)
    array, given = _unified(cx, at, _broadcast(cx, values, [indices.length, *at.array.shape[1:]]))
    new = ArrayValue.of(given)
    if op is None:
        return scatter(cx, array, offsets, new)
    # No atomic multiplies. In a derivative, an extreme that ties must leave the old element as the first.
    is_atomic = op == "add" or (op != "mul" and not cx.derivative_order)
    if is_atomic and isinstance(like := array.like, Number) and like.type.bits >= 32:
        array = replace(array, like=Number(like.operand, adapts=like.adapts))
        return updated(cx, array, offsets, [op], lambda i: [recast(cx, new.get(i), like).operand])
    combine = Builtin(op, lambda _, left, right: elementwise(cx, partial(apply, cx, op), [left, right], "`.at`"))
    identity = _broadcast(cx, _identity(op, array.innermost), array.shape[1:])
    totals = hist(cx, combine, identity, Number(array.length), offsets, new)
    return _unified(cx, at, elementwise(cx, partial(apply, cx, op), [array, totals], "`.at`"))[1]


def _identity(op: str, like: FrontValue) -> FrontValue:
    if op in ("add", "mul") or not isinstance(like, Number):
        return Literal(int(op == "mul"))
    low, high = (-math.inf, math.inf) if like.is_float else (like.type.lowest, like.type.highest)
    return Number(constant(like.type, low if op == "max" else high))
