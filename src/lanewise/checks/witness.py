"""Says a model, or the lack of one, in the user's terms."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.logic.formulas import FALSE, Formula, equal, less
from lanewise.logic.model import Model
from lanewise.logic.terms import ZERO, Atom, Function, Term

GAVE_UP = "the prover gave up"


def size_measures(launch: LaunchFacts) -> list[Term]:
    """What to make small, in turn. The sum comes first, so that no size is huge for the sake of another."""
    sizes = list(launch.sizes.values())
    return [sum(sizes, ZERO), *sizes[:-1]]


def smaller(launch: LaunchFacts, model: Model, place: Term, known_place: Term) -> Formula:
    """What a witness needs to beat the one in `model`: smaller sizes, or else threads that come earlier."""
    total = size_measures(launch)[0]
    best = model.value(total)
    lower = FALSE if best <= len(launch.sizes) else less(total, best)
    return lower | (equal(total, best) & less(place, model.value(known_place)))


def place_of(launch: LaunchFacts) -> Term:
    """Orders threads by block, and then by rank."""
    return sum(launch.block, ZERO) * 2 * math.prod(launch.kernel.block) + launch.rank


def with_sizes(launch: LaunchFacts, model: Model) -> str:
    """As "with n = 1, ", or nothing if the kernel has no sizes."""
    given = ", ".join(f"{name} = {model.value(size)}" for name, size in launch.sizes.items())
    return given and f"with {given}, "


def coordinates(axes: Sequence[Term], model: Model) -> str:
    values = [model.value(axis) for axis in axes]
    while len(values) > 1 and not values[-1] and not axes[len(values) - 1].atoms:
        values.pop()
    return str(tuple(values) if len(values) > 1 else values[0])


def block_name(block: Sequence[Term], model: Model) -> str:
    """As " of block 2", or nothing for the first."""
    return f" of block {coordinates(block, model)}" if any(map(model.value, block)) else ""


def dependence(formulas: Iterable[Formula]) -> str | None:
    """What in doubt the first doubtful formula depends on."""
    for formula in formulas:
        if sources := [leaf for leaf in formula.leaves if leaf.doubt]:
            # An operation on something unknown is not the cause.
            names = {_name(leaf) for leaf in sources}
            causes = {name for name in names if not name.endswith(("arithmetic", "not followed"))}
            return "it depends on " + " and on ".join(sorted(causes or names)[:2])
    return None


def _name(leaf: Atom | Function) -> str:
    return str(leaf.name) if isinstance(leaf, Function) else str(leaf.head)
