"""The memory of a module's `__device__` and `__constant__` variables, which all its kernels share."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lanewise.frontend.cuda.translate.interface import Variable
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
