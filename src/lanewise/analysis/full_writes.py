"""Finds the arrays that a launch writes in full before it reads them, so that an `Out` need not be zeroed first.

A store writes a whole array if each index runs through its whole axis, independently of the others, and its only guards
compare those indices with their extents. An index must be a quotient or remainder of the thread's global index
(`Digits`), or the index of a loop that starts there and strides by its range (`StridedIndex`). Any other store proves
nothing. Failed checks are ignored, since such a launch gives no result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of
from lanewise.ir.exits import jumps_from, jumps_out_of
from lanewise.ir.kernel import Dim3, Kernel
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand
from lanewise.ir.walk import exits_in, walk
from lanewise.logic.poly import Poly


class Digits(NamedTuple):
    """`global_idx[axis] % high // low`. `low` divides `high`, which is 0 if there is no modulus."""

    axis: int
    low: int
    high: int

    @property
    def width(self) -> int:
        return self.high // self.low


class StridedIndex(NamedTuple):
    """The index of `range(start, stop, start.width)`."""

    start: Digits
    stop: Poly


class Scaled(NamedTuple):
    digits: Digits
    factor: int


_Form: TypeAlias = Digits | StridedIndex | Scaled | Poly | None
_Bound: TypeAlias = tuple[Operand, Operand]
"""The condition that the first is less than the second."""
_ZERO = Digits(0, 1, 1)


class FullWrites:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._ops = kernel, list(walk(kernel.body))
        self._prims = {op.result: op for op in self._ops if isinstance(op, n.Prim)}
        self._guards = {TRUE, *(op.result for op in self._ops if isinstance(op, n.Check))}
        self._forms: dict[Operand, _Form] = {value: Poly.of(name) for name, value in kernel.sizes.items()}
        for op in self._ops:
            self._define(op)
        self._indices = {
            store.place.buffer.name: indices
            for store, bounds, loops in self._stores(kernel.body, (), ())
            if (indices := self._covering(store, bounds, loops)) and self._is_read_only_after(store, loops)
        }

    def fills(self, name: str, shape: Sequence[int], grid: Dim3) -> bool:
        """Whether a launch of `grid` blocks writes every element of the array `name` before it reads it."""
        if name not in self._indices:
            return False
        last = [0, 0, 0]
        for index, extent in zip(self._indices[name], shape, strict=True):
            digits = _digits_of(index)
            needed = min(extent, digits.width) if isinstance(index, StridedIndex) else extent
            if digits.high and needed > digits.width:
                return False
            last[digits.axis] += (needed - 1) * digits.low
        return all(thread < blocks * size for thread, blocks, size in zip(last, grid, self._kernel.block, strict=True))

    def _form(self, operand: Operand) -> _Form:
        if isinstance(operand, Constant):
            return Poly.of(int(operand.value)) if operand.type is i64 else None
        return self._forms.get(operand)

    def _define(self, op: n.Op) -> None:
        match op:
            case n.Coordinate(kind="thread_idx"):
                self._forms[op.result] = Digits(op.axis, 1, self._kernel.block[op.axis])
            case n.Coordinate(kind="block_idx"):
                self._forms[op.result] = Digits(op.axis, self._kernel.block[op.axis], 0)
            case n.Prim(args=(a, b)) if op.result.type is i64:
                self._forms[op.result] = _combined(op.op, self._form(a), self._form(b))
            case n.For():
                start, stop = _ZERO if op.start == Constant(i64, 0) else self._form(op.start), self._form(op.stop)
                if isinstance(start, Digits) and start.high and isinstance(stop, Poly):
                    self._forms[op.index] = StridedIndex(start, stop) if op.step == Constant(i64, start.width) else None

    def _stores(
        self, region: n.Region, bounds: tuple[_Bound, ...], loops: tuple[n.For, ...]
    ) -> Iterator[tuple[n.Store, tuple[_Bound, ...], tuple[n.For, ...]]]:
        """Each store with its `bounds` and `loops`. A thread performs it in each iteration where the bounds hold."""
        for op in region.ops:
            if isinstance(op, n.Store):
                yield op, bounds, loops
            elif isinstance(op, n.If):
                sides = [(op.then, self._bounds(op.condition, True)), (op.otherwise, self._bounds(op.condition, False))]
                for side, more in sides:
                    if more is not None:
                        yield from self._stores(side, (*bounds, *more), loops)
                if any(jumps_from(side) for side, _ in sides):
                    more = next((more for side, more in sides if not jumps_from(side)), None)
                    if more is None:
                        return
                    bounds += more
            elif isinstance(op, n.For | n.Loop | n.Scope):
                if jumps_out_of(op):
                    return
                breaks = any(isinstance(each, n.Break) and each.label is op.label for each in exits_in(op.body))
                if isinstance(op, n.For) and not breaks:
                    yield from self._stores(op.body, bounds, (*loops, op))

    def _bounds(self, condition: Operand, truth: bool) -> tuple[_Bound, ...] | None:
        """Comparisons that together make `condition` equal `truth`, or None if it has another form."""
        prim = None if isinstance(condition, Constant) else self._prims.get(condition)
        match prim and (prim.op, truth, prim.args):
            case ("lt", True, (a, b)) | ("ge", False, (a, b)) | ("gt", True, (b, a)) | ("le", False, (b, a)):
                return ((a, b),)
            case ("not", _, (a,)):
                return self._bounds(a, not truth)
            case ("and", True, (a, b)) | ("or", False, (a, b)):
                first, second = self._bounds(a, truth), self._bounds(b, truth)
                return None if first is None or second is None else first + second
        return None

    def _covering(
        self, store: n.Store, bounds: Sequence[_Bound], loops: Sequence[n.For]
    ) -> list[Digits | StridedIndex]:
        """The form of each index, if the store covers its array in a large enough launch. Otherwise an empty list."""
        place, buffer = store.place, store.place.buffer
        indices = [form for form in map(self._form, place.indices) if isinstance(form, Digits | StridedIndex)]
        if not _holds_scalars(buffer) or place.guard not in self._guards or len(indices) < len(place.indices):
            return []
        axes = list(zip(place.indices, indices, buffer.shape, strict=True))
        strided = [(x, index.stop == extent) for x, index, extent in axes if isinstance(index, StridedIndex)]
        if len(strided) != len(loops) or set(strided) != {(loop.index, True) for loop in loops}:
            return []
        for below, limit in bounds:
            # Two loops may have one form, and yet be at different iterations.
            digits = form if isinstance(form := self._form(below), Digits) else None
            same = [extent for operand, index, extent in axes if below is operand or digits == index]
            if self._form(limit) not in same:
                return []
        used = sorted(digits for digits in map(_digits_of, indices) if digits.width != 1)
        are_independent = all(a.axis != b.axis or (a.high and b.low % a.high == 0) for a, b in pairwise(used))
        return indices if are_independent else []

    def _is_read_only_after(self, store: n.Store, loops: Sequence[n.For]) -> bool:
        """Whether a thread reads only elements for which it has performed `store`."""
        place, is_after = store.place, False
        forms = list(map(self._form, place.indices))
        within = {id(op) for loop in loops[:1] for op in walk(loop.body)}
        for op in self._ops:
            is_after |= op is store
            if any(each.buffer is place.buffer and each.kind is not AccessKind.STORE for each in accesses_of(op)):
                if not isinstance(op, n.Load | n.Atomic):
                    return False
                indices = op.place.indices
                is_own = indices == place.indices if id(op) in within else _are_same(map(self._form, indices), forms)
                if not (is_after and is_own):
                    return False
        return True


def _holds_scalars(buffer: Buffer) -> bool:
    return buffer.space == "global" and isinstance(buffer.element, Scalar)


def _digits_of(index: Digits | StridedIndex) -> Digits:
    return index.start if isinstance(index, StridedIndex) else index


def _are_same(forms: Iterator[_Form], others: Sequence[_Form]) -> bool:
    return all(type(a) is type(b) and a == b for a, b in zip(forms, others, strict=True))


def _combined(name: str, a: _Form, b: _Form) -> _Form:
    factor = b.constant if isinstance(b, Poly) else None
    match name, a, b:
        case "mul", Digits() as digits, _ if factor:
            return Scaled(digits, factor)
        case ("mul", Poly(), Digits()) | ("add", Digits(), Scaled()):
            return _combined(name, b, a)
        case "add", Scaled(upper, scale), Digits() as lower:
            if (upper.axis, upper.low, scale) == (lower.axis, lower.high, lower.width):
                return Digits(upper.axis, lower.low, upper.high)
        case "floordiv" | "mod", Digits(axis, low, high), _ if factor and factor > 0 and high % (low * factor) == 0:
            return Digits(axis, low * factor, high) if name == "floordiv" else Digits(axis, low, low * factor)
    return None
