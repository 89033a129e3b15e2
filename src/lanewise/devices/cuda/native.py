"""The memory that Python shares with `launch.ll`, which enqueues kernels for the native launcher.

A launch that cannot fail is one question to the driver and the launch itself. One that can fail joins the open *batch*:
it takes one of the batch's failure slots, and records the batch's event again. The queue later takes over the used
slots and the event as one `PendingWork`. So Python runs only once in many launches, when the slots are used up, or when
the countdown ends, or when one of the latest checked launches is seen to have failed.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from string import Template
from typing import Any

from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.reports import FailureSlot, FailureSlots
from lanewise.diagnostics.errors import TargetError
from lanewise.ir.sites import Site

# The words of a launch's block. `GRID` is followed by the block's shape. `SITES` is 0 unless the kernel has checks, and
# then its last two parameters are those of the failure slot.
STATE, LAUNCH, FUNCTION, SHARED_BYTES, STREAM, SITES, USES_POOL, PARAMETER_COUNT, GRID = range(9)
PARAMETERS = GRID + 6
MOST_PARAMETERS = 512

# The words of a card's state.
COUNTDOWN, CONTEXT, ORDINAL, ACQUIRE, RELEASE, SITES_OF_SLOTS, SLOTS_LEFT, WATCH_TURN, ZERO = range(9)
BATCH_STREAM, BATCH_THREAD, BATCH_EVENT, BATCH_IS_USED = range(9, 13)
GET_CURRENT, SET_CURRENT, PUSH_CURRENT, POP_CURRENT, IS_CAPTURING, RECORD_EVENT, WATCH = range(13, 20)
WATCHED, BATCH_SLOTS = 8, 64
SLOTS = WATCH + WATCHED
"""From here on, each of the batch's slots has the three words of `FailureSlot.packed`."""
_STATE_WORDS = SLOTS + 3 * BATCH_SLOTS

POLL_PERIOD = 128
"""While work is pending, Python polls it at least once in this many launches."""

_DRIVER_FUNCTIONS = {
    GET_CURRENT: "cuCtxGetCurrent",
    SET_CURRENT: "cuCtxSetCurrent",
    PUSH_CURRENT: "cuCtxPushCurrent",
    POP_CURRENT: "cuCtxPopCurrent",
    IS_CAPTURING: "cuStreamIsCapturing",
    RECORD_EVENT: "cuEventRecord",
}
_CUDA_12, _LEGACY_STREAM = 12000, 1


class NativeState:
    """One card's state. The queue's lock guards the batch."""

    def __init__(self, context: Context, lock: Any) -> None:
        self.words = words = (ctypes.c_uint64 * _STATE_WORDS)()
        self.address = ctypes.addressof(words)
        self.thread = threading.current_thread()
        self._slots: list[FailureSlot] = []
        self._sites: list[Sequence[Site]] = [()] * BATCH_SLOTS
        self._kept = partial(lock.acquire, False), lock.release, self._sites
        words[ACQUIRE], words[RELEASE], words[SITES_OF_SLOTS] = map(id, self._kept)
        words[CONTEXT], words[ORDINAL] = int(context.handle), context.ordinal
        words[WATCH : WATCH + WATCHED] = [self.address + 8 * ZERO] * WATCHED

    def load(self) -> int:
        """Returns the address of the native function."""
        for word, name in _DRIVER_FUNCTIONS.items():
            self.words[word] = driver_function(name)
        return _launch_address()

    def count_down_from(self, launches: int) -> None:
        self.words[COUNTDOWN] = launches

    def watch(self, slot: FailureSlot) -> None:
        turn = self.words[WATCH_TURN]
        self.words[WATCH + turn % WATCHED], self.words[WATCH_TURN] = slot.on_host, turn + 1

    @property
    def busy_stream(self) -> int | None:
        """The batch's stream, if it has launches."""
        return int(self.words[BATCH_STREAM]) if self.words[BATCH_IS_USED] else None

    def open_batch(self, stream: int, slots: FailureSlots | None) -> None:
        """Gives the batch, which must be unused, to this thread. With `slots`, it fills up from them."""
        words, self.thread = self.words, threading.current_thread()
        words[BATCH_STREAM], words[BATCH_THREAD] = stream, threading.get_ident()
        if slots is not None:
            self._slots += slots.acquire_cleared(BATCH_SLOTS - len(self._slots))
            table = b"".join([slot.packed for slot in self._slots])
            ctypes.memmove(self.address + 8 * SLOTS, table, len(table))
            words[SLOTS_LEFT] = BATCH_SLOTS

    def used_slots(self) -> list[tuple[FailureSlot, Sequence[Site]]]:
        """Takes them out of the batch, in the order of their launches."""
        left = self.words[SLOTS_LEFT]
        used = list(zip(self._slots[left:], self._sites[left:], strict=False))
        del self._slots[left:]
        return used[::-1]

    def renew_batch(self, event: Any) -> None:
        self.event = event
        self.words[BATCH_EVENT], self.words[BATCH_IS_USED] = int(event), 0


@cache
def driver_function(name: str) -> int:
    address, find = ctypes.c_void_p(), ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2
    find(name.encode(), ctypes.byref(address), _CUDA_12, ctypes.c_uint64(_LEGACY_STREAM), None)
    if not address.value:
        raise TargetError("missing-driver", f"NVIDIA's driver has no {name}: install release 525 or later")
    return address.value


@cache
def _launch_address() -> int:
    from lanewise.codegen.llvm.machine import host
    from lanewise.devices.cpu.loader import Library

    source = Template(Path(__file__).with_name("launch.ll").read_text(encoding="utf-8")).substitute(globals())
    return Library(host().object_code(source), ["launch"], permanent=True).addresses["launch"]
