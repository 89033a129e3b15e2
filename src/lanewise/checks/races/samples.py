"""Looks for witnesses in a few small calls, for the arrays on which a race is neither proved nor ruled out.

This finds races behind `//` and `%` by arguments, in loops such as `while step > 0: step //= 2` that start from one,
and between the blocks of a grid that the call gives. Each is a warning.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields

from lanewise.checks.findings import DataRace, PossibleRace, Unknown, UnprovedRace
from lanewise.checks.races.finder import find_races
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.checks.symbolic.samples import inputs_among, named_arguments, sample_run
from lanewise.ir.values import Buffer
from lanewise.logic.solver import Solver
from lanewise.logic.terms import Function

_MAY_BECOME_EXACT = ("loop-variable", "unmodelled")


def with_sampled_races(
    run: SymbolicExecutor, races: Sequence[DataRace | UnprovedRace]
) -> list[DataRace | UnprovedRace]:
    """`races`, with warnings in place of the notes that a sample call bears out."""
    inputs, buffers = inputs_among(run, run.hard_symbols), _open_buffers(run, races)
    if not inputs and run.kernel.grid is not None:
        return list(races)
    solver, found = Solver(run.operations), list[DataRace]()
    for numbers in dict.fromkeys(_samples(len(inputs), run.kernel.block_threads)):
        if not buffers:
            break
        sample = sample_run(run, dict(zip(inputs, numbers, strict=True)))
        found += [_warning(race, sample) for race in find_races(sample, solver, buffers) if isinstance(race, DataRace)]
        buffers -= {race.second.op.place.buffer for race in found}
    named = {id(side.op) for race in found for side in (race.first, race.second)}
    kept = (race for race in races if type(race) is not UnprovedRace or not named >= {id(race.first), id(race.second)})
    return [*kept, *found]


def _samples(count: int, threads: int) -> Iterator[tuple[int, ...]]:
    """Equal numbers, unequal ones in both orders, and enough for every thread to have work."""
    rising = tuple(range(3, 3 + count))
    yield from ((2,) * count, (4,) * count, rising, rising[::-1], (2 * threads,) * count)


def _open_buffers(run: SymbolicExecutor, races: Sequence[DataRace | UnprovedRace]) -> set[Buffer]:
    """Those with a note on a pair whose indices a sample can make exact."""
    exact = {id(point.op) for point in run.points if isinstance(point, SymbolicAccess) and _may_become_exact(point)}
    notes = (race for race in races if type(race) is UnprovedRace and race.reason.kind != "atomics")
    return {op.place.buffer for note in notes for op in (note.first, note.second) if id(op) in exact}


def _may_become_exact(access: SymbolicAccess) -> bool:
    names = (leaf.name for index in access.indices for leaf in index.leaves if isinstance(leaf, Function))
    return all(isinstance(name, Unknown) and name.kind in _MAY_BECOME_EXACT for name in names)


def _warning(race: DataRace, sample: SymbolicExecutor) -> DataRace:
    parts = {field.name: getattr(race, field.name) for field in fields(race)}
    kind = type(race) if isinstance(race, PossibleRace) else PossibleRace
    return kind(**{**parts, "arguments": named_arguments(sample, race.arguments)})
