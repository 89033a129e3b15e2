"""Warns of a wait for a block that may not have started.

A device runs only so many blocks at once, in any order, and never sets a waiting block aside. So a wait is safe only
if the kernel has learnt from an atomic that the other block is running. The two ways to learn that are a *ticket*,
which a counting atomic gives, and a *claim*, such as a lock, which fails only if another thread has made it first.
A wait that involves either is trusted.
"""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.analysis.dependence_graph import DependenceGraph, Source
from lanewise.analysis.waits import COUNTING, Wait, find_waits, only_reads
from lanewise.checks.findings import UnsafeWait
from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of, walk


def find_unsafe_waits(kernel: Kernel) -> list[UnsafeWait]:
    if kernel.is_one_block or UnsafeWait.code in kernel.settings.allow or not (waits := find_waits(kernel)):
        return []
    evidence = _Evidence(kernel)
    polls = {poll.span: poll for wait in waits for poll in evidence.unsafe_polls(wait)}
    return [
        UnsafeWait(span, poll.place.buffer.name, tuple(dict.fromkeys(op.span for op in evidence.writes_for(poll))))
        for span, poll in polls.items()
    ]


class _Evidence:
    """What a kernel's atomics tell its threads about which blocks have started."""

    def __init__(self, kernel: Kernel) -> None:
        self.ops = list(walk(kernel.body))
        self.graph = DependenceGraph(kernel.body.ops, through_control=False)
        self.block_indices = {op.result for op in self.ops if isinstance(op, n.Coordinate) and op.kind == "block_idx"}
        updates = [op for op in self.ops if isinstance(op, n.Atomic) and op.op != "store" and not only_reads(op)]
        used = {operand for op in self.ops for operand in operands_of(op)}.union(*self.graph.sources.values())
        updates = [op for op in updates if op.place.buffer.space == "global" and op.result in used]
        self.tickets = [op for op in updates if op.op in COUNTING]
        self.claims = [op for op in updates if op.op not in COUNTING and not self._takes_turns(op)]

    def _takes_turns(self, op: n.Atomic) -> bool:
        """A compare-and-swap that expects the block's own number waits for the block before it."""
        return op.op == "cas" and not self.block_indices.isdisjoint(self._inputs(op.args[:1]))

    def _inputs(self, operands: Iterable[Source]) -> set[Source]:
        return self.graph.closure(operands, through_global_memory=False)

    def _guards(self, op: n.Op) -> set[Source]:
        return self._inputs(self.graph.guards[id(op)])

    def writes_for(self, poll: n.Atomic) -> list[n.Op]:
        writes = (op for op in self.ops if poll.place.buffer in written_by(op) and op is not poll)
        return [op for op in writes if not (isinstance(op, n.Atomic) and only_reads(op))]

    def unsafe_polls(self, wait: Wait) -> list[n.Atomic]:
        polls = [op for op in wait.polls if isinstance(op, n.Atomic) and op.place.buffer.space == "global"]
        inside = [op for op in walk(wait.loop.body) if not any(op is poll for poll in polls)]
        written = (buffer for op in inside for buffer in written_by(op))
        # It works towards its own end, or it compares two readings, as the reader of a sequence lock does.
        if any(buffer.space != "shared" and buffer in wait.controlling for buffer in written):
            return []
        if len({poll.place for poll in polls}) < len(polls):
            return []
        inputs = self._inputs(source for source in wait.controlling if isinstance(source, Value))
        return [poll for poll in polls if self.writes_for(poll) and not self._is_trusted(poll, inputs)]

    def _is_trusted(self, poll: n.Atomic, inputs: set[Source]) -> bool:
        """`inputs` are what the end of the wait depends on."""
        writes, guards = self.writes_for(poll), self._guards(poll)
        involved = inputs.union(guards, *map(self._guards, writes))
        if any(claim.result in involved or claim.place.buffer is poll.place.buffer for claim in self.claims):
            return True
        # To wait on the ticket counter itself is to wait for later arrivals.
        tickets = {ticket.result for ticket in self.tickets if not _same_element(ticket.place, poll.place)}
        if tickets & inputs:
            return True
        is_elected = bool(tickets & involved) and self.block_indices.isdisjoint(inputs)
        return is_elected and not any(self._is_by_last_arrival(write, tickets) for write in writes)

    def _is_by_last_arrival(self, write: n.Op, tickets: set[Value]) -> bool:
        guards = self._guards(write)
        tests = (op for op in self.ops if isinstance(op, n.Prim) and op.result in guards)
        return any(
            op.op in ("eq", "ne", "lt", "le", "gt", "ge")
            and not any(isinstance(arg, Constant) and arg.value == 0 for arg in op.args)
            and not tickets.isdisjoint(self._inputs(op.args))
            for op in tests
        )


def _same_element(a: n.Place, b: n.Place) -> bool:
    """False only for different arrays, or for indices that are different constants."""

    def differ(i: Operand, j: Operand) -> bool:
        return isinstance(i, Constant) and isinstance(j, Constant) and i != j

    return a.buffer is b.buffer and not any(map(differ, a.indices, b.indices))
