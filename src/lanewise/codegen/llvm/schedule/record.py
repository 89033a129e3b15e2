"""The schedule of a kernel on a CPU, and its text, which `lanewise show --as schedule` prints."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from lanewise.codegen.llvm.schedule.compress_stores import CompressPlan
from lanewise.codegen.llvm.schedule.prefetches import PrefetchPlan
from lanewise.codegen.llvm.schedule.rows import RowPlan
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar
from lanewise.ir.values import Buffer, Operand, Value


class Order(Enum):
    """The order in which a worker runs the warps of its blocks. `driver/worker.py` describes each."""

    BY_BLOCK = "one block at a time"
    INTERLEAVED = "interleaved blocks"
    WARP_MAJOR = "warp-major"
    BY_ROWS = "by rows"


class Suspension(Enum):
    """How a warp waits for others, at a barrier or in a loop that yields."""

    NONE = "none"
    FISSION = "loop fission at each barrier"
    COROUTINES = "coroutines"


class LoopSchedule(NamedTuple):
    span: Span
    serial_lanes: int = 0
    """Once no more lanes than this are left in the loop, they finish it one thread at a time, in scalar code."""
    by_block: bool = False
    """It holds barriers, and the block runs it around the loops over its warps."""
    shared: tuple[Value, ...] = ()
    """The variables of such a loop that have one value in the whole block, and are kept once."""
    polls: bool = False
    """It may be waiting for another block, so it yields every so often."""
    strides: bool = False
    """It reads memory in order only if the warps alternate, so it yields every few iterations."""
    wide_masks: bool = False
    """Its masks are kept at 32 bits for each lane."""
    along_rows: bool = False
    """Unless its range is short, the threads run it one at a time, and the lanes take their iterations."""
    transposed: tuple[n.Load | n.Store, ...] = ()
    """The accesses that go through a transposed tile, because each lane walks along its own row."""
    cached: tuple[n.Load | n.Store, ...] = ()
    """Those among them whose tiles are kept for later warps."""
    term: tuple[n.Load | n.Prim, ...] = ()
    """Several of those loads, and the operations that combine them along the rows, so that one tile serves them all."""
    most_ranges: int = 0
    """If a warp's lanes have no more ranges than this, the loop runs once for each, with a uniform index."""


class CpuSchedule(NamedTuple):
    width: int
    """The number of threads in one vector. From here on, the generator calls those threads a warp."""
    order: Order
    suspension: Suspension
    active_warps: tuple[int, ...]
    """With loop fission: for each interval between cuts, how many of the block's first warps run it."""
    versioning_limit: int
    """The size, in operations, of the largest region that is emitted a second time without a mask."""
    loops: Mapping[int, LoopSchedule]
    """Every loop, by id, in source order."""
    privatized: Mapping[Buffer, n.Atomic]
    """The arrays that each worker may accumulate in a copy of its own, each with one of its atomics."""
    locked: tuple[Buffer, ...]
    """Those among them whose rows get plain vector updates under striped locks, if they prove large."""
    keeps_locks: bool
    """Whether a worker keeps a lock from one update to the next."""
    nontemporal: tuple[Buffer, ...]
    """The arrays that are stored past the cache, if they prove large and are written in order."""
    prefetches: PrefetchPlan
    compress: CompressPlan
    short: Mapping[Operand, Scalar]
    """The results whose vectors are computed in 16 bits, with the type for each."""
    rows: RowPlan | None = None
    """For the order `BY_ROWS`."""
    passes: tuple[str, ...] = ()
    """The passes that changed the IR before it was scheduled."""
    fastest_axis: int = 0
    """The axis of the grid along which a worker goes from one block to the next."""

    def is_serial(self, loop: LoopSchedule) -> bool:
        return (loop.serial_lanes >= self.width and not loop.along_rows) or self.width == 1

    def __str__(self) -> str:
        lines = [f"width: {self.width}", f"order: {self.order.value}", f"suspension: {self.suspension.value}"]
        if self.rows and self.rows.axis:
            lines.insert(2, f"lanes: along {self.rows.axis}")
        if self.fastest_axis:
            lines.insert(2, f"blocks: along {'xyz'[self.fastest_axis]}")
        if self.rows and self.rows.interior:
            lines.append(f"borders: {'one thread at a time' if self.rows.has_scalar_borders else 'under a mask'}")
        if self.rows and self.rows.strips:
            lines.append("long rows: in strips")
        if self.active_warps:
            lines.append(f"vectors in each interval: {', '.join(map(str, self.active_warps))}")
        lines.append(f"unmasked versions: up to {self.versioning_limit} operations")
        arrays: dict[str, Iterable[Buffer]] = {
            "private copies": self.privatized,
            "striped locks": self.locked,
            "non-temporal stores": self.nontemporal,
            "prefetches": self.prefetches.arrays,
            "compress stores": [op.place.buffer for op in self.compress.stores.values()],
        }
        lines += [f"{title}: {names}" for title, buffers in arrays.items() if (names := _names(buffers))]
        lines += [f"16-bit operations: {len(self.short)}"] if self.short else []
        lines += [f"loop at line {loop.span.line}: {self._describe(loop)}" for loop in self.loops.values()]
        lines.append(f"passes: {', '.join(self.passes)}")
        return "\n".join(lines) + "\n"

    def _describe(self, loop: LoopSchedule) -> str:
        if loop.by_block:
            how = "run by the block"
        elif loop.along_rows:
            how = "vectorised along each thread's row"
        elif self.is_serial(loop):
            how = "one thread at a time"
        elif loop.serial_lanes:
            how = f"vectorised until {loop.serial_lanes} lanes are left, then one thread at a time"
        else:
            how = "vectorised"
        notes = {"yields while it waits": loop.polls, "interleaved": loop.strides, "wide masks": loop.wide_masks}
        notes[f"once for each of up to {loop.most_ranges} shared ranges"] = bool(loop.most_ranges)
        notes[f"transposed tiles of {_names(op.place.buffer for op in loop.transposed)}"] = bool(loop.transposed)
        notes[f"cached tiles of {_names(op.place.buffer for op in loop.cached)}"] = bool(loop.cached)
        notes["combined before they are transposed"] = bool(loop.term)
        return ", ".join([how, *(note for note, holds in notes.items() if holds)])


def _names(buffers: Iterable[Buffer]) -> str:
    return ", ".join(dict.fromkeys(buffer.name for buffer in buffers))
