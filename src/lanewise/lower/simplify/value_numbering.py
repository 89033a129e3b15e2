"""Value numbering for the simplifier: each `Prim` is folded, computed only once, and hoisted out of loops."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import simplified
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar, boolean
from lanewise.ir.values import FALSE, TRUE, Operand, Value
from lanewise.lower.simplify.canonical import Canonicalizer

CHEAP = frozenset(name for name, intrinsic in INTRINSICS.items() if intrinsic.family == "operator").difference(
    ("div", "strict_div", "floordiv", "mod", "ipow")
) | {"abs", "fma", "copysign", "isnan", "signbit"}
"""The operations that are cheap enough to run speculatively, where the program would have skipped them."""


def may_move(op: n.Prim) -> bool:
    """Moving an operation drops `exact`. A 32-bit one must keep it, since that makes widening its result cheap."""
    return not op.exact or op.result.type.bits == 64


@dataclass(slots=True)
class RegionBuilder:
    """A region under construction. `known` has what it has computed already."""

    repeats: bool = False
    ops: list[n.Op] = field(default_factory=list)
    known: dict[Hashable, Value] = field(default_factory=dict)


class ValueNumbering:
    """`frames` are the open regions, outermost first. An operation joins its region only once it is complete."""

    def __init__(self, kernel: Kernel, hoist: bool) -> None:
        """With `hoist`, operations also get their canonical spelling."""
        self.hoist = hoist
        self.frames: list[RegionBuilder] = []
        self.depths: dict[Value, int] = {}
        self.prims: dict[Operand, n.Prim] = {}
        self.canonicalizer = Canonicalizer(kernel, self.prims)

    def depth(self, operand: Operand) -> int:
        return self.depths.get(operand, 0) if type(operand) is Value else 0

    def fresh(self, like: Value, depth: int) -> Value:
        value = Value(like.type, like.name)
        self.depths[value] = depth
        self.canonicalizer.define(value)
        return value

    def find(self, key: Hashable) -> Value | None:
        for frame in self.frames:
            if (found := frame.known.get(key)) is not None:
                return found
        return None

    def coordinate(self, op: n.Coordinate) -> Value:
        key = (op.kind, op.axis, op.result.type)
        if (value := self.find(key)) is None:
            value = self.frames[0].known[key] = self.fresh(op.result, 0)
            self.frames[0].ops.append(n.Coordinate(op.span, value, op.kind, op.axis))
        return value

    def prim(self, span: Span, like: Value, op: str, args: tuple[Operand, ...], exact: bool = False) -> Operand:
        op, args = self.reduced(op, args, like.type)
        if (known := simplified(op, args, like.type)) is not None:
            return known
        if self.hoist:
            spelt, args = self.canonicalizer.spelling(op, args, lambda part: self.prim(span, Value(boolean), *part))
            op, exact = spelt, exact and spelt == op
        depth = here = len(self.frames) - 1
        if self.hoist and (not exact or like.type.bits == 64):
            depth = self.outside_loops(op, args)
            exact = exact and depth == here
        key = (op, args, like.type)
        if (value := self.find(key)) is None or (exact and not self.prims[value].exact):
            value = self.frames[depth].known[key] = self.fresh(like, depth)
            self.prims[value] = n.Prim(span, value, op, args, exact)
            self.frames[depth].ops.append(self.prims[value])
        return value

    def negated(self, span: Span, condition: Operand) -> Operand:
        return self.prim(span, Value(boolean), "not", (condition,))

    def hoist_if_equal(self, first: Operand, second: Operand) -> tuple[Operand, Operand]:
        """Takes a value from each side of a branch that has just ended. If they are the same sum, computes it once."""
        a, b = self.prims.get(first), self.prims.get(second)
        if a and b and a.op in ("add", "sub") and (a.op, a.args) == (b.op, b.args) and may_move(a):
            first = second = self.prim(a.span, a.result, a.op, a.args)
        return first, second

    def outside_loops(self, op: str, args: tuple[Operand, ...]) -> int:
        """The depth just outside the outermost loop that does not change `args`."""
        best = len(self.frames) - 1
        for depth in range(best, max(map(self.depth, args)), -1):
            if self.frames[depth].repeats:
                best = depth - 1
            elif op not in CHEAP:
                break
        return best

    def reduced(self, op: str, args: tuple[Operand, ...], result: Scalar) -> tuple[str, tuple[Operand, ...]]:
        """Applies algebraic identities. To give an argument unchanged, it gives a `convert` to the same type."""
        if op == "select" and result is boolean:
            if args[2] == FALSE:
                return "and", args[:2]
            if args[1] == TRUE:
                return "or", (args[0], args[2])
        elif op in ("convert", "bitcast", "not") and (inner := self.prims.get(args[0])) and inner.op == op:
            source = inner.args[0].type
            if op != "convert":
                return "convert" if source is result else op, inner.args
            are_integers = source.is_integer and result.is_integer
            is_exact = inner.exact and are_integers and source.bits <= inner.result.type.bits
            keeps_value = is_exact or _holds_all(inner.result.type, source)
            if keeps_value and (source is result or are_integers):
                return op, inner.args
        elif op in ("and", "or") and args[0] is args[1]:
            return "convert", args[:1]
        return op, args


def _holds_all(wide: Scalar, narrow: Scalar) -> bool:
    if wide.is_float or narrow.is_float:
        return wide.is_float and narrow.is_float and wide.bits > narrow.bits
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest
