"""The `cuda` target: one NVIDIA GPU."""

from __future__ import annotations

import threading
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.cxx.parameters import parameters_of
from lanewise.codegen.cxx.shared import dynamic_layout
from lanewise.devices.base import Accelerator, ActorCode, ActorRunner, Allocation, ArrayArgument, Program
from lanewise.devices.cuda import nvrtc
from lanewise.devices.cuda.bindings import call, cards_are_hidden, driver, has_driver, no_driver, version_text
from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.copying import launch_copy
from lanewise.devices.cuda.program import CudaBinary, CudaProgram
from lanewise.devices.cuda.queue import PendingWork, Queue
from lanewise.devices.cuda.staging import Staging
from lanewise.devices.strides import byte_axes
from lanewise.diagnostics.errors import TargetError
from lanewise.ir.kernel import Kernel
from lanewise.ir.nodes import GridBarrier
from lanewise.ir.sites import Site, reporting_ops
from lanewise.ir.walk import contains

_queues: dict[int, Queue] = {}
_opening = threading.Lock()
_stagings: WeakValueDictionary[int, Staging] = WeakValueDictionary()
"""By the handle of each stream that `new_stream` has made."""


def gpu_count() -> int:
    """The number of usable GPUs, which is 0 with no driver. Raises `TargetError` if there is a driver that fails."""
    return int(call(driver().cuDeviceGetCount)) if has_driver() and not cards_are_hidden() else 0


def current_gpu() -> int:
    """The card whose context is current in this thread, as `torch.cuda.set_device` makes it. With none, the first."""
    error, card = driver().cuCtxGetDevice()
    return 0 if error else int(card)


def device_of(address: int) -> int:
    """The ordinal of the GPU whose memory this is."""
    api = driver()
    return int(call(api.cuPointerGetAttribute, api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))


def describe(ordinal: int = 0) -> str:
    """Names the card, the driver and NVRTC. Raises `TargetError` to say why they cannot be used."""
    context = _open(ordinal).context
    cuda = version_text(call(context.api.cuDriverGetVersion))
    return f"{context.name} (sm_{context.arch}), driver for CUDA {cuda}, NVRTC {nvrtc.version()}"


def _open(ordinal: int) -> Queue:
    if not 0 <= ordinal < (count := call(driver().cuDeviceGetCount)):
        help = "see `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        raise no_driver(f"there is no GPU {ordinal}, as NVIDIA's driver shows {count}", help)
    with _opening:
        if ordinal not in _queues:
            _queues[ordinal] = Queue(Context(ordinal))
        return _queues[ordinal]


