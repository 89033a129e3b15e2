"""Emits a small branch that only loads and computes as straight-line code, on a processor whose masks are free.

Both sides run, each under its mask, and the results are blended. Nothing tests whether a side has any lanes, so this is
the one place where loads run under a mask that may be empty. It suits the taps of a filter, such as
`if 0 <= column < width: total += image[row, column] * weights[k]`, where the tests would cost more than the work.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise.analysis.affine import ZERO, Affine
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.codegen.llvm.values.warp import Vector, WarpState
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE, Constant, Operand
from lanewise.ir.walk import operands_of
from lanewise.logic.poly import Poly
from lanewise.lower.simplify.value_numbering import CHEAP

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control.regions import ControlFlow

_MAX_OPS, _MAX_LOADS = 12, 2


def predicate(control: ControlFlow, op: n.If) -> bool:
    """Emits `op` if it suits, and returns whether it did."""
    warp = control.warp
    if not _suits(warp, control.structure, op):
        return False
    entered, truth, sides = warp.mask, warp.truth(op.condition), []
    masks = warp.both(entered, truth), warp.both(entered, warp.negated(truth))
    for side, mask in zip((op.then, op.otherwise), masks, strict=True):
        warp.mask = mask
        control.operations.accesses.interleaved.plan(side.ops)
        for inner in side.ops:
            assert isinstance(inner, n.Leaf)
            warp.mask_may_be_empty = isinstance(inner, n.Load) and not _is_always_inside(control.structure, inner)
            control.operations.perform(inner)
        sides.append(list(map(warp.vector, operands_of(side.exit))))
    warp.mask, warp.mask_may_be_empty = entered, False
    for result, *values in zip(op.results, *sides, strict=True):
        warp.values[result] = Vector(warp.out.select(masks[0].reg, *values))
    return True


def _is_always_inside(structure: KernelStructure, load: n.Load) -> bool:
    """Whether the indices of `load` are plainly in bounds, whichever branches lead to it."""
    kernel, affine = structure.kernel, structure.affine

    check = structure.checks.get(load.place.guard)
    tests = [affine.definitions.get(condition) for condition in check.conditions] if check else []
    checked = [tuple(map(affine.of, test.args)) for test in tests if test and test.op == "in_range"]

    def is_inside(index: Operand, extent: Poly) -> bool:
        size = kernel.sizes.get(extent.name or "")
        if size is not None and (affine.of(index), Affine.of(size)) in checked:
            return True
        if isinstance(index, Constant):
            return 0 <= index.value < (extent.constant or 0)
        if (loop := structure.counted_by.get(index)) is not None:
            is_rising = affine.of(loop.start) == ZERO and affine.is_positive(loop.step)
            return is_rising and size is not None and affine.of(loop.stop) == Affine.of(size)
        axes = (axis for axis, blocks in enumerate(kernel.grid or ()) if blocks == extent)
        return index in affine.coordinates("block_idx", axes)

    return all(map(is_inside, load.place.indices, load.place.shape))


def _suits(warp: WarpState, structure: KernelStructure, op: n.If) -> bool:
    lockstep, ops = warp.lockstep, (*op.then.ops, *op.otherwise.ops)
    if not warp.machine.masks_are_free or len(ops) > _MAX_OPS or lockstep.is_uniform(op.condition):
        return False
    if not (isinstance(op.then.exit, n.Yield) and isinstance(op.otherwise.exit, n.Yield)):
        return False

    def is_true(guard: Operand) -> bool:
        """A check that has been passed leaves the constant true."""
        return guard == TRUE or (guard in structure.checks and not lockstep.survives_failure)

    def is_cheap(inner: n.Op) -> bool:
        if not isinstance(inner, n.Load):
            return isinstance(inner, n.Prim) and (inner.op in CHEAP or inner.op in ("fmin", "fmax"))
        place = inner.place
        is_vector = all(map(lockstep.form, place.indices)) and is_true(place.guard)
        return is_vector and place.buffer.space == "global" and place.buffer.name in warp.kernel.layout.unit_stride

    loads = sum(isinstance(inner, n.Load) for inner in ops)
    return 0 < loads <= _MAX_LOADS and all(map(is_cheap, ops)) and not any(map(lockstep.form, op.results))
