"""The rules of graph capture, from cuda.h at `cuThreadExchangeStreamCaptureMode` and `cuStreamIsCapturing`."""

import threading
from typing import NamedTuple

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
UNSUPPORTED, INVALIDATED, IMPLICIT = 900, 901, 906

_POTENTIALLY_UNSAFE = {
    *("cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemFreeHost", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
    *("cuEventQuery", "cuEventSynchronize", "cuStreamQuery", "cuStreamSynchronize", "cuStreamDestroy"),
    "cuModuleUnload",
}
"""The calls that a capture forbids. cuda.h has no list, so these are the ones that allocate, free, query or wait."""


class Capture(NamedTuple):
    mode: int
    thread: threading.Thread


class Captures(threading.local):
    """The capture mode, which each thread sets for itself."""

    mode = GLOBAL

    def forbidding(self, function, streams):
        """The capturing streams that a call of `function` by this thread would invalidate."""
        capturing = [stream for stream in streams if stream.capture]
        if function == "cuCtxSynchronize":
            return capturing
        if function not in _POTENTIALLY_UNSAFE or self.mode == RELAXED:
            return []
        return [stream for stream in capturing if self._is_bound_by(stream.capture)]

    def _is_bound_by(self, capture):
        if capture.thread is threading.current_thread():
            return capture.mode != RELAXED
        return capture.mode == self.mode == GLOBAL
