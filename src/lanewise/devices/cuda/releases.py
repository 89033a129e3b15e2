"""Gives memory, modules and streams back to the driver, without harm to another library's graph capture.

The collector can run a finalizer on any thread in the middle of such a capture. A release would then invalidate the
capture, and no call of the driver tells whether one is under way. So a finalizer notes what was dropped, and
lanewise's next call releases it.
"""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

_MAX_WAITING_BYTES = 1 << 30
"""Once this much has been dropped, the finalizer frees it at once, since another library may need the room."""


@dataclass(slots=True)
class PoolBlock:
    """One allocation from the memory pool."""

    address: int
    size: int
    stream: int
    """The stream on which it is freed. Work on any other stream must keep it alive until that work is done."""


class Resource:
    """A handle to something that the driver owns. That is released at some time after the handle is collected."""

    __slots__ = ("__weakref__", "block")
    block: PoolBlock


@contextmanager
def relaxed_capture_mode(api: Any) -> Iterator[None]:
    """Tells the driver that this thread's calls have nothing to do with any graph that is being captured."""
    _, before = api.cuThreadExchangeStreamCaptureMode(api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if before is not None:
            api.cuThreadExchangeStreamCaptureMode(before)


class DeferredReleases:
    """What has been dropped and is waiting to be released.

    It takes no lock, since a finalizer may interrupt the thread that holds one. It ignores the driver's errors, which
    the next ordinary call will report.
    """

    def __init__(self, api: Any, context: Any) -> None:
        self._api, self._context, self._process = api, context, os.getpid()
        self._blocks: deque[PoolBlock] = deque()
        self._others: deque[tuple[Any, Any]] = deque()
        self.modules: deque[Any] = deque()
        self._waiting_bytes = 0
        self.is_busy: Callable[[int], bool] = lambda stream: False
        """Whether a stream other than the default one has unfinished work on pool memory."""
        self.on_drop: Callable[[], None] = lambda: None

    @property
    def has_memory(self) -> bool:
        return bool(self._blocks)

    def memory(self, block: PoolBlock) -> Resource:
        resource = self._watched(self._drop, block)
        resource.block = block
        return resource

    def resource(self, release: Any, handle: Any) -> Resource:
        return self._watched(self._others.append, (release, handle))

    def module(self, handle: Any) -> Resource:
        return self._watched(self.modules.append, handle)

    def _watched(self, note: Callable[[Any], None], dropped: object) -> Resource:
        resource = Resource()
        # The driver reclaims everything when the process ends, and may be gone by then.
        weakref.finalize(resource, note, dropped).atexit = False
        return resource

    def _drop(self, block: PoolBlock) -> None:
        self._blocks.append(block)
        self._waiting_bytes += block.size
        self.on_drop()
        is_urgent = self._waiting_bytes > _MAX_WAITING_BYTES and os.getpid() == self._process
        if is_urgent and not self._api.cuCtxPushCurrent(self._context)[0]:
            try:
                self.free_memory()
            finally:
                self._api.cuCtxPopCurrent()

    def free_memory(self, current: int = 0) -> None:
        """Frees dropped memory on `current` or on the default stream, since any other stream may have been destroyed.

        The context must be current.
        """
        if not self._blocks:
            return
        api, self._waiting_bytes = self._api, 0
        with relaxed_capture_mode(api):
            for block in _drain(self._blocks):
                stream = current if block.stream == current else 0
                is_in_use = block.stream != stream and self.is_busy(block.stream)
                # The query fails for the default stream while a stream that it waits for is capturing.
                if is_in_use or any(api.cuStreamIsCapturing(stream)):
                    self._blocks.append(block)
                else:
                    api.cuMemFreeAsync(block.address, stream)

    def release_others(self) -> None:
        """Releases streams and pinned memory, which may wait for the whole card. The context must be current."""
        if self._others:
            with relaxed_capture_mode(self._api):
                for release, handle in _drain(self._others):
                    release(handle)

    def unload_modules(self, count: int) -> None:
        """Unloads those that were dropped first. The context must be current."""
        if count > 0:
            with relaxed_capture_mode(self._api):
                for module in islice(_drain(self.modules), count):
                    self._api.cuModuleUnload(module)


def _drain(items: deque[Any]) -> Iterator[Any]:
    """Pops the items that are there now. Another thread may be popping them too."""
    for _ in range(len(items)):
        try:
            yield items.popleft()
        except IndexError:
            return
