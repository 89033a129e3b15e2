"""Copies between the host and a card through pinned memory, which lets them overlap the kernels of other streams.

A copy goes in chunks through two buffers, so the host fills or empties one while the card transfers the other.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any

from lanewise.devices.cuda.bindings import call
from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.releases import Resource, relaxed_capture_mode

CHUNK_BYTES = 1 << 22


class Staging:
    """One stream's buffers. The context must be current. Each copy is done when its method returns."""

    def __init__(self, context: Context, stream: int, keep: Resource) -> None:
        self._context, self._api, self._stream, self._kept = context, context.api, stream, [keep]
        self._buffers: list[tuple[int, Any]] = []
        """The address of each, and the event that follows its latest transfer."""
        self._lock = threading.Lock()

    @property
    def is_usable(self) -> bool:
        """Pinning memory may wait for the whole card, and so for ever while an actor system runs."""
        return bool(self._buffers) or self._context.resident is None

    def _chunks(self, size: int) -> list[tuple[int, int, int, Any]]:
        """The offset and the length of each, with its buffer and event."""
        api, releases = self._api, self._context.releases
        while len(self._buffers) < 2:
            host = int(call(api.cuMemHostAlloc, CHUNK_BYTES, 0))
            event = call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            self._kept += releases.resource(api.cuMemFreeHost, host), releases.resource(api.cuEventDestroy, event)
            self._buffers.append((host, event))
        offsets = range(0, size, CHUNK_BYTES)
        return [(at, min(CHUNK_BYTES, size - at), *self._buffers[turn % 2]) for turn, at in enumerate(offsets)]

    def upload(self, address: int, source: int, size: int) -> None:
        api = self._api
        with self._lock, relaxed_capture_mode(api):
            for at, length, buffer, event in self._chunks(size):
                call(api.cuEventSynchronize, event)
                ctypes.memmove(buffer, source + at, length)
                call(api.cuMemcpyHtoDAsync, address + at, buffer, length, self._stream)
                call(api.cuEventRecord, event, self._stream)
            call(api.cuStreamSynchronize, self._stream)

    def download(self, destination: int, address: int, size: int) -> None:
        api = self._api
        with self._lock, relaxed_capture_mode(api):
            chunks = self._chunks(size)
            for started, finished in zip([*chunks, None], [None, *chunks], strict=True):
                if started:
                    at, length, buffer, event = started
                    call(api.cuMemcpyDtoHAsync, buffer, address + at, length, self._stream)
                    call(api.cuEventRecord, event, self._stream)
                if finished:
                    at, length, buffer, event = finished
                    call(api.cuEventSynchronize, event)
                    ctypes.memmove(destination + at, buffer, length)
