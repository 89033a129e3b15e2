"""Inlines the maps that a region makes only to read single elements, as the operator of a fold over rows does."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.rewrite import clone, map_operands, map_regions
from lanewise.ir.types import scalars_of
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import exits_in, operands_of, walk


def with_maps_inlined(region: n.Region) -> n.Region:
    """Only unguarded reads that lie directly in `region` are inlined. Maps that nothing then reads are removed."""
    maps: dict[Operand, a.Map] = {}
    elements: dict[Hashable, tuple[Operand, ...]] = {}
    replaced: dict[Value, Operand] = {}
    ops: list[n.Op] = []

    def current(value: Value) -> Operand:
        return replaced.get(value, value)

    def renamed(inner: n.Region) -> n.Region:
        renewed = (map_regions(map_operands(op, current), renamed) for op in inner.ops)
        return n.Region(tuple(renewed), map_operands(inner.exit, current))

    def visit(inner: n.Region) -> tuple[Operand, ...]:
        for original in inner.ops:
            op = map_regions(map_operands(original, current), renamed)
            if isinstance(op, a.Map):
                maps.update(dict.fromkeys(op.results, op))
            if isinstance(op, a.Index) and op.array in maps and op.guard == TRUE and _are_constant(op.indices[1:]):
                source, index = maps[op.array], op.indices[0]
                if (key := (source.index, index)) not in elements:
                    elements[key] = visit(clone(source.body, {source.index: index}))
                parts = dict(zip(source.results, a.by_result(source.results, elements[key]), strict=True))
                replaced[op.result] = parts[op.array][_position(op)]
            else:
                ops.append(op)
        return operands_of(map_operands(inner.exit, current))

    exit = n.Yield(region.exit.span, visit(region))
    kept, used = list[n.Op](), set(exit.values)
    for op in reversed(ops):
        if not isinstance(op, a.Map) or not used.isdisjoint(op.results):
            kept.append(op)
            alone = n.Region((op,), exit)
            used.update(operand for inner in (*walk(alone), *exits_in(alone)) for operand in operands_of(inner))
    return n.Region(tuple(reversed(kept)), exit)


def _are_constant(operands: Sequence[Operand]) -> bool:
    return all(isinstance(operand, Constant) for operand in operands)


def _position(op: a.Index) -> int:
    """Which of the values that a map yields for this array `op` reads."""
    inner = tuple(int(index.value) for index in op.indices[1:] if isinstance(index, Constant))
    return 0 if op.field is None else scalars_of(a.type_of(op.array).element).index((op.field, inner))
