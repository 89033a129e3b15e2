"""Looks for witnesses in a few small calls, for the arrays on which a race is neither proved nor ruled out.

This finds races behind `//` and `%` by arguments, in loops such as `while step > 0: step //= 2` that start from one,
and between the blocks of a grid that the call gives. Each is a warning.

It also works the other way. A scan, a sort or an FFT whose length is an argument reads and writes shared memory between
two barriers, at indices that the prover cannot follow. If every sample is proved free of races, that is only a note.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import TypeAlias

from lanewise.checks.findings import DataRace, PossibleRace, SuspectedRace, Unknown, UnprovedRace
from lanewise.checks.races.finder import find_races
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.checks.symbolic.samples import inputs_among, named_arguments, sample_run
from lanewise.ir import nodes as n
from lanewise.ir.values import Buffer
from lanewise.logic.solver import Solver
from lanewise.logic.terms import Function

_Race: TypeAlias = DataRace | UnprovedRace
_MAY_BECOME_EXACT = ("loop-variable", "unmodelled")


def with_sampled_races(run: SymbolicExecutor, races: Sequence[_Race]) -> list[_Race]:
    """`races`, with warnings for the notes that a sample bears out, and notes for the suspicions that all dispel."""
    inputs, buffers = inputs_among(run, run.hard_symbols), _open_buffers(run, races)
    if not inputs and run.kernel.grid is not None:
        return list(races)
    warned = {id(op) for race in races if race.severity != "note" for op in _ops(race)}
    solver, found, proved = Solver(run.operations), list[DataRace](), set(buffers)
    reached: set[int] = set()
    for numbers in dict.fromkeys(_samples(len(inputs), run.kernel.block_threads)):
        if not buffers:
            break
        sample = sample_run(run, dict(zip(inputs, numbers, strict=True)))
        reached.update(id(point.op) for point in sample.points if isinstance(point, SymbolicAccess))
        for race in find_races(sample, solver, buffers):
            touched = {op.place.buffer for op in _ops(race)}
            proved -= touched
            if isinstance(race, DataRace):
                buffers -= touched
                found += [] if warned.issuperset(map(id, _ops(race))) else [_warning(race, sample)]
    named = {id(op) for race in found for op in _ops(race)}
    kept: list[_Race] = []
    for race in races:
        ids = set(map(id, _ops(race)))
        if isinstance(race, SuspectedRace) and _is_doubt(race) and race.first.place.buffer in proved and ids <= reached:
            kept.append(UnprovedRace(race.span, race.first, race.second, race.reason))
        elif type(race) is not UnprovedRace or not ids <= named:
            kept.append(race)
    return [*kept, *found]


def _ops(race: _Race) -> tuple[n.Load | n.Store | n.Atomic, ...]:
    return (race.first.op, race.second.op) if isinstance(race, DataRace) else (race.first, race.second)


def _is_doubt(race: _Race) -> bool:
    """Whether it says only that the indices are not proved apart."""
    if isinstance(race, SuspectedRace):
        return race.pattern == "no-sync"
    return isinstance(race, UnprovedRace) and race.reason.kind != "atomics"


def _samples(count: int, threads: int) -> Iterator[tuple[int, ...]]:
    """Equal numbers, unequal ones in both orders, and enough for every thread to have work."""
    rising = tuple(range(3, 3 + count))
    yield from ((2,) * count, (4,) * count, rising, rising[::-1], (2 * threads,) * count)


def _open_buffers(run: SymbolicExecutor, races: Sequence[_Race]) -> set[Buffer]:
    """Those with a doubt about a pair whose indices a sample can make exact."""
    exact = {id(point.op) for point in run.points if isinstance(point, SymbolicAccess) and _may_become_exact(point)}
    doubts = (_ops(race) for race in races if _is_doubt(race))
    return {op.place.buffer for ops in doubts if exact.issuperset(map(id, ops)) for op in ops}


def _may_become_exact(access: SymbolicAccess) -> bool:
    names = (leaf.name for index in access.indices for leaf in index.leaves if isinstance(leaf, Function))
    return all(isinstance(name, Unknown) and name.kind in _MAY_BECOME_EXACT for name in names)


def _warning(race: DataRace, sample: SymbolicExecutor) -> DataRace:
    parts = {field.name: getattr(race, field.name) for field in fields(race)}
    kind = type(race) if isinstance(race, PossibleRace) else PossibleRace
    return kind(**{**parts, "arguments": named_arguments(sample, race.arguments)})
