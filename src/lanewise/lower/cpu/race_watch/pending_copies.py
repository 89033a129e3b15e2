"""Fails a watched access to the destination of an asynchronous copy that no wait has completed.

The CPU copies at once, so the rest of the watch takes a copy for a plain store. Here each element remembers the thread
and the batch of its latest copy, and each thread counts the batches that it has committed and completed.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, access_kind, is_merge
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE
from lanewise.ir.walk import walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer, variable
from lanewise.lower.cpu.race_watch.footprints import Access
from lanewise.lower.cpu.race_watch.messages import pending_message
from lanewise.lower.cpu.race_watch.shadows import Shadows, StampKind, memory_of

_COPY = StampKind(AccessKind.STORE, is_copy=True)


def watch_pending_copies(kernel: Kernel) -> Kernel:
    stores = (op for op in walk(kernel.body) if isinstance(op, n.Store) and op.is_async)
    copies = [op for op in stores if (op.span, op.place.buffer) in kernel.watched]
    return _Watch(kernel, copies).run() if copies else kernel


class _Watch:
    def __init__(self, kernel: Kernel, copies: list[n.Store]) -> None:
        self.kernel, self.threads, self.head = kernel, kernel.block_threads, MemoryBuilder(kernel.span)
        self.rank = self.head.thread_rank(kernel.block)
        self.copied = {memory_of(kernel, op.place) for op in copies}
        self.shadows = Shadows(kernel, ())
        self.committed = variable("watch.committed", "local", kernel.span)
        self.completed = flat_buffer("watch.completed", "shared", i64, self.threads, kernel.span)

    def run(self) -> Kernel:
        head, body = self.head, rewrite(self.kernel.body, self.change)
        head.add(n.Clear(head.span, self.committed.buffer))
        for buffer in (self.completed, *self.shadows.shared):
            with head.each(self.rank, buffer.constant_shape[0], self.threads) as index:
                head.store(element(buffer, index), 0)
        head.add(n.Barrier(head.span))
        return replace(self.kernel, body=n.Region((*head.ops, *body.ops), body.exit))

    def change(self, op: n.Op) -> Replacement | None:
        out = MemoryBuilder(op.span)
        match op:
            case n.CommitCopies():
                out.store(self.committed, out.prim("add", out.load(self.committed), 1))
            case n.WaitCopies():
                own, count = element(self.completed, self.rank), out.prim("sub", out.load(self.committed), op.pending)
                out.store(own, out.prim("max", out.load(own), count))
            case n.Load() | n.Store() | n.Atomic() if self.is_watched(op):
                with out.when(op.place.guard):
                    self.check(out, op)
            case _:
                return None
        return [*out.ops, op], [op.result] if isinstance(op, n.Load | n.Atomic) and op.result else ()

    def is_watched(self, op: Access) -> bool:
        is_named = (op.span, op.place.buffer) in self.kernel.watched
        return is_named and not is_merge(op) and memory_of(self.kernel, op.place) in self.copied

    def check(self, out: MemoryBuilder, op: Access) -> None:
        """A stamp is `batch * threads + rank`. Batches count from 1, so that of an untouched element is complete."""
        place = replace(op.place, guard=TRUE)
        stamp = out.load(shadow := self.shadows.of(out, place, _COPY, i64))
        completed = out.load(element(self.completed, out.prim("mod", stamp, self.threads)))
        with out.when(out.prim("gt", out.prim("floordiv", stamp, self.threads), completed)):
            # As elsewhere, two stores of the same bits are no race.
            races = out.differ(out.load(place), op.value) if isinstance(op, n.Store) else TRUE
            out.fail_if(races, "data-race", pending_message(place, access_kind(op)))
        if isinstance(op, n.Store) and op.is_async:
            batch = out.prim("add", out.load(self.committed), 1)
            out.store(shadow, out.prim("add", out.prim("mul", batch, self.threads), self.rank))
