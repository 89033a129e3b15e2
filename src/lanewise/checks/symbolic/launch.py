"""The symbols for one thread of one call, and what the signature and the launch guarantee of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from lanewise.analysis.intervals import Intervals
from lanewise.checks.findings import Unknown
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT, Kernel
from lanewise.ir.values import Value
from lanewise.logic.formulas import TRUE, Formula, any_of, at_least, at_most, equal, less, maximum, minimum
from lanewise.logic.poly import Constraint, Poly
from lanewise.logic.ranges import Range
from lanewise.logic.terms import Inexactness, Term, number, symbol


class LaunchFacts:
    def __init__(self, kernel: Kernel, intervals: Intervals, fixed: Mapping[Value, int]) -> None:
        self.kernel, self.fixed = kernel, fixed
        """`fixed` gives numbers for some sizes and arguments, which then have no symbols."""

        def bounds(value: Value) -> Range:
            return (fixed[value], fixed[value]) if value in fixed else intervals.of(value)

        written = [name for array in kernel.arrays for extent in array.shape for name in sorted(extent.names)]
        names = dict.fromkeys([*written, *kernel.sizes])
        self.sizes = {name: symbol(name, bounds(kernel.sizes[name])) for name in names}
        """In the order of the signature, as a witness gives them."""
        self.inputs: dict[Value, Term] = {value: self.sizes[name] for name, value in kernel.sizes.items()}
        for value in kernel.scalars:
            self.inputs[value] = symbol(Unknown("argument", value.name), bounds(value), Inexactness.DATA)
        integers = [value for value in kernel.scalars if not value.type.is_float]
        self.arguments = {atom: value for value in integers for atom in self.inputs[value].atoms}
        """The integer and boolean arguments, by their symbols."""
        if kernel.grid is None:
            self.grid = [symbol(Unknown("grid"), (1, most), Inexactness.DATA) for most in MAX_GRID]
        else:
            self.grid = [self.term(extent) for extent in kernel.grid]
        limits = [max(1, min(extent.bounds[1], most)) for extent, most in zip(self.grid, MAX_GRID, strict=True)]
        self.block = [symbol("block_idx", (0, limit - 1)) for limit in limits]
        self.thread = [symbol("thread_idx", (0, threads - 1)) for threads in kernel.block]
        self.rank = self.thread[0] + (self.thread[1] + self.thread[2] * kernel.block[1]) * kernel.block[0]
        self.in_grid = [less(index, extent) for index, extent in zip(self.block, self.grid, strict=True)]
        """What is known of this thread. The other facts hold for the whole call."""

        shapes = [[self.term(extent) for extent in array.shape] for array in kernel.arrays]
        extents = [extent for shape in shapes for extent in shape]
        facts = [
            *map(self.requirement, kernel.requires),
            *map(at_least, extents),
            *(less(extent, SIZE_LIMIT) for extent in extents if extent.degree == 1),
            *map(at_most, self.grid, MAX_GRID),
            *(less(self.inputs[value], self.term(bound)) for value, bound in kernel.index_bounds.items()),
        ]
        for array, shape in zip(kernel.arrays, shapes, strict=True):
            for bound in array.trusted_bounds.values():
                facts.append(any_of([at_least(self.term(bound), 1), *map(equal, shape)]))
        self.extents = list(dict.fromkeys(extents))
        self.facts = [fact for fact in dict.fromkeys(facts) if fact is not TRUE]
        counts = (math.prod(shape, start=number(1)) for shape in shapes)
        self.element_limits = [less(count, SIZE_LIMIT) for count in dict.fromkeys(counts) if count.degree > 1]

    def term(self, poly: Poly) -> Term:
        return poly.interpreted(number, self.sizes.__getitem__, minimum, maximum)

    def requirement(self, constraint: Constraint) -> Formula:
        a, b = self.term(constraint.left), self.term(constraint.right)
        match constraint.relation:
            case "==" | "!=":
                return equal(a, b) if constraint.relation == "==" else ~equal(a, b)
            case "<" | ">=":
                return less(a, b) if constraint.relation == "<" else at_least(a, b)
        return at_most(a, b) if constraint.relation == "<=" else less(b, a)

    def with_facts(self, formulas: Sequence[Formula], more: Iterable[Formula] = ()) -> list[Formula]:
        """`formulas`, with those facts of the call and of `more` that share symbols with them, directly or not."""
        leaves = set().union(*(formula.leaves for formula in formulas))
        left = [*self.in_grid, *more, *self.facts]
        if any(formula.has_products for formula in formulas):
            left += self.element_limits
        chosen = list(formulas)
        while near := [fact for fact in left if not fact.leaves or not leaves.isdisjoint(fact.leaves)]:
            chosen += near
            left = [fact for fact in left if fact not in near]
            leaves.update(*(fact.leaves for fact in near))
        return chosen

    def witness_facts(self) -> list[Formula]:
        """The conditions under which a witness is a call that can really be made, whatever its data."""
        kernel = self.kernel
        bounds = [
            *kernel.index_bounds.values(),
            *(bound for array in kernel.arrays for bound in array.trusted_bounds.values()),
        ]
        return [
            *(at_least(size, 1) for size in self.sizes.values() if size.atoms),
            *(at_least(self.term(bound), 1) for bound in bounds),
            *(fact for fact in (*self.facts, *self.element_limits) if not fact.inexactness),
            *(map(equal, self.block) if kernel.grid is None else self.in_grid),
        ]
