"""Runs the checks on a kernel that was translated from CUDA C++, and grades what they find.

A Python kernel declares its launch and the lengths of its arrays, so a fault for any sizes is an error. A C++ kernel
declares neither. Its unknown extents are sizes here too, which lets the proofs use them, but a witness that leans on
one is only a warning. Barriers and collectives follow CUDA's rule (`divergence`).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice, product

from lanewise.analysis import intervals
from lanewise.checks import findings as f
from lanewise.checks.bounds import check_bounds
from lanewise.checks.cuda.divergence import check_divergence, with_active_masks
from lanewise.checks.cuda.findings import Graded
from lanewise.checks.cuda.grid_barriers import check_grid_barriers
from lanewise.checks.cuda.launch import BLOCK_SIZES
from lanewise.checks.deadlock import find_unsafe_waits
from lanewise.checks.races.finder import find_races
from lanewise.checks.races.peers import fresh_copies
from lanewise.checks.safety import concluded
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import Obligation, SymbolicAccess
from lanewise.checks.symbolic.samples import inputs_among, sample_run
from lanewise.checks.symbolic.trace import trace
from lanewise.checks.uninitialized import find_uninitialized_reads
from lanewise.checks.witness import GAVE_UP
from lanewise.checks.wording.cuda import word
from lanewise.diagnostics.diagnostic import Diagnostic, in_source_order
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import i32
from lanewise.ir.values import Block, Constant, RawMask, TileGroup
from lanewise.ir.walk import exits_in, results_of, walk
from lanewise.logic.budget import Budget
from lanewise.logic.formulas import Formula
from lanewise.logic.model import Model
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Atom, Leaves, Term, number

_MAX_POINTS = 8
_WIDEST_VECTOR = 16

_MAX_OPERATIONS = 300
_Z3_PER_KERNEL = 300_000
_STEPS_PER_WITNESS = 6_000


@dataclass(frozen=True)
class Verdict:
    kernel: Kernel
    """Without the checks that are proved, and ready for a target's passes."""
    diagnostics: list[Diagnostic]
    counts: Counter[str]


def check_cuda(kernel: Kernel, volatile: Container[Span], is_allowed: Callable[[Diagnostic], bool]) -> Verdict:
    """`kernel` has its launch from `launch`, and the setting `returns_leave`."""
    kernel = _with_warp_syncs(kernel)
    run = trace(kernel, intervals.analyse(kernel))
    grader, solver = _Grader(run, volatile), Solver(run.operations)
    graded = [*check_divergence(run), *check_grid_barriers(run)]
    open_checks = check_bounds(run, solver, grader.sizes)
    for check in open_checks.values():
        if (fault := check.error or check.warning) and not grader.is_certain(fault.thread, check.op):
            check.error, check.warning, check.reason = None, None, f.Reason("launch")
    # The race finder counts barriers, which says nothing where threads pass different ones.
    is_divergent = any(
        each[1:] == ("divergent-barrier", "error") and not is_allowed(word(each, kernel)) for each in graded
    )
    races = [] if is_divergent else [grader.race(race) for race in find_races(run, _RaceSolver(run))]
    races = [race for race in races if not is_allowed(word(grader.graded(race), kernel))]
    races = _without_overflows(grader.without_uneven_layouts(races), kernel)
    unwritten = [] if is_divergent or grader.is_block_unknown else find_uninitialized_reads(run)
    proofs = concluded(kernel, open_checks, races, [*races, *unwritten, *find_unsafe_waits(kernel)])
    graded += map(grader.graded, proofs.findings)
    worded = (word(each, kernel) for each in graded)
    found = {(each.span, each.code, each.severity): each for each in reversed(list(worded)) if not is_allowed(each)}
    return Verdict(_without_absent_lanes(proofs.kernel), in_source_order(list(found.values())), proofs.counts)


def _without_overflows(races: list[f.DataRace | f.UnprovedRace], kernel: Kernel) -> list[f.DataRace | f.UnprovedRace]:
    """Drops the warnings that need a signed index to overflow. C leaves that undefined; in a run it wraps."""

    def may_wrap(op: n.Op) -> bool:
        return isinstance(op, n.Prim) and op.op in ("add", "sub", "mul") and op.result.type is i32 and not op.exact

    def exact(op: n.Op) -> Replacement | None:
        return ([replace(op, exact=True)], [op.result]) if isinstance(op, n.Prim) and may_wrap(op) else None

    is_run = any(array.shape[0].name for array in kernel.arrays)
    if not is_run or all(race.severity != "warning" for race in races) or not any(map(may_wrap, walk(kernel.body))):
        return races
    kernel = replace(kernel, body=rewrite(kernel.body, exact))
    run = trace(kernel, intervals.analyse(kernel))
    left = {race.span for race in find_races(run, _RaceSolver(run))}
    return [race for race in races if race.severity != "warning" or race.span in left]


