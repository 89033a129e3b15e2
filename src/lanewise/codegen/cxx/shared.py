"""Places a kernel's shared arrays in one block of bytes, if they are more than a GPU lets it declare."""

from __future__ import annotations

import math

from lanewise.ir.kernel import STATIC_SHARED_BYTES, WIDEST_ACCESS, Kernel
from lanewise.ir.values import Buffer
from lanewise.ir.walk import buffers_in


def padded_bytes(buffer: Buffer) -> int:
    return -(-math.prod(buffer.constant_shape) * buffer.element.size // WIDEST_ACCESS) * WIDEST_ACCESS


def dynamic_layout(kernel: Kernel) -> tuple[dict[Buffer, int], int]:
    """The offset of each shared array, and the bytes that a launch must ask for. Nothing, if they can be static."""
    offsets, end = {}, 0
    for buffer in buffers_in(kernel.body):
        if buffer.space == "shared":
            offsets[buffer], end = end, end + padded_bytes(buffer)
    return (offsets, end) if end > STATIC_SHARED_BYTES else ({}, 0)
