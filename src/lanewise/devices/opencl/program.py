"""A kernel that is loaded on an OpenCL device: how its arguments are set, and how its reports are read."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise.codegen.cxx.parameters import FAILURE_WORDS, PRINT_HEADER_WORDS, PRINT_WORDS, EntryParameter
from lanewise.devices.base import Allocation, Launch, Program
from lanewise.devices.opencl.building import build
from lanewise.devices.opencl.drivers import calling
from lanewise.devices.opencl.queue import Queue
from lanewise.devices.reports import write_log
from lanewise.diagnostics.errors import KernelError
from lanewise.ir.kernel import Dim3, unflatten
from lanewise.ir.sites import Site

_long = struct.Struct("q").pack


@dataclass(frozen=True)
class OpenClBinary:
    image: bytes | str
    """The driver's binary, or the source."""
    options: list[str]
    entry: str
    block: Dim3
    parameters: tuple[EntryParameter, ...]
    sites: tuple[Site, ...] = ()
    written_block: Dim3 | None = None
    parts: int = 1
    """These two are the kernel's `written_block` and `parts_of_a_block`."""
    built: Any = field(default=None, compare=False)
    """The program of `image`, which saves building it again. A pickle leaves it out."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"built": None}


class OpenClProgram(Program):
    def __init__(self, compiled: OpenClBinary, queue: Queue) -> None:
        self._compiled, self._queue = compiled, queue
        program = compiled.built or build(queue.context, queue.device, compiled.image, compiled.options)
        with calling() as cl:
            self._kernel = cl.Kernel(program, compiled.entry)
        roles = {parameter.role for parameter in compiled.parameters}
        self._checks, self._prints = "failed" in roles, "prints" in roles
        self._clean_slots: list[tuple[Any, Any]] = []
        """The flags and records of finished launches that did not fail."""

    def launch(self, launch: Launch) -> None:
        queue, (x, y, z), block = self._queue, launch.grid, self._compiled.block
        threads = (x * self._compiled.parts * block[0], y * block[1], z * block[2])
        with queue.on(launch.stream) as cl:
            queue.make_room()
            # The lock also guards the kernel's arguments, which the driver copies when the launch is enqueued.
            with queue.lock:
                slot = self._slot() if self._checks else None
                log = self._new_log() if self._prints else None
                for position, argument in enumerate(self._arguments(launch, slot, log)):
                    self._kernel.set_arg(position, argument)
                event = cl.enqueue_nd_range_kernel(queue.commands, self._kernel, threads, block)
                record = np.zeros(FAILURE_WORDS, np.uint64) if slot else None
                if slot:
                    event = cl.enqueue_copy(queue.commands, record, slot[1], is_blocking=False)
                queue.add(event, (lambda: self._report(slot, record, log)) if slot or log else None)

    def _slot(self) -> tuple[Any, Any]:
        if self._clean_slots:
            return self._clean_slots.pop()
        cl, context = self._queue.cl, self._queue.context
        flag, record = (
            cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(size)) for size in (4, 8 * FAILURE_WORDS)
        )
        return flag, record

    def _new_log(self) -> Allocation:
        queue = self._queue
        log = queue.memory.allocate(8 * PRINT_WORDS)
        queue.cl.enqueue_fill_buffer(queue.commands, log.owner.buffer, np.uint64(0), 0, 8 * PRINT_HEADER_WORDS)
        return log

    def _arguments(self, launch: Launch, slot: Any, log: Allocation | None) -> list[Any]:
        arguments: list[Any] = []
        for role, scalar, position, axis in self._compiled.parameters:
            match role:
                case "size":
                    arguments.append(_long(launch.sizes[position]))
                case "scalar":
                    assert scalar is not None
                    arguments.append(np.array(launch.scalars[position], scalar.dtype).tobytes())
                case "array":
                    buffer, offset = self._queue.memory.locate(launch.arrays[position].address)
                    arguments += [buffer, _long(offset)]
                case "stride":
                    arguments.append(_long(launch.arrays[position].strides[axis]))
                case "failed" | "failure":
                    arguments.append(slot[role == "failure"])
                case "prints":
                    arguments.append(log and log.owner.buffer)
        return arguments

    def _report(self, slot: Any, record: Any, log: Allocation | None) -> KernelError | None:
        compiled, queue = self._compiled, self._queue
        if log:
            # On the device's own queue, the reads would wait for every later launch.
            reading = queue.cl.CommandQueue(queue.context, queue.device)

            def fetch(first: int, count: int) -> list[int]:
                words = np.empty(count, np.uint64)
                if count:
                    queue.cl.enqueue_copy(reading, words, log.owner.buffer, src_offset=8 * first)
                return list(words.tolist())

            write_log(fetch, compiled.sites)
        if not slot:
            return None
        if not record[0]:
            self._clean_slots.append(slot)
            return None
        number, tx, ty, tz, bx, by, bz, *values = record.tolist()
        site, thread = compiled.sites[int(number) - 1], (tx, ty, tz)
        if compiled.written_block:
            bx, part = divmod(bx, compiled.parts)
            thread = unflatten(part * compiled.block[0] + tx, compiled.written_block)
        return site.error(site.decode(values), thread, (bx, by, bz))
