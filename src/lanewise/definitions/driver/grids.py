"""Validates grids and blocks. CUDA's limits apply on every target, so that programs are portable."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID, Dim3


def given_shape(name: str, written: object) -> Dim3:
    """Reads the grid or the block of `kernel[grid, block]`."""
    extents = tuple(written) if isinstance(written, tuple | list) else (written,)
    whole = [extent for extent in extents if type(extent) is int or _is_integer(extent)]
    if not 1 <= len(whole) == len(extents) <= 3 or min(whole) < 0:
        raise ArgumentError("bad-launch", name, "one to three whole numbers, none negative", repr(written))
    return _padded(map(int, whole))


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _padded(extents: Iterable[int]) -> Dim3:
    x, y, z, *_ = *extents, 1, 1
    return x, y, z


def checked_block(extents: Iterable[int], setting: str = "block") -> Dim3:
    block = _padded(extents)
    if min(block) < 1 or math.prod(block) > MAX_BLOCK_THREADS or block[2] > MAX_BLOCK[2]:
        expected = f"1 to {MAX_BLOCK_THREADS} threads, at most {MAX_BLOCK[2]} of them along z"
        raise ArgumentError("bad-launch", setting, expected, " by ".join(map(str, block)))
    return block


def checked_grid(extents: Iterable[int]) -> Dim3:
    """A negative extent, as from `threads=n - 2` where `n` is 1, makes an empty grid."""
    grid = _padded(max(extent, 0) for extent in extents)
    for axis, extent, limit in zip("xyz", grid, MAX_GRID, strict=True):
        if extent > limit and 0 not in grid:
            help = "put the longest axis in x, use larger blocks, or give each thread a loop"
            raise ArgumentError("bad-launch", "grid", f"at most {limit} blocks along {axis}", str(extent), help)
    return grid
