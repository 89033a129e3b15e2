"""Turns the function given to `reduce` or a scan into an `Operator`."""

from __future__ import annotations

from lanewise.diagnostics.diagnostic import Note
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue
from lanewise.frontend.python.types.data import as_untyped_as, computed_scalars, from_scalars
from lanewise.ir import nodes as n
from lanewise.ir.types import DataType, leaves_of
from lanewise.ir.values import Value
from lanewise.ir.walk import walk


def build_operator(
    cx: TypingContext, function: FrontValue, data: DataType, example: FrontValue
) -> n.Operator | n.NamedOperator:
    left, right = ([Value(leaf.computed) for leaf in leaves_of(data)] for _ in range(2))
    with cx.nested() as region:
        cx.adopt([*left, *right])
        sides = [as_untyped_as(example, from_scalars(cx, data, iter(side))) for side in (left, right)]
        result = cx.call(function, sides)
        cx.end(n.Yield(cx.span, tuple(computed_scalars(cx, result, data, "the operator's result"))))
    body = region.finish()
    for op in walk(body):
        if not _is_pure(op):
            notes = [Note(op.span, "this is more than computing")]
            raise cx.refuse("unsupported", "an operator must be pure", "compute its result from its arguments", notes)
    match body.ops, body.exit:
        case [n.Prim(op="add" | "min" | "max" | "and" | "or" | "xor" as named) as prim], n.Yield(values=[only]):
            if only is prim.result and len(left) == 1 and set(prim.args) == {*left, *right}:
                return named
    cx.has_operators = True
    return n.Operator((*left, *right), body)


def _is_pure(op: n.Op) -> bool:
    match op:
        case n.Load(place=place):
            return place.buffer.space == "local" or not place.buffer.writable
        case n.Store(place=place):
            return place.buffer.space == "local"
    return isinstance(op, n.Prim | n.Check | n.Clear | n.Coordinate | n.If | n.Loop | n.For | n.Scope)
