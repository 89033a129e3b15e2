"""Finds the kernels that split their global index into a row and a column, and are faster run as a loop over rows.

`control/row_loop.py` emits that loop. It forms its vectors without regard to warps or blocks, so the kernel must use
its thread and block index only as the global index, and nothing may tie its threads together.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import LaneForm, uniform
from lanewise.analysis.lockstep.rows import AssumingLockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.row_costs import MIN_GAIN, SETUP, pass_cost, ties_lanes
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of
from lanewise.ir.exits import jumps_from, target_of
from lanewise.ir.types import i32, u64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import exits_in, operands_of, regions_of

_MIN_CONSTANT_LENGTH, _MAX_DIVISIONS = 8, 8
_MAX_OPS = 1000
"""The kernel is emitted three times, so this bounds the growth of the code."""


class RowPlan(NamedTuple):
    global_index: Value
    """The thread's global index, or the index of `loop`."""
    loop: n.For | None
    """The grid-stride loop that is all of the kernel, if there is one. Its body then stands for the kernel."""
    guard: n.Prim | None
    """The test `index < bound`, if the threads that fail it do nothing."""
    head: tuple[n.Prim, ...]
    """What is computed once for a row, in order: the values that are the same along it, and `columns`."""
    fixed: Container[Operand]
    """The values that are the same for all rows."""
    columns: Container[Operand]
    """The values that grow by one from each thread of a row to the next: the index, its remainders and their copies."""
    divisions: tuple[n.Prim, ...]
    """The divisions of `columns`. A row ends where any of their quotients changes."""
    lockstep: Lockstep
    """The lane forms within a row."""
    min_length: int
    """With shorter rows than this, gathers are cheaper."""
    is_idempotent: bool
    """Whether a thread may run twice, because it reads nothing that the kernel writes."""


