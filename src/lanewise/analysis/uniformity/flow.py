"""Follows the control flow of a kernel until the facts at the head of every loop reach a fixed point.

A loop's head keeps its facts from one visit to the next, and they only get weaker. So the passes over nested loops add
up and do not multiply. What is recorded comes from the last pass over each operation.

A load from a local array may depend on a store that comes later in a loop. It is first taken to be as uniform as the
dependences that have been visited, and the kernel is visited again while that proves too hopeful.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from lanewise.analysis.uniformity.control import ControlDependence, ControlState, ExitEdge
from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.memory.local_arrays import UNCLEARED, Choice, Dependence
from lanewise.analysis.uniformity.threads import Equivalence
from lanewise.analysis.uniformity.values import Values
from lanewise.ir import nodes as n
from lanewise.ir.exits import target_of
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import operands_of, results_of

_Structured = n.If | n.Loop | n.For | n.Scope
_Outcome = tuple[list[ExitEdge], ControlState]
"""The exits that leave an operation, and the point after it."""


class Flow:
    def __init__(self, values: Values, local_dependences: Mapping[int, Sequence[Dependence]]) -> None:
        self.values = values
        self.threads, self.prims = self.values.threads, self.values.prims
        self.points: dict[int, ControlState] = {}
        """By the `id` of an operation or exit."""
        self.iterations: dict[n.Label, ControlDependence] = {}
        """What decides how many iterations of each loop a thread takes."""
        self.choices: dict[Value, ControlDependence] = {}
        """For a loop's parameter or a region's result: what decides which source it copies, and in which iteration."""
        self._heads: dict[n.Label, list[Fact]] = {}
        self._together = ControlDependence(self.threads.block)
        self.decisions = {UNCLEARED: ControlDependence(self.threads.lane)}
        self._local_dependences = local_dependences
        self._local_loads: dict[int, Equivalence] = {}
        while True:
            self._region(values.kernel.body, ControlState(self._together, self.threads.everyone, {}, None))
            if all(self._local_load(load) is same for load, same in self._local_loads.items()):
                break

    def _local_load(self, load: int) -> Equivalence:
        """Which threads agree on everything that the load with this `id` depends on, as far as that is known yet."""
        same = self._local_loads.get(load, self.threads.block)
        for each in self._local_dependences[load]:
            if known := self.values.facts.get(each) if isinstance(each, Value) else self.decisions.get(each):
                same = self.threads.meet(same, known.same)
        # A subset that a loop makes may have had other members when the value was stored.
        remade = reduce(int.__or__, self.values.subsets.made_in.values(), 0)
        return self.threads.equivalence(same.partition, same.subsets & ~remade)

    def _both(self, a: ControlDependence, b: ControlDependence) -> ControlDependence:
        if b.same is self.threads.block:
            return a
        return b if a.same is self.threads.block else ControlDependence(self.threads.meet(a.same, b.same), (a, b))

    def _all(self, splits: Iterable[ControlDependence]) -> ControlDependence:
        return reduce(self._both, splits, self._together)

    def _departures(self, exits: Iterable[ExitEdge]) -> ControlDependence:
        return self._all(ControlDependence(edge.split.same, (edge.split,), exit=edge.exit) for edge in exits)

    def _region(self, region: n.Region, point: ControlState) -> list[ExitEdge]:
        exits: list[ExitEdge] = []
        gone = self._together
        for op in region.ops:
            self.points[id(op)] = point
            if isinstance(op, n.Load) and op.place.buffer.space == "local":
                same = self._local_loads[id(op)] = self._local_load(id(op))
                self.values.define(op.result, self.prims.unknown(same, op.result.type), point.threads)
                continue
            if not isinstance(op, _Structured):
                self.values.run(op, point)
                if isinstance(op, n.Collective | n.ActiveLanes):
                    point = self._collective(op, point)
                continue
            leaving, after = self._structured(op, point)
            exits += [edge._replace(split=self._both(gone, edge.split)) for edge in leaving]
            departures = self._departures(leaving)
            gone = self._both(gone, departures)
            point = after._replace(split=self._both(point.split, departures))
        self.points[id(region.exit)] = point
        if point.threads and not isinstance(region.exit, n.Unreachable):
            facts = tuple(self.values.of(operand, point) for operand in operands_of(region.exit))
            exits.append(ExitEdge(region.exit, gone, point, facts))
        return exits

    def _collective(self, op: n.Collective | n.ActiveLanes, point: ControlState) -> ControlState:
        if isinstance(op, n.Collective) and isinstance(op.operator, n.Operator):
            for param in op.operator.params:
                self.values.define(param, self.prims.unknown(self.threads.lane, param.type), point.threads)
            self._region(op.operator.body, point)
        # The members of a subset that is made here are together here, whatever branches led to it.
        if made := sum(self.values.subsets.family(mask) for mask in results_of(op)):
            same = self.threads.equivalence(point.split.same.partition, point.split.same.subsets | made)
            return point._replace(split=ControlDependence(same, (point.split,)))
        return point

    def _structured(self, op: _Structured, point: ControlState) -> _Outcome:
        match op:
            case n.If():
                return self._branch(op, point)
            case n.Scope():
                return self._arrive(op, self._region(op.body, point), point)
        return self._loop(op, point)

    def _branch(self, op: n.If, point: ControlState) -> _Outcome:
        test = ControlDependence(self.values.of(op.condition, point).same, branch=op)
        inside = point._replace(split=self._both(point.split, test))
        arriving: list[ExitEdge] = []
        leaving: list[ExitEdge] = []
        for side, truth in ((op.then, True), (op.otherwise, False)):
            for edge in self._region(side, self.values.assume(inside, op.condition, truth)):
                if isinstance(edge.exit, n.Yield):
                    arriving.append(edge._replace(facts=self.values.on_side(op.condition, truth, edge.facts)))
                else:
                    leaving.append(edge._replace(split=self._both(test, edge.split)))
        return leaving, self._rejoin(op, arriving, test, point)

    def _arrive(self, op: n.Loop | n.For | n.Scope, exits: list[ExitEdge], point: ControlState) -> _Outcome:
        arriving = [edge for edge in exits if target_of(edge.exit)[1] is op.label]
        leaving = [edge for edge in exits if target_of(edge.exit)[1] is not op.label]
        return leaving, self._rejoin(op, arriving, self._all(edge.split for edge in arriving), point)

    def _rejoin(
        self, op: _Structured, arriving: list[ExitEdge], choice: ControlDependence, before: ControlState
    ) -> ControlState:
        self.decisions[Choice(id(op), "way-to-end")] = choice
        threads = reduce(int.__or__, (edge.point.threads for edge in arriving), 0)
        for result, fact in zip(op.results, self._joined(op.results, arriving, choice), strict=True):
            self.values.define(result, fact, threads)
        # If a branch has only one way out, its conditions still hold. Not so after a loop, which threads may leave in
        # different iterations.
        only = len(arriving) == 1 and isinstance(arriving[0].exit, n.Yield | n.Leave)
        return arriving[0].point if only else before._replace(threads=threads)

    def _joined(self, targets: Sequence[Value], arriving: list[ExitEdge], choice: ControlDependence) -> list[Fact]:
        self.choices.update(dict.fromkeys(targets, choice))
        edges = [(operands_of(edge.exit), edge.facts, edge.point.threads) for edge in arriving]
        return [
            self.values.join(target, [(given[at], facts[at], who) for given, facts, who in edges], choice.same)
            for at, target in enumerate(targets)
        ]

    def _loop(self, op: n.Loop | n.For, point: ControlState) -> _Outcome:
        test = self._range(op, point) if isinstance(op, n.For) else self._together
        heads = [self.values.of(init, point) for init in op.inits]
        if op.label in self._heads:
            heads = self._widened(op, self._heads[op.label], heads)
        same = self._both(test, self.iterations.get(op.label, self._together)).same
        while True:
            iterations = ControlDependence(same, loop=op.label)
            for param, head in zip(op.params, heads, strict=True):
                self.values.define(param, head, point.threads)
            exits = self._region(op.body, point._replace(split=self._both(point.split, iterations)))
            again = [e for e in exits if target_of(e.exit) == (n.Continue, op.label)]
            out = [e for e in exits if target_of(e.exit) != (n.Continue, op.label)]
            way = self.decisions[Choice(id(op), "way-to-next-iteration")] = self._all(edge.split for edge in again)
            renewed = self._joined(op.params, again, way)
            arriving = [self._next_iteration(op, fact) for fact in renewed]
            new_heads = self._widened(op, heads, arriving) if again else heads
            # Every point in the body refers to `iterations`, whose tests are known only now.
            iterations.parts = (test, self._departures(out if again else ()))
            same = self.threads.meet(same, iterations.parts[1].same)
            if new_heads == heads and same is iterations.same:
                break
            heads = new_heads
        self._heads[op.label], self.iterations[op.label] = heads, iterations
        self.decisions[Choice(id(op), "iterations")] = iterations
        if isinstance(op, n.For) and point.threads:
            out.append(ExitEdge(n.Break(op.span, op.label, op.params), test, point, tuple(heads)))
        return self._arrive(op, [self._out_of(op, edge, iterations) for edge in out], point)

    def _range(self, op: n.For, point: ControlState) -> ControlDependence:
        """Defines the index, and gives the test that ends the loop."""
        prims = self.prims
        start, stop, step = (prims.unwrapped(self.values.of(x, point), x.type) for x in (op.start, op.stop, op.step))
        start, step = prims.small(start), prims.flat(step)
        # Bound the base of every index that the loop tests: the first, and each one step after an index that passed.
        low = min(start.low, stop.low - start.table.span + step.low) if step.low < 0 else start.low
        high = max(start.high, stop.top + step.high) if step.high > 0 else start.high
        moved = prims.add(start, prims.mul(step, prims.between(self.threads.block, 0, 1 << 65)))
        tested = prims.bounded(moved, low, high)
        same = step.same
        for relation, possible in (("lt", step.high > 0), ("gt", step.low < 0)):
            if possible:
                same = self.threads.meet(same, prims.compare(relation, tested, stop).same)
        low = min(start.low, stop.low + 1 - start.table.span) if step.low < 0 else start.low
        high = max(start.low, stop.top - 1, start.high if step.low < 0 else start.low) if step.high > 0 else start.high
        self.values.define(op.index, prims.stored(prims.bounded(moved, low, high), op.index.type), point.threads)
        return ControlDependence(same, branch=op)

    def _next_iteration(self, op: n.Loop | n.For, fact: Fact) -> Fact:
        """Forgets the subsets that the loop makes, since the next iteration's have other members."""
        if not (stale := self.values.subsets.made_in.get(op.label, 0)):
            return fact
        same = self.threads.equivalence(fact.base_same.partition, fact.base_same.subsets & ~stale)
        return self.prims.weakened(fact, same)

    def _widened(self, op: n.Loop | n.For, heads: list[Fact], arriving: list[Fact]) -> list[Fact]:
        """Widens `heads` to cover `arriving`. A bound that moves jumps to one of a few thresholds, so this ends."""
        widened = []
        for param, old, other in zip(op.params, heads, arriving, strict=True):
            scalar = param.type
            new = self.prims.stored(self.prims.either(old, other, self.threads.block), scalar)
            low = new.low if new.low >= old.low else 0 if new.low >= 0 else scalar.lowest
            threshold = 4 * SIZE_LIMIT if isinstance(op, n.Loop) and new.high <= 4 * SIZE_LIMIT else scalar.highest
            high = new.high if new.high <= old.high else min(threshold, scalar.highest)
            widened.append(self.prims.bounded(new, low, high))
        return widened

    def _out_of(self, op: n.Loop | n.For, edge: ExitEdge, iterations: ControlDependence) -> ExitEdge:
        """Weakens the values that the loop computes, since threads may leave it in different iterations."""

        def carried(operand: Operand, fact: Fact) -> Fact:
            varies = isinstance(operand, Value) and op.label in self.values.definitions.loops.get(operand, ())
            return self.prims.weakened(fact, iterations.same) if varies else fact

        facts = tuple(map(carried, operands_of(edge.exit), edge.facts))
        point = self.points[id(op)]._replace(threads=edge.point.threads)
        return ExitEdge(edge.exit, self._both(iterations, edge.split), point, facts)
