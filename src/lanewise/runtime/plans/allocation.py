"""The action of an `Allocate`: a place in an arena for a temporary, and memory of its own for a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

from lanewise.devices.registry import DeviceId
from lanewise.diagnostics.errors import TargetError
from lanewise.ir.plan import Allocate
from lanewise.runtime.plans.arena import TooLarge, aligned_size
from lanewise.runtime.plans.held import Held, Lease
from lanewise.runtime.plans.state import RunState, Slots


class Site(NamedTuple):
    """In slots."""

    target: int
    extents: Sequence[int]
    live: Sequence[int]
    dead: Sequence[int]


def leases_in(live: Sequence[int], slots: Slots) -> list[Lease]:
    """A slot may hold a number that stands in for an array until a loop's first turn."""
    return [held.lease for slot in live if type(held := slots.get(slot)) is Held and held.lease is not None]


def allocating(
    step: Allocate, site: Site, gpu: DeviceId | None, plan: str, *, is_result: bool
) -> Callable[[Slots, RunState], None]:
    (target, extents, live, dead), dtype = site, step.element.dtype
    which, zeroed, situation = int(step.on_host), step.zeroed, itemgetter(*extents, *live)

    def take(slots: Slots, state: RunState) -> Held:
        shape, lease = tuple([slots[slot] for slot in extents]), (target, 0)
        others = [] if is_result and state.trace is None else leases_in(live, slots)
        while lease in others:
            lease = target, lease[1] + 1
        arena = state.arenas[which]
        try:
            if is_result:
                slots[target] = None
                held = state.new_result(dtype, shape, gpu, lease)
            else:
                held = arena.take(lease, others, dtype, shape, lambda: slots.update(dict.fromkeys(dead)))
                if all(arena.holds(slots[slot]) for slot in live):
                    arena.note_usual(target, situation(slots), held)
        except (TooLarge, MemoryError, ValueError) as error:
            why = "more memory than there is"
            if isinstance(error, TooLarge):
                why = f"an arena of {error.needed:,} bytes, but `memory_limit` is {arena.limit:,}"
            who = "it" if state.stage else f"`{plan}`"
            message = f"for {step.element}{list(shape)} at {step.span}, {who} needs {why}"
            raise TargetError("out-of-memory", message) from None
        if state.trace is not None:
            size = aligned_size(shape, dtype, gpu is None)
            state.trace.allocate(step.result.name, gpu is None, size, lease, others)
        return held

    def allocate(slots: Slots, state: RunState) -> None:
        arena = state.arenas[which]
        usual = arena.usual.get(target)
        if usual is not None and usual[0] == situation(slots) and state.trace is None:
            _, held, lease, size = usual
            arena.used.setdefault(lease, size)
        else:
            held = take(slots, state)
        slots[target] = held
        if zeroed:
            held.clear(state.stream)

    return allocate
