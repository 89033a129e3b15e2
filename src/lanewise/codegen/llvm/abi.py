"""The layout of the argument buffer, through which the host and a compiled kernel communicate.

Loading a cached kernel needs only this module. The kernel's entry point is `void kernel(ptr buffer, i64 worker)`. Any
number of worker threads may call it with the same buffer, and each claims chunks of the grid until none is left.

The buffer is an array of 64-bit words, and the constants below are positions in it. The kernel's arguments start at
`ARGUMENTS`: each size, then each scalar in the low bits of a word, then each array's address and strides. Every word
before `KERNEL` must be zero when a launch starts.
"""

from __future__ import annotations

from lanewise.ir.nodes import MAX_MESSAGE_VALUES

ENTRY = "kernel"

STOP = 0
"""Zero, or why the launch ends early: `INTERRUPTED`, `OUT_OF_MEMORY`, or 1 + the number of the site that failed."""
CALLER = 1
"""The Python thread state of worker 0, if that worker is to run Python's signal handlers."""
SIGNALS_DUE = 2
"""The time at which worker 0 next runs the signal handlers."""
ENDED = 3
"""How many of the `WORKERS` have ended, or will never start."""
STALL_ROUND = 4
"""This and the next two words belong to the callback `STALLED`."""
STALL_VOTES = 5
STALL_ENDED = 6
COUNTERS = 7
"""Zero, or the address of a zeroed counter for each worker's part of the grid, `COUNTER_BYTES` apart."""
NEXT_BLOCK = 8
"""The counter of a grid that is all one part."""
FAILED_BLOCK = 9
FAILED_THREAD = 10
FAILED_VALUES = 11
KERNEL = FAILED_VALUES + MAX_MESSAGE_VALUES
"""The address of the kernel's entry point."""
WORKERS = KERNEL + 1
"""The maximum number of worker threads for this launch."""
CHUNK = KERNEL + 2
"""The minimum number of blocks that a worker claims at once."""
ATTEND = KERNEL + 3
"""The address of the host's callback `i64 attend(ptr buffer, i64 worker, i64 nanoseconds)`.

A worker calls it about once a millisecond, so that a launch can be interrupted. It sleeps for `nanoseconds`, unless
that is `NO_SLEEP`, and returns the word at `STOP`.
"""
PRINTER = KERNEL + 4
"""The address of `i64 print(ptr buffer, i64 site, ptr words)`, which returns 0 unless the launch must end."""
STALLED = KERNEL + 5
"""The address of `i64 stalled(ptr buffer, i64 token)`, which implements the service of `lower.cpu.stalls`."""
SCRATCH = KERNEL + 6
"""Only for the pool's `run_with_scratch`: the position of a table after the arguments.

The table holds the bytes to allocate, the position of each scratch array's address, and a 0.
"""
LOCKED = KERNEL + 7
"""A bit for each of the schedule's locked arrays that this launch may update under striped locks."""
RELOCK, UNLOCK = KERNEL + 8, KERNEL + 9
"""The addresses of the pool's functions of these names."""
IS_SHORT = KERNEL + 10
"""Whether the launch would end before a sleeping thread has woken."""
GRID = KERNEL + 11
ARGUMENTS = GRID + 3

INTERRUPTED = -1
OUT_OF_MEMORY = -2
NO_SLEEP = -1
CACHE_LINE = 64
COUNTER_BYTES = 2 * CACHE_LINE
"""Processors fetch cache lines in pairs."""
MAX_PARTS = 256
MIN_LOCKED_BYTES = 1 << 17
"""A smaller array has too few pages for the workers to share out, and private copies of it are cheap."""
