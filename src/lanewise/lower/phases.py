"""Splits a kernel at its grid barriers, for a device that cannot run all blocks at once.

A *phase* is a kernel that runs from the start, or from one grid barrier, to whichever comes next. There each block
notes the barrier's number, saves what is live, and returns. The host then launches the phase with that number. Since a
phase is an ordinary kernel, every pass and the race watch apply to it.

What follows a barrier in a loop is the rest of that iteration, then the loop from its next iteration, then what follows
the loop. Each of those ends at its own first barrier, so a phase is seldom larger than the kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lanewise.analysis.grid_barriers import Position, grid_barriers, holds_grid_barrier, live_across
from lanewise.analysis.uniformity import analyse
from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.exits import jumps_from
from lanewise.ir.kernel import Kernel
from lanewise.ir.phases import BLOCKS, Phases
from lanewise.ir.rewrite import Replacement, clone, map_regions, rewrite
from lanewise.ir.types import Scalar, i32, i64, scalars_of
from lanewise.ir.values import Block, Buffer, Constant, Operand, Value
from lanewise.ir.walk import buffers_in, walk
from lanewise.logic.poly import Poly
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element

_ZERO = Constant(i64, 0)


def split_into_phases(kernel: Kernel) -> Phases:
    return _Splitter(kernel).phases()


class _Splitter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.paths, facts = kernel, list(grid_barriers(kernel.body)), analyse(kernel)
        self.barriers = [path[0].op for path in self.paths]
        self.numbers = {id(barrier): number for number, barrier in enumerate(self.barriers, 1)}
        self.given = {*kernel.sizes.values(), *kernel.scalars}
        self.pure: dict[Value, n.Prim | n.Coordinate] = {}
        """The values that follow from the arguments and the thread's place. They are computed again, and not saved."""
        for op in walk(kernel.body):
            if isinstance(op, n.Coordinate) or (isinstance(op, n.Prim) and all(map(self.is_known, op.args))):
                self.pure[op.result] = op
        self.live = [live_across(path) for path in self.paths]
        saved = dict.fromkeys(value for live in self.live for value in live if not self.is_known(value))

        # A block's own values go from one array to another, so that no thread reads what another has just saved.
        kinds = {value: (value.type, facts.block_uniform(value)) for value in saved}
        counts: Counter[tuple[Scalar, bool]] = Counter()
        self.slots: dict[Value, tuple[tuple[Scalar, bool], int]] = {}
        for value, kind in kinds.items():
            self.slots[value], counts[kind] = (kind, counts[kind]), counts[kind] + 1
        self.arrays: list[Buffer] = []
        are_whole = all(facts.together(barrier, Block()) for barrier in self.barriers)
        self.reached = self.array("reached", i32, 1 if are_whole else kernel.block_threads)
        self.saved_to, self.saved_in = {}, {}
        for (scalar, is_uniform), count in counts.items():
            shape = (count,) if is_uniform else (count, kernel.block_threads)
            array = self.saved_to[scalar, is_uniform] = self.array("values", scalar, *shape)
            self.saved_in[scalar, is_uniform] = (
                self.array("earlier", scalar, count, writable=False) if is_uniform else array
            )

    def is_known(self, operand: Operand) -> bool:
        return isinstance(operand, Constant) or operand in self.given or operand in self.pure

    def array(self, role: str, scalar: Scalar, *shape: int, writable: bool = True) -> Buffer:
        extents = (Poly.of(BLOCKS), *map(Poly.of, shape))
        self.arrays.append(
            Buffer(f"grid.{role}.{len(self.arrays)}", "global", scalar, extents, writable, self.kernel.span)
        )
        return self.arrays[-1]

    def phases(self) -> Phases:
        kernel = self.kernel
        bodies = [self.cut(kernel.body), *map(self.resumed, self.paths, self.live)]
        later = {buffer for body in bodies[1:] for buffer in buffers_in(body)}
        earlier = {buffer for body in bodies if self.suspends(body) for op in walk(body) for buffer in written_by(op)}
        kept = [each for each in buffers_in(kernel.body) if each.space != "global" and each in later & earlier]
        memory = _KeptMemory(self, kept)
        bodies = [memory.around(body, is_first=not number) for number, body in enumerate(bodies)]
        names = tuple(array.name for array in self.arrays)
        layout = replace(kernel.layout, unit_stride=kernel.layout.unit_stride + names)
        whole = replace(kernel, sizes={**kernel.sizes, BLOCKS: Value(i64)}, arrays=(*kernel.arrays, *self.arrays))
        position = self.arrays.index
        swapped = [(position(array), position(self.saved_to[kind])) for kind, array in self.saved_in.items() if kind[1]]
        kernels = tuple(replace(whole, body=clone(body, {}), layout=layout) for body in bodies)
        return Phases(kernels, tuple(self.arrays), tuple(swapped), tuple(barrier.span for barrier in self.barriers))

    def suspends(self, body: n.Region) -> bool:
        return any(self.reached in written_by(op) for op in walk(body))

    def block_number(self, out: MemoryBuilder) -> Operand:
        number: Operand = _ZERO
        for axis in (2, 1, 0):
            if self.kernel.grid is None or self.kernel.grid[axis].constant != 1:
                outer = out.prim("mul", number, out.coordinate("grid_dim", axis))
                number = out.prim("add", outer, out.coordinate("block_idx", axis))
        return number

    def place(self, arrays: dict[tuple[Scalar, bool], Buffer], value: Value, block: Operand, rank: Operand) -> n.Place:
        kind, slot = self.slots[value]
        return element(arrays[kind], block, Constant(i64, slot), *(() if kind[1] else (rank,)))

    def suspension(self, barrier: n.Op) -> list[n.Op]:
        out, number = MemoryBuilder(barrier.span), self.numbers[id(barrier)]
        block, rank = self.block_number(out), out.thread_rank(self.kernel.block)
        saved = [value for value in self.live[number - 1] if value in self.slots]
        is_first = out.prim("eq", rank, 0)
        for value in saved:
            place = self.place(self.saved_to, value, block, rank)
            out.store(replace(place, guard=is_first) if self.slots[value][0][1] else place, value)
        if self.reached.shape[1].constant == 1:
            out.store(replace(element(self.reached, block, _ZERO), guard=is_first), number)
        else:
            out.store(element(self.reached, block, rank), number)
        return out.ops

    def cut(self, region: n.Region) -> n.Region:
        """`region` up to its grid barriers, at each of which the thread saves its values and returns."""
        at = next((at for at, op in enumerate(region.ops) if holds_grid_barrier(op)), None)
        if at is None:
            return region
        op, rest = region.ops[at], Position(region, at).rest
        if isinstance(op, n.GridBarrier):
            return n.Region((*region.ops[:at], *self.suspension(op)), n.Return(op.span))
        return _preceded(region.ops[:at], _followed(map_regions(op, self.cut), lambda: self.cut(rest)))

    def resumed(self, path: Sequence[Position], live: Sequence[Value]) -> n.Region:
        body = self.cut(path[0].rest)
        for position in path[1:]:
            op, label = position.op, n.Label()
            assert isinstance(op, n.If | n.Scope | n.Loop | n.For)
            if isinstance(op, n.If) and isinstance(body.exit, n.Yield):
                body = n.Region(body.ops, n.Leave(op.span, label, body.exit.values))
            elif isinstance(op, n.Scope):
                label = op.label
            elif isinstance(op, n.Loop | n.For):
                body = self.rest_of_loop(op, body, label)
            body = _followed(n.Scope(op.span, op.results, label, body), partial(self.cut, position.rest))
        out, bound = MemoryBuilder(path[0].op.span), dict[Value, Operand]()
        needed = set(live)
        for value, op in reversed(self.pure.items()):
            needed.update(arg for arg in getattr(op, "args", ()) if value in needed)
        out.ops += (op for value, op in self.pure.items() if value in needed)
        block, rank = self.block_number(out), out.thread_rank(self.kernel.block)
        for value in live:
            if value in self.slots:
                bound[value] = out.load(self.place(self.saved_in, value, block, rank))
        own_slots = {loaded: self.slots[value] for value, loaded in bound.items() if not self.slots[value][0][1]}

        def unless_unchanged(op: n.Op) -> Replacement | None:
            if isinstance(op, n.Store) and (slot := own_slots.get(op.value)):
                if (op.place.buffer, op.place.indices[1:2]) == (self.saved_to[slot[0]], (Constant(i64, slot[1]),)):
                    return (), ()
            return None

        return _preceded(out.ops, rewrite(clone(body, bound), unless_unchanged))

    def rest_of_loop(self, loop: n.Loop | n.For, iteration: n.Region, end: n.Label) -> n.Region:
        """Finishes `iteration` and runs the later ones. It leaves `end` with the loop's results."""
        again, out = n.Label(), MemoryBuilder(loop.span)
        inits = tuple(Value(param.type, param.name) for param in loop.params)
        start = out.prim("add", loop.index, loop.step) if isinstance(loop, n.For) else None

        def later() -> n.Region:
            # The copy defines values of its own, so the loop's index in `start` stays that of `iteration`.
            whole = n.Region((map_regions(loop, self.cut),), n.Leave(loop.span, end, loop.results))
            (copy,), leave = (fresh := clone(whole, {})).ops, fresh.exit
            assert isinstance(copy, n.Loop | n.For)
            copy = replace(copy, inits=inits)
            copy = replace(copy, start=start) if isinstance(copy, n.For) and start else copy
            return _preceded(out.ops, _followed(copy, lambda: n.Region((), leave)))

        return _followed(n.Scope(loop.span, inits, again, _leaving(iteration, loop.label, end, again)), later)


