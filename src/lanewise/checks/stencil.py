"""A stencil's own two rules: offsets stay within the halo, and no neighbour is read from an array that is written."""

from __future__ import annotations

from lanewise.analysis import intervals
from lanewise.analysis.aliasing import global_writes
from lanewise.checks.findings import HaloExceeded, WrittenNeighbour
from lanewise.checks.wording import word
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.stencil import Tap
from lanewise.ir.values import Value
from lanewise.ir.walk import walk


def check_neighbours(kernel: Kernel) -> list[Diagnostic]:
    """Parts of arrays, and all that `allow` lets through, are left to the prover."""
    if kernel.stencil is None or "data-race" in kernel.settings.allow:
        return []
    written, found = global_writes(kernel), []
    for tap in kernel.stencil.taps:
        if tap.is_neighbour and tap.whole is not None and (writes := written.pop(tap.whole.name, None)):
            found.append(word(WrittenNeighbour(tap.span, tap.whole.name, writes[0].span), kernel))
    return found


def check_halo(proved: Kernel) -> list[Diagnostic]:
    """Refuses each offset whose check the prover has left in `proved`."""
    if proved.stencil is None:
        return []
    unproved = {op.result for op in walk(proved.body) if isinstance(op, n.Check)}
    taps = {tap.span: tap for tap in proved.stencil.taps if tap.within_halo in unproved}
    if not taps:
        return []
    ranges = intervals.analyse(proved)
    return [word(_beyond(tap, proved.stencil.halo, ranges), proved) for tap in taps.values()]


def _beyond(tap: Tap, halo: int, ranges: intervals.Intervals) -> HaloExceeded:
    spans = [(axis, *ranges.of(offset)) for axis, offset in enumerate(tap.offsets[::-1]) if isinstance(offset, Value)]
    axis, low, high = max(spans, key=lambda span: max(-span[1], span[2]))
    return HaloExceeded(tap.span, axis, low, high, halo)
