"""A record of the launches and allocations of one run, from which `lw.plan` makes its report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewise.ir.arrays.plan import Choose
from lanewise.runtime.plans.offsets import extent_of, place
from lanewise.runtime.plans.runtime_array import TemporaryId


@dataclass
class Temporary:
    name: str
    on_host: bool
    size: int
    temporary_id: TemporaryId
    live_with: Sequence[TemporaryId]
    first_stage: int
    last_stage: int


@dataclass
class Trace:
    launches: int = 0
    copies: int = 0
    stages: list[str] = field(default_factory=list)
    temporaries: list[Temporary] = field(default_factory=list)
    choices: list[tuple[Choose, tuple[int, ...], str]] = field(default_factory=list)

    def allocate(
        self, name: str, on_host: bool, size: int, temporary_id: TemporaryId, live: Sequence[TemporaryId]
    ) -> None:
        stage = max(len(self.stages) - 1, 0)
        self.temporaries.append(Temporary(name, on_host, size, temporary_id, live, stage, stage))

    def begin_stage(self, name: str, live: Sequence[TemporaryId]) -> None:
        latest = {temporary.temporary_id: temporary for temporary in self.temporaries}
        for temporary_id in latest.keys() & live:
            latest[temporary_id].last_stage = len(self.stages)
        self.stages.append(name)

    def exclude(self, results: Sequence[TemporaryId]) -> None:
        """Removes the allocations that turned out to be results."""
        self.temporaries = [temporary for temporary in self.temporaries if temporary.temporary_id not in results]


@dataclass(frozen=True)
class ArenaLayout:
    """The temporaries of one arena, with their offsets. `lower_bound` is the most bytes that are live at once."""

    temporaries: Sequence[Temporary]
    sizes: dict[TemporaryId, int]
    conflicts: dict[TemporaryId, set[TemporaryId]]
    offsets: dict[TemporaryId, int]
    peak: int
    lower_bound: int

    @staticmethod
    def of(temporaries: Sequence[Temporary]) -> ArenaLayout:
        sizes: dict[TemporaryId, int] = {}
        latest: dict[TemporaryId, int] = {}
        conflicts: dict[TemporaryId, set[TemporaryId]] = {temporary.temporary_id: set() for temporary in temporaries}
        bound = 0
        for each in temporaries:
            sizes[each.temporary_id] = max(each.size, sizes.get(each.temporary_id, 0))
            latest[each.temporary_id] = each.size
            live = latest.keys() & each.live_with
            bound = max(bound, each.size + sum(latest[other] for other in live))
            for other in live:
                conflicts[each.temporary_id].add(other)
                conflicts[other].add(each.temporary_id)
        offsets = place(sizes, conflicts, bound)
        return ArenaLayout(temporaries, sizes, conflicts, offsets, extent_of(offsets, sizes), bound)


def arenas_of(trace: Trace) -> dict[str, ArenaLayout]:
    """Lays out the temporaries of the host, and those of the device if there are any."""
    places = {"host": [each for each in trace.temporaries if each.on_host]}
    places["device"] = [each for each in trace.temporaries if not each.on_host]
    return {name: ArenaLayout.of(temporaries) for name, temporaries in places.items() if temporaries}
