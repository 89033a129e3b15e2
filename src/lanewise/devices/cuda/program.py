"""A kernel that is loaded on a card, and how its arguments are packed."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass

from lanewise.codegen.cxx.parameters import EntryParameter
from lanewise.devices.base import Launch, NativeLaunch, Program
from lanewise.devices.cuda import native
from lanewise.devices.cuda.bindings import call, capture_refused
from lanewise.devices.cuda.occupancy import CooperativeLaunch, allow_shared_memory
from lanewise.devices.cuda.queue import PendingWork, Queue, is_from_pool
from lanewise.devices.cuda.reports import new_print_log
from lanewise.ir.kernel import Dim3
from lanewise.ir.sites import Site
from lanewise.ir.types import ML_DTYPES, u64
from lanewise.ir.values import Constant, bits_of
from lanewise.logic.tracing import traced_among, value_of

_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0
"""The keys of `cuLaunchKernel`'s `extra` list."""


@dataclass(frozen=True)
class CudaBinary:
    image: bytes
    entry: str
    block: Dim3
    parameters: tuple[EntryParameter, ...]
    sites: tuple[Site, ...]
    shared_bytes: int = 0
    """The dynamic shared memory of a block."""
    is_cooperative: bool = False


class CudaProgram(Program):
    def __init__(self, compiled: CudaBinary, queue: Queue) -> None:
        self._queue = queue
        self._block, self._sites = compiled.block, compiled.sites
        roles = {parameter.role for parameter in compiled.parameters}
        self._checks, self._prints = "failed" in roles, "prints" in roles
        self._parameters = compiled.parameters
        self._readers = list(map(reader, compiled.parameters))
        # Native alignment is CUDA's too: each parameter lies at a multiple of its size.
        self._layout = struct.Struct("@" + "".join((each.type or u64).struct_code for each in compiled.parameters))
        self._arguments = ctypes.create_string_buffer(self._layout.size)
        self._size = ctypes.c_size_t(self._layout.size)
        self._extra = (ctypes.c_size_t * 5)(
            _BUFFER_POINTER, ctypes.addressof(self._arguments), _BUFFER_SIZE, ctypes.addressof(self._size), _END
        )
        with queue.context:
            queue.context.require_no_resident(f"loading the kernel `{compiled.entry}`")
            self._function, self._module = queue.context.load(compiled.image, compiled.entry)
            self._shared_bytes = compiled.shared_bytes
            if compiled.shared_bytes:
                allow_shared_memory(queue.context, self._function, compiled)
            self._cooperative = None
            if compiled.is_cooperative:
                self._cooperative = CooperativeLaunch(queue.context, self._function, compiled, self._arguments)

    def launch(self, launch: Launch) -> None:
        queue, stream = self._queue, launch.stream
        if self._cooperative:
            self._cooperative.require_room(launch.grid)
        with queue.context as api:
            graph = queue.prepare(stream)
            if graph is not None and self._prints:
                raise capture_refused("a kernel that prints", "remove the `print`")
            # The lock also guards `_arguments`, which the driver copies before it returns.
            with queue.lock:
                work = PendingWork(self._module, sites=self._sites)
                if self._checks:
                    work.checks = [(queue.slots.acquire(stream, is_replayed=graph is not None), self._sites)]
                if self._prints:
                    work.log = new_print_log(queue.context, stream)
                try:
                    self._layout.pack_into(self._arguments, 0, *[read(launch, work) for read in self._readers])
                    extra = ctypes.addressof(self._extra) if self._readers else 0
                    shape = *launch.grid, *self._block, self._shared_bytes
                    if self._cooperative:
                        call(api.cuLaunchCooperativeKernel, self._function, *shape, stream, self._cooperative.pointers)
                    else:
                        call(api.cuLaunchKernel, self._function, *shape, stream, 0, extra)
                finally:
                    # Ctrl-C may arrive after the kernel was enqueued, so the launch is tracked in any case.
                    queue.add(work, stream, launch.arrays, graph)

    def prepare(self, launch: Launch, iterations: int = 0) -> NativeLaunch | None:
        if self._prints:
            return None
        state, work = self._queue.native, PendingWork(None)
        if self._cooperative:
            self._cooperative.require_room(launch.grid)
        # The two functions differ only in a last parameter, which is null.
        entry_point = native.driver_function("cuLaunchCooperativeKernel" if self._cooperative else "cuLaunchKernel")
        head = state.address, entry_point, int(self._function), self._shared_bytes, 0
        needs = id(self._sites) * self._checks, any(map(is_from_pool, launch.arrays)), len(self._readers)
        words = [*head, *needs, *launch.grid, *self._block, *[read(launch, work) for read in self._readers]]
        # Each parameter is in the low bytes of a word of its own.
        codes = ["Q"] * native.PARAMETERS + [(each.type or u64).struct_code for each in self._parameters]
        packed = (struct.pack(code, value_of(word)) for code, word in zip(codes, words, strict=True))
        scalars, arrays = (
            tuple(at for at, each in enumerate(self._parameters, native.PARAMETERS) if each.role == role)
            for role in ("scalar", "array")
        )
        block = b"".join(word.ljust(8, b"\0") for word in packed)
        return NativeLaunch(block, scalars, arrays, state.load(), self._attend, (), traced_among(words), native.STREAM)

    def _attend(self, block: int) -> None:
        with self._queue.context:
            self._queue.attend(ctypes.c_uint64.from_address(block + 8 * native.STREAM).value, needs_slots=self._checks)


def reader(parameter: EntryParameter) -> Callable[[Launch, PendingWork], object]:
    position, axis = parameter.position, parameter.axis
    match parameter.role:
        case "size":
            return lambda launch, _: launch.sizes[position]
        case "scalar" if (scalar := parameter.type) and scalar in ML_DTYPES:
            return lambda launch, _: bits_of(Constant(scalar, launch.scalars[position]))
        case "scalar":
            return lambda launch, _: launch.scalars[position]
        case "array":
            return lambda launch, _: launch.arrays[position].address
        case "stride":
            return lambda launch, _: launch.arrays[position].strides[axis]
        case "failed":
            return lambda _, work: work.checks[0][0].flag if work.checks else 0
        case "failure":
            return lambda _, work: work.checks[0][0].record if work.checks else 0
        case "prints":
            return lambda _, work: work.log and work.log.address
