"""Analyses a map as a loop nest: collapses the maps directly inside it, and estimates how the rest accesses memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.builder import Builder
from lanewise.ir.effects import written_by
from lanewise.ir.reachability import reachable
from lanewise.ir.rewrite import rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import defined_in, operands_of, regions_of, results_of, walk_ops
from lanewise.lower.arrays.dependencies import is_parallel_loop

_CONSTANT, _UNIT_STRIDE, _IRREGULAR = range(3)
"""The stride of a value from one index to the next: zero, one, or anything else."""
_BORDER_TESTS = frozenset("eq ne lt le gt ge in_range min max mod".split())


class Segments(NamedTuple):
    """An axis of an array that is cut into segments, as many as the product of `counts`."""

    buffer: Buffer
    axis: int
    counts: tuple[Operand, ...]


@dataclass(frozen=True)
class Nest:
    """Perfectly nested maps, and the body that remains inside them. One run of that body is called a row."""

    lengths: tuple[Operand, ...]
    """The length of each map, outermost first. The host knows them all."""
    row: Fragment
    """The body, which takes an index for each length."""

    @staticmethod
    def of(loop: ParallelLoop) -> Nest:
        nest = Nest((loop.length,), loop.element)
        while (deeper := nest._collapsed()) is not None:
            nest = deeper
        return nest

    def _collapsed(self) -> Nest | None:
        """Makes the body's only inner map a level of the nest, if it can.

        The code around that map then runs for each of its elements, so it may have no loops or side effects.
        """
        heavy = [op for op in _outer_ops(self.row.ops) if isinstance(op, n.For | n.Loop | n.Print) or written_by(op)]
        inner = ParallelLoop.of(heavy[0]) if len(heavy) == 1 else None
        if inner is None or inner.identity or not self.is_known(inner.length):
            return None
        index, inner_body = Value(i64, "j"), Builder(inner.span)
        inner.element.emit(inner_body, index)
        body = rewrite(
            n.Region(self.row.ops, n.Yield(inner.span)),
            lambda op: (inner_body.ops, ()) if isinstance(op, n.For) and op.label is inner.label else None,
        )
        return Nest((*self.lengths, inner.length), Fragment((*self.row.params, index), body.ops))

    def is_known(self, length: Operand) -> bool:
        """Whether `length` is defined outside the nest, so that the host knows it."""
        return length not in self.row.params and length not in defined_in(self.row.ops)

    @property
    def inner_loops(self) -> list[ParallelLoop]:
        return [loop for op in _outer_ops(self.row.ops) if (loop := ParallelLoop.of(op)) is not None]

    @property
    def only_reduces(self) -> bool:
        return not any(written_by(op) for loop in self.inner_loops for op in walk_ops([loop.to_op()]))

    @property
    def has_local_arrays(self) -> bool:
        return any(isinstance(op, n.Clear) for op in _outer_ops(self.row.ops))

    def segmented(self, loop: ParallelLoop) -> Segments | None:
        """What `loop` reads a segment of, if its length is the gap between two entries of one table of offsets."""
        definitions = {result: op for op in walk_ops(self.row.ops) for result in results_of(op)}

        def sources(value: Operand) -> Iterable[Operand]:
            op = definitions.get(value) if isinstance(value, Value) else None
            return op.args if isinstance(op, n.Prim) else ()

        def loads_behind(value: Operand) -> list[n.Load]:
            ops = (definitions.get(it) for it in reachable([value], sources) if isinstance(it, Value))
            return [op for op in ops if isinstance(op, n.Load)]

        ends = loads_behind(loop.length)
        if len(ends) != 2 or ends[0].place.buffer is not ends[1].place.buffer:
            return None
        by_level = [_strides(self.row.ops, [index]) for index in self.row.params]
        moves = [max((by.get(it, _CONSTANT) for it in ends[0].place.indices), default=_CONSTANT) for by in by_level]
        along = _strides(loop.element.ops, loop.element.params)
        for op in walk_ops(loop.element.ops) if max(moves) == _UNIT_STRIDE else ():
            if isinstance(op, n.Load) and op.place.buffer.space == "global":
                for axis, index in enumerate(op.place.indices[: len(op.place.buffer.shape)]):
                    if along.get(index) == _UNIT_STRIDE and any(it in ends for it in loads_behind(index)):
                        counts = tuple(length for length, move in zip(self.lengths, moves, strict=True) if move)
                        return Segments(op.place.buffer, axis, counts)
        return None

    @property
    def is_deep(self) -> bool:
        """Whether an inner loop has loops of its own."""
        return any(isinstance(op, n.For | n.Loop) for loop in self.inner_loops for op in walk_ops(loop.element.ops))

    @property
    def deepest_length(self) -> Operand | None:
        """The length of the last loop within an inner loop, if the host knows it and memory is read along it."""
        within = (op for loop in self.inner_loops for op in walk_ops(loop.element.ops))
        if not (loops := [loop for op in within if (loop := ParallelLoop.of(op))]):
            return None
        steps = _strides(loops[-1].element.ops, loops[-1].element.params)
        places = (op.place for op in walk_ops(loops[-1].element.ops) if isinstance(op, n.Load))
        changes = [[steps.get(index, _CONSTANT) for index in place.indices] for place in places]
        is_along = any(map(any, changes)) and not any(any(outer) or last == _IRREGULAR for *outer, last in changes)
        return loops[-1].length if is_along and self.is_known(loops[-1].length) else None

    @property
    def has_borders(self) -> bool:
        """Whether the row compares, clamps or wraps its last index, as a stencil does."""
        steps = _strides(self.row.ops, self.row.params[-1:])
        ops = list(walk_ops(self.row.ops))
        used = {it for op in ops if not isinstance(op, n.Check) for it in operands_of(op)}
        tests = (op for op in ops if isinstance(op, n.Prim) and op.op in _BORDER_TESTS and op.result in used)
        return any(steps.get(arg) == _UNIT_STRIDE for op in tests for arg in op.args)

    def gathers(self) -> tuple[int, int]:
        """Counts the accesses of the inner loops that would not be contiguous across a warp.

        The first count is for a thread for each row, and the second for threads that share a row's inner loops.
        """
        loops = [op for op in _outer_ops(self.row.ops) if isinstance(op, n.For) and is_parallel_loop(op)]
        places = [op.place for op in walk_ops(loops) if isinstance(op, n.Load | n.Store)]

        def count(indices: Sequence[Value]) -> int:
            steps = _strides(self.row.ops, indices)
            changes = [[steps.get(index, _CONSTANT) for index in place.indices] for place in places]
            return sum(any(outer) or last == _IRREGULAR for *outer, last in changes)

        return count(self.row.params[-1:]), count([loop.index for loop in loops])


def unravelled(builder: Builder, number: Operand, lengths: Sequence[Operand]) -> list[Operand]:
    indices = []
    for length in reversed(lengths[1:]):
        indices.append(builder.prim("mod", number, length))
        number = builder.prim("floordiv", number, length)
    return [number, *reversed(indices)]


def _outer_ops(ops: Sequence[n.Op]) -> Iterator[n.Op]:
    """Yields `ops` and everything nested in them, but does not enter parallel loops."""
    for op in ops:
        yield op
        for region in () if is_parallel_loop(op) else regions_of(op):
            yield from _outer_ops(region.ops)


def _strides(ops: Sequence[n.Op], indices: Sequence[Value]) -> dict[Operand, int]:
    steps: dict[Operand, int] = dict.fromkeys(indices, _UNIT_STRIDE)
    for op in walk_ops(ops):
        if step := max((steps.get(operand, _CONSTANT) for operand in operands_of(op)), default=_CONSTANT):
            keeps = isinstance(op, n.Prim) and op.op in ("add", "sub", "min", "max")
            steps.update(dict.fromkeys(results_of(op), step if keeps else _IRREGULAR))
    return steps
