"""Indexing and slicing of tuples."""

from __future__ import annotations

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Slice, Tuple
from lanewise.frontend.python.numbers.conversions import constant_int
from lanewise.frontend.python.types.joins import choose
from lanewise.frontend.python.types.subscripts import offset_in
from lanewise.ir.nodes import Formatted
from lanewise.ir.types import i64
from lanewise.ir.values import Constant


def tuple_item(cx: TypingContext, owner: Tuple, index: FrontValue) -> FrontValue:
    items = owner.items
    if isinstance(index, Slice):
        parts = (index.start, index.stop, index.step)
        start, stop, step = (None if part is None else constant_int(cx, part, "a slice's bound") for part in parts)
        if step == 0:
            raise cx.refuse("unsupported", "a slice's step cannot be 0")
        return Tuple(items[start:stop:step])
    position = offset_in(cx, index, Constant(i64, len(items)))
    if isinstance(position, Constant) or not items:
        if not (isinstance(position, Constant) and 0 <= position.value < len(items)):
            raise cx.refuse("out-of-bounds", f"this index is outside {owner.describe()}")
        return items[int(position.value)]
    message = ("reads item ", Formatted(position), f" of {owner.describe()}")
    cx.check("out-of-bounds", [cx.prim("in_range", position, len(items))], message)
    chosen = items[-1]
    for k in reversed(range(len(items) - 1)):
        chosen = choose(cx, cx.prim("eq", position, k), items[k], chosen)
    return chosen
