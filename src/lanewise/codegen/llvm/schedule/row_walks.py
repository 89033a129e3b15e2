"""Finds the accesses in a loop where each lane walks along its own row, one element in each iteration."""

from __future__ import annotations

from collections.abc import Container

from lanewise.analysis.affine import ONE, ZERO, Affine
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import MAX_RUNS
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of, orders_memory, written_by
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import exits_in, operands_of, params_of, results_of

MAX_TILE_LENGTH = 16
_MIN_ITERATIONS = 8
_MAX_WALKS = 6
_TERM_OPS, _MAX_TERM = ("add", "sub", "mul", "neg", "abs", "min", "max"), 16
MIN_ATOMIC_ROW = 3
"""Scattered atomics go one lane at a time, so even so short a row is faster as a vector."""


def transposed_walks(structure: KernelStructure, lockstep: Lockstep, loop: n.For) -> tuple[n.Load | n.Store, ...]:
    """The row walks of `loop` whose loads may be done some iterations early, or whose stores some iterations late.

    Each of them is reached once in an iteration, and only by lanes that also reached it in the previous iteration.
    """
    if not may_walk(structure, lockstep, loop) or structure.kernel.warp_size < MAX_TILE_LENGTH:
        return ()
    early_exits = [jump for op in loop.body.ops for jump in jumps_out_of(op)]
    if any(isinstance(exit, n.Continue) and exit.label is loop.label for exit in early_exits):
        return ()
    always_continues = not early_exits and isinstance(loop.body.exit, n.Continue) and loop.body.exit.label is loop.label
    runs_every_iteration = always_continues and lockstep.is_uniform(loop.start, loop.stop)
    steps = IndexSteps(structure, loop)
    return tuple(
        op
        for op in loop.body.ops
        if isinstance(op, n.Load) or (isinstance(op, n.Store) and runs_every_iteration)
        if is_scattered(lockstep, op.place) and steps.walks(op.place)
        if structure.is_product(op.place.shape[-1]) and _can_be_reordered(op, structure.within(loop))
    )[:_MAX_WALKS]


def gathers_only(structure: KernelStructure, lockstep: Lockstep, loop: n.Loop | n.For, walks: Container[n.Op]) -> bool:
    """Whether no access of `loop` is scattered, apart from `walks`."""
    accesses = (op for op in structure.within(loop) if isinstance(op, n.Load | n.Store | n.Atomic))
    return all(op in walks or not is_scattered(lockstep, op.place) for op in accesses)


def reused_walks(
    structure: KernelStructure, lockstep: Lockstep, loop: n.Loop | n.For, walks: tuple[n.Load | n.Store, ...]
) -> tuple[n.Load | n.Store, ...]:
    """The walk that later warps probably repeat, because `loop` pairs its rows with a row that the warp has chosen."""
    # A kernel that calls a service may run on while the host changes its arrays.
    if len(walks) != 1 or walks[0].place.buffer.writable or any(isinstance(op, n.Service) for op in structure.ops):
        return ()
    steps, affine = IndexSteps(structure, loop), structure.affine
    blocks = affine.coordinates("block_idx")
    rows = (op.place for op in loop.body.ops if isinstance(op, n.Load) and not is_scattered(lockstep, op.place))
    paired = [row for row in rows if steps.walks(row) and any(affine.depends_on(at, blocks) for at in row.indices)]
    # If each block has its own matrix and only one row to pair it with, as in decoding, nothing is read twice.
    moves = [[affine.step(at, {block: ONE}) for at in walks[0].place.indices] for block in blocks]
    is_own = all(any(step not in (None, ZERO) for step in by_block) for by_block in moves)
    is_only = all(
        atom in blocks or atom is getattr(loop, "index", None) or atom in structure.kernel.sizes.values()
        for row in paired
        for at in row.indices
        for atom in affine.of_index(at).atoms
    )
    return walks if paired and not (is_own and is_only) else ()


def combined_walks(
    structure: KernelStructure, lockstep: Lockstep, loop: n.Loop | n.For, walks: tuple[n.Load | n.Store, ...]
) -> tuple[n.Load | n.Prim, ...]:
    """The operations of a term such as `a[i, k] * b[j, k]`, if `loop` uses several of `walks` for nothing else."""
    affine, ops = structure.affine, structure.within(loop)[1:]

    def has_neighbour(load: n.Load) -> bool:
        """The emitter would take adjacent elements together."""
        others = (op.place for op in ops if isinstance(op, n.Load) and op is not load)
        pairs = (zip(at.indices, load.place.indices, strict=False) for at in others if at.buffer is load.place.buffer)
        return any(all((affine.of_index(a) - affine.of_index(b)).constant is not None for a, b in it) for it in pairs)

    loads = (op for op in walks if isinstance(op, n.Load) and op.result.type.is_float and op.result.type.size >= 4)
    members: dict[Operand, n.Load | n.Prim] = {
        op.result: op for op in loads if not op.place.buffer.writable and not has_neighbour(op)
    }
    parts: dict[Operand, set[Operand]] = {value: {value} for value in members}
    for op in loop.body.ops:
        if isinstance(op, n.Prim) and op.op in _TERM_OPS and len(members) < _MAX_TERM:
            if all(arg in members or isinstance(arg, Constant) for arg in op.args):
                members[op.result] = op
                parts[op.result] = {op.result}.union(*(parts.get(arg, ()) for arg in op.args))
    for result, values in reversed(parts.items()):
        term = tuple(op for value, op in members.items() if value in values)
        ends = [(op.place.indices[-1], op.place.shape[-1]) for op in term if isinstance(op, n.Load)]
        # A shared column lets the last tile of a row start early, but only if all rows end together.
        if len(ends) > 1 and (len(set(ends)) == 1 or not any(lockstep.is_uniform(column) for column, _ in ends)):
            readers: list[n.Op | n.Exit] = [op for op in ops if values.isdisjoint(results_of(op))]
            if all((values - {result}).isdisjoint(operands_of(it)) for it in (*readers, *exits_in(loop.body))):
                return term
    return ()


