"""Computes a Python float in f32 where it goes straight into one, and only its last few bits can differ.

The front end computes every Python float in f64, and marks each conversion to a narrower float as `relaxed`. This pass
looks at what such a conversion is given. If that is made only of constants, integers, products, quotients and choices
among them, the same operations are done in f32 as well. Lowering then removes the f64 ones, unless they are still read.

Anything else keeps its f64. A sum can cancel, a function such as `sin` can magnify an error, a product that a loop
carries gathers one rounding in each iteration, and a long product can leave the range of f32 on its way.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import ParallelLabel
from lanewise.ir.evaluate import fold
from lanewise.ir.reachability import reachable
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import f32, f64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.ir.walk import operands_of, regions_of, results_of

_MAX_ROUNDINGS = 8
_F32_EXPONENTS = (-126, 127)
_SMALL = 1 << 22
"""A constant below this cannot cancel an integer that is too large for an f32 to hold exactly."""
_CHOICES = ("select", "min", "max", "fmin", "fmax", "neg", "abs")
"""These give the magnitude of one of their arguments, so they round nothing."""
_MOVES = ("broadcast", "shuffle", "shuffle_xor", "shuffle_up", "shuffle_down")


@dataclass(frozen=True)
class _Estimate:
    """How well f32 would do for a value. Zeros, infinities and NaNs are the same in both types, and do not count."""

    low: float
    high: float
    """With `low`, bounds the base-2 logarithm of the magnitude."""
    roundings: int

    @property
    def is_in_range(self) -> bool:
        return _F32_EXPONENTS[0] <= self.low and self.high <= _F32_EXPONENTS[1]


def narrow_roundings(body: n.Region) -> n.Region:
    graph = _DataFlow(body)
    estimates = _Estimates(graph)
    rounded = [op.args[0] for op in graph.arithmetic.values() if op.relaxed and estimates.of(op.args[0])]
    return _TwinMaker(graph, graph.with_sources(rounded)).region(body, ())


class _DataFlow:
    def __init__(self, body: n.Region) -> None:
        self.sources: defaultdict[Value, list[Operand]] = defaultdict(list)
        """What a value is computed from or chosen among. A branch's result and a loop's parameter are choices too."""
        self.arithmetic: dict[Value, n.Prim] = {}
        """Those of `sources` that are no choices."""
        self.in_order: list[Value] = []
        self._targets: dict[n.Label, n.Loop | n.For | n.Scope] = {}
        self._region(body, ())

    def with_sources(self, operands: Iterable[Operand], *, only_choices: bool = False) -> set[Value]:
        """The f64 values among `operands`, and all those that they are made from."""
        ends = self.arithmetic if only_choices else {}
        return reachable(
            _doubles(operands), lambda value: () if value in ends else _doubles(self.sources.get(value, ()))
        )

    def receivers(self, exit: n.Exit, yields: Sequence[Value]) -> Sequence[Value]:
        """Empty where the exit's values go to something that has a fixed form."""
        if isinstance(exit, n.Break | n.Continue | n.Leave) and (target := self._targets.get(exit.label)):
            return target.params if isinstance(exit, n.Continue) and not isinstance(target, n.Scope) else target.results
        return yields if isinstance(exit, n.Yield) else ()

    def _pass(self, receivers: Sequence[Value], operands: Sequence[Operand]) -> None:
        for receiver, operand in zip(receivers, operands, strict=False):
            self.sources[receiver].append(operand)

    def _region(self, region: n.Region, yields: Sequence[Value], *, is_fixed: bool = False) -> None:
        for op in region.ops:
            is_parallel = isinstance(op, n.For) and isinstance(op.label, ParallelLabel)
            if isinstance(op, n.Prim):
                self.sources[op.result] = list(op.args)
                if op.op not in _CHOICES:
                    self.arithmetic[op.result] = op
            elif isinstance(op, n.Collective) and (op.op in _MOVES or op.operator in ("min", "max")):
                self._pass(op.results, op.args)
            elif isinstance(op, n.Loop | n.For | n.Scope) and not is_parallel and not is_fixed:
                self._targets[op.label] = op
                if not isinstance(op, n.Scope):
                    self._pass(op.params, op.inits)
                if isinstance(op, n.For):
                    # Each result is its parameter's last value, so the two have one type.
                    self._pass((*op.params, *op.results), (*op.results, *op.params))
            for inner in regions_of(op):
                self._region(inner, op.results if isinstance(op, n.If) else (), is_fixed=is_parallel)
            self.in_order += (result for result in results_of(op) if result.type is f64)
        self._pass(self.receivers(region.exit, yields), operands_of(region.exit))


