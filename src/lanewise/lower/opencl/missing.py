"""Replaces the operations that OpenCL C 1.2 has no spelling for."""

from __future__ import annotations

from dataclasses import replace

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import f32, fields_of, i32, i64
from lanewise.ir.values import Constant, Value, constant
from lanewise.ir.walk import contains
from lanewise.lower.opencl.variables import variable


def replace_missing(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.Prefetch | n.Sleep | n.Clear | n.Clock | n.Atomic):
        return kernel
    ticks = variable("ticks", i64, kernel.span)

    def change(op: n.Op) -> Replacement | None:
        match op:
            case n.Prefetch() | n.Sleep():
                return (), ()
            case n.Clear():
                return [_zeroing(op.span, n.Place(op.buffer, (), field)) for field in fields_of(op.buffer.element)], ()
            case n.Atomic(op="add") if op.result.type.bits == 16:
                return [_adding_by_swaps(op)], (op.result,)
            case n.Clock():
                # There is no clock, so each reading is one tick.
                builder = Builder(op.span)
                now = builder.prim("add", builder.load(ticks), 1)
                return [*builder.ops, n.Store(op.span, ticks, now)], (now,)
        return None

    start = [n.Store(kernel.span, ticks, Constant(i64, 0))] * contains(kernel.body, n.Clock)
    body = rewrite(kernel.body, change)
    return replace(kernel, body=n.Region((*start, *body.ops), body.exit))


def _adding_by_swaps(op: n.Atomic) -> n.Op:
    label, half, out = n.Label("retry"), op.result.type, Builder(op.span)
    guess = Value(half)
    total = out.prim("add", out.convert(guess, f32), out.convert(op.args[0], f32))
    old = out.add_value(n.Atomic, half, "cas", op.place, (guess, out.convert(total, half)))
    bits = [out.convert(out.prim("bitcast", each, to=half.unsigned), i32) for each in (old, guess)]
    out.add_if(out.prim("eq", *bits), exit=n.Break(op.span, label, (old,)))
    body = n.Region(tuple(out.ops), n.Continue(op.span, label, (old,)))
    return n.Loop(op.span, (op.result,), label, (guess,), (constant(half, 0),), body)


def _zeroing(span: Span, place: n.Place) -> n.Op:
    """A loop for each axis that `place` has no index for yet."""
    if len(place.indices) == len(place.shape):
        return n.Store(span, place, constant(place.field.type, 0))
    label, index = n.Label("clear"), Value(i32)
    body = n.Region((_zeroing(span, replace(place, indices=(*place.indices, index))),), n.Continue(span, label))
    bounds = (Constant(i32, bound) for bound in (0, place.constant_shape[len(place.indices)], 1))
    return n.For(span, (), label, (), (), body, index, *bounds)
