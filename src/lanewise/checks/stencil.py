"""A stencil's own rules: offsets stay within the halo, no neighbour is read as it is written, the grid is clear."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lanewise.analysis import intervals
from lanewise.checks.findings import (
    AmbiguousGrid,
    DataRace,
    Finding,
    HaloExceeded,
    PossibleRace,
    UnprovedRace,
    WrittenNeighbour,
)
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Value
from lanewise.ir.walk import walk

if TYPE_CHECKING:
    from lanewise.ir.stencil import Tap


def with_stencil_terms(races: Sequence[DataRace | UnprovedRace], kernel: Kernel) -> list[Finding]:
    """`races`, with one `WrittenNeighbour` for each array in place of those that are about reading a neighbour in it.

    Nearly all such reads race, so one that is not proved safe is refused. Only a race that takes certain integer
    arguments stays a warning, as does that of red-black ordering around an edge of odd length.
    """
    taps = kernel.stencil.taps if kernel.stencil and "data-race" not in kernel.settings.allow else ()
    neighbours = {load: tap for tap in taps if tap.is_neighbour and tap.whole for load in tap.loads}
    others: list[Finding] = []
    written: dict[str, WrittenNeighbour] = {}
    for race in sorted(races, key=lambda race: not isinstance(race, DataRace)) if neighbours else races:
        a, b = (race.first.op, race.second.op) if isinstance(race, DataRace) else (race.first, race.second)
        load, write = (a, b) if isinstance(a, n.Load) else (b, a)
        tap = neighbours.get(load.result) if isinstance(load, n.Load) else None
        if tap is None or (isinstance(race, PossibleRace) and race.arguments and not race.condition):
            others.append(race)
        else:
            name, sizes = load.place.buffer.name, tuple(race.sizes.items()) if isinstance(race, DataRace) else ()
            written.setdefault(name, WrittenNeighbour(tap.span, name, write.span, sizes))
    return [*written.values(), *others]


def check_halo(proved: Kernel) -> list[Diagnostic]:
    """Refuses each offset whose check the prover has left in `proved`."""
    if proved.stencil is None:
        return []
    unproved = {op.result for op in walk(proved.body) if isinstance(op, n.Check)}
    taps = {tap.span: tap for tap in proved.stencil.taps if tap.within_halo in unproved}
    if not taps:
        return []
    from lanewise.checks.wording import word

    ranges = intervals.analyse(proved)
    return [word(_beyond(tap, proved.stencil.halo, ranges), proved) for tap in taps.values()]


def check_grid(kernel: Kernel) -> list[Diagnostic]:
    """Warns where it matters whether a short last axis is the grid's or a cell's."""
    facts = kernel.stencil
    if facts is None or facts.short_axis is None or AmbiguousGrid.code in kernel.settings.allow:
        return []
    if not (any(tap.is_neighbour for tap in facts.taps) or (facts.halo and "interior" in facts.boundaries)):
        return []
    from lanewise.checks.wording import word

    return [word(AmbiguousGrid(facts.short_axis, len(facts.cell)), kernel)]


def _beyond(tap: Tap, halo: int, ranges: intervals.Intervals) -> HaloExceeded:
    spans = [(axis, *ranges.of(offset)) for axis, offset in enumerate(tap.offsets[::-1]) if isinstance(offset, Value)]
    axis, low, high = max(spans, key=lambda span: max(-span[1], span[2]))
    return HaloExceeded(tap.span, axis, low, high, halo)