def suits_lanes_along_rows(
    structure: KernelStructure, lockstep: Lockstep, loop: n.For, accumulated: Container[Buffer]
) -> bool:
    """Whether the iterations of `loop` are independent, and its accesses contiguous only from one to the next.

    Atomics on the `accumulated` arrays may come in any order.
    """
    ops = structure.within(loop)[1:]
    shortest = MIN_ATOMIC_ROW if any(isinstance(op, n.Atomic) for op in ops) else _MIN_ITERATIONS
    if loop.params or not may_walk(structure, lockstep, loop, shortest) or structure.kernel.warp_size < MAX_TILE_LENGTH:
        return False
    if not all(isinstance(op, n.Prim | n.Check | n.Load | n.Store | n.Atomic | n.If) for op in ops) or jumps_out_of(
        loop
    ):
        return False
    if id(loop) in structure.striding or any(isinstance(exit, n.Break) for exit in exits_in(loop.body)):
        return False
    # Rows whose ends are data are mostly short.
    data = {op.result for op in structure.ops if isinstance(op, n.Load) and not lockstep.is_uniform(op.result)}
    if any(structure.affine.depends_on(bound, data) for bound in (loop.start, loop.stop)):
        return False
    steps, accesses = IndexSteps(structure, loop), [op for op in ops if isinstance(op, n.Load | n.Store)]
    written = {op.place.buffer: op.place for op in accesses if isinstance(op, n.Store)}

    def fits(place: n.Place) -> bool:
        if place.buffer in written:
            return place.indices == written[place.buffer].indices and steps.walks(place)
        is_fixed = place.buffer.space != "local" and place.buffer.name not in structure.aliased
        return steps.walks(place) or (is_fixed and steps.stays(place))

    updated = [op.place for op in ops if isinstance(op, n.Atomic)]
    if not all(place.buffer in accumulated and steps.walks(place) for place in updated):
        return False
    scatters = any(is_scattered(lockstep, place) for place in (*written.values(), *updated))
    return scatters and all(fits(op.place) for op in accesses)


def may_walk(structure: KernelStructure, lockstep: Lockstep, loop: n.For, shortest: int = _MIN_ITERATIONS) -> bool:
    is_long = isinstance(loop.step, Constant) and loop.step.value == 1 and trip_count(loop) >= shortest
    return is_long and not structure.may_suspend(loop) and not lockstep.survives_failure


def is_scattered(lockstep: Lockstep, place: n.Place) -> bool:
    """Whether the lanes' elements are too far apart for a few vector accesses."""
    if not place.indices:
        return False
    *row, column = map(lockstep.form, place.indices)
    if column is None or abs(column.offsets[1] - column.offsets[0]) >= _MIN_ITERATIONS:
        return True
    return any(form is None or form.flat_run * MAX_RUNS < len(form.offsets) for form in row)


class IndexSteps:
    """How the accesses in a loop move from one iteration to the next."""

    def __init__(self, structure: KernelStructure, loop: n.Loop | n.For) -> None:
        self.structure = structure
        self.steps: dict[Value, Affine | None] = {}
        for op in structure.within(loop):
            if not (isinstance(op, n.Prim) or (isinstance(op, n.Load) and self._reads_one_value(op.place))):
                self.steps.update(dict.fromkeys((*results_of(op), *params_of(op))))
        if isinstance(loop, n.For):
            self.steps[loop.index] = ONE

    def _reads_one_value(self, place: n.Place) -> bool:
        is_fixed = not place.buffer.writable and place.buffer.name not in self.structure.aliased
        return is_fixed and self._is_unguarded(place) and self.stays(place)

    def _is_unguarded(self, place: n.Place) -> bool:
        return place.guard == TRUE or place.guard in self.structure.checks

    def of(self, place: n.Place) -> list[Affine | None]:
        return [self.structure.affine.step(index, self.steps) for index in place.indices]

    def stays(self, place: n.Place) -> bool:
        return all(step == ZERO for step in self.of(place))

    def walks(self, place: n.Place) -> bool:
        """Whether `place` moves to the next element in memory."""
        structure, buffer = self.structure, place.buffer
        is_dense = buffer.name in structure.kernel.layout.unit_stride and buffer.element.size == place.field.type.size
        if buffer.space != "global" or not is_dense or buffer.name in structure.aliased:
            return False
        return self._is_unguarded(place) and self.of(place) == [*(ZERO for _ in place.indices[1:]), ONE]


def _can_be_reordered(op: n.Load | n.Store, ops: list[n.Op]) -> bool:
    """Whether `op` may move across iterations: `ops` at most read each element of its array, then write it once."""
    buffer = op.place.buffer
    if not buffer.writable:
        return True
    if any(orders_memory(other) or isinstance(other, n.Atomic | n.Collective | n.Service) for other in ops):
        return False
    uses = [other for other in ops if any(access.buffer is buffer for access in accesses_of(other))]
    stores = [use for use in uses if written_by(use)]
    one_element = all(isinstance(use, n.Load | n.Store) and use.place.indices == op.place.indices for use in uses)
    return not stores or (stores == uses[-1:] and one_element)
