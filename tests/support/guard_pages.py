"""Arrays beside unmapped pages, so that an access past their end crashes."""

import ctypes
import mmap

import numpy as np


def between_guard_pages(length, *, at_end):
    """The array 0, 1, 2, ..., with an unreadable page directly after it or directly before it."""
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.int32).reshape(3, -1)
    for page in pages[::2]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    array = pages[1, -length:] if at_end else pages[1, :length]
    array[:] = range(length)
    return array
