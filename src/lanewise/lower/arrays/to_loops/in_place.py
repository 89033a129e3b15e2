"""Finds where an array's memory may be reused, so that an update costs only what it touches.

A `Scatter` consumes its arrays: it overwrites one that is dead, and copies any other first. An array is dead if no
live value may still read its memory, as a row of it, a map that is fused later, or the result of a branch may.

A parameter of a loop, or a result of a branch, that is consumed must own its memory. So each edge that passes it an
array consumes that array in turn. These are Futhark's rules for uniqueness, inferred, with a copy in place of an error.

If every edge passes the same memory, the join needs no value at run time. A loop of scalar updates is then a plain
sequential loop, which one thread can run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set
from functools import cached_property

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.exits import ExitTarget, end_of, target_of
from lanewise.ir.reachability import reachable
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import defined_in, exits_in, operands_of, params_of, regions_of, results_of, walk

Use = tuple[int, int]
"""The `id` of an operation or an exit, and a position among the arrays, initial values or values that it passes."""
_Joins = n.If | n.Scope | n.Loop | n.For


def free_arrays(body: n.Region, params: Iterable[Value] = ()) -> list[Operand]:
    """The arrays that `body` reads from around it."""
    own = defined_in(body.ops).union(params)
    read = (operand for part in (*walk(body), *exits_in(body)) for operand in operands_of(part))
    return [it for it in dict.fromkeys(read) if isinstance(it, Value) and a.is_array(it) and it not in own]


class Reuse:
    def __init__(self, body: n.Region, stored: Set[Value]) -> None:
        self.dead: set[Use] = set()
        """The consuming uses after which nothing reads the array's memory."""
        self.snapshots: dict[Use, list[Operand]] = {}
        """For a scatter's dead array, the arrays that the body reads and that may read that array's memory."""
        self.same_as: dict[Value, Operand] = {}
        """For a result of a join, the array whose memory it always is."""
        self.stationary: set[Value] = set()
        """The parameters of loops that keep their memory from one iteration to the next."""
        self._stored = stored
        self._edges: defaultdict[Operand, list[tuple[Use, Operand]]] = defaultdict(list)
        self._reads: dict[Hashable, list[Hashable]] = {}
        """For each array, the arrays and the memory that reading it may read."""
        self._views: set[Operand] = set()
        self._targets: list[Operand] = []
        self._scan(body, {}, is_nested=False)
        if self._targets:
            for receiver, edges in self._edges.items():
                if receiver not in self.consumed:
                    self._reads[receiver] = [self._memory(array) for _, array in edges]
            self._live_before(body, {(n.Yield, None): frozenset()}, {})
            self._origins: dict[Operand, Operand] = {}
            """For each array that surely owns its memory, an earlier one that had the same, or else itself."""
            self._order: dict[Operand, int] = {}
            self._trace(body)

    @cached_property
    def consumed(self) -> Set[Operand]:
        return reachable(self._targets, lambda array: [source for _, source in self._edges.get(array, ())])

    def _memory(self, array: Operand) -> Hashable:
        """A map or a row crosses a join as a copy, which reads nothing else."""
        return ("copy", array) if array in self._views else array

    def _scan(self, region: n.Region, receivers: dict[ExitTarget, Sequence[Value]], *, is_nested: bool) -> None:
        for op in a.ops_in(region):
            if isinstance(op, n.Leaf):
                continue
            inner = dict(receivers) if isinstance(op, _Joins) else {}
            if isinstance(op, _Joins):
                inner[end_of(op)] = op.params if isinstance(op, n.For) else op.results
            if isinstance(op, n.Loop | n.For):
                inner[n.Continue, op.label] = op.params
                self._pass(op, op.params, op.inits)
            if isinstance(op, n.For):
                self._pass(op.label, op.results, op.params)
            elif isinstance(op, a.Scatter):
                self._targets += op.arrays
            elif isinstance(op, a.Index) and op.field is None:
                self._views.add(op.result)
                self._reads[op.result] = [op.array]
            elif isinstance(op, a.Map):
                # Within another map there may be no memory for it, and then it is fused after all.
                sources = [] if op.index in self._stored and not is_nested else free_arrays(op.body)
                self._views.update(op.results)
                self._reads.update({result: [("copy", result), *sources] for result in op.results})
            for body in regions_of(a.as_op(op)):
                self._scan(body, inner, is_nested=is_nested or not isinstance(op, _Joins))
        self._pass(region.exit, receivers.get(target_of(region.exit), ()), operands_of(region.exit))

    def _pass(self, by: object, receivers: Sequence[Value], operands: Sequence[Operand]) -> None:
        for position, (receiver, operand) in enumerate(zip(receivers, operands, strict=False)):
            if a.is_array(receiver):
                self._edges[receiver].append(((id(by), position), operand))

    def _may_read(self, readers: Iterable[Hashable], array: Operand) -> bool:
        return self._memory(array) in reachable(readers, lambda reader: self._reads.get(reader, ()))

    def _consume(self, by: object, operands: Sequence[Operand], positions: Iterable[int], live: Set[Operand]) -> None:
        for position in positions:
            others = (self._memory(it) for k, it in enumerate(operands) if k != position and a.is_array(it))
            if not self._may_read([*live, *others], operands[position]):
                self.dead.add((id(by), position))

    def _owning(self, receivers: Sequence[Value]) -> list[int]:
        return [position for position, receiver in enumerate(receivers) if receiver in self.consumed]

    def _live_before(
        self, region: n.Region, after: dict[ExitTarget, Set[Operand]], receivers: dict[ExitTarget, Sequence[Value]]
    ) -> set[Operand]:
        """A backward liveness analysis. `after` has the arrays that are live at the target of each exit."""
        exit = region.exit
        live = set(after.get(target_of(exit), ()))
        self._consume(exit, operands_of(exit), self._owning(receivers.get(target_of(exit), ())), live)
        live.update(filter(a.is_array, operands_of(exit)))
        for op in reversed(a.ops_in(region)):
            if isinstance(op, n.Leaf):
                continue
            plain = a.as_op(op)
            is_unused = isinstance(op, a.Map) and live.isdisjoint(op.results)
            live.difference_update(results_of(plain))
            if isinstance(op, n.If | n.Scope):
                inner = after | {end_of(op): frozenset(live)}, receivers | {end_of(op): op.results}
                live = set().union(*(self._live_before(side, *inner) for side in regions_of(op)))
            elif isinstance(op, n.Loop | n.For):
                ends = op.params if isinstance(op, n.For) else op.results
                targets = receivers | {end_of(op): ends, (n.Continue, op.label): op.params}
                # What an exit to an outer target needs is live in every iteration.
                outer = (after.get(target_of(it), ()) for it in exits_in(op.body) if not isinstance(it, n.Yield))
                always = live.union(free_arrays(op.body, op.params), *outer)
                self._live_before(op.body, after | {end_of(op): live, (n.Continue, op.label): always}, targets)
                self._consume(op, op.inits, self._owning(op.params), always)
                live = always
            elif not is_unused:
                free = [array for body in regions_of(plain) for array in free_arrays(body, params_of(plain))]
                if isinstance(op, a.Scatter):
                    self._consume(op, op.arrays, [k for k, it in enumerate(op.arrays) if it not in free], live)
                    for k, array in enumerate(op.arrays):
                        self.snapshots[id(op), k] = [it for it in free if self._may_read([it], array)]
                for body in regions_of(plain):
                    self._live_before(body, {(n.Yield, None): frozenset(free)}, {})
                live.update(free)
            live.update(filter(a.is_array, operands_of(plain)))
        return live

    def _origin(self, array: Operand) -> Operand | None:
        while (earlier := self._origins.get(array)) is not None and earlier is not array:
            array = earlier
        return earlier

    def _moved(self, use: Use, array: Operand) -> Operand | None:
        return self._origin(array) if use in self.dead else None

    def _trace(self, region: n.Region) -> None:
        for op in a.ops_in(region):
            if isinstance(op, n.Leaf):
                continue
            plain, start = a.as_op(op), len(self._order)
            for param in self.consumed & set(params_of(plain)):
                self._define(param, param)
            for body in regions_of(plain):
                self._trace(body)
            if isinstance(op, n.Loop | n.For):
                self._trace_loop(op)
            for k, result in enumerate(results_of(plain)):
                if isinstance(op, a.Scatter):
                    self._define(result, self._moved((id(op), k), op.arrays[k]) or result)
                elif isinstance(op, a.Scan | a.Filter | a.Empty | a.Launch | a.Sort):
                    self._define(result, result)
                elif isinstance(op, n.For) and op.params[k] in self.stationary:
                    self._define(result, op.params[k])
                elif isinstance(op, _Joins) and a.is_array(result):
                    self._trace_join(op, result, start)

    def _define(self, array: Operand, origin: Operand) -> None:
        self._origins[array], self._order[array] = origin, len(self._order)

    def _trace_loop(self, op: n.Loop | n.For) -> None:
        for param in op.params:
            if param in self.consumed:
                first, *later = (self._moved(*edge) for edge in self._edges[param])
                if all(origin is param for origin in later):
                    self.stationary.add(param)
                    self._origins[param] = first or param

    def _trace_join(self, op: _Joins, result: Value, start: int) -> None:
        owns = result in self.consumed
        found = {self._moved(use, array) if owns else self._origin(array) for use, array in self._edges[result]}
        origin = found.pop() if len(found) == 1 and not isinstance(op, n.For) else None
        if origin and (self._order[origin] < start or (origin in self.stationary and origin in params_of(op))):
            self.same_as[result] = origin
            self._define(result, origin)
        elif owns:
            self._define(result, result)
