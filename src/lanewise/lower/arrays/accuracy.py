"""Where a plan must mind rounding: which sweeps are folded in blocks, and which maths the host may not do."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from lanewise.ir import nodes as n
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.kernel import Kernel
from lanewise.ir.sweeps import Sweep
from lanewise.ir.values import Constant, Operand
from lanewise.library.blocked import EITHER, LONG, PIECE, SHORT
from lanewise.lower.arrays.effects import is_sweep, within

Known = Mapping[tuple[Operand, int], int]
"""What the host has found a row to be, by its length and the threads that share it."""
_EXACT = frozenset("min max fmin fmax select abs neg copysign convert bitcast".split())
_SAME_EVERYWHERE = frozenset("abs floor ceil trunc round sqrt fma fmin fmax fmod copysign random_uniform".split())


def rounds(sweep: Sweep) -> bool:
    prims = (op for op in within(sweep.operator.ops) if isinstance(op, n.Prim))
    return any(op.result.type.is_float and op.op not in _EXACT for op in prims)


def length_of(sweep: Sweep, threads: int, known: Known) -> int:
    """Of a row that so many threads share. A short row needs a plain loop only if its elements are cheap."""
    if not rounds(sweep):
        return SHORT
    if (sweep.length, threads) in known:
        return known[sweep.length, threads]
    if isinstance(sweep.length, Constant):
        return SHORT if sweep.length.value <= PIECE * threads else LONG
    return LONG if any(isinstance(op, n.Loop | n.For) for op in within(sweep.element.ops)) else EITHER


def approximation_of(op: n.Op, kernel: Kernel) -> Hashable:
    """None, unless the host and a device may differ in the last bit. It is equal for what may be the same number."""
    if not isinstance(op, n.Prim) or not op.result.type.is_float:
        return None
    if kernel.settings.fast_math and op.op in ("div", "sqrt"):
        return op.span
    return None if op.op in _SAME_EVERYWHERE or INTRINSICS[op.op].family == "operator" else (op.op, op.result.type)


def approximations_on_the_device(kernel: Kernel) -> set[Hashable]:
    """The host leaves these to the device too. Otherwise `y[i]`, computed again there, might not be in `y`."""
    loops = (op for op in within(kernel.body.ops) if isinstance(op, n.Loop | n.For))
    launched = [loop for loop in loops if is_sweep(loop) or not any(map(is_sweep, within([loop])))]
    return {approximation_of(op, kernel) for op in within(launched)} - {None}
