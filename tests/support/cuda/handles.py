"""Streams that are not lanewise's own, and the release of whatever a test has dropped."""

import gc
from contextlib import contextmanager

import lanewise as lw
from lanewise.devices.cuda.bindings import call
from lanewise.runtime.targets import gpu


@contextmanager
def new_streams(count, blocking=False):
    context = gpu(0).queue.context
    with context as api:
        streams = [call(api.cuStreamCreate, int(not blocking)) for _ in range(count)]
    yield [int(stream) for stream in streams]
    lw.synchronize()
    with context as api:
        for stream in streams:
            call(api.cuStreamDestroy, stream)


@contextmanager
def capturing(stream):
    """In PyTorch's default mode, which is the strictest. It raises at the end if the capture was invalidated."""
    context = gpu(0).queue.context
    with context as api:
        call(api.cuStreamBeginCapture, stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield
    finally:
        with context as api:
            call(api.cuStreamEndCapture, stream)


def settle():
    """Frees whatever nothing holds."""
    for _ in range(2):
        gc.collect()
        lw.synchronize()
