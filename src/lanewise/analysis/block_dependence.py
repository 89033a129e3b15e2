"""Finds what may differ between blocks, and so whether all of them reach an operation together."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Value
from lanewise.ir.walk import exits_in, operands_of, regions_of, results_of, walk


class Split(NamedTuple):
    """Blocks may go different ways at `branch`, because the result of `origin` may differ between them."""

    branch: n.Op
    origin: n.Op


class BlockDependence:
    """Finds what may differ between the threads that have the same index in two blocks.

    Two plain loads of one global element between the same grid barriers agree, or else they race with a write.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._origins: dict[Hashable, n.Op] = {}
        """For each value, buffer or label whose values may differ, the operation where that starts."""
        self._splits: dict[int, Split] = {}
        """By `id`, the operations and exits that only some blocks may reach."""
        self._trusts_loads = not communicates_by_atomics(kernel)
        self._written = {it.buffer for op in walk(kernel.body) for it in accesses_of(op) if it.kind.writes}
        known = -1
        while known < (known := len(self._origins) + len(self._splits)):
            self._region(kernel.body, None)

    def split_before(self, op: n.Op) -> Split | None:
        return self._splits.get(id(op))

    def is_shared_by_grid(self, loop: n.Loop | n.For) -> bool:
        """Whether all blocks run it alike, and it gives some result that is the same in all."""
        is_same = any(result not in self._origins for result in loop.results) or bool(jumps_out_of(loop))
        return is_same and id(loop) not in self._splits and self._loop_split(loop) is None

    def _origin(self, parts: Iterable[Hashable]) -> n.Op | None:
        return next((self._origins[part] for part in parts if part in self._origins), None)

    def _mark(self, parts: Iterable[Hashable], origin: n.Op | None) -> None:
        for part in parts if origin else ():
            assert origin is not None
            self._origins.setdefault(part, origin)

    def _loop_split(self, loop: n.Loop | n.For) -> Split | None:
        if isinstance(loop, n.For) and (origin := self._origin((loop.start, loop.stop, loop.step))):
            return Split(loop, origin)
        breaks = (each for each in exits_in(loop.body) if isinstance(each, n.Break) and each.label is loop.label)
        return self._first_split((*breaks, *jumps_out_of(loop)))

    def _first_split(self, exits: Iterable[n.Exit]) -> Split | None:
        return next((self._splits[id(each)] for each in exits if id(each) in self._splits), None)

    def _region(self, region: n.Region, split: Split | None) -> None:
        for op in region.ops:
            if split:
                self._splits.setdefault(id(op), split)
            self._op(op, split)
            split = split or (self._first_split(jumps_out_of(op)) if regions_of(op) else None)
        if split:
            self._splits.setdefault(id(region.exit), split)

    def _op(self, op: n.Op, split: Split | None) -> None:
        if isinstance(op, n.If | n.Scope | n.Loop | n.For):
            return self._structured(op, split)
        origin = self._origin(operands_of(op))
        if isinstance(op, n.Coordinate) and op.kind == "block_idx":
            origin = None if self._kernel.grid and self._kernel.grid[op.axis].constant == 1 else op
        elif isinstance(op, n.Atomic | n.Clock | n.Service):
            origin = op
        elif not isinstance(op, n.Prim | n.Check | n.Coordinate | n.Load):
            origin = origin or (split.origin if split else None)
        for inner in regions_of(op):
            self._region(inner, split)
            origin = origin or self._origin(operands_of(inner.exit))
        for kind, buffer, _ in accesses_of(op):
            if buffer.space != "global":
                origin = origin or self._origin([buffer])
                self._mark([buffer] * kind.writes, origin)
            elif buffer in self._written and not self._trusts_loads:
                origin = origin or op
        self._mark(results_of(op), origin)

    def _structured(self, op: n.If | n.Scope | n.Loop | n.For, split: Split | None) -> None:
        if isinstance(op, n.If):
            origin = self._origin([op.condition])
            for side in (op.then, op.otherwise):
                self._region(side, split or (Split(op, origin) if origin else None))
                self._pass(side.exit, op.results if isinstance(side.exit, n.Yield) else ())
            return
        params: Sequence[Value] = ()
        if not isinstance(op, n.Scope):
            params, split = op.params, split or self._loop_split(op)
            for param, init in zip(params, op.inits, strict=True):
                self._mark([param], self._origin([init]))
        self._region(op.body, split)
        for each in exits_in(op.body):
            if getattr(each, "label", None) is op.label:
                self._pass(each, params if isinstance(each, n.Continue) else op.results)
        if isinstance(op, n.For):
            self._mark([op.index], split.origin if split else None)
            for result, param in zip(op.results, params, strict=True):
                self._mark([result], self._origin([param]))

    def _pass(self, exit: n.Exit, targets: Sequence[Value]) -> None:
        split = self._splits.get(id(exit))
        for target, value in zip(targets, operands_of(exit), strict=False):
            self._mark([target], self._origin([value]) or (split.origin if split else None))


def communicates_by_atomics(kernel: Kernel) -> bool:
    """Whether something besides barriers and syncs may order the accesses of two threads."""
    ops = list(walk(kernel.body))
    atomics = [op for op in ops if isinstance(op, n.Atomic)]
    return any(op.op == "load" for op in atomics) or (bool(atomics) and any(isinstance(op, n.Fence) for op in ops))