class _KeptMemory:
    """Saves and restores the shared and local arrays that one phase may write and another use."""

    def __init__(self, splitter: _Splitter, kept: Sequence[Buffer]) -> None:
        self.splitter, self.kernel = splitter, splitter.kernel
        self.copies: dict[Buffer, list[Buffer]] = {}
        for buffer in kept:
            shape = (math.prod(buffer.constant_shape), *[self.kernel.block_threads] * (buffer.space == "local"))
            self.copies[buffer] = [
                splitter.array("kept", field.type, *shape) for field, _ in scalars_of(buffer.element)
            ]

    def around(self, body: n.Region, *, is_first: bool) -> n.Region:
        written = {buffer for op in walk(body) for buffer in written_by(op)}

        def save(op: n.Op) -> Replacement | None:
            if self.splitter.reached not in written_by(op):
                return None
            return [op, *self.moves(op, [each for each in self.copies if each in written], saves=True)], ()

        used = [] if is_first else [each for each in buffers_in(body) if each in self.copies]
        return _preceded(self.moves(body.exit, used, saves=False), rewrite(body, save))

    def moves(self, at: n.Op | n.Exit, buffers: Sequence[Buffer], *, saves: bool) -> list[n.Op]:
        out = MemoryBuilder(self.kernel.span)
        block, rank = self.splitter.block_number(out), out.thread_rank(self.kernel.block)
        barrier = [n.Barrier(at.span)] * any(buffer.space == "shared" for buffer in buffers)
        out.ops += barrier * saves
        for buffer in buffers:
            shape, is_local = buffer.constant_shape, buffer.space == "local"
            start, step = (_ZERO, 1) if is_local else (rank, self.kernel.block_threads)
            if is_local and not saves:
                out.add(n.Clear(out.span, buffer))
            with out.each(start, math.prod(shape), step) as flat:
                rows = (out.prim("floordiv", flat, math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
                indices = tuple(out.prim("mod", row, shape[axis]) if axis else row for axis, row in enumerate(rows))
                for own, copy in zip(n.places_in(buffer, indices), self.copies[buffer], strict=True):
                    kept = element(copy, block, flat, *[rank] * is_local)
                    out.store(*((kept, out.load(own)) if saves else (own, out.load(kept))))
        return [*out.ops, *barrier * (not saves)]


def _preceded(ops: Sequence[n.Op], region: n.Region) -> n.Region:
    return n.Region((*ops, *region.ops), region.exit)


def _leaving(region: n.Region, loop: n.Label, end: n.Label, again: n.Label) -> n.Region:
    """With the breaks of `loop` as exits from the scope `end`, and its continues as exits from `again`."""
    exit = region.exit
    if isinstance(exit, n.Break | n.Continue) and exit.label is loop:
        exit = n.Leave(exit.span, end if isinstance(exit, n.Break) else again, exit.values)
    return n.Region(tuple(map_regions(op, lambda it: _leaving(it, loop, end, again)) for op in region.ops), exit)


def _followed(op: n.Op, rest: Callable[[], n.Region]) -> n.Region:
    """`op` and then `rest`, as flat as they can be. The CPU's schedule looks at the top level of a kernel."""
    if isinstance(op, n.Loop | n.For):
        if not any(isinstance(jump, n.Continue) and jump.label is op.label for jump in jumps_from(op.body)):
            op = _first_iteration(op)
    if isinstance(op, n.If):
        sides = [isinstance(side.exit, n.Yield) for side in (op.then, op.otherwise)]
        if not any(sides):
            return n.Region((replace(op, results=()),), n.Unreachable(op.span))
    if isinstance(op, n.Scope):
        leaves = [jump for jump in jumps_from(op.body) if isinstance(jump, n.Leave) and jump.label is op.label]
        if not leaves:
            return op.body
        following = rest()
        if len(leaves) == 1 and (leaves[0] is op.body.exit or not isinstance(following.exit, n.Yield)):
            moved = clone(following, dict(zip(op.results, leaves[0].values, strict=True)))
            if flat := _in_place_of(leaves[0], op.body, moved):
                return flat
        return _preceded([op], following)
    return _preceded([op], rest())


def _in_place_of(exit: n.Exit, region: n.Region, following: n.Region) -> n.Region | None:
    """None if `exit` is inside more than branches."""
    if region.exit is exit:
        return _preceded(region.ops, following)
    for at, op in enumerate(region.ops):
        if isinstance(op, n.If):
            then, otherwise = (_in_place_of(exit, side, following) for side in (op.then, op.otherwise))
            if then or otherwise:
                branch = replace(op, then=then or op.then, otherwise=otherwise or op.otherwise)
                return n.Region((*region.ops[:at], branch, *region.ops[at + 1 :]), region.exit)
    return None


def _first_iteration(loop: n.Loop | n.For) -> n.Scope:
    """A loop that never goes on to a second iteration, as a scope."""
    out, end = MemoryBuilder(loop.span), n.Label()
    bound = dict(zip(loop.params, loop.inits, strict=True))
    if isinstance(loop, n.For):
        bound[loop.index] = loop.start
        rises = out.all(out.prim("gt", loop.step, 0), out.prim("lt", loop.start, loop.stop))
        falls = out.all(out.prim("lt", loop.step, 0), out.prim("gt", loop.start, loop.stop))
        out.add_if(out.prim("not", out.any(rises, falls)), exit=n.Leave(loop.span, end, loop.inits))
    body = clone(_leaving(loop.body, loop.label, end, end), bound)
    return n.Scope(loop.span, loop.results, end, _preceded(out.ops, body))
