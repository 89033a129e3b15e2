"""Builds the condition that no barrier or sync lies between the accesses of two threads of one block.

The executor counts the syncs of each scope along the path, so none lies between two points if the counts are equal. All
of a group reach its syncs together, as the check of collectives has shown. So two members have the same counts, and
either thread's terms can be used.
"""

from __future__ import annotations

from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SyncScope, TracePoint
from lanewise.ir.values import Block, Constant, Subset
from lanewise.logic.formulas import TRUE, Formula, all_of, any_of, at_most, equal, less
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Term


class SyncOrder:
    """`second` turns the first thread's terms into those of another thread of its block."""

    def __init__(self, run: SymbolicExecutor, second: Substitution) -> None:
        self.run, self.second = run, second
        self.apart = [~self.together(scope) for scope in run.sync_scopes]

    def together(self, scope: SyncScope) -> Formula:
        """That both threads belong to one group of this scope."""
        if isinstance(scope, Block) or scope == "grid":
            return TRUE
        width = self.run.kernel.warp_size if scope == "untracked" else scope.width
        tile, lane = self.run.launch.rank // width, self.run.launch.rank % width
        member = TRUE
        if isinstance(scope, Subset) and isinstance(scope.members, Constant):
            member = in_set(lane, [at for at in range(width) if int(scope.members.value) >> at & 1])
        return all_of([equal(tile, self.second.term(tile)), member, self.second.formula(member)])

    def unordered(self, a: TracePoint, b: TracePoint, *, certain: bool) -> Formula:
        """That nothing orders `a`, in the first thread, and `b`, in the second. `b` is no earlier in the source.

        With `certain`, untracked syncs are taken to order them, as a witness needs. Otherwise they are not, as a proof
        needs.
        """
        left_out = ("grid",) if certain else ("grid", "untracked")
        scopes = (at for at, scope in enumerate(self.run.sync_scopes) if scope not in left_out)
        return all_of(self.apart[at] | _Pair(a, b, at, self.second).no_sync_between(0) for at in scopes)

    def no_sync_at_all(self, a: TracePoint, b: TracePoint) -> Formula:
        """That no sync of any group lies between the two, whether or not both threads belong to it."""
        return all_of(_Pair(a, b, at, self.second).no_sync_between(0) for at in range(len(self.run.sync_scopes)))


def no_grid_barrier(run: SymbolicExecutor, second: Substitution, a: TracePoint, b: TracePoint) -> Formula:
    """As `SyncOrder.unordered`, for a second thread in another block."""
    return _Pair(a, b, run.sync_scopes.index("grid"), second).no_sync_between(0) if "grid" in run.sync_scopes else TRUE


def in_set(lane: Term, lanes: list[int]) -> Formula:
    step = lanes[1] - lanes[0] if len(lanes) > 1 else 1
    if lanes and lanes == list(range(lanes[0], lanes[-1] + 1, step)):
        return all_of([~less(lane, lanes[0]), at_most(lane, lanes[-1]), equal(lane % step, lanes[0] % step)])
    return any_of(equal(lane, member) for member in lanes)


class _Pair:
    """Counts one scope's syncs between two points. At level `k`, counts start with the iteration of the `k`-th loop."""

    def __init__(self, a: TracePoint, b: TracePoint, scope: int, second: Substitution) -> None:
        self.a, self.b, self.scope, self.second = a, b, scope, second

    def no_sync_between(self, level: int) -> Formula:
        """No sync lies between the two, given that they are in the same iterations of the outer `level` loops."""
        a, b, other = self.a, self.b, self.second.formula
        if level == min(len(a.loops), len(b.loops)) or (loop := a.loops[level]) is not b.loops[level]:
            between = equal(self.before(b, level), self.after(a, level))
            return all_of([other(between), self.until_out(a, level), other(self.since_in(b, level))])
        if (syncs := loop.syncs[self.scope]) is None:
            return TRUE
        mine, theirs = loop.counter, self.second.term(loop.counter)

        def across_back_edge(early: Term, late: Term, next_iteration: Formula) -> list[Formula]:
            skipped = next_iteration & (at_most(late, early + 2) | syncs.further_iterations)
            return [equal(late, early + 1) | (less(early + 1, late) & skipped)]

        forwards = [self.until_end(a, level), other(self.since_start(b, level))]
        backwards = [other(self.until_end(b, level)), self.since_start(a, level)]
        same_iteration = equal(mine, theirs) & self.no_sync_between(level + 1)
        mine_first = all_of(forwards + across_back_edge(mine, theirs, syncs.next_iteration))
        theirs_first = all_of(backwards + across_back_edge(theirs, mine, other(syncs.next_iteration)))
        return any_of([same_iteration, mine_first, theirs_first])

    def before(self, point: TracePoint, level: int) -> Term:
        """The count at the point, or on entry to the loop that holds it at this level."""
        return (point.loops[level].start if level < len(point.loops) else point.state.counts)[self.scope]

    def after(self, point: TracePoint, level: int) -> Term:
        syncs = point.loops[level].syncs[self.scope] if level < len(point.loops) else None
        return self.before(point, level) + (syncs.total if syncs else 0)

    def until_end(self, point: TracePoint, level: int) -> Formula:
        """That there is no sync from the point to the end of this iteration of its loop at `level`."""
        syncs = point.loops[level].syncs[self.scope]
        return equal(syncs.length, self.after(point, level + 1)) & self.until_out(point, level + 1) if syncs else TRUE

    def since_start(self, point: TracePoint, level: int) -> Formula:
        """That there is no sync from the start of this iteration of the loop at `level` to the point."""
        return equal(self.before(point, level + 1)) & self.since_in(point, level + 1)

    def until_out(self, point: TracePoint, level: int) -> Formula:
        """That there is no sync from the point to the end of its loop at `level`, if it has one."""
        syncs = point.loops[level].syncs[self.scope] if level < len(point.loops) else None
        return self.until_end(point, level) & syncs.later_iterations if syncs else TRUE

    def since_in(self, point: TracePoint, level: int) -> Formula:
        """That there is no sync from the entry of the loop at `level` to the point, if it has such a loop."""
        syncs = point.loops[level].syncs[self.scope] if level < len(point.loops) else None
        return self.since_start(point, level) & syncs.earlier_iterations if syncs else TRUE
