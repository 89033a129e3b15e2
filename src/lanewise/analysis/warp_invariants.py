"""Finds the values that are the same in every warp of a block, lane by lane, in code that all its warps reach alike.

A value that is uniform over the block is one, and so is `lane_idx`. A load counts if its indices do: a store that only
some of the warps would see is a data race, unless an atomic or a fence orders it.
"""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.effects import effects_of
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block, Constant, Operand, TileGroup
from lanewise.ir.walk import contains, defined_in, operands_of, walk


class WarpInvariants:
    def __init__(self, kernel: Kernel) -> None:
        """The block must be one row of whole warps."""
        self._width = kernel.warp_size
        self._values: set[Operand] = {*kernel.sizes.values(), *kernel.scalars}
        self._threads: set[Operand] = set()
        self._has_flags = any((effects := effects_of(op)).acquires or effects.releases for op in walk(kernel.body))
        self.reached: set[int] = set()
        """The ids of the operations that the same lanes of every warp reach."""
        self._region(kernel.body)

    def hold(self, *operands: Operand) -> bool:
        return all(operand in self._values or isinstance(operand, Constant) for operand in operands)

    def _region(self, region: n.Region) -> bool:
        """Tells whether the same lanes of every warp reach the exit."""
        for op in region.ops:
            self.reached.add(id(op))
            if not self._op(op):
                return False
        return True

    def _op(self, op: n.Op) -> bool:
        is_given = self.hold(*operands_of(op))
        match op:
            case n.Coordinate():
                (self._threads if (op.kind, op.axis) == ("thread_idx", 0) else self._values).add(op.result)
            case n.Prim() | n.Check() if is_given:
                self._values.add(op.result)
            case n.Prim(op="mod" | "and", args=(thread, Constant(value=int(by)))) if thread in self._threads:
                if by > 0 and (by < self._width if op.op == "and" else self._width % by == 0):
                    self._values.add(op.result)
            case n.Prim(op="convert", args=(thread,)) if thread in self._threads and op.result.type.bits >= 32:
                if op.result.type.is_integer:
                    self._threads.add(op.result)
            case n.Load(place=n.Place(buffer)) if is_given and buffer.space != "local" and not self._has_flags:
                self._values.add(op.result)
            case n.Barrier() | n.Collective(op="reduce" | "broadcast" | "any" | "all", group=Block()):
                self._values.update(op.results)
            case n.Collective(group=TileGroup(), operator=None | str()) if is_given:
                self._values.update(op.results)
            case n.If() if is_given:
                if not all([self._region(op.then), self._region(op.otherwise)]):
                    return False
                yields = [side.exit.values for side in (op.then, op.otherwise) if isinstance(side.exit, n.Yield)]
                merged = zip(op.results, *yields, strict=True)
                self._values.update(result for result, *sides in merged if self.hold(*sides))
            case n.For() if self.hold(op.start, op.stop, op.step) and not any(map(jumps_out_of, op.body.ops)):
                self._values.add(op.index)
                self._loop(op)
                return not jumps_out_of(op)
            case _:
                return not jumps_out_of(op)
        return True

    def _loop(self, loop: n.For) -> None:
        """Assumes that the variables of an innermost loop stay invariant, and drops those that do not."""
        exit, is_innermost = loop.body.exit, not contains(loop.body, n.For | n.Loop)
        continues = isinstance(exit, n.Continue) and exit.label is loop.label
        kept = [at for at, init in enumerate(loop.inits) if is_innermost and continues and self.hold(init)]
        while True:
            self._values.update(loop.params[at] for at in kept)
            self._region(loop.body)
            if kept == (still := [at for at in kept if self.hold(operands_of(exit)[at])]):
                break
            kept = still
            self._values -= defined_in([loop]) - {loop.index}
            self.reached.difference_update(map(id, walk(loop.body)))
        self._values.update(loop.results[at] for at in kept)
