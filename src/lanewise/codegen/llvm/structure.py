"""Facts about a kernel's structure that guide code generation.

They tell where a warp may be suspended, which values are used, and how much work a warp does.
"""

from __future__ import annotations

from lanewise.analysis.affine import AffineAnalysis
from lanewise.analysis.lockstep.shared_values import SharedValues
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import constant_range, operands_of, params_of, regions_of, results_of
from lanewise.logic.poly import Poly

_GUESSED_TRIP_COUNT = 256
"""The number of iterations that is assumed for a loop whose bounds are not constants."""


class KernelStructure:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.ops: list[n.Op] = []
        """Every operation of the kernel, in source order."""
        self.used: set[Operand] = set()
        self._spans: dict[int, slice] = {}
        self.work = self._visit(kernel.body)
        """An estimate of the number of operations that one warp performs."""
        self.polling = {id(op) for op in self.ops if isinstance(op, n.Loop) and any(map(self._polls, self.within(op)))}
        """The ids of the loops that may be waiting for another block, because they use a global atomic's result."""
        self.affine = AffineAnalysis(self.ops)
        self.shared_values = SharedValues(kernel, self.ops)
        self.aliased = kernel.settings.aliased
        self.checks: dict[Operand, n.Check] = {op.result: op for op in self.ops if isinstance(op, n.Check)}
        """The check of each guard."""
        self.loaded = {op.place.buffer for op in self.ops if isinstance(op, n.Load)}
        self.returns_early = any(isinstance(side.exit, n.Return) for op in self.ops for side in regions_of(op))
        self.counted_by: dict[Operand, n.For] = {op.index: op for op in self.ops if isinstance(op, n.For)}
        """The loop of each loop index."""
        self.warp_major = self.follows_an_axis = self.splits_index = self.is_fissioned = False
        self.loop_over_rows: n.For | None = None
        """The grid-stride loop that the schedule runs by rows."""
        self.interleave(set())

    def interleave(self, striding: set[int]) -> None:
        """Notes the ids of the loops in which the schedule makes a warp yield every few iterations."""
        self.striding = striding
        self.suspends = any(map(self._suspends, self.ops))

    def within(self, op: n.Op) -> list[n.Op]:
        """`op` and every operation nested in it, in source order."""
        return self.ops[self._spans[id(op)]] if id(op) in self._spans else [op]

    def captured_by(self, op: n.Op) -> list[Value]:
        """The values that `op` or an operation nested in it reads, and that are defined outside it."""
        ops = self.within(op)
        defined = {value for inner in ops for value in (*results_of(inner), *params_of(inner))}
        readers: list[n.Op | n.Exit] = [*ops, *(region.exit for inner in ops for region in regions_of(inner))]
        read = dict.fromkeys(operand for reader in readers for operand in operands_of(reader))
        return [value for value in read if isinstance(value, Value) and value not in defined]

    def is_product(self, extent: Poly) -> bool:
        """Whether `extent` is a polynomial in the kernel's sizes, with no division."""
        return all(atom in self.kernel.sizes for monomial, _ in extent.terms for atom in monomial)

    def may_suspend(self, op: n.Op) -> bool:
        return self.suspends and any(map(self._suspends, self.within(op)))

    def lives_across_suspension(self, local: Buffer) -> bool:
        """Whether a warp may be suspended between the clearing of a local array and its last use."""
        first, last = self._lifetime(local)
        for loop in self._loops():
            if (first in loop) != (last in loop):
                first, last = min(first, loop[0]), max(last, loop[-1])
        return any(map(self._suspends, self.ops[first : last + 1]))

    def escapes_loop(self, local: Buffer) -> bool:
        """Whether a local array that a loop clears is used after that loop."""
        first, last = self._lifetime(local)
        return any(first in loop and last not in loop for loop in self._loops())

    def _lifetime(self, local: Buffer) -> tuple[int, int]:
        uses = [at for at, op in enumerate(self.ops) for access in accesses_of(op) if access.buffer is local]
        return uses[0], uses[-1]

    def _loops(self) -> list[range]:
        loops = (self._spans[id(op)] for op in self.ops if isinstance(op, n.Loop | n.For))
        return [range(loop.start, loop.stop) for loop in loops]

    def _suspends(self, op: n.Op) -> bool:
        return isinstance(op, n.Barrier) or id(op) in self.polling or id(op) in self.striding

    def _polls(self, op: n.Op) -> bool:
        return isinstance(op, n.Atomic) and op.place.buffer.space == "global" and op.result in self.used

    def _visit(self, region: n.Region) -> int:
        work = len(region.ops) + 1
        for op in region.ops:
            first = len(self.ops)
            self.ops.append(op)
            self.used.update(operands_of(op))
            if regions := regions_of(op):
                work += trip_count(op) * sum(map(self._visit, regions))
                self._spans[id(op)] = slice(first, len(self.ops))
        self.used.update(operands_of(region.exit))
        return work


def trip_count(op: n.Op) -> int:
    """How many times `op` runs its regions. It is a guess for a loop whose bounds are not constants."""
    if isinstance(op, n.For) and (indices := constant_range(op)) is not None:
        return len(indices[: 1 << 30])
    return _GUESSED_TRIP_COUNT if isinstance(op, n.Loop | n.For) else 1
