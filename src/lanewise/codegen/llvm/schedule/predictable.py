"""Finds the integers that can be computed again for a later block or iteration, as a prefetch needs."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import results_of

_MAX_OPS = 64


class PredictableValues:
    def __init__(self, structure: KernelStructure) -> None:
        self.structure = structure
        kernel = structure.kernel
        self.sources: dict[Operand, n.Op | None] = dict.fromkeys((*kernel.sizes.values(), *kernel.scalars))
        """The values that can be computed ahead, each with its definition unless it is an argument."""
        for op in structure.ops:
            if isinstance(op, n.For):
                self.sources[op.index] = op
            elif isinstance(op, n.Prim | n.Coordinate) or (isinstance(op, n.Load) and self._may_load_early(op.place)):
                self.sources.update((value, op) for value in results_of(op) if not value.type.is_float)

    def _may_load_early(self, place: n.Place) -> bool:
        buffer = place.buffer
        is_fixed = buffer.space == "global" and not buffer.writable and buffer.name not in self.structure.aliased
        return is_fixed and place.field.type.is_integer and all(map(self.structure.is_product, buffer.shape))

    def are_loaded(self, inputs: Iterable[Operand]) -> bool:
        """Whether any of `inputs` comes from memory."""
        return any(isinstance(self.sources[value], n.Load) for value in inputs)

    def inputs(self, *operands: Operand) -> set[Operand] | None:
        """The values from which `operands` are computed, or None if that cannot be done ahead."""
        pending, seen = list(operands), set()
        while pending:
            if isinstance(value := pending.pop(), Value) and value not in seen:
                seen.add(value)
                if value not in self.sources or len(seen) > _MAX_OPS:
                    return None
                match op := self.sources[value]:
                    case n.Prim():
                        pending += op.args
                    case n.Load():
                        pending += op.place.indices
                    case n.For():
                        pending.append(op.start)
        return set(seen)
