"""Finds what each load from a local array depends on, as if the array's elements were variables in SSA form.

Two threads load the same value if they agree on the load's indices, on the indices and values of the stores that may
reach it, and on every choice of control flow that decides between those stores. A store at a known index hides the
earlier ones there. To know more indices, the walk unrolls the constant loops that compute them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

from lanewise.analysis.uniformity.memory.concurrent_writes import propagate
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import OPERATORS, fold
from lanewise.ir.exits import end_of, target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Field, fields_of
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import constant_range, operands_of, walk

_MAX_ELEMENTS = 256
"""The elements of a larger array are not told apart."""
_MAX_UNROLLED = 1024
"""The most iterations of a nest of unrolled loops."""


class Choice(NamedTuple):
    """A decision of control flow at the `If`, loop or `Scope` with this `id`."""

    op: int
    kind: Literal["way-to-end", "way-to-next-iteration", "iterations"]


UNCLEARED = Choice(0, "way-to-end")
"""Stands for the contents of an array before its `Clear`, on which no two threads agree."""

Dependence: TypeAlias = Value | Choice
_Contents: TypeAlias = dict[tuple[Buffer, Field], tuple[int, ...]]
"""For each element, the node of the dependence graph that is its present version. It is never changed in place."""
_Edge: TypeAlias = tuple[n.Exit, _Contents]


def local_dependences(kernel: Kernel) -> dict[int, list[Dependence]]:
    """By the `id` of each load from a local array."""
    ops = list(walk(kernel.body))
    accesses = [op for op in ops if isinstance(op, n.Load | n.Store) and op.place.buffer.space == "local"]
    return _Walk(ops, accesses).dependences(kernel.body) if accesses else {}


class _Walk:
    def __init__(self, ops: list[n.Op], accesses: list[n.Load | n.Store]) -> None:
        self._shapes = {op.place.buffer: _tracked_shape(op.place.buffer) for op in accesses}
        self._in_indices: set[Operand] = {x for op in accesses for x in (*op.place.indices, op.place.guard)}
        for op in reversed(ops):
            if isinstance(op, n.Prim | n.Check) and op.result in self._in_indices:
                self._in_indices.update(operands_of(op))
        self._known: dict[Operand, Constant | None] = {}
        self._folded: dict[Hashable, Constant] = {}
        self._unrolled = 1
        self._numbers: dict[Dependence, int] = {}
        self._bits: list[int] = []
        """For each node, a bit for each of its own dependences. It also has those of the nodes that lead to it."""
        self._edges: list[tuple[int, int]] = []
        self._loads: dict[int, list[int]] = defaultdict(list)

    def dependences(self, body: n.Region) -> dict[int, list[Dependence]]:
        uncleared = self._node([UNCLEARED])
        self._region(body, {key: value for buffer in self._shapes for key, value in self._filled(buffer, uncleared)})
        results = {load: self._node((), nodes) for load, nodes in self._loads.items()}
        bits = propagate(self._bits, self._edges)
        return {
            load: [each for each, number in self._numbers.items() if bits[node] >> number & 1]
            for load, node in results.items()
        }

    def _node(self, own: Iterable[Operand | Choice], sources: Iterable[int] = ()) -> int:
        numbers = {self._numbers.setdefault(each, len(self._numbers)) for each in own if not isinstance(each, Constant)}
        self._edges += [(source, len(self._bits)) for source in set(sources)]
        self._bits.append(sum(1 << number for number in numbers))
        return len(self._bits) - 1

    def _filled(self, buffer: Buffer, node: int) -> list[tuple[tuple[Buffer, Field], tuple[int, ...]]]:
        count = math.prod(self._shapes[buffer] or ())
        return [((buffer, field), (node,) * count) for field in fields_of(buffer.element)]

    def _region(self, region: n.Region, contents: _Contents) -> list[_Edge]:
        exits: list[_Edge] = []
        for op in region.ops:
            match op:
                case n.Prim() | n.Check() if op.result in self._in_indices:
                    self._known[op.result] = self._evaluate(op)
                case n.Clear() if op.buffer in self._shapes:
                    contents = contents | dict(self._filled(op.buffer, self._node(())))
                case n.Load(place=place) if place.buffer in self._shapes:
                    versions = contents[place.buffer, place.field]
                    read = (versions[element] for element in self._elements(place))
                    self._loads[id(op)].append(self._node(operands_of(op), read))
                case n.Store(place=place) if place.buffer in self._shapes:
                    contents = contents | {(place.buffer, place.field): self._stored(op, contents)}
                case n.Collective(operator=n.Operator(body=body)):
                    self._region(body, contents)
                case n.If() | n.Scope() | n.Loop() | n.For():
                    own = end_of(op)
                    edges = self._enter(op, contents)
                    exits += [edge for edge in edges if target_of(edge[0]) != own]
                    arriving = [after for exit, after in edges if target_of(exit) == own]
                    contents = self._joined(arriving or [contents], Choice(id(op), "way-to-end"))
        return [*exits, (region.exit, contents)]

    def _enter(self, op: n.If | n.Scope | n.Loop | n.For, before: _Contents) -> list[_Edge]:
        if isinstance(op, n.If):
            return self._region(op.then, before) + self._region(op.otherwise, before)
        if isinstance(op, n.Scope):
            return self._region(op.body, before)
        indices = constant_range(op) if isinstance(op, n.For) and op.index in self._in_indices else None
        if isinstance(op, n.For) and indices and not indices[_MAX_UNROLLED // self._unrolled :]:
            edges = self._unroll(op, indices, before)
        else:
            edges = self._iterate(op, before)
        # Threads may leave in different iterations, and so with different versions of whatever the loop stores.
        leaving = Choice(id(op), "iterations")
        return [(exit, self._weakened(after, before, leaving)) for exit, after in edges]

    def _unroll(self, op: n.For, indices: range, contents: _Contents) -> list[_Edge]:
        leaving: list[_Edge] = []
        self._unrolled *= len(indices)
        for index in indices:
            self._known[op.index] = Constant(op.index.type, index)
            contents = self._iteration(op, contents, leaving)
        self._unrolled //= len(indices)
        del self._known[op.index]
        return [*leaving, (n.Break(op.span, op.label), contents)]

    def _iterate(self, op: n.Loop | n.For, before: _Contents) -> list[_Edge]:
        changes = (inner for inner in walk(op.body) if isinstance(inner, n.Store | n.Clear))
        stored = {inner.buffer if isinstance(inner, n.Clear) else inner.place.buffer for inner in changes}
        changed = ((key, nodes) for key, nodes in before.items() if key[0] in stored)
        heads = {key: tuple(self._node((), [node]) for node in nodes) for key, nodes in changed}
        leaving: list[_Edge] = []
        renewed = self._iteration(op, before | heads, leaving)
        self._edges += [edge for key, nodes in heads.items() for edge in zip(renewed[key], nodes, strict=True)]
        return [*leaving, (n.Break(op.span, op.label), before | heads)] if isinstance(op, n.For) else leaving

    def _iteration(self, op: n.Loop | n.For, contents: _Contents, leaving: list[_Edge]) -> _Contents:
        """Gives the contents at the start of the next iteration, and appends the other exits to `leaving`."""
        edges = self._region(op.body, contents)
        leaving += [edge for edge in edges if target_of(edge[0]) != (n.Continue, op.label)]
        again = [after for exit, after in edges if target_of(exit) == (n.Continue, op.label)]
        return self._joined(again or [contents], Choice(id(op), "way-to-next-iteration"))

    def _joined(self, arriving: Sequence[_Contents], choice: Choice) -> _Contents:
        joined = dict(arriving[0])
        for key, first in arriving[0].items():
            if any(other[key] != first for other in arriving):
                versions = zip(*(other[key] for other in arriving), strict=True)
                joined[key] = tuple(self._node([choice], each) if len(set(each)) > 1 else each[0] for each in versions)
        return joined

    def _weakened(self, after: _Contents, before: _Contents, choice: Choice) -> _Contents:
        weakened = dict(after)
        for key, nodes in after.items():
            if nodes != before[key]:
                versions = zip(nodes, before[key], strict=True)
                weakened[key] = tuple(new if new == old else self._node([choice], [new]) for new, old in versions)
        return weakened

    def _stored(self, op: n.Store, contents: _Contents) -> tuple[int, ...]:
        place = op.place
        versions = list(contents[place.buffer, place.field])
        is_certain = self._shapes[place.buffer] is not None and self._value(place.guard) == TRUE
        is_certain = is_certain and all(map(self._value, place.indices))
        for element in self._elements(place):
            old = versions[element]
            versions[element] = self._node([op.value]) if is_certain else self._node(operands_of(op), [old])
        return tuple(versions)

    def _elements(self, place: n.Place) -> list[int]:
        """The positions that `place` may name."""
        if (shape := self._shapes[place.buffer]) is None:
            return [0]
        offsets = []
        for axis, (index, extent) in enumerate(zip(map(self._value, place.indices), shape, strict=True)):
            stride = math.prod(shape[axis + 1 :])
            offsets.append([at * stride for at in range(extent) if index is None or at == index.value])
        return list(map(sum, product(*offsets)))

    def _value(self, operand: Operand) -> Constant | None:
        return operand if isinstance(operand, Constant) else self._known.get(operand)

    def _evaluate(self, op: n.Prim | n.Check) -> Constant | None:
        if isinstance(op, n.Check):
            return TRUE if all(self._value(condition) == TRUE for condition in op.conditions) else None
        args = [known for arg in op.args if (known := self._value(arg))]
        if len(args) < len(op.args) or op.result.type.is_float or not (op.op in OPERATORS or op.op == "convert"):
            return None
        if (key := (op.op, op.result.type, *args)) not in self._folded:
            self._folded[key] = fold(op.op, args, op.result.type)
        return self._folded[key]


def _tracked_shape(buffer: Buffer) -> tuple[int, ...] | None:
    if any(field.axes for field in fields_of(buffer.element)):
        return None
    return buffer.constant_shape if math.prod(buffer.constant_shape) <= _MAX_ELEMENTS else None
