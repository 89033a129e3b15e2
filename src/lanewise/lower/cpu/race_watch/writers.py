"""Watches an array with no stamps at all, where arithmetic alone tells which thread writes an element.

In `if i < n: y[i] = y[at[i]]`, element `e` is written by thread `e`, provided that `e < n`. So a load works out that
thread, and repeats the store's tests and indices as that thread would compute them. If nothing in the kernel orders
memory, the load races just when the writer exists and is another thread. It does not matter which runs first.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind
from lanewise.ir.exits import jumps_from, jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand
from lanewise.lower.cpu.memory_builder import MemoryBuilder
from lanewise.lower.cpu.race_watch.footprints import Access
from lanewise.lower.cpu.race_watch.messages import race_message, thread_name
from lanewise.lower.cpu.race_watch.strides import Strides

_MAX_DEPTH, _MAX_STORES = 16, 8


class _PlainStore(NamedTuple):
    """A store whose indices, and the branches and loops around it, depend only on coordinates and parameters."""

    op: n.Store
    branches: tuple[tuple[Operand, bool], ...]
    loops: tuple[n.For, ...]


class Writers:
    def __init__(self, kernel: Kernel, strides: Strides, grid_rank: int) -> None:
        self._kernel, self._strides, self._grid_rank = kernel, strides, grid_rank
        self._depths: dict[Operand, int] = dict.fromkeys((*kernel.sizes.values(), *kernel.scalars), 0)
        self._definitions: dict[Operand, n.Prim | n.Coordinate | n.Check] = {}
        self._stores: dict[int, _PlainStore] = {}
        self._collect(kernel.body, (), ())

    def known_stores(self, accesses: Sequence[Access]) -> list[n.Store]:
        """The stores among the `accesses` to one array, if they write each element from one known thread. Else none."""
        found = [self._stores.get(id(op)) for op in accesses if not isinstance(op, n.Load)]
        stores = [each.op for each in found if each is not None and self._is_known(each)]
        if not len(found) == len(stores) <= _MAX_STORES or len({op.place.buffer for op in accesses}) > 1:
            return []
        return stores if all(self._strides.are_apart(a.place, b.place) for a, b in combinations(stores, 2)) else []

    def _is_known(self, store: _PlainStore) -> bool:
        place = store.op.place
        spelt = [each.loop for each in self._strides.spelt_axes(place).values()]
        knows_iteration = all(any(loop is each for each in spelt) for loop in store.loops)
        return place.buffer.space == "global" and self._strides.is_one_to_one(place) and knows_iteration

    def check(self, out: MemoryBuilder, load: n.Load, store: n.Store) -> None:
        block, axes, loops = self._kernel.block, range(3), self._stores[id(store)].loops
        own = [self._global_index(out, axis) for axis in axes]
        first: dict[Operand, Operand] = {}
        for loop in loops:
            first[loop.index] = self._as_thread(out, loop.start, first)
        writer, known, is_written = list(own), dict[Operand, Operand](), load.place.guard
        for axis, (position, stride, stepping) in self._strides.spelt_axes(store.place).items():
            own_index = self._as_thread(out, store.place.indices[position], first)
            gap = out.prim("sub", out.convert(load.place.indices[position], i64), own_index)
            writer[axis] = out.prim("add", own[axis], steps := out.prim("floordiv", gap, stride))
            is_written = out.all(is_written, out.prim("eq", out.prim("mod", gap, stride), 0))
            if stepping is not None:
                known[stepping.index] = out.prim("add", first[stepping.index], steps)
                writer[axis] = out.prim("mod", writer[axis], self._as_thread(out, stepping.step, first))
        with out.when(out.all(is_written, out.any(*map(out.prim, ["ne"] * 3, writer, own)))):
            thread = [out.prim("mod", writer[axis], block[axis]) for axis in axes]
            blocks = [out.prim("floordiv", writer[axis], block[axis]) for axis in axes]
            for value, op in self._definitions.items():
                if isinstance(op, n.Coordinate) and op.kind != "grid_dim":
                    known[value] = out.convert((thread if op.kind == "thread_idx" else blocks)[op.axis], value.type)
            tests = [out.prim("ge", index, 0) for index in blocks]
            tests += [out.prim("lt", blocks[axis], out.coordinate("grid_dim", axis)) for axis in axes]
            for loop in loops:
                tests.append(out.prim("ge", known[loop.index], self._as_thread(out, loop.start, known)))
                tests.append(out.prim("lt", known[loop.index], self._as_thread(out, loop.stop, known)))
            for condition, is_taken in self._stores[id(store)].branches:
                holds = self._as_thread(out, condition, known)
                tests.append(holds if is_taken else out.prim("not", holds))
            for written, read in zip(store.place.indices, load.place.indices, strict=True):
                tests.append(out.prim("eq", self._as_thread(out, written, known), out.convert(read, written.type)))
            name = thread_name(self._kernel, thread, blocks[: self._grid_rank])
            out.fail_if(out.all(*tests), "data-race", race_message(load.place, AccessKind.LOAD, name, AccessKind.STORE))

    def _global_index(self, out: MemoryBuilder, axis: int) -> Operand:
        first = out.prim("mul", out.coordinate("block_idx", axis), self._kernel.block[axis])
        return out.prim("add", first, out.thread_index(self._kernel.block, axis))

    def _as_thread(self, out: MemoryBuilder, operand: Operand, known: dict[Operand, Operand]) -> Operand:
        """Computes `operand` anew, with the coordinates in `known`. A check that fails ends the call in any case."""
        if operand not in known:
            match self._definitions.get(operand):
                case n.Prim() as op:
                    args = tuple(self._as_thread(out, arg, known) for arg in op.args)
                    known[operand] = out.add_value(n.Prim, operand.type, op.op, args)
                case n.Coordinate() as op:
                    known[operand] = out.add_value(n.Coordinate, operand.type, op.kind, op.axis)
                case n.Check():
                    return TRUE
        return known.get(operand, operand)

    def _collect(self, region: n.Region, branches: tuple[tuple[Operand, bool], ...], loops: tuple[n.For, ...]) -> None:
        """Follows a plain early return. After any other jump, code runs under a condition that `branches` lacks."""
        for op in region.ops:
            is_followed = False
            if isinstance(op, n.Prim | n.Coordinate | n.Check):
                self._note(op)
            elif isinstance(op, n.Store) and all(map(self._is_plain, (*op.place.indices, op.place.guard))):
                self._stores[id(op)] = _PlainStore(op, (*branches, (op.place.guard, True)), loops)
            elif isinstance(op, n.For) and all(map(self._is_plain, (op.start, op.stop, op.step))):
                if all(jump is op.body.exit and isinstance(jump, n.Continue) for jump in jumps_from(op.body)):
                    self._depths[op.index] = 0
                    self._collect(op.body, branches, (*loops, op))
            elif isinstance(op, n.If) and self._is_plain(op.condition):
                self._collect(op.then, (*branches, (op.condition, True)), loops)
                self._collect(op.otherwise, (*branches, (op.condition, False)), loops)
                for staying, leaving in ((op.then, op.otherwise), (op.otherwise, op.then)):
                    if isinstance(leaving.exit, n.Return) and not jumps_from(staying):
                        branches = (*branches, (op.condition, staying is op.then))
                        is_followed = True
            if not is_followed and jumps_out_of(op):
                return

    def _note(self, op: n.Prim | n.Coordinate | n.Check) -> None:
        args = op.args if isinstance(op, n.Prim) else ()
        # A copy of float arithmetic might be fused otherwise, and then take another branch.
        if all(self._is_plain(arg) and not arg.type.is_float for arg in args):
            self._depths[op.result] = 1 + max((self._depths.get(arg, 0) for arg in args), default=0)
            self._definitions[op.result] = op

    def _is_plain(self, operand: Operand) -> bool:
        return isinstance(operand, Constant) or self._depths.get(operand, _MAX_DEPTH) < _MAX_DEPTH
