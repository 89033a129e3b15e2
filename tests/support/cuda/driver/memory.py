"""The stand-in's device memory. The host crashes if it touches it, and so does a kernel that goes far outside it."""

import ctypes
import mmap
import threading
from contextlib import contextmanager

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_GARBAGE = b"\xcd"
_ALIGNMENT = 256


class DeviceMemory:
    def __init__(self, size, ordinal):
        self.size, self.ordinal = size, ordinal
        self.live = False
        """Whether its stream has run the allocation, and has not yet run the release."""
        self.released = False
        self._users, self._counting = 0, threading.Lock()
        self._length = -(-(size + _ALIGNMENT) // mmap.PAGESIZE) * mmap.PAGESIZE
        self._pages = mmap.mmap(-1, self._length + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        self._start = base + mmap.PAGESIZE
        self.address = (self._start + self._length - size) // _ALIGNMENT * _ALIGNMENT
        ctypes.memset(self._start, _GARBAGE[0], self._length)
        _libc.mprotect(base, len(self._pages), 0)

    def holds(self, address, size=0):
        return self.address <= address <= self.address + self.size - size

    @contextmanager
    def opened(self):
        """Makes the memory accessible, and afterwards checks that the bytes around it are untouched."""
        assert self.live, "memory is used outside its lifetime in stream order"
        self._count_users(1)
        try:
            yield
            end = self.address + self.size
            around = ctypes.string_at(self._start, self.address - self._start)
            around += ctypes.string_at(end, self._start + self._length - end)
            assert not around.strip(_GARBAGE), "the bytes around an allocation were written"
        finally:
            self._count_users(-1)

    def _count_users(self, change):
        """The pages are accessible while they have a user. A copy and a resident grid may use them at once."""
        with self._counting:
            self._users += change
            _libc.mprotect(self._start, self._length, (mmap.PROT_READ | mmap.PROT_WRITE) * bool(self._users))
