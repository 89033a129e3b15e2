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


@contextmanager
def capturing(stream):
    """Captures a graph in PyTorch's default mode, the strictest. Raises at the end if the capture was invalidated."""
    context = CudaDevice(0).queue.context
    with context as api:
        call(api.cuStreamBeginCapture, stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield
    finally:
        with context as api:
            call(api.cuStreamEndCapture, stream)


def settle():
    """Collects garbage and waits for the GPU, so that all unreferenced device memory is freed."""
    for _ in range(2):
        gc.collect()
        lw.synchronize()
