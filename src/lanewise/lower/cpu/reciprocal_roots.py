"""Under `fast_math`, turns a division by a square root into a product with `rsqrt`, as nvcc does."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import f32
from lanewise.ir.values import Operand


def use_reciprocal_roots(kernel: Kernel) -> Kernel:
    squares: dict[Operand, Operand] = {}

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Prim) or op.result.type is not f32:
            return None
        if op.op == "sqrt":
            squares[op.result] = op.args[0]
        if op.op not in ("div", "fast_div", "rcp") or op.args[-1] not in squares:
            return None
        body = Builder(op.span)
        inverse = body.prim("rsqrt", squares[op.args[-1]])
        result = inverse if op.op == "rcp" else body.prim("mul", op.args[0], inverse)
        return body.ops, [result]

    return replace(kernel, body=rewrite(kernel.body, change))
