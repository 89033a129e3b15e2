"""Makes a wait that can never end fail with `deadlock`.

Each block counts the iterations of its waits since it last made progress. Progress is entering or leaving a wait, or
changing a variable or an element of memory on which a wait depends. Once the count shows that all of its warps have had
their turn in vain, the block reports to the host, which knows whether every other running block has stalled too.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.dependence_graph import DependenceGraph
from lanewise.analysis.waits import Wait, find_waits, only_reads
from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import i64
from lanewise.ir.values import Value
from lanewise.ir.walk import contains, walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder, variable

STALLED = "stalled"
"""The `Service` that reports a stall. It takes the token that it last gave, or 0 after progress, and gives 0 if no
block can ever go on."""
_IDLE_ITERATIONS_FOR_A_WARP = 256
"""Well above the iterations after which a waiting warp gives way to the next."""


def detect_stalls(kernel: Kernel) -> Kernel:
    # The waits of an actor are for messages, which may come at any time.
    if not (waits := find_waits(kernel)) or contains(kernel.body, n.Service):
        return kernel
    return replace(kernel, body=_Stalls(kernel, waits).region(kernel.body, None))


class _Stalls:
    def __init__(self, kernel: Kernel, waits: list[Wait]) -> None:
        self.waits = {wait.loop.label: wait for wait in waits}
        # One wait may compute, as it goes round, what another is waiting for.
        graph = DependenceGraph((wait.loop for wait in waits), through_control=True)
        self.controlling = graph.closure(source for wait in waits for source in wait.controlling)
        loops = (op for op in walk(kernel.body) if isinstance(op, n.Loop))
        self.yielding = {loop.label for loop in loops if contains(loop.body, n.Atomic)}
        """The loops in which a warp may give way, in the middle of its work, to one that waits."""
        self.leaving = {id(jump) for wait in waits for jump in jumps_out_of(wait.loop)}
        self.idle, self.token = (variable(f"stall.{name}", "shared", kernel.span) for name in ("idle", "token"))
        self.patience = _IDLE_ITERATIONS_FOR_A_WARP * -(-kernel.block_threads // kernel.warp_size)

    def region(self, region: n.Region, inside: Wait | None) -> n.Region:
        out = MemoryBuilder(region.exit.span)
        for op in region.ops:
            out.span = op.span
            if isinstance(op, n.Loop):
                if op.label in self.waits:
                    self.progress(out)
                out.add(replace(op, body=self.region(op.body, self.waits.get(op.label, inside))))
            elif inside and isinstance(op, n.Clock) and op.result in self.controlling:
                out.add(op)
                self.progress(out)
            elif inside and isinstance(op, n.Store | n.Atomic) and self.controlling.intersection(written_by(op)):
                self.write(out, op)
            else:
                out.add(map_regions(op, lambda inner: self.region(inner, inside)))
        exit = region.exit
        if id(exit) in self.leaving or (isinstance(exit, n.Break) and exit.label in self.waits):
            self.progress(out)
        elif isinstance(exit, n.Continue) and exit.label in self.waits:
            self.iteration(out, self.waits[exit.label], exit)
        elif isinstance(exit, n.Continue) and exit.label in self.yielding:
            self.progress(out)
        return n.Region(tuple(out.ops), exit)

    def write(self, out: MemoryBuilder, op: n.Store | n.Atomic) -> None:
        if isinstance(op, n.Atomic) and only_reads(op):
            out.add(op)
            return
        before = op.result if isinstance(op, n.Atomic) and op.op != "store" else out.load(op.place)
        out.add(op)
        with out.when(out.differ(before, out.load(op.place))):
            self.progress(out)

    def progress(self, out: MemoryBuilder) -> None:
        out.store(self.idle, 0)
        out.store(self.token, 0)

    def iteration(self, out: MemoryBuilder, wait: Wait, again: n.Continue) -> None:
        pairs = zip(wait.loop.params, again.values, strict=True)
        changes = [out.differ(old, new) for old, new in pairs if old in self.controlling and new is not old]
        with out.when(out.any(*changes)):
            self.progress(out)
        poll = next((op for op in wait.polls if isinstance(op, n.Atomic)), wait.polls[0])
        out.span = poll.span
        out.store(self.idle, idle := out.prim("add", out.load(self.idle), 1))
        with out.when(out.prim("ge", idle, self.patience)):
            out.add(n.Service(out.span, (token := Value(i64),), STALLED, (out.load(self.token),)))
            message = (
                f"waits for `{poll.place.buffer.name}` to change, but every running block waits too, "
                "and no other can start until one of them ends"
            )
            out.fail_if(out.prim("eq", token, 0), "deadlock", [message])
            out.store(self.idle, 0)
            out.store(self.token, token)
