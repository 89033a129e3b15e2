"""Bounds the length of an array that is made inside a parallel loop, by something that is known before the loop.

One bound for all iterations may be far too large: a segment is only known to be no longer than the whole array. So the
code that computes a length from the outermost index is also run on its own beforehand, as a program slice. A scan of
those lengths then gives each iteration its own part of one buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import operands_of
from lanewise.lower.arrays.to_loops.builder import ZERO, LoopBuilder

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
    if by_iteration and _slice_of(cx, length) is not None:
        whole = bound_on(cx, length)
        return length if whole is None else Combined("min", (length, whole))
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


def foreseen_count(cx: LoopBuilder, length: Operand, flag: Callable[[Operand], Sequence[Operand]]) -> Operand:
    """How much room a filter needs. That is its length, unless the flags can be counted beforehand and that pays.

    It does if the iterations all filter the same array. Rows of a matrix need no more room than that matrix has.
    """
    if len(cx.nest) != 1 or not cx.nest[0].index or isinstance(length, Constant) or not cx.is_invariant(length):
        return length
    with cx.nested():
        count, element = Value(i64), cx.fragment(length, (), flag)
    cx.adopt([count])
    cx.counts[count], cx.upper_bounds[count] = (length, element), [length]
    sources = _slice_of(cx, count)
    loads = [op for op in sources or () if isinstance(op, n.Load)]
    reads_rows = any(sum(isinstance(index, Value) for index in op.place.indices) > 1 for op in loads)
    return length if sources is None or reads_rows else count


def counts_flags(cx: LoopBuilder, bound: Bound) -> bool:
    """Whether evaluating it runs a parallel loop."""
    return any(operand in cx.counts for operand in _operands_in(bound))


def _slice_of(cx: LoopBuilder, length: Value) -> list[n.Op] | None:
    """What it is computed by, if that is only arithmetic on the outermost index, and loads from the host's arrays."""
    pending: list[Operand] = [length]
    seen, ops = {cx.nest[0].index}, list[n.Op]()
    while pending and len(seen) < _MAX_SLICE:
        value = pending.pop()
        if isinstance(value, Value) and value not in seen and not cx.is_on_host(value):
            seen.add(value)
            if value in cx.counts:
                seen.update(cx.counts[value][1].params)
                pending += cx.counts[value][1].results
                continue
            op = cx.prims.get(value) or cx.reads.get(value)
            if op is None or (isinstance(op, n.Load) and op.place.buffer not in cx.shapes):
                return None
            # A Python float may yet be narrowed, and a copy might then round differently.
            if isinstance(op, n.Prim) and op.relaxed:
                return None
            ops.append(op)
            pending += op.conditions if isinstance(op, n.Check) else operands_of(op)
    return None if pending else ops


def evaluate(cx: LoopBuilder, bound: Bound, values: dict[Operand, Operand]) -> Operand:
    """Emits a bound at the current position. `values` has what stands for the outermost index there."""
    if isinstance(bound, Combined):
        return cx.fold(bound.op, *(evaluate(cx, part, values) for part in bound.parts))
    found = _sliced(cx, bound, values)
    return found if found in cx.naturals else cx.prim("max", found, 0)


def _sliced(cx: LoopBuilder, value: Operand, values: dict[Operand, Operand]) -> Operand:
    if value not in values and isinstance(value, Value) and value in cx.counts:
        length, flag = cx.counts[value]
        add = cx.fragment(None, [i64, i64], lambda a, b: [cx.prim("add", a, b)])
        (values[value],) = cx.parallel_loop(
            _sliced(cx, length, values),
            lambda j: [_sliced(cx, flag.results[0], values | {flag.params[0]: j})],
            [ZERO],
            add,
        )
    elif value not in values and isinstance(value, Value) and not cx.is_on_host(value):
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
