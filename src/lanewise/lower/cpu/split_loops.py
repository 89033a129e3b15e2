"""Splits a block's loop over a flat index into a loop over rows around a loop over columns.

In `for i in range(thread_idx.x, H * D, 256): head, d = divmod(i, D)`, each warp would divide, and some would straddle
two rows. If an iteration depends on nothing but `i`, it does not matter which lane runs it. So one warp takes the rows
in turn, and starts each with its first lane. Very short rows keep the loop as it was.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import i64, u64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import walk

_MIN_LENGTH = 8


def row_length(loop: n.For, outer: Collection[Operand], width: int) -> Operand | None:
    """The divisor that gives the loop's columns. It is one of the `outer` values, or a constant."""
    divisions = [op for op in walk(loop.body) if isinstance(op, n.Prim) and op.op in ("mod", "floordiv")]
    for op in sorted(divisions, key=lambda op: op.op != "mod"):
        dividend, divisor = op.args
        if dividend is not loop.index:
            continue
        if divisor in outer if isinstance(divisor, Value) else divisor.value >= _MIN_LENGTH and divisor.value % width:
            # A power of two already gives each run of lanes a quotient of its own.
            return None if isinstance(divisor, Constant) and width % divisor.value == 0 else divisor
    return None


def by_rows(kernel: Kernel, loop: n.For, length: Operand, otherwise: list[n.Op]) -> list[n.Op]:
    """Code for the first warp that runs `loop` for the whole block, or else runs `otherwise`.

    The loop starts at `thread_idx.x` and has no parameters, and all that it reads is the same for the whole block.
    """
    span, width, zero = loop.span, kernel.warp_size, Constant(i64, 0)
    before, rows, row, inner = (Builder(span) for _ in range(4))
    number, column = Value(i64, "row"), Value(i64, "column")
    first = row.prim("mul", number, length)
    # These clamps change nothing, but let the analysis of intervals see that the index stays small.
    index = inner.prim("add", row.prim("min", first, loop.stop), column)
    thread, affine = inner.prim("mod", index, kernel.block_threads), AffineAnalysis(walk(loop.body))
    quotients: list[Affine] = []

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Check):
            return [replace(op, thread=op.thread or thread)], [op.result]
        if not isinstance(op, n.Prim):
            return None
        if op.op in ("floordiv", "mod") and op.args == (loop.index, length):
            quotients.extend([Affine.of(op.result)] if op.op == "floordiv" else [])
            return [], [number if op.op == "floordiv" else column]
        remainders = (Affine.of(loop.index) - quotient * affine.of_index(length) for quotient in quotients)
        return ([], [column]) if op.result.type is i64 and affine.of_index(op.result) in remainders else None

    inner.splice(clone(rewrite(n.Region(loop.body.ops, n.Yield(span)), change), {loop.index: index}))
    stop = row.prim("min", length, row.prim("sub", loop.stop, first))
    row.add(_loop(inner, column, rows.lane_index(kernel.block, width), stop, width))
    count = rows.prim("add", rows.prim("floordiv", rows.prim("sub", loop.stop, 1), rows.prim("max", length, 1)), 1)
    rows.add(_loop(row, number, zero, count, 1))
    is_whole = before.prim("eq", before.add_value(n.ActiveLanes, u64), (1 << width) - 1)
    pays = before.prim("and", is_whole, before.prim("ge", length, _MIN_LENGTH))
    return [*before.ops, n.If(span, (), pays, *(n.Region(tuple(ops), n.Yield(span)) for ops in (rows.ops, otherwise)))]


def _loop(body: Builder, index: Value, start: Operand, stop: Operand, step: int) -> n.For:
    label = n.Label()
    region = n.Region(tuple(body.ops), n.Continue(body.span, label, ()))
    return n.For(body.span, (), label, (), (), region, index, start, stop, Constant(i64, step))
