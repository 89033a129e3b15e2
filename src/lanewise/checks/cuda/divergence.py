"""Checks barriers and collectives by CUDA's rule: a thread may stay away only if it has returned.

The uniformity analysis proves most of them safe, as it does in Python. Where it cannot, Python refuses the kernel, but
existing C++ needs a witness. So the solver is asked for two threads of one group, of which the first arrives and the
second does not, and then goes on to an access or to another barrier. If they use nothing unknown, that is an error. If
they cannot be ruled out, it is a warning. A thread that only returns is no fault, unless a shuffle uses its value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from lanewise.analysis.uniformity.control import BranchTest, Divergence
from lanewise.checks import findings as f
from lanewise.checks.collectives import find_collective_faults
from lanewise.checks.collectives.propositions import Propositions
from lanewise.checks.collectives.raw_masks import work_out
from lanewise.checks.collectives.sources import Members
from lanewise.checks.collectives.undefined import undefined_uses
from lanewise.checks.cuda.findings import AbsentValue, Graded, PassedBy
from lanewise.checks.cuda.launch import BLOCK_SIZES
from lanewise.checks.races.peers import fresh_copies
from lanewise.checks.races.sync_order import in_set
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import GroupCall, PhaseEnd, SymbolicAccess, TracePoint
from lanewise.checks.witness import thread_in
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.effects import needs_every_member
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import u64
from lanewise.ir.values import Block, Constant, Group, RawMask, TileGroup
from lanewise.ir.walk import walk
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, any_of, equal, exact_part, less
from lanewise.logic.model import Model
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Atom, Term, symbol

_MAX_LATER_POINTS = 24
_MAX_POINTS = 8
"""Of one operation, which has one for each iteration of an unrolled loop."""
_Call: TypeAlias = n.Barrier | n.Collective


def check_divergence(run: SymbolicExecutor) -> list[Graded]:
    return _Checker(run).findings() if any(isinstance(point, GroupCall) for point in run.points) else []


def with_active_masks(kernel: Kernel, wanted: Sequence[n.Collective]) -> Kernel:
    """Narrows the masks of these collectives, and of any others at the same places, to the lanes that are there."""
    places = {(op.span, op.op) for op in wanted}

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Collective) or (op.span, op.op) not in places:
            return None
        builder = Builder(op.span)
        active = builder.add_value(n.ActiveLanes, u64)
        given = op.group.members if isinstance(op.group, RawMask) else None
        is_full = given is None or given == Constant(u64, (1 << kernel.warp_size) - 1)
        mask = active if given is None or is_full else builder.prim("and", given, active)
        return [*builder.ops, replace(op, group=RawMask(mask))], op.results

    return replace(kernel, body=rewrite(kernel.body, change)) if places else kernel


class _Checker:
    def __init__(self, run: SymbolicExecutor) -> None:
        self.run, self.launch, self.facts = run, run.launch, run.uniformity
        self.warp = TileGroup(run.kernel.warp_size)
        self.solver = Solver(run.operations)
        self.threads = fresh_copies(self.launch.thread)
        self.later = Substitution(self.threads | fresh_copies(run.counters.values()))
        """Gives the second thread's terms in any iteration."""
        self.points: dict[int, list[GroupCall]] = defaultdict(list)
        for point in run.points:
            if isinstance(point, GroupCall):
                self.points[id(point.op)].append(point)
        self.sizes = frozenset(atom for size in self.launch.sizes.values() for atom in size.atoms)
        self.shuffles: dict[int, Members] = {}
        self.absent: list[AbsentValue] = []
        self.settled: set[int] = set()
        """The `id` of each branch that has an error. One is enough for all the calls that it guards."""

    def findings(self) -> list[Graded]:
        ops = (points[0].op for points in self.points.values())
        found = [each for op in ops if self.facts.point(op).threads for each in self.check(op)]
        for use in undefined_uses(self.facts, self.shuffles):
            op, group = use.shuffle, self.shuffles[id(use.shuffle)].group
            if use.read.certain:
                is_exact = isinstance(group.members, Constant) and self.is_reached(op, use.read.reader)
                fault = f.NonMember(op.span, op, group, None, use.read, use.span)
                found.append(Graded(fault, "inactive-lane", "error" if is_exact else "warning"))
        return [*found, *(Graded(each, "divergent-collective", "warning") for each in self.used_absent_values())]

    def check(self, op: _Call) -> Iterator[Graded]:
        group = Block() if isinstance(op, n.Barrier) else self.facts.subsets.plain(op.group)
        if isinstance(op, n.Collective) and isinstance(group, RawMask):
            table = work_out(op, self.facts, self.propositions)
            if table is not None and table.is_full():
                group = self.warp
            elif table is None or isinstance(fault := table.fault(), f.UnprovedMask):
                yield Graded(f.UnprovedMask(op.span, op, "mask" if table is None else "callers"), "unproved", "note")
                return
            elif fault is None:
                if op.op.startswith("shuffle"):
                    self.shuffles[id(op)] = Members(group, self.facts, table)
                return
            elif not isinstance(fault, Divergence) and fault.fault != "no-such-lane":
                # Two propositions may be one test in two spellings, so not every row of their table need occur.
                is_exact = table.rows <= 2 and self.is_reached(op, fault.caller) and self.is_reached(op, fault.lane)
                yield Graded(fault, "inactive-lane", "error" if is_exact else "warning")
                return
        yield from self.missing_members(op, group)

    @cached_property
    def propositions(self) -> Propositions:
        return Propositions(self.facts)

    def missing_members(self, op: _Call, group: Group) -> Iterator[Graded]:
        tests = self.divergent_tests(op, self.warp if isinstance(group, RawMask) else group)
        points = [point for point in self.points[id(op)][:_MAX_POINTS] if tests and self.may_miss(point, group)]
        others = [test for test in tests if not isinstance(test.exit, n.Return)]
        if points and others and id(others[0].branch) in self.settled:
            return
        if points and others and (fault := self.passed_by(points, group, others)):
            code = "divergent-barrier" if isinstance(group, Block) else "divergent-collective"
            self.settled.update([id(fault.branch)] if fault.threads else [])
            yield Graded(fault, code, "error" if fault.threads else "warning")
        elif isinstance(op, n.Collective) and (op.lane is not None or needs_every_member(op)):
            if any(self.may_read_absent(point, op, group) for point in points):
                self.absent.append(AbsentValue(op.span, op, tests[0].branch))
            elif op.op.startswith("shuffle") and self.reads_past_the_block(op, group):
                self.absent.append(AbsentValue(op.span, op, None))

    def divergent_tests(self, op: _Call, group: Group) -> list[BranchTest]:
        facts = self.facts
        if facts.together(op, group):
            return []
        point = facts.point(op)
        among = facts.threads.whole_groups(facts.subsets.pattern(group), point.threads)
        return [test for test in facts.tests(point.split) if not facts.holds(test.same, group, among)]

    def second(self, formula: Formula) -> Formula:
        """`formula` for the second thread, in the first's iteration. What stands for a loop's past is its own."""
        histories = [
            leaf for leaf in formula.leaves if isinstance(leaf, Atom) and leaf.head == f.Unknown("loop-history")
        ]
        own = {atom: symbol(atom.head, atom.bounds, atom.inexactness) for atom in histories}
        return Substitution(self.threads | own).formula(formula)

    def in_one_group(self, group: Group) -> Formula:
        rank, other = self.launch.rank, self.later.term(self.launch.rank)
        exists = [less(self.later.term(self.launch.thread[axis]), size) for axis, size in self.block_sizes]
        if isinstance(group, Block):
            return all_of(exists)
        width = self.warp.width if isinstance(group, RawMask) else group.width
        member = TRUE
        if isinstance(group, RawMask) and isinstance(mask := group.members, Constant):
            member = in_set(other % width, [lane for lane in range(width) if int(mask.value) >> lane & 1])
        return all_of([equal(rank // width, other // width), member, *exists])

    @cached_property
    def block_sizes(self) -> list[tuple[int, Term]]:
        return [(axis, self.launch.sizes[name]) for axis, name in enumerate(BLOCK_SIZES) if name in self.launch.sizes]

    def apart(self, point: GroupCall, group: Group) -> list[Formula]:
        """That the first thread arrives, and the second does not."""
        arrives = point.conditions()
        return [~self.second(all_of(arrives)), self.in_one_group(group), *arrives]

    def is_impossible(self, formulas: Sequence[Formula]) -> bool:
        return self.solver.impossible(self.launch.with_facts(formulas))

    def may_miss(self, point: GroupCall, group: Group) -> bool:
        return not self.is_impossible(self.apart(point, group))

    def passed_by(self, points: Sequence[GroupCall], group: Group, tests: Sequence[BranchTest]) -> PassedBy | None:
        op, branch = points[0].op, tests[0].branch
        # The place is in the function that has the branch: the call itself, or the call that leads to it.
        place = next((span for span in (op.span, *op.span.callers()) if span.caller == branch.span.caller), op.span)
        has_exact_members = not isinstance(group, RawMask) or isinstance(group.members, Constant)
        can_be_certain = has_exact_members and not _is_on_both_sides(op, branch)
        is_doubted = False
        for point in points:
            apart, later = self.apart(point, group), self.later_points(point)
            for each, goes_on in later[:_MAX_LATER_POINTS] if can_be_certain else ():
                if model := self.witness([*apart, goes_on]):
                    first = thread_in(self.launch, model.value)
                    second = thread_in(self.launch, lambda term: model.value(self.later.term(term)))
                    return PassedBy(place, op, branch, (first, second), each.op.span)
            if all(isinstance(test.exit, n.Leave | n.Break) or isinstance(test.branch, n.For) for test in tests):
                # To leave the function or the loop that a kernel ends with is to return from the kernel.
                if not any(test.loops or isinstance(test.branch, n.For) for test in tests):
                    # No loop parts them, so the two have one past.
                    apart = [~Substitution(self.threads).formula(all_of(point.conditions())), *apart]
                is_doubted = is_doubted or not all(self.is_impossible([goes_on, *apart]) for _, goes_on in later)
            else:
                is_doubted = is_doubted or not self.is_impossible([*apart, ~self.second(self.has_returned)])
        return PassedBy(place, op, branch) if is_doubted else None

    @cached_property
    def has_returned(self) -> Formula:
        """That the thread takes a `return`. For one in a loop, only the current iteration counts."""
        ends = [point for point in self.run.points if isinstance(point, PhaseEnd) and point.bit == 1]
        early = ends[:-1] if isinstance(self.run.kernel.body.exit, n.Return) else ends
        return any_of(all_of(point.conditions()) for point in early)

    def later_points(self, point: GroupCall) -> list[tuple[SymbolicAccess | GroupCall, Formula]]:
        """What may come after `point`, each with the condition that the second thread does so, simplest first."""
        found: dict[Formula, SymbolicAccess | GroupCall] = {}
        for each in self.run.points:
            if isinstance(each, SymbolicAccess | GroupCall) and point.may_precede(each):
                found.setdefault(self.follows(point, each) & all_of(map(self.later.formula, each.conditions())), each)
        found.pop(FALSE, None)
        return sorted(((each, goes_on) for goes_on, each in found.items()), key=lambda pair: len(pair[0].state.path))

    def follows(self, point: TracePoint, other: TracePoint) -> Formula:
        is_later = TRUE if other.serial > point.serial else FALSE
        for loop in reversed([loop for loop in point.loops if loop in other.loops]):
            theirs = self.later.term(loop.counter)
            is_later = less(loop.counter, theirs) | (equal(loop.counter, theirs) & is_later)
        return is_later

    def witness(self, formulas: Sequence[Formula]) -> Model | None:
        """The smallest threads for which `formulas` hold, whatever the data and the unknown parts of the launch."""
        exact = [*map(exact_part, formulas)]
        if FALSE in exact or any(not self.sizes.isdisjoint(formula.leaves) for formula in exact):
            return None
        launch = self.launch
        exact += (equal(index) for index, extent in zip(launch.block, launch.grid, strict=True) if extent.atoms)
        if self.block_sizes or not isinstance(model := self.solver.solve(exact), Model):
            return None
        counters = [*self.run.counters.values()]
        measures = [sum(launch.block, ZERO), sum(counters, ZERO), launch.rank, self.later.term(launch.rank)]
        return self.solver.smallest(exact, model, measures)

    def is_reached(self, op: _Call, lane: int) -> bool:
        is_lane = equal(self.launch.rank % self.warp.width, lane % self.warp.width)
        return any(self.witness([is_lane, *point.conditions()]) for point in self.points[id(op)][:_MAX_POINTS])

    def source_of(self, point: GroupCall, op: n.Collective, group: Group) -> Term | None:
        """The rank that a shuffle names. If that is outside the caller's tile, the caller keeps its own value."""
        if point.lane is None or isinstance(group, Block):
            return None
        rank, width = self.launch.rank, self.warp.width if isinstance(group, RawMask) else group.width
        match op.op:
            case "shuffle" | "broadcast":
                return rank - rank % width + point.lane % width
            case "shuffle_up" | "shuffle_down":
                return rank - point.lane if op.op == "shuffle_up" else rank + point.lane
            case _ if (bit := point.lane.constant) is not None and bit.bit_count() == 1:
                return rank + bit - rank // bit % 2 * 2 * bit
        return None

    def may_read_absent(self, point: GroupCall, op: n.Collective, group: Group) -> bool:
        source = self.source_of(point, op, group)
        is_source = TRUE if source is None else equal(self.later.term(self.launch.rank), source)
        return not self.is_impossible([is_source, *self.apart(point, group)])

    def reads_past_the_block(self, op: n.Collective, group: Group) -> bool:
        count, width = self.run.kernel.block_threads, group.width if isinstance(group, TileGroup) else self.warp.width
        for point in self.points[id(op)][:_MAX_POINTS] if count % width and not self.block_sizes else ():
            if (source := self.source_of(point, op, group)) is not None:
                is_past = [~less(source, count), equal(source // width, self.launch.rank // width)]
                if not self.is_impossible([*is_past, *point.conditions()]):
                    return True
        return False

    def used_absent_values(self) -> list[AbsentValue]:
        """Leaves out the shuffles whose undefined values a later test always discards, and names each cause once."""
        in_warp = [
            each.op
            for each in self.absent
            if each.op.op.startswith("shuffle") and (isinstance(each.op.group, RawMask) or each.op.group == self.warp)
        ]
        faults = find_collective_faults(with_active_masks(self.run.kernel, in_warp)) if in_warp else []
        used = {fault.op.span for fault in faults if isinstance(fault, f.NonMember)}
        kept = (each for each in self.absent if each.span in used or all(each.op is not op for op in in_warp))
        return list({id(each.branch): each for each in reversed(list(kept))}.values())


def _is_on_both_sides(op: _Call, branch: n.If | n.For) -> bool:
    """Since Volta, calls of one kind on the two sides of a branch can meet each other."""
    return (
        isinstance(op, n.Collective)
        and isinstance(branch, n.If)
        and all(
            any(isinstance(each, n.Collective) and each.op == op.op for each in walk(side))
            for side in (branch.then, branch.otherwise)
        )
    )
