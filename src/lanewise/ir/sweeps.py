"""The one parallel node of array functions: a fused map, scan and reduction over a range.

A sweep is held as a `For` with a `SweepLabel`, in a fixed form. So every walk and rewrite works on it, and it can
always run as the sequential loop that it is. `Sweep` is the same thing taken apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import clone
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of
from lanewise.logic.poly import Poly
from lanewise.records import dataclass

Order: TypeAlias = Literal["ranked", "any", "counting"]
"""How elements may be combined: only in order; in any order; or as the sum of one i64 that is 0 or 1."""


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class SweepLabel(n.Label):
    size: Poly
    order: Order


@dataclass(frozen=True, eq=False, slots=True)
class Escape(n.Label):
    """Labels the scope around one part of a sweep, which is left early only after a failed check."""


@dataclass(frozen=True)
class Fragment:
    """Operations with holes. They may read values from around them."""

    params: tuple[Value, ...] = ()
    ops: tuple[n.Op, ...] = ()
    results: tuple[Operand, ...] = ()

    def emit(self, builder: Builder, *args: Operand) -> tuple[Operand, ...]:
        if not self.ops and not self.results:
            return ()
        body = clone(self.region(builder.span), dict(zip(self.params, args, strict=True)))
        for op in body.ops:
            builder.add(op)
        return operands_of(body.exit)

    def region(self, span: Span) -> n.Region:
        return n.Region(self.ops, n.Yield(span, self.results))

    def named_parts(self) -> list[str] | None:
        """Of an operator: the intrinsic that combines each scalar, if there is nothing more to it."""
        prims = {op.result: op for op in self.ops if isinstance(op, n.Prim)}
        count, names = len(self.results), []
        for k, result in enumerate(self.results):
            prim = prims.get(result) if isinstance(result, Value) else None
            if prim is None or set(prim.args) != {self.params[k], self.params[count + k]}:
                return None
            names.append(prim.op)
        return names if len(self.ops) == count else None


@dataclass(frozen=True)
class Sweep:
    """Turns are independent but for `operator`, which is associative and starts from `identity`."""

    span: Span
    label: SweepLabel
    length: Operand
    element: Fragment
    """From the index to what is combined. A map stores here, and gives nothing."""
    identity: tuple[Operand, ...] = ()
    operator: Fragment = Fragment()
    sink: Fragment = Fragment()
    """Takes the index, the total up to and with this element (without it when counting), and the element."""
    results: tuple[Value, ...] = ()

    @staticmethod
    def of(op: n.Op) -> Sweep | None:
        if not isinstance(op, n.For) or not isinstance(op.label, SweepLabel):
            return None
        element, operator, *sink = op.body.ops
        assert isinstance(element, n.Scope) and isinstance(operator, n.Scope)
        running = op.params if op.label.order == "counting" else operator.results
        return Sweep(
            op.span,
            op.label,
            op.stop,
            Fragment((op.index,), element.body.ops, operands_of(element.body.exit)),
            op.inits,
            Fragment((*op.params, *element.results), operator.body.ops, operands_of(operator.body.exit)),
            Fragment((op.index, *running, *element.results), tuple(sink)),
            op.results,
        )

    def loop(self) -> n.For:
        body = Builder(self.span)

        def part(fragment: Fragment, args: Sequence[Operand]) -> tuple[Operand, ...]:
            inner, scope = Builder(self.span), n.Label()
            given = fragment.emit(inner, *args)
            results = tuple(Value(operand.type) for operand in given)
            body.add(n.Scope(self.span, results, scope, n.Region(tuple(inner.ops), n.Leave(self.span, scope, given))))
            return results

        index, before = Value(i64, "i"), tuple(Value(start.type, "total") for start in self.identity)
        element = part(self.element, [index])
        after = part(self.operator, [*before, *element])
        self.sink.emit(body, index, *(before if self.label.order == "counting" else after), *element)
        label = self.label
        region = n.Region(tuple(body.ops), n.Continue(self.span, label, after))
        start, step = Constant(i64, 0), Constant(i64, 1)
        return n.For(self.span, self.results, label, before, self.identity, region, index, start, self.length, step)
