"""The process's one pool of native threads. `pool.ll` holds the code, with `locks.ll` and `cores.ll`.

The pool is written in LLVM IR so that a launch needs neither a C compiler nor the GIL. The caller of a launch releases
the GIL, offers some worker slots, and runs the kernel itself as worker 0. Each pool thread that claims a slot calls the
same kernel, and the workers take chunks of the grid until none is left. A thread is the same worker in every launch,
so it starts on the same part of the grid. The caller then withdraws the unclaimed slots and waits only for the threads
that joined, so a thread that is slow to wake delays nothing.

One launch owns the pool at a time, and any other runs on its caller alone. Threads start when they are first needed,
and spin briefly after a launch before they sleep. Running kernels call the pool's `attend` regularly, where worker 0
runs Python's signal handlers, so that Ctrl-C can end a launch.

A worker whose block waits in vain calls `stalled` again and again. A *round* starts whenever a worker has newly stalled
or has ended, since it may have written what another waits for. A worker votes once it has waited in vain from one call
to the next within a round. When all that are running have voted, none can go on. The verdict then waits a second more,
for the sake of a kernel that shares a lock with another launch.
"""

from __future__ import annotations

import ctypes
import os
import sys
import time
from functools import cache
from pathlib import Path
from string import Template

from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.machine import host
from lanewise.devices.cpu.loader import Library
from lanewise.diagnostics.errors import ArgumentError

_TIMES = {
    "CLOCK": time.CLOCK_MONOTONIC,
    "SPIN_FOR": 60_000,
    "AWAKE_FOR": 200_000,
    "YIELDS_BEFORE_SLEEP": 4000,
    "SHORTEST_SLEEP": 50_000,
    "LONGEST_SLEEP": 1_000_000,
    "SIGNAL_PERIOD": 100_000_000,
    "STALL_GRACE": 1_000_000_000,
}
"""Times are in nanoseconds. Waking a thread takes about 50 µs, so each stays awake a while for the next launch.

On a busy machine, yielding loses the core for milliseconds. So a thread first spins for about the gap between launches.
"""
_STRIPES = 1024
_EXPORTS = "run", "run_with_scratch", "attend", "stalled", "reset", "begin_launch", "end_launch", "relock", "unlock"
_WITHOUT_AFFINITY = """
define internal void @note_callers_core() { ret void }
define internal void @leave_callers_core() { ret void }
"""


class Pool:
    def __init__(self, code: bytes) -> None:
        addresses = Library(code, _EXPORTS, permanent=True).addresses
        self.run_address, self.attend_address = addresses["run"], addresses["attend"]
        self.run_with_scratch_address, self.stalled_address = addresses["run_with_scratch"], addresses["stalled"]
        self.run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(self.run_address)
        self.lock_addresses = addresses["relock"], addresses["unlock"]
        self.begin_launch, self.end_launch = (
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(addresses[name]) for name in ("begin_launch", "end_launch")
        )
        """For a launch that does not go through `run`."""
        reset = ctypes.PYFUNCTYPE(None)(addresses["reset"])
        reset()
        os.register_at_fork(after_in_child=reset)


_pools: list[Pool] = []


def pool(code: bytes) -> Pool:
    """The one pool. Each compiled kernel carries its `code`, so that a process with a warm cache compiles nothing."""
    if not _pools:
        _pools.append(Pool(code))
    return _pools[0]


@cache
def pool_code() -> bytes:
    threads, locks, cores = (Path(__file__).with_name(f"{name}.ll").read_text() for name in ("pool", "locks", "cores"))
    source = Template("\n".join([threads, locks, cores if sys.platform == "linux" else _WITHOUT_AFFINITY]))
    return host().object_code(source.substitute({**vars(abi), **_TIMES}, STRIPES=_STRIPES), optimise=False)


def thread_limit() -> int:
    """The most threads that a launch may use: `LANEWISE_THREADS`, but no more than the cores that are available."""
    return _thread_limit(os.environ.get("LANEWISE_THREADS", ""))


@cache
def _thread_limit(setting: str) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ArgumentError("bad-setting", "LANEWISE_THREADS", "a whole number from 1", repr(setting))
    return min(int(setting or cores), cores)
