"""Times work on a card's default stream with CUDA events."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping

from benchmarks.harness import Rival
from lanewise.devices.cuda.bindings import call
from lanewise.devices.cuda.device import CudaDevice

_MIN_ROUNDS, _MAX_ROUNDS = 3, 15
_SAMPLE_SECONDS, _MAX_CALLS = 0.02, 50


def timed(rival: Rival, calls: int) -> float:
    """The seconds of one call. An untimed call goes first, so that the card is busy when the first event is reached."""
    context = CudaDevice(0).queue.context
    with context as api:
        start, end = (call(api.cuEventCreate, 0) for _ in range(2))
        try:
            rival()
            call(api.cuEventRecord, start, 0)
            for _ in range(calls):
                rival()
            call(api.cuEventRecord, end, 0)
            call(api.cuEventSynchronize, end)
            return call(api.cuEventElapsedTime, start, end) / 1000 / calls
        finally:
            api.cuEventDestroy(start)
            api.cuEventDestroy(end)


def interleave(rivals: Mapping[str, Rival], seconds: float) -> dict[str, float]:
    """The rivals take turns for about `seconds`, and each gets its median. With no time, each gets one sample."""
    first = {name: timed(rival, 1) for name, rival in rivals.items()}
    if not seconds:
        return first
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    deadline = time.monotonic() + seconds
    for turn in range(_MAX_ROUNDS):
        if turn >= _MIN_ROUNDS and time.monotonic() > deadline:
            break
        for name, rival in rivals.items():
            samples[name].append(timed(rival, min(_MAX_CALLS, 1 + int(_SAMPLE_SECONDS / first[name]))))
    return {name: statistics.median(times) for name, times in samples.items()}
