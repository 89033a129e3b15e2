"""Views of PyOpenCL's arrays, which have neither DLPack nor an array interface."""

from __future__ import annotations

from importlib import import_module
from typing import Any, cast

from lanewise.devices.opencl.device import OpenClDevice
from lanewise.devices.opencl.drivers import calling, ordinal_in
from lanewise.devices.opencl.queue import Queue
from lanewise.devices.registry import OPENCL, DeviceId
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import Form, GpuMemory, View
from lanewise.runtime.targets import DEFAULT_STREAM, Stream


def _queue_of(gpu: DeviceId | None) -> Queue:
    assert gpu is not None
    return cast(OpenClDevice, gpu.device).queue


def import_view(array: Any) -> View:
    """Later work of lanewise's waits for the array's events. Its queue is its stream."""
    with calling() as cl:
        device = array.queue.device if array.queue else array.context.devices[0]
        queue = _queue_of(gpu := DeviceId(OPENCL.name, ordinal_in(array.context, device)))
        address, block, is_writable = 0, None, True
        if array.size:
            if not isinstance(array.base_data, cl.MemoryObjectHolder):
                raise BufferError("it is in shared virtual memory, and not in a buffer")
            address, block = queue.memory.adopt(array.base_data)
            is_writable = not array.base_data.flags & cl.mem_flags.READ_ONLY
        if array.events:
            cl.enqueue_barrier(queue.commands, wait_for=array.events)
        stream = Stream(*queue.adopt(array.queue)) if array.queue else DEFAULT_STREAM
    form = Form(array.dtype, tuple(array.shape), tuple(array.strides), is_writable, gpu, "pyopencl")
    return View(address + array.offset, form, GpuMemory((array, block), stream))


def new_array(form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
    with calling():
        place = like.queue or like.context
        array = import_module("pyopencl.array").Array(place, form.shape, form.dtype, allocator=like.allocator)
    view = import_view(array)
    if zeroed:
        transfer.clear(view, view.owner.stream)
    return array, view


def note_written(array: Any, view: View) -> None:
    """PyOpenCL's own operations wait for an array's events, whichever queue they are on."""
    with calling() as cl:
        commands = _queue_of(view.form.gpu).commands
        array.add_event(cl.enqueue_marker(commands))
        commands.flush()
