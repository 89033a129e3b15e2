"""Asynchronous copies to shared memory. A copy becomes a load and a store for each scalar, both marked."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product

from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import NONE, FrontValue
from lanewise.frontend.python.numbers.conversions import constant_int
from lanewise.frontend.python.types.small.storage import outdate_copies
from lanewise.frontend.python.types.subscripts import ZERO, listed
from lanewise.frontend.python.types.views import ArrayView, ElementAccess
from lanewise.ir import nodes as n
from lanewise.ir.types import i64, scalars_of
from lanewise.ir.values import Constant, Operand, Value

_MAX_UNROLLED = 32
"""A copy of more elements than this is a loop."""
_WIDEST_BYTES = 16
_MAX_PENDING = 63


def _copy_async(cx: TypingContext, into: FrontValue, source: FrontValue) -> FrontValue:
    for given in (into, source):
        if not isinstance(given, ArrayView):
            message = f"`lw.copy_async` takes two views of arrays in memory, not {given.describe()}"
            raise cx.refuse("type-mismatch", message, "write slices, as in `lw.copy_async(s[t : t + 1], x[i : i + 1])`")
    assert isinstance(into, ArrayView) and isinstance(source, ArrayView)
    if any(buffer.space != "shared" for buffer in into.buffers):
        message = f"`lw.copy_async` copies to shared memory, and `{into.name}` is not in it"
        raise cx.refuse("type-mismatch", message, "the destination comes first; to other memory, assign")
    into.demand_writable(cx)
    if into.element != source.element:
        message = f"`lw.copy_async` cannot convert, but `{source.name}` holds {source.element}"
        raise cx.refuse("type-mismatch", f"{message} and `{into.name}` holds {into.element}", "assign instead")
    if source.deferred is not None:
        source.deferred.use()
    guard = cx.fold("and", into.valid, source.valid, _shapes_agree(cx, into, source))
    shape = [b if isinstance(b, Constant) else a for a, b in zip(into.shape, source.shape, strict=True)]
    _Copy(cx, into, source, guard).part([], shape)
    for buffer in into.buffers:
        outdate_copies(cx, buffer)
    return NONE


def _shapes_agree(cx: TypingContext, into: ArrayView, source: ArrayView) -> Operand:
    pairs = [(a, b) for a, b in zip(into.shape, source.shape, strict=False) if a != b]
    differ = any(isinstance(a, Constant) and isinstance(b, Constant) for a, b in pairs)
    if differ or len(into.shape) != len(source.shape):
        shapes = [", ".join(str(getattr(each, "value", "...")) for each in view.shape) for view in (source, into)]
        message = f"`{source.name}` has shape ({shapes[0]}), but `{into.name}` has shape ({shapes[1]})"
        raise cx.refuse("size-mismatch", message, "give `lw.copy_async` two views of one shape")
    given, wanted = (listed([(n.Formatted(length),) for length in view.shape]) for view in (source, into))
    shown = ("copies a view of shape (", *given, ") to one of shape (", *wanted, ")")
    return cx.check("size-mismatch", [cx.prim("eq", a, b) for a, b in pairs], shown)


class _Copy:
    """Both views are in bounds where `guard` holds, so no element needs a check of its own."""

    def __init__(self, cx: TypingContext, into: ArrayView, source: ArrayView, guard: Operand) -> None:
        self.cx, self.into, self.source, self.guard = cx, into, source, guard

    def part(self, index: Sequence[Operand], shape: Sequence[Operand]) -> None:
        """Copies the elements whose indices start with `index`. `shape` is that of the remaining axes."""
        cx, extents = self.cx, [int(length.value) for length in shape if isinstance(length, Constant)]
        if len(extents) == len(shape) and math.prod(extents) <= _MAX_UNROLLED:
            for rest in product(*map(range, extents)):
                self.element([*index, *(Constant(i64, at) for at in rest)])
        elif len(shape) > 1:
            self.loop(ZERO, shape[0], 1, lambda at: self.part([*index, at], shape[1:]))
        else:
            width = max(1, _WIDEST_BYTES // self.into.element.size)

            def piece(start: Operand) -> None:
                for offset in range(width):
                    self.element([*index, cx.prim("add", start, offset)])

            whole = cx.prim("mul", cx.prim("floordiv", shape[0], width), width)
            self.loop(ZERO, whole, width, piece)
            self.loop(whole, shape[0], 1, lambda at: self.element([*index, at]))

    def loop(self, start: Operand, stop: Operand, step: int, body: Callable[[Operand], None]) -> None:
        if start == stop:
            return
        cx, label, index = self.cx, n.Label(), Value(i64)
        with cx.nested() as region:
            cx.adopt([index])
            body(index)
            cx.end(n.Continue(cx.span, label))
        cx.add(n.For(cx.span, (), label, (), (), region.finish(), index, start, stop, Constant(i64, step)))

    def element(self, index: Sequence[Operand]) -> None:
        cx = self.cx
        for read, written in product(self.source.windows, self.into.windows):
            guard = cx.fold("and", self.guard, read.when, written.when)
            for field, inner in scalars_of(self.into.element):
                (source,), (into,) = (
                    ElementAccess([w], index, guard).places(cx, field, inner) for w in (read, written)
                )
                value = cx.add_value(n.Load, field.type, source, "" if source.buffer.space == "local" else "copy")
                cx.add(n.Store(cx.span, into, value, is_async=True))


def _commit_copies(cx: TypingContext) -> FrontValue:
    cx.add(n.CommitCopies(cx.span))
    return NONE


def _wait_copies(cx: TypingContext, pending: FrontValue | None = None) -> FrontValue:
    batches = 0 if pending is None else constant_int(cx, pending, "the number of pending batches")
    if not 0 <= batches <= _MAX_PENDING:
        raise cx.refuse("type-mismatch", f"from 0 to {_MAX_PENDING} batches may stay pending, not {batches}")
    cx.add(n.WaitCopies(cx.span, batches))
    return NONE


COPIES: dict[str, Implementation] = {
    "copy_async": _copy_async,
    "commit_copies": _commit_copies,
    "wait_copies": _wait_copies,
}
