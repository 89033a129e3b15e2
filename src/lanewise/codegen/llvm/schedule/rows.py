"""Finds the kernels that are faster run as a loop over the rows of their arrays, and prepares their code for that.

A row is a sequence of threads whose indices are adjacent. In a kernel that splits its global index with `//` and `%`,
it ends where a quotient changes. In any other, it runs along one axis of the whole launch.

`control/row_loop.py` emits the loop. It forms its vectors without regard to warps or blocks, so nothing may tie the
kernel's threads together.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import LaneForm, uniform
from lanewise.analysis.lockstep.rows import AssumingLockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.interiors import Borders, Bound
from lanewise.codegen.llvm.schedule.orders import striding_loops, suits_warp_major
from lanewise.codegen.llvm.schedule.row_axes import RowAxis, block_axis, global_axis, has_free_threads
from lanewise.codegen.llvm.schedule.row_costs import MIN_GAIN, SETUP, count_gathers, has_strides, pass_cost
from lanewise.codegen.llvm.schedule.strips import Strips, plan_strips
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of
from lanewise.ir.exits import jumps_from, target_of
from lanewise.ir.rewrite import map_regions, rewrite
from lanewise.ir.types import i32, u64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import exits_in, operands_of, results_of, walk

_MIN_CONSTANT_LENGTH, _MAX_DIVISIONS = 8, 8


class RowPlan(NamedTuple):
    global_index: Value
    """The index of `axis` or of `loop`, or else the thread's global index."""
    axis: RowAxis | None
    """What the rows follow, unless they come from divisions."""
    loop: n.For | None
    """The grid-stride loop that is all of the kernel, if there is one. Its body then stands for the kernel."""
    guard: n.Prim | None
    """The test `index < bound`, if the threads that fail it do nothing."""
    active: tuple[Bound, ...]
    """The threads of a row that lie outside these bounds do nothing."""
    head: tuple[n.Prim, ...]
    """What is computed once for a row, in order: the values that are the same along it, and `columns`."""
    fixed: Collection[Operand]
    """The values that are the same for all rows."""
    columns: Collection[Operand]
    """The values that grow by one from each thread of a row to the next: the index, its remainders and their copies."""
    divisions: tuple[n.Prim, ...]
    """The divisions of `columns`. A row ends where any of their quotients changes."""
    innermost: n.Prim | None
    """The one among them that seems to have the least divisor."""
    versions: n.If
    """The rest of the code: a copy for the threads within `interior`, and otherwise one for any thread."""
    interior: tuple[Bound, ...]
    """It is empty if there is no such copy."""
    has_scalar_borders: bool
    """Whether the few threads outside the interior run one at a time, because masked vectors would be slow."""
    lockstep: Lockstep
    """The lane forms within a row."""
    min_length: int
    """With shorter rows than this, gathers are cheaper."""
    is_idempotent: bool
    """Whether a thread may run twice, because it reads nothing that the kernel writes."""
    strips: Strips | None = None


def plan_rows(structure: KernelStructure, outer: Lockstep, machine: CpuModel) -> tuple[RowPlan, KernelStructure] | None:
    """Also gives the kernel that holds the plan's versions."""
    kernel = structure.kernel
    if not isinstance(kernel.body.exit, n.Return) or not has_free_threads(structure):
        return None
    if along_x := global_axis(structure, 0):
        if kernel.block[1:] == (1, 1) and (found := _split_index(structure, outer, machine, along_x)):
            return found
    if kernel.watched or kernel.warp_size < _MIN_CONSTANT_LENGTH:
        return None
    if count_gathers(kernel.body, outer) and (found := _other_axis(structure, outer)):
        return found
    if along_x is None or along_x.threads < _MIN_CONSTANT_LENGTH or striding_loops(kernel, structure, outer):
        return None
    if (blocks := kernel.grid and kernel.grid[0].constant) and blocks * along_x.threads < kernel.warp_size:
        return None
    rows = _Rows(structure, outer, along_x.column, along_x)
    if suits_warp_major(kernel, structure):
        return rows.planned()
    if rows.interior.bounds:
        plan, _ = found = rows.planned()
        # Where masks are slow, the narrow rows of a block's warps leave fewer threads under one.
        pays = machine.masks_are_free or plan.has_scalar_borders or kernel.block[1:] == (1, 1)
        return found if pays and not count_gathers(plan.versions.then, plan.lockstep) else None
    return None


