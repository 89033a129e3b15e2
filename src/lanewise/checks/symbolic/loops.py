"""Closed forms for a loop's variables, and what one symbolic iteration tells about the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from lanewise.checks.findings import Unknown
from lanewise.checks.symbolic.records import LoopSyncs
from lanewise.logic.formulas import (
    TRUE,
    Formula,
    all_of,
    any_of,
    at_least,
    at_most,
    choose,
    equal,
    indicator,
    less,
    truth,
)
from lanewise.logic.ranges import Range
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Atom, Inexactness, Leaves, Term, number, symbol, wrapped

_MAX_PERIOD = 4


class Recurrence(NamedTuple):
    """A loop variable in closed form: it repeats `cycle`, adds `stride` each iteration, and wraps to any `limits`."""

    cycle: Sequence[Term]
    stride: Term = ZERO
    limits: Range | None = None

    @property
    def is_constant(self) -> bool:
        return len(set(self.cycle)) == 1 and not self.stride.items

    def at(self, iteration: Term) -> Term:
        if len(self.cycle) == 2 and not (swing := self.cycle[1] - self.cycle[0]).atoms:
            return self.cycle[0] + iteration % 2 * swing
        place, term = iteration % len(self.cycle), self.cycle[-1]
        for at, value in reversed(list(enumerate(self.cycle[:-1]))):
            term = choose(equal(place, at), value, term)
        term += iteration * self.stride
        return wrapped(term, self.limits) if self.limits else term


def cycles(inits: Mapping[Atom, Term], renewed: Mapping[Atom, Term], varying: Leaves) -> dict[Atom, Recurrence]:
    """The values that soon come back to where they began, such as the side of a double buffer."""
    found = {}
    for param in renewed:
        ring = [param]
        for member in ring:
            ring += [other for other in renewed if other in renewed[member].leaves and other not in ring]
        if any(not renewed[member].leaves.isdisjoint(varying.difference(ring)) for member in ring):
            continue
        iterations = [{member: inits[member] for member in ring}]
        while len(iterations) <= _MAX_PERIOD and param not in found:
            previous = Substitution(iterations[-1])
            iterations.append({member: previous.term(renewed[member]) for member in ring})
            if iterations[-1] == iterations[0]:
                found[param] = Recurrence([iteration[param] for iteration in iterations[:-1]])
            elif any(len(term.atoms) > len(ring) + 1 or term.degree > 1 for term in iterations[-1].values()):
                break
    return found


def stride_of(param: Term, renewed: Term, varying: Leaves, limits: Range) -> tuple[Term, bool] | None:
    """What every iteration adds to `param`, if that depends on nothing in `varying`, and whether the sum may wrap."""
    atom = renewed.atoms[0] if len(renewed.items) == 1 and renewed.degree == 1 else None
    wraps = atom is not None and atom.kind == "wrapped" and atom.bounds == limits and renewed.items[atom,] == 1
    stride = (renewed.atom.args[0] if wraps else renewed) - param
    return (stride, wraps) if varying.isdisjoint(stride.leaves) else None


def _unknown_condition(inexactness: Inexactness) -> Formula:
    """A fresh condition in place of one that is not modelled. It is sound only where it is not negated."""
    return truth(symbol(Unknown("loop-history"), (0, 1), inexactness or Inexactness.APPROXIMATE))


def _slope(comparison: Formula, counter: Atom) -> tuple[Term, Term] | None:
    """The `a` and `b` of a comparison whose term is `a * counter + b`, if it is linear in the counter."""
    slope, rest = comparison.term.factored(counter)
    return (slope, rest) if comparison.is_comparison and counter not in slope.leaves | rest.leaves else None


class Iteration:
    """`continues` is when the iteration takes a back edge, and `in_range` is when a `For` has such an iteration."""

    def __init__(self, counter: Term, continues: Formula, in_range: Formula) -> None:
        self.counter, self.continues, self.in_range = counter, continues, in_range
        self.first, self.previous, self.next = (
            Substitution({counter.atom: iteration}) for iteration in (ZERO, counter - 1, counter + 1)
        )

    @cached_property
    def between(self) -> tuple[Formula, bool]:
        """What is known of the iterations between the first and the previous, and whether that says all."""
        facts, complete = [], True
        for part in self.continues.conjuncts:
            if self.counter.atom not in part.leaves:
                continue
            linear = _slope(part, self.counter.atom)
            if linear and part.kind == "!=" and linear[0].constant:
                root = -linear[1] // linear[0]
                facts.append(~all_of([equal(linear[1] % linear[0]), at_least(root), less(root, self.counter)]))
            elif not linear or part.kind == "!=":
                # A linear comparison that holds at both ends holds in between. Others may not.
                complete = False
        return all_of(facts), complete

    def reached(self) -> Formula:
        """That no earlier iteration left the loop."""
        if self.continues is TRUE:
            return TRUE
        facts, complete = self.between
        rest = TRUE if complete else at_most(self.counter, 2) | _unknown_condition(self.continues.inexactness)
        ends = self.first.formula(self.continues), self.previous.formula(self.continues)
        return equal(self.counter) | all_of([*ends, facts, rest])

    def last(self, limit: int) -> int | None:
        """The first iteration that does not continue, if constants alone decide that, and it is below `limit`."""
        if not self.continues.leaves <= {self.counter.atom}:
            return None
        for iteration in range(limit):
            if Substitution({self.counter.atom: number(iteration)}).formula(self.continues) is not TRUE:
                return iteration
        return None

    def at_some_head(self, recurrence: Recurrence, value: Term) -> Term:
        """Narrows an unknown `value` to what `recurrence` can be at the head of an iteration that is reached."""
        first, stride = recurrence.cycle[0], recurrence.stride.constant
        if stride == 0:
            return choose(any_of(equal(value, member) for member in recurrence.cycle), value, first)
        if stride is None or recurrence.limits or first.inexactness:
            return value
        iterations = (value - first) // stride
        exact = [part for part in (*self.continues.conjuncts, self.in_range) if not part.inexactness]
        continued = Substitution({self.counter.atom: iterations - 1}).formula(all_of(exact))
        return choose(all_of([at_least(iterations, 1), equal((value - first) % stride), continued]), value, first)

    def syncs(self, length: Term, step: Term, unknown: Callable[[], Formula]) -> LoopSyncs:
        """`length` is the count at the end of any iteration, and `step` at the end of one that continues."""
        goes_on = self.continues & self.next.formula(self.in_range)
        further = _unknown_condition(Inexactness.APPROXIMATE) if self.counter.atom in step.leaves else TRUE
        varies = self.counter.atom in length.leaves
        none_from_here = ~self.in_range | (equal(length) & (~goes_on | (unknown() if varies else TRUE)))
        total = indicator(~self.first.formula(none_from_here))
        none_in_previous = self.previous.formula(equal(step))
        none_earlier = equal(self.counter) | (none_in_previous & (at_most(self.counter, 1) | further))
        none_beyond = _unknown_condition(Inexactness.APPROXIMATE) if varies else TRUE
        none_later = ~goes_on | self.next.formula(equal(length) & (~goes_on | none_beyond))
        return LoopSyncs(length, total, none_earlier, none_later, self.next.formula(equal(step)), further)
