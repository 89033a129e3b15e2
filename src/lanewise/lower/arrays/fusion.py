"""Horizontal fusion: merges independent maps and reductions of one length into one loop.

Vertical fusion, of a producer into its consumer, has already happened in `to_loops/`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.builder import Builder
from lanewise.ir.effects import effects_of
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import Buffer, Value
from lanewise.ir.walk import walk_ops
from lanewise.lower.arrays.dependencies import Dependencies, accesses_in, is_parallel_loop, leaves_early

_MAX_TOTALS = 16
"""The most scalars that a fused loop may reduce. More would not stay in registers."""
_MAX_LOOKAHEAD = 32
"""How many later loops are tried as a partner. Trying all would take quadratic time."""


def fuse(
    ops: Sequence[n.Op], handles: Mapping[Buffer, Value], overwritten: Set[Buffer] = frozenset()
) -> tuple[n.Op, ...]:
    """Nothing is moved across a write to one of `overwritten`, whose memory may have other handles."""

    def described(op: n.Op) -> _Described:
        is_barrier = leaves_early(op) or any(writes and it in overwritten for it, writes in accesses_in([op]))
        is_observable = any(map(_is_observable, walk_ops([op])))
        return _Described(op, ParallelLoop.of(op), Dependencies.of(op, handles), is_barrier, is_observable)

    def within(region: n.Region) -> n.Region:
        return n.Region(fuse(region.ops, handles, overwritten), region.exit)

    if not any(map(is_parallel_loop, ops)):
        return tuple(map_regions(op, within) for op in ops)
    done, pending = list[n.Op](), deque(map(described, ops))
    while pending:
        first = pending.popleft()
        if first.loop is None:
            done.append(map_regions(first.op, within))
        elif (found := _partner(first, pending)) is not None:
            before, other, after = found
            for _ in range(len(before) + 1 + len(after)):
                pending.popleft()
            pending.extendleft(reversed([*before, described(fused(first.loop, other).to_op()), *after]))
        else:
            element = replace(first.loop.element, ops=fuse(first.loop.element.ops, handles))
            done.append(replace(first.loop, element=element).to_op())
    return tuple(done)


class _Described(NamedTuple):
    op: n.Op
    loop: ParallelLoop | None
    effects: Dependencies
    is_barrier: bool
    is_observable: bool


def _partner(
    first: _Described, later: Iterable[_Described]
) -> tuple[list[_Described], ParallelLoop, list[_Described]] | None:
    """The next loop in `later` that `first` can be fused with, between what must go before them and what after.

    What lies between the two moves after the fused loop if it depends on `first`, and else goes before it.
    """
    if first.loop is None or first.loop.sink.ops:
        return None
    delayed = Dependencies(set(first.effects.reads), set(first.effects.writes))
    before, after, loops = list[_Described](), list[_Described](), 0
    for it in later:
        must_follow = it.effects.must_follow(delayed)
        loops += it.loop is not None
        # Later code may rely on a check without reading its result, so nothing that can fail or print is delayed.
        if it.is_barrier or (must_follow and it.is_observable) or loops > _MAX_LOOKAHEAD:
            return None
        if not must_follow and it.loop is not None and can_fuse(first.loop, it.loop):
            return before, it.loop, after
        (after if must_follow else before).append(it)
        if must_follow:
            delayed.reads.update(it.effects.reads)
            delayed.writes.update(it.effects.writes)
    return None


def _is_observable(op: n.Op) -> bool:
    """Whether `op` has an effect beyond memory, such as a failure. That a loop may never end does not count."""
    return effects_of(op).other and not isinstance(op, n.Loop)


def can_fuse(a: ParallelLoop, b: ParallelLoop) -> bool:
    if b.sink.ops or a.label.size != b.label.size or len(a.identity) + len(b.identity) > _MAX_TOTALS:
        return False
    a_nests, b_nests = (any(map(is_parallel_loop, walk_ops(loop.element.ops))) for loop in (a, b))
    return a_nests == b_nests and (not a_nests or bool(a.identity) == bool(b.identity))


def fused(a: ParallelLoop, b: ParallelLoop) -> ParallelLoop:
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
