"""Wake-ups: how the threads of an actor system wait for each other. `wakeups.ll` holds the code.

The rings never block, so a participant with nothing to do polls them in a loop around `wait`. Each participant has one
wake-up, which is an event count: a mutex, a condition variable, a counter, and a flag that says whether anyone may be
asleep. Whoever changes a ring calls `wake` on the other end's wake-up. While nobody sleeps, that costs one fence and
one load.

A waiter spins for up to 0.1 ms before it sleeps, since an answer often comes sooner than a sleeping thread could be
woken. On a busy machine, spinning only takes the core from the thread that is awaited. So after a spin that fails, the
next waits go straight to sleep, twice as many each time, until a spin succeeds again.
"""

from __future__ import annotations

import ctypes
import time
from pathlib import Path
from string import Template

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.llvm.machine import host
from lanewise.devices.cpu.loader import Library
from lanewise.library.mail.layout import aligned_words

_WORDS = {"WAKES": 1, "SPUN": 16, "SKIPS": 17, "PENALTY": 18, "MOST_SKIPS": 19, "MUTEX": 32, "CONDITION": 48}
"""Positions in a wake-up. Word 0 is the armed flag. Wakers read it all the time, so what spinners write is far from it.
"""
_WAKEUP_WORDS = 64
_MOST_SKIPS = 255
_TIMES = {
    "WALL_CLOCK": time.CLOCK_REALTIME,
    "STEADY_CLOCK": time.CLOCK_MONOTONIC,
    "SPIN_FOR": 100_000,
    "ONE_SPIN": 30,
    "LONG_YIELD": 500_000,
}
"""Times are in nanoseconds. A spin lasts longer than waking a thread, so two sleepers can get back to spinning."""
_RELAX = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.hint(i32 1)"}
FUNCTIONS = ("now", "wait", "wake", "lock", "unlock")


def wakeups_code() -> bytes:
    machine, source = host(), Template(Path(__file__).with_name("wakeups.ll").read_text())
    relax = _RELAX.get(machine.triple.partition("-")[0], "")
    return machine.object_code(source.substitute({**_WORDS, **_TIMES, "RELAX": relax}))


class Wakeups:
    """The loaded code of `wakeups.ll`. `functions` has the addresses that `library.mail.device` calls."""

    def __init__(self, code: bytes, pool_attend: int) -> None:
        addresses = Library(code, (*FUNCTIONS, "prepare", "attend", "pool_attend"), permanent=True).addresses
        self.functions = [addresses[name] for name in FUNCTIONS]
        self.attend_address = addresses["attend"]
        self._prepare = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(addresses["prepare"])
        ctypes.c_void_p.from_address(addresses["pool_attend"]).value = pool_attend

    def new(self, *, is_signalled: bool = True) -> NDArray[np.int64]:
        """A new wake-up, which can also serve as a mutex. A GPU signals none, so its host never skips a spin."""
        wakeup = aligned_words(_WAKEUP_WORDS)
        wakeup[_WORDS["MOST_SKIPS"]] = _MOST_SKIPS * is_signalled
        self._prepare(wakeup.ctypes.data)
        return wakeup
