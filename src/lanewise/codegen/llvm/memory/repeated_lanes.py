"""Finds the compiler's own local arrays in which the lanes repeat, so that a load need fetch only the first few.

In a block of 16 by 16 threads, both halves of a warp read the same row of a tile. The copy of that row for a register
tile is read once for each multiply-add, and with half the loads those run at full speed.
"""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from lanewise.codegen.llvm.memory.addresses import Addresses
from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.values import TRUE, Buffer, Operand


class RepeatedLanes:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses, self.warp = addresses, addresses.warp
        self.periods: dict[Buffer, int] = {}
        """After how many lanes the elements repeat, in every store that has been emitted."""

    @cached_property
    def _writers(self) -> Counter[Buffer]:
        """An array with one writer is never cleared, so that store fills it before any load that follows."""
        return Counter(buffer for op in self.addresses.structure.ops for buffer in written_by(op))

    @cached_property
    def _sources(self) -> dict[Operand, n.Place]:
        return {op.result: op.place for op in self.addresses.structure.ops if isinstance(op, n.Load)}

    def note_store(self, op: n.Store) -> None:
        warp, buffer, value = self.warp, op.place.buffer, op.value
        if buffer.space != "local" or self._writers[buffer] > 1:
            return
        while (prim := warp.definitions.get(value)) and prim.op == "convert":
            value = prim.args[0]
        source, period = self._sources.get(value), warp.width
        if source and source.buffer.space != "local" and source.guard == op.place.guard == TRUE:
            period = self.addresses.period(source) if warp.lockstep.is_uniform(*op.place.indices) else period
        self.periods[buffer] = max(period, self.periods.get(buffer, 1))
