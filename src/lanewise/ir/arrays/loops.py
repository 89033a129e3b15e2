"""The one parallel construct of array functions: a fused map, scan and reduction over a range.

In the IR it is a `For` with a `ParallelLabel`, whose body has a fixed form. So every walk and rewrite handles it with
no special case, and it is also correct as a sequential loop. `ParallelLoop` is a view of such a `For` by its parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import clone
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of
from lanewise.logic.poly import Poly

Order: TypeAlias = Literal["ordered", "any", "counting"]
"""How elements may be combined: only in their order, in any order, or as a count of flags that are 0 or 1."""


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class ParallelLabel(n.Label):
    size: Poly
    order: Order


@dataclass(frozen=True, eq=False, slots=True)
class FailureLabel(n.Label):
    """Labels the scope around one part of a parallel loop. That scope is left early only after a failed check."""


@dataclass(frozen=True, eq=False, slots=True)
class RankLabel(n.Label):
    """Labels a scope that stands for a `Rank` until it is planned. Its one operation loads the digit's start."""


@dataclass(frozen=True, eq=False, slots=True)
class HasRanksLabel(n.Label):
    """Labels an empty scope that stands for `HasRanks`. It is left with whether the length is short enough."""


@dataclass(frozen=True, eq=False, slots=True)
class HasSortLabel(n.Label):
    """Labels an empty scope that stands for `HasSort`. It is left with whether it lies outside all parallel loops."""


@dataclass(frozen=True)
class Fragment:
    """A piece of code with parameters and results, like a lambda. It may also read values from around it."""

    params: tuple[Value, ...] = ()
    ops: tuple[n.Op, ...] = ()
    results: tuple[Operand, ...] = ()

    def emit(self, builder: Builder, *args: Operand) -> tuple[Operand, ...]:
        """Inlines a copy with these arguments, and gives its results."""
        if not self.ops and not self.results:
            return ()
        return builder.splice(clone(self.region(builder.span), dict(zip(self.params, args, strict=True))))

    def region(self, span: Span) -> n.Region:
        return n.Region(self.ops, n.Yield(span, self.results))

    def intrinsic_names(self) -> list[str] | None:
        """For an operator that only applies one intrinsic to each pair of scalars, the names of those intrinsics."""
        prims = {op.result: op for op in self.ops if isinstance(op, n.Prim)}
        count, names = len(self.results), []
        for k, result in enumerate(self.results):
            prim = prims.get(result) if isinstance(result, Value) else None
            if prim is None or set(prim.args) != {self.params[k], self.params[count + k]}:
                return None
            names.append(prim.op)
        return names if len(self.ops) == count else None


@dataclass(frozen=True)
class ParallelLoop:
    """A loop whose iterations are independent, except that an associative `operator` combines their elements."""

    span: Span
    label: ParallelLabel
    length: Operand
    element: Fragment
    """Takes the index, and gives the scalars to combine. In a plain map it stores its result, and gives nothing."""
    identity: tuple[Operand, ...] = ()
    operator: Fragment = Fragment()
    sink: Fragment = Fragment()
    """Consumes a scan.

    It takes the index, the running total and the element. The total includes this element, except where the order is
    `counting`.
    """
    results: tuple[Value, ...] = ()

    @staticmethod
    def of(op: n.Op) -> ParallelLoop | None:
        """Takes `op` apart, if it is a parallel loop."""
        if not isinstance(op, n.For) or not isinstance(op.label, ParallelLabel):
            return None
        element, operator, *sink = op.body.ops
        assert isinstance(element, n.Scope) and isinstance(operator, n.Scope)
        running = op.params if op.label.order == "counting" else operator.results
        return ParallelLoop(
            op.span,
            op.label,
            op.stop,
            Fragment((op.index,), element.body.ops, operands_of(element.body.exit)),
            op.inits,
            Fragment((*op.params, *element.results), operator.body.ops, operands_of(operator.body.exit)),
            Fragment((op.index, *running, *element.results), tuple(sink)),
            op.results,
        )

    def to_op(self) -> n.For:
        """The inverse of `of`."""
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
