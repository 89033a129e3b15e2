"""The abstract domain of the analysis: what is known of a value across a block, and arithmetic on that.

An integer is `base + table[thread]`. The table is known exactly. Of the base, only its bounds, its step and the groups
over which it is the same are known. The arithmetic here is that of unbounded integers. A value of a machine type equals
the sum only modulo 2^bits, until `Arithmetic.unwrapped` has been applied.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.analysis.uniformity.threads import Equivalence, Threads, ThreadTable
from lanewise.ir.types import Scalar, boolean

TABLE_LIMIT = 1 << 40
"""Only tables and divisors below this take part in arithmetic, so NumPy's cannot overflow."""


class Fact(NamedTuple):
    """The base is one of `low, low + step, ..., high`. Of a float, only `same` says anything."""

    same: Equivalence
    """Which threads hold the same value. `base_same` says which have the same base."""
    base_same: Equivalence
    table: ThreadTable
    step: int
    """0 if and only if `low == high`: then the value is known in every thread."""
    low: int
    high: int
    power: bool
    """The value is 0 or a power of two, as the stride of a tree reduction is."""

    @property
    def constant(self) -> int | None:
        return None if self.step or self.table.span else self.low

    @property
    def top(self) -> int:
        """The greatest value. The least is `low`."""
        return self.high + self.table.span

    @property
    def divisor(self) -> int:
        """A number that divides the value in every thread."""
        return math.gcd(self.step, self.low, self.table.divisor)