class CudaDevice(Accelerator):
    """Instances with the same ordinal share one `Queue`. The driver is not loaded until a method needs it."""

    name = "cuda"

    def __init__(self, ordinal: int = 0) -> None:
        self.ordinal = ordinal

    @property
    def queue(self) -> Queue:
        return _queues.get(self.ordinal) or _open(self.ordinal)

    def fingerprint(self) -> str:
        return f"cuda sm_{self.queue.context.arch} nvrtc {nvrtc.version()}"

    def compile(self, kernel: Kernel) -> CudaBinary:
        from lanewise.codegen.cxx.dialects.cuda import CUDA
        from lanewise.codegen.cxx.names import entry_name
        from lanewise.codegen.cxx.source import kernel_source

        source = kernel_source(kernel, CUDA, with_lines=True)
        image = nvrtc.image(source, self.queue.context.arch, kernel.settings.fast_math)
        sites = tuple(map(Site.of, reporting_ops(kernel)))
        needs = dynamic_layout(kernel)[1], contains(kernel.body, GridBarrier)
        return CudaBinary(image, entry_name(kernel.name), kernel.block, tuple(parameters_of(kernel)), sites, *needs)

    def load(self, compiled: CudaBinary) -> Program:
        return CudaProgram(compiled, self.queue)

    def actor_runner(self, code: ActorCode, words: int) -> ActorRunner:
        from lanewise.devices.cuda.actors import CudaActorRunner

        return CudaActorRunner(self, self.queue, code, words)

    def allocate(self, size: int, stream: int, *, zeroed: bool) -> Allocation:
        queue = self.queue
        with queue.context as api:
            if (graph := queue.graph_of(stream)) is None:
                queue.retire(stream)
            try:
                allocation = queue.context.allocate(size, stream, is_capturing=graph is not None)
            except TargetError as error:
                if error.code != "out-of-memory" or graph is not None:
                    raise
                # Pending launches may be keeping dropped arrays alive. Let them finish, wait for the frees, and retry.
                queue.wait()
                queue.retire()
                queue.wait()
                allocation = queue.context.allocate(size, stream)
            if zeroed and size:
                call(api.cuMemsetD8Async, allocation.address, 0, size, stream)
            if graph is not None:
                graph.hold(allocation)
            elif stream:
                queue.track(PendingWork(None), stream)
            return allocation

    def share(self, allocation: Allocation) -> None:
        block = allocation.owner.block
        if block.stream:
            with self.queue.context:
                self.queue.hold(allocation, block.stream)
            block.stream = 0

    def clear(self, array: ArrayArgument, size: int, stream: int) -> None:
        queue = self.queue
        with queue.context as api:
            if size:
                graph = queue.prepare(stream)
                call(api.cuMemsetD8Async, array.address, 0, size, stream)
                queue.add(PendingWork(None), stream, [array], graph)

    def new_stream(self) -> tuple[int, object]:
        context = self.queue.context
        with context:
            context.release_dropped()
            stream, keep = context.new_stream()
        staging = _stagings[stream] = Staging(context, stream, keep)
        return stream, staging

    def copy(self, target: ArrayArgument, source: ArrayArgument, itemsize: int, stream: int) -> None:
        queue, axes = self.queue, byte_axes(target.shape, target.strides, source.strides, itemsize)
        if len(axes) > 1:
            return launch_copy(queue, target, source, axes, stream)
        with queue.context as api:
            graph = queue.prepare(stream)
            call(api.cuMemcpyDtoDAsync, target.address, source.address, axes[0].extent, stream)
            queue.add(PendingWork(None), stream, [target, source], graph)

    def copy_in(self, address: int, source: NDArray[np.uint8], stream: int) -> None:
        with self.queue.context as api:
            if source.size:
                self.queue.require_not_capturing(stream, "a copy from the host", "move the array to the GPU before")
                if (staging := _stagings.get(stream)) and staging.is_usable:
                    return staging.upload(address, source.ctypes.data, source.size)
                call(api.cuMemcpyHtoDAsync, address, source.ctypes.data, source.size, stream)
                # `source` may be pinned memory, which the driver reads later and does not stage.
                call(api.cuStreamSynchronize, stream)

    def copy_out(self, destination: NDArray[np.uint8], address: int, stream: int) -> None:
        with self.queue.context as api:
            if destination.size:
                help = "reading a result, checking an array of `lw.Index` and a size that depends on data all need one"
                self.queue.require_not_capturing(stream, "a copy to the host", help)
                if (staging := _stagings.get(stream)) and staging.is_usable:
                    staging.download(destination.ctypes.data, address, destination.size)
                else:
                    call(api.cuMemcpyDtoHAsync, destination.ctypes.data, address, destination.size, stream)
        self.finish(stream)

    def finish(self, stream: int) -> None:
        with self.queue.context:
            self.queue.finish(stream)

    def is_capturing(self, stream: int) -> bool:
        with self.queue.context:
            return bool(stream) and self.queue.is_capturing(stream)

    def order_after(self, stream: int, producer: int) -> None:
        if stream != producer:
            with self.queue.context:
                self.queue.order_after(stream, producer)

    def synchronize(self) -> None:
        if queue := _queues.get(self.ordinal):
            with queue.context:
                queue.synchronize()
