"""The memory of a module's `__device__` and `__constant__` variables, which all its kernels share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.frontend.cuda.translate.interface import Variable
from lanewise.frontend.cuda.translate.tree import CType
from lanewise.runtime.arrays.views import View, host_view

_ALIGNMENT = 16


class Variables:
    def __init__(self) -> None:
        self._bytes: dict[str, NDArray[np.uint8]] = {}

    def bytes_of(self, variable: Variable) -> NDArray[np.uint8]:
        """Two functions may each have a static variable of one name, so its place tells them apart."""
        key = f"{variable.name} at {variable.buffer.span}, {hash(variable.initial)}"
        if key not in self._bytes:
            size = len(variable.initial)
            memory = np.zeros(-(-size // _ALIGNMENT), np.complex128).view(np.uint8)[:size]
            memory[:] = np.frombuffer(variable.initial, np.uint8)
            self._bytes.setdefault(key, memory)
        return self._bytes[key]

    def view(self, variable: Variable) -> View:
        return host_view(self.bytes_of(variable))

    def array_of(self, variable: Variable) -> NDArray[Any]:
        return np.ndarray((), _dtype_of(variable.declared), self.bytes_of(variable))


def _dtype_of(declared: CType) -> np.dtype[Any]:
    """A struct of one type of number is an axis, as for a pointer, and any other is a record."""
    if declared.kind == "array":
        return np.dtype((_dtype_of(declared.target), (declared.length,)))
    scalars = declared.scalars
    if len(scalars) == 1 and declared.size % (only := next(iter(scalars))).size == 0:
        return only.dtype if declared.size == only.size else np.dtype((only.dtype, (declared.size // only.size,)))
    members = declared.layout.members
    named = {each.field.name: (_dtype_of(each.type), each.offset) for each in members if each.field and not each.bits}
    if len(named) < len(members) or "" in named:
        return np.dtype((np.uint8, (declared.size,)))
    formats, offsets = [dtype for dtype, _ in named.values()], [offset for _, offset in named.values()]
    return np.dtype({"names": list(named), "formats": formats, "offsets": offsets, "itemsize": declared.size})
