"""Horizontal fusion: merges independent maps and reductions of one length into one loop.

Vertical fusion, of a producer into its consumer, has already happened in the front end.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.builder import Builder
from lanewise.ir.effects import effects_of
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import Buffer, Value
from lanewise.ir.walk import walk_ops
from lanewise.lower.arrays.dependencies import Dependencies, is_parallel_loop, leaves_early

_MAX_TOTALS = 16
"""The most scalars that a fused loop may reduce. More would not stay in registers."""


def fuse(ops: Sequence[n.Op], handles: Mapping[Buffer, Value]) -> tuple[n.Op, ...]:
    done, pending = list[n.Op](), list(ops)
    while pending:
        first = pending.pop(0)
        if (rearranged := _fused_with_later(first, pending, handles)) is not None:
            pending = rearranged
        elif loop := ParallelLoop.of(first):
            done.append(replace(loop, element=replace(loop.element, ops=fuse(loop.element.ops, handles))).to_op())
        else:
            done.append(map_regions(first, lambda region: n.Region(fuse(region.ops, handles), region.exit)))
    return tuple(done)


def _fused_with_later(first: n.Op, later: Sequence[n.Op], handles: Mapping[Buffer, Value]) -> list[n.Op] | None:
    """Fuses `first` with the next loop in `later` that allows it, and gives the reordered operations, or None.

    What lies between the two moves after the fused loop if it depends on `first`, and else goes before it.
    """
    if (loop := ParallelLoop.of(first)) is None or loop.sink.ops:
        return None
    delayed = Dependencies.of(first, handles)
    before, after = list[n.Op](), list[n.Op]()
    for position, op in enumerate(later):
        effects = Dependencies.of(op, handles)
        must_follow = effects.must_follow(delayed)
        if not must_follow and (other := ParallelLoop.of(op)) is not None and _can_fuse(loop, other):
            return [*before, _fused(loop, other).to_op(), *after, *later[position + 1 :]]
        # Later code may rely on a check without reading its result, so nothing that can fail or print is delayed.
        if leaves_early(op) or (must_follow and any(map(_is_observable, walk_ops([op])))):
            return None
        (after if must_follow else before).append(op)
        if must_follow:
            delayed.reads.update(effects.reads)
            delayed.writes.update(effects.writes)
    return None


def _is_observable(op: n.Op) -> bool:
    """Whether `op` has an effect beyond memory, such as a failure. That a loop may never end does not count."""
    return effects_of(op).other and not isinstance(op, n.Loop)


def _can_fuse(a: ParallelLoop, b: ParallelLoop) -> bool:
    if b.sink.ops or a.label.size != b.label.size or len(a.identity) + len(b.identity) > _MAX_TOTALS:
        return False
    a_nests, b_nests = (any(map(is_parallel_loop, walk_ops(loop.element.ops))) for loop in (a, b))
    return a_nests == b_nests and (not a_nests or bool(a.identity) == bool(b.identity))


def _fused(a: ParallelLoop, b: ParallelLoop) -> ParallelLoop:
    element, operator = Builder(a.span), Builder(a.span)
    index = a.element.params[0]
    values = (*a.element.emit(element, index), *b.element.emit(element, index))
    identity = (*a.identity, *b.identity)
    left, right = ([Value(start.type) for start in identity] for _ in range(2))
    cut = len(a.identity)
    totals = a.operator.emit(operator, *left[:cut], *right[:cut])
    totals += b.operator.emit(operator, *left[cut:], *right[cut:])
    elements = Fragment((index,), tuple(element.ops), values)
    operators = Fragment((*left, *right), tuple(operator.ops), totals)
    label = a.label if a.label.order == "ordered" else b.label
    return ParallelLoop(a.span, label, a.length, elements, identity, operators, results=(*a.results, *b.results))
