"""Symbolic upper bounds, for the arithmetic of flat indices, where ranges of numbers are too coarse.

Two sizes below 2^30 may have a product near 2^60, but not if an array has `n * m` elements. And `row * m + column` is
below `n * m` where `row < n` and `column < m`. So a value gets an upper bound that is a polynomial in the sizes, and
that is compared with the polynomials which the call limits: the arrays' extents and lengths, and the launch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from lanewise.analysis.intervals.refinement import Refinements
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SIZE_LIMIT, SMALL_LIMIT, Kernel
from lanewise.ir.values import Constant, Operand, Value
from lanewise.logic import ranges
from lanewise.logic.formulas import maximum, minimum
from lanewise.logic.poly import Poly
from lanewise.logic.ranges import Range
from lanewise.logic.terms import MAX_DEGREE, ONE, Term, number, symbol, term_of

_MAX_DEPTH = 16
_MAX_ITEMS = 32


class _Limit(NamedTuple):
    """In every call that runs a thread, `term` is at most `most`, and at least `least`, which is not negative."""

    term: Term
    least: int
    most: int


class SymbolicBounds:
    def __init__(self, kernel: Kernel, sizes: Mapping[str, Range], blocks: Sequence[int], known: Refinements) -> None:
        """`blocks` has the most blocks along each axis."""
        self.kernel, self.size_ranges, self.blocks, self.known = kernel, sizes, blocks, known
        self.names = {value: name for name, value in kernel.sizes.items()}
        self.polynomials: dict[Value, Term | None] = {}
        self.maxima: dict[Term, int] = {}

    @cached_property
    def sizes(self) -> dict[str, Term]:
        """A size without which the launch would be empty is at least 1."""
        found = {}
        for name, span in self.size_ranges.items():
            is_needed = any(extent.substitute({name: 0}).constant == 0 for extent in self.kernel.grid or ())
            found[name] = symbol(name, ranges.intersect(span, (int(is_needed), span[1])))
        return found

    def term(self, poly: Poly) -> Term:
        return poly.interpreted(number, self.sizes.__getitem__, minimum, maximum)

    @cached_property
    def limits(self) -> list[_Limit]:
        found = []
        for extent, most in zip(self.kernel.grid or (), self.blocks, strict=False):
            found += _launch_limits(self.term(extent), most)
        longest = SMALL_LIMIT if self.kernel.layout.small else SIZE_LIMIT
        for array in self.kernel.arrays:
            shape = [self.term(extent) for extent in array.shape]
            found += [_Limit(extent, 0, longest) for extent in shape]
            # An array that is only read may be a broadcast, which has more elements than offsets.
            found.append(_Limit(math.prod(shape, start=ONE), 0, longest if array.writable else SIZE_LIMIT))
        return [limit for limit in dict.fromkeys(found) if limit.term.atoms]

    def forget(self, value: Value) -> None:
        """A later pass over a loop may find that something wraps which did not before."""
        self.polynomials.pop(value, None)

    def narrowed(self, op: n.Prim, span: Range) -> Range:
        """`span` holds the result of `op` before it wraps, and so does the part of it that this gives."""
        if (term := self.polynomial_of(op, _MAX_DEPTH)) is not None:
            return ranges.intersect(span, self.range_of(term))
        if self.modulus(op, _MAX_DEPTH) is not None:
            span = ranges.intersect(span, (0, self.known.now(op.args[0])[1]))
        if (bound := self.upper_of(op, {}, _MAX_DEPTH)) is not None:
            span = ranges.intersect(span, (span[0], self.maximum(bound)))
        return span

    def range_of(self, term: Term) -> Range:
        least = max((limit.least for limit in self.limits if limit.term == term), default=-self.maximum(-term))
        return least, self.maximum(term)

    def maximum(self, term: Term) -> int:
        if term not in self.maxima:
            most = min(term.bounds[1], *(self.maximum_of_factor(term - shift) + shift for shift in (-1, 0)))
            if len(term.items) > 1:
                most = min(most, sum(self.maximum(Term(dict([item]))) for item in term.items.items()))
            elif (plain := _without_rounding(term)) is not None:
                most = min(most, self.maximum(plain[0]) // plain[1])
            self.maxima[term] = most
        return self.maxima[term]

    def maximum_of_factor(self, term: Term) -> int:
        """A factor of a limited product is limited too, unless another factor may be zero."""
        most, scale = term.bounds[1], math.gcd(*term.items.values())
        for limit in self.limits if term.atoms else ():
            others, rest = limit.term.divided(term.scaled_down(scale))
            if not rest.items and (limit.least > 0 or others.bounds[0] > 0):
                most = min(most, limit.most // max(1, others.bounds[0]) * scale)
        return most

    def polynomial(self, operand: Operand, depth: int) -> Term | None:
        """The value in terms of the sizes, if it depends on nothing else."""
        if isinstance(operand, Constant):
            return number(int(operand.value))
        if operand in self.names:
            return self.sizes[self.names[operand]]
        source = self.known.sources.get(operand)
        if not isinstance(source, n.Prim) or operand not in self.known.exact or depth == 0:
            return None
        if operand not in self.polynomials:
            self.polynomials[operand] = self.polynomial_of(source, depth - 1)
        return self.polynomials[operand]

    def polynomial_of(self, op: n.Prim, depth: int) -> Term | None:
        if op.op not in ("add", "sub", "mul", "floordiv", "convert") or not op.args[0].type.is_integer:
            return None
        a, b = self.polynomial(op.args[0], depth), self.polynomial(op.args[-1], depth)
        if a is None or b is None:
            return None
        if op.op == "mul":
            return _product(a, b)
        return a + b if op.op == "add" else a - b if op.op == "sub" else a // b if op.op == "floordiv" else a

    def upper(self, operand: Operand, found: dict[Operand, Term], depth: int) -> Term:
        """An upper bound at the point that the analysis has reached. `found` caches those of one query."""
        if operand not in found:
            # Guards may order two values both ways round, so the search must not come back to this one.
            found[operand] = number(self.known.now(operand)[1])
            bound = self.polynomial(operand, depth)
            if bound is None and depth and isinstance(operand, Value):
                bound = next((each for each in self.candidates(operand, found, depth - 1) if each.atoms), None)
            if bound is not None and len(bound.items) <= _MAX_ITEMS:
                found[operand] = bound
        return found[operand]

    def candidates(self, value: Value, found: dict[Operand, Term], depth: int) -> Iterator[Term]:
        """Upper bounds, the likeliest to be tight first: from the guards around this point, then the definition."""
        for lower, upper, gap in reversed(self.known.orders):
            if lower is value:
                yield self.upper(upper, found, depth) - gap
        match source := self.known.sources.get(value):
            case n.Prim() if value in self.known.exact and (bound := self.upper_of(source, found, depth)) is not None:
                yield bound
            case n.For() if self.known.now(source.step)[0] >= 0:
                yield self.upper(source.stop, found, depth) - 1
            case n.Coordinate(kind="block_idx") if self.kernel.grid is not None:
                yield self.term(self.kernel.grid[source.axis]) - 1

    def upper_of(self, op: n.Prim, found: dict[Operand, Term], depth: int) -> Term | None:
        """An upper bound of the result before it wraps."""
        if op.op not in ("add", "sub", "mul", "floordiv", "mod", "min", "convert") or not op.args[0].type.is_integer:
            return None
        a, b = (self.upper(arg, found, depth) for arg in (op.args[0], op.args[-1]))
        a_least, b_least = self.known.now(op.args[0])[0], self.known.now(op.args[-1])[0]
        exact = self.polynomial(op.args[-1], depth)
        match op.op:
            case "convert":
                return a
            case "add":
                return a + b
            case "sub" if (divisor := self.modulus(op, depth)) is not None and self.range_of(divisor)[0] > 0:
                return divisor - 1
            case "sub":
                return a - (b_least if exact is None else exact)
            case "min":
                return min(a, b, key=lambda bound: (self.maximum(bound), -len(bound.atoms)))
            case "mul" if min(a_least, b_least) >= 0:
                return _product(a, b)
            case "floordiv" | "mod" if exact is not None and exact.items and min(a_least, b_least) >= 0:
                quotient, rest = a.divided(exact)
                # `0 <= a < quotient * divisor` also shows that the divisor is not zero.
                is_below = rest.bounds[1] < 0
                is_nonzero = is_below or b_least > 0 or self.range_of(exact)[0] > 0
                if op.op == "mod":
                    return exact - int(is_nonzero)
                if is_nonzero and rest.bounds[1] <= 0:
                    return quotient - int(is_below)
                return a // exact if exact.constant else a
        return None

    def modulus(self, op: n.Prim, depth: int) -> Term | None:
        """The `d` of `a - a // d * d`, where neither is negative. The result is from 0 to `a`, even if `d` is 0."""
        if op.op != "sub" or self.known.now(op.args[0])[0] < 0:
            return None
        multiple, factor = op.args[1], ONE
        while isinstance(source := self.known.sources.get(multiple), n.Prim) and multiple in self.known.exact:
            a, b = source.args[0], source.args[-1]
            left, right = self.polynomial(a, depth), self.polynomial(b, depth)
            if source.op == "floordiv":
                return factor if a is op.args[0] and right == factor and self.known.now(b)[0] >= 0 else None
            multiple, other = (b, left) if right is None else (a, right)
            if source.op != "mul" or other is None or (longer := _product(factor, other)) is None:
                break
            factor = longer
        return None


def _product(a: Term, b: Term) -> Term | None:
    return a * b if a.degree + b.degree <= MAX_DEGREE and len(a.items) * len(b.items) <= _MAX_ITEMS else None


def _launch_limits(blocks: Term, most: int) -> list[_Limit]:
    """What a count of blocks from 1 to `most` says of the count of threads that it is rounded from, up or down."""
    found = [_Limit(blocks, 1, most)]
    for atom in blocks.atoms:
        if atom.kind == "quotient" and blocks.items.get((atom,)) == 1 and (size := atom.args[1].constant or 0) > 0:
            threads = (blocks - term_of(atom)) * size + atom.args[0]
            found += [_Limit(threads - (size - 1), 1, most * size), _Limit(threads, size, most * size + size - 1)]
    return found


def _without_rounding(term: Term) -> tuple[Term, int] | None:
    """For one product of factors that are not negative: `(a, c)`, where it is at most `a / c` as `n // c <= n / c`."""
    if term.bounds[0] >= 0 and all(atom.bounds[0] >= 0 for atom in term.atoms):
        for atom in term.atoms:
            if atom.kind == "quotient" and (size := atom.args[1].constant or 0) > 0:
                return term.factored(atom)[0] * atom.args[0], size
    return None
