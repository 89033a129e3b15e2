"""Loop rotation: a step's reduction of the arrays that it is given joins the map that made them, one step earlier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import ParallelLoop
from lanewise.ir.rewrite import with_buffers
from lanewise.ir.values import TRUE, Buffer, Operand, Value
from lanewise.ir.walk import defined_in, walk_ops
from lanewise.lower.arrays.dependencies import accesses_in, read_in
from lanewise.lower.arrays.fusion import can_fuse, fused


def with_totals_ahead(
    handles: Mapping[Buffer, Value], loop: n.For, initial: Mapping[Value, Buffer]
) -> tuple[list[n.Op], n.For]:
    """Gives the reductions of the `initial` arrays, and a loop that carries their totals after its own values.

    The loop has one `Continue`, and writes only new arrays. Its last step computes totals that nothing reads.
    """
    first: list[n.Op] = []
    for op in loop.body.ops:
        # Later code may rely on a check without reading its result.
        if any(isinstance(it, n.Check) for it in walk_ops([op])):
            break
        # An earlier rotation may have fused this loop with another.
        if any(op is it for it in loop.body.ops) and (found := _rotated(handles, loop, initial, op)):
            start, loop = found
            first.append(start)
    return first, loop


def _rotated(
    handles: Mapping[Buffer, Value], loop: n.For, initial: Mapping[Value, Buffer], op: n.Op
) -> tuple[n.Op, n.For] | None:
    exit, varying = loop.body.exit, defined_in([loop]) - defined_in([op])
    assert isinstance(exit, n.Continue)
    varying.update(handles[buffer] for buffer, writes in accesses_in(loop.body.ops) if writes)
    if (total := ParallelLoop.of(op)) is None or not total.identity or not varying.isdisjoint(read_in([op])):
        return None
    # Anything else might fail on the last step's arrays, which the program never reduces.
    if not all(isinstance(it, n.Prim | n.Load) for it in total.element.ops):
        return None
    if not all(isinstance(it, n.Prim) for it in total.operator.ops):
        return None
    places = [it.place for it in total.element.ops if isinstance(it, n.Load) and handles[it.place.buffer] in varying]
    if not places or any(it.indices != total.element.params or handles[it.buffer] not in initial for it in places):
        return None
    following = dict(zip(loop.params, exit.values, strict=True))

    def reading(buffers: Mapping[Buffer, Buffer]) -> ParallelLoop:
        ops = with_buffers(total.element.region(total.span), buffers).ops
        results = tuple(Value(it.type) for it in total.results)
        return replace(total, element=replace(total.element, ops=ops), results=results)

    for other in loop.body.ops:
        if (maker := ParallelLoop.of(other)) is None or not can_fuse(maker, total):
            continue
        stores = (it.place for it in maker.element.ops if isinstance(it, n.Store) and it.place.guard == TRUE)
        made: dict[Operand, Buffer] = {
            handles[it.buffer]: it.buffer for it in stores if it.indices == maker.element.params
        }
        if all(following[handles[it.buffer]] in made for it in places):
            start = reading({it.buffer: initial[handles[it.buffer]] for it in places})
            ahead = reading({it.buffer: made[following[handles[it.buffer]]] for it in places})
            ops = (fused(maker, ahead).to_op() if it is other else it for it in loop.body.ops if it is not op)
            return start.to_op(), replace(
                loop,
                params=(*loop.params, *total.results),
                inits=(*loop.inits, *start.results),
                results=(*loop.results, *(Value(it.type) for it in total.results)),
                body=n.Region(tuple(ops), replace(exit, values=(*exit.values, *ahead.results))),
            )
    return None
