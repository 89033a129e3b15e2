"""Tells a loop that can never end from a long one.

While a loop runs, nothing else does. So it is endless if it comes back to an earlier state: the same threads, and
the same contents in every value and array on which its exits depend. A counter that no exit depends on is ignored.
This is Brent's cycle detection, for cycles of up to `_LONGEST_CYCLE` iterations.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from lanewise.devices.debug.state import LaunchState, Mask, Slots
from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import KernelError
from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of, written_by
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import operands_of, params_of, regions_of, results_of, walk

FIRST_CHECK = 256
"""The iteration at which a loop's state is first saved. It is saved again each time the count has doubled."""
_LONGEST_CYCLE = 64

_Source: TypeAlias = Operand | Buffer


class CycleDetector:
    """Watches one run of one loop."""

    def __init__(self, loop: n.Loop, state: LaunchState, slots: Slots) -> None:
        self.loop = loop
        self.state = state
        self.slots = slots
        self.inside = list(walk(loop.body))
        self.controlling = _Dependences(loop, state).controlling()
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
            return state.finding("deadlock", thread, self.loop.span, text, (), "make each turn bring the end nearer")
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


class _Dependences:
    """What each value and buffer depends on within one loop, through data or through control."""

    def __init__(self, loop: n.Loop, state: LaunchState) -> None:
        self.sources: defaultdict[_Source, list[_Source]] = defaultdict(list)
        self.deciding: list[_Source] = []
        """What decides which exits are taken, or whether a check fails."""
        self.targets: dict[tuple[type, n.Label], tuple[Value, ...]] = {}
        for buffer, memory in state.memory.items():
            self.sources[buffer] += [
                alias for alias, other in state.memory.items() if other.array.address == memory.array.address
            ]
        self._op(loop, ())

    def controlling(self) -> set[_Source]:
        """The values and buffers on which the loop's exits and checks depend."""
        found, pending = set(), list(self.deciding)
        while pending:
            if (source := pending.pop()) not in found:
                found.add(source)
                pending += self.sources[source]
        return found

    def _flow(self, targets: Iterable[_Source], sources: Iterable[_Source]) -> None:
        listed = list(sources)
        for target in targets:
            self.sources[target] += listed

    def _op(self, op: n.Op, control: tuple[_Source, ...]) -> None:
        reads: tuple[_Source, ...] = (*operands_of(op), *control)
        match op:
            case n.If():
                control = reads
            case n.Scope():
                self.targets[n.Leave, op.label] = op.results
            case n.Loop() | n.For():
                self.targets[n.Break, op.label], self.targets[n.Continue, op.label] = op.results, op.params
                for param, init in zip(op.params, op.inits, strict=True):
                    self._flow([param], [init])
                if isinstance(op, n.For):
                    control = (*control, op.start, op.stop, op.step)
                    self._flow([op.index], control)
                    for result, param in zip(op.results, op.params, strict=True):
                        self._flow([result], [param])
            case _:
                read = [access.buffer for access in accesses_of(op) if access.kind is not AccessKind.STORE]
                self._flow((*results_of(op), *params_of(op)), (*reads, *read))
                self._flow(written_by(op), reads)
                if isinstance(op, n.Check):
                    self.deciding += (*op.conditions, *control)
        for region in regions_of(op):
            for inner in region.ops:
                self._op(inner, control)
            self._exit(region.exit, op, control)

    def _exit(self, exit: n.Exit, owner: n.Op, control: tuple[_Source, ...]) -> None:
        if isinstance(exit, n.Yield) and isinstance(owner, n.Collective):
            self._flow(owner.results, exit.values)
        elif isinstance(exit, n.Yield):
            for result, value in zip(results_of(owner), exit.values, strict=True):
                self._flow([result], (value, *control))
        else:
            self.deciding += control
            if isinstance(exit, n.Break | n.Continue | n.Leave):
                for target, value in zip(self.targets.get((type(exit), exit.label), ()), exit.values, strict=False):
                    self._flow([target], [value])
