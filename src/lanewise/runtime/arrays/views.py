"""`View` describes any array's memory, whichever library owns it and wherever it is. Nothing here reads that memory."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.registry import DeviceId
from lanewise.runtime.targets import Stream

# NumPy's ABI puts the data pointer right after the object's header. `a.ctypes.data` takes five times as long.
DATA_OFFSET = object.__basicsize__
word_at = ctypes.c_size_t.from_address

Kind: TypeAlias = Literal["numpy", "lanewise", "torch", "jax", "cupy", "pyopencl", "other"]


class Form(NamedTuple):
    """An array's metadata: everything except its address. Calls whose arrays have equal forms share one `Binding`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    writable: bool = True
    gpu: DeviceId | None = None
    """None for the host's memory."""
    kind: Kind = "numpy"
    """The library that owns the array."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    @property
    def reach(self) -> tuple[int, int]:
        """The range of bytes that a non-empty array spans, as a start and a stop relative to its address."""
        ends = [stride * (extent - 1) for extent, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + self.dtype.itemsize

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, with 0 for each that no index can use. Libraries put arbitrary values in those."""
        empty = 0 in self.shape
        return tuple(0 if empty or size == 1 else step for size, step in zip(self.shape, self.strides, strict=True))

    def dense(self, shape: tuple[int, ...]) -> Form:
        return self._replace(shape=shape, strides=dense_strides(shape, self.dtype.itemsize))


@dataclass(eq=False)
class GpuMemory:
    """The owner of an array on a GPU. All views of one allocation share it."""

    keep: object
    stream: Stream
    """The stream on which the latest work on this memory was enqueued."""
    home: int | None = None
    """The stream on which its allocator will free it, if known. A launch on that stream need not keep it alive."""


class View(NamedTuple):
    address: int
    form: Form
    owner: Any
    """On the host, a NumPy array of these very elements. On a GPU, a `GpuMemory`."""


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def host_view(array: NDArray[Any], kind: Kind = "numpy") -> View:
    form = Form(array.dtype, array.shape, array.strides, array.flags.writeable, None, kind)
    return View(word_at(id(array) + DATA_OFFSET).value, form, array)


@dataclass(eq=False, repr=False)
class _Exposed:
    __array_interface__: dict[str, Any]
    keep: object


def array_over(address: int, form: Form, keep: object = None) -> NDArray[Any]:
    """A NumPy array at `address`. Over a GPU's memory it serves for arithmetic on addresses, and must not be read."""
    interface = {
        "version": 3,
        "data": (address or form.dtype.alignment, not form.writable),
        "typestr": f"|V{form.dtype.itemsize}",
        "shape": form.shape,
        "strides": form.strides,
    }
    return np.asarray(_Exposed(interface, keep)).view(form.dtype)