class Arithmetic:
    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.meet = threads.meet

    def make(self, same: Equivalence, table: ThreadTable, step: int, low: int, high: int, power: bool = False) -> Fact:
        if power and 0 < low < high:
            step = low = 1 << (low - 1).bit_length()
            high = max(low, 1 << high.bit_length() - 1)
        if low == high:
            power = not table.span and low >= 0 and low & (low - 1) == 0
            return Fact(table.same, self.threads.block, table, 0, low, low, power)
        return Fact(self.meet(same, table.same), same, table, step, low, high, power)

    def constant(self, value: int) -> Fact:
        return self.between(self.threads.block, value, value)

    def between(self, same: Equivalence, low: int, high: int, step: int = 1, power: bool = False) -> Fact:
        return self.make(same, self.threads.zeros, step, low, high, power)

    def unknown(self, same: Equivalence, scalar: Scalar) -> Fact:
        return self.between(same, scalar.lowest, scalar.highest)

    def known(self, values: NDArray[Any]) -> Fact:
        """The fact of one integer or boolean for each thread."""
        low = int(values.min())
        offsets = values.astype(np.uint64) - np.uint64(low % (1 << 64))
        return self.make(self.threads.block, self.threads.table(offsets.view(np.int64)), 0, low, low)

    def values(self, known: Fact, scalar: Scalar) -> NDArray[Any]:
        """The inverse of `known`."""
        return (known.table.values.view(np.uint64) + np.uint64(known.low % (1 << 64))).astype(scalar.dtype)

    def with_table(self, same: Equivalence, values: NDArray[np.int64], step: int, low: int, high: int) -> Fact:
        least = int(values.min())
        return self.make(same, self.threads.table(values - least), step, low + least, high + least)

    def bounded(self, a: Fact, low: int, high: int) -> Fact:
        """`a` with other bounds on its base, or as it was if no base lies between them."""
        if not a.step:
            return a
        low, high = low + (a.low - low) % a.step, high - (high - a.low) % a.step
        return a if low > high else self.make(a.base_same, a.table, a.step, low, high, a.power and low >= 0)

    def weakened(self, a: Fact, same: Equivalence) -> Fact:
        """`a` where threads that differ in `same` may have different bases."""
        return self.make(self.meet(a.base_same, same), a.table, a.step, a.low, a.high, a.power)

    def flat(self, a: Fact) -> Fact:
        """`a` with its table absorbed into its base."""
        return self.between(a.same, a.low, a.top, math.gcd(a.step, a.table.divisor)) if a.table.span else a

    def small(self, a: Fact) -> Fact:
        return self.flat(a) if a.table.span >= TABLE_LIMIT else a

    def add(self, a: Fact, b: Fact) -> Fact:
        a, b = self.small(a), self.small(b)
        parts = (math.gcd(a.step, b.step), a.low + b.low, a.high + b.high)
        same = self.meet(a.base_same, b.base_same)
        if a.table.span and b.table.span:
            return self.with_table(same, a.table.values + b.table.values, *parts)
        return self.make(same, a.table if a.table.span else b.table, *parts)

    def sub(self, a: Fact, b: Fact) -> Fact:
        return self.add(a, self.scaled(b, -1))

    def scaled(self, a: Fact, factor: int) -> Fact:
        if a.table.span * max(1, abs(factor)) >= TABLE_LIMIT:
            a = self.flat(a)
        low, high = sorted((a.low * factor, a.high * factor))
        if a.table.span:
            return self.with_table(a.base_same, a.table.values * factor, a.step * abs(factor), low, high)
        return self.between(a.same, low, high, a.step * abs(factor), a.power and self.constant(factor).power)

    def mul(self, a: Fact, b: Fact) -> Fact:
        if b.constant is not None:
            return self.scaled(a, b.constant)
        if a.constant is not None:
            return self.scaled(b, a.constant)
        a, b = self.flat(a), self.flat(b)
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        step = math.gcd(a.low * b.step, b.low * a.step, a.step * b.step)
        return self.between(self.meet(a.same, b.same), min(corners), max(corners), step, a.power and b.power)

    def split(self, a: Fact, unit: int) -> tuple[Fact, Fact, int]:
        """`(a // g, a % g, g)` for the greatest factor `g` of `unit` that leaves the remainder known."""
        a = self.small(a)
        factor = math.gcd(a.step, unit)
        if not 0 < factor <= TABLE_LIMIT:
            factor = math.gcd(factor, TABLE_LIMIT)
        bounds = (a.step // factor, a.low // factor, a.high // factor)
        if factor == 1 or not a.table.span:
            power = a.power and self.constant(factor).power
            return self.make(a.base_same, a.table, *bounds, power), self.constant(a.low % factor), factor
        carries, remainders = np.divmod(a.table.values + a.low % factor, factor)
        return self.with_table(a.base_same, carries, *bounds), self.known(remainders), factor

    def is_negative(self, a: Fact) -> Fact:
        if a.top < 0 or a.low >= 0:
            return self.constant(int(a.top < 0))
        a = self.split(a, 0)[0]
        if not a.step:
            return self.known(a.table.values + a.low < 0)
        # Where the bounds on the base already decide the sign, threads agree even if their table entries differ.
        least, most = (min(max(bound, 0), a.table.span) for bound in (-a.high - 1, -a.low))
        return self._answer(a, np.clip(a.table.values, least, most)) if a.table.span else self.unknown(a.same, boolean)

    def is_zero(self, a: Fact) -> Fact:
        a, remainder, _ = self.split(a, 0)
        entries = a.table.values
        possible = (remainder.table.values == -remainder.low) & (entries >= -a.high) & (entries <= -a.low)
        if not a.step or not possible.any():
            return self.known(possible)
        return self._answer(a, np.where(possible, entries, -1))

    def _answer(self, a: Fact, keys: NDArray[np.int64]) -> Fact:
        return self.unknown(self.meet(a.base_same, self.threads.classes(keys)), boolean)

    def either(self, a: Fact, b: Fact, choice: Equivalence) -> Fact:
        """The join of `a` and `b`, with the table of `a`. Threads that agree by `choice` take the same one."""
        if a == b:
            return self.weakened(a, choice)
        a, b = self.small(a), self.small(b)
        power = a.power and b.power
        if a.table is not b.table:
            b = self.flat(self.with_table(b.base_same, b.table.values - a.table.values, b.step, b.low, b.high))
        same = self.meet(self.meet(a.base_same, b.base_same), choice)
        step = math.gcd(a.step, b.step, a.low - b.low)
        return self.make(same, a.table, step, min(a.low, b.low), max(a.high, b.high), power)

    def by_thread(self, first: NDArray[np.bool_], a: Fact, b: Fact) -> Fact:
        """`a` in the threads that `first` marks, and `b` in the others."""
        a, b = self.small(a), self.small(b)
        if abs(b.low - a.low) >= TABLE_LIMIT:
            pattern = self.either(self.flat(a), self.flat(b), self.threads.block)
            return self.between(self.threads.piecewise(first, a.same, b.same), pattern.low, pattern.high, pattern.step)
        values = np.where(first, a.table.values, b.table.values + (b.low - a.low))
        same = self.threads.piecewise(first, a.base_same, b.base_same)
        return self.with_table(same, values, math.gcd(a.step, b.step), a.low, max(a.high, a.low + b.high - b.low))

    def stored(self, a: Fact, scalar: Scalar) -> Fact:
        """`a` modulo the width of `scalar`, with a base that the type can hold."""
        if scalar.lowest <= a.low and a.top <= scalar.highest:
            return a if scalar is not boolean or not a.step else self.flat(a)
        if scalar is boolean or scalar.is_float:
            return self.unknown(a.same, scalar)
        if not a.step:
            return self.known(np.asarray(self.values(a, scalar)))
        if scalar.lowest <= a.low and a.high <= scalar.highest:
            return a
        step = math.gcd(a.step, 1 << scalar.bits)
        low = scalar.lowest + (a.low - scalar.lowest) % step
        return self.make(a.base_same, a.table, step, low, low + (1 << scalar.bits) - step)

    def unwrapped(self, a: Fact, scalar: Scalar) -> Fact:
        """A fact that equals the value as an integer. An aligned run of 2^k values never straddles the wrap."""
        if a.top <= scalar.highest:
            return a
        quotient, remainder, unit = self.split(a, 1 << scalar.bits - 1)
        return self.add(self.between(quotient.same, scalar.lowest, scalar.highest + 1 - unit, unit), remainder)
