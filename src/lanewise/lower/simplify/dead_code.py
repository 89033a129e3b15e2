"""Dead code elimination: removes the operations, results and loop variables on which no effect depends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeVar

from lanewise.ir import nodes as n
from lanewise.ir.effects import is_pure
from lanewise.ir.reachability import reachable
from lanewise.ir.values import Value
from lanewise.ir.walk import operands_of, results_of

Item = TypeVar("Item")
_KERNEL = 0
"""Stands for the kernel itself, as `id(op)` stands for an operation."""


def remove_dead_code(body: n.Region) -> n.Region:
    graph = _Liveness()
    graph.region(body, _KERNEL, ())
    return _Remover(reachable([_KERNEL], lambda key: graph.needs.get(key, ())), graph.targets).region(body, ())


class _Liveness:
    """A graph from each value and operation to those that it keeps alive."""

    def __init__(self) -> None:
        self.needs: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.targets: dict[n.Label, n.Loop | n.For | n.Scope] = {}

    def flow(self, into: Sequence[Value], operands: Sequence[object]) -> None:
        for value, operand in zip(into, operands, strict=True):
            if type(operand) is Value:
                self.needs[value].append(operand)

    def region(self, region: n.Region, owner: int, yields: Sequence[Value]) -> None:
        for op in region.ops:
            if type(op) is n.Prim:
                self.needs[op.result] += [owner, *(arg for arg in op.args if type(arg) is Value)]
            else:
                self.op(op, owner)
        match exit := region.exit:
            case n.Yield():
                self.flow(yields, exit.values)
            case n.Return():
                self.needs[_KERNEL].append(owner)
            case n.Break() | n.Continue() | n.Leave():
                self.needs[id(self.targets[exit.label])].append(owner)
                self.flow(_receivers(exit, self.targets), exit.values)

    def op(self, op: n.Op, owner: int) -> None:
        key, reads = id(op), operands_of(op)
        for result in results_of(op):
            self.needs[result].append(key)
        if not is_pure(op):
            self.needs[_KERNEL].append(key)
        match op:
            case n.If():
                self.region(op.then, key, op.results)
                self.region(op.otherwise, key, op.results)
            case n.Loop() | n.For() | n.Scope():
                self.targets[op.label] = op
                self.region(op.body, key, ())
                if not isinstance(op, n.Scope):
                    reads = reads[: len(reads) - len(op.inits)]
                    self.flow(op.params, op.inits)
                if isinstance(op, n.For):
                    self.flow(op.params, op.results)
                    self.flow(op.results, op.params)
            case n.Collective(operator=n.Operator(body=body)):
                self.region(body, key, op.results)
                self.needs[key] += op.results
        self.needs[key] += [owner, *(operand for operand in reads if type(operand) is Value)]


def _receivers(
    exit: n.Break | n.Continue | n.Leave, targets: dict[n.Label, n.Loop | n.For | n.Scope]
) -> Sequence[Value]:
    target = targets[exit.label]
    return target.params if isinstance(exit, n.Continue) and not isinstance(target, n.Scope) else target.results


class _Remover:
    def __init__(self, live: set[Hashable], targets: dict[n.Label, n.Loop | n.For | n.Scope]) -> None:
        self.live = live
        self.targets = targets

    def kept(self, items: Sequence[Item], receivers: Sequence[Value]) -> tuple[Item, ...]:
        return tuple(compress(items, (value in self.live for value in receivers)))

    def region(self, region: n.Region, yields: Sequence[Value]) -> n.Region:
        ops: list[n.Op] = []
        for op in region.ops:
            if type(op) is n.Prim:
                if op.result in self.live:
                    ops.append(op)
            elif id(op) in self.live:
                ops.append(self.op(op))
        match exit := region.exit:
            case n.Yield():
                exit = n.Yield(exit.span, self.kept(exit.values, yields))
            case n.Break() | n.Continue() | n.Leave():
                exit = replace(exit, values=self.kept(exit.values, _receivers(exit, self.targets)))
        return n.Region(tuple(ops), exit)

    def op(self, op: n.Op) -> n.Op:
        match op:
            case n.If():
                then, otherwise = self.region(op.then, op.results), self.region(op.otherwise, op.results)
                return n.If(op.span, self.kept(op.results, op.results), op.condition, then, otherwise)
            case n.Scope():
                return n.Scope(op.span, self.kept(op.results, op.results), op.label, self.region(op.body, ()))
            case n.Loop() | n.For():
                params, inits = self.kept(op.params, op.params), self.kept(op.inits, op.params)
                results, body = self.kept(op.results, op.results), self.region(op.body, ())
                return replace(op, results=results, params=params, inits=inits, body=body)
            case n.Collective(operator=n.Operator(params, body)):
                return replace(op, operator=n.Operator(params, self.region(body, op.results)))
        return op
