"""The asynchronous copies that the threads of a block have started, and not yet waited for.

The interpreter copies at once. Each end of the copy then stays pending, so that a conflicting access is a race. When a
wait completes it, it is logged again, so that another thread still needs a sync.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lanewise.devices.debug.races.happens_before import HappensBefore
from lanewise.devices.debug.races.shadow import ObservedRace, ShadowMemory
from lanewise.ir.effects import AccessKind
from lanewise.ir.evaluate import Lanes


@dataclass(slots=True)
class _End:
    """One operation of a copy, in the threads for which it is still pending."""

    shadow: ShadowMemory
    kind: AccessKind
    access: int
    threads: Lanes
    cells: Lanes
    batches: Lanes
    bits: Lanes | None


class PendingCopies:
    def __init__(self, block_threads: int) -> None:
        self.commits = np.zeros(block_threads, np.int64)
        self.ends: list[_End] = []
        self.counts: dict[tuple[ShadowMemory, AccessKind], Lanes] = {}
        """How many pending ends each cell has."""

    def clear(self) -> None:
        for end in self.ends:
            self.counts[end.shadow, end.kind][end.cells] = 0
        self.ends.clear()

    def start(
        self, shadow: ShadowMemory, kind: AccessKind, access: int, threads: Lanes, cells: Lanes, bits: Lanes | None
    ) -> None:
        if (shadow, kind) not in self.counts:
            self.counts[shadow, kind] = np.zeros(shadow.cell_count, np.int32)
        np.add.at(self.counts[shadow, kind], cells, 1)
        self.ends.append(_End(shadow, kind, access, threads, cells, self.commits[threads], bits))

    def commit(self, threads: Lanes) -> None:
        self.commits[threads] += 1

    def wait(self, happens_before: HappensBefore, waiting: Lanes, pending: int) -> None:
        """`waiting` has a boolean for each thread."""
        for end in self.ends:
            done = waiting[end.threads] & (end.batches + pending < self.commits[end.threads])
            if done.any():
                np.subtract.at(self.counts[end.shadow, end.kind], end.cells[done], 1)
                bits = None if end.bits is None else end.bits[done]
                # Whatever races with it has been found already, at its start or while it was pending.
                end.shadow.access(happens_before, end.kind, end.access, end.threads[done], end.cells[done], bits)
                end.threads, end.cells, end.batches = end.threads[~done], end.cells[~done], end.batches[~done]
                end.bits = None if end.bits is None else end.bits[~done]
        self.ends = [end for end in self.ends if len(end.threads)]

    def met_by(
        self, first_thread: int, shadow: ShadowMemory, kind: AccessKind, threads: Lanes, cells: Lanes
    ) -> ObservedRace | None:
        for (other_shadow, other), counts in self.counts.items():
            if other_shadow is shadow and kind.conflicts_with(other) and (hits := counts[cells]).any():
                at = (hits > 0).argmax()
                end = next(e for e in self.ends if e.shadow is shadow and e.kind is other and cells[at] in e.cells)
                copier = int(end.threads[(end.cells == cells[at]).argmax()])
                return ObservedRace(int(threads[at]), first_thread + copier, end.access)
        return None
