"""Makes and captures streams as another library would, and frees the arrays that a test has dropped."""

import gc
from contextlib import contextmanager

import lanewise as lw
from lanewise.devices.cuda.bindings import call
from lanewise.devices.cuda.device import CudaDevice


@contextmanager
def new_streams(count, blocking=False):
    context = CudaDevice(0).queue.context
    with context as api:
        streams = [call(api.cuStreamCreate, int(not blocking)) for _ in range(count)]
    yield [int(stream) for stream in streams]
    lw.synchronize()
    with context as api:
        for stream in streams:
            call(api.cuStreamDestroy, stream)


class Graph:
    """Once its capture has ended, it can be replayed on the stream that it was captured on."""

    def __init__(self, stream):
        self.stream, self.executable = stream, None

    def replay(self, stream=None):
        with CudaDevice(0).queue.context as api:
            call(api.cuGraphLaunch, self.executable, self.stream if stream is None else stream)

    def destroy(self):
        with CudaDevice(0).queue.context as api:
            call(api.cuGraphExecDestroy, self.executable)


@contextmanager
def capturing(stream):
    """Captures a graph in PyTorch's default mode, the strictest. Raises at the end if the capture was invalidated."""
    context, graph = CudaDevice(0).queue.context, Graph(stream)
    with context as api:
        call(api.cuStreamBeginCapture, stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield graph
    finally:
        with context as api:
            captured = call(api.cuStreamEndCapture, stream)
            graph.executable = call(api.cuGraphInstantiate, captured, 0)
            call(api.cuGraphDestroy, captured)


def settle():
    """Collects garbage and waits for the GPU, so that all unreferenced device memory is freed."""
    for _ in range(2):
        gc.collect()
        lw.synchronize()