def _with_warp_syncs(kernel: Kernel) -> Kernel:
    """The race finder follows the syncs of tiles, so `__syncwarp()` becomes that of the warp."""

    def is_warp_sync(op: n.Op) -> bool:
        if not isinstance(op, n.Collective) or op.op != "sync" or not isinstance(op.group, RawMask):
            return False
        return op.group.members == Constant(op.group.members.type, (1 << kernel.warp_size) - 1)

    def change(op: n.Op) -> Replacement | None:
        is_changed = isinstance(op, n.Collective) and is_warp_sync(op)
        return (
            ([replace(op, group=TileGroup(kernel.warp_size))], ())
            if isinstance(op, n.Collective) and is_changed
            else None
        )

    return replace(kernel, body=rewrite(kernel.body, change)) if any(map(is_warp_sync, walk(kernel.body))) else kernel


def _without_absent_lanes(kernel: Kernel) -> Kernel:
    """Lowering makes a reduction from shuffles of all the lanes in its mask, so the mask must not name absent ones."""
    returns = sum(isinstance(exit, n.Return | n.Leave) for exit in exits_in(kernel.body))
    if returns <= 1 and kernel.block_threads % kernel.warp_size == 0:
        return kernel
    ops = (op for op in walk(kernel.body) if isinstance(op, n.Collective) and isinstance(op.group, RawMask))
    return with_active_masks(kernel, [op for op in ops if op.op in ("reduce", "match_all")])


class _RaceSolver(Solver):
    """Gives up sooner. C++ declares no sizes, so most hard pairs have no proof, and a file has many kernels."""

    def __init__(self, run: SymbolicExecutor) -> None:
        super().__init__(min(run.operations, _MAX_OPERATIONS))
        self.z3 = Budget(_Z3_PER_KERNEL)

    def smallest(self, formulas: Sequence[Formula], model: Model, measures: Iterable[Term]) -> Model:
        limited = Solver()
        limited.steps, limited.z3 = Budget(min(_STEPS_PER_WITNESS, self.steps.left)), Budget(0)
        limited.definitions = self.definitions
        model = limited.smallest(formulas, model, measures)
        self.steps.spent += limited.steps.spent
        return model


