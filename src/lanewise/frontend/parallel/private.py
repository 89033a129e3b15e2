"""What the library's combinators use beyond the language: memory that they fill themselves, and the order of keys."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.frontend.builtin import Handler
from lanewise.frontend.context import Context
from lanewise.frontend.conversions import emit_as, natural, numeric, settle
from lanewise.frontend.parallel.context import ArrayContext
from lanewise.frontend.parallel.indexing import element_at
from lanewise.frontend.parallel.lengths import vouched
from lanewise.frontend.parallel.pull import Pull
from lanewise.frontend.parallel.storage import Room, room_for
from lanewise.frontend.parallel.sweeps import each
from lanewise.frontend.shapes import parts_of
from lanewise.frontend.values import NONE, Number, Numeric, Thing
from lanewise.ir.types import boolean, i32, i64
from lanewise.ir.values import FALSE, Operand
from lanewise.records import dataclass


@dataclass(frozen=True, eq=False)
class _Blank(Thing):
    """Takes `blank[i] = element` with no check, and then gives its `.contents`."""

    room: Room

    def describe(self) -> str:
        return "an array in the making"

    def set_item(self, cx: Context, index: Thing, value: Thing) -> None:
        self.room.put(emit_as(cx, numeric(cx, index, "an index"), i64), value)

    def attribute(self, cx: Context, name: str) -> Thing:
        return self.room.contents()


def _blank_like(cx: ArrayContext, array: Pull) -> Thing:
    return _Blank(room_for(cx, array))


def _each(cx: ArrayContext, count: Number, work: Thing) -> Thing:
    each(cx, vouched(cx, count.operand), lambda i: cx.call(work, [natural(i)]))
    return NONE


def _at(cx: ArrayContext, array: Pull, index: Thing) -> Thing:
    return element_at(cx, array, index, None)


def _scalars(cx: ArrayContext, key: Thing) -> Iterator[Operand]:
    if isinstance(key, Numeric):
        scalar = settle(cx, key).operand
        yield cx.convert(scalar, i32 if scalar.type is boolean else scalar.type.computed)
    for part in parts_of(key):
        yield from _scalars(cx, part)


def _precedes(cx: ArrayContext, a: Thing, b: Thing) -> Thing:
    """Tuples and records compare part by part, and NaN comes last."""

    def less(x: Operand, y: Operand) -> Operand:
        if not x.type.is_float:
            return cx.prim("lt", x, y)
        return cx.prim("and", cx.prim("eq", x, x), cx.prim("not", cx.prim("ge", x, y)))

    result: Operand = FALSE
    for x, y in reversed(list(zip(_scalars(cx, a), _scalars(cx, b), strict=True))):
        result = cx.prim("or", less(x, y), cx.prim("and", cx.prim("not", less(y, x)), result))
    return Number(result)


PRIVATE: dict[str, Handler] = {"_blank_like": _blank_like, "_each": _each, "_at": _at, "_precedes": _precedes}
