"""One block of memory for a plan's temporaries, on the host or on one GPU stream. One run at a time may use it.

Sizes can come from the data, so the arena learns. A temporary that has no place yet, has outgrown it, or is live with
one that it never met, gets memory of its own for this run. Afterwards all are placed anew.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lanewise.devices.registry import DeviceId
from lanewise.diagnostics.errors import TargetError
from lanewise.runtime import transfer
from lanewise.runtime.plans.held import Held, Lease
from lanewise.runtime.plans.offsets import extent_of, place
from lanewise.runtime.targets import Stream
from lanewise.runtime.views import Form, View, dense_strides

_HEADROOM = 1.25
"""For a temporary that has outgrown its place, since it is likely to vary."""


class TooLarge(Exception):
    def __init__(self, needed: int) -> None:
        self.needed = needed


def _alignment(on_host: bool) -> int:
    return 64 if on_host else 256


def aligned_size(shape: Iterable[int], dtype: np.dtype[Any], on_host: bool) -> int:
    """The bytes that a dense array takes in an arena."""
    return -(-math.prod(shape) * dtype.itemsize // _alignment(on_host)) * _alignment(on_host)


class Arena:
    def __init__(self, gpu: DeviceId | None, stream: Stream, limit: int | None = None) -> None:
        self.gpu, self.stream, self.limit = gpu, stream, limit
        self.alignment = _alignment(gpu is None)
        self.conflicts: dict[Lease, set[Lease]] = {}
        self.capacities: dict[Lease, int] = {}
        self.offsets: dict[Lease, int] = {}
        self.size = 0
        self._memory: View | None = None
        self._ready: dict[Lease, tuple[Held, int]] = {}
        self.used: dict[Lease, int] = {}
        """The sizes in this run."""
        self.usual: dict[int, tuple[object, Held, Lease, int]] = {}
        """What a step took last, with its shape and the very arrays that were live. With those it can take it again."""
        self._is_outdated = False

    def holds(self, held: Held) -> bool:
        ready = self._ready.get(held.lease) if type(held) is Held and held.lease else None
        return ready is not None and ready[0] is held

    def note_usual(self, site: int, situation: object, held: Held) -> None:
        if held.lease is not None and self.holds(held):
            self.usual[site] = situation, held, held.lease, self._ready[held.lease][1]

    def take(
        self,
        lease: Lease,
        live: Sequence[Lease],
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        tidy: Callable[[], None],
    ) -> Held:
        """`tidy` drops the arrays that are dead, before memory is taken from elsewhere."""
        ready = self._ready.get(lease)
        if ready is not None and ready[0].shape == shape and self.conflicts[lease].issuperset(live):
            self.used.setdefault(lease, ready[1])
            return ready[0]
        size = aligned_size(shape, dtype, self.gpu is None)
        self.used[lease] = max(size, self.used.get(lease, 0))
        form = Form(dtype, shape, dense_strides(shape, dtype.itemsize), True, self.gpu)
        known = self.conflicts.setdefault(lease, set())
        if lease in self.offsets and size <= self.capacities[lease] and known.issuperset(live):
            try:
                self._ready[lease] = Held(self._view(self.offsets[lease], form), lease), size
                return self._ready[lease][0]
            except (MemoryError, TargetError):
                # The block is laid out for the largest run so far, and this one may need far less.
                self.capacities, self.offsets = {}, {}
        self._is_outdated = True
        self.offsets.pop(lease, None)
        self._ready.pop(lease, None)
        self.usual.clear()
        for other in set(live) - known:
            known.add(other)
            self.conflicts.setdefault(other, set()).add(lease)
        if self.limit is not None and sum(self.used.values()) > self.limit:
            if (needed := extent_of(place(self.used, self.conflicts, self.limit), self.used)) > self.limit:
                del self.used[lease]
                raise TooLarge(needed)
        tidy()
        return Held(transfer.allocate(form, self.stream, zeroed=False), lease)

    def _view(self, offset: int, form: Form) -> View:
        if self._memory is None:
            whole = Form(np.dtype(np.uint8), (self.size + self.alignment,), (1,), True, self.gpu)
            self._memory = transfer.allocate(whole, self.stream, zeroed=False)
        address, _, owner = self._memory
        offset += -address % self.alignment
        return View(
            address + offset, form, np.ndarray(form.shape, form.dtype, owner, offset) if self.gpu is None else owner
        )

    def forget(self) -> None:
        """After a run that found no memory. Its sizes must not shape the block for later runs."""
        self.capacities, self.offsets, self._is_outdated = {}, {}, True
        self.used.clear()

    def finish(self, most_to_keep: float = math.inf) -> None:
        """After each run, whether or not it failed."""
        if self._is_outdated:
            self._place_anew()
        if self._is_outdated or self.size > most_to_keep:
            self._memory, self._ready, self.usual = None, {}, {}
        self._is_outdated = False
        self.used.clear()

    def _place_anew(self) -> None:
        exact, roomy = dict(self.capacities), dict(self.capacities)
        for lease, size in self.used.items():
            if size > exact.setdefault(lease, size):
                exact[lease], roomy[lease] = size, int(size * _HEADROOM) // self.alignment * self.alignment
            roomy.setdefault(lease, size)
        for sizes in (roomy, exact, dict(self.used), {}):
            self.capacities, self.offsets = sizes, place(sizes, self.conflicts, max(sizes.values(), default=0))
            self.size = extent_of(self.offsets, sizes)
            if self.limit is None or self.size <= self.limit:
                return
