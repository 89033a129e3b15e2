"""Emits a small branch that only loads and computes as straight-line code, on a processor whose masks are free.

Both sides run, each under its mask, and the results are blended. Nothing tests whether a side has any lanes, so this is
the one place where loads run under a mask that may be empty. It suits the taps of a filter, such as
`if 0 <= column < width: total += image[row, column] * weights[k]`, where the tests would cost more than the work.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise.codegen.llvm.values.warp import Vector, WarpState
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE
from lanewise.ir.walk import operands_of
from lanewise.lower.simplify.value_numbering import CHEAP

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control.regions import ControlFlow

_MAX_OPS, _MAX_LOADS = 12, 2


def predicate(control: ControlFlow, op: n.If) -> bool:
    """Emits `op` if it suits, and returns whether it did."""
    warp = control.warp
    if not _suits(warp, op):
        return False
    entered, truth, sides = warp.mask, warp.truth(op.condition), []
    warp.mask_may_be_empty = True
    for side, holds in ((op.then, truth), (op.otherwise, warp.negated(truth))):
        warp.mask = warp.both(entered, holds)
        control.operations.accesses.interleaved.plan(side.ops)
        for inner in side.ops:
            assert isinstance(inner, n.Leaf)
            control.operations.perform(inner)
        sides.append(list(map(warp.vector, operands_of(side.exit))))
    warp.mask, warp.mask_may_be_empty = entered, False
    for result, *values in zip(op.results, *sides, strict=True):
        warp.values[result] = Vector(warp.out.select(truth.reg, *values))
    return True


def _suits(warp: WarpState, op: n.If) -> bool:
    lockstep, ops = warp.lockstep, (*op.then.ops, *op.otherwise.ops)
    if not warp.machine.masks_are_free or len(ops) > _MAX_OPS or lockstep.is_uniform(op.condition):
        return False
    if not (isinstance(op.then.exit, n.Yield) and isinstance(op.otherwise.exit, n.Yield)):
        return False

    def is_cheap(inner: n.Op) -> bool:
        if not isinstance(inner, n.Load):
            return isinstance(inner, n.Prim) and (inner.op in CHEAP or inner.op in ("fmin", "fmax"))
        place = inner.place
        is_vector = all(map(lockstep.form, place.indices)) and place.guard == TRUE
        return is_vector and place.buffer.space == "global" and place.buffer.name in warp.kernel.layout.unit_stride

    loads = sum(isinstance(inner, n.Load) for inner in ops)
    return 0 < loads <= _MAX_LOADS and all(map(is_cheap, ops)) and not any(map(lockstep.form, op.results))
