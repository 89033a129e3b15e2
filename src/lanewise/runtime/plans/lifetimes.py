"""Which arrays of a plan are live at each step, and which may become its results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from lanewise.ir import nodes as n
from lanewise.ir.arrays.plan import Allocate, Jump, Plan, Step, aliases_of, defined_by, reads_of
from lanewise.ir.values import FALSE, Operand


def _reached(starts: Iterable[Operand], edges: Sequence[tuple[Operand, Operand]]) -> set[Operand]:
    found = set(starts)
    while more := {end for start, end in edges if start in found} - found:
        found |= more
    return found


def allocated_in(steps: Sequence[Step]) -> set[Operand]:
    """The values that may refer to memory that these steps allocate."""
    edges = [pair for step in steps for pair in aliases_of(step)]
    return _reached((step.result for step in steps if isinstance(step, Allocate)), edges)


def arrays_of(plan: Plan) -> set[Operand]:
    """The values that may refer to a plan's arguments, or to memory that it allocates."""
    edges = [pair for step in plan.steps for pair in aliases_of(step)]
    return allocated_in(plan.steps) | _reached(plan.arrays, edges)


def leading_to(results: Iterable[Operand], steps: Sequence[Step]) -> set[Operand]:
    """The values whose memory may end up as one of `results`."""
    return _reached(results, [(new, old) for step in steps for old, new in aliases_of(step)])


def live_before(steps: Sequence[Step], arrays: Set[Operand], at_end: Set[Operand]) -> list[Set[Operand]]:
    """For each step, the arrays that are live just before it, by backward data-flow analysis."""
    places = {step: position for position, step in enumerate(steps) if isinstance(step, n.Label)}
    live: list[Set[Operand]] = [frozenset()] * len(steps) + [at_end]
    effects = [(arrays & set(reads_of(step)), set(defined_by(step))) for step in steps]
    changed = True
    while changed:
        changed = False
        for position, step in reversed(list(enumerate(steps))):
            after = live[position + 1]
            if isinstance(step, Jump):
                after = live[places[step.to]] | (frozenset() if step.unless == FALSE else after)
            reads, defines = effects[position]
            if (now := reads | (after - defines)) != live[position]:
                live[position], changed = now, True
    return live
