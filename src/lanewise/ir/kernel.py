"""A whole kernel: its inputs, its launch shape and its body."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.ir.nodes import Region
from lanewise.ir.types import Element
from lanewise.ir.values import Buffer, Value
from lanewise.logic.poly import Constraint, Poly

if TYPE_CHECKING:
    from lanewise.ir.stencil import StencilFacts

Dim3: TypeAlias = tuple[int, int, int]

SIZE_LIMIT = 1 << 48
"""Every size, and the number of elements of every array, is below this."""
SMALL_LIMIT = 1 << 30
"""The bound of `Layout.small`. It leaves room for the sum of two indices in an i32."""
HUGE_BYTES = 1 << 24
MAX_BLOCK_THREADS = 1024
MAX_BLOCK: Dim3 = (1024, 1024, 64)
MAX_GRID: Dim3 = ((1 << 31) - 1, 65535, 65535)
MAX_SHARED_BYTES = 227 * 1024
STATIC_SHARED_BYTES = 48 * 1024
"""The shared memory that every GPU has. A kernel must ask for more at its launch."""
MAX_LOCAL_BYTES = 64 * 1024
WIDEST_ACCESS = 16
"""The most bytes that a GPU's thread loads or stores at once."""


def unflatten(number: int, shape: Sequence[int]) -> Dim3:
    """The coordinates of the thread or block with this number."""
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


@dataclass(frozen=True, slots=True)
class Settings:
    """The decorator's settings that the checks and the code generators read."""

    strict: bool = False
    allow: tuple[str, ...] = ()
    check_bounds: bool = True
    fast_math: bool = False
    may_alias: tuple[tuple[str, str], ...] = ()
    """Pairs of parameters that may be the very same view. No other written buffer overlaps another."""
    returns_leave: bool = False
    """CUDA's rule: a thread that has returned, or a lane that does not exist, is no longer waited for."""

    @property
    def aliased(self) -> set[str]:
        """The arrays that may be the same view as another."""
        return {name for pair in self.may_alias for name in pair}


@dataclass(frozen=True, slots=True)
class Alignment:
    """Powers of two that the arguments are multiples of, by position. A missing one is 1."""

    arrays: tuple[int, ...] = ()
    """In bytes: of the address, and of every stride but the layout's `constant_strides`."""
    sizes: tuple[int, ...] = ()

    @staticmethod
    def best(kernel: Kernel) -> Alignment:
        return Alignment((WIDEST_ACCESS,) * len(kernel.arrays), (WIDEST_ACCESS,) * len(kernel.sizes))

    @property
    def is_trivial(self) -> bool:
        return max((*self.arrays, *self.sizes), default=1) == 1

    def toward(self, wanted: Alignment) -> Alignment:
        """As much of `wanted` as this has. A size that falls short counts for nothing, which keeps variants few."""
        sizes = (most if size >= most else 1 for size, most in zip(self.sizes, wanted.sizes, strict=False))
        return Alignment(tuple(map(min, self.arrays, wanted.arrays)), tuple(sizes))

    def joined(self, other: Alignment) -> Alignment:
        """What holds if both do."""
        pairs = (self.arrays, other.arrays), (self.sizes, other.sizes)
        return Alignment(*(tuple(map(max, zip_longest(a, b, fillvalue=1))) for a, b in pairs))


@dataclass(frozen=True, slots=True)
class Layout:
    """What is known of one call's arguments after the checks. The default promises nothing."""

    unit_stride: tuple[str, ...] = ()
    """The global buffers whose last axis is dense."""
    small: bool = False
    """Every size, every element's offset in stride units, and the thread count of each axis are below `SMALL_LIMIT`."""
    packed_rows: tuple[str, ...] = ()
    """Those of `unit_stride` whose last axis has a constant length, and whose rows follow each other with no gap."""
    huge: bool = False
    """A buffer on the host has `HUGE_BYTES` or more. This is a hint for tuning: results must not depend on it."""
    alignment: Alignment = Alignment()
    short_sizes: tuple[tuple[str, int], ...] = ()
    """The sizes that the CPU's code has as constants. `packed_rows` counts a length as constant if these make it so."""

    def constant_strides(self, buffer: Buffer) -> int:
        """How many of a global buffer's last axes have strides that follow from its type."""
        return (buffer.name in self.unit_stride) + (buffer.name in self.packed_rows)


class ScratchArray(NamedTuple):
    """An array that a pass has added to a kernel. The device allocates it, zeroed, for each launch."""

    role: str
    element: Element
    like: int | None = None
    """The position of the argument whose shape it has."""
    may_alias: bool = False
    """Whether that argument may be the same view as another. The two then share their scratch of each role."""
    length: int = 0
    """Its length, if it is like no argument."""
    inner: tuple[int, ...] = ()
    """Further axes, after those of the argument."""


@dataclass(frozen=True)
class Kernel:
    """A launch passes `sizes`, `scalars` and `arrays`, each in order. Passes change them only to add `scratch`.

    Threads are numbered x first, and each run of `warp_size` of them is a warp. `body` ends in `Return`.
    """

    name: str
    span: Span
    sizes: Mapping[str, Value]
    """The i64 for each size name that `specialize` has not made a constant. `lw.Size` parameters are here too."""
    scalars: tuple[Value, ...]
    """The scalar parameters, with tuples and records taken apart."""
    arrays: tuple[Buffer, ...]
    block: Dim3
    grid: tuple[Poly, Poly, Poly] | None
    """In blocks. None if the call gives it."""
    warp_size: int
    body: Region
    requires: tuple[Constraint, ...] = ()
    index_bounds: Mapping[Value, Poly] = field(default_factory=dict)
    """For each scalar parameter of type `lw.Index[n]`, its `n`."""
    settings: Settings = Settings()
    layout: Layout = Layout()
    stencil: StencilFacts | None = None
    watched: frozenset[tuple[Span, Buffer]] = frozenset()
    """The accesses that a `possible-race` names, each by its span and its buffer, which passes keep. The checks set it.
    It is empty if `allow` silences the warning. The watch races on its own stamps, so a pass that assumes that no
    accesses race must leave a kernel with any of these alone."""
    large_checks: frozenset[Value] = frozenset()
    """The results of the checks that are proved to pass where the layout is small. The checks set it."""
    scratch: tuple[ScratchArray, ...] = ()
    """Describes the last of `arrays`."""
    repeated_axes: tuple[int, ...] = ()
    """The axes along which the call's grid has several blocks, though the body does not read `block_idx` there."""
    assumed: Alignment = Alignment()
    """The part of the layout's alignment that passes have relied on."""
    written_block: Dim3 | None = None
    """The block of the source, if a pass has flattened it along x, or cut it into several along x of the grid."""
    changed_by: tuple[str, ...] = ()
    """The names of the passes that have changed it, in order."""

    @property
    def block_threads(self) -> int:
        return math.prod(self.block)

    @property
    def parts_of_a_block(self) -> int:
        return math.prod(self.written_block or self.block) // self.block_threads

    @property
    def is_one_block(self) -> bool:
        return self.grid is not None and all(extent.constant == 1 for extent in self.grid)
