"""Computes in 16 bits what intervals show to fit there, in a kernel that only stores bytes.

A filter over an image of `u8` widens its pixels to `i32`, but their sums stay small. A register holds twice as many
16-bit lanes. LLVM removes the conversions between one such operation and the next.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.intervals import analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.prim_ranges import full_range
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import Scalar, boolean, i16, u16
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import walk
from lanewise.logic import ranges

_OPERATIONS = frozenset("add sub mul neg abs min max and or xor shr floordiv eq ne lt le".split())


def shorten_arithmetic(kernel: Kernel) -> Kernel:
    intervals = analyse(kernel)
    short: set[Operand] = set()
    """The values that come from narrow ones in memory, and fit 16 bits."""
    chosen: dict[Operand, Scalar] = {}
    for op in walk(kernel.body):
        if isinstance(op, n.Load) and op.result.type.is_integer and op.result.type.bits <= 16:
            short.add(op.result)
        if not isinstance(op, n.Prim) or not all(isinstance(arg, Constant) or arg in short for arg in op.args):
            continue
        if op.op == "convert" and op.result.type.is_integer and op.result in intervals.exact:
            short.add(op.result)
        elif op.op in _OPERATIONS and op.args[0].type.bits > 16 and op.args[0].type.is_integer:
            by = op.args[-1].value if isinstance(op.args[-1], Constant) else 0
            if (op.op == "floordiv" and by <= 0) or (op.op == "shr" and not 0 < by < 16):
                continue
            spans = [*map(intervals.of, op.args), *([] if op.result.type is boolean else [intervals.of(op.result)])]
            fitting = [type for type in (u16, i16) if all(ranges.within(span, full_range(type)) for span in spans)]
            if not fitting:
                # Going back and forth between two widths costs more than it saves.
                return kernel
            chosen[op.result] = fitting[0]
            short.update([] if op.result.type is boolean else [op.result])

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Prim) or op.result not in chosen:
            return None
        out = Builder(op.span)
        result = out.prim(op.op, *(out.convert(arg, chosen[op.result]) for arg in op.args))
        return out.ops, [out.convert(result, op.result.type)]

    return replace(kernel, body=rewrite(kernel.body, change)) if chosen else kernel
