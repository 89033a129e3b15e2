"""Finds an element that no thread writes, though a thread of a block beyond the grid would.

Along each axis, the search asks for the smallest sizes at which such a thread gets to a store with all its checks
passed. It then has to prove that no store of the real launch writes that element, whatever the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

from lanewise.analysis import intervals
from lanewise.checks.bounds.remedies import Claim, RemedySearch
from lanewise.checks.findings import ShortGrid, SizeCondition
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import Obligation, SymbolicAccess
from lanewise.checks.symbolic.trace import trace
from lanewise.checks.witness import size_measures, sizes_in, thread_in
from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, access_kind
from lanewise.ir.kernel import MAX_GRID
from lanewise.ir.values import Buffer
from lanewise.ir.walk import walk
from lanewise.logic.formulas import FALSE, Formula, all_of, at_least, equal, exact_or_data_part, less
from lanewise.logic.model import Model
from lanewise.logic.poly import Poly
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, number

_MAX_STORES = 8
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

    def findings(self) -> Iterator[ShortGrid]:
        aliased = {name for pair in self.run.kernel.settings.may_alias for name in pair}
        writes: dict[Buffer, list[SymbolicAccess]] = {}
        for point in self.run.points:
            if isinstance(point, SymbolicAccess) and access_kind(point.op) in (
                AccessKind.STORE,
                AccessKind.ATOMIC_UPDATE,
            ):
                if (buffer := point.op.place.buffer).space == "global" and buffer.name not in aliased:
                    writes.setdefault(buffer, []).append(point)
        for stores in writes.values():
            exact = (store for store in stores if not any(index.inexactness for index in store.indices))
            for store in [store for store in exact if self.moving_extents(store)][:_MAX_STORES]:
                if finding := self.finding(store, stores):
                    yield finding

    def moving_extents(self, store: SymbolicAccess) -> list[Poly]:
        """Of the array's axes along which the index depends on the block."""
        pairs = zip(store.op.place.buffer.shape, store.indices, strict=True)
        return [extent for extent, index in pairs if self.block.leaves <= index.leaves]

    def finding(self, store: SymbolicAccess, stores: Sequence[SymbolicAccess]) -> ShortGrid | None:
        launch, total = self.launch, size_measures(self.launch)[0]
        path = [*map(exact_or_data_part, store.facts)]
        if FALSE in path or self.solver.impossible([~self.is_launched, *path, *self.facts], quick=True):
            return None
        path += self.earlier_checks(store)
        query = [~self.is_launched, *path, *self.facts]
        for _ in range(_MAX_ATTEMPTS):
            if not isinstance(model := self.solver.solve(query, quick=True), Model):
                break
            places = [sum(launch.block, ZERO), launch.rank, *(loop.counter for loop in store.loops)]
            model = self.solver.smallest(query, model, [*size_measures(launch), *places])
            sizes = Substitution({atom: number(model.atom(atom)) for atom in total.atoms})
            element = tuple(map(model.value, store.indices))
            if not self.is_meant_to_fill(store, sizes):
                break
            if not any(self.may_write(other, element, sizes) for other in stores):
                blocks = tuple(model.value(launch.term(extent)) for extent in self.grid)
                thread = thread_in(launch, model.value)
                is_flat = self.grid[self.axis].constant == 1
                remedy = () if is_flat else self.remedy(stores)
                return ShortGrid(
                    store.op.span,
                    store.op,
                    sizes_in(launch, model),
                    element,
                    thread,
                    blocks,
                    self.axis,
                    is_flat,
                    remedy,
                )
            query.append(at_least(total, 2 * model.value(total) + 1))
        return None

    def earlier_checks(self, store: SymbolicAccess) -> list[Formula]:
        """That the thread has not failed on its way. A block that would fail is one that the author left out."""
        checks = [
            ~all_of(point.conditions()) | all_of(point.goals)
            for point in self.run.points
            if isinstance(point, Obligation) and point.serial < store.serial
            if point.loops == store.loops[: len(point.loops)]
        ]
        return [check for check in dict.fromkeys(checks) if not check.inexactness][-_MAX_CHECKS:]

    def is_meant_to_fill(self, store: SymbolicAccess, sizes: Substitution) -> bool:
        """False where only the length of an array with room to spare would stop further blocks.

        That is so if the store has no guard against them, and the array's length has nothing to do with the grid.
        """
        extent = self.grid[self.axis]
        if extent.constant == 1 or any(extent.names & length.names for length in self.moving_extents(store)):
            return True
        last = equal(self.block, self.block.bounds[1])
        guards = [sizes.formula(guard) for guard in store.conditions() if not guard.inexactness]
        return self.solver.impossible([last, *guards], quick=True)

    def may_write(self, store: SymbolicAccess, element: Sequence[int], sizes: Substitution) -> bool:
        query = [*map(equal, store.indices, element), *store.facts, self.is_launched, *self.launch.in_grid]
        return not self.solver.impossible(map(sizes.formula, query))

    def remedy(self, stores: Sequence[SymbolicAccess]) -> tuple[SizeCondition, ...]:
        """Conditions under which no block beyond the grid gets to any of the stores."""
        claims = [[Claim(self.is_launched, store.facts) for store in stores]]
        found = RemedySearch(self.launch).find(claims)
        return found if all(condition.relation == "multiple" for condition in found) else ()
