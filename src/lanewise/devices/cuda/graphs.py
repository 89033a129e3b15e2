"""What the CUDA graphs that have captured lanewise's work keep alive, and the failures of their replays.

A graph may be replayed at any time, so the modules, pool memory and failure slots of its launches must last as long as
it does. Each graph gets a user object, whose destructor tells when the graph and all its replays have gone.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lanewise.devices.cuda.bindings import call, failure
from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.releases import relaxed_capture_mode
from lanewise.devices.cuda.reports import FailureSlot
from lanewise.ir.sites import Site

# The driver calls a destructor on a thread of its own, perhaps after Python has ended. C's `time` needs nothing of
# ours, and stores a number that is not zero where its argument points.
_DESTRUCTOR = ctypes.cast(ctypes.CDLL(None).time, ctypes.c_void_p).value


@dataclass(slots=True)
class Graph:
    held: dict[int, object] = field(default_factory=dict)
    checks: list[tuple[FailureSlot, Sequence[Site]]] = field(default_factory=list)
    destroyed: ctypes.c_int64 = field(default_factory=ctypes.c_int64)

    def hold(self, *kept: object) -> None:
        self.held.update((id(each), each) for each in kept)


class Graphs:
    """The context must be current, and the queue's lock held."""

    def __init__(self, context: Context) -> None:
        self._api = context.api
        self.by_capture: dict[int, Graph] = {}
        # The driver may write to a `Graph` during Python's shutdown, so these are never freed then.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.by_capture))

    def capturing(self, stream: int) -> Graph:
        """The graph into which this stream is being captured."""
        api = self._api
        error, status, capture, handle, *_ = api.cuStreamGetCaptureInfo(stream)
        if error or status != api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
            raise failure("cuStreamGetCaptureInfo", error or api.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        if int(capture) not in self.by_capture:
            graph = self.by_capture[int(capture)] = Graph()
            destructor = ctypes.addressof(graph.destroyed), api.CUhostFn(_DESTRUCTOR)
            with relaxed_capture_mode(api):
                flags = api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
                user_object = call(api.cuUserObjectCreate, *destructor, 1, flags)
                flags = api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
                call(api.cuGraphRetainUserObject, handle, user_object, 1, flags)
        return self.by_capture[int(capture)]

    def failed(self) -> list[tuple[FailureSlot, Sequence[Site]]]:
        return [check for graph in self.by_capture.values() for check in graph.checks if check[0].site.value]

    def take_destroyed(self) -> Iterator[Graph]:
        for capture, graph in list(self.by_capture.items()):
            if graph.destroyed.value:
                yield self.by_capture.pop(capture)
