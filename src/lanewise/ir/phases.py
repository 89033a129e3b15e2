"""A kernel that has been split at its grid barriers. `lower/phases.py` tells how."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.diagnostics.span import Span
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Buffer

BLOCKS = "grid.blocks"
"""The size that each phase takes after the kernel's own: the number of blocks."""


class Phases(NamedTuple):
    kernels: tuple[Kernel, ...]
    """The first runs from the start, and number `k` from the `k`-th barrier."""
    arrays: tuple[Buffer, ...]
    """What each phase takes after the kernel's own arrays. Each is dense, with a row for each block.

    The first starts every phase as zeros, and is given the number of the barrier that was reached.
    """
    swapped: tuple[tuple[int, int], ...]
    """The positions of the arrays that change places between two phases."""
    barriers: tuple[Span, ...]