class _Grader:
    def __init__(self, run: SymbolicExecutor, volatile: Container[Span]) -> None:
        self.run, self.launch, self.volatile = run, run.launch, volatile
        self.is_block_unknown = not self.launch.sizes.keys().isdisjoint(BLOCK_SIZES)
        self.sizes: Leaves = frozenset(atom for size in self.launch.sizes.values() for atom in size.atoms)
        self.extents: Leaves = frozenset(atom for extent in self.launch.grid for atom in extent.atoms)

    @cached_property
    def on_the_grid(self) -> set[int]:
        """The `id` of each access and check that depends on an unknown extent of the grid."""
        return {id(point.op) for point, leaves in self.points_with_leaves() if not self.extents.isdisjoint(leaves)}

    def points_with_leaves(self) -> Iterator[tuple[SymbolicAccess | Obligation, Leaves]]:
        for point in self.run.points:
            if isinstance(point, SymbolicAccess | Obligation):
                own = point.indices if isinstance(point, SymbolicAccess) else point.goals
                yield point, frozenset().union(*(each.leaves for each in (*own, *point.conditions())))

    def is_certain(self, thread: f.ThreadId, *ops: n.Op) -> bool:
        """Whether this thread does the same in every launch that the source allows."""
        blocks = zip(thread.block, self.launch.grid, strict=False)
        is_launched = not any(index and extent.atoms for index, extent in blocks)
        return is_launched and not self.is_block_unknown and self.on_the_grid.isdisjoint(map(id, ops))

    def race(self, race: f.DataRace | f.UnprovedRace) -> f.DataRace | f.UnprovedRace:
        if not isinstance(race, f.DataRace):
            return race
        a, b = race.first, race.second
        if self.reads_own_store(a.op, b.op) or self.reads_own_store(b.op, a.op):
            return f.UnprovedRace(race.span, a.op, b.op, GAVE_UP)
        if race.severity == "error" and self.is_certain(a.thread, a.op) and self.is_certain(b.thread, b.op):
            return race
        if self.is_contrived(race):
            unknowns = frozenset(f.Unknown("argument", name) for name, _ in race.arguments)
            return f.UnprovedRace(
                race.span, a.op, b.op, f.Reason("unknowns", unknowns) if unknowns else f.Reason("launch")
            )
        return (
            race if race.severity == "warning" else f.PossibleRace(*(getattr(race, each.name) for each in fields(race)))
        )

    def without_uneven_layouts(self, races: list[f.DataRace | f.UnprovedRace]) -> list[f.DataRace | f.UnprovedRace]:
        """Shared memory is often cut into parts of `n` floats that are used as vectors, so they overlap for an odd `n`.

        Such a warning becomes a note if its accesses are proved apart where those arguments are round numbers.
        """
        shared = (x for x in races if isinstance(x, f.DataRace) and x.first.op.place.buffer.space == "shared")
        offsets = {id(race): self.offsets_between(race) for race in shared if race.severity == "warning"}
        if not (arguments := inputs_among(self.run, frozenset().union(*offsets.values()))):
            return races
        sample = sample_run(self.run, dict.fromkeys(arguments, _WIDEST_VECTOR * self.run.kernel.block_threads))
        reached = {id(point.op) for point in sample.points if isinstance(point, SymbolicAccess)}
        buffers = {race.first.op.place.buffer for race in races if isinstance(race, f.DataRace) and id(race) in offsets}
        for left in find_races(sample, _RaceSolver(sample), buffers):
            ops = (left.first.op, left.second.op) if isinstance(left, f.DataRace) else (left.first, left.second)
            reached.difference_update(map(id, ops))
        reason = f.Reason("unknowns", frozenset(f.Unknown("argument", value.name) for value in arguments))
        return [
            f.UnprovedRace(race.span, race.first.op, race.second.op, reason)
            if isinstance(race, f.DataRace)
            and offsets.get(id(race))
            and {id(race.first.op), id(race.second.op)} <= reached
            else race
            for race in races
        ]

    def offsets_between(self, race: f.DataRace) -> Leaves:
        """The arguments on which the distance between the two accesses depends."""
        pairs = product(self.indices_of(race.first, {}), self.indices_of(race.second, {}))
        distances = (x - y for pair in pairs for x, y in zip(*pair, strict=True))
        return frozenset(leaf for distance in distances for leaf in distance.leaves if leaf in self.launch.arguments)

    def reads_own_store(self, store: n.Op, load: n.Op) -> bool:
        """Whether all threads store one value in one place, and each loads it only after its own store."""
        if not isinstance(store, n.Store) or not isinstance(load, n.Load) or store.place.buffer.space != "shared":
            return False
        facts, points = self.run.uniformity, [each for each in self.run.points if isinstance(each, SymbolicAccess)]
        among = facts.point(store).threads
        if not all(facts.holds(facts.fact(x, store).same, Block(), among) for x in (store.value, *store.place.indices)):
            return False
        stores, loads = ([point for point in points if point.op is op] for op in (store, load))
        first, *others = stores
        return not others and all(
            first.serial < each.serial
            and (first.loops, first.state.since) == (each.loops[: len(first.loops)], each.state.since)
            and set(first.facts) <= set(each.facts)
            for each in loads
        )

    def is_scanned(self, load: n.Op) -> bool:
        """Whether its value is shuffled up, as in a scan, where the last lanes may hold anything."""
        holders = set(results_of(load))
        for op in walk(self.run.kernel.body):
            if isinstance(op, n.Loop | n.For):
                holders.update(own for own, first in zip(op.params, op.inits, strict=True) if first in holders)
            elif isinstance(op, n.Collective) and not holders.isdisjoint(op.args):
                return op.op in ("shuffle_up", "inclusive_scan")
        return False

    def is_contrived(self, race: f.DataRace) -> bool:
        """Whether the witness may only have chosen a stride or a block that no caller would, such as rows 0 apart."""
        a, b = race.first, race.second
        if a.op.place.buffer.space == "shared" and type(a.op) is not type(b.op) and not race.same_indices:
            return False
        if self.is_block_unknown and max(*a.thread.thread, *b.thread.thread) > 1:
            return True
        unknown = {*self.launch.arguments, *(self.sizes - self.extents)}
        pairs = product(
            self.indices_of(a, {}),
            self.indices_of(b, fresh_copies(self.run.counters.values() if race.different_iterations else ())),
        )
        return all(any(not unknown.isdisjoint((x - y).leaves) for x, y in zip(*pair, strict=True)) for pair in pairs)

    def indices_of(self, access: f.RacingAccess, counters: dict[Atom, Term]) -> Iterator[list[Term]]:
        """Its indices in its thread, for each time that the run came to it."""
        given = zip(
            (*self.launch.thread, *self.launch.block),
            (*(*access.thread.thread, 0, 0)[:3], *access.thread.block, 0, 0),
            strict=False,
        )
        thread = Substitution(counters | {axis.atom: number(value) for axis, value in given if axis.atoms})
        points = (point for point in self.run.points if isinstance(point, SymbolicAccess) and point.op is access.op)
        return ([*map(thread.term, point.indices)] for point in islice(points, _MAX_POINTS))

    def graded(self, found: f.Finding) -> Graded:
        match found:
            case f.DataRace(first=a, second=b) if found.severity == "error":
                width = self.run.kernel.warp_size
                in_one_warp = (a.thread.block, a.thread.rank // width) == (b.thread.block, b.thread.rank // width)
                if in_one_warp and a.op is not b.op and (a.op.span in self.volatile or b.op.span in self.volatile):
                    return Graded(found, "warp-lockstep", "error")
            case f.UninitializedRead():
                points = (point for point in self.run.points if isinstance(point, SymbolicAccess))
                ops = (point.op for point in points if point.op.place.buffer is found.op.place.buffer)
                if not self.is_certain(found.thread, *ops) or self.is_scanned(found.op):
                    return Graded(found, "unproved", "note")
        return Graded(found, found.code, found.severity)
