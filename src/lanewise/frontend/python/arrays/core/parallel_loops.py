"""Emits a `ParallelLoop` from Python callbacks, each of which types one of its parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.frontend.python.arrays.core.context import PARALLEL_LOOP_COST, ArrayContext, FailureExit, NestLevel
from lanewise.frontend.python.arrays.core.lengths import assume_size, hoisted
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, Order, ParallelLabel, ParallelLoop
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Operand, Value, constant

Part = Callable[..., Sequence[Operand] | None]


def fragment(cx: ArrayContext, length: Operand | None, types: Sequence[Scalar], body: Part) -> Fragment:
    """Types `body` as one part of a parallel loop, with parameters of these `types`.

    With a `length`, an index below that length comes first. With None, the part is an operator, which has no index.
    """
    params, failure_exit = [Value(scalar) for scalar in types], FailureExit()
    level = NestLevel(None, constant(i64, 0))
    if length is not None:
        params.insert(0, Value(i64, "i"))
        level, cx.upper_bounds[params[0]] = NestLevel(params[0], length), ("max", [length])
    with cx.in_parallel_loop(level, failure_exit), cx.repeating(), cx.nested() as region:
        cx.adopt(params)
        results = tuple(body(*params) or ())
    failure_exit.values = tuple(constant(result.type, 0) for result in results)
    ops = region.finish_ops()
    if not failure_exit.is_used:
        return Fragment(tuple(params), ops, results)
    outer = tuple(Value(result.type) for result in results)
    scope = n.Scope(cx.span, outer, failure_exit.label, n.Region(ops, n.Leave(cx.span, failure_exit.label, results)))
    return Fragment(tuple(params), (scope,), outer)


def emit_loop(
    cx: ArrayContext,
    length: Operand,
    element: Part,
    identity: Sequence[Operand] = (),
    operator: Fragment | None = None,
    order: Order = "any",
    sink: Part | None = None,
) -> tuple[Value, ...]:
    """Emits a parallel loop, and gives its total. The parameters are the fields of `ParallelLoop`."""
    types = [start.type for start in identity]
    parts = fragment(cx, length, (), element), fragment(cx, length, types * 2, sink) if sink else Fragment()
    label = ParallelLabel(size=poly_of(cx, length), order=order)
    results = tuple(Value(scalar) for scalar in types)
    length = _hoisted_length(cx, length)
    made = ParallelLoop(cx.span, label, length, parts[0], tuple(identity), operator or Fragment(), parts[1], results)
    cx.add(made.to_op())
    cx.cost += PARALLEL_LOOP_COST
    return results


def emit_map(cx: ArrayContext, length: Operand, body: Callable[[Operand], Any]) -> None:
    """Emits a parallel loop with no total, which runs `body` for each index."""

    def element(index: Operand) -> None:
        body(index)

    emit_loop(cx, length, element)


def _hoisted_length(cx: ArrayContext, length: Operand) -> Operand:
    """Hoists an inner loop's length if possible, because the planner can use only lengths that the host knows."""
    if not cx.nest or cx.is_probing:
        return length
    with cx.on_host():
        found = hoisted(cx, length)
        return length if found is None else found if found in cx.naturals else assume_size(cx, found)
