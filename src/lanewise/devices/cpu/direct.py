"""Runs a kernel of one block on the calling thread, outside the pool and without the GIL."""

from __future__ import annotations

import ctypes

from lanewise.codegen.llvm import abi
from lanewise.devices.base import Launch
from lanewise.devices.cpu.pool import pool
from lanewise.devices.cpu.program import CpuProgram, PrintHandler

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


class DirectLaunch:
    """A prepared launch, which one thread at a time may run again and again."""

    def __init__(self, program: CpuProgram, launch: Launch, attend_address: int) -> None:
        self._program, self._launch = program, launch
        self._buffer = program.argument_buffer(launch)
        self._buffer[abi.ATTEND] = attend_address
        self._address = ctypes.addressof(self._buffer)
        self._entry = _Entry(program.entry_address)

    def enter(self) -> None:
        """Runs the kernel and looks for no failure. It is for the library's own, which neither fail nor print."""
        self._buffer[abi.NEXT_BLOCK] = 0
        self._entry(self._address, 0)

    def run(self) -> None:
        printing = PrintHandler(self._program, self._buffer) if self._program.prints else None
        threads = pool(self._program.compiled.pool_code)
        threads.begin_launch(self._address)
        try:
            self.enter()
        finally:
            threads.end_launch(self._address)
        if printing is not None and printing.error is not None:
            raise printing.error
        self._program.raise_failure(self._buffer)

    def interrupt(self) -> None:
        """Makes `run` return within about a millisecond, unless the kernel is asleep. Any thread may call it."""
        if not self._buffer[abi.STOP]:
            self._buffer[abi.STOP] = abi.INTERRUPTED
