"""Bounds on the sizes, from `requires`, and on the coordinates, from the launch's shape."""

from __future__ import annotations

import math

from lanewise.analysis.uniformity.facts import Arithmetic, Fact
from lanewise.ir import nodes as n
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT, SMALL_LIMIT, Kernel
from lanewise.logic.poly import Constraint, Poly


class LaunchBounds:
    def __init__(self, kernel: Kernel, arithmetic: Arithmetic) -> None:
        self._kernel = kernel
        self._arithmetic = arithmetic
        self._block = arithmetic.threads.block
        self._any_size = arithmetic.between(self._block, 0, (SMALL_LIMIT if kernel.layout.small else SIZE_LIMIT) - 1)
        self.sizes = dict.fromkeys(kernel.sizes, self._any_size)
        for required in kernel.requires * 2:  # Twice, so that `m == n` learns from a later `n % 32 == 0`.
            self._assume(required)

    def coordinate(self, op: n.Coordinate) -> Fact:
        block, grid, arithmetic = self._kernel.block, self._kernel.grid, self._arithmetic
        if op.kind == "thread_idx":
            return arithmetic.known(arithmetic.threads.ranks // math.prod(block[: op.axis]) % block[op.axis])
        most = MAX_GRID[op.axis]
        if self._kernel.layout.small:
            most = min(most, SMALL_LIMIT // block[op.axis] + 1)
        blocks = arithmetic.between(self._block, 1, most)
        if grid is not None and (count := grid[op.axis].constant):
            blocks = arithmetic.constant(count)
        return blocks if op.kind == "grid_dim" else arithmetic.between(self._block, 0, blocks.high - 1)

    def _assume(self, required: Constraint) -> None:
        """Solves for each size that stands alone in a term. `n % 32 == 0` is held as `n - 32 * (n // 32) == 0`."""
        difference = required.left - required.right
        for monomial, sign in difference.terms:
            if len(monomial) != 1 or not isinstance(name := monomial[0], str) or abs(sign) != 1:
                continue
            other = self._evaluate(Poly.of(name) - difference * sign)
            size = self.sizes.get(name, self._any_size)
            low, high = size.low, size.high
            if required.relation == "==":
                size = self._congruent(size, other)
            if required.relation != "!=":
                strict, at_most = required.relation in ("<", ">"), ("<" in required.relation) == (sign == 1)
                if required.relation == "==" or at_most:
                    high = min(high, other.high - strict)
                if required.relation == "==" or not at_most:
                    low = max(low, other.low + strict)
            self.sizes[name] = self._arithmetic.bounded(size, low, high)

    def _congruent(self, a: Fact, b: Fact) -> Fact:
        """Combines the strides of two facts about one number, by the Chinese remainder theorem."""
        if not a.step or not b.step:
            return a
        common = math.gcd(a.step, b.step)
        iterations = (b.low - a.low) // common * pow(a.step // common, -1, b.step // common) % (b.step // common)
        low, step = a.low + iterations * a.step, math.lcm(a.step, b.step)
        return self._arithmetic.between(self._block, low, low + max(a.high - low, 0) // step * step, step)

    def _evaluate(self, poly: Poly) -> Fact:
        arithmetic, size = self._arithmetic, lambda name: self.sizes.get(name, self._any_size)

        def unknown(*_: Fact) -> Fact:
            return arithmetic.between(self._block, -(1 << 256), 1 << 256)

        return poly.interpreted(arithmetic.constant, size, unknown, unknown, arithmetic.add, arithmetic.mul, unknown)
