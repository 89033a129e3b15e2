"""Places buffers in one block of memory, so that those that are live together do not overlap."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Set
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
_ROUNDS = 24


def first_fit(order: Sequence[Key], sizes: Mapping[Key, int], conflicts: Mapping[Key, Set[Key]]) -> dict[Key, int]:
    offsets: dict[Key, int] = {}
    for key in order:
        offset = 0
        for start, size in sorted((offsets[other], sizes[other]) for other in conflicts[key] if other in offsets):
            if offset + sizes[key] <= start:
                break
            offset = max(offset, start + size)
        offsets[key] = offset
    return offsets


def extent_of(offsets: Mapping[Key, int], sizes: Mapping[Key, int]) -> int:
    return max((offset + sizes[key] for key, offset in offsets.items()), default=0)


def place(sizes: Mapping[Key, int], conflicts: Mapping[Key, Set[Key]], enough: int = 0) -> dict[Key, int]:
    """Gives each buffer an offset. `sizes` are in order of allocation, and the search stops at an extent of `enough`.

    It tries first-fit in that order, then with the largest first, and then repeatedly with the topmost buffer moved to
    the front.
    """
    best = first_fit(list(sizes), sizes, conflicts)
    order = sorted(sizes, key=lambda key: -sizes[key])
    for _ in range(_ROUNDS):
        if extent_of(best, sizes) <= enough:
            break
        offsets = first_fit(order, sizes, conflicts)
        best = min(best, offsets, key=lambda each: extent_of(each, sizes))
        topmost = max(offsets, key=lambda key: offsets[key] + sizes[key])
        order = [topmost, *(key for key in order if key != topmost)]
    return best
