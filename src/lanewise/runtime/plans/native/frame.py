"""A frame is a plan's bytecode, slots and arena, which one run at a time uses. It handles the interpreter's misses."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen.llvm import abi
from lanewise.devices.base import NativeLaunch
from lanewise.devices.cpu.pool import thread_limit
from lanewise.ir.arrays.plan import Call, Choose
from lanewise.runtime.bounded import remember
from lanewise.runtime.launching import AcceptedCall
from lanewise.runtime.plans.actions import Action, Actions, Block, Choosing
from lanewise.runtime.plans.arena import Arena, aligned_size
from lanewise.runtime.plans.launches import Launching
from lanewise.runtime.plans.native.bytecode import CellWord, FrameWord, interpreter
from lanewise.runtime.plans.native.slots import Cell, NativeSlots, object_at
from lanewise.runtime.plans.native.translation import Code, Table
from lanewise.runtime.plans.recycling import RECYCLED_BYTES
from lanewise.runtime.plans.state import RunState
from lanewise.runtime.targets import DEFAULT_STREAM

_WORTH_FREEING = 1 << 20
"""A dead array of this many bytes outside the arena is freed early. A smaller one waits to be used again."""
_MOST_CHOICES = 4096
_frames: weakref.WeakSet[Frame] = weakref.WeakSet()


class Caller(NamedTuple):
    """What a run that a fast path started needs from its definition, should it come back to Python."""

    choose: Callable[[Choose, tuple[int, ...]], str | None]
    names: tuple[str, ...] | None = None
    """If given, the result is a dictionary with these keys."""
    on_error: Callable[[BaseException, RunState], None] | None = None


def forget_choices() -> None:
    """Makes every plan ask again which versions to run."""
    for frame in list(_frames):
        for code in frame.codes:
            for table in code.choices:
                table.clear()


class Frame:
    """Whoever starts a run acquires `lock`, and the run's end releases it."""

    def __init__(self, actions: Actions, limit: int | None, max_kept_bytes: float) -> None:
        self.actions, self.lock, self._most_to_keep = actions, threading.Lock(), max_kept_bytes
        self._interpreter, self._arena = interpreter(), Arena(None, DEFAULT_STREAM, limit)
        self._words = (ctypes.c_uint64 * len(FrameWord))()
        self.address, self.slots = ctypes.addressof(self._words), NativeSlots(actions.operands, self._words)
        self._state: RunState | None = None
        self._outside: dict[Cell, int] = {}
        """This run's temporaries that are not in the arena, with their bytes."""
        self._results: dict[Cell, None] = {}
        self._finishers: dict[object, object] = {}
        """These keep the programs alive."""
        self._kernel_calls: list[object] = []
        self._addresses: dict[int, int] = {}
        self.codes: list[Code] = []
        self.body = self._address_of(actions.body)
        _frames.add(self)

    def new_code(self) -> Code:
        self.codes.append(code := Code(self.actions, self.slots, self))
        return code

    def _address_of(self, block: Block) -> int:
        if id(block) not in self._addresses:
            (code := self.new_code()).block(block)
            self._addresses[id(block)] = code.end()
        return self._addresses[id(block)]

    def run(self, inputs: Iterable[Any], state: RunState) -> Any:
        try:
            self._state, state.arenas = state, (self._arena, self._arena)
            self._words[FrameWord.SETTING] = thread_limit()
            self._words[FrameWord.IS_WATCHED] = state.on_stage is not None
            for slot, value in zip(self.actions.inputs, inputs, strict=True):
                self.slots[slot] = value
            for cell in () if state.is_numpy else self._results:
                cell.empty()
            self._interpreter.execute(self.address, self.body)
        except BaseException as error:
            return self._end(error)
        return self._end(None)

    def conclude(self, error: BaseException | None = None) -> Any:
        """Ends a run that a fast path started, and that has failed or has needed Python."""
        caller, state = object_at(self._words[FrameWord.CALLER]), self._current_state()
        try:
            result = self._end(error)
        except Exception as failure:
            if caller.on_error is not None:
                caller.on_error(failure, state)
            raise
        finally:
            del error
        return result if caller.names is None else dict(zip(caller.names, result, strict=True))

    def _end(self, error: BaseException | None) -> Any:
        try:
            state = self._current_state()
            if error is not None:
                raise error
            return self.actions.result(self.slots, state)
        except BaseException as failure:
            self._arena.note_failure(failure)
            raise
        finally:
            # The error's traceback holds this call, and a cycle would keep the run's arrays alive.
            del error
            self._finish()

    def _finish(self) -> None:
        """If this is interrupted, the frame stays locked, and so is never used again."""
        if self._words[FrameWord.USED_PYTHON] or self._arena.is_outdated:
            self._count_used_bytes()
            self._arena.finish(self._most_to_keep)
            for cell in self._outside if self._arena.has_memory else self.slots.temporaries.values():
                if cell not in self._results:
                    cell.empty()
            self._outside.clear()
        self._state = None
        self.slots.forget_arrays()
        self._interpreter.release(self.address)
        self.lock.release()

    def _current_state(self) -> RunState:
        if (state := self._state) is None:
            state = self._state = RunState(None, DEFAULT_STREAM, (), ())
            state.choose, state.arenas = object_at(self._words[FrameWord.CALLER]).choose, (self._arena, self._arena)
        state.stage = object_at(self._words[FrameWord.STAGE]) or ""
        return state

    def _count_used_bytes(self) -> None:
        """Tells the arena of the interpreter's allocations, which count towards its limit."""
        used = self._arena.used
        for temporary_id, cell in () if self._arena.limit is None else self.slots.temporaries.items():
            if cell not in self._results and (size := cell.words[CellWord.USED_BYTES]):
                used[temporary_id] = max(aligned_size([size], np.dtype(np.uint8), True), used.get(temporary_id, 0))

    def act(self, action: Action) -> None:
        action(self.slots, self._current_state())

    def allocate(self, action: Action, target: int, live: Sequence[int]) -> None:
        state, arena, needed = self._current_state(), self._arena, set(map(self.slots.cell_in, live))
        for dead in [cell for cell, size in self._outside.items() if size >= _WORTH_FREEING and cell not in needed]:
            del self._outside[dead]
            dead.empty()
        self._count_used_bytes()
        action(self.slots, state)
        cell = self.slots.cell_in(target)
        assert cell is not None and cell.array is not None and cell.temporary_id is not None
        array, owner = cell.array, cell.array.view.owner
        self._interpreter.hold(cell.address, CellWord.WHOLE, id(owner))
        cell.words[CellWord.IS_KEPT] = is_kept = arena.holds(array)
        if not is_kept:
            self._outside[cell] = owner.nbytes
        if array.origin is not None:
            self._results[cell], cell.words[CellWord.IS_RESULT] = None, 1
            cell.allow(RECYCLED_BYTES.start if state.is_numpy else 0, None, np.empty, owner.dtype)
        else:
            memory, offset, capacity = arena.place_of(array)
            cell.allow(capacity + 1, arena.conflicts[cell.temporary_id], np.ndarray, owner.dtype, memory, offset)

    def launch(self, action: Launching, table: Table, key: bytes) -> None:
        program, launch, iterations = action.resolved(self.slots, self._current_state())
        self._keep(table, key, program.prepare(launch, iterations))
        program.launch_with(launch, iterations)

    def _keep(self, table: Table, key: bytes, model: NativeLaunch | None) -> bool:
        """Adds a launch for the interpreter to repeat: its two functions, its blocks, and the words before its grid."""
        if model is None or model.private_arrays or (words := memoryview(model.block).cast("Q"))[abi.SCRATCH]:
            return False
        finish, blocks = self._finishers.setdefault(model.finish, model.finish), math.prod(words[abi.GRID :][:3])
        remember(table, key, struct.pack("3Q", model.run, id(finish), blocks) + words[: abi.GRID])
        return True

    def kernel_call(self, step: Call, action: Action) -> int:
        from lanewise.runtime.plans.native.kernel_calls import KernelCall

        arguments = self.actions.arguments(step)

        def call() -> AcceptedCall:
            self.act(action)
            accepted: AcceptedCall = step.callee.accepted(*arguments(self.slots, self._current_state()))
            return accepted

        self._kernel_calls.append(made := KernelCall(step, call, self.new_code, self._keep))
        return ctypes.addressof(made.current)

    def choose(self, action: Choosing, table: Table, key: bytes) -> None:
        block = action.version(self.slots, self._current_state())
        remember(table, key, struct.pack("Q", self._address_of(block)), _MOST_CHOICES)
