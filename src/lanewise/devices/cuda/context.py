"""One card's primary context and memory pool.

The context is the one that PyTorch, CuPy and JAX use, so their memory and streams work in it. Python makes it
current only inside `with context:`, which leaves each thread's own context as it was found.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from lanewise.devices.base import Allocation
from lanewise.devices.cuda.bindings import call, driver
from lanewise.devices.cuda.releases import DeferredReleases, PoolBlock, Resource, relaxed_capture_mode
from lanewise.diagnostics.errors import TargetError

OLDEST_ARCH = 75
_POOL_KEEPS = 1 << 30
"""How many freed bytes the pool keeps. With CUDA's default of 0, each allocation after a wait maps memory again."""
_MODULES_KEPT = 32
"""A dropped module waits for `synchronize`, since no event tells when its launches have ended. Beyond this many the
oldest is unloaded anyway, and the driver does the waiting."""


class Context:
    def __init__(self, ordinal: int) -> None:
        self.api = api = driver()
        self.process, self.ordinal = os.getpid(), ordinal
        self._card = card = call(api.cuDeviceGet, ordinal)
        self.name: str = call(api.cuDeviceGetName, 256, card).split(b"\0")[0].decode(errors="replace")
        major, minor = self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR")
        pools = self.attribute("MEMORY_POOLS_SUPPORTED")
        self.arch: int = 10 * major + minor
        if self.arch < OLDEST_ARCH or not pools:
            fault = f"is sm_{self.arch}" if pools else "has no stream-ordered memory"
            help = f"use a card of sm_{OLDEST_ARCH} (Turing) or later, or the `cpu` target"
            raise TargetError("unsupported-device", f"{self.name} {fault}: {help}")
        self.handle = call(api.cuDevicePrimaryCtxRetain, card)
        # A pool of our own, since the settings of the default one belong to the whole process.
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        self._resident_lock = threading.Lock()
        self.resident: object | None = None
        """The grid of the actor system that is running, if any."""
        self.releases = DeferredReleases(api, self.handle)
        with self, relaxed_capture_mode(api):
            self._own_stream = self.new_stream()
            self._pool = call(api.cuMemPoolCreate, properties)
            self._let_pool_keep(_POOL_KEEPS)

    def attribute(self, name: str) -> int:
        which = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(self.api.cuDeviceGetAttribute, which, self._card))

    def _let_pool_keep(self, size: int) -> None:
        threshold = self.api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call(self.api.cuMemPoolSetAttribute, self._pool, threshold, self.api.cuuint64_t(size))

    def __enter__(self) -> Any:
        call(self.api.cuCtxPushCurrent, self.handle)
        return self.api

    def __exit__(self, *_: object) -> None:
        self.api.cuCtxPopCurrent()

    @contextmanager
    def at_once(self) -> Iterator[int]:
        """Gives a stream for work that is done by the end of the `with`, and that no capture sees."""
        with relaxed_capture_mode(self.api):
            yield self._own_stream[0]
            call(self.api.cuStreamSynchronize, self._own_stream[0])

    def allocate(self, size: int, stream: int, *, is_capturing: bool = False) -> Allocation:
        """The context must be current. A graph gets ordinary memory, which stays in place between its replays."""
        with self.at_once() if is_capturing else nullcontext(stream) as allocating:
            address = int(call(self.api.cuMemAllocFromPoolAsync, max(size, 1), self._pool, allocating))
        return Allocation(address, size, self.releases.memory(PoolBlock(address, size, stream)))

    def load(self, image: bytes, entry: str) -> tuple[Any, Resource]:
        """A kernel, and what keeps its module loaded. The context must be current."""
        # A first call may be within a capture, so nothing else is released here.
        self.releases.unload_modules(len(self.releases.modules) - _MODULES_KEPT)
        with relaxed_capture_mode(self.api):
            module = call(self.api.cuModuleLoadData, image)
            loaded = self.releases.module(module)
            return call(self.api.cuModuleGetFunction, module, entry.encode()), loaded

    def new_stream(self) -> tuple[int, Resource]:
        """A stream that does not wait for the default one, and what keeps it. The context must be current."""
        stream = call(self.api.cuStreamCreate, self.api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return int(stream), self.releases.resource(self.api.cuStreamDestroy, stream)

    def release_dropped(self, modules: int = 0) -> None:
        """Releases the dropped streams and pinned memory, and that many modules. The context must be current."""
        if self.resident is None:
            self.releases.release_others()
            self.releases.unload_modules(modules)

    # An actor system's grid runs until it is told to stop, so any call that waits for the whole card would hang.

    def require_no_resident(self, what: str) -> None:
        if self.resident is not None:
            problem = f"an actor system is running on {self.name}, and {what} could wait for it for ever"
            help = "put all actors in one `lw.ActorSystem`, and call each kernel once before it starts"
            raise TargetError("gpu-busy", f"{problem}: {help}")

    def add_resident(self, grid: object) -> None:
        """Notes that a grid is resident. Until it ends, the pool keeps all freed memory, and nothing is released."""
        with self._resident_lock:
            self.require_no_resident("starting another system")
            self.resident = grid
        self._let_pool_keep((1 << 64) - 1)

    def remove_resident(self, grid: object) -> None:
        with self._resident_lock:
            if self.resident is grid:
                self.resident = None
                self._let_pool_keep(_POOL_KEEPS)
