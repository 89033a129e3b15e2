"""The questions that checks and code generators ask of the analysis."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.analysis.uniformity.control import BranchTest, ControlDependence, ControlState, Divergence
from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.flow import Flow
from lanewise.analysis.uniformity.linear import LinearForms
from lanewise.analysis.uniformity.memory.disjoint import Disjointness
from lanewise.analysis.uniformity.memory.local_arrays import Choice, local_dependences
from lanewise.analysis.uniformity.threads import Equivalence, LanePattern
from lanewise.analysis.uniformity.values import Values
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import boolean
from lanewise.ir.values import Block, Constant, Group, Operand, TileGroup, Value


class Uniformity:
    """The results. Operations and exits are looked up by identity, so no object may occur twice in the kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._values = Values(kernel)
        self.local_dependences = local_dependences(kernel)
        self._flow = Flow(self._values, self.local_dependences)
        while self._rule_out_writers():
            self._values.forget()
            self._flow = Flow(self._values, self.local_dependences)
        self.linear = LinearForms(self._flow)
        self.threads = self._values.threads
        self.arithmetic = self._values.prims
        self.definitions = self._values.definitions
        self.memory = self._values.memory
        self.subsets = self._values.subsets

    def _rule_out_writers(self) -> bool:
        """Uses the facts so far to find loads of elements that no thread writes. Tells whether there are new ones."""
        values, disjointness = self._values, Disjointness(self._flow)
        loads = (op for op in values.definitions.op.values() if isinstance(op, n.Load))
        # A load at an index that differs in every lane would gain nothing.
        loads = (op for op in loads if all(values.of(x).same is not values.threads.lane for x in op.place.indices))
        return sum(values.memory.rule_out(load, disjointness.are_apart) for load in loads) > 0

    def width(self, operand: Operand) -> int:
        """The largest aligned run of 2^k lanes, up to the warp, over which `operand` is the same."""
        if isinstance(operand, Constant):
            return self.kernel.warp_size
        return self.widest(self._values.facts[operand].same, self._values.defined_in[operand])

    def warp_uniform(self, operand: Operand) -> bool:
        return self.same(operand, TileGroup(self.kernel.warp_size))

    def block_uniform(self, operand: Operand) -> bool:
        return self.same(operand, Block())

    def same(self, operand: Operand, group: Group, at: n.Op | None = None) -> bool:
        """Whether the members of `group` that have `operand`, or that reach `at` with it, have one value."""
        if isinstance(operand, Constant):
            return True
        among = self._values.defined_in[operand] if at is None else self.point(at).threads
        return self.holds(self.fact(operand, at).same, group, among)

    def together(self, op: n.Op | n.Exit, group: Group) -> bool:
        """Whether all of `group` reach `op`, or none."""
        return self.divergence(op, group) is None

    def loop_group(self, loop: n.Loop | n.For) -> Block | TileGroup:
        """The widest group whose threads that enter `loop` take the same number of iterations, in a checked kernel."""
        same, entering = self._flow.iterations[loop.label].same, self.point(loop).threads
        # Lowering can hide why a loop is uniform, but the checks have shown it of any that reaches a barrier.
        barriers = self.definitions.barriers_in.get(loop.label, ())
        if self.holds(same, Block(), entering) or any(self.point(barrier).threads for barrier in barriers):
            return Block()
        return TileGroup(self.widest(same, entering))

    def point(self, op: n.Op | n.Exit) -> ControlState:
        return self._flow.points[id(op)]

    def fact(self, operand: Operand, at: n.Op | None = None) -> Fact:
        return self._values.of(operand, None if at is None else self.point(at))

    def known_true(self, condition: Operand) -> int:
        """The threads in which a boolean is true whatever the data."""
        fact = self.fact(condition)
        return 0 if fact.step else self.threads.where(self.arithmetic.values(fact, boolean))

    def widest(self, same: Equivalence, among: int) -> int:
        """The widest tile whose lanes, of those `among` these threads, agree by `same`."""
        width = self.kernel.warp_size
        while not self.threads.agree(same.partition, LanePattern(width), among):
            width //= 2
        return width

    def divergence(self, op: n.Op | n.Exit, group: Group) -> Divergence | None:
        """The earliest test that may keep some members of `group` from `op` while others reach it."""
        point = self.point(op)
        among = self.threads.whole_groups(self.subsets.pattern(group), point.threads)
        return self._first_divergence(point.split, group, among)

    def divergent_join(self, value: Value, group: Group) -> Divergence | None:
        """A test that may make members of `group` get `value` from different branches or iterations."""
        choice = self._flow.choices.get(value)
        return None if choice is None else self._first_divergence(choice, group, self._values.defined_in[value])

    def divergent_choice(self, choice: Choice, group: Group) -> Divergence | None:
        """A test that may make members of `group` decide `choice` differently."""
        return self._first_divergence(self._flow.decisions[choice], group, self.threads.everyone)

    def tests(self, split: ControlDependence) -> Iterator[BranchTest]:
        """The tests in `split` at which threads may go different ways, earliest first."""
        pending: list[tuple[ControlDependence, n.Exit | None, int, frozenset[n.Label]]] = [
            (split, None, 0, frozenset())
        ]
        seen = set()
        while pending:
            split, exit, subsets, loops = pending.pop()
            if split.same is self.threads.block or (split, subsets, loops) in seen:
                continue
            seen.add((split, subsets, loops))
            subsets, loops = subsets | split.same.subsets, loops | {split.loop} if split.loop else loops
            if split.branch is not None:
                yield BranchTest(split.branch, exit, split.same, subsets, loops)
            pending += [(part, split.exit or exit, subsets, loops) for part in reversed(split.parts)]

    def holds(self, same: Equivalence, group: Group, among: int) -> bool:
        """Whether, by `same`, the members of each `group` that are `among` these threads agree."""
        if same.subsets & self.subsets.bit(group):
            return True
        return self.threads.agree(same.partition, self.subsets.pattern(group), among)

    def _first_divergence(self, split: ControlDependence, group: Group, among: int) -> Divergence | None:
        pending: list[tuple[ControlDependence, n.Exit | None]] = [(split, None)]
        seen: set[ControlDependence] = set()
        while pending:
            split, exit = pending.pop()
            if split in seen or self.holds(split.same, group, among):
                continue
            seen.add(split)
            if split.branch is not None:
                return Divergence(split.branch, exit, split.same)
            pending += [(part, split.exit or exit) for part in reversed(split.parts)]
        return None
