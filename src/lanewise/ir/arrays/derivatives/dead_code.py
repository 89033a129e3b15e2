"""Dead code elimination for the array IR. An effect within a map or a fold counts only if its result is used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeVar

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.code import AnyOp
from lanewise.ir.arrays.derivatives.nodes import shape_of
from lanewise.ir.reachability import reachable
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import operands_of, params_of, regions_of, results_of

Item = TypeVar("Item")
Receivers = dict[tuple[type, n.Label], Sequence[Value]]
"""For each kind of jump to each label, the values that it sets."""
_EFFECTS = (n.Check, n.Print, n.Store, n.Clear, a.Require)
_ROOT: Hashable = 0


def without_dead_code(region: n.Region) -> n.Region:
    """Every value must be defined only once, and no jump may leave `region`."""
    graph = _Liveness()
    graph.region(region, _ROOT, _ROOT, [_ROOT] * len(operands_of(region.exit)))
    live = reachable([_ROOT], lambda key: graph.needs.get(key, ()))
    return _Remover(live, graph.receivers).region(region, None)


def receivers_of(op: AnyOp) -> Receivers:
    match op:
        case n.Scope():
            return {(n.Leave, op.label): op.results}
        case n.Loop() | n.For():
            return {(n.Break, op.label): op.results, (n.Continue, op.label): op.params}
    return {}


def yielded_to(op: AnyOp) -> Sequence[Value]:
    """For each value that the regions of a branch or a map yield, the result that it goes into."""
    if not isinstance(op, a.Map):
        return results_of(op)
    groups = a.by_result(op.results, operands_of(op.body.exit))
    return [result for result, group in zip(op.results, groups, strict=True) for _ in group]


class _Liveness:
    """A graph from each value, and the `id` of each operation, to what it keeps alive."""

    def __init__(self) -> None:
        self.needs: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.receivers: Receivers = {}
        self.owners: dict[n.Label, int] = {}
        self.targets: set[Operand] = set()

    def flow(self, into: Iterable[Hashable], operands: Iterable[Operand]) -> None:
        for key, operand in zip(into, operands, strict=True):
            self.needs[key].append(operand)

    def region(self, region: n.Region, owner: Hashable, effects: Hashable, yields: Sequence[Hashable]) -> None:
        for op in region.ops:
            self.op(op, owner, effects)
        if isinstance(exit := region.exit, n.Break | n.Continue | n.Leave):
            self.needs[self.owners[exit.label]].append(owner)
            self.flow(self.receivers[type(exit), exit.label], exit.values)
        elif isinstance(exit, n.Yield):
            self.flow(yields, exit.values)

    def op(self, op: AnyOp, owner: Hashable, effects: Hashable) -> None:
        key, reads, needs = id(op), operands_of(op), self.needs
        for value in (*results_of(op), *params_of(op)):
            needs[value] += [key, *shape_of(value)]
        match op:
            case a.Write():
                needs[op.target if op.target in self.targets else _ROOT].append(key)
            case n.If():
                self.region(op.then, key, effects, op.results)
                self.region(op.otherwise, key, effects, op.results)
            case n.Loop() | n.For() | n.Scope():
                self.receivers |= receivers_of(op)
                self.owners[op.label] = key
                self.region(op.body, key, effects, ())
                if not isinstance(op, n.Scope):
                    reads = reads[: len(reads) - len(op.inits)]
                    self.flow(op.params, op.inits)
                if isinstance(op, n.For):
                    self.flow([*op.params, *op.results], [*op.results, *op.params])
            case a.Map():
                self.region(op.body, key, key, yielded_to(op))
            case a.Scatter():
                self.targets.update(op.params)
                self.flow([*op.results, *op.params], [*op.params, *op.arrays])
                self.region(op.body, key, key if op.results else effects, ())
                reads = (op.length,)
            case _:
                needs[key] += results_of(op)
                for region in regions_of(op):
                    self.region(region, key, key, [key] * len(operands_of(region.exit)))
                if isinstance(op, _EFFECTS) or (isinstance(op, a.Launch) and not op.results):
                    needs[effects].append(key)
        needs[key] += [owner, *reads]


class _Remover:
    def __init__(self, live: set[Hashable], receivers: Receivers) -> None:
        self.live, self.receivers = live, receivers

    def kept(self, items: Sequence[Item], receivers: Sequence[Value]) -> tuple[Item, ...]:
        return tuple(compress(items, (value in self.live for value in receivers)))

    def region(self, region: n.Region, yields: Sequence[Value] | None) -> n.Region:
        exit = region.exit
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            exit = replace(exit, values=self.kept(exit.values, self.receivers[type(exit), exit.label]))
        elif isinstance(exit, n.Yield) and yields is not None:
            exit = replace(exit, values=self.kept(exit.values, yields))
        return n.Region(tuple(self.op(op) for op in region.ops if id(op) in self.live), exit)

    def op(self, op: AnyOp) -> AnyOp:
        if not isinstance(op, n.If | n.Loop | n.For | n.Scope | a.Map | a.Scatter):
            return map_regions(op, lambda region: self.region(region, None))
        new: AnyOp = op
        new = map_regions(new, lambda region: self.region(region, yielded_to(op)))
        if isinstance(op, n.Loop | n.For):
            new = replace(new, params=self.kept(op.params, op.params), inits=self.kept(op.inits, op.params))
        elif isinstance(op, a.Scatter):
            new = replace(new, params=self.kept(op.params, op.results), arrays=self.kept(op.arrays, op.results))
        return replace(new, results=self.kept(op.results, op.results))
