"""The cooperative grid of an actor system, and the mapped host memory that it shares with the host.

Loading a module or allocating may wait for the whole card, and so for this grid. All that it needs is therefore made
before its launch, and it runs on a stream that no other work waits for.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.cxx.parameters import FAILURE_WORDS, EntryParameter, parameters_of
from lanewise.devices.base import Launch
from lanewise.devices.cuda import nvrtc
from lanewise.devices.cuda.bindings import call, failure
from lanewise.devices.cuda.copying import copier
from lanewise.devices.cuda.program import reader
from lanewise.devices.cuda.queue import PendingWork, Queue
from lanewise.devices.cuda.reports import FailureSlot, new_print_log, write_prints
from lanewise.diagnostics.errors import KernelError, TargetError
from lanewise.ir.kernel import STATIC_SHARED_BYTES, Dim3, Kernel, unflatten
from lanewise.ir.sites import Site, reporting_ops
from lanewise.ir.types import u64

_MAX_PARAMETER_BYTES = 32764
_SET = np.ones(1, np.uint32)


@dataclass(frozen=True)
class CompiledSystem:
    image: bytes
    entry: str
    blocks: tuple[Dim3, ...]
    parameters: tuple[tuple[EntryParameter, ...], ...]
    sites: tuple[Site, ...]

    @property
    def widest(self) -> int:
        return max(x * y * z for x, y, z in self.blocks)

    @property
    def codes(self) -> str:
        """The `struct` format of all the entry's parameters."""
        return "Q" + "".join((parameter.type or u64).struct_code for own in self.parameters for parameter in own)


def _too_large(reason: str) -> TargetError:
    return TargetError("system-too-large", f"the actors cannot all be resident on the GPU: {reason}")


def compile_system(kernels: Sequence[Kernel], arch: int) -> CompiledSystem:
    from lanewise.codegen.cxx.actors import ENTRY, distinct_kernels, shared_bytes, system_source

    sites = tuple(Site.of(op) for kernel in distinct_kernels(kernels) for op in reporting_ops(kernel))
    parameters = tuple(tuple(parameters_of(kernel)) for kernel in kernels)
    compiled = CompiledSystem(b"", ENTRY, tuple(kernel.block for kernel in kernels), parameters, sites)
    if (size := shared_bytes(kernels)) > STATIC_SHARED_BYTES:
        raise _too_large(
            f"their handlers and messages take {size:,} bytes of shared memory, of {STATIC_SHARED_BYTES:,}"
        )
    if (size := struct.calcsize(f"@{compiled.codes}")) > _MAX_PARAMETER_BYTES:
        raise _too_large(f"their parameters take {size:,} bytes, of {_MAX_PARAMETER_BYTES:,}")
    fast_math = all(kernel.settings.fast_math for kernel in kernels)
    return replace(compiled, image=nvrtc.image(system_source(kernels), arch, fast_math))


