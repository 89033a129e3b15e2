"""Removes a reduction over the block that is written by hand, if it only feeds an atomic total.

There are many spellings: trees in shared memory, shuffles with an array of the warps' sums, and mixtures. So this
matches none of them. It runs the block symbolically, with each value standing for the set of terms that it combines.
If the atomics receive every thread's term exactly once, each thread may as well accumulate its own, as after
`accumulate_reductions.py`. The shared arrays and the barriers are then dead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from lanewise.analysis.accumulations import MERGES, accumulations
from lanewise.analysis.thread_constants import ThreadConstants
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of, written_by
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import Scalar
from lanewise.ir.values import TRUE, Block, Buffer, Constant, Operand, TileGroup, Value
from lanewise.ir.walk import exits_in, operands_of, results_of, walk, walk_ops
from lanewise.lower.simplify.dead_code import remove_dead_code

_UNKNOWN = -1
"""A set of terms is an integer with a bit for each. This stands for anything else, such as a term taken twice."""
_MAX_OPS, _MAX_SOURCES = 600, 16


def remove_written_totals(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    if len(ops) > _MAX_OPS or kernel.watched or kernel.block_threads % kernel.warp_size:
        return kernel
    readers: list[n.Op | n.Exit] = [*ops, *exits_in(kernel.body)]
    arrays = accumulations(kernel, ops, Counter(operand for reader in readers for operand in operands_of(reader)))
    atomics = [op for op in ops if isinstance(op, n.Atomic) and op.place.buffer in arrays and _has_one_place(op)]
    if not atomics or any(map(jumps_out_of, kernel.body.ops)) or any(isinstance(op, n.Print) for op in ops):
        return kernel
    runs = {name: _Run(kernel, name) for name in {MERGES[op.op] for op in atomics}}
    spread = [(op, sources) for op in atomics if (sources := runs[MERGES[op.op]].sources_of(op))]
    tables = {buffer for run in runs.values() for buffer in run.memory}

    def without_tables(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Atomic) and any(op.result is atomic.result for atomic, _ in spread):
            return [], [op.result]
        return ([], []) if isinstance(op, n.Store) and op.place.buffer in tables else None

    own = [replace(op, result=Value(term.type), args=(term,)) for op, sources in spread for term in sources]
    body = remove_dead_code(rewrite(replace(kernel.body, ops=(*kernel.body.ops, *own)), without_tables))
    used = {access.buffer for op in walk(body) for access in accesses_of(op)}
    if not spread or used & tables:
        return kernel
    if not any(buffer.writable and buffer.space != "local" for buffer in used - arrays.keys()):
        body = rewrite(body, lambda op: ([], []) if isinstance(op, n.Barrier) and not op.vote else None)
    return replace(kernel, body=body)


def _has_one_place(op: n.Atomic) -> bool:
    return op.place.guard == TRUE and all(isinstance(index, Constant) for index in op.place.indices)


def _union(a: int, b: int) -> int:
    return _UNKNOWN if a & b or _UNKNOWN in (a, b) else a | b


_unions = np.frompyfunc(_union, 2, 1)


class _Run:
    """Runs all threads in lockstep, which gives what any order gives unless they race. `operator` combines terms."""

    def __init__(self, kernel: Kernel, operator: str) -> None:
        self.operator, self.count = operator, kernel.block_threads
        self.threads, self.ranks = ThreadConstants(kernel.block, kernel.body), np.arange(self.count)
        self.everywhere = {result for op in kernel.body.ops for result in results_of(op)}
        self.sources: list[Operand] = []
        """The values whose terms have bits, in the order of those."""
        self.moved: dict[Operand, Any] = {}
        """The terms in each thread, for the values that may hold another thread's."""
        self.memory: dict[Buffer, Any] = {}
        self.totals: dict[int, int] = {}
        self._region(kernel.body.ops, self.threads.everyone)

    def sources_of(self, atomic: n.Atomic) -> list[Operand]:
        """The values that `atomic` receives from every thread, if it receives just those."""
        total, whole = self.totals.get(id(atomic), _UNKNOWN), (1 << self.count) - 1
        parts = {source: total >> at * self.count & whole for at, source in enumerate(self.sources)}
        is_exact = total != _UNKNOWN and set(parts.values()) <= {0, whole}
        return [source for source, part in parts.items() if part] if is_exact else []

    def _terms(self, operand: Operand) -> Any:
        if operand in self.moved:
            return self.moved[operand]
        if operand in self.everywhere and operand not in self.sources and len(self.sources) < _MAX_SOURCES:
            self.sources.append(operand)
        if operand in self.sources:
            first = self.sources.index(operand) * self.count
            return np.array([1 << first + rank for rank in range(self.count)], object)
        is_neutral = isinstance(operand, Constant) and operand.value == self._neutral(operand.type)
        return np.full(self.count, 0 if is_neutral else _UNKNOWN, object)

    def _neutral(self, scalar: Scalar) -> float | None:
        lowest, highest = (-np.inf, np.inf) if scalar.is_float else (scalar.lowest, scalar.highest)
        return {"add": 0, "or": 0, "xor": 0, "max": lowest, "min": highest}.get(self.operator)

    def _region(self, ops: Sequence[n.Op], present: Any) -> None:
        for op in ops:
            match op:
                case n.Prim(args=(a, b)) if op.op.removeprefix("strict_") == self.operator:
                    if a in self.moved or b in self.moved:
                        self.moved[op.result] = _unions(self._terms(a), self._terms(b))
                case n.Prim(op="select", args=(condition, a, b)):
                    self._choose(op.result, self.threads.of(condition), a, b)
                case n.If() if (holds := self.threads.of(op.condition)) is not None:
                    self._region(op.then.ops, present & holds)
                    self._region(op.otherwise.ops, present & ~holds)
                    yields = operands_of(op.then.exit), operands_of(op.otherwise.exit)
                    for result, *sides in zip(op.results, *yields, strict=True):
                        self._choose(result, holds, *sides)
                case n.Load() if op.place.buffer in self.memory and (at := self._indices(op.place, present)):
                    self.moved[op.result] = self.memory[op.place.buffer][at]
                case n.Store() if at := self._indices(op.place, present):
                    buffer = op.place.buffer
                    table = self.memory.setdefault(buffer, np.full(buffer.constant_shape, _UNKNOWN, object))
                    table[tuple(index[present] for index in at)] = self._terms(op.value)[present]
                case n.Atomic(args=(value,)) if op.place.buffer.space == "global" and value in self.moved:
                    self.totals[id(op)] = reduce(_union, self.moved[value][present], 0)
                case n.Collective(args=(value,), group=Block() | TileGroup() as group):
                    self._collective(op, value, getattr(group, "width", self.count), present)
                case _:
                    written = {buffer for inner in walk_ops([op]) for buffer in written_by(inner)}
                    for buffer in written & self.memory.keys():
                        self.memory[buffer][...] = _UNKNOWN

    def _choose(self, result: Operand, holds: Any, a: Operand, b: Operand) -> None:
        if holds is not None and (a in self.moved or b in self.moved):
            self.moved[result] = np.where(holds, self._terms(a), self._terms(b))

    def _indices(self, place: n.Place, present: Any) -> tuple[Any, ...] | None:
        """Each thread's element of a shared array of scalars, if that is known."""
        indices = list(map(self.threads.of, place.indices))
        if place.buffer.space != "shared" or place.field.type is not place.buffer.element or place.guard != TRUE:
            return None
        if place.shape != place.buffer.shape or any(index is None for index in indices):
            return None
        axes = list(zip(indices, place.buffer.constant_shape, strict=True))
        is_inside = all(((index >= 0) & (index < extent))[present].all() for index, extent in axes)
        return tuple(np.where(present, index, 0) for index in indices) if is_inside else None

    def _collective(self, op: n.Collective, value: Operand, width: int, present: Any) -> None:
        if op.op == "reduce" and op.operator == self.operator:
            tiles = np.where(present, self._terms(value), _UNKNOWN).reshape(-1, width)
            self.moved[op.results[0]] = np.repeat(_unions.reduce(tiles, 1), width)
        elif op.op in ("shuffle_down", "shuffle_xor") and isinstance(op.lane, Constant) and 0 <= op.lane.value < width:
            own, distance = self.ranks % width, int(op.lane.value)
            other = own + distance if op.op == "shuffle_down" else own ^ distance
            sources = self.ranks + np.where(other < width, other - own, 0)
            self.moved[op.results[0]] = np.where(present, self._terms(value), _UNKNOWN)[sources]
