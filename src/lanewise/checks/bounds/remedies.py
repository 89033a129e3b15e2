"""Finds entries for `requires` that rule a fault out, for the help of its diagnostic.

Each is proved to do so, and to leave the faulty line reachable. Candidates come from the failing goal itself, and each
is then weakened for as long as it still works.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, product
from typing import NamedTuple, TypeAlias

from lanewise.checks.findings import SizeCondition
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.logic.budget import Budget, BudgetExhausted
from lanewise.logic.formulas import Formula, at_least, equal, less
from lanewise.logic.model import Model
from lanewise.logic.poly import Poly
from lanewise.logic.polynomial_bounds import PolynomialBounds
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Atom, Term, symbol

_MAX_CONDITIONS = 3
_MAX_MULTIPLE = 1 << 20
_MAX_COEFFICIENT = 1 << 32
_MAX_WEAKENING = 64
_MAX_BOUNDS = 30
_STEPS, _STEPS_PER_BOUND = 80_000, 2_000
_TYPE_LIMITS = (63, 62, 32, 31, 30, 16, 15, 8, 7)

_Test: TypeAlias = Callable[[SizeCondition], bool]


class Claim(NamedTuple):
    """`goal` should hold wherever all of `conditions` do."""

    goal: Formula
    conditions: Sequence[Formula]


class RemedySearch:
    """It has one budget for all of a kernel's faults. That is its own, so that no verdict depends on it."""

    def __init__(self, launch: LaunchFacts) -> None:
        self.launch, self.solver = launch, Solver()
        self.solver.steps = Budget(_STEPS)
        self.names = {size.atom: name for name, size in launch.sizes.items() if size.atoms}
        self.nonempty = [at_least(launch.sizes[name], 1) for name in self.names.values()]
        axes = zip(launch.block, launch.grid, strict=True)
        varying = (block for block, extent in axes if block.atoms and extent.atoms)
        self.unlimited = Substitution({block.atom: symbol("block_idx", (0, 1 << 62)) for block in varying})
        """Takes the hardware's limit off the blocks, so that no bound such as `n >= 65535` rests on it."""

    def find(self, groups: Sequence[Sequence[Claim]]) -> tuple[SizeCondition, ...]:
        """Conditions that prove every claim for sizes of at least 1, or none. A group's claims are of one index."""
        found = list[SizeCondition]()
        for claims in groups:
            if not self.proves(found, claims):
                if len(found) == _MAX_CONDITIONS or (condition := self.condition_for(found, claims)) is None:
                    return ()
                found.append(condition)
        for condition in found[:-1]:
            others = [other for other in found if other != condition]
            found = others if all(self.proves(others, claims) for claims in groups) else found
        return tuple(found) if all(self.is_reachable(found, claims) for claims in groups) else ()

    def formula(self, condition: SizeCondition) -> Formula:
        size, limit = self.launch.term(condition.size), self.launch.term(condition.limit)
        if condition.relation == "multiple":
            return equal(size - size // limit * limit)
        return at_least(size, limit) if condition.relation == "at-least" else less(size, limit)

    def proves(self, conditions: Sequence[SizeCondition], claims: Iterable[Claim]) -> bool:
        promised = [*map(self.formula, conditions)]
        queries = ([~part, *claim.conditions, *promised] for claim in claims for part in claim.goal.conjuncts)
        with_facts = (self.launch.with_facts(query, self.nonempty) for query in queries)
        return all(self.solver.impossible(query, quick=True) for query in with_facts)

    def is_reachable(self, conditions: Sequence[SizeCondition], claims: Iterable[Claim]) -> bool:
        facts = [*map(self.formula, conditions), *self.launch.witness_facts()]
        return any(isinstance(self.solver.solve([*claim.conditions, *facts]), Model) for claim in claims)

    def condition_for(self, given: Sequence[SizeCondition], claims: Sequence[Claim]) -> SizeCondition | None:
        failing = [claim for claim in claims if not self.proves(given, [claim])]

        def works(condition: SizeCondition) -> bool:
            # The last iteration of an unrolled loop is the likeliest to fail.
            conditions = [*given, condition]
            return self.proves(conditions, reversed(failing)) and self.is_reachable(conditions, claims)

        formulas = [formula for claim in failing for formula in (claim.goal, *claim.conditions)]
        formulas += [fact for fact in self.launch.in_grid if any(fact.leaves & each.leaves for each in formulas)]
        leaves = frozenset().union(*(formula.leaves for formula in formulas))
        sizes = [Poly.of(name) for atom, name in self.names.items() if atom in leaves]
        bounds = list(dict.fromkeys(bound for claim in (failing[-1], failing[0]) for bound in self.bounds(claim)))
        rounded = [bound for bound in bounds if any(atom.kind != "symbol" for atom in bound.atoms)]
        candidates = (
            self.inequalities([bound for bound in bounds if bound not in rounded], works),
            self.multiples(formulas, sizes, works),
            self.inequalities(rounded, works),
            self.type_limits(sizes, works),
            filter(works, (SizeCondition(a, "multiple", b) for a, b in self.divisions(formulas))),
        )
        return next((condition for each in candidates for condition in each), None)

    def bounds(self, claim: Claim) -> Iterator[Term]:
        """For each part of the goal, a term of sizes alone: the part holds wherever that is not negative."""
        _, *facts = self.launch.with_facts([claim.goal, *claim.conditions], self.nonempty)
        conditions = [*map(self.unlimited.formula, facts)]
        for part in self.unlimited.formula(claim.goal).conjuncts:
            found = PolynomialBounds(conditions, Budget(_STEPS_PER_BOUND)).lower_bounds(part.term, 0)
            with suppress(BudgetExhausted):
                for scale, bound in islice(found, _MAX_BOUNDS) if part.kind == ">=" else ():
                    is_small = all(abs(factor) < _MAX_COEFFICIENT for factor in bound.items.values())
                    if is_small and bound.leaves <= self.names.keys():
                        if (formula := at_least(bound + scale - 1)).kind == ">=":
                            yield formula.term
                        break

    def inequalities(self, bounds: Iterable[Term], works: _Test) -> Iterator[SizeCondition]:
        for bound in bounds:
            condition = self.inequality(bound)
            if condition and works(condition):
                for slack in range(1, _MAX_WEAKENING):
                    if (weaker := self.inequality(bound + slack)) is None or not works(weaker):
                        break
                    condition = weaker
                yield condition

    def inequality(self, bound: Term) -> SizeCondition | None:
        """`bound >= 0`, with each size on the side where it is added."""
        added = Term({monomial: factor for monomial, factor in bound.items.items() if monomial and factor > 0})
        size, limit = self.poly(added), self.poly(added - bound)
        if size is None or limit is None:
            return None
        if not added.items:
            return SizeCondition(limit + bound.offset, "below", Poly.of(bound.offset + 1))
        return SizeCondition(size, "at-least", limit)

    def poly(self, term: Term) -> Poly | None:
        total = Poly.of(0)
        for monomial, factor in term.items.items():
            factors = [poly for atom in monomial if (poly := self.atom_poly(atom)) is not None]
            if len(factors) < len(monomial):
                return None
            total += math.prod(factors, start=Poly.of(factor))
        return total

    def atom_poly(self, atom: Atom) -> Poly | None:
        if atom.kind != "quotient":
            return Poly.of(self.names[atom]) if atom in self.names else None
        dividend, divisor = map(self.poly, atom.args)
        # A size has no unary minus, so an expression must have a term to start with.
        is_writable = all(any(factor > 0 for factor in arg.items.values()) for arg in atom.args)
        return dividend // divisor if dividend is not None and divisor is not None and is_writable else None

    def multiples(self, formulas: Sequence[Formula], sizes: Sequence[Poly], works: _Test) -> Iterator[SizeCondition]:
        """A product of sizes comes before its factors, since more calls make it a multiple of something."""
        terms = [part.term for formula in formulas for part in formula.comparisons()]
        atoms = _atoms_in(formulas)
        terms += [arg for atom in atoms for arg in atom.args]
        factors = {abs(factor) for term in terms for monomial, factor in term.items.items() if monomial}
        factors |= {atom.args[1].constant or 0 for atom in atoms if atom.kind in ("quotient", "remainder")}
        steps = sorted(factor for factor in factors if 1 < factor <= _MAX_MULTIPLE)
        # A tile may be several steps of a block, or a step of one loop within a step of another.
        common = math.lcm(*steps, *(a * b for a, b in combinations(steps[:4], 2)))
        for size in (*self.products(sizes), *sizes):
            for step in dict.fromkeys([math.lcm(*steps), common]):
                if step > 1 and works(SizeCondition(size, "multiple", Poly.of(step))):
                    for prime in _prime_factors(step):
                        step //= prime if works(SizeCondition(size, "multiple", Poly.of(step // prime))) else 1
                    yield SizeCondition(size, "multiple", Poly.of(step))

    def divisions(self, formulas: Sequence[Formula]) -> Iterator[tuple[Poly, Poly]]:
        """Each size that is divided by another, with that one."""
        for atom in _atoms_in(formulas):
            if atom.kind in ("quotient", "remainder"):
                dividend, divisor = map(self.poly, atom.args)
                if dividend and divisor and dividend.name and divisor.name:
                    yield dividend, divisor

    def products(self, sizes: Sequence[Poly]) -> list[Poly]:
        """The products of some of `sizes` that count an array's elements, or the length of its axis."""
        shapes = [array.shape for array in self.launch.kernel.arrays]
        counts = [count for shape in shapes for count in (math.prod(shape, start=Poly.of(1)), *shape)]
        names = {size.name for size in sizes}
        products = (count for count in dict.fromkeys(counts) if len(count.terms) == 1 < len(count.names))
        return [count for count in products if count.names <= names]

    def type_limits(self, sizes: Sequence[Poly], works: _Test) -> Iterator[SizeCondition]:
        """Limits that keep arithmetic from wrapping, the highest first."""
        products = dict.fromkeys([*sizes, *(a * b for a, b in combinations(sizes, 2)), *self.products(sizes)])
        candidates = [size for size in products if works(SizeCondition(size, "below", Poly.of(1 << _TYPE_LIMITS[-1])))]
        for bits, size, equal_too in product(_TYPE_LIMITS, candidates, (1, 0)):
            if works(condition := SizeCondition(size, "below", Poly.of((1 << bits) + equal_too))):
                yield condition


def _atoms_in(formulas: Sequence[Formula]) -> list[Atom]:
    """With those that they are computed from, but not the indices of loads."""
    found = {atom: None for formula in formulas for part in formula.comparisons() for atom in part.term.atoms}
    atoms = list(found)
    for atom in atoms:
        inner = {each: None for arg in atom.args for each in arg.atoms if atom.kind != "apply" and each not in found}
        atoms += inner
        found |= inner
    return atoms


def _prime_factors(number: int) -> Iterator[int]:
    """Each as often as it divides `number`, whose primes are all small."""
    prime = 2
    while number > 1:
        if number % prime:
            prime += 1
        else:
            number //= prime
            yield prime
