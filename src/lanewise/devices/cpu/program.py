"""A loaded kernel: fills in the argument buffer of `codegen.llvm.abi`, runs it, and reports failures and prints."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen.llvm import abi
from lanewise.devices.base import ArrayArgument, Launch, NativeLaunch, Program
from lanewise.devices.cpu.loader import Library
from lanewise.devices.cpu.pool import pool, thread_limit
from lanewise.devices.cpu.scratch import lay_out_scratch
from lanewise.diagnostics.errors import InternalError
from lanewise.ir.kernel import Dim3, ScratchArray, unflatten
from lanewise.ir.sites import Site
from lanewise.ir.types import Scalar, f32, f64, u64
from lanewise.ir.values import Constant, bits_of
from lanewise.logic.tracing import greatest, least, traced_among, value_of

_WORK_FOR_A_THREAD = 60_000
"""The vector operations that justify one more worker. Fewer than this are done before it has woken."""
_WORK_FOR_AN_AWAKE_THREAD = 12_000
"""The same for a thread that still spins after the last launch."""
_WORK_FOR_LOCKS = 10_000
"""A shorter launch gains less from striped locks than a call through Python loses."""
_WORK_IN_A_CHUNK = 8_000
_CHUNKS_FOR_A_THREAD = 64
_WORK_SCALE = 1 << 16
"""Work is estimated in fixed point, so that the native launcher can repeat the arithmetic."""
_MAX_NATIVE_SCRATCH = 1 << 22
"""NumPy gives more than this huge pages, which gain more than a call through Python loses."""
_Printer = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class CpuBinary(NamedTuple):
    """What the disk cache keeps of a kernel for the CPU."""

    code: bytes
    pool_code: bytes
    block: Dim3
    size_count: int
    scalars: tuple[Scalar, ...]
    ranks: tuple[int, ...]
    sites: tuple[Site, ...]
    work: tuple[tuple[float, tuple[int, ...]], ...]
    """A guess at the vector operations in one block: a sum of coefficients, each times the sizes at some positions."""
    polls: bool
    """Whether a block may wait for another."""
    interleaved: int
    """The most blocks that one worker interleaves."""
    locked: tuple[tuple[int, int], ...]
    """The position and the element size of each array that may be updated under striped locks."""
    scratch: tuple[ScratchArray, ...]
    has_atomics: bool


class CpuProgram(Program):
    def __init__(self, compiled: CpuBinary) -> None:
        self.compiled = compiled
        self._pool = pool(compiled.pool_code)
        self._library = Library(compiled.code, [abi.ENTRY])
        self.entry_address = self._library.addresses[abi.ENTRY]
        self.run_address, self.attend_address = self._pool.run_address, self._pool.attend_address
        self.prints = any(site.code == "print" for site in compiled.sites)
        scalars = "".join({f32: "f4x", f64: "d", u64: "Q"}.get(scalar, "q") for scalar in compiled.scalars)
        arrays = "".join(f"Q{rank}q" for rank in compiled.ranks)
        integers = abi.ARGUMENTS - abi.KERNEL + compiled.size_count
        self._words = struct.Struct(f"={8 * abi.KERNEL}x{integers}q{scalars}{arrays}")
        self._buffer_type = ctypes.c_int64 * (self._words.size // 8)
        self._work = [(round(factor * _WORK_SCALE), at) for factor, at in compiled.work]
        self._half_floats = [at for at, scalar in enumerate(compiled.scalars) if scalar.is_float and scalar.bits < 32]

    def launch(self, launch: Launch) -> None:
        self.launch_with(launch, 0)

    def launch_with(self, launch: Launch, iterations: int) -> None:
        buffer = self.argument_buffer(launch, iterations)
        if self.compiled.locked:
            lockable = self._worth_locking(launch, iterations).items()
            buffer[abi.LOCKED] = sum(1 << bit for bit, array in lockable if _is_private(array.owner))
        printing = PrintHandler(self, buffer) if self.prints else None
        if self._pool.run(buffer):
            if printing is not None and printing.error is not None:
                raise printing.error
            self.raise_failure(buffer)

    def prepare(self, launch: Launch, iterations: int = 0) -> NativeLaunch | None:
        scratch, size = lay_out_scratch(self.compiled.scratch, launch.arrays)
        if self.prints or size > _MAX_NATIVE_SCRATCH or any(array.may_alias for array in self.compiled.scratch):
            return None
        lockable = self._worth_locking(launch, iterations)
        if not all(_is_private(array.owner) for array in lockable.values()):
            return None
        first = abi.ARGUMENTS + self.compiled.size_count
        scalars = range(first, first + len(self.compiled.scalars))
        arrays = tuple(accumulate((1 + rank for rank in self.compiled.ranks), initial=scalars.stop))[:-1]
        words, given = self._words_of(launch, scratch, iterations), len(launch.arrays)
        buffer = self._filled_buffer(list(map(value_of, words)))
        buffer[abi.LOCKED], private = (
            sum(1 << bit for bit in lockable),
            [self.compiled.locked[bit][0] for bit in lockable],
        )
        run, table = self.run_address, []
        if scratch:
            buffer[abi.SCRATCH] = len(buffer)
            run, table = self._pool.run_with_scratch_address, [size, *arrays[given:], 0]
        block = bytes(buffer) + np.array(list(map(value_of, table)), np.int64).tobytes()
        computed = traced_among([*words, *table], abi.KERNEL)
        return NativeLaunch(block, tuple(scalars), arrays[:given], run, self._finish, tuple(private), computed)

    def _finish(self, address: int) -> None:
        self.raise_failure(self._buffer_type.from_address(address)[:])
        raise InternalError("a launch was stopped, and gave no reason")

    def argument_buffer(self, launch: Launch, iterations: int = 0) -> Any:
        """The argument buffer of a launch, as a ctypes array. A kernel that prints also needs a `PrintHandler`."""
        if not self.compiled.scratch:
            return self._filled_buffer(self._words_of(launch, (), iterations))
        scratch, size = lay_out_scratch(self.compiled.scratch, launch.arrays)
        memory = np.zeros(size + abi.CACHE_LINE, np.uint8)
        base = (memory.ctypes.data + abi.CACHE_LINE) & -abi.CACHE_LINE
        scratch = [array._replace(address=base + array.address) for array in scratch]
        buffer = self._filled_buffer(self._words_of(launch, scratch, iterations))
        buffer.scratch = memory  # The buffer keeps it alive.
        return buffer

    def _filled_buffer(self, words: Sequence[int | float]) -> Any:
        self._words.pack_into(buffer := self._buffer_type(), 0, *words)
        return buffer

    def _words_of(self, launch: Launch, scratch: Sequence[ArrayArgument], iterations: int) -> list[int | float]:
        """The numbers in the argument buffer, from `abi.KERNEL` on."""
        scalars: Sequence[int | float] = launch.scalars
        if self._half_floats:
            scalars = list(scalars)
            for at in self._half_floats:
                scalars[at] = bits_of(Constant(self.compiled.scalars[at], scalars[at]))
        arrays = [word for array in (*launch.arrays, *scratch) for word in (array.address, *array.strides)]
        blocks, work = math.prod(launch.grid), self._work_in_a_block(launch, iterations)
        (workers, chunk), is_short = self._partition(blocks, work), blocks * work < 2 * _WORK_FOR_A_THREAD
        head = (self.entry_address, workers, chunk, self._pool.attend_address, 0, self._pool.stalled_address, 0)
        return [*head, 0, *self._pool.lock_addresses, is_short, *launch.grid, *launch.sizes, *scalars, *arrays]

    def _work_in_a_block(self, launch: Launch, iterations: int) -> int:
        numbers: Sequence[Any] = (*launch.sizes, *launch.scalars)
        guess = sum(math.prod([max(numbers[k], 0) for k in at], start=factor) for factor, at in self._work)
        return greatest(guess // _WORK_SCALE, iterations // 2, 1)

    def _worth_locking(self, launch: Launch, iterations: int) -> dict[int, ArrayArgument]:
        """The large arrays among those that may be locked, by their bits of `abi.LOCKED`."""
        large = {
            bit: launch.arrays[at]
            for bit, (at, size) in enumerate(self.compiled.locked)
            if at < len(launch.arrays) and math.prod(launch.arrays[at].shape) * size >= abi.MIN_LOCKED_BYTES
        }
        is_long = large and math.prod(launch.grid) * self._work_in_a_block(launch, iterations) >= _WORK_FOR_LOCKS
        return large if is_long else {}

    def _partition(self, blocks: int, work: int) -> tuple[int, int]:
        """How many workers to use, and the fewest blocks that each takes at once."""
        # Atomics cost more on several threads than on one.
        enough = _WORK_FOR_A_THREAD if self.compiled.has_atomics else _WORK_FOR_AN_AWAKE_THREAD
        workers = least(thread_limit(), blocks, blocks * work // enough)
        # One worker keeps printed lines in the order of the blocks.
        if workers <= 1 or self.prints:
            return 1, blocks
        if self.compiled.polls:
            return workers, 1
        if self.compiled.interleaved > 1:
            chunks = workers * -(-blocks // (workers * self.compiled.interleaved))
            return workers, -(-blocks // chunks)
        return workers, greatest(blocks // (workers * _CHUNKS_FOR_A_THREAD), _WORK_IN_A_CHUNK // work, 1)

    def raise_failure(self, buffer: Sequence[int]) -> None:
        """Raises the error, if any, that a finished launch has recorded in its argument buffer."""
        stop = buffer[abi.STOP]
        if stop == abi.OUT_OF_MEMORY:
            raise MemoryError("there is no memory for the kernel's shared and local arrays")
        if stop > 0:
            site = self.compiled.sites[stop - 1]
            values = site.decode(buffer[abi.FAILED_VALUES : abi.KERNEL])
            thread = unflatten(buffer[abi.FAILED_THREAD], self.compiled.block)
            raise site.error(values, thread, unflatten(buffer[abi.FAILED_BLOCK], buffer[abi.GRID : abi.ARGUMENTS]))


class PrintHandler:
    """Writes a launch's prints to standard output while this object lives. If writing raises, the launch stops."""

    def __init__(self, program: CpuProgram, buffer: Any) -> None:
        sites = program.compiled.sites
        self._errors: list[BaseException] = []
        errors = self._errors

        def write(_: int, number: int, words: Any) -> int:
            try:
                site = sites[number]
                sys.stdout.write(site.text(site.decode(words[: len(site.types)])))
            except BaseException as error:
                errors.append(error)
                buffer[abi.STOP] = abi.INTERRUPTED
            return len(errors)

        self._callback = _Printer(write)
        buffer[abi.PRINTER] = ctypes.c_void_p.from_buffer(self._callback).value

    @property
    def error(self) -> BaseException | None:
        return self._errors[0] if self._errors else None


def _is_private(owner: object) -> bool:
    """Whether NumPy allocated the memory. Any other may be mapped into a second process, which takes no locks."""
    while isinstance(owner, np.ndarray) and not owner.flags.owndata:
        owner = owner.base
    return isinstance(owner, np.ndarray)
