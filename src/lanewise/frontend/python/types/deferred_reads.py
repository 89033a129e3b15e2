"""Lets the arrays of a loaded record stay in writable memory, to be read only where they are used.

That gives the record's value only while nothing has been written since the load. If a use may come after a write, the
load's site is noted, and the next pass reads the whole record there.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from lanewise.frontend.python.core.context import TypingContext
from lanewise.ir import nodes as n
from lanewise.ir.effects import orders_memory, written_by
from lanewise.ir.values import Buffer


class DeferredRead:
    def __init__(self, cx: TypingContext, buffers: Sequence[Buffer]) -> None:
        self._cx, self._buffers, self._site = cx, buffers, _site(cx)
        self._region, self._depth = cx.region, len(cx.loops)
        self._used_in: set[object] = set()
        """The loops that began after the load and use it. A later write in one precedes its next iteration's use."""
        self._is_stale = False
        cx.watchers.append(self._watch)

    @staticmethod
    def is_allowed(cx: TypingContext) -> bool:
        return _site(cx) not in cx.memory.facts(DeferredRead)

    def use(self) -> None:
        self._used_in.update(self._cx.loops[self._depth :])
        if self._is_stale:
            self.give_up()

    def give_up(self) -> None:
        self._cx.memory.facts(DeferredRead)[self._site], self._cx.outdated = self, True

    def _watch(self, op: n.Op) -> bool:
        # After a barrier or an acquire, other threads may have written.
        if orders_memory(op) or any(self._cx.may_overlap(a, b) for a in written_by(op) for b in self._buffers):
            self._is_stale = True
            if not self._used_in.isdisjoint(self._cx.loops):
                self.give_up()
        return self._region.visible and not self._is_stale


def _site(cx: TypingContext) -> Hashable:
    return cx.frame.key, cx.span, cx.unrolled
