"""Treats many accesses as one, so that a single proof can clear every pair from two such groups.

A group is split in two only when its proof fails. A *phase* is the code between two consecutive barriers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial, reduce
from operator import or_

from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.logic.formulas import Formula, equal
from lanewise.logic.terms import Term, symbol

_MAX_VARYING = 3


def _phase(access: SymbolicAccess) -> tuple[int, int]:
    return access.state.since, access.until or 1


def _shape(access: SymbolicAccess) -> tuple[Term, ...]:
    return tuple(index - index.offset for index in access.indices)


def _grouped(
    accesses: Sequence[SymbolicAccess], key: Callable[[SymbolicAccess], Hashable]
) -> list[list[SymbolicAccess]]:
    groups: dict[Hashable, list[SymbolicAccess]] = {}
    for access in accesses:
        groups.setdefault(key(access), []).append(access)
    return list(groups.values())


class AccessGroup:
    """`by_phase` is set when both threads are of one block, so that accesses in different phases cannot race."""

    def __init__(self, members: Sequence[SymbolicAccess], *, by_phase: bool) -> None:
        self.members, self.by_phase = members, by_phase
        phases = set(map(_phase, members))
        self.spans_phases = by_phase and len(phases) > 1
        self.since, self.until = (reduce(or_, bits) for bits in zip(*phases, strict=True))

    @cached_property
    def halves(self) -> tuple[AccessGroup, AccessGroup]:
        """Splits by phase if there are several, then by the form of the indices, and last into single accesses."""
        groups = _grouped(self.members, _phase if self.spans_phases else _shape)
        groups = groups if len(groups) > 1 else [[access] for access in self.members]
        middle = len(groups) // 2
        left, right = ([access for group in half for access in group] for half in (groups[:middle], groups[middle:]))
        return AccessGroup(left, by_phase=self.by_phase), AccessGroup(right, by_phase=self.by_phase)

    def may_share_a_phase(self, other: AccessGroup) -> bool:
        """Two accesses with no barrier between them have the same barrier before them, and the same one after."""
        return bool(self.since & other.since and self.until & other.until)

    def precedes(self, other: AccessGroup) -> bool:
        return max(each.serial for each in self.members) < min(each.serial for each in other.members)

    @cached_property
    def has_one_sync_count(self) -> bool:
        """Whether the same syncs lie between any of the members and another access."""
        first = self.members[0]
        return all((each.loops, each.state.counts) == (first.loops, first.state.counts) for each in self.members)

    @cached_property
    def facts(self) -> list[Formula]:
        shared = set(self.members[0].facts).intersection(*(access.facts for access in self.members[1:]))
        return [fact for fact in self.members[0].facts if fact in shared]

    @cached_property
    def _lattices(self) -> list[tuple[Term, list[tuple[Term, int]]] | None]:
        return [_lattice(terms) for terms in zip(*(access.indices for access in self.members), strict=True)]

    def indices(self, up_to: Callable[[Hashable, int], Term]) -> list[Term | None]:
        """For each axis, a term that can be any member's index, or None if they are too unlike.

        `up_to(key, most)` gives a symbol from 0 to `most`, and another for each key.
        """
        return [
            lattice and sum((step * up_to((axis, at), most) for at, (step, most) in enumerate(lattice[1])), lattice[0])
            for axis, lattice in enumerate(self._lattices)
        ]


class Overlaps:
    """Writes the condition that an access of one group and a peer's access of another touch the same element."""

    def __init__(self) -> None:
        self._step_counts: dict[Hashable, Term] = {}

    def of(self, a: AccessGroup, b: AccessGroup, for_peer: Callable[[Term], Term]) -> list[Formula]:
        pairs = zip(a.indices(partial(self._step_count, 0)), b.indices(partial(self._step_count, 1)), strict=True)
        return [equal(x, for_peer(y)) for x, y in pairs if x is not None and y is not None]

    def _step_count(self, side: int, key: Hashable, most: int) -> Term:
        """A symbol from 0 to `most`. It is reused, so that similar groups make equal queries, which the solver
        caches."""
        return self._step_counts.setdefault((side, key, most), symbol("spread", (0, most)))


def _lattice(given: Sequence[Term]) -> tuple[Term, list[tuple[Term, int]]] | None:
    """A base, and steps with the most times that each is added, which together reach every one of `given`."""
    terms = list(dict.fromkeys(given))
    base, steps = terms[0], list[tuple[Term, int]]()
    for monomial in {monomial: None for term in terms for monomial in term.items}:
        factors = [term.items.get(monomial, 0) for term in terms]
        if step := math.gcd(*(factor - factors[0] for factor in factors)):
            if len(steps) == _MAX_VARYING:
                return None
            base = base.plus(Term({monomial: 1}), min(factors) - factors[0])
            steps.append((Term({monomial: step}), (max(factors) - min(factors)) // step))
    return base, steps
