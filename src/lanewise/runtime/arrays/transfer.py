"""Allocates arrays, and copies elements on and between the host and GPUs, in order with all earlier work on them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.base import Allocation, ArrayArgument
from lanewise.runtime.arrays.views import Form, GpuMemory, View, host_view
from lanewise.runtime.targets import Stream

_WORTH_GATHERING = 1 << 20
"""A strided read with fewer bytes than this in its gaps downloads the gaps too. That beats launching a gather."""


def allocate(form: Form, stream: Stream, *, zeroed: bool) -> View:
    """Allocates an array with a dense `form`."""
    if form.gpu is None:
        array = (np.zeros if zeroed else np.empty)(form.shape, form.dtype)
        return host_view(array, form.kind)
    allocation = form.gpu.device.allocate(max(1, _bytes_in(form)), stream.handle, zeroed=zeroed)
    return View(allocation.address, form, GpuMemory(allocation, stream, home=stream.handle))


def share(view: View) -> None:
    """Must be called before another library is given the array's address."""
    if view.form.gpu is not None and isinstance(view.owner.keep, Allocation):
        view.form.gpu.device.share(view.owner.keep)
        view.owner.home = 0


def clear(view: View, stream: Stream) -> None:
    """Zeroes a dense array on a GPU."""
    assert view.form.gpu is not None
    order_on(stream, view)
    view.form.gpu.device.clear(_argument(view), _bytes_in(view.form), stream.handle)


def order_on(stream: Stream, view: View) -> None:
    """Makes later work on `stream` wait for the work on a GPU array."""
    memory: GpuMemory = view.owner
    if memory.stream.handle != stream.handle:
        assert view.form.gpu is not None
        view.form.gpu.device.order_after(stream.handle, memory.stream.handle)
        memory.stream = stream


def read(view: View, stream: Stream) -> NDArray[Any]:
    """Returns the elements as a NumPy array. For a view on the host that is the array itself, not a copy."""
    if view.form.gpu is None:
        array: NDArray[Any] = view.owner
        return array
    if not view.form.count:
        return np.empty(view.form.shape, view.form.dtype)
    device = view.form.gpu.device
    start, stop = view.form.reach
    if stop - start > 2 * _bytes_in(view.form) + _WORTH_GATHERING:
        view = _dense_copy(view, stream)
        start, stop = view.form.reach
    raw = np.empty(stop - start, np.uint8)
    order_on(stream, view)
    device.copy_out(raw, view.address + start, stream.handle)
    return np.ndarray(view.form.shape, view.form.dtype, raw, -start, view.form.strides)


def write(view: View, source: NDArray[Any], stream: Stream) -> None:
    """Sets the elements from a host array of the same shape and type. They are in place when it returns."""
    form = view.form
    if form.gpu is None:
        view.owner[...] = source
    elif not form.count:
        return
    elif form.steps == form.dense(form.shape).steps:
        order_on(stream, view)
        raw = np.ascontiguousarray(source).reshape(-1).view(np.uint8)
        form.gpu.device.copy_in(view.address, raw, stream.handle)
    else:
        staged = allocate(form.dense(form.shape), stream, zeroed=False)
        write(staged, source, stream)
        copy(view, staged, stream)
        form.gpu.device.finish(stream.handle)


def copy(target: View, source: View, stream: Stream) -> None:
    """Copies between arrays of one shape and type, which may overlap. Within one GPU, the copy is only enqueued."""
    if target.form.gpu is None or target.form.gpu != source.form.gpu:
        write(target, read(source, stream), stream)
    elif target.form.count:
        _enqueue_copy(target, _dense_copy(source, stream) if _may_overlap(target, source) else source, stream)


def _dense_copy(view: View, stream: Stream) -> View:
    dense = allocate(view.form.dense(view.form.shape)._replace(kind="lanewise"), stream, zeroed=False)
    _enqueue_copy(dense, view, stream)
    return dense


def _enqueue_copy(target: View, source: View, stream: Stream) -> None:
    assert target.form.gpu is not None
    device = target.form.gpu.device
    foreign_streams = {view.owner.stream.handle for view in (target, source) if view.form.kind != "lanewise"}
    order_on(stream, target)
    order_on(stream, source)
    device.copy(_argument(target), _argument(source), target.form.dtype.itemsize, stream.handle)
    # Another library may go on to overwrite its array, on its own stream.
    for other in foreign_streams:
        device.order_after(other, stream.handle)


def _may_overlap(a: View, b: View) -> bool:
    (a_start, a_stop), (b_start, b_stop) = a.form.reach, b.form.reach
    return a.address + a_start < b.address + b_stop and b.address + b_start < a.address + a_stop


def _argument(view: View) -> ArrayArgument:
    return ArrayArgument(view.address, view.form.shape, view.form.strides, view.owner)


def _bytes_in(form: Form) -> int:
    return form.count * form.dtype.itemsize
