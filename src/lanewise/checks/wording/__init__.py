"""Words the checks' findings for a kernel that was written in Python.

Only this package has the text of their diagnostics, and only it reads the user's source, to quote it in a repair.
"""

from __future__ import annotations

from typing import assert_never

from lanewise.checks import findings as f
from lanewise.checks.wording.bounds import out_of_bounds_text, short_grid_text, unproved_bounds_text
from lanewise.checks.wording.collectives import collective_text
from lanewise.checks.wording.deadlock import deadlock_text
from lanewise.checks.wording.phrases import Text, with_sizes
from lanewise.checks.wording.races import race_text, unproved_race_text
from lanewise.checks.wording.uninitialized import uninitialized_text
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.ir.kernel import MAX_SHARED_BYTES, Kernel

_LARGEST_SHOWN_OFFSET = 1 << 20


def word(finding: f.Finding, kernel: Kernel) -> Diagnostic:
    message, label, help, notes = _text(finding, kernel)
    return diagnose(finding.code, finding.span, message, label=label, help=help, notes=notes, severity=finding.severity)


def _text(found: f.Finding, kernel: Kernel) -> Text:
    if isinstance(found, f.CollectiveFinding):
        return collective_text(found, kernel)
    match found:
        case f.OutOfBounds():
            return out_of_bounds_text(found, kernel)
        case f.UnprovedBounds():
            return unproved_bounds_text(found, kernel)
        case f.ShortGrid():
            return short_grid_text(found, kernel)
        case f.DataRace():
            return race_text(found, kernel)
        case f.UnprovedRace():
            return unproved_race_text(found)
        case f.UninitializedRead():
            return uninitialized_text(found)
        case f.WrittenNeighbour():
            message = f"this reads a neighbour in `{found.array}`, which the stencil writes"
            message = with_sizes(dict(found.sizes)) + message
            notes = [Note(found.write, "the neighbour writes its own cell here")]
            help = "write to a second array, and swap the two between steps"
            return Text(message, "may get the old value or the new one", help, notes)
        case f.UnsafeWait():
            return deadlock_text(found)
        case f.HaloExceeded():
            return _halo_exceeded(found)
        case f.AmbiguousGrid(_, rank):
            message = f"this makes a grid of {rank} axes, so x runs along the array's short last axis"
            help = f"for a vector in each cell, write `v[pos, :]`; to keep this grid, give `boundary` {rank} modes"
            return Text(message, "one number, not a vector", help)
        case f.ScratchOverflow(_, op, extra, own):
            message = f"`{op.spelling or op.op}` needs {extra:,} bytes of shared memory beside the kernel's own {own:,}"
            help = f"make the shared arrays {own + extra - MAX_SHARED_BYTES:,} bytes smaller"
            return Text(f"{message}, but a block has {MAX_SHARED_BYTES:,}", "brings its own scratch memory", help)
        case f.Allowed(_, inner):
            text = _text(inner, kernel)
            return text._replace(message=f"`{inner.code}` is allowed: {text.message}")
        case f.Strict(_, f.UnprovedBounds(in_array_function=True) as inner):
            return _text(inner, kernel)
        case f.Strict(_, inner):
            text = _text(inner, kernel)
            return text._replace(message=f"{text.message}; `strict=True` refuses what is not proved")
    assert_never(found)


def _halo_exceeded(found: f.HaloExceeded) -> Text:
    axis, halo = "xyz"[found.axis], found.halo
    limit = f"limit it with `min(max(d{axis}, {-halo}), {halo})`"
    reason, help = "has no known bound", f"{limit}, or make it an `lw.Const`"
    if (reach := max(-found.low, found.high)) < _LARGEST_SHOWN_OFFSET:
        reason, help = f"may be from {found.low} to {found.high}", f"write `halo={reach}` in `@lw.stencil`, or {limit}"
    return Text(f"the offset along {axis} {reason}, but the halo is {halo}", "not provably within the halo", help)
