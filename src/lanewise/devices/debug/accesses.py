"""The steps that touch memory. Each makes sure of its bounds, and shows the access to the sanitizer first."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.devices.debug.atomics import apply_in_order, bits_of
from lanewise.devices.debug.memory import BufferMemory
from lanewise.devices.debug.races.shadow import ObservedRace
from lanewise.devices.debug.state import LaunchState, Mask, Slots, Step
from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import InternalError, KernelError
from lanewise.ir import nodes as n
from lanewise.ir.effects import ACCESS_VERBS, AccessKind, access_kind, is_async, is_merge
from lanewise.ir.evaluate import Lanes
from lanewise.ir.types import boolean


def step(op: n.Load | n.Store | n.Atomic | n.Clear | n.Fence, slots: Slots) -> Step:
    if isinstance(op, n.Clear | n.Fence):
        return lambda state, mask: _clear(op, state, mask) if isinstance(op, n.Clear) else _fence(op, state, mask)
    access = _Access(op, slots)
    return access.load if isinstance(op, n.Load) else access.store if isinstance(op, n.Store) else access.atomic


def batch_step(op: n.CommitCopies | n.WaitCopies) -> Step:
    def run(state: LaunchState, mask: Mask) -> Mask:
        if isinstance(op, n.CommitCopies):
            state.copies.commit(state.active(mask))
        else:
            state.copies.wait(state.happens_before, mask, op.pending)
        return mask

    return run


def _clear(op: n.Clear, state: LaunchState, mask: Mask) -> Mask:
    memory = state.memory[op.buffer]
    memory.array.owner.reshape(memory.array.shape)[..., mask] = np.zeros((), op.buffer.element.dtype)
    return mask


def _fence(op: n.Fence, state: LaunchState, mask: Mask) -> Mask:
    state.happens_before.fence(state.active(mask), device_wide=op.scope != "block")
    return mask


class _Addresses(NamedTuple):
    """The threads whose guard is true, and where each goes."""

    memory: BufferMemory
    threads: Lanes
    positions: Lanes


class _Access:
    def __init__(self, op: n.Load | n.Store | n.Atomic, slots: Slots) -> None:
        self.op = op
        self.place = op.place
        self.number = slots.access_numbers[id(op)]
        self.slots = slots
        self.indices, self.guard = slots.all(op.place.indices), slots(op.place.guard)
        self.args = slots.all((op.value,) if isinstance(op, n.Store) else op.args if isinstance(op, n.Atomic) else ())
        self.result = -1 if isinstance(op, n.Store) else slots(op.result)
        self.zero = np.zeros(1, op.place.field.type.dtype)
        self.kind = access_kind(op)
        self.reads = not isinstance(op, n.Store) and not (isinstance(op, n.Atomic) and op.op == "store")
        if isinstance(op, n.Atomic) and op.op == "exchange":
            self.reads = op.result in slots.used

    def load(self, state: LaunchState, mask: Mask) -> Mask:
        value = self.zero
        if (addresses := self.locate(state, mask)) is not None:
            self.sanitize(state, addresses)
            value = addresses.memory.fields[self.place.field.offset][addresses.positions]
            value = state.scatter(value != 0 if self.place.field.type is boolean else value, addresses.threads)
        state.values[self.result] = value
        return mask

    def store(self, state: LaunchState, mask: Mask) -> Mask:
        if (addresses := self.locate(state, mask)) is not None:
            value = state.gather(self.args[0], addresses.threads)
            self.sanitize(state, addresses, bits_of(value))
            addresses.memory.fields[self.place.field.offset][addresses.positions] = value
        return mask

    def atomic(self, state: LaunchState, mask: Mask) -> Mask:
        assert isinstance(self.op, n.Atomic)
        value = self.zero
        if (addresses := self.locate(state, mask)) is not None:
            self.sanitize(state, addresses)
            memory, threads, positions = addresses
            args = [state.gather(slot, threads) for slot in self.args]
            old = apply_in_order(self.op.op, memory.fields[self.place.field.offset], positions, args)
            if state.happens_before.releases:
                wrote = bits_of(old) == bits_of(args[0]) if self.op.op == "cas" else np.ones(len(threads), np.bool_)
                cells = memory.cells(positions, self.place.field)
                state.happens_before.atomic(self.op.op, threads, memory.array.address, cells, wrote)
            value = state.scatter(old, threads)
        state.values[self.result] = value
        return mask

    def locate(self, state: LaunchState, mask: Mask) -> _Addresses | None:
        guard = state.values[self.guard]
        threads = state.active(mask if len(guard) == 1 and guard[0] else mask & guard)
        if not len(threads):
            return None
        memory = state.memory[self.place.buffer]
        positions = threads * memory.array.strides[-1] if self.place.buffer.space == "local" else None
        shape, strides, origin, field = memory.array.shape, memory.array.strides, memory.origin, self.place.field
        if field.axes:
            scale, rank = self.place.buffer.element.alignment // field.type.size, len(self.place.buffer.shape)
            shape = (*shape[:rank], *(axis.extent for axis in field.axes))
            strides = (*(s * scale for s in strides[:rank]), *(axis.stride // field.type.size for axis in field.axes))
            positions, origin = None if positions is None else positions * scale, origin * scale
        for slot, extent, stride in zip(self.indices, shape, strides, strict=False):
            index = state.gather(slot, threads).astype(np.int64, copy=False)
            if np.count_nonzero(outside := index.view(np.uint64) >= extent):
                thread = threads[outside.argmax()]
                where = f"{self.spell(state, thread)} at {self.op.span}"
                raise InternalError(f"no check keeps {state.name(thread)} from {where}, which is out of bounds")
            along = index if stride == 1 else index * stride
            positions = along if positions is None else positions + along
        if positions is None:
            positions = np.zeros(len(threads), np.int64)
        return _Addresses(memory, threads, positions + origin if origin else positions)

    def sanitize(self, state: LaunchState, addresses: _Addresses, bits: Lanes | None = None) -> None:
        memory, threads, positions = addresses
        if memory.shadow is None and memory.written is None:
            return
        cells = memory.cells(positions, self.place.field)
        if memory.written is not None and not is_merge(self.op):
            if not self.reads:
                memory.written[cells] = True
            elif np.count_nonzero(written := memory.written[cells]) < len(cells):
                raise self.unwritten(state, threads[written.argmin()])
        if memory.shadow is not None:
            first_thread = state.happens_before.first_thread
            race = state.copies.met_by(first_thread, memory.shadow, self.kind, threads, cells)
            if race is not None:
                raise self.met_copy(state, race)
            race = memory.shadow.access(state.happens_before, self.kind, self.number, threads, cells, bits)
            if race is not None:
                raise self.raced(state, race)
            if is_async(self.op):
                state.copies.start(memory.shadow, self.kind, self.number, threads, cells, bits)

    def spell(self, state: LaunchState, thread: int) -> str:
        return self.place.buffer.element_name(self.place.field, state.numbers(self.indices, thread))

    def unwritten(self, state: LaunchState, thread: int) -> KernelError:
        buffer = self.place.buffer
        verb = "reads" if self.kind is AccessKind.LOAD else "uses the old value of"
        text = f"{verb} {self.spell(state, thread)}, which no thread of its block has written"
        notes = [Note(buffer.span, "shared memory starts unwritten in every block")]
        help = f"write every element of `{buffer.name}` that is read, then call `lw.sync_threads()`"
        index = state.numbers(self.indices, thread)
        return state.finding("uninitialized-read", thread, self.op.span, text, notes, help, index)

    def met_copy(self, state: LaunchState, race: ObservedRace) -> KernelError:
        copy, copier = self.slots.accesses[race.other_access], race.other_thread % len(state.threads)
        whose = "its own copy" if copier == race.thread else f"the copy of {state.name(copier)}"
        end = "to" if isinstance(copy, n.Store) else "from"
        text = f"{ACCESS_VERBS[self.kind]} {self.spell(state, race.thread)} while {whose} {end} it may still be running"
        help = (
            "after the copy, call `lw.commit_copies()` and a `lw.wait_copies()` that does not leave its batch pending"
        )
        help += "" if copier == race.thread else ", and then `lw.sync_threads()`"
        notes, index = [Note(copy.span, "the copy starts here")], state.numbers(self.indices, race.thread)
        return state.finding("data-race", race.thread, self.op.span, text, notes, help, index)

    def raced(self, state: LaunchState, race: ObservedRace) -> KernelError:
        other = self.slots.accesses[race.other_access]
        assert not isinstance(other, n.Clear)
        block, thread = divmod(race.other_thread, len(state.threads))
        action = f"{state.name(thread, block)} {ACCESS_VERBS[access_kind(other)]}"
        if self.kind is AccessKind.STORE and isinstance(other, n.Store):
            action += " another value to"
        alias = "" if other.place.buffer is self.place.buffer else f" through `{other.place.buffer.name}`"
        if other is self.op:
            help = "give each thread an element of its own, or use an atomic such as `lw.atomic_add`"
        elif is_async(other) and block == state.happens_before.block:
            help = "a wait completes only its own thread's copies: put `lw.sync_threads()` after `lw.wait_copies()`"
        elif block != state.happens_before.block:
            help = (
                "no barrier orders blocks: use two kernels, make both accesses atomic, or publish with "
                "`lw.atomic_store` and wait with `lw.atomic_load`"
            )
        elif thread // state.kernel.warp_size == race.thread // state.kernel.warp_size:
            help = "lanes do not run in lockstep: put `lw.warp().sync()` or `lw.sync_threads()` between the accesses"
        else:
            help = "put `lw.sync_threads()` between the accesses, or make both atomic"
        text = f"{ACCESS_VERBS[self.kind]} {self.spell(state, race.thread)} and {action} it{alias}"
        text += ", and nothing orders the two"
        notes = [Note(other.span, f"{action} it here")]
        notes += [Note(call, "reached from here") for call in other.span.callers()]
        index = state.numbers(self.indices, race.thread)
        return state.finding("data-race", race.thread, self.op.span, text, notes, help, index)
