"""What an operation of an array function reads and writes, including everything nested in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import FailureLabel, ParallelLabel
from lanewise.ir.arrays.plan import HostStep, reads_of
from lanewise.ir.effects import AccessKind, accesses_of
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import operands_of, regions_of, results_of, walk_ops


def is_parallel_loop(op: n.Op) -> bool:
    return isinstance(op, n.For) and isinstance(op.label, ParallelLabel)


def host_step_of(op: n.Op) -> HostStep | None:
    return op.label if isinstance(op, n.Scope) and isinstance(op.label, HostStep) else None


def read_in(ops: Iterable[n.Op]) -> list[Value]:
    """The values that `ops` read, in order of first use."""
    found: list[Operand] = []
    for op in walk_ops(ops):
        found += operands_of(op)
        for region in regions_of(op):
            found += operands_of(region.exit)
        if host_step := host_step_of(op):
            found += reads_of(host_step.step)
    return [operand for operand in dict.fromkeys(found) if isinstance(operand, Value)]


def accesses_in(ops: Iterable[n.Op]) -> Iterator[tuple[Buffer, bool]]:
    """The buffer of each access to global memory, and whether it must be writable, as it must for any atomic."""
    for op in walk_ops(ops):
        accesses = (access for access in accesses_of(op) if access.buffer.space == "global")
        yield from ((buffer, kind is not AccessKind.LOAD) for kind, buffer, _ in accesses)


def leaves_early(op: n.Op) -> bool:
    """Whether the program's own control flow can jump out of `op`. Exits after a failed check do not count."""
    return any(not isinstance(jump, n.Return) and not isinstance(jump.label, FailureLabel) for jump in jumps_out_of(op))


class Dependencies(NamedTuple):
    """The values that an operation reads and defines. An array is represented by its handle."""

    reads: set[Value]
    writes: set[Value]

    @staticmethod
    def of(op: n.Op, handles: Mapping[Buffer, Value]) -> Dependencies:
        effects = Dependencies(set(read_in([op])), set(results_of(op)))
        for buffer, writes in accesses_in([op]):
            (effects.writes if writes else effects.reads).add(handles[buffer])
        for inner in walk_ops([op]):
            if host_step := host_step_of(inner):
                effects.writes.update(host_step.written)
        return effects

    def must_follow(self, earlier: Dependencies) -> bool:
        return bool(self.reads & earlier.writes or self.writes & earlier.writes or self.writes & earlier.reads)
