"""Runs CUDA C++ on the host, with a fibre for each thread: see native/scheduler.cpp."""

import ctypes
import itertools
import re
import threading
from functools import cache

from support.cuda import build

from lanewise.codegen.cxx.source import RETURNS_LEAVE

_running = threading.RLock()
_seeds = itertools.count(1)


class HarnessFault(AssertionError):
    """A kernel did what would hang, crash or be undefined on a GPU."""


@cache
def _scheduler():
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    run = ctypes.CDLL(str(build.scheduler_library()), ctypes.RTLD_GLOBAL).harness_run
    run.restype = ctypes.c_char_p
    run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p, ctypes.c_uint64]
    run.argtypes += [ctypes.c_bool, ctypes.c_bool]
    return run


class HostKernel:
    def __init__(self, source, entry, arch=90, hip=False):
        """`entry` is looked for in the source's first namespace, unless it starts with `::`."""
        _scheduler()
        self._rules = RETURNS_LEAVE in source, "grid_sync" in source
        namespace = not entry.startswith("::") and re.search(r"^namespace (\w+) \{", source, re.MULTILINE)
        path = build.kernel_library(source, f"{namespace[1]}::{entry}" if namespace else entry, arch, hip)
        self._kernel = ctypes.c_char.in_dll(ctypes.CDLL(str(path)), "__harness_kernel")

    def run(self, grid, block, arguments, warp_size=32):
        """`arguments` are bytes, packed as the driver takes them."""
        shape = (ctypes.c_uint * 6)(*grid, *block)
        with _running:
            if fault := _scheduler()(
                ctypes.addressof(self._kernel), shape, warp_size, arguments, next(_seeds), *self._rules
            ):
                raise HarnessFault(fault.decode())
