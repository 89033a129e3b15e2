"""What the generator asks about a kernel's structure: where a warp may pause, what is used, and how much code it is."""

from __future__ import annotations

from itertools import takewhile

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.positive import Positives
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Buffer, Constant, Operand
from lanewise.ir.walk import constant_range, operands_of, regions_of

UNKNOWN_TURNS = 256
"""What a loop is guessed to take, in `work`."""
_LONG_COLUMN = 64
_MAX_WORK_BY_ROWS = 2000
"""Beyond this, a block gains more from what its warps share in the cache."""
_SHORT_STEP = 4
"""As from one pixel to the next."""


class Shape:
    def __init__(self, kernel: Kernel, lockstep: Lockstep) -> None:
        self.ops: list[n.Op] = []
        """In source order."""
        self.used: set[Operand] = set()
        self._spans: dict[int, slice] = {}
        self.work = self._visit(kernel.body)
        """A guess at the number of operations that one warp performs."""
        self.polling = {id(op) for op in self.ops if isinstance(op, n.Loop) and any(map(self._reads, self.within(op)))}
        """The loops that may wait for another block."""
        self.positives = Positives(self.ops)
        self.striding = self._striding_loops(lockstep if kernel.block[1:] == (1, 1) else None)
        """The loops that stride over the grid, or down a column. Memory is read in order only if warps take turns."""
        pauses = sum(map(self._is_pause, self.ops))
        self.pauses = pauses > 0
        self.in_phases = 0 < pauses == sum(isinstance(op, n.Barrier) for op in kernel.body.ops)
        """Whether a warp pauses only at barriers that are in no branch or loop."""
        self.returns_early = any(isinstance(side.exit, n.Return) for op in self.ops for side in regions_of(op))
        self.by_rows = kernel.block[1:] != (1, 1) and kernel.block_threads > kernel.warp_size and self._follows_rows()
        """Whether memory is read in better order if each warp runs through many blocks before the next starts."""

    def within(self, op: n.Op) -> list[n.Op]:
        """`op` and all that it holds."""
        return self.ops[self._spans[id(op)]] if id(op) in self._spans else [op]

    def may_pause(self, op: n.Op) -> bool:
        return self.pauses and any(map(self._is_pause, self.within(op)))

    def outlasts_pause(self, local: Buffer) -> bool:
        """Whether a warp may pause between clearing a local array and the last use of it."""
        first, last = self._lifetime(local)
        for loop in self._loops():
            if (first in loop) != (last in loop):
                first, last = min(first, loop[0]), max(last, loop[-1])
        return any(map(self._is_pause, self.ops[first : last + 1]))

    def outlasts_turn(self, local: Buffer) -> bool:
        """Whether a local array that a loop clears is used after that loop."""
        first, last = self._lifetime(local)
        return any(first in loop and last not in loop for loop in self._loops())

    def _lifetime(self, local: Buffer) -> tuple[int, int]:
        uses = [at for at, op in enumerate(self.ops) if _buffer_of(op) is local]
        return uses[0], uses[-1]

    def _loops(self) -> list[range]:
        loops = (self._spans[id(op)] for op in self.ops if isinstance(op, n.Loop | n.For))
        return [range(loop.start, loop.stop) for loop in loops]

    def _is_pause(self, op: n.Op) -> bool:
        return isinstance(op, n.Barrier) or id(op) in self.polling or id(op) in self.striding

    def _striding_loops(self, lockstep: Lockstep | None) -> set[int]:
        """Without `lockstep`, columns do not count: the rows of a block share what they read."""
        if self.polling or any(map(_needs_its_block_alone, self.ops)):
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
            is_long = turns_of(loop) >= _LONG_COLUMN
            return is_long and loop.index in row and lockstep.is_uniform(*row) and form is not None and form.step == 1

        def strides(loop: n.Loop | n.For) -> bool:
            inner = self.within(loop)[1:]
            sums = (op.args for op in inner if isinstance(op, n.Prim) and op.op == "add")
            return (
                (
                    (isinstance(loop, n.For) and (loop.step in steps or any(walks_down(loop, op) for op in inner)))
                    or any(steps.intersection(args) and set(loop.params).intersection(args) for args in sums)
                )
                and any(buffer is not None and buffer.space == "global" for buffer in map(_buffer_of, inner))
                and not any(isinstance(op, n.Loop | n.For | n.Barrier) for op in inner)
            )

        # A loop within another may read the same memory each time, which taking turns would push out of the cache.
        loops = [op for op in self.ops if isinstance(op, n.Loop | n.For)]
        nested = {id(op) for loop in loops for op in self.within(loop)[1:]}
        return {id(loop) for loop in loops if id(loop) not in nested and strides(loop)}

    def _follows_rows(self) -> bool:
        """Whether warps have nothing to do with each other, and `thread_idx.x` only moves along rows."""
        if self.pauses or self.work > _MAX_WORK_BY_ROWS or any(map(_needs_its_block_alone, self.ops)):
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
                    if place.buffer.space == "shared" or along.intersection(place.indices[: -1 - short]):
                        return False
        return True

    def _reads(self, op: n.Op) -> bool:
        return isinstance(op, n.Atomic) and op.place.buffer.space == "global" and op.result in self.used

    def _visit(self, region: n.Region) -> int:
        work = len(region.ops) + 1
        for op in region.ops:
            first = len(self.ops)
            self.ops.append(op)
            self.used.update(operands_of(op))
            if regions := regions_of(op):
                work += turns_of(op) * sum(map(self._visit, regions))
                self._spans[id(op)] = slice(first, len(self.ops))
        self.used.update(operands_of(region.exit))
        return work


def _needs_its_block_alone(op: n.Op) -> bool:
    """A worker prints in the order of the blocks, and counts the votes of only one at a time.

    And a thread that looks at another block's flag a few times must not find that block set aside.
    """
    if isinstance(op, n.Atomic):
        return op.op in ("load", "cas") and op.place.buffer.space == "global"
    return isinstance(op, n.Print | n.Service) or (isinstance(op, n.Barrier) and op.vote is not None)


def _is_short_step(factor: Operand) -> bool:
    return isinstance(factor, Constant) and abs(factor.value) <= _SHORT_STEP


def _buffer_of(op: n.Op) -> Buffer | None:
    if isinstance(op, n.Load | n.Store | n.Atomic):
        return op.place.buffer
    return op.buffer if isinstance(op, n.Clear) else None


def turns_of(op: n.Op) -> int:
    if isinstance(op, n.For) and (indices := constant_range(op)) is not None:
        return len(indices[: 1 << 30])
    return UNKNOWN_TURNS if isinstance(op, n.Loop | n.For) else 1
