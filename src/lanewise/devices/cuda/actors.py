"""Actors on `cuda`: one cooperative grid with a block for each actor, and a host thread that watches the grid."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.base import Accelerator, ActorCode, ActorJob, ActorLaunch, ActorRunner, ArrayArgument
from lanewise.devices.cuda.queue import Queue
from lanewise.devices.cuda.resident import ResidentGrid, compile_system
from lanewise.library.mail import layout as at

_QUERY_PERIOD = 0.002
"""Seconds between two queries of the grid's stream."""


class CudaActorRunner(ActorRunner):
    wakes_host = False

    def __init__(self, device: Accelerator, queue: Queue, code: ActorCode, words: int) -> None:
        self._device = device
        self._grid = ResidentGrid(code.combined(partial(compile_system, arch=queue.context.arch)), queue, words)
        self.mem = self._grid.mem

    def start(self, actors: Sequence[ActorLaunch]) -> list[ActorJob]:
        mem = ArrayArgument(self._grid.address, self.mem.shape, (1,), self.mem)
        self._grid.launch([actor.with_queues(mem, self._copy_in(actor.own)) for actor in actors])
        self._ended = [threading.Event() for _ in actors]
        waiters = (
            ActorJob(position, partial(self._wait_for, position), partial(self._grid.interrupt, position))
            for position in range(len(actors))
        )
        return [ActorJob(None, self._watch, lambda: None), *waiters]

    def _copy_in(self, own: NDArray[np.int64]) -> ArrayArgument:
        # A GPU cannot call the host's functions, and its clock counts from the host's time at the launch.
        own[: at.WAKEUP], own[at.WALL] = 0, time.time_ns() // 1000
        copy = self._device.allocate(own.nbytes, 0, zeroed=False)
        self._device.copy_in(copy.address, own.view(np.uint8), 0)
        return ArrayArgument(copy.address, own.shape, (1,), copy)

    def _watch(self) -> None:
        try:
            while self._grid.is_running():
                for position in self._grid.ended():
                    self._ended[position].set()
                time.sleep(_QUERY_PERIOD)
        finally:
            for event in self._ended:
                event.set()

    def _wait_for(self, position: int) -> None:
        self._ended[position].wait()
        if (error := self._grid.failure_of(position)) is not None:
            raise error

    def finish(self) -> None:
        self._grid.finish()
