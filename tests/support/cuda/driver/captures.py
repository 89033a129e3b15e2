"""Graph capture, by the rules in cuda.h: at `cuStreamBeginCapture`, `cuThreadExchangeStreamCaptureMode`,
`cuStreamIsCapturing`, `cuStreamWaitEvent`, `cuUserObjectCreate`, and the error codes from 900 to 908.
"""

import ctypes
import itertools
import threading

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
UNSUPPORTED, INVALIDATED, MERGE, UNMATCHED, UNJOINED, ISOLATION, IMPLICIT, CAPTURED_EVENT, WRONG_THREAD = range(
    900, 909
)

_POTENTIALLY_UNSAFE = {
    *("cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemFreeHost", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
    *("cuEventQuery", "cuEventSynchronize", "cuStreamQuery", "cuStreamSynchronize", "cuStreamDestroy"),
    *("cuModuleLoadData", "cuModuleUnload", "cuMemPoolCreate"),
}
"""The calls that a capture forbids. cuda.h has no list, so these are the ones that allocate, free, query or wait."""
_ids = itertools.count(1)


class Violation(Exception):
    """A call conflicts with these captures. It invalidates them, and returns `code`."""

    def __init__(self, code, *captures):
        self.code, self.captures = code, captures


class UserObject:
    def __init__(self, pointer, destructor):
        self.references, self._destroy = 0, lambda: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destructor)(pointer)

    def release(self):
        self.references -= 1
        if not self.references:
            self._destroy()


class Graph:
    """A graph, or its executable form. Its nodes run in the order of their capture, which respects every dependency."""

    def __init__(self, nodes=(), objects=()):
        self.nodes, self.objects = list(nodes), []
        for each in objects:
            self.retain(each)

    def retain(self, user_object):
        user_object.references += 1
        self.objects.append(user_object)

    def destroy(self):
        while self.objects:
            self.objects.pop().release()

    def launch(self, stream):
        """A launch keeps the user objects until it has run."""
        running = Graph(self.nodes, self.objects)
        for node in (*running.nodes, running.destroy):
            stream.put(node)


class Capture:
    def __init__(self, mode, origin):
        self.mode, self.thread, self.origin = mode, threading.current_thread(), origin
        self.id, self.graph, self.is_invalidated = next(_ids), Graph(), False
        self.ancestors = {origin: frozenset()}
        """For each stream in the capture, the nodes that its next one will depend on."""

    def add(self, stream, node):
        if self.is_invalidated:
            raise Violation(INVALIDATED)
        self.ancestors[stream] |= {len(self.graph.nodes)}
        self.graph.nodes.append(node)

    def join(self, stream, ancestors):
        stream.capture = self
        self.ancestors[stream] = self.ancestors.get(stream, frozenset()) | ancestors

    def end(self, stream):
        """Gives an error code, or 0."""
        if stream is not self.origin:
            raise Violation(UNMATCHED, self)
        if self.mode != RELAXED and self.thread is not threading.current_thread():
            raise Violation(WRONG_THREAD, self)
        for each in self.ancestors:
            each.capture = None
        is_joined = len(self.ancestors[stream]) == len(self.graph.nodes)
        return INVALIDATED if self.is_invalidated else 0 if is_joined else UNJOINED


class CaptureMode(threading.local):
    """The capture mode, which each thread sets for itself."""

    mode = GLOBAL

    def check(self, function, captures):
        """Raises if this thread may not call `function` during these captures."""
        is_unsafe = function in _POTENTIALLY_UNSAFE and self.mode != RELAXED
        if broken := [it for it in captures if function == "cuCtxSynchronize" or (is_unsafe and self._is_bound_by(it))]:
            raise Violation(UNSUPPORTED, *broken)

    def _is_bound_by(self, capture):
        if capture.thread is threading.current_thread():
            return capture.mode != RELAXED
        return capture.mode == self.mode == GLOBAL
