"""Writes the address of an access as a base and a constant number of bytes, and tells how the base is aligned."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.multiples import Multiples
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SMALL_LIMIT, WIDEST_ACCESS, Alignment, Kernel
from lanewise.ir.types import i64
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import walk


class Address(NamedTuple):
    base: Hashable
    """Two accesses to one memory with the same base are as far apart as their offsets."""
    offset: int
    size: int
    indexed: Affine
    """The bytes that the indices add to the base, along the axes whose strides are constants."""
    rows: tuple[Affine, ...] = ()
    """The indices along the other axes."""

    def may_overlap(self, other: Address) -> bool:
        """For two accesses to one memory that is written, whose elements therefore do not overlap each other."""
        if len(self.rows) == len(other.rows):
            if any(0 < abs((a - b).constant or 0) < SMALL_LIMIT for a, b in zip(self.rows, other.rows, strict=True)):
                return False
        # Forms are right modulo 2^32 at least, so only a small difference is known to be the true one.
        gap = other.offset - self.offset
        return self.base != other.base or -other.size < gap < self.size or abs(gap) >= SMALL_LIMIT


class Addresses:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._aliased = kernel, kernel.settings.aliased
        self.affine, self.multiples = AffineAnalysis(walk(kernel.body)), Multiples(kernel)
        self._promised = dict(zip(kernel.arrays, kernel.layout.alignment.arrays, strict=False))
        self._demanded: dict[Buffer, int] = {}

    def after(self, ops: Iterable[n.Op]) -> Addresses:
        """The same facts for code in which `ops` define their results anew, with the same values."""
        other = copy(self)
        other.affine = AffineAnalysis(chain(self.affine.definitions.values(), ops))
        return other

    def memory(self, buffer: Buffer) -> Buffer | None:
        """It is equal for buffers that may overlap."""
        return None if buffer.space == "global" and buffer.name in self._aliased else buffer

    def strides(self, place: n.Place) -> list[int | None]:
        """The bytes for each index, or None where they come with the call."""
        buffer, layout = place.buffer, self._kernel.layout
        rank, known = len(buffer.shape), layout.constant_strides(buffer)
        found: list[int | None] = [None] * rank
        step = buffer.element.size
        for axis in reversed(range(max(0, rank - known) if buffer.space == "global" else 0, rank)):
            found[axis], step = step, step * (buffer.shape[axis].constant or 0)
        return [*found, *(axis.stride for axis in place.field.axes)]

    def of(self, place: n.Place) -> Address:
        # An index of 32 bits may differ from its form by 2^32, which matters only in a large array.
        is_large = place.buffer.space == "global" and not self._kernel.layout.small
        is_long = is_large and any(type(index) is Value and index.type is i64 for index in place.indices)
        total, rows, strides = Affine.of(place.field.offset), [], self.strides(place)
        for index, stride in zip(place.indices, strides, strict=True):
            form = self.affine.of_index(index) if is_long else self._low_word(index)
            if stride is None:
                rows.append(form)
            else:
                total += form * stride
        indexed = total - total.offset
        base = (indexed, tuple(rows), tuple(strides), is_long, place.buffer.element.size)
        return Address(base, total.offset, place.field.type.size, indexed, tuple(rows))

    def _low_word(self, index: Operand) -> Affine:
        """A form that is right modulo 2^32, so it also takes apart the 32-bit sums that were widened."""
        form = self.affine.of_index(index)
        for atoms, factor in list(form.terms.items()):
            if len(atoms) == 1 and atoms[0].type.bits == 32 and atoms[0] in self.affine.definitions:
                form += (self.affine.of_index(atoms[0]) - Affine.of(atoms[0])) * factor
        return form

    def alignment(self, buffer: Buffer, indexed: Affine) -> int:
        """The bytes that a base is a multiple of. Shared arrays are declared with whatever their accesses need."""
        start = WIDEST_ACCESS if buffer.space == "shared" else self._promised.get(buffer, 1)
        return min(max(start, buffer.element.alignment), self.multiples.of(indexed), WIDEST_ACCESS)

    def demand(self, buffer: Buffer, indexed: Affine, alignment: int) -> None:
        """Notes that the code relies on this much of `alignment(...)`."""
        self.multiples.demand(indexed, alignment)
        if buffer.space == "global" and alignment > buffer.element.alignment:
            self._demanded[buffer] = max(self._demanded.get(buffer, 1), alignment)

    def with_body(self, body: n.Region) -> Kernel:
        """The kernel with a body that relies on all that has been demanded."""
        kernel = self._kernel
        arrays = tuple(self._demanded.get(buffer, 1) for buffer in kernel.arrays)
        sizes = tuple(self.multiples.demanded.get(size, 1) for size in kernel.sizes.values())
        return replace(kernel, body=body, assumed=kernel.assumed.joined(Alignment(arrays, sizes)))
