"""Compiles and caches the parts of `library.mail` that run on the host's CPU, whatever the actors' target is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.definitions.driver.compilation import compiling
from lanewise.devices.base import ArrayArgument, Launch
from lanewise.devices.cpu.direct import DirectLaunch
from lanewise.devices.cpu.program import CpuProgram
from lanewise.devices.cpu.wakeups import Wakeups, wakeups_code
from lanewise.devices.registry import CPU
from lanewise.ir.kernel import SIZE_LIMIT, Layout
from lanewise.language.definition import Func
from lanewise.library.mail import actor_end, host_end
from lanewise.runtime import cache as disk

HEAP = ArrayArgument(0, (SIZE_LIMIT - 1,), (1,), None)
"""The process's memory as an array of words, so that an address divided by 8 is an index."""
ONE_BLOCK = (1, 1, 1)


def _cached(name: str, make: Callable[[], Any]) -> Any:
    with compiling(name):
        return disk.load_or_make(disk.key_of("mail", name, CPU.device().fingerprint()), make)


@cache
def _program(function: Func, arrays: tuple[str, ...], scalars: tuple[str, ...]) -> CpuProgram:
    def make() -> Any:
        from lanewise.definitions.driver import pipeline
        from lanewise.lower.resident import standalone

        return CPU.device().compile(pipeline.lower(standalone(function, arrays, scalars), CPU, Layout(arrays)))

    with compiling(function.name):
        return CpuProgram(_cached(function.name, make))


def _serve() -> CpuProgram:
    return _program(host_end.serve, ("mem", "own", "heap"), ("call",))


@cache
def wakeups() -> Wakeups:
    return Wakeups(_cached("wakeups", wakeups_code), _serve().attend_address)


def _entry(program: CpuProgram, arrays: Sequence[ArrayArgument], *scalars: int) -> Callable[[], None]:
    sizes = tuple(array.shape[0] for array in arrays)
    return DirectLaunch(program, Launch(ONE_BLOCK, sizes, scalars, tuple(arrays)), wakeups().attend_address).enter


def host_end_entry(mem: NDArray[np.int64], own: NDArray[np.int64], call: NDArray[np.int64]) -> Callable[[], None]:
    """Gives a function that runs `host_end.serve` on whatever `call` then holds. It releases the GIL."""
    return _entry(_serve(), (ArrayArgument.of_words(mem), ArrayArgument.of_words(own), HEAP), call.ctypes.data // 8)


def actor_end_entry(*mem_own_stage_call: NDArray[np.int64]) -> Callable[[], None]:
    """Gives a function that runs `actor_end.perform_call` on these arrays. It releases the GIL."""
    program = _program(actor_end.perform_call, ("mem", "own", "stage", "call"), ())
    return _entry(program, list(map(ArrayArgument.of_words, mem_own_stage_call)))
