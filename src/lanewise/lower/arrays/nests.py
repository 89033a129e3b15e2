"""Reads a map as a nest: the maps that lie directly within it, the row that remains, and how that reads memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import rewrite
from lanewise.ir.sweeps import Fragment, Sweep
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import operands_of, regions_of, results_of
from lanewise.lower.arrays.effects import defined_in, is_sweep, within
from lanewise.records import dataclass

_CONSTANT, _BY_ONE, _ANYHOW = range(3)
"""How a value changes from one index to the next."""


@dataclass(frozen=True)
class Nest:
    lengths: tuple[Operand, ...]
    """The host knows them all."""
    row: Fragment
    """Takes an index for each length."""

    @staticmethod
    def of(sweep: Sweep) -> Nest:
        nest = Nest((sweep.length,), sweep.element)
        while (deeper := nest._collapsed()) is not None:
            nest = deeper
        return nest

    def _collapsed(self) -> Nest | None:
        """The code around a single inner map is repeated for each of its elements, so it must be light and pure."""
        heavy = [op for op in own_ops(self.row.ops) if isinstance(op, n.For | n.Loop | n.Store | n.Print | n.Clear)]
        inner = Sweep.of(heavy[0]) if len(heavy) == 1 else None
        if inner is None or inner.identity or not self.is_known(inner.length):
            return None
        index, turn = Value(i64, "j"), Builder(inner.span)
        inner.element.emit(turn, index)
        body = rewrite(
            n.Region(self.row.ops, n.Yield(inner.span)),
            lambda op: (turn.ops, ()) if isinstance(op, n.For) and op.label is inner.label else None,
        )
        return Nest((*self.lengths, inner.length), Fragment((*self.row.params, index), body.ops))

    def is_known(self, length: Operand) -> bool:
        return length not in self.row.params and length not in defined_in(self.row.ops)

    @property
    def sweeps(self) -> list[Sweep]:
        return [sweep for op in own_ops(self.row.ops) if (sweep := Sweep.of(op)) is not None]

    @property
    def only_reduces(self) -> bool:
        return not any(isinstance(op, n.Store | n.Atomic) for sweep in self.sweeps for op in within([sweep.loop()]))

    @property
    def has_local_arrays(self) -> bool:
        return any(isinstance(op, n.Clear) for op in own_ops(self.row.ops))

    def gathers(self) -> tuple[int, int]:
        """How many accesses of the inner sweeps jump about if lanes differ in the last index, or in the sweeps'."""
        loops = [op for op in own_ops(self.row.ops) if isinstance(op, n.For) and is_sweep(op)]
        places = [op.place for op in within(loops) if isinstance(op, n.Load | n.Store)]

        def count(indices: Sequence[Value]) -> int:
            steps = _steps(self.row.ops, indices)
            changes = [[steps.get(index, _CONSTANT) for index in place.indices] for place in places]
            return sum(any(outer) or last == _ANYHOW for *outer, last in changes)

        return count(self.row.params[-1:]), count([loop.index for loop in loops])


def own_ops(ops: Sequence[n.Op]) -> Iterator[n.Op]:
    """At any depth, but for those within a sweep."""
    for op in ops:
        yield op
        for region in () if is_sweep(op) else regions_of(op):
            yield from own_ops(region.ops)


def _steps(ops: Sequence[n.Op], indices: Sequence[Value]) -> dict[Operand, int]:
    steps: dict[Operand, int] = dict.fromkeys(indices, _BY_ONE)
    for op in within(ops):
        if step := max((steps.get(operand, _CONSTANT) for operand in operands_of(op)), default=_CONSTANT):
            keeps = isinstance(op, n.Prim) and op.op in ("add", "sub", "min", "max")
            steps.update(dict.fromkeys(results_of(op), step if keeps else _ANYHOW))
    return steps
