"""Finds the operations that may be computed in 16 bits, in a kernel that only stores bytes.

A filter over an image of `u8` widens its pixels to `i32`, but their sums stay small. A register holds twice as many
16-bit lanes. LLVM removes the conversions between one such operation and the next.
"""

from __future__ import annotations

from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.prim_ranges import full_range, unwrapped_range
from lanewise.ir.types import Scalar, boolean, i16, u16
from lanewise.ir.values import Constant, Operand
from lanewise.logic import ranges
from lanewise.logic.ranges import Range

_OPERATIONS = frozenset("add sub mul neg abs min max and or xor shr floordiv eq ne lt le".split())


def short_operations(structure: KernelStructure) -> dict[Operand, Scalar]:
    """The type in which to compute each such result."""
    if {array.element.size for array in structure.kernel.arrays if array.writable} != {1}:
        return {}
    spans: dict[Operand, Range] = {}
    chosen: dict[Operand, Scalar] = {}
    for op in structure.ops:
        if isinstance(op, n.Load) and op.result.type.is_integer and op.result.type.bits <= 16:
            spans[op.result] = full_range(op.result.type)
        if not isinstance(op, n.Prim) or not (op.op in _OPERATIONS or op.op == "convert"):
            continue
        if not all(arg.type.is_integer and (isinstance(arg, Constant) or arg in spans) for arg in op.args):
            continue
        args = [(int(arg.value),) * 2 if isinstance(arg, Constant) else spans[arg] for arg in op.args]
        by = args[-1][0] if isinstance(op.args[-1], Constant) else 0
        if (op.op == "floordiv" and by <= 0) or (op.op == "shr" and not 0 < by < 16):
            continue
        if (span := unwrapped_range(op, args)) is None or not ranges.within(span, full_range(op.result.type)):
            continue
        spans.update({} if op.result.type is boolean else {op.result: span})
        if op.op != "convert":
            fitting = [type for type in (u16, i16) if all(ranges.within(of, full_range(type)) for of in (*args, span))]
            if not fitting:
                # Going back and forth between two widths costs more than it saves.
                return {}
            chosen[op.result] = fitting[0]
    return chosen
