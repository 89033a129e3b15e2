"""Facts about a kernel's structure that guide code generation.

They tell where a warp may be suspended, which values are used, how much work a warp does, and in which order a worker
should run warps. `driver/worker.py` describes those orders.
"""

from __future__ import annotations

from itertools import takewhile

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.positive import Positives
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of, effects_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Buffer, Constant, Operand
from lanewise.ir.walk import constant_range, operands_of, regions_of

_GUESSED_TRIP_COUNT = 256
"""The number of iterations that is assumed for a loop whose bounds are not constants."""
_LONG_COLUMN = 64
_MAX_WARP_MAJOR_WORK = 2000
"""With more work than this, it is better to run a block's warps together, because they share cached data."""
_SHORT_STEP = 4
"""The largest stride that still counts as moving along a row, such as from one RGBA pixel to the next."""


class KernelStructure:
    def __init__(self, kernel: Kernel, lockstep: Lockstep) -> None:
        self.ops: list[n.Op] = []
        """Every operation of the kernel, in source order."""
        self.used: set[Operand] = set()
        self._spans: dict[int, slice] = {}
        self.work = self._visit(kernel.body)
        """An estimate of the number of operations that one warp performs."""
        self.polling = {id(op) for op in self.ops if isinstance(op, n.Loop) and any(map(self._polls, self.within(op)))}
        """The ids of the loops that may be waiting for another block, because they use a global atomic's result."""
        self.positives, is_1d = Positives(self.ops), kernel.block[1:] == (1, 1)
        self.striding = self._striding_loops(lockstep if is_1d else None)
        """The ids of the loops that stride over the grid or down a column.

        They read memory in order only if the warps alternate, so a warp yields in them every few iterations.
        """
        suspends = sum(map(self._suspends, self.ops))
        self.suspends = suspends > 0
        self.top_level_barriers = 0 < suspends == sum(isinstance(op, n.Barrier) for op in kernel.body.ops)
        """Whether warps are suspended only at barriers, and all of those are outside branches and loops."""
        self.returns_early = any(isinstance(side.exit, n.Return) for op in self.ops for side in regions_of(op))
        self.warp_major = not is_1d and kernel.block_threads > kernel.warp_size and self._suits_warp_major()
        """Whether to run warp 0 of many blocks, then warp 1, and so on, which reads a 2D array along its rows."""

    def within(self, op: n.Op) -> list[n.Op]:
        """`op` and every operation nested in it, in source order."""
        return self.ops[self._spans[id(op)]] if id(op) in self._spans else [op]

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

    def _striding_loops(self, lockstep: Lockstep | None) -> set[int]:
        """Finds the loops for `striding`. Without `lockstep`, loops down a column are not included.

        That is for 2D and 3D blocks, whose rows read the same columns and so already share them in the cache.
        """
        if self.polling or any(map(_forbids_interleaving, self.ops)):
            return set()
        steps: set[Operand] = set()
        for op in self.ops:
            if isinstance(op, n.Coordinate) and op.kind == "grid_dim":
                steps.add(op.result)
            elif isinstance(op, n.Prim) and op.op in ("mul", "shl", "convert") and steps.intersection(op.args):
                steps.add(op.result)

        def walks_down(loop: n.For, op: n.Op) -> bool:
            if lockstep is None or not isinstance(op, n.Load | n.Store) or op.place.buffer.space != "global":
                return False
            *row, column = op.place.indices
            form = lockstep.form(column)
            is_long = trip_count(loop) >= _LONG_COLUMN
            return is_long and loop.index in row and lockstep.is_uniform(*row) and form is not None and form.step == 1

        def strides(loop: n.Loop | n.For) -> bool:
            inner = self.within(loop)[1:]
            if any(isinstance(op, n.Loop | n.For | n.Barrier) for op in inner):
                return False
            if not any(access.buffer.space == "global" for op in inner for access in accesses_of(op)):
                return False
            if isinstance(loop, n.For) and (loop.step in steps or any(walks_down(loop, op) for op in inner)):
                return True
            sums = (op.args for op in inner if isinstance(op, n.Prim) and op.op == "add")
            return any(steps.intersection(args) and set(loop.params).intersection(args) for args in sums)

        # A nested loop may reread the same memory each time, and interleaving would evict that from the cache.
        loops = [op for op in self.ops if isinstance(op, n.Loop | n.For)]
        nested = {id(op) for loop in loops for op in self.within(loop)[1:]}
        return {id(loop) for loop in loops if id(loop) not in nested and strides(loop)}

    def _suits_warp_major(self) -> bool:
        """Whether the warps of a block are independent, and `thread_idx.x` selects only a position within a row."""
        if self.suspends or self.work > _MAX_WARP_MAJOR_WORK or any(map(_forbids_interleaving, self.ops)):
            return False
        if any(access.buffer.space == "shared" for op in self.ops for access in accesses_of(op)):
            return False
        along: set[Operand] = set()
        for op in self.ops:
            match op:
                case n.Coordinate(kind="thread_idx", axis=0):
                    along.add(op.result)
                case n.Prim() if along.intersection(op.args):
                    if op.op == "mul" and op.result.type.is_integer and not any(map(_is_short_step, op.args)):
                        return False
                    along.add(op.result)
                case n.Load(place=place) | n.Store(place=place) | n.Atomic(place=place):
                    extents = (extent.constant for extent in reversed(place.buffer.shape[1:]))
                    short = len(list(takewhile(lambda extent: extent is not None and extent <= _SHORT_STEP, extents)))
                    if along.intersection(place.indices[: -1 - short]):
                        return False
        return True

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


def _forbids_interleaving(op: n.Op) -> bool:
    """Whether `op` requires a worker to finish one block before it starts another.

    Printed lines must come in block order, and a worker has only one counter for a barrier's votes. Also, a thread that
    polls another block's flag a bounded number of times must not find that block suspended.
    """
    match op:
        case n.Atomic():
            return op.op in ("load", "cas") and op.place.buffer.space == "global"
        case n.Barrier():
            return op.vote is not None
        case n.Check() | n.Loop() | n.Prefetch() | n.Failed() | n.Sleep() | n.Collective():
            return False
    # That leaves prints and services. A new operation with effects of its own is assumed to forbid it too.
    return effects_of(op).other


def _is_short_step(factor: Operand) -> bool:
    return isinstance(factor, Constant) and abs(factor.value) <= _SHORT_STEP


def trip_count(op: n.Op) -> int:
    """How many times `op` runs its regions. It is a guess for a loop whose bounds are not constants."""
    if isinstance(op, n.For) and (indices := constant_range(op)) is not None:
        return len(indices[: 1 << 30])
    return _GUESSED_TRIP_COUNT if isinstance(op, n.Loop | n.For) else 1
