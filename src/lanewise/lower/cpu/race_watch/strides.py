"""Compares indices that step with the thread's global index, such as `2 * i + offset`, as a GCD test does.

An index is split into the part that moves from thread to thread, and the part that the launch fixes. If two accesses
move alike, the difference of their fixed parts decides whether different threads can meet. The index of a
grid-stride loop serves as the global index does, since no two threads share a value of it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import i64
from lanewise.ir.values import FALSE, Constant, Operand, Value, constant
from lanewise.ir.walk import walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder

_MAX_DEPTH = 6
_MAX_FACTOR = 1 << 24
"""With this, the part of an index that moves cannot wrap."""


class Spelling(NamedTuple):
    """Which index of an access steps with the threads along one axis, and by how much."""

    position: int
    stride: int
    loop: n.For | None
    """The grid-stride loop whose index it steps with, if not with the global index."""


class Strides:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._affine = kernel, AffineAnalysis(walk(kernel.body))
        self._fixed: dict[Operand, int] = dict.fromkeys((*kernel.sizes.values(), *kernel.scalars), 0)
        """The values that depend only on the parameters, each with the depth of its expression."""
        for result, op in self._affine.definitions.items():
            depth = 1 + max((self._fixed.get(x, _MAX_DEPTH) for x in op.args if isinstance(x, Value)), default=0)
            if depth <= _MAX_DEPTH and not any(x.type.is_float for x in op.args):
                self._fixed[result] = depth
        self._loops: dict[Value, tuple[n.For, int]] = {}
        """By its index, each grid-stride loop and its axis."""
        for loop in (op for op in walk(kernel.body) if isinstance(op, n.For)):
            for axis in range(3):
                if self._strides_over(loop, axis):
                    self._loops[loop.index] = loop, axis

    def is_one_to_one(self, place: n.Place) -> bool:
        """Whether no two threads have the same indices, because these spell out the thread's global index."""
        spelt = self.spelt_axes(place)
        return all(axis in spelt or not self._varying(axis) for axis in range(3))

    def spelt_axes(self, place: n.Place) -> dict[int, Spelling]:
        counters: list[tuple[int, Affine, n.For | None]] = [(axis, self._global_index(axis), None) for axis in range(3)]
        counters += [(axis, Affine.of(index), loop) for index, (loop, axis) in self._loops.items()]
        return {
            axis: Spelling(position, stride, loop)
            for position, part in enumerate(map(self._moving, place.indices))
            for stride in (_stride(part), -_stride(part))
            for axis, counter, loop in counters
            if stride and part == counter * stride
        }

    def _strides_over(self, loop: n.For, axis: int) -> bool:
        grid, threads = self._kernel.grid, self._kernel.block[axis]
        steps = [Affine.of(blocks) * threads for blocks in self._affine.coordinates("grid_dim", [axis])]
        if grid is not None and (count := grid[axis].constant) is not None:
            steps.append(Affine.of(count * threads))
        is_own = bool(self._varying(axis)) and self._moving(loop.start) == self._global_index(axis)
        return is_own and self._affine.of_index(loop.step) in steps

    def _global_index(self, axis: int) -> Affine:
        return Affine((tuple(self._affine.coordinates(kind, [axis])[:1]), k) for kind, k in self._varying(axis))

    def _varying(self, axis: int) -> list[tuple[str, int]]:
        """The coordinates along `axis` that differ between threads, each with its factor in the global index."""
        threads, grid = self._kernel.block[axis], self._kernel.grid
        is_one_block = grid is not None and grid[axis].constant == 1
        return [("thread_idx", 1)] * (threads > 1) + [("block_idx", threads)] * (not is_one_block)

    def are_apart(self, first: n.Place, second: n.Place) -> bool:
        """Whether constants alone show that two different threads cannot make these accesses to one element."""
        gaps = []
        for a, b in zip(first.indices, second.indices, strict=True):
            part = self._moving(a)
            gap = (self._affine.of_index(a) - self._affine.of_index(b)).constant if part is not None else None
            if gap and (_stride(part) == 0 or gap % _stride(part)):
                return True
            gaps.append(gap)
        return all(gap == 0 for gap in gaps) and self.is_one_to_one(first)

    def never_meet(self, out: MemoryBuilder, first: n.Place, second: n.Place) -> Operand:
        """Whether, in this launch, two different threads cannot make these accesses to one element."""
        apart: list[Operand] = []
        level: list[Operand] = []
        for a, b in zip(first.indices, second.indices, strict=True):
            if (part := self._moving(a)) is not None and part == self._moving(b):
                gap = self._computed(out, self._affine.of_index(a) - self._affine.of_index(b))
                level.append(out.prim("eq", gap, 0))
                if stride := _stride(part):
                    apart.append(out.prim("ne", out.prim("mod", gap, stride), 0))
        is_own = out.all(*level) if len(level) == len(first.indices) and self.is_one_to_one(first) else FALSE
        return out.any(is_own, *apart)

    def _moving(self, index: Operand) -> Affine | None:
        """The part of `index` that differs between threads, if that is a sum of multiples of their coordinates."""
        terms = self._affine.of_index(index).terms.items()
        part = Affine((atoms, factor) for atoms, factor in terms if not all(atom in self._fixed for atom in atoms))
        coordinates = [(x,) for kind in ("thread_idx", "block_idx") for x in self._affine.coordinates(kind)]
        coordinates += [(loop_index,) for loop_index in self._loops]
        is_simple = all(atoms in coordinates and abs(factor) < _MAX_FACTOR for atoms, factor in part.terms.items())
        return part if is_simple and index.type is i64 else None

    def _computed(self, out: MemoryBuilder, form: Affine) -> Operand:
        total: Operand = Constant(i64, 0)
        for atoms, factor in form.terms.items():
            factors = [out.convert(self._copied(out, atom), i64) for atom in atoms]
            total = out.prim("add", total, out.fold("mul", constant(i64, factor), *factors))
        return total

    def _copied(self, out: MemoryBuilder, operand: Operand) -> Operand:
        if (op := self._affine.definitions.get(operand)) is None:
            return operand
        return out.add_value(n.Prim, operand.type, op.op, tuple(self._copied(out, arg) for arg in op.args))


def _stride(part: Affine | None) -> int:
    return 0 if part is None else math.gcd(*part.terms.values())
