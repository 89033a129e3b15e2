"""Privatises atomics: gives a worker its own copy of an array that the kernel only accumulates into.

Atomics on the copy are plain loads and stores, and the worker merges the copy into the array when it finishes.

A copy costs time in proportion to its size, and only the data can tell how many updates will repay that. So a worker
starts by updating the array itself, and makes its copy once its locked instructions have cost about as much as the copy
will. A small array of constant size is copied from the start.

An element at a constant index, such as a total, gets one accumulator for each lane, so that a warp need not reduce.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.analysis.accumulations import MERGES
from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.emit.writer import I64, PTR, YES, Reg, Type, Variable, element_of, literal
from lanewise.codegen.llvm.memory.addresses import Addresses, BufferStorage
from lanewise.codegen.llvm.memory.atomic_updates import AtomicUpdates
from lanewise.codegen.llvm.values.arithmetic import combine
from lanewise.codegen.llvm.values.collectives import reduce_vector
from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar
from lanewise.ir.values import Buffer

_MAX_ON_STACK = 256
_MAX_BYTES_OF_ALL_COPIES = 1 << 26
_ELEMENTS_FOR_A_LOCKED_UPDATE = 8
"""Filling and merging this many elements takes about as long as one locked instruction."""
_THREADS_FOR_AN_ELEMENT = 8
"""A worker with this many threads for each element takes longer for them than for a copy, so it does not wait."""
NEVER = 1 << 62
_NULL = Reg(PTR, "null")


def identity(merge: str, scalar: Scalar) -> int | float:
    if scalar.is_float:
        return {"add": -0.0, "min": float("inf"), "max": float("-inf")}[merge]
    return {"min": scalar.highest, "max": scalar.lowest, "and": -1}.get(merge, 0)


def element_count(addresses: Addresses, array: Buffer, axes: slice = slice(None)) -> Reg:
    count = literal(I64, 1)
    for extent in array.shape[axes]:
        count = addresses.out.binary("mul", count, addresses.extent(extent))
    return count


def copies_fit(addresses: Addresses, array: Buffer) -> Reg:
    """Emits a test that there is room for each worker to copy `array`."""
    out, workers = addresses.out, addresses.warp.argument(abi.WORKERS)
    most = out.binary("udiv", literal(I64, _MAX_BYTES_OF_ALL_COPIES // array.element.size), workers)
    return out.binary("icmp ule", element_count(addresses, array), most)


class _Partial:
    """Partial results of the atomics that `op` stands for, which the worker's exit code merges into the array."""

    def __init__(self, updates: AtomicUpdates, op: n.Atomic) -> None:
        self.updates, self.addresses, self.warp, self.out = updates, updates.addresses, updates.warp, updates.out
        self.merge, self.scalar = replace(op, op=MERGES[op.op]), op.place.field.type
        self.element = element_of(self.scalar)

    def neutral(self, lanes: int = 0) -> Reg:
        return literal(Type(self.element, lanes), identity(self.merge.op, self.scalar))

    def is_touched(self, value: Reg) -> Reg:
        bits = (
            self.out.cast("bitcast", reg, f"i{self.scalar.bits}") for reg in (value, self.neutral(value.type.lanes))
        )
        return self.out.binary("icmp ne", *bits)


class LaneAccumulator(_Partial):
    """Accumulates for one element. Each block starts from nothing, which keeps the rounding error of long sums low."""

    def __init__(self, updates: AtomicUpdates, op: n.Atomic) -> None:
        super().__init__(updates, op)
        warp, out, neutral = self.warp, self.out, self.neutral(self.warp.width)
        with out.writing_to(out.prologue):
            self.of_block, of_worker = out.temporary(neutral), out.temporary(neutral)

        def merged() -> Reg:
            return combine(warp, self.merge.op, out.get(of_worker), out.get(self.of_block), self.scalar)

        with out.writing_to(out.block_exit):
            out.put(of_worker, merged())
            out.put(self.of_block, neutral)
        with out.writing_to(out.exit):
            total = reduce_vector(warp, self.merge.op, merged(), self.scalar)
            with out.when(self.is_touched(total)):
                updates.locked(self.merge, self.addresses.of_lane(op.place, 0), [total])

    def add(self, op: n.Atomic) -> None:
        out, old = self.out, self.out.get(self.of_block)
        new = self.updates.updated(op, old, [self.warp.vector(op.args[0])])
        out.put(self.of_block, out.select(self.warp.mask.reg, new, old))


