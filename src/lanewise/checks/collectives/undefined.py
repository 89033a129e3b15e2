"""Follows the undefined values that shuffles read from absent lanes, and finds where one is used.

Arithmetic, variables, shuffles and broadcasts only pass such a value on. Anything else uses it: a test, an index, a
store, a vote. It is dropped where the tests on the way show that its source was a member (`guards`). A loop that
computes a shuffle's distance is followed one iteration at a time, so that a tree reduction is seen to leave the first
lane's total defined.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from lanewise.analysis.uniformity import Uniformity
from lanewise.checks.collectives.guards import AbsentSource, Guards, KnownValues
from lanewise.checks.collectives.sources import Members, Need, Read, exact_read, possible_reads
from lanewise.checks.findings import StrayRead
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes
from lanewise.ir.exits import end_of, target_of
from lanewise.ir.reachability import reachable
from lanewise.ir.types import boolean
from lanewise.ir.values import Constant, Operand, Subset, Value
from lanewise.ir.walk import operands_of, params_of, regions_of, walk

_MAX_PEELED = 66
"""Iterations of one loop: enough for a distance that counts through a warp, or doubles until it wraps."""
_MAX_PEELED_IN_ALL = 4096


class UndefinedUse(NamedTuple):
    shuffle: n.Collective
    read: StrayRead
    span: Span


_Undefined: TypeAlias = dict[AbsentSource, int]
"""For each cause, the threads in which it may make a value undefined."""


class _Edge(NamedTuple):
    """The threads that may take an exit, and for each value that they carry, what is undefined and what is known."""

    exit: n.Exit
    threads: int
    undefined: list[_Undefined]
    known: list[Lanes | None]


def undefined_uses(facts: Uniformity, shuffles: Mapping[int, Members]) -> list[UndefinedUse]:
    """`shuffles` has the members of each shuffle that may read an absent lane, by its `id`."""
    if not shuffles:
        return []
    walker = _Walker(facts, shuffles)
    walker.region(facts.kernel.body, facts.threads.everyone)
    return list(walker.uses.values())


class _Walker:
    def __init__(self, facts: Uniformity, shuffles: Mapping[int, Members]) -> None:
        self._facts, self._threads, self._shuffles = facts, facts.threads, shuffles
        self._known = KnownValues(facts)
        self._guards = Guards(facts, self._known)
        self._undefined: dict[Operand, _Undefined] = {}
        self._settled: dict[tuple[int, bool], AbsentSource] = {}
        self._peeled = 0
        self.uses: dict[tuple[int, bool], UndefinedUse] = {}

    def region(self, region: n.Region, threads: int) -> list[_Edge]:
        leaving: list[_Edge] = []
        for op in region.ops:
            if not (threads := threads & self._facts.point(op).threads):
                return leaving
            if not isinstance(op, n.If | n.Scope | n.Loop | n.For):
                self._step(op, threads)
                continue
            edges = self._enter(op, threads)
            leaving += [edge for edge in edges if target_of(edge.exit) != end_of(op)]
            threads = self._arrive(op.results, [edge for edge in edges if target_of(edge.exit) == end_of(op)])
        return [*leaving, self._edge(region.exit, region.exit, threads)] if threads else leaving

    def _edge(self, exit: n.Exit, at: n.Op | n.Exit, threads: int) -> _Edge:
        values = operands_of(exit)
        return _Edge(exit, threads, [self._at(x, at, threads) for x in values], list(map(self._known.of, values)))

    def _arrive(self, targets: Sequence[Value], edges: Sequence[_Edge]) -> int:
        for position, target in enumerate(targets):
            self._undefined[target] = _union(edge.undefined[position] for edge in edges)
            self._known.join(target, [(edge.threads, edge.known[position]) for edge in edges])
        return reduce(int.__or__, (edge.threads for edge in edges), 0)

    def _enter(self, op: n.If | n.Scope | n.Loop | n.For, threads: int) -> list[_Edge]:
        if isinstance(op, n.Scope):
            return self.region(op.body, threads)
        if isinstance(op, n.If):
            self._use([op.condition], op, threads)
            then, otherwise = (threads & self._known.may_be(op.condition, truth) for truth in (True, False))
            return self.region(op.then, then) + self.region(op.otherwise, otherwise)
        if isinstance(op, n.For):
            self._use([op.start, op.stop, op.step], op, threads)
        return self._loop(op, threads)

    def _loop(self, op: n.Loop | n.For, threads: int) -> list[_Edge]:
        leaving: list[_Edge] = []
        again = [self._edge(n.Continue(op.span, op.label, op.inits), op, threads)]
        for iteration in range(_MAX_PEELED if self._is_worth_peeling(op) else 0):
            threads = self._arrive(op.params, again)
            staying, done = self._known.begin_iteration(op, iteration)
            is_unknown = all(self._known.of(x) is None for x in params_of(op))
            if not threads or self._peeled > _MAX_PEELED_IN_ALL or is_unknown:
                break
            self._peeled += 1
            again = self._iteration(op, threads & staying, threads & done, leaving)
        seen: tuple[int, list[_Undefined]] | None = None
        while again:
            threads = self._arrive(op.params, again)
            if seen == (seen := (threads, [self._undefined[param] for param in op.params])):
                break
            self._known.forget(params_of(op))
            again += self._iteration(op, threads, threads, leaving)
        return leaving

    def _is_worth_peeling(self, loop: n.Loop | n.For) -> bool:
        """Whether it computes the distance of a shuffle, or is an innermost loop that has one and may be counted."""
        ops = list(walk(loop.body))
        distances = [op.lane for op in ops if isinstance(op, n.Collective) and op.lane]
        is_counted = isinstance(loop, n.Loop) or self._known.of(loop.stop) is not None
        if distances and is_counted and not any(isinstance(op, n.Loop | n.For) for op in ops):
            return True
        return not reachable(distances, self._inputs_of).isdisjoint(params_of(loop))

    def _inputs_of(self, value: Operand) -> Iterator[Operand]:
        if isinstance(value, Value):
            definitions = self._facts.definitions
            yield from (*definitions.prim(value)[1], *definitions.sources.get(value, ()))
            if isinstance(op := definitions.op.get(value), n.For) and value is op.index:
                yield from (op.start, op.step)

    def _iteration(self, op: n.Loop | n.For, threads: int, done: int, leaving: list[_Edge]) -> list[_Edge]:
        """Gives the edges to the next iteration, and adds the others to `leaving`. `done` may be past a range's end."""
        edges = [self._edge(n.Break(op.span, op.label, op.params), op, done)] if isinstance(op, n.For) and done else []
        # A cause's conditions are in terms of this iteration's values, so no later test can be compared with them.
        edges = [
            edge._replace(undefined=[self._unconditional(each) for each in edge.undefined])
            for edge in edges + self.region(op.body, threads)
        ]
        leaving += [edge for edge in edges if target_of(edge.exit) != (n.Continue, op.label)]
        return [edge for edge in edges if target_of(edge.exit) == (n.Continue, op.label)]

    def _step(self, op: n.Leaf | n.Collective, threads: int) -> None:
        if isinstance(op, n.Prim):
            self._known.compute(op)
            self._undefined[op.result] = self._prim(op, threads)
        elif isinstance(op, n.Collective) and op.lane is not None:
            self._use(operands_of(op)[len(op.args) :], op, threads)
            self._move(op, op.lane, threads)
        else:
            self._use(operands_of(op), op, threads)
            for body in regions_of(op):
                self.region(body, threads)
                self._use(operands_of(body.exit), body.exit, threads)

    def _prim(self, op: n.Prim, threads: int) -> _Undefined:
        args = [self._undefined.get(arg, {}) for arg in op.args]
        if not any(args):
            return {}
        if op.op == "select":
            sides = (self._given(side, op.args[0], truth) for side, truth in ((args[1], True), (args[2], False)))
            return _union([args[0], *sides])
        if op.op in ("and", "or") and op.result.type is boolean and not all(args):
            undefined, other = (args[0], op.args[1]) if args[0] else (args[1], op.args[0])
            return self._given(undefined, other, op.op == "and")
        return _union(args)

    def _move(self, op: n.Collective, lane: Operand, threads: int) -> None:
        members, moved = self._shuffles.get(id(op)), [self._at(arg, op, threads) for arg in op.args]
        reads = self._reads(op, lane, threads) if members or any(moved) else []
        absent: _Undefined = {}
        if members and not (op.op == "shuffle" and members.has_lane(lane, self._facts.point(op).assumed, op)):
            is_certain = self._known.of(lane) is not None
            for read in reads:
                for need in members.needs(read):
                    absent[AbsentSource(op, members, read, need, is_certain)] = self._threads.where(need.readers)
        for result, undefined in zip(op.results, moved, strict=True):
            passed_on = {cause: self._readers_of(some, reads) for cause, some in self._unconditional(undefined).items()}
            self._undefined[result] = _union([absent, passed_on])

    def _reads(self, op: n.Collective, lane: Operand, threads: int) -> list[Read]:
        facts, here, given = self._facts, self._threads.flags(threads), self._known.of(lane)
        width = facts.subsets.pattern(op.group).width
        if op.op == "broadcast":
            if given is not None and isinstance(op.group, Subset):
                given = self._lane_of_rank(op, op.group, given)
            choices = [np.array([number]) for number in range(width)] if given is None else [given]
            return [exact_read("shuffle", choice.astype(np.int64), width, here) for choice in choices]
        if given is not None:
            return [exact_read(op.op, given.astype(np.int64), width, here)]
        reads = [read._replace(readers=read.readers & here) for read in possible_reads(op.op, lane, op, width, facts)]
        return reads if op.op == "shuffle" else [*reads, Read(here, self._threads.ranks)]

    def _lane_of_rank(self, op: n.Collective, group: Subset, ranks: Lanes) -> Lanes | None:
        if isinstance(group.members, Constant):
            lanes = np.array([lane for lane in range(group.width) if int(group.members.value) >> lane & 1])
            return lanes.take(ranks, mode="wrap")
        is_first_lane = not ranks.any() and self._guards.has_no_gaps(Members(group, self._facts), op)
        return ranks if is_first_lane else None

    def _readers_of(self, some: int, reads: Iterable[Read]) -> int:
        flags = np.append(self._threads.flags(some), False)
        readers = (read.readers & flags.take(read.sources, mode="clip") for read in reads)
        return reduce(int.__or__, map(self._threads.where, readers), 0)

    def _unconditional(self, undefined: _Undefined) -> _Undefined:
        """With one cause for each shuffle, which no test takes away."""
        found: list[_Undefined] = []
        for cause, threads in undefined.items():
            key = id(cause.shuffle), cause.is_certain
            if key not in self._settled:
                self._settled[key] = replace(cause, need=Need(cause.need.readers), origin=cause.example(threads))
            found.append({self._settled[key]: threads})
        return _union(found)

    def _given(self, undefined: _Undefined, condition: Operand, truth: bool) -> _Undefined:
        """What is left of `undefined` where `condition` is `truth`."""
        return self._left(undefined, self._known.may_be(condition, truth), [(condition, truth)])

    def _at(self, operand: Operand, at: n.Op | n.Exit, threads: int) -> _Undefined:
        return self._left(self._undefined.get(operand, {}), threads, self._facts.point(at).assumed or ())

    def _left(self, undefined: _Undefined, threads: int, assumed: Iterable[tuple[Operand, bool]]) -> _Undefined:
        return _union([{cause: self._guards.left(cause, some & threads, assumed) for cause, some in undefined.items()}])

    def _use(self, operands: Iterable[Operand], at: n.Op | n.Exit, threads: int) -> None:
        for operand in operands:
            for cause, some in self._at(operand, at, threads).items():
                use = UndefinedUse(cause.shuffle, cause.example(some), at.span)
                self.uses.setdefault((id(cause.shuffle), cause.is_certain), use)


def _union(parts: Iterable[_Undefined]) -> _Undefined:
    found: _Undefined = {}
    for part in parts:
        found |= {cause: found.get(cause, 0) | threads for cause, threads in part.items() if threads}
    return found
