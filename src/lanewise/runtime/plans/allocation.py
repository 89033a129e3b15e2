"""Executes an `Allocate` step: a temporary gets a place in an arena, and a result gets memory of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from operator import itemgetter
from typing import NamedTuple

from lanewise.devices.registry import DeviceId
from lanewise.diagnostics.errors import TargetError
from lanewise.ir.arrays.plan import Allocate
from lanewise.runtime.plans.arena import TooLarge, aligned_size
from lanewise.runtime.plans.runtime_array import RuntimeArray, TemporaryId
from lanewise.runtime.plans.state import RunState, Slots


class AllocationSlots(NamedTuple):
    """The slots of the new array, of its extents, and of the plan's other arrays that are live or dead at this step."""

    target: int
    extents: Sequence[int]
    live: Sequence[int]
    dead: Callable[[], Set[int]]
    aliases: Set[int]
    """The plan's arrays that get their values from other steps than an `Allocate`."""


def temporaries_in(live: Sequence[int], slots: Slots) -> list[TemporaryId]:
    """Identifies the temporaries in these slots. Before a loop's first iteration, a slot may hold a dummy number."""
    return [
        array.temporary_id
        for slot in live
        if type(array := slots.get(slot)) is RuntimeArray and array.temporary_id is not None
    ]


def allocating(
    step: Allocate, site: AllocationSlots, gpu: DeviceId | None, plan: str, *, is_result: bool
) -> Callable[[Slots, RunState], None]:
    """Builds the step's action. If the shape and the live arrays are as last time, it reuses last time's array."""
    (target, extents, live, dead, aliases), dtype = site, step.element.dtype
    which, zeroed, cache_key = int(step.on_host), step.zeroed, itemgetter(*extents, *live)

    def drop_dead(slots: Slots, state: RunState) -> None:
        # Emptying every dead slot at every step would make a long plan's first run quadratic.
        newly_dead = dead() - state.dropped
        slots.update(dict.fromkeys(newly_dead))
        state.dropped |= newly_dead - aliases

    def take(slots: Slots, state: RunState) -> RuntimeArray:
        shape, temporary_id = tuple([slots[slot] for slot in extents]), (target, 0)
        others = temporaries_in(live, slots)
        while temporary_id in others:
            temporary_id = target, temporary_id[1] + 1
        arena = state.arenas[which]
        try:
            if is_result:
                slots[target] = None
                array = state.new_result(dtype, shape, gpu, temporary_id)
            else:
                array = arena.take(temporary_id, others, dtype, shape, lambda: drop_dead(slots, state))
                if all(arena.holds(slots[slot]) for slot in live):
                    arena.remember(target, cache_key(slots), array)
        except (TooLarge, MemoryError, ValueError) as error:
            why = "more memory than there is"
            if isinstance(error, TooLarge):
                why = f"an arena of {error.needed:,} bytes, but `memory_limit` is {arena.limit:,}"
            who = "it" if state.stage else f"`{plan}`"
            message = f"for {step.element}{list(shape)} at {step.span.in_user_code()}, {who} needs {why}"
            raise TargetError("out-of-memory", message) from None
        if state.trace is not None:
            size = aligned_size(shape, dtype, gpu is None)
            state.trace.allocate(step.result.name, gpu is None, size, temporary_id, others)
        return array

    def allocate(slots: Slots, state: RunState) -> None:
        arena = state.arenas[which]
        last_taken = arena.last_taken.get(target)
        if last_taken is not None and last_taken[0] == cache_key(slots) and state.trace is None:
            _, array, temporary_id, size = last_taken
            arena.used.setdefault(temporary_id, size)
        else:
            array = take(slots, state)
        slots[target] = array
        state.dropped.discard(target)
        if zeroed:
            array.clear(state.stream)

    return allocate
