"""A launch's buffers, each as one flat array for each field, addressed in units of the element's alignment.

A field that is an array is addressed in units of its own scalars.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from lanewise.devices.base import ArrayArgument
from lanewise.devices.debug.races.shadow import ShadowMemory
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Field, boolean, fields_of
from lanewise.ir.values import Buffer


class BufferMemory:
    def __init__(self, buffer: Buffer, array: ArrayArgument) -> None:
        self.array = array
        reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
        self.origin = -sum(reach for reach in reaches if reach < 0)
        """The position of the element whose indices are all 0."""
        self.length = sum(map(abs, reaches)) + 1 if all(array.shape) else 0
        unit = buffer.element.alignment
        fields = fields_of(buffer.element)
        self.fields = {field.offset: self._view(field, unit) for field in fields}
        self.grain = min(field.type.size for field in fields)
        self.cells_per_unit = unit // self.grain
        self.cell_count = self.length * self.cells_per_unit + buffer.element.size // self.grain
        self.shadow: ShadowMemory | None = None
        """None where threads cannot race: in local memory, and in memory that the kernel never writes."""
        self.written = np.zeros(self.cell_count, np.bool_) if buffer.space == "shared" else None

    def _view(self, field: Field, unit: int) -> Lanes:
        dtype = np.dtype(np.uint8) if field.type is boolean else field.type.dtype
        if not self.length:
            return np.empty(0, dtype)
        step = field.type.size if field.axes else unit
        last = field.offset_of([axis.extent - 1 for axis in field.axes]) - field.offset
        interface = {
            "version": 3,
            "data": (self.array.address - self.origin * unit + field.offset, False),
            "shape": (((self.length - 1) * unit + last) // step + 1,),
            "strides": (step,),
            "typestr": np.dtype(f"u{field.type.size}").str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)

    def cells(self, positions: Lanes, field: Field) -> Lanes:
        """The number of the cell that holds `field` at each position. The race detector tracks cells."""
        cells_per_step = field.type.size // self.grain if field.axes else self.cells_per_unit
        if cells_per_step == 1 and not field.offset:
            return positions
        cells: Lanes = positions * cells_per_step + field.offset // self.grain
        return cells

    def contents(self) -> bytes:
        return b"".join(view.tobytes() for view in self.fields.values())

    def begin_block(self) -> None:
        if self.written is not None:
            self.written.fill(False)


def allocate(
    kernel: Kernel, accesses: Sequence[n.Load | n.Store | n.Atomic | n.Clear], arrays: Sequence[ArrayArgument]
) -> dict[Buffer, BufferMemory]:
    """The memory of each buffer. A local one gets an extra last axis, for the thread."""
    memories = {buffer: BufferMemory(buffer, array) for buffer, array in zip(kernel.arrays, arrays, strict=True)}
    shadows: dict[int, ShadowMemory] = {}
    for op in accesses:
        buffer = op.buffer if isinstance(op, n.Clear) else op.place.buffer
        if buffer not in memories:
            threads = (kernel.block_threads,) if buffer.space == "local" else ()
            memories[buffer] = BufferMemory(buffer, dense(buffer, (*buffer.constant_shape, *threads)))
        memory = memories[buffer]
        if isinstance(op, n.Store | n.Atomic) and buffer.space != "local" and memory.length:
            shadows.setdefault(memory.array.address, ShadowMemory(memory.cell_count, shared=buffer.space == "shared"))
    # A written array overlaps another only where they are the very same view, and so start at the same address.
    for memory in memories.values():
        memory.shadow = shadows.get(memory.array.address)
    return memories


def dense(buffer: Buffer, shape: tuple[int, ...]) -> ArrayArgument:
    owner = np.zeros(math.prod(shape), buffer.element.dtype)
    units = buffer.element.size // buffer.element.alignment
    strides = tuple(units * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return ArrayArgument(owner.ctypes.data, shape, strides, owner)
