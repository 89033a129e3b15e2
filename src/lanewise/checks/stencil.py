"""A stencil's own two rules: offsets stay within the halo, and no neighbour is read from an array that is written."""

from __future__ import annotations

from lanewise.analysis import intervals
from lanewise.analysis.aliasing import global_writes
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.stencil import Tap
from lanewise.ir.values import Value
from lanewise.ir.walk import walk

_WORTH_SHOWING = 1 << 20


def check_neighbours(kernel: Kernel) -> list[Diagnostic]:
    """Parts of arrays, and all that `allow` lets through, are left to the prover."""
    if kernel.stencil is None or "data-race" in kernel.settings.allow:
        return []
    written, found = global_writes(kernel), []
    for tap in kernel.stencil.taps:
        if tap.is_neighbour and tap.whole is not None and (writes := written.pop(tap.whole.name, None)):
            found.append(
                diagnose(
                    "data-race",
                    tap.span,
                    f"this reads a neighbour in `{tap.whole.name}`, which the stencil writes",
                    label="may get the old value or the new one",
                    notes=[Note(writes[0].span, "the neighbour writes its own cell here")],
                    help="write to a second array, and swap the two between steps",
                )
            )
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
    return [_beyond(tap, proved.stencil.halo, ranges) for tap in taps.values()]


def _beyond(tap: Tap, halo: int, ranges: intervals.Intervals) -> Diagnostic:
    along = zip("xyz", reversed(tap.offsets), strict=False)
    spans = [(axis, *ranges.of(offset)) for axis, offset in along if isinstance(offset, Value)]
    axis, low, high = max(spans, key=lambda span: max(-span[1], span[2]))
    limit = f"limit it with `min(max(d{axis}, {-halo}), {halo})`"
    if (reach := max(-low, high)) < _WORTH_SHOWING:
        reason, help = f"may be from {low} to {high}", f"write `halo={reach}` in `@lw.stencil`, or {limit}"
    else:
        reason, help = "has no known bound", f"{limit}, or make it an `lw.Const`"
    message = f"the offset along {axis} {reason}, but the halo is {halo}"
    return diagnose("halo-exceeded", tap.span, message, label="not provably within the halo", help=help)
