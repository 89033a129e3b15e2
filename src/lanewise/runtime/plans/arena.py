"""One block of memory for a plan's temporaries, on the host or on one GPU stream. Only one run may use it at a time.

Sizes can depend on the data, so the layout is learnt from earlier runs. A temporary gets separate memory for one run if
it has no place yet, has outgrown its place, or is live together with one that it may overlap. After such a run, all
temporaries are placed again. Once the sizes settle, runs allocate nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lanewise.devices.registry import DeviceId
from lanewise.diagnostics.errors import TargetError
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import Form, View, dense_strides
from lanewise.runtime.plans.offsets import extent_of, place
from lanewise.runtime.plans.runtime_array import RuntimeArray, TemporaryId
from lanewise.runtime.targets import Stream

_HEADROOM = 1.25
"""A temporary that has outgrown its place is likely to grow again, so its new place is larger by this factor."""


class TooLarge(Exception):
    """The temporaries would exceed the arena's limit."""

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
        self.conflicts: dict[TemporaryId, set[TemporaryId]] = {}
        """For each temporary, those that have been live together with it, and so must not overlap it."""
        self.capacities: dict[TemporaryId, int] = {}
        self.offsets: dict[TemporaryId, int] = {}
        self.size = 0
        self._memory: View | None = None
        self._ready: dict[TemporaryId, tuple[RuntimeArray, int]] = {}
        """The arrays that have been made over the block, with their sizes in bytes."""
        self.used: dict[TemporaryId, int] = {}
        """The size in bytes of each temporary in this run."""
        self.last_taken: dict[int, tuple[object, RuntimeArray, TemporaryId, int]] = {}
        """By step, the array that it took last, keyed by the shape and the arrays that were live then."""
        self.is_outdated = False

    def copy_layout(self, other: Arena) -> None:
        self.conflicts = {temporary_id: set(others) for temporary_id, others in other.conflicts.items()}
        self.capacities, self.offsets, self.size = dict(other.capacities), dict(other.offsets), other.size

    def holds(self, array: RuntimeArray) -> bool:
        ready = self._ready.get(array.temporary_id) if type(array) is RuntimeArray and array.temporary_id else None
        return ready is not None and ready[0] is array

    def remember(self, site: int, cache_key: object, array: RuntimeArray) -> None:
        if array.temporary_id is not None and self.holds(array):
            self.last_taken[site] = cache_key, array, array.temporary_id, self._ready[array.temporary_id][1]

    def take(
        self,
        temporary_id: TemporaryId,
        live: Sequence[TemporaryId],
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        drop_dead: Callable[[], None],
    ) -> RuntimeArray:
        """Gives memory that overlaps none of `live`. Before allocating outside the block, it calls `drop_dead`."""
        ready = self._ready.get(temporary_id)
        if ready is not None and ready[0].shape == shape and self.conflicts[temporary_id].issuperset(live):
            self.used.setdefault(temporary_id, ready[1])
            return ready[0]
        size = aligned_size(shape, dtype, self.gpu is None)
        self.used[temporary_id] = max(size, self.used.get(temporary_id, 0))
        form = Form(dtype, shape, dense_strides(shape, dtype.itemsize), True, self.gpu)
        known = self.conflicts.setdefault(temporary_id, set())
        if temporary_id in self.offsets and size <= self.capacities[temporary_id] and known.issuperset(live):
            try:
                array = RuntimeArray(self._view(self.offsets[temporary_id], form), temporary_id)
                self._ready[temporary_id] = array, size
                return array
            except (MemoryError, TargetError):
                # The block is sized for the largest run so far. This run may need far less, so start afresh.
                self.capacities, self.offsets = {}, {}
        self.is_outdated = True
        self.offsets.pop(temporary_id, None)
        self._ready.pop(temporary_id, None)
        self.last_taken.clear()
        for other in set(live) - known:
            known.add(other)
            self.conflicts.setdefault(other, set()).add(temporary_id)
        if self.limit is not None and sum(self.used.values()) > self.limit:
            if (needed := extent_of(place(self.used, self.conflicts, self.limit), self.used)) > self.limit:
                del self.used[temporary_id]
                raise TooLarge(needed)
        drop_dead()
        return RuntimeArray(transfer.allocate(form, self.stream, zeroed=False), temporary_id)

    def _view(self, offset: int, form: Form) -> View:
        if self._memory is None:
            whole = Form(np.dtype(np.uint8), (self.size + self.alignment,), (1,), True, self.gpu)
            self._memory = transfer.allocate(whole, self.stream, zeroed=False)
        address, _, owner = self._memory
        offset += -address % self.alignment
        elements = np.ndarray(form.shape, form.dtype, owner, offset) if self.gpu is None else owner
        return View(address + offset, form, elements)

    @property
    def has_memory(self) -> bool:
        return self._memory is not None

    def place_of(self, array: RuntimeArray) -> tuple[Any, int, int]:
        """The NumPy array that holds a temporary on the host, the offset in it, and the most bytes that fit there."""
        if not self.holds(array):
            memory = array.view.owner.reshape(-1).view(np.uint8)
            return memory, 0, len(memory)
        assert self._memory is not None and array.temporary_id is not None
        return self._memory.owner, array.view.address - self._memory.address, self.capacities[array.temporary_id]

    def note_failure(self, error: BaseException) -> None:
        """Discards the layout after a run that ran out of memory, whose sizes must not affect later runs."""
        if isinstance(error, MemoryError | TargetError):
            self.capacities, self.offsets, self.is_outdated = {}, {}, True
            self.used.clear()

    def finish(self, max_kept_bytes: float = math.inf) -> None:
        """Ends a run, even a failed one. Frees the block if it is outdated or larger than `max_kept_bytes` bytes."""
        if self.is_outdated:
            self._lay_out_again()
        if self.is_outdated or self.size > max_kept_bytes:
            self._memory, self._ready, self.last_taken = None, {}, {}
        self.is_outdated = False
        self.used.clear()

    def _lay_out_again(self) -> None:
        exact, roomy = dict(self.capacities), dict(self.capacities)
        for temporary_id, size in self.used.items():
            if size > exact.setdefault(temporary_id, size):
                exact[temporary_id] = size
                roomy[temporary_id] = int(size * _HEADROOM) // self.alignment * self.alignment
            roomy.setdefault(temporary_id, size)
        for sizes in (roomy, exact, dict(self.used), {}):
            self.capacities, self.offsets = sizes, place(sizes, self.conflicts, max(sizes.values(), default=0))
            self.size = extent_of(self.offsets, sizes)
            if self.limit is None or self.size <= self.limit:
                return
