"""Specialises the kernel of a large launch for the exact length of its short rows.

Loops over such a row then unroll, divisions by its length become cheap, and neighbouring rows load as whole vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone, with_buffers
from lanewise.ir.types import i64
from lanewise.ir.values import Constant
from lanewise.logic.poly import Poly

WORTH_A_COMPILATION = 1 << 16
"""The number of elements from which a launch is specialised."""
SHORT = 16

Fixed: TypeAlias = tuple[tuple[int, int], ...]
"""The sizes to make constant, as pairs of a position among the kernel's sizes and a value."""


def short_sizes(sizes: Sequence[int], shapes: Sequence[tuple[int, ...]]) -> Fixed:
    """Selects the sizes that equal the length of a short last axis. `sizes` include the extents of `shapes`."""
    lengths = {shape[-1] for shape in shapes if len(shape) > 1 and 0 < shape[-1] <= SHORT}
    return tuple([each for each in enumerate(sizes) if each[1] in lengths]) if lengths else ()


def with_sizes(kernel: Kernel, fixed: Fixed) -> Kernel:
    """Gives a kernel with the same parameters, in which the `fixed` sizes are constants."""
    names = list(kernel.sizes)
    values = {names[position]: value for position, value in fixed}
    arrays = {
        old: replace(old, shape=tuple(Poly.of(values[it.name]) if it.name in values else it for it in old.shape))
        for old in kernel.arrays
    }
    body = clone(kernel.body, {kernel.sizes[name]: Constant(i64, value) for name, value in values.items()})
    return replace(kernel, arrays=tuple(arrays.values()), body=with_buffers(body, arrays))
