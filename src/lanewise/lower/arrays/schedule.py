"""The shapes that suit each target. None depends on the number of threads, so no result does."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.records import dataclass

BLOCK = 256


@dataclass(frozen=True)
class Schedule:
    warp_size: int
    team: int
    """The threads of a block that folds or scans one tile, or whose threads each run a loop."""
    least_tile: int
    most_tiles: int
    reach: int
    """How many columns of a row one warp maps."""
    enough_threads: int
    """With fewer, the machine stands partly idle."""
    few_rows: int
    """So few long rows are best done one after another, each by the whole grid."""
    short_row: int
    """A shorter row is not worth a warp."""
    many_ragged_rows: float = math.inf
    """From so many on, rows whose lengths come from the data get a thread each. A CPU would have to gather them."""
    beyond_the_cache: int | None = None
    """A scan of so many elements is worth doing in one pass. That needs blocks that start in order."""
    folds_in_streams: bool = False
    """Whether a tile of one or two arrays is read in several places at once."""
    bytes_for_bins: int = 0
    """Of shared memory, for a block's own histogram. On the CPU, each worker has one already."""
    stacked_rows: int = 8
    """How many rows of a tiled nest share what they load."""
    stacks_in_a_warp: int = 1
    """With more, each has fewer columns, and they share those too."""
    plain_scatter: bool = True
    """Whether stores of whole words may race. The sanitizer would report it."""


def cpu_schedule(warp_size: int, few_registers: bool) -> Schedule:
    cpu = Schedule(warp_size, warp_size, 8192, 256, 4096, warp_size // 2, few_rows=3, short_row=8)
    if few_registers:
        # Six rows of 16 totals leave just enough of AVX2's registers for the operands.
        cpu = replace(cpu, stacked_rows=3, stacks_in_a_warp=2)
    return replace(cpu, beyond_the_cache=1 << 21, folds_in_streams=True)


def gpu_schedule(warp_size: int) -> Schedule:
    gpu = Schedule(warp_size, BLOCK, 2048, 1024, 4 * warp_size, 16384, few_rows=16, short_row=16)
    return replace(gpu, many_ragged_rows=16384, bytes_for_bins=16 << 10)


def debug_schedule(warp_size: int) -> Schedule:
    """A GPU's schedule, so that its kernels are checked for races, with thresholds that small inputs can reach."""
    return replace(gpu_schedule(warp_size), plain_scatter=False, enough_threads=64, few_rows=3, many_ragged_rows=64)
