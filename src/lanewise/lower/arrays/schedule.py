"""The block sizes, tile sizes and thresholds with which each kind of device runs array functions.

None depends on the number of cores or worker threads, so results do not either.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

BLOCK = 256


@dataclass(frozen=True)
class Schedule:
    warp_size: int
    block_size: int
    """The threads in a block that folds or scans a tile, or whose threads each run a loop of their own."""
    min_tile: int
    """The fewest elements in a tile of a reduction, a scan or a histogram."""
    max_tiles: int
    reach: int
    """How many columns of one row a warp takes, in a nest with no inner loops."""
    enough_threads: int
    """How many threads it takes to keep the device busy."""
    few_rows: int
    """Up to this many long rows are best done one after another, each by the whole grid."""
    short_row: int
    """A row shorter than this gets one thread, not a warp."""
    split_rows: int = 0
    """Fewer rows than this are cut into parts, if they are long and lie side by side in memory."""
    coalesces: bool = False
    """Whether threads that run at the same time should read neighbouring memory. A CPU's should keep apart."""
    batched_rows: int | None = None
    """From this many rows on, a warp reduces several, and its lanes finish them side by side."""
    many_ragged_rows: float = math.inf
    """From this many rows of data-dependent length on, each gets one thread. On a CPU that never pays."""
    short_segments: tuple[int, int] | None = None
    """Segments get a thread each if their mean length is below the first, or below the second if they gather."""
    small_step: int = 0
    """A long loop whose steps have at most this many elements runs as one kernel."""
    single_pass_length: int | None = None
    """From this length on, a scan takes a single pass. It is None unless blocks start in order."""
    look_back_length: int | None = None
    """From this length on, a scan takes a single pass through shared memory, in which blocks wait for each other.

    Unless it is None, a radix sort works that way too, and needs 48 KiB of shared memory.
    """
    bytes_for_tiles: int = 0
    """The shared memory in which a block may stage its tile. A CPU has its caches instead."""
    map_items: int = 1
    """How many elements of a cheap map one thread takes."""
    merges_accesses: bool = False
    """Whether a thread should take adjacent elements, because its accesses to them become one."""
    folds_in_streams: bool = False
    """Whether a reduction over one or two arrays reads its tile at four places at once, to use more bandwidth."""
    bytes_for_bins: int = 0
    """The shared memory for a block's private histogram. A CPU needs none, since its workers privatise atomics."""
    stacked_rows: int = 8
    """How many neighbouring rows one thread computes in the `tiled` version, so that they share loads."""
    stacks_in_a_warp: int = 1
    """How many such stacks of rows a warp takes. With more, each has fewer columns, and they share those loads too."""
    large_product: float = math.inf
    """From this side on, a CPU multiplies matrices of `f64` faster with `mma` than in the `packed` version."""
    plain_scatter: bool = True
    """Whether a scatter may use plain stores, which race harmlessly on duplicates. `debug` would report that race."""
    sorts_by_networks: bool = False
    """Whether bare numbers get the merge sort of `library/merge_sort.py`, in which a warp takes a whole tile."""
    defers_reads: bool = False
    """Whether scalars stay in the device's memory until the host needs them."""


def cpu_schedule(warp_size: int, few_registers: bool) -> Schedule:
    cpu = Schedule(warp_size, warp_size, 8192, 256, 4096, warp_size // 2, few_rows=3, short_row=8)
    if few_registers:
        # Six rows of 16 totals leave just enough of AVX2's registers for the operands.
        cpu = replace(cpu, stacked_rows=3, stacks_in_a_warp=2)
    else:
        cpu = replace(cpu, large_product=384)
    cpu = replace(cpu, split_rows=16 * warp_size, batched_rows=32 * warp_size, sorts_by_networks=True)
    return replace(cpu, short_segments=(4, 48), small_step=4096, single_pass_length=1 << 21, folds_in_streams=True)


def gpu_schedule(warp_size: int) -> Schedule:
    gpu = Schedule(warp_size, BLOCK, 2048, 1024, 4 * warp_size, 16384, few_rows=16, short_row=16)
    gpu = replace(
        gpu, look_back_length=1 << 15, bytes_for_tiles=24 << 10, map_items=4, merges_accesses=True, split_rows=16384
    )
    return replace(gpu, many_ragged_rows=16384, bytes_for_bins=16 << 10, coalesces=True, defers_reads=True)


def opencl_schedule(warp_size: int) -> Schedule:
    """OpenCL promises no progress of one block while another waits, and only 32 KiB of shared memory."""
    return replace(gpu_schedule(warp_size), look_back_length=None, merges_accesses=False)


def debug_schedule(warp_size: int) -> Schedule:
    """A GPU's schedule, so that its kernels are checked for races, with thresholds that small inputs can reach."""
    gpu = replace(gpu_schedule(warp_size), plain_scatter=False, defers_reads=False)
    return replace(gpu, enough_threads=64, split_rows=64, few_rows=3, many_ragged_rows=64)
