"""The fact of a `Prim`'s result, from the facts of its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from lanewise.analysis.uniformity.facts import Arithmetic, Fact
from lanewise.ir import nodes as n
from lanewise.ir.comparisons import COMPARISONS
from lanewise.ir.evaluate import OPERATORS, evaluate
from lanewise.ir.types import Scalar, boolean, i64

_CONVERSIONS = ("convert", "bitcast")


class Prims(Arithmetic):
    def apply(self, op: n.Prim, args: Sequence[Fact]) -> Fact:
        result, operand = op.result.type, op.args[-1].type
        anything = self.unknown(reduce(self.meet, (arg.same for arg in args)), result)
        if op.op == "select":
            return self.stored(self.select(*args), result)
        if result.is_float or any(arg.type.is_float for arg in op.args):
            return anything
        if not any(arg.step for arg in args) and (op.op in OPERATORS or op.op in _CONVERSIONS):
            columns = [self.values(fact, arg.type) for fact, arg in zip(args, op.args, strict=True)]
            return self.known(evaluate(op.op, columns, result))
        fact = self._modular(op.op, args, operand, result)
        if fact is None:
            exact = [self.unwrapped(fact, arg.type) for fact, arg in zip(args, op.args, strict=True)]
            fact = self._exact(op.op, exact, operand, result)
        return anything if fact is None else self.stored(fact, result)

    def select(self, condition: Fact, a: Fact, b: Fact) -> Fact:
        if condition.constant is not None:
            return a if condition.constant else b
        if not condition.step:
            return self.by_thread(self.values(condition, boolean), a, b)
        return self.either(a, b, condition.same)

    def compare(self, op: str, a: Fact, b: Fact) -> Fact:
        """`a` and `b` must have been `unwrapped`."""
        if op in ("eq", "ne"):
            holds = self.is_zero(self.sub(a, b))
        else:
            holds = self.is_negative(self.sub(a, b) if op in ("lt", "ge") else self.sub(b, a))
        return holds if op in ("eq", "lt", "gt") else self.sub(self.constant(1), holds)

    def _modular(self, op: str, args: Sequence[Fact], operand: Scalar, result: Scalar) -> Fact | None:
        """The operations that commute with wrapping."""
        match op, args:
            case "add", (a, b):
                return self.add(a, b)
            case "sub", (a, b):
                return self.sub(a, b)
            case "mul", (a, b):
                return self.mul(a, b)
            case "neg", (a,):
                return self.scaled(a, -1)
            case "not", (a,):
                return self.sub(self.constant(1 if result is boolean else -1), a)
            case "shl", (a, b) if b.low >= 0 and b.top < result.bits:
                return self.mul(a, self.between(b.same, 1 << b.low, 1 << b.top, 1 << b.low, power=True))
            case "convert" | "bitcast", (a,) if result is not boolean and result.bits <= operand.bits:
                return a
        return None

    def _exact(self, op: str, args: Sequence[Fact], operand: Scalar, result: Scalar) -> Fact | None:
        match op, args:
            case "convert", (a,):
                return self.compare("ne", a, self.constant(0)) if result is boolean else a
            case _, (a, b) if op in COMPARISONS:
                return self.compare(op, a, b)
            case "in_range", (a, b):
                return self._bitwise("and", self.compare("ge", a, self.constant(0)), self.compare("lt", a, b), boolean)
            case "floordiv", (a, b) if b.low >= 0:
                return self.quotient(a, b)
            case "mod", (a, b) if b.low >= 0:
                return self.remainder(a, b)
            case "shr", (a, b) if b.low >= 0 and b.top < result.bits:
                return self.quotient(a, self.between(b.same, 1 << b.low, 1 << b.top, 1 << b.low, power=True))
            case "shl", (a, b):
                unit = math.gcd(a.divisor, 1 << result.bits - 1)
                return self.between(self.meet(a.same, b.same), result.lowest, result.highest + 1 - unit, unit)
            case "and" | "or" | "xor", (a, b):
                return self._bitwise(op, a, b, result)
            case "min" | "max", (a, b):
                return self._extreme(op, a, b)
            case "abs", (a,) if a.low >= 0:
                return a
            case "popc" | "ffs" | "clz" | "ctz", (a,):
                return self.between(a.same, 0, operand.bits)
        return None

    def quotient(self, a: Fact, b: Fact) -> Fact:
        """`a // b`, where `b` is not negative. Dividing by a known factor of `b` first often makes the lanes equal."""
        if b.constant == 0:
            return b
        part, _, unit = self.split(a, b.divisor)
        if b.constant == unit:
            return part
        corners = [x // y for x in (a.low, a.top) for y in (max(b.low, 1), b.top)] + [0] * (b.low == 0)
        return self.between(self.meet(part.same, b.same), min(corners), max(corners), power=a.power and b.power)

    def remainder(self, a: Fact, b: Fact) -> Fact:
        if a.low >= 0 and a.top < b.low:
            return a
        if b.low == 0:
            return self.between(self.meet(a.same, b.same), 0, max(b.top - 1, 0))
        part, remainder, unit = self.split(a, b.divisor)
        return self.add(self.between(self.meet(part.same, b.same), 0, b.top - unit, unit), remainder)

    def _bitwise(self, op: str, a: Fact, b: Fact, scalar: Scalar) -> Fact:
        """The low bits that are known in both are computed, and the rest estimated."""
        unit = math.gcd(self.small(a).step, self.small(b).step, 1 << scalar.bits - 1)
        (high_a, low_a, unit), (high_b, low_b, _) = self.split(a, unit), self.split(b, unit)
        low = self.known(OPERATORS[op](self.values(low_a, i64), self.values(low_b, i64)))
        return self.add(self.scaled(self._high_bits(op, high_a, high_b, scalar, unit), unit), low)

    def _high_bits(self, op: str, a: Fact, b: Fact, scalar: Scalar, unit: int) -> Fact:
        ones = -1 if scalar.is_signed else scalar.highest // unit
        for known, other in ((a, b), (b, a)):
            if known.constant == 0:
                return known if op == "and" else other
            if known.constant == ones and op != "xor":
                return other if op == "and" else known
        same = self.meet(a.same, b.same)
        low, high = scalar.lowest // unit, scalar.highest // unit
        if op == "and":
            step = max(math.gcd(fact.divisor, 1 << scalar.bits - 1) for fact in (a, b))
            if tops := [fact.top for fact in (a, b) if fact.low >= 0]:
                low, high = 0, min(tops)
            return self.between(same, low + -low % step, high - high % step, step)
        if a.low >= 0 and b.low >= 0:
            low, high = max(a.low, b.low) if op == "or" else 0, (1 << max(a.top, b.top).bit_length()) - 1
        # The low bits that are ones in a constant stay ones in `or`.
        constants = [fact.low for fact in (a, b) if fact.constant is not None and op == "or"]
        step = max((math.gcd(value + 1, 1 << scalar.bits - 1) for value in constants), default=1)
        return self.between(same, low + (high - low) % step, high, step)

    def _extreme(self, op: str, a: Fact, b: Fact) -> Fact:
        if (less := self.compare("le", a, b).constant) is not None:
            return a if bool(less) == (op == "min") else b
        pick = min if op == "min" else max
        one = self.either(self.flat(a), self.flat(b), self.threads.block)
        return self.bounded(one, pick(a.low, b.low), pick(a.top, b.top))
