"""Bounds the length of an array that is made inside a parallel loop, by something that is known before the loop.

One bound for all iterations may be far too large: a segment is only known to be no longer than the whole array. So the
code that computes a length from the outermost index is also run on its own beforehand, as a program slice. A scan of
those lengths then gives each iteration its own part of one buffer.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import operands_of
from lanewise.lower.arrays.to_loops.builder import LoopBuilder

_MAX_SLICE = 200


class Combined(NamedTuple):
    op: str
    parts: tuple[Bound, ...]


Bound = Operand | Combined
"""An expression that is never negative, and no less than some length. An operand stands for its maximum with 0."""


def bound_on(cx: LoopBuilder, length: Operand, *, by_iteration: bool = False) -> Bound | None:
    """With `by_iteration`, the bound may depend on the outermost index. It is then never above the one without."""
    if cx.is_invariant(length):
        return length
    assert isinstance(length, Value)
    if by_iteration and _can_slice(cx, length):
        whole = bound_on(cx, length)
        return whole and Combined("min", (length, whole))
    prim = cx.prims.get(length)
    if length in cx.upper_bounds:
        op, parts = "max", cx.upper_bounds[length]
    elif prim is not None and prim.op == "select":
        op, parts = "max", prim.args[1:]
    elif prim is not None and (prim.op in ("add", "max", "min") or (prim.op == "mul" and _are_sizes(cx, prim))):
        op, parts = prim.op, prim.args
    else:
        return None
    bounds = [bound for part in parts if (bound := bound_on(cx, part, by_iteration=by_iteration)) is not None]
    if not bounds or (len(bounds) < len(parts) and op != "min"):
        return None
    return bounds[0] if len(bounds) == 1 else Combined(op, tuple(bounds))


def _are_sizes(cx: LoopBuilder, prim: n.Prim) -> bool:
    return all(arg.value >= 0 if isinstance(arg, Constant) else arg in cx.naturals for arg in prim.args)


def varies(cx: LoopBuilder, bound: Bound) -> bool:
    return not all(map(cx.is_invariant, _operands_in(bound)))


def _operands_in(bound: Bound) -> Iterator[Operand]:
    if isinstance(bound, Combined):
        for part in bound.parts:
            yield from _operands_in(part)
    else:
        yield bound


def _can_slice(cx: LoopBuilder, length: Value) -> bool:
    """Whether it is made of the outermost index, arithmetic and loads from the host's arrays."""
    pending: list[Operand] = [length]
    seen: set[Operand] = set()
    while pending and len(seen) < _MAX_SLICE:
        value = pending.pop()
        if isinstance(value, Value) and value not in seen and not cx.is_on_host(value):
            seen.add(value)
            op = cx.prims.get(value) or cx.reads.get(value)
            if op is not None and (not isinstance(op, n.Load) or op.place.buffer in cx.shapes):
                pending += op.conditions if isinstance(op, n.Check) else operands_of(op)
            elif value is not cx.nest[0].index:
                return False
    return not pending


def evaluate(cx: LoopBuilder, bound: Bound, values: dict[Operand, Operand]) -> Operand:
    """Emits a bound at the current position. `values` has what stands for the outermost index there."""
    if isinstance(bound, Combined):
        return cx.fold(bound.op, *(evaluate(cx, part, values) for part in bound.parts))
    found = _sliced(cx, bound, values)
    return found if found in cx.naturals else cx.prim("max", found, 0)


def _sliced(cx: LoopBuilder, value: Operand, values: dict[Operand, Operand]) -> Operand:
    if value not in values and isinstance(value, Value) and not cx.is_on_host(value):
        op = cx.prims.get(value) or cx.reads[value]
        args = [_sliced(cx, it, values) for it in (op.conditions if isinstance(op, n.Check) else operands_of(op))]
        if isinstance(op, n.Prim):
            values[value] = cx.prim(op.op, *args, to=value.type)
        elif isinstance(op, n.Check):
            values[value] = cx.fold("and", TRUE, *args)
        else:
            # The slice leaves out the branches and checks that kept this load within bounds.
            (*indices, guard), place = args, op.place
            extents = (*cx.shapes[place.buffer], *(axis.extent for axis in place.field.axes))
            inside = (cx.prim("in_range", *pair) for pair in zip(indices, extents, strict=True))
            values[value] = cx.load(n.Place(place.buffer, tuple(indices), place.field, cx.fold("and", guard, *inside)))
    return values.get(value, value)
