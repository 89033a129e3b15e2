"""What the library's combinators use beyond the language: memory that they fill themselves, and the order of keys."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.frontend.python.arrays.context import ArrayContext
from lanewise.frontend.python.arrays.indexing import element_at
from lanewise.frontend.python.arrays.lengths import vouched
from lanewise.frontend.python.arrays.pull import Pull
from lanewise.frontend.python.arrays.storage import Room, room_for
from lanewise.frontend.python.arrays.sweeps import each
from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import NONE, FrontValue, Number, Numeric
from lanewise.frontend.python.numbers.conversions import emit_as, natural, numeric, with_default_type
from lanewise.frontend.python.types.join_types import parts_of
from lanewise.ir.types import boolean, i32, i64
from lanewise.ir.values import FALSE, Operand
from lanewise.records import dataclass


@dataclass(frozen=True, eq=False)
class _Blank(FrontValue):
    """Takes `blank[i] = element` with no check, and then gives its `.contents`."""

    room: Room

    def describe(self) -> str:
        return "an array in the making"

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        self.room.put(emit_as(cx, numeric(cx, index, "an index"), i64), value)

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        return self.room.contents()


def _blank_like(cx: ArrayContext, array: Pull) -> FrontValue:
    return _Blank(room_for(cx, array))


def _each(cx: ArrayContext, count: Number, work: FrontValue) -> FrontValue:
    each(cx, vouched(cx, count.operand), lambda i: cx.call(work, [natural(i)]))
    return NONE


def _at(cx: ArrayContext, array: Pull, index: FrontValue) -> FrontValue:
    return element_at(cx, array, index, None)


def _scalars(cx: ArrayContext, key: FrontValue) -> Iterator[Operand]:
    if isinstance(key, Numeric):
        scalar = with_default_type(cx, key).operand
        yield cx.convert(scalar, i32 if scalar.type is boolean else scalar.type.computed)
    for part in parts_of(key):
        yield from _scalars(cx, part)


def _precedes(cx: ArrayContext, a: FrontValue, b: FrontValue) -> FrontValue:
    """Tuples and records compare part by part, and NaN comes last."""

    def less(x: Operand, y: Operand) -> Operand:
        if not x.type.is_float:
            return cx.prim("lt", x, y)
        return cx.prim("and", cx.prim("eq", x, x), cx.prim("not", cx.prim("ge", x, y)))

    result: Operand = FALSE
    for x, y in reversed(list(zip(_scalars(cx, a), _scalars(cx, b), strict=True))):
        result = cx.prim("or", less(x, y), cx.prim("and", cx.prim("not", less(y, x)), result))
    return Number(result)


PRIVATE: dict[str, Implementation] = {"_blank_like": _blank_like, "_each": _each, "_at": _at, "_precedes": _precedes}