def plan_rows(structure: KernelStructure, outer: Lockstep, machine: CpuModel) -> RowPlan | None:
    kernel, width = structure.kernel, structure.kernel.warp_size
    divisions = (op for op in structure.ops if isinstance(op, n.Prim) and op.op in ("floordiv", "mod"))
    if all(outer.form(op.result) for op in divisions) or not _has_free_threads(structure):
        return None
    if (index := _global_index(structure)) is None:
        return None
    loop = _grid_stride_loop(structure, index)
    index, body = (loop.index, loop.body) if loop else (index, kernel.body)
    head, columns, splits, fixed = _row_values(structure, index)
    if not splits or (loop and not all(isinstance(end, Constant) or end in fixed for end in (loop.stop, loop.step))):
        return None
    steps = [*(op.args[1] for op in splits), *([loop.step] if loop else [])]
    align = min((outer.form(step) or uniform(width)).common_power_of_two for step in steps)
    along = LaneForm(width, tuple(range(width)), min(width, align))
    forms = dict.fromkeys(columns, along) | {op.result: uniform(width) for op in splits if op.op == "floordiv"}
    if guard := _guard(structure, index, fixed):
        forms[guard.result] = uniform(width)
    lockstep = AssumingLockstep(kernel, forms)
    before, after = pass_cost(body, outer, machine), pass_cost(body, lockstep, machine)
    if before - after < MIN_GAIN:
        return None
    min_length = -(-width * (after + SETUP) // before)
    if any(isinstance(divisor := op.args[1], Constant) and divisor.value < min_length for op in splits):
        return None
    return RowPlan(
        index,
        loop,
        guard,
        tuple(head),
        fixed,
        set(columns),
        tuple(splits),
        lockstep,
        min_length,
        _is_idempotent(structure),
    )


def _has_free_threads(structure: KernelStructure) -> bool:
    kernel = structure.kernel
    if kernel.block[1:] != (1, 1) or kernel.block_threads % kernel.warp_size or len(structure.ops) > _MAX_OPS:
        return False
    if any(access.buffer.space == "shared" for op in structure.ops for access in accesses_of(op)):
        return False
    # A total is accumulated block by block, which keeps its rounding error low.
    totals = (op for op in structure.ops if isinstance(op, n.Atomic) and op.result.type.is_float)
    if any(all(isinstance(index, Constant) for index in op.place.indices) for op in totals):
        return False
    return not structure.polling and not any(ties_lanes(structure, op) for op in kernel.body.ops)


def _is_idempotent(structure: KernelStructure) -> bool:
    arrays = [access for op in structure.ops for access in accesses_of(op) if access.buffer.space == "global"]
    read = (access for access in arrays if access.kind is not AccessKind.STORE)
    return not any(access.buffer.writable or access.buffer.name in structure.aliased for access in read)


def _global_index(structure: KernelStructure) -> Value | None:
    """The value `block_idx.x * block_dim.x + thread_idx.x`, if those two indices are used for nothing else."""
    affine, kernel = structure.affine, structure.kernel
    threads, blocks = affine.coordinates("thread_idx"), affine.coordinates("block_idx", [0])
    if len(threads) != 1 or len(blocks) != 1:
        return None
    wanted, parts, index = (
        Affine.of(blocks[0]) * kernel.block_threads + Affine.of(threads[0]),
        {*threads, *blocks},
        None,
    )
    for op in structure.ops:
        if any(not parts.isdisjoint(operands_of(region.exit)) for region in regions_of(op)):
            return None
        if not parts.isdisjoint(operands_of(op)):
            if not (isinstance(op, n.Prim) and op.result.type.is_integer and any(op is top for top in kernel.body.ops)):
                return None
            if index is None and affine.of(op.result) == wanted and op.result.type.bits >= 32:
                index = op.result
            else:
                parts.add(op.result)
    return index


def _grid_stride_loop(structure: KernelStructure, index: Value) -> n.For | None:
    """The loop from `index`, if a thread does nothing else and its iterations share no values."""
    match [op for op in structure.kernel.body.ops if not isinstance(op, n.Prim | n.Coordinate)]:
        case [n.For(params=(), start=start) as loop] if start is index and index.type is i32:
            readers = (op for op in structure.ops if op is not loop and index in operands_of(op))
            if any(readers) or any(index in operands_of(exit) for exit in exits_in(loop.body)):
                return None
            always_continues = all(target_of(jump) == (n.Continue, loop.label) for jump in jumps_from(loop.body))
            return loop if always_continues and structure.affine.is_positive(loop.step) else None
    return None


def _row_values(
    structure: KernelStructure, index: Value
) -> tuple[list[n.Prim], set[Value], list[n.Prim], set[Operand]]:
    """The `head`, `columns` and `divisions` of a plan, and the values that are the same for all rows."""
    kernel = structure.kernel
    fixed: set[Operand] = {*kernel.sizes.values(), *kernel.scalars}
    fixed.update(structure.affine.coordinates("grid_dim"), structure.affine.coordinates("block_idx", [1, 2]))
    by_row, columns = set(fixed), {index}
    head: list[n.Prim] = []
    divisions: list[n.Prim] = []
    for op in structure.ops:
        if not isinstance(op, n.Prim) or not all(x.type.is_integer for x in (op.result, *op.args)):
            continue
        if by_row.issuperset(values := [arg for arg in op.args if isinstance(arg, Value)]):
            by_row.add(op.result)
            fixed.update([op.result] if fixed.issuperset(values) else [])
        elif op.op == "sub" and op.args[0] in columns and _is_remainder(structure.affine, op, divisions):
            columns.add(op.result)
        elif op.args[0] not in columns or not fixed.issuperset(values[1:]):
            continue
        elif op.op == "convert" and _keeps_value(op, index):
            columns.add(op.result)
        elif op.op in ("floordiv", "mod") and not _is_tiny(op.args[1]):
            (columns if op.op == "mod" else by_row).add(op.result)
            divisions.append(op)
        else:
            continue
        head.append(op)
    return head, columns, divisions, fixed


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
