"""Emits a sweep from Python functions that each type one part of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.frontend.python.arrays.context import SWEEP_COST, ArrayContext, Level, WayOut
from lanewise.frontend.python.arrays.lengths import hoisted, vouched
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.ir import nodes as n
from lanewise.ir.sweeps import Fragment, Order, Sweep, SweepLabel
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Operand, Value, constant

Part = Callable[..., Sequence[Operand] | None]


def fragment(cx: ArrayContext, length: Operand | None, types: Sequence[Scalar], body: Part) -> Fragment:
    """With a `length`, the first parameter is an index below it. Without, this is an operator."""
    params, way_out = [Value(scalar) for scalar in types], WayOut()
    level = Level(None, constant(i64, 0))
    if length is not None:
        params.insert(0, Value(i64, "i"))
        level, cx.limits[params[0]] = Level(params[0], length), ("max", [length])
    host = cx.host if cx.nest else cx.region
    with cx.changed(nest=(*cx.nest, level), host=host, way_out=way_out), cx.repeating(), cx.nested() as region:
        cx.adopt(params)
        results = tuple(body(*params) or ())
    way_out.values = tuple(constant(result.type, 0) for result in results)
    ops = region.finish_ops()
    if not way_out.is_used:
        return Fragment(tuple(params), ops, results)
    outer = tuple(Value(result.type) for result in results)
    scope = n.Scope(cx.span, outer, way_out.label, n.Region(ops, n.Leave(cx.span, way_out.label, results)))
    return Fragment(tuple(params), (scope,), outer)


def sweep(
    cx: ArrayContext,
    length: Operand,
    element: Part,
    identity: Sequence[Operand] = (),
    operator: Fragment | None = None,
    order: Order = "any",
    sink: Part | None = None,
) -> tuple[Value, ...]:
    """Gives the total. The parts are those of `Sweep`."""
    types = [start.type for start in identity]
    parts = fragment(cx, length, (), element), fragment(cx, length, types * 2, sink) if sink else Fragment()
    label = SweepLabel(size=poly_of(cx, length), order=order)
    results = tuple(Value(scalar) for scalar in types)
    length = _known_to_the_host(cx, length)
    made = Sweep(cx.span, label, length, parts[0], tuple(identity), operator or Fragment(), parts[1], results)
    cx.add(made.loop())
    cx.cost += SWEEP_COST
    return results


def each(cx: ArrayContext, length: Operand, body: Callable[[Operand], Any]) -> None:
    def element(index: Operand) -> None:
        body(index)

    sweep(cx, length, element)


def _known_to_the_host(cx: ArrayContext, length: Operand) -> Operand:
    """The host can spread a nest over threads only as far as it knows the lengths."""
    if not cx.nest or cx.is_probing:
        return length
    with cx.on_host():
        found = hoisted(cx, length)
        return length if found is None else found if found in cx.naturals else vouched(cx, found)
