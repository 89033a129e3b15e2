"""Tells a loop that can never end from a long one.

While a loop runs, nothing else does. So it is endless if it comes back to an earlier state: the same threads, and
the same contents in every value and array on which its exits depend. A counter that no exit depends on is ignored.
This is Brent's cycle detection, for cycles of up to `_LONGEST_CYCLE` iterations.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from lanewise.analysis.dependence_graph import DependenceGraph, Source
from lanewise.devices.debug.state import LaunchState, Mask, Slots
from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import KernelError
from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.walk import walk

FIRST_CHECK = 256
"""The iteration at which a loop's state is first saved. It is saved again each time the count has doubled."""
_LONGEST_CYCLE = 64


class CycleDetector:
    """Watches one run of one loop."""

    def __init__(self, loop: n.Loop, state: LaunchState, slots: Slots) -> None:
        self.loop = loop
        self.state = state
        self.slots = slots
        self.inside = list(walk(loop.body))
        self.controlling = _controlling(loop, state)
        self.timed = any(isinstance(op, n.Clock) and op.result in self.controlling for op in self.inside)
        # The answer to an actor's request may change at any time, and so may end any loop.
        self.timed |= any(isinstance(op, n.Service) for op in self.inside)
        self.params = slots.all(param for param in loop.params if param in self.controlling)
        written = dict.fromkeys(buffer for op in self.inside for buffer in written_by(op))
        self.memories = [state.memory[buffer] for buffer in written if buffer in self.controlling]
        self.remembered_at = 0
        self.values: list[bytes] = []
        self.contents: list[bytes] = []

    def check(self, iteration: int, mask: Mask) -> None:
        if self.timed or self.remembered_at + _LONGEST_CYCLE < iteration < 2 * self.remembered_at:
            return
        threads = self.state.active(mask)
        values = [threads.tobytes(), *(self.state.gather(slot, threads).tobytes() for slot in self.params)]
        if iteration >= 2 * self.remembered_at:
            self.remembered_at, self.values, self.contents = iteration, values, self._contents()
        elif values == self.values and self._contents() == self.contents:
            raise self._report(mask)

    def _contents(self) -> list[bytes]:
        return [memory.contents() for memory in self.memories]

    def _report(self, mask: Mask) -> KernelError:
        state, thread = self.state, int(mask.argmax())
        others = np.count_nonzero(mask) - 1
        company = f", with {others} more of its block," if others else ""
        reads = [op for op in self.inside if isinstance(op, n.Load | n.Atomic) and op.result in self.controlling]
        polls = [op for op in reads if op.place.buffer.space != "local" and op.place.buffer.writable]
        if not polls:
            text = f"is{company} in a loop that never ends: nothing that decides its end changes any more"
            help = "make each iteration bring the end nearer"
            return state.finding("deadlock", thread, self.loop.span, text, (), help)
        poll = next((op for op in polls if isinstance(op, n.Atomic)), polls[0])
        buffer = poll.place.buffer
        text = f"waits{company} for `{buffer.name}` to change, but nothing can change it any more"
        if not mask.all():
            text += f": {state.name(int(mask.argmin()))} cannot go on until this loop ends"
        writes = [op for op in self.slots.accesses if buffer in written_by(op) and op is not poll]
        notes = [Note(op.span, "this write cannot end the wait") for op in writes]
        help = "wait for the threads of your own block with `lw.sync_threads()` or a collective"
        if buffer.space == "global" and not state.is_last_block():
            help += ", and for another block only if it has already started"
        return state.finding("deadlock", thread, poll.span, text, notes, help)


def _controlling(loop: n.Loop, state: LaunchState) -> set[Source]:
    """The values and buffers on which the loop's exits and checks depend."""
    graph = DependenceGraph([loop], through_control=True)
    for (buffer, memory), (alias, other) in product(state.memory.items(), repeat=2):
        if other.array.address == memory.array.address:
            graph.sources[buffer].append(alias)
    checks = [op for op in walk(loop.body) if isinstance(op, n.Check)]
    tested = [operand for op in checks for operand in (*op.conditions, *graph.guards[id(op)])]
    return graph.closure([*graph.deciding, *tested])