class PrivateCopy(_Partial):
    def __init__(self, updates: AtomicUpdates, op: n.Atomic) -> None:
        super().__init__(updates, op)
        out, self.buffer = self.out, op.place.buffer
        self.tag = out.alias_tag((self.buffer, "copy"))
        known = math.prod(NEVER if extent.constant is None else extent.constant for extent in self.buffer.shape)
        self.is_on_stack = known <= _MAX_ON_STACK
        with out.writing_to(out.prologue):
            if self.is_on_stack:
                self.start = out.temporary(out.allocate(max(known, 1) * self.scalar.size, persistent=False))
                self._fill()
            else:
                out.declarations |= {"declare noalias ptr @malloc(i64)", "declare void @free(ptr)"}
                self.start = out.temporary(_NULL)
                updates.countdowns[self.buffer] = out.temporary(self._patience())
        with out.writing_to(out.exit), out.when(self.exists()):
            self._merge()
            if not self.is_on_stack:
                out.call_void("free", out.get(self.start))

    def exists(self) -> Reg:
        return YES if self.is_on_stack else self.out.binary("icmp ne", self.out.get(self.start), _NULL)

    def storage(self) -> BufferStorage:
        shape = self.buffer.shape
        products = (math.prod(shape[axis + 2 :], start=shape[axis + 1]) for axis in range(len(shape) - 1))
        strides = (
            self.addresses.extent(product) if product.constant is None else product.constant for product in products
        )
        return BufferStorage(self.out.get(self.start), self.scalar.size, (*strides, 1)[: len(shape)], self.tag)

    def hasten(self, condition: Reg) -> None:
        """Makes the copy due at once if `condition` holds, unless the worker is to go without one."""
        out, countdown = self.out, self.updates.countdowns[self.buffer]
        is_planned = out.binary("icmp slt", left := out.get(countdown), NEVER // 2)
        out.put(countdown, out.select(out.binary("and", condition, is_planned), -1, left))

    def make_if_due(self) -> None:
        """Makes the copy if the worker has spent long enough without it. If there is no memory, it goes on without."""
        out, countdown = self.out, self.updates.countdowns[self.buffer]
        with out.when(out.binary("icmp slt", out.get(countdown), 0), likely=False):
            out.put(countdown, literal(I64, NEVER))
            out.put(self.start, out.call(PTR, "malloc", out.binary("mul", self._count(), self.scalar.size)))
            with out.when(self.exists()):
                self._fill()

    def _count(self, axes: slice = slice(None)) -> Reg:
        return element_count(self.addresses, self.buffer, axes)

    def _patience(self) -> Reg:
        """The number of locked instructions after which the worker makes its copy."""
        out, threads = self.out, literal(I64, self.warp.kernel.block_threads)
        for axis in range(3):
            threads = out.binary("mul", threads, self.warp.argument(abi.GRID + axis))
        own = out.binary("udiv", threads, out.binary("mul", self.warp.argument(abi.WORKERS), _THREADS_FOR_AN_ELEMENT))
        locked = out.binary("udiv", self._count(), _ELEMENTS_FOR_A_LOCKED_UPDATE)
        locked = out.select(out.binary("icmp uge", own, self._count()), 0, locked)
        return self.out.select(copies_fit(self.addresses, self.buffer), locked, NEVER)

    def _at(self, position: Reg, lanes: int = 0) -> Variable:
        address = self.out.gep(self.out.get(self.start), position, self.element)
        return Variable(Type(self.element, lanes), address, f"align {self.scalar.size}{self.tag}")

    def _fill(self) -> None:
        with self.out.for_range(self._count()) as position:
            self.out.put(self._at(position), self.neutral())

    def _merge(self) -> None:
        out, shape, length = self.out, self.buffer.shape, self._count(slice(-1, None))
        with out.for_range(self._count(slice(-1))) as row:
            indices = [row]
            for extent in map(self.addresses.extent, reversed(shape[1:-1])):
                indices[:1] = out.binary("udiv", indices[0], extent), out.binary("urem", indices[0], extent)
            next_column, again = out.temporary(literal(I64, 0)), out.fresh("merge")
            out.fall_into(again)
            column = out.get(next_column)
            with out.when(out.binary("icmp ult", column, length), then=again):
                address = self.addresses.of_element(
                    self.merge.place, [*indices[: len(shape) - 1], column][: len(shape)]
                )
                position = out.binary("add", out.binary("mul", row, length), column)
                lanes = self.updates.widest // self.scalar.size
                if lanes > 1 and not self.is_on_stack and self.addresses.is_dense(self.merge.place):
                    end = out.binary("add", column, lanes)
                    fits = out.binary("and", out.binary("icmp ule", end, length), self.updates.is_aligned(address))
                    with out.when(fits, then=again):
                        out.put(next_column, end)
                        touched = self.is_touched(values := out.get(self._at(position, lanes)))
                        with out.when(out.any(touched)):
                            self.updates.locked_piece(self.merge, address, values, touched)
                out.put(next_column, out.binary("add", column, 1))
                with out.when(self.is_touched(value := out.get(self._at(position)))):
                    self.updates.locked(self.merge, address, [value])
