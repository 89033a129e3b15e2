"""The unchecked primitives that only `library/combinators.py` may call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lanewise.frontend.python.arrays.combinators.indexing import element_at
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import assume_size
from lanewise.frontend.python.arrays.core.parallel_loops import emit_map
from lanewise.frontend.python.arrays.core.pull import PullArray
from lanewise.frontend.python.arrays.core.storage import Storage, allocate_like
from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import NONE, FrontValue, Number, Numeric
from lanewise.frontend.python.numbers.conversions import emit_as, natural, numeric, with_default_type
from lanewise.ir.types import boolean, i32, i64
from lanewise.ir.values import FALSE, Operand


@dataclass(frozen=True, eq=False)
class _Uninitialised(FrontValue):
    """Uninitialised memory. `array[i] = element` writes it with no bounds check, and `.contents` reads it."""

    storage: Storage

    description = "an uninitialised array"

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        self.storage.put(emit_as(cx, numeric(cx, index, "an index"), i64), value)

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        return self.storage.contents()


def _empty_like(cx: ArrayContext, array: PullArray) -> FrontValue:
    return _Uninitialised(allocate_like(cx, array))


def _each(cx: ArrayContext, count: Number, work: FrontValue) -> FrontValue:
    emit_map(cx, assume_size(cx, count.operand), lambda i: cx.call(work, [natural(i)]))
    return NONE


def _at(cx: ArrayContext, array: PullArray, index: FrontValue) -> FrontValue:
    return element_at(cx, array, index, None)


def _scalars(cx: ArrayContext, key: FrontValue) -> Iterator[Operand]:
    if isinstance(key, Numeric):
        scalar = with_default_type(cx, key).operand
        yield cx.convert(scalar, i32 if scalar.type is boolean else scalar.type.computed)
    for part in key.parts:
        yield from _scalars(cx, part)


def _precedes(cx: ArrayContext, a: FrontValue, b: FrontValue) -> FrontValue:
    """The order of `lw.sort`: tuples and records compare lexicographically, and NaN comes last."""

    def less(x: Operand, y: Operand) -> Operand:
        if not x.type.is_float:
            return cx.prim("lt", x, y)
        return cx.prim("and", cx.prim("eq", x, x), cx.prim("not", cx.prim("ge", x, y)))

    result: Operand = FALSE
    for x, y in reversed(list(zip(_scalars(cx, a), _scalars(cx, b), strict=True))):
        result = cx.prim("or", less(x, y), cx.prim("and", cx.prim("not", less(y, x)), result))
    return Number(result)


PRIMITIVES: dict[str, Implementation] = {"_empty_like": _empty_like, "_each": _each, "_at": _at, "_precedes": _precedes}
