"""A record of the launches and allocations of one run, from which `lw.plan` makes its report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

from lanewise.ir.plan import Choose
from lanewise.records import dataclass
from lanewise.runtime.plans.held import TemporaryId
from lanewise.runtime.plans.offsets import extent_of, place


@dataclass
class Temporary:
    name: str
    on_host: bool
    size: int
    lease: TemporaryId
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

    def allocate(self, name: str, on_host: bool, size: int, lease: TemporaryId, live: Sequence[TemporaryId]) -> None:
        stage = max(len(self.stages) - 1, 0)
        self.temporaries.append(Temporary(name, on_host, size, lease, live, stage, stage))

    def begin_stage(self, name: str, live: Sequence[TemporaryId]) -> None:
        latest = {temporary.lease: temporary for temporary in self.temporaries}
        for lease in latest.keys() & live:
            latest[lease].last_stage = len(self.stages)
        self.stages.append(name)

    def exclude(self, results: Sequence[TemporaryId]) -> None:
        """Removes the allocations that turned out to be results."""
        self.temporaries = [temporary for temporary in self.temporaries if temporary.lease not in results]


@dataclass(frozen=True)
class Placed:
    """The temporaries of one arena, with their offsets. `lower_bound` is the most bytes that are live at once."""

    temporaries: Sequence[Temporary]
    sizes: dict[TemporaryId, int]
    conflicts: dict[TemporaryId, set[TemporaryId]]
    offsets: dict[TemporaryId, int]
    peak: int
    lower_bound: int

    @staticmethod
    def of(temporaries: Sequence[Temporary]) -> Placed:
        sizes: dict[TemporaryId, int] = {}
        latest: dict[TemporaryId, int] = {}
        conflicts: dict[TemporaryId, set[TemporaryId]] = {temporary.lease: set() for temporary in temporaries}
        bound = 0
        for each in temporaries:
            sizes[each.lease], latest[each.lease] = max(each.size, sizes.get(each.lease, 0)), each.size
            live = latest.keys() & each.live_with
            bound = max(bound, each.size + sum(latest[other] for other in live))
            for other in live:
                conflicts[each.lease].add(other)
                conflicts[other].add(each.lease)
        offsets = place(sizes, conflicts, bound)
        return Placed(temporaries, sizes, conflicts, offsets, extent_of(offsets, sizes), bound)


def arenas_of(trace: Trace) -> dict[str, Placed]:
    """Lays out the temporaries of the host, and those of the device if there are any."""
    places = {"host": [each for each in trace.temporaries if each.on_host]}
    places["device"] = [each for each in trace.temporaries if not each.on_host]
    return {name: Placed.of(temporaries) for name, temporaries in places.items() if temporaries}
