"""The planner's decisions about rounding: which loops use blocked summation, and which maths the host must not do."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import ParallelLoop
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import walk_ops
from lanewise.library.blocked import EITHER, LONG, PIECE, SHORT
from lanewise.lower.arrays.dependencies import is_parallel_loop

KnownLengths = Mapping[tuple[Operand, int], int]
"""The length class that the host has tested for, by a row's length and the number of threads that share the row."""
_EXACT = frozenset("min max fmin fmax select abs neg copysign convert bitcast".split())
_SAME_EVERYWHERE = frozenset(
    "abs floor ceil trunc round sqrt fma fmin fmax fmod copysign random_uniform random_uniform_f64".split()
)


def rounds(loop: ParallelLoop) -> bool:
    """Whether the loop's operator rounds, so that its error would grow with the length of a running total."""
    prims = (op for op in walk_ops(loop.operator.ops) if isinstance(op, n.Prim))
    return any(op.result.type.is_float and op.op not in _EXACT for op in prims)


def length_class_of(loop: ParallelLoop, threads: int, known: KnownLengths) -> int:
    """The length class (see `library/blocked.py`) of a loop that `threads` threads share.

    `EITHER` emits the element's code twice, so an element with loops of its own gets only the blocked form, which is
    right for any length.
    """
    if not rounds(loop):
        return SHORT
    if (loop.length, threads) in known:
        return known[loop.length, threads]
    if isinstance(loop.length, Constant):
        return SHORT if loop.length.value <= PIECE * threads else LONG
    return LONG if any(isinstance(op, n.Loop | n.For) for op in walk_ops(loop.element.ops)) else EITHER


def approximation_of(op: n.Op, kernel: Kernel) -> Hashable:
    """Names the function that `op` approximates, if the host and a device may differ in its last bit, or gives None.

    Operations that might compute the same number get equal keys.
    """
    if not isinstance(op, n.Prim) or not op.result.type.is_float:
        return None
    if kernel.settings.fast_math and op.op in ("div", "sqrt"):
        return op.span
    return None if op.op in _SAME_EVERYWHERE or INTRINSICS[op.op].family == "operator" else (op.op, op.result.type)


def approximations_on_the_device(kernel: Kernel) -> set[Hashable]:
    """The approximate functions that some kernel computes.

    The host must run these on the device too. Otherwise an element `y[i]` that it computes again might differ from the
    one in `y`.
    """
    loops = (op for op in walk_ops(kernel.body.ops) if isinstance(op, n.Loop | n.For))
    launched = [loop for loop in loops if is_parallel_loop(loop) or not any(map(is_parallel_loop, walk_ops([loop])))]
    return {approximation_of(op, kernel) for op in walk_ops(launched)} - {None}
