"""An array during a run of a plan. It caches what launches and calls need to know about it."""

from __future__ import annotations

from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.devices.base import ArrayArgument
from lanewise.ir.kernel import HUGE_BYTES, SMALL_LIMIT
from lanewise.ir.types import Field
from lanewise.runtime.arrays import DeviceArray, transfer
from lanewise.runtime.arrays.views import View
from lanewise.runtime.targets import Stream

TemporaryId: TypeAlias = tuple[int, int]
"""Identifies a temporary: the slot of the step that allocates it, and a serial number.

The number is needed in loops, where several arrays from one step can be live at once.
"""


class LaunchInfo(NamedTuple):
    """How an array is passed to a kernel, and the properties for which kernels are specialised."""

    argument: ArrayArgument
    dense_axes: int
    """How many of the last two axes are contiguous."""
    is_small: bool
    is_huge: bool


class RuntimeArray:
    def __init__(
        self, view: View, temporary_id: TemporaryId | None = None, origin: tuple[Any, View] | None = None
    ) -> None:
        self.view, self.shape, self.temporary_id = view, view.form.shape, temporary_id
        self.origin = origin
        """For a result: the array object that the caller will get, and its view.

        This array may be only its first rows.
        """
        _, form, owner = view
        self.user_array = owner if form.gpu is None else DeviceArray(view._replace(form=form._replace(kind="lanewise")))
        """The object that a user's kernel or algorithm receives."""
        self._launch_info: LaunchInfo | None = None
        self._bytes: Any = None

    def launch_info(self) -> LaunchInfo:
        if self._launch_info is None:
            address, form, owner = self.view
            unit = form.dtype.alignment if form.dtype.names or form.dtype.kind == "c" else form.dtype.itemsize
            *outer, last = form.steps
            last = form.dtype.itemsize if self.shape[-1] == 1 or 0 in self.shape else last
            start, stop = (0, 0) if 0 in self.shape else form.reach
            argument = ArrayArgument(address, self.shape, tuple([step // unit for step in (*outer, last)]), owner)
            dense_axes = 0 if last != form.dtype.itemsize else 1 + (outer[-1:] == [last * self.shape[-1]])
            is_small = max((stop - start) // unit, *self.shape) < SMALL_LIMIT
            is_huge = form.gpu is None and stop - start >= HUGE_BYTES
            self._launch_info = LaunchInfo(argument, dense_axes, is_small, is_huge)
        return self._launch_info

    def trimmed(self, length: int) -> RuntimeArray:
        address, form, owner = self.view
        form = form._replace(shape=(length, *form.shape[1:]))
        view = View(address, form, owner[:length] if form.gpu is None else owner)
        return RuntimeArray(view, self.temporary_id, self.origin)

    def scalar(self, indices: tuple[int, ...], field: Field, stream: Stream) -> int | float:
        address, form, owner = self.view
        if form.gpu is None:
            for name in field.path:
                owner = owner[name] if owner.dtype.names else getattr(owner, name)
            found = owner[indices]
        else:
            address += field.offset_of(indices[len(form.shape) :]) + sum(map(mul, indices, form.strides))
            one = form._replace(dtype=field.type.dtype, shape=(1,), strides=(field.type.size,))
            found = transfer.read(View(address, one, owner), stream)[0]
        number: int | float = float(found) if field.type.is_float else found.item()
        return number

    def clear(self, stream: Stream) -> None:
        """Fills the array, which must be dense, with zeros."""
        if self._bytes is None:
            if self.view.form.gpu is not None:
                return transfer.clear(self.view, stream)
            array = self.view.owner
            self._bytes = array if array.dtype.kind in "biuf" else array.reshape(-1).view(np.uint8)
        self._bytes.fill(0)
