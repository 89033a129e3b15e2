"""One OpenCL device, in one context."""

from __future__ import annotations

import os
import threading
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.cxx.parameters import parameters_of
from lanewise.devices.base import Accelerator, Allocation, ArrayArgument, Program
from lanewise.devices.opencl.building import build, has, is_old_pocl, options_for, refuse_what_is_lacking
from lanewise.devices.opencl.copying import enqueue_copy
from lanewise.devices.opencl.drivers import calling, context_of, installed, is_gpu, name_of, pocl_release
from lanewise.devices.opencl.program import OpenClBinary, OpenClProgram
from lanewise.devices.opencl.queue import Queue
from lanewise.devices.registry import Limits, Target
from lanewise.devices.strides import byte_axes
from lanewise.ir.kernel import MAX_BLOCK_THREADS, Kernel
from lanewise.ir.sites import Site, reporting_ops

if TYPE_CHECKING:
    from lanewise.lower.passes import Pass

_opening = threading.Lock()


class OpenClDevice(Accelerator):
    """The driver is not loaded until a method needs it."""

    name = "opencl"

    def __init__(self, ordinal: int = 0) -> None:
        self.ordinal = ordinal
        self._queue: Queue | None = None
        self._target: Target | None = None

    @property
    def queue(self) -> Queue:
        if self._queue is None:
            with _opening:
                self._queue = self._queue or Queue(*context_of(self.ordinal))
        return self._queue

    def adapted(self, target: Target) -> Target:
        if self._target is None:
            device = self.queue.device
            threads = min(device.max_work_group_size, device.max_work_item_sizes[0], MAX_BLOCK_THREADS)
            self._target = replace(target, passes=self._passes, limits=Limits(threads, device.local_mem_size))
        return self._target

    def is_chosen_by(self, ordinal: int) -> bool:
        return bool(self.queue.device == installed()[ordinal])

    def _passes(self) -> tuple[Pass, ...]:
        from lanewise.lower.opencl import passes_for
        from lanewise.lower.opencl.features import Features

        device = self.queue.device
        has_f64 = has(device, "cl_khr_fp64")
        return passes_for(Features(has_f64, lambda: self.has_sub_groups, is_gpu(device), not is_old_pocl(device)))

    @cached_property
    def has_sub_groups(self) -> bool:
        from lanewise.devices.opencl.sub_groups import sub_groups_work

        return sub_groups_work(self.queue)

    def fingerprint(self) -> str:
        device = self.queue.device
        settings = (os.environ.get(name) for name in ("PYOPENCL_BUILD_OPTIONS", "POCL_WORK_GROUP_METHOD"))
        return repr((name_of(device), device.platform.version, device.version, device.extensions, *settings))

    def compile(self, kernel: Kernel) -> OpenClBinary:
        from lanewise.codegen.cxx.dialects.opencl import OPENCL
        from lanewise.codegen.cxx.names import entry_name
        from lanewise.codegen.cxx.source import kernel_source

        context, device, source = self.queue.context, self.queue.device, kernel_source(kernel, OPENCL)
        refuse_what_is_lacking(kernel, source, device)
        options = options_for(device, source, kernel.settings.fast_math)
        program = build(context, device, source, options)
        # PoCL has a cache of its own, and would compile the kernel once more to give a binary.
        with calling():
            image = source if pocl_release(device) else bytes(program.binaries[program.devices.index(device)])
        entry, sites = OPENCL.entry_prefix + entry_name(kernel.name), tuple(map(Site.of, reporting_ops(kernel)))
        shape = kernel.block, tuple(parameters_of(kernel)), sites, kernel.written_block, kernel.parts_of_a_block
        return OpenClBinary(image, options, entry, *shape, program)

    def load(self, compiled: OpenClBinary) -> Program:
        return OpenClProgram(compiled, self.queue)

    def allocate(self, size: int, stream: int, *, zeroed: bool) -> Allocation:
        with calling():
            allocation = self.queue.memory.allocate(size)
        if zeroed:
            self.clear(ArrayArgument(allocation.address, (), (), allocation), size, stream)
        return allocation

    def share(self, allocation: Allocation) -> None:
        """No other library can be given an address, so nothing changes."""

    def clear(self, array: ArrayArgument, size: int, stream: int) -> None:
        if size:
            buffer, offset = self.queue.memory.locate(array.address)
            zero = np.uint32(0) if offset % 4 == size % 4 == 0 else np.uint8(0)
            with self.queue.on(stream) as cl:
                cl.enqueue_fill_buffer(self.queue.commands, buffer, zero, offset, size)

    def copy(self, target: ArrayArgument, source: ArrayArgument, itemsize: int, stream: int) -> None:
        with self.queue.on(stream):
            enqueue_copy(self.queue, target, source, byte_axes(target.shape, target.strides, source.strides, itemsize))

    def new_stream(self) -> tuple[int, object]:
        return 0, None

    def copy_in(self, address: int, source: NDArray[np.uint8], stream: int) -> None:
        if source.size:
            buffer, offset = self.queue.memory.locate(address)
            with self.queue.on(stream) as cl:
                cl.enqueue_copy(self.queue.commands, buffer, source, dst_offset=offset)

    def copy_out(self, destination: NDArray[np.uint8], address: int, stream: int) -> None:
        if destination.size:
            buffer, offset = self.queue.memory.locate(address)
            with self.queue.on(stream) as cl:
                cl.enqueue_copy(self.queue.commands, destination, buffer, src_offset=offset)
        self.finish(stream)

    def finish(self, stream: int) -> None:
        self.queue.finish()

    def order_after(self, stream: int, producer: int) -> None:
        with calling():
            self.queue.order(0, producer)
            self.queue.order(stream, 0)

    def synchronize(self) -> None:
        if self._queue is not None:
            self._queue.finish(of_all_threads=True)
