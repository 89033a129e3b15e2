"""What an operation of an array function reads and writes, including the operations inside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.plan import Errand, reads_of
from lanewise.ir.sweeps import Escape, SweepLabel
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import operands_of, params_of, regions_of, results_of


def within(ops: Iterable[n.Op]) -> Iterator[n.Op]:
    for op in ops:
        yield op
        for region in regions_of(op):
            yield from within(region.ops)


def is_sweep(op: n.Op) -> bool:
    return isinstance(op, n.For) and isinstance(op.label, SweepLabel)


def errand_of(op: n.Op) -> Errand | None:
    return op.label if isinstance(op, n.Scope) and isinstance(op.label, Errand) else None


def defined_in(ops: Iterable[n.Op]) -> set[Value]:
    return {value for op in within(ops) for value in (*results_of(op), *params_of(op))}


def read_in(ops: Iterable[n.Op]) -> list[Value]:
    """In order of first use."""
    found: list[Operand] = []
    for op in within(ops):
        found += operands_of(op)
        for region in regions_of(op):
            found += operands_of(region.exit)
        if errand := errand_of(op):
            found += reads_of(errand.step)
    return [operand for operand in dict.fromkeys(found) if isinstance(operand, Value)]


def accesses_in(ops: Iterable[n.Op]) -> Iterator[tuple[Buffer, bool]]:
    """Each access to global memory, and whether it writes."""
    for op in within(ops):
        yield from (
            (buffer, kind is not AccessKind.LOAD) for kind, buffer, _ in accesses_of(op) if buffer.space == "global"
        )


def leaves_early(op: n.Op) -> bool:
    """Whether the program itself can jump out of `op`. Leaving after a failed check does not count."""
    return any(not isinstance(jump, n.Return) and not isinstance(jump.label, Escape) for jump in jumps_out_of(op))


class Effects(NamedTuple):
    """The values that an operation reads and writes. An array is represented by its handle."""

    reads: set[Value]
    writes: set[Value]

    @staticmethod
    def of(op: n.Op, handles: Mapping[Buffer, Value]) -> Effects:
        effects = Effects(set(read_in([op])), set(results_of(op)))
        for buffer, writes in accesses_in([op]):
            (effects.writes if writes else effects.reads).add(handles[buffer])
        for inner in within([op]):
            if errand := errand_of(inner):
                effects.writes.update(errand.written)
        return effects

    def must_follow(self, earlier: Effects) -> bool:
        return bool(self.reads & earlier.writes or self.writes & earlier.writes or self.writes & earlier.reads)
