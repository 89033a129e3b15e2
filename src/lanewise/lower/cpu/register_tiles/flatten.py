"""Turns the body of a loop over a register tile into straight-line code, with the tile's elements as values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import simplified
from lanewise.ir.effects import written_by
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.rewrite import Node, clone, map_operands
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import constant_range, operands_of, results_of, walk

_MAX_STEPS = 8000


class FlatBody:
    """Inner loops are unrolled, and `ops` neither read nor write the local arrays that the loop writes."""

    def __init__(self, loop: n.For) -> None:
        self.ops: list[n.Op] = []
        self.initial: dict[n.Place, Value] = {}
        """The elements that an iteration reads before it writes them, and the value that stands for each."""
        self.final: dict[n.Place, Operand] = {}
        """What an iteration leaves in each element that it writes."""
        self.written = {buffer for op in walk(loop.body) for buffer in written_by(op)}
        self._values: dict[Value, Operand] = {}
        self._known: dict[Hashable, Value] = {}
        self._steps = 0

    @staticmethod
    def of(loop: n.For) -> FlatBody | None:
        """None if the loop carries values, or has any effect besides on local arrays and checks."""
        body = FlatBody(loop)
        is_local = all(buffer.space == "local" for buffer in body.written)
        return body if is_local and not loop.params and body._iteration(loop) is not None else None

    def _current(self, op: Node) -> Node:
        return map_operands(op, lambda value: self._values.get(value, value))

    def _iteration(self, loop: n.For) -> Sequence[Operand] | None:
        """Appends one iteration, and returns what it carries to the next."""
        self._steps += len(loop.body.ops) + 1
        exit = loop.body.exit
        if self._steps > _MAX_STEPS or not (isinstance(exit, n.Continue) and exit.label is loop.label):
            return None
        return self._current(exit).values if all(self._add(self._current(op)) for op in loop.body.ops) else None

    def _add(self, op: n.Op) -> bool:
        match op:
            case n.Prim():
                known = simplified(op.op, op.args, op.result.type)
                self._values[op.result] = known or self._numbered(op, (op.op, op.args, op.result.type, op.exact))
            case n.Load(place=place) | n.Store(place=place) if place.buffer in self.written:
                if place.guard != TRUE or not all(isinstance(index, Constant) for index in place.indices):
                    return False
                if isinstance(op, n.Store):
                    self.final[place] = op.value
                else:
                    known = self.final.get(place) or self.initial.setdefault(place, Value(op.result.type))
                    self._values[op.result] = known
            case n.Load():
                self._values[op.result] = self._numbered(op, op.place)
            case n.Check():
                self._values[op.result] = self._numbered(op, op.conditions)
            case n.If() if not jumps_out_of(op) and all(map(self._only_reads, (op.then, op.otherwise))):
                copy = clone(n.Region((op,), n.Yield(op.span, op.results)), self._captured(op))
                self.ops += copy.ops
                self._values.update(zip(op.results, operands_of(copy.exit), strict=True))
            case n.For() if (indices := constant_range(op)) is not None:
                carried: Sequence[Operand] | None = op.inits
                for index in indices:
                    self._values[op.index] = Constant(op.index.type, index)
                    self._values.update(zip(op.params, carried or (), strict=True))
                    if (carried := self._iteration(op)) is None:
                        return False
                self._values.update(zip(op.results, carried or (), strict=True))
            case _:
                return False
        return True

    def _numbered(self, op: n.Prim | n.Load | n.Check, key: Hashable) -> Value:
        if key not in self._known:
            self._known[key] = Value(op.result.type, op.result.name)
            self.ops.append(replace(op, result=self._known[key]))
        return self._known[key]

    def _only_reads(self, region: n.Region) -> bool:
        self._steps += len(ops := list(walk(region)))
        reads = (op.place.buffer for op in ops if isinstance(op, n.Load))
        return all(isinstance(op, n.Prim | n.Load | n.Check | n.If) for op in ops) and self.written.isdisjoint(reads)

    def _captured(self, op: n.If) -> dict[Value, Operand]:
        return {value: self._values[value] for value in inputs_of(op) if value in self._values}


def inputs_of(op: n.Op) -> list[Value]:
    """The values from outside that `op` and its regions read."""
    nodes: list[n.Op | n.Exit] = [op]
    if isinstance(op, n.If):
        inner = list(walk(n.Region((op,), n.Yield(op.span))))
        nodes = [
            *inner,
            *(side.exit for each in inner if isinstance(each, n.If) for side in (each.then, each.otherwise)),
        ]
        defined = {result for each in inner for result in results_of(each)}
    else:
        defined = set()
    return [value for node in nodes for value in operands_of(node) if isinstance(value, Value) and value not in defined]
