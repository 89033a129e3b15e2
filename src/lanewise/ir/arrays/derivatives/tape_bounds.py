"""Bounds the tapes of the loops within a map, so that their memory can be reserved before the map runs.

The code that counts a loop's iterations first runs on its own, for every element, and the largest count is the bound.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.code import ZERO, AnyOp, Code, edited, inline, repeatable
from lanewise.ir.arrays.derivatives.dead_code import without_dead_code
from lanewise.ir.arrays.derivatives.nodes import shape_of
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import defined_in, operands_of, regions_of, walk_ops

TAPE = "tape"
"""The name of a tape's `Empty`."""
PADDED = "padded"
"""The name of the `Size` to which a loop pads an array."""


def with_bounded_tapes(region: n.Region) -> n.Region:
    code = Code(region.exit.span)
    for op in region.ops:
        code.span = op.span
        code.add(_bounded(code, op) if isinstance(op, a.Map | a.Scatter) else map_regions(op, with_bounded_tapes))
    return n.Region(tuple(code.ops), region.exit)


def _bounded(code: Code, nest: AnyOp) -> AnyOp:
    ops: list[AnyOp] = list(walk_ops([nest]))
    lengths = {shape_of(op.result)[0] for op in ops if isinstance(op, a.Empty) and op.result.name == TAPE}
    lengths |= {op.result for op in ops if isinstance(op, a.Size) and op.result.name == PADDED}
    local = defined_in([nest]) if lengths else set()
    for size in (op for op in ops if isinstance(op, a.Size) and op.result in lengths and op.at_most in local):
        with code.nested() as counting:
            most = _largest(code, repeatable([nest]), size.result)
        if most is not None:
            copy = Code(code.span)
            (most,) = inline(copy, code.yielding(counting, [most]), {})
            code.splice(without_dead_code(code.yielding(copy.ops, [most])))
            code.add(a.Size(code.span, bound := Value(i64, "longest"), most, most))
            nest = _with_bound(nest, size.result, bound)
    return nest


def _with_bound(nest: AnyOp, size: Value, bound: Value) -> AnyOp:
    return edited([nest], lambda op: [replace(op, at_most=bound) if _defines(op, size) else op])[0]


def _defines(op: AnyOp, size: Value) -> bool:
    return isinstance(op, a.Size) and op.result is size


def _largest(code: Code, ops: Sequence[AnyOp], size: Value) -> Operand | None:
    """Emits `ops` as far as they define `size`, and gives its largest value. None if a jump is in the way."""
    position = next((k for k, op in enumerate(ops) if any(_defines(it, size) for it in walk_ops([op]))), None)
    if position is None:
        return ZERO
    before, op = repeatable(ops[:position]), ops[position]
    if any(
        isinstance(it, n.If) and not all(isinstance(side.exit, n.Yield) for side in regions_of(it)) for it in before
    ):
        return None
    code.ops += before
    if isinstance(op, a.Size):
        return op.value
    sides = []
    for region in regions_of(op):
        with code.nested() as inner:
            if (found := _largest(code, region.ops, size)) is None:
                return None
        sides.append(code.yielding(inner, [found]))
    result = Value(i64)
    if isinstance(op, n.If):
        code.add(n.If(op.span, (result,), op.condition, *sides))
    elif isinstance(op, a.Map | a.Scatter):
        code.add(a.Map(op.span, (sizes := a.new_array(i64, [op.length]),), op.length, op.index, sides[0]))
        return code.reduce("max", ZERO, sizes)
    elif isinstance(op, n.For) and isinstance(op.body.exit, n.Continue):
        param = Value(i64)
        with code.nested() as inner:
            following = code.prim("max", param, inline(code, sides[0], {})[0])
        body = n.Region(
            (*inner, *repeatable(op.body.ops)), replace(op.body.exit, values=(*operands_of(op.body.exit), following))
        )
        code.add(
            replace(op, results=(*op.results, result), params=(*op.params, param), inits=(*op.inits, ZERO), body=body)
        )
    else:
        return None
    return result