class ResidentGrid:
    """The constructor raises `TargetError` if the card cannot hold the grid. Actors are numbered from 0."""

    def __init__(self, compiled: CompiledSystem, queue: Queue, words: int) -> None:
        self._compiled, self._queue, count = compiled, queue, len(compiled.blocks)
        context = self._context = queue.context
        if os.environ.get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0"):
            message = "under CUDA_LAUNCH_BLOCKING, an actor system's launch never returns: unset it"
            raise TargetError("gpu-busy", message)
        with context as api:
            context.require_no_resident("starting another system")
            # No kernel can be loaded while the grid runs, and a copy may need this one.
            copier(queue)
            self._function, module = context.load(compiled.image, compiled.entry)
            self._check_room(api)
            whole, self.address = self._map(api, words + count * (1 + FAILURE_WORDS))
            (self._stream, main), (self._side_stream, side) = context.new_stream(), context.new_stream()
            self._held: list[object] = [module, main, side]
            self._flags = context.allocate(4 * count, 0)
            call(api.cuMemsetD8Async, self._flags.address, 0, 4 * count, 0)
            self._log = new_print_log(context, 0) if any(site.code == "print" for site in compiled.sites) else None
            queue.slots.reserve()
        self.mem, self._ended = whole[:words], whole[words : words + count]
        self._ended_address = self.address + 8 * words
        records = whole[words + count :].view(np.uint64).reshape(count, FAILURE_WORDS)
        self._slots = [
            FailureSlot(self._flags.address + 4 * k, self._ended_address + 8 * (count + k * FAILURE_WORDS), records[k])
            for k in range(count)
        ]

    def _check_room(self, api: Any) -> None:
        count, widest = len(self._compiled.blocks), self._compiled.widest
        if not self._context.attribute("COOPERATIVE_LAUNCH"):
            raise TargetError("unsupported-device", f"{self._context.name} has no cooperative launch: use `cpu`")
        each = call(api.cuOccupancyMaxActiveBlocksPerMultiprocessor, self._function, widest, 0)
        if count > (most := each * self._context.attribute("MULTIPROCESSOR_COUNT")):
            raise _too_large(f"there are {count}, and {self._context.name} holds {most} blocks of {widest} threads")

    def _map(self, api: Any, count: int) -> tuple[NDArray[np.int64], int]:
        host = int(call(api.cuMemHostAlloc, 8 * count, api.CU_MEMHOSTALLOC_DEVICEMAP))
        pinned: Any = (ctypes.c_int64 * count).from_address(host)
        # Responses stay readable after the grid has ended, so the memory lasts as long as any view of it.
        pinned.resource = self._context.releases.resource(api.cuMemFreeHost, host)
        words = np.frombuffer(pinned, np.int64)
        words[:] = 0
        return words, int(call(api.cuMemHostGetDevicePointer, host, 0))

    def launch(self, launches: Sequence[Launch]) -> None:
        """Launches the grid once all earlier work is done. `finish` must be called afterwards, even if this raises."""
        compiled, values = self._compiled, list[object]([self._ended_address])
        for parameters, launch, slot in zip(compiled.parameters, launches, self._slots, strict=True):
            work = PendingWork(None, [(slot, ())], log=self._log)
            values += [reader(parameter)(launch, work) for parameter in parameters]
        cells = (ctypes.c_uint64 * len(values))()
        for position, (code, value) in enumerate(zip(compiled.codes, values, strict=True)):
            struct.pack_into(code, cells, 8 * position, value)
        pointers = np.arange(len(values), dtype=np.uint64) * 8 + ctypes.addressof(cells)
        self._held.append(launches)
        with self._context as api:
            self._queue.synchronize()
            self._context.add_resident(self)
            self._queue.native.count_down_from(0)
            shape = len(launches), 1, 1, compiled.widest, 1, 1
            call(api.cuLaunchCooperativeKernel, self._function, *shape, 0, self._stream, pointers.ctypes.data)

    def is_running(self) -> bool:
        """Queries the grid's stream. The grid is only sure to make progress while the host keeps doing so."""
        with self._context as api:
            (status,) = api.cuStreamQuery(self._stream)
            if status and status != api.CUresult.CUDA_ERROR_NOT_READY:
                raise failure("the actors' grid", status)
            return bool(status)

    def ended(self) -> list[int]:
        return list(np.flatnonzero(self._ended).tolist())

    def failure_of(self, position: int) -> KernelError | None:
        """The error of an actor that has ended, if any. Its record has the rank of the thread in place of x."""
        slot = self._slots[position]
        slot.words[1:7] = *unflatten(int(slot.words[1]), self._compiled.blocks[position]), 0, 0, 0
        return slot.take(self._compiled.sites)

    def interrupt(self, position: int) -> None:
        """Sets the actor's failure flag, which its long loops poll. A copy needs no free multiprocessor."""
        with self._context as api:
            call(api.cuMemcpyHtoDAsync, self._slots[position].flag, _SET.ctypes.data, 4, self._side_stream)
            call(api.cuStreamSynchronize, self._side_stream)

    def finish(self) -> None:
        """Waits for the grid and releases it. Every actor must have been told to halt."""
        with self._context as api:
            try:
                call(api.cuStreamSynchronize, self._stream)
            finally:
                self._context.remove_resident(self)
            self._held.clear()
            if self._log is not None:
                write_prints(self._context, self._log, self._compiled.sites)
