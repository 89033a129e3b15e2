"""Chooses the device for a call, and works out how the call's arrays are laid out in that device's memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

from numpy.typing import NDArray

from lanewise.devices.aligned import alignment_of
from lanewise.devices.base import ArrayArgument, Device, Launch
from lanewise.devices.registry import DeviceId
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import HUGE_BYTES, SMALL_LIMIT, Alignment, Kernel, Layout
from lanewise.ir.types import Element
from lanewise.logic.tracing import greatest, least
from lanewise.runtime import targets
from lanewise.runtime.arguments.binding import Binding, BoundArray
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import Form, View, dense_strides
from lanewise.runtime.plans.short_rows import SHORT, WORTH_A_COMPILATION
from lanewise.runtime.targets import Stream, TargetChoice


def device_for(choice: TargetChoice, arrays: Sequence[BoundArray]) -> Device:
    given = [array for array in arrays if array.is_given]
    on_host = next((array for array in given if array.form.gpu is None), None)
    name, gpu = next(((array.name, array.form.gpu) for array in given if array.form.gpu), ("", None))
    if gpu is None:
        targets.check_warp_size(choice.name, choice.warp_size)
        return choice.target.device(choice.device_ordinal())
    if choice.name not in (None, gpu.kind):
        expected = f"an array on the host, for the target `{choice.name}`"
        raise ArgumentError("device-mismatch", name, expected, f"one on {gpu}")
    if choice.ordinal is not None and not gpu.device.is_chosen_by(choice.ordinal):
        expected = f"an array on {DeviceId(gpu.kind, choice.device_ordinal())}, which `lw.target` has chosen"
        raise ArgumentError("device-mismatch", name, expected, f"one on {gpu}")
    if on_host and choice.name is None:
        help = f'move it with `lw.to_device`, or call under `lw.target("{gpu.kind}")`, which copies it in and back'
        expected = f"an array on {gpu}, like `{name}`"
        raise ArgumentError("device-mismatch", on_host.name, expected, "one on the host", help)
    targets.check_warp_size(gpu.kind, choice.warp_size)
    return gpu.device


def distinct_shape(form: Form) -> tuple[int, ...]:
    """The shape with each broadcast axis (stride 0) reduced to one element."""
    return tuple(size if step else min(size, 1) for size, step in zip(form.shape, form.strides, strict=True))


def form_on(gpu: DeviceId | None, form: Form) -> Form:
    """The form that an array has once it is on `gpu`. A host array becomes a dense copy of its distinct elements."""
    if form.gpu == gpu:
        return form
    dense = dense_strides(distinct_shape(form), form.dtype.itemsize)
    strides = tuple(stride if step else 0 for stride, step in zip(dense, form.steps, strict=True))
    return form._replace(strides=strides, gpu=gpu)


def copy_to(gpu: DeviceId | None, form: Form, array: NDArray[Any], stream: Stream) -> View:
    """A dense copy on `gpu` of the distinct elements of a host array that has `form`."""
    shape = distinct_shape(form)
    copy = transfer.allocate(form.dense(shape)._replace(gpu=gpu), stream, zeroed=False)
    transfer.write(copy, array[tuple(map(slice, shape))], stream)
    return copy


def unit_strides(form: Form, element: Element) -> tuple[int, ...]:
    """The strides in units of the element's alignment, as launches take them. An unused last stride counts as dense."""
    *outer, last = form.steps
    if form.shape[-1] == 1 or not form.count:
        last = element.size
    return tuple(step // element.alignment for step in (*outer, last))


def layout_of(
    binding: Binding, gpu: DeviceId | None, threads: Iterable[int], fixable: Sequence[frozenset[str]] = ()
) -> Layout:
    """What the compiled code may assume of these arguments: which are dense, and whether 32-bit indices suffice.

    Code for the host also has each set of sizes in `fixable` as constants, if they are short and the call is large.
    """
    short = _short_sizes(binding, fixable) if fixable and gpu is None else ()
    dense, packed, magnitudes = [], [], [*binding.sizes.values(), *threads]
    for array in binding.arrays:
        form, element = form_on(gpu, array.form), array.element
        if unit_strides(form, element)[-1] * element.alignment == element.size:
            dense.append(array.name)
            length = array.declared.shape[-1].substitute(dict(short)) if short else array.declared.shape[-1]
            if length.constant and form.steps[-2:-1] == (form.shape[-1] * element.size,):
                packed.append(array.name)
        start, stop = form.reach if form.count else (0, 0)
        magnitudes += [*form.shape, (stop - start) // element.alignment]
    huge = gpu is None and any(array.form.count * array.element.size >= HUGE_BYTES for array in binding.arrays)
    return Layout(tuple(dense), greatest(0, *magnitudes) < SMALL_LIMIT, tuple(packed), huge, short_sizes=short)


def _short_sizes(binding: Binding, fixable: Sequence[frozenset[str]]) -> tuple[tuple[str, int], ...]:
    sizes = binding.sizes
    shortest = least(*(greatest(*(sizes[name] for name in sorted(names))) for names in fixable))
    largest = greatest(0, *(array.form.count for array in binding.arrays))
    # With one comparison, one native fast path serves all the calls that are not specialised.
    if least(SHORT - shortest, largest - WORTH_A_COMPILATION) < 0:
        return ()
    short = {name for names in fixable if all(0 < sizes[name] <= SHORT for name in sorted(names)) for name in names}
    return tuple((name, index(sizes[name])) for name in sorted(short))


def alignment_on(
    gpu: DeviceId, binding: Binding, addresses: Sequence[int], kernel: Kernel, layout: Layout
) -> Alignment:
    """The alignment that a call will have. An array that is not on the GPU yet gets an allocation of its own."""
    arrays = []
    for array, address in zip(binding.arrays, addresses, strict=True):
        strides = unit_strides(form_on(gpu, array.form), array.element)
        arrays.append(ArrayArgument(address if array.form.gpu else 0, array.form.shape, strides, None))
    launch = Launch((1, 1, 1), tuple(binding.sizes[name] for name in kernel.sizes), (), tuple(arrays))
    return alignment_of(kernel, layout, launch, Alignment.best(kernel))
