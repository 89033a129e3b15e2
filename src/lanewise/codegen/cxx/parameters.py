"""The parameters of a kernel's entry, which the printer declares and a host packs. docs/exporting.md has the layout."""

from __future__ import annotations

from typing import Literal, NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.sites import reporting_ops
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Buffer

FAILURE_WORDS = 7 + n.MAX_MESSAGE_VALUES
"""The 64-bit words of a failure record: the site plus 1, the thread's and the block's index, and the values."""
PRINT_WORDS = 1 << 20
"""The 64-bit words of a print log. After the header, each print has its site plus 1, and then its values."""
PRINT_HEADER_WORDS = 2
"""The number of words that prints have asked for, and the number of prints that did not fit."""


class EntryParameter(NamedTuple):
    role: Literal["size", "scalar", "array", "stride", "failed", "failure", "prints"]
    type: Scalar | None
    """None for a pointer."""
    position: int = 0
    """Its index among the kernel's sizes, scalars or arrays."""
    axis: int = 0


def parameters_of(kernel: Kernel, *, exported: bool = False) -> list[EntryParameter]:
    """In order. An exported kernel keeps even those that it does not use, so that its signature decides them."""
    found = [EntryParameter("size", i64, position) for position in range(len(kernel.sizes))]
    found += [EntryParameter("scalar", value.type, position) for position, value in enumerate(kernel.scalars)]
    for position, buffer in enumerate(kernel.arrays):
        found.append(EntryParameter("array", None, position))
        axes = len(buffer.shape) if exported else strided_axes(kernel, buffer)
        found += [EntryParameter("stride", i64, position, axis) for axis in range(axes)]
    reports = {n.Check, n.Print} if exported else {type(op) for op in reporting_ops(kernel)}
    if n.Check in reports:
        found += [EntryParameter("failed", None), EntryParameter("failure", None)]
    if n.Print in reports:
        found.append(EntryParameter("prints", None))
    return found


def strided_axes(kernel: Kernel, buffer: Buffer) -> int:
    """The number of axes whose stride is a parameter: all of them, or all but the last if that is contiguous."""
    return max(0, len(buffer.shape) - (buffer.name in kernel.layout.unit_stride))
