"""The rule for collectives: all of a group's members reach one together, or none does, and no one else takes part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from lanewise.analysis.uniformity import Uniformity, analyse
from lanewise.checks.collectives.captures import captured_memory, captured_values
from lanewise.checks.collectives.membership import only_members_reach
from lanewise.checks.collectives.reports import Reports
from lanewise.checks.collectives.shuffles import stray_read
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block, Group, RawMask, Subset, Tile
from lanewise.ir.walk import walk

__all__ = ["check_collectives"]


def check_collectives(kernel: Kernel) -> list[Diagnostic]:
    """Every error, once for each place in the source, however often a loop over a tuple repeats it."""
    ops = [op for op in walk(kernel.body) if isinstance(op, n.Barrier | n.Collective | n.DemandUniform)]
    if not ops:
        return []
    facts = analyse(kernel)
    reports = Reports(facts)
    in_partial_tiles: dict[int, list[n.Collective]] = defaultdict(list)
    for op in ops:
        if not facts.point(op).threads:
            continue
        if isinstance(op, n.DemandUniform):
            if not facts.same(op.value, Tile(kernel.warp_size), op):
                reports.differing_argument(op)
        elif isinstance(op, n.Barrier):
            if divergence := facts.divergence(op, Block()):
                reports.missed(op, Block(), divergence)
        elif not isinstance(op.group, RawMask):
            _check_collective(op, facts, reports)
            for tile in _tiles_around(op.group):
                if kernel.block_threads % tile.width:
                    in_partial_tiles[tile.width].append(op)
    for width, users in in_partial_tiles.items():
        reports.partial_tile(width, users)
    return reports.diagnostics


def _check_collective(op: n.Collective, facts: Uniformity, reports: Reports) -> None:
    group = op.group
    if isinstance(group, Subset) and not only_members_reach(op, group, facts):
        reports.outsider(op, group)
    elif isinstance(group, Subset) and (stray := stray_read(op, group, facts)):
        reports.stray_read(op, group, stray)
    if divergence := facts.divergence(op, group):
        reports.missed(op, group, divergence)
    if op.op == "broadcast" and op.lane is not None and not facts.same(op.lane, group, op):
        reports.differing_rank(op, op.lane)
    if isinstance(op.operator, n.Operator):
        for value, use in captured_values(op.operator):
            if not facts.same(value, group, op):
                reports.differing_capture(op, value, use)
        for access in captured_memory(op.operator):
            reports.captured_local(op, access)


def _tiles_around(group: Group | None) -> Iterator[Tile]:
    """The tile that `group` is, or was split from. The active lanes need none: they count only lanes that exist."""
    while isinstance(group, Subset):
        group = group.parent
    if isinstance(group, Tile):
        yield group
