"""Optimises a stencil for its target, and gives inner cells a copy of the body with no boundary handling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone, map_regions
from lanewise.ir.values import FALSE, TRUE, Value
from lanewise.ir.walk import contains, walk
from lanewise.lower.stencil.prefetching import prefetches
from lanewise.lower.stencil.staging import staged


def lower_stencil(kernel: Kernel, *, stage_tiles: bool = False, prefetch: bool = False) -> Kernel:
    """Comes before any pass that renames values."""
    stencil = kernel.stencil
    assert stencil is not None
    body, inner = kernel.body, stencil.inner
    # Which threads run together must stay as the source has it.
    if not contains(body, n.ActiveLanes | n.Collective | n.Barrier):
        if stage_tiles:
            body = staged(kernel, stencil)
        loaded = {op.result for op in walk(body) if isinstance(op, n.Load)}
        in_place = [tap for tap in stencil.taps if tap.is_neighbour and loaded.intersection(tap.loads)]
        if in_place and set(stencil.boundaries) != {"interior"}:
            body = _after(inner, body, lambda rest: _split(rest, inner))
    if prefetch:
        body = _after(inner, body, lambda rest: n.Region((*prefetches(kernel, stencil), *rest.ops), rest.exit))
    return replace(kernel, body=body, stencil=None)


def _after(value: Value, region: n.Region, change: Callable[[n.Region], n.Region]) -> n.Region:
    """Changes what follows the definition of `value` in its region."""
    for at, op in enumerate(region.ops, 1):
        if isinstance(op, n.Prim) and op.result is value:
            rest = change(n.Region(region.ops[at:], region.exit))
            return n.Region((*region.ops[:at], *rest.ops), rest.exit)
    return n.Region(tuple(map_regions(op, lambda body: _after(value, body, change)) for op in region.ops), region.exit)


def _split(work: n.Region, inner: Value) -> n.Region:
    """`work` ends in a jump, so both copies do."""
    span = work.exit.span
    choice = n.If(span, (), inner, clone(work, {inner: TRUE}), clone(work, {inner: FALSE}))
    return n.Region((choice,), n.Unreachable(span))
