"""Lays out each buffer in memory, and computes the addresses of an access for all lanes.

The addresses come as `Runs` if the distances between lanes are constants, and otherwise as `Scattered`. The address in
an inactive lane is arbitrary.

The local arrays of a warp's lanes are interleaved, so that the same element of all lanes is one contiguous vector.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from lanewise.analysis.lockstep.lane_forms import MAX_RUNS
from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.emit.writer import I64, PTR, Reg, Type, element_of, literal, literals
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.codegen.llvm.values.warp import BaseOffset, UniformValue, Vector, WarpState
from lanewise.ir import nodes as n
from lanewise.ir.types import Field, boolean, fields_of
from lanewise.ir.values import Buffer, Operand
from lanewise.logic.poly import Poly

_MAX_LOCAL_ON_STACK = 8 * 1024
_MOSTLY_KEEP_ORDER = ("add", "sub", "convert", "min", "max", "abs", "mod", "and", "select")


class BufferStorage(NamedTuple):
    start: Reg
    unit: int
    """The size in bytes of the unit in which `strides` are counted."""
    strides: tuple[Reg | int, ...]
    tag: str


class Runs(NamedTuple):
    """Lane `l` points `offsets[l]` bytes beyond `starts[l // run]`. The first lane of each run has the offset 0."""

    starts: tuple[Reg, ...]
    offsets: tuple[int, ...]

    @property
    def run(self) -> int:
        return len(self.offsets) // len(self.starts)

    def row_length(self, size: int) -> int:
        """The length of the runs, if the lanes of each point at consecutive elements of `size` bytes. Otherwise 0."""
        return self.run if self.offsets == tuple(range(0, size * self.run, size)) * len(self.starts) else 0

    def is_contiguous(self, size: int) -> bool:
        """Whether the lanes of the whole warp point at consecutive elements of `size` bytes."""
        return self.offsets == tuple(range(0, size * len(self.offsets), size))


class Scattered(NamedTuple):
    """Each lane points `counts` of `unit` bytes beyond `start`."""

    start: Reg
    counts: Reg
    unit: int


def stored_type(field: Field) -> Type:
    return Type("i8" if field.type is boolean else element_of(field.type))


class Addresses:
    def __init__(self, warp: WarpState, structure: KernelStructure) -> None:
        self.warp, self.out, self.structure = warp, warp.out, structure
        self.storages: dict[Buffer, BufferStorage] = {}
        kernel = warp.kernel
        self.aliased = structure.aliased
        position = abi.ARGUMENTS + len(kernel.sizes) + len(kernel.scalars)
        for array in kernel.arrays:
            element, rank = array.element, len(array.shape)
            strides: list[Reg | int] = [warp.argument(position + 1 + axis) for axis in range(rank)]
            if array.name in kernel.layout.unit_stride:
                strides[-1] = element.size // element.alignment
            if array.name in kernel.layout.packed_rows:
                strides[-2] = array.shape[-1].evaluate({}) * element.size // element.alignment
            tag = self.out.alias_tag("aliased" if array.name in self.aliased else array)
            self.storages[array] = BufferStorage(warp.argument(position, PTR), element.alignment, tuple(strides), tag)
            position += 1 + rank

    def storage(self, buffer: Buffer) -> BufferStorage:
        if buffer not in self.storages:
            element, shape, size = buffer.element, buffer.constant_shape, self.size_of(buffer)
            if buffer.space == "shared":
                padding = 2 * self.warp.width * element.size if self.is_padded(buffer) else 0
                start, last = self.out.allocate_shared(size, padding), element.size // element.alignment
            else:
                in_frame = self.structure.lives_across_suspension(buffer) or size > _MAX_LOCAL_ON_STACK
                start = self.out.allocate(size, persistent=in_frame)
                last = element.size // element.alignment * self.warp.width
            strides = tuple(last * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            self.storages[buffer] = BufferStorage(start, element.alignment, strides, self.out.alias_tag(buffer))
        return self.storages[buffer]

    def storage_of(self, place: n.Place) -> BufferStorage:
        """With a stride for each index of `place`. An array in a record may need a smaller unit than the record."""
        storage, unit = self.storage(place.buffer), place.field.type.size
        if not place.field.axes:
            return storage
        scale, copies = storage.unit // unit, self.warp.width if place.buffer.space == "local" else 1
        outer = [s * scale if isinstance(s, int) else self.out.binary("mul", s, scale) for s in storage.strides]
        return storage._replace(unit=unit, strides=(*outer, *(a.stride // unit * copies for a in place.field.axes)))

    def is_padded(self, buffer: Buffer) -> bool:
        """Whether `buffer` has two vectors of padding on each side, so that a vector access to it needs no mask."""
        is_flat = len(buffer.shape) == 1 and not any(field.axes for field in fields_of(buffer.element))
        return buffer.space == "shared" and self.structure.is_fissioned and is_flat

    def size_of(self, buffer: Buffer) -> int:
        """The size in bytes of a shared buffer, or of a local buffer for all lanes of a warp."""
        copies = self.warp.width if buffer.space == "local" else 1
        return max(math.prod(buffer.constant_shape), 1) * buffer.element.size * copies

    def extent(self, extent: Poly) -> Reg:
        """Emits the value of an extent for which `is_product` holds."""
        out, total = self.out, literal(I64, 0)
        for monomial, coefficient in extent.terms:
            factors = (self.warp.scalar(self.warp.kernel.sizes[str(name)]) for name in monomial)
            total = out.binary("add", total, reduce(partial(out.binary, "mul"), factors, literal(I64, coefficient)))
        return total

    def is_uniform(self, place: n.Place) -> bool:
        return place.buffer.space != "local" and self.warp.lockstep.is_uniform(*place.indices)

    def period(self, place: n.Place) -> int:
        """The number of lanes after which the indices of `place` repeat, as in a block of 16 by 16 threads."""
        warp, period = self.warp, self.warp.width
        forms = [warp.lockstep.form(index) for index in place.indices]
        if warp.mask == warp.full and all(form and form.run == warp.width for form in forms):
            while period > 1 and all(
                form and form.offsets[period // 2 :] == form.offsets[: -period // 2] for form in forms
            ):
                period //= 2
        return period

    def of_lane(self, place: n.Place, lane: int) -> Reg:
        """The address of `place` in one lane. It is valid only if that lane is active."""
        address = self.of_element(place, [self.warp.lane(index, lane) for index in place.indices])
        return self.out.gep(address, lane * place.field.type.size) if place.buffer.space == "local" else address

    def evenly_spaced(self, place: n.Place) -> list[Reg]:
        """Emits each lane's address if all are active and one distance apart, as down a column. Otherwise none."""
        warp, out = self.warp, self.out
        for index in place.indices:
            form = warp.lockstep.form(index)
            if warp.mask != warp.full or form is None or form.step is None or form.run < warp.width:
                return []
            # The indices of a small array lie too close together to have wrapped.
            if not (form.exact or index.type.bits == 64 or (index.type.bits == 32 and warp.kernel.layout.small)):
                return []
        addresses = [self.of_lane(place, lane) for lane in (0, 1)]
        distance = out.binary("sub", *(out.cast("ptrtoint", address, "i64") for address in reversed(addresses)))
        while len(addresses) < warp.width:
            addresses.append(out.gep(addresses[-1], distance))
        return addresses

    def of_element(self, place: n.Place, indices: Sequence[Reg]) -> Reg:
        """The address of `place` with the scalars `indices` in place of its own indices."""
        address, storage = self._field_start(place), self.storage_of(place)
        for index, stride in zip(indices, storage.strides, strict=True):
            address = self.advance(address, self.out.resize(index, "i64"), stride, storage.unit)
        return address

    def is_dense(self, place: n.Place) -> bool:
        """Whether the field of `place` is contiguous along the last axis."""
        storage = self.storage_of(place)
        return place.buffer.space != "local" and storage.strides[-1:] == (place.field.type.size / storage.unit,)

    def of(self, place: n.Place) -> Runs | Scattered:
        """The addresses of `place` in all lanes."""
        warp, storage = self.warp, self.storage_of(place)
        start, run = self._field_start(place), warp.width
        varying: list[tuple[Operand, Reg | int]] = []
        for index, stride in zip(place.indices, storage.strides, strict=True):
            lanes = warp[index]
            if isinstance(lanes, UniformValue):
                start = self.advance(start, warp.wide_lane(lanes, index.type, 0), stride, storage.unit)
                continue
            varying.append((index, stride))
            if isinstance(lanes, Vector):
                run = min(run, self._shared_run(place, index))
            else:
                run = min(run, lanes.form.run if isinstance(stride, int) else lanes.form.flat_run)
        if run * MAX_RUNS < warp.width:
            return self._scattered(place, start, varying)
        own = place.field.type.size if place.buffer.space == "local" else 0
        starts, offsets = [], []
        for first in range(0, warp.width, run):
            address, pattern = self.out.gep(start, first * own), [lane * own for lane in range(run)]
            for index, stride in varying:
                lanes = warp[index]
                if isinstance(lanes, Vector):
                    shared = self.out.resize(warp.lane(index, first), "i64")
                    address = self.advance(address, shared, stride, storage.unit)
                    continue
                assert isinstance(lanes, BaseOffset)
                address = self.advance(address, self._index_at(lanes, index, first), stride, storage.unit)
                if isinstance(stride, int):
                    known, step = lanes.form.offsets[first : first + run], stride * storage.unit
                    pattern = [old + (new - known[0]) * step for old, new in zip(pattern, known, strict=True)]
            starts.append(address)
            offsets += pattern
        return Runs(tuple(starts), tuple(offsets))

    def _shared_run(self, place: n.Place, index: Operand) -> int:
        """How many adjacent lanes share the vector `index`, where it picks the row of a table."""
        warp = self.warp
        if warp.mask != warp.full or warp.width < MAX_RUNS * 2 or index is place.indices[-1]:
            return 0
        return self.structure.shared_values.run(warp.lockstep, index)

    def may_be_runs(self, place: n.Place) -> bool:
        """Whether the last index derives from a contiguous one, as by clamping, and so is often contiguous too."""
        warp, pending, seen = self.warp, [place.indices[-1]], set()
        while pending:
            if (operand := pending.pop()) not in seen:
                seen.add(operand)
                if (form := warp.lockstep.form(operand)) is not None and form.offsets[1] - form.offsets[0] == 1:
                    return self.is_dense(place)
                if (op := warp.definitions.get(operand)) is not None and op.op in _MOSTLY_KEEP_ORDER:
                    pending += op.args
        return False

    def as_runs(self, found: Scattered, size: int) -> tuple[Reg, Runs]:
        """Emits a test that the active lanes of each block row are contiguous. Also returns the runs for that case."""
        warp, out, block = self.warp, self.out, self.warp.kernel.block
        run = warp.width if block[1:] == (1, 1) else max(math.gcd(block[0], warp.width), warp.width // 4)
        lanes = range(warp.width)
        offsets = tuple(lane % run * size for lane in lanes)
        firsts = out.shuffle(found.counts, [lane - lane % run for lane in lanes])
        wanted = out.binary("add", firsts, literals(firsts.type.element, [at // found.unit for at in offsets]))
        mismatches = out.binary("and", out.binary("icmp ne", found.counts, wanted), warp.mask.reg)
        starts = (out.gep(found.start, out.extract(found.counts, at), f"[{found.unit} x i8]") for at in lanes[::run])
        return out.invert(out.any(mismatches)), Runs(tuple(starts), offsets)

    def pointers(self, found: Runs | Scattered) -> Reg:
        """The addresses as a vector of pointers."""
        out = self.out
        if isinstance(found, Scattered):
            return out.gep(found.start, found.counts, f"[{found.unit} x i8]")
        if len(found.starts) == 1:
            narrow = max(map(abs, found.offsets)) < 1 << 31
            return out.gep(found.starts[0], literals("i32" if narrow else "i64", found.offsets))
        starts = out.concatenate([out.splat(start, found.run) for start in found.starts])
        return out.gep(starts, literals("i64", found.offsets))

    def _field_start(self, place: n.Place) -> Reg:
        start, copies = self.storage(place.buffer).start, self.warp.width if place.buffer.space == "local" else 1
        return self.out.gep(start, place.field.offset * copies) if place.field.offset else start

    def advance(self, address: Reg, index: Reg, stride: Reg | int, unit: int) -> Reg:
        if isinstance(stride, int):
            return self.out.gep(address, index, f"[{stride * unit} x i8]")
        return self.out.gep(address, self.out.binary("mul", index, stride), f"[{unit} x i8]")

    def _index_at(self, lanes: BaseOffset, index: Operand, lane: int) -> Reg:
        """The index of `lane` as an i64, from which the form's offsets give the index of its run's active lanes."""
        out, form = self.out, lanes.form
        if form.exact or index.type.bits == 64:
            return self.warp.wide_lane(lanes, index.type, lane)
        # An index that is in bounds is not negative, so the lowest index of its run cannot have wrapped.
        low = form.spans()[lane // form.run][0]
        lowest = out.resize(out.resize(out.binary("add", lanes.bases[lane // form.run], low), "i32"), "i64")
        return out.binary("add", lowest, form.offsets[lane] - low)

    def _scattered(self, place: n.Place, start: Reg, varying: list[tuple[Operand, Reg | int]]) -> Scattered:
        warp, out, storage = self.warp, self.out, self.storage_of(place)
        is_small = warp.kernel.layout.small and storage.unit == place.buffer.element.alignment
        element = "i32" if place.buffer.space != "global" or is_small else "i64"
        unit, counts = storage.unit, literal(Type(element, warp.width), 0)
        if place.buffer.space == "local":
            unit, counts = place.field.type.size, literals(element, range(warp.width))
        for index, stride in varying:
            if isinstance(stride, int):
                factor = literal(counts.type, stride * storage.unit // unit)
            else:
                factor = out.splat(out.resize(stride, element), warp.width)
            counts = out.binary("add", counts, out.binary("mul", out.resize(warp.vector(index), element), factor))
        return Scattered(start, counts, unit)
