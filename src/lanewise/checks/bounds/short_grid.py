"""Finds an element that no thread writes, though a thread of a block beyond the grid would.

Along each axis, the search asks for the smallest sizes at which such a thread gets to a store with all its checks
passed. It then has to prove that no store of the real launch writes that element, whatever the data.

A kernel that only accumulates, with atomics, leaves no element unwritten. There the same search looks for an element of
an input that no thread reads, in a block beyond the grid that would get to an atomic.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace

from lanewise.analysis import intervals
from lanewise.checks.bounds.remedies import Claim, RemedySearch
from lanewise.checks.findings import ShortGrid, SizeCondition
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import ElementAccess, InputLoad, Obligation, SymbolicAccess
from lanewise.checks.symbolic.trace import trace
from lanewise.checks.witness import size_measures, sizes_in, thread_in
from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.kernel import MAX_GRID
from lanewise.ir.values import Buffer
from lanewise.ir.walk import walk
from lanewise.logic.formulas import FALSE, Formula, all_of, any_of, at_least, equal, exact_or_data_part, less
from lanewise.logic.model import Model
from lanewise.logic.poly import Poly
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, number, symbol

_MAX_ACCESSES = 8
"""Of one array that are tried as witnesses. Unrolling makes many that are alike."""
_MAX_ATTEMPTS = 3
_MAX_CHECKS = 16


def find_short_grids(run: SymbolicExecutor) -> list[ShortGrid]:
    """At most one for each axis. A kernel that reads `grid_dim` along an axis adapts to the launch there."""
    kernel = run.kernel
    if kernel.grid is None or kernel.stencil is not None or ShortGrid.code in kernel.settings.allow:
        return []
    read = {(op.kind, op.axis) for op in walk(kernel.body) if isinstance(op, n.Coordinate)}
    axes = [axis for axis in range(3) if ("block_idx", axis) in read and ("grid_dim", axis) not in read]
    found = (next(_AxisSearch(run, axis, kernel.grid).findings(), None) for axis in axes)
    findings = [finding for finding in found if finding is not None]
    # A store may be short along several axes, and a remedy has to mend them all.
    remedy = tuple(dict.fromkeys(condition for finding in findings for condition in finding.remedy))
    return [replace(finding, remedy=remedy if all(each.remedy for each in findings) else ()) for finding in findings]


def _passing(checks: Iterable[Obligation]) -> list[Formula]:
    """For each check where it can be said exactly: that the thread does not get there, or passes."""
    formulas = dict.fromkeys(~all_of(point.conditions()) | all_of(point.goals) for point in checks)
    return [formula for formula in formulas if not formula.inexactness]


class _AxisSearch:
    def __init__(self, run: SymbolicExecutor, axis: int, grid: Sequence[Poly]) -> None:
        if run.launch.block[axis].bounds[1] < MAX_GRID[axis] - 1:
            # The terms were simplified for the blocks of this grid alone.
            x, y, z = (Poly.of(MAX_GRID[axis]) if at == axis else extent for at, extent in enumerate(grid))
            larger = replace(run.kernel, grid=(x, y, z))
            run = trace(larger, intervals.analyse(larger))
        self.run, self.launch, self.axis, self.grid = run, copy(run.launch), axis, grid
        self.launch.in_grid = [fact for at, fact in enumerate(run.launch.in_grid) if at != axis]
        self.solver = Solver(run.operations)
        self.block = run.launch.block[axis]
        self.is_launched = less(self.block, run.launch.term(grid[axis]))
        self.facts = self.launch.witness_facts()
        accesses = (point for point in run.points if isinstance(point, SymbolicAccess))
        self.writes = [each for each in accesses if each.op.place.buffer.space == "global" and written_by(each.op)]
        self.updates = [each for each in self.writes if isinstance(each.op, n.Atomic)]
        self.checks = [point for point in run.points if isinstance(point, Obligation)]

    def findings(self) -> Iterator[ShortGrid]:
        aliased = self.run.kernel.settings.aliased
        writes = [each for each in self.writes if each.op.place.buffer.name not in aliased]
        reads = [point for point in self.run.points if isinstance(point, InputLoad)] if self.updates else []
        # No array is in both lists, since an `InputLoad` reads one that is never written.
        by_array: dict[Buffer, list[ElementAccess]] = {}
        for access in (*writes, *reads):
            by_array.setdefault(access.op.place.buffer, []).append(access)
        for accesses in by_array.values():
            exact = (access for access in accesses if not any(index.inexactness for index in access.indices))
            for access in [access for access in exact if self.moving_extents(access)][:_MAX_ACCESSES]:
                if finding := self.finding(access, accesses):
                    yield finding

    def moving_extents(self, access: ElementAccess) -> list[Poly]:
        """Of the array's axes along which the index depends on the block."""
        pairs = zip(access.op.place.shape, access.indices, strict=True)
        return [extent for extent, index in pairs if self.block.leaves <= index.leaves]

    def finding(self, access: ElementAccess, accesses: Sequence[ElementAccess]) -> ShortGrid | None:
        launch, total = self.launch, size_measures(self.launch)[0]
        path = [*map(exact_or_data_part, access.facts)]
        if FALSE in path or self.solver.impossible([~self.is_launched, *path, *self.facts], quick=True):
            return None
        path += self.accumulates(access) if isinstance(access, InputLoad) else self.earlier_checks(access)
        query = [~self.is_launched, *path, *self.facts]
        for _ in range(_MAX_ATTEMPTS):
            if not isinstance(model := self.solver.solve(query, quick=True), Model):
                break
            places = [sum(launch.block, ZERO), launch.rank, *(loop.counter for loop in access.loops)]
            model = self.solver.smallest(query, model, [*size_measures(launch), *places])
            sizes = Substitution({atom: number(model.atom(atom)) for atom in total.atoms})
            element = tuple(map(model.value, access.indices))
            if not self.is_meant_to_fill(access, sizes):
                break
            if not any(self.may_touch(other, element, sizes) for other in accesses):
                blocks = tuple(model.value(launch.term(extent)) for extent in self.grid)
                thread = thread_in(launch, model.value)
                is_flat = self.grid[self.axis].constant == 1
                remedy = () if is_flat else self.remedy(accesses)
                op, named = access.op, sizes_in(launch, model)
                return ShortGrid(op.span, op, named, element, thread, blocks, self.axis, is_flat, remedy)
            query.append(at_least(total, 2 * model.value(total) + 1))
        return None

    def earlier_checks(self, access: ElementAccess) -> list[Formula]:
        """That the thread has not failed on its way. A block that would fail is one that the author left out."""
        earlier = (point for point in self.checks if point.serial < access.serial)
        checks = _passing(point for point in earlier if point.loops == access.loops[: len(point.loops)])
        return checks[-_MAX_CHECKS:]

    def accumulates(self, load: InputLoad) -> list[Formula]:
        """That the thread fails no check, even later, and that some thread of its block gets to an atomic update."""
        own = {loop.counter.atom for loop in load.loops}
        counters = [counter.atom for counter in self.run.counters.values()]
        first_iterations = Substitution({counter: ZERO for counter in counters if counter not in own})
        exact = [*map(first_iterations.formula, _passing(self.checks))]
        own_symbols = (*self.launch.rank.atoms, *counters)
        other = Substitution({atom: symbol(str(atom.head), atom.bounds) for atom in own_symbols})
        arrives = any_of(all_of(map(exact_or_data_part, each.conditions())) for each in self.updates[:_MAX_ACCESSES])
        return [*exact, other.formula(arrives)] if len(exact) <= _MAX_CHECKS * _MAX_ACCESSES else [FALSE]

    def is_meant_to_fill(self, access: ElementAccess, sizes: Substitution) -> bool:
        """False where only the length of an array with room to spare would stop further blocks.

        That is so if the access has no guard against them, and the array's length has nothing to do with the grid.
        """
        extent = self.grid[self.axis]
        if extent.constant == 1 or any(extent.names & length.names for length in self.moving_extents(access)):
            return True
        last = equal(self.block, self.block.bounds[1])
        guards = [sizes.formula(guard) for guard in access.conditions() if not guard.inexactness]
        return self.solver.impossible([last, *guards], quick=True)

    def may_touch(self, access: ElementAccess, element: Sequence[int], sizes: Substitution) -> bool:
        query = [*map(equal, access.indices, element), *access.facts, self.is_launched, *self.launch.in_grid]
        return not self.solver.impossible(map(sizes.formula, query))

    def remedy(self, accesses: Sequence[ElementAccess]) -> tuple[SizeCondition, ...]:
        """Conditions under which no block beyond the grid gets to any of the accesses."""
        claims = [[Claim(self.is_launched, access.facts) for access in accesses]]
        found = RemedySearch(self.launch).find(claims)
        return found if all(condition.relation == "multiple" for condition in found) else ()
