"""Makes one pass of independent maps and reductions over one range. The frontend has fused producers into consumers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import map_regions
from lanewise.ir.sweeps import Fragment, Sweep
from lanewise.ir.values import Buffer, Value
from lanewise.lower.arrays.effects import Effects, is_sweep, leaves_early, within

_MAX_TOTALS = 16
"""More would not stay in registers."""


def fuse(ops: Sequence[n.Op], handles: Mapping[Buffer, Value]) -> tuple[n.Op, ...]:
    done, pending = list[n.Op](), list(ops)
    while pending:
        first = pending.pop(0)
        if (rearranged := _with_a_partner(first, pending, handles)) is not None:
            pending = rearranged
        elif sweep := Sweep.of(first):
            done.append(replace(sweep, element=replace(sweep.element, ops=fuse(sweep.element.ops, handles))).loop())
        else:
            done.append(map_regions(first, lambda region: n.Region(fuse(region.ops, handles), region.exit)))
    return tuple(done)


def _with_a_partner(first: n.Op, later: Sequence[n.Op], handles: Mapping[Buffer, Value]) -> list[n.Op] | None:
    """What needs `first` moves behind the fused sweep, and the rest stays in front."""
    if (sweep := Sweep.of(first)) is None or sweep.sink.ops:
        return None
    delayed = Effects.of(first, handles)
    before, after = list[n.Op](), list[n.Op]()
    for position, op in enumerate(later):
        effects = Effects.of(op, handles)
        must_follow = effects.must_follow(delayed)
        if not must_follow and (other := Sweep.of(op)) is not None and _fit(sweep, other):
            return [*before, _fused(sweep, other).loop(), *after, *later[position + 1 :]]
        # What follows a check may rely on it without reading its result.
        if leaves_early(op) or (must_follow and any(isinstance(each, n.Check | n.Print) for each in within([op]))):
            return None
        (after if must_follow else before).append(op)
        if must_follow:
            delayed.reads.update(effects.reads)
            delayed.writes.update(effects.writes)
    return None


def _fit(a: Sweep, b: Sweep) -> bool:
    if b.sink.ops or a.label.size != b.label.size or len(a.identity) + len(b.identity) > _MAX_TOTALS:
        return False
    a_nests, b_nests = (any(map(is_sweep, within(sweep.element.ops))) for sweep in (a, b))
    return a_nests == b_nests and (not a_nests or bool(a.identity) == bool(b.identity))


def _fused(a: Sweep, b: Sweep) -> Sweep:
    element, operator = Builder(a.span), Builder(a.span)
    index = a.element.params[0]
    values = (*a.element.emit(element, index), *b.element.emit(element, index))
    left, right = ([Value(start.type) for start in (*a.identity, *b.identity)] for _ in range(2))
    cut = len(a.identity)
    combined = (
        *a.operator.emit(operator, *left[:cut], *right[:cut]),
        *b.operator.emit(operator, *left[cut:], *right[cut:]),
    )
    return Sweep(
        a.span,
        a.label if a.label.order == "ranked" else b.label,
        a.length,
        Fragment((index,), tuple(element.ops), values),
        (*a.identity, *b.identity),
        Fragment((*left, *right), tuple(operator.ops), combined),
        results=(*a.results, *b.results),
    )
