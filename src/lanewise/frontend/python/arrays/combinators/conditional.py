"""Reads one of two elements by a condition, without loading the other, whose index may be out of bounds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.arrays.core.context import LOOP_COST, ArrayContext
from lanewise.frontend.python.arrays.core.lazy import lazy
from lanewise.frontend.python.arrays.core.pull import PullArray
from lanewise.frontend.python.core.values import FrontValue, Number, Tuple
from lanewise.frontend.python.types.joins import choose
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE, Constant, Operand, constant

Side = Callable[[], FrontValue]
_MAX_GUARDED_COST = 16
"""Up to this cost, both sides are computed under guards. Above it, a branch is cheaper."""


def select_element(
    cx: ArrayContext, condition: Operand, then: Side, otherwise: Side, like: FrontValue, cost: int
) -> FrontValue:
    """Gives `then()` if `condition` holds, and else `otherwise()`.

    `like` is a sample of both sides, and `cost` is the larger of their costs. A choice between rows becomes a row of
    choices between their elements.
    """

    def select_part(part: Callable[[FrontValue], FrontValue], sample: FrontValue) -> FrontValue:
        return select_element(cx, condition, lambda: part(then()), lambda: part(otherwise()), sample, cost)

    if isinstance(condition, Constant):
        return then() if condition.value else otherwise()
    if isinstance(like, PullArray):
        return lazy(cx, like.length, lambda i: select_part(lambda side: PullArray.of(side).get(i), like.like))
    if like.holds_arrays:
        return Tuple(tuple(select_part(partial(_item, k), sample) for k, sample in enumerate(like.parts)))
    if cost > _MAX_GUARDED_COST:
        return cx.branch(condition, then, otherwise)
    return choose(cx, condition, _guarded(cx, condition, then), _guarded(cx, cx.prim("not", condition), otherwise))


def _item(k: int, value: FrontValue) -> FrontValue:
    return value.parts[k]


def _guarded(cx: ArrayContext, condition: Operand, side: Side) -> FrontValue:
    """Emits `side`, whose value matters only if `condition` holds.

    Arithmetic cannot fail, so if `side` has only arithmetic and loads, guards on the loads are enough. Anything else
    gets a branch.
    """
    with cx.nested() as region:
        value = side()

    def typed_side() -> FrontValue:
        cx.absorb(region)
        return value

    if not all(isinstance(item, n.Prim | n.Load) for item in region.items):
        return cx.branch(condition, typed_side, lambda: _zero_like(value))
    # The operations are copied and the region stays closed, so that no later read reuses a guarded load.
    for op in region.finish_ops():
        if isinstance(op, n.Load):
            op = replace(op, place=replace(op.place, guard=cx.prim("and", op.place.guard, condition)))
        cx.add(op)
    return value


def _zero_like(like: FrontValue) -> FrontValue:
    if isinstance(like, Number):
        return replace(like, operand=constant(like.type, 0))
    return like.with_parts(map(_zero_like, like.parts))


def element_if(cx: ArrayContext, array: PullArray, index: Operand, inside: Operand) -> FrontValue:
    """Reads `array[index]`, where `inside` tells at run time whether the index is within bounds."""
    if inside == TRUE or not cx.nest or array.like.holds_arrays or array.cost >= LOOP_COST:
        cx.exit_unless(inside)
        return array.get(index)
    return _guarded(cx, inside, lambda: array.get(index))
