"""Reuses the memory of a large NumPy result, once it has been garbage-collected, for the next of the same size.

`malloc` does that for small blocks. It returns large ones to the system, which must then zero every page again.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

RECYCLED_BYTES = range(32 << 20, (128 << 20) + 1)
_dead: deque[np.ndarray[Any, Any]] = deque(maxlen=2)


class _RecycledBlock:
    """The `base` of a result and of all its views. So when it is collected, nothing refers to the block any more."""

    def __init__(self, block: np.ndarray[Any, Any]) -> None:
        self.block, self.__array_interface__ = block, block.__array_interface__
        weakref.finalize(self, _dead.append, block).atexit = False


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    size = math.prod(shape) * dtype.itemsize
    if size not in RECYCLED_BYTES:
        return np.empty(shape, dtype)
    with suppress(IndexError):
        while len(block := _dead.pop()) != size:
            pass
        return _array_over(block, shape, dtype)
    return _array_over(np.empty(size, np.uint8), shape, dtype)


def _array_over(block: np.ndarray[Any, Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    return np.asarray(_RecycledBlock(block)).view(dtype).reshape(shape)
