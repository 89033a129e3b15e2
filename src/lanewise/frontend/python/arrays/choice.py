"""Reads one of two elements, by a condition, without touching the other's memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lanewise.frontend.python.arrays.context import LOOP_COST, ArrayContext
from lanewise.frontend.python.arrays.lazy import lazy
from lanewise.frontend.python.arrays.pull import Pull
from lanewise.frontend.python.core.values import FrontValue, Number, RecordValue, Tuple
from lanewise.frontend.python.types.join_types import holds_whole_arrays, parts_of, with_parts
from lanewise.frontend.python.types.joins import choose
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE, Constant, Operand, constant

Side = Callable[[], FrontValue]
_MAX_GUARDED_COST = 16


def either(
    cx: ArrayContext, condition: Operand, then: Side, otherwise: Side, like: FrontValue, cost: int
) -> FrontValue:
    """`like` has the rows that both sides have, and `cost` is the dearer side's. Rows are chosen element by element."""
    if isinstance(condition, Constant):
        return then() if condition.value else otherwise()
    if isinstance(like, Pull):
        inner = like.like

        def fetch(index: Operand) -> FrontValue:
            return either(cx, condition, lambda: _at(then(), index), lambda: _at(otherwise(), index), inner, cost)

        return lazy(cx, like.length, fetch)
    if holds_whole_arrays(like):

        def part(k: int, sample: FrontValue) -> FrontValue:
            return either(cx, condition, lambda: parts_of(then())[k], lambda: parts_of(otherwise())[k], sample, cost)

        return Tuple(tuple(part(k, sample) for k, sample in enumerate(parts_of(like))))
    if cost > _MAX_GUARDED_COST:
        return cx.branch(condition, then, otherwise)
    return choose(cx, condition, _guarded(cx, condition, then), _guarded(cx, cx.prim("not", condition), otherwise))


def _at(row: FrontValue, index: Operand) -> FrontValue:
    assert isinstance(row, Pull)
    return row.get(index)


def _guarded(cx: ArrayContext, condition: Operand, side: Side) -> FrontValue:
    """Arithmetic is total, so only what reads memory or can fail needs the condition. That leaves no branch."""
    with cx.nested() as region:
        value = side()

    def typed_side() -> FrontValue:
        cx.absorb(region)
        return value

    if not all(isinstance(item, n.Prim | n.Load) for item in region.items):
        return cx.branch(condition, typed_side, lambda: _zero_like(value))
    # The region stays closed, so that nothing that was read under the condition is taken for read without it.
    for op in region.finish_ops():
        if isinstance(op, n.Load):
            op = replace(op, place=replace(op.place, guard=cx.prim("and", op.place.guard, condition)))
        cx.add(op)
    return value


def _zero_like(like: FrontValue) -> FrontValue:
    if isinstance(like, Tuple | RecordValue):
        return with_parts(like, [_zero_like(part) for part in parts_of(like)])
    return replace(like, operand=constant(like.type, 0)) if isinstance(like, Number) else like


def element_if(cx: ArrayContext, array: Pull, index: Operand, inside: Operand) -> FrontValue:
    """The element at an index that is known to be within the length only where `inside`."""
    if inside == TRUE or not cx.nest or holds_whole_arrays(array.like) or array.cost >= LOOP_COST:
        cx.insist(inside)
        return array.get(index)
    return _guarded(cx, inside, lambda: array.get(index))
