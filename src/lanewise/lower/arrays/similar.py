"""Recognises launches that differ only in their arguments and float constants, so that they can share one kernel.

A loop that is unrolled, or a helper that is called many times, would otherwise be planned and compiled for each step.
"""

from __future__ import annotations

from collections.abc import Hashable, Set
from dataclasses import replace
from typing import Any

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.intrinsics import STRICT
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import f32, f64
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import operands_of

_EXACT = frozenset([*STRICT, *(f"strict_{op}" for op in STRICT), *"fma min max select eq ne lt le gt ge".split()])
"""The operations whose result does not depend on whether an argument is known while compiling."""


def with_constants_lifted(part: Any, lifted: dict[Value, Constant], span: Span) -> Any:
    """A skeleton's arguments with a new value for each float constant. Those values are added to `lifted`."""

    def lift(operand: Operand) -> Operand:
        if not isinstance(operand, Constant) or operand.type not in (f32, f64):
            return operand
        lifted[value := Value(operand.type, "constant")] = operand
        return value

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Prim) and op.op in _EXACT:
            return [replace(op, args=tuple(map(lift, op.args)))], [op.result]
        return None

    if isinstance(part, Fragment):
        region = rewrite(part.region(span), change)
        return Fragment(part.params, region.ops, operands_of(region.exit))
    return tuple(with_constants_lifted(it, lifted, span) for it in part) if type(part) is tuple else part


class Pattern:
    """`key` is equal for two pieces of code if renaming turns one's `names` into the other's."""

    def __init__(self, code: object, naturals: Set[Operand]) -> None:
        self._naturals = naturals
        self.names: dict[Value | Buffer | n.Label, int] = {}
        self.key: Hashable = self._key_of(code)

    def _key_of(self, part: Any) -> Any:
        if isinstance(part, Value | Buffer | n.Label):
            if part in self.names:
                return "name", self.names[part]
            self.names[part] = len(self.names)
            if isinstance(part, Value):
                return part.type, part in self._naturals
            if isinstance(part, Buffer):
                return part.space, part.element, part.shape, part.writable, part.index_bound, part.field_bounds
            return type(part), getattr(part, "order", None)
        if type(part) is tuple:
            return tuple(map(self._key_of, part))
        if isinstance(part, Span):
            return None
        if isinstance(part, Fragment) or type(part).__module__ == n.__name__:
            fields = [self._key_of(getattr(part, name)) for name in part.__match_args__]
            # Only a failure or a print tells where it is in the source.
            return type(part), *fields, part.span if isinstance(part, n.Check | n.Print) else None
        return type(part), part
