"""The state of one run of a plan: its device, stream and arenas, and the conversion of its arguments and results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from lanewise.devices.base import Accelerator, Device
from lanewise.devices.registry import DeviceId
from lanewise.ir.arrays.plan import Choose
from lanewise.language import signature as s
from lanewise.runtime.arguments.batches import leading_axes
from lanewise.runtime.arguments.binding import BoundArray
from lanewise.runtime.arrays import DeviceArray, transfer, view_of
from lanewise.runtime.arrays.frameworks import FRAMEWORKS
from lanewise.runtime.arrays.outputs import form_for_output, new_output
from lanewise.runtime.arrays.views import Form, View, host_view
from lanewise.runtime.launching import gpu_of
from lanewise.runtime.placement import copy_to, form_on
from lanewise.runtime.plans import recycling
from lanewise.runtime.plans.arena import Arena
from lanewise.runtime.plans.runtime_array import RuntimeArray, TemporaryId
from lanewise.runtime.plans.trace import Trace
from lanewise.runtime.targets import DEFAULT_STREAM, Stream, current_stream, on_stream, stream_is_chosen

Slots: TypeAlias = MutableMapping[int, Any]
"""The numbers and arrays of a run, by slot number."""
SPARE_BYTES = 1024
"""A result may keep alive twice its own size plus this many bytes. Beyond that it is copied."""


class RunState:
    trace: Trace | None = None
    choose: Callable[[Choose, tuple[int, ...]], str | None] | None = None
    """If set, it may override the version that a `Choose` step takes."""
    is_tuning = False
    """Whether `choose` gives answers that must not be remembered."""
    on_stage: Callable[[str], None] | None = None
    stage = ""
    arenas: tuple[Arena, Arena]
    """The device's arena and the host's. Without a GPU they are the same."""

    def __init__(self, gpu: DeviceId | None, stream: Stream, forms: Sequence[Form], arguments: Sequence[Any]) -> None:
        """`forms` and `arguments` describe the caller's arrays, which decide the type and the location of results."""
        self.gpu, self.stream, self.forms, self.arguments = gpu, stream, forms, arguments
        self.results_on: DeviceId | None = None
        self.is_numpy = True
        self.dropped: set[int] = set()
        """The slots of temporaries that have been emptied since they were last allocated."""
        for form in forms:
            self.is_numpy &= form.kind == "numpy"
            self.results_on = self.results_on if form.gpu is None else form.gpu

    def import_argument(self, view: View) -> RuntimeArray:
        """Makes an argument available on the device, by copying it there if necessary."""
        if view.form.gpu is not None:
            transfer.order_on(self.stream, view)
        elif self.gpu is not None:
            copy = copy_to(self.gpu, view.form, view.owner, self.stream)
            view = copy._replace(form=form_on(self.gpu, view.form))
        return RuntimeArray(view)

    def new_result(
        self, dtype: np.dtype[Any], shape: tuple[int, ...], gpu: DeviceId | None, temporary_id: TemporaryId
    ) -> RuntimeArray:
        """Allocates an uninitialised result, as the caller's type of array if it is on the right device for that."""
        if gpu is None and self.is_numpy:
            view = host_view(recycling.empty(shape, dtype))
            return RuntimeArray(view, temporary_id, (view.owner, view))
        form = form_for_output(dtype, shape, self.forms)
        if gpu != self.results_on:
            return RuntimeArray(transfer.allocate(form._replace(gpu=gpu), self.stream, zeroed=False), temporary_id)
        if form.kind in FRAMEWORKS:
            array, view = new_output(form, shape, self.arguments, self.stream, zeroed=False)
            if gpu is not None:
                transfer.order_on(self.stream, view)
        else:
            view = transfer.allocate(form, self.stream, zeroed=False)
            array = DeviceArray(view) if form.kind == "lanewise" else view.owner
        return RuntimeArray(view, temporary_id, (array, view))

    def export_result(self, result: RuntimeArray) -> Any:
        """Converts a result to the caller's type of array, on the device where the caller's arrays are."""
        if result.origin is None or _wastes_memory(result.view.form, result.origin[1].form):
            source = result.view
            if self.is_numpy and source.form.gpu is not None:
                return transfer.read(source, self.stream)
            result = self.new_result(source.form.dtype, source.form.shape, self.results_on, (0, 0))
            transfer.copy(result.view, source, self.stream)
        assert result.origin is not None
        array, whole = result.origin
        if framework := FRAMEWORKS.get(whole.form.kind):
            array = framework.written(array, whole)
        return array if result.shape == whole.form.shape else array[: result.shape[0]]


def _wastes_memory(part: Form, whole: Form) -> bool:
    """A filter's result is allocated as long as its input, and a view of a few rows would keep all of that alive."""
    return (whole.count - 2 * part.count) * part.dtype.itemsize > SPARE_BYTES


def running(device: Device, views: Sequence[View], arguments: Sequence[Any]) -> AbstractContextManager[RunState]:
    if isinstance(device, Accelerator):
        return _running_on_gpu(device, views, arguments)
    return nullcontext(RunState(None, DEFAULT_STREAM, [view.form for view in views], arguments))


@contextmanager
def _running_on_gpu(device: Accelerator, views: Sequence[View], arguments: Sequence[Any]) -> Iterator[RunState]:
    """Chooses the stream, and synchronises afterwards, by the same rules as a call of a kernel."""
    forms = [view.form for view in views]
    foreign = [view.owner.stream for view in views if view.form.gpu is not None and view.form.kind != "lanewise"]
    stream = current_stream(*foreign[:1])
    others = set() if stream_is_chosen() else {each.handle for each in foreign} - {stream.handle}
    with on_stream(stream):
        yield RunState(gpu_of(device), stream, forms, arguments)
    for other in others:
        device.order_after(other, stream.handle)
    if not forms or any(form.gpu is None for form in forms):
        device.finish(stream.handle)


def with_leading_axes(result: Any, declared: s.ParameterType | None, arrays: Sequence[BoundArray]) -> Any:
    """Gives a result that is declared with `lw.batch` the leading axes of the argument with that batch."""
    if isinstance(declared, (s.TupleOf, s.ZippedType)):
        return tuple(with_leading_axes(*pair, arrays) for pair in zip(result, declared.items, strict=True))
    if isinstance(declared, s.BundleType):
        fields = zip(vars(result).values(), declared.items, strict=True)
        return type(result)(*(with_leading_axes(*pair, arrays) for pair in fields))
    if not isinstance(declared, s.ArrayType) or not declared.is_batched:
        return result
    for array in arrays:
        if array.declared.is_batched and array.declared.shape[0] == declared.shape[0]:
            shape = (*leading_axes(array.declared, array.shape), *result.shape[1:])
            if not isinstance(result, DeviceArray):
                return result.reshape(shape)
            address, form, owner = view_of("result", result)
            return DeviceArray(View(address, form.dense(shape), owner.reshape(shape) if form.gpu is None else owner))
    return result
