"""Fixes where floats are rounded, so that two copies of one piece of code give the same bits.

A back end may contract a multiplication and an addition into an FMA in one place and not in another, depending on the
code around them. That is harmless until copies must agree: a filter counts in one kernel what it keeps in another, and
an array that is not stored is computed again for each reader. So such code is rewritten to use only `strict_`
arithmetic, which is never contracted, and `muladd`, which always is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.intrinsics import STRICT
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import exits_in, operands_of, walk


def with_fused_totals(region: n.Region) -> n.Region:
    """Fuses only a product that is added to a loop's running total, as in a dot product."""
    totals = {param for op in walk(region) if isinstance(op, n.Loop | n.For) for param in op.params}
    return _fixed(region, lambda op, _, other: op.op == "add" and other in totals)


def with_fused_products(region: n.Region) -> n.Region:
    """Fuses each product that has no other use. That suits a whole function, whose uses are the same in every copy."""
    uses = Counter(operand for op in (*walk(region), *exits_in(region)) for operand in operands_of(op))
    return _fixed(region, lambda _, product, other: uses[product] == 1)


def with_strict_butterflies(region: n.Region) -> n.Region:
    """Both lanes of `v + shuffle_xor(v, k)` must get one sum. If `v` is a product, each would fuse its own."""
    shuffles = (op for op in walk(region) if isinstance(op, n.Collective) and op.op == "shuffle_xor")
    received = {result for op in shuffles for result in op.results if result.type.is_float}

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Prim) or op.op != "add" or received.isdisjoint(op.args):
            return None
        return [replace(op, op="strict_add")], [op.result]

    return rewrite(region, change) if received else region


def _fixed(region: n.Region, fuses: Callable[[n.Prim, Operand, Operand], bool]) -> n.Region:
    """Makes all float arithmetic strict or fused.

    `fuses` decides for each sum or difference with a product among its terms. It is given that operation, the product
    and the other term.
    """
    factors: dict[Operand, tuple[Operand, ...]] = {}

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Prim) or op.op not in STRICT or not op.result.type.is_float:
            return None
        if op.op == "mul":
            factors[op.result] = op.args
        for side in (0, 1) if op.op in ("add", "sub") else ():
            product, other = op.args[side], op.args[1 - side]
            if product in factors and fuses(op, product, other):
                args, ops = [*factors[product], other], []
                if op.op == "sub":
                    subtracted, negated = 0 if side else 2, Value(op.result.type)
                    ops.append(n.Prim(op.span, negated, "neg", (args[subtracted],)))
                    args[subtracted] = negated
                return [*ops, replace(op, op="muladd", args=tuple(args))], [op.result]
        return [replace(op, op=f"strict_{op.op}")], [op.result]

    return rewrite(region, change)
