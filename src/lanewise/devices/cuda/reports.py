"""The memory in which a launch reports its first failed check and its prints, and how the host reads it.

Each launch has its own, so that a failure stops the loops of that launch only. The host reads it after the launch.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.cxx.parameters import FAILURE_WORDS, PRINT_HEADER_WORDS, PRINT_WORDS
from lanewise.devices.base import Allocation
from lanewise.devices.cuda.bindings import call
from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.releases import relaxed_capture_mode
from lanewise.devices.reports import write_log
from lanewise.diagnostics.errors import KernelError
from lanewise.ir.sites import Site

_SLOTS_AT_A_TIME = 128


@dataclass(slots=True)
class FailureSlot:
    flag: int
    """The address of a flag in device memory. The first thread that fails sets it, and long loops poll it."""
    record: int
    """The address of the failure's details in mapped host memory, so that a successful launch needs no copy."""
    words: NDArray[np.uint64]
    flag_is_clear: bool = False
    on_host: int = field(init=False)
    """The address of `words`."""
    site: ctypes.c_uint64 = field(init=False)
    """The first word, which is 0 unless a check has failed. It is quicker to read than through NumPy."""
    packed: bytes = field(init=False)
    """`flag`, `record` and `on_host`, for native code."""

    def __post_init__(self) -> None:
        self.on_host = self.words.ctypes.data
        self.site = ctypes.c_uint64.from_address(self.on_host)
        self.packed = struct.pack("3Q", self.flag, self.record, self.on_host)

    def take(self, sites: Sequence[Site]) -> KernelError | None:
        if not self.words[0]:
            return None
        number, tx, ty, tz, bx, by, bz, *values = self.words.tolist()
        self.words[0], self.flag_is_clear = 0, False
        site = sites[int(number) - 1]
        return site.error(site.decode(values), (tx, ty, tz), (bx, by, bz))


class FailureSlots:
    """A pool of slots, which grows to the number of pending launches and never shrinks. The context must be current."""

    def __init__(self, context: Context) -> None:
        self._context, self._api = context, context.api
        self.free: list[FailureSlot] = []

    def reserve(self) -> None:
        if not self.free:
            self._grow()

    def acquire(self, stream: int, *, is_replayed: bool = False) -> FailureSlot:
        """A graph clears the flag in each replay, so that one failure does not stop the loops of the next."""
        self.reserve()
        slot = self.free.pop()
        if is_replayed or not slot.flag_is_clear:
            call(self._api.cuMemsetD8Async, slot.flag, 0, 4, stream)
        return slot

    def acquire_cleared(self, count: int) -> list[FailureSlot]:
        """Slots that any stream may use at once."""
        while len(self.free) < count:
            self._grow()
        slots, self.free[len(self.free) - count :] = self.free[len(self.free) - count :], []
        for slot in slots:
            if not slot.flag_is_clear:
                self._clear_now(slot.flag, 1)
                slot.flag_is_clear = True
        return slots

    def _clear_now(self, flags: int, count: int) -> None:
        with self._context.at_once() as stream:
            call(self._api.cuMemsetD8Async, flags, 0, 4 * count, stream)

    def _grow(self) -> None:
        api, count = self._api, _SLOTS_AT_A_TIME
        self._context.require_no_resident("making room for more launches")
        with relaxed_capture_mode(api):
            flags = int(call(api.cuMemAlloc, 4 * count))
            host = int(call(api.cuMemHostAlloc, 8 * FAILURE_WORDS * count, api.CU_MEMHOSTALLOC_DEVICEMAP))
        records = int(call(api.cuMemHostGetDevicePointer, host, 0))
        words = np.ctypeslib.as_array((ctypes.c_uint64 * FAILURE_WORDS * count).from_address(host))
        words[:] = 0
        self._clear_now(flags, count)
        self.free += [FailureSlot(flags + 4 * k, records + 8 * FAILURE_WORDS * k, words[k], True) for k in range(count)]


def new_print_log(context: Context, stream: int) -> Allocation:
    log = context.allocate(8 * PRINT_WORDS, stream)
    call(context.api.cuMemsetD8Async, log.address, 0, 8 * PRINT_HEADER_WORDS, stream)
    return log


def write_prints(context: Context, log: Allocation, sites: Sequence[Site]) -> None:
    def fetch(first: int, count: int) -> list[int]:
        words = np.empty(count, np.uint64)
        if count:
            call(context.api.cuMemcpyDtoH, words.ctypes.data, log.address + 8 * first, words.nbytes)
        return list(words.tolist())

    write_log(fetch, sites)
