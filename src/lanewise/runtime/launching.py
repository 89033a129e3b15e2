"""Launches a program on bound arguments: allocates the `Out`s that are left out, and copies host arrays to a GPU."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from lanewise.devices.base import Accelerator, ArrayArgument, Device, Launch, NativeLaunch, Program
from lanewise.devices.registry import DeviceId
from lanewise.frontend.python.core.captures import Captures
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import Scalar
from lanewise.language.signature import Parameter
from lanewise.language.signature.specialisation import Specialisation
from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.arguments.scalars import Leaves
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.frameworks import FRAMEWORKS
from lanewise.runtime.arrays.outputs import new_output
from lanewise.runtime.arrays.views import View, array_over
from lanewise.runtime.placement import copy_to, form_on, unit_strides
from lanewise.runtime.targets import DEFAULT_STREAM, Stream, current_stream, stream_is_chosen

# This builds a named tuple twice as fast as its own constructor does.
_make = tuple.__new__


def gpu_of(device: Device) -> DeviceId | None:
    return DeviceId(device.name, device.ordinal) if isinstance(device, Accelerator) else None


class AcceptedCall(NamedTuple):
    """What a call of a kernel came to, from which a plan learns to launch it with other sizes."""

    variant: object
    """It is equal for the calls that may share their programs."""
    parameters: Sequence[Parameter]
    values: Sequence[Any]
    binding: Binding
    special: Specialisation
    captures: Captures
    sizes: Sequence[str]
    scalars: Sequence[Scalar]
    """These two are the launch's own, in order."""
    prepared: NativeLaunch | None


class BoundLauncher:
    """Launches one program for all the calls that share a `Binding`. It keeps no array alive."""

    def __init__(
        self,
        binding: Binding,
        device: Device,
        program: Program,
        grid: Dim3,
        sizes: Iterable[str],
        fully_written: Container[str],
    ) -> None:
        self.binding = binding
        self.fully_written = fully_written
        """The names of the `Out`s that need not be zeroed, since the kernel writes every element before reading it."""
        self.program = program
        self._accelerator = device if isinstance(device, Accelerator) else None
        self._grid = grid
        self._is_empty = 0 in grid
        self._sizes = tuple(binding.sizes[name] for name in sizes)
        self._geometry = [
            (which, array.form.shape, unit_strides(form_on(gpu_of(device), array.form), array.element))
            for which, array in enumerate(binding.arrays)
        ]
        self._left_out = [(which, array) for which, array in enumerate(binding.arrays) if not array.is_given]
        self._outs = [array.position for array in binding.arrays if array.declared.mode == "Out"]
        self._batched = [
            (which, array.form)
            for which, array in enumerate(binding.arrays)
            if array.is_given and array.shape != array.form.shape and array.form.gpu is None
        ]
        self._written_foreign = [
            (which, array, FRAMEWORKS[array.form.kind])
            for which, array in enumerate(binding.arrays)
            if array.declared.mode != "Array" and array.form.kind in FRAMEWORKS
        ]

    def run(self, values: Sequence[Any], addresses: list[int], owners: list[Any]) -> Any:
        """Takes the values, addresses and owners from `Binder.read`, and returns the `Out`s."""
        for which, form in self._batched:
            owners[which] = array_over(addresses[which], form, owners[which])
        scalars = self.binding.check_contents(values, addresses, owners)
        stream = DEFAULT_STREAM if self._accelerator is None else self._stream_for(owners)
        if self._left_out:
            values = self._allocate(list(values), addresses, owners, stream)
        if self._is_empty:
            pass
        elif self._accelerator is None:
            self.program.launch(self.launch_of(scalars, addresses, owners))
        else:
            self._launch_on_gpu(self._accelerator, scalars, addresses[:], owners[:], stream)
        for which, array, framework in self._written_foreign:
            view = View(addresses[which], array.form.dense(array.shape), owners[which])
            values = list(values)
            values[array.position] = framework.written(values[array.position], view)
        if not self._outs:
            return None
        return values[self._outs[0]] if len(self._outs) == 1 else tuple([values[at] for at in self._outs])

    def prepare(self, values: Sequence[Any], addresses: list[int], owners: list[Any]) -> NativeLaunch | None:
        """The launch in a form that native code can repeat, if there is one. `run` must have accepted the call."""
        return self.prepare_with(self.binding.check_contents(values, addresses, owners), addresses, owners)

    def prepare_with(self, scalars: Leaves, addresses: list[int], owners: list[Any]) -> NativeLaunch | None:
        on_gpu = [array.form.gpu is not None for array in self.binding.arrays]
        if self._is_empty or (self._accelerator is not None and not (on_gpu and all(on_gpu))):
            return None
        return self.program.prepare(self.launch_of(scalars, addresses, owners))

    def _allocate(self, values: list[Any], addresses: list[int], owners: list[Any], stream: Stream) -> list[Any]:
        for which, array in self._left_out:
            zeroed = array.name not in self.fully_written
            values[array.position], view = new_output(array.form, array.shape, values, stream, zeroed=zeroed)
            addresses[which], _, owners[which] = view
        return values

    def launch_of(self, scalars: Leaves, addresses: list[int], owners: list[Any], stream: int = 0) -> Launch:
        arrays: tuple[ArrayArgument, ...] = ()
        for which, shape, strides in self._geometry:
            arrays += (_make(ArrayArgument, (addresses[which], shape, strides, owners[which])),)
        return _make(Launch, (self._grid, self._sizes, scalars, arrays, stream))

    def _stream_for(self, owners: Sequence[Any]) -> Stream:
        """The stream of `lw.stream`, or else that of the first GPU array from another library, or else the default."""
        for array, owner in zip(self.binding.arrays, owners, strict=True):
            if array.is_given and array.form.gpu is not None and array.form.kind != "lanewise":
                return current_stream(owner.stream)
        return current_stream()

    def _launch_on_gpu(
        self, device: Accelerator, scalars: Leaves, addresses: list[int], owners: list[Any], stream: Stream
    ) -> None:
        copies: dict[object, View] = {}
        written: list[tuple[Any, View]] = []
        foreign_streams: set[int] = set()
        for which, array in enumerate(self.binding.arrays):
            form, owner = array.form, owners[which]
            if form.gpu is not None:
                if form.kind != "lanewise":
                    foreign_streams.add(owner.stream.handle)
                transfer.order_on(stream, View(addresses[which], form, owner))
                continue
            # Arguments that are the same view on the host must share one copy on the GPU.
            identity = (addresses[which], form.dtype, form.shape, form.steps)
            if identity not in copies:
                copies[identity] = copy_to(gpu_of(device), form, owner, stream)
            addresses[which], _, owners[which] = copies[identity]
            if array.declared.mode != "Array":
                written.append((owner, copies[identity]))
        self.program.launch(self.launch_of(scalars, addresses, owners, stream.handle))
        if not stream_is_chosen():
            # Other libraries will go on using their arrays on their own streams, so those must wait.
            for other in foreign_streams - {stream.handle}:
                device.order_after(other, stream.handle)
        # Only a call whose arrays are all on the GPU returns before its kernel has run.
        if copies or not owners:
            device.finish(stream.handle)
        for owner, copy in written:
            owner[...] = transfer.read(copy, stream)
