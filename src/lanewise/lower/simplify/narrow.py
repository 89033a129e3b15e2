"""Computes in 32 bits what intervals show to fit there, marks arithmetic that cannot wrap, and cheapens division.

Each i64 that fits gets an i32 copy, and is itself redefined as a widening of that copy, for the uses that stay wide.
The widenings that nothing reads are removed at the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.analysis.intervals import analyse
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget
from lanewise.ir.kernel import Kernel
from lanewise.ir.prim_ranges import MAY_WRAP, SAME_IN_ANY_WIDTH, full_range
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import Scalar, boolean, i32, i64, u32, u64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.logic import ranges
from lanewise.logic.ranges import Range
from lanewise.lower.simplify.dead_code import remove_dead_code

_I32 = full_range(i32)
_HUGE_DIVISOR = (1 << 31) - 1024
"""It is round, so that clamping a divisor to it keeps what is known of its low bits."""


def narrow(kernel: Kernel) -> Kernel:
    narrower = _Narrower(kernel)
    for value in (*kernel.sizes.values(), *kernel.scalars):
        if narrower.fits(value):
            narrower.narrow_copies[value] = narrower.narrowed(kernel.span, value)
    head = narrower.ops
    body = narrower.region(kernel.body, ())
    return replace(kernel, body=remove_dead_code(n.Region((*head, *body.ops), body.exit)))


class _Narrower:
    def __init__(self, kernel: Kernel) -> None:
        self.intervals = analyse(kernel)
        self.narrow_copies: dict[Operand, Operand] = {}
        self.targets: dict[ExitTarget, Sequence[Value]] = {}
        """The values that each kind of exit gives, as they were before narrowing."""
        self.ops: list[n.Op] = []

    def fits(self, value: Value) -> bool:
        return value.type is i64 and ranges.within(self.intervals.of(value), _I32)

    def emit(self, span: Span, op: str, args: Sequence[Operand], result: Value, exact: bool = False) -> Value:
        self.ops.append(n.Prim(span, result, op, tuple(args), exact))
        return result

    def converted(self, span: Span, operand: Operand, to: Scalar) -> Operand:
        """`operand` as the type `to`, which must be able to hold its value."""
        if isinstance(operand, Constant):
            return constant(to, operand.value)
        return operand if operand.type is to else self.emit(span, "convert", [operand], Value(to, operand.name), True)

    def narrowed(self, span: Span, operand: Operand) -> Operand:
        """The i32 for an i64 that is known to fit here."""
        if operand in self.narrow_copies:
            return self.narrow_copies[operand]
        return self.converted(span, operand, i32) if operand.type is i64 else operand

    def preferred(self, operand: Operand) -> Operand:
        """The i32 copy of `operand` if it has one, for a use that accepts either width."""
        if isinstance(operand, Constant) and _I32[0] <= operand.value <= _I32[1]:
            return constant(i32, operand.value)
        return self.narrow_copies.get(operand, operand)

    def with_narrow_copies(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """`values`, with a new i32 in place of each that fits one."""
        made = tuple(Value(i32, value.name) if self.fits(value) else value for value in values)
        self.narrow_copies.update((value, copy) for value, copy in zip(values, made, strict=True) if copy is not value)
        return made

    def widen(self, span: Span, values: Sequence[Value]) -> None:
        for value in values:
            if value in self.narrow_copies:
                self.emit(span, "convert", [self.narrow_copies[value]], value, True)

    def passed(self, span: Span, operands: Sequence[Operand], targets: Sequence[Value]) -> tuple[Operand, ...]:
        pairs = zip(operands, targets, strict=True)
        return tuple(self.narrowed(span, operand) if self.fits(target) else operand for operand, target in pairs)

    def region(self, region: n.Region, yields: Sequence[Value] | None, params: Sequence[Value] = ()) -> n.Region:
        outer, self.ops = self.ops, []
        self.widen(region.exit.span, params)
        for op in region.ops:
            self.op(op)
        exit = region.exit
        if not isinstance(exit, n.Return | n.Unreachable):
            targets = yields if isinstance(exit, n.Yield) else self.targets[type(exit), exit.label]
            exit = exit if targets is None else replace(exit, values=self.passed(exit.span, exit.values, targets))
        ops, self.ops = self.ops, outer
        return n.Region(tuple(ops), exit)

    def op(self, op: n.Op) -> None:
        match op:
            case n.Prim():
                self.prim(op)
            case n.Coordinate():
                self.ops.append(replace(op, result=self.with_narrow_copies([op.result])[0]))
                self.widen(op.span, [op.result])
            case n.Load() | n.Store() | n.Atomic() | n.Prefetch():
                indices = tuple(map(self.preferred, op.place.indices))
                self.ops.append(replace(op, place=replace(op.place, indices=indices)))
            case n.Collective(matrices=[n.Matrix(first=n.Place() as first) as row]):
                first = replace(first, indices=tuple(map(self.preferred, first.indices)))
                self.ops.append(replace(op, matrices=(replace(row, first=first),)))
            case n.Collective() if op.lane is not None:
                self.ops.append(replace(op, lane=self.preferred(op.lane)))
            case n.If() | n.Scope() | n.Loop() | n.For():
                self.ops.append(self.structured(op))
                self.widen(op.span, op.results)
            case _:
                self.ops.append(map_regions(op, lambda region: self.region(region, None)))

    def structured(self, op: n.If | n.Scope | n.Loop | n.For) -> n.Op:
        if isinstance(op, n.If):
            then, otherwise = self.region(op.then, op.results), self.region(op.otherwise, op.results)
            return replace(op, results=self.with_narrow_copies(op.results), then=then, otherwise=otherwise)
        if isinstance(op, n.Scope):
            self.targets[n.Leave, op.label] = op.results
            return replace(op, body=self.region(op.body, None), results=self.with_narrow_copies(op.results))
        if isinstance(op, n.For):
            # A parameter and its result have one type, and the result's range holds the parameter's.
            self.intervals.defined.update(zip(op.params, map(self.intervals.of, op.results), strict=True))
        self.targets[n.Break, op.label], self.targets[n.Continue, op.label] = op.results, op.params
        inits = self.passed(op.span, op.inits, op.params)
        defined, params = op.params, self.with_narrow_copies(op.params)
        if isinstance(op, n.For) and self.counts_in_32_bits(op):
            defined = (op.index, *defined)
            start, stop, step = (self.narrowed(op.span, bound) for bound in (op.start, op.stop, op.step))
            op = replace(op, index=self.with_narrow_copies([op.index])[0], start=start, stop=stop, step=step)
        body = self.region(op.body, None, defined)
        return replace(op, inits=inits, params=params, body=body, results=self.with_narrow_copies(op.results))

    def counts_in_32_bits(self, op: n.For) -> bool:
        """Whether the index fits an i32, even one step past the end, and so does the distance between the ends."""
        start, stop, step = self.intervals.arguments[op.index]
        spans = start, stop, step, ranges.add(self.intervals.of(op.index), step), ranges.sub(stop, start)
        return self.fits(op.index) and all(ranges.within(span, _I32) for span in spans)

    def prim(self, op: n.Prim) -> None:
        result, spans = op.result, self.intervals.arguments.get(op.result, ())
        exact = result in self.intervals.exact
        if op.op == "convert":
            self.convert(op, exact)
        elif exact and self.is_narrowable(op, spans):
            self.in_32_bits(op, op.args, spans)
        elif self.divides_a_narrow_value(op, spans):
            # Every divisor above the dividend gives the same result, so a wide one is clamped.
            dividend, divisor = op.args
            clamped = self.emit(op.span, "min", [divisor, constant(i64, _HUGE_DIVISOR)], Value(i64))
            self.in_32_bits(op, [dividend, clamped], spans)
        else:
            self.arithmetic(op, spans, exact)
            if self.fits(result):
                self.narrow_copies[result] = self.narrowed(op.span, result)

    def in_32_bits(self, op: n.Prim, args: Sequence[Operand], spans: Sequence[Range]) -> None:
        narrow_args = tuple(self.narrowed(op.span, arg) for arg in args)
        self.arithmetic(replace(op, result=self.with_narrow_copies([op.result])[0], args=narrow_args), spans, True)
        self.widen(op.span, [op.result])

    def is_narrowable(self, op: n.Prim, spans: Sequence[Range]) -> bool:
        return (
            op.op in SAME_IN_ANY_WIDTH
            and op.args[-1].type is i64
            and (op.result.type is boolean or self.fits(op.result))
            and all(ranges.within(span, _I32) for span in spans)
            and (op.op != "shl" or spans[1][1] < i32.bits)
        )

    def divides_a_narrow_value(self, op: n.Prim, spans: Sequence[Range]) -> bool:
        if op.op not in ("floordiv", "mod") or not self.fits(op.result):
            return False
        return ranges.within(spans[0], (0, _HUGE_DIVISOR - 1)) and spans[1][0] >= 0

    def convert(self, op: n.Prim, exact: bool) -> None:
        source = self.narrow_copies.get(op.args[0], op.args[0])
        self.emit(op.span, "convert", [source], op.result, exact and op.result.type.is_integer)
        if self.fits(op.result):
            self.narrow_copies[op.result] = self.converted(op.span, source if exact else op.result, i32)

    def arithmetic(self, op: n.Prim, spans: Sequence[Range], exact: bool) -> None:
        span, scalar = op.span, op.result.type
        if op.op in ("floordiv", "mod") and scalar.is_integer:
            dividend, divisor = op.args
            if isinstance(divisor, Constant) and divisor.value > 0 and int(divisor.value).bit_count() == 1:
                mask = int(divisor.value) - 1
                name, operand = ("and", mask) if op.op == "mod" else ("shr", mask.bit_length())
                self.emit(span, name, [dividend, constant(scalar, operand)], op.result)
                return
            if scalar.is_signed and spans[0][0] >= 0 and spans[1][0] >= 0:
                unsigned = u32 if scalar is i32 else u64
                args = [self.converted(span, arg, unsigned) for arg in op.args]
                self.emit(span, "convert", [self.emit(span, op.op, args, Value(unsigned))], op.result, True)
                return
        self.emit(span, op.op, op.args, op.result, exact and op.op in MAY_WRAP)