def _split_index(
    structure: KernelStructure, outer: Lockstep, machine: CpuModel, along_x: RowAxis
) -> tuple[RowPlan, KernelStructure] | None:
    kernel = structure.kernel
    divisions = (op for op in structure.ops if isinstance(op, n.Prim) and op.op in ("floordiv", "mod"))
    if kernel.block_threads % kernel.warp_size or all(outer.form(op.result) for op in divisions):
        return None
    loop = _grid_stride_loop(structure, along_x.column)
    rows = _Rows(structure, outer, loop.index if loop else along_x.column, None, loop)
    ends = (loop.stop, loop.step) if loop else ()
    if not rows.divisions or not all(isinstance(end, Constant) or end in rows.fixed for end in ends):
        return None
    plan, versioned = rows.planned()
    before = pass_cost((loop or kernel).body, outer, machine)
    after = pass_cost(plan.versions.then if plan.interior else plan.versions.otherwise, plan.lockstep, machine)
    after += len(plan.head)
    min_length = -(-kernel.warp_size * (after + SETUP) // before)
    divisors = (op.args[1] for op in plan.divisions)
    if before - after < MIN_GAIN or any(isinstance(by, Constant) and by.value < min_length for by in divisors):
        return None
    assert plan.innermost is not None
    strips = plan_strips(versioned, plan.lockstep, plan.divisions, plan.innermost)
    return plan._replace(min_length=min_length, strips=strips), versioned


def _other_axis(structure: KernelStructure, outer: Lockstep) -> tuple[RowPlan, KernelStructure] | None:
    """Plans for a kernel in which `thread_idx.x` picks a row, and some other index the position within it."""
    kernel = structure.kernel
    # Sums along rows have schedules of their own, which keep tiles in the cache.
    if any(isinstance(op, n.Loop) or (isinstance(op, n.For) and op.params) for op in structure.ops):
        return None
    places = [op.place for op in structure.ops if isinstance(op, n.Store | n.Atomic) and op.place.indices]
    for number in range(3):
        axis = global_axis(structure, number) or block_axis(structure, number)
        if axis is None or (number == 0 and axis.threads > 1):
            continue
        blocks = kernel.grid and kernel.grid[number].constant
        if blocks and blocks * axis.threads < 2 * _MIN_CONSTANT_LENGTH:
            continue
        if any(structure.affine.depends_on(place.indices[-1], [axis.column]) for place in places):
            plan, _ = found = _Rows(structure, outer, axis.column, axis).planned()
            if not count_gathers(plan.versions.then if plan.interior else plan.versions.otherwise, plan.lockstep):
                return found
    return None


class _Rows:
    """One way to divide a kernel's threads into rows."""

    def __init__(
        self, structure: KernelStructure, outer: Lockstep, index: Value, axis: RowAxis | None, loop: n.For | None = None
    ) -> None:
        self.structure, self.outer, self.index, self.axis, self.loop = structure, outer, index, axis, loop
        kernel, affine = structure.kernel, structure.affine
        self.fixed: set[Operand] = {*kernel.sizes.values(), *kernel.scalars, *affine.coordinates("grid_dim")}
        self.coordinates = {*affine.coordinates("block_idx"), *affine.coordinates("thread_idx")} if axis else set()
        """Those that are the same along a row, and change from one to the next."""
        if axis:
            self.coordinates -= {index, *axis.parts}
        else:
            self.fixed.update(affine.coordinates("block_idx", [1, 2]))
        self.columns: set[Value] = {index}
        self.head: list[n.Prim] = []
        self.divisions: list[n.Prim] = []
        self.by_row = self.fixed | self.coordinates
        self._find_head()
        self.needed_align = max(map(self._bits_used, structure.ops), default=1)
        self.guard = None if axis or loop else _guard(structure, index, self.fixed)
        self.active, self.interior = (Borders(structure, self.columns, self.fixed) for _ in range(2))
        for condition in _conditions_of_all(kernel.body) if axis else ():
            self.active.assume(condition, only_ends=self.needed_align > 1)
        self.interior.outcomes.update(self.active.outcomes)
        if self.guard:
            self.interior.outcomes[self.guard.result] = TRUE
        self.interior.guess((loop or kernel).body)

    def _find_head(self) -> None:
        fixed, columns, by_row = self.fixed, self.columns, self.by_row
        for op in self.structure.ops:
            if not isinstance(op, n.Prim) or not all(x.type.is_integer for x in (op.result, *op.args)):
                continue
            if by_row.issuperset(values := [arg for arg in op.args if isinstance(arg, Value)]):
                by_row.add(op.result)
                fixed.update([op.result] if fixed.issuperset(values) else [])
            elif op.op == "sub" and op.args[0] in columns and _is_remainder(self.structure.affine, op, self.divisions):
                columns.add(op.result)
            elif op.args[0] not in columns or not fixed.issuperset(values[1:]):
                continue
            elif op.op == "convert" and _keeps_value(op, self.index):
                columns.add(op.result)
            elif op.op in ("floordiv", "mod") and not self.axis and not _is_tiny(op.args[1]):
                (columns if op.op == "mod" else by_row).add(op.result)
                self.divisions.append(op)
            else:
                continue
            self.head.append(op)

    def _bits_used(self, op: n.Op) -> int:
        """The alignment that the first column of a vector needs, for `op` to have a lane form."""
        match op:
            case n.Prim(op="shr" | "and" | "or" | "xor", args=(value, Constant(value=int(by)))):
                if value not in self.by_row and self.structure.affine.depends_on(value, self.columns):
                    return 1 << min(max(by, 0) if op.op == "shr" else (by if by > 0 else ~by).bit_length(), 6)
        return 1

    def planned(self) -> tuple[RowPlan, KernelStructure]:
        kernel, width = self.structure.kernel, self.structure.kernel.warp_size
        versions, body = self._versions()
        loop = self.loop and replace(self.loop, body=body)
        if loop:
            body = replace(kernel.body, ops=tuple(loop if op is self.loop else op for op in kernel.body.ops))
        versioned = replace(kernel, body=body)
        steps = [*(op.args[1] for op in self.divisions), *([loop.step] if loop else [])]
        aligns = [(self.outer.form(step) or uniform(width)).common_power_of_two for step in steps]
        if self.axis:
            aligns.append(self.axis.threads & -self.axis.threads)
        along = LaneForm(width, tuple(range(width)), min(width, self.needed_align, *aligns))
        same = [*self.coordinates, *(op.result for op in self.divisions if op.op == "floordiv")]
        same += [self.guard.result] if self.guard else []
        lockstep = AssumingLockstep(versioned, dict.fromkeys(self.columns, along) | dict.fromkeys(same, uniform(width)))
        interior = self.interior.bounds
        in_interior, in_general = (count_gathers(side, lockstep) for side in (versions.then, versions.otherwise))
        is_awkward = in_general > in_interior or has_strides(versions.otherwise, lockstep)
        plan = RowPlan(
            self.index,
            self.axis,
            loop,
            self.guard,
            self.active.bounds,
            tuple(self.head),
            self.fixed,
            self.columns,
            tuple(self.divisions),
            min(reversed(self.divisions), key=self._size_of_divisor, default=None),
            versions,
            interior,
            bool(interior) and is_awkward and along.align == 1,
            lockstep,
            0,
            _is_idempotent(self.structure),
        )
        return plan, KernelStructure(versioned)

    def _size_of_divisor(self, division: n.Prim) -> tuple[int, int]:
        terms = self.structure.affine.of_index(division.args[1]).terms
        return max(((len(term), factor) for term, factor in terms.items()), default=(0, 0))

    def _versions(self) -> tuple[n.If, n.Region]:
        """The two versions, and a new body that ends with them. The head comes before, for both to use."""
        body = (self.loop or self.structure.kernel).body
        early = {self.index, *(op.result for op in self.head), *([self.guard.result] if self.guard else [])}
        early.update(op.result for op in body.ops if isinstance(op, n.Coordinate))
        for op in reversed(body.ops):
            if isinstance(op, n.Prim) and op.result in early:
                early.update(arg for arg in op.args if isinstance(arg, Value))
        first = [op for op in walk(body) if not early.isdisjoint(results_of(op))]
        rest = rewrite(body, lambda op: None if early.isdisjoint(results_of(op)) else ([], results_of(op)))
        general, nothing = _as_scope(rest), n.Region((), n.Yield(body.exit.span))
        interior = self.interior.applied(general) if self.interior.bounds else nothing
        versions = n.If(
            body.exit.span, (), TRUE, interior, self.active.applied(general) if self.active.bounds else general
        )
        return versions, n.Region((*first, versions), body.exit)


def _as_scope(body: n.Region) -> n.Region:
    """The body of a kernel or a loop, as the side of a branch. What ended it early now leaves a scope."""
    span, label, target = body.exit.span, n.Label(), target_of(body.exit)

    def visit(region: n.Region) -> n.Region:
        leaves = not isinstance(region.exit, n.Unreachable) and target_of(region.exit) == target
        exit = n.Leave(region.exit.span, label, ()) if leaves else region.exit
        return n.Region(tuple(map_regions(op, visit) for op in region.ops), exit)

    ops = body.ops if jumps_from(body) == [body.exit] else (n.Scope(span, (), label, visit(body)),)
    return n.Region(ops, n.Yield(span))


def _conditions_of_all(region: n.Region) -> Iterator[Operand]:
    """The conditions without which a thread does nothing in `region`."""
    match [op for op in region.ops if not isinstance(op, n.Prim | n.Coordinate)]:
        case [n.If(condition=condition, then=then, otherwise=n.Region(ops=()))]:
            yield condition
            yield from _conditions_of_all(then)


def _is_idempotent(structure: KernelStructure) -> bool:
    arrays = [access for op in structure.ops for access in accesses_of(op) if access.buffer.space == "global"]
    read = (access for access in arrays if access.kind is not AccessKind.STORE)
    return not any(access.buffer.writable or access.buffer.name in structure.aliased for access in read)


def _grid_stride_loop(structure: KernelStructure, index: Value) -> n.For | None:
    """The loop from `index`, if a thread does nothing else and its iterations share no values."""
    match [op for op in structure.kernel.body.ops if not isinstance(op, n.Prim | n.Coordinate)]:
        case [n.For(params=(), start=start) as loop] if start is index and index.type is i32:
            readers = (op for op in structure.ops if op is not loop and index in operands_of(op))
            if any(readers) or any(index in operands_of(exit) for exit in exits_in(loop.body)):
                return None
            always_continues = all(target_of(jump) == (n.Continue, loop.label) for jump in jumps_from(loop.body))
            return (
                loop
                if always_continues
                and isinstance(loop.body.exit, n.Continue)
                and structure.affine.is_positive(loop.step)
                else None
            )
    return None


def _is_tiny(divisor: Operand) -> bool:
    """Such a divisor picks a channel or a parity, and is no reason to end a vector."""
    return isinstance(divisor, Constant) and divisor.value < _MIN_CONSTANT_LENGTH


def _is_remainder(affine: AffineAnalysis, difference: n.Prim, divisions: list[n.Prim]) -> bool:
    """Whether `difference` is `a - a // n * n` for one of `divisions`, however the product is spelt."""
    for op in divisions[-_MAX_DIVISIONS:]:
        dividend, divisor = map(affine.of_index, op.args)
        if op.op == "floordiv" and affine.of_index(difference.result) == dividend - divisor * Affine.of(op.result):
            return difference.result.type.bits <= op.result.type.bits
    return False


def _keeps_value(conversion: n.Prim, index: Value) -> bool:
    """A column lies between zero and `index`."""
    type = conversion.result.type
    return type.highest >= index.type.highest or (conversion.exact and type.bits >= index.type.bits)


def _guard(structure: KernelStructure, index: Value, fixed: set[Operand]) -> n.Prim | None:
    match [op for op in structure.kernel.body.ops if not isinstance(op, n.Prim | n.Coordinate)]:
        case [n.If(condition=condition, otherwise=n.Region(ops=()))]:
            match test := structure.affine.definitions.get(condition):
                case n.Prim(op="lt", args=(left, bound)) if left is index and index.type is not u64:
                    return test if isinstance(bound, Constant) or bound in fixed else None
    return None
