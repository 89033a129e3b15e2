"""Tells at run time whether an access can meet those of other kinds at all, given the call's sizes and arguments.

An access's *footprint* is an interval on each axis that holds its indices in every thread of the launch. In
`y[i] = y[i + offset]` the two footprints are apart for most offsets that are right, and neither then needs a stamp.
Footprints that overlap may still interleave (`strides`). The first warps to start work the answers out, and
leave them in a scratch array for the rest.

The bounds are floats, which cannot wrap. Where one leaves its value's type, or the integers that a float holds exactly,
the value may be anything.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from lanewise.analysis.uniformity import Uniformity, analyse
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar, f64, i32, i64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer
from lanewise.lower.cpu.race_watch.strides import Strides

Access: TypeAlias = n.Load | n.Store | n.Atomic

_EXACT = 1 << 52
_MAX_DEPTH = 24
_MAX_QUESTIONS, _MAX_RIVALS = 32, 8
_UNKNOWN, _APART, _MAY_MEET = range(3)


class _Interval(NamedTuple):
    low: Operand
    high: Operand


class Footprints:
    def __init__(self, head: MemoryBuilder, kernel: Kernel) -> None:
        self._head, self._kernel = head, kernel
        self.answers = flat_buffer("watch.footprints", "global", i32, _MAX_QUESTIONS, kernel.span)
        self.questions, self.strides = 0, Strides(kernel)

    @cached_property
    def _facts(self) -> Uniformity:
        return analyse(self._kernel)

    def may_meet(self, access: Access, rivals: Sequence[Access]) -> Operand:
        """Whether `access` may touch an element that one of `rivals` does in another thread. `head` computes it."""
        rank, out = len(access.place.indices), self._head
        is_comparable = access.place.buffer.space == "global" and all(len(x.place.indices) == rank for x in rivals)
        if not (is_comparable and 0 < len(rivals) <= _MAX_RIVALS and self.questions < _MAX_QUESTIONS):
            return TRUE
        answer = element(self.answers, Constant(i64, self.questions))
        self.questions += 1
        with out.when(out.prim("eq", out.load(answer), _UNKNOWN)):
            own = self._footprint(access)
            meets = out.any(*(self._meet(access, own, rival) for rival in rivals))
            out.store(answer, out.prim("select", meets, Constant(i32, _MAY_MEET), _APART))
        return out.prim("ne", out.load(answer), _APART)

    def _meet(self, access: Access, own: Sequence[_Interval], rival: Access) -> Operand:
        out, others = self._head, self._footprint(rival)
        pairs = [pair for a, b in zip(own, others, strict=True) for pair in ((a.low, b.high), (b.low, a.high))]
        never = self.strides.never_meet(out, access.place, rival.place)
        return out.all(out.prim("not", never), *(out.prim("le", *pair) for pair in pairs))

    def _footprint(self, access: Access) -> list[_Interval]:
        facts = self._facts
        tests = (test for each in facts.point(access).assumed or () for test in facts.linear.comparisons(*each))
        intervals = _Intervals(self._head, facts, [bound for test in tests for bound in test.upper_bounds()])
        return [intervals.of(index, 0) for index in access.place.indices]


class _Intervals:
    """Interval arithmetic, as code. Each of `bounds` says that `a + gap <= b`."""

    def __init__(self, out: MemoryBuilder, facts: Uniformity, bounds: Iterable[tuple[Operand, Operand, int]]) -> None:
        self._out, self._facts, self._bounds = out, facts, list(bounds)
        self._unbounded = _Intervals(out, facts, ()) if self._bounds else self
        self._known: dict[Operand, _Interval] = {}

    def of(self, operand: Operand, depth: int) -> _Interval:
        if operand not in self._known:
            out, found = self._out, self._derived(operand, depth + 1) if depth < _MAX_DEPTH else None
            low, high = self._fitted(found, operand.type)
            for a, b, gap in self._bounds:
                if a is operand:
                    high = out.prim("min", high, out.prim("sub", self._unbounded.of(b, depth).high, float(gap)))
                if b is operand:
                    low = out.prim("max", low, out.prim("add", self._unbounded.of(a, depth).low, float(gap)))
            self._known[operand] = _Interval(low, high)
        return self._known[operand]

    def _fitted(self, found: _Interval | None, type: Scalar) -> _Interval:
        out, anything = self._out, _between(type.lowest, type.highest)
        if found is None:
            return anything
        least, most = _between(max(type.lowest, -_EXACT), min(type.highest, _EXACT))
        fits = out.all(out.prim("ge", found.low, least), out.prim("le", found.high, most))
        return _Interval(*(out.prim("select", fits, *sides) for sides in zip(found, anything, strict=True)))

    def _derived(self, operand: Operand, depth: int) -> _Interval | None:
        out = self._out
        match op := self._facts.definitions.op.get(operand) if isinstance(operand, Value) else None:
            case None:
                return _Interval(number := out.convert(operand, f64), number)
            case n.Coordinate(kind="thread_idx"):
                return _between(0, self._facts.kernel.block[op.axis] - 1)
            case n.Coordinate():
                blocks = out.convert(out.coordinate("grid_dim", op.axis), f64)
                return _Interval(blocks, blocks) if op.kind == "grid_dim" else self._below(blocks)
            case n.For() if operand is op.index:
                start, stop, step = (self.of(each, depth) for each in (op.start, op.stop, op.step))
                rising = _Interval(start.low, out.prim("sub", stop.high, 1.0))
                return self._provided(out.prim("gt", step.low, 0.0), rising, self._hull([*start, *stop]))
            case n.Prim(op="select"):
                return self._hull([end for arg in op.args[1:] for end in self.of(arg, depth)])
            case n.Prim() if not any(arg.type.is_float for arg in op.args):
                return self._arithmetic(op, depth)
        return None

    def _arithmetic(self, op: n.Prim, depth: int) -> _Interval | None:
        out, name, last = self._out, op.op, op.args[-1]
        if name not in ("convert", "add", "sub", "mul", "min", "max", "floordiv", "mod", "and", "shl", "shr"):
            return None
        a, b = self.of(op.args[0], depth), self.of(last, depth)
        if name in ("shl", "shr"):
            if not isinstance(last, Constant) or not 0 <= last.value < last.type.bits:
                return None
            name, b = "mul" if name == "shl" else "floordiv", _between(1 << int(last.value), 1 << int(last.value))
        anything = _between(-4 * _EXACT, 4 * _EXACT)
        match name:
            case "convert":
                return a
            case "and":
                return self._provided(out.prim("ge", b.low, 0.0), _Interval(Constant(f64, 0.0), b.high), anything)
            case "mod":
                return self._provided(out.prim("gt", b.low, 0.0), self._below(b.high), anything)
            case "floordiv":
                corners = [out.prim("floor", out.prim("strict_div", x, y)) for x in a for y in b]
                is_exact = out.all(out.prim("ge", a.low, float(-_EXACT)), out.prim("le", a.high, float(_EXACT)))
                return self._provided(out.all(is_exact, out.prim("gt", b.low, 0.0)), self._hull(corners), anything)
        return self._hull([out.prim(name, x, y) for x in a for y in b])

    def _below(self, count: Operand) -> _Interval:
        return _Interval(Constant(f64, 0.0), self._out.prim("sub", count, 1.0))

    def _hull(self, numbers: Sequence[Operand]) -> _Interval:
        return _Interval(self._out.fold("min", *numbers), self._out.fold("max", *numbers))

    def _provided(self, condition: Operand, then: _Interval, otherwise: _Interval) -> _Interval:
        return _Interval(*(self._out.prim("select", condition, *ends) for ends in zip(then, otherwise, strict=True)))


def _between(low: int, high: int) -> _Interval:
    return _Interval(Constant(f64, float(low)), Constant(f64, float(high)))