class _Estimates:
    """Goes in program order. Arithmetic around a loop thus meets a value with no estimate yet, and gets none."""

    def __init__(self, graph: _DataFlow) -> None:
        self.graph = graph
        self.known: dict[Value, _Estimate | None] = {}
        for value in graph.in_order:
            self.known[value] = self._of_prim(graph.arithmetic[value]) if value in graph.arithmetic else self.of(value)

    def of(self, operand: Operand) -> _Estimate | None:
        """None if f32 would not do."""
        if isinstance(operand, Constant):
            exponent = math.log2(abs(operand.value)) if 0 < abs(operand.value) < math.inf else 0
            return _Estimate(exponent, exponent, 0)
        graph = self.graph
        if operand in self.known or operand in graph.arithmetic:
            return self.known.get(operand)
        if all(isinstance(each, Constant) or each in self.known for each in graph.sources.get(operand, [operand])):
            return _widest([self.of(each) for each in graph.sources[operand] if each.type is f64])
        # It is chosen around a loop, or comes from where this pass cannot look.
        chosen = graph.with_sources([operand], only_choices=True)
        if not chosen <= graph.sources.keys():
            return None
        given = [
            each for value in chosen - graph.arithmetic.keys() for each in graph.sources[value] if each.type is f64
        ]
        return _widest([self.of(each) for each in given if isinstance(each, Constant) or each in graph.arithmetic])

    def _of_prim(self, op: n.Prim) -> _Estimate | None:
        if op.op == "convert":
            return None if op.args[0].type.is_float else _Estimate(0, op.args[0].type.highest.bit_length(), 0)
        parts = [self.of(arg) for arg in op.args if arg.type is f64]
        found = [part for part in parts if part is not None and part.is_in_range]
        if not found or len(found) < len(op.args):
            return None
        a, b, roundings = found[0], found[-1], 1 + sum(part.roundings for part in found)
        match op.op, sorted(op.args, key=self._is_integer):
            case _ if roundings > _MAX_ROUNDINGS:
                return None
            case "mul", _:
                return _Estimate(a.low + b.low, a.high + b.high, roundings)
            case "div", _:
                return _Estimate(a.low - b.high, a.high - b.low, roundings)
            case "sqrt" | "rsqrt" | "rcp", [only] if self._is_integer(only):
                return _Estimate(-a.high, a.high, roundings)
            case "add" | "sub", [Constant(value=small), other] if self._is_integer(other) and _is_small(small):
                return _Estimate(-8, max(a.high, b.high) + 1, roundings)
        return None

    def _is_integer(self, operand: Operand) -> bool:
        prim = self.graph.arithmetic.get(operand) if isinstance(operand, Value) else None
        return prim is not None and prim.op == "convert" and not prim.args[0].type.is_float


def _is_small(number: float) -> bool:
    """With an integer, as in `i + 0.5`, f32 then gives the same sum as f64 does once it is rounded."""
    return abs(number) < _SMALL and (number * 256).is_integer() and constant(f32, number).value == number


def _doubles(operands: Iterable[Operand]) -> list[Value]:
    return [each for each in operands if isinstance(each, Value) and each.type is f64]


def _widest(parts: Sequence[_Estimate | None]) -> _Estimate | None:
    found = [part for part in parts if part is not None]
    if not found or len(found) < len(parts):
        return None
    return _Estimate(min(p.low for p in found), max(p.high for p in found), max(p.roundings for p in found))


class _TwinMaker:
    """Gives each `narrowed` value an f32 twin, and has the relaxed conversions read that."""

    def __init__(self, graph: _DataFlow, narrowed: set[Value]) -> None:
        self.graph = graph
        self.twins = {value: Value(f32, value.name) for value in narrowed}

    def twin(self, operand: Operand) -> Operand:
        if isinstance(operand, Constant):
            return fold("convert", [operand], f32) if operand.type is f64 else operand
        return self.twins.get(operand, operand)

    def defined(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self.twins[value] for value in values if value in self.twins)

    def passed(self, operands: Sequence[Operand], receivers: Sequence[Value]) -> tuple[Operand, ...]:
        pairs = zip(operands, receivers, strict=False)
        return tuple(self.twin(operand) for operand, receiver in pairs if receiver in self.twins)

    def region(self, region: n.Region, yields: Sequence[Value]) -> n.Region:
        exit = region.exit
        if not isinstance(exit, n.Return | n.Unreachable):
            exit = replace(exit, values=exit.values + self.passed(exit.values, self.graph.receivers(exit, yields)))
        return n.Region(tuple(made for op in region.ops for made in self.ops(op)), exit)

    def ops(self, op: n.Op) -> list[n.Op]:
        if isinstance(op, n.Prim):
            args = tuple(map(self.twin, op.args))
            if op.relaxed:
                return [replace(op, args=args, relaxed=False)]
            return [op, *(replace(op, result=twin, args=args) for twin in self.defined([op.result]))]
        if isinstance(op, n.Collective) and (twins := self.defined(op.results)):
            return [op, replace(op, results=twins, args=self.passed(op.args, op.results))]
        yields = op.results if isinstance(op, n.If) else ()
        op = map_regions(op, lambda inner: self.region(inner, yields))
        if isinstance(op, n.Loop | n.For):
            op = replace(
                op, params=op.params + self.defined(op.params), inits=op.inits + self.passed(op.inits, op.params)
            )
        if isinstance(op, n.If | n.Loop | n.For | n.Scope):
            op = replace(op, results=op.results + self.defined(op.results))
        return [op]
