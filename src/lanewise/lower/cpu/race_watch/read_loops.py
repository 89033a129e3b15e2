"""Spares most of the cost of watching a loop that reads a shared tile just after a barrier.

Such a loop may read each element hundreds of times, and a stamp costs far more than a read. What can race with it is a
write later in the source, for want of a second barrier. If no thread of the block has written yet, the loop reads just
what that barrier would have given it, and so runs unwatched. The grid's first block is always watched, so that a race
is still found where the order of the threads makes it harmless. That sample is good only if all blocks read alike, so a
loop whose reads depend on data is always watched.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.analysis.dependence_graph import DependenceGraph
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of, orders_memory, written_by
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Buffer, Operand
from lanewise.ir.walk import regions_of, results_of, walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder, variable


class ReadLoops:
    def __init__(self, kernel: Kernel, is_watched: Callable[[n.Op], bool]) -> None:
        self._is_watched = is_watched
        self._graph = DependenceGraph(kernel.body.ops, through_control=True)
        self._last_write = variable("watch.last_write", "shared", kernel.span)
        """The time of the barrier before the block's last watched write."""
        regions = [kernel.body, *(region for op in walk(kernel.body) for region in regions_of(op))]
        self._found = set() if kernel.is_one_block else {id(op) for region in regions for op in self._find(region)}

    def __contains__(self, op: n.Op) -> bool:
        return id(op) in self._found

    def _find(self, region: n.Region) -> list[n.Op]:
        found, follows_barrier = [], False
        for op in region.ops:
            inside = [op, *(inner for side in regions_of(op) for inner in walk(side))]
            if any(orders_memory(inner) or (self._is_watched(inner) and written_by(inner)) for inner in inside):
                follows_barrier = isinstance(op, n.Barrier)
            elif follows_barrier and any(isinstance(inner, n.For) for inner in inside) and not jumps_out_of(op):
                loads = [inner for inner in inside if isinstance(inner, n.Load) and self._is_watched(inner)]
                if loads and all(map(_runs_through, inside)) and not any(map(self._depends_on_data, loads)):
                    found.append(op)
        return found

    def _depends_on_data(self, load: n.Load) -> bool:
        sources = self._graph.closure([*load.place.indices, *self._graph.guards[id(load)]])
        return any(isinstance(source, Buffer) for source in sources)

    def note_write(self, out: MemoryBuilder, barrier_time: Operand) -> None:
        if self._found:
            out.store(self._last_write, barrier_time)

    def start(self, out: MemoryBuilder) -> None:
        """A barrier must follow."""
        if self._found:
            out.store(self._last_write, 0)

    def version(self, out: MemoryBuilder, plain: n.Op, watched: n.Op, barrier_time: Operand) -> None:
        """Both versions define the same values, so the simplifier must rename them."""
        is_first = out.prim("eq", out.fold("or", *(out.coordinate("block_idx", axis) for axis in range(3))), 0)
        is_needed = out.any(is_first, out.prim("ge", out.load(self._last_write), barrier_time))
        then, otherwise = (n.Region((op,), n.Yield(op.span, results_of(plain))) for op in (watched, plain))
        out.add(n.If(plain.span, results_of(plain), is_needed, then, otherwise))


def _runs_through(op: n.Op) -> bool:
    """Whether a warp never gives way to another at `op`. It may in a loop that touches global memory."""
    is_per_thread = not isinstance(op, n.Collective | n.Service)
    return is_per_thread and all(access.buffer.space != "global" for access in accesses_of(op))
