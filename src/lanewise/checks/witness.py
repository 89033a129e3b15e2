"""Helps to pick the smallest counterexample, reads it out of a model, and says why there may be none."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from lanewise.checks.findings import Reason, ThreadId, Unknown
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.logic.formulas import FALSE, Formula, equal, less
from lanewise.logic.model import Model
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ONE, ZERO, Function, Term

GAVE_UP = Reason("gave-up")


def size_measures(launch: LaunchFacts) -> list[Term]:
    """What to make small, in turn. The sum comes first, so that no size is huge for the sake of another."""
    sizes = list(launch.sizes.values())
    return [sum(sizes, ZERO), *sizes[:-1]]


def smallest_call(
    launch: LaunchFacts, solver: Solver, query: Sequence[Formula], measures: Sequence[Term]
) -> Model | None:
    """A model with the smallest sizes, and then the smallest `measures`. `query` must make each size at least 1."""
    if any(formula.has_products for formula in query):
        # Most faults show with every size at 1, where no product is left to reason about.
        ones = {atom: 1 for size in launch.sizes.values() for atom in size.atoms}
        fixed = Substitution(dict.fromkeys(ones, ONE))
        linear = [*map(fixed.formula, query)]
        if all(atom.bounds[0] <= 1 for atom in ones) and isinstance(model := solver.solve(linear, quick=True), Model):
            return Model({**solver.smallest(linear, model, map(fixed.term, measures)).given, **ones})
    if not isinstance(model := solver.solve(query), Model):
        return None
    return solver.smallest(query, model, [*size_measures(launch), *measures])


def smaller(launch: LaunchFacts, model: Model, place: Term, known_place: Term) -> Formula:
    """What a witness needs to beat the one in `model`: smaller sizes, or else threads that come earlier."""
    total = size_measures(launch)[0]
    best = model.value(total)
    lower = FALSE if best <= len(launch.sizes) else less(total, best)
    return lower | (equal(total, best) & less(place, model.value(known_place)))


def place_of(launch: LaunchFacts) -> Term:
    """Orders threads by block, and then by rank."""
    return sum(launch.block, ZERO) * 2 * math.prod(launch.kernel.block) + launch.rank


def sizes_in(launch: LaunchFacts, model: Model) -> dict[str, int]:
    return {name: model.value(size) for name, size in launch.sizes.items()}


def thread_in(launch: LaunchFacts, value: Callable[[Term], int]) -> ThreadId:
    def coordinates(axes: Sequence[Term]) -> tuple[int, ...]:
        return tuple(map(value, axes[: 1 + max((at for at, axis in enumerate(axes) if axis.atoms), default=0)]))

    return ThreadId(coordinates(launch.thread), coordinates(launch.block), value(launch.rank))


def exact_values(terms: Iterable[Term], value: Callable[[Term], int]) -> tuple[int | None, ...]:
    return tuple(None if term.inexactness else value(term) for term in terms)


def dependence(formulas: Iterable[Formula]) -> Reason | None:
    """The unknowns in the first of `formulas` that has any."""
    for formula in formulas:
        names = (leaf.name if isinstance(leaf, Function) else leaf.head for leaf in formula.leaves if leaf.inexactness)
        if unknowns := frozenset(name for name in names if isinstance(name, Unknown)):
            # Arithmetic on something unknown is not the cause, so it is named only if nothing else is. Nor is
            # the clock, which is the index at which an opaque value is read.
            ignored = ("float", "unmodelled", *["clock"] * any(each.kind == "opaque" for each in unknowns))
            causes = frozenset(each for each in unknowns if each.kind not in ignored)
            return Reason("unknowns", causes or unknowns)
    return None
